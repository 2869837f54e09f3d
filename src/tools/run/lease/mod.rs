//! When `run` sends which of a holding's requests. Every one is safe to repeat.

mod acquiring;

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::Result;
use leasehold_client::Loss;
use leasehold_client::raw::{Connection, Holding, Moment, RETRY_PAUSE, Renewal, millis, new_owner};
use redis::cmd;
use tokio::time::sleep;

pub(super) use acquiring::{Outcome, Refusal};

use super::Run;
use super::once::Period;
use super::schedule::Schedule;
use super::warnings::Warnings;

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

pub(super) struct Lease<'a> {
    flags: &'a Run,
    /// It is given no token, which the first release would refuse. Its owner is used only once.
    holding: Holding,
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
        // Every server must get its try.
        let servers = connection.server_count() as u32;
        connection.limit_timeout(Schedule::renewal_window(flags.ttl) / servers);
        let owner = new_owner();
        let period = |length| Period::current(flags, length, owner.clone());
        Ok(Self {
            flags,
            period: flags.once_per.map(period).transpose()?,
            holding: Holding {
                names: vec![flags.name.as_bytes().into()],
                owner,
                token: None,
            },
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
                Ok(Renewal::Granted(renewed)) => {
                    self.is_capped = false;
                    return Ok(Schedule::new(renewed.sent, self.flags.ttl));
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
        let renewal = self.holding.renew(&mut self.connection, ttl).await?;
        Ok(match renewal {
            Renewal::Granted(renewed) if renewed.token != token => Renewal::Gone,
            other => other,
        })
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
        Ok(
            match self.holding.check(&mut self.connection, PATIENCE).await? {
                None if !grant.schedule.kill.has_passed() => Err(Loss::Gone),
                _ => Ok(()),
            },
        )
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
            self.holding.release(&mut self.connection, PATIENCE).await?;
        } else if !self.flags.shared && self.flags.limit.is_none() {
            let name = self.flags.name.as_bytes();
            let mut shorten = cmd("EVAL");
            shorten.arg((SHORTEN, 1, name, &self.holding.owner, millis(hold)));
            self.connection.call_for::<()>(PATIENCE, &shorten).await?;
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
        let _ = self
            .holding
            .release(&mut self.connection, Duration::ZERO)
            .await;
    }
}
