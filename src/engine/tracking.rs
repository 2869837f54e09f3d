//! Who is to learn of a key's next change: clients that watch it, and clients that track it.

use std::collections::BTreeMap;

use ahash::{HashMap, HashSet};

use super::subscriptions::Listeners;
use crate::commands::{ClientId, Tracking};
use crate::limits;
use crate::table::{DATABASES, Db};

#[derive(Default)]
pub(super) struct Watches {
    /// A key leaves when it changes, so that its next change costs nothing.
    keys: [HashMap<Box<[u8]>, Listeners>; DATABASES],
    key_count: usize,
    pub broken: HashSet<ClientId>,
    pub newly_broken: Vec<ClientId>,
}

impl Watches {
    pub(super) fn is_empty(&self) -> bool {
        self.key_count == 0
    }

    pub(super) fn add(&mut self, client: ClientId, db: Db, key: &[u8]) {
        let watchers = self.keys[db as usize].entry(key.into()).or_default();
        self.key_count += usize::from(watchers.is_empty());
        watchers.insert(client);
    }

    pub(super) fn remove(&mut self, client: ClientId, db: Db, key: &[u8]) {
        let keys = &mut self.keys[db as usize];
        if let Some(watchers) = keys.get_mut(key) {
            watchers.remove(client);
            if watchers.is_empty() {
                keys.remove(key);
                self.key_count -= 1;
            }
        }
    }

    pub(super) fn changed(&mut self, db: Db, key: &[u8]) {
        if let Some(watchers) = self.keys[db as usize].remove(key) {
            self.key_count -= 1;
            self.newly_broken
                .extend(watchers.iter().filter(|id| self.broken.insert(**id)));
        }
    }

    /// A flush changes only the keys that exist.
    pub(super) fn flushing(&mut self, db: Db, mut exists: impl FnMut(&[u8]) -> bool) {
        for (key, watchers) in &self.keys[db as usize] {
            if watchers.iter().any(|id| !self.broken.contains(id)) && exists(key) {
                self.newly_broken
                    .extend(watchers.iter().filter(|id| self.broken.insert(**id)));
            }
        }
    }
}

/// As on Redis, tracking goes by name, whatever the database.
#[derive(Default)]
pub(super) struct Trackers {
    clients: BTreeMap<ClientId, Tracking>,
    readers: BTreeMap<Box<[u8]>, Listeners>,
    pub bytes: usize,
}

impl Trackers {
    pub(super) fn is_empty(&self) -> bool {
        self.readers.is_empty()
    }

    pub(super) fn set(&mut self, client: ClientId, tracking: Option<Tracking>) {
        match tracking {
            Some(tracking) => drop(self.clients.insert(client, tracking)),
            None => drop(self.clients.remove(&client)),
        }
        if self.clients.is_empty() {
            *self = Self::default();
        }
    }

    pub(super) fn add(&mut self, client: ClientId, key: &[u8]) {
        if self.readers.entry(key.into()).or_default().insert(client) {
            self.bytes += limits::REGISTRATION_OVERHEAD + key.len();
        }
    }

    /// A key to invalidate early, while too many are tracked.
    pub(super) fn surplus(&self, most_bytes: usize) -> Option<Box<[u8]>> {
        self.readers
            .keys()
            .next()
            .filter(|_| self.bytes > most_bytes)
            .cloned()
    }

    /// Forgets the key's readers, and returns the connections to tell.
    pub(super) fn changed(&mut self, key: &[u8], by: Option<ClientId>) -> Vec<ClientId> {
        let readers = self.readers.remove(key).unwrap_or_default();
        self.bytes -= readers.len() * (limits::REGISTRATION_OVERHEAD + key.len());
        let told = readers.iter().filter_map(|&id| {
            let tracking = self.clients.get(&id)?;
            (!tracking.no_loop || by != Some(id)).then_some(tracking.redirect.unwrap_or(id))
        });
        told.collect()
    }

    /// Forgets every key, and returns the connections to tell.
    pub(super) fn flushing(&mut self) -> Vec<ClientId> {
        (self.readers, self.bytes) = Default::default();
        self.clients
            .iter()
            .map(|(id, tracking)| tracking.redirect.unwrap_or(*id))
            .collect()
    }
}
