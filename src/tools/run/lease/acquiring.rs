//! Waiting for the lease, and with `--once-per` for the period too.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Result, ensure};
use leasehold_client::raw::{Moment, RETRY_PAUSE, Record, Renewal, Terms, millis, new_owner};
use redis::cmd;
use tokio::time::sleep;

use super::{Grant, Lease, PATIENCE};
use crate::duration::FOREVER;
use crate::escape::escape;
use crate::tools::cells::Cells;
use crate::tools::is_unavailable;
use crate::tools::run::schedule::Schedule;

/// Of an owner in a message, in characters. Any string may stand under the lock's name.
const LONGEST_OWNER: usize = 200;

pub(in crate::tools::run) enum Outcome {
    Granted(Grant),
    /// Who has it, as the end of a sentence.
    Busy(String),
    /// Another run has had this period of `--once-per`, or has it now.
    PeriodUsed,
}

/// Why one try got no grant.
pub(in crate::tools::run) enum Refusal {
    Busy,
    /// The lock came free just as the wait ended.
    AskAgain,
    /// The period is used up.
    Used,
    /// Another run has the period, and may yet fail.
    Running,
}

impl Lease<'_> {
    /// Waits for the lease, through outages.
    pub(in crate::tools::run) async fn acquire(&mut self) -> Result<Outcome> {
        let outcome = self.keep_asking().await;
        let may_have_it = match outcome {
            Ok(Outcome::Granted(_)) => false,
            Ok(_) => self.period.is_some(),
            Err(_) => true,
        };
        if may_have_it {
            self.abandon().await;
        }
        outcome
    }

    async fn keep_asking(&mut self) -> Result<Outcome> {
        let give_up = Moment::now() + self.flags.wait.unwrap_or(FOREVER);
        let out_of_patience = Moment::now() + PATIENCE;
        let (mut has_warned, mut must_say_for_whom) = (false, io::stderr().is_terminal());
        loop {
            let until = if must_say_for_whom {
                Moment::now()
            } else {
                give_up
            };
            match self.try_acquire(until).await {
                Ok(Ok(grant)) => return Ok(Outcome::Granted(grant)),
                Ok(Err(Refusal::Used)) => return Ok(Outcome::PeriodUsed),
                Ok(Err(Refusal::AskAgain)) => {}
                Ok(Err(Refusal::Running)) if give_up.has_passed() => {
                    return Ok(Outcome::PeriodUsed);
                }
                Ok(Err(_)) if give_up.has_passed() => {
                    return Ok(Outcome::Busy(self.holders().await));
                }
                Ok(Err(_)) if must_say_for_whom => {
                    let (name, holders) =
                        (escape(self.flags.name.as_bytes()), self.holders().await);
                    self.warnings
                        .give(format_args!("waiting for {name}{holders}"));
                    must_say_for_whom = false;
                    continue;
                }
                Ok(Err(_)) => {}
                Err(error) => {
                    // A server that has never answered is more likely a wrong URL than an outage,
                    // so it gets no wait that has no end.
                    let is_worth_it = self.connection.was_reached() || self.flags.wait.is_some();
                    let may_wait = is_worth_it && !give_up.has_passed();
                    if !is_unavailable(&error) || (!may_wait && out_of_patience.has_passed()) {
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

    /// The grant, or why there is none.
    async fn try_acquire(&mut self, give_up: Moment) -> Result<Result<Grant, Refusal>> {
        if let Some(Err(Refusal::Used)) = self.claim().await? {
            return Ok(Err(Refusal::Used));
        }
        let terms = Terms {
            shared: self.flags.shared,
            limit: self.flags.limit.map(Into::into),
            max_hold: self.flags.max_hold,
            ..Terms::default()
        };
        let acquire = self
            .holding
            .acquire(&mut self.connection, &terms, self.flags.ttl, give_up);
        let granted = acquire.await?;
        // Others may have run during the wait. The renewal below shows that none has since.
        let token = match (granted, self.claim().await?) {
            (_, Some(Err(refusal))) => return Ok(Err(refusal)),
            (Some(token), _) => token,
            (None, Some(Ok(()))) => return Ok(Err(Refusal::AskAgain)),
            (None, None) => return Ok(Err(Refusal::Busy)),
        };

        // The lease began at some unknown time during the wait. A renewal gives a known start,
        // and puts the hold on the server, where it outlasts this process.
        let hold = self.flags.hold_at_least.unwrap_or_default();
        let hold_until = Moment::now() + hold;
        while let Some(schedule) = self.first_schedule(token, hold).await? {
            // Only a pause of this process makes a reply so old.
            if !schedule.terminate.has_passed() {
                return Ok(Ok(Grant {
                    token,
                    schedule,
                    hold_until,
                }));
            }
        }
        // That holding is over. Nothing that was sent for it may reach the next.
        self.give_back().await;
        self.holding.owner = new_owner();
        Ok(Err(Refusal::Busy))
    }

    /// `None` if the lease has ended already.
    async fn first_schedule(&mut self, token: u64, hold: Duration) -> Result<Option<Schedule>> {
        let ttl = self.flags.ttl;
        match self.renew(token, ttl.max(hold)).await? {
            Renewal::Granted(renewed) => return Ok(Some(Schedule::new(renewed.sent, ttl))),
            Renewal::Gone => return Ok(None),
            Renewal::Capped => ensure!(
                hold <= ttl,
                "--hold-at-least would pass the lock's cap on hold time"
            ),
        }
        // Its first deadline is its last, and only the server knows when that is.
        let held = self.holding.check(&mut self.connection, Duration::ZERO);
        let held = held.await?.filter(|held| held.token == token);
        self.is_capped = held.is_some();
        Ok(held.map(|held| Schedule::new(held.sent, ttl.min(held.left))))
    }

    /// Asks for this period of `--once-per`, if there is one.
    async fn claim(&mut self) -> Result<Option<Result<(), Refusal>>> {
        let Some(period) = &self.period else {
            return Ok(None);
        };
        let claim = period.claim(&self.holding.owner, millis(self.flags.ttl));
        let reply: String = self.connection.call(&claim).await?;
        period.read_claim(&reply).map(Some)
    }

    /// Who has the lock, as the end of a sentence. It is empty if that cannot be told.
    async fn holders(&mut self) -> String {
        let mut ask = cmd("LOCK.INFO");
        let info = self
            .connection
            .call(ask.arg(self.flags.name.as_bytes()))
            .await;
        info.ok().and_then(describe_holders).unwrap_or_default()
    }
}

fn describe_holders(mut info: Record) -> Option<String> {
    let holders = info.take_records("holders").ok()?;
    let first = holders.first()?;
    let mut text = match first.cell("owner") {
        Some(owner) => format!(": held by {owner:.LONGEST_OWNER$}"),
        None => format!(": held by a {}", info.cell("type")?),
    };
    text.extend(first.cell("address").map(|it| format!(" from {it}")));
    text.extend(first.cell("age_ms").map(|it| format!(" for {it}")));
    let others = info
        .cell("holder_count")?
        .parse::<u64>()
        .ok()?
        .saturating_sub(1);
    text.extend((others > 0).then(|| format!(", and by {others} more")));
    Some(text)
}
