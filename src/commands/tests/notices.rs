//! What the channel of a name carries.

use super::story::{Story, story};
use crate::testing::rig::settings;

#[test]
fn release_del_and_compare_and_delete_are_all_released() {
    story(
        "ear: SUBSCRIBE __lease@0__:k -> [subscribe ...]
         a: LOCK.ACQUIRE k a 100 -> #1
         a: LOCK.RELEASE k a -> 1
         ear -> [message __lease@0__:k released #1]
         a: SET k a NX -> OK
         a: DELIFEQ k other -> 0
         a: DELIFEQ k a -> 1
         ear -> [message __lease@0__:k released #2]
         a: LOCK.ACQUIRE k a 100 SHARED -> #3
         a: LOCK.ACQUIRE k b 100 SHARED -> #4
         a: DEL k -> 1
         ear -> [message __lease@0__:k released #3]
         ear -> [message __lease@0__:k released #4]",
    );
}

#[test]
fn committed_expired_and_broken_name_the_lease_that_ended() {
    story(
        "ear: SUBSCRIBE __lease@0__:k -> [subscribe ...]
         a: LOCK.STOCK k SET 3 -> [3 3]
         a: LOCK.ACQUIRE k a 100 UNITS 1 -> #2
         a: LOCK.ACQUIRE k b 100 UNITS 1 -> #3
         a: LOCK.ACQUIRE k c 100 UNITS 1 -> #4
         a: LOCK.COMMIT k a -> #2
         ear -> [message __lease@0__:k committed #2]
         a: LOCK.COMMIT k a -> #2
         a: LOCK.BREAK k #3 -> 1
         ear -> [message __lease@0__:k broken #3]
         +100
         ear -> [message __lease@0__:k expired #4]",
    );
}

#[test]
fn wanted_goes_to_the_leases_in_the_way_of_a_refusal_or_a_wait() {
    story(
        "ear: SUBSCRIBE __lease@0__:k -> [subscribe ...]
         a: LOCK.ACQUIRE k a 100 RANGE 0 5 -> #1
         b: LOCK.ACQUIRE k b 100 RANGE 5 9 -> #2
         c: LOCK.ACQUIRE k c 100 RANGE 0 1 -> nil
         ear -> [message __lease@0__:k wanted #1]
         c: LOCK.ACQUIRE k c 100 RANGE 8 9 WAIT 50
         ear -> [message __lease@0__:k wanted #2]
         b: SET k b NX -> nil",
    );
}

#[test]
fn every_counted_holder_is_in_the_way_the_soonest_to_end_first() {
    story(
        "ear: SUBSCRIBE __lease@0__:k -> [subscribe ...]
         a: LOCK.ACQUIRE k a 200 LIMIT 2 -> #1
         a: LOCK.ACQUIRE k b 100 LIMIT 2 -> #2
         a: LOCK.ACQUIRE k c 100 LIMIT 2 -> nil
         ear -> [message __lease@0__:k wanted #2]
         ear -> [message __lease@0__:k wanted #1]",
    );
}

#[test]
fn a_holders_channel_carries_its_own_lease_alone_and_no_pattern_hears_it() {
    let mut story = Story::new(settings());
    let channel = format!("__holder@0__:k:{}", story.rig.table().last_token().0 + 2);
    story.tell(&format!(
        "a: LOCK.ACQUIRE k a 100 LIMIT 2 -> #1
         a: LOCK.ACQUIRE k b 100 LIMIT 2 -> #2
         ear: SUBSCRIBE {channel} -> [subscribe ...]
         all: PSUBSCRIBE __h* -> [psubscribe ...]
         c: LOCK.ACQUIRE k c 100 LIMIT 2 -> nil
         ear -> [message {channel} wanted #2]
         a: DEL k -> 1
         ear -> [message {channel} released #2]"
    ));
}

#[test]
fn the_channel_names_the_database_and_patterns_hear_it() {
    story(
        "ear: PSUBSCRIBE __lease@* -> [psubscribe ...]
         a: SELECT 3 -> OK
         a: LOCK.ACQUIRE k a 100 -> #1
         a: EVAL `return redis.call('LOCK.ACQUIRE', 'k', 'b', 9)` 0 -> nil
         ear -> [pmessage __lease@* __lease@3__:k wanted #1]
         a: FLUSHDB -> OK
         ear -> [pmessage __lease@* __lease@3__:k released #1]",
    );
}
