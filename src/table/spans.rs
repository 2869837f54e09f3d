//! Which claims on a name conflict with another, found without looking at them all.

use std::cmp::Ordering;

use rand::RngExt;

use super::Claim;
use super::tree::{PRIORITIES, Summed, Tree};
use super::work::count_step;

/// Claims by id: a token for holders, a place in the queue for waiters.
#[derive(Default)]
pub(super) struct Conflicts {
    shared: Tree<Span>,
    /// Counted claims are here too, as whole ones: they conflict with every other kind.
    exclusive: Tree<Span>,
}

/// A range that includes both ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    first: i64,
    id: u64,
    last: i64,
}

#[derive(Clone, Copy)]
struct Hull {
    first: i64,
    last: i64,
    lowest_id: u64,
    count: u32,
}

impl Summed for Span {
    type Sum = Hull;

    fn sum(&self) -> Hull {
        Hull {
            first: self.first,
            last: self.last,
            lowest_id: self.id,
            count: 1,
        }
    }

    fn add(a: Hull, b: Hull) -> Hull {
        Hull {
            first: a.first.min(b.first),
            last: a.last.max(b.last),
            lowest_id: a.lowest_id.min(b.lowest_id),
            count: a.count + b.count,
        }
    }
}

impl Span {
    fn of(claim: Claim, id: u64) -> Self {
        let (first, last) = match claim.range() {
            Some((start, end)) => (start, end - 1),
            None => (i64::MIN, i64::MAX),
        };
        Self { first, id, last }
    }

    fn meets(&self, hull: Hull) -> bool {
        self.first <= hull.last && hull.first <= self.last
    }
}

/// Whether two claims keep their order in a queue.
pub(super) fn conflict(a: Claim, b: Claim) -> bool {
    !(a.is_shared() && b.is_shared()) && Span::of(a, 0).meets(Span::of(b, 0).sum())
}

impl Conflicts {
    fn tree(&mut self, claim: Claim) -> &mut Tree<Span> {
        if claim.is_shared() {
            &mut self.shared
        } else {
            &mut self.exclusive
        }
    }

    fn opposing(&self, claim: Claim) -> impl Iterator<Item = &Tree<Span>> {
        let shared = (!claim.is_shared()).then_some(&self.shared);
        [&self.exclusive].into_iter().chain(shared)
    }

    pub(super) fn insert(&mut self, claim: Claim, id: u64) {
        self.tree(claim).insert(Span::of(claim, id));
    }

    pub(super) fn remove(&mut self, claim: Claim, id: u64) {
        let span = Span::of(claim, id);
        self.tree(claim).remove(&|other| span.cmp(other));
    }

    /// The claims that conflict with `claim`, in no useful order.
    pub(super) fn all(&self, claim: Claim) -> impl Iterator<Item = u64> {
        let wanted = Span::of(claim, 0);
        let mut pending: Vec<_> = self.opposing(claim).collect();
        std::iter::from_fn(move || {
            loop {
                let root = pending.pop()?.root();
                count_step();
                if let Some(node) = root.filter(|node| wanted.meets(node.sum)) {
                    pending.extend([&node.right, &node.left]);
                    if wanted.meets(node.item.sum()) {
                        return Some(node.item.id);
                    }
                }
            }
        })
    }

    /// An id below `id` whose claim conflicts with `claim`. It is picked at random, so that a crowd
    /// spreads over the claims in its way, and each that goes wakes only its share.
    pub(super) fn any_before(&self, claim: Claim, id: u64) -> Option<u64> {
        let wanted = Span::of(claim, id);
        self.opposing(claim)
            .find_map(|tree| search_any(tree, wanted))
    }
}

fn search_any(tree: &Tree<Span>, wanted: Span) -> Option<u64> {
    count_step();
    let may_conflict = |hull: Hull| wanted.meets(hull) && hull.lowest_id < wanted.id;
    let node = tree.root().filter(|node| may_conflict(node.sum))?;
    let own = || may_conflict(node.item.sum()).then_some(node.item.id);
    let [left, right] = [&node.left, &node.right].map(|tree| move || search_any(tree, wanted));
    let rank = PRIORITIES.with_borrow_mut(|random| random.random_range(0..node.sum.count));
    match rank.cmp(&node.left.root().map_or(0, |left| left.sum.count)) {
        Ordering::Less => left().or_else(own).or_else(right),
        Ordering::Equal => own().or_else(left).or_else(right),
        Ordering::Greater => right().or_else(own).or_else(left),
    }
}
