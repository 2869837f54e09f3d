//! Large requests and large data: what is refused, and what can still be done.

use std::collections::BTreeSet;

use redis::Value;

use super::story::{Story, story};
use crate::clock::Now;
use crate::commands::ClientId;
use crate::commands::Settings;
use crate::limits;
use crate::table::{Change, Kind, OriginId, View};
use crate::testing::rig::{Rig, settings};

fn words(count: usize) -> String {
    (0..count).map(|number| format!(" {number}")).collect()
}

fn keys(story: &mut Story) -> View<'_> {
    let now = Now {
        lease_micros: 0,
        wall_offset_micros: 0,
    };
    story.rig.table().view(0, now, OriginId::UNKNOWN)
}

fn fill(story: &mut Story, key: &[u8], kind: Kind, count: usize) {
    let names = Vec::from_iter((0..count).map(|number| number.to_string()));
    keys(story).edit_each(key, kind, &names, |_, name| {
        let name = name.as_bytes();
        Some(match kind {
            Kind::Set => Change::AddMember(name),
            Kind::Hash => Change::SetField {
                field: name,
                value: b"v",
            },
            _ => Change::SetScore(name, 1.0),
        })
    });
}

#[test]
fn a_write_that_would_not_fit_is_refused_before_it_starts() {
    let max_memory = 100_000;
    let mut story = Story::new(Settings {
        max_memory,
        ..settings()
    });
    let (many, large) = (words(4000), "x".repeat(max_memory));
    let also: String = (0..60).map(|n| format!(" ALSO {n}")).collect();
    story.tell(&format!(
        "a: ZADD z {} -> 400
         a: LOCK.ACQUIRE job me 100 -> #2",
        words(800)
    ));
    let before = story.rig.table().used_memory();
    story.tell(&format!(
        "a: MSET {many} -> -OOM ...
         a: MSETNX {many} -> -OOM ...
         a: SADD k {many} -> -OOM ...
         a: HSET k {many} -> -OOM ...
         a: RPUSH k {many} -> -OOM ...
         a: ZADD k {many} -> -OOM ...
         a: ZINTERSTORE k 1 z -> -OOM ...
         a: SET k {large} -> -OOM ...
         a: INCRBYFLOAT {large} 1 -> -OOM ...
         a: HINCRBYFLOAT k {large} 1 -> -OOM ...
         a: SADD {large} m -> -OOM ...
         a: RENAME z {large} -> -OOM ...
         a: SCRIPT LOAD --{large} -> -OOM ...
         a: LOCK.ACQUIRE k me 100 SHARED {also} -> -OOM ...
         a: LOCK.RENEW job me 200 -> #2"
    ));
    assert_eq!(story.rig.table().used_memory(), before);
    story.tell("a: SET small v -> OK \n a: LOCK.RELEASE job me -> 1");
}

#[test]
fn a_set_too_large_to_list_is_read_in_pages_and_deleted() {
    let mut story = Story::new(settings());
    fill(&mut story, b"s", Kind::Set, limits::ITEMS + 1);
    story.tell(
        "a: SMEMBERS s -> -ERR a command may go through at most 250,000 ...
         a: ZINTERSTORE d 1 s -> -ERR a command may go through at most 250,000 ...
         a: EVAL `return #redis.call('SSCAN', 's', 0, 'COUNT', 1e6)[2]` 0 -> 10000
         a: SADD s more -> 1
         a: DEL s -> 1",
    );
    assert_eq!(story.rig.table().used_memory(), 0);
}

#[test]
fn a_pop_of_too_many_is_refused_even_after_a_wait() {
    let mut story = Story::new(settings());
    fill(&mut story, b"z", Kind::Sorted, limits::ITEMS + 1);
    story.tell(
        "a: ZMPOP 1 z MIN COUNT 300000 -> -ERR a command may go through at most 250,000 ...
         a: ZPOPMAX z 300000 -> -ERR a command may go through at most 250,000 ...
         a: BZMPOP 0 1 awaited MIN COUNT 300000
         b: RENAME z awaited -> OK
         a -> -ERR a command may go through at most 250,000 ...
         b: ZCARD awaited -> 250001",
    );
}

#[test]
fn a_scan_gives_once_each_member_that_stays() {
    for (kind, scan, remove) in [
        (Kind::Set, "SSCAN", "SREM"),
        (Kind::Hash, "HSCAN", "HDEL"),
        (Kind::Sorted, "ZSCAN", "ZREM"),
    ] {
        let mut story = Story::new(settings());
        fill(&mut story, b"k", kind, 1000);
        let client = story.client("a");
        let (mut cursor, mut seen) = (0, BTreeSet::new());
        loop {
            let reply: Value = story
                .rig
                .call(client, &format!("{scan} k {cursor} COUNT 30"))
                .unwrap();
            let (next, page): (u64, Vec<String>) = redis::from_redis_value(reply).unwrap();
            let names =
                Vec::from_iter(
                    page.into_iter()
                        .step_by(if kind == Kind::Set { 1 } else { 2 }),
                );
            assert!(names.len() <= 30);
            story.rig.call(client, &format!("{remove} k {}", names[0]));
            assert!(names.into_iter().all(|name| seen.insert(name)));
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
        assert_eq!(seen.len(), 1000);
    }
}

#[test]
fn keys_is_refused_over_too_much_and_scan_goes_on() {
    let mut story = Story::new(settings());
    let pattern = "?".repeat(1000);
    story.tell(&format!(
        "a: EVAL `for i = 1, 40 do redis.call('SET', ('k'):rep(1e5) .. i, 1) end` 0 -> nil
         a: KEYS {pattern} -> -ERR the keys are too long for KEYS: use SCAN
         a: SCAN 0 MATCH {pattern} COUNT 1000 -> [3 []]
         a: FLUSHALL -> OK"
    ));
    let mut keys = keys(&mut story);
    for number in 0..=2 * limits::ITEMS {
        keys.put(&number.to_be_bytes(), b"", crate::clock::Time::NEVER);
    }
    story.tell(
        "a: KEYS none -> -ERR a command may go through at most 250,000 ...
         a: EVAL `return redis.call('KEYS', '*')` 0 -> -ERR a command may go through ...
         b: SUBSCRIBE __lease@0__:k -> [subscribe ...]
         a: FLUSHALL -> -ERR while clients listen for lease notices...
         b drops
         a: FLUSHALL -> OK
         a: KEYS * -> []",
    );
}

#[test]
fn a_script_cannot_repeat_a_slow_command_without_end() {
    let mut story = Story::new(settings());
    fill(&mut story, b"z", Kind::Sorted, 1000);
    let sources = " 'z',".repeat(200);
    story.tell(&format!(
        "a: EVAL `while true do redis.call('INCR', 'n') redis.call('ZINTERSTORE', 'd', 201, {sources} 'z') end` 0 -> -ERR a script or a transaction may go through ...
         a: GET n -> 5"
    ));
}

#[test]
fn a_list_and_a_commands_arguments_are_bounded() {
    story(&format!(
        "a: EVAL `for i = 1, 9 do redis.call('RPUSH', 'k', ('x'):rep(8e6)) end` 0 -> -ERR a list may take at most 64 MiB...
         a: LLEN k -> 8
         a: SADD s {} -> -ERR this command takes at most 250000 arguments",
        "m ".repeat(limits::ITEMS)
    ));
}

/// Queues 300 requests of 64 names each behind `gate`.
fn queue_crowd(rig: &mut Rig) -> Vec<ClientId> {
    Vec::from_iter((0..300).map(|number| {
        let also: String = (1..64).map(|n| format!(" ALSO {number}:{n}")).collect();
        let (client, line) = (
            rig.connect(),
            format!("LOCK.ACQUIRE gate {number} 100 SHARED WAIT 50{also}"),
        );
        assert_eq!(rig.call(client, &line), None);
        client
    }))
}

#[test]
fn a_crowd_is_served_over_several_turns_while_others_renew_and_nobody_gets_ahead() {
    let mut story = Story::new(settings());
    story.tell(
        "a: LOCK.ACQUIRE gate a 100 -> #1
         a: SET job me -> OK
         e: MULTI -> OK
         e: PEXPIRE job 100 -> QUEUED",
    );
    let [opener, thief, scripted, renewer, watcher] =
        ["a", "b", "c", "d", "e"].map(|name| story.client(name));
    let rig = &mut story.rig;
    let waiters = queue_crowd(rig);
    assert_eq!(rig.call(opener, "DEL gate"), Some(Value::Int(1)));
    assert_eq!(rig.table().waiter_count(), 300 - 64);
    let exists = "return redis.call('EXISTS', KEYS[1])";
    rig.send(scripted, &["EVAL", exists, "1", "299:2"]);
    assert_eq!(rig.call(thief, "SET 299:1 thief NX"), None);
    assert_eq!(
        rig.call(renewer, "SET job me IFEQ me PX 100"),
        Some(Value::Okay)
    );
    rig.send(renewer, &["EVAL", exists, "1", "job"]);
    let renewed = Value::Array(vec![Value::Int(1)]);
    assert_eq!(rig.call(watcher, "EXEC"), Some(renewed));
    assert_eq!(rig.reply(renewer), Some(Value::Int(1)));
    assert_eq!(rig.table().waiter_count(), 300 - 4 * 64);
    assert_eq!(rig.engine.next_wake(), Some(crate::clock::Time(0)));

    (0..2).for_each(|_| rig.turn().unwrap());
    assert_eq!(rig.reply(thief), Some(Value::Nil));
    assert_eq!(rig.reply(scripted), Some(Value::Int(1)));
    assert!(
        waiters
            .into_iter()
            .all(|id| matches!(rig.reply(id), Some(Value::Int(_))))
    );
}

#[test]
fn a_crowd_that_hangs_up_leaves_over_several_turns_and_is_granted_nothing() {
    let mut story = Story::new(settings());
    story.tell("a: LOCK.ACQUIRE gate a 100 -> #1");
    let (holder, rig) = (story.client("a"), &mut story.rig);
    for waiter in queue_crowd(rig) {
        rig.disconnect(waiter);
    }
    rig.turn().unwrap();
    assert_eq!(rig.table().waiter_count(), 300 - 64);
    // Its abandoned request was for another kind of lease.
    let again = rig.call(holder, "LOCK.ACQUIRE gate 299 100");
    assert_eq!(again, Some(Value::Nil));
    assert_eq!(rig.call(holder, "DEL gate"), Some(Value::Int(1)));
    (0..3).for_each(|_| rig.turn().unwrap());
    assert_eq!(rig.table().waiter_count(), 0);
    story.tell("a: DBSIZE -> 0");
}

#[test]
fn a_transaction_cannot_copy_replies_without_end() {
    let set = "a: EVAL `redis.call('SET', 'big', ('x'):rep(8e6))` 0 -> nil\na: MULTI -> OK\n";
    let queue = |line: &str| format!("a: {line} -> QUEUED\n").repeat(1000);
    story(&format!(
        "{set}{}a: SET last 1 -> QUEUED
         a: EXEC -> -ERR the transaction ran, but ...
         a: GET last -> 1
         {set}{}a: EXEC -> -ERR the transaction was cut short...",
        queue("GET big"),
        queue("GETEX big"),
    ));
}

#[test]
fn a_transactions_words_are_bounded() {
    let delete = format!("a: DEL {}", "k ".repeat(200_000));
    story(&format!(
        "a: MULTI -> OK
         {delete} -> QUEUED
         {delete} -> QUEUED
         {delete} -> -ERR a transaction may queue at most 500,000 words"
    ));
}

#[test]
fn a_transaction_cannot_compile_without_end() {
    let mut story = Story::new(settings());
    let (client, comment) = (story.client("a"), "x".repeat(100_000));
    story.rig.call(client, "MULTI");
    for number in 0..41 {
        let script = format!("return {number} --{comment}");
        story.rig.send(client, &["EVAL", &script, "0"]);
        story.rig.turn().unwrap();
        story.rig.reply(client).unwrap();
    }
    story.tell("a: EXEC -> [... 38 -ERR a script or a transaction may go through ...");
}

#[test]
fn a_clients_watches_are_counted() {
    let keys: String = (0..limits::WATCHES).map(|n| format!(" {n}")).collect();
    story(&format!(
        "a: WATCH{keys} -> OK
         a: WATCH more -> -ERR a client may watch at most 4,096 keys
         a: UNWATCH -> OK
         a: WATCH more -> OK"
    ));
}
