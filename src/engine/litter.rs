//! What a leader held for its clients, freed a little at a time once it has stepped down.
//!
//! Freeing it all at once would lengthen the pause of every change of leader.

use crate::clock::Time;

const ITEMS_PER_SWEEP: usize = 512;
const SWEEP_MILLIS: u64 = 5;

#[derive(Default)]
pub(super) struct Litter {
    heaps: Vec<Box<dyn Iterator<Item = ()>>>,
    swept: Time,
}

impl Litter {
    pub(super) fn add(&mut self, heap: impl Iterator + 'static) {
        self.heaps.push(Box::new(heap.map(drop)));
    }

    pub(super) fn sweep(&mut self, now: Time) {
        // The lease clock is set anew by each election.
        if !self.heaps.is_empty() && now.0.abs_diff(self.swept.0) >= SWEEP_MILLIS {
            self.heaps
                .pop_if(|heap| heap.nth(ITEMS_PER_SWEEP).is_none());
            self.swept = now;
        }
    }

    pub(super) fn next_wake(&self) -> Option<Time> {
        (!self.heaps.is_empty()).then(|| self.swept.plus(SWEEP_MILLIS))
    }
}
