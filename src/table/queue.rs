//! Who waits for which names, and which of them to look at again after a change.
//!
//! Each waiter watches one thing that stands in its way: an earlier waiter, a holder or the key.
//! It is looked at again only when that thing goes, so a release does not cost more in a crowd.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ahash::HashMap;
use smallvec::SmallVec;

use super::origin::Origins;
use super::spans::Conflicts;
use super::{Change, DATABASES, Db, OriginId, Request, Token};
use crate::clock::Time;
use crate::limits;

/// How long the place of a waiter whose connection closed is remembered.
const PLACE_MILLIS: u64 = 2000;
/// What a waiter takes for each of its names, besides the name and the owner.
const WAITER_BYTES: usize = 512;

/// A place in every queue at once. One order for all names is why ALSO cannot deadlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WaiterId(pub(super) u64);

pub(super) struct Waiter {
    pub db: Db,
    pub request: Request,
    pub since: Time,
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

/// The waiters on one name.
#[derive(Default)]
pub(super) struct Line {
    pub order: BTreeSet<WaiterId>,
    pub by_owner: HashMap<Rc<[u8]>, WaiterId>,
    pub conflicts: Conflicts,
    by_stock_units: BTreeSet<(u64, WaiterId)>,
    watchers: BTreeSet<(Blocker, WaiterId)>,
    alarm: Option<Time>,
}

impl Line {
    pub(super) fn is_all_stock(&self) -> bool {
        self.by_stock_units.len() == self.order.len()
    }

    fn wake(&mut self, first: Blocker, last: Blocker, woken: &mut BTreeSet<WaiterId>) {
        let range = (first, WaiterId(0))..=(last, WaiterId(u64::MAX));
        woken.extend(self.watchers.extract_if(range, |_| true).map(|(_, id)| id));
    }

    fn wake_above_stock(&self, stock: u64, woken: &mut BTreeSet<WaiterId>) {
        let hopeless = self.by_stock_units.range((stock + 1, WaiterId(0))..);
        woken.extend(hopeless.map(|(_, id)| *id));
    }

    fn wake_for_deletion(&mut self, woken: &mut BTreeSet<WaiterId>) {
        self.wake(Blocker::Key, Blocker::Holder(Token(u64::MAX)), woken);
        self.wake_above_stock(0, woken);
    }
}

/// Database, first name and owner.
type PlaceKey = (Db, Rc<[u8]>, Rc<[u8]>);

/// Where a waiter stood when its connection closed.
pub(super) struct Place {
    pub id: WaiterId,
    pub request: Request,
    pub since: Time,
    until: Time,
}

#[derive(Default)]
pub(super) struct Queues {
    lines: [HashMap<Rc<[u8]>, Line>; DATABASES],
    pub waiters: HashMap<WaiterId, Waiter>,
    issued_ids: u64,
    /// Waiters to look at again.
    pub woken: BTreeSet<WaiterId>,
    /// When a lease on an awaited name ends. These cannot wait for the timer's turn.
    pub alarms: BTreeSet<(Time, Db, Rc<[u8]>)>,
    places: HashMap<PlaceKey, Place>,
    place_ends: BTreeMap<(Time, WaiterId), PlaceKey>,
    bytes: usize,
}

fn footprint(request: &Request) -> usize {
    let names = request.names.iter();
    names.map(|name| WAITER_BYTES + name.len()).sum::<usize>() + request.owner.len()
}

impl Queues {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn line(&self, db: Db, name: &[u8]) -> Option<&Line> {
        self.lines[db as usize].get(name)
    }

    /// The place behind everyone.
    pub(super) fn next_id(&mut self) -> WaiterId {
        self.issued_ids += 1;
        WaiterId(self.issued_ids)
    }

    pub(super) fn clear(&mut self, origins: &mut Origins) {
        let waiters = self.waiters.values();
        waiters.for_each(|waiter| origins.release(waiter.origin));
        *self = Self {
            issued_ids: self.issued_ids,
            ..Self::default()
        };
    }

    pub(super) fn add(&mut self, id: WaiterId, waiter: Waiter) {
        let request = &waiter.request;
        for name in &request.names {
            let line = self.lines[waiter.db as usize]
                .entry(name.clone())
                .or_default();
            line.order.insert(id);
            line.by_owner.insert(request.owner.clone(), id);
            line.conflicts.insert(request.claim, id.0);
            if let Some(units) = request.claim.stock_units() {
                line.by_stock_units.insert((units, id));
            }
        }
        self.bytes += footprint(request);
        self.waiters.insert(id, waiter);
    }

    /// Takes a waiter out of every line, and wakes those that watched it.
    pub(super) fn remove(&mut self, id: WaiterId) -> Waiter {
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
            line.wake(Blocker::Waiter(id), Blocker::Waiter(id), &mut self.woken);
            if line.order.is_empty() {
                self.set_alarm(waiter.db, name, Time::NEVER);
                self.lines[waiter.db as usize].remove(name);
            }
        }
        self.woken.remove(&id);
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
        let lines = &mut self.lines[db as usize];
        let alarm = (due != Time::NEVER).then_some(due);
        let Some((name, _)) = lines.get_key_value(name).filter(|(_, l)| l.alarm != alarm) else {
            return;
        };
        let name = name.clone();
        let line = lines.get_mut(&name).expect("it was just found");
        if let Some(earlier) = std::mem::replace(&mut line.alarm, alarm) {
            self.alarms.remove(&(earlier, db, name.clone()));
        }
        self.alarms.extend(alarm.map(|time| (time, db, name)));
    }

    /// Takes note of a change to a key, after which its next deadline is `due`.
    pub(super) fn changed(&mut self, db: Db, name: &[u8], change: Change, due: Time) {
        let Some(line) = self.lines[db as usize].get_mut(name) else {
            return;
        };
        let woken = &mut self.woken;
        match change {
            Change::Delete => line.wake_for_deletion(woken),
            Change::Unhold(token) => {
                line.wake(Blocker::Holder(token), Blocker::Holder(token), woken)
            }
            Change::Stock(stock) => line.wake_above_stock(stock, woken),
            _ => {}
        }
        if let Change::Hold(..) | Change::Unhold(_) | Change::Stock(_) = change {
            line.wake(Blocker::Key, Blocker::Key, woken);
        }
        self.set_alarm(db, name, due);
    }

    pub(super) fn flushed(&mut self, db: Db) {
        for line in self.lines[db as usize].values_mut() {
            line.wake_for_deletion(&mut self.woken);
            line.alarm = None;
        }
        self.alarms.retain(|(_, other, _)| *other != db);
    }

    pub(super) fn remember_place(&mut self, id: WaiterId, waiter: Waiter, now: Time) {
        let Waiter { db, request, .. } = waiter;
        self.take_place(db, &request, now);
        if self.places.len() < limits::WAITERS {
            let key = (db, request.names[0].clone(), request.owner.clone());
            let until = now.plus(PLACE_MILLIS);
            self.bytes += footprint(&request);
            self.place_ends.insert((until, id), key.clone());
            let since = waiter.since;
            self.places.insert(
                key,
                Place {
                    id,
                    request,
                    since,
                    until,
                },
            );
        }
    }

    /// The place that this owner lately had for the same first name.
    pub(super) fn place(&mut self, db: Db, request: &Request, now: Time) -> Option<&Place> {
        self.forget_places(now);
        if self.places.is_empty() {
            return None;
        }
        self.places
            .get(&(db, request.names[0].clone(), request.owner.clone()))
    }

    pub(super) fn take_place(&mut self, db: Db, request: &Request, now: Time) {
        if let Some(&Place { id, until, .. }) = self.place(db, request, now) {
            self.forget_place(until, id);
        }
    }

    pub(super) fn next_place_end(&self) -> Option<Time> {
        self.place_ends.keys().next().map(|(until, _)| *until)
    }

    pub(super) fn forget_places(&mut self, now: Time) {
        while let Some(&(until, id)) = self.place_ends.keys().next()
            && until <= now
        {
            self.forget_place(until, id);
        }
    }

    fn forget_place(&mut self, until: Time, id: WaiterId) {
        let key = self.place_ends.remove(&(until, id));
        let place = key.and_then(|key| self.places.remove(&key));
        self.bytes -= footprint(&place.expect("every end has its place").request);
    }
}
