//! The one place where output leaves the engine, in order, once its turn is committed.

use std::collections::VecDeque;
use std::sync::Arc;

use super::client::Client;
use super::clients::Clients;
use super::commit::Ticket;
use super::handle::Answer;
use super::link::{Link, LinkState, Mailbox};
use super::relay::{Downlink, Downstream};

#[derive(Default)]
struct Output {
    parcels: Vec<(Arc<Link>, Mailbox)>,
    relayed: Vec<(Arc<Downlink>, Downstream)>,
    answers: Vec<Answer>,
}

impl Output {
    fn is_empty(&self) -> bool {
        self.parcels.is_empty() && self.relayed.is_empty() && self.answers.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    this_turn: Output,
    held: VecDeque<(Ticket, Output)>,
}

impl Outbox {
    pub(super) fn add(&mut self, client: &mut Client) {
        let (link, parcel) = client.pack();
        self.this_turn.parcels.push((link.clone(), parcel));
    }

    pub(super) fn relay(&mut self, link: &Arc<Downlink>, message: Downstream) {
        self.this_turn.relayed.push((link.clone(), message));
    }

    pub(super) fn add_answer(&mut self, answer: Answer) {
        self.this_turn.answers.push(answer);
    }

    pub(super) fn has_output(&self) -> bool {
        !self.this_turn.is_empty()
    }

    /// Ends a turn whose output must wait for `ticket`.
    pub(super) fn send(&mut self, clients: &mut Clients, ticket: Ticket, committed: Ticket) {
        self.release(committed);
        clients.drain_touched(|client| {
            match ticket <= committed {
                true => client.deliver(),
                false => self.add(client),
            }
            true
        });
        if !self.this_turn.is_empty() {
            self.held
                .push_back((ticket, std::mem::take(&mut self.this_turn)));
            self.release(committed);
        }
    }

    pub(super) fn release(&mut self, committed: Ticket) {
        while let Some((_, output)) = self.held.pop_front_if(|(ticket, _)| *ticket <= committed) {
            for (link, mut parcel) in output.parcels {
                link.deliver(&mut parcel);
            }
            output
                .relayed
                .into_iter()
                .for_each(|(link, message)| link.send(message));
            output.answers.into_iter().for_each(|answer| answer());
        }
    }

    /// Drops everything, and closes the connections that were waiting for it.
    pub(super) fn discard(&mut self, status: LinkState) {
        let held = self.held.drain(..).map(|(_, output)| output);
        for output in held.chain([std::mem::take(&mut self.this_turn)]) {
            output.parcels.iter().for_each(|(link, _)| link.end(status));
            output
                .relayed
                .iter()
                .for_each(|(link, _)| link.send(Downstream::Goodbye));
        }
    }
}
