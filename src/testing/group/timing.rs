//! `--election-timeout` and `--priority`.

use std::rc::Rc;
use std::time::Duration;

use redis::Value;
use tokio::time::{Instant, sleep};

use super::transfers::term;
use super::world::{Outcome, World, millis, simulate};
use crate::commit::raft::Timing;

#[test]
fn a_group_with_150_ms_round_trips_holds_one_leader_under_load_for_five_minutes() {
    simulate(0, 3, async |world| {
        let election_timeout = millis(2000);
        world.timing.set(Timing { election_timeout });
        world.heal();
        world.wires.longest_delay_millis.set(10);
        (0..3).for_each(|host| world.slow_links(host, millis(150)));
        world.change("GROUP.INIT").await;
        let (leader, first_term, began) = (world.leader().unwrap(), term(&world), Instant::now());
        let count = async |host| {
            let (mut client, mut count) = (world.client(host), 0);
            client.patience = millis(5000);
            while began.elapsed() < Duration::from_secs(300) {
                count += 1;
                let reply = client.call(&format!("INCR count-{host}")).await;
                assert_eq!(reply, Outcome::Reply(Value::Int(count)));
            }
            assert!(count > 400, "{count}");
        };
        tokio::join!(count(0), count(1), count(2));
        assert_eq!((world.leader(), term(&world)), (Some(leader), first_term));

        world.crash(leader, None);
        let followers = [1, 2].map(|n| (leader + n) % 3);
        assert!(world.serves_within(&followers, 5 * election_timeout).await);
    });
}

async fn form_with_priorities(world: &Rc<World>, priorities: [i32; 3]) {
    for (host, priority) in world.hosts.iter().zip(priorities) {
        host.priority.set(priority);
    }
    world.form().await;
}

async fn time_until_it_leads(world: &World, host: usize) -> Duration {
    let began = Instant::now();
    while world.leader() != Some(host) {
        sleep(millis(20)).await;
    }
    began.elapsed()
}

#[test]
fn the_highest_priority_that_can_lead_does_and_equals_leave_each_other_alone() {
    simulate(0, 3, async |world| {
        form_with_priorities(&world, [-1, 5, 5]).await;
        sleep(millis(8000)).await;
        let (leader, settled) = (world.leader().unwrap(), term(&world));
        assert_ne!(leader, 0);
        sleep(millis(15_000)).await;
        assert_eq!(term(&world), settled);

        world.crash(leader, None);
        assert!(time_until_it_leads(&world, 3 - leader).await < millis(15_000));
    });
}

#[test]
fn a_preferred_member_that_comes_and_goes_is_not_asked_to_lead() {
    simulate(0, 3, async |world| {
        form_with_priorities(&world, [0, 0, 9]).await;
        world.crash(2, None);
        world.insist(0, "SET led by-another").await;
        let before = term(&world);
        for _ in 0..4 {
            world.start(2);
            sleep(millis(4000)).await;
            world.crash(2, None);
            sleep(millis(1000)).await;
        }
        assert_eq!(term(&world), before);
    });
}

#[test]
fn a_preferred_member_that_fails_whenever_it_leads_waits_ever_longer() {
    simulate(0, 3, async |world| {
        form_with_priorities(&world, [1, 0, 9]).await;
        let mut waited = Duration::ZERO;
        for _ in 0..4 {
            waited = time_until_it_leads(&world, 2).await;
            world.crash(2, None);
            world.insist(0, "SET led by-another").await;
            world.start(2);
        }
        // Each of the other two counts its own offers.
        assert!(waited >= 2 * Timing::DEFAULT.probation(), "{waited:?}");
    });
}
