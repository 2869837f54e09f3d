//! The treap, the sorted set and the conflict search, against brute force.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;

use super::range;
use crate::table::spans::Conflicts;
use crate::table::tree::{PRIORITIES, Summed, Tree};
use crate::table::{Claim, Sorted};

impl Summed for u32 {
    type Sum = u32;

    fn sum(&self) -> u32 {
        *self
    }

    fn add(a: u32, b: u32) -> u32 {
        a + b
    }
}

/// Appends the items in order, checks every sum, and returns the depth.
fn walk(tree: &Tree<u32>, items: &mut Vec<u32>) -> usize {
    let Some(node) = tree.root() else { return 0 };
    let first = items.len();
    let left = walk(&node.left, items);
    items.push(node.item);
    let right = walk(&node.right, items);
    assert_eq!(node.sum, items[first..].iter().copied().sum::<u32>());
    1 + left.max(right)
}

#[test]
fn a_treap_keeps_its_order_and_its_sums() {
    let mut random = StdRng::seed_from_u64(1);
    let (mut tree, mut plain) = (Tree::default(), BTreeSet::new());
    for _ in 0..1500 {
        let item: u32 = random.random_range(0..100);
        if random.random() {
            tree.remove(&|other| item.cmp(other));
            plain.remove(&item);
        } else if plain.insert(item) {
            tree.insert(item);
        }
        let mut items = Vec::new();
        walk(&tree, &mut items);
        assert!(items.iter().eq(&plain));
    }
}

#[test]
fn a_treap_stays_shallow_when_items_come_in_order() {
    PRIORITIES.set(SmallRng::seed_from_u64(0));
    let mut tree = Tree::default();
    (0..4000).for_each(|item| tree.insert(item));
    assert!(walk(&tree, &mut Vec::new()) < 80);
}

#[test]
fn a_sorted_set_ranks_as_a_sorted_list_does() {
    const SCORES: [f64; 7] = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1.0, 2.0, f64::INFINITY];
    let mut random = StdRng::seed_from_u64(2);
    let (mut sorted, mut plain) = (Sorted::default(), BTreeMap::new());
    for _ in 0..1500 {
        let member = [random.random_range(0..60_u8)];
        let score = *SCORES.choose(&mut random).unwrap();
        if random.random_ratio(1, 3) {
            assert_eq!(sorted.remove(&member), plain.remove(&member));
        } else {
            let is_new = plain.insert(member, score).is_none();
            assert_eq!(sorted.insert(&member, score), is_new);
        }
        let mut list: Vec<(&[u8], f64)> = plain.iter().map(|(m, s)| (&m[..], *s)).collect();
        list.sort_by(|a, b| a.1.partial_cmp(&b.1).unwrap());
        let from = random.random_range(0..list.len() + 2);
        assert!(sorted.iter_from(from).eq(list.iter().copied().skip(from)));
        let rank = list.iter().position(|(other, _)| *other == member);
        assert_eq!((sorted.rank(&member), sorted.len()), (rank, list.len()));
        let below = list.iter().filter(|(_, other)| *other < score).count();
        assert_eq!(sorted.count_while(|other, _| other < score), below);
    }
}

fn any_claim(random: &mut StdRng) -> Claim {
    let (shared, start) = (random.random(), random.random_range(-40..40));
    match random.random_range(0..30) {
        0 => Claim::Counted {
            units: 1,
            limit: None,
        },
        1 => Claim::Span {
            shared,
            range: None,
        },
        2 => range(shared, i64::MIN, start),
        3 => range(shared, start, i64::MAX),
        _ => range(shared, start, start + random.random_range(1..8)),
    }
}

fn conflict(a: Claim, b: Claim) -> bool {
    let overlap = a.range().zip(b.range());
    !(a.is_shared() && b.is_shared()) && overlap.is_none_or(|(a, b)| a.0 < b.1 && b.0 < a.1)
}

#[test]
fn the_conflict_search_finds_what_a_full_scan_does() {
    let mut random = StdRng::seed_from_u64(3);
    let (mut conflicts, mut plain) = (Conflicts::default(), BTreeMap::new());
    for _ in 0..3000 {
        let id = random.random_range(1..80);
        if let Some(claim) = plain.remove(&id) {
            conflicts.remove(claim, id);
        } else {
            conflicts.insert(*plain.entry(id).or_insert(any_claim(&mut random)), id);
        }
        let (wanted, place) = (any_claim(&mut random), random.random_range(1..82));
        let opposed = plain.iter().filter(|(_, claim)| conflict(**claim, wanted));
        let expected: Vec<u64> = opposed.map(|(id, _)| *id).collect();
        let mut found: Vec<u64> = conflicts.all(wanted).collect();
        found.sort_unstable();
        assert_eq!(found, expected, "{wanted:?} among {plain:?}");
        let earlier = Vec::from_iter(expected.into_iter().filter(|id| *id < place));
        match conflicts.any_before(wanted, place) {
            Some(id) => assert!(earlier.contains(&id)),
            None => assert!(earlier.is_empty()),
        }
    }
}
