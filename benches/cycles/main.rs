//! Lock and unlock cycles on Leasehold and on each peer given, in interleaved rounds.
//!
//! Tables go to stdout as Markdown and progress to stderr. It needs Linux, for `/proc`.

mod chart;
mod connection;
mod delay;
mod etcd;
mod json;
mod load;
mod options;
mod process;
mod report;
mod request;
mod scenarios;
mod server;
mod stats;
mod workload;
mod zookeeper;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use crate::options::Options;
use crate::scenarios::{Scenario, limits, rates};

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.bench {
        eprintln!("cycles: measures only under `cargo bench`, or with --bench");
        return ExitCode::SUCCESS;
    }
    match run_until_interrupted(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cycles: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn single_thread() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn run_until_interrupted(options: &Options) -> Result<()> {
    // The servers inherit this limit, and need it for their 10,000 connections too.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    single_thread()?.block_on(async {
        // Dropping the run stops its servers and removes their directories.
        tokio::select! {
            outcome = run(options) => outcome,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        }
    })
}

async fn run(options: &Options) -> Result<()> {
    report::print_setup(options)?;
    let mut failed = Vec::new();

    let mut rows = Vec::new();
    for row in rates::ROWS {
        if options.selects(row.name) || row.groups.iter().any(|group| options.selects(group)) {
            rows.extend(attempt(row.name, row.measure(options), &mut failed).await);
        }
    }
    let rates = rates::section(rows);
    if !rates.comparisons.is_empty() {
        rates.print();
    }

    for scenario in Scenario::ALL {
        if options.selects(scenario.name()) {
            let section = attempt(scenario.name(), scenario.measure(options), &mut failed).await;
            section.iter().for_each(report::Section::print);
        }
    }

    if options.selects(limits::NAME) {
        attempt(limits::NAME, limits::measure(options), &mut failed).await;
    }

    if let Some(path) = &options.chart {
        let svg = chart::draw(&rates.comparisons)?;
        std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// Reports a failure and notes its name, so that the other scenarios still run.
async fn attempt<T>(
    name: &'static str,
    scenario: impl Future<Output = Result<T>>,
    failed: &mut Vec<&'static str>,
) -> Option<T> {
    eprintln!("measuring {name}");
    let outcome = scenario.await.inspect_err(|error| {
        eprintln!("{name} failed: {error:#}");
        failed.push(name);
    });
    outcome.ok()
}
