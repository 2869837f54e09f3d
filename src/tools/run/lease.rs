//! `run`'s side of the lease protocol. Every request here is safe to repeat.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::Result;
use redis::{Cmd, Value, cmd};
use tokio::time::sleep;

use super::Run;
use super::schedule::{Moment, Schedule};
use super::warnings::Warnings;
use crate::duration::FOREVER;
use crate::tools::connection::{Connection, RETRY_PAUSE, Unavailable};

/// How long to keep trying when there is no other reason to wait. It covers an election.
const PATIENCE: Duration = Duration::from_secs(2);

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
}

pub(super) struct Lease<'a> {
    flags: &'a Run,
    owner: String,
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
        Ok(Self {
            flags,
            owner: new_owner()?,
            connection,
            warnings,
        })
    }

    /// Waits for the lease, through outages. `None` means that it stayed busy.
    pub(super) async fn acquire(&mut self) -> Result<Option<Grant>> {
        let give_up = Moment::now() + self.flags.wait.unwrap_or(FOREVER);
        let out_of_patience = Moment::now() + PATIENCE;
        let mut has_warned = false;
        loop {
            match self.try_acquire(give_up).await {
                // The grant lapsed before we could renew it.
                Ok(None) if !give_up.has_passed() => {}
                Ok(grant) => return Ok(grant),
                Err(error) => {
                    // A server that has never answered is more likely a wrong URL than an outage.
                    let may_wait = self.connection.was_reached() && !give_up.has_passed();
                    if !error.is::<Unavailable>() || (!may_wait && out_of_patience.has_passed()) {
                        self.abandon().await;
                        return Err(error);
                    }
                    if may_wait && !has_warned {
                        self.warnings
                            .give(format_args!("still waiting, though {error:#}"));
                        has_warned = true;
                    }
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_acquire(&mut self, give_up: Moment) -> Result<Option<Grant>> {
        let mut acquire = self.command("LOCK.ACQUIRE");
        acquire.arg(millis(self.flags.ttl));
        acquire.arg(self.flags.shared.then_some("SHARED"));
        acquire.arg(self.flags.limit.map(|limit| ("LIMIT", limit)));
        let request = || {
            let (mut acquire, wait) = (acquire.clone(), give_up.left());
            acquire.arg(("WAIT", millis(wait)));
            (acquire, wait)
        };
        let granted: Option<u64> = self.connection.call_blocking(request).await?;
        let Some(token) = granted else {
            return Ok(None);
        };

        // The lease began at some unknown time during the wait. A renewal gives a known start,
        // and puts the hold on the server, where it outlasts this process.
        let hold = self.flags.hold_at_least.unwrap_or_default();
        let hold_until = Moment::now() + hold;
        while let Some(schedule) = self.renew(token, self.flags.ttl.max(hold)).await? {
            // Only a pause of this process makes a reply so old.
            if !schedule.terminate.has_passed() {
                return Ok(Some(Grant {
                    token,
                    schedule,
                    hold_until,
                }));
            }
        }
        // That holding is over. Nothing that was sent for it may reach the next.
        self.abandon().await;
        self.owner = new_owner()?;
        Ok(None)
    }

    /// Renews when that is due, and keeps trying until it is too late.
    pub(super) async fn keep(&mut self, token: u64, schedule: Schedule) -> Result<Schedule, Loss> {
        schedule.renew.arrive().await;
        let mut has_failed = false;
        while !schedule.terminate.has_passed() {
            match self.renew(token, self.flags.ttl).await {
                Ok(renewed) => return renewed.ok_or(Loss::Gone),
                Err(error) if !has_failed => self
                    .warnings
                    .give(format_args!("cannot renew yet: {error:#}")),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
            has_failed = true;
        }
        Err(Loss::Overdue)
    }

    async fn renew(&mut self, token: u64, ttl: Duration) -> Result<Option<Schedule>> {
        let mut renew = self.command("LOCK.RENEW");
        let sent = Moment::now();
        let held: Option<u64> = self.connection.call(renew.arg(millis(ttl))).await?;
        Ok((held == Some(token)).then(|| Schedule::new(sent, self.flags.ttl)))
    }

    /// Releases a lease that seemed to outlast its command, and tells if it did not.
    pub(super) async fn finish(&mut self, grant: &Grant) -> Result<(), Loss> {
        // A repeated LOCK.RELEASE answers 0 too, so only a check can show that it was broken.
        let outcome = match self.insist(&self.command("LOCK.CHECK")).await {
            Ok(Value::Nil) if !grant.schedule.kill.has_passed() => return Err(Loss::Gone),
            Ok(_) => self.release(grant).await,
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            self.warnings
                .give(format_args!("the lease is left to lapse: {error:#}"));
        }
        Ok(())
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

    /// Gives back a lease under which nothing has run, and which we may not have heard of.
    /// If this one try fails, it lapses.
    pub(super) async fn abandon(&mut self) {
        if self.connection.was_reached() {
            let release = self.command("LOCK.RELEASE");
            let _ = self.connection.call::<()>(&release).await;
        }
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
fn millis(time: Duration) -> u128 {
    time.as_nanos().div_ceil(1_000_000)
}
