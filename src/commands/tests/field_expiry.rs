//! Fields that end, on a manual clock. The differential test compares the replies with Redis's.

use std::time::Duration;

use super::story::{Story, story};
use crate::commands::Settings;
use crate::testing::rig::settings;

fn names(numbers: std::ops::Range<usize>, value: &str) -> String {
    let count = numbers.len();
    let names: String = numbers
        .map(|number| format!(" f{number} {value}"))
        .collect();
    format!("FIELDS {count}{names}")
}

#[test]
fn a_field_ends_at_its_deadline_and_the_key_with_its_last_field() {
    story(
        "a: HSETEX k PX 100 FIELDS 2 x 1 y 2 -> 1
         a: HPEXPIRE k 300 GT FIELDS 2 y z -> [1 -2]
         +99
         a: HPTTL k FIELDS 2 x y -> [1 201]
         a: HTTL k FIELDS 1 x -> [1]
         +1
         a: HGETALL k -> [y 2]
         a: PTTL k -> -1
         a: PERSIST k -> 0
         +199
         a: DBSIZE -> 1
         +1
         a: DBSIZE -> 0",
    );
}

#[test]
fn the_keys_own_ttl_is_kept_apart_from_those_of_its_fields() {
    story(
        "a: HSET k x 1 y 2 z 3 -> 3
         a: PEXPIRE k 500 -> 1
         a: HPEXPIRE k 100 FIELDS 1 x -> [1]
         a: PTTL k -> 500
         a: PEXPIRE k 400 LT -> 1
         a: RENAME k j -> OK
         +100
         a: HKEYS j -> [y z]
         a: PTTL j -> 300
         a: HPEXPIRE j 900 FIELDS 2 y z -> [1 1]
         +300
         a: EXISTS j -> 0
         a: HSETEX k PX 100 FIELDS 1 x 1 -> 1
         a: SET k string KEEPTTL -> OK
         a: PTTL k -> -1",
    );
}

#[test]
fn an_increment_keeps_a_fields_ttl_and_a_new_value_does_not() {
    story(
        "a: HSETEX k PX 100 FIELDS 5 a 1 b 1 c 1 d 1 e 1 -> 1
         a: HINCRBY k a 1 -> 2
         a: HINCRBYFLOAT k b 0.5 -> 1.5
         a: HSETEX k KEEPTTL FIELDS 1 c 2 -> 1
         a: HSET k d 2 -> 0
         a: HDEL k e -> 1
         a: HSETNX k e 2 -> 1
         +100
         a: HGETALL k -> [d 2 e 2]",
    );
}

#[test]
fn no_command_sees_a_field_that_the_timer_has_yet_to_remove() {
    for (command, reply) in [
        ("HLEN k", "1"),
        ("HGET k f9", "nil"),
        ("HMGET k f9", "[nil]"),
        ("HEXISTS k f9", "0"),
        ("HSTRLEN k f9", "0"),
        ("HVALS k", "[stays]"),
        ("HSCAN k 0", "[0 [kept stays]]"),
        ("HDEL k f9", "0"),
        ("HSET k f9 v", "1"),
        ("HSETNX k f9 v", "1"),
        ("HINCRBY k f9 5", "5"),
        ("HINCRBYFLOAT k f9 5", "5"),
        ("HSETEX k FXX FIELDS 1 f9 v", "0"),
        ("HPEXPIRE k 50 FIELDS 1 f9", "[-2]"),
        ("HPERSIST k FIELDS 1 f9", "[-2]"),
        ("HPTTL k FIELDS 1 f9", "[-2]"),
        ("HGETEX k PERSIST FIELDS 1 f9", "[nil]"),
        ("HGETDEL k FIELDS 1 f9", "[nil]"),
        ("LOCK.INFO k", "[...]"),
        ("RENAME k j", "OK"),
    ] {
        let mut story = Story::new(settings());
        story.tell(&format!(
            "a: HSET k kept stays -> 1
             a: HSETEX k PX 100 {} -> 1",
            names(0..10, "1")
        ));
        // The timer runs after a turn's commands.
        story.rig.clock.advance(Duration::from_millis(100));
        story.tell(&format!("a: {command} -> {reply}"));
    }
}

#[test]
fn a_field_that_ends_is_announced_and_breaks_a_watch() {
    let mut story = Story::new(settings());
    story.tell(
        "a: CONFIG SET notify-keyspace-events Kghx -> OK
         a: HSETEX k PX 100 FIELDS 1 x 1 -> 1
         a: HSETEX k PX 200 FIELDS 1 y 1 -> 1
         a: WATCH k -> OK
         a: MULTI -> OK
         b: SUBSCRIBE __keyspace@0__:k -> [subscribe ...]",
    );
    story.rig.clock.advance(Duration::from_millis(100));
    story.tell(
        "a: EXEC -> nil
         b -> [message __keyspace@0__:k hexpired]
         +100
         b -> [message __keyspace@0__:k hexpired]
         b -> [message __keyspace@0__:k del]",
    );
}

#[test]
fn a_waiter_for_the_name_gets_it_when_the_last_field_ends() {
    story(
        "a: HSETEX k PX 100 FIELDS 1 x 1 -> 1
         a: HSETEX k PX 200 FIELDS 1 y 1 -> 1
         b: LOCK.ACQUIRE k b 100 WAIT 1000
         +100
         +99
         +1
         b -> #2",
    );
}

#[test]
fn a_full_server_renews_a_field_and_gives_one_a_ttl_but_adds_none() {
    let mut story = Story::new(Settings {
        max_memory: 2000,
        ..settings()
    });
    story.tell(&format!(
        "a: HSET k x 1 -> 1
         a: SET filler {} -> OK
         a: HSETEX k PX 100 FIELDS 1 y 1 -> -OOM ...
         a: HPEXPIRE k 100 FIELDS 1 x -> [1]
         a: HSETEX k PX 200 FIELDS 1 x 2 -> 1
         a: HGETDEL k FIELDS 2 x x -> [2 nil]",
        "x".repeat(2000)
    ));
}

#[test]
fn the_ttls_of_one_hash_have_a_limit_and_a_refusal_changes_nothing() {
    let [first, second] = ["x", "y"].map(|letter| letter.repeat(4 << 20));
    story(&format!(
        "a: HSETEX k PX 100 FIELDS 1 {first} 1 -> 1
         a: HSETEX k PX 100 FIELDS 2 short 1 {second} 1 -> -ERR the TTLs of a hash's fields may ...
         a: HLEN k -> 1
         a: HPEXPIRE k 200 FIELDS 2 {first} {second} -> [1 -2]"
    ));
}

#[test]
fn a_turn_and_a_lookup_of_the_key_each_remove_few_fields() {
    let mut story = Story::new(settings());
    story.tell("a: HSET k kept stays -> 1");
    let memory = story.rig.table().used_memory();
    story.tell(&format!(
        "a: HSETEX k PX 100 {} -> 1",
        names(1000..2000, "1")
    ));
    let each = (story.rig.table().used_memory() - memory) / 1000;
    story.rig.clock.advance(Duration::from_millis(100));
    story.tell("a: EXISTS k -> 1");
    let left = (story.rig.table().used_memory() - memory) / each;
    assert!((800..1000).contains(&left), "{left}");
    (0..10).for_each(|_| story.rig.turn().unwrap());
    assert_eq!(story.rig.table().used_memory(), memory);
}

#[test]
fn no_field_gets_a_ttl_while_a_member_could_not_read_that() {
    let mut story = Story::new(settings());
    story.rig.table().reset();
    story.tell(
        "a: HSETEX k FIELDS 1 x 1 -> 1
         a: HSETEX k PX 100 FIELDS 1 y 1 -> -ERR fields can have TTLs only once every member ...
         a: HPEXPIRE k 100 FIELDS 1 x -> -ERR fields can have TTLs only once every member ...
         a: HGETEX k PX 100 FIELDS 1 x -> -ERR fields can have TTLs only once every member ...
         a: HPERSIST k FIELDS 2 x y -> [-1 -2]",
    );
}
