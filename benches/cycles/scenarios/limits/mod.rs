//! Loads that could stall or exhaust a server, each beside a client that renews a 1 s lease.

mod holder;
mod load;
mod rows;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tokio::time::timeout;

use super::group::Group;
use crate::options::Options;
use crate::server::{Contender, Server};
use holder::Holder;
use load::Load;
use rows::Row;

pub(crate) const NAME: &str = "limits";
/// The address space of each server.
const MEMORY_CAP: u64 = 6 << 30;
const ROW_TIME: Duration = Duration::from_secs(40);
/// For the work that a load leaves behind, such as dropping its clients.
const AFTERMATH: Duration = Duration::from_millis(300);
const MEGABYTE: f64 = 1e6;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Setup {
    Alone,
    Group,
}

pub(crate) fn row_names() -> impl Iterator<Item = &'static str> {
    rows::ALL.iter().map(|row| row.name)
}

/// Prints each line as it is measured. It fails if a lease was lost or a group held an election.
pub(crate) async fn measure(options: &Options) -> Result<()> {
    println!("\n## Limits\n");
    println!(
        "The pause is the longest that a renewal took. In a group, memory is the largest member's, \
         and the bytes written are those of all three.\n"
    );
    println!(
        "| Row | Size | Setup | Seconds | Longest pause, ms | Peak memory, MB | Written, MB | Lease | Elections | Outcome |"
    );
    println!("|---|--:|---|--:|--:|--:|--:|---|--:|---|");
    let mut failures = 0;
    let is_chosen = |row: &&Row| options.rows.is_empty() || options.rows.contains(&row.name.into());
    for row in rows::ALL.iter().filter(is_chosen) {
        for setup in &options.setups {
            for size in [row.size / 10, row.size].map(|size| options.scaled(size)) {
                let (cells, held) = run(options, row, *setup, size)
                    .await
                    .unwrap_or_else(|error| {
                        (
                            format!("| | | | | | **failed: {error:#}**").replace('\n', " "),
                            false,
                        )
                    });
                println!("| {} | {size} | {setup:?} | {cells} |", row.name);
                failures += usize::from(!held);
            }
        }
    }
    ensure!(failures == 0, "{failures} runs did not hold");
    Ok(())
}

async fn run(options: &Options, row: &Row, setup: Setup, size: usize) -> Result<(String, bool)> {
    let contender = Contender::leasehold(options).with(row.flags);
    let contender = contender.with_memory_cap(MEMORY_CAP);
    match setup {
        Setup::Alone => observe(row, size, &[contender.start().await?], 0).await,
        Setup::Group => {
            let group = Group::leasehold(&contender).await?;
            observe(row, size, group.servers(), group.leader().await?).await
        }
    }
}

/// Returns the cells from "Seconds" on, and whether all went as it should.
async fn observe(row: &Row, size: usize, all: &[Server], leader: usize) -> Result<(String, bool)> {
    let holder = Holder::start(all[leader].port)?;
    let (first_term, began) = (highest(all, "cluster_term").await?, Instant::now());
    let load = Load::new(&all[leader]);
    let ended = timeout(ROW_TIME, (row.run)(&load, size)).await;
    let seconds = began.elapsed().as_secs_f64();
    tokio::time::sleep(AFTERMATH).await;
    let (pause, is_kept) = holder.stop();

    let elections = highest(all, "cluster_term").await? - first_term;
    let closed = highest(all, "evicted_clients").await?;
    let (outcome, is_orderly) = match (ended, load.refusal.get()) {
        (Err(_), _) => ("**not done in time**".into(), false),
        _ if closed > 0 => (format!("{closed} closed at the budget"), true),
        (Ok(Err(error)), _) => (format!("**{error:#}**"), false),
        (_, Some(refusal)) => (format!("refused: {refusal:.60}"), true),
        (_, None) => ("served".into(), true),
    };
    let (mut peak, mut written) = (0f64, 0.0);
    for server in all {
        peak = peak.max(server.process.memory("VmHWM")? / MEGABYTE);
        written += server.process.bytes_written()? / MEGABYTE;
    }
    let (pause, lease) = (pause.as_millis(), if is_kept { "kept" } else { "**lost**" });
    let cells = format!(
        "{seconds:.2} | {pause} | {peak:.0} | {written:.1} | {lease} | {elections} | {outcome}"
    );
    Ok((cells, is_kept && is_orderly && elections == 0))
}

/// The highest value of a field of INFO. A lone server has no term, and an old one no budget.
async fn highest(servers: &[Server], field: &str) -> Result<u64> {
    let mut highest = 0;
    for server in servers {
        let info = server.call(&["INFO"]).await?;
        let value = crate::process::find_field(&info, field).unwrap_or("0");
        highest = highest.max(value.parse()?);
    }
    Ok(highest)
}
