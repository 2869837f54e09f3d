//! Taking, checking, renewing, releasing and breaking a lease.

use super::story::story;

#[test]
fn each_grant_has_a_larger_token_and_a_refusal_is_null() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 100 -> nil
         b: LOCK.ACQUIRE k b 100 WAIT 0 -> nil
         b: LOCK.RELEASE k b -> 0
         a: LOCK.RELEASE k a -> 1
         a: LOCK.RELEASE k a -> 0
         b: LOCK.ACQUIRE k b 100 -> #2",
    );
}

#[test]
fn check_gives_the_token_and_the_time_left_until_the_deadline() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         a: LOCK.CHECK k b -> nil
         +99
         a: LOCK.CHECK k a -> [#1 1]
         +1
         a: LOCK.CHECK k a -> nil",
    );
}

#[test]
fn renew_keeps_the_token_and_never_shortens_or_revives() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         a: LOCK.RENEW k a 500 -> #1
         a: LOCK.RENEW k a 1 -> #1
         b: LOCK.RENEW k b 900 -> nil
         a: LOCK.CHECK k a -> [#1 500]
         +500
         a: LOCK.RENEW k a 500 -> nil
         a: EXISTS k -> 0",
    );
}

#[test]
fn asking_again_renews_under_the_same_token_on_any_connection() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         twin: LOCK.ACQUIRE k a 300 WAIT 5 -> #1
         a: LOCK.ACQUIRE k a 1 -> #1
         a: LOCK.CHECK k a -> [#1 300]
         twin: LOCK.RELEASE k a -> 1
         a: LOCK.CHECK k a -> nil",
    );
}

#[test]
fn asking_again_for_another_kind_range_or_number_of_units_is_an_error() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         a: LOCK.ACQUIRE k a 100 SHARED -> -ERR ...different lease...
         a: LOCK.ACQUIRE r a 100 RANGE 0 5 -> #2
         a: LOCK.ACQUIRE r a 100 RANGE 5 9 -> -ERR ...different lease...
         a: LOCK.ACQUIRE r a 100 RANGE 0 5 -> #2
         a: LOCK.ACQUIRE n a 100 LIMIT 5 UNITS 2 -> #3
         a: LOCK.ACQUIRE n a 100 LIMIT 5 -> -ERR ...different lease...
         a: LOCK.ACQUIRE n a 100 LIMIT 2 UNITS 2 -> #3",
    );
}

#[test]
fn break_ends_only_the_lease_with_that_token() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 100 WAIT 50
         op: LOCK.BREAK k #1 -> 1
         b -> #2
         op: LOCK.BREAK k #1 REASON again -> 0
         op: LOCK.BREAK other #2 -> 0
         a: LOCK.ACQUIRE s a 100 SHARED -> #3
         b: LOCK.ACQUIRE s b 100 SHARED -> #4
         op: LOCK.BREAK s #3 -> 1
         op: LOCK.BREAK s #3 -> 0
         b: LOCK.CHECK s b -> [#4 100]",
    );
}

#[test]
fn closing_a_connection_ends_no_lease() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         a drops
         b: LOCK.ACQUIRE k b 100 -> nil
         b: LOCK.CHECK k a -> [#1 100]",
    );
}

#[test]
fn each_database_has_its_own_names() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: SELECT 1 -> OK
         b: LOCK.ACQUIRE k b 100 -> #2
         c: LOCK.ACQUIRE k c 100 WAIT 50
         b: FLUSHDB -> OK
         b: FLUSHALL -> OK
         c -> #3",
    );
}

#[test]
fn options_come_in_any_order_and_any_case_on_both_protocols() {
    story(
        "a: HELLO 3 -> {...}
         a: lock.acquire k a 100 range 0 5 Shared wAiT 3 -> #1
         a: LOCK.ACQUIRE n a 100 units 2 WAIT 1 limit 3 -> #2
         a: LOCK.ACQUIRE k b 100 -> nil
         a: LOCK.CHECK k a -> [#1 100]",
    );
}

#[test]
fn a_ttl_must_be_positive_and_must_not_overflow() {
    story(
        "a: LOCK.ACQUIRE k a 0 -> -ERR invalid expire time in 'lock.acquire' command
         a: LOCK.ACQUIRE k a -1 -> -ERR invalid expire time...
         a: LOCK.ACQUIRE k a 9223372036854775807 -> -ERR invalid expire time...
         a: LOCK.ACQUIRE k a 1.5 -> -ERR value is not an integer...
         a: LOCK.ACQUIRE k a 100 -> #1
         a: LOCK.RENEW k a 0 -> -ERR invalid expire time in 'lock.renew' command
         a: LOCK.RENEW k a 9223372036854775807 -> -ERR invalid expire time...
         a: LOCK.CHECK k a -> [#1 100]",
    );
}

#[test]
fn a_malformed_request_is_refused_and_takes_nothing() {
    story(
        "a: LOCK.ACQUIRE k a -> -ERR wrong number of arguments...
         a: LOCK.ACQUIRE k `` 100 -> -ERR the owner must not be empty
         a: LOCK.ACQUIRE k a 100 WAIT -> -ERR syntax error
         a: LOCK.ACQUIRE k a 100 WAIT -1 -> -ERR WAIT must not be negative
         a: LOCK.ACQUIRE k a 100 WAIT 1 WAIT 2 -> -ERR syntax error
         a: LOCK.ACQUIRE k a 100 ALSO x y -> -ERR syntax error
         a: LOCK.ACQUIRE k a 100 RANGE 5 5 -> -ERR the start of a RANGE must be below its end
         a: LOCK.ACQUIRE k a 100 RANGE 0 5 ALSO x -> -ERR RANGE cannot be combined with ALSO
         a: LOCK.ACQUIRE k a 100 LIMIT 0 -> -ERR LIMIT must be at least 1
         a: LOCK.ACQUIRE k a 100 LIMIT 2 UNITS -1 -> -ERR UNITS must be at least 1
         a: LOCK.ACQUIRE k a 100 LIMIT 2 SHARED -> -ERR LIMIT and UNITS cannot be combined...
         a: LOCK.ACQUIRE k a 100 LIMIT 2 RANGE 0 5 -> -ERR LIMIT and UNITS cannot be combined...
         a: LOCK.ACQUIRE k a 100 UNITS 2 ALSO x -> -ERR LIMIT and UNITS cannot be combined...
         a: LOCK.RENEW k a 100 UNITS 2 ALSO x -> -ERR UNITS cannot be combined with ALSO
         a: LOCK.RELEASE k a x -> -ERR syntax error
         a: LOCK.STOCK k SET -> -ERR syntax error
         a: LOCK.BREAK k -1 -> -ERR a token is not negative
         a: LOCK.BREAK k 1 because -> -ERR syntax error
         a: DBSIZE -> 0",
    );
}
