//! The second part of a search: playing the best case forward, to leave only what is stuck.
//!
//! An owner that waits for nothing releases all that it has, and whoever can then be granted a lease
//! is. As in the real queues, a wait watches one thing in its way.

use std::mem::take;
use std::vec;

use super::graph::Graph;
use crate::table::WaiterId;

#[derive(Default)]
pub(super) struct Unwinding {
    owners_seen: usize,
    last_judged: WaiterId,
    /// Owners that have leases to release.
    free: Vec<usize>,
    /// Lines whose stock may have fallen under a request.
    fallen: Vec<usize>,
    woken: Vec<vec::IntoIter<WaiterId>>,
}

impl Unwinding {
    /// Returns the work that it did, or `None` when nothing more can move.
    pub(super) fn step(&mut self, graph: &mut Graph) -> Option<usize> {
        if let Some(&owner) = self.free.last() {
            match graph.owners[owner].leases.pop() {
                Some(lease) => self.release(lease, graph),
                None => _ = self.free.pop(),
            }
        } else if let Some(owner) = graph.owners.get(self.owners_seen) {
            self.free
                .extend((owner.unanswered == 0).then_some(self.owners_seen));
            self.owners_seen += 1;
        } else if let Some(&line) = self.fallen.last() {
            let stock = graph.lines[line].stock.as_mut().expect("it has fallen");
            match stock.wanted.last() {
                Some(&(units, id)) if units > stock.least => {
                    stock.wanted.pop_last();
                    return Some(self.judge(id, graph));
                }
                _ => _ = self.fallen.pop(),
            }
        } else if let Some(watchers) = self.woken.last_mut() {
            match watchers.next() {
                Some(id) => return Some(self.judge(id, graph)),
                None => _ = self.woken.pop(),
            }
        } else {
            self.last_judged = graph.next_wait(self.last_judged)?;
            return Some(self.judge(self.last_judged, graph));
        }
        Some(1)
    }

    fn wake(&mut self, watchers: &mut Vec<WaiterId>) {
        if !watchers.is_empty() {
            self.woken.push(take(watchers).into_iter());
        }
    }

    fn release(&mut self, index: usize, graph: &mut Graph) {
        graph.forget_lease(index);
        let lease = &mut graph.leases[index];
        let (line, units) = (lease.line, lease.claim.units().unwrap_or(0));
        self.wake(&mut lease.watchers);
        self.wake(&mut graph.lines[line].watchers);
        graph.lines[line].units -= units;
        self.sell(line, units, graph);
    }

    /// A reservation may come back or be sold, and each waiter is given whichever suits it.
    fn sell(&mut self, line: usize, units: u64, graph: &mut Graph) {
        if let Some(stock) = &mut graph.lines[line].stock {
            stock.least = stock.least.saturating_sub(units);
            self.fallen.push(line);
        }
    }

    /// Returns the work that it did.
    fn judge(&mut self, id: WaiterId, graph: &mut Graph) -> usize {
        let wait = &graph.waits[&id];
        if wait.is_done {
            return 1;
        }
        let (claim, lines) = (wait.claim, wait.lines.clone());
        for &index in &lines {
            let line = &mut graph.lines[index];
            match (claim.stock_units(), &mut line.stock) {
                (Some(units), Some(stock)) if units <= stock.least => {
                    stock.wanted.insert((units, id));
                }
                (None, None) => {}
                // It can be turned away, whoever is ahead of it.
                _ => break,
            }
            let watchers = if let Some(ahead) = line.queue.any_before(claim, id.0) {
                &mut graph.wait(WaiterId(ahead)).watchers
            } else if line.lacks_units(claim) == Some(true) {
                &mut line.watchers
            } else if let Some(lease) = line.lease_in_the_way(claim) {
                &mut graph.leases[lease].watchers
            } else {
                continue;
            };
            watchers.push(id);
            return lines.len();
        }
        self.answer(id, &lines, graph);
        3 * lines.len()
    }

    fn answer(&mut self, id: WaiterId, lines: &[usize], graph: &mut Graph) {
        let wait = graph.wait(id);
        wait.is_done = true;
        self.wake(&mut wait.watchers);
        let (owner, claim) = (wait.owner, wait.claim);
        graph.owners[owner].unanswered -= 1;
        let is_free = graph.owners[owner].unanswered == 0;
        self.free.extend(is_free.then_some(owner));
        let meets_stock = lines.iter().any(|it| graph.lines[*it].stock.is_some());
        for &line in lines {
            graph.lines[line].queue.remove(claim, id.0);
            match claim.stock_units() {
                Some(units) => self.sell(line, units, graph),
                None if is_free || meets_stock => {}
                None => graph.hold(owner, line, claim, None),
            }
        }
    }
}
