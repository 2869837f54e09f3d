//! Which leases of one database are tied to which sessions, and when each session ends.
//!
//! A session's end changes one time here, however many leases are tied to it. That time is not
//! stored: it follows the key that carries the session's token. So a tie may be read from a snapshot
//! before its session, or after the session has gone.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;

use super::keyspace::Id;
use super::work::count_step;
use super::{Entry, Token};
use crate::clock::Time;

/// What a tie takes besides its session's name, which a snapshot repeats for each.
const TIE_BYTES: usize = 96;
const SESSION_BYTES: usize = 512;
/// While no more have ended, it is quicker to go through them than through a key's ties.
const FEW_SESSIONS: usize = 8;
/// The end of a session whose name does not carry its token.
const GONE: Time = Time(0);

/// The exclusive lease that serves as a session. One token can be on several names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SessionLease {
    pub name: Arc<[u8]>,
    pub token: Token,
}

/// A session that has leases tied to it.
pub(super) struct Anchor {
    pub session: SessionLease,
    pub ends: Time,
    /// Its holder ended it, so its leases do not count as expiries. This is not stored.
    pub was_released: bool,
    leases: BTreeSet<(Id, Token)>,
    /// The keys among those that somebody has queued for.
    awaited: BTreeSet<Id>,
}

type Slot = usize;

#[derive(Default)]
pub(super) struct Ties {
    anchors: Slab<Anchor>,
    by_token: BTreeMap<Token, SmallVec<[Slot; 1]>>,
    by_lease: BTreeMap<(Id, Token), Slot>,
    by_end: BTreeSet<(Time, Slot)>,
    /// The same, of those with an awaited key.
    alarms: BTreeSet<(Time, Slot)>,
    /// An instant, and keys whose ties have been gone through at it and had no orphan.
    cleared: RefCell<(Time, BTreeSet<Id>)>,
    pub bytes: usize,
}

fn on_key(id: Id) -> std::ops::RangeInclusive<(Id, Token)> {
    (id, Token(0))..=(id, Token(u64::MAX))
}

impl Ties {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.anchors.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.by_lease.len()
    }

    /// The session of one lease.
    pub(super) fn anchor(&self, id: Id, lease: Token) -> Option<&Anchor> {
        Some(&self.anchors[*self.by_lease.get(&(id, lease))?])
    }

    /// The tied leases on a key, each with its session.
    pub(super) fn on(&self, id: Id) -> impl Iterator<Item = (Token, &Anchor)> {
        let ties = self.by_lease.range(on_key(id)).inspect(|_| count_step());
        ties.map(|((_, lease), slot)| (*lease, &self.anchors[*slot]))
    }

    fn slot(&self, name: &[u8], token: Token) -> Option<Slot> {
        let mut slots = self.by_token.get(&token)?.iter().copied();
        slots.find(|slot| *self.anchors[*slot].session.name == *name)
    }

    /// How many leases are tied to this entry.
    pub(super) fn count_tied_to(&self, entry: &Entry) -> usize {
        let slot = self.slot(entry.key(), entry.token());
        slot.map_or(0, |slot| self.anchors[slot].leases.len())
    }

    /// `ends` is the session's deadline, if its name carries its token.
    pub(super) fn tie(&mut self, id: Id, lease: Token, session: SessionLease, ends: Option<Time>) {
        self.untie(id, lease);
        self.bytes += TIE_BYTES + session.name.len();
        let slot = self.slot(&session.name, session.token);
        let slot = slot.unwrap_or_else(|| self.add_anchor(session, ends.unwrap_or(GONE)));
        self.anchors[slot].leases.insert((id, lease));
        self.by_lease.insert((id, lease), slot);
        self.cleared.get_mut().1.remove(&id);
    }

    fn add_anchor(&mut self, session: SessionLease, ends: Time) -> Slot {
        let token = session.token;
        let slot = self.anchors.insert(Anchor {
            session,
            ends,
            was_released: false,
            leases: BTreeSet::new(),
            awaited: BTreeSet::new(),
        });
        self.by_token.entry(token).or_default().push(slot);
        self.by_end.insert((ends, slot));
        self.bytes += SESSION_BYTES;
        slot
    }

    pub(super) fn untie(&mut self, id: Id, lease: Token) {
        let Some(slot) = self.by_lease.remove(&(id, lease)) else {
            return;
        };
        let anchor = &mut self.anchors[slot];
        self.bytes -= TIE_BYTES + anchor.session.name.len();
        anchor.leases.remove(&(id, lease));
        let has_left_key = anchor.leases.range(on_key(id)).next().is_none();
        if has_left_key && anchor.awaited.remove(&id) && anchor.awaited.is_empty() {
            self.alarms.remove(&(anchor.ends, slot));
        }
        if anchor.leases.is_empty() {
            self.remove_anchor(slot);
        }
    }

    fn remove_anchor(&mut self, slot: Slot) {
        let Anchor { session, ends, .. } = self.anchors.remove(slot);
        let slots = self.by_token.entry(session.token).or_default();
        slots.retain(|other| *other != slot);
        if slots.is_empty() {
            self.by_token.remove(&session.token);
        }
        self.by_end.remove(&(ends, slot));
        self.bytes -= SESSION_BYTES;
        if self.anchors.is_empty() && self.anchors.capacity() > 64 {
            self.anchors = Slab::new();
        }
    }

    /// An entry has come, or has a new deadline. It may be a session.
    #[inline]
    pub(super) fn follow(&mut self, entry: &Entry) {
        if !self.is_empty() {
            self.set_end(entry, entry.due);
        }
    }

    /// The entry at `id` was deleted, renamed or given another token.
    #[inline]
    pub(super) fn forget(&mut self, id: Id, entry: &Entry) {
        if !self.is_empty() {
            self.set_end(entry, GONE);
            while let Some((&(_, lease), _)) = self.by_lease.range(on_key(id)).next() {
                self.untie(id, lease);
            }
        }
    }

    fn set_end(&mut self, entry: &Entry, ends: Time) {
        let Some(slot) = self.slot(entry.key(), entry.token()) else {
            return;
        };
        let earlier = std::mem::replace(&mut self.anchors[slot].ends, ends);
        if ends <= self.cleared.get_mut().0 {
            self.cleared.take();
        }
        for index in [&mut self.by_end, &mut self.alarms] {
            if index.remove(&(earlier, slot)) {
                index.insert((ends, slot));
            }
        }
    }

    pub(super) fn note_release(&mut self, name: &[u8], token: Token) {
        if let Some(slot) = self.slot(name, token) {
            self.anchors[slot].was_released = true;
        }
    }

    /// Somebody waits for this lease, so its session's end cannot wait for the timer.
    pub(super) fn note_awaited(&mut self, id: Id, lease: Token) {
        if let Some(&slot) = self.by_lease.get(&(id, lease))
            && self.anchors[slot].awaited.insert(id)
        {
            self.alarms.insert((self.anchors[slot].ends, slot));
        }
    }

    /// When a session next ends that has an awaited key, and that key.
    #[inline]
    pub(super) fn next_alarm(&self) -> Option<(Time, Id)> {
        let (ends, slot) = self.alarms.first()?;
        Some((*ends, *self.anchors[*slot].awaited.first()?))
    }

    #[inline]
    pub(super) fn next_end(&self) -> Option<Time> {
        self.by_end.first().map(|(ends, _)| *ends)
    }

    /// An orphan is a lease that has ended with its session, and has yet to be freed.
    #[inline]
    pub(super) fn has_orphans(&self, now: Time) -> bool {
        !self.is_empty() && self.next_end().is_some_and(|ends| ends <= now)
    }

    /// Up to `most` orphans of a key, each with whether its session was released.
    pub(super) fn orphans_on(
        &self,
        id: Id,
        now: Time,
        most: usize,
    ) -> SmallVec<[(Token, bool); 4]> {
        let ended = self.by_end.range(..=(now, Slot::MAX));
        if ended.clone().nth(FEW_SESSIONS).is_none() {
            let anchors = ended.map(|(_, slot)| &self.anchors[*slot]);
            let orphans = anchors.flat_map(|anchor| {
                let leases = anchor.leases.range(on_key(id));
                leases.map(move |(_, lease)| (*lease, anchor.was_released))
            });
            return orphans.take(most).collect();
        }
        let mut cleared = self.cleared.borrow_mut();
        if cleared.0 != now {
            *cleared = (now, BTreeSet::new());
        }
        if cleared.1.contains(&id) {
            return SmallVec::new();
        }
        let orphans = self.on(id).filter(|(_, anchor)| anchor.ends <= now);
        let mut orphans = orphans
            .map(|(lease, anchor)| (lease, anchor.was_released))
            .peekable();
        if orphans.peek().is_none() {
            cleared.1.insert(id);
        }
        orphans.take(most).collect()
    }

    /// The key of each orphan.
    pub(super) fn orphans(&self, now: Time) -> impl Iterator<Item = Id> {
        let ended = self.by_end.range(..=(now, Slot::MAX));
        ended.flat_map(|(_, slot)| self.anchors[*slot].leases.iter().map(|(id, _)| *id))
    }
}
