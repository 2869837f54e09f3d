//! `leasehold run`: a command that lives only while its lease does.

mod guard;
mod job;
mod lease;
mod lifeline;
mod once;
mod schedule;
mod signals;
mod supervise;
mod terminal;
mod warnings;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use leasehold_client::raw::millis;

pub(crate) use guard::stand_guard_if_asked;

use super::output::warn;
use super::target::Target;
use crate::duration;
use crate::escape::escape;
use crate::reload::Reloader;
use guard::Guard;
use job::{Ending, Job};
use lease::{Grant, Lease, Outcome};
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
    #[arg(value_parser = OsStringValueParser::new().try_map(check_name))]
    name: OsString,

    /// How long the lease lasts without a renewal
    #[arg(long, env = "LEASEHOLD_TTL", value_name = "TIME")]
    #[arg(default_value = "30s", value_parser = parse_ttl)]
    ttl: Duration,

    /// Give up after waiting this long; 0 does not wait [default: no limit]
    #[arg(long, env = "LEASEHOLD_WAIT", value_name = "TIME", value_parser = duration::tool_flag)]
    wait: Option<Duration>,

    /// The exit status if the lock stays busy
    #[arg(short = 'E', long, value_name = "N", default_value_t = BUSY)]
    busy_exit: u8,

    /// Run the command once in each period of this length, on whichever host comes first. The
    /// others exit with 0. Periods count from 1970 in UTC
    #[arg(long, value_name = "TIME", value_parser = parse_period)]
    #[arg(conflicts_with_all = ["shared", "limit"])]
    once_per: Option<Duration>,

    /// With --once-per, run even if the period has had a run, unless that succeeded
    #[arg(long, requires = "once_per")]
    retry_failed: bool,

    /// How long processes that the command leaves behind get to finish, under the lease
    #[arg(long, env = "LEASEHOLD_LINGER", value_name = "TIME")]
    #[arg(default_value = "5s", value_parser = duration::tool_flag)]
    linger: Duration,

    /// Leave the lock held for this long from the grant, even if the command ends sooner
    #[arg(long, env = "LEASEHOLD_HOLD_AT_LEAST", value_name = "TIME")]
    #[arg(value_parser = duration::tool_flag)]
    hold_at_least: Option<Duration>,

    /// Stop the command before it has had the lock for this long. The server enforces it
    #[arg(long, env = "LEASEHOLD_RUN_MAX_HOLD", value_name = "TIME", value_parser = parse_ttl)]
    max_hold: Option<Duration>,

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
    pub(super) async fn execute(mut self) -> Result<ExitCode> {
        if let Some(cap) = self.max_hold {
            let fits = self.hold_at_least.is_none_or(|hold| hold < cap);
            ensure!(fits, "--hold-at-least must be shorter than --max-hold");
            self.ttl = self.ttl.min(cap);
        }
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

    /// The cap, for the script that asks for the lock: every LOCK.ACQUIRE of this run must have it.
    fn cap_option(&self) -> Option<(&'static str, u128)> {
        self.max_hold.map(|cap| ("MAXHOLD", millis(cap)))
    }

    /// Waits for standard error only once the command is gone and the lease is dealt with.
    async fn hold_and_run(
        &self,
        mut lease: Lease<'_>,
        mut signals: Signals,
        warnings: &Warnings,
    ) -> Result<ExitCode> {
        let name = escape(self.name.as_bytes());
        let outcome = tokio::select! {
            biased;
            signal = signals.ending() => {
                lease.abandon().await;
                return Ok(signals::status_for(signal as i32).into());
            }
            outcome = lease.acquire() => outcome?,
        };
        let mut grant = match outcome {
            Outcome::Granted(grant) => grant,
            Outcome::Busy(holders) => {
                warnings.flush();
                warn(format_args!("{name} is busy{holders}"));
                return Ok(self.busy_exit.into());
            }
            Outcome::PeriodUsed => {
                // Cron would mail it.
                if io::stderr().is_terminal() {
                    warn(format_args!("{name} has had its run in this period"));
                }
                return Ok(ExitCode::SUCCESS);
            }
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

        let interruption =
            supervise(&mut job, &mut lease, &mut grant, &mut signals, self.linger).await;
        let ending = job.finish();
        let (status, interruption) = settle(
            &mut lease,
            &grant,
            &ending,
            interruption,
            &mut signals,
            warnings,
        )
        .await;
        if let Some(interruption) = interruption {
            warnings.flush();
            let Interruption::Lost(loss) = interruption else {
                bail!("the command was killed, because its lease-guard process died");
            };
            let loss = lease.explain(loss);
            warn(format_args!("lost the lease on {name}: {loss}"));
        } else if ending.by_keyboard {
            warnings.flush();
            signals::interrupt_own_group();
        }
        Ok(status.into())
    }
}

/// Checks the lease, records the run and releases. Gives the exit status, and what cut the run short.
async fn settle(
    lease: &mut Lease<'_>,
    grant: &Grant,
    ending: &Ending,
    mut interruption: Option<Interruption>,
    signals: &mut Signals,
    warnings: &Warnings,
) -> (u8, Option<Interruption>) {
    let mut outage = None;
    if interruption.is_none() && !ending.left_survivors {
        match lease.check(grant).await {
            Ok(verdict) => interruption = verdict.err().map(Interruption::Lost),
            Err(error) => outage = Some(error),
        }
    }
    let status = match interruption {
        None => ending.status.unwrap_or(FAILED),
        Some(Interruption::Lost(_)) => LOST,
        Some(Interruption::GuardDied) => FAILED,
    };
    // Before the release, so that the next holder finds it.
    if lease.record_run(status, signals.ending()).await {
        outage = None;
    }
    if ending.left_survivors {
        warn("some of the command's processes could not be killed; the lease is left to lapse");
    } else {
        let released = match outage {
            None => lease.release(grant).await,
            Some(error) => Err(error),
        };
        // Otherwise the interruption is the news.
        if let (Err(error), None) = (released, &interruption) {
            warnings.give(format_args!("the lease is left to lapse: {error:#}"));
        }
    }
    (status, interruption)
}

fn check_name(name: OsString) -> Result<OsString> {
    ensure!(
        !name.is_empty(),
        "the lock's name is empty. Is a variable unset?"
    );
    Ok(name)
}

fn parse_period(text: &str) -> Result<Duration> {
    parse_at_least(text, Duration::from_secs(1))
}

fn parse_ttl(text: &str) -> Result<Duration> {
    parse_at_least(text, SHORTEST_TTL)
}

fn parse_at_least(text: &str, shortest: Duration) -> Result<Duration> {
    let time = duration::tool_flag(text).map_err(anyhow::Error::msg)?;
    ensure!(time >= shortest, "the shortest is {shortest:?}");
    Ok(time)
}
