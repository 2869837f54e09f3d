//! The waiters of each session, so that its end wakes them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{DATABASES, Db, Entry, SessionLease, WaiterId};
use crate::clock::Time;

struct Waits {
    session: SessionLease,
    ends: Time,
    waiters: BTreeSet<WaiterId>,
}

#[derive(Default)]
pub(super) struct SessionWaits {
    /// A name carries one token at a time, and its waiters leave when that changes.
    by_name: [BTreeMap<Arc<[u8]>, Waits>; DATABASES],
    pub alarms: BTreeSet<(Time, Db, Arc<[u8]>)>,
}

impl SessionWaits {
    /// The session must be live, until `ends`.
    pub(super) fn add(&mut self, db: Db, session: SessionLease, ends: Time, id: WaiterId) {
        self.alarms.insert((ends, db, session.name.clone()));
        let waits = self.by_name[db as usize].entry(session.name.clone());
        let waits = waits.or_insert(Waits {
            session,
            ends,
            waiters: BTreeSet::new(),
        });
        waits.waiters.insert(id);
    }

    pub(super) fn remove(&mut self, db: Db, name: &[u8], id: WaiterId) {
        if let Some(waits) = self.by_name[db as usize].get_mut(name)
            && waits.waiters.remove(&id)
            && waits.waiters.is_empty()
        {
            self.take(db, name);
        }
    }

    fn take(&mut self, db: Db, name: &[u8]) -> Option<Waits> {
        let (name, waits) = self.by_name[db as usize].remove_entry(name)?;
        self.alarms.remove(&(waits.ends, db, name));
        Some(waits)
    }

    /// Takes note of a change to a key, which has left it as `entry`.
    #[inline]
    pub(super) fn changed(
        &mut self,
        (db, name): (Db, &[u8]),
        entry: Option<&Entry>,
        woken: &mut BTreeSet<WaiterId>,
    ) {
        let Some(mut waits) = self.take(db, name) else {
            return;
        };
        let token = waits.session.token;
        let Some(entry) = entry.filter(|entry| entry.token() == token) else {
            return woken.extend(waits.waiters);
        };
        let name = waits.session.name.clone();
        waits.ends = entry.due;
        self.alarms.insert((waits.ends, db, name.clone()));
        self.by_name[db as usize].insert(name, waits);
    }

    pub(super) fn flushed(&mut self, db: Db, woken: &mut BTreeSet<WaiterId>) {
        let sessions = std::mem::take(&mut self.by_name[db as usize]);
        woken.extend(sessions.into_values().flat_map(|waits| waits.waiters));
        self.alarms.retain(|(_, other, _)| *other != db);
    }
}
