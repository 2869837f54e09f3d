//! Tied leases under random faults: one lasts while its holder may count on it, and not past its
//! session.

use std::cell::Cell;
use std::rc::Rc;

use redis::Value;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::stories::tell;
use super::world::{World, millis, simulate};

const TTL: u64 = 3000;

/// Whether the owner has each of its tied leases, at one instant.
async fn holds(world: &World, owner: u64) -> bool {
    let line = format!("EXISTS whole{owner} shared{owner}");
    match world.insist(world.any_host(), &line).await {
        Value::Int(0) => false,
        Value::Int(2) => true,
        other => panic!("the leases of one session did not end together: {other:?}"),
    }
}

/// Returns whether it saw both leases held, and then ended.
async fn live_one_session(world: &World, owner: u64) -> bool {
    let call = async |line: String| world.insist(world.any_host(), &line).await;
    let mut safe_until = Instant::now() + millis(TTL);
    let Value::Int(token) = call(format!("LOCK.ACQUIRE s{owner} p {TTL}")).await else {
        panic!("nobody else asks for this name");
    };
    for (name, kind) in [("whole", ""), ("shared", " SHARED")] {
        let line = format!("LOCK.ACQUIRE {name}{owner} a 9999999 SESSION s{owner} {token}{kind}");
        if !matches!(call(line).await, Value::Int(_)) {
            assert!(Instant::now() >= safe_until, "a session ended early");
            return false;
        }
    }
    for _ in 0..world.pick(1..8) {
        sleep(millis(world.pick(0..600))).await;
        let sent = Instant::now();
        if call(format!("LOCK.RENEW s{owner} p {TTL} TOKEN {token}")).await != Value::Nil {
            safe_until = sent + millis(TTL);
        }
        if !holds(world, owner).await {
            assert!(Instant::now() >= safe_until, "a tied lease ended early");
            return false;
        }
    }
    if world.pick(0..2) == 0 {
        call(format!("LOCK.RELEASE s{owner} p")).await;
    }
    while call(format!("LOCK.CHECK s{owner} p TOKEN {token}")).await != Value::Nil {
        sleep(millis(200)).await;
    }
    assert!(!holds(world, owner).await, "a lease outlived its session");
    true
}

#[test]
fn tied_leases_last_as_long_as_their_sessions_through_random_faults() {
    let whole_lives = Rc::new(Cell::new(0));
    for seed in super::seeds(3) {
        simulate(seed, 3, async |world| {
            world.form().await;
            let clients = [0, 100].map(|first| {
                let (world, whole_lives) = (world.clone(), whole_lives.clone());
                spawn_local(async move {
                    for owner in first..first + 3 {
                        let is_whole = live_one_session(&world, owner).await;
                        whole_lives.set(whole_lives.get() + u32::from(is_whole));
                    }
                })
            });
            for _ in 0..4 {
                sleep(millis(world.pick(0..1000))).await;
                super::strike(&world);
                sleep(millis(world.pick(0..1500))).await;
                world.heal();
            }
            // A member that was told to stop may take this long.
            sleep(millis(2000)).await;
            world.heal();
            for client in clients {
                client.await.unwrap();
            }
        });
    }
    assert!(whole_lives.get() > 0);
}

#[test]
fn a_new_leader_hands_over_and_answers_waiters_when_a_session_ends() {
    tell(async |world, [leader, follower, _]| {
        let Value::Int(token) = world.insist(follower, "LOCK.ACQUIRE s p 4000").await else {
            panic!("the name is free");
        };
        let tie = format!("SESSION s {token}");
        (world.insist(follower, &format!("LOCK.ACQUIRE k a 60000 {tie}"))).await;
        world.insist(follower, "LOCK.ACQUIRE busy z 60000").await;
        let [mut rival, mut tied] = [(); 2].map(|()| world.client(follower).patient());
        assert!(rival.send("LOCK.ACQUIRE k b 500 WAIT 20000").await);
        assert!((tied.send(&format!("LOCK.ACQUIRE busy a 500 WAIT 20000 {tie}"))).await);
        let sent = Instant::now();
        world.insist(follower, "LOCK.RENEW s p 5000").await;
        world.crash(leader, None);
        let granted = format!("{:?}", rival.next().await);
        assert!(granted.contains("int("), "{granted}");
        assert!((millis(5000)..millis(6000)).contains(&sent.elapsed()));
        let refused = format!("{:?}", tied.next().await);
        assert!(refused.contains("NOSESSION"), "{refused}");
    });
}
