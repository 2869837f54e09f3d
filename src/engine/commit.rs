//! The commit interface: where a turn's effects go before its replies may leave.

use std::time::Duration;

use crate::clock::{LeaseClock, Now, Time};
use crate::commands::GroupRequest;
pub(crate) use crate::commands::InfoField;
use crate::resp::Reply;
use crate::table::{Table, Token};

/// A position in the order of commits. Replies are held until theirs is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub u64);

/// Whether commands may touch the table. Unless they may, the engine writes no effects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    Serving,
    /// Leases that this server does not know of may be live until then.
    Waiting {
        reason: &'static str,
        until: Time,
    },
    /// A member of a group that does not lead it, or cannot be sure that it does.
    Unavailable {
        reason: &'static str,
    },
}

/// What has become of a member's role since the last turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shift {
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

pub(crate) trait Commit {
    /// Asked first in every turn.
    fn shift(&self) -> Shift {
        Shift::None
    }

    /// Takes up what other threads have finished, before any command of the turn runs.
    fn begin_turn(
        &mut self,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<Standing, Failure>;

    /// Called before [`Self::end_turn`] if the turn has anything to send.
    fn expect_output(&mut self) {}

    /// Takes the table's batch, which may be empty, or leaves it to grow. No command ran later than `now`.
    /// Returns the ticket that this turn's replies must wait for. Tickets never go down.
    fn end_turn(&mut self, table: &mut Table, now: Now) -> Result<Ticket, Failure>;

    /// The highest ticket whose replies may leave.
    fn committed(&self) -> Ticket;

    /// When it wants a turn even if no client speaks.
    fn next_wake(&self, table: &Table) -> Option<Time>;

    /// Asks for a snapshot soon. Returns whether this kind of commit takes them.
    fn request_snapshot(&mut self) -> bool;

    fn info(&self) -> Vec<InfoField>;

    /// The same, for a client that dialled another member of the group.
    fn info_via(&self, _member: &str) -> Vec<InfoField> {
        self.info()
    }

    fn group(&mut self, _: GroupRequest) -> Reply {
        Reply::error("ERR this server is not a member of a group: it has no --node")
    }

    /// A clean stop, after the last turn. On success every ticket is committed.
    fn close(&mut self, table: &mut Table, now: Now) -> Result<(), Failure>;
}

/// `--durability memory`: nothing is stored, so nothing is waited for.
pub(crate) struct Memory {
    serves_from: Time,
}

impl Memory {
    pub(crate) fn new(table: &mut Table, clock: &LeaseClock, start_wait: Duration) -> Self {
        let now = clock.now();
        table.discard_effects();
        table.skip_tokens_to(Token::first(now));
        let serves_from = match start_wait.as_micros().div_ceil(1000) as u64 {
            0 => Time(0),
            millis => now.after(millis),
        };
        Self { serves_from }
    }
}

impl Commit for Memory {
    fn begin_turn(&mut self, _: &mut Table, clock: &mut LeaseClock) -> Result<Standing, Failure> {
        if clock.now().time() >= self.serves_from {
            return Ok(Standing::Serving);
        }
        Ok(Standing::Waiting {
            reason: Standing::START_WAIT,
            until: self.serves_from,
        })
    }

    fn end_turn(&mut self, table: &mut Table, _: Now) -> Result<Ticket, Failure> {
        table.clear_batch();
        Ok(Ticket(0))
    }

    fn committed(&self) -> Ticket {
        Ticket(0)
    }

    fn next_wake(&self, _: &Table) -> Option<Time> {
        None
    }

    fn request_snapshot(&mut self) -> bool {
        false
    }

    fn info(&self) -> Vec<InfoField> {
        vec![InfoField {
            section: "persistence",
            name: "durability",
            value: "memory".into(),
        }]
    }

    fn close(&mut self, _: &mut Table, _: Now) -> Result<(), Failure> {
        Ok(())
    }
}

impl Standing {
    pub(crate) const START_WAIT: &str = "it has no stored state and --start-wait is set";
}
