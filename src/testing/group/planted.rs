//! Faults that are planted to show that the checker finds them.

use crate::clock::{LeaseClock, Now, Time};
use crate::engine::{Commit, Failure, GroupRequest, RoleChange, Ticket};
use crate::resp::Reply;
use crate::status::{CommitStatus, ServingState};
use crate::table::Table;

pub(super) fn nothing(commit: Box<dyn Commit>) -> Box<dyn Commit> {
    commit
}

pub(super) fn reply_before_commit(commit: Box<dyn Commit>) -> Box<dyn Commit> {
    Box::new(Hasty(commit))
}

struct Hasty(Box<dyn Commit>);

impl Commit for Hasty {
    fn committed(&self) -> Ticket {
        Ticket(u64::MAX)
    }

    fn role_change(&self) -> RoleChange {
        self.0.role_change()
    }

    fn begin_turn(
        &mut self,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<ServingState, Failure> {
        self.0.begin_turn(table, clock)
    }

    fn expect_output(&mut self) {
        self.0.expect_output();
    }

    fn end_turn(&mut self, table: &mut Table, now: Now) -> Result<Ticket, Failure> {
        self.0.end_turn(table, now)
    }

    fn next_wake(&self, table: &Table) -> Option<Time> {
        self.0.next_wake(table)
    }

    fn status(&self) -> CommitStatus {
        self.0.status()
    }

    fn group(&mut self, request: GroupRequest) -> Reply {
        self.0.group(request)
    }
}
