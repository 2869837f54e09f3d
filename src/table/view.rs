//! Reading and writing keys on behalf of one client, at one instant.

use smallvec::SmallVec;

use super::activity::kept_text;
use super::batch::Extent;
use super::effect::{Change, Effect, Grant};
use super::history::HISTORY_LEASES;
use super::keyspace::{Id, Keyspace};
use super::lease::Holder;
use super::{
    Class, Db, Ending, Entry, Kind, MaxHold, OriginId, PastLease, SessionLease, Table, Token, Value,
};
use crate::clock::{Now, Time};

pub(crate) struct View<'a> {
    pub table: &'a mut Table,
    pub db: Db,
    pub now: Now,
    pub origin: OriginId,
    /// How many lookups have found a live key.
    pub keys_found: usize,
}

impl View<'_> {
    pub(super) fn keyspace(&self) -> &Keyspace {
        &self.table.keyspaces[self.db as usize]
    }

    /// Every lookup compares the deadline and the session's, and ends what is due. Of a hash's
    /// fields it ends one, which tells its watchers. Whoever reads fields must first call
    /// [`Self::expire_fields`].
    pub(super) fn find(&mut self, key: &[u8]) -> Option<Id> {
        let id = self.keyspace().find(key)?;
        let entry = self.keyspace().get(id);
        if entry.due <= self.now.time() {
            self.expire(id, entry.hash().map_or(usize::MAX, |_| 1));
            self.keyspace().find(key)?;
        }
        if self.keyspace().ties.has_orphans(self.now.time()) && self.end_orphans(id, usize::MAX) > 0
        {
            self.keyspace().find(key)?;
        }
        self.keys_found += 1;
        Some(id)
    }

    pub(crate) fn get(&mut self, key: &[u8]) -> Option<&Entry> {
        let id = self.find(key)?;
        Some(self.keyspace().get(id))
    }

    /// The entry of a key that [`Self::get`] has looked up at this instant.
    pub(crate) fn peek(&self, key: &[u8]) -> Option<&Entry> {
        let entry = self.keyspace().get(self.keyspace().find(key)?);
        assert!(
            entry.hash().map_or(entry.due, |_| entry.ends()) > self.now.time(),
            "a key was read before its deadline was checked"
        );
        Some(entry)
    }

    /// Removes all the fields that have ended from a hash that has been looked up.
    pub(crate) fn expire_fields(&mut self, key: &[u8]) {
        let id = self.keyspace().find(key).expect("it has been looked up");
        if self.keyspace().get(id).due <= self.now.time() {
            self.expire(id, usize::MAX);
        }
    }

    /// Live entries from a cursor on, each with the cursor that follows it. One that has ended
    /// comes as `None`, so that a caller can bound its work.
    pub(crate) fn scan(&self, cursor: usize) -> impl Iterator<Item = (usize, Option<&Entry>)> {
        let (now, keyspace) = (self.now.time(), self.keyspace());
        let entries = keyspace.entries_from(cursor);
        entries.map(move |(id, it)| (id as usize + 1, keyspace.is_live(id, now).then_some(it)))
    }

    pub(crate) fn key_count(&self) -> usize {
        let (now, keyspace) = (self.now.time(), self.keyspace());
        keyspace.counts().0 - keyspace.census.ended_by(now) - keyspace.count_orphaned(now)
    }

    /// Makes the key this string. Setting the same value again keeps the token.
    pub(crate) fn put(&mut self, key: &[u8], value: &[u8], deadline: Time) {
        let id = self.find(key);
        let entry = id.map(|id| self.keyspace().get(id));
        let renewed = entry.filter(|entry| entry.string() == Some(value));
        let max_hold = renewed.and_then(|entry| entry.max_hold(entry.token()));
        let grant = match renewed {
            Some(entry) => Grant {
                renewed: self.now.time(),
                deadline,
                ..entry.grant()
            },
            None => {
                self.tell_displaced(key, id);
                self.new_grant(deadline)
            }
        };
        let written = self.write(key, id, Change::Put(value, grant));
        self.write_cap(key, written, grant.token, max_hold);
        if id.is_none() {
            self.count_new_key(key);
        }
    }

    /// Changes one member of a collection of this kind, which is created if it is absent.
    pub(crate) fn edit(&mut self, key: &[u8], kind: Kind, change: Change) {
        self.edit_each(key, kind, [change], |_, change| Some(change));
    }

    /// As [`Self::edit`], with the change that `decide` makes of each item, if any. It sees the
    /// collection as the earlier items left it. The key is looked up once, however long it is.
    /// Returns how many changes there were.
    pub(crate) fn edit_each<'c, T>(
        &mut self,
        key: &[u8],
        kind: Kind,
        items: impl IntoIterator<Item = T>,
        mut decide: impl FnMut(Option<&Value>, T) -> Option<Change<'c>>,
    ) -> usize {
        let (mut id, mut count, mut last) = (self.find(key), 0, None);
        for item in items {
            let value = id.and_then(|id| self.keyspace().get(id).value());
            let Some(change) = decide(value, item) else {
                continue;
            };
            if id.is_none() {
                let grant = self.new_grant(Time::NEVER);
                self.count_new_key(key);
                id = self.write(key, None, Change::Create(kind, grant));
            }
            self.write_quietly(key, id, change, None);
            (count, last) = (count + 1, Some(change));
        }
        if let Some(change) = last {
            self.stir(key, id, change);
        }
        count
    }

    /// An emptied collection must vanish.
    pub(crate) fn delete_if_empty(&mut self, key: &[u8]) {
        if self.get(key).is_some_and(Entry::is_empty_collection) {
            self.delete(key);
        }
    }

    /// Releases every lease on the key. Returns whether it existed.
    pub(crate) fn delete(&mut self, key: &[u8]) -> bool {
        let existed = self.delete_unannounced(key);
        if existed {
            self.announce(key, Class::GENERIC, "del");
        }
        existed
    }

    /// As [`Self::delete`], for a key that is about to be replaced.
    pub(crate) fn delete_unannounced(&mut self, key: &[u8]) -> bool {
        let id = self.find(key);
        id.inspect(|id| self.end_key(key, *id, &Ending::Released))
            .is_some()
    }

    /// The key must exist.
    pub(crate) fn set_deadline(&mut self, key: &[u8], deadline: Time) {
        let (id, at) = (self.find(key), self.now.time());
        self.write(key, id, Change::Deadline { deadline, at });
    }

    /// `from` must exist, and differ from `to`.
    pub(crate) fn rename(&mut self, from: &[u8], to: &[u8]) {
        // First, since `to` may be its session.
        let id = self.find(from);
        self.delete_unannounced(to);
        self.tell_displaced(from, id);
        let token = self.table.draw_token();
        let id = self.write(from, id, Change::Rename(to, token));
        self.stir(from, None, Change::Delete);
        self.stir(to, id, Change::Rename(to, token));
        self.announce(to, Class::NEW, "new");
    }

    pub(crate) fn flush(&mut self, db: Db) {
        let Table {
            keyspaces,
            events,
            activity,
            ..
        } = &mut *self.table;
        let keyspace = &keyspaces[db as usize];
        activity.releases += keyspace.holders as u64;
        if events.interest.leases {
            for (_, entry) in keyspace.entries_from(0) {
                let mut released = |token| events.lease(db, entry.key(), "released", token);
                match entry.leases() {
                    Some(leases) => leases.holders().for_each(|held| released(held.grant.token)),
                    None => released(entry.token()),
                }
            }
        }
        if keyspace.counts().0 > 0 {
            let leases = keyspace.holders as u64;
            let by = self.table.origins.get(self.origin);
            self.remember(PastLease::flush(db, by, leases, self.now.time()));
            self.table.write_lasting(Effect::Flush(db));
            self.table.queues.flushed(db);
        }
    }

    /// Queues a keyspace notification.
    pub(crate) fn announce(&mut self, key: &[u8], class: Class, name: &'static str) {
        self.table.events.keyspace(self.db, key, class, name);
    }

    /// Counts an attempt that found the name taken and did not wait.
    pub(crate) fn count_refusal(&mut self, key: &[u8]) {
        let now = self.now.time();
        self.table.note_refusal(self.db, key, now, now);
        self.table.activity.found_taken(self.db, key, now);
    }

    pub(super) fn count_new_key(&mut self, key: &[u8]) {
        self.table.activity.count_grant(key);
        self.announce(key, Class::NEW, "new");
    }

    pub(super) fn new_grant(&mut self, deadline: Time) -> Grant {
        Grant {
            token: self.table.draw_token(),
            granted: self.now.time(),
            renewed: self.now.time(),
            deadline,
        }
    }

    /// Applies a change to the key at `id`, records it, and tells whoever waits on the key.
    pub(super) fn write(&mut self, key: &[u8], id: Option<Id>, change: Change) -> Option<Id> {
        let session = self.keyspace().tie_to_restate(id, change);
        self.write_tied(key, id, change, session.as_ref())
    }

    /// The same for a change that grants a lease, which is tied to `session` if there is one.
    pub(super) fn write_tied(
        &mut self,
        key: &[u8],
        id: Option<Id>,
        change: Change,
        session: Option<&SessionLease>,
    ) -> Option<Id> {
        let id = self.write_quietly(key, id, change, session);
        self.stir(key, id, change);
        id
    }

    /// It follows the change that made or renewed the lease, which has told whoever waits.
    pub(super) fn write_cap(
        &mut self,
        key: &[u8],
        id: Option<Id>,
        token: Token,
        cap: Option<MaxHold>,
    ) {
        if let Some(cap) = cap {
            self.write_quietly(key, id, Change::MaxHold(token, cap), None);
        }
    }

    fn write_quietly(
        &mut self,
        key: &[u8],
        id: Option<Id>,
        change: Change,
        session: Option<&SessionLease>,
    ) -> Option<Id> {
        let db = self.db;
        let before = id.map(|id| Extent::of(id, self.keyspace()));
        let applied = self.table.apply_change(db, key, id, change, self.origin);
        let id = applied.expect("a command checks a key before it changes it");
        let tied = id.zip(session);
        let tie = tied.map(|(id, session)| self.apply_tie((key, id), change, session));
        let after = id.map(|id| Extent::of(id, self.keyspace()));
        let table = &mut *self.table;
        if table.roster.is_in_use() && change.token().is_some() {
            table.batch.attribute_to(table.origins.peek(self.origin));
        }
        (table.batch).record_change((db, key), change, [before, after], table.version);
        if let Some(tie) = tie {
            (table.batch).record_change((db, key), tie, [after, after], table.version);
        }
        id
    }

    fn stir(&mut self, key: &[u8], id: Option<Id>, change: Change) {
        self.table.events.changed(self.db, key);
        if self.table.queues.len() > 0 {
            let entry = id.map(|id| self.table.keyspaces[self.db as usize].get(id));
            self.table.queues.changed(self.db, key, change, entry);
        }
    }

    /// Ends the entry if all of it is due, and otherwise up to `most` of its holders or fields
    /// that are. Returns how many ended.
    pub(super) fn expire(&mut self, id: Id, most: usize) -> usize {
        let now = self.now.time();
        let key = SmallVec::<[u8; 64]>::from_slice(self.keyspace().get(id).key());
        self.table.events.expiring(&key);
        let entry = self.keyspace().get(id);
        if entry.ends() <= now {
            let (holders, was_emptied) = (entry.holder_count(), entry.deadline() > now);
            self.end_key(&key, id, &Ending::Expired);
            if was_emptied {
                self.announce(&key, Class::HASH, "hexpired");
                self.announce(&key, Class::GENERIC, "del");
            } else {
                self.announce(&key, Class::EXPIRED, "expired");
            }
            return holders;
        }
        if let Some(hash) = entry.hash() {
            let due = hash.by_deadline().take(hash.ended_by(now).min(most));
            let due = Vec::from_iter(due.map(<[u8]>::to_vec));
            for field in &due {
                self.write_quietly(&key, Some(id), Change::Remove(field), None);
            }
            self.stir(&key, Some(id), Change::Remove(&due[0]));
            self.announce(&key, Class::HASH, "hexpired");
            return due.len();
        }
        let leases = entry.leases().expect("no other type ends in parts");
        let has_old_receipts = leases.receipts.due() <= now;
        let due = leases
            .by_deadline()
            .take_while(|held| held.grant.deadline <= now);
        let due = Vec::from_iter(due.take(most).map(|holder| holder.grant.token));
        self.end_holders(&key, id, &due, &Ending::Expired);
        if has_old_receipts {
            self.write(&key, Some(id), Change::DropReceipts(now));
        }
        due.len()
    }

    pub(super) fn end_key(&mut self, key: &[u8], id: Id, ending: &Ending) {
        let entry = self.keyspace().get(id);
        if let Some(leases) = entry.leases() {
            let tokens = SmallVec::<[_; 4]>::from_iter(leases.holders().map(|it| it.grant.token));
            self.note_ends(key, id, &tokens, ending);
        } else {
            let owner = entry.string().filter(|_| ending.is_remembered());
            let (owner, grant, origin) = (owner.map(kept_text), entry.grant(), entry.origin);
            self.note_end(key, owner.as_deref(), grant, origin, ending);
            let ties = &mut self.table.keyspaces[self.db as usize].ties;
            if !ties.is_empty() && *ending == Ending::Released {
                ties.note_release(key, grant.token);
            }
        }
        self.write(key, Some(id), Change::Delete);
    }

    /// Ends one lease on a key of type `lease`. The key stays, even if that was its last.
    pub(super) fn end_holder(&mut self, key: &[u8], id: Id, holder: &Holder, ending: &Ending) {
        self.end_holders(key, id, &[holder.grant.token], ending);
    }

    pub(super) fn end_holders(&mut self, key: &[u8], id: Id, tokens: &[Token], ending: &Ending) {
        self.note_ends(key, id, tokens, ending);
        for token in tokens {
            self.write(key, Some(id), Change::Unhold(*token));
        }
    }

    /// Of a crowd, the history gets only as many as it keeps.
    fn note_ends(&mut self, key: &[u8], id: Id, tokens: &[Token], ending: &Ending) {
        for (index, token) in tokens.iter().enumerate() {
            let leases = self.keyspace().get(id).leases();
            let holder = leases.and_then(|leases| leases.by_token(*token));
            let holder = holder.expect("it has yet to be removed");
            let (grant, origin) = (holder.grant, holder.origin);
            if tokens.len() - index > HISTORY_LEASES {
                self.count_end(key, grant, ending);
            } else {
                let owner = holder.owner.clone();
                self.note_end(key, Some(&owner), grant, origin, ending);
            }
        }
    }

    /// Returns when the lease ended.
    fn count_end(&mut self, key: &[u8], grant: Grant, ending: &Ending) -> Time {
        let ended = self.now.time().min(grant.deadline);
        let table = &mut *self.table;
        table.events.lease(self.db, key, ending.name(), grant.token);
        table
            .activity
            .count_end(key, ending, ended.since(grant.granted));
        ended
    }

    fn note_end(
        &mut self,
        key: &[u8],
        owner: Option<&[u8]>,
        grant: Grant,
        origin: OriginId,
        ending: &Ending,
    ) {
        let ended = self.count_end(key, grant, ending);
        if ending.is_remembered() {
            self.remember(PastLease {
                db: self.db,
                name: kept_text(key),
                owner: owner.map(kept_text),
                token: grant.token,
                origin: self.table.origins.get(origin),
                granted: grant.granted,
                ended,
                ending: ending.clone(),
            });
        }
    }

    fn remember(&mut self, past: PastLease) {
        if self.table.roster.is_in_use() {
            self.table.batch.record(&past.to_effect());
        }
        self.table.activity.history.remember(past);
    }
}
