//! What has been happening, for metrics, LOCK.HISTORY and the status page. A group stores
//! the history, and none of the rest is stored.

use std::collections::VecDeque;

use ahash::HashMap;
use smallvec::SmallVec;

use super::{Db, Origin, Token};
use crate::clock::Time;

pub(super) const HISTORY_LEASES: usize = 1000;
const CONTENDED_NAMES: usize = 1000;
/// Longer names and owners are cut to this in the history and the contention counts.
pub(crate) const KEPT_TEXT_BYTES: usize = 1024;
const CONTENTION_HALF_LIFE_MILLIS: u64 = 60_000;

/// A name or an owner, kept without an allocation when it is short.
type Text = SmallVec<[u8; 48]>;

pub(super) fn kept_text(bytes: &[u8]) -> Text {
    Text::from_slice(&bytes[..bytes.len().min(KEPT_TEXT_BYTES)])
}

/// How a lease ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    Released,
    Committed,
    Expired,
    Broken {
        by: Option<Origin>,
        reason: Option<Box<[u8]>>,
    },
}

impl Ending {
    pub(super) fn is_remembered(&self) -> bool {
        matches!(self, Self::Expired | Self::Broken { .. })
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Released => "released",
            Self::Committed => "committed",
            Self::Expired => "expired",
            Self::Broken { .. } => "broken",
        }
    }
}

/// A lease that expired or was broken.
#[derive(Clone, Debug)]
pub(crate) struct PastLease {
    pub db: Db,
    pub name: Text,
    /// Only strings and native leases have one.
    pub owner: Option<Text>,
    pub token: Token,
    pub origin: Option<Origin>,
    pub granted: Time,
    pub ended: Time,
    pub ending: Ending,
}

/// Durations in milliseconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Histogram {
    /// Not cumulative. The last counts what exceeds every bound.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    pub sum: u64,
}

impl Histogram {
    pub(crate) const BOUNDS: [u64; 12] = [
        1, 5, 10, 50, 100, 500, 1000, 5000, 10_000, 60_000, 600_000, 3_600_000,
    ];

    pub(super) fn observe(&mut self, millis: u64) {
        let bucket = Self::BOUNDS.iter().take_while(|bound| millis > **bound);
        self.counts[bucket.count()] += 1;
        self.sum = self.sum.saturating_add(millis);
    }
}

/// Any key may be some library's lock, so every new key counts as a grant.
#[derive(Default)]
pub(crate) struct Activity {
    pub grants: u64,
    pub refusals: u64,
    /// Commits count as releases.
    pub releases: u64,
    pub expiries: u64,
    pub breaks: u64,
    /// How long each request that queued waited for its grant.
    pub wait: Histogram,
    pub hold: Histogram,
    history: VecDeque<PastLease>,
    contention: HashMap<(Db, Text), u64>,
    contention_halved: Time,
}

impl Activity {
    /// Newest first.
    pub(crate) fn history(&self) -> impl DoubleEndedIterator<Item = &PastLease> {
        self.history.iter().rev()
    }

    /// Names with how often they were lately found taken, in no order. Counts halve every minute.
    pub(crate) fn contended(&self, now: Time) -> impl Iterator<Item = (Db, &[u8], u64)> {
        let halvings = self.halvings_due(now);
        let counts = self.contention.iter();
        let current = counts.map(move |((db, name), count)| (*db, &**name, count >> halvings));
        current.filter(|(.., count)| *count > 0)
    }

    fn halvings_due(&self, now: Time) -> u64 {
        (now.since(self.contention_halved) / CONTENTION_HALF_LIFE_MILLIS).min(63)
    }

    pub(super) fn found_taken(&mut self, db: Db, name: &[u8], now: Time) {
        // Halving when full drops the names seen once, and keeps the ones that matter.
        let full = self.contention.len() >= CONTENDED_NAMES;
        let halvings = self.halvings_due(now).max(full.into());
        if halvings > 0 {
            self.contention.retain(|_, count| {
                *count >>= halvings;
                *count > 0
            });
            self.contention_halved = now;
        }
        *self.contention.entry((db, kept_text(name))).or_default() += 1;
    }

    pub(super) fn count_end(&mut self, ending: &Ending, held_millis: u64) {
        self.hold.observe(held_millis);
        match ending {
            Ending::Released | Ending::Committed => self.releases += 1,
            Ending::Expired => self.expiries += 1,
            Ending::Broken { .. } => self.breaks += 1,
        }
    }

    pub(super) fn forget_history(&mut self) {
        self.history.clear();
    }

    pub(super) fn remember(&mut self, lease: PastLease) {
        if self.history.len() == HISTORY_LEASES {
            self.history.pop_front();
        }
        self.history.push_back(lease);
    }
}
