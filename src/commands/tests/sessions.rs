//! Leases that are tied to a session.

use super::story::{Story, story};
use crate::clock::Now;
use crate::table::{Acquired, Claim, OriginId, Request, SessionLease};
use crate::testing::rig::settings;

/// One lease of each kind on session `s`, which has 100 ms.
const TIED: &str = "
    a: LOCK.ACQUIRE s p 100 -> #1
    a: LOCK.STOCK seats SET 3 -> [3 3]
    a: LOCK.ACQUIRE x a 9000 SESSION s #1 ALSO y -> #3
    a: LOCK.ACQUIRE read a 9000 session s #1 SHARED -> #4
    a: LOCK.ACQUIRE part a 9000 RANGE 0 5 SESSION s #1 -> #5
    a: LOCK.ACQUIRE pool a 9000 LIMIT 1 SESSION s #1 -> #6
    a: LOCK.ACQUIRE seats a 9000 UNITS 2 SESSION s #1 -> #7
";

#[test]
fn one_renewal_keeps_every_kind_and_each_ends_with_the_session() {
    story(&format!(
        "{TIED}
         +99
         a: LOCK.RENEW s p 100 -> #1
         +99
         a: LOCK.CHECK y a -> [#3 1]
         a: LOCK.CHECK read a -> [#4 1]
         a: PTTL x -> 1
         a: PTTL pool -> 1
         a: LOCK.STOCK seats -> [3 1]
         a: DBSIZE -> 7
         +1
         a: KEYS * -> [seats]
         a: LOCK.STOCK seats -> [3 3]
         a: LOCK.HISTORY MATCH part -> [[name part owner a token #5 event expired held_ms 199 ..."
    ));
}

/// In a transaction no timer runs, so each of these is the first to see the end.
#[test]
fn every_lookup_sees_the_end_at_once_whatever_ended_the_session() {
    for (end, keys) in [
        ("LOCK.RELEASE s p", 1),
        ("LOCK.BREAK s #1", 1),
        ("DEL s", 1),
        ("PEXPIRE s 0", 1),
        ("SET s other", 2),
        ("RENAME s moved", 2),
    ] {
        for (look, answer) in [
            ("GET x", "nil"),
            ("EXISTS x y read part pool", "0"),
            ("PTTL read", "-2"),
            ("KEYS [xyrp]*", "[]"),
            ("DBSIZE", &keys.to_string()),
            ("LOCK.LIST 0 OWNER a", "[0 []]"),
            ("LOCK.CHECK part a", "nil"),
            ("LOCK.RENEW y a 500", "nil"),
            ("LOCK.RELEASE x a", "0"),
            ("LOCK.COMMIT seats a TOKEN #7", "nil"),
            ("LOCK.STOCK seats", "[3 3]"),
            ("SET x b NX", "OK"),
            ("LOCK.ACQUIRE x a 50 SESSION s #1", "-NOSESSION ..."),
        ] {
            story(&format!(
                "{TIED}
                 a: MULTI -> OK
                 a: {end} -> QUEUED
                 a: {look} -> QUEUED
                 a: EXEC -> [... {answer}]"
            ));
        }
    }
}

#[test]
fn a_lease_keeps_its_own_deadline_and_its_tie_when_renewed() {
    story(
        "a: LOCK.ACQUIRE s p 100 -> #1
         a: LOCK.ACQUIRE k a 30 SESSION s #1 -> #2
         a: LOCK.ACQUIRE short a 30 SESSION s #1 -> #3
         a: LOCK.CHECK k a -> [#2 30]
         a: LOCK.RENEW k a 500 -> #2
         a: PTTL k -> 100
         a: SET k a -> OK
         a: SET s p PX 200 -> OK
         a: LOCK.CHECK k a -> [#2 200]
         +30
         a: EXISTS short -> 0
         a: PERSIST s -> 1
         a: PTTL k -> -1
         a: PEXPIRE s 5 -> 1
         +5
         a: EXISTS k -> 0",
    );
}

#[test]
fn a_tie_never_ends_a_newer_holder_and_a_new_session_revives_nothing() {
    story(
        "a: LOCK.ACQUIRE s p 100 ALSO twin -> #1
         a: LOCK.ACQUIRE k a 900 SESSION s #1 ALSO set ALSO from ALSO gone -> #2
         a: LOCK.ACQUIRE other a 900 SESSION twin #1 -> #3
         a: LOCK.RELEASE k a -> 1
         a: LOCK.ACQUIRE k a 900 -> #4
         a: SET set b PX 900 -> OK
         a: RENAME from to -> OK
         a: MULTI -> OK
         a: LOCK.RELEASE s p -> QUEUED
         a: LOCK.ACQUIRE s p 100 -> QUEUED
         a: MGET k set to gone other -> QUEUED
         a: EXEC -> [1 #7 [a b a nil a]]
         a: RENAME other twin -> OK
         a: LOCK.CHECK twin a -> [#8 900]",
    );
}

#[test]
fn a_session_is_a_live_exclusive_lease_of_this_database_and_part_of_the_request() {
    story(&format!(
        "a: LOCK.ACQUIRE s p 100 -> #1
         a: LOCK.ACQUIRE t p 100 -> #2
         a: LOCK.ACQUIRE shared p 100 SHARED -> #3
         a: LOCK.ACQUIRE k a 100 SESSION s #1 -> #4
         a: LOCK.ACQUIRE k a 100 SESSION s #1 -> #4
         a: LOCK.ACQUIRE k a 100 -> -ERR this owner already holds or awaits a different...
         a: LOCK.ACQUIRE k a 100 SESSION t #2 -> -ERR this owner already holds...
         a: LOCK.ACQUIRE t p 100 SESSION s #1 -> -ERR this owner already holds...
         b: LOCK.ACQUIRE k b 100 SESSION s #1 WAIT 50
         c: LOCK.ACQUIRE k b 100 WAIT 50 -> -ERR this owner already holds...
         a: LOCK.ACQUIRE n a 100 SESSION s #2 -> -NOSESSION ...
         a: LOCK.ACQUIRE n a 100 SESSION n #1 -> -NOSESSION ...
         a: LOCK.ACQUIRE n a 100 SESSION k #4 -> -ERR that lease is tied to a session...
         a: LOCK.ACQUIRE n a 100 SESSION shared #3 -> -ERR a session must be an exclusive...
         a: LOCK.ACQUIRE n a 100 SESSION s -> -ERR syntax error
         a: LOCK.ACQUIRE n a 100 SESSION s -1 -> -ERR a token...
         a: LOCK.ACQUIRE n a 100 SESSION s #1 SESSION s #1 -> -ERR syntax error
         a: LOCK.ACQUIRE n a 100 SESSION {} 1 -> -ERR a session's name may have at most...
         a: EXISTS n -> 0
         a: SELECT 1 -> OK
         a: LOCK.ACQUIRE n a 100 SESSION s #1 -> -NOSESSION ...",
        "s".repeat(4097)
    ));
}

#[test]
fn its_end_answers_its_waiters_and_hands_its_names_over() {
    for end in ["+100", "p: DEL s -> 1", "p: SET s q -> OK"] {
        let token = if end.contains("SET") { 5 } else { 4 };
        story(&format!(
            "p: LOCK.ACQUIRE s p 50 -> #1
             a: LOCK.ACQUIRE k a 900 SESSION s #1 -> #2
             a: LOCK.ACQUIRE busy z 900 -> #3
             b: LOCK.ACQUIRE k b 900 WAIT 500
             c: LOCK.ACQUIRE busy c 900 WAIT 500 SESSION s #1
             p: LOCK.RENEW s p 100 -> #1
             {end}
             b -> #{token}
             c -> -NOSESSION ..."
        ));
    }
    story(
        "p: LOCK.ACQUIRE s p 50 -> #1
         a: LOCK.ACQUIRE k a 900 -> #2
         b: LOCK.ACQUIRE k b 900 WAIT 500 SESSION s #1
         p: FLUSHDB -> OK
         b -> -NOSESSION ...",
    );
}

#[test]
fn an_observer_hears_that_a_tied_leader_has_gone() {
    story(
        "a: LOCK.ACQUIRE s p 100 -> #1
         a: LOCK.ACQUIRE leader a 900 SESSION s #1 -> #2
         b: LOCK.OBSERVE leader #2 WAIT 500
         +100
         b -> [0 nil]",
    );
}

#[test]
fn reports_show_ties_and_a_released_session_counts_no_expiry() {
    story(
        "a: LOCK.ACQUIRE s p 100 -> #1
         a: LOCK.ACQUIRE k a 900 SESSION s #1 -> #2
         a: LOCK.INFO s -> [... tied_count 1 ...]
         a: LOCK.INFO k -> [... next_end_ms 100 ... left_ms 100 ... session s session_token #1...
         b: SUBSCRIBE __lease@0__:k -> [subscribe ...]
         a: LOCK.RELEASE s p -> 1
         b -> [message __lease@0__:k released #2]
         a: LOCK.HISTORY -> []",
    );
}

#[test]
fn a_session_or_a_tied_lease_that_is_overwritten_or_renamed_gets_a_notice() {
    for end in ["SET @ other", "RENAME @ moved"] {
        let on = |name| end.replace('@', name);
        story(&format!(
            "a: LOCK.ACQUIRE s p 100 -> #1
             a: LOCK.ACQUIRE j a 900 SESSION s #1 -> #2
             a: LOCK.ACQUIRE k a 900 SESSION s #1 -> #3
             a: LOCK.ACQUIRE plain a 900 -> #4
             b: PSUBSCRIBE __lease@0__:[sjkp]* -> [psubscribe ...]
             a: SET s p KEEPTTL -> OK
             a: {} -> OK
             a: {} -> OK
             b -> [pmessage ... __lease@0__:j released #2]
             a: {} -> OK
             b -> [pmessage ... __lease@0__:s released #1]
             b -> [pmessage ... __lease@0__:k expired #3]",
            on("plain"),
            on("j"),
            on("s"),
        ));
    }
}

/// Gives session `s`, the first lease, this many more.
fn tie_many(story: &mut Story, count: usize, claim: Claim, name: impl Fn(usize) -> String) {
    let table = story.rig.table();
    let session = SessionLease {
        name: b"s"[..].into(),
        token: table.last_token(),
    };
    let mut keys = table.view(0, Now::default(), OriginId::UNKNOWN);
    for number in 0..count {
        let request = Request {
            max_hold: None,
            names: [name(number).as_bytes().into()].into(),
            owner: number.to_string().as_bytes().into(),
            claim,
            ttl: 86_400_000,
            session: Some(session.clone()),
        };
        let granted = keys.acquire(request, None, true);
        assert!(matches!(granted, Ok(Acquired::Granted(_))));
    }
}

#[test]
fn a_hundred_thousand_leases_take_one_write_to_keep_and_are_freed_in_slices() {
    let mut story = Story::new(settings());
    story.tell("a: LOCK.ACQUIRE s p 100 -> #1");
    tie_many(&mut story, 100_000, Claim::EXCLUSIVE, |n| format!("k{n}"));
    let before = story.rig.table().batch().writes();
    story.tell("a: LOCK.RENEW s p 200 -> #1");
    assert_eq!(story.rig.table().batch().writes(), before + 1);
    // The waiter does not wait for the timer to reach the last of them.
    story.tell(
        "b: LOCK.ACQUIRE k99999 b 50 WAIT 900
         +199
         a: DBSIZE -> 100001
         +1
         b -> #100002
         a: DBSIZE -> 1
         a: GET k77777 -> nil
         b: LOCK.RELEASE k99999 b -> 1",
    );
    assert!(story.rig.table().holder_count() > 99_000);
    for _ in 0..1000 {
        story.rig.turn().unwrap();
    }
    let rig = &mut story.rig;
    assert_eq!(
        (rig.table().used_memory(), rig.engine.next_wake()),
        (0, None)
    );
}

#[test]
fn a_name_takes_a_limited_number_of_tied_leases() {
    let mut story = Story::new(settings());
    story.tell("a: LOCK.ACQUIRE s p 100 -> #1");
    let shared = Claim::Span {
        shared: true,
        range: None,
    };
    tie_many(&mut story, crate::limits::TIES_PER_NAME, shared, |_| {
        "k".into()
    });
    story.tell(
        "a: LOCK.ACQUIRE k a 900 SHARED SESSION s #1 -> -ERR that name has too many holders
         a: LOCK.ACQUIRE k 7 900 SHARED SESSION s #1 -> #9
         a: LOCK.ACQUIRE k a 900 SHARED -> #10002
         +100
         a: LOCK.INFO k -> [... holder_count 1 ...]",
    );
}
