//! Once a majority can talk, the group serves within a bound, whatever the other members do.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::stories::tell;
use super::world::{World, millis, simulate};
use crate::testing::fake_disk::Loss;

/// A leader may take a second to find that it has no majority, and an election may fail once.
const BOUND: Duration = Duration::from_secs(3);
/// A leader that is heard, but whose writes are stuck, takes five seconds longer.
const BOUND_WITH_A_HUNG_DISK: Duration = Duration::from_secs(8);
/// What a vote takes with syncs of 500 ms. Here every job takes that, though most have one sync.
const SLOW_DISK: Duration = Duration::from_secs(1);

#[test]
fn a_leader_with_slow_links_serves_or_makes_way() {
    for round_trip in [90, 250, 400, 700, 2000] {
        tell(async |world, [leader, followers @ ..]| {
            world.slow_links(leader, millis(round_trip));
            sleep(millis(1000)).await;
            for _ in 0..3 {
                assert!(world.serves_within(&followers, BOUND).await, "{round_trip}");
                sleep(millis(700)).await;
            }
        });
    }
}

#[test]
fn a_leader_that_reaches_only_a_minority_makes_way() {
    for seed in super::seeds(2) {
        simulate(seed, 5, async |world| {
            world.form().await;
            let leader = world.leader().unwrap();
            let [dead, reached, others @ ..] = [1, 2, 3, 4].map(|n| (leader + n) % 5);
            world.crash(dead, None);
            let links = others.map(|other| [(leader, other), (other, leader)]);
            world.wires.cut.borrow_mut().extend(links.concat());
            assert!(world.serves_within(&others, BOUND).await);
            assert!(world.serves_within(&[reached], BOUND).await);
        });
    }
}

#[test]
fn slow_disks_elect_a_leader_and_keep_it() {
    for delay in [millis(160), SLOW_DISK] {
        tell(async |world, [leader, followers @ ..]| {
            world
                .hosts
                .iter()
                .for_each(|host| host.disk_delay.set(delay));
            let bound = BOUND + 10 * delay;
            assert!(world.serves_within(&followers, bound).await);
            assert_eq!(world.leader(), Some(leader));
            world.crash(leader, None);
            assert!(world.serves_within(&followers, bound).await);

            let heir = world.leader();
            world.start(leader);
            for _ in 0..3 {
                assert!(world.serves_within(&followers, bound).await);
                assert_eq!(world.leader(), heir);
            }
            (0..3).for_each(|host| world.crash(host, Some(Loss::All)));
            (0..3).for_each(|host| world.start(host));
            assert!(world.serves_within(&followers, bound).await);
        });
    }
}

#[test]
fn a_group_forms_on_slow_disks() {
    simulate(0, 5, async |world| {
        world.heal();
        world
            .hosts
            .iter()
            .for_each(|host| host.disk_delay.set(SLOW_DISK));
        let mut client = world.client(0);
        client.call("GROUP.INIT").await;
        assert!(world.serves_within(&[0, 1], 30 * SLOW_DISK).await);
    });
}

/// Returns how long the group may take to get over it.
fn afflict(world: &World, victim: usize) -> Duration {
    match world.pick(0..7) {
        0 => world.crash(victim, None),
        1 => world.pause(victim, true),
        2 => world.slow_links(victim, millis(world.pick(50..1500))),
        3 => {
            world.hosts[victim].disk_delay.set(millis(60_000));
            return BOUND_WITH_A_HUNG_DISK;
        }
        _ => {
            let links = (0..world.hosts.len()).flat_map(|host| [(victim, host), (host, victim)]);
            let broken = Vec::from_iter(links.filter(|_| world.pick(0..2) == 0));
            world.wires.cut.borrow_mut().extend(broken);
        }
    }
    BOUND
}

async fn outlast_a_minority(world: &Rc<World>, seed: u64) {
    let count = world.hosts.len();
    let leader = world.leader().filter(|_| world.pick(0..4) > 0);
    let first = leader.unwrap_or_else(|| world.any_host());
    let hosts = Vec::from_iter((0..count).map(|n| (first + n) % count));
    let (minority, majority) = hosts.split_at(count / 2);
    let bound = minority
        .iter()
        .map(|victim| afflict(world, *victim))
        .max()
        .unwrap();
    for _ in 0..2 {
        assert!(world.serves_within(majority, bound).await, "seed {seed}");
        sleep(millis(world.pick(0..1000))).await;
    }
    minority
        .iter()
        .for_each(|victim| world.crash(*victim, None));
    world.heal();
    assert!(world.serves_within(majority, BOUND).await, "seed {seed}");
}

#[test]
fn a_majority_that_can_talk_serves_whatever_the_others_do() {
    super::for_each_seed(12, |seed| {
        simulate(seed, [3, 5][seed as usize % 2], async |world| {
            world.form().await;
            for _ in 0..3 {
                outlast_a_minority(&world, seed).await;
            }
        });
    });
}
