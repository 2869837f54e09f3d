//! Several proposals in flight, and replies that skip the log. Each story about safety is told
//! twice: it must hold, and must not with its mistake planted.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::Value;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use super::dialogue::{ask, connect, hear};
use super::planted::Mistake;
use super::stories::tell;
use super::world::{Client, Outcome, World, millis, simulate};
use crate::commit::raft::Timing;
use crate::testing::fake_disk::Loss;

const ROUND_TRIP: Duration = Duration::from_millis(100);

/// The story returns whether its clients saw one server. It calls `plant` when the time has come.
fn catches(mistake: Mistake, story: impl AsyncFn(&Rc<World>, [usize; 3], &dyn Fn()) -> bool) {
    for planted in [None, Some(mistake)] {
        tell(async |world, hosts| {
            let holds = story(world, hosts, &|| world.plant.set(planted)).await;
            assert_eq!(holds, planted.is_none(), "with {planted:?}");
        });
    }
}

async fn reply_within(client: &mut Client, limit: u64) -> Option<Value> {
    match timeout(millis(limit), client.next()).await {
        Ok(Outcome::Reply(reply)) => Some(reply),
        _ => None,
    }
}

fn stall_disks(world: &World) {
    for host in &world.hosts {
        host.disk_delay.set(millis(2000));
    }
}

async fn move_leadership(world: &Rc<World>, heir: usize) {
    while world.leader() != Some(heir) {
        let mut client = world.client(heir);
        client.call(&format!("GROUP.TRANSFER m{heir}")).await;
        sleep(millis(200)).await;
    }
}

/// Member 0 leads, and is slow to doubt that, as one with a slow clock would be.
async fn form_under_a_trusting_leader(world: &Rc<World>) {
    let election_timeout = millis(3000);
    world.timing.set(Timing { election_timeout });
    world.start(0);
    world.timing.set(Timing::DEFAULT);
    world.form().await;
    move_leadership(world, 0).await;
}

fn log_length(world: &World, host: usize) -> Option<u64> {
    let node = world.node(host)?;
    node.consensus.with_metrics(|it| it.last_log_index)?
}

#[test]
fn a_reply_with_no_effects_writes_nothing() {
    tell(async |world, [leader, follower, _]| {
        world.insist(leader, "SET taken holder").await;
        for host in [leader, follower] {
            let mut client = connect(world, host).await;
            sleep(millis(500)).await;
            let before = log_length(world, leader);
            for line in [
                "PING",
                "SET taken me NX",
                "LOCK.ACQUIRE taken me 9",
                "GET x",
            ] {
                assert!(matches!(client.call(line).await, Outcome::Reply(_)));
            }
            assert_eq!(log_length(world, leader), before);
        }
    });
}

#[test]
fn a_grant_under_load_takes_one_round_trip() {
    tell(async |world, [leader, ..]| {
        let clients = join_all((0..10).map(|_| connect(world, leader))).await;
        world.slow_links(leader, ROUND_TRIP);
        let longest = Cell::new(Duration::ZERO);
        let work = async |(number, mut client): (u64, Client)| {
            sleep(millis(10 * number)).await;
            for round in 0..5 {
                let (line, sent) = (format!("SET {number} {round}"), Instant::now());
                assert_eq!(client.call(&line).await, Outcome::Reply(Value::Okay));
                longest.update(|longest| longest.max(sent.elapsed()));
            }
        };
        join_all((0..).zip(clients).map(work)).await;
        assert!(longest.get() < ROUND_TRIP * 3 / 2, "{longest:?}");
    });
}

#[test]
fn a_deposed_leader_shows_nothing_stale() {
    for planted in [None, Some(Mistake::NoHeartbeats)] {
        let stale = simulate(0, 3, async |world| {
            form_under_a_trusting_leader(&world).await;
            let mut reader = connect(&world, 0).await;
            sleep(millis(500)).await;
            world.plant.set(planted);
            world.isolate(0);
            world.insist(1, "SET job holder").await;
            reader.send("GET job").await;
            reply_within(&mut reader, 200).await
        });
        assert_eq!(stale, planted.map(|_| Value::Nil));
    }
}

#[test]
fn no_reply_shows_a_grant_that_is_then_lost() {
    catches(
        Mistake::HeartbeatsAlone,
        async |world, [leader, ..], plant| {
            let (mut writer, mut reader) =
                (connect(world, leader).await, connect(world, leader).await);
            stall_disks(world);
            plant();
            writer.send("SET job holder NX").await;
            sleep(millis(20)).await;
            reader.send("GET job").await;
            let seen = reply_within(&mut reader, 300).await;
            (0..3).for_each(|host| world.crash(host, Some(Loss::All)));
            world.plant.set(None);
            world.heal();
            let kept = world.insist(leader, "GET job").await;
            seen.is_none_or(|seen| seen == kept)
        },
    );
}

/// Whether `read` goes unanswered if the disks stall just after `write`, before the next tick.
async fn waits_for_the_log(world: &World, leader: usize, write: &str, read: &str) -> bool {
    let (mut writer, mut reader) = (connect(world, leader).await, connect(world, leader).await);
    sleep(millis(500)).await;
    writer.call(write).await;
    stall_disks(world);
    sleep(millis(50)).await;
    reader.send(read).await;
    reply_within(&mut reader, 300).await.is_none()
}

#[test]
fn an_expiry_is_stored_before_it_is_shown() {
    catches(
        Mistake::UnloggedExpiry,
        async |world, [leader, ..], plant| {
            plant();
            waits_for_the_log(world, leader, "SET job holder PX 50", "GET job").await
        },
    );
}

#[test]
fn the_lease_clock_is_stored_before_the_time_left_is_shown() {
    let string = "SET job holder PX 60000";
    for (write, read) in [
        (string, "PTTL job"),
        (string, "PEXPIRETIME job"),
        (string, "LOCK.CHECK job holder"),
        (string, "LOCK.INFO job"),
        ("HSETEX job PX 60000 FIELDS 1 a 1", "HPTTL job FIELDS 1 a"),
    ] {
        catches(
            Mistake::UnloggedTimeLeft,
            async |world, [leader, ..], plant| {
                plant();
                waits_for_the_log(world, leader, write, read).await
            },
        );
    }
}

#[test]
fn a_new_leader_stores_the_lease_clock_before_its_first_reply() {
    catches(
        Mistake::NoFirstStamp,
        async |world, [leader, heir, _], plant| {
            let (mut operator, mut reader) =
                (connect(world, leader).await, connect(world, heir).await);
            sleep(millis(500)).await;
            world.slow_links(heir, ROUND_TRIP);
            operator.send(&format!("GROUP.TRANSFER m{heir}")).await;
            world.await_leader(None).await;
            plant();
            world.await_leader(Some(heir)).await;
            // Its first stamp has yet to reach the others.
            stall_disks(world);
            reader.send("GET job").await;
            reply_within(&mut reader, 400).await.is_none()
        },
    );
}

#[test]
fn proposals_enter_the_log_with_no_gap() {
    catches(Mistake::Gap, async |world, [leader, follower, _], plant| {
        let (mut first, mut second) = (connect(world, leader).await, connect(world, leader).await);
        sleep(millis(500)).await;
        plant();
        first.send("SET job holder").await;
        sleep(millis(20)).await;
        second.call("SET other 1").await;
        assert_eq!(first.next().await, Outcome::Reply(Value::Okay));
        world.crash(leader, None);
        world.insist(follower, "EXISTS job").await == Value::Int(1)
    });
}

/// Raft refuses proposals while no majority has answered for long, and then takes them again. That
/// happens within a leadership if a voter that has been silent becomes needed for a majority.
#[test]
fn a_proposal_that_raft_refuses_holds_back_those_after_it() {
    simulate(0, 3, async |world| {
        let election_timeout = millis(1500);
        world.timing.set(Timing { election_timeout });
        world.form().await;
        move_leadership(&world, 0).await;
        let mut clients = join_all((0..3).map(|_| connect(&world, 0))).await;
        let [leader, silent] = [0, 2].map(|host| world.node(host).unwrap());
        world.pause(2, true);
        sleep(world.timing.get().disk_timeout() + millis(1000)).await;

        stall_disks(&world);
        clients[0].send("RPUSH order in-flight").await;
        sleep(millis(20)).await;
        let voters = BTreeSet::from([leader.consensus.id, silent.consensus.id]);
        let raft = leader.consensus.raft.get().unwrap().clone();
        spawn_local(async move { raft.change_membership(voters, true).await });
        sleep(millis(20)).await;
        let before = log_length(&world, 0);
        clients[1].send("RPUSH order refused").await;
        sleep(millis(20)).await;
        assert_eq!(log_length(&world, 0), before);

        world.pause(2, false);
        sleep(millis(1000)).await;
        let answered = leader.consensus.with_metrics(|it| it.last_quorum_acked);
        assert!(openraft::Instant::elapsed(&*answered.flatten().unwrap()) < millis(500));
        clients[2].send("RPUSH order held-back").await;
        sleep(millis(20)).await;
        assert_eq!(log_length(&world, 0), before);

        world.heal();
        for (client, length) in clients.iter_mut().zip(["1", "2", "3"]) {
            assert_eq!(hear(client, 1).await, length);
        }
        move_leadership(&world, 2).await;
        let order = ask(&mut clients[0], "LRANGE order 0 -1").await;
        assert_eq!(order, "[in-flight refused held-back]");
    });
}

/// Has one write reach the followers and be committed, while `doomed` is in flight behind it and
/// never reaches them. Returns the reply to that.
async fn lose_second_write(world: &World, leader: usize, doomed: &str) -> Option<Value> {
    let (mut first, mut second) = (connect(world, leader).await, connect(world, leader).await);
    sleep(millis(500)).await;
    world.slow_links(leader, ROUND_TRIP);
    first.send("SET other 1").await;
    sleep(ROUND_TRIP * 7 / 10).await;
    let outward = (0..3).map(|host| (leader, host));
    world.wires.cut.borrow_mut().extend(outward);
    second.send(doomed).await;
    assert_eq!(first.next().await, Outcome::Reply(Value::Okay));
    let reply = reply_within(&mut second, 400).await;
    world.crash(leader, None);
    reply
}

#[test]
fn a_reply_waits_for_its_own_proposal() {
    catches(
        Mistake::ReplyOnAnothersCommit,
        async |world, [leader, follower, _], plant| {
            plant();
            let reply = lose_second_write(world, leader, "SET job holder").await;
            assert_eq!(world.insist(follower, "GET job").await, Value::Nil);
            reply.is_none()
        },
    );
}

#[test]
fn a_snapshot_waits_for_its_own_proposal() {
    catches(
        Mistake::SnapshotOnAnothersCommit,
        async |world, [leader, follower, _], plant| {
            plant();
            lose_second_write(world, leader, "SET job holder; BGSAVE").await;
            assert_eq!(world.insist(follower, "GET job").await, Value::Nil);
            world.heal();
            move_leadership(world, leader).await;
            world.insist(leader, "GET job").await == Value::Nil
        },
    );
}

#[test]
fn an_answer_from_before_a_read_proves_nothing() {
    simulate(0, 3, async |world| {
        form_under_a_trusting_leader(&world).await;
        let mut clients = join_all((0..3).map(|_| connect(&world, 0))).await;
        sleep(millis(500)).await;
        world.wires.cut.borrow_mut().insert((2, 0));
        world.wires.lag.borrow_mut().insert((1, 0), millis(1800));
        for writer in &mut clients[1..] {
            writer.send("INCR count").await;
            sleep(millis(50)).await;
        }
        world.wires.cut.borrow_mut().extend([(0, 1), (0, 2)]);
        world.insist(2, "SET job holder").await;
        clients[0].send("GET job").await;
        // The late answers commit both writes.
        assert_eq!(clients[2].next().await, Outcome::Reply(Value::Int(2)));
        assert_ne!(reply_within(&mut clients[0], 200).await, Some(Value::Nil));
    });
}
