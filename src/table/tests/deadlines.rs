//! When a key ends, which token it has, and what it leaves behind.

use std::sync::Arc;
use std::time::Duration;

use super::{SHARED, micros, millis, range};
use crate::clock::{LeaseClock, ManualClock, Now, Time};
use crate::table::Holding;
use crate::table::{Change, Claim, Kind, Origin, Table, Token};

fn every_kind() -> [Claim; 4] {
    let limit = Some(3);
    let counted = Claim::Counted { units: 1, limit };
    [Claim::EXCLUSIVE, SHARED, range(false, 0, 9), counted]
}

#[test]
fn a_lease_is_live_just_before_its_deadline_and_free_exactly_at_it() {
    for claim in every_kind() {
        let mut table = Table::default();
        let token = table.at(millis(5)).take(b"k", b"a", claim, 100);
        table.expire(micros(104_999), usize::MAX);
        let held = table.at(micros(104_999)).check(b"k", Holding::of(b"a"));
        assert_eq!(held, Some((token, Time(105))));
        assert_eq!(table.at(millis(105)).key_count(), 0);
        assert!(table.at(millis(105)).scan(0).all(|(_, key)| key.is_none()));
        assert_eq!(table.at(millis(105)).check(b"k", Holding::of(b"a")), None);
    }
}

#[test]
fn rounding_adds_less_than_a_millisecond_and_takes_nothing() {
    for start in [0, 1, 499, 500, 999, 1000, 1001] {
        let mut table = Table::default();
        table.at(micros(start)).take(b"k", b"a", SHARED, 10);
        let mut keys = table.at(micros(start + 9999));
        let (_, deadline) = keys
            .check(b"k", Holding::of(b"a"))
            .expect("live for all of its ttl");
        assert_eq!(micros(start).left(deadline), 10);
        assert!(table.at(micros(start + 10_999)).get(b"k").is_none());
    }
}

#[test]
fn a_step_of_the_wall_clock_moves_no_deadline() {
    for wall_seconds in [0, 1_000_000_000, 4_000_000_000] {
        let hands = ManualClock::new();
        let mut clock = LeaseClock::new(Arc::new(hands.clone()));
        let (mut table, now) = (Table::default(), clock.now());
        table.at(now).take(b"relative", b"a", Claim::EXCLUSIVE, 100);
        let deadline = now.at_unix(now.unix_millis() + 100).unwrap();
        table.at(now).put(b"absolute", b"a", deadline);

        hands.set_wall(Duration::from_secs(wall_seconds));
        for (passing, live) in [(99, 2), (1, 0)] {
            hands.advance(Duration::from_millis(passing));
            clock.follow_wall();
            assert_eq!(table.at(clock.now()).key_count(), live);
        }
    }
}

#[test]
fn one_holder_ends_without_the_others() {
    let mut table = Table::default();
    table.at(millis(0)).take(b"k", b"short", SHARED, 10);
    table.at(millis(0)).take(b"k", b"long", SHARED, 20);
    let mut keys = table.at(millis(10));
    assert_eq!(keys.check(b"k", Holding::of(b"short")), None);
    assert!(keys.keys_found > 0, "the key lives on");
    assert!(keys.check(b"k", Holding::of(b"long")).is_some());
    assert_eq!(table.next_deadline(), Some(Time(20)));
}

#[test]
fn a_key_draws_a_token_when_it_is_created_renamed_or_given_another_value() {
    let mut table = Table::default();
    let mut keys = table.at(millis(0));
    keys.put(b"k", b"a", Time(10));
    keys.put(b"k", b"a", Time(20));
    keys.set_deadline(b"k", Time(30));
    assert_eq!(keys.token(b"k"), Token(1));
    keys.put(b"k", b"b", Time(30));
    assert_eq!(keys.token(b"k"), Token(2));
    keys.rename(b"k", b"moved");
    assert_eq!(keys.token(b"moved"), Token(3));
    keys.edit(b"set", Kind::Set, Change::AddMember(b"x"));
    keys.edit(b"set", Kind::Set, Change::AddMember(b"y"));
    assert_eq!(keys.token(b"set"), Token(4));

    let mut keys = table.at(millis(30));
    keys.put(b"moved", b"b", Time(40));
    assert_eq!(keys.token(b"moved"), Token(5), "the old lease had ended");
}

#[test]
fn tokens_do_not_go_back_after_a_flush_a_reset_or_a_lower_floor() {
    let mut table = Table::default();
    table.skip_tokens_to(Token(70));
    table.at(millis(0)).take(b"k", b"a", SHARED, 10);
    table.at(millis(0)).flush(0);
    table.reset();
    table.skip_tokens_to(Token(3));
    assert_eq!(table.at(millis(0)).take(b"k", b"a", SHARED, 10), Token(72));
}

#[test]
fn the_first_token_is_the_unix_time_and_leaves_room_under_a_wild_clock() {
    let first = |wall_offset_micros| {
        Token::first(Now {
            lease_micros: 0,
            wall_offset_micros,
        })
    };
    assert_eq!(first(1_800_000_000_000_000), Token(1_800_000_000_000_000));
    assert_eq!(first(-5), Token(0));
    assert!(Token::LIMIT.0 - first(i64::MAX).0 >= 1 << 50);
}

#[test]
fn expired_keys_give_their_memory_back_untouched_a_few_at_a_time() {
    const KEYS: usize = 4 * 4096;
    let mut table = Table::default();
    for key in 0..KEYS {
        table.at(millis(0)).put(&key.to_be_bytes(), b"a", Time(10));
    }
    table.expire(millis(9), usize::MAX);
    table.expire(millis(10), 100);
    assert_eq!(table.key_counts(0), (KEYS - 100, KEYS - 100));
    table.expire(millis(10), usize::MAX);
    assert_eq!((table.used_memory(), table.holder_count()), (0, 0));
    assert_eq!(table.next_wake(), None);
    assert!(table.keyspaces[0].allocated_slots() <= 4096);
}

#[test]
fn the_name_of_a_departed_holder_counts_as_memory_until_its_lease_ends() {
    let mut table = Table::default();
    let origin = table.add_origin(Origin {
        address: "client:1".into(),
        name: "n".repeat(1000).into(),
        user: "default".into(),
    });
    table.view(0, millis(0), origin).put(b"k", b"a", Time(10));
    let while_connected = table.used_memory();
    table.release_origin(origin);
    assert!(table.used_memory() > while_connected + 1000);
    table.expire(millis(10), 1);
    assert_eq!(table.used_memory(), 0);
}
