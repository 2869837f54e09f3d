//! How many keys end in each millisecond, so that DBSIZE need not visit those that have ended.

use std::collections::BTreeMap;

use super::work::count_step;
use crate::clock::Time;

const RECENT_TIMES: usize = 64;

pub(super) struct Census {
    counts: BTreeMap<Time, isize>,
    /// Changes that `counts` lacks so far. Most locks come and go here, with no lookup.
    recent: [(Time, isize); RECENT_TIMES],
}

impl Default for Census {
    fn default() -> Self {
        Self {
            counts: BTreeMap::new(),
            recent: [(Time(0), 0); RECENT_TIMES],
        }
    }
}

impl Census {
    pub(super) fn add(&mut self, ends: Time, keys: isize) {
        if ends == Time::NEVER {
            return;
        }
        let (time, change) = &mut self.recent[ends.0 as usize % RECENT_TIMES];
        if *time != ends && *change != 0 {
            let count = self.counts.entry(*time).or_default();
            *count += std::mem::take(change);
            if *count == 0 {
                self.counts.remove(time);
            }
        }
        (*time, *change) = (ends, *change + keys);
    }

    /// One key's end has moved.
    pub(super) fn shift(&mut self, from: Time, to: Time) {
        if from != to {
            self.add(from, -1);
            self.add(to, 1);
        }
    }

    pub(super) fn ended_by(&self, now: Time) -> usize {
        let settled = self.counts.range(..=now).inspect(|_| count_step());
        let recent = self.recent.iter().filter(|(time, _)| *time <= now);
        let counts = settled.map(|it| it.1).chain(recent.map(|it| &it.1));
        counts.sum::<isize>() as usize
    }
}
