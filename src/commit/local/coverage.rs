//! Which replies may leave before their batch is synced.
//!
//! A start after a power cut finds some prefix of the log, resumes the lease clock at its last
//! stamp, waits out its horizon and skips its reserved tokens. A batch is covered if that hides its
//! loss, whichever prefix it is.

use std::collections::BTreeMap;

use super::record::RecoveryInfo;
use crate::clock::Time;
use crate::journal::Index;
use crate::table::Token;

/// How often the log is synced while nothing forces it.
pub(super) const SYNC_PERIOD_MILLIS: u64 = 1000;

/// The least that any prefix of the log gives, if it holds the record at `index`.
#[derive(Clone, Copy, Default)]
struct Checkpoint {
    index: Index,
    stamp: Time,
    horizon: u64,
    reserved_token: Token,
}

impl Checkpoint {
    fn at(index: Index, stamp: Time, recovery: &RecoveryInfo) -> Self {
        Self {
            index,
            stamp,
            horizon: recovery.horizon,
            reserved_token: recovery.reserved_token,
        }
    }
}

/// The leases and tokens that a start after a power cut would be sure to allow for.
#[derive(Default)]
pub(super) struct Coverage {
    /// At a record that is synced before any further reply leaves.
    synced: Checkpoint,
    /// At a record whose sync nobody waits for.
    pending: Option<Checkpoint>,
}

impl Coverage {
    pub(super) fn covers(&self, reach: Time, last_token: Token) -> bool {
        reach <= self.synced.stamp.plus(self.synced.horizon)
            && last_token <= self.synced.reserved_token
    }

    /// Every later reply waits until this record is synced.
    pub(super) fn awaiting(&mut self, index: Index, stamp: Time, recovery: &RecoveryInfo) {
        (self.synced, self.pending) = (Checkpoint::at(index, stamp, recovery), None);
    }

    /// A sync of this record has been requested.
    pub(super) fn syncing(&mut self, index: Index, stamp: Time, recovery: &RecoveryInfo) {
        self.pending
            .get_or_insert(Checkpoint::at(index, stamp, recovery));
    }

    pub(super) fn synced(&mut self, through: Index) {
        if let Some(checkpoint) = self
            .pending
            .take_if(|checkpoint| checkpoint.index <= through)
        {
            self.synced = checkpoint;
        }
    }

    /// A rise counts only once it is synced, but a fall counts at once: the record that holds it
    /// may outlast a power cut that takes the next.
    pub(super) fn horizon_written(&mut self, horizon: u64) {
        for checkpoint in [&mut self.synced].into_iter().chain(&mut self.pending) {
            checkpoint.horizon = checkpoint.horizon.min(horizon);
        }
    }
}

/// The horizon that the leases in use call for.
pub(super) struct HorizonTarget {
    most: u64,
    /// For each horizon that a batch has needed, when all that those batches touched has ended.
    needs: BTreeMap<u64, Time>,
}

impl HorizonTarget {
    /// The synced stamp is up to a sync period old, plus the time that a sync takes.
    const MARGIN_MILLIS: u64 = SYNC_PERIOD_MILLIS * 3 / 2;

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
