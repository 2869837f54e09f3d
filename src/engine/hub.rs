//! The clients, and everything that carries news from one of them to another.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use ahash::HashMap;

use super::blocking::ListWaiters;
use super::client::{Client, Push};
use super::commit::Commit;
use super::subscriptions::{LEASE_CHANNELS, Subscriptions};
use super::tracking::{Trackers, Watches};
use crate::clock::{Now, Time};
use crate::commands::{
    ClientId, CommandError, GroupRequest, Host, KeyspaceEvents, Session, Topic, Tracking,
};
use crate::limits;
use crate::resp::Reply;
use crate::status::{ServingState, Status};
use crate::table::{Class, Db, Event, Interest, Table, View};

pub(super) struct Hub {
    /// All but the one that is running.
    pub clients: HashMap<ClientId, Box<Client>>,
    /// Clients with something to send this turn.
    pub touched: Vec<ClientId>,
    /// Clients to close once the running command is over.
    pub doomed: Vec<ClientId>,
    /// Those of them that are blocked, and must be granted nothing meanwhile.
    pub doomed_waiters: Vec<ClientId>,
    pub list_waiters: ListWaiters,
    pub commit: Box<dyn Commit>,
    pub serving: ServingState,
    running: Option<ClientId>,
    /// The member that forwards the running client.
    running_via: Option<Arc<str>>,
    /// Pushes for the running client, which must not come before the reply that it is waiting for.
    deferred: VecDeque<Push>,
    deferred_bytes: usize,
    subscriptions: Subscriptions,
    watches: Watches,
    trackers: Trackers,
    keyspace_events: KeyspaceEvents,
    started: std::time::Instant,
    turn_began: Time,
}

impl Hub {
    pub(super) fn new(commit: Box<dyn Commit>, keyspace_events: KeyspaceEvents, now: Now) -> Self {
        Self {
            clients: HashMap::default(),
            touched: Vec::new(),
            doomed: Vec::new(),
            doomed_waiters: Vec::new(),
            list_waiters: ListWaiters::default(),
            commit,
            serving: ServingState::Serving,
            running: None,
            running_via: None,
            deferred: VecDeque::new(),
            deferred_bytes: 0,
            subscriptions: Subscriptions::default(),
            watches: Watches::default(),
            trackers: Trackers::default(),
            keyspace_events,
            started: std::time::Instant::now(),
            turn_began: now.time(),
        }
    }

    pub(super) fn begin_turn(&mut self, serving: ServingState, now: Now) {
        self.turn_began = now.time();
        if std::mem::replace(&mut self.serving, serving) != serving {
            match serving.wait(self.turn_began) {
                Some((reason, seconds)) => {
                    tracing::warn!("waiting {seconds} s before serving, because {reason}");
                }
                None if serving == ServingState::Serving => tracing::info!("now serving"),
                None => {}
            }
        }
    }

    pub(super) fn take_running(&mut self, id: ClientId) -> Option<Box<Client>> {
        let client = self.clients.remove(&id)?;
        (self.running, self.running_via) = (Some(id), client.link.via.clone());
        Some(client)
    }

    pub(super) fn send_deferred(&mut self, running: &mut Client) {
        running.overflowed |= std::mem::take(&mut self.deferred_bytes) > limits::UNSENT_BYTES;
        while let Some(push) = self.deferred.pop_front() {
            running.push(&push);
        }
    }

    pub(super) fn put_back(&mut self, mut client: Box<Client>) {
        self.send_deferred(&mut client);
        let id = client.session.id;
        (self.running, self.running_via) = (None, None);
        self.clients.insert(id, client);
        self.with_client(id, |_| {});
    }

    /// Does something that may give a client output, or end it.
    pub(super) fn with_client(&mut self, id: ClientId, act: impl FnOnce(&mut Client)) {
        let Some(client) = self.clients.get_mut(&id) else {
            return;
        };
        act(client);
        if !std::mem::replace(&mut client.touched, true) {
            self.touched.push(id);
        }
        if client.is_ending() && self.doomed.last() != Some(&id) {
            self.doomed.push(id);
            self.doomed_waiters
                .extend(client.session.blocked.then_some(id));
        }
    }

    pub(super) fn remove(&mut self, id: ClientId) -> Option<Box<Client>> {
        let client = self.clients.remove(&id)?;
        if client.overflowed {
            tracing::warn!("closing client {id}, which does not read what it is sent");
        }
        client
            .session
            .topics
            .iter()
            .for_each(|topic| self.leave(id, topic));
        self.watches.broken.remove(&id);
        self.trackers.set(id, None);
        Some(client)
    }

    fn push(&mut self, clients: &[ClientId], push: Push) {
        for id in clients {
            self.with_client(*id, |client| client.push(&push));
        }
        if self.running.is_some_and(|id| clients.contains(&id)) {
            self.deferred_bytes += match &push {
                Push::Frame(frame) => frame.weight(),
                Push::Invalidation(key) => key.as_deref().map_or(0, <[u8]>::len),
            };
            if self.deferred_bytes <= limits::UNSENT_BYTES {
                self.deferred.push_back(push);
            }
        }
    }

    fn invalidate(&mut self, key: Box<[u8]>, by: Option<ClientId>) {
        let told = self.trackers.changed(&key, by);
        self.push(&told, Push::Invalidation(Some(key)));
    }

    fn pass_on(&mut self, event: Event) {
        let channel = |prefix: &str, db: Db, name: &[u8]| {
            [format!("{prefix}{db}__:").as_bytes(), name].concat()
        };
        match event {
            Event::Expiring(key) => self.invalidate(key, None),
            Event::Changed(db, key) => {
                self.watches.changed(db, &key);
                self.list_waiters.changed(db, &key);
                self.invalidate(key, self.running);
            }
            Event::Keyspace(db, key, name) => {
                if self.keyspace_events.by_key() {
                    self.publish(&channel("__keyspace@", db, &key), name.as_bytes());
                }
                if self.keyspace_events.by_event() {
                    self.publish(&channel("__keyevent@", db, name.as_bytes()), &key);
                }
            }
            Event::Lease(db, name, notice, token) => {
                let message = format!("{notice} {}", token.0);
                self.publish(&channel(LEASE_CHANNELS, db, &name), message.as_bytes());
            }
        }
    }
}

impl Host for Hub {
    fn serving(&self) -> ServingState {
        self.serving
    }

    fn observe(&mut self, table: &mut Table) {
        if table.has_events() {
            table
                .take_events()
                .into_iter()
                .for_each(|event| self.pass_on(event));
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

    fn flushing(&mut self, keys: &mut View, databases: Range<Db>) {
        for db in databases {
            let mut keys = keys.table.view(db, keys.now, keys.origin);
            self.watches.flushing(db, |key| keys.get(key).is_some());
        }
        let told = self.trackers.flushing();
        self.push(&told, Push::Invalidation(None));
    }

    fn join(&mut self, client: ClientId, topic: &Topic) -> Result<(), CommandError> {
        match topic {
            Topic::Channel(channel) => self.subscriptions.join_channel(client, channel),
            Topic::Pattern(pattern) => self.subscriptions.join_pattern(client, pattern)?,
            Topic::Watch(db, key) => self.watches.add(client, *db, key),
        }
        Ok(())
    }

    fn leave(&mut self, client: ClientId, topic: &Topic) {
        match topic {
            Topic::Channel(channel) => self.subscriptions.leave_channel(client, channel),
            Topic::Pattern(pattern) => self.subscriptions.leave_pattern(client, pattern),
            Topic::Watch(db, key) => self.watches.remove(client, *db, key),
        }
    }

    fn take_broken_watch(&mut self, client: ClientId) -> bool {
        self.watches.broken.remove(&client)
    }

    fn set_tracking(&mut self, client: ClientId, tracking: Option<Tracking>) {
        self.trackers.set(client, tracking);
    }

    fn track(&mut self, client: ClientId, key: &[u8]) {
        self.trackers.add(client, key);
        while let Some(surplus) = self.trackers.surplus() {
            self.invalidate(surplus, None);
        }
    }

    fn publish(&mut self, channel: &[u8], message: &[u8]) -> usize {
        let mut reached = 0;
        for (mut frame, clients) in self.subscriptions.audiences(channel) {
            frame.extend([Reply::bulk(channel), Reply::bulk(message)]);
            self.push(&clients, Push::Frame(Reply::Push(frame)));
            reached += clients.len();
        }
        reached
    }

    fn subscriber_count(&self, channel: &[u8]) -> usize {
        self.subscriptions.subscriber_count(channel)
    }

    fn channels(&self) -> Vec<&[u8]> {
        self.subscriptions.channels()
    }

    fn pattern_count(&self) -> usize {
        self.subscriptions.pattern_count()
    }

    fn keyspace_events(&mut self) -> &mut KeyspaceEvents {
        &mut self.keyspace_events
    }

    fn other_sessions(&self) -> Vec<&Session> {
        let sessions = self.clients.values().map(|client| &client.session);
        sessions.filter(|session| !session.closing).collect()
    }

    fn kill(&mut self, client: ClientId) {
        self.with_client(client, |client| client.session.closing = true);
    }

    fn status(&self) -> Status {
        let mut commit = self.commit.status();
        if let Some((group, member)) = commit.group.as_mut().zip(self.running_via.as_ref()) {
            group.see_from(member);
        }
        let sessions = self.clients.values().map(|client| &client.session);
        Status {
            serving: self.serving,
            now: self.turn_began,
            uptime: self.started.elapsed(),
            clients: self.clients.len() + usize::from(self.running.is_some()),
            blocked_clients: sessions.filter(|session| session.blocked).count(),
            commit,
        }
    }

    fn group(&mut self, request: GroupRequest) -> Reply {
        self.commit.group(request)
    }

    fn request_snapshot(&mut self) -> bool {
        self.commit.request_snapshot()
    }
}
