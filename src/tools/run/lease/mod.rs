//! `run`'s side of the lease protocol. Every request here is safe to repeat.

mod acquiring;

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::Result;
use redis::{Cmd, Value, cmd};
use tokio::time::sleep;

pub(super) use acquiring::{Outcome, Refusal};

use super::Run;
use super::once::Period;
use super::schedule::{Moment, Schedule};
use super::warnings::Warnings;
use crate::tools::connection::{Connection, RETRY_PAUSE, has_code};

/// How long to keep trying when there is no other reason to wait. It covers an election.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long to keep trying to record a run's status. It covers a restart.
const RECORD_PATIENCE: Duration = Duration::from_secs(30);

/// LOCK.RENEW never shortens a lease, but an exclusive one is a plain key.
const SHORTEN: &str = "\
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end";

pub(super) struct Grant {
    pub(super) token: u64,
    pub(super) schedule: Schedule,
    hold_until: Moment,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Loss {
    #[error("the server no longer has it")]
    Gone,
    #[error("it was not renewed in time")]
    Overdue,
    #[error("it reached its cap on hold time")]
    Capped,
}

enum Renewal {
    Granted(Schedule),
    /// The lease is still held, until its last deadline.
    Capped,
    Gone,
}

pub(super) struct Lease<'a> {
    flags: &'a Run,
    owner: String,
    period: Option<Period<'a>>,
    is_capped: bool,
    connection: Connection,
    warnings: Warnings,
}

impl<'a> Lease<'a> {
    pub(super) fn new(
        flags: &'a Run,
        mut connection: Connection,
        warnings: Warnings,
    ) -> Result<Self> {
        connection.fit_round_into(Schedule::renewal_window(flags.ttl));
        let owner = new_owner()?;
        let period = |length| Period::current(flags, length, owner.clone());
        Ok(Self {
            flags,
            period: flags.once_per.map(period).transpose()?,
            owner,
            is_capped: false,
            connection,
            warnings,
        })
    }

    /// Renews when that is due, and keeps trying until it is too late.
    pub(super) async fn keep(&mut self, token: u64, schedule: Schedule) -> Result<Schedule, Loss> {
        schedule.renew.arrive().await;
        let mut has_failed = false;
        while !schedule.terminate.has_passed() {
            match self.renew(token, self.flags.ttl).await {
                Ok(Renewal::Granted(schedule)) => {
                    self.is_capped = false;
                    return Ok(schedule);
                }
                Ok(Renewal::Gone) => return Err(Loss::Gone),
                Ok(Renewal::Capped) => {
                    self.is_capped = true;
                    // Asking on shows if the lease is broken meanwhile.
                    let renew = Moment::now() + self.flags.ttl / 5;
                    return Ok(Schedule { renew, ..schedule });
                }
                Err(error) if !has_failed => self
                    .warnings
                    .give(format_args!("cannot renew yet: {error:#}")),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
            has_failed = true;
        }
        Err(Loss::Overdue)
    }

    async fn renew(&mut self, token: u64, ttl: Duration) -> Result<Renewal> {
        let mut renew = self.command("LOCK.RENEW");
        let sent = Moment::now();
        let held: Result<Option<u64>> = self.connection.call(renew.arg(millis(ttl))).await;
        match held {
            Ok(held) if held == Some(token) => {
                Ok(Renewal::Granted(Schedule::new(sent, self.flags.ttl)))
            }
            Ok(_) => Ok(Renewal::Gone),
            Err(error) if has_code(&error, "MAXHOLD") => Ok(Renewal::Capped),
            Err(error) => Err(error),
        }
    }

    /// A lease that its cap kept from being renewed was overdue for that reason.
    pub(super) fn explain(&self, loss: Loss) -> Loss {
        match loss {
            Loss::Overdue if self.is_capped => Loss::Capped,
            other => other,
        }
    }

    /// Whether a lease that seemed to outlast its command did.
    pub(super) async fn check(&mut self, grant: &Grant) -> Result<Result<(), Loss>> {
        // A repeated LOCK.RELEASE answers 0 too, so only a check can show that it was broken.
        Ok(match self.insist(&self.command("LOCK.CHECK")).await? {
            Value::Nil if !grant.schedule.kill.has_passed() => Err(Loss::Gone),
            _ => Ok(()),
        })
    }

    /// With `--once-per`, stores how the run ended, and says whether that was done. A success that
    /// is not stored would be retried, so this outwaits a short outage unless `stop` comes first.
    pub(super) async fn record_run(&mut self, status: u8, stop: impl Future) -> bool {
        let Some(record) = self.period.as_ref().map(|period| period.conclude(status)) else {
            return false;
        };
        let Err(error) = self.connection.call::<()>(&record).await else {
            return true;
        };
        self.warnings
            .give(format_args!("cannot record the run yet: {error:#}"));
        let is_recorded = tokio::select! {
            outcome = self.connection.call_for::<()>(RECORD_PATIENCE, &record) => outcome.is_ok(),
            _ = stop => false,
        };
        if !is_recorded {
            self.warnings
                .give("the run's status is not recorded, so it counts as a failure");
        }
        is_recorded
    }

    /// Ends the lease, now or when its hold is over.
    pub(super) async fn release(&mut self, grant: &Grant) -> Result<()> {
        let hold = grant.hold_until.left();
        if hold.is_zero() {
            self.insist(&self.command("LOCK.RELEASE")).await?;
        } else if !self.flags.shared && self.flags.limit.is_none() {
            let name = self.flags.name.as_bytes();
            let mut shorten = cmd("EVAL");
            shorten.arg((SHORTEN, 1, name, &self.owner, millis(hold)));
            self.insist(&shorten).await?;
        }
        Ok(())
    }

    /// Gives back a lease and a period in which nothing has run, and which we may not have heard
    /// of. If this one try fails, the lease lapses and the period counts as failed.
    pub(super) async fn abandon(&mut self) {
        if self.connection.was_reached() {
            if let Some(period) = &self.period {
                let _ = self.connection.call::<()>(&period.withdraw()).await;
            }
            self.give_back().await;
        }
    }

    async fn give_back(&mut self) {
        let release = self.command("LOCK.RELEASE");
        let _ = self.connection.call::<()>(&release).await;
    }

    async fn insist(&mut self, command: &Cmd) -> Result<Value> {
        self.connection.call_for(PATIENCE, command).await
    }

    fn command(&self, verb: &str) -> Cmd {
        let mut command = cmd(verb);
        command.arg(self.flags.name.as_bytes()).arg(&self.owner);
        command
    }
}

/// Each holding has its own, so a late request cannot touch another. The random part makes it
/// unique, and the rest tells an operator where to look.
fn new_owner() -> Result<String> {
    let system = nix::sys::utsname::uname()?;
    let (host, pid) = (system.nodename().display(), std::process::id());
    Ok(format!("{host}:{pid}:{:016x}", rand::random::<u64>()))
}

/// Rounds up, so that the server never counts less than we do.
pub(super) fn millis(time: Duration) -> u128 {
    time.as_nanos().div_ceil(1_000_000)
}
