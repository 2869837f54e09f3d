//! A copy of the table as it was at one moment, taken a little at a time while it keeps changing.
//!
//! A cursor walks each database. An entry ahead of the cursor is copied just before its first
//! change and then passed over, as is an entry that is new.

mod sliced;
mod walk;
mod whole;

use std::borrow::Cow;
use std::rc::Rc;

use super::effect::{Change, Effect};
use super::keyspace::{Id, Keyspace};
use super::{ClientId, Connection, DATABASES, Db, Entry, RosterChange, Table, Token};
use crate::version::Version;
use walk::Walk;

pub(super) struct Capture {
    walks: [Walk; DATABASES],
    scripts: Vec<(String, Rc<[u8]>)>,
    connections: Vec<(ClientId, Rc<Connection>)>,
    /// Whether it says who took each lease.
    has_origins: bool,
    last_token: Token,
    /// Entries copied out of turn.
    copied: Vec<u8>,
}

impl Capture {
    fn watching(&mut self, db: Db) -> Option<&mut Walk> {
        Some(&mut self.walks[db as usize]).filter(|walk| walk.is_watching())
    }
}

impl Table {
    /// Starts a copy of the stored state as it is now, in place of any copy under way.
    pub(crate) fn begin_capture(&mut self) {
        let (scripts, mut copied) = (self.scripts.iter(), Vec::new());
        if self.version > Version::FIRST {
            Effect::Version(self.version).encode(&mut copied);
        }
        for change in self.roster.outline() {
            Effect::Roster(Box::new(change)).encode(&mut copied);
        }
        let (has_origins, connections) = (self.roster.is_in_use(), self.roster.connections.iter());
        for past in self.activity.history.iter().rev().filter(|_| has_origins) {
            past.to_effect().encode(&mut copied);
        }
        self.capture = Some(Capture {
            connections: connections
                .map(|(id, connection)| (*id, connection.clone()))
                .collect(),
            has_origins,
            walks: std::array::from_fn(|db| Walk::new(db as Db, &self.keyspaces[db], self.version)),
            scripts: scripts
                .map(|(sha, body)| (sha.clone(), body.clone()))
                .collect(),
            last_token: self.last_token,
            copied,
        });
    }

    pub(crate) fn abandon_capture(&mut self) {
        self.capture = None;
    }

    /// Appends about `bytes` more of the copy to `out`, as whole effects for [`Table::replay`].
    /// Returns whether the copy is complete.
    pub(crate) fn continue_capture(&mut self, bytes: usize, out: &mut Vec<u8>) -> bool {
        let capture = self.capture.as_mut().expect("a capture was begun");
        out.append(&mut capture.copied);
        let enough = out.len().saturating_add(bytes);
        while let Some((sha, body)) = &capture.scripts.pop() {
            Effect::LoadScript { sha, body }.encode(out);
            if out.len() >= enough {
                return false;
            }
        }
        while let Some((id, connection)) = capture.connections.pop() {
            let open = RosterChange::Open(id, Box::new(Cow::Borrowed(&connection)));
            Effect::Roster(Box::new(open)).encode(out);
            if out.len() >= enough {
                return false;
            }
        }
        let origins = capture.has_origins.then_some(&self.origins);
        for (walk, keyspace) in capture.walks.iter_mut().zip(&self.keyspaces) {
            if !walk.advance((keyspace, origins), enough, out) {
                return false;
            }
        }
        Effect::LastToken(capture.last_token).encode(out);
        self.capture = None;
        true
    }

    pub(super) fn capture_before_change(&mut self, db: Db, id: Id, change: Change) {
        if let Some(capture) = &mut self.capture
            && let walk = &mut capture.walks[db as usize]
            && walk.is_watching()
        {
            let origins = capture.has_origins.then_some(&self.origins);
            let live = (&self.keyspaces[db as usize], origins);
            walk.before_change(id, change, live, &mut capture.copied);
        }
    }

    /// `renamed` is the id that the entry had under its old name.
    pub(super) fn capture_added(&mut self, db: Db, id: Id, renamed: Option<Id>) {
        if let Some(walk) = self.capture.as_mut().and_then(|it| it.watching(db)) {
            walk.added(id, renamed);
        }
    }

    /// Gives a deleted entry back, unless the copy still needs it.
    pub(super) fn capture_retired(&mut self, db: Db, id: Id, entry: Entry) -> Option<Entry> {
        match self.capture.as_mut().and_then(|it| it.watching(db)) {
            Some(walk) => walk.retire(id, entry),
            None => Some(entry),
        }
    }

    /// The same for a flushed database.
    pub(super) fn capture_flushed(&mut self, db: Db, keyspace: Keyspace) -> Option<Keyspace> {
        if let Some(capture) = &mut self.capture
            && let has_origins = capture.has_origins
            && let Some(walk) = capture.watching(db)
        {
            walk.keep_flushed(keyspace, has_origins.then(|| self.origins.clone()));
            return None;
        }
        Some(keyspace)
    }
}
