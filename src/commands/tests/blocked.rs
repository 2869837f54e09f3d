//! LOCK.BLOCKED: who has kept somebody out, and for how long.

use std::sync::Arc;

use super::rights::Teams;
use super::story::{Story, story};
use crate::commands::Settings;
use crate::glob::Glob;
use crate::limits::BLOCKED_NAMES;
use crate::table::Watchlist;
use crate::testing::rig::settings;

/// One word for a story.
fn script(source: &str) -> String {
    format!("`{source}`")
}

#[test]
fn waiters_and_pollers_of_every_database_are_listed_longest_first() {
    story(
        "a: CLIENT SETNAME worker -> OK
         a: SELECT 2 -> OK
         a: SET polled a NX -> OK
         b: SELECT 2 -> OK
         b: SET polled b NX -> nil
         c: LOCK.ACQUIRE awaited c 60000 -> #2
         c: SET healthy c PX 60000 -> OK
         +500
         d: LOCK.ACQUIRE awaited d 100 WAIT 60000
         +499
         b: SET polled b NX -> nil
         c: LOCK.BLOCKED -> []
         +1001
         b: SETNX polled b -> 0
         +10
         c: LOCK.BLOCKED -> [[db 2 blocked_ms 2000 since_try_ms 10 name polled type string \
            token #1 ... owner a since_renewal_ms 2010 address client:1 client_name worker \
            user default] [db 0 blocked_ms 1510 since_try_ms nil name awaited ... owner c ...]]
         c: LOCK.BLOCKED MATCH a* -> [[db 0 blocked_ms 1510 ...
         c: LOCK.INFO awaited -> ... blocked_ms 1510 since_try_ms nil]
         c: EXISTS polled -> 0",
    );
}

#[test]
fn a_renewal_changes_nothing_and_a_new_holder_starts_again() {
    story(
        "a: LOCK.ACQUIRE k a 9000 -> #1
         b: LOCK.ACQUIRE k b 9000 WAIT 60000
         c: LOCK.ACQUIRE k c 9000 WAIT 60000
         p: SET k p NX -> nil
         +5000
         a: LOCK.RENEW k a 9000 -> #1
         p: LOCK.BLOCKED -> [[db 0 blocked_ms 5000 ...
         a: LOCK.RELEASE k a -> 1
         b -> #2
         p: LOCK.BLOCKED -> []
         +2000
         p: LOCK.BLOCKED -> [[db 0 blocked_ms 2000 ... owner b ...
         c drops
         p: SET k p NX -> nil
         p: LOCK.BLOCKED -> []",
    );
}

#[test]
fn one_try_is_no_wait_and_a_client_that_gives_up_is_forgotten() {
    story(
        "a: SET k a -> OK
         b: SET k b NX -> nil
         +60000
         a: LOCK.BLOCKED -> []
         b: LOCK.ACQUIRE k b 100 -> nil
         +90000
         a: LOCK.BLOCKED -> [[db 0 blocked_ms 60000 since_try_ms 90000 ...
         +1
         a: LOCK.BLOCKED -> []
         b: SET k b NX -> nil
         a: LOCK.BLOCKED -> []",
    );
}

#[test]
fn waits_that_time_out_and_begin_again_add_up() {
    story(
        "a: SET k a -> OK
         b: LOCK.ACQUIRE k b 100 WAIT 200000
         +200000
         b -> nil
         +10
         b: LOCK.ACQUIRE k b 100 WAIT 200000
         +100000
         a: LOCK.BLOCKED -> [[db 0 blocked_ms 300010 since_try_ms nil ...",
    );
}

#[test]
fn a_client_that_sleeps_until_a_locks_signal_is_kept_out_meanwhile() {
    story(
        "a: MSET lock:k a seen:job a -> OK
         b: SET lock:k b NX -> nil
         b: BLPOP lock-signal:k 200
         w: SET seen:job w NX -> nil
         w: BLPOP jobs 0
         +150000
         a: LOCK.BLOCKED -> [[db 0 blocked_ms 150000 since_try_ms nil name lock:k ...]]
         a: LOCK.BLOCKED MATCH seen:* -> []
         +50000
         b -> nil
         b: SET lock:k b NX -> nil
         b: BLPOP lock-signal:k 0
         c: BLPOP lock-signal:k 0
         +100000
         a: LOCK.BLOCKED -> [[db 0 blocked_ms 300000 ...
         a: DEL lock:k -> 1
         a: LPUSH lock-signal:k 1 -> 1
         b -> [lock-signal:k 1]
         b: SET lock:k b NX -> OK
         a: LOCK.BLOCKED -> []
         +2000
         a: LOCK.BLOCKED -> [[db 0 blocked_ms 2000 ... owner b ...
         c drops
         a: LOCK.BLOCKED -> []",
    );
}

#[test]
fn a_script_that_could_take_the_lock_and_writes_nothing_is_a_refusal() {
    let take = script(
        "if redis.call('exists', KEYS[2]) == 1 then return redis.call('pttl', KEYS[2]) end \
         redis.call('HINCRBY', KEYS[2], ARGV[1], 1)",
    );
    let look = script("return redis.call('pttl', KEYS[1])");
    let nx = script("return redis.call('set', KEYS[1], 'b', 'nx')");
    let mut story = Story::new(settings());
    story.tell(&format!(
        "a: EVAL {take} 2 absent k a -> nil
         a: SET own a -> OK
         b: EVAL {take} 2 absent k b -> -1
         a: EVAL {look} 1 own -> -1
         +3000
         a: HINCRBY k a 1 -> 2
         b: EVAL {take} 2 absent k b -> -1
         a: EVAL {look} 1 own -> -1
         a: LOCK.BLOCKED -> [[db 0 blocked_ms 3000 since_try_ms 0 name k type hash ...]]
         a: LOCK.BLOCKED MATCH own -> []
         b: EVAL {nx} 1 k -> nil"
    ));
    assert_eq!(story.rig.table().activity().refusals, 3);
}

#[test]
fn a_full_semaphore_whose_holders_change_is_not_blocked() {
    let take = script(
        "if redis.call('zcard', KEYS[1]) < 2 then return redis.call('zadd', KEYS[1], 1, ARGV[1]) \
         end return 0",
    );
    story(&format!(
        "a: ZADD set 1 slow 1 first -> 2
         a: LOCK.ACQUIRE native slow 60000 LIMIT 2 -> #2
         a: LOCK.ACQUIRE native first 60000 LIMIT 2 -> #3
         b: EVAL {take} 1 set b -> 0
         b: LOCK.ACQUIRE native b 60000 LIMIT 2 -> nil
         +2000
         a: ZADD set 5 slow -> 0
         b: EVAL {take} 1 set b -> 0
         b: LOCK.ACQUIRE native b 60000 LIMIT 2 -> nil
         a: LOCK.BLOCKED -> [[... name native ...] [... name set ...]]
         a: ZREM set first -> 1
         a: EVAL {take} 1 set second -> 1
         a: LOCK.RELEASE native first -> 1
         a: LOCK.ACQUIRE native second 60000 LIMIT 2 -> #4
         a: LOCK.BLOCKED -> []"
    ));
}

#[test]
fn exempt_names_are_not_listed() {
    let watchlist = Arc::new(Watchlist {
        exempt: vec![Glob::new(b"leader:*").unwrap()],
        prefixes: Vec::new(),
    });
    let settings = Settings {
        watchlist,
        ..settings()
    };
    Story::new(settings).tell(
        "a: MSET leader:1 a leader:2 a -> OK
         b: LOCK.ACQUIRE leader:1 b 100 WAIT 60000
         c: SET leader:2 c NX -> nil
         +5000
         c: SET leader:2 c NX -> nil
         a: LOCK.BLOCKED -> []
         a: LOCK.INFO leader:2 -> ... blocked_ms 5000 ...",
    );
}

#[test]
fn a_user_sees_only_names_that_it_may_read_in_databases_that_it_may_select() {
    let users = "user a on nopass ~a:* +@all
                 user b on nopass ~b:* +@all
                 user confined on nopass ~* +@all -select";
    Teams::new(users, settings(), "a b confined").story.tell(
        "a: SELECT 1 -> OK
         a: SET a:k 1 -> OK
         a: SET a:k 1 NX -> nil
         +1000
         a: SET a:k 1 NX -> nil
         a: LOCK.BLOCKED -> [[db 1 ... name a:k ...
         b: LOCK.BLOCKED -> []
         confined: LOCK.BLOCKED -> []",
    );
}

#[test]
fn floods_of_single_refusals_and_of_moving_queues_hide_no_stuck_lock() {
    let mut story = Story::new(settings());
    story.tell("a: MSET polled a awaited a -> OK\nb: SET polled b NX -> nil");
    let (flood, rig) = (story.client("flood"), &mut story.rig);
    let busy = || (0..=BLOCKED_NAMES).map(|number| format!("busy:{number}"));
    busy().for_each(|name| rig.send(flood, &["SET", &name, "a"]));
    (0..10).for_each(|_| rig.advance(0));
    for (name, owner) in busy().flat_map(|name| [(name.clone(), "b"), (name, "c")]) {
        let waiter = rig.connect();
        rig.send(
            waiter,
            &["LOCK.ACQUIRE", &name, owner, "60000", "WAIT", "60000"],
        );
    }
    (0..10).for_each(|_| rig.advance(1));
    while story.rig.reply(flood).is_some() {}
    story.tell("c: LOCK.ACQUIRE awaited c 100 WAIT 60000\n+5000\nb: SET polled b NX -> nil");

    let rig = &mut story.rig;
    busy().for_each(|name| rig.send(flood, &["DEL", &name]));
    for number in (0..4 * BLOCKED_NAMES).map(|number| number / 2) {
        rig.send(flood, &["SET", &format!("once:{number}"), "a", "NX"]);
    }
    (0..10).for_each(|_| rig.advance(0));
    assert_eq!(rig.table().waiter_count(), BLOCKED_NAMES + 2);
    assert!(rig.table().polled_names() <= BLOCKED_NAMES);
    while rig.reply(flood).is_some() {}
    story.tell(
        "a: LOCK.BLOCKED MATCH busy:* -> []
         a: LOCK.BLOCKED -> [[... name polled ...] [... name awaited ...]]",
    );
}
