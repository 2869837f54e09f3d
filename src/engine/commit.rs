//! The commit interface: where a turn's effects go before its replies may leave.

use std::time::Duration;

use crate::clock::{LeaseClock, Now, Time};
use crate::commands::GroupRequest;
use crate::resp::Reply;
use crate::status::{CommitStatus, ServingState};
use crate::table::Table;

/// A position in the order of commits. Replies are held until theirs is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub u64);

/// What has become of a member's role since the last turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RoleChange {
    None,
    /// It is about to step down. Requests are left unrun, so that all that has run can commit.
    Pending,
    /// The next [`Commit::begin_turn`] replaces the table. Held replies and all clients must go.
    Now,
}

/// Nothing more can be committed. The engine drops every held reply and stops.
#[derive(Debug)]
pub(crate) struct Failure {
    pub error: anyhow::Error,
    /// How long the process must keep its directory before it exits.
    pub linger: Duration,
}

/// The methods that have a body are as for a commit that stores nothing.
pub(crate) trait Commit {
    /// Asked first in every turn.
    fn role_change(&self) -> RoleChange {
        RoleChange::None
    }

    /// Takes up what other threads have finished, before any command of the turn runs.
    fn begin_turn(
        &mut self,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<ServingState, Failure>;

    /// Called before [`Self::end_turn`] if the turn has anything to send.
    fn expect_output(&mut self) {}

    /// Takes the table's batch, which may be empty, or leaves it to grow. No command ran later than `now`.
    /// Returns the ticket that this turn's replies must wait for. Tickets never go down.
    fn end_turn(&mut self, table: &mut Table, now: Now) -> Result<Ticket, Failure>;

    /// The highest ticket whose replies may leave.
    fn committed(&self) -> Ticket {
        Ticket(0)
    }

    /// When it wants a turn even if no client speaks.
    fn next_wake(&self, _: &Table) -> Option<Time> {
        None
    }

    /// Asks for a snapshot soon. Returns whether this kind of commit takes them.
    fn request_snapshot(&mut self) -> bool {
        false
    }

    /// Whether a new leader should go on waiting for this member to bring back its waiters.
    fn awaits(&self, _member: u64, _is_linked: bool) -> bool {
        false
    }

    fn status(&self) -> CommitStatus;

    fn group(&mut self, _: GroupRequest) -> Reply {
        Reply::error("ERR this server is not a member of a group: it has no --node")
    }

    /// A clean stop, after the last turn. On success every ticket is committed.
    fn close(&mut self, _: &mut Table, _: Now) -> Result<(), Failure> {
        Ok(())
    }
}
