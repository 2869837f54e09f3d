//! The first part of a search: copying what matters from the table, which changes meanwhile.
//!
//! It takes only what was there when it began. Leaving a wait or a lease out can hide a deadlock but
//! never make one, so whatever the copy shows was true at that instant.

use std::rc::Rc;

use ahash::HashMap;
use smallvec::SmallVec;

use super::graph::{Graph, Line, Owner, Stock, Wait};
use super::owners::OwnedWait;
use crate::clock::Time;
use crate::limits;
use crate::table::{Claim, Db, Table, Token, WaiterId};

/// Each goes on after the lease or the wait that it names.
enum Task {
    Holders(usize, Token),
    WaitsOf(usize, WaiterId),
    Queue(usize, WaiterId),
    /// Every wait on the server.
    Survey(Option<OwnedWait>),
}

pub(super) struct Gathering {
    pub last_arrival: u64,
    last_token: Token,
    tasks: Vec<Task>,
    /// Queues may be long, and most cycles need none, so they come last.
    later: Vec<Task>,
    owners: HashMap<(Db, Rc<[u8]>), usize>,
    lines: HashMap<(Db, Rc<[u8]>), usize>,
}

impl Gathering {
    pub(super) fn of_everything(table: &Table) -> Self {
        Self {
            last_arrival: table.queues.owners.arrivals,
            last_token: table.last_token,
            tasks: Vec::new(),
            later: vec![Task::Survey(None)],
            owners: HashMap::default(),
            lines: HashMap::default(),
        }
    }

    /// Of all that this waiter depends on, and that came no later than it did.
    pub(super) fn around(id: WaiterId, table: &Table, graph: &mut Graph) -> Self {
        let mut gathering = Self {
            last_arrival: table.queues.waiters[&id].arrival,
            later: Vec::new(),
            ..Self::of_everything(table)
        };
        gathering.add_wait(id, table, graph);
        gathering
    }

    /// Returns the work that it did, or `None` when all is copied.
    pub(super) fn step(&mut self, table: &Table, graph: &mut Graph, now: Time) -> Option<usize> {
        let queues = &table.queues;
        let mut work = 1;
        match self.tasks.pop().or_else(|| self.later.pop())? {
            Task::Holders(line, last) => _ = self.add_holder(line, last, table, graph, now),
            Task::WaitsOf(owner, last) => {
                let Owner { db, name, .. } = &graph.owners[owner];
                if let Some(id) = queues.owners.next_of(*db, name, last) {
                    self.tasks.push(Task::WaitsOf(owner, id));
                    work += self.add_wait(id, table, graph);
                }
            }
            Task::Queue(line, last) => {
                let queue = queues.line(graph.lines[line].db, &graph.lines[line].name);
                let next = queue.and_then(|it| it.order.range(WaiterId(last.0 + 1)..).next());
                if let Some(&id) = next {
                    self.later.push(Task::Queue(line, id));
                    work += self.add_wait(id, table, graph);
                }
            }
            // A queue leads only to lower ranks. So each cycle has an owner that holds an awaited
            // name or has several waits, and only what those depend on is copied.
            Task::Survey(last) => {
                if let Some(next @ (db, owner, id)) = queues.owners.next_after(last.as_ref()) {
                    self.later.push(Task::Survey(Some(next.clone())));
                    if last.is_some_and(|last| (last.0, &last.1) == (*db, owner)) {
                        self.owner(*db, owner, graph);
                    }
                    let names = &queues.waiters[id].request.names;
                    names.iter().for_each(|it| _ = self.line(*db, it, graph));
                    work = names.len();
                }
            }
        }
        Some(work)
    }

    /// Makes do with what it has.
    pub(super) fn give_up(&mut self, graph: &mut Graph) {
        self.tasks.clear();
        self.later.clear();
        // Those who were left out may buy it all.
        let stocks = graph.lines.iter_mut().filter_map(|it| it.stock.as_mut());
        stocks.for_each(|stock| stock.least = 0);
    }

    fn owner(&mut self, db: Db, name: &Rc<[u8]>, graph: &mut Graph) -> usize {
        *self.owners.entry((db, name.clone())).or_insert_with(|| {
            let index = graph.owners.len();
            graph.owners.push(Owner {
                db,
                name: name.clone(),
                waits: SmallVec::new(),
                unanswered: 0,
                leases: SmallVec::new(),
            });
            self.tasks.push(Task::WaitsOf(index, WaiterId(0)));
            index
        })
    }

    fn line(&mut self, db: Db, name: &Rc<[u8]>, graph: &mut Graph) -> usize {
        *self.lines.entry((db, name.clone())).or_insert_with(|| {
            let index = graph.lines.len();
            graph.lines.push(Line {
                db,
                name: name.clone(),
                ..Line::default()
            });
            self.tasks.push(Task::Holders(index, Token(0)));
            index
        })
    }

    /// Returns how many lines it joined.
    fn add_wait(&mut self, id: WaiterId, table: &Table, graph: &mut Graph) -> usize {
        let waiter = &table.queues.waiters[&id];
        let has_left = waiter.clients.is_empty();
        if waiter.arrival > self.last_arrival || has_left || graph.waits.contains_key(&id) {
            return 0;
        }
        let (db, request) = (waiter.db, &waiter.request);
        let owner = self.owner(db, &request.owner, graph);
        graph.owners[owner].waits.push(id);
        graph.owners[owner].unanswered += 1;
        let mut lines = SmallVec::new();
        for name in &request.names {
            let index = self.line(db, name, graph);
            let line = &mut graph.lines[index];
            line.queue.insert(request.claim, id.0);
            if !std::mem::replace(&mut line.is_queue_wanted, true) {
                self.later.push(Task::Queue(index, WaiterId(0)));
            }
            lines.push(index);
        }
        let wait = Wait {
            owner,
            claim: request.claim,
            since: waiter.since,
            lines,
            is_done: false,
            depth: None,
            watchers: Vec::new(),
        };
        graph.waits.insert(id, wait);
        request.names.len()
    }

    /// Copies the line's next lease if its owner waits. Any other can be released.
    fn add_holder(
        &mut self,
        index: usize,
        last: Token,
        table: &Table,
        graph: &mut Graph,
        now: Time,
    ) -> Option<()> {
        let line = &mut graph.lines[index];
        let (db, entry) = (line.db, table.live_entry(line.db, &line.name, now)?);
        let (owner, claim, grant) = match entry.leases() {
            None if last > Token(0) => return None,
            None => (entry.string()?, Claim::EXCLUSIVE, entry.grant()),
            Some(leases) => {
                if let (Token(0), Some(units)) = (last, leases.stock) {
                    line.stock = Some(Box::new(Stock {
                        units,
                        least: units - leases.units(),
                        wanted: Default::default(),
                    }));
                }
                let holder = leases.holder_after(last)?;
                self.tasks.push(Task::Holders(index, holder.grant.token));
                (&*holder.owner, holder.claim, holder.grant)
            }
        };
        let is_current = grant.token <= self.last_token && grant.deadline > now;
        if !is_current || owner.len() > limits::LOCK_TEXT_BYTES {
            return None;
        }
        let owner = Rc::<[u8]>::from(owner);
        table.queues.owners.next_of(db, &owner, WaiterId(0))?;
        // A plain SET has made a waiter the holder, and it is about to be told so.
        if (table.queues.line(db, &line.name)?.by_owner).contains_key(&owner) {
            return None;
        }
        if let Some(stock) = &mut line.stock {
            stock.least = stock.least.saturating_add(claim.units().unwrap_or(0));
        }
        let owner = self.owner(db, &owner, graph);
        graph.hold(owner, index, claim, Some(grant.token));
        Some(())
    }
}
