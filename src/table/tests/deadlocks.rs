//! The search for deadlocks among 100,000 waiters. These tests count steps, as `crowds` does.

use std::rc::Rc;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::{SHARED, millis, range, request};
use crate::limits::{CYCLE_LINKS, DEADLOCK_STEPS, WAITERS};
use crate::table::tree::PRIORITIES;
use crate::table::{Acquired, Claim, Findings, Holding, LeaseError, Table, WaiterId, search_steps};

const CROWD: u64 = WAITERS as u64;
/// A step may go down a tree a few times.
const STEPS_PER_SLICE: u64 = 150 * DEADLOCK_STEPS as u64;

struct Scene(Table);

impl Scene {
    fn new() -> Self {
        PRIORITIES.set(SmallRng::seed_from_u64(0));
        Self(Table::default())
    }

    fn hold(&mut self, name: u64, owner: u64, claim: Claim) {
        let mut keys = self.0.at(millis(0));
        keys.take(&name.to_be_bytes(), &owner.to_be_bytes(), claim, 1000);
    }

    fn queue(&mut self, name: u64, owner: u64, claim: Claim) -> WaiterId {
        let request = request(&name.to_be_bytes(), &owner.to_be_bytes(), claim, 1000);
        match self.0.at(millis(0)).acquire(request, Some(owner), true) {
            Ok(Acquired::Queued(id)) => id,
            other => panic!("not queued: {other:?}"),
        }
    }

    /// With NODEADLOCK. Returns whether it was refused at once, and the steps that it took to tell.
    fn try_to_queue(&mut self, name: u64, owner: u64, claim: Claim) -> (bool, u64) {
        let (id, before) = (self.queue(name, owner, claim), search_steps());
        let outcome = self.0.refuse_deadlock(id, owner, millis(0));
        (outcome.is_err(), search_steps() - before)
    }

    /// Runs turns until no search is left. Returns how many waiters were refused.
    fn seek(&mut self, steps_per_waiter: u64) -> usize {
        let (began, mut refused, mut turns, mut longest) = (search_steps(), 0, 0, 0);
        while self.0.is_seeking_deadlocks() {
            let before = search_steps();
            if let Some(answer) = self.0.seek_deadlocks(millis(0)) {
                assert_eq!(answer.outcome, Err(LeaseError::Deadlock));
                refused += 1;
            }
            (turns, longest) = (turns + 1, longest.max(search_steps() - before));
            assert!(search_steps() - began <= steps_per_waiter * CROWD);
        }
        let steps = search_steps() - began;
        println!("{steps} steps in {turns} turns, and {longest} in the longest");
        assert!(longest <= STEPS_PER_SLICE);
        refused
    }

    fn survey(&mut self, steps_per_waiter: u64) -> Rc<Findings> {
        self.0.order_deadlock_search();
        self.seek(steps_per_waiter);
        self.0.latest_deadlocks()
    }
}

#[test]
fn a_crowd_on_one_name_costs_a_step_each_until_it_is_in_a_cycle() {
    let mut scene = Scene::new();
    scene.hold(0, 0, Claim::EXCLUSIVE);
    scene.hold(1, 1, Claim::EXCLUSIVE);
    for owner in 2..CROWD {
        let claim = [
            SHARED,
            Claim::EXCLUSIVE,
            range(false, owner as i64, i64::MAX),
        ];
        let asked = scene.try_to_queue(0, owner, claim[owner as usize % 3]);
        assert_eq!(asked, (false, 0));
    }
    assert_eq!(scene.survey(2).count, 0);

    scene.queue(1, 0, Claim::EXCLUSIVE);
    let (is_refused, steps) = scene.try_to_queue(0, 1, Claim::EXCLUSIVE);
    assert!(is_refused && steps <= STEPS_PER_SLICE, "{steps}");
    scene.queue(0, 1, Claim::EXCLUSIVE);
    let found = scene.survey(200);
    assert_eq!((found.count, found.cycles[0].length), (1, 2));
}

#[test]
fn one_search_clears_a_crowd_of_requests_that_were_in_doubt() {
    let mut scene = Scene::new();
    scene.0.limit_deadlock_steps(16);
    scene.hold(0, 0, Claim::EXCLUSIVE);
    (2..2000).for_each(|owner| scene.hold(1, owner, SHARED));
    scene.queue(1, 1, Claim::EXCLUSIVE);
    (2..2000).for_each(|owner| assert!(!scene.try_to_queue(0, owner, Claim::EXCLUSIVE).0));
    assert!(scene.0.is_seeking_deadlocks());
    assert_eq!(scene.seek(3), 0);
}

#[test]
fn a_ring_of_every_waiter_is_refused_and_reported_a_slice_at_a_time() {
    let mut scene = Scene::new();
    (0..CROWD).for_each(|it| scene.hold(it, it, Claim::EXCLUSIVE));
    (1..CROWD).for_each(|it| _ = scene.queue(it - 1, it, Claim::EXCLUSIVE));
    let (is_refused, steps) = scene.try_to_queue(CROWD - 1, 0, Claim::EXCLUSIVE);
    assert!(!is_refused && steps <= STEPS_PER_SLICE, "{steps}");
    assert_eq!(scene.seek(40), 1);

    scene.queue(CROWD - 1, 0, Claim::EXCLUSIVE);
    let found = scene.survey(40);
    let ring = &found.cycles[0];
    assert_eq!((found.count, ring.length), (1, WAITERS));
    assert_eq!(ring.links.len(), CYCLE_LINKS);
}

#[test]
fn halves_of_a_cycle_that_never_stood_together_are_no_deadlock() {
    for turns in 0..30 {
        let mut scene = Scene::new();
        scene.0.limit_deadlock_steps(1);
        scene.hold(0, 0, Claim::EXCLUSIVE);
        scene.hold(1, 1, SHARED);
        scene.hold(1, 2, SHARED);
        scene.queue(1, 0, Claim::EXCLUSIVE);
        scene.hold(2, 3, Claim::EXCLUSIVE);
        scene.queue(2, 1, Claim::EXCLUSIVE);
        scene.0.order_deadlock_search();
        (0..turns).for_each(|_| _ = scene.0.seek_deadlocks(millis(0)));
        let one = 1u64.to_be_bytes();
        assert!(scene.0.at(millis(0)).release(&one, Holding::of(&one)));
        scene.queue(0, 1, Claim::EXCLUSIVE);
        scene.seek(1);
        assert_eq!(scene.0.latest_deadlocks().count, 0, "after {turns} turns");
    }
}
