//! How far a batch reaches decides whether its replies wait for a sync.

use super::{SHARED, millis};
use crate::clock::Time;
use crate::table::{Change, Kind, Table, View};

/// The reach of `change`, on a table where `earlier` is already committed.
fn reach(earlier: impl FnOnce(&mut View), change: impl FnOnce(&mut View)) -> Time {
    let mut table = Table::default();
    earlier(&mut table.at(millis(0)));
    table.clear_batch();
    change(&mut table.at(millis(0)));
    table.batch().reach()
}

fn nothing(_: &mut View) {}

fn put(deadline: Time) -> impl FnOnce(&mut View) {
    move |keys| keys.put(b"k", b"a", deadline)
}

#[test]
fn it_covers_a_key_both_before_and_after() {
    let (soon, late) = (Time(10), Time(500));
    assert_eq!(reach(nothing, put(soon)), soon);
    assert_eq!(reach(put(soon), put(late)), late);
    for before in [late, Time::NEVER] {
        let changes: [fn(&mut View); 5] = [
            |keys| keys.put(b"k", b"a", Time(10)),
            |keys| keys.put(b"k", b"other", Time(10)),
            |keys| keys.set_deadline(b"k", Time(10)),
            |keys| assert!(keys.delete(b"k")),
            |keys| {
                keys.put(b"new", b"b", Time(10));
                keys.rename(b"new", b"k");
            },
        ];
        for change in changes {
            assert_eq!(reach(put(before), change), before);
        }
    }
}

#[test]
fn a_script_may_set_its_ttl_in_a_second_step() {
    let string = |keys: &mut View| {
        keys.put(b"k", b"a", Time::NEVER);
        keys.set_deadline(b"k", Time(30));
    };
    let set = |keys: &mut View| {
        keys.edit(b"s", Kind::Set, Change::AddMember(b"a"));
        keys.edit(b"s", Kind::Set, Change::AddMember(b"b"));
        keys.set_deadline(b"s", Time(30));
    };
    assert_eq!(reach(nothing, string), Time(30));
    assert_eq!(reach(nothing, set), Time(30));
    let one_left_open = |keys: &mut View| {
        keys.put(b"open", b"a", Time::NEVER);
        string(keys);
    };
    assert_eq!(reach(nothing, one_left_open), Time::NEVER);
}

#[test]
fn a_short_lease_reaches_as_far_as_the_longest_on_its_name() {
    let take = |owner: &'static [u8], ttl| {
        move |keys: &mut View| {
            keys.take(b"k", owner, SHARED, ttl);
        }
    };
    assert_eq!(reach(nothing, take(b"a", 10)), Time(10));
    assert_eq!(reach(take(b"a", 900), take(b"b", 10)), Time(900));
}

#[test]
fn a_fields_deadline_bounds_a_hash_only_if_every_field_has_one() {
    let set = |field: &'static [u8], deadline| {
        move |keys: &mut View| {
            keys.edit(b"h", Kind::Hash, Change::SetField { field, value: b"" });
            keys.edit(b"h", Kind::Hash, Change::FieldDeadline(field, deadline));
        }
    };
    assert_eq!(reach(nothing, set(b"a", Time(10))), Time(10));
    assert_eq!(reach(set(b"a", Time(900)), set(b"a", Time(10))), Time(900));
    let beside_a_lasting_field = reach(set(b"a", Time::NEVER), set(b"b", Time(10)));
    assert_eq!(beside_a_lasting_field, Time::NEVER);
}

#[test]
fn what_no_deadline_bounds_reaches_for_ever() {
    let lasting: [fn(&mut View); 4] = [
        |keys| keys.set_deadline(b"k", Time::NEVER),
        |keys| keys.set_stock(b"seats", 5).unwrap(),
        |keys| keys.table.load_script("sha", b"return 1"),
        |keys| keys.flush(0),
    ];
    for change in lasting {
        assert_eq!(reach(put(Time(10)), change), Time::NEVER);
    }
    assert_eq!(reach(put(Time::NEVER), nothing), Time(0));
}
