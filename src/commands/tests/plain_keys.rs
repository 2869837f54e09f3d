//! Native leases and plain Redis commands share one keyspace.

use super::story::story;

#[test]
fn an_exclusive_lease_is_the_string_that_set_nx_makes() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: GET k -> a
         b: TYPE k -> string
         b: PTTL k -> 100
         b: SET k b NX PX 100 -> nil
         b: DEL k IFEQ a -> 1
         b: SET k b NX PX 100 -> OK
         a: LOCK.ACQUIRE k a 100 -> nil
         a: LOCK.ACQUIRE k a 100 SHARED -> nil",
    );
}

#[test]
fn the_native_commands_work_on_a_lock_taken_with_set() {
    story(
        "a: SET k a NX PX 100 -> OK
         a: LOCK.CHECK k a -> [#1 100]
         a: LOCK.RENEW k a 200 -> #1
         a: LOCK.ACQUIRE k a 300 -> #1
         a: PTTL k -> 300
         a: LOCK.RELEASE k a -> 1
         a: SET k a -> OK
         a: LOCK.RENEW k a 200 -> #2
         a: LOCK.CHECK k a -> [#2 -1]
         a: LOCK.BREAK k #2 -> 1",
    );
}

#[test]
fn a_key_of_another_redis_type_counts_as_held() {
    story(
        "a: HSET k a 1 -> 1
         a: LOCK.CHECK k a -> nil
         b: LOCK.ACQUIRE k b 100 WAIT 50
         a: LOCK.INFO k -> [name k type hash token #1 ... holders [[owner nil token #1 ...
         a: LOCK.LIST 0 -> [0 [[name k type hash token #1 ...
         a: HDEL k a -> 1
         b -> #2",
    );
}

#[test]
fn the_other_kinds_are_a_key_of_type_lease() {
    story(
        "a: LOCK.ACQUIRE k a 100 SHARED -> #1
         a: LOCK.ACQUIRE k b 300 SHARED -> #2
         a: EXISTS k -> 1
         a: TYPE k -> lease
         a: PTTL k -> 300
         a: SCAN 0 TYPE lease -> [0 [k]]
         a: SET k a NX -> nil
         a: SETNX k a -> 0
         a: MSETNX k a -> 0
         a: DEL k -> 1
         a: LOCK.CHECK k b -> nil",
    );
}

#[test]
fn every_way_of_freeing_a_key_hands_it_over() {
    story(
        "a: SET k a -> OK
         b: LOCK.ACQUIRE k b 100 WAIT 500
         a: RENAME k moved -> OK
         b -> #3
         c: LOCK.ACQUIRE k c 100 WAIT 500
         a: PEXPIRE k 5 -> 1
         +5
         c -> #4
         d: LOCK.ACQUIRE k d 100 WAIT 500
         a: GETDEL k -> c
         d -> #5
         e: LOCK.ACQUIRE k e 100 WAIT 500
         a: PEXPIREAT k 1 -> 1
         e -> #6",
    );
}

#[test]
fn a_waiter_that_a_plain_set_makes_the_holder_stops_waiting() {
    story(
        "a: LOCK.ACQUIRE k a 100 -> #1
         b: LOCK.ACQUIRE k b 300 WAIT 500
         a: SET k b KEEPTTL -> OK
         b -> #2
         b: LOCK.CHECK k b -> [#2 300]",
    );
}

#[test]
fn a_grant_breaks_a_watch() {
    story(
        "a: WATCH k -> OK
         b: LOCK.ACQUIRE k b 100 SHARED -> #1
         a: MULTI -> OK
         a: EXEC -> nil",
    );
}

#[test]
fn other_redis_commands_cannot_touch_a_key_of_type_lease() {
    let commands = "GET k, SET k v, SET k v XX, SET k v PXAT 1, SETEX k 1 v, MSET k v, GETSET k v, \
        GETDEL k, GETEX k PERSIST, INCR k, STRLEN k, PEXPIRE k 1, EXPIRE k 0, PERSIST k, \
        RENAME k x, RENAME plain k, DELIFEQ k a, DEL k IFEQ a, DELEX k IFNE x, HSET k f v, \
        HDEL k f, LPUSH k v, LPOP k, BLPOP k 1, SADD k v, SREM k v, ZADD k 1 v, ZREM k v, \
        INCRBYFLOAT k 1, RPOPLPUSH k x, BZPOPMIN k 1, LMPOP 1 k LEFT, SMOVE k x v, \
        HSETEX k FIELDS 1 f v, HPEXPIRE k 1 FIELDS 1 a, HGETDEL k FIELDS 1 a";
    for command in commands.split(", ") {
        story(&format!(
            "a: LOCK.ACQUIRE k a 100 SHARED -> #1
             a: SET plain v -> OK
             a: {command} -> -WRONGTYPE ...
             a: LOCK.CHECK k a -> [#1 100]"
        ));
    }
}
