//! Carries news to the clients that listen: subscribers, watchers, trackers and blocked pops.

use std::ops::Range;

use super::blocking::ListWaiters;
use super::client::Push;
use super::clients::Clients;
use super::subscriptions::{LEASE_CHANNELS, Subscriptions};
use super::tracking::{Trackers, Watches};
use crate::commands::{ClientId, CommandError, KeyspaceEvents, Session, Topic};
use crate::resp::Reply;
use crate::table::{Class, Db, Event, Interest, Table, View};

#[derive(Default)]
pub(super) struct Notifier {
    pub subscriptions: Subscriptions,
    pub watches: Watches,
    pub trackers: Trackers,
    pub list_waiters: ListWaiters,
    pub keyspace_events: KeyspaceEvents,
    /// CONFIG SET has changed them, and the roster has yet to hear.
    pub has_new_events: bool,
}

impl Notifier {
    pub(super) fn new(keyspace_events: KeyspaceEvents) -> Self {
        Self {
            keyspace_events,
            ..Self::default()
        }
    }

    pub(super) fn join(&mut self, client: ClientId, topic: &Topic) -> Result<(), CommandError> {
        match topic {
            Topic::Channel(channel) => self.subscriptions.join_channel(client, channel),
            Topic::Pattern(pattern) => self.subscriptions.join_pattern(client, pattern)?,
            Topic::Watch(db, key) => self.watches.add(client, *db, key),
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, client: ClientId, topic: &Topic) {
        match topic {
            Topic::Channel(channel) => self.subscriptions.leave_channel(client, channel),
            Topic::Pattern(pattern) => self.subscriptions.leave_pattern(client, pattern),
            Topic::Watch(db, key) => self.watches.remove(client, *db, key),
        }
    }

    /// Forgets all that a client listened for.
    pub(super) fn forget(&mut self, session: &Session) {
        for topic in &session.topics {
            self.leave(session.id, topic);
        }
        self.watches.broken.remove(&session.id);
        self.trackers.set(session.id, None);
    }

    /// Passes the table's events on, and tells it which are wanted from now on.
    pub(super) fn observe(&mut self, table: &mut Table, clients: &mut Clients) {
        if table.has_events() {
            for event in table.take_events() {
                self.pass_on(event, clients);
            }
        }
        let unheard = self.subscriptions.is_empty();
        table.set_interest(Interest {
            changes: !(self.watches.is_empty()
                && self.trackers.is_empty()
                && self.list_waiters.is_empty()),
            keyspace: if unheard {
                Class::empty()
            } else {
                self.keyspace_events.classes()
            },
            leases: self.subscriptions.may_hear_leases(),
        });
    }

    pub(super) fn flushing(
        &mut self,
        keys: &mut View,
        databases: Range<Db>,
        clients: &mut Clients,
    ) {
        for db in databases {
            let mut keys = keys.table.view(db, keys.now, keys.origin);
            self.watches.flushing(db, |key| keys.get(key).is_some());
        }
        self.touch_broken_watchers(clients);
        self.invalidate_all(clients);
    }

    pub(super) fn invalidate_all(&mut self, clients: &mut Clients) {
        clients.push(&self.trackers.flushing(), Push::Invalidation(None));
    }

    pub(super) fn track(&mut self, client: ClientId, key: &[u8], clients: &mut Clients) {
        self.trackers.add(client, key);
        while let Some(surplus) = self.trackers.surplus() {
            self.invalidate(surplus, None, clients);
        }
    }

    /// Returns how many subscriptions it reached.
    pub(super) fn publish(&self, channel: &[u8], message: &[u8], clients: &mut Clients) -> usize {
        let mut reached = 0;
        for (mut frame, audience) in self.subscriptions.audiences(channel) {
            frame.extend([Reply::bulk(channel), Reply::bulk(message)]);
            clients.push(&audience, Push::Frame(Reply::Push(frame)));
            reached += audience.len();
        }
        reached
    }

    /// A group must store that a watch is broken, together with the change that broke it.
    fn touch_broken_watchers(&mut self, clients: &mut Clients) {
        self.watches.newly_broken.sort_unstable();
        for id in self.watches.newly_broken.drain(..) {
            clients.touch(id, |_| {});
        }
    }

    fn invalidate(&mut self, key: Box<[u8]>, by: Option<ClientId>, clients: &mut Clients) {
        let told = self.trackers.changed(&key, by);
        clients.push(&told, Push::Invalidation(Some(key)));
    }

    fn pass_on(&mut self, event: Event, clients: &mut Clients) {
        let channel = |prefix: &str, db: Db, name: &[u8]| {
            [format!("{prefix}{db}__:").as_bytes(), name].concat()
        };
        match event {
            Event::Expiring(key) => self.invalidate(key, None, clients),
            Event::Changed(db, key) => {
                self.watches.changed(db, &key);
                self.touch_broken_watchers(clients);
                self.list_waiters.changed(db, &key);
                self.invalidate(key, clients.running(), clients);
            }
            Event::Keyspace(db, key, name) => {
                if self.keyspace_events.by_key() {
                    self.publish(&channel("__keyspace@", db, &key), name.as_bytes(), clients);
                }
                if self.keyspace_events.by_event() {
                    self.publish(&channel("__keyevent@", db, name.as_bytes()), &key, clients);
                }
            }
            Event::Lease(db, name, notice, token) => {
                let message = format!("{notice} {}", token.0);
                self.publish(
                    &channel(LEASE_CHANNELS, db, &name),
                    message.as_bytes(),
                    clients,
                );
            }
        }
    }
}
