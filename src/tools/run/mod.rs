//! `leasehold run`: a command that lives only while its lease does.

mod guard;
mod job;
mod lease;
mod lifeline;
mod schedule;
mod signals;
mod supervise;
mod terminal;
mod warnings;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub(crate) use guard::stand_guard_if_asked;

use super::output::warn;
use super::target::Target;
use crate::duration;
use crate::escape::escape;
use crate::reload::Reloader;
use guard::Guard;
use job::Job;
use lease::Lease;
use signals::Signals;
use supervise::{Interruption, supervise};
use warnings::Warnings;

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
        // First, so that a signal can still end the reading of a password from a pipe.
        let reloader = Reloader::default();
        let connection = self.target.lasting_connection(&reloader)?;
        let signals = Signals::catch()?;
        let _watcher = reloader.start()?;
        let warnings = Warnings::start()?;
        let lease = Lease::new(&self, connection, warnings.clone())?;
        let outcome = self.hold_and_run(lease, signals, &warnings).await;
        warnings.flush();
        outcome
    }

    /// Waits for standard error only once the command is gone and the lease is dealt with.
    async fn hold_and_run(
        &self,
        mut lease: Lease<'_>,
        mut signals: Signals,
        warnings: &Warnings,
    ) -> Result<ExitCode> {
        let name = escape(self.name.as_bytes());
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

        let guard = match Guard::start() {
            Ok(guard) => guard,
            Err(error) => {
                lease.abandon().await;
                return Err(error).context("cannot start the guard process");
            }
        };
        let mask = signals.original_mask();
        let mut job = match Job::start(&self.command, &grant, guard, mask, warnings.clone()) {
            Ok(job) => job,
            Err(error) => {
                let program = escape(self.command[0].as_bytes());
                lease.abandon().await;
                warn(format_args!("cannot run {program}: {error}"));
                let missing = error.kind() == io::ErrorKind::NotFound;
                return Ok(if missing { NOT_FOUND } else { CANNOT_START }.into());
            }
        };

        let mut interruption = supervise(&mut job, &mut lease, &mut grant, &mut signals).await;
        let ending = job.finish();
        if ending.left_survivors {
            warn("some of the command's processes could not be killed; the lease is left to lapse");
        } else if interruption.is_some() {
            // That is the news. A server that does not hear of this lets the lease lapse.
            let _ = lease.release(&grant).await;
        } else {
            interruption = lease.finish(&grant).await.err().map(Interruption::Lost);
        }
        if let Some(interruption) = interruption {
            warnings.flush();
            let Interruption::Lost(loss) = interruption else {
                bail!("the command was killed, because its lease-guard process died");
            };
            warn(format_args!("lost the lease on {name}: {loss}"));
            return Ok(LOST.into());
        }
        if ending.by_keyboard {
            warnings.flush();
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
