//! Deadlocks: cycles of owners that wait for one another.
//!
//! An owner that has a request queued is taken to release nothing until that is answered. A search
//! copies what matters (`gather`), removes all that could still be served (`unwind`), and finds the
//! cycles in the rest (`cycles`). It can stop after any step, so a large one takes several turns.

mod cycles;
mod gather;
mod graph;
mod owners;
mod unwind;

use std::rc::Rc;

pub(super) use owners::{HeldBy, Owners};

use super::work::count_step;
use super::{Answer, Claim, Db, Departure, LeaseError, Table, Token, WaiterId};
use crate::clock::{Now, Time};
use crate::limits;
use cycles::Walk;
use gather::Gathering;
use graph::Graph;
use unwind::Unwinding;

/// Awaited names with several holders that are tried for a new waiter's owner.
const PROBED_NAMES: usize = 256;
/// For how long the page and the metrics make do with the findings of a large search.
const REST_MILLIS: u64 = 2000;

/// One owner's wait for the next.
pub(crate) struct Link {
    pub owner: Rc<[u8]>,
    pub name: Rc<[u8]>,
    pub claim: Claim,
    pub since: Time,
    pub waits_for: Rc<[u8]>,
    /// Of that owner's lease on the name. `None` if it is ahead in the queue.
    pub token: Option<Token>,
}

pub(crate) struct Cycle {
    pub db: Db,
    pub length: usize,
    /// Of a long cycle, only a stretch.
    pub links: Vec<Link>,
}

#[derive(Default)]
pub(crate) struct Findings {
    /// Those that were not kept too.
    pub count: usize,
    pub cycles: Vec<Cycle>,
    /// The last order that was placed before the search began.
    pub order: u64,
    ended: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Gather,
    Unwind,
    Walk,
    Shed,
}

struct Search {
    stage: Stage,
    /// It leaves out waiters that came later.
    last_arrival: u64,
    graph: Graph,
    gathering: Gathering,
    unwinding: Unwinding,
    walk: Walk,
}

impl Search {
    fn new(graph: Graph, gathering: Gathering, walk: Walk) -> Self {
        Self {
            stage: Stage::Gather,
            last_arrival: gathering.last_arrival,
            graph,
            gathering,
            unwinding: Unwinding::default(),
            walk,
        }
    }

    fn of_everything(table: &Table) -> Self {
        let mut walk = Walk::default();
        walk.findings.order = table.searches.orders;
        Self::new(Graph::default(), Gathering::of_everything(table), walk)
    }

    /// It finds one cycle if this waiter is on any.
    fn around(id: WaiterId, table: &Table) -> Self {
        let mut graph = Graph::default();
        let gathering = Gathering::around(id, table, &mut graph);
        Self::new(graph, gathering, Walk::back_to(id))
    }

    /// Returns the findings, if this much work was enough.
    fn advance(&mut self, table: &Table, now: Time, mut allowance: usize) -> Option<Findings> {
        while allowance > 0 {
            count_step();
            let graph = &mut self.graph;
            let (work, next) = match self.stage {
                Stage::Gather => (self.gathering.step(table, graph, now), Stage::Unwind),
                Stage::Unwind => (self.unwinding.step(graph), Stage::Walk),
                Stage::Walk => (self.walk.step(graph), Stage::Shed),
                Stage::Shed if graph.shed() => (Some(1), Stage::Shed),
                Stage::Shed => {
                    self.walk.findings.ended = now;
                    return Some(std::mem::take(&mut self.walk.findings));
                }
            };
            match work {
                Some(work) => allowance = allowance.saturating_sub(work),
                None => self.stage = next,
            }
        }
        None
    }
}

/// The searches that go on from turn to turn.
pub(super) struct Searches {
    orders: u64,
    survey: Option<Box<Search>>,
    latest: Rc<Findings>,
    /// About one of [`Owners::doubts`], with its number of arrival.
    inquiry: Option<(WaiterId, u64, Box<Search>)>,
    slice: usize,
}

impl Default for Searches {
    fn default() -> Self {
        Self {
            orders: 0,
            survey: None,
            latest: Rc::default(),
            inquiry: None,
            slice: limits::DEADLOCK_STEPS,
        }
    }
}

impl Table {
    /// The deadlocks at this instant, if one slice of work can find them.
    pub(crate) fn deadlocks_now(&mut self, now: Time) -> Option<Rc<Findings>> {
        let findings = Search::of_everything(self).advance(self, now, self.searches.slice)?;
        self.searches.latest = Rc::new(findings);
        Some(self.latest_deadlocks())
    }

    /// Has a search made over the next turns. Findings with this order, or a later one, answer it.
    pub(crate) fn order_deadlock_search(&mut self) -> u64 {
        self.searches.orders += 1;
        self.searches.orders
    }

    pub(crate) fn latest_deadlocks(&self) -> Rc<Findings> {
        self.searches.latest.clone()
    }

    /// For those who cannot wait, and will look again.
    pub(crate) fn recent_deadlocks(&mut self, now: Time) -> Rc<Findings> {
        self.deadlocks_now(now).unwrap_or_else(|| {
            let (latest, orders) = (self.latest_deadlocks(), self.searches.orders);
            if latest.order == orders && (orders == 0 || now.since(latest.ended) >= REST_MILLIS) {
                self.order_deadlock_search();
            }
            latest
        })
    }

    pub(crate) fn is_seeking_deadlocks(&self) -> bool {
        let searches = &self.searches;
        searches.latest.order < searches.orders
            || searches.survey.is_some()
            || searches.inquiry.is_some()
            || !self.queues.owners.doubts.is_empty()
    }

    /// Does one turn's share of searching. It may end the wait of a request with NODEADLOCK.
    pub(crate) fn seek_deadlocks(&mut self, now: Now) -> Option<Answer> {
        // One search of everything can clear a crowd of doubts, where each would walk the crowd.
        if self.queues.owners.doubts.len() > 1 {
            let has_rested = now.time().since(self.searches.latest.ended) >= REST_MILLIS;
            let latest = &self.searches.latest;
            if latest.order == self.searches.orders && (latest.count == 0 || has_rested) {
                self.order_deadlock_search();
            }
        }
        self.advance_survey(now.time());
        let id = self.advance_inquiry(now.time())?;
        self.note_timeout(id, now.time());
        let waiter = self.queues.remove(id, None);
        self.origins.release(waiter.origin);
        Some(Answer {
            clients: waiter.clients,
            outcome: Err(LeaseError::Deadlock),
        })
    }

    fn advance_survey(&mut self, now: Time) {
        let is_wanted = self.searches.latest.order < self.searches.orders;
        let running = self.searches.survey.take();
        let begin = || is_wanted.then(|| Box::new(Search::of_everything(self)));
        let Some(mut search) = running.or_else(begin) else {
            return;
        };
        let last_arrival = search.last_arrival;
        let findings = search.advance(self, now, self.searches.slice);
        if findings.as_ref().is_some_and(|it| it.count == 0) {
            let (doubts, waiters) = (&mut self.queues.owners.doubts, &self.queues.waiters);
            doubts.retain(|id| waiters[id].arrival > last_arrival);
        }
        match findings {
            None => self.searches.survey = Some(search),
            Some(findings) if findings.order > self.searches.latest.order => {
                self.searches.latest = Rc::new(findings);
            }
            // A quick search has overtaken it.
            Some(_) => {}
        }
    }

    /// Returns a waiter that has turned out to close a cycle.
    fn advance_inquiry(&mut self, now: Time) -> Option<WaiterId> {
        let (id, arrival, mut search) = self.searches.inquiry.take().or_else(|| {
            let id = *self.queues.owners.doubts.first()?;
            let search = Box::new(Search::around(id, self));
            Some((id, self.queues.waiters[&id].arrival, search))
        })?;
        let is_there = self.queues.waiters.get(&id).map(|it| it.arrival) == Some(arrival);
        if !is_there {
            search.stage = Stage::Shed;
        }
        let Some(findings) = search.advance(self, now, self.searches.slice) else {
            self.searches.inquiry = Some((id, arrival, search));
            return None;
        };
        (is_there && self.queues.owners.doubts.remove(&id) && findings.count > 0).then_some(id)
    }

    /// Takes a client that has just queued out again if that has closed a cycle. If one slice of
    /// work cannot tell, it stays until [`Self::seek_deadlocks`] can.
    pub(crate) fn refuse_deadlock(
        &mut self,
        id: WaiterId,
        client: u64,
        now: Now,
    ) -> Result<(), LeaseError> {
        // One that joins its owner's wait adds nothing.
        if self.queues.waiters[&id].clients.len() > 1 || !self.may_be_waited_for(id) {
            return Ok(());
        }
        let mut search = Search::around(id, self);
        let early = search.advance(self, now.time(), self.searches.slice);
        let is_partial = search.stage == Stage::Gather;
        if is_partial {
            search.gathering.give_up(&mut search.graph);
        }
        // What is left is in proportion to the one slice that was gathered.
        let findings = early.or_else(|| search.advance(self, now.time(), usize::MAX));
        if findings.is_some_and(|it| it.count > 0) {
            self.stop_waiting(id, client, Departure::TimedOut, now);
            return Err(LeaseError::Deadlock);
        }
        self.queues.owners.doubts.extend(is_partial.then_some(id));
        Ok(())
    }

    /// Most waiters are last in their lines, and hold nothing that is wanted. It errs towards yes.
    fn may_be_waited_for(&self, id: WaiterId) -> bool {
        let (queues, waiter) = (&self.queues, &self.queues.waiters[&id]);
        let (db, owner, owners) = (waiter.db, &waiter.request.owner, &queues.owners);
        let is_last = |name: &Rc<[u8]>| {
            (queues.line(db, name)).is_some_and(|line| line.order.last() == Some(&id))
        };
        let is_holder = |(db, name): &(Db, Box<[u8]>)| {
            count_step();
            let leases = self
                .live_entry(*db, name, Time(0))
                .and_then(|it| it.leases());
            leases.is_some_and(|leases| leases.by_owner(owner).is_some())
        };
        !waiter.request.names.iter().all(is_last)
            || owners.has_several_waits(db, owner)
            || owners.is_sole_holder(owner)
            || owners.shared_names.len() > PROBED_NAMES
            || owners.shared_names.iter().any(is_holder)
    }

    /// Call it once the waiter is in its lines.
    pub(super) fn note_holder(&mut self, db: Db, name: &[u8]) {
        let keyspace = &self.keyspaces[db as usize];
        let entry = keyspace.find(name).map(|id| keyspace.get(id));
        self.queues.set_holder(db, name, entry);
    }
}

#[cfg(test)]
impl Table {
    /// Makes a small search take many turns.
    pub(crate) fn limit_deadlock_steps(&mut self, most: usize) {
        self.searches.slice = most;
    }
}
