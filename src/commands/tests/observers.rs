//! LOCK.OBSERVE.

use super::story::{Story, story};
use crate::testing::rig::settings;

#[test]
fn an_observer_hears_of_each_holder_and_of_no_renewal() {
    story(
        "o: LOCK.OBSERVE k 0 -> [0 nil]
         o: LOCK.OBSERVE k 7 WAIT 900 -> [0 nil]
         o: lock.observe k 0 wait 900
         a: LOCK.ACQUIRE k a 100 -> #1
         o -> [#1 a]
         o: LOCK.OBSERVE k 0 WAIT 900 -> [#1 a]
         o: LOCK.OBSERVE k #1 WAIT 900
         a: LOCK.RENEW k a 200 -> #1
         a: SET k a PX 200 -> OK
         a: LOCK.INFO k -> ...waiter_count 0...
         b: LOCK.ACQUIRE k b 100 WAIT 900
         a: LOCK.RELEASE k a -> 1
         b -> #2
         o -> [#2 b]
         o: LOCK.OBSERVE k #2 WAIT 900
         +99
         +1
         o -> [0 nil]",
    );
}

#[test]
fn every_way_to_lose_a_name_is_a_change() {
    for (command, news) in [
        ("DEL k", "[0 nil]"),
        ("LOCK.BREAK k #1", "[0 nil]"),
        ("FLUSHALL", "[0 nil]"),
        ("FLUSHDB", "[0 nil]"),
        ("RENAME k j", "[0 nil]"),
        ("SET k b", "[#2 b]"),
        (
            "EVAL `redis.call('del','k') redis.call('set','k','a')` 0",
            "[#2 a]",
        ),
    ] {
        story(&format!(
            "a: SET k a -> OK
             o: LOCK.OBSERVE k #1 WAIT 900
             p: LOCK.OBSERVE k #1 WAIT 900
             gone: LOCK.OBSERVE k #1 WAIT 900
             gone drops
             a: {command} -> ...
             o -> {news}
             p -> {news}"
        ));
    }
}

#[test]
fn a_wait_that_runs_out_gives_the_same_holder() {
    story(
        "a: SET k a -> OK
         o: LOCK.OBSERVE k #1 WAIT 50
         a: SELECT 1 -> OK
         a: SET k b -> OK
         a: FLUSHDB -> OK
         +49
         +1
         o -> [#1 a]
         o: MULTI -> OK
         o: LOCK.OBSERVE k #1 WAIT 50 -> QUEUED
         o: EXEC -> [[#1 a]]",
    );
}

#[test]
fn only_a_holder_of_the_whole_name_counts() {
    story(&format!(
        "a: HSET hash f 1 -> 1
         a: LOCK.OBSERVE hash 0 -> [#1 nil]
         a: SET long {} -> OK
         a: LOCK.OBSERVE long 0 -> [#2 nil]
         o: LOCK.OBSERVE k 0 WAIT 50
         a: LOCK.ACQUIRE k a 100 SHARED RANGE 0 1 -> ...
         b: LOCK.ACQUIRE k b 100 RANGE 1 2 -> ...
         +50
         o -> [0 nil]",
        "x".repeat(4097)
    ));
}

#[test]
fn bad_observations_are_refused() {
    story(&format!(
        "a: LOCK.OBSERVE k -> -ERR wrong number...
         a: LOCK.OBSERVE k -1 -> -ERR...
         a: LOCK.OBSERVE k x -> -ERR value is not an integer...
         a: LOCK.OBSERVE k 0 WAIT -1 -> -ERR...
         a: LOCK.OBSERVE k 0 WAIT -> -ERR syntax error
         a: LOCK.OBSERVE k 0 TTL 5 -> -ERR syntax error
         a: LOCK.OBSERVE {} 0 -> -ERR...",
        "x".repeat(4097)
    ));
}

#[test]
fn a_crowd_is_told_over_several_turns_of_a_holder_that_has_gone_by_then() {
    let mut story = Story::new(settings());
    let crowd = Vec::from_iter((0..9000).map(|_| story.rig.connect()));
    let (holder, rig) = (story.client("a"), &mut story.rig);
    for id in &crowd {
        rig.send(*id, &["LOCK.OBSERVE", "k", "0", "WAIT", "900"]);
    }
    rig.turn().unwrap();
    rig.send(holder, &["SET", "k", "a"]);
    rig.send(holder, &["DEL", "k"]);
    let mut told = Vec::new();
    for _ in 0..3 {
        story.rig.turn().unwrap();
        let replies = Vec::from_iter(crowd.iter().filter_map(|id| story.rig.reply(*id)));
        assert!(replies.iter().all(|reply| story.show(reply) == "[#1 a]"));
        told.push(replies.len());
    }
    assert!(
        told[0] < 5000 && told.iter().sum::<usize>() == 9000,
        "{told:?}"
    );
}
