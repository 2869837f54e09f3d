//! How clients end: one by one, or all at once when the leader changes or the server stops.

use std::mem::{replace, take};

use super::client::{Client, Outlet};
use super::clients::Clients;
use super::notifier::Notifier;
use super::run_queue::RunQueue;
use super::{Engine, LinkState, relay};
use crate::clock::Now;
use crate::commands::ClientId;
use crate::table::Departure;

impl Engine {
    /// Forgets every client, since the table is about to change hands. A direct one is closed after
    /// its committed replies. A relayed one goes on with the next leader.
    pub(super) fn dismiss_clients(&mut self) {
        self.outbox.release(self.commit.committed());
        self.outbox.discard(LinkState::Closing);
        self.end_links(LinkState::Closing);
        let none = Clients::new(self.clients.budget.clone());
        let clients = replace(&mut self.clients, none);
        for client in clients.iter() {
            self.table.release_origin(client.session.origin);
        }
        self.litter.add(clients.into_all());
        self.litter.add(self.table.forget_clients());
        self.litter.add(take(&mut self.blocked).into_all());
        self.notifier = Notifier::new(&self.shared);
        self.runnable = RunQueue::default();
    }

    pub(super) fn abort_clients(&mut self) {
        self.outbox.discard(LinkState::Aborted);
        self.end_links(LinkState::Aborted);
    }

    pub(super) fn end_links(&mut self, state: LinkState) {
        let mut direct =
            Vec::from_iter(self.clients.iter().filter(|client| client.link().is_some()));
        // In one order every time, so that a simulation replays.
        direct.sort_unstable_by_key(|client| client.session.id);
        direct
            .into_iter()
            .filter_map(Client::link)
            .for_each(|link| link.end(state));
        self.relay.dismiss();
    }

    /// A waiter leaves, even one that has yet to queue again. Other requests still run.
    pub(super) fn hang_up(&mut self, id: ClientId, now: Now) {
        let Some(client) = self.clients.get_mut(id) else {
            return;
        };
        if client.session.blocked || client.relayed().is_some_and(|it| it.place.is_some()) {
            return self.close_client(id, now);
        }
        client.hung_up = true;
        if self.relay.inheritance.is_some() {
            // It may be held back, which is judged anew.
            self.runnable.push(client);
        }
    }

    /// Closes the clients that quit, were killed, or fell too far behind.
    pub(super) fn close_doomed(&mut self, now: Now) {
        while let doomed = self.clients.take_doomed()
            && !doomed.is_empty()
        {
            doomed.into_iter().for_each(|id| self.close_client(id, now));
            self.serve_waiters(now);
        }
    }

    /// Sends it the last of its output.
    pub(super) fn close_client(&mut self, id: ClientId, now: Now) {
        if let Some(mut client) = self.remove_client(id, now) {
            if client.overflowed && !client.account.is_closed() {
                tracing::warn!("closing client {id}, which does not read what it is sent");
            }
            client.session.closing = true;
            if !relay::record(&mut client, false, &mut self.table, &mut self.outbox) {
                self.outbox.add(&mut client);
            }
        }
    }

    /// Its leases stay: pools close connections for their own reasons. A relayed client may still
    /// be open at its gateway, so its channels count until that has closed it.
    pub(super) fn remove_client(&mut self, id: ClientId, now: Now) -> Option<Box<Client>> {
        self.unblock(id, Departure::Disconnected, now);
        let mut client = self.clients.remove(id)?;
        let topics = match client.outlet {
            Outlet::Direct(_) => take(&mut client.session.topics),
            Outlet::Relayed(_) => client.session.take_all_but_channels(),
        };
        let charge = replace(&mut client.charge, client.account.charge());
        self.notifier.forget(id, topics, charge);
        self.table.end_backup_of(id);
        self.table.release_origin(client.session.origin);
        Some(client)
    }
}
