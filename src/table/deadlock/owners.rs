//! What each owner waits for, and who holds the names that are awaited. Other names cost nothing.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry as Slot;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

use ahash::HashMap;

use crate::limits;
use crate::table::members::position;
use crate::table::{Db, Entry, WaiterId};

pub(super) type OwnedWait = (Db, Rc<[u8]>, WaiterId);

/// Who holds an awaited name.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::table) enum HeldBy {
    #[default]
    NoOwner,
    /// The owner with this hash.
    One(u64),
    Several,
}

#[derive(Default)]
pub(in crate::table) struct Owners {
    waits: BTreeSet<OwnedWait>,
    /// How many awaited names are [`HeldBy::One`] of each hash.
    sole_holders: HashMap<u64, usize>,
    /// The awaited names that are [`HeldBy::Several`].
    pub(super) shared_names: BTreeSet<(Db, Box<[u8]>)>,
    /// Waiters with NODEADLOCK whose search did not fit into their command.
    pub(super) doubts: BTreeSet<WaiterId>,
    /// How many waiters have joined. A rank does not tell when, since a waiter may return to one.
    pub(super) arrivals: u64,
}

impl Owners {
    pub(in crate::table) fn next_arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    pub(in crate::table) fn add(&mut self, db: Db, owner: &Rc<[u8]>, id: WaiterId) {
        self.waits.insert((db, owner.clone(), id));
    }

    pub(in crate::table) fn remove(&mut self, db: Db, owner: &Rc<[u8]>, id: WaiterId) {
        self.waits.remove(&(db, owner.clone(), id));
        self.doubts.remove(&id);
    }

    /// The result frees them as it is consumed.
    pub(in crate::table) fn into_parts(self) -> impl Iterator<Item = ()> {
        let names = self.shared_names.into_iter().map(drop);
        names.chain(self.waits.into_iter().map(drop))
    }

    /// `held` is what was last noted of this name.
    pub(in crate::table) fn set_holder(
        &mut self,
        held: &mut HeldBy,
        (db, name): (Db, &[u8]),
        entry: Option<&Entry>,
    ) {
        let now = match (entry.and_then(Entry::leases), entry.and_then(Entry::string)) {
            (Some(_), _) => HeldBy::Several,
            (_, Some(it)) if it.len() <= limits::LOCK_TEXT_BYTES => HeldBy::One(position(it)),
            _ => HeldBy::NoOwner,
        };
        match std::mem::replace(held, now) {
            before if before == now => return,
            HeldBy::NoOwner => {}
            HeldBy::One(hash) => match self.sole_holders.entry(hash) {
                Slot::Occupied(count) if *count.get() == 1 => _ = count.remove(),
                count => *count.or_default() -= 1,
            },
            HeldBy::Several => _ = self.shared_names.remove(&(db, name.into())),
        }
        match now {
            HeldBy::NoOwner => {}
            HeldBy::One(hash) => *self.sole_holders.entry(hash).or_default() += 1,
            HeldBy::Several => _ = self.shared_names.insert((db, name.into())),
        }
    }

    /// It may err towards yes.
    pub(super) fn is_sole_holder(&self, owner: &[u8]) -> bool {
        self.sole_holders.contains_key(&position(owner))
    }

    /// The next of all waits, which are in the order of their owners.
    pub(super) fn next_after(&self, last: Option<&OwnedWait>) -> Option<&OwnedWait> {
        let start = last.map_or(Unbounded, Excluded);
        self.waits.range::<OwnedWait, _>((start, Unbounded)).next()
    }

    /// The owner's next wait. No rank is 0, so that is where to begin.
    pub(super) fn next_of(&self, db: Db, owner: &Rc<[u8]>, last: WaiterId) -> Option<WaiterId> {
        let next = self.next_after(Some(&(db, owner.clone(), last)))?;
        (next.0 == db && next.1 == *owner).then_some(next.2)
    }

    pub(super) fn has_several_waits(&self, db: Db, owner: &Rc<[u8]>) -> bool {
        let first = self.next_of(db, owner, WaiterId(0));
        first.is_some_and(|first| self.next_of(db, owner, first).is_some())
    }
}
