//! The queue: order, hand-over, retries and lost connections.

use super::story::{Story, story};
use crate::testing::rig::settings;

#[test]
fn waiters_are_served_in_order_and_each_lease_starts_at_its_grant() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 30 WAIT 500
         c: LOCK.ACQUIRE k c 30 WAIT 500
         +100
         b -> #2
         b: LOCK.CHECK k b -> [#2 30]
         b: LOCK.RELEASE k b -> 1
         c -> #3",
    );
}

#[test]
fn a_wait_ends_with_null_unless_the_name_is_free_by_then() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 100 WAIT 99
         c: LOCK.ACQUIRE k c 100 WAIT 100
         +98
         +1
         b -> nil
         +1
         c -> #2",
    );
}

#[test]
fn a_stalled_server_does_not_grant_to_a_wait_that_ran_out_first() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 100 WAIT 50
         c: LOCK.ACQUIRE k c 100 WAIT 150
         +5000
         b -> nil
         c -> #2
         c: LOCK.CHECK k c -> [#2 100]",
    );
}

#[test]
fn a_renewal_keeps_the_waiters_waiting() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 100 WAIT 500
         a: LOCK.RENEW k a 200 -> #1
         +199
         +1
         b -> #2",
    );
}

#[test]
fn readers_do_not_overtake_a_writer_and_go_in_together_after_it() {
    story(
        "a: LOCK.ACQUIRE k a 100 SHARED -> #1
         w: LOCK.ACQUIRE k w 100 WAIT 500
         b: LOCK.ACQUIRE k b 100 SHARED -> nil
         b: LOCK.ACQUIRE k b 100 SHARED WAIT 500
         c: LOCK.ACQUIRE k c 100 SHARED WAIT 500
         a: LOCK.RELEASE k a -> 1
         w -> #2
         w: LOCK.RELEASE k w -> 1
         b -> #3
         c -> #4",
    );
}

#[test]
fn a_range_passes_only_the_waiters_that_it_does_not_overlap() {
    story(
        "a: LOCK.ACQUIRE k a 100 RANGE 0 10 -> #1
         b: LOCK.ACQUIRE k b 100 RANGE 5 15 WAIT 500
         c: LOCK.ACQUIRE k c 100 RANGE 15 20 -> #2
         d: LOCK.ACQUIRE k d 100 RANGE 14 15 WAIT 500
         a: LOCK.RELEASE k a -> 1
         b -> #3
         b: LOCK.RELEASE k b -> 1
         d -> #4",
    );
}

#[test]
fn a_small_request_waits_behind_a_large_one_until_that_leaves() {
    story(
        "a: LOCK.ACQUIRE k a 100 LIMIT 3 -> #1
         b: LOCK.ACQUIRE k b 100 LIMIT 3 UNITS 3 WAIT 20
         c: LOCK.ACQUIRE k c 100 LIMIT 3 WAIT 50
         +20
         b -> nil
         c -> #2",
    );
}

#[test]
fn an_owner_that_asks_again_keeps_its_place_and_every_connection_hears_the_token() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 300 WAIT 500
         c: LOCK.ACQUIRE k c 100 WAIT 500
         again: LOCK.ACQUIRE k b 100 -> nil
         again: LOCK.ACQUIRE k b 100 SHARED WAIT 9 -> -ERR ...different lease...
         again: LOCK.ACQUIRE k b 100 WAIT 500
         a: LOCK.RELEASE k a -> 1
         b -> #2
         again -> #2
         b: LOCK.CHECK k b -> [#2 300]",
    );
}

#[test]
fn a_closed_or_killed_waiter_holds_nobody_up_and_gets_nothing() {
    story(
        "a: LOCK.ACQUIRE k a 100 SHARED -> #1
         b: LOCK.ACQUIRE k b 100 WAIT 500
         c: LOCK.ACQUIRE k c 100 WAIT 500
         d: LOCK.ACQUIRE k d 100 SHARED WAIT 500
         b drops
         a: CLIENT KILL ID 3 -> 1
         d -> #2
         +100
         a: EXISTS k -> 0",
    );
}

#[test]
fn a_place_is_remembered_for_two_seconds() {
    story(
        "a: LOCK.ACQUIRE k a 9000 -> #1
         late: LOCK.ACQUIRE k late 100 WAIT 9000
         b: LOCK.ACQUIRE k b 100 ALSO x WAIT 9000
         c: LOCK.ACQUIRE k c 100 WAIT 9000
         late drops
         +1
         b drops
         +1999
         late: LOCK.ACQUIRE k late 100 WAIT 9000
         b: LOCK.ACQUIRE x b 100 ALSO k WAIT 9000
         a: LOCK.RELEASE k a -> 1
         b -> #2
         +100
         c -> #3
         +100
         late -> #4",
    );
}

#[test]
fn nothing_blocks_inside_a_script_or_a_transaction() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: EVAL `return redis.call('LOCK.ACQUIRE', 'k', 'b', 9, 'WAIT', 50)` 0 -> nil
         b: MULTI -> OK
         b: EVAL `return redis.call('LOCK.ACQUIRE', 'x', 'b', 9)` 0 -> QUEUED
         b: LOCK.ACQUIRE k b 100 WAIT 50 -> QUEUED
         b: EXEC -> [#2 nil]
         +100
         b: EXISTS k -> 0",
    );
}

#[test]
fn hand_over_comes_after_a_transaction_which_cannot_jump_the_queue() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 100 WAIT 50
         a: MULTI -> OK
         a: LOCK.RELEASE k a -> QUEUED
         a: EXISTS k -> QUEUED
         a: LOCK.ACQUIRE k a 100 -> QUEUED
         a: EXEC -> [1 0 nil]
         b -> #2",
    );
}

#[test]
fn hand_over_comes_after_a_script() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 100 WAIT 50
         a: EVAL `redis.call('DEL', 'k') return redis.call('EXISTS', 'k')` 0 -> 0
         b -> #2
         b: EVAL `return redis.call('LOCK.CHECK', 'k', 'b')` 0 -> [#2 100]
         b: EVAL_RO `return redis.call('LOCK.RELEASE', 'k', 'b')` 0 -> -ERR Write commands...",
    );
}

/// `b` waits for the name that `a` holds.
fn one_waiting() -> Story {
    let mut story = Story::new(settings());
    story.tell(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 100 WAIT 500",
    );
    story
}

#[test]
fn the_next_command_of_a_pipeline_does_not_find_the_name_free() {
    let mut story = one_waiting();
    let a = story.client("a");
    story.rig.send(a, &["DEL", "k"]);
    story.tell("a: SET k a NX -> 1 \n a -> nil \n b -> #2");
}

#[test]
fn a_command_that_comes_before_the_timer_does_not_find_the_name_free() {
    let mut story = one_waiting();
    story
        .rig
        .clock
        .advance(std::time::Duration::from_millis(100));
    story.tell("a: SET k a NX -> nil \n b -> #2");
}

#[test]
fn a_waiter_that_closes_in_the_turn_of_the_release_is_granted_nothing() {
    let mut story = one_waiting();
    let a = story.client("a");
    story.rig.send(a, &["DEL", "k"]);
    story.tell("b drops \n a -> 1 \n a: EXISTS k -> 0");
}

#[test]
fn the_engine_asks_to_be_woken_when_an_awaited_lease_ends() {
    let wake = one_waiting().rig.engine.next_wake();
    assert_eq!(wake, Some(crate::clock::Time(100)));
}
