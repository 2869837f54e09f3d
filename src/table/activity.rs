//! What has been happening, for metrics, LOCK.HISTORY and the status page. A group stores
//! the history, and none of the rest is stored.

use std::sync::Arc;

use ahash::HashMap;
use smallvec::SmallVec;

use super::{Db, History, Origin, PrefixCounts, Watchlist};
use crate::clock::Time;

const CONTENDED_NAMES: usize = 1000;
/// Longer names and owners are cut to this in the history and the contention counts.
pub(crate) const KEPT_TEXT_BYTES: usize = 1024;
const CONTENTION_HALF_LIFE_MILLIS: u64 = 60_000;

/// A name or an owner, kept without an allocation when it is short.
pub(super) type Text = SmallVec<[u8; 48]>;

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
    /// Only the history has it. Notices and counts take a flush for releases.
    Flushed {
        by: Option<Origin>,
        leases: u64,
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
            Self::Flushed { .. } => "flushed",
        }
    }

    /// Who broke or flushed it, and why.
    pub(crate) fn cause(&self) -> (Option<&Origin>, Option<&[u8]>) {
        match self {
            Self::Broken { by, reason } => (by.as_ref(), reason.as_deref()),
            Self::Flushed { by, .. } => (by.as_ref(), None),
            _ => (None, None),
        }
    }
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
    pub history: History,
    pub(super) watchlist: Arc<Watchlist>,
    /// One for each of the watchlist's prefixes.
    by_prefix: Vec<PrefixCounts>,
    contention: HashMap<(Db, Text), u64>,
    contention_halved: Time,
}

impl Activity {
    pub(super) fn follow(&mut self, watchlist: &Arc<Watchlist>) {
        if !Arc::ptr_eq(&self.watchlist, watchlist) {
            self.by_prefix = vec![PrefixCounts::default(); watchlist.prefixes.len()];
            self.watchlist = watchlist.clone();
        }
    }

    pub(crate) fn prefix_counts(&self) -> Vec<(String, PrefixCounts)> {
        let prefixes = self.watchlist.prefixes.iter().cloned();
        prefixes.zip(self.by_prefix.iter().copied()).collect()
    }

    #[inline]
    fn count_by_prefix(&mut self, name: &[u8], count: impl Fn(&mut PrefixCounts)) {
        for (index, counts) in self.by_prefix.iter_mut().enumerate() {
            if name.starts_with(self.watchlist.prefixes[index].as_bytes()) {
                count(counts);
            }
        }
    }

    #[inline]
    pub(super) fn count_grant(&mut self, name: &[u8]) {
        self.grants += 1;
        self.count_by_prefix(name, |counts| counts.grants += 1);
    }

    pub(super) fn count_refusal(&mut self, name: &[u8]) {
        self.refusals += 1;
        self.count_by_prefix(name, |counts| counts.refusals += 1);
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

    pub(super) fn count_end(&mut self, name: &[u8], ending: &Ending, held_millis: u64) {
        self.hold.observe(held_millis);
        match ending {
            Ending::Released | Ending::Committed | Ending::Flushed { .. } => self.releases += 1,
            Ending::Expired => {
                self.expiries += 1;
                self.count_by_prefix(name, |counts| counts.expiries += 1);
            }
            Ending::Broken { .. } => self.breaks += 1,
        }
    }
}
