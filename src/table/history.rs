//! Leases that did not end by their holders' own doing.

use std::collections::VecDeque;

use super::activity::Text;
use super::{Db, Ending, Origin, Token};
use crate::clock::Time;

/// In each of the two lists.
pub(super) const HISTORY_LEASES: usize = 1000;

/// A lease that expired or was broken. A flush is one of these for all its leases, with no name.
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

impl PastLease {
    pub(super) fn flush(db: Db, by: Option<Origin>, leases: u64, at: Time) -> Self {
        Self {
            db,
            name: Text::new(),
            owner: None,
            token: Token::default(),
            origin: None,
            granted: at,
            ended: at,
            ending: Ending::Flushed { by, leases },
        }
    }

    /// How many leases it ended, if it is a flush.
    pub(crate) fn flushed(&self) -> Option<u64> {
        match self.ending {
            Ending::Flushed { leases, .. } => Some(leases),
            _ => None,
        }
    }

    pub(crate) fn list(&self) -> PastList {
        match self.ending {
            Ending::Expired => PastList::Expiries,
            _ => PastList::Breaks,
        }
    }
}

/// They are kept apart, because keys that expire by design would push out every break.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PastList {
    Expiries,
    /// Flushes too.
    Breaks,
}

#[derive(Default)]
pub(crate) struct History {
    /// Each lease has its number in the order of both lists.
    lists: [VecDeque<(u64, PastLease)>; 2],
    count: u64,
}

impl History {
    /// Newest first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &PastLease> {
        let mut both = Vec::from_iter(self.lists.iter().flatten());
        both.sort_by_key(|(number, _)| *number);
        both.into_iter().rev().map(|(_, lease)| lease)
    }

    /// How many milliseconds back a list goes, if it is full and so may have dropped some.
    pub(crate) fn reach(&self, list: PastList, now: Time) -> Option<u64> {
        let leases = &self.lists[list as usize];
        let (_, oldest) = leases.front().filter(|_| leases.len() == HISTORY_LEASES)?;
        Some(now.since(oldest.ended))
    }

    pub(super) fn remember(&mut self, lease: PastLease) {
        let leases = &mut self.lists[lease.list() as usize];
        if leases.len() == HISTORY_LEASES {
            leases.pop_front();
        }
        self.count += 1;
        leases.push_back((self.count, lease));
    }
}
