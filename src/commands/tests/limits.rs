//! Bounds on what a client can grow, and numbers at the edge of their type.

use redis::Value;

use super::story::{Story, story};
use crate::commands::Settings;
use crate::limits;
use crate::testing::rig::settings;

#[test]
fn the_largest_units_and_stocks_do_not_overflow() {
    story(
        "a: LOCK.ACQUIRE n a 100 LIMIT 9223372036854775807 UNITS 9223372036854775807 -> #1
         a: LOCK.ACQUIRE n b 100 LIMIT 9223372036854775807 UNITS 9223372036854775807 -> nil
         a: LOCK.STOCK k SET 9223372036854775807 -> [9223372036854775807 9223372036854775807]
         a: LOCK.STOCK k ADD 1 -> -ERR the stock would overflow
         a: LOCK.STOCK k ADD -9223372036854775808 -> -ERR the stock cannot go below...
         a: LOCK.ACQUIRE k a 100 UNITS 1 -> #3
         a: LOCK.ACQUIRE k b 100 UNITS 1 -> #4
         a: LOCK.RENEW k a 100 UNITS 9223372036854775807 -> -NOROOM ...
         c: LOCK.ACQUIRE k c 100 UNITS 9223372036854775807 WAIT 50
         a: LOCK.STOCK k ADD 0 -> [9223372036854775807 9223372036854775805]
         a: LOCK.COMMIT k a -> #3
         c -> nil",
    );
}

#[test]
fn the_widest_range_and_the_longest_times_do_not_overflow() {
    story(
        "a: LOCK.ACQUIRE k a 9000000000000000000 RANGE -9223372036854775808 9223372036854775807 -> #1
         b: LOCK.ACQUIRE k b 1 RANGE 9223372036854775806 9223372036854775807 WAIT 9223372036854775807
         +1000000000000
         a: LOCK.CHECK k a -> [#1 8999999000000000000]
         a: LOCK.RELEASE k a -> 1
         b -> #2",
    );
}

#[test]
fn the_names_in_a_request_are_bounded() {
    let also: String = (1..limits::LOCK_NAMES)
        .map(|n| format!(" ALSO {n}"))
        .collect();
    story(&format!(
        "a: LOCK.ACQUIRE k a 100 {also} ALSO more -> -ERR a request may have at most 64 names
         a: LOCK.ACQUIRE k a 100 {also} -> #1
         a: LOCK.RENEW k a 100 {also} ALSO more -> -ERR a request may have at most 64 names
         a: LOCK.RELEASE k a {also} ALSO more -> -ERR a request may have at most 64 names
         a: LOCK.RELEASE k a {also} -> 64"
    ));
}

#[test]
fn names_owners_and_reasons_are_bounded() {
    let most = "x".repeat(limits::LOCK_TEXT_BYTES);
    story(&format!(
        "a: LOCK.ACQUIRE {most} {most} 100 -> #1
         a: LOCK.ACQUIRE k a 100 ALSO {most}x -> -ERR a name may have at most 4096 bytes
         a: LOCK.STOCK {most}x SET 1 -> -ERR a name may have at most 4096 bytes
         a: LOCK.ACQUIRE k {most}x 100 -> -ERR an owner may have at most 4096 bytes
         a: LOCK.BREAK {most} #1 REASON {most}x -> -ERR a reason may have at most 4096 bytes
         a: LOCK.BREAK {most} #1 REASON {most} -> 1"
    ));
}

#[test]
fn a_full_queue_refuses_only_new_waiters() {
    let mut story = Story::new(settings());
    story.rig.table().limit_waiters(1);
    story.tell(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 100 WAIT 50
         c: LOCK.ACQUIRE k c 100 WAIT 50 -> -ERR too many clients are waiting for locks
         c: LOCK.ACQUIRE free c 100 WAIT 50 -> #2
         again: LOCK.ACQUIRE k b 100 WAIT 50
         a: LOCK.RELEASE k a -> 1
         b -> #3
         again -> #3
         c: LOCK.ACQUIRE k c 100 WAIT 50",
    );
}

#[test]
fn with_memory_full_holders_and_waiters_carry_on_and_nothing_new_starts() {
    let max_memory = 10_000;
    let filler = "x".repeat(max_memory);
    Story::new(Settings {
        max_memory,
        ..settings()
    })
    .tell(&format!(
        "a: LOCK.ACQUIRE k a 100 -> #1
         a: LOCK.STOCK seats SET 5 -> [5 5]
         a: LOCK.ACQUIRE seats a 100 UNITS 1 -> #3
         b: LOCK.ACQUIRE k b 100 WAIT 50
         a: SET filler {filler} -> OK
         c: LOCK.ACQUIRE new c 100 -> -OOM ...
         c: LOCK.ACQUIRE k c 100 WAIT 50 -> -OOM ...
         c: LOCK.ACQUIRE k c 100 -> nil
         c: LOCK.STOCK new SET 1 -> -OOM ...
         a: LOCK.ACQUIRE k a 200 -> #1
         a: LOCK.RENEW seats a 200 UNITS 2 -> #3
         a: LOCK.STOCK seats ADD 1 -> [6 4]
         a: LOCK.COMMIT seats a -> #3
         a: EVAL `return redis.call('LOCK.RELEASE', 'k', 'a')` 0 -> 1
         b -> #5
         a: DEL filler -> 1
         c: LOCK.ACQUIRE new c 100 -> #6"
    ));
}

#[test]
fn a_waiter_counts_for_the_copies_of_its_owner_that_its_grant_will_make() {
    let (mut story, owner) = (Story::new(settings()), "x".repeat(4000));
    story.tell(&format!(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k {owner} 100 ALSO x ALSO y WAIT 500"
    ));
    let waiting = story.rig.table().used_memory();
    story.tell("+100 \n b -> #2");
    assert!(story.rig.table().used_memory() <= waiting);
}

#[test]
fn reports_and_notices_are_bounded_in_a_crowd() {
    let mut story = Story::new(settings());
    let (client, ear) = (story.client("a"), story.client("ear"));
    story.tell(
        "a: EVAL `for i = 1, 1001 do redis.call('LOCK.ACQUIRE', 'k', i, 9, 'SHARED') end` 0 -> nil
         ear: SUBSCRIBE __lease@0__:k -> [subscribe ...]",
    );
    let rig = &mut story.rig;
    let items = |reply: Option<Value>| reply.unwrap().into_sequence().unwrap();
    assert_eq!(rig.call(client, "LOCK.ACQUIRE k w 9"), Some(Value::Nil));
    assert_eq!(std::iter::from_fn(|| rig.reply(ear)).count(), 32);

    let info = items(rig.call(client, "LOCK.INFO k"));
    let field = |name: &str| {
        let name = Value::BulkString(name.into());
        info.iter()
            .skip_while(|item| **item != name)
            .nth(1)
            .cloned()
    };
    assert_eq!(field("holder_count"), Some(Value::Int(1001)));
    assert_eq!(items(field("holders")).len(), 1000);

    rig.advance(9);
    assert_eq!(items(rig.call(client, "LOCK.HISTORY")).len(), 100);
    assert_eq!(
        items(rig.call(client, "LOCK.HISTORY COUNT 5000")).len(),
        1000
    );
}
