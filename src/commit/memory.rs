//! `--durability memory`: nothing is stored, so nothing is waited for.

use std::time::Duration;

use super::startup::lacking_history;
use crate::clock::{LeaseClock, Now, Time};
use crate::engine::{Commit, Failure, Ticket};
use crate::status::{CommitStatus, ServingState};
use crate::table::Table;
use crate::version::Version;

pub(crate) struct Memory {
    serves_from: Time,
}

impl Memory {
    pub(crate) fn new(table: &mut Table, clock: &LeaseClock, start_wait: Duration) -> Self {
        let now = clock.now();
        table.discard_effects();
        table.raise_version(Version::LATEST);
        let serves_from = match lacking_history(table, now, start_wait) {
            0 => Time(0),
            millis => now.after(millis),
        };
        Self { serves_from }
    }
}

impl Commit for Memory {
    fn begin_turn(
        &mut self,
        _: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<ServingState, Failure> {
        if clock.now().time() >= self.serves_from {
            return Ok(ServingState::Serving);
        }
        Ok(ServingState::Waiting {
            reason: ServingState::START_WAIT,
            until: self.serves_from,
        })
    }

    fn end_turn(&mut self, table: &mut Table, _: Now) -> Result<Ticket, Failure> {
        table.clear_batch();
        Ok(Ticket(0))
    }

    fn status(&self) -> CommitStatus {
        CommitStatus {
            durability: "memory",
            ..CommitStatus::default()
        }
    }
}
