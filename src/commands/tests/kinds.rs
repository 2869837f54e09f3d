//! Shared, range and counted leases, and requests for several names.

use super::story::story;

#[test]
fn readers_share_a_name_and_exclude_a_writer() {
    story(
        "a: LOCK.ACQUIRE k a 100 SHARED -> #1
         b: LOCK.ACQUIRE k b 200 SHARED -> #2
         w: LOCK.ACQUIRE k w 100 WAIT 500
         a: LOCK.RELEASE k a -> 1
         +199
         +1
         w -> #3
         a: LOCK.ACQUIRE k a 100 SHARED -> nil",
    );
}

#[test]
fn ranges_are_half_open_and_no_range_means_all_of_it() {
    story(
        "a: LOCK.ACQUIRE k a 100 RANGE 0 10 -> #1
         b: LOCK.ACQUIRE k b 100 RANGE 9 11 -> nil
         b: LOCK.ACQUIRE k b 100 RANGE 10 20 -> #2
         c: LOCK.ACQUIRE k c 100 RANGE -5 0 SHARED -> #3
         d: LOCK.ACQUIRE k d 100 RANGE -9 -1 SHARED -> #4
         e: LOCK.ACQUIRE k e 100 RANGE -1 1 SHARED -> nil
         e: LOCK.ACQUIRE k e 100 RANGE -2 -1 -> nil
         e: LOCK.ACQUIRE k e 100 SHARED -> nil
         e: LOCK.ACQUIRE k e 100 -> nil",
    );
}

#[test]
fn each_counted_request_is_judged_by_its_own_limit() {
    story(
        "a: LOCK.ACQUIRE k a 100 LIMIT 3 UNITS 2 -> #1
         b: LOCK.ACQUIRE k b 100 LIMIT 3 UNITS 2 -> nil
         b: LOCK.ACQUIRE k b 100 LIMIT 3 -> #2
         c: LOCK.ACQUIRE k c 100 LIMIT 3 -> nil
         c: LOCK.ACQUIRE k c 100 LIMIT 4 -> #3
         d: LOCK.ACQUIRE k d 100 LIMIT 9 UNITS 10 WAIT 50 -> -ERR UNITS is above LIMIT...",
    );
}

#[test]
fn fresh_owners_that_never_release_make_a_rate_limit() {
    story(
        "a: LOCK.ACQUIRE k 1 1000 LIMIT 2 -> #1
         +400
         a: LOCK.ACQUIRE k 2 1000 LIMIT 2 -> #2
         +599
         a: LOCK.ACQUIRE k 3 1000 LIMIT 2 -> nil
         +1
         a: LOCK.ACQUIRE k 4 1000 LIMIT 2 -> #3
         a: LOCK.ACQUIRE k 5 1000 LIMIT 2 -> nil",
    );
}

#[test]
fn counted_leases_conflict_with_the_other_kinds() {
    story(
        "a: LOCK.ACQUIRE n a 100 LIMIT 9 -> #1
         b: LOCK.ACQUIRE n b 100 -> nil
         b: LOCK.ACQUIRE n b 100 SHARED -> nil
         b: LOCK.ACQUIRE n b 100 RANGE 0 1 -> nil
         a: LOCK.ACQUIRE s a 100 SHARED RANGE 0 1 -> #2
         b: LOCK.ACQUIRE s b 100 LIMIT 9 -> nil",
    );
}

#[test]
fn a_counted_lease_always_shrinks_and_grows_only_with_room_and_no_waiters() {
    story(
        "a: LOCK.ACQUIRE k a 100 LIMIT 4 -> #1
         a: LOCK.RENEW k a 900 UNITS 5 -> -NOROOM ...
         a: LOCK.CHECK k a -> [#1 100]
         a: LOCK.RENEW k a 100 UNITS 3 -> #1
         b: LOCK.ACQUIRE k b 100 LIMIT 4 UNITS 2 WAIT 50
         a: LOCK.RENEW k a 100 UNITS 4 -> -NOROOM ...
         a: LOCK.RENEW k a 100 UNITS 3 -> #1
         a: LOCK.RENEW k a 100 UNITS 2 -> #1
         b -> #2
         c: LOCK.RENEW k c 100 UNITS 1 -> nil
         c: LOCK.ACQUIRE m c 100 -> #3
         c: LOCK.RENEW m c 100 UNITS 1 -> -ERR UNITS applies only to a counted lease",
    );
}

#[test]
fn also_takes_all_names_or_none_under_one_token() {
    story(
        "a: LOCK.ACQUIRE y a 100 -> #1
         b: LOCK.ACQUIRE x b 100 ALSO y -> nil
         b: EXISTS x -> 0
         a: LOCK.RELEASE y a -> 1
         b: LOCK.ACQUIRE x b 100 ALSO y ALSO x -> #2
         b: LOCK.CHECK y b -> [#2 100]
         b: LOCK.ACQUIRE y b 100 ALSO x -> #2
         b: LOCK.RELEASE x b ALSO y ALSO z -> 2
         a: LOCK.ACQUIRE x a 100 SHARED ALSO y -> #3
         b: LOCK.ACQUIRE y b 100 ALSO x SHARED -> #4",
    );
}

#[test]
fn also_renews_all_or_none_and_a_partial_retry_is_an_error() {
    story(
        "a: LOCK.ACQUIRE x a 100 ALSO y -> #1
         a: LOCK.RENEW x a 200 ALSO y -> #1
         a: LOCK.CHECK y a -> [#1 200]
         op: LOCK.BREAK y #1 -> 1
         a: LOCK.RENEW x a 900 ALSO y -> nil
         a: LOCK.ACQUIRE x a 900 ALSO y -> -ERR this owner holds only some...
         a: LOCK.CHECK x a -> [#1 200]",
    );
}

#[test]
fn also_requests_in_opposite_orders_do_not_deadlock() {
    story(
        "h: LOCK.ACQUIRE x h 100 ALSO y -> #1
         a: LOCK.ACQUIRE x a 100 ALSO y WAIT 500
         b: LOCK.ACQUIRE y b 100 ALSO x WAIT 500
         h: LOCK.RELEASE y h -> 1
         h: LOCK.RELEASE x h -> 1
         a -> #2
         a: LOCK.RELEASE x a ALSO y -> 2
         b -> #3",
    );
}

#[test]
fn a_client_that_takes_names_one_by_one_waits_behind_also_but_set_nx_does_not() {
    story(
        "a: LOCK.ACQUIRE x a 1000 -> #1
         b: LOCK.ACQUIRE x b 100 ALSO y WAIT 500
         a: LOCK.ACQUIRE y a 1000 WAIT 900
         c: SET y c NX PX 100 -> OK
         +499
         +1
         b -> nil
         a -> #3",
    );
}
