//! MAXHOLD and --max-hold.

use std::sync::Arc;

use super::rights_walk::{KINDS, SAMPLES, samples};
use super::story::{Story, story};
use crate::clock::{Now, Time};
use crate::commands::Settings;
use crate::glob::Glob;
use crate::table::{HoldRules, Kind, MaxHold, OriginId};
use crate::testing::rig::settings;

const RENEW: &str =
    "if redis.call('get',KEYS[1])==ARGV[1] then return redis.call('pexpire',KEYS[1],ARGV[2]) end";

fn ruled(rules: &[(&str, u64)]) -> Story {
    let rule = |(pattern, millis): &(&str, u64)| {
        let pattern = Glob::new(pattern.as_bytes()).unwrap();
        (pattern, MaxHold::new(*millis).unwrap())
    };
    Story::new(Settings {
        hold_rules: Arc::new(HoldRules::new(rules.iter().map(rule).collect())),
        ..settings()
    })
}

/// Names that start with `k` may be held for 100 ms.
fn capped_story(steps: &str) {
    ruled(&[("k*", 100)]).tell(steps);
}

/// Writes as a server did before it had the rule.
fn put_unchecked(story: &mut Story, key: &[u8], deadline: Time) {
    let mut keys = story.rig.table().view(0, Now::default(), OriginId::UNKNOWN);
    keys.put(key, b"a", deadline);
}

#[test]
fn a_renewal_of_any_kind_may_reach_the_cap_and_not_pass_it() {
    for kind in ["", "SHARED", "RANGE 0 5", "LIMIT 1", "ALSO k2"] {
        let steps = |cap: &str| {
            format!(
                "a: LOCK.ACQUIRE k a 50 {kind} {cap} -> #1
                 b: LOCK.ACQUIRE k b 50 WAIT 500
                 +40
                 a: LOCK.RENEW k a 61 -> -MAXHOLD this name may be held for at most 100 ms...
                 a: LOCK.CHECK k a -> [#1 10]
                 a: LOCK.INFO k -> [... since_renewal_ms 40 ... max_hold_ms 100...
                 a: LOCK.RENEW k other 61 -> nil
                 a: LOCK.RENEW k a 60 -> #1
                 +59
                 a: LOCK.RENEW k a 2 -> -MAXHOLD ...
                 +1
                 b -> #2
                 a: LOCK.RENEW k a 500 -> nil"
            )
        };
        story(&steps("maxhold 100"));
        capped_story(&steps(""));
    }
}

#[test]
fn a_refused_renewal_changes_no_units_and_no_other_name() {
    capped_story(
        "a: LOCK.STOCK ks SET 5 -> [5 5]
         a: LOCK.ACQUIRE ks a 50 UNITS 2 -> #2
         a: LOCK.RENEW ks a 101 UNITS 3 -> -MAXHOLD ...
         a: LOCK.STOCK ks -> [5 3]
         a: LOCK.ACQUIRE free a 50 ALSO k -> #3
         a: LOCK.RENEW free a 101 ALSO k -> -MAXHOLD ...
         a: PTTL free -> 50
         a: LOCK.ACQUIRE free a 500 ALSO k -> #3
         a: PTTL free -> 500
         a: PTTL k -> 100",
    );
}

#[test]
fn no_redis_command_lengthens_a_lease_past_its_cap() {
    let refused = [
        "PEXPIRE k 61",
        "PEXPIRE k 61 GT",
        "EXPIRE k 1",
        "EXPIREAT k 1893456001",
        "PEXPIREAT k 1893456000101",
        "PERSIST k",
        "GETEX k PERSIST",
        "GETEX k PX 61",
        "SET k a",
        "SET k a XX PX 61",
        "SET k a IFEQ a PX 61",
        "SETEX k 1 a",
        "PSETEX k 61 a",
        "GETSET k a",
        "MSET other v k a",
        &format!("EVAL `{RENEW}` 1 k a 61"),
        "EVAL `redis.call('persist', 'k') return 1` 0",
        "EVAL `redis.call('set', 'k', 'a', 'px', 61)` 0",
    ];
    let steps = |cap: &str, command: &str| {
        format!(
            "a: LOCK.ACQUIRE k a 50 {cap} -> #1
             +20
             a: SET k a PX 25 -> OK
             a: SET k a KEEPTTL -> OK
             +20
             a: {command} -> -MAXHOLD ...
             a: LOCK.CHECK k a -> [#1 5]
             a: EXISTS other -> 0
             a: EVAL `{RENEW}` 1 k a 60 -> 1
             a: PTTL k -> 60"
        )
    };
    for command in refused {
        story(&steps("MAXHOLD 100", command));
        capped_story(&steps("", command));
    }
}

#[test]
fn a_repeat_gets_its_token_and_extends_only_to_the_cap() {
    story(
        "a: LOCK.ACQUIRE k a 101 MAXHOLD 100 -> -MAXHOLD ...
         a: LOCK.ACQUIRE k a 50 MAXHOLD 100 -> #1
         +40
         a: LOCK.ACQUIRE k a 20 MAXHOLD 100 -> #1
         a: PTTL k -> 20
         a: LOCK.ACQUIRE k a 500 MAXHOLD 100 -> #1
         a: PTTL k -> 60",
    );
}

#[test]
fn a_repeat_that_differs_in_its_cap_is_an_error() {
    story(
        "a: LOCK.ACQUIRE k a 50 MAXHOLD 100 -> #1
         a: LOCK.ACQUIRE k a 50 MAXHOLD 200 -> -ERR ... a different lease ...
         a: LOCK.ACQUIRE k a 50 -> -ERR ... a different lease ...
         a: LOCK.ACQUIRE s a 50 SHARED -> #2
         a: LOCK.ACQUIRE s a 50 SHARED MAXHOLD 100 -> -ERR ... a different lease ...
         b: LOCK.ACQUIRE k b 50 MAXHOLD 70 WAIT 500
         c: LOCK.ACQUIRE k b 50 WAIT 500 -> -ERR ... a different lease ...
         c: LOCK.ACQUIRE k b 71 MAXHOLD 70 WAIT 500 -> -MAXHOLD ...
         +50
         b -> #3
         b: LOCK.RENEW k b 71 -> -MAXHOLD ...
         b: LOCK.RENEW k b 70 -> #3",
    );
}

#[test]
fn a_bad_cap_is_refused() {
    story(
        "a: LOCK.ACQUIRE k a 50 MAXHOLD 0 -> -ERR MAXHOLD must be at least 1
         a: LOCK.ACQUIRE k a 50 MAXHOLD soon -> -ERR value is not an integer...
         a: LOCK.ACQUIRE k a 50 MAXHOLD -> -ERR syntax error
         a: LOCK.ACQUIRE k a 50 MAXHOLD 60 MAXHOLD 60 -> -ERR syntax error
         a: LOCK.ACQUIRE k a 50 MAXHOLD 9223372036854775807 -> #1
         a: PERSIST k -> -MAXHOLD ...",
    );
}

#[test]
fn a_cap_belongs_to_one_lease_and_follows_a_rename() {
    story(
        "a: LOCK.ACQUIRE s a 50 SHARED MAXHOLD 100 -> #1
         b: LOCK.ACQUIRE s b 500 SHARED -> #2
         a: LOCK.RELEASE s a -> 1
         a: LOCK.ACQUIRE s a 500 SHARED -> #3
         a: LOCK.RENEW s a 900 -> #3
         a: LOCK.ACQUIRE k a 50 MAXHOLD 100 -> #4
         +40
         a: RENAME k moved -> OK
         a: PEXPIRE moved 61 -> -MAXHOLD ...
         b: SET moved b PX 500 -> OK
         b: PERSIST moved -> 1",
    );
}

#[test]
fn a_tied_lease_ends_at_its_own_cap_or_its_sessions() {
    story(
        "a: LOCK.ACQUIRE s a 50 MAXHOLD 100 -> #1
         a: LOCK.ACQUIRE k a 900 SESSION s #1 MAXHOLD 900 -> #2
         a: LOCK.ACQUIRE k2 a 60 SESSION s #1 MAXHOLD 60 -> #3
         +40
         a: LOCK.RENEW s a 61 -> -MAXHOLD ...
         a: LOCK.RENEW s a 60 -> #1
         a: LOCK.RENEW k a 860 -> #2
         a: LOCK.RENEW k a 861 -> -MAXHOLD ...
         a: LOCK.CHECK k a -> [#2 60]
         a: LOCK.CHECK k2 a -> [#3 20]
         +60
         a: EXISTS s k k2 -> 0",
    );
}

#[test]
fn the_shortest_cap_applies() {
    ruled(&[("k*", 100), ("kk*", 30), ("*", 500)]).tell(
        "a: SET kk a PX 31 -> -MAXHOLD ... 30 ms ...
         a: SET x a PX 500 -> OK
         a: LOCK.ACQUIRE k a 50 MAXHOLD 200 -> #2
         a: LOCK.RENEW k a 101 -> -MAXHOLD ... 100 ms ...
         a: LOCK.ACQUIRE k2 a 50 MAXHOLD 60 -> #3
         a: LOCK.RENEW k2 a 61 -> -MAXHOLD ... 60 ms ...
         a: HSET k:once-per run 1 -> 1
         a: SELECT 3 -> OK
         a: SET k a -> -MAXHOLD ...",
    );
}

#[test]
fn a_grant_that_is_too_long_or_has_no_ttl_is_refused() {
    capped_story(
        "a: SET k a NX PX 101 -> -MAXHOLD ...
         a: SET k a KEEPTTL -> -MAXHOLD ...
         a: SETNX k a -> -MAXHOLD ...
         a: INCR k -> -MAXHOLD ...
         a: HSET k a 1 -> -MAXHOLD ...
         a: LOCK.ACQUIRE k a 101 -> -MAXHOLD ...
         a: DBSIZE -> 0
         a: SET k a NX PX 100 -> OK
         b: SET k b NX PX 101 -> nil
         b: SET k b -> -MAXHOLD ...
         b: LOCK.ACQUIRE k b 101 WAIT 500 -> -MAXHOLD ...
         a: GET k -> a
         b: BLMOVE list k2 LEFT LEFT 0
         a: RPUSH list item -> 1
         b -> -MAXHOLD ...
         a: LLEN list -> 1",
    );
}

#[test]
fn renaming_gains_no_time() {
    capped_story(
        "a: SET k a PX 50 -> OK
         +40
         a: RENAME k away -> OK
         a: PEXPIRE away 61 -> 1
         b: SET k b PX 20 -> OK
         a: RENAME away k -> -MAXHOLD ...
         a: EVAL `redis.call('rename', 'away', 'x') redis.call('rename', 'x', 'k')` 0 -> -MAXHOLD ...
         b: GET k -> b
         a: PEXPIRE x 60 -> 1
         a: RENAME x k -> OK",
    );
}

#[test]
fn a_hash_lock_counts_from_its_first_field() {
    let lock = "redis.call('hincrby', 'k', 'a', 1) return redis.call('pexpire', 'k', 60)";
    capped_story(&format!(
        "a: EVAL `{lock}` 0 -> 1
         +40
         a: EVAL `{lock}` 0 -> 1
         +1
         a: EVAL `{lock}` 0 -> -MAXHOLD ...
         a: PERSIST k -> -MAXHOLD ...
         a: HPEXPIRE k 60 FIELDS 1 a -> -MAXHOLD ...
         a: HSETEX k PX 60 FIELDS 1 b 1 -> -MAXHOLD ...
         a: HPEXPIRE k 59 FIELDS 1 a -> [1]
         a: PTTL k -> 59"
    ));
}

#[test]
fn a_script_is_judged_at_its_end() {
    for (script, reply, left) in [
        ("r('setnx', 'k', 1) r('pexpire', 'k', 70)", "done", 70),
        (
            "r('set', 'k', 1, 'px', 900) r('pexpire', 'k', 70)",
            "done",
            70,
        ),
        (
            "r('set', 'x', 1) r('rename', 'x', 'k') r('pexpire', 'k', 70)",
            "done",
            70,
        ),
        ("r('set', 'k', 1) r('del', 'k')", "done", -2),
        ("r('set', 'k', 1)", "-MAXHOLD ...", 100),
        (
            "r('hsetex', 'k', 'px', 5, 'fields', 1, 'a', 1)",
            "-MAXHOLD ...",
            100,
        ),
        ("r('set', 'k', 1, 'px', 101)", "-MAXHOLD ...", 100),
        (
            "r('set', 'k', 1, 'px', 5) r('persist', 'k')",
            "-MAXHOLD ...",
            100,
        ),
        (
            "r('hset', 'k', 1, 1) r('pexpire', 'k', 101)",
            "-MAXHOLD ...",
            100,
        ),
        (
            "r('incr', 'k') r('incr', 'k') r('select', 1)",
            "-MAXHOLD ...",
            100,
        ),
        (
            "r('set', 'k2', 1) r('rename', 'k2', 'k')",
            "-MAXHOLD ...",
            100,
        ),
        ("r('set', 'k0', 1) r('set', 'k', 1)", "-MAXHOLD ...", 100),
        ("r('set', 'k', 1) error('oops')", "-ERR ...oops...", 100),
        ("r('lock.acquire', 'k', 'a', 101)", "-MAXHOLD ...", -2),
    ] {
        capped_story(&format!(
            "a: EVAL `local r = redis.call {script} return 'done'` 0 -> {reply}
             a: PTTL k -> {left}
             a: SET k9 a -> -MAXHOLD ..."
        ));
    }
}

#[test]
fn a_script_may_have_only_so_many_names_waiting_for_its_end() {
    capped_story(
        "a: EVAL `for n = 1, 9 do redis.call('set', 'k' .. n .. string.rep('x', 2^20), 1) end` 0 -> -MAXHOLD ...
         a: DBSIZE -> 3
         +100
         a: DBSIZE -> 0",
    );
}

#[test]
fn a_transaction_may_give_the_ttl_later() {
    capped_story(
        "a: MULTI -> OK
         a: SETNX k a -> QUEUED
         a: EVAL `return 1` 0 -> QUEUED
         a: PEXPIRE k 70 -> QUEUED
         a: SET k2 a PX 101 -> QUEUED
         a: EXEC -> [1 1 1 -MAXHOLD ...]
         a: EXISTS k2 -> 0
         a: MULTI -> OK
         a: HSET k3 a 1 -> QUEUED
         a: EVAL `return 1` 0 -> QUEUED
         a: EXEC -> -MAXHOLD ...
         a: PTTL k3 -> 100",
    );
}

#[test]
fn a_lease_that_is_older_than_its_rule_keeps_its_deadline() {
    let mut story = ruled(&[("k*", 100)]);
    put_unchecked(&mut story, b"k", Time(900));
    put_unchecked(&mut story, b"k2", Time::NEVER);
    story.tell(
        "+200
         a: LOCK.RENEW k a 500 -> #1
         a: LOCK.RENEW k a 701 -> -MAXHOLD ...
         a: LOCK.ACQUIRE k a 5000 -> #1
         a: EVAL `redis.call('set', 'k', 'a', 'keepttl') return redis.call('pttl', 'k')` 0 -> 700
         a: PTTL k -> 700
         a: SET k2 a -> OK
         a: PEXPIRE k2 300 -> 1
         a: PEXPIRE k2 301 -> -MAXHOLD ...
         a: LOCK.ACQUIRE shared a 50 SHARED -> #3
         a: EVAL `redis.pcall('mset', 'k', 'b', 'shared', 'b') return 1` 0 -> 1
         a: LOCK.CHECK k a -> [#1 700]",
    );
}

/// The rights walk has a sample of every command, so a new one cannot forget the cap.
#[test]
fn no_command_leaves_a_key_above_its_cap() {
    const CAP: u64 = 60_000;
    let mut story = ruled(&[("a:*", CAP)]);
    let mut refusals = 0;
    for (sample, is_filled) in samples(SAMPLES).flat_map(|it| [(it.clone(), true), (it, false)]) {
        let rig = &mut story.rig;
        let client = rig.connect();
        rig.call(client, "flushall");
        for (kind, line) in KINDS.iter().filter(|_| is_filled) {
            let key = format!("a:{kind}");
            let lines = [
                "multi",
                &line.replace('@', &key),
                &format!("pexpire {key} {CAP}"),
                "exec",
            ];
            lines.iter().for_each(|line| drop(rig.call(client, line)));
        }
        assert_eq!(
            rig.table().key_counts(0).0,
            usize::from(is_filled) * KINDS.len()
        );
        let reply = rig.call(client, &sample.join(" "));
        refusals += usize::from(format!("{reply:?}").contains("MAXHOLD"));
        rig.disconnect(client);
        rig.turn().unwrap();
        let keys = rig.table().view(0, Now::default(), OriginId::UNKNOWN);
        for entry in keys.scan(0).filter_map(|(_, entry)| entry) {
            let is_stock = entry.kind() == Kind::Leases && entry.key() == b"a:stock";
            assert!(is_stock || entry.deadline() <= Time(CAP), "{sample:?}");
        }
    }
    assert!(refusals > 20, "{refusals}");
}
