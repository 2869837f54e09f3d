//! Taking up a gateway's connections: on a new link, and when they open.

use std::borrow::Cow;
use std::sync::Arc;

use super::inheritance::Attachment;
use super::{Downlink, Downstream, Parcel, Relayed};
use crate::clock::Now;
use crate::commands::{ClientId, Peer, Session};
use crate::engine::client::{Client, Outlet};
use crate::engine::{Engine, LinkState};
use crate::resp::Requests;
use crate::table::{Connection, ConnectionChange, Departure, GatewayId, RosterChange};

impl Engine {
    /// Returns whether the roster had all that the connection needs to go on, and its user may.
    pub(super) fn restore(
        &mut self,
        id: ClientId,
        stored: &Connection,
        is_inherited: bool,
    ) -> bool {
        let Some(mut session) = Session::restore(id, stored, &self.shared, &mut self.table) else {
            return false;
        };
        if !session.may_keep_subscriptions(self.shared.settings.mode) {
            self.table.release_origin(session.origin);
            return false;
        }
        session.is_inherited = is_inherited;
        for topic in &session.topics {
            self.notifier
                .join(id, topic)
                .expect("the last leader had the same limits");
        }
        if stored.profile.watch_broken || !session.may_keep_watches() {
            self.notifier.watches.broken.insert(id);
        }
        if session.tracking.is_some() {
            self.notifier.trackers.set(id, session.tracking);
        }
        let relayed = Relayed::new(stored.number, stored.place);
        let account = self.clients.budget.open(stored.address.as_str().into());
        self.clients
            .insert(Client::new(session, Outlet::Relayed(relayed), account));
        true
    }

    /// `None` if the number has been used: that connection is closed, and its requests may have run.
    pub(super) fn open(
        &mut self,
        gateway: GatewayId,
        number: u64,
        peer: Peer,
        now: Now,
    ) -> Option<ClientId> {
        let roster = self.table.roster();
        let id = (number > roster.gateways[&gateway].opened).then(|| roster.next_id())?;
        let mut stored = Connection::default();
        (stored.gateway, stored.number, stored.connected) = (gateway, number, now.time());
        stored.address = peer.address.to_string();
        stored.local_address = peer.local_address.to_string();
        stored.certified = peer.certified.as_deref().map(String::from);
        stored.profile.user = self.shared.greet(&peer).map(|user| user.logged_in());
        self.restore(id, &stored, false);
        self.table
            .change_roster(RosterChange::Open(id, Box::new(Cow::Owned(stored))));
        self.relay.gateway(gateway).clients.insert(number, id);
        Some(id)
    }

    /// Tells the gateway to close a connection that cannot go on.
    pub(super) fn turn_away(&mut self, link: &Arc<Downlink>, number: u64) {
        let parcel = Parcel {
            state: LinkState::Closing,
            ..Parcel::default()
        };
        self.outbox.relay(link, Downstream::Parcel(number, parcel));
    }

    /// What has run is answered from its records, and the rest runs now.
    pub(super) fn attach(&mut self, id: ClientId, attachment: Attachment) {
        let (link, number, received) = (&attachment.link, attachment.number, attachment.received);
        let stored = &self.table.roster().connections[&id];
        if stored.lost_through > received {
            return self.turn_away(link, number);
        }
        let mut answered = 0;
        for record in stored
            .records
            .iter()
            .filter(|record| record.serial > received)
        {
            answered += record.answered as usize;
            let parcel = Parcel {
                serial: record.serial,
                answered: record.answered,
                bytes: record.bytes.clone(),
                ..Parcel::about(stored)
            };
            self.outbox.relay(link, Downstream::Parcel(number, parcel));
        }
        match self.clients.get_mut(id).and_then(Client::relayed) {
            Some(relayed) => relayed.link = Some(link.clone()),
            None => return self.turn_away(link, number),
        }
        self.acknowledge(id, received);
        self.submit(id, attachment.requests, answered);
    }

    /// Gives a client its next requests, less the first `answered` of them.
    pub(super) fn submit(&mut self, id: ClientId, requests: Vec<u8>, answered: usize) {
        let Some(client) = self.clients.get_mut(id) else {
            return;
        };
        let mut requests = Requests::decode(requests);
        requests.skip(answered);
        let relayed = client.relayed().expect("a gateway's clients are relayed");
        if relayed.link.is_some() && !requests.is_empty() {
            // Waiters come back when all are here, so that they come back in order.
            let is_waiter = relayed.place.is_some();
            client.requests = Some(requests);
            client.update_charge();
            if !is_waiter {
                self.runnable.push(client);
            }
        }
    }

    pub(super) fn acknowledge(&mut self, id: ClientId, received: u64) {
        let oldest = self.table.roster().connections[&id].records.front();
        if oldest.is_some_and(|record| record.serial <= received) {
            self.table
                .change_connection(id, ConnectionChange::Acknowledge(received));
        }
    }

    pub(super) fn gathered(&mut self, gateway: GatewayId, now: Now) {
        for number in std::mem::take(&mut self.relay.gateway(gateway).absent) {
            self.forget_connection(gateway, number, now);
        }
        let connections = &self.table.roster().connections;
        let clients = self.relay.gateways[&gateway].clients.values();
        let waiters = clients.filter_map(|id| Some((connections[id].place?.rank, *id)));
        self.relay.returning.append(&mut waiters.collect());
        if self.relay.gateway(gateway).late.is_empty() {
            self.relay.stop_awaiting(gateway);
        }
    }

    /// The connection stays as it is with no link, until it is attached with its requests.
    pub(super) fn expect_requests(&mut self, gateway: GatewayId, id: ClientId) {
        if self.table.roster().connections[&id].place.is_some() {
            self.relay.gateway(gateway).late.insert(id);
        }
    }

    /// For a connection that has just been attached. A late waiter may have been passed over.
    pub(super) fn bring_back_if_late(&mut self, gateway: GatewayId, id: ClientId) {
        let late = &mut self.relay.gateway(gateway).late;
        if !late.remove(&id) {
            return;
        }
        if late.is_empty() {
            self.relay.stop_awaiting(gateway);
        }
        let place = self.table.roster().connections[&id].place;
        self.relay.returning.extend(place.map(|it| (it.rank, id)));
    }

    /// A waiter leaves its queue, so that nothing is granted to a client that may be gone. It keeps
    /// its place.
    pub(super) fn detach(&mut self, id: ClientId, now: Now) {
        self.unblock(id, Departure::Disconnected, now);
        if let Some(attachment) = self.relay.dormant().and_then(|all| all.get_mut(&id)) {
            *attachment = None;
        }
        if let Some(client) = self.clients.get_mut(id) {
            (client.requests, client.session.blocked) = (None, false);
            client
                .relayed()
                .expect("a gateway's clients are relayed")
                .link = None;
        }
    }

    /// For a connection that its gateway no longer has.
    pub(super) fn forget_connection(&mut self, gateway: GatewayId, number: u64, now: Now) {
        if let Some(id) = self.relay.gateway(gateway).clients.remove(&number) {
            self.relay.dormant().and_then(|all| all.remove(&id));
            let channels = match self.remove_client(id, now) {
                Some(client) => client.session.topics,
                None => self.table.roster().connections[&id].topics.clone(),
            };
            self.notifier.forget(id, channels, self.budget().charge(0));
            self.table.change_roster(RosterChange::Close(id));
        }
    }
}
