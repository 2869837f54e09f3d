//! A balanced search tree (a treap) in which every node sums up its subtree.
//!
//! Sorted sets use the sums for ranks, and lease conflicts for overlapping ranges.

use std::cell::RefCell;
use std::cmp::Ordering;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::work::count_step;

pub(super) trait Summed: Ord {
    type Sum: Copy;

    fn sum(&self) -> Self::Sum;

    fn add(a: Self::Sum, b: Self::Sum) -> Self::Sum;
}

pub(super) struct Tree<T: Summed>(Option<Box<Node<T>>>);

pub(super) struct Node<T: Summed> {
    pub item: T,
    pub sum: T::Sum,
    pub left: Tree<T>,
    pub right: Tree<T>,
    /// Random, so that no order of insertions can unbalance the tree.
    priority: u32,
}

thread_local! {
    /// A tree's shape follows from its items and from the state of this generator.
    pub(super) static PRIORITIES: RefCell<SmallRng> = RefCell::new(rand::make_rng());
}

impl<T: Summed> Default for Tree<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Summed> Node<T> {
    fn into_tree(mut self: Box<Self>) -> Tree<T> {
        count_step();
        let children = [&self.left, &self.right].into_iter().filter_map(Tree::root);
        self.sum = children.fold(self.item.sum(), |sum, child| T::add(sum, child.sum));
        Tree(Some(self))
    }
}

impl<T: Summed> Tree<T> {
    pub(super) fn root(&self) -> Option<&Node<T>> {
        self.0.as_deref()
    }

    /// Adds an item that is not in the tree.
    pub(super) fn insert(&mut self, item: T) {
        let (before, after) = std::mem::take(self).split(&item);
        let node = Node {
            sum: item.sum(),
            item,
            left: Self(None),
            right: Self(None),
            priority: PRIORITIES.with_borrow_mut(RngExt::random),
        };
        *self = before.join(Self(Some(Box::new(node)))).join(after);
    }

    /// Removes the item for which `compare`, which orders the wanted item against another, is equal.
    pub(super) fn remove(&mut self, compare: &impl Fn(&T) -> Ordering) {
        let Some(mut node) = self.0.take() else {
            return;
        };
        match compare(&node.item) {
            Ordering::Less => node.left.remove(compare),
            Ordering::Greater => node.right.remove(compare),
            Ordering::Equal => return *self = node.left.join(node.right),
        }
        *self = node.into_tree();
    }

    fn split(self, at: &T) -> (Self, Self) {
        let Some(mut node) = self.0 else {
            return (Self(None), Self(None));
        };
        if node.item < *at {
            let after;
            (node.right, after) = std::mem::take(&mut node.right).split(at);
            (node.into_tree(), after)
        } else {
            let before;
            (before, node.left) = std::mem::take(&mut node.left).split(at);
            (before, node.into_tree())
        }
    }

    /// Every item of `after` must follow every item of `self`.
    fn join(self, after: Self) -> Self {
        match (self.0, after.0) {
            (None, only) | (only, None) => Self(only),
            (Some(mut first), Some(second)) if first.priority > second.priority => {
                first.right = std::mem::take(&mut first.right).join(Self(Some(second)));
                first.into_tree()
            }
            (first, Some(mut second)) => {
                second.left = Self(first).join(std::mem::take(&mut second.left));
                second.into_tree()
            }
        }
    }
}
