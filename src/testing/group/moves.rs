//! Members that come back on their own directories, at other addresses.

use std::rc::Rc;

use redis::Value;
use tokio::time::{Instant, sleep};

use super::world::{World, millis, simulate};
use crate::commit::raft::types::Member;

const FIRST_HOSTS: [usize; 3] = [0, 1, 2];

fn member(number: usize, host: usize) -> Member {
    Member {
        name: format!("m{number}"),
        address: format!("host:{}", host + 1),
        advertise: format!("clients:{host}"),
        sentinel_port: Some(host as u16),
    }
}

/// `hosts` is its `--cluster`: where it is told that each member is.
fn start(world: &Rc<World>, number: usize, hosts: &[usize]) {
    let (host, listed) = (hosts[number], hosts.iter().enumerate());
    let cluster = listed.map(|(number, host)| member(number, *host));
    let flags = (member(number, host), cluster.collect());
    world.hosts[host].flags.replace(Some(flags));
    world.start(host);
}

async fn change(world: &World, host: usize, line: &str) {
    while world.insist(host, line).await != Value::Okay {
        sleep(millis(20)).await;
    }
}

/// Tells the story to a group on the first three of seven hosts. A lock must outlast it.
fn tell(story: impl AsyncFn(&Rc<World>)) {
    for seed in super::seeds(2) {
        simulate(seed, 7, async |world| {
            (0..3).for_each(|number| start(&world, number, &FIRST_HOSTS));
            change(&world, 0, "GROUP.INIT").await;
            let token = world.insist(0, "LOCK.ACQUIRE job me 600000").await;
            story(&world).await;
            let kept = world.insist(world.leader().unwrap(), "LOCK.CHECK job me");
            assert_eq!(kept.await.as_sequence().unwrap()[0], token);
        });
    }
}

/// Stops a member, and puts its disk in another host.
fn carry(world: &World, from: usize, to: usize) {
    world.crash(from, None);
    world.swap_disks(from, to);
}

fn recorded(world: &World, host: usize) -> Option<Vec<Member>> {
    let mut members = world.node(host)?.consensus.with_metrics(|metrics| {
        let members = metrics.committed_membership_config.nodes();
        Vec::from_iter(members.map(|(_, member)| member.clone()))
    })?;
    members.sort_by(|one, other| one.name.cmp(&other.name));
    Some(members)
}

/// Each member comes to record that they are on these hosts, serves, and keeps that record.
async fn expect_at(world: &World, hosts: &[usize]) {
    let members = hosts.iter().enumerate();
    let members = Some(Vec::from_iter(members.map(|(n, host)| member(n, *host))));
    let is_recorded = || hosts.iter().all(|host| recorded(world, *host) == members);
    let began = Instant::now();
    while !is_recorded() {
        assert!(began.elapsed() < millis(6000), "{hosts:?} is not recorded");
        sleep(millis(20)).await;
    }
    for host in hosts {
        assert!(world.serves_within(&[*host], millis(3000)).await);
    }
    sleep(millis(1000)).await;
    assert!(is_recorded());
}

#[test]
fn all_members_move_whether_their_old_addresses_refuse_or_are_silent() {
    for is_silent in [false, true] {
        tell(async |world| {
            for host in FIRST_HOSTS {
                carry(world, host, host + 3);
                if is_silent {
                    world.isolate(host);
                }
            }
            (0..3).for_each(|number| start(world, number, &[3, 4, 5]));
            expect_at(world, &[3, 4, 5]).await;
        });
    }
}

#[test]
fn members_trade_addresses() {
    tell(async |world| {
        (0..3).for_each(|host| world.crash(host, None));
        world.swap_disks(0, 1);
        world.swap_disks(0, 2);
        (0..3).for_each(|number| start(world, number, &[1, 2, 0]));
        expect_at(world, &[1, 2, 0]).await;
    });
}

#[test]
fn one_member_moves_and_the_others_stale_flags_undo_nothing() {
    for leads in [false, true] {
        tell(async |world| {
            let moved = (world.leader().unwrap() + usize::from(!leads)) % 3;
            let mut hosts = FIRST_HOSTS;
            hosts[moved] = 3;
            carry(world, moved, 3);
            world.isolate(moved);
            start(world, moved, &hosts);
            expect_at(world, &hosts).await;

            hosts.iter().for_each(|host| world.crash(*host, None));
            hosts.iter().for_each(|host| world.start(*host));
            expect_at(world, &hosts).await;
        });
    }
}

#[test]
fn a_member_that_was_added_later_is_found_by_those_whose_flags_lack_it() {
    tell(async |world| {
        start(world, 3, &[0, 1, 2, 3]);
        change(world, 0, "GROUP.ADD m3 host:4").await;
        (0..3).for_each(|host| carry(world, host, host + 4));
        carry(world, 3, 0);
        (0..3).for_each(|number| start(world, number, &[4, 5, 6]));
        start(world, 3, &[4, 5, 6, 0]);
        expect_at(world, &[4, 5, 6, 0]).await;
    });
}

#[test]
fn a_member_that_was_down_while_another_moved_finds_it() {
    tell(async |world| {
        world.crash(2, None);
        carry(world, 0, 3);
        start(world, 0, &[3, 1, 2]);
        assert!(world.serves_within(&[3], millis(3000)).await);
        world.crash(1, None);
        world.start(2);
        assert!(world.serves_within(&[2], millis(4000)).await);
        world.start(1);
        expect_at(world, &[3, 1, 2]).await;
    });
}
