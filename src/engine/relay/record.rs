//! Storing what a turn did to a relayed connection, in the batch that holds the turn's effects.

use std::sync::Arc;

use super::{Downlink, Downstream, Parcel, Splice};
use crate::engine::client::Client;
use crate::engine::outbox::Outbox;
use crate::engine::{Engine, LinkState, Output};
use crate::limits;
use crate::table::{
    Awaited, Connection, ConnectionChange, Place, ReplyRecord, RosterChange, Table, Topic,
};

/// What the leader knows of a relayed connection besides its session.
pub(in crate::engine) struct Relayed {
    number: u64,
    /// `None` until its gateway has attached it.
    pub link: Option<Arc<Downlink>>,
    /// Where its first unanswered request waits, or waited.
    pub place: Option<Place>,
    /// The names that it began to wait for in this turn.
    pub starts_waiting: Option<Vec<Awaited>>,
    /// The requests that this turn's output answers.
    pub answered: u32,
    /// This turn's output could not be had by running those requests again.
    pub is_unrepeatable: bool,
}

impl Relayed {
    pub(super) fn new(number: u64, place: Option<Place>) -> Self {
        Self {
            number,
            link: None,
            place,
            starts_waiting: None,
            answered: 0,
            is_unrepeatable: false,
        }
    }

    /// The member that the client dialled.
    pub(in crate::engine) fn via(&self) -> Option<&str> {
        self.link.as_ref().map(|link| link.name.as_str())
    }
}

impl Parcel {
    pub(super) fn about(stored: &Connection) -> Self {
        let is_subscribed = stored
            .topics
            .first()
            .is_some_and(|first| !matches!(first, Topic::Watch(..)));
        Self {
            serial: stored.last_serial,
            authenticated: stored.profile.user.is_some(),
            blocked: stored.place.is_some(),
            listening: is_subscribed || stored.profile.tracking.is_some(),
            ..Self::default()
        }
    }
}

impl Engine {
    /// Call it after the turn's last effect, and before its commit.
    pub(in crate::engine) fn record_relayed(&mut self) {
        self.notifier.observe(&mut self.table, &mut self.clients);
        let broken = &self.notifier.watches.broken;
        self.clients.drain_touched(|client| {
            let watch_broken = broken.contains(&client.session.id);
            record(client, watch_broken, &mut self.table, &mut self.outbox)
        });
        if std::mem::take(&mut self.notifier.has_new_events) {
            let letters = self.notifier.keyspace_events.to_string();
            self.table
                .change_roster(RosterChange::KeyspaceEvents(letters));
        }
    }
}

/// Stores the client's changes and output, and puts that output in the outbox. Returns false, and
/// does nothing, if the client is not relayed.
pub(in crate::engine) fn record(
    client: &mut Client,
    watch_broken: bool,
    table: &mut Table,
    outbox: &mut Outbox,
) -> bool {
    let (id, state) = (client.session.id, client.state());
    let Some(relayed) = client.relayed() else {
        return false;
    };
    let (number, link, place) = (relayed.number, relayed.link.clone(), relayed.place);
    let answered = std::mem::take(&mut relayed.answered);
    let awaited = relayed.starts_waiting.take();
    let starts_waiting = awaited.is_some();
    let is_unrepeatable = std::mem::take(&mut relayed.is_unrepeatable);
    let stored = &table.roster().connections[&id];
    let mut changes = client.session.changes_since(stored, watch_broken);
    if state != LinkState::Open {
        changes.push(ConnectionChange::End);
    } else if place != stored.place {
        let awaited = place.and(awaited).unwrap_or_default();
        changes.push(ConnectionChange::Wait(place, awaited));
    }
    // A later record must never overtake a reply that has none. It cannot if no request is left,
    // since the gateway sends no more until it has every reply.
    let has_more = place.is_some()
        || client
            .requests
            .as_ref()
            .is_some_and(|left| !left.is_empty());
    let needs_record = is_unrepeatable || has_more || !changes.is_empty();
    if client.requests.take_if(|left| left.is_empty()).is_some() && state == LinkState::Open {
        client.update_charge();
    }
    let output = client.take_output();
    let (length, has_output) = (output.len(), answered > 0 || !output.is_empty());
    let (bytes, splices) = split(output, link.as_ref(), outbox);
    if needs_record && has_output {
        // A message to many would be logged once for each of them.
        let is_multiplied = bytes.len() < length
            || (answered == 0 && table.batch().effects().len() > limits::RECORDED_PUSH_BYTES);
        let room = limits::ALL_RECORDED_BYTES.min(client.account.budget.quarter());
        changes.push(match is_multiplied {
            true => ConnectionChange::Lose(stored.last_serial + 1),
            false => keep(table, stored, answered, &bytes, room),
        });
    }
    changes
        .into_iter()
        .for_each(|change| table.change_connection(id, change));
    if let Some(link) = link.filter(|_| has_output || starts_waiting || state != LinkState::Open) {
        let parcel = Parcel {
            answered,
            bytes,
            splices,
            state,
            ..Parcel::about(&table.roster().connections[&id])
        };
        outbox.relay(&link, Downstream::Parcel(number, parcel));
    }
    true
}

/// The client's own bytes, and where those that it shares belong among them.
fn split(
    output: Output,
    link: Option<&Arc<Downlink>>,
    outbox: &mut Outbox,
) -> (Vec<u8>, Vec<Splice>) {
    let (chunks, tail) = output.into_parts();
    let (mut bytes, mut splices) = (Vec::new(), Vec::new());
    if chunks.is_empty() {
        return (tail.into(), splices);
    }
    for chunk in chunks {
        if !chunk.block.is_shared {
            bytes.extend_from_slice(chunk.bytes());
        } else if let Some(link) = link {
            splices.push(Splice {
                at: bytes.len(),
                block: outbox.share(link, &chunk.block),
                range: chunk.range,
            });
        }
    }
    bytes.extend_from_slice(&tail);
    (bytes, splices)
}

/// A record of the output if there is room for one, and otherwise a note that there is none.
fn keep(
    table: &Table,
    stored: &Connection,
    answered: u32,
    bytes: &[u8],
    room: usize,
) -> ConnectionChange {
    let serial = stored.last_serial + 1;
    if stored.record_bytes() + bytes.len() > limits::RECORDED_BYTES
        || table.roster().record_bytes() + bytes.len() > room
    {
        return ConnectionChange::Lose(serial);
    }
    ConnectionChange::Record(ReplyRecord {
        serial,
        answered,
        bytes: bytes.to_vec(),
    })
}
