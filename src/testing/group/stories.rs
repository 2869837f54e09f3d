//! Particular stories. Time is simulated, so they can say exactly when things happen.

use std::rc::Rc;

use redis::Value;
use tokio::time::{Instant, sleep, timeout};

use super::world::{Outcome, World, millis, simulate};
use crate::testing::fake_disk::Loss;

/// Tells the story to a formed group, once for each seed. It is given the leader and both followers.
pub(super) fn tell(story: impl AsyncFn(&Rc<World>, [usize; 3])) {
    for seed in super::seeds(1) {
        simulate(seed, 3, async |world| {
            world.form().await;
            let leader = world.leader().unwrap();
            story(&world, [leader, (leader + 1) % 3, (leader + 2) % 3]).await;
        });
    }
}

async fn number(world: &World, host: usize, line: &str) -> u64 {
    redis::from_redis_value(world.insist(host, line).await).unwrap()
}

/// By how many milliseconds the lease on `job` is set to end late.
pub(super) async fn lateness(world: &World, host: usize, due: Instant) -> i64 {
    let left = number(world, host, "PTTL job").await;
    (left + world.began.elapsed().as_millis() as u64) as i64
        - (due - world.began).as_millis() as i64
}

pub(super) async fn hold_job(world: &World, host: usize) -> Instant {
    let due = Instant::now() + millis(60_000);
    number(world, host, "LOCK.ACQUIRE job first 60000").await;
    due
}

#[test]
fn service_resumes_within_a_second_and_leases_keep_their_time() {
    for is_silent in [false, true] {
        tell(async |world, [leader, follower, _]| {
            let due = hold_job(world, follower).await;
            let token = number(world, follower, "LOCK.ACQUIRE before a 500").await;
            sleep(millis(1700)).await;
            match is_silent {
                true => world.pause(leader, true),
                false => world.crash(leader, None),
            }
            let died = Instant::now();
            assert!(number(world, follower, "LOCK.ACQUIRE after a 500").await > token);
            assert!(died.elapsed() < millis(1000), "{:?}", died.elapsed());
            let late = lateness(world, follower, due).await;
            assert!((0..60).contains(&late), "{late}");
        });
    }
}

#[test]
fn a_stamp_that_arrives_late_credits_only_the_time_since() {
    tell(async |world, [leader, follower, _]| {
        let due = hold_job(world, leader).await;
        world.isolate(leader);
        let mut client = world.client(leader);
        let _ = timeout(millis(10), client.call("SET held back")).await;
        world.crash(leader, None);
        sleep(millis(300)).await;
        world.wires.cut.take();
        assert_eq!(number(world, follower, "EXISTS held").await, 1);
        let late = lateness(world, follower, due).await;
        assert!((290..400).contains(&late), "{late}");
    });
}

#[test]
fn a_member_that_restarts_and_catches_up_keeps_the_leaders_time() {
    tell(async |world, [leader, slow, other]| {
        let due = hold_job(world, leader).await;
        world.crash(slow, Some(Loss::All));
        sleep(millis(5000)).await;
        world.crash(other, None);
        world.start(slow);
        // Only the member that was away gets the last entries, so it must be the next leader.
        world.insist(leader, "SET caught up").await;
        world.crash(leader, None);
        world.start(other);
        let late = lateness(world, slow, due).await;
        assert_eq!(world.leader(), Some(slow));
        assert!((0..100).contains(&late), "{late}");
    });
}

#[test]
fn a_restart_of_all_credits_no_downtime_and_refills_nothing() {
    tell(async |world, [leader, ..]| {
        let due = hold_job(world, leader).await;
        sleep(millis(10_000)).await;
        (0..3).for_each(|host| world.crash(host, Some(Loss::All)));
        sleep(millis(5000)).await;
        world.heal();
        let late = lateness(world, leader, due).await;
        assert!((5000..5150).contains(&late), "{late}");
    });
}

#[test]
fn a_leader_that_is_told_to_stop_hands_over_first() {
    tell(async |world, [leader, follower, _]| {
        let due = hold_job(world, follower).await;
        world.terminate(leader);
        let told = Instant::now();
        while world.leader() == Some(leader) {
            sleep(millis(1)).await;
        }
        assert!((0..60).contains(&lateness(world, follower, due).await));
        assert_ne!(world.leader(), Some(leader));
        assert!(told.elapsed() < millis(300), "{:?}", told.elapsed());
    });
}

#[test]
fn a_leader_without_a_majority_answers_nothing_that_it_is_unsure_of() {
    tell(async |world, [leader, follower, _]| {
        world.insist(leader, "SET key old").await;
        let [mut reader, mut writer] = [(); 2].map(|()| world.client(leader).patient());
        world.isolate(leader);
        let cut = Instant::now();
        let outcomes = tokio::join!(reader.call("GET key"), writer.call("SET key doomed"));
        assert_eq!(outcomes, (Outcome::Lost, Outcome::Lost));
        assert_eq!(reader.call("GET key").await, Outcome::Refused);
        assert!(cut.elapsed() < millis(4000));

        // Its table has the write that was never committed. That must be gone when it leads again.
        world.insist(follower, "SET other 1").await;
        world.heal();
        while world.leader() != Some(leader) {
            sleep(millis(1500)).await;
            world.heal();
            if let Some(other) = world.leader().filter(|host| *host != leader) {
                world.terminate(other);
            }
        }
        assert_eq!(
            world.insist(leader, "GET key").await,
            Value::BulkString("old".into())
        );
    });
}

#[test]
fn a_member_that_comes_back_empty_has_no_vote_until_it_is_added() {
    tell(async |world, [leader, wiped, behind]| {
        world.isolate(behind);
        let due = hold_job(world, leader).await;
        world.wipe(wiped);
        world.crash(leader, None);
        world.wires.cut.take();
        world.start(wiped);
        // These two are a majority by name, and neither has heard of the lock.
        sleep(millis(5000)).await;
        for host in [wiped, behind] {
            assert_eq!(world.client(host).call("GET job").await, Outcome::Refused);
        }
        world.start(leader);
        world.readmit(wiped).await;
        world.crash(leader, None);
        assert!(lateness(world, wiped, due).await >= 0);
    });
}

#[test]
fn directories_stay_small_while_a_member_is_away_and_it_catches_up() {
    tell(async |world, [leader, away, other]| {
        let due = hold_job(world, leader).await;
        world.pause(away, true);
        let (mut client, line) = (
            world.client(leader),
            format!("SET churn {}", "x".repeat(2000)),
        );
        for round in 0..200 {
            let line = format!("{line}{round}");
            assert_eq!(client.call(&line).await, Outcome::Reply(Value::Okay));
        }
        sleep(millis(1500)).await;
        for host in [leader, other] {
            let files = world.hosts[host].disk.borrow().contents();
            let bytes: usize = files.values().map(Vec::len).sum();
            assert!(bytes < 60_000, "{bytes} bytes are left of 400,000");
        }
        world.crash(other, None);
        world.pause(away, false);
        world.insist(leader, "SET caught up").await;
        world.crash(leader, None);
        world.start(other);
        assert!(lateness(world, away, due).await >= 0);
        assert_eq!(world.leader(), Some(away));
    });
}

#[test]
fn a_cap_outlasts_the_leader_that_granted_it() {
    tell(async |world, [leader, follower, _]| {
        let requests = [
            "one a 20000 MAXHOLD 30000",
            "many a 20000 SHARED MAXHOLD 30000",
        ];
        let mut tokens = Vec::new();
        for request in requests {
            tokens.push(number(world, follower, &format!("LOCK.ACQUIRE {request}")).await);
        }
        sleep(millis(2000)).await;
        world.crash(leader, None);
        for (request, token) in requests.into_iter().zip(tokens) {
            let repeat = format!("LOCK.ACQUIRE {request}");
            assert_eq!(number(world, follower, &repeat).await, token);
        }
        for name in ["one", "many"] {
            let reply = world
                .insist(follower, &format!("LOCK.RENEW {name} a 29000"))
                .await;
            assert!(
                matches!(&reply, Value::ServerError(it) if it.code() == "MAXHOLD"),
                "{reply:?}"
            );
        }
    });
}
