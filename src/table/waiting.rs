//! LOCK.ACQUIRE: who may have a lease now, who waits, and handing a freed name over in order.

use smallvec::{SmallVec, smallvec};

use super::grant::lease_of;
use super::lease::Leases;
use super::queue::{Blocker, Waiter};
use super::work::count_step;
use super::{
    Claim, Db, Holding, LeaseError, OriginId, Place, Request, Table, Token, View, WaiterId,
};
use crate::clock::{Now, Time};

/// How many holders of one name hear `wanted` for one request.
const WANTED_NOTICES: usize = 32;

#[derive(Debug, PartialEq)]
pub(crate) enum Acquired {
    Granted(Token),
    Refused,
    Queued(WaiterId),
}

/// How a wait ended, for the clients that were in it.
pub(crate) struct Answer {
    pub clients: SmallVec<[u64; 1]>,
    pub outcome: Result<Option<Token>, LeaseError>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Departure {
    TimedOut,
    Disconnected,
}

enum Verdict {
    Free,
    /// The owner has this very lease already.
    Held,
    /// It asks for more than the whole stock.
    Hopeless,
    /// By something on the name with this index.
    Blocked(usize, Blocker),
}

fn is_retry(earlier: &Request, again: &Request) -> bool {
    earlier.claim.is_retried_by(again.claim)
        && earlier.session == again.session
        && earlier.max_hold == again.max_hold
        && earlier.names.len() == again.names.len()
        && again.names.iter().all(|name| earlier.names.contains(name))
}

impl View<'_> {
    /// `waiting_client` is the client to queue if it must wait. `has_room` says whether there is
    /// memory for a new lease or waiter; a retry needs none.
    pub(crate) fn acquire(
        &mut self,
        request: Request,
        waiting_client: Option<u64>,
        has_room: bool,
    ) -> Result<Acquired, LeaseError> {
        let (db, now) = (self.db, self.now.time());
        if self.holds_all(&request)? {
            return Ok(Acquired::Granted(self.renew_request(&request)));
        }
        for name in &request.names {
            self.admit_lease(name, request.max_hold, request.ttl)?;
        }
        self.dismiss_abandoned(&request);
        if let Some(id) = self.queued_as(&request)? {
            return Ok(self.rejoin(id, request, waiting_client));
        }
        let earlier = self.table.queues.departed.find(db, &request, now);
        let earlier = earlier.filter(|earlier| is_retry(&earlier.request, &request));
        let earlier = earlier.map(|earlier| (earlier.id, earlier.since));
        let returning = self.table.queues.returning.take();
        // It was let in before, so it is not turned away now.
        let has_room = has_room || returning.is_some();
        let returning = returning.map(|place| (WaiterId(place.rank), place.since));
        let (id, since) = match returning.or(earlier) {
            Some(remembered) => remembered,
            None => (self.table.queues.next_id(), now),
        };
        let (index, blocker) = match self.judge(&request, id)? {
            Verdict::Held => unreachable!("that was ruled out above"),
            Verdict::Free if !has_room => return Err(LeaseError::OutOfMemory),
            Verdict::Free if self.is_crowded(&request) => return Err(LeaseError::TooManyHolders),
            Verdict::Free => {
                self.table.queues.departed.take(db, &request, now);
                return Ok(Acquired::Granted(self.grant(&request)));
            }
            Verdict::Hopeless => {
                self.count_refusal(&request.names[0]);
                return Ok(Acquired::Refused);
            }
            Verdict::Blocked(index, blocker) => (index, blocker),
        };
        let Some(client) = waiting_client else {
            self.tell_holders(&request);
            self.count_refusal(&request.names[index]);
            return Ok(Acquired::Refused);
        };
        if self.table.queues.is_full() {
            return Err(LeaseError::TooManyWaiters);
        }
        if !has_room {
            return Err(LeaseError::OutOfMemory);
        }
        if self.is_crowded(&request) {
            return Err(LeaseError::TooManyHolders);
        }
        self.tell_holders(&request);
        self.table
            .activity
            .found_taken(db, &request.names[index], now);
        self.table.queues.departed.take(db, &request, now);
        let names = request.names.clone();
        let waiter = Waiter {
            db,
            request,
            since,
            arrival: self.table.queues.owners.next_arrival(),
            origin: self.table.origins.retain(self.origin),
            clients: smallvec![client],
            watching: None,
        };
        self.table.queues.add(id, waiter);
        self.table.note_waiter(id);
        self.await_own_session(id);
        self.table.queues.watch(id, Some((index, blocker)));
        for name in &names {
            let due = self.get(name).map_or(Time::NEVER, |entry| entry.due);
            self.table.queues.set_alarm(db, name, due);
            let line = self.table.queues.line(db, name);
            if line.is_some_and(|line| line.order.len() == 1) {
                self.await_sessions(name);
            }
            self.table.note_holder(db, name);
        }
        Ok(Acquired::Queued(id))
    }

    /// A waiter that was let in is granted its lease even so.
    fn is_crowded(&mut self, request: &Request) -> bool {
        let mut names = request.names.iter();
        request.claim != Claim::EXCLUSIVE
            && names.any(|name| {
                self.leases(name).is_some_and(Leases::is_crowded)
                    || (request.session.is_some() && self.has_too_many_ties(name))
            })
    }

    /// The owner's new request must not be taken for a repeat of one whose client has gone.
    fn dismiss_abandoned(&mut self, request: &Request) {
        for name in &request.names {
            let queues = &self.table.queues;
            let line = queues.line(self.db, name);
            if let Some(&id) = line.and_then(|line| line.by_owner.get(&request.owner))
                && queues.waiters[&id].clients.is_empty()
            {
                self.table.dismiss(id, Departure::Disconnected, self.now);
            }
        }
    }

    /// The place that this owner has in the queue, if the request repeats the one that took it.
    fn queued_as(&self, request: &Request) -> Result<Option<WaiterId>, LeaseError> {
        let queues = &self.table.queues;
        let mut lines = request
            .names
            .iter()
            .filter_map(|name| queues.line(self.db, name));
        match lines.find_map(|line| line.by_owner.get(&request.owner)) {
            Some(id) if !is_retry(&queues.waiters[id].request, request) => {
                Err(LeaseError::DifferentLease)
            }
            found => Ok(found.copied()),
        }
    }

    fn rejoin(&mut self, id: WaiterId, request: Request, waiting_client: Option<u64>) -> Acquired {
        let Some(client) = waiting_client else {
            self.tell_holders(&request);
            self.count_refusal(&request.names[0]);
            return Acquired::Refused;
        };
        let Table {
            queues, origins, ..
        } = &mut *self.table;
        let waiter = queues.waiters.get_mut(&id).expect("it was just found");
        waiter.clients.push(client);
        // Every client in the wait is told the same token, so none may get less than it asked for.
        waiter.request.ttl = waiter.request.ttl.max(request.ttl);
        waiter.request.claim = request.claim;
        let earlier = std::mem::replace(&mut waiter.origin, origins.retain(self.origin));
        origins.release(earlier);
        // Its limit may have changed.
        queues.woken.insert(id);
        Acquired::Queued(id)
    }

    /// Every request passes here, on arrival and before it is granted.
    fn holds_all(&mut self, request: &Request) -> Result<bool, LeaseError> {
        self.check_session(request)?;
        let mut tokens = SmallVec::<[Option<Token>; 1]>::new();
        for name in &request.names {
            let entry = self.get(name);
            let lease = entry.and_then(|entry| lease_of(entry, Holding::of(&request.owner)));
            if let Some((entry, (claim, grant))) = entry.zip(lease)
                && (!claim.is_retried_by(request.claim)
                    || entry.max_hold(grant.token) != request.max_hold)
            {
                return Err(LeaseError::DifferentLease);
            }
            let session = request.session.as_ref();
            if lease.is_some_and(|(_, grant)| self.session_of(name, grant.token) != session) {
                return Err(LeaseError::DifferentLease);
            }
            tokens.push(lease.map(|(_, grant)| grant.token));
        }
        if tokens.iter().any(|token| *token != tokens[0]) {
            return Err(LeaseError::PartlyHeld);
        }
        Ok(tokens[0].is_some())
    }

    /// Judges a request that stands at `place` in the queue.
    fn judge(&mut self, request: &Request, place: WaiterId) -> Result<Verdict, LeaseError> {
        count_step();
        for name in &request.names {
            match (self.stock(name), request.claim.stock_units()) {
                (Some(_), None) => return Err(LeaseError::HasStock),
                (None, Some(_)) => return Err(LeaseError::NoStock),
                (Some((stock, _)), Some(units)) if units > stock => return Ok(Verdict::Hopeless),
                _ => {}
            }
        }
        for (index, name) in request.names.iter().enumerate() {
            let queues = &self.table.queues;
            let line = queues.line(self.db, name);
            let ahead = line.and_then(|line| queues.conflict_before(line, request.claim, place));
            let ahead = ahead.map(Blocker::Waiter);
            let twin = line.and_then(|line| line.twin_before(request.claim, place));
            if let Some(blocker) = ahead.or_else(|| self.holder_in_the_way(name, request.claim)) {
                // Readers watch one another, so that what blocks them all wakes only the first.
                return Ok(Verdict::Blocked(
                    index,
                    twin.map_or(blocker, Blocker::Waiter),
                ));
            }
        }
        Ok(Verdict::Free)
    }

    fn holder_in_the_way(&mut self, name: &[u8], claim: Claim) -> Option<Blocker> {
        let Some(leases) = self.get(name)?.leases() else {
            return Some(Blocker::Key);
        };
        match claim {
            Claim::Counted { units, limit } if leases.units() > 0 || leases.len() == 0 => {
                let capacity = limit.or(leases.stock).unwrap_or(0);
                (leases.units() + units > capacity).then_some(Blocker::Key)
            }
            _ if leases.units() > 0 => leases.last_to_end().map(Blocker::Holder),
            _ => {
                let token = leases.conflicts.any_before(claim, u64::MAX)?;
                Some(Blocker::Holder(Token(token)))
            }
        }
    }

    /// Sends `wanted` for the leases that stand in the request's way.
    fn tell_holders(&mut self, request: &Request) {
        if !self.table.events.interest.leases {
            return;
        }
        for name in &request.names {
            let Some(entry) = self.get(name) else {
                continue;
            };
            let tokens: Vec<Token> = match entry.leases() {
                None => vec![entry.token()],
                Some(leases) if leases.units() > 0 => {
                    let ending_first = leases.by_deadline().take(WANTED_NOTICES);
                    ending_first.map(|holder| holder.grant.token).collect()
                }
                Some(leases) => {
                    let conflicting = leases.conflicts.all(request.claim);
                    conflicting.take(WANTED_NOTICES).map(Token).collect()
                }
            };
            for token in tokens {
                self.table.events.lease(self.db, name, "wanted", token);
            }
        }
    }
}

impl Table {
    /// A rank behind everyone's, for a client that waits for something other than a lease.
    pub(crate) fn next_rank(&mut self) -> u64 {
        self.queues.next_id().0
    }

    /// Puts every later waiter behind this rank.
    pub(crate) fn skip_ranks_to(&mut self, rank: u64) {
        self.queues.issued_ids = self.queues.issued_ids.max(rank);
    }

    /// Gives the next request for a lease the place that it had before.
    pub(crate) fn expect_waiter(&mut self, place: Option<Place>) {
        self.queues.returning = place;
    }

    /// When a lease on an awaited name, or the session of a waiter, next ends.
    pub(crate) fn next_alarm(&self) -> Option<Time> {
        let own = self.queues.alarms.first().map(|(time, ..)| *time);
        own.into_iter().chain(self.next_session_alarm()).min()
    }

    /// Ends the lease behind [`Self::next_alarm`], which must be due.
    pub(crate) fn sound_alarm(&mut self, now: Now) {
        if self.next_session_alarm() == self.next_alarm() {
            return self.sound_session_alarm(now);
        }
        let (_, db, name) = self
            .queues
            .alarms
            .first()
            .cloned()
            .expect("an alarm is due");
        let mut view = self.view(db, now, OriginId::UNKNOWN);
        let due = view.get(&name).map_or(Time::NEVER, |entry| entry.due);
        self.queues.set_alarm(db, &name, due);
    }

    /// Drops the remembered places that have lapsed.
    pub(crate) fn forget_places(&mut self, now: Now) {
        self.queues.departed.forget_lapsed(now.time());
    }

    /// Whether a name is awaited, and one of its waiters might have it now.
    pub(crate) fn may_be_handed_over(&self, db: Db, name: &[u8], now: Now) -> bool {
        self.queues.line(db, name).is_some() && !self.is_held_whole(db, name, now)
    }

    /// Whether a name has a plain holder, which keeps all its waiters out.
    pub(crate) fn is_held_whole(&self, db: Db, name: &[u8], now: Now) -> bool {
        let keyspace = &self.keyspaces[db as usize];
        let id = keyspace.find(name);
        id.is_some_and(|id| keyspace.get(id).leases().is_none() && keyspace.is_live(id, now.time()))
    }

    /// Even one that is due.
    pub(crate) fn has_key(&self, db: Db, key: &[u8]) -> bool {
        self.keyspaces[db as usize].find(key).is_some()
    }

    /// How many names a waiter has asked for.
    pub(crate) fn awaited_names(&self, id: WaiterId) -> impl ExactSizeIterator<Item = &[u8]> {
        self.queues.waiters[&id]
            .request
            .names
            .iter()
            .map(|name| &**name)
    }

    /// Ends the next wait that can end. Each waiter that it looks at takes its names off
    /// `allowance`, and it gives up when that is spent.
    pub(crate) fn hand_over(&mut self, now: Now, allowance: &mut usize) -> Option<Answer> {
        while *allowance > 0
            && let Some(id) = self.queues.woken.pop_first()
        {
            *allowance = allowance.saturating_sub(self.awaited_names(id).len());
            let waiter = &self.queues.waiters[&id];
            if waiter.clients.is_empty() {
                self.dismiss(id, Departure::Disconnected, now);
                continue;
            }
            let (request, since) = (waiter.request.clone(), waiter.since);
            let mut view = self.view(waiter.db, now, waiter.origin);
            let verdict = match view.holds_all(&request) {
                Ok(true) => Ok(Verdict::Held),
                Ok(false) => view.judge(&request, id),
                Err(error) => Err(error),
            };
            let is_new = matches!(verdict, Ok(Verdict::Free));
            let outcome = match verdict {
                Ok(Verdict::Blocked(index, blocker)) => {
                    self.queues.watch(id, Some((index, blocker)));
                    continue;
                }
                Ok(Verdict::Free) => Ok(Some(view.grant(&request))),
                Ok(Verdict::Held) => Ok(Some(view.renew_request(&request))),
                // A stock that was deleted has fallen to nothing.
                Ok(Verdict::Hopeless) | Err(LeaseError::NoStock) => Ok(None),
                Err(error) => Err(error),
            };
            match outcome {
                Ok(Some(_)) => self.activity.wait.observe(now.time().since(since)),
                _ => self.activity.count_refusal(&request.names[0]),
            }
            let granted = outcome.ok().flatten().filter(|_| is_new);
            let Waiter {
                clients, origin, ..
            } = self.queues.remove(id, granted);
            self.origins.release(origin);
            return Some(Answer { clients, outcome });
        }
        None
    }

    /// Takes a client out of a wait that has not been answered.
    pub(crate) fn stop_waiting(&mut self, id: WaiterId, client: u64, why: Departure, now: Now) {
        if why == Departure::TimedOut {
            self.note_timeout(id, now.time());
        }
        if self.remove_client(id, client) {
            self.dismiss(id, why, now);
        }
    }

    /// The same for a client that has gone. It can be granted nothing from now on, and
    /// [`Self::hand_over`] takes it out of its lines when there is time.
    pub(crate) fn abandon_wait(&mut self, id: WaiterId, client: u64) {
        if self.remove_client(id, client) {
            self.queues.woken.insert(id);
        }
    }

    /// Returns whether it was the waiter's last.
    fn remove_client(&mut self, id: WaiterId, client: u64) -> bool {
        let waiter = self.queues.waiters.get_mut(&id);
        let clients = &mut waiter.expect("the waiter is queued").clients;
        clients.retain(|other| *other != client);
        clients.is_empty()
    }

    fn dismiss(&mut self, id: WaiterId, why: Departure, now: Now) {
        let waiter = self.queues.remove(id, None);
        self.origins.release(waiter.origin);
        if why == Departure::Disconnected {
            self.queues.departed.remember(id, waiter, now.time());
        }
    }
}
