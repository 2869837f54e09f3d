//! Carries news to the clients that listen: subscribers, watchers, trackers, observers and blocked pops.

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque, btree_set};
use std::ops::Range;
use std::rc::Rc;

use super::blocking::ListWaiters;
use super::broadcast::Broadcast;
use super::client::Push;
use super::clients::Clients;
use super::observers::Observers;
use super::subscriptions::Subscriptions;
use super::tracking::{Trackers, Watches};
use crate::budget::Charge;
use crate::commands::Namespace::{self, Plain, Sharded};
use crate::commands::{ClientId, CommandError, Family, KeyspaceEvents, Shared, Sighting, Topic};
use crate::limits;
use crate::table::{Class, Db, Event, Interest, Table, Token, View};

/// A client with more topics than this leaves them over the turns after it has closed.
const TOPICS_LEFT_AT_ONCE: usize = 16;
const TOPICS_LEFT_PER_TURN: usize = 8192;

/// A client that has closed, and the topics that it has yet to leave.
struct Leaver {
    id: ClientId,
    topics: btree_set::IntoIter<Topic>,
    _charge: Charge,
}

#[derive(Default)]
pub(super) struct Notifier {
    pub subscriptions: Subscriptions,
    pub watches: Watches,
    pub trackers: Trackers,
    pub list_waiters: ListWaiters,
    pub observers: Observers,
    pub keyspace_events: KeyspaceEvents,
    /// CONFIG SET has changed them, and the roster has yet to hear.
    pub has_new_events: bool,
    /// Some user may not read every name, so not every subscriber gets every notice.
    pub hides_names: bool,
    pub broadcast: Broadcast,
    monitors: Vec<ClientId>,
    /// Their number, where commands can read it quickly.
    monitor_count: Rc<Cell<usize>>,
    leavers: VecDeque<Leaver>,
}

impl Notifier {
    pub(super) fn new(shared: &Shared) -> Self {
        shared.monitoring.monitors.set(0);
        Self {
            monitor_count: shared.monitoring.monitors.clone(),
            keyspace_events: shared.settings.keyspace_events,
            hides_names: shared.users.hides_names,
            ..Self::default()
        }
    }

    pub(super) fn join(&mut self, client: ClientId, topic: &Topic) -> Result<(), CommandError> {
        match topic {
            Topic::Channel(channel) => self.subscriptions.join_channel(client, Plain, channel),
            Topic::ShardChannel(channel) => {
                self.subscriptions.join_channel(client, Sharded, channel)
            }
            Topic::Pattern(pattern) => self.subscriptions.join_pattern(client, pattern)?,
            Topic::Watch(db, key) => self.watches.add(client, *db, key),
            Topic::Monitor => {
                self.monitors.push(client);
                self.monitor_count.set(self.monitors.len());
            }
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, client: ClientId, topic: &Topic) {
        match topic {
            Topic::Channel(channel) => self.subscriptions.leave_channel(client, Plain, channel),
            Topic::ShardChannel(channel) => {
                self.subscriptions.leave_channel(client, Sharded, channel)
            }
            Topic::Pattern(pattern) => self.subscriptions.leave_pattern(client, pattern),
            Topic::Watch(db, key) => self.watches.remove(client, *db, key),
            Topic::Monitor => {
                self.monitors.retain(|other| *other != client);
                self.monitor_count.set(self.monitors.len());
            }
        }
    }

    /// Forgets what a closed client listened for. The charge lasts until that is done.
    pub(super) fn forget(&mut self, id: ClientId, topics: BTreeSet<Topic>, charge: Charge) {
        if topics.len() <= TOPICS_LEFT_AT_ONCE {
            topics.iter().for_each(|topic| self.leave(id, topic));
        } else {
            self.leavers.push_back(Leaver {
                id,
                topics: topics.into_iter(),
                _charge: charge,
            });
        }
        self.watches.broken.remove(&id);
        self.trackers.set(id, None);
    }

    pub(super) fn has_leavers(&self) -> bool {
        !self.leavers.is_empty()
    }

    /// Does one turn's share of leaving the topics of closed clients.
    pub(super) fn see_off_leavers(&mut self) {
        let mut allowance = TOPICS_LEFT_PER_TURN;
        while let Some(mut leaver) = self.leavers.pop_front() {
            for topic in leaver.topics.by_ref().take(allowance) {
                self.leave(leaver.id, &topic);
                allowance -= 1;
            }
            if leaver.topics.len() > 0 {
                return self.leavers.push_front(leaver);
            }
            self.watches.broken.remove(&leaver.id);
        }
    }

    /// Passes the table's events on, and tells it which are wanted from now on.
    pub(super) fn observe(&mut self, table: &mut Table, clients: &mut Clients) {
        self.gather(table, clients);
        self.broadcast.hand_over(clients);
    }

    /// As [`Self::observe`], but messages stay in the broadcast, for more to join them.
    pub(super) fn gather(&mut self, table: &mut Table, clients: &mut Clients) {
        if table.has_events() {
            for event in table.take_events() {
                self.pass_on(event, clients);
            }
        }
        let may_hear = |family| self.subscriptions.may_hear(family);
        table.set_interest(Interest {
            changes: !(self.watches.is_empty()
                && self.trackers.is_empty()
                && self.observers.is_empty()
                && self.list_waiters.is_empty()),
            keyspace: if may_hear(Family::Keyspace) || may_hear(Family::Keyevent) {
                self.keyspace_events.classes()
            } else {
                Class::empty()
            },
            leases: may_hear(Family::Lease) || may_hear(Family::Holder),
        });
    }

    pub(super) fn flushing(
        &mut self,
        keys: &mut View,
        databases: Range<Db>,
        clients: &mut Clients,
    ) {
        for db in databases {
            if keys.table.key_counts(db).0 == 0 {
                continue;
            }
            self.observers.flushing(db);
            let mut keys = keys.table.view(db, keys.now, keys.origin);
            self.watches.flushing(db, |key| keys.get(key).is_some());
        }
        self.touch_broken_watchers(clients);
        self.invalidate_all(clients);
    }

    pub(super) fn invalidate_all(&mut self, clients: &mut Clients) {
        self.broadcast.hand_over(clients);
        clients.push(&self.trackers.flushing(), &[Push::Invalidation(None)]);
    }

    pub(super) fn track(&mut self, client: ClientId, key: &[u8], clients: &mut Clients) {
        self.trackers.add(client, key);
        let most_bytes = limits::TRACKED_BYTES.min(clients.budget.quarter());
        while let Some(surplus) = self.trackers.surplus(most_bytes) {
            self.invalidate(surplus, None, clients);
        }
    }

    /// Returns how many subscriptions it reached.
    pub(super) fn publish(
        &mut self,
        space: Namespace,
        channel: &[u8],
        message: &[u8],
        clients: &mut Clients,
    ) -> usize {
        let audiences = self.subscriptions.audiences(space, channel);
        let subject = self.hides_names.then(|| Family::subject(channel, message));
        let key = subject.flatten().map(|(_, key)| key);
        self.broadcast
            .add(&audiences, key, channel, message, clients);
        audiences.iter().map(|it| it.listeners.len()).sum()
    }

    pub(super) fn show_monitors(&mut self, sighting: Sighting, clients: &mut Clients) {
        self.broadcast.hand_over(clients);
        // Being watched does not make a read one that must not run again.
        let touches = clients.touches;
        clients.push(&self.monitors, &[Push::Sighting(Rc::new(sighting))]);
        clients.touches = touches;
        clients.enforce_budget();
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
        if !told.is_empty() {
            self.broadcast.hand_over(clients);
            clients.push(&told, &[Push::Invalidation(Some(key))]);
        }
    }

    fn pass_on(&mut self, event: Event, clients: &mut Clients) {
        match event {
            Event::Expiring(key) => self.invalidate(key, None, clients),
            Event::Changed(db, key) => {
                self.watches.changed(db, &key);
                self.touch_broken_watchers(clients);
                self.list_waiters.changed(db, &key);
                self.observers.changed(db, &key);
                self.invalidate(key, clients.running(), clients);
            }
            Event::Keyspace(db, key, name) => {
                if self.keyspace_events.by_key() {
                    self.publish(
                        Plain,
                        &Family::Keyspace.channel(db, &key),
                        name.as_bytes(),
                        clients,
                    );
                }
                if self.keyspace_events.by_event() {
                    self.publish(
                        Plain,
                        &Family::Keyevent.channel(db, name.as_bytes()),
                        &key,
                        clients,
                    );
                }
            }
            Event::Lease(db, name, notice, tokens) => {
                self.notify(db, &name, notice, &tokens, clients)
            }
        }
    }

    fn notify(
        &mut self,
        db: Db,
        name: &[u8],
        notice: &str,
        tokens: &[Token],
        clients: &mut Clients,
    ) {
        let message = |token: &Token| format!("{notice} {}", token.0).into_bytes();
        let (of_name, key) = (
            Family::Lease.channel(db, name),
            self.hides_names.then_some(name),
        );
        let audiences = self.subscriptions.audiences(Plain, &of_name);
        for token in tokens.iter().take_while(|_| !audiences.is_empty()) {
            self.broadcast
                .add(&audiences, key, &of_name, &message(token), clients);
        }
        if !self.subscriptions.may_hear(Family::Holder) {
            return;
        }
        let mut of_holder = Family::Holder.channel(db, name);
        of_holder.push(b':');
        let stem = of_holder.len();
        for token in tokens {
            of_holder.truncate(stem);
            of_holder.extend_from_slice(itoa::Buffer::new().format(token.0).as_bytes());
            // No pattern hears these, or `*` would get every notice twice.
            if let Some(audience) = self.subscriptions.audience(Plain, &of_holder) {
                self.broadcast
                    .add(&[audience], key, &of_holder, &message(token), clients);
            }
        }
    }
}
