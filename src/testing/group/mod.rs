//! Real engines and real openraft, on a faulty network with faulty disks and clocks.
//!
//! `LEASEHOLD_SEEDS=N` runs N seeds, and `LEASEHOLD_FIRST_SEED=N` chooses where they start.

mod attaching;
mod client;
mod continuity;
mod failovers;
mod inheritance;
mod liveness;
mod model;
mod moves;
mod pipeline;
mod planted;
mod runtime;
mod sessions;
mod storage;
mod stories;
mod timing;
mod transfers;
mod watch;
mod wires;
mod workloads;
mod world;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use redis::Value;
use tokio::task::spawn_local;
use tokio::time::sleep;

pub(crate) use runtime::OrderedRuntime;
pub(crate) use world::TINY;

use crate::testing::fake_disk::Loss;
use model::{Answer, Call, Verb};
use planted::Mistake;
use world::{Outcome, World, millis, simulate};

const CLIENTS: usize = 4;
const LOCKS: u64 = 3;
const ROUNDS: usize = 4;
const SEEDS: u64 = 30;

fn answer(verb: Verb, reply: Value) -> Answer {
    let yes = |token: Option<i64>, left: Option<i64>| Answer::Yes {
        token: token.map(|token| token as u64),
        left: left.map(|left| left as u64),
    };
    match (verb, reply) {
        (_, Value::Nil) | (Verb::Release, Value::Int(0)) => Answer::No,
        (_, Value::ServerError(error)) if error.code() == "MAXHOLD" => Answer::Capped,
        (Verb::Release, Value::Int(1)) => yes(None, None),
        (Verb::Acquire { .. } | Verb::Renew { .. }, Value::Int(token)) => yes(Some(token), None),
        (_, reply) => {
            let (token, left) = redis::from_redis_value(reply).unwrap();
            yes(Some(token), Some(left))
        }
    }
}

/// Takes locks, and then checks, renews, releases or abandons them.
async fn use_locks(world: Rc<World>, client: usize, history: Rc<RefCell<Vec<Call>>>) {
    let now = || world.began.elapsed().as_millis() as u64;
    // One gives up on slow requests, which may then run late. The others keep their connections.
    let connect = || match world.client(world.any_host()) {
        hasty if client == 0 => hasty,
        other => other.patient(),
    };
    let mut connection = connect();
    for owner in (client as u64..).step_by(CLIENTS) {
        let (lock, ttl) = (
            world.pick(0..LOCKS),
            [60, 500, 1500][world.pick(0..3) as usize],
        );
        let mut verb = Verb::Acquire { ttl };
        loop {
            sleep(millis(world.pick(1..80))).await;
            let line = match verb {
                Verb::Acquire { ttl } => {
                    let cap = model::max_hold(owner).map(|cap| format!(" MAXHOLD {cap}"));
                    format!(
                        "LOCK.ACQUIRE {lock} {owner} {ttl} WAIT {}{}",
                        world.pick(0..2) * 200,
                        cap.unwrap_or_default()
                    )
                }
                Verb::Renew { ttl } => format!("LOCK.RENEW {lock} {owner} {ttl}"),
                Verb::Release => format!("LOCK.RELEASE {lock} {owner}"),
                Verb::Check => format!("LOCK.CHECK {lock} {owner}"),
            };
            let sent = now();
            let outcome = connection.call(&line).await;
            if !matches!(outcome, Outcome::Reply(_)) || world.pick(0..40) == 0 {
                connection = connect();
            }
            let reply = match outcome {
                Outcome::Reply(reply) => Some((now(), answer(verb, reply))),
                Outcome::Lost => None,
                // It is left out, so the history is impossible if it had any effect.
                Outcome::Refused => continue,
            };
            history.borrow_mut().push(Call {
                client,
                lock,
                owner,
                verb,
                sent,
                reply,
            });
            verb = match (reply, world.pick(0..10)) {
                (None, _) => Verb::Check,
                (Some((_, Answer::No)), _) | (_, 0) => break,
                _ if verb == Verb::Release => break,
                (_, 1..4) => Verb::Check,
                // No leader may grant this one, whichever made the lease.
                (_, 4) if model::max_hold(owner).is_some() => Verb::Renew { ttl: 2000 },
                (_, 4..6) => Verb::Renew { ttl },
                _ => Verb::Release,
            };
        }
    }
}

fn strike(world: &World) {
    let leader = world.leader().filter(|_| world.pick(0..3) > 0);
    let (victim, other) = (leader.unwrap_or_else(|| world.any_host()), world.any_host());
    let everyone = 0..world.hosts.len();
    let cut = |links: Vec<_>| world.wires.cut.borrow_mut().extend(links);
    let loss = [Loss::All, Loss::Share(0.5)][world.pick(0..2) as usize];
    match world.pick(0..13) {
        0 | 1 => world.isolate(victim),
        2 => cut(everyone.map(|host| (host, victim)).collect()),
        3 => cut(everyone.map(|host| (victim, host)).collect()),
        4 => cut(vec![(victim, other), (other, victim)]),
        5 => world.wires.longest_delay_millis.set(world.pick(10..200)),
        6 => world.crash(victim, None),
        7 => world.crash(victim, Some(loss)),
        8 => everyone.for_each(|host| world.crash(host, Some(loss))),
        9 => world.pause(victim, true),
        10 => world.slow_links(victim, millis(world.pick(50..700))),
        11 => world.hosts[victim]
            .disk_delay
            .set(millis(world.pick(50..1500))),
        _ => world.terminate(victim),
    }
}

/// Returns what the clients saw, and the checker's verdict.
fn run(seed: u64, rounds: usize, plant: Option<Mistake>) -> (Vec<Call>, Result<(), String>) {
    let drift = [0.0, 0.0005, 0.05][seed as usize % 3];
    let (history, findings) = simulate(seed, if seed % 4 == 3 { 5 } else { 3 }, async |world| {
        world.drift.set(drift);
        world.plant.set(plant);
        world.form().await;
        let history = Rc::<RefCell<Vec<Call>>>::default();
        for client in 0..CLIENTS {
            spawn_local(use_locks(world.clone(), client, history.clone()));
        }
        let ledger = workloads::start(&world);
        for round in 0..rounds {
            for _ in 0..world.pick(1..4) {
                sleep(millis(world.pick(0..700))).await;
                strike(&world);
            }
            sleep(millis(world.pick(0..1500))).await;
            world.heal();
            // Half of all seeds replace a member, and half of those remove it first.
            if round == seed as usize % (2 * ROUNDS) {
                // A member that was told to stop may take this long.
                sleep(millis(2000)).await;
                let host = world.any_host();
                if round % 2 == 1 {
                    world.heal();
                    // In a group that is formed, this waits until every voter has caught up.
                    world.change("GROUP.INIT").await;
                    world.change(&format!("GROUP.REMOVE m{host}")).await;
                }
                world.wipe(host);
                world.heal();
                world.readmit(host).await;
            }
        }
        sleep(millis(2000)).await;
        world.heal();
        for host in 0..world.hosts.len() {
            world.insist(host, "SET the-group recovers").await;
        }
        // Calls that are still under way may explain others, so they must reach the history.
        let end = world.began.elapsed().as_millis() as u64;
        sleep(millis(1600)).await;
        let mut history = history.take();
        history.retain(|call| call.sent <= end);
        for call in &mut history {
            call.reply.take_if(|(answered, _)| *answered >= end);
        }
        // Any member may have been away when the others gathered, but its own waiters keep their order.
        (
            history,
            ledger.borrow().check(|one, other| one.host == other.host),
        )
    });
    let verdict = model::check(&history, 1.0 + drift).and(findings);
    (history, verdict)
}

fn seeds(count: u64) -> std::ops::Range<u64> {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().unwrap());
    let first = setting("LEASEHOLD_FIRST_SEED", 0);
    first..first + setting("LEASEHOLD_SEEDS", count)
}

/// Runs the seeds on every core. Each has a thread of its own, whose name a panic shows.
fn for_each_seed(count: u64, test: impl Fn(u64) + Sync) {
    let (seeds, test) = (Mutex::new(seeds(count)), &test);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) = { seeds.lock().unwrap().next() } {
                    let named = thread::Builder::new().name(format!("seed {seed}"));
                    named
                        .spawn_scoped(scope, move || test(seed))
                        .unwrap()
                        .join()
                        .unwrap();
                }
            });
        }
    });
}

#[test]
fn clients_see_one_server_whatever_fails() {
    let (calls, lost) = (AtomicUsize::new(0), AtomicUsize::new(0));
    for_each_seed(SEEDS, |seed| {
        let (history, verdict) = run(seed, ROUNDS, None);
        assert_eq!(verdict, Ok(()), "seed {seed}");
        calls.fetch_add(history.len(), Relaxed);
        lost.fetch_add(
            history.iter().filter(|call| call.reply.is_none()).count(),
            Relaxed,
        );
    });
    let (calls, lost) = (calls.into_inner(), lost.into_inner());
    println!("{calls} calls, {lost} of them with a lost reply");
    assert!(lost > 0 && calls > 2 * lost);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(100, 1, None), run(100, 1, None));
}

#[test]
fn the_checker_catches_a_reply_before_its_commit() {
    assert!((0..20).any(|seed| run(seed, 1, Some(Mistake::ReplyBeforeCommit)).1.is_err()));
}
