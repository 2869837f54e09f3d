//! The copying of one database.

use std::collections::BTreeMap;
use std::mem::take;

use ahash::HashSet;

use super::sliced::{PASSING_BYTES, Sliced};
use super::whole::describe;
use crate::table::disposal::{SMALL_BYTES, dispose};
use crate::table::effect::{Effect, KeyWriter};
use crate::table::keyspace::{Id, Keyspace};
use crate::table::origin::Origins;
use crate::table::provenance::StoredOrigin;
use crate::table::{Change, Db, Entry, Kind, Origin};
use crate::version::Version;

/// A database, and the clients that took its leases if the copy says who they are.
pub(super) type Source<'a> = (&'a Keyspace, Option<&'a Origins>);

pub(super) struct Walk {
    db: Db,
    version: Version,
    next: usize,
    end: usize,
    passed_over: HashSet<Id>,
    /// Entries that are partly copied.
    sliced: BTreeMap<Id, Sliced>,
    /// The same, but deleted since.
    retired: Vec<(Sliced, Entry)>,
    /// A large entry that is about to be deleted, and who took it where the copy says so.
    leaving: Option<(Id, Option<Option<Origin>>)>,
    /// Such entries are kept and copied in turn, since one command may delete very many.
    left: Vec<(Entry, Option<Option<Origin>>)>,
    /// The database as it was when it was flushed. The walk goes on in this.
    flushed: Option<Box<(Keyspace, Option<Origins>)>>,
}

impl Walk {
    pub(super) fn new(db: Db, keyspace: &Keyspace, version: Version) -> Self {
        Self {
            db,
            version,
            next: 0,
            end: keyspace.id_bound(),
            passed_over: HashSet::default(),
            sliced: BTreeMap::new(),
            retired: Vec::new(),
            leaving: None,
            left: Vec::new(),
            flushed: None,
        }
    }

    /// Whether changes to the table's database matter to it.
    pub(super) fn is_watching(&self) -> bool {
        self.flushed.is_none() && (self.next < self.end || !self.sliced.is_empty())
    }

    /// Returns whether the cursor would still have copied this id.
    fn pass_over(&mut self, id: Id) -> bool {
        (self.next..self.end).contains(&(id as usize)) && self.passed_over.insert(id)
    }

    fn copy(&mut self, id: Id, (keyspace, origins): Source, out: &mut Vec<u8>) {
        let entry = keyspace.get(id);
        if Sliced::suits(entry) {
            let origin = origins.map(|origins| origins.get(entry.origin));
            self.sliced
                .insert(id, Sliced::new(self.db, entry, self.version, origin));
        } else {
            describe(self.db, entry, self.version, origins, out);
            let mut key = KeyWriter::new(self.db, entry.key(), self.version).already_named();
            for (lease, anchor) in keyspace.ties.on(id) {
                let session = &anchor.session;
                key.write(Change::Tie(lease, &session.name, session.token), out);
            }
        }
    }

    /// Appends effects until `out` is about `enough` long. Returns whether the walk is over.
    pub(super) fn advance(&mut self, live: Source, enough: usize, out: &mut Vec<u8>) -> bool {
        let has_kept = !self.retired.is_empty() || !self.left.is_empty();
        if self.next >= self.end && self.sliced.is_empty() && !has_kept {
            return true;
        }
        let flushed = self.flushed.take();
        let source = flushed.as_ref().map_or(live, |it| (&it.0, it.1.as_ref()));
        let is_over = self.advance_in(source, enough, out);
        self.flushed = flushed;
        is_over
    }

    fn advance_in(&mut self, source: Source, mut enough: usize, out: &mut Vec<u8>) -> bool {
        let mut entries = source.0.entries_from(self.next);
        while out.len() < enough {
            if let Some((sliced, entry)) = self.retired.last_mut() {
                if !sliced.advance(entry, enough, out) {
                    return false;
                }
                dispose(self.retired.pop());
            } else if let Some((entry, origin)) = self.left.pop() {
                if let Some(origin) = origin {
                    Effect::By(StoredOrigin::of(origin.as_ref())).encode(out);
                }
                describe(self.db, &entry, self.version, None, out);
                dispose(entry);
            } else if let Some(mut first) = self.sliced.first_entry() {
                let entry = source.0.get(*first.key());
                if !first.get_mut().advance(entry, enough, out) {
                    return false;
                }
                first.remove();
            } else if let Some((id, _)) = entries.next().filter(|it| (it.0 as usize) < self.end) {
                self.next = id as usize + 1;
                if self.passed_over.remove(&id) {
                    // Passing over is work too, and must not go on without bound.
                    enough = enough.saturating_sub(PASSING_BYTES);
                } else {
                    self.copy(id, source, out);
                }
            } else {
                self.next = self.end;
                return true;
            }
        }
        false
    }

    pub(super) fn before_change(
        &mut self,
        id: Id,
        change: Change,
        live: Source,
        out: &mut Vec<u8>,
    ) {
        if self.pass_over(id) {
            let entry = live.0.get(id);
            let is_large = entry.footprint() > SMALL_BYTES && entry.kind() != Kind::Leases;
            let is_leaving = matches!(change, Change::Delete | Change::Put(..));
            // Its tie goes when it does, and so cannot be copied later.
            let is_tied = live.0.ties.on(id).next().is_some();
            if is_leaving && is_large && !is_tied && !Sliced::suits(entry) {
                self.leaving = Some((id, live.1.map(|origins| origins.get(entry.origin))));
            } else {
                self.copy(id, live, out);
            }
        }
        if let Some(sliced) = self.sliced.get_mut(&id) {
            sliced.before_change(live.0.get(id), change);
        }
    }

    /// `renamed` is the id that the entry had under its old name.
    pub(super) fn added(&mut self, id: Id, renamed: Option<Id>) {
        self.pass_over(id);
        if let Some(sliced) = renamed.and_then(|old| self.sliced.remove(&old)) {
            self.sliced.insert(id, sliced);
        }
    }

    /// Gives the entry back unless it is still needed.
    pub(super) fn retire(&mut self, id: Id, entry: Entry) -> Option<Entry> {
        if let Some((_, origin)) = self.leaving.take_if(|(leaving, _)| *leaving == id) {
            self.left.push((entry, origin));
            return None;
        }
        let Some(sliced) = self.sliced.remove(&id) else {
            return Some(entry);
        };
        self.retired.push((sliced, entry));
        None
    }

    pub(super) fn keep_flushed(&mut self, keyspace: Keyspace, origins: Option<Origins>) {
        self.flushed = Some(Box::new((keyspace, origins)));
    }
}

impl Drop for Walk {
    fn drop(&mut self) {
        if self.flushed.is_some() || !self.retired.is_empty() || !self.left.is_empty() {
            let (retired, left) = (take(&mut self.retired), take(&mut self.left));
            dispose((self.flushed.take(), retired, left));
        }
    }
}
