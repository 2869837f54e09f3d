//! Descriptions of a name, for LOCK.INFO, LOCK.LIST and the status page. Times are in milliseconds.

use super::effect::Grant;
use super::{Blockage, Claim, Entry, Kind, MaxHold, Origin, OriginId, SessionLease, Token, View};
use crate::clock::Time;
use crate::limits;

#[derive(Clone, Debug)]
pub(crate) struct Summary {
    pub name: Vec<u8>,
    /// `None` for a free name.
    pub kind: Option<Kind>,
    /// The token of the oldest lease.
    pub token: Option<Token>,
    /// The age of the oldest lease.
    pub age: Option<u64>,
    pub holders: usize,
    pub waiters: usize,
    pub stock: Option<u64>,
    pub available: Option<u64>,
    /// Until the next lease ends.
    pub next_end: Option<u64>,
    pub blockage: Option<Blockage>,
    /// How many leases have this one as their session.
    pub tied: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub summary: Summary,
    pub holders: Vec<HolderReport>,
    pub waiters: Vec<WaiterReport>,
}

#[derive(Clone, Debug)]
pub(crate) struct HolderReport {
    /// Only strings and native leases have one.
    pub owner: Option<Vec<u8>>,
    pub token: Token,
    pub claim: Claim,
    /// The crash simulation looks from time zero, where every age is 0.
    #[cfg(test)]
    pub granted: Time,
    pub age: u64,
    pub since_renewal: u64,
    /// `None` with no TTL.
    pub left: Option<u64>,
    pub session: Option<SessionLease>,
    /// Its own cap or that of `--max-hold`, whichever is shorter.
    pub max_hold: Option<u64>,
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug)]
pub(crate) struct WaiterReport {
    pub owner: Vec<u8>,
    pub claim: Claim,
    pub ttl: u64,
    pub waited: u64,
    pub session: Option<SessionLease>,
    pub origin: Option<Origin>,
}

impl View<'_> {
    /// The name with up to `most` holders, oldest first, and as many waiters, in order.
    pub(crate) fn report(&mut self, name: &[u8], most: usize) -> Report {
        self.get(name);
        self.report_on(name, self.peek(name), most)
    }

    /// The same, of an entry as it stands. It ends nothing.
    pub(crate) fn report_on(&self, name: &[u8], entry: Option<&Entry>, most: usize) -> Report {
        let holders = match entry.map(|entry| (entry, entry.leases())) {
            None => Vec::new(),
            Some((entry, None)) => {
                vec![self.holder(
                    name,
                    entry.string(),
                    Claim::EXCLUSIVE,
                    entry.grant(),
                    entry.origin,
                )]
            }
            Some((_, Some(leases))) => (leases.holders().take(most))
                .map(|held| {
                    self.holder(name, Some(&held.owner), held.claim, held.grant, held.origin)
                })
                .collect(),
        };
        let queues = &self.table.queues;
        let line = queues.line(self.db, name).into_iter();
        let waiters = line.flat_map(|line| &line.order).take(most).map(|id| {
            let waiter = &queues.waiters[id];
            WaiterReport {
                owner: waiter.request.owner.to_vec(),
                claim: waiter.request.claim,
                ttl: waiter.request.ttl,
                waited: self.now.time().since(waiter.since),
                session: waiter.request.session.clone(),
                origin: self.table.origins.get(waiter.origin),
            }
        });
        Report {
            summary: self.summarize(name, entry),
            holders,
            waiters: waiters.collect(),
        }
    }

    /// The name with its oldest holder, unless that is a value too large to be an owner.
    pub(crate) fn glance(&mut self, name: &[u8]) -> Report {
        let value = self.get(name).and_then(Entry::string);
        if value.is_none_or(|value| value.len() <= limits::LOCK_TEXT_BYTES) {
            return self.report(name, 1);
        }
        Report {
            summary: self.summary(name),
            holders: Vec::new(),
            waiters: Vec::new(),
        }
    }

    pub(crate) fn summary(&mut self, name: &[u8]) -> Summary {
        self.get(name);
        self.summarize(name, self.peek(name))
    }

    /// How long the oldest lease on an entry from [`Self::scan`] has been held.
    pub(crate) fn age(&self, entry: &Entry) -> Option<u64> {
        oldest(entry).map(|grant| self.now.time().since(grant.granted))
    }

    fn summarize(&self, name: &[u8], entry: Option<&Entry>) -> Summary {
        let leases = entry.and_then(Entry::leases);
        let stock = leases.and_then(|leases| leases.stock);
        let next_end = match leases {
            Some(leases) => leases.by_deadline().next().map(|held| held.grant.deadline),
            None => entry.map(Entry::ends),
        };
        let next_end = next_end
            .into_iter()
            .chain(self.first_session_end(name))
            .min();
        let line = self.table.queues.line(self.db, name);
        Summary {
            name: name.to_vec(),
            kind: entry.map(Entry::kind),
            token: entry.and_then(oldest).map(|grant| grant.token),
            age: entry.and_then(|entry| self.age(entry)),
            holders: entry.map_or(0, Entry::holder_count),
            waiters: line.map_or(0, |line| line.order.len()),
            stock,
            available: stock
                .zip(leases)
                .map(|(stock, leases)| stock - leases.units()),
            next_end: next_end.and_then(|deadline| self.left(deadline)),
            blockage: self.table.blockage(self.db, name, self.now.time()),
            tied: entry.map_or(0, |entry| self.keyspace().ties.count_tied_to(entry)),
        }
    }

    /// Milliseconds until a deadline, if it is one.
    pub(crate) fn left(&self, deadline: Time) -> Option<u64> {
        self.table.batch.show_time_left();
        (deadline != Time::NEVER).then(|| self.now.left(deadline))
    }

    fn holder(
        &self,
        name: &[u8],
        owner: Option<&[u8]>,
        claim: Claim,
        grant: Grant,
        origin: OriginId,
    ) -> HolderReport {
        HolderReport {
            owner: owner.map(<[u8]>::to_vec),
            token: grant.token,
            claim,
            #[cfg(test)]
            granted: grant.granted,
            age: self.now.time().since(grant.granted),
            since_renewal: self.now.time().since(grant.renewed),
            left: self.left(self.deadline_of(name, grant)),
            session: self.session_of(name, grant.token).cloned(),
            max_hold: self.cap_of(name, grant.token).map(MaxHold::get),
            origin: self.table.origins.get(origin),
        }
    }
}

pub(super) fn oldest(entry: &Entry) -> Option<Grant> {
    match entry.leases() {
        Some(leases) => leases.holders().next().map(|holder| holder.grant),
        None => Some(entry.grant()),
    }
}
