//! Clients that wait, for something to pop, a lease or a new holder: parking, timing out and waking them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ahash::HashMap;

use super::Engine;
use super::client::Client;
use crate::clock::{Now, Time};
use crate::commands::{
    BlockOn, ClientId, CommandError, WRONG_PASSWORD, Wait, deadlock_reply, observation,
};
use crate::resp::Reply;
use crate::table::{Answer, Awaited, DATABASES, Db, Departure, Entry, Kind, OriginId, Place};
use crate::users::Access;

/// How many names of waiters one turn looks at. A larger crowd is served over several turns.
const NAMES_PER_TURN: usize = 4096;
/// The same while much is waiting for its commit.
const NAMES_PER_FULL_TURN: usize = 64;
/// A pop counts as one name, and as one more for each this many bytes of its reply.
const POPPED_BYTES_PER_NAME: usize = 256;

struct Block {
    block_on: BlockOn,
    db: Db,
    /// Its place among the waiters on a list, or the observers of a name.
    rank: u64,
}

#[derive(Default)]
pub(super) struct Blocked {
    clients: HashMap<ClientId, Block>,
    timeouts: BTreeSet<(Time, ClientId)>,
    /// Those who wait for a search for deadlocks, by their orders.
    searches: BTreeMap<u64, ClientId>,
    /// What is left of this turn's [`NAMES_PER_TURN`].
    allowance: usize,
    /// This turn has been held to [`NAMES_PER_FULL_TURN`].
    is_slowed: bool,
    /// It ran out, so some waits that can end may not have ended.
    pub is_behind: bool,
    /// Clients whose next request runs only once they have.
    pub held_back: Vec<ClientId>,
}

impl Blocked {
    pub(super) fn begin_turn(&mut self, is_batch_full: bool) {
        (self.allowance, self.is_slowed) = (NAMES_PER_TURN, false);
        self.heed_batch(is_batch_full);
    }

    /// Grants may fill the batch long before the allowance is spent, and a renewal waits for it all.
    fn heed_batch(&mut self, is_full: bool) {
        if is_full && !std::mem::replace(&mut self.is_slowed, true) {
            self.allowance = self.allowance.min(NAMES_PER_FULL_TURN);
        }
    }

    /// Its parts, to be freed.
    pub(super) fn into_all(self) -> impl Iterator<Item = impl Sized> {
        self.clients.into_values()
    }

    pub(super) fn next_timeout(&self) -> Option<Time> {
        if self.is_behind {
            return Some(Time(0));
        }
        self.timeouts
            .first()
            .map(|(time, _)| *time)
            .filter(|time| *time != Time::NEVER)
    }
}

/// The clients waiting on one key.
#[derive(Default)]
struct Line {
    /// By the type that they want it to have, and then by rank.
    waiters: BTreeMap<(Kind, u64), ClientId>,
    /// It is among the keys that are ready.
    is_ready: bool,
}

/// Waiters for leases are in the table, because they bear on who may be granted one.
#[derive(Default)]
pub(super) struct ListWaiters {
    lines: [HashMap<Box<[u8]>, Line>; DATABASES],
    clients: usize,
    /// Awaited keys that have changed.
    ready: VecDeque<(Db, Box<[u8]>)>,
}

impl ListWaiters {
    pub(super) fn is_empty(&self) -> bool {
        self.clients == 0
    }

    pub(super) fn changed(&mut self, db: Db, key: &[u8]) {
        if let Some(line) = self.lines[db as usize].get_mut(key)
            && !std::mem::replace(&mut line.is_ready, true)
        {
            self.ready.push_back((db, key.into()));
        }
    }

    /// Whether the key may have something that its waiters have yet to get.
    pub(super) fn is_ready(&self, db: Db, key: &[u8]) -> bool {
        let line = self.lines[db as usize].get(key);
        line.is_some_and(|line| line.is_ready)
    }

    fn pop_ready(&mut self) -> Option<(Db, Box<[u8]>)> {
        let (db, key) = self.ready.pop_front()?;
        if let Some(line) = self.lines[db as usize].get_mut(&key) {
            line.is_ready = false;
        }
        Some((db, key))
    }

    fn first(&self, db: Db, key: &[u8], kind: Kind) -> Option<ClientId> {
        let waiters = &self.lines[db as usize].get(key)?.waiters;
        Some(*waiters.range((kind, 0)..=(kind, u64::MAX)).next()?.1)
    }
}

impl Engine {
    pub(super) fn block(&mut self, client: &mut Client, mut block_on: BlockOn, now: Now) {
        let (id, db) = (client.session.id, client.session.db);
        let earlier = client.relayed().and_then(|relayed| relayed.place);
        let rank = match (&block_on.wait, earlier) {
            (Wait::Lease(waiter), _) => waiter.0,
            (_, Some(earlier)) => earlier.rank,
            (_, None) => self.table.next_rank(),
        };
        let (since, until) =
            earlier.map_or((now.time(), block_on.until), |it| (it.since, it.until));
        block_on.until = until;
        if let Some(relayed) = client.relayed() {
            relayed.place = Some(Place { rank, since, until });
            relayed.starts_waiting = Some(self.names_awaited(db, &block_on.wait));
        }
        if let Wait::Pop(keys, pop) = &block_on.wait {
            let waiters = &mut self.notifier.list_waiters;
            for key in keys {
                waiters.lines[db as usize]
                    .entry(key.clone())
                    .or_default()
                    .waiters
                    .insert((pop.kind, rank), id);
            }
            waiters.clients += 1;
            self.table.note_sleep(db, keys, rank, since);
            self.notifier.observe(&mut self.table, &mut self.clients);
        }
        if let Wait::Change(name, token) = &block_on.wait {
            let mut keys = self.table.view(db, now, OriginId::UNKNOWN);
            (self.notifier.observers).add(&mut keys, name, *token, rank, id);
            self.notifier.observe(&mut self.table, &mut self.clients);
        }
        if let Wait::Deadlocks { order, .. } = block_on.wait {
            self.blocked.searches.insert(order, id);
        }
        if let (true, Wait::Lease(waiter)) = (self.blocked.is_behind, &block_on.wait) {
            // It pays for the work that it adds, so that newcomers cannot keep the engine behind.
            self.blocked.allowance += 2 * self.table.awaited_names(*waiter).len();
        }
        client.session.blocked = true;
        self.blocked.timeouts.insert((block_on.until, id));
        self.blocked
            .clients
            .insert(id, Block { block_on, db, rank });
    }

    fn names_awaited(&self, db: Db, wait: &Wait) -> Vec<Awaited> {
        match wait {
            Wait::Pop(keys, _) => Vec::from_iter(keys.iter().map(|key| Awaited::item(db, key))),
            Wait::Lease(waiter) => {
                let names = self.table.awaited_names(*waiter);
                names.map(|name| Awaited::lease(db, name)).collect()
            }
            // Nobody can get ahead of these.
            Wait::Change(..) | Wait::Deadlocks { .. } | Wait::WrongPassword => Vec::new(),
        }
    }

    fn forget_block(&mut self, id: ClientId) -> Option<Wait> {
        let Block { block_on, db, rank } = self.blocked.clients.remove(&id)?;
        self.blocked.timeouts.remove(&(block_on.until, id));
        if let Wait::Pop(keys, pop) = &block_on.wait {
            let lines = &mut self.notifier.list_waiters.lines[db as usize];
            for key in keys {
                if let Some(line) = lines.get_mut(key)
                    && line.waiters.remove(&(pop.kind, rank)).is_some()
                    && line.waiters.is_empty()
                {
                    lines.remove(key);
                }
            }
            self.notifier.list_waiters.clients -= 1;
            self.table.note_waking(db, keys, rank);
        }
        if let Wait::Change(name, _) = &block_on.wait {
            self.notifier.observers.remove(db, name, rank);
        }
        if let Wait::Deadlocks { order, .. } = block_on.wait {
            self.blocked.searches.remove(&order);
        }
        Some(block_on.wait)
    }

    /// Ends a wait that got nothing, and returns the reply that says so.
    pub(super) fn unblock(&mut self, id: ClientId, why: Departure, now: Now) -> Option<Reply> {
        let Block { block_on, db, .. } = self.blocked.clients.get(&id)?;
        let db = *db;
        if let (Wait::Pop(keys, _), Departure::TimedOut) = (&block_on.wait, why) {
            self.table.note_sleep_timeout(db, keys, now.time());
        }
        Some(match self.forget_block(id)? {
            Wait::Change(name, _) if why == Departure::TimedOut => {
                observation(&mut self.table.view(db, now, OriginId::UNKNOWN), &name).1
            }
            Wait::Change(..) | Wait::Deadlocks { .. } => Reply::Null,
            Wait::Pop(..) => Reply::NullArray,
            Wait::WrongPassword => WRONG_PASSWORD.into_reply(),
            Wait::Lease(waiter) => {
                let allowance = &mut self.blocked.allowance;
                if *allowance == 0 && why == Departure::Disconnected {
                    self.table.abandon_wait(waiter, id);
                } else {
                    *allowance = allowance.saturating_sub(self.table.awaited_names(waiter).len());
                    self.table.stop_waiting(waiter, id, why, now);
                }
                Reply::Null
            }
        })
    }

    /// Ends a client's wait if its user may no longer have what it waits for.
    pub(super) fn review_wait(&mut self, id: ClientId, now: Now) {
        let Some((block, client)) = self.blocked.clients.get(&id).zip(self.clients.get(id)) else {
            return;
        };
        let session = &client.session;
        let objection = match &block.block_on.wait {
            Wait::Pop(keys, pop) => {
                let destination = pop.destination().map(|name| (name, Access::WRITE));
                session.objection_to_waiting(keys.iter().map(|key| &**key), destination)
            }
            Wait::Lease(waiter) => {
                let tied_to = self.table.awaiting_session(*waiter);
                let tied_to = tied_to.map(|name| (name, Access::READ));
                session.objection_to_waiting(self.table.awaited_names(*waiter), tied_to)
            }
            Wait::Change(name, _) => session.objection_to_waiting([&**name].into_iter(), None),
            Wait::Deadlocks { .. } => session.objection_to_waiting(std::iter::empty(), None),
            Wait::WrongPassword => None,
        };
        if let Some(error) = objection {
            self.unblock(id, Departure::TimedOut, now);
            self.resume(id, &error.into_reply());
        }
    }

    /// Answers a client that was waiting, and lets its next request run.
    fn resume(&mut self, id: ClientId, reply: &Reply) {
        self.forget_block(id);
        self.clients.touch(id, |client| {
            client.session.blocked = false;
            client.answer(reply, false);
            if client
                .requests
                .as_ref()
                .is_some_and(|left| !left.is_empty())
            {
                self.runnable.push(client);
            }
        });
    }

    /// Ends every wait that can end. It runs between commands, never inside one, so that a freed
    /// name goes to its waiters before anyone else can find it free. If that takes more than
    /// this turn, [`Self::admit_next`] holds back whoever might.
    pub(super) fn serve_waiters(&mut self, now: Now) {
        self.blocked.is_behind = false;
        while !self.blocked.clients.is_empty() || self.table.waiter_count() > 0 {
            self.notifier.observe(&mut self.table, &mut self.clients);
            // A killed client is only marked, until the command that killed it is over.
            while let Some(id) = self.clients.pop_doomed_waiter() {
                self.unblock(id, Departure::Disconnected, now);
            }
            if let Some(answer) = self.table.hand_over(now, &mut self.blocked.allowance) {
                self.answer_lease_waiters(answer);
                self.blocked.heed_batch(self.is_batch_full());
            } else if self.blocked.allowance == 0 {
                self.blocked.is_behind = true;
                break;
            } else if let Some((db, key)) = self.notifier.list_waiters.pop_ready() {
                self.serve_list(db, &key, now);
            } else if !self.serve_observer(now) && !self.pass_time(now) {
                break;
            }
        }
        if self.table.has_events() {
            self.notifier.observe(&mut self.table, &mut self.clients);
        }
        if !self.may_owe_waiters() {
            for id in self.blocked.held_back.drain(..) {
                if let Some(client) = self.clients.get_mut(id) {
                    self.runnable.push(client);
                }
            }
        }
    }

    fn answer_lease_waiters(&mut self, Answer { clients, outcome }: Answer) {
        let reply = match outcome {
            Ok(token) => token.map_or(Reply::Null, |token| Reply::count(token.0)),
            Err(error) => CommandError::from(error).into_reply(),
        };
        clients.into_iter().for_each(|id| self.resume(id, &reply));
    }

    /// Serves the key's waiters in order, for as long as it and the allowance last.
    fn serve_list(&mut self, db: Db, key: &[u8], now: Now) {
        let mut keys = self.table.view(db, now, OriginId::UNKNOWN);
        let Some(kind) = keys.get(key).map(Entry::kind) else {
            return;
        };
        while let Some(id) = self.notifier.list_waiters.first(db, key, kind) {
            let Wait::Pop(_, pop) = &self.blocked.clients[&id].block_on.wait else {
                unreachable!("only pops are in a line");
            };
            let origin = self.clients.get(id).map(|client| client.session.origin);
            let mut keys = self
                .table
                .view(db, now, origin.unwrap_or(OriginId::UNKNOWN));
            if keys.get(key).is_none() {
                return;
            }
            if self.blocked.allowance == 0 {
                return self.notifier.list_waiters.changed(db, key);
            }
            let taken = pop.take(&mut keys, key, self.shared.settings.max_memory);
            let reply = taken.unwrap_or_else(CommandError::into_reply);
            let work = 1 + reply.weight() / POPPED_BYTES_PER_NAME;
            self.blocked.allowance = self.blocked.allowance.saturating_sub(work);
            self.resume(id, &reply);
        }
    }

    pub(super) fn is_seeking_deadlocks(&self) -> bool {
        self.table.is_seeking_deadlocks() || !self.blocked.searches.is_empty()
    }

    /// Does a slice of each search. Only one report leaves in a turn, since it may be long.
    pub(super) fn seek_deadlocks(&mut self, now: Now) {
        if !self.is_seeking_deadlocks() {
            return;
        }
        if let Some(refusal) = self.table.seek_deadlocks(now) {
            self.answer_lease_waiters(refusal);
        }
        let found = self.table.latest_deadlocks();
        if let Some((_, &id)) = self.blocked.searches.range(..=found.order).next() {
            let Wait::Deadlocks { most, .. } = self.blocked.clients[&id].block_on.wait else {
                unreachable!("it has ordered a search");
            };
            let session = &self.clients.get(id).expect("it is blocked").session;
            let reply = deadlock_reply(&found, session, most, now.time());
            self.resume(id, &reply);
        }
    }

    /// Answers one observer, or looks at one name that has changed. Returns whether there was any.
    fn serve_observer(&mut self, now: Now) -> bool {
        let mut work = 1;
        if let Some((db, name)) = self.notifier.observers.pop_changed() {
            let mut keys = self.table.view(db, now, OriginId::UNKNOWN);
            self.notifier.observers.review(&mut keys, &name);
        } else if let Some((id, rank, reply)) = self.notifier.observers.pop_owed() {
            if self.blocked.clients.get(&id).map(|block| block.rank) == Some(rank) {
                work += reply.weight() / POPPED_BYTES_PER_NAME;
                self.resume(id, &reply);
            }
        } else {
            return false;
        }
        self.blocked.allowance = self.blocked.allowance.saturating_sub(work);
        true
    }

    /// Ends the earliest awaited lease or wait that is due. Returns whether there was one.
    fn pass_time(&mut self, now: Now) -> bool {
        let alarm = self.table.next_alarm().unwrap_or(Time::NEVER);
        match self.blocked.timeouts.first() {
            Some(&(timeout, id)) if timeout <= now.time() && timeout < alarm => {
                let reply = self.unblock(id, Departure::TimedOut, now);
                self.resume(id, &reply.expect("a timeout belongs to a blocked client"));
            }
            _ if alarm <= now.time() => self.table.sound_alarm(now),
            _ => return false,
        }
        self.blocked.allowance = self.blocked.allowance.saturating_sub(1);
        true
    }
}
