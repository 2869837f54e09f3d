//! What a new leader serves, and what it holds back, while a member's waiters are still to come.

use std::rc::Rc;

use redis::Value;
use tokio::time::{Instant, sleep};

use super::dialogue::{ask, connect, hear};
use super::world::{Client, Outcome, World, millis, simulate};
use crate::commit::raft::Timing;

/// The timing is that of a group whose members are far apart.
fn tell(story: impl AsyncFn(&Rc<World>, [usize; 3])) {
    simulate(0, 3, async |world| {
        let election_timeout = millis(2000);
        world.timing.set(Timing { election_timeout });
        world.form().await;
        let leader = world.leader().unwrap();
        story(&world, [leader, (leader + 1) % 3, (leader + 2) % 3]).await;
    });
}

/// Returns a client of the leader, just as the heir takes over. The waiter's member is far away.
async fn hand_over_ahead_of(
    world: &Rc<World>,
    [leader, heir, far]: [usize; 3],
    wait: &str,
) -> (Client, Client) {
    let (mut client, mut waiter) = (connect(world, leader).await, connect(world, far).await);
    world.insist(leader, "SET k holder").await;
    waiter.send(wait).await;
    sleep(millis(30)).await;
    world.slow_links(far, millis(100));
    ask(&mut client, &format!("GROUP.TRANSFER m{heir}")).await;
    world.await_leader(Some(heir)).await;
    (client, waiter)
}

const ACQUIRE: &str = "LOCK.ACQUIRE k first 60000 WAIT 60000";

#[test]
fn other_names_and_the_holder_are_served_before_the_waiters_are_back() {
    tell(async |world, members| {
        let (mut client, mut waiter) = hand_over_ahead_of(world, members, ACQUIRE).await;
        let asked = Instant::now();
        let lines = "INCR count; PEXPIRE k 60000; SET k thief NX; SELECT 1; SET k other NX";
        assert_eq!(ask(&mut client, lines).await, "1; 1; nil; OK; OK");
        assert_eq!(ask(&mut client, "SELECT 0; DEL k").await, "OK; 1");
        assert!(asked.elapsed() < millis(100), "{:?}", asked.elapsed());
        assert!(hear(&mut waiter, 1).await.parse::<u64>().is_ok());
        assert!(asked.elapsed() > millis(150), "{:?}", asked.elapsed());
    });
}

#[test]
fn nobody_gets_ahead_of_a_waiter_that_is_still_to_come() {
    for (wait, lines, replies) in [
        (ACQUIRE, "DEL k; SET k thief NX", "1; nil"),
        (ACQUIRE, "DEL k; LOCK.ACQUIRE k thief 9000", "1; nil"),
        (ACQUIRE, "DEL k; LOCK.ACQUIRE j thief 9000 ALSO k", "1; nil"),
        (
            ACQUIRE,
            "DEL k; MULTI; SETNX k thief; EXEC",
            "1; OK; QUEUED; [0]",
        ),
        (
            ACQUIRE,
            "DEL k; SELECT 1; MULTI; SELECT 0; SETNX k thief; EXEC",
            "1; OK; OK; QUEUED; QUEUED; [OK 0]",
        ),
        (ACQUIRE, "FLUSHALL; SETNX k thief", "OK; 0"),
        ("BLPOP list 60", "RPUSH list x; LPOP list", "1; nil"),
    ] {
        tell(async |world, members| {
            let (mut client, mut waiter) = hand_over_ahead_of(world, members, wait).await;
            assert_eq!(ask(&mut client, lines).await, replies);
            assert!(matches!(waiter.next().await, Outcome::Reply(reply) if reply != Value::Nil));
        });
    }
}

#[test]
fn a_newcomer_queues_behind_a_waiter_that_is_still_to_come() {
    for (wait, newcomer, serve) in [
        (ACQUIRE, "LOCK.ACQUIRE k new 60000 WAIT 2000", "DEL k"),
        ("BLPOP list 60", "BLPOP list 2", "RPUSH list x"),
    ] {
        tell(async |world, members| {
            let mut server = connect(world, members[0]).await;
            let (mut client, mut waiter) = hand_over_ahead_of(world, members, wait).await;
            client.send(newcomer).await;
            sleep(millis(50)).await;
            assert_eq!(ask(&mut server, serve).await, "1");
            assert_eq!(hear(&mut client, 1).await, "nil");
            assert!(matches!(waiter.next().await, Outcome::Reply(reply) if reply != Value::Nil));
        });
    }
}

#[test]
fn reports_miss_no_client_that_is_still_to_come() {
    for (lines, shown) in [
        ("LOCK.INFO k", "first"),
        ("MULTI; LOCK.INFO k; EXEC", "first"),
        ("CLIENT LIST", "cmd=lock.acquire"),
        ("INFO clients", "blocked_clients:1"),
    ] {
        tell(async |world, members| {
            let (mut client, _waiter) = hand_over_ahead_of(world, members, ACQUIRE).await;
            let report = ask(&mut client, lines).await;
            assert!(report.contains(shown), "{report}");
        });
    }
}

#[test]
fn an_idle_connection_that_speaks_early_has_its_session() {
    tell(async |world, members| {
        let mut idle = connect(world, members[0]).await;
        ask(&mut idle, "SELECT 3; MULTI; INCR count").await;
        let _others = hand_over_ahead_of(world, members, ACQUIRE).await;
        sleep(millis(50)).await;
        assert_eq!(ask(&mut idle, "EXEC; EXISTS k").await, "[1]; 0");
    });
}

#[test]
fn a_waiter_that_hangs_up_before_it_has_queued_again_gets_nothing() {
    for (gone, wait, serve) in [
        ("LOCK.ACQUIRE k gone 60000 WAIT 60000", ACQUIRE, "DEL k"),
        ("BLPOP list 60", "BLPOP list 60", "RPUSH list x"),
    ] {
        tell(async |world, members| {
            let mut first = connect(world, members[0]).await;
            world.insist(members[0], "SET k holder").await;
            first.send(gone).await;
            sleep(millis(30)).await;
            let (mut client, mut waiter) = hand_over_ahead_of(world, members, wait).await;
            ask(&mut client, "PING").await;
            drop(first);
            sleep(millis(20)).await;
            assert_eq!(ask(&mut client, serve).await, "1");
            waiter.patience = millis(2000);
            assert!(matches!(waiter.next().await, Outcome::Reply(reply) if reply != Value::Nil));
        });
    }
}

#[test]
fn a_request_that_is_held_back_is_dropped_if_its_client_hangs_up() {
    tell(async |world, members| {
        let (mut client, mut waiter) = hand_over_ahead_of(world, members, "BLPOP list 60").await;
        assert_eq!(ask(&mut client, "RPUSH list x y").await, "2");
        client.send("LPOP list").await;
        sleep(millis(20)).await;
        drop(client);
        assert_eq!(hear(&mut waiter, 1).await, "[list x]");
        assert_eq!(ask(&mut waiter, "LLEN list").await, "1");
    });
}

#[test]
fn a_member_whose_link_fails_while_another_is_awaited_keeps_its_waiters_ahead() {
    tell(async |world, members @ [near, heir, _]| {
        let mut first = connect(world, near).await;
        world.insist(near, "SET k holder").await;
        first.send("LOCK.ACQUIRE k near 60000 WAIT 60000").await;
        sleep(millis(30)).await;
        let (mut client, _waiter) = hand_over_ahead_of(world, members, ACQUIRE).await;
        assert_eq!(ask(&mut client, "DEL k").await, "1");
        world.slow_links(near, millis(200));
        world.wires.reset(near, heir);
        assert!(hear(&mut first, 1).await.parse::<u64>().is_ok());
    });
}

#[test]
fn a_cycle_through_a_waiter_that_is_still_to_come_is_refused_and_then_listed() {
    tell(async |world, members| {
        let mut other = connect(world, members[0]).await;
        world.insist(members[0], "SET j first").await;
        let (mut client, _waiter) = hand_over_ahead_of(world, members, ACQUIRE).await;
        let closing = "LOCK.ACQUIRE j holder 60000 WAIT 60000";
        let refusal = ask(&mut client, &format!("{closing} NODEADLOCK")).await;
        assert_eq!(refusal, "DEADLOCK");
        client.send(closing).await;
        sleep(millis(500)).await;
        world.crash(members[1], None);
        let report = ask(&mut other, "LOCK.DEADLOCKS").await;
        assert!(report.starts_with("[[db 0 length 2"), "{report}");
    });
}
