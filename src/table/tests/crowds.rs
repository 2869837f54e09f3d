//! Cost must not grow with the crowd. These tests count steps, because timings would be noise.

use std::ops::Range;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::{SHARED, millis, range, request};
use crate::table::tree::PRIORITIES;
use crate::table::{Acquired, Claim, Departure, Holding, Table, WaiterId, search_steps};

const NAME: &[u8] = b"name";
/// Operations measured at each size.
const ROUNDS: u64 = 200;
/// Owners and clients from here up are not of the crowd.
const OTHERS: u64 = 1_000_000;

#[derive(Default)]
struct Scene(Table);

impl Scene {
    fn ask(&mut self, owner: u64, claim: Claim) -> Acquired {
        let request = request(NAME, &owner.to_be_bytes(), claim, 1000);
        let mut keys = self.0.at(millis(0));
        keys.acquire(request, Some(owner), true).unwrap()
    }

    fn hold(&mut self, owners: Range<u64>, claim: impl Fn(u64) -> Claim) {
        for owner in owners {
            assert!(matches!(
                self.ask(owner, claim(owner)),
                Acquired::Granted(_)
            ));
        }
    }

    fn queue(&mut self, owners: Range<u64>, claim: impl Fn(u64) -> Claim) -> Vec<WaiterId> {
        let queued = owners.map(|owner| match self.ask(owner, claim(owner)) {
            Acquired::Queued(id) => id,
            other => panic!("not queued: {other:?}"),
        });
        queued.collect()
    }

    /// Returns how many waiters it let in.
    fn release(&mut self, owner: u64) -> usize {
        assert!(
            self.0
                .at(millis(0))
                .release(NAME, Holding::of(&owner.to_be_bytes()))
        );
        self.hand_over()
    }

    fn hand_over(&mut self) -> usize {
        std::iter::from_fn(|| self.0.hand_over(millis(0), &mut { usize::MAX })).count()
    }
}

fn steps(work: impl FnOnce()) -> u64 {
    let before = search_steps();
    work();
    search_steps() - before
}

/// Tree depth makes it about 1.3 times as much, give or take the tree's luck. A scan makes it 10.
fn assert_flat(cost: impl Fn(&mut Scene, u64) -> u64) {
    PRIORITIES.set(SmallRng::seed_from_u64(0));
    let [small, large] = [1000, 10_000].map(|crowd| cost(&mut Scene::default(), crowd));
    println!("{small} steps among 1,000, and {large} among 10,000");
    assert!(small > 0 && large < 2 * small + 20);
}

fn exclusive(_: u64) -> Claim {
    Claim::EXCLUSIVE
}

/// A range of its own for each owner, scattered so that neighbours in time are not so in space.
fn slot(owner: u64) -> Claim {
    let start = (owner * 7919 % 100_003) as i64 * 10;
    range(false, start, start + 10)
}

/// Each release lets the next waiter in, and a new one joins the queue.
fn pass_along(claim: Claim, holders: u64) -> impl Fn(&mut Scene, u64) -> u64 {
    move |scene, crowd| {
        scene.hold(0..holders, |_| claim);
        scene.queue(holders..crowd, |_| claim);
        steps(|| {
            for owner in 0..ROUNDS {
                assert_eq!(scene.release(owner), 1);
                scene.queue(crowd + owner..crowd + owner + 1, |_| claim);
            }
        })
    }
}

#[test]
fn waiters_for_a_mutex() {
    assert_flat(pass_along(Claim::EXCLUSIVE, 1));
}

#[test]
fn waiters_for_a_semaphore() {
    let limit = Some(300);
    assert_flat(pass_along(Claim::Counted { units: 1, limit }, 300));
}

#[test]
fn shared_holders_with_a_writer_waiting() {
    assert_flat(|scene, crowd| {
        scene.hold(0..crowd, |_| SHARED);
        steps(|| {
            scene.hold(crowd..crowd + ROUNDS, |_| SHARED);
            scene.queue(OTHERS..OTHERS + 1, exclusive);
            (0..ROUNDS).for_each(|owner| assert_eq!(scene.release(owner), 0));
        })
    });
}

#[test]
fn ranges_that_each_have_a_waiter() {
    assert_flat(|scene, crowd| {
        scene.hold(0..crowd, slot);
        scene.queue(OTHERS..OTHERS + crowd, |owner| slot(owner - OTHERS));
        steps(|| {
            scene.hold(crowd..crowd + ROUNDS, slot);
            (0..ROUNDS).for_each(|owner| assert_eq!(scene.release(owner), 1));
        })
    });
}

#[test]
fn ranges_waiting_behind_a_writer_sleep_through_its_grant() {
    assert_flat(|scene, crowd| {
        scene.hold(OTHERS..OTHERS + 1, exclusive);
        scene.queue(OTHERS + 1..OTHERS + 2, exclusive);
        scene.queue(0..crowd, slot);
        steps(|| assert_eq!(scene.release(OTHERS), 1))
    });
}

#[test]
fn readers_sleep_while_the_writers_before_them_give_up_or_finish() {
    assert_flat(|scene, crowd| {
        let writers = OTHERS..OTHERS + 20;
        scene.hold(writers.clone(), slot);
        let ahead = scene.queue(writers.end..writers.end + 20, exclusive);
        scene.queue(0..crowd, |_| SHARED);
        steps(|| {
            for (index, id) in ahead.into_iter().enumerate().rev() {
                let client = writers.end + index as u64;
                scene
                    .0
                    .stop_waiting(id, client, Departure::TimedOut, millis(0));
                assert_eq!(scene.hand_over(), 0);
            }
            writers
                .skip(1)
                .for_each(|owner| assert_eq!(scene.release(owner), 0));
        })
    });
}

#[test]
fn waiters_that_leave_the_middle_of_overlapping_ranges() {
    assert_flat(|scene, crowd| {
        scene.hold(OTHERS..OTHERS + 1, exclusive);
        let wide = |owner| range(false, slot(owner).range().unwrap().0, i64::MAX);
        let (ids, why) = (scene.queue(0..crowd, wide), Departure::TimedOut);
        steps(|| {
            for client in crowd / 2..crowd / 2 + ROUNDS {
                scene
                    .0
                    .stop_waiting(ids[client as usize], client, why, millis(0));
                assert_eq!(scene.hand_over(), 0);
            }
        })
    });
}

/// A tenth of the crowd are writers. The cost of their all leaving is spread over the crowd.
fn assert_flat_as_writers_leave(queue: impl Fn(&mut Scene, u64), are_holders: bool) {
    for latest_first in [false, true] {
        assert_flat(|scene, crowd| {
            let writers = OTHERS..OTHERS + crowd / 10;
            let mut leaving: Vec<_> = if are_holders {
                scene.hold(writers.clone(), slot);
                writers.map(|owner| (owner, None)).collect()
            } else {
                scene.hold(2 * OTHERS..2 * OTHERS + 1, exclusive);
                let ids = scene.queue(writers.clone(), exclusive);
                writers.zip(ids.into_iter().map(Some)).collect()
            };
            queue(scene, crowd);
            if latest_first {
                leaving.reverse();
            }
            leaving.truncate(leaving.len() * 9 / 10);
            let cost = steps(|| {
                for (owner, waiter) in leaving {
                    if let Some(id) = waiter {
                        (scene.0).stop_waiting(id, owner, Departure::TimedOut, millis(0));
                        assert_eq!(scene.hand_over(), 0);
                    } else {
                        assert_eq!(scene.release(owner), 0);
                    }
                }
            });
            cost / crowd
        });
    }
}

#[test]
fn readers_of_different_ranges_wake_a_share_at_a_time() {
    for are_holders in [false, true] {
        let wide = |owner: u64| range(true, -(owner as i64), i64::MAX);
        assert_flat_as_writers_leave(
            |scene, crowd| drop(scene.queue(0..crowd, wide)),
            are_holders,
        );
    }
}

#[test]
fn readers_of_several_names_wake_a_share_at_a_time() {
    let queue = |scene: &mut Scene, crowd| {
        for owner in 0..crowd {
            let mut request = request(NAME, &u64::to_be_bytes(owner), SHARED, 1000);
            request.names.push(request.owner.clone());
            let queued = scene.0.at(millis(0)).acquire(request, Some(owner), true);
            assert!(matches!(queued, Ok(Acquired::Queued(_))));
        }
    };
    assert_flat_as_writers_leave(queue, false);
    assert_flat_as_writers_leave(queue, true);
}

#[test]
fn no_waiter_pays_for_all_the_names_that_are_awaited() {
    let mut scene = Scene::default();
    scene.hold(OTHERS..OTHERS + 1, exclusive);
    let costs = (0..500).map(|owner: u64| {
        let mut request = request(NAME, &owner.to_be_bytes(), SHARED, 1000);
        let own_names = (1..64).map(|name| format!("{owner}:{name}").as_bytes().into());
        request.names.extend(own_names);
        steps(|| {
            let queued = scene.0.at(millis(0)).acquire(request, Some(owner), true);
            assert!(matches!(queued, Ok(Acquired::Queued(_))));
        })
    });
    // Growing one map of them all would take 28,672.
    let most = costs.max().unwrap();
    assert!(most < 3000, "{most}");
}
