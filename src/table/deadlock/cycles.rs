//! The last part of a search: a walk, depth first, from each stuck wait to what is in its way.
//!
//! A crowd has an edge between every two of its members, so edges are not listed. The walk asks a
//! line for any obstacle, and removes each one that has nothing more to show.

use super::graph::Graph;
use super::{Cycle, Findings, Link};
use crate::limits;
use crate::table::WaiterId;

#[derive(Clone, Copy)]
enum Obstacle {
    Lease(usize),
    Waiter(WaiterId),
    /// One of [`super::graph::Line::passed`].
    Passed(WaiterId),
}

/// An obstacle, the line that it is in, and its owner.
#[derive(Clone, Copy)]
struct Edge {
    line: usize,
    obstacle: Obstacle,
    owner: usize,
}

#[derive(Default)]
pub(super) struct Walk {
    /// If set, only a way back to this wait is of interest.
    root: Option<WaiterId>,
    last_start: WaiterId,
    /// Each wait but the last has the edge that leads to the next.
    path: Vec<(WaiterId, Option<Edge>)>,
    kept_links: usize,
    pub findings: Findings,
}

impl Walk {
    pub(super) fn back_to(root: WaiterId) -> Self {
        Self {
            root: Some(root),
            ..Self::default()
        }
    }

    /// Returns the work that it did, or `None` at the end.
    pub(super) fn step(&mut self, graph: &mut Graph) -> Option<usize> {
        let Some(&(id, _)) = self.path.last() else {
            let start = match self.root {
                Some(root) => Some(root).filter(|it| *it > self.last_start)?,
                None => graph.next_wait(self.last_start)?,
            };
            self.last_start = start;
            if graph.waits.get(&start).is_some_and(|wait| !wait.is_done) {
                self.enter(start, graph);
            }
            return Some(1);
        };
        let mut work = graph.waits[&id].lines.len();
        let Some(edge) = any_edge(id, graph) else {
            self.leave(graph);
            return Some(work);
        };
        let Some(next) = follow(id, edge, graph) else {
            return Some(work);
        };
        *self.path.last_mut()? = (id, Some(edge));
        match graph.waits[&next].depth {
            None => self.enter(next, graph),
            Some(_) if self.root.is_some() => {
                self.findings.count = 1;
                return None;
            }
            Some(depth) => {
                work += self.record(depth, graph);
                // Give up as little as will open this cycle, so that others nearby are found too.
                match edge.obstacle {
                    Obstacle::Lease(it) if graph.lines[edge.line].holders > 1 => {
                        graph.forget_lease(it)
                    }
                    _ => self.leave(graph),
                }
            }
        }
        Some(work)
    }

    fn enter(&mut self, id: WaiterId, graph: &mut Graph) {
        let wait = graph.wait(id);
        wait.depth = Some(self.path.len());
        wait.is_done = self.root.is_some_and(|root| root != id);
        self.path.push((id, None));
    }

    fn leave(&mut self, graph: &mut Graph) {
        let (id, _) = self.path.pop().expect("it was entered");
        graph.wait(id).is_done = true;
    }

    /// Notes the cycle that is the path from `depth` on. Returns how much of it was copied.
    fn record(&mut self, depth: usize, graph: &Graph) -> usize {
        self.findings.count += 1;
        if self.kept_links >= limits::DEADLOCK_LINKS {
            return 0;
        }
        let link = |&(id, edge): &(WaiterId, Option<Edge>)| {
            let (wait, edge) = (&graph.waits[&id], edge.expect("it leads on"));
            Link {
                owner: graph.owners[wait.owner].name.clone(),
                name: graph.lines[edge.line].name.clone(),
                claim: wait.claim,
                since: wait.since,
                waits_for: graph.owners[edge.owner].name.clone(),
                token: match edge.obstacle {
                    Obstacle::Lease(lease) => graph.leases[lease].token,
                    _ => None,
                },
            }
        };
        let (cycle, length) = (&self.path[depth..], self.path.len() - depth);
        let shown = &cycle[..length.min(limits::CYCLE_LINKS)];
        let mut links = Vec::from_iter(shown.iter().map(link));
        if shown.len() == length {
            let oldest = (0..length).min_by_key(|index| cycle[*index].0);
            links.rotate_left(oldest.unwrap_or(0));
        }
        let db = graph.owners[graph.waits[&cycle[0].0].owner].db;
        self.findings.cycles.push(Cycle { db, length, links });
        self.kept_links += shown.len();
        shown.len()
    }
}

/// Holders come before queues, which gives the shorter cycle.
fn any_edge(id: WaiterId, graph: &Graph) -> Option<Edge> {
    let (claim, lines) = (graph.waits[&id].claim, &graph.waits[&id].lines);
    let held = |&line: &usize| {
        let lease = graph.lines[line].lease_in_the_way(claim)?;
        Some((line, Obstacle::Lease(lease), graph.leases[lease].owner))
    };
    let queued = |&line: &usize| {
        let on = &graph.lines[line];
        let (ahead, obstacle): (_, fn(WaiterId) -> Obstacle) =
            match on.queue.any_before(claim, id.0) {
                Some(ahead) => (WaiterId(ahead), Obstacle::Waiter),
                None if claim.units().is_some() => return None,
                None => (
                    WaiterId(on.passed.any_before(claim, id.0)?),
                    Obstacle::Passed,
                ),
            };
        Some((line, obstacle(ahead), graph.waits[&ahead].owner))
    };
    let found = lines.iter().find_map(held);
    let (line, obstacle, owner) = found.or_else(|| lines.iter().find_map(queued))?;
    Some(Edge {
        line,
        obstacle,
        owner,
    })
}

/// A wait that the edge leads to. With none, it has removed something that led nowhere.
fn follow(id: WaiterId, edge: Edge, graph: &mut Graph) -> Option<WaiterId> {
    let Graph {
        waits,
        lines,
        owners,
        ..
    } = &mut *graph;
    let line = &mut lines[edge.line];
    let is_counted = |id: WaiterId| waits[&id].claim.units().is_some();
    // Two counted leases can stand together, so the one ahead need only be granted, and not end.
    if let Obstacle::Waiter(ahead) = edge.obstacle
        && is_counted(id)
        && is_counted(ahead)
    {
        if !waits[&ahead].is_done {
            return Some(ahead);
        }
        line.queue.remove(waits[&ahead].claim, ahead.0);
        line.passed.insert(waits[&ahead].claim, ahead.0);
        return None;
    }
    let of_owner = &mut owners[edge.owner].waits;
    match (of_owner.last().copied(), edge.obstacle) {
        (Some(next), _) if !waits[&next].is_done => return Some(next),
        (Some(_), _) => _ = of_owner.pop(),
        (None, Obstacle::Waiter(ahead)) => line.queue.remove(waits[&ahead].claim, ahead.0),
        (None, Obstacle::Passed(ahead)) => line.passed.remove(waits[&ahead].claim, ahead.0),
        (None, Obstacle::Lease(lease)) => graph.forget_lease(lease),
    }
    None
}
