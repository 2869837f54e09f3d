//! The one place where output leaves the engine, in order, once its turn is committed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::client::Client;
use super::clients::Clients;
use super::commit::Ticket;
use super::handle::Answer;
use super::link::{Link, LinkState, Mailbox};
use super::output::Block;
use super::relay::{Downlink, Downstream};
use crate::budget::Charge;

/// What one turn sends.
#[derive(Default)]
struct Output {
    parcels: Vec<(Arc<Link>, Mailbox)>,
    /// By where the blocks lie in memory.
    shared: BTreeMap<*const Block, Shared>,
    relayed: Vec<(Arc<Downlink>, Downstream)>,
    answers: Vec<Answer>,
    /// What it holds outside blocks, which have their own charges.
    bytes: usize,
}

/// A block that parcels refer to, and how often they do on each link.
struct Shared {
    id: u64,
    block: Arc<Block>,
    uses: Vec<(Arc<Downlink>, usize)>,
}

impl Output {
    fn is_empty(&self) -> bool {
        self.parcels.is_empty() && self.relayed.is_empty() && self.answers.is_empty()
    }
}

pub(super) struct Outbox {
    this_turn: Output,
    held: VecDeque<(Ticket, Output)>,
    held_bytes: usize,
    charge: Charge,
    last_block: u64,
    /// What clients have been sent since the engine last took this count.
    pub sent_bytes: usize,
}

impl Outbox {
    pub(super) fn new(charge: Charge) -> Self {
        Self {
            this_turn: Output::default(),
            held: VecDeque::new(),
            held_bytes: 0,
            charge,
            last_block: 0,
            sent_bytes: 0,
        }
    }

    pub(super) fn add(&mut self, client: &mut Client) {
        let (link, parcel) = client.pack();
        self.sent_bytes += parcel.bytes.len();
        self.this_turn.bytes += size_of::<Mailbox>() + parcel.bytes.tail.len();
        self.this_turn.parcels.push((link.clone(), parcel));
    }

    pub(super) fn relay(&mut self, link: &Arc<Downlink>, message: Downstream) {
        if let Downstream::Parcel(_, parcel) = &message {
            self.this_turn.bytes += size_of::<Downstream>() + parcel.bytes.len();
            let shared = parcel.splices.iter().map(|splice| splice.range.len());
            self.sent_bytes += parcel.bytes.len() + shared.sum::<usize>();
        }
        self.this_turn.relayed.push((link.clone(), message));
    }

    /// Sends the block once on this link, ahead of this turn's parcels. Returns its id there.
    pub(super) fn share(&mut self, link: &Arc<Downlink>, block: &Arc<Block>) -> u64 {
        let shared = self.this_turn.shared.entry(Arc::as_ptr(block));
        let shared = shared.or_insert_with(|| {
            self.last_block += 1;
            Shared {
                id: self.last_block,
                block: block.clone(),
                uses: Vec::new(),
            }
        });
        match shared.uses.iter_mut().find(|(it, _)| Arc::ptr_eq(it, link)) {
            Some((_, uses)) => *uses += 1,
            None => shared.uses.push((link.clone(), 1)),
        }
        shared.id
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
                true => self.sent_bytes += client.deliver(),
                false => self.add(client),
            }
            true
        });
        if !self.this_turn.is_empty() {
            self.held_bytes += self.this_turn.bytes;
            self.held
                .push_back((ticket, std::mem::take(&mut self.this_turn)));
            self.release(committed);
        }
    }

    pub(super) fn release(&mut self, committed: Ticket) {
        while let Some((_, output)) = self.held.pop_front_if(|(ticket, _)| *ticket <= committed) {
            self.held_bytes -= output.bytes;
            let mut shared = Vec::from_iter(output.shared.into_values());
            // In one order every time, so that a simulation replays.
            shared.sort_unstable_by_key(|shared| shared.id);
            for Shared { id, block, uses } in shared {
                for (link, uses) in uses {
                    let bytes = block.bytes.clone();
                    link.send(Downstream::Block { id, uses, bytes });
                }
            }
            for (link, mut parcel) in output.parcels {
                link.deliver(&mut parcel);
            }
            output
                .relayed
                .into_iter()
                .for_each(|(link, message)| link.send(message));
            output.answers.into_iter().for_each(|answer| answer());
        }
        self.charge.set_roughly(self.held_bytes);
    }

    /// Drops everything, and closes the connections that were waiting for it.
    pub(super) fn discard(&mut self, status: LinkState) {
        self.held_bytes = 0;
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
