//! LOCK.INFO, LOCK.LIST and LOCK.HISTORY.

use super::story::{Story, story};
use crate::testing::rig::settings;

#[test]
fn info_describes_the_holders_and_the_waiters_in_order() {
    story(
        "a: HELLO 3 -> {...}
         a: CLIENT SETNAME worker -> OK
         a: LOCK.ACQUIRE k a 100 RANGE 0 5 SHARED -> #1
         +10
         a: LOCK.RENEW k a 100 -> #1
         b: LOCK.ACQUIRE k b 70 LIMIT 3 UNITS 2 WAIT 500
         c: LOCK.ACQUIRE k c 80 WAIT 500
         +5
         a: LOCK.INFO k -> {name=k type=lease token=#1 age_ms=15 holder_count=1 \
            waiter_count=2 stock=nil available=nil next_end_ms=95 \
            holders=[{owner=a token=#1 kind=shared units=nil range=[0 5] age_ms=15 \
            since_renewal_ms=5 left_ms=95 address=client:1 client_name=worker user=default \
            max_hold_ms=nil}] \
            waiters=[{owner=b kind=limit units=2 range=nil ttl_ms=70 waited_ms=5 \
            address=client:2 client_name=nil user=default} {owner=c kind=exclusive ...}] \
            blocked_ms=nil since_try_ms=nil}",
    );
}

#[test]
fn info_describes_a_free_name_a_stock_and_a_holder_that_has_gone() {
    story(
        "a: LOCK.INFO k -> [name k type none token nil age_ms nil holder_count 0 \
            waiter_count 0 stock nil available nil next_end_ms nil holders [] waiters [] \
            blocked_ms nil since_try_ms nil]
         a: LOCK.STOCK k SET 5 -> [5 5]
         b: LOCK.ACQUIRE k b 100 UNITS 2 -> #2
         b drops
         a: LOCK.INFO k -> ... stock 5 available 3 ... kind stock units 2 ... address client:2 ...
         a: SET plain v -> OK
         a: LOCK.INFO plain -> ... next_end_ms nil ... left_ms -1 ...",
    );
}

#[test]
fn list_walks_the_names_as_scan_does() {
    story(
        "a: LOCK.ACQUIRE job:1 a 100 -> #1
         a: LOCK.ACQUIRE other a 200 SHARED -> #2
         a: LOCK.LIST 0 COUNT 1 -> [1 [[name job:1 type string token #1 age_ms 0 \
            holder_count 1 waiter_count 0 stock nil available nil next_end_ms 100]]]
         a: LOCK.LIST 1 COUNT 1 -> [0 [[name other type lease ... next_end_ms 200]]]
         a: LOCK.LIST 0 MATCH o* -> [0 [[name other ...]]]
         a: LOCK.LIST 0 TYPE lease -> [0 [[name other ...]]]
         +100
         a: LOCK.LIST 0 MATCH job:* -> [0 []]
         a: LOCK.LIST 18446744073709551615 -> [0 []]
         a: LOCK.LIST x -> -ERR invalid cursor",
    );
}

#[test]
fn history_keeps_what_expired_or_was_broken_newest_first() {
    story(
        "a: LOCK.ACQUIRE released a 100 -> #1
         a: LOCK.RELEASE released a -> 1
         a: LOCK.ACQUIRE lapsed a 10 -> #2
         a: LOCK.ACQUIRE stuck a 100 SHARED -> #3
         +30
         op: CLIENT SETNAME admin -> OK
         op: LOCK.BREAK stuck #3 REASON `host is down` -> 1
         op: LOCK.HISTORY COUNT 1 -> [[name stuck owner a token #3 event broken held_ms 30 \
            ago_ms 0 address client:1 client_name nil broken_by client:2 admin \
            reason host is down user default broken_by_user default]]
         op: LOCK.HISTORY MATCH [lr]* -> [[name lapsed owner a token #2 event expired \
            held_ms 10 ago_ms 20 address client:1 client_name nil broken_by nil reason nil \
            user default broken_by_user nil]]
         op: SELECT 1 -> OK
         op: LOCK.HISTORY -> []",
    );
}

#[test]
fn expiries_push_no_break_or_flush_out_and_each_list_says_how_far_back_it_goes() {
    let mut story = Story::new(settings());
    story.tell(
        "a: SET stuck a -> OK
         a: SET other a -> OK
         op: LOCK.BREAK stuck #1 -> 1
         +5
         op: FLUSHALL -> OK
         op: LOCK.HISTORY REACH -> [expiries_ms nil breaks_ms nil]",
    );
    for number in 0..1001 {
        story.tell(&format!("a: SET rate:{number} 1 PX 1 -> OK\n+1"));
    }
    story.tell(
        "op: LOCK.HISTORY reach -> [expiries_ms 999 breaks_ms nil]
         op: LOCK.HISTORY MATCH rate:0 -> []
         op: LOCK.HISTORY MATCH stuck COUNT 1 -> [[name stuck ... event broken ...
         op: LOCK.HISTORY EXPIRIES MATCH stuck -> []
         op: LOCK.HISTORY BREAKS MATCH stuck -> [[name nil owner nil token nil event flushed \
            held_ms nil ago_ms 1001 ... broken_by client:2 ... leases 1] [name stuck ...]]
         op: LOCK.HISTORY REACH COUNT 1 -> -ERR syntax error
         op: SELECT 1 -> OK
         op: LOCK.HISTORY BREAKS -> []",
    );
}

#[test]
fn list_finds_locks_by_one_holders_owner_and_address() {
    story(
        "a: SET plain web-1:7 -> OK
         a: LOCK.ACQUIRE shared web-10:7 100 SHARED -> #2
         b: LOCK.ACQUIRE shared web-2:7 100 SHARED -> #3
         a: LOCK.LIST 0 OWNER web-1 -> [0 []]
         a: LOCK.LIST 0 OWNER web-1:7 -> [0 [[name plain ... next_end_ms nil]]]
         a: LOCK.LIST 0 OWNER web-1* -> [0 [[name plain ...] [name shared ...]]]
         a: LOCK.LIST 0 ADDRESS client:2 -> [0 [[name shared ...]]]
         a: LOCK.LIST 0 ADDRESS client -> [0 [[name plain ...] [name shared ...]]]
         a: LOCK.LIST 0 ADDRESS client:2 OWNER web-10:7 -> [0 []]
         a: SCAN 0 OWNER web-1:7 -> -ERR syntax error",
    );
}
