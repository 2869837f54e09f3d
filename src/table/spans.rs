//! Which claims on a name conflict with another, found without looking at them all.

use super::Claim;
use super::tree::{Summed, Tree};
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
    highest_id: u64,
}

impl Summed for Span {
    type Sum = Hull;

    fn sum(&self) -> Hull {
        Hull {
            first: self.first,
            last: self.last,
            lowest_id: self.id,
            highest_id: self.id,
        }
    }

    fn add(a: Hull, b: Hull) -> Hull {
        Hull {
            first: a.first.min(b.first),
            last: a.last.max(b.last),
            lowest_id: a.lowest_id.min(b.lowest_id),
            highest_id: a.highest_id.max(b.highest_id),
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

    /// The highest id below `id` whose claim conflicts with `claim`.
    pub(super) fn latest_before(&self, claim: Claim, id: u64) -> Option<u64> {
        let mut latest = None;
        for tree in self.opposing(claim) {
            search_latest(tree, Span::of(claim, id), &mut latest);
        }
        latest
    }
}

fn search_latest(tree: &Tree<Span>, wanted: Span, latest: &mut Option<u64>) {
    count_step();
    // The highest id that a subtree could offer.
    let promise = |hull: Hull| {
        let possible = wanted.meets(hull) && hull.lowest_id < wanted.id;
        possible.then(|| hull.highest_id.min(wanted.id - 1))
    };
    let subtree_promise = |tree: &Tree<Span>| promise(tree.root()?.sum);
    let Some(node) = tree.root().filter(|node| promise(node.sum) > *latest) else {
        return;
    };
    *latest = promise(node.item.sum()).max(*latest);
    let mut children = [&node.right, &node.left];
    if subtree_promise(&node.left) > subtree_promise(&node.right) {
        children.reverse();
    }
    for child in children {
        search_latest(child, wanted, latest);
    }
}
