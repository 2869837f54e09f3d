//! A copy of the table as it was at one moment, taken a little at a time while it keeps changing.
//!
//! A cursor walks each database. An entry ahead of the cursor is copied just before its first
//! change and then passed over, as is an entry that is new.

use std::borrow::Cow;
use std::rc::Rc;

use ahash::HashSet;

use super::effect::{Change, Effect, End, Grant, KeyWriter};
use super::keyspace::Id;
use super::origin::Origins;
use super::provenance::StoredOrigin;
use super::receipts::Receipt;
use super::{Claim, ClientId, Connection, DATABASES, Db, Entry, RosterChange, Table, Token, Value};
use crate::clock::Time;
use crate::version::Version;

pub(super) struct Capture {
    walks: [Walk; DATABASES],
    scripts: Vec<(String, Rc<[u8]>)>,
    connections: Vec<(ClientId, Rc<Connection>)>,
    /// Whether it says who took each lease.
    has_origins: bool,
    version: Version,
    last_token: Token,
    /// Entries copied out of turn.
    copied: Vec<u8>,
}

struct Walk {
    next: usize,
    end: usize,
    passed_over: HashSet<Id>,
}

impl Walk {
    /// Returns whether the cursor would still have copied this id.
    fn pass_over(&mut self, id: Id) -> bool {
        (self.next..self.end).contains(&(id as usize)) && self.passed_over.insert(id)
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
        for past in self.activity.history().rev().filter(|_| has_origins) {
            past.to_effect().encode(&mut copied);
        }
        self.capture = Some(Capture {
            connections: connections
                .map(|(id, connection)| (*id, connection.clone()))
                .collect(),
            has_origins,
            version: self.version,
            walks: self.keyspaces.each_ref().map(|keyspace| Walk {
                next: 0,
                end: keyspace.id_bound(),
                passed_over: HashSet::default(),
            }),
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
    /// One key is never split. Returns whether the copy is complete.
    pub(crate) fn continue_capture(&mut self, bytes: usize, out: &mut Vec<u8>) -> bool {
        let capture = self.capture.as_mut().expect("a capture was begun");
        out.append(&mut capture.copied);
        let mut enough = out.len().saturating_add(bytes);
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
        for (db, walk) in capture.walks.iter_mut().enumerate() {
            for (id, entry) in self.keyspaces[db].entries_from(walk.next) {
                if id as usize >= walk.end {
                    break;
                }
                walk.next = id as usize + 1;
                if walk.passed_over.remove(&id) {
                    // Passing over is work too, and must not go on without bound.
                    enough = enough.saturating_sub(32);
                } else {
                    describe(db as Db, entry, capture.version, origins, out);
                }
                if out.len() >= enough {
                    return false;
                }
            }
            walk.end = 0;
        }
        Effect::LastToken(capture.last_token).encode(out);
        self.capture = None;
        true
    }

    pub(super) fn capture_before_change(&mut self, db: Db, id: Id) {
        if let Some(capture) = &mut self.capture
            && capture.walks[db as usize].pass_over(id)
        {
            let origins = capture.has_origins.then_some(&self.origins);
            describe(
                db,
                self.keyspaces[db as usize].get(id),
                capture.version,
                origins,
                &mut capture.copied,
            );
        }
    }

    pub(super) fn capture_skips(&mut self, db: Db, id: Id) {
        if let Some(capture) = &mut self.capture {
            capture.walks[db as usize].pass_over(id);
        }
    }

    /// Copies what is left of a database that is about to be flushed.
    pub(super) fn capture_database(&mut self, db: Db) {
        if let Some(capture) = &mut self.capture {
            let origins = capture.has_origins.then_some(&self.origins);
            let walk = &mut capture.walks[db as usize];
            for (id, entry) in self.keyspaces[db as usize].entries_from(walk.next) {
                if walk.pass_over(id) {
                    describe(db, entry, capture.version, origins, &mut capture.copied);
                }
            }
            walk.end = 0;
        }
    }
}

/// Writes the effects that build this entry from nothing.
fn describe(db: Db, entry: &Entry, version: Version, origins: Option<&Origins>, out: &mut Vec<u8>) {
    let mut key = KeyWriter::new(db, entry.key(), version);
    let mut said = None;
    let mut attribute_to = |id, out: &mut Vec<u8>| {
        if let Some(origins) = origins.filter(|_| said.replace(id) != Some(id)) {
            Effect::By(StoredOrigin::of(origins.peek(id))).encode(out);
        }
    };
    attribute_to(entry.origin, out);
    let mut write = |change: Change| key.write(change, out);
    match entry.string() {
        Some(value) => write(Change::Put(value, entry.grant())),
        None => write(Change::Create(entry.kind(), entry.grant())),
    }
    match entry.value() {
        None | Some(Value::String(_)) => {}
        Some(Value::Hash(fields)) => {
            let fields = fields.iter();
            fields.for_each(|(field, value)| write(Change::SetField { field, value }));
        }
        Some(Value::List(items)) => {
            items
                .iter()
                .for_each(|item| write(Change::Push(End::Back, item)));
        }
        Some(Value::Set(members)) => {
            members
                .iter()
                .for_each(|(name, ())| write(Change::AddMember(name)));
        }
        Some(Value::Sorted(members)) => {
            let members = members.iter_from(0);
            members.for_each(|(name, score)| write(Change::SetScore(name, score)));
        }
        Some(Value::Leases(leases)) => {
            if let Some(stock) = leases.stock {
                write(Change::Stock(stock));
            }
            for (receipt, is_current) in leases.receipts.iter() {
                write(Change::Receipt(
                    &receipt.owner,
                    receipt.token,
                    receipt.until,
                ));
                if !is_current {
                    superseding(receipt).into_iter().for_each(&mut write);
                }
            }
            for holder in leases.holders() {
                attribute_to(holder.origin, out);
                let change = Change::Hold(&holder.owner, holder.claim, holder.grant);
                key.write(change, out);
            }
        }
    }
}

/// A reservation that comes and goes, which is what supersedes a receipt. Every release reads
/// these two effects that way, so a snapshot needs no effect of its own for it.
fn superseding(receipt: &Receipt) -> [Change<'_>; 2] {
    let claim = Claim::Counted {
        units: 0,
        limit: None,
    };
    let grant = Grant {
        token: receipt.token,
        granted: Time(0),
        renewed: Time(0),
        deadline: receipt.until,
    };
    [
        Change::Hold(&receipt.owner, claim, grant),
        Change::Unhold(receipt.token),
    ]
}
