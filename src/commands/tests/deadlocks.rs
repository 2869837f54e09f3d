//! LOCK.DEADLOCKS and NODEADLOCK. `deadlock_model` tries them on random histories.

use super::rights::Teams;
use super::story::{Story, story};
use crate::testing::rig::settings;

const HALF: &str = "a: LOCK.ACQUIRE x a 500 -> #1
    b: LOCK.ACQUIRE y b 900 -> #2
    a: LOCK.ACQUIRE y a 900 WAIT 700 NODEADLOCK";

#[test]
fn a_cycle_is_listed_with_its_names_and_tokens_until_a_lease_ends() {
    story(&format!(
        "{HALF}
         o: LOCK.DEADLOCKS -> []
         +10
         b: LOCK.ACQUIRE x b 900 WAIT 700
         o: SELECT 1 -> OK
         o: lock.deadlocks count 1 -> [[db 0 length 2 waits [\
           [owner a name y waits_for b token #2 waited_ms 10 kind exclusive units nil range nil] \
           [owner b name x waits_for a token #1 waited_ms 0 kind exclusive units nil range nil]]]]
         +490
         b -> #3
         o: LOCK.DEADLOCKS -> []
         o: LOCK.DEADLOCKS COUNT 0 -> -ERR syntax error
         o: LOCK.DEADLOCKS COUNT x -> -ERR value is not an integer...
         o: LOCK.DEADLOCKS x -> -ERR syntax error"
    ));
}

#[test]
fn a_request_that_would_close_a_cycle_is_refused_and_leaves_nothing() {
    story(&format!(
        "{HALF}
         b: LOCK.ACQUIRE x b 900 nodeadlock WAIT 700 -> -DEADLOCK ...
         b: LOCK.ACQUIRE x b 900 NODEADLOCK -> nil
         b: LOCK.INFO x -> ...waiter_count 0...
         other: SELECT 1 -> OK
         other: LOCK.ACQUIRE x a 900 -> #3
         other: LOCK.ACQUIRE x b 900 WAIT 700 NODEADLOCK
         b: LOCK.RELEASE y b -> 1
         a -> #4"
    ));
}

#[test]
fn the_order_of_a_queue_can_close_a_cycle() {
    story(
        "a: LOCK.ACQUIRE x a 900 -> #1
         b: LOCK.ACQUIRE x b 900 WAIT 700 ALSO y
         a: LOCK.ACQUIRE y a 900 WAIT 700 NODEADLOCK -> -DEADLOCK ...
         a: LOCK.ACQUIRE y a 900 WAIT 700
         o: LOCK.DEADLOCKS -> [[... [[owner b name x waits_for a token #1 ...] \
           [owner a name y waits_for b token nil ...]]]]",
    );
}

#[test]
fn a_semaphore_is_stuck_only_when_its_other_holders_cannot_help() {
    story(
        "a: LOCK.ACQUIRE x a 900 LIMIT 2 -> ...
         c: LOCK.ACQUIRE x c 900 LIMIT 2 -> ...
         b: LOCK.ACQUIRE y b 900 -> ...
         a: LOCK.ACQUIRE y a 900 WAIT 700
         b: LOCK.ACQUIRE x b 900 WAIT 700 LIMIT 2 UNITS 2 NODEADLOCK -> -DEADLOCK ...
         b: LOCK.ACQUIRE x b 900 WAIT 700 LIMIT 2 NODEADLOCK
         o: LOCK.DEADLOCKS -> []
         c: LOCK.ACQUIRE y c 900 WAIT 700 NODEADLOCK -> -DEADLOCK ...",
    );
}

#[test]
fn a_wait_for_stock_that_a_sale_could_end_is_not_stuck() {
    story(
        "a: LOCK.STOCK x SET 10 -> [10 10]
         a: LOCK.ACQUIRE x a 900 UNITS 8 -> ...
         c: LOCK.ACQUIRE x c 900 UNITS 1 -> ...
         b: LOCK.ACQUIRE y b 900 -> ...
         a: LOCK.ACQUIRE y a 900 WAIT 700
         b: LOCK.ACQUIRE x b 900 WAIT 700 UNITS 9 NODEADLOCK -> -DEADLOCK ...
         b: LOCK.ACQUIRE x b 900 WAIT 700 UNITS 10 NODEADLOCK
         o: LOCK.DEADLOCKS -> []
         c: LOCK.COMMIT x c -> ...
         b -> nil",
    );
}

#[test]
fn a_large_search_takes_turns_in_which_others_are_served() {
    let mut story = Story::new(settings());
    story.tell(&format!("{HALF}\nb: LOCK.ACQUIRE x b 900 WAIT 700"));
    story.rig.table().limit_deadlock_steps(4);
    story.tell(
        "o: LOCK.DEADLOCKS
         gone: LOCK.DEADLOCKS
         gone drops
         p: MULTI -> OK
         p: LOCK.DEADLOCKS -> QUEUED
         p: EXEC -> [-ERR too many are waiting...]",
    );
    let (client, rig) = (story.client("o"), &mut story.rig);
    while rig.engine.next_wake().is_some_and(|at| at.0 == 0) {
        rig.turn().unwrap();
    }
    let reply = rig.reply(client).unwrap();
    assert!(story.show(&reply).starts_with("[[db 0 length 2"));
}

#[test]
fn a_user_is_shown_a_cycle_only_if_it_may_read_every_name() {
    let users = "user a on nopass ~* +@all\nuser b on nopass ~* +@all
        user half on nopass ~x +@all\nuser reader on nopass %R~x %R~y +@read";
    Teams::new(users, settings(), "a b half reader")
        .story
        .tell(&format!(
            "{HALF}
         b: LOCK.ACQUIRE x b 900 WAIT 700
         half: LOCK.DEADLOCKS -> []
         reader: LOCK.DEADLOCKS -> [[db 0 length 2 ...]]"
        ));
}
