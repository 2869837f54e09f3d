//! The effects of one turn, and how far into the future they matter.

use std::cell::Cell;

use super::compaction::compact;
use super::effect::{Change, Effect};
use super::keyspace::{Id, Keyspace};
use super::provenance::StoredOrigin;
use super::{Db, Origin, Token};
use crate::clock::Time;
use crate::limits;
use crate::version::Version;

/// Capacity that an idle batch may keep.
const KEPT_BYTES: usize = 256 * 1024;
/// What each request may add before the batch is worth compacting. A usual lock's effects fit.
const BYTES_PER_REQUEST: usize = 512;

#[derive(Default)]
pub(crate) struct Batch {
    effects: Vec<u8>,
    discarding: bool,
    latest_end: Time,
    /// The first token drawn in this batch.
    first_token: Option<Token>,
    /// Keys written in this batch that have no deadline yet. A script may still give them one.
    open_ended: usize,
    /// The client that the last [`Effect::By`] named.
    origin: Option<Origin>,
    /// The entry whose key was the last to be named.
    named: Option<(Db, Id)>,
    /// The length that the last compaction left, or zero.
    compacted: usize,
    /// What the requests since then may add.
    allowance: usize,
    /// The length when the running request began.
    before_request: usize,
    writes: u64,
    has_shown_time_left: Cell<bool>,
}

/// What the batch needs to know of a key before or after an effect.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    id: Id,
    token: Token,
    ends: Time,
}

impl Extent {
    pub(super) fn of(id: Id, keyspace: &Keyspace) -> Self {
        Self {
            id,
            token: keyspace.get(id).token(),
            ends: keyspace.reach(id),
        }
    }
}

impl Batch {
    pub(crate) fn is_empty(&self) -> bool {
        self.effects.is_empty()
    }

    /// The encoded effects, for [`super::Table::replay`].
    pub(crate) fn effects(&self) -> &[u8] {
        &self.effects
    }

    /// When every key that the batch touched has ended, both as it was before and as it is now.
    /// [`Time::NEVER`] if one has no deadline, or if scripts were loaded or a database flushed.
    pub(crate) fn reach(&self) -> Time {
        if self.open_ended > 0 {
            Time::NEVER
        } else {
            self.latest_end
        }
    }

    /// If so, a group must store the lease clock, or its next leader could show more time left.
    pub(crate) fn has_shown_time_left(&self) -> bool {
        self.has_shown_time_left.get()
    }

    pub(crate) fn show_time_left(&self) {
        self.has_shown_time_left.set(true);
    }

    pub(super) fn drew(&mut self, token: Token) {
        self.first_token.get_or_insert(token);
    }

    /// How many effects have ever been made. Unlike the length, it never falls.
    pub(crate) fn writes(&self) -> u64 {
        self.writes
    }

    /// Whether the running request has added all that it may, even after compacting.
    pub(crate) fn is_full(&self) -> bool {
        self.compacted > self.before_request + limits::EFFECT_BYTES
    }

    pub(super) fn begin_request(&mut self) {
        self.allowance += BYTES_PER_REQUEST;
        self.before_request = self.effects.len();
    }

    /// Waiting until it has doubled keeps the cost in proportion to what is written.
    pub(super) fn compact_if_grown(&mut self, version: Version) {
        let due = self.compacted + self.compacted.min(limits::EFFECT_BYTES / 2) + self.allowance;
        if self.effects.len() > due {
            self.compact(version);
        }
    }

    /// A batch that has needed compacting gets it once more, for its last writes.
    pub(super) fn finish(&mut self, version: Version) {
        if self.compacted > 0 && self.effects.len() > self.compacted + self.compacted / 8 {
            self.compact(version);
        }
    }

    fn compact(&mut self, version: Version) {
        self.effects = compact(&self.effects, version);
        (self.compacted, self.allowance) = (self.effects.len(), BYTES_PER_REQUEST);
        self.named = None;
    }

    pub(super) fn record(&mut self, effect: &Effect) {
        self.writes += 1;
        if !self.discarding {
            effect.encode(&mut self.effects);
        }
    }

    pub(super) fn record_change(
        &mut self,
        (db, key): (Db, &[u8]),
        change: Change,
        [before, after]: [Option<Extent>; 2],
        version: Version,
    ) {
        if self.discarding {
            self.writes += 1;
            return;
        }
        let entry = |extent: Option<Extent>| extent.map(|extent| (db, extent.id));
        if before.is_some() && entry(before) == self.named && version.names_keys_once() {
            self.record(&Effect::SameKey(0, change));
        } else {
            self.record(&Effect::Key { db, key, change });
        }
        self.named = entry(after).filter(|_| !matches!(change, Change::Rename(..)));
        for (extent, step) in [(before, -1), (after, 1)] {
            let Some(Extent { token, ends, .. }) = extent else {
                continue;
            };
            // A key whose token is from this batch had its earlier state counted when it drew it.
            if ends == Time::NEVER && self.first_token.is_some_and(|first| token >= first) {
                self.open_ended = self.open_ended.strict_add_signed(step);
            } else {
                self.latest_end = self.latest_end.max(ends);
            }
        }
    }

    pub(super) fn record_lasting(&mut self, effect: &Effect) {
        self.record(effect);
        self.latest_end = Time::NEVER;
    }

    /// Says who takes the leases that follow, unless that has been said.
    pub(super) fn attribute_to(&mut self, origin: Option<&Origin>) {
        if self.origin.as_ref() != origin {
            self.record(&Effect::By(StoredOrigin::of(origin)));
            self.origin = origin.cloned();
        }
    }

    pub(super) fn discard_effects(&mut self) {
        self.discarding = true;
    }

    pub(super) fn clear(&mut self) {
        self.effects.clear();
        self.effects.shrink_to(KEPT_BYTES);
        self.latest_end = Time(0);
        self.first_token = None;
        self.open_ended = 0;
        self.origin = None;
        self.has_shown_time_left.set(false);
        (self.named, self.compacted, self.allowance) = (None, 0, 0);
    }
}
