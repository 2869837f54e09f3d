//! A hash, a set or a sorted set with many members, copied a slice at a time.
//!
//! Its members are treated as a database's keys are: one ahead of the cursor is copied just before
//! its first change, and then passed over.

use std::iter::once;

use super::whole::describe_field;
use crate::table::effect::{Change, Effect, Grant, KeyWriter};
use crate::table::members::position;
use crate::table::provenance::StoredOrigin;
use crate::table::work::count_step;
use crate::table::{Db, Entry, Members, Origin, Value};
use crate::version::Version;

/// What passing over a member or a key counts as, in bytes of output.
pub(super) const PASSING_BYTES: usize = 32;

pub(super) struct Sliced {
    db: Db,
    /// The key and its grant as they were. Either may change.
    key: Box<[u8]>,
    grant: Grant,
    version: Version,
    /// Who took it, where the copy says so.
    origin: Option<Option<Origin>>,
    cursor: u64,
    passed_over: Members<()>,
    /// Members copied out of turn, as effects that follow one that names the key.
    copied: Vec<u8>,
}

impl Sliced {
    pub(super) fn suits(entry: &Entry) -> bool {
        match entry.value() {
            Some(Value::Hash(hash)) => matches!(hash.fields(), Members::Many(_)),
            Some(Value::Set(members)) => matches!(members, Members::Many(_)),
            Some(Value::Sorted(members)) => matches!(members.scores(), Members::Many(_)),
            _ => false,
        }
    }

    pub(super) fn new(
        db: Db,
        entry: &Entry,
        version: Version,
        origin: Option<Option<Origin>>,
    ) -> Self {
        Self {
            db,
            key: entry.key().into(),
            grant: entry.grant(),
            version,
            origin,
            cursor: 0,
            passed_over: Members::default(),
            copied: Vec::new(),
        }
    }

    pub(super) fn before_change(&mut self, entry: &Entry, change: Change) {
        let (Change::SetField { field: name, .. }
        | Change::FieldDeadline(name, _)
        | Change::AddMember(name)
        | Change::SetScore(name, _)
        | Change::Remove(name)) = change
        else {
            return;
        };
        if position(name) < self.cursor || self.passed_over.insert(name, ()).is_some() {
            return;
        }
        let mut key = KeyWriter::new(self.db, &self.key, self.version).already_named();
        let write = |old| key.write(old, &mut self.copied);
        match entry.value() {
            Some(Value::Hash(hash)) => (hash.get(name).into_iter())
                .flat_map(|value| describe_field(hash, name, value))
                .for_each(write),
            Some(Value::Set(members)) => (members.get(name).into_iter())
                .map(|()| Change::AddMember(name))
                .for_each(write),
            Some(Value::Sorted(members)) => (members.score(name).into_iter())
                .map(|score| Change::SetScore(name, score))
                .for_each(write),
            _ => {}
        }
    }

    /// Appends the next slice, until `out` is about `enough` long. Returns whether it was the last.
    pub(super) fn advance(&mut self, entry: &Entry, enough: usize, out: &mut Vec<u8>) -> bool {
        let mut key = KeyWriter::new(self.db, &self.key, self.version);
        if self.cursor == 0 {
            if let Some(origin) = &self.origin {
                Effect::By(StoredOrigin::of(origin.as_ref())).encode(out);
            }
            key.write(Change::Create(entry.kind(), self.grant), out);
        } else {
            // This changes nothing, and names the key for a slice that may begin a chunk.
            let (deadline, at) = (self.grant.deadline, self.grant.renewed);
            key.write(Change::Deadline { deadline, at }, out);
        }
        out.append(&mut self.copied);
        // However long the name is, most of a slice is members.
        let mut enough = enough.max(out.len() + 2 * self.key.len());
        let mut visit = |name: &[u8], changes: &mut dyn Iterator<Item = Change>| {
            count_step();
            match self.passed_over.remove(name) {
                Some(()) => enough = enough.saturating_sub(PASSING_BYTES),
                None => changes.for_each(|change| key.write(change, out)),
            }
            out.len() >= enough
        };
        self.cursor = match entry.value() {
            Some(Value::Hash(hash)) => hash.fields().scan(self.cursor, |field, value| {
                visit(field, &mut describe_field(hash, field, value))
            }),
            Some(Value::Set(members)) => members.scan(self.cursor, |name, ()| {
                visit(name, &mut once(Change::AddMember(name)))
            }),
            Some(Value::Sorted(members)) => members.scores().scan(self.cursor, |name, score| {
                visit(name, &mut once(Change::SetScore(name, *score)))
            }),
            _ => unreachable!("an entry keeps its type"),
        };
        self.cursor == 0
    }
}
