//! Real engines and real openraft, on a faulty network with faulty disks and clocks.
//!
//! `LEASEHOLD_SEEDS=N` runs N seeds, and `LEASEHOLD_FIRST_SEED=N` chooses where they start.

mod attaching;
mod callers;
mod client;
mod continuity;
mod dialogue;
mod failovers;
mod http;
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

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use tokio::time::sleep;

pub(crate) use runtime::OrderedRuntime;
pub(crate) use world::TINY;

use crate::testing::fake_disk::Loss;
use callers::History;
use planted::Mistake;
use world::{World, millis, simulate};

const ROUNDS: usize = 4;
const SEEDS: u64 = 24;
/// What that many seeds must come across, or they test less than they seem to.
const CASES: [&str; 16] = [
    "a lost reply",
    "HTTP 200",
    "HTTP 503",
    "HTTP 504",
    "a tied lease that is held",
    "a tied lease that has ended with its session",
    "-NOSESSION",
    "a renewal within a cap",
    "-MAXHOLD",
    "a cap that outlasted a leader",
    "-DEADLOCK",
    "a listed cycle",
    "a cycle that outlasted a leader",
    "an observed change",
    "an observer's wait that ran out",
    "an observer that outlasted a leader",
];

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
fn run(seed: u64, rounds: usize, plant: Option<Mistake>) -> (History, Result<(), String>) {
    let drift = [0.0, 0.0005, 0.05][seed as usize % 3];
    let (history, findings) = simulate(seed, if seed % 4 == 3 { 5 } else { 3 }, async |world| {
        world.drift.set(drift);
        world.plant.set(plant);
        world.form().await;
        let history = callers::start(&world);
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
        // So long without a leader, a member gives up on its clients' requests.
        if seed.is_multiple_of(2) {
            world.isolate(world.any_host());
            sleep(millis(2000)).await;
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
        history.calls.retain(|call| call.sent <= end);
        for call in &mut history.calls {
            call.reply.take_if(|(answered, _)| *answered >= end);
        }
        let inherited = ledger.borrow().inherited_cycles;
        history
            .met
            .insert("a cycle that outlasted a leader", inherited);
        // Any member may have been away when the others gathered, but its own waiters keep their order.
        (
            history,
            ledger.borrow().check(|one, other| one.host == other.host),
        )
    });
    let verdict = model::check(&history.calls, 1.0 + drift).and(findings);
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
    let total = Mutex::new(BTreeMap::<_, usize>::new());
    for_each_seed(SEEDS, |seed| {
        let (history, verdict) = run(seed, ROUNDS, None);
        verdict.unwrap_or_else(|finding| panic!("seed {seed}: {finding}"));
        for (case, count) in history
            .met
            .into_iter()
            .chain([("a call", history.calls.len())])
        {
            *total.lock().unwrap().entry(case).or_default() += count;
        }
    });
    let total = total.into_inner().unwrap();
    println!("{total:#?}");
    let count = |case| total.get(case).copied().unwrap_or(0);
    assert!(count("a call") > 2 * count("a lost reply"));
    // Fewer are run only to repeat a failure.
    if seeds(SEEDS).count() >= SEEDS as usize {
        for case in CASES {
            assert!(count(case) > 0, "no seed met {case}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(100, 1, None), run(100, 1, None));
}

#[test]
fn the_checker_catches_a_reply_before_its_commit() {
    assert!((0..20).any(|seed| run(seed, 1, Some(Mistake::ReplyBeforeCommit)).1.is_err()));
}
