//! One leader after another falls, and the clients of the other members must not notice.

use tokio::time::{Instant, sleep};

use super::for_each_seed;
use super::planted::Mistake;
use super::workloads::{self, Span};
use super::world::{millis, simulate};

fn run(seed: u64, plant: Option<Mistake>) -> Result<(), String> {
    simulate(seed, if seed % 4 == 3 { 5 } else { 3 }, async |world| {
        world.plant.set(plant);
        world.form().await;
        world.insist(0, "PING").await;
        sleep(millis(200)).await;
        let (ledger, mut outages) = (workloads::start(&world), Vec::new());
        for round in 0..4 {
            sleep(millis(world.pick(700..1200))).await;
            let (host, struck) = (world.leader().unwrap(), Instant::now());
            match (seed + round) % 4 {
                0 => world.crash(host, None),
                1 => world.pause(host, true),
                2 => world.isolate(host),
                _ => world.terminate(host),
            }
            sleep(millis(1500)).await;
            world.heal();
            world.insist(host, "PING").await;
            sleep(millis(200)).await;
            outages.push(Span {
                host,
                time: struck..=Instant::now(),
            });
        }
        sleep(millis(1500)).await;
        let is_spared = |span: &Span| {
            !outages.iter().any(|outage| {
                outage.host == span.host
                    && outage.time.start() <= span.time.end()
                    && span.time.start() <= outage.time.end()
            })
        };
        let ledger = ledger.borrow();
        ledger.check(|first, _| is_spared(first))?;
        assert!(ledger.grants.len() > 20, "the queue has stood still");
        match ledger.breaks.iter().find(|span| is_spared(span)) {
            Some(span) => Err(format!(
                "a connection broke on a member that stayed up: {span:?}"
            )),
            None => Ok(()),
        }
    })
}

#[test]
fn the_clients_of_other_members_see_only_a_pause() {
    for_each_seed(4, |seed| assert_eq!(run(seed, None), Ok(()), "seed {seed}"));
}

fn is_caught(plant: Option<Mistake>, finding: &str) -> bool {
    (0..20).any(|seed| run(seed, plant).is_err_and(|error| error.contains(finding)))
}

#[test]
fn the_checker_catches_a_dropped_reply_record() {
    assert!(is_caught(Some(Mistake::DroppedReplyRecords), "INCR"));
}

#[test]
fn the_checker_catches_a_leader_that_serves_before_it_has_gathered() {
    assert!(is_caught(
        Some(Mistake::ServiceBeforeGathering),
        "overtaken"
    ));
}
