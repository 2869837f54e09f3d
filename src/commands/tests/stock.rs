//! Reserving units of a stock, and committing them.

use super::story::story;

#[test]
fn a_stock_is_set_changed_and_read() {
    story(
        "a: LOCK.STOCK k -> nil
         a: LOCK.STOCK k SET 5 -> [5 5]
         a: LOCK.ACQUIRE k a 100 UNITS 3 -> #2
         a: LOCK.STOCK k add 2 -> [7 4]
         a: LOCK.STOCK k ADD -4 -> [3 0]
         a: LOCK.STOCK k SET 2 -> -ERR the stock cannot go below the units that are held
         a: LOCK.STOCK k ADD -9 -> -ERR the stock cannot go below...
         +100
         a: LOCK.STOCK k -> [3 3]
         a: LOCK.STOCK new ADD 2 -> [2 2]
         a: LOCK.STOCK none SET -1 -> -ERR the stock cannot go below...
         a: EXISTS none -> 0",
    );
}

#[test]
fn a_stock_stays_until_del_and_takes_only_units_requests() {
    story(
        "a: LOCK.ACQUIRE k a 100 UNITS 1 WAIT 50 -> -ERR that name has no stock...
         a: LOCK.STOCK k SET 0 -> [0 0]
         +1000000
         a: LOCK.ACQUIRE k a 100 -> -ERR that name has a stock...
         a: LOCK.ACQUIRE k a 100 LIMIT 3 -> -ERR that name has a stock...
         a: LOCK.ACQUIRE x a 100 SHARED ALSO k -> -ERR that name has a stock...
         a: PTTL k -> -1
         a: DEL k -> 1
         a: LOCK.ACQUIRE k a 100 -> #2",
    );
}

#[test]
fn a_name_that_is_held_or_awaited_cannot_get_a_stock() {
    story(
        "a: LOCK.ACQUIRE x a 100 LIMIT 2 -> #1
         b: LOCK.ACQUIRE x b 100 ALSO y WAIT 50
         a: LOCK.STOCK x SET 5 -> -ERR that name is held or awaited...
         a: LOCK.STOCK y SET 5 -> -ERR that name is held or awaited...",
    );
}

#[test]
fn commit_takes_the_units_once_and_answers_alike_for_a_minute() {
    story(
        "a: LOCK.STOCK k SET 5 -> [5 5]
         a: LOCK.ACQUIRE k a 100 UNITS 2 -> #2
         b: LOCK.COMMIT k b -> nil
         a: LOCK.COMMIT k a -> #2
         a: LOCK.CHECK k a -> nil
         +59999
         a: LOCK.COMMIT k a -> #2
         +1
         a: LOCK.COMMIT k a -> nil
         a: LOCK.STOCK k -> [3 3]",
    );
}

#[test]
fn a_commit_of_fewer_units_gives_the_rest_to_the_waiters() {
    story(
        "a: LOCK.STOCK k SET 5 -> [5 5]
         a: LOCK.ACQUIRE k a 100 UNITS 4 -> #2
         b: LOCK.ACQUIRE k b 100 UNITS 3 WAIT 50
         a: LOCK.COMMIT k a units 2 TOKEN #2 -> #2
         b -> #3
         a: LOCK.STOCK k -> [3 0]",
    );
}

#[test]
fn a_commit_of_more_units_needs_room_and_passes_no_waiter() {
    story(
        "a: LOCK.STOCK k SET 5 -> [5 5]
         a: LOCK.ACQUIRE k a 900 UNITS 1 -> #2
         b: LOCK.ACQUIRE k b 900 UNITS 2 -> #3
         a: LOCK.COMMIT k a UNITS 4 -> -NOROOM ...
         a: LOCK.COMMIT k a UNITS 9223372036854775807 -> -NOROOM ...
         c: LOCK.ACQUIRE k c 100 UNITS 3 WAIT 50
         a: LOCK.COMMIT k a UNITS 3 -> -NOROOM ...
         a: LOCK.STOCK k -> [5 2]
         +50
         c -> nil
         a: LOCK.COMMIT k a UNITS 3 -> #2
         a: LOCK.STOCK k -> [2 0]",
    );
}

#[test]
fn a_repeated_commit_sells_nothing_more_whatever_its_units() {
    story(
        "a: LOCK.STOCK k SET 5 -> [5 5]
         a: LOCK.ACQUIRE k a 100 UNITS 2 -> #2
         a: LOCK.COMMIT k a TOKEN #2 UNITS 3 -> #2
         a: LOCK.COMMIT k a TOKEN #2 UNITS 3 -> #2
         a: LOCK.COMMIT k a UNITS 1 -> #2
         b: LOCK.COMMIT k b UNITS 1 -> nil
         a: LOCK.STOCK k -> [2 2]",
    );
}

#[test]
fn a_commit_with_malformed_units_changes_nothing() {
    story(
        "a: LOCK.STOCK k SET 5 -> [5 5]
         a: LOCK.ACQUIRE k a 100 UNITS 2 -> #2
         a: LOCK.COMMIT k a UNITS -> -ERR syntax error
         a: LOCK.COMMIT k a UNITS 1 UNITS 1 -> -ERR syntax error
         a: LOCK.COMMIT k a UNITS 0 -> -ERR ...
         a: LOCK.COMMIT k a UNITS two -> -ERR value is not an integer...
         a: LOCK.STOCK k -> [5 3]",
    );
}

#[test]
fn a_lapsed_reservation_is_not_committed_even_by_an_owner_that_bought_before() {
    story(
        "a: LOCK.STOCK k SET 5 -> [5 5]
         a: LOCK.ACQUIRE k a 100 UNITS 1 -> #2
         a: LOCK.COMMIT k a -> #2
         a: LOCK.ACQUIRE k a 100 UNITS 4 -> #3
         +100
         a: LOCK.COMMIT k a -> nil
         a: LOCK.STOCK k -> [4 4]",
    );
}

#[test]
fn only_a_lease_on_a_stock_can_be_committed() {
    story(
        "a: LOCK.COMMIT k a -> nil
         a: LOCK.ACQUIRE k a 100 LIMIT 2 -> #1
         a: LOCK.COMMIT k a -> -ERR that name has no stock...
         a: LOCK.CHECK k a -> [#1 100]",
    );
}

#[test]
fn more_stock_goes_to_the_waiters_in_order() {
    story(
        "a: LOCK.STOCK k SET 2 -> [2 2]
         a: LOCK.ACQUIRE k a 100 UNITS 2 -> #2
         b: LOCK.ACQUIRE k b 100 UNITS 2 WAIT 50
         c: LOCK.ACQUIRE k c 100 UNITS 1 WAIT 50
         a: LOCK.STOCK k ADD 1 -> [3 1]
         a: LOCK.STOCK k ADD 2 -> [5 3]
         b -> #3
         c -> #4",
    );
}

#[test]
fn units_above_the_stock_get_null_at_once_and_also_when_it_falls_during_the_wait() {
    story(
        "a: LOCK.STOCK k SET 5 -> [5 5]
         a: LOCK.ACQUIRE k a 100 UNITS 6 WAIT 50 -> nil
         a: LOCK.ACQUIRE k a 100 UNITS 2 -> #2
         b: LOCK.ACQUIRE k b 100 UNITS 4 WAIT 50
         c: LOCK.ACQUIRE k c 100 UNITS 5 WAIT 50
         d: LOCK.ACQUIRE k d 100 UNITS 3 WAIT 50
         a: LOCK.STOCK k SET 4 -> [4 2]
         c -> nil
         a: LOCK.COMMIT k a -> #2
         b -> nil
         d -> nil",
    );
}

#[test]
fn deleting_a_stock_ends_its_waits() {
    story(
        "a: LOCK.STOCK k SET 1 -> [1 1]
         a: LOCK.ACQUIRE k a 100 UNITS 1 -> #2
         b: LOCK.ACQUIRE k b 100 UNITS 1 WAIT 50
         a: DEL k -> 1
         b -> nil",
    );
}
