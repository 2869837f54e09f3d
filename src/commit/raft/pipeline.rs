//! What a leader has under way, and which replies that lets go.
//!
//! Each proposal has a ticket, and so has each turn that only answers. A ticket is committed when
//! every proposal up to it is, and a majority has answered a message that was sent after its turn.
//! The first is needed because the table runs ahead of the log, and the second because another
//! member may lead by now.

use std::collections::VecDeque;

use super::types::Proposal;
use crate::engine::Ticket;

/// Proposals that may be in flight at once.
const WINDOW: usize = 64;
/// No proposal follows this many bytes of effects. The batch grows instead, and a full batch is
/// what makes the engine hold back heavy clients.
const WINDOW_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub(crate) struct Pipeline {
    issued: Ticket,
    /// This member is known to have led after this ticket's turn.
    proven: Ticket,
    /// The last ticket that no proposal of its own will prove.
    awaits_round: Ticket,
    in_flight: VecDeque<Flight>,
    /// The last of those in flight, which Raft has yet to be given.
    unsent: VecDeque<Proposal>,
}

pub(super) struct Flight {
    ticket: Ticket,
    effect_bytes: usize,
    /// A snapshot was begun on the table as this proposal left it.
    pub begins_snapshot: bool,
}

impl Pipeline {
    pub(super) fn issued(&self) -> Ticket {
        self.issued
    }

    pub(super) fn next_ticket(&self) -> Ticket {
        Ticket(self.issued.0 + 1)
    }

    pub(super) fn committed(&self) -> Ticket {
        let oldest = self.in_flight.front();
        oldest.map_or(self.proven, |it| self.proven.min(Ticket(it.ticket.0 - 1)))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.in_flight.len() < WINDOW && self.effect_bytes() < WINDOW_BYTES
    }

    fn effect_bytes(&self) -> usize {
        self.in_flight.iter().map(|it| it.effect_bytes).sum()
    }

    pub(super) fn add_proposal(&mut self, proposal: Proposal, begins_snapshot: bool) {
        self.issued = self.next_ticket();
        self.in_flight.push_back(Flight {
            ticket: self.issued,
            effect_bytes: proposal.effects.len(),
            begins_snapshot,
        });
        self.unsent.push_back(proposal);
    }

    pub(super) fn take_unsent(&mut self) -> Option<Proposal> {
        self.unsent.pop_front()
    }

    /// Proposals enter the log in order with no gap, so the one that is committed is the oldest.
    pub(super) fn commit_oldest(&mut self) -> Flight {
        let flight = self.in_flight.pop_front().expect("it was proposed");
        self.prove(flight.ticket);
        flight
    }

    pub(super) fn add_round(&mut self) {
        self.issued = self.next_ticket();
        self.awaits_round = self.issued;
    }

    /// The ticket that a round of heartbeats would prove if it began now, if one is needed.
    pub(super) fn wanted_round(&self) -> Option<Ticket> {
        (self.awaits_round > self.proven).then_some(self.issued)
    }

    pub(super) fn prove(&mut self, ticket: Ticket) {
        self.proven = self.proven.max(ticket);
    }

    /// Ends a leadership, whose held replies have been dropped. Returns whether any effects were
    /// in flight.
    pub(super) fn abandon(&mut self) -> bool {
        let (had_effects, last) = (self.effect_bytes() > 0, self.next_ticket());
        *self = Self {
            issued: last,
            proven: last,
            ..Self::default()
        };
        had_effects
    }
}

/// The mistakes that the simulation plants, to show that it would find them.
#[cfg(test)]
impl Pipeline {
    pub(crate) fn proven(&self) -> Ticket {
        self.proven
    }

    /// As if Raft had refused the newest proposal, and would take the next.
    pub(crate) fn skip_newest(&mut self) {
        if self.unsent.pop_back().is_some() {
            self.in_flight.pop_back();
        }
    }

    pub(crate) fn hang_snapshot_on_oldest(&mut self) {
        let has_snapshot = self.in_flight.iter().any(|it| it.begins_snapshot);
        for (position, flight) in self.in_flight.iter_mut().enumerate() {
            flight.begins_snapshot = has_snapshot && position == 0;
        }
    }
}
