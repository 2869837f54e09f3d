//! Who waits for which names, and which of them to look at again after a change.
//!
//! Each waiter watches one thing that stands in its way: an earlier waiter, a holder or the key.
//! It is looked at again only when that thing goes, so a release does not cost more in a crowd.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ahash::HashMap;
use smallvec::SmallVec;

use super::deadlock::{HeldBy, Owners};
use super::departed::DepartedWaiters;
use super::name_map::NameMap;
use super::origin::Origins;
use super::session_waits::SessionWaits;
use super::spans::{Conflicts, conflict};
use super::{Change, Claim, DATABASES, Db, Entry, OriginId, Place, Request, Token};
use crate::clock::Time;
use crate::limits;

/// How many of the waiters just ahead are tried before the whole line is searched.
const NEIGHBOURS: usize = 8;
/// What a waiter takes for each of its names, besides the name and the owner.
const WAITER_BYTES: usize = 512;
/// What a line takes besides its waiters.
const LINE_BYTES: usize = 512;

/// A place in every queue at once. One order for all names is why ALSO cannot deadlock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WaiterId(pub u64);

pub(super) struct Waiter {
    pub db: Db,
    pub request: Request,
    pub since: Time,
    /// How many had joined a queue when it did.
    pub arrival: u64,
    pub origin: OriginId,
    /// More than one when the owner has asked again on another connection.
    pub clients: SmallVec<[u64; 1]>,
    /// The index of a name, and what it watches there.
    pub watching: Option<(usize, Blocker)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blocker {
    /// A key of a Redis type, or a lack of units.
    Key,
    Holder(Token),
    Waiter(WaiterId),
}

/// A part of a name, or all of it.
type Range = Option<(i64, i64)>;

/// Whether a name is blocked by design, and a time before which it was not blocked.
type Date = (bool, Time);

/// The waiters on one name.
#[derive(Default)]
pub(super) struct Line {
    pub order: BTreeSet<WaiterId>,
    pub by_owner: HashMap<Rc<[u8]>, WaiterId>,
    conflicts: Conflicts,
    by_stock_units: BTreeSet<(u64, WaiterId)>,
    /// Shared requests for this name alone.
    readers: BTreeSet<(Range, WaiterId)>,
    watchers: BTreeSet<(Blocker, WaiterId)>,
    /// Holders that are still watched under the id that they had as waiters.
    promoted: BTreeMap<Token, WaiterId>,
    alarm: Option<Time>,
    held_by: HeldBy,
    pub date: Option<Date>,
}

impl Line {
    pub(super) fn is_all_stock(&self) -> bool {
        self.by_stock_units.len() == self.order.len()
    }

    /// The nearest reader before `id` with this very claim. Whatever stops it stops `id` too.
    pub(super) fn twin_before(&self, claim: Claim, id: WaiterId) -> Option<WaiterId> {
        let range = claim.is_shared().then(|| claim.range())?;
        let mut twins = self.readers.range((range, WaiterId(0))..(range, id));
        twins.next_back().map(|(_, twin)| *twin)
    }

    fn wake(&mut self, blocker: Blocker, woken: &mut BTreeSet<WaiterId>) {
        self.wake_between(blocker, blocker, woken);
    }

    fn wake_between(&mut self, first: Blocker, last: Blocker, woken: &mut BTreeSet<WaiterId>) {
        let range = (first, WaiterId(0))..=(last, WaiterId(u64::MAX));
        woken.extend(self.watchers.extract_if(range, |_| true).map(|(_, id)| id));
    }

    fn wake_above_stock(&self, stock: u64, woken: &mut BTreeSet<WaiterId>) {
        let hopeless = self.by_stock_units.range((stock + 1, WaiterId(0))..);
        woken.extend(hopeless.map(|(_, id)| *id));
    }

    fn wake_for_deletion(&mut self, woken: &mut BTreeSet<WaiterId>) {
        self.wake_between(Blocker::Key, Blocker::Holder(Token(u64::MAX)), woken);
        for id in std::mem::take(&mut self.promoted).into_values() {
            self.wake(Blocker::Waiter(id), woken);
        }
        self.wake_above_stock(0, woken);
    }
}

#[derive(Default)]
pub(super) struct Queues {
    lines: [NameMap<Box<Line>>; DATABASES],
    pub waiters: HashMap<WaiterId, Waiter>,
    pub issued_ids: u64,
    /// Where the request that is running waited before its leader or its link changed.
    pub returning: Option<Place>,
    /// Waiters to look at again.
    pub woken: BTreeSet<WaiterId>,
    /// When a lease on an awaited name ends. These cannot wait for the timer's turn.
    pub alarms: BTreeSet<(Time, Db, Rc<[u8]>)>,
    /// The lines that may have been blocked longest come first.
    pub dates: BTreeSet<(Date, Db, Rc<[u8]>)>,
    pub departed: DepartedWaiters,
    pub sessions: SessionWaits,
    pub owners: Owners,
    bytes: usize,
    capacity: Capacity,
}

/// How many may wait at once.
struct Capacity(usize);

impl Default for Capacity {
    fn default() -> Self {
        Self(limits::WAITERS)
    }
}

/// The owner and the session count for every name, as they will once the request is granted.
pub(super) fn footprint(request: &Request) -> usize {
    let session = request.session.as_ref();
    let tie = session.map_or(0, |session| WAITER_BYTES + session.name.len());
    let on_name = |name: &Rc<[u8]>| WAITER_BYTES + name.len() + request.owner.len() + tie;
    request.names.iter().map(on_name).sum()
}

/// The range of a request that is shared and has one name.
fn reader_range(request: &Request) -> Option<Range> {
    (request.claim.is_shared() && request.names.len() == 1).then(|| request.claim.range())
}

impl Queues {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes + self.departed.bytes()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= self.capacity.0
    }

    pub(super) fn line(&self, db: Db, name: &[u8]) -> Option<&Line> {
        self.lines[db as usize].get(name).map(Box::as_ref)
    }

    /// A waiter before `place` that conflicts with `claim`. A neighbour is best, because a queue of
    /// writers then wakes one at a time.
    pub(super) fn conflict_before(
        &self,
        line: &Line,
        claim: Claim,
        place: WaiterId,
    ) -> Option<WaiterId> {
        let mut neighbours = line.order.range(..place).rev().take(NEIGHBOURS);
        let near = neighbours.find(|id| conflict(self.waiters[id].request.claim, claim));
        near.copied()
            .or_else(|| line.conflicts.any_before(claim, place.0).map(WaiterId))
    }

    /// The place behind everyone.
    pub(super) fn next_id(&mut self) -> WaiterId {
        self.issued_ids += 1;
        WaiterId(self.issued_ids)
    }

    /// The result frees what they took as it is consumed, or dropped.
    pub(super) fn clear(&mut self, origins: &mut Origins) -> impl Iterator<Item = ()> + use<> {
        let waiters = self.waiters.values();
        waiters.for_each(|waiter| origins.release(waiter.origin));
        let empty = Self {
            issued_ids: self.issued_ids,
            ..Self::default()
        };
        let Self {
            lines,
            waiters,
            owners,
            ..
        } = std::mem::replace(self, empty);
        let lines = lines.into_iter().flat_map(NameMap::into_values).map(drop);
        lines
            .chain(waiters.into_iter().map(drop))
            .chain(owners.into_parts())
    }

    pub(super) fn add(&mut self, id: WaiterId, waiter: Waiter) {
        let request = &waiter.request;
        for name in &request.names {
            let line = self.lines[waiter.db as usize].get_or_default(name);
            if line.order.is_empty() {
                self.bytes += LINE_BYTES;
            }
            line.order.insert(id);
            line.by_owner.insert(request.owner.clone(), id);
            line.conflicts.insert(request.claim, id.0);
            if let Some(units) = request.claim.stock_units() {
                line.by_stock_units.insert((units, id));
            }
            if let Some(range) = reader_range(request) {
                line.readers.insert((range, id));
            }
        }
        self.bytes += footprint(request);
        self.owners.add(waiter.db, &request.owner, id);
        self.waiters.insert(id, waiter);
    }

    /// Takes a waiter out of every line, and wakes those that watched it. If it was `granted` an
    /// exclusive lease or range it is still in their way, so they sleep on until that ends.
    pub(super) fn remove(&mut self, id: WaiterId, granted: Option<Token>) -> Waiter {
        self.watch(id, None);
        let waiter = self.waiters.remove(&id).expect("the waiter is queued");
        let request = &waiter.request;
        for name in &request.names {
            let lines = &mut self.lines[waiter.db as usize];
            let line = lines.get_mut(name).expect("a waiter is in its lines");
            line.order.remove(&id);
            line.by_owner.remove(&request.owner);
            line.conflicts.remove(request.claim, id.0);
            if let Some(units) = request.claim.stock_units() {
                line.by_stock_units.remove(&(units, id));
            }
            if let Some(range) = reader_range(request) {
                line.readers.remove(&(range, id));
            }
            match (granted, request.claim) {
                (Some(token), Claim::Span { shared: false, .. }) => {
                    line.promoted.insert(token, id);
                }
                _ => line.wake(Blocker::Waiter(id), &mut self.woken),
            }
            if line.order.is_empty() {
                self.set_alarm(waiter.db, name, Time::NEVER);
                self.set_holder(waiter.db, name, None);
                self.set_date(waiter.db, name, None);
                self.lines[waiter.db as usize].remove(name);
                self.bytes -= LINE_BYTES;
            }
        }
        if let Some(session) = &request.session {
            self.sessions.remove(waiter.db, &session.name, id);
        }
        self.woken.remove(&id);
        self.owners.remove(waiter.db, &request.owner, id);
        self.bytes -= footprint(request);
        waiter
    }

    pub(super) fn watch(&mut self, id: WaiterId, target: Option<(usize, Blocker)>) {
        let waiter = self.waiters.get_mut(&id).expect("the waiter is queued");
        let earlier = std::mem::replace(&mut waiter.watching, target);
        for (watch, begins) in [(earlier, false), (target, true)] {
            if let Some((index, blocker)) = watch {
                let line = self.lines[waiter.db as usize].get_mut(&waiter.request.names[index]);
                let watchers = &mut line.expect("a waiter is in its lines").watchers;
                if begins {
                    watchers.insert((blocker, id));
                } else {
                    watchers.remove(&(blocker, id));
                }
            }
        }
    }

    pub(super) fn set_alarm(&mut self, db: Db, name: &[u8], due: Time) {
        let found = self.lines[db as usize].get_named_mut(name);
        let alarm = (due != Time::NEVER).then_some(due);
        let Some((name, line)) = found.filter(|(_, line)| line.alarm != alarm) else {
            return;
        };
        if let Some(earlier) = std::mem::replace(&mut line.alarm, alarm) {
            self.alarms.remove(&(earlier, db, name.clone()));
        }
        self.alarms
            .extend(alarm.map(|time| (time, db, name.clone())));
    }

    pub(super) fn set_holder(&mut self, db: Db, name: &[u8], entry: Option<&Entry>) {
        if let Some(line) = self.lines[db as usize].get_mut(name) {
            self.owners.set_holder(&mut line.held_by, (db, name), entry);
        }
    }

    pub(super) fn set_date(&mut self, db: Db, name: &Rc<[u8]>, date: Option<Date>) {
        let line = self.lines[db as usize].get_mut(name);
        let earlier = std::mem::replace(&mut line.expect("the name is awaited").date, date);
        if earlier != date {
            if let Some(earlier) = earlier {
                self.dates.remove(&(earlier, db, name.clone()));
            }
            self.dates.extend(date.map(|date| (date, db, name.clone())));
        }
    }

    /// Takes note of a change to a key, which has left it as `entry`.
    pub(super) fn changed(&mut self, db: Db, name: &[u8], change: Change, entry: Option<&Entry>) {
        (self.sessions).changed((db, name), entry, &mut self.woken);
        let Some(line) = self.lines[db as usize].get_mut(name) else {
            return;
        };
        let woken = &mut self.woken;
        match change {
            Change::Delete => line.wake_for_deletion(woken),
            Change::Unhold(token) => {
                line.wake(Blocker::Holder(token), woken);
                if let Some(id) = line.promoted.remove(&token) {
                    line.wake(Blocker::Waiter(id), woken);
                }
            }
            // A plain SET has made a waiter the holder. It must not go on waiting for itself.
            Change::Put(..) | Change::Rename(..) => {
                let owner = entry.and_then(Entry::string);
                woken.extend(owner.and_then(|owner| line.by_owner.get(owner)));
            }
            Change::Stock(stock) => line.wake_above_stock(stock, woken),
            _ => {}
        }
        if let Change::Hold(..) | Change::Unhold(_) | Change::Stock(_) = change {
            line.wake(Blocker::Key, woken);
        }
        self.owners.set_holder(&mut line.held_by, (db, name), entry);
        self.set_alarm(db, name, entry.map_or(Time::NEVER, |entry| entry.due));
    }

    pub(super) fn flushed(&mut self, db: Db) {
        self.sessions.flushed(db, &mut self.woken);
        for line in self.lines[db as usize].values_mut() {
            line.wake_for_deletion(&mut self.woken);
            line.alarm = None;
        }
        self.alarms.retain(|(_, other, _)| *other != db);
    }
}

#[cfg(test)]
impl super::Table {
    /// Lowers the limit on waiters, which would take seconds to reach.
    pub(crate) fn limit_waiters(&mut self, most: usize) {
        self.queues.capacity = Capacity(most);
    }
}
