//! Blocked names: those from which the same holder has kept somebody out for some time.
//!
//! Only refusals, queues and sleepers are noted. Whether the holder is still the same is found out
//! when somebody asks, so a grant and a release do nothing here.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ahash::HashMap;

use super::activity::Text;
use super::members::position;
use super::report::oldest;
use super::{Db, Entry, Table, Value, WaiterId};
use crate::clock::Time;
use crate::limits;

/// A shorter time is ordinary contention.
const BLOCKED_AFTER_MILLIS: u64 = 1000;
/// Tries that are further apart are not one wait. It leaves room for a job that tries each minute.
const POLL_GAP_MILLIS: u64 = 90_000;
/// How much of a collection is looked at to tell whether its holders have changed.
const MARKED_MEMBERS: usize = 16;
const MARKED_BYTES: usize = 128;

/// How long somebody has been kept out of a name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blockage {
    /// Up to the last try, so that a client that has given up adds nothing.
    pub millis: u64,
    /// `None` while somebody is queued or asleep.
    pub since_try: Option<u64>,
}

pub(crate) struct BlockedName {
    pub db: Db,
    pub name: Text,
    pub millis: u64,
    /// The operator has said that it is blocked by design.
    pub is_exempt: bool,
}

/// A run of refusals under one holder.
struct Poll {
    holders: u64,
    first: Time,
    last: Time,
    is_exempt: bool,
}

impl Poll {
    fn goes_on(&self, holders: u64, at: Time) -> bool {
        self.holders == holders && at.since(self.last) <= POLL_GAP_MILLIS
    }
}

#[derive(Default)]
pub(super) struct Polls(HashMap<(Db, Text), Poll>);

/// The clients that sleep until one lock is released.
struct Sleep {
    /// When each began, by its rank.
    since: BTreeMap<u64, Time>,
    is_exempt: bool,
}

/// It has at most one entry for each blocked client.
#[derive(Default)]
pub(super) struct Sleepers(HashMap<(Db, Text), Sleep>);

/// python-redis-lock tries `lock:NAME` once, and then waits to pop `lock-signal:NAME`. By default
/// neither has a time limit. Any other pop may be a worker's wait for a job, so it tells nothing.
fn signalled_lock(popped: &[Box<[u8]>]) -> Option<Text> {
    let [signal] = popped else { return None };
    let name = signal.strip_prefix(b"lock-signal:")?;
    let lock = b"lock:".iter().chain(name);
    (lock.clone().count() <= limits::LOCK_TEXT_BYTES).then(|| lock.copied().collect())
}

/// Changes when the holders of a key do, and not when they renew.
fn mark_holders(entry: &Entry) -> u64 {
    fn of_members<'a>(count: usize, members: impl Iterator<Item = &'a [u8]>) -> u64 {
        let mark = |member: &[u8]| position(&member[..member.len().min(MARKED_BYTES)]);
        let marks = members.take(MARKED_MEMBERS).map(mark);
        marks.fold(count as u64, u64::wrapping_add)
    }
    let within = match entry.value() {
        None | Some(Value::String(_) | Value::List(_)) => 0,
        Some(Value::Hash(hash)) => of_members(hash.len(), hash.fields().iter().map(|it| it.0)),
        Some(Value::Set(set)) => of_members(set.len(), set.iter().map(|it| it.0)),
        Some(Value::Sorted(set)) => of_members(set.len(), set.scores().iter().map(|it| it.0)),
        Some(Value::Leases(leases)) => {
            // Any new holder of units shows that they move. One old reader stops a writer.
            let telling = match leases.units() {
                0 => leases.holders().next(),
                _ => leases.holders().next_back(),
            };
            telling.map_or(0, |holder| holder.grant.token.0)
        }
    };
    entry.token().0.wrapping_add(within)
}

impl Table {
    /// Looking ends nothing, so it makes no effect.
    pub(super) fn live_entry(&self, db: Db, name: &[u8], now: Time) -> Option<&Entry> {
        let keyspace = &self.keyspaces[db as usize];
        let id = keyspace.find(name)?;
        keyspace.is_live(id, now).then(|| keyspace.get(id))
    }

    /// Somebody who has wanted the name since `first` is turned away now.
    pub(super) fn note_refusal(&mut self, db: Db, name: &[u8], first: Time, now: Time) {
        self.activity.count_refusal(name);
        self.note_poll(db, name, first, now);
    }

    fn note_poll(&mut self, db: Db, name: &[u8], first: Time, now: Time) {
        let entry = self.live_entry(db, name, now);
        let entry = entry.filter(|_| name.len() <= limits::LOCK_TEXT_BYTES);
        let Some(holders) = entry.map(mark_holders) else {
            return;
        };
        let key = (db, Text::from_slice(name));
        if let Some(poll) = self.polls.0.get_mut(&key) {
            if poll.goes_on(holders, first) {
                poll.first = poll.first.min(first);
            } else {
                (poll.holders, poll.first) = (holders, first);
            }
            poll.last = now;
            return;
        }
        if self.polls.0.len() >= limits::BLOCKED_NAMES {
            self.halve_polls(now);
        }
        let poll = Poll {
            holders,
            first,
            last: now,
            is_exempt: self.activity.watchlist.exempts(name),
        };
        self.polls.0.insert(key, poll);
    }

    /// Names that were refused only once go first, so a flood of them hides no stuck lock.
    fn halve_polls(&mut self, now: Time) {
        let mut polls = Vec::from_iter(self.polls.0.drain());
        polls.retain(|((db, name), poll)| {
            now.since(poll.last) <= POLL_GAP_MILLIS || self.awaited_since(*db, name).is_some()
        });
        let kept = limits::BLOCKED_NAMES / 2;
        if polls.len() > kept {
            polls.select_nth_unstable_by_key(kept, |(_, poll)| {
                let worth = (poll.last.since(poll.first), poll.last);
                (poll.is_exempt, Reverse(worth))
            });
            polls.truncate(kept);
        }
        self.polls.0.extend(polls);
    }

    /// Call it once the waiter is in its lines.
    pub(super) fn note_waiter(&mut self, id: WaiterId) {
        let waiter = &self.queues.waiters[&id];
        let (db, since) = (waiter.db, waiter.since);
        for name in waiter.request.names.clone() {
            let date = match self.queues.line(db, &name).and_then(|line| line.date) {
                None => (self.activity.watchlist.exempts(&name), since),
                Some((is_exempt, earlier)) if since < earlier => (is_exempt, since),
                Some(_) => continue,
            };
            self.queues.set_date(db, &name, Some(date));
        }
    }

    /// A client that waits for a while and asks again is polling.
    pub(super) fn note_timeout(&mut self, id: WaiterId, now: Time) {
        let waiter = &self.queues.waiters[&id];
        let (index, _) = waiter.watching.unzip();
        let name = waiter.request.names[index.unwrap_or(0)].clone();
        self.note_refusal(waiter.db, &name, waiter.since, now);
    }

    /// A client has begun to wait for something to pop from these keys.
    pub(crate) fn note_sleep(&mut self, db: Db, popped: &[Box<[u8]>], rank: u64, since: Time) {
        if let Some(name) = signalled_lock(popped) {
            let fresh = Sleep {
                since: BTreeMap::new(),
                is_exempt: self.activity.watchlist.exempts(&name),
            };
            let sleep = self.sleepers.0.entry((db, name)).or_insert(fresh);
            sleep.since.insert(rank, since);
        }
    }

    /// A client that sleeps for a while and asks again is polling. Call it before its waking.
    pub(crate) fn note_sleep_timeout(&mut self, db: Db, popped: &[Box<[u8]>], now: Time) {
        if let Some(name) = signalled_lock(popped)
            && let Some(since) = self.awaited_since(db, &name)
        {
            self.note_poll(db, &name, since, now);
        }
    }

    pub(crate) fn note_waking(&mut self, db: Db, popped: &[Box<[u8]>], rank: u64) {
        if let Some(key) = signalled_lock(popped).map(|name| (db, name))
            && let Some(sleep) = self.sleepers.0.get_mut(&key)
            && sleep.since.remove(&rank).is_some()
            && sleep.since.is_empty()
        {
            self.sleepers.0.remove(&key);
        }
    }

    fn awaited_since(&self, db: Db, name: &[u8]) -> Option<Time> {
        let sleep = self.sleepers.0.get(&(db, Text::from_slice(name)));
        let asleep = sleep.and_then(|sleep| sleep.since.values().next().copied());
        asleep.into_iter().chain(self.queued_since(db, name)).min()
    }

    fn queued_since(&self, db: Db, name: &[u8]) -> Option<Time> {
        let first = self.queues.line(db, name)?.order.first()?;
        Some(self.queues.waiters[first].since)
    }

    pub(super) fn blockage(&self, db: Db, name: &[u8], now: Time) -> Option<Blockage> {
        if name.len() > limits::LOCK_TEXT_BYTES {
            return None;
        }
        let (entry, awaited) = (
            self.live_entry(db, name, now)?,
            self.awaited_since(db, name),
        );
        let poll = self.polls.0.get(&(db, Text::from_slice(name)));
        let poll = poll.filter(|poll| poll.goes_on(mark_holders(entry), awaited.unwrap_or(now)));
        let first = poll
            .map(|poll| poll.first)
            .into_iter()
            .chain(awaited)
            .min()?;
        let last_try = poll.map(|poll| poll.last).filter(|_| awaited.is_none());
        let began = first.max(oldest(entry)?.granted);
        let blockage = Blockage {
            millis: last_try.unwrap_or(now).since(began),
            since_try: last_try.map(|last| now.since(last)),
        };
        Some(blockage).filter(|it| it.millis >= BLOCKED_AFTER_MILLIS)
    }

    /// Those of every database, longest first.
    pub(crate) fn blocked_names(&mut self, now: Time) -> Vec<BlockedName> {
        let polled = self.polls.0.iter();
        let mut names = HashMap::from_iter(polled.map(|(key, poll)| (key.clone(), poll.is_exempt)));
        let asleep = self.sleepers.0.iter();
        names.extend(asleep.map(|(key, sleep)| (key.clone(), sleep.is_exempt)));
        let dates = self.queues.dates.iter().take(limits::BLOCKED_NAMES);
        for ((is_exempt, _), db, name) in Vec::from_iter(dates.cloned()) {
            // A line that has moved goes to the back, so the next look reaches those behind it.
            let granted = self.live_entry(db, &name, now).and_then(oldest);
            let date = granted.map_or(now, |grant| grant.granted);
            let date = Some(date).max(self.queued_since(db, &name));
            (self.queues).set_date(db, &name, date.map(|date| (is_exempt, date)));
            names.insert((db, Text::from_slice(&name)), is_exempt);
        }
        let blocked = names.into_iter().filter_map(|((db, name), is_exempt)| {
            let millis = self.blockage(db, &name, now)?.millis;
            Some(BlockedName {
                db,
                name,
                millis,
                is_exempt,
            })
        });
        let mut blocked = Vec::from_iter(blocked);
        blocked.sort_unstable_by(|a, b| (b.millis, a.db, &a.name).cmp(&(a.millis, b.db, &b.name)));
        blocked
    }
}

#[cfg(test)]
impl Table {
    pub(crate) fn polled_names(&self) -> usize {
        self.polls.0.len()
    }
}
