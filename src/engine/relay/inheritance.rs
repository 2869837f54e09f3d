//! What a new leader has yet to take over from the last. It serves meanwhile, and does this in slices.
//!
//! The roster says which names are awaited. A request that could get ahead of their waiters is held
//! back until all of those have queued again, and any other runs at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ahash::HashSet;

use super::{Downlink, Gateway};
use crate::budget::Charge;
use crate::clock::Now;
use crate::commands::ClientId;
use crate::engine::Engine;
use crate::table::{Awaited, ConnectionChange, Db, GatewayId, Table};

/// The share of a turn that this takes. A reply passes through several turns on its way to a commit.
const SLICE_MICROS: u64 = 2000;

#[derive(Default)]
pub(in crate::engine) struct Inheritance {
    /// Gateways that have waiters, and have yet to attach them to this leader.
    pub(super) awaited: BTreeSet<GatewayId>,
    /// Connections that are only in the roster so far. Nothing can be pushed to them.
    pub(super) dormant: BTreeMap<ClientId, Option<Attachment>>,
    names: HashSet<Awaited>,
}

/// What a gateway says of a connection on a new link.
pub(super) struct Attachment {
    pub link: Arc<Downlink>,
    pub number: u64,
    /// The serial of the last record that it has.
    pub received: u64,
    pub requests: Vec<u8>,
    pub _charge: Charge,
}

impl Inheritance {
    /// Whether someone who has yet to queue again may be waiting for this name.
    pub(in crate::engine) fn has_waiter(&self, db: Db, name: &[u8]) -> bool {
        let kinds = [Awaited::lease(db, name), Awaited::item(db, name)];
        kinds.iter().any(|it| self.names.contains(it))
    }

    /// The same, and what they wait for may be there.
    pub(in crate::engine) fn may_owe(&self, db: Db, name: &[u8], table: &Table, now: Now) -> bool {
        (self.names.contains(&Awaited::lease(db, name)) && !table.is_held_whole(db, name, now))
            || (self.names.contains(&Awaited::item(db, name)) && table.has_key(db, name))
    }
}

impl Engine {
    /// From here on every subscription counts and every watch breaks, even if it is never attached.
    pub(in crate::engine) fn inherit_connections(&mut self, now: Now) {
        let roster = self.table.roster();
        for (id, record) in &roster.gateways {
            self.relay.gateways.insert(*id, Gateway::new(record, now));
        }
        if let Some(events) = roster
            .keyspace_events
            .as_ref()
            .and_then(|letters| letters.parse().ok())
        {
            self.notifier.keyspace_events = events;
        }
        let (mut inheritance, mut listeners) = (Inheritance::default(), BTreeSet::new());
        let mut last_rank = 0;
        for (id, stored) in &roster.connections {
            let clients = &mut self.relay.gateway(stored.gateway).clients;
            clients.insert(stored.number, *id);
            inheritance.dormant.insert(*id, None);
            let tracking = stored.profile.tracking;
            if stored.has_ended || !stored.topics.is_empty() || tracking.is_some() {
                listeners.insert(*id);
                listeners.extend(tracking.and_then(|it| it.redirect));
            }
            if let Some(place) = stored.place {
                last_rank = last_rank.max(place.rank);
                inheritance.names.extend(&stored.awaited);
                inheritance.awaited.insert(stored.gateway);
            }
        }
        self.relay.inheritance = Some(inheritance);
        self.table.skip_ranks_to(last_rank);
        listeners.into_iter().for_each(|id| self.wake(id));
        // Which keys each has read is not stored.
        self.notifier.invalidate_all(&mut self.clients);
        self.notifier.observe(&mut self.table, &mut self.clients);
    }

    /// For a gateway whose link ends or begins. Its waiters have yet to come on the next one.
    pub(super) fn await_again(&mut self, gateway: GatewayId) {
        let connections = &self.table.roster().connections;
        let mut clients = self.relay.gateways[&gateway].clients.values();
        if let Some(inheritance) = &mut self.relay.inheritance
            && clients.any(|id| connections[id].place.is_some())
        {
            inheritance.awaited.insert(gateway);
        }
    }

    /// Attaches a connection, or leaves that for later if it has nothing to hear and nothing to run yet.
    pub(super) fn attach_when_needed(&mut self, id: ClientId, attachment: Attachment) {
        let stored = &self.table.roster().connections[&id];
        let is_quiet = stored.last_serial == attachment.received
            && (stored.place.is_some() || attachment.requests.is_empty());
        match self.relay.dormant().and_then(|all| all.get_mut(&id)) {
            Some(later) if is_quiet => *later = Some(attachment),
            _ => {
                self.wake(id);
                self.attach(id, attachment);
            }
        }
    }

    /// Makes a client of a connection, if it is dormant.
    pub(super) fn wake(&mut self, id: ClientId) {
        let Some(attachment) = self.relay.dormant().and_then(|all| all.remove(&id)) else {
            return;
        };
        let stored = self.table.roster().connections[&id].clone();
        if stored.has_ended || !self.restore(id, &stored, true) {
            self.table.change_connection(id, ConnectionChange::End);
            self.keep_counting(id);
        }
        if let Some(attachment) = attachment {
            self.attach(id, attachment);
        }
    }

    /// For a connection that has ended here, and may still be open at its gateway.
    fn keep_counting(&mut self, id: ClientId) {
        for channel in &self.table.roster().connections[&id].topics {
            let joined = self.notifier.join(id, channel);
            joined.expect("channels have no limit in common");
        }
    }

    /// Queues waiters again in the order of their ranks, and then wakes the rest. Returns the time.
    pub(in crate::engine) fn bring_back_clients(&mut self, began: Now) -> Now {
        let mut now = began;
        while self.relay.has_clients_to_bring_back() {
            if let Some((_, id)) = self.relay.returning.pop_first() {
                self.wake(id);
                now = self.run_client(id, began, 1);
            } else if let Some(&id) = self.relay.dormant().and_then(|all| all.keys().next()) {
                self.wake(id);
                now = self.clock.now();
            } else {
                self.relay.inheritance = None;
            }
            if now.lease_micros - began.lease_micros >= SLICE_MICROS {
                break;
            }
        }
        now
    }
}
