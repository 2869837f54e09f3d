//! Requests that arrive late or twice, and name their grant with `TOKEN`.

use super::story::story;

#[test]
fn a_late_request_leaves_the_owners_next_lease_alone() {
    for kind in ["", "SHARED", "RANGE 1 5", "LIMIT 3"] {
        story(&format!(
            "a: LOCK.ACQUIRE k a 100 {kind} -> #1
             a: LOCK.RELEASE k a TOKEN #1 -> 1
             a: LOCK.ACQUIRE k a 100 {kind} -> #2
             late: LOCK.RELEASE k a TOKEN #1 -> 0
             late: LOCK.RENEW k a 900 TOKEN #1 -> nil
             late: LOCK.RENEW k a 900 UNITS 2 TOKEN #1 -> nil
             late: LOCK.CHECK k a TOKEN #1 -> nil
             late: LOCK.COMMIT k a TOKEN #1 -> nil
             a: LOCK.CHECK k a token #2 -> [#2 100]
             a: LOCK.RENEW k a 200 TOKEN #2 -> #2
             a: LOCK.CHECK k a -> [#2 200]"
        ));
    }
}

#[test]
fn a_token_does_not_stand_in_for_the_owner() {
    story(
        "a: LOCK.STOCK k SET 5 -> [5 5]
         a: LOCK.ACQUIRE k a 100 UNITS 1 -> #2
         b: LOCK.RELEASE k b TOKEN #2 -> 0
         b: LOCK.RENEW k b 100 TOKEN #2 -> nil
         b: LOCK.CHECK k b TOKEN #2 -> nil
         b: LOCK.COMMIT k b TOKEN #2 -> nil
         a: LOCK.COMMIT k a TOKEN #2 -> #2
         b: LOCK.COMMIT k b TOKEN #2 -> nil",
    );
}

#[test]
fn a_token_applies_to_every_name() {
    story(
        "a: LOCK.ACQUIRE x a 100 ALSO y -> #1
         a: LOCK.ACQUIRE z a 100 -> #2
         a: LOCK.RENEW x a 900 ALSO z TOKEN #1 -> nil
         a: LOCK.CHECK x a -> [#1 100]
         a: LOCK.RENEW x a 900 TOKEN #1 ALSO y -> #1
         a: LOCK.RELEASE x a ALSO z TOKEN #1 ALSO y -> 2
         a: LOCK.CHECK z a -> [#2 100]",
    );
}

#[test]
fn a_late_reservation_does_not_make_a_repeated_commit_sell_again() {
    story(
        "a: LOCK.STOCK k SET 10 -> [10 10]
         a: LOCK.ACQUIRE k a 500 UNITS 2 -> #2
         a: LOCK.COMMIT k a TOKEN #2 -> #2
         late: LOCK.ACQUIRE k a 500 UNITS 2 -> #3
         a: LOCK.COMMIT k a TOKEN #2 -> #2
         a: LOCK.STOCK k -> [8 6]
         +500
         a: LOCK.COMMIT k a TOKEN #3 -> nil
         a: LOCK.COMMIT k a TOKEN #2 -> #2
         a: LOCK.STOCK k -> [8 8]",
    );
}

#[test]
fn each_sale_to_one_owner_has_its_receipt_for_a_minute() {
    story(
        "a: LOCK.STOCK k SET 10 -> [10 10]
         a: LOCK.ACQUIRE k a 500 UNITS 1 -> #2
         a: LOCK.COMMIT k a -> #2
         +1000
         a: LOCK.ACQUIRE k a 500 UNITS 1 -> #3
         a: LOCK.COMMIT k a -> #3
         +58999
         a: LOCK.COMMIT k a TOKEN #2 -> #2
         +1
         a: LOCK.COMMIT k a TOKEN #2 -> nil
         a: LOCK.COMMIT k a -> #3
         +1000
         a: LOCK.COMMIT k a TOKEN #3 -> nil
         a: LOCK.STOCK k -> [8 8]",
    );
}

#[test]
fn a_malformed_token_is_an_error_and_changes_nothing() {
    for command in ["RELEASE k a", "RENEW k a 900", "CHECK k a", "COMMIT k a"] {
        story(&format!(
            "a: LOCK.ACQUIRE k a 100 -> #1
             a: LOCK.{command} TOKEN -> -ERR syntax error
             a: LOCK.{command} TOKEN #1 TOKEN #1 -> -ERR syntax error
             a: LOCK.{command} TOKEN one -> -ERR value is not an integer...
             a: LOCK.{command} TOKEN -1 -> -ERR a token is not negative
             a: LOCK.CHECK k a -> [#1 100]"
        ));
    }
}

#[test]
fn check_and_commit_take_no_other_option() {
    story(
        "a: LOCK.CHECK k a more -> -ERR wrong number of arguments for 'lock.check' command
         a: LOCK.COMMIT k a ALSO x -> -ERR wrong number of arguments for 'lock.commit' command",
    );
}
