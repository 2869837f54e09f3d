//! Rounds, and the figures taken from them.

use std::time::Duration;

use anyhow::Result;

use crate::process::Usage;

/// Measures each subject once a round, and returns the results by subject, then round.
/// The order rotates, so that none always follows the same neighbour.
pub(crate) async fn interleave<S, T>(
    subjects: &[S],
    rounds: usize,
    mut measure: impl AsyncFnMut(&S) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<Vec<T>> = subjects.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in 0..subjects.len() {
            let index = (round + turn) % subjects.len();
            results[index].push(measure(&subjects[index]).await?);
        }
    }
    Ok(results)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

pub(crate) fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Percentiles in microseconds.
#[derive(Clone, Copy)]
pub(crate) struct Latency {
    pub(crate) p50: f64,
    pub(crate) p99: f64,
    pub(crate) p999: f64,
    pub(crate) worst: f64,
}

impl Latency {
    /// Needs at least one sample.
    pub(crate) fn of(mut samples: Vec<Duration>) -> Self {
        samples.sort_unstable();
        let rank =
            |per_mille: usize| micros(samples[(samples.len() * per_mille).div_ceil(1000) - 1]);
        Self {
            p50: rank(500),
            p99: rank(990),
            p999: rank(999),
            worst: rank(1000),
        }
    }
}

/// One round of cycles on one server.
pub(crate) struct Round {
    pub(crate) cycles: usize,
    pub(crate) usage: Usage,
    pub(crate) latency: Latency,
}

impl Round {
    pub(crate) fn per_second(&self) -> f64 {
        self.cycles as f64 / self.usage.wall.as_secs_f64()
    }

    pub(crate) fn micros_per_cycle(&self) -> f64 {
        1e6 / self.per_second()
    }

    pub(crate) fn server_micros(&self) -> f64 {
        micros(self.usage.server_cpu) / self.cycles as f64
    }

    pub(crate) fn generator_micros(&self) -> f64 {
        micros(self.usage.generator_cpu) / self.cycles as f64
    }
}
