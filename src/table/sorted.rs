//! A sorted set: members by name, and by score with their ranks.

use std::cmp::Ordering;
use std::iter::successors;

use super::Members;
use super::tree::{Node, Summed, Tree};

#[derive(Default)]
pub(crate) struct Sorted {
    scores: Members<f64>,
    order: Tree<Scored>,
}

struct Scored {
    score: f64,
    member: Box<[u8]>,
}

fn compare(score: f64, member: &[u8], other: &Scored) -> Ordering {
    // Scores are never NaN, and 0 equals -0.
    let by_score = score.partial_cmp(&other.score).unwrap_or(Ordering::Equal);
    by_score.then_with(|| member.cmp(&other.member))
}

impl Ord for Scored {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self.score, &self.member, other)
    }
}

impl PartialOrd for Scored {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Scored {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Scored {}

impl Summed for Scored {
    type Sum = usize;

    fn sum(&self) -> usize {
        1
    }

    fn add(a: usize, b: usize) -> usize {
        a + b
    }
}

fn size(tree: &Tree<Scored>) -> usize {
    tree.root().map_or(0, |node| node.sum)
}

impl Sorted {
    pub(crate) fn len(&self) -> usize {
        self.scores.len()
    }

    pub(crate) fn scores(&self) -> &Members<f64> {
        &self.scores
    }

    pub(crate) fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.get(member).copied()
    }

    pub(crate) fn rank(&self, member: &[u8]) -> Option<usize> {
        let score = self.score(member)?;
        Some(self.count_while(|other, name| (other, name) < (score, member)))
    }

    /// How many members, from the lowest, satisfy a test that holds up to some point.
    pub(crate) fn count_while(&self, test: impl Fn(f64, &[u8]) -> bool) -> usize {
        let (mut count, mut tree) = (0, &self.order);
        while let Some(node) = tree.root() {
            if test(node.item.score, &node.item.member) {
                count += size(&node.left) + 1;
                tree = &node.right;
            } else {
                tree = &node.left;
            }
        }
        count
    }

    /// Members and scores in rising order, starting at a rank.
    pub(crate) fn iter_from(&self, rank: usize) -> impl Iterator<Item = (&[u8], f64)> {
        fn descend<'a>(
            mut tree: &'a Tree<Scored>,
            mut skip: usize,
            path: &mut Vec<&'a Node<Scored>>,
        ) {
            while let Some(node) = tree.root() {
                if let Some(rest) = skip.checked_sub(size(&node.left) + 1) {
                    (tree, skip) = (&node.right, rest);
                } else {
                    path.push(node);
                    tree = &node.left;
                }
            }
        }
        let mut path = Vec::new();
        descend(&self.order, rank, &mut path);
        std::iter::from_fn(move || {
            let node = path.pop()?;
            descend(&node.right, 0, &mut path);
            Some((&*node.item.member, node.item.score))
        })
    }

    pub(super) fn lowest_and_highest(&self) -> Option<[f64; 2]> {
        let lowest = successors(self.order.root(), |node| node.left.root()).last()?;
        let highest = successors(self.order.root(), |node| node.right.root()).last()?;
        Some([lowest.item.score, highest.item.score])
    }

    /// Returns whether the member is new.
    pub(super) fn insert(&mut self, member: &[u8], score: f64) -> bool {
        let old = self.scores.insert(member, score);
        if let Some(old) = old {
            self.order.remove(&|other| compare(old, member, other));
        }
        let member = member.into();
        self.order.insert(Scored { score, member });
        old.is_none()
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> Option<f64> {
        let score = self.scores.remove(member)?;
        self.order.remove(&|other| compare(score, member, other));
        Some(score)
    }
}
