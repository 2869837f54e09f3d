//! A copy of the waits and leases that could be part of a deadlock, which a search takes apart.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use smallvec::SmallVec;

use crate::clock::Time;
use crate::table::spans::Conflicts;
use crate::table::{Claim, Db, Token, WaiterId};

/// Owners, leases and lines refer to one another by their places in these lists.
#[derive(Default)]
pub(super) struct Graph {
    pub waits: BTreeMap<WaiterId, Wait>,
    pub owners: Vec<Owner>,
    pub leases: Vec<Lease>,
    pub lines: Vec<Line>,
}

pub(super) struct Wait {
    pub owner: usize,
    pub claim: Claim,
    pub since: Time,
    pub lines: SmallVec<[usize; 1]>,
    /// It can be answered, or the walk for cycles has no more use for it.
    pub is_done: bool,
    /// Its place on that walk's path.
    pub depth: Option<usize>,
    pub watchers: Vec<WaiterId>,
}

pub(super) struct Owner {
    pub db: Db,
    pub name: Rc<[u8]>,
    pub waits: SmallVec<[WaiterId; 1]>,
    pub unanswered: usize,
    pub leases: SmallVec<[usize; 1]>,
}

pub(super) struct Lease {
    pub owner: usize,
    pub line: usize,
    pub claim: Claim,
    /// `None` for one that a waiter has yet to be granted.
    pub token: Option<Token>,
    pub watchers: Vec<WaiterId>,
}

/// One name.
#[derive(Default)]
pub(super) struct Line {
    pub db: Db,
    pub name: Rc<[u8]>,
    /// By their places among the leases.
    pub held: Conflicts,
    pub holders: usize,
    pub units: u64,
    /// By rank.
    pub queue: Conflicts,
    /// Counted waiters that lead nowhere themselves, though their owners may.
    pub passed: Conflicts,
    pub is_queue_wanted: bool,
    pub stock: Option<Box<Stock>>,
    /// Those that lack units.
    pub watchers: Vec<WaiterId>,
}

pub(super) struct Stock {
    pub units: u64,
    /// What is left if every reservation that can end is sold. Who wants more is then turned away.
    pub least: u64,
    pub wanted: BTreeSet<(u64, WaiterId)>,
}

impl Line {
    /// `None` unless both the claim and the holders are counted.
    pub(super) fn lacks_units(&self, claim: Claim) -> Option<bool> {
        let Claim::Counted { units, limit } = claim else {
            return None;
        };
        let capacity = limit.or(self.stock.as_ref().map(|stock| stock.units));
        (self.units > 0).then(|| capacity.is_some_and(|most| self.units + units > most))
    }

    pub(super) fn lease_in_the_way(&self, claim: Claim) -> Option<usize> {
        if self.lacks_units(claim) == Some(false) {
            return None;
        }
        Some(self.held.any_before(claim, u64::MAX)? as usize)
    }
}

impl Graph {
    pub(super) fn wait(&mut self, id: WaiterId) -> &mut Wait {
        self.waits.get_mut(&id).expect("it was copied")
    }

    pub(super) fn next_wait(&self, last: WaiterId) -> Option<WaiterId> {
        let mut later = self.waits.range(WaiterId(last.0 + 1)..);
        later.next().map(|(id, _)| *id)
    }

    pub(super) fn hold(&mut self, owner: usize, line: usize, claim: Claim, token: Option<Token>) {
        let (index, on) = (self.leases.len(), &mut self.lines[line]);
        on.held.insert(claim, index as u64);
        on.holders += 1;
        on.units += claim.units().unwrap_or(0);
        self.owners[owner].leases.push(index);
        self.leases.push(Lease {
            owner,
            line,
            claim,
            token,
            watchers: Vec::new(),
        });
    }

    /// Its units still count.
    pub(super) fn forget_lease(&mut self, index: usize) {
        let lease = &self.leases[index];
        let line = &mut self.lines[lease.line];
        line.held.remove(lease.claim, index as u64);
        line.holders -= 1;
    }

    /// Frees one part. Returns whether there was one.
    pub(super) fn shed(&mut self) -> bool {
        self.waits.pop_last().is_some()
            || self.owners.pop().is_some()
            || self.leases.pop().is_some()
            || self.lines.pop().is_some()
    }
}
