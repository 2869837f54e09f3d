//! Pops and moves that wait. The differential test compares those that do not with Redis.

use super::story::{Story, story};
use crate::commands::Settings;
use crate::testing::rig::settings;

#[test]
fn waiters_of_every_form_are_served_in_order() {
    story(
        "a: BLMOVE k to RIGHT LEFT 0
         b: BLMPOP 0 2 other k LEFT COUNT 2
         c: BRPOP k 0
         d: BRPOPLPUSH k to 0.05
         e: RPUSH k w x y z -> 4
         a -> z
         b -> [k [w x]]
         c -> [k y]
         +50
         d -> nil
         e: LRANGE to 0 -1 -> [z]
         e: EXISTS k -> 0",
    );
}

#[test]
fn a_waiter_is_served_only_by_its_own_type() {
    story(
        "a: BLPOP k 0
         b: BZPOPMAX k 0
         c: BZMPOP 0 1 k MIN COUNT 5
         d: SET k string -> OK
         d: DEL k -> 1
         d: ZADD k 1 x 2 y 3 z -> 3
         b -> [k z 3]
         c -> [k [[x 1] [y 2]]]
         d: RPUSH k item -> 1
         a -> [k item]",
    );
}

#[test]
fn a_move_wakes_those_that_wait_on_its_destination() {
    story(
        "a: BLPOP third 0
         b: BLMOVE second third LEFT LEFT 0
         c: BLMOVE first second LEFT LEFT 0
         d: RPUSH first token -> 1
         c -> token
         b -> token
         a -> [third token]
         d: DBSIZE -> 0",
    );
}

#[test]
fn a_list_that_is_its_own_destination_wakes_everyone_and_keeps_its_ttl() {
    story(
        "a: BRPOPLPUSH k k 0
         b: BRPOPLPUSH k k 0
         c: EVAL `redis.call('RPUSH', 'k', 'x') redis.call('PEXPIRE', 'k', 90)` 0 -> nil
         a -> x
         b -> x
         c: PTTL k -> 90",
    );
}

#[test]
fn a_move_that_cannot_arrive_leaves_its_element_to_the_next_waiter() {
    story(
        "a: BLMOVE k taken LEFT LEFT 0
         b: BLPOP k 0
         c: LOCK.ACQUIRE taken c 100 SHARED -> #1
         c: RPUSH k token -> 1
         a -> -WRONGTYPE ...
         b -> [k token]",
    );
}

#[test]
fn a_move_that_needs_no_memory_works_when_there_is_none() {
    let mut story = Story::new(Settings {
        max_memory: 2000,
        ..settings()
    });
    story.tell(&format!(
        "a: RPUSH one x -> 1
         a: RPUSH two x y -> 2
         a: SADD set x y -> 2
         b: BLMOVE awaited {0} LEFT LEFT 0
         a: SET filler {0} -> OK
         a: LMOVE two new LEFT LEFT -> -OOM ...
         a: SMOVE set new x -> -OOM ...
         a: LMOVE one awaited LEFT LEFT -> x
         b -> -OOM ...
         a: LMOVE two awaited LEFT LEFT -> x
         a: LRANGE awaited 0 -1 -> [x x]",
        "x".repeat(2000)
    ));
}

#[test]
fn large_pops_take_several_turns_and_nobody_overtakes_them() {
    let mut story = Story::new(settings());
    let [first, second, pusher, late, other] = ["a", "b", "c", "d", "e"].map(|it| story.client(it));
    let (rig, item) = (&mut story.rig, "x".repeat(2 << 20));
    for waiter in [first, second] {
        assert_eq!(rig.call(waiter, "BLMOVE k to LEFT LEFT 0"), None);
    }
    rig.call(pusher, &format!("RPUSH full {item} {item}"));
    rig.send(pusher, &["RENAME", "full", "k"]);
    rig.send(late, &["LPOP", "k"]);
    rig.send(other, &["SET", "job", "me"]);
    rig.turn().unwrap();
    let answered = [first, other, second, late].map(|client| rig.reply(client).is_some());
    assert_eq!(answered, [true, true, false, false]);
    (0..3).for_each(|_| rig.turn().unwrap());
    assert!(rig.reply(second).is_some());
    assert_eq!(rig.reply(late), Some(redis::Value::Nil));
}
