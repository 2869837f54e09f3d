//! The real engine and log, on a manual clock and a disk that fails.
//!
//! `rules` and `stories` crash it at chosen moments, and `history` at random ones.

mod beliefs;
mod history;
mod ledger;
mod machine;
mod rules;
mod stories;
mod workload;

use history::History;

const SEEDS: u64 = 60;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    let number = text.trim().parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

#[test]
fn random_crashes_lose_nothing_that_a_client_could_notice() {
    let first = setting("LEASEHOLD_FIRST_SEED").unwrap_or(0);
    let seeds = setting("LEASEHOLD_SEEDS").unwrap_or(SEEDS);
    let (mut ties, mut caps) = (0, 0);
    for seed in first..first + seeds {
        let recovered = History::new(seed).run();
        (ties, caps) = (ties + recovered.0, caps + recovered.1);
    }
    println!("restarts brought back {ties} tied leases and {caps} capped ones");
    // Fewer are run only to repeat a failure.
    assert!(seeds < SEEDS || (ties > 0 && caps > 0));
}
