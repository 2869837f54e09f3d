//! Faults that are planted to show that the checker finds them.

use crate::clock::{LeaseClock, Now, Time};
use crate::engine::{Commit, Failure, GroupRequest, RoleChange, Ticket};
use crate::resp::Reply;
use crate::status::{CommitStatus, ServingState};
use crate::table::{ConnectionChange, Table};

pub(super) fn nothing(commit: Box<dyn Commit>) -> Box<dyn Commit> {
    commit
}

pub(super) fn reply_before_commit(commit: Box<dyn Commit>) -> Box<dyn Commit> {
    Box::new(Planted(commit, Fault::ReplyBeforeCommit))
}

pub(super) fn dropped_reply_records(commit: Box<dyn Commit>) -> Box<dyn Commit> {
    Box::new(Planted(commit, Fault::DroppedReplyRecords))
}

pub(super) fn service_before_gathering(commit: Box<dyn Commit>) -> Box<dyn Commit> {
    Box::new(Planted(commit, Fault::ServiceBeforeGathering))
}

#[derive(PartialEq)]
enum Fault {
    ReplyBeforeCommit,
    /// A new leader has lost the records that it should have inherited.
    DroppedReplyRecords,
    ServiceBeforeGathering,
}

struct Planted(Box<dyn Commit>, Fault);

impl Commit for Planted {
    fn committed(&self) -> Ticket {
        match self.1 {
            Fault::ReplyBeforeCommit => Ticket(u64::MAX),
            _ => self.0.committed(),
        }
    }

    fn awaits(&self, member: u64, is_linked: bool) -> bool {
        self.1 != Fault::ServiceBeforeGathering && self.0.awaits(member, is_linked)
    }

    fn role_change(&self) -> RoleChange {
        self.0.role_change()
    }

    fn begin_turn(
        &mut self,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<ServingState, Failure> {
        let role_change = self.0.role_change();
        let serving = self.0.begin_turn(table, clock)?;
        if self.1 == Fault::DroppedReplyRecords && role_change == RoleChange::Now {
            for id in Vec::from_iter(table.roster().connections.keys().copied()) {
                table.change_connection(id, ConnectionChange::Acknowledge(u64::MAX));
            }
        }
        Ok(serving)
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
