//! Which replies may leave before their batch is synced.
//!
//! A start after a power cut finds some prefix of the log, resumes the lease clock at its last
//! stamp, waits out its horizon and skips its reserved tokens. A batch is covered if that hides its
//! loss, whichever prefix it is.

use std::collections::BTreeMap;

use super::record::Terms;
use crate::clock::Time;
use crate::journal::Index;
use crate::table::Token;

/// How often the log is stamped and synced while nothing forces it.
pub(super) const BEAT_MILLIS: u64 = 1000;

/// The least that any prefix of the log gives, if it holds the record at `index`.
#[derive(Clone, Copy, Default)]
struct Floor {
    index: Index,
    stamp: Time,
    horizon: u64,
    reserved: Token,
}

impl Floor {
    fn at(index: Index, stamp: Time, terms: &Terms) -> Self {
        Self {
            index,
            stamp,
            horizon: terms.horizon,
            reserved: terms.reserved,
        }
    }
}

#[derive(Default)]
pub(super) struct Cover {
    /// At a record that is synced before any further reply leaves.
    sure: Floor,
    /// At a record whose sync nobody waits for.
    hoped: Option<Floor>,
}

impl Cover {
    pub(super) fn covers(&self, reach: Time, last_token: Token) -> bool {
        reach <= self.sure.stamp.plus(self.sure.horizon) && last_token <= self.sure.reserved
    }

    /// Every later reply waits until this record is synced.
    pub(super) fn awaiting(&mut self, index: Index, stamp: Time, terms: &Terms) {
        (self.sure, self.hoped) = (Floor::at(index, stamp, terms), None);
    }

    /// A sync of this record has been requested.
    pub(super) fn syncing(&mut self, index: Index, stamp: Time, terms: &Terms) {
        self.hoped.get_or_insert(Floor::at(index, stamp, terms));
    }

    pub(super) fn synced(&mut self, through: Index) {
        if let Some(floor) = self.hoped.take_if(|floor| floor.index <= through) {
            self.sure = floor;
        }
    }

    /// A rise counts only once it is synced, but a fall counts at once: the record that holds it
    /// may outlast a power cut that takes the next.
    pub(super) fn horizon_written(&mut self, horizon: u64) {
        for floor in [&mut self.sure].into_iter().chain(&mut self.hoped) {
            floor.horizon = floor.horizon.min(horizon);
        }
    }
}

/// The horizon that the leases in use call for.
pub(super) struct Demand {
    most: u64,
    /// For each horizon that a batch has needed, when all that those batches touched has ended.
    needs: BTreeMap<u64, Time>,
}

impl Demand {
    /// The synced stamp is up to a beat old, plus the time that a sync takes.
    const MARGIN_MILLIS: u64 = BEAT_MILLIS * 3 / 2;

    pub(super) fn up_to(most: u64) -> Self {
        let needs = BTreeMap::new();
        Self { most, needs }
    }

    pub(super) fn horizon(&self) -> u64 {
        self.needs.last_key_value().map_or(0, |(need, _)| *need)
    }

    pub(super) fn note(&mut self, stamp: Time, reach: Time) {
        let span = reach.since(stamp);
        if span <= self.most {
            // Whole seconds, so that leases of slightly different lengths share one rise.
            let need = (span + Self::MARGIN_MILLIS).next_multiple_of(1000);
            self.needs.insert(need.min(self.most), stamp.plus(need));
        }
    }

    pub(super) fn forget_ended(&mut self, now: Time) {
        self.needs.retain(|_, ends| *ends > now);
    }
}
