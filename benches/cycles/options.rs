//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::scenarios::{self, limits};

/// Measures lock and unlock cycles on Leasehold and on each peer given.
#[derive(Parser)]
#[command(name = "cycles", bin_name = "cargo bench --bench cycles --")]
pub(crate) struct Options {
    /// A redis-server binary, 8.4 or later
    #[arg(long, value_name = "PATH")]
    pub(crate) redis: Option<PathBuf>,

    /// A valkey-server binary, 9.0 or later
    #[arg(long, value_name = "PATH")]
    pub(crate) valkey: Option<PathBuf>,

    /// An etcd binary, for `cluster` and `http`
    #[arg(long, value_name = "PATH")]
    pub(crate) etcd: Option<PathBuf>,

    /// Debian's zookeeper.jar, for `zookeeper`. It needs `java`.
    #[arg(long, value_name = "PATH")]
    pub(crate) zookeeper: Option<PathBuf>,

    /// Where tests/compat/install has put the lock libraries (target/compat), for `libraries`
    #[arg(long, value_name = "DIR")]
    pub(crate) compat_tools: Option<PathBuf>,

    /// Run only these rows of `libraries`
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        requires = "compat_tools"
    )]
    pub(crate) libraries: Vec<String>,

    /// A Leasehold binary other than the one just built
    #[arg(long, value_name = "PATH", hide_default_value = true)]
    #[arg(default_value = env!("CARGO_BIN_EXE_leasehold"))]
    pub(crate) leasehold: PathBuf,

    /// A second Leasehold binary, such as the last release, to be the only peer
    #[arg(long, value_name = "PATH", conflicts_with_all = ["redis", "valkey", "etcd", "zookeeper"])]
    pub(crate) baseline: Option<PathBuf>,

    /// Run only these rows, groups of rows (`table`, `durability`) or scenarios
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        ignore_case = true
    )]
    #[arg(value_parser = PossibleValuesParser::new(scenarios::names()))]
    only: Vec<String>,

    /// Run only these rows of `limits`
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(limits::row_names()))]
    pub(crate) rows: Vec<String>,

    /// Where `limits` runs its rows
    #[arg(
        long,
        value_name = "SETUP,...",
        value_delimiter = ',',
        ignore_case = true
    )]
    #[arg(default_value = "alone,group")]
    pub(crate) setups: Vec<limits::Setup>,

    /// Rounds on each server [default: 5, and 3 for the slow scenarios]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,

    /// The length of one round
    #[arg(long = "seconds", value_name = "S", default_value = "1", value_parser = round_length)]
    pub(crate) round: Duration,

    /// Use this share of the leases, idle connections, crowds and ZooKeeper's warm-up, for a quick check
    #[arg(long, value_name = "SHARE", default_value = "1", value_parser = share)]
    pub(crate) scale: f64,

    /// Draw the ratios of the cycle rows as a bar chart
    #[arg(long, value_name = "FILE.svg")]
    pub(crate) chart: Option<PathBuf>,

    /// Passed by `cargo bench`, but not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    pub(crate) bench: bool,
}

impl Options {
    pub(crate) fn selects(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|only| only.eq_ignore_ascii_case(name))
    }

    pub(crate) fn rounds(&self) -> usize {
        self.rounds.unwrap_or(5).into()
    }

    pub(crate) fn slow_rounds(&self) -> usize {
        self.rounds.unwrap_or(3).into()
    }

    pub(crate) fn warm_up(&self) -> Duration {
        self.round / 4
    }

    /// The ratio that a rate should reach. Against a baseline, that is to be no slower.
    pub(crate) fn speed_target(&self, against_others: Option<f64>) -> Option<f64> {
        self.baseline.as_ref().map(|_| 1.0).or(against_others)
    }

    pub(crate) fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }
}

fn round_length(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.05..=60.0).contains(&seconds), "must be from 0.05 to 60");
    Ok(Duration::from_secs_f64(seconds))
}

fn share(text: &str) -> Result<f64> {
    let share: f64 = text.parse()?;
    ensure!((0.001..=1.0).contains(&share), "must be from 0.001 to 1");
    Ok(share)
}
