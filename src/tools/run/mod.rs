//! `leasehold run`: a command that lives only while its lease does.

mod guard;
mod job;
mod lease;
mod schedule;
mod signals;
mod supervise;
mod terminal;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::output::warn;
use super::target::Target;
use crate::duration;
use crate::escape::escape;
use guard::Guard;
use job::Job;
use lease::Lease;
use signals::Signals;
use supervise::supervise;

// From sysexits.h.
const BUSY: u8 = 75;
const LOST: u8 = 76;
// As env(1) and timeout(1) use them.
pub(super) const FAILED: u8 = 125;
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Below this, an ordinary scheduling delay uses up the margin for stopping the command.
const SHORTEST_TTL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The lock's name
    name: OsString,

    /// How long the lease lasts without a renewal
    #[arg(long, env = "LEASEHOLD_TTL", value_name = "TIME")]
    #[arg(default_value = "30s", value_parser = parse_ttl)]
    ttl: Duration,

    /// Give up after waiting this long; 0 does not wait [default: no limit]
    #[arg(long, env = "LEASEHOLD_WAIT", value_name = "TIME", value_parser = duration::tool_flag)]
    wait: Option<Duration>,

    /// Leave the lock held for this long from the grant, even if the command ends sooner.
    /// With --wait 0, a cron job on several hosts then runs once
    #[arg(long, env = "LEASEHOLD_HOLD_AT_LEAST", value_name = "TIME")]
    #[arg(value_parser = duration::tool_flag)]
    hold_at_least: Option<Duration>,

    /// Share the lock with other --shared holders
    #[arg(long, conflicts_with = "limit")]
    shared: bool,

    /// Let up to N holders in at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,

    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    target: Target,
}

impl Run {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let mut lease = Lease::new(&self)?;
        let name = escape(self.name.as_bytes());
        // Forked first, so that it holds no copy of a connection.
        let guard = Guard::start().context("cannot start the guard process")?;
        let mut signals = Signals::catch()?;

        let grant = tokio::select! {
            biased;
            signal = signals.ending() => {
                lease.abandon().await;
                return Ok(signals::status_for(signal as i32).into());
            }
            grant = lease.acquire() => grant?,
        };
        let Some(mut grant) = grant else {
            warn(format_args!("{name} is busy"));
            return Ok(BUSY.into());
        };

        let mut job = match Job::start(&self.command, &grant, guard, signals.original_mask()) {
            Ok(job) => job,
            Err(error) => {
                let program = escape(self.command[0].as_bytes());
                warn(format_args!("cannot run {program}: {error}"));
                lease.abandon().await;
                let missing = error.kind() == io::ErrorKind::NotFound;
                return Ok(if missing { NOT_FOUND } else { CANNOT_START }.into());
            }
        };

        let mut loss = supervise(&mut job, &mut lease, &mut grant, &mut signals).await;
        let ending = job.finish();
        if ending.left_survivors {
            warn("some of the command's processes could not be killed; the lease is left to lapse");
        } else if loss.is_some() {
            // The loss is the news. A server that does not hear of this lets the lease lapse.
            let _ = lease.release(&grant).await;
        } else {
            loss = lease.finish(&grant).await.err();
        }
        if let Some(loss) = loss {
            warn(format_args!("lost the lease on {name}: {loss}"));
            return Ok(LOST.into());
        }
        if ending.by_keyboard {
            signals::interrupt_own_group();
        }
        Ok(ending.status.unwrap_or(FAILED).into())
    }
}

fn parse_ttl(text: &str) -> Result<Duration> {
    let ttl = duration::tool_flag(text).map_err(anyhow::Error::msg)?;
    ensure!(ttl >= SHORTEST_TTL, "the shortest is {SHORTEST_TTL:?}");
    Ok(ttl)
}
