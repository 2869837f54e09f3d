//! Mistakes that are planted to show that the simulation finds them.

use std::cell::Cell;
use std::rc::Rc;

use crate::clock::{LeaseClock, Now, Time};
use crate::cluster::Node;
use crate::commit::raft::Replica;
use crate::engine::{Commit, Failure, GroupRequest, RoleChange, Ticket};
use crate::resp::Reply;
use crate::status::{CommitStatus, ServingState};
use crate::table::{ConnectionChange, Table};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mistake {
    ReplyBeforeCommit,
    /// A new leader has lost the records that it should have inherited.
    DroppedReplyRecords,
    ServiceBeforeGathering,
    /// A leader takes it for granted that it still leads.
    NoHeartbeats,
    /// A reply waits for a round of heartbeats, and not for earlier proposals.
    HeartbeatsAlone,
    UnloggedExpiry,
    UnloggedTimeLeft,
    /// A new leader logs nothing before it answers. Every proposal carries a stamp, so all must go.
    NoFirstStamp,
    /// A proposal is left out of the log, and later ones go in.
    Gap,
    /// The commit of one proposal lets go the replies of all.
    ReplyOnAnothersCommit,
    SnapshotOnAnothersCommit,
}

pub(super) struct Planted {
    inner: Box<dyn Commit>,
    replica: Rc<Replica>,
    mistake: Rc<Cell<Option<Mistake>>>,
    /// What was committed, and how many leases had expired, when this turn began.
    before: (Ticket, u64),
    last_ticket: Ticket,
    released: Ticket,
}

impl Planted {
    pub(super) fn new(node: &Node, mistake: Rc<Cell<Option<Mistake>>>) -> Self {
        Self {
            inner: node.commit(),
            replica: node.consensus.replica.clone(),
            mistake,
            before: Default::default(),
            last_ticket: Ticket(0),
            released: Ticket(0),
        }
    }

    fn makes(&self, mistake: Mistake) -> bool {
        self.mistake.get() == Some(mistake)
    }
}

impl Commit for Planted {
    fn committed(&self) -> Ticket {
        match self.mistake.get() {
            Some(Mistake::ReplyBeforeCommit) => Ticket(u64::MAX),
            Some(Mistake::HeartbeatsAlone) => self.replica.pipeline().proven(),
            Some(Mistake::ReplyOnAnothersCommit) => self.released,
            _ => self.inner.committed(),
        }
    }

    fn awaits(&self, member: u64, is_linked: bool) -> bool {
        !self.makes(Mistake::ServiceBeforeGathering) && self.inner.awaits(member, is_linked)
    }

    fn role_change(&self) -> RoleChange {
        self.inner.role_change()
    }

    fn begin_turn(
        &mut self,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<ServingState, Failure> {
        let role_change = self.inner.role_change();
        let serving = self.inner.begin_turn(table, clock)?;
        if self.makes(Mistake::DroppedReplyRecords) && role_change == RoleChange::Now {
            for id in Vec::from_iter(table.roster().connections.keys().copied()) {
                table.change_connection(id, ConnectionChange::Acknowledge(u64::MAX));
            }
        }
        if self.inner.committed() > self.before.0 {
            self.released = self.last_ticket;
        }
        self.before = (self.inner.committed(), table.activity().expiries);
        Ok(serving)
    }

    fn expect_output(&mut self) {
        if !self.makes(Mistake::NoHeartbeats) {
            self.inner.expect_output();
        }
    }

    fn end_turn(&mut self, table: &mut Table, now: Now) -> Result<Ticket, Failure> {
        let has_effects = !table.batch().is_empty();
        if (self.makes(Mistake::UnloggedExpiry) && table.activity().expiries > self.before.1)
            || (self.makes(Mistake::UnloggedTimeLeft) && !has_effects)
        {
            table.clear_batch();
        }
        self.last_ticket = self.inner.end_turn(table, now)?;
        if self.makes(Mistake::Gap) && has_effects && table.batch().is_empty() {
            self.replica.pipeline().skip_newest();
            self.mistake.set(None);
        }
        if self.makes(Mistake::NoFirstStamp) {
            self.replica.pipeline().skip_newest();
        }
        if self.makes(Mistake::SnapshotOnAnothersCommit) {
            self.replica.pipeline().hang_snapshot_on_oldest();
        }
        Ok(self.last_ticket)
    }

    fn next_wake(&self, table: &Table) -> Option<Time> {
        self.inner.next_wake(table)
    }

    fn request_snapshot(&mut self) -> bool {
        self.inner.request_snapshot()
    }

    fn close(&mut self, table: &mut Table, now: Now) -> Result<(), Failure> {
        self.inner.close(table, now)
    }

    fn status(&self) -> CommitStatus {
        self.inner.status()
    }

    fn group(&mut self, request: GroupRequest) -> Reply {
        self.inner.group(request)
    }
}
