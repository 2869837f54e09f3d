//! Work on much data comes in slices, or not at all.

use std::collections::BTreeSet;

use super::{SHARED, millis, request};
use crate::clock::Time;
use crate::table::{Change, Claim, Kind, LeaseError, Table, Value, View, search_steps};
use crate::version::Version;

const MANY: u32 = 20_000;
const SLICE_BYTES: usize = 4096;

fn add(keys: &mut View, key: &[u8], number: u32) {
    keys.edit(key, Kind::Set, Change::AddMember(&number.to_be_bytes()));
}

fn members(table: &mut Table, key: &[u8]) -> BTreeSet<Vec<u8>> {
    match table.at(millis(0)).get(key).and_then(|entry| entry.value()) {
        Some(Value::Set(set)) => set.iter().map(|(name, ())| name.to_vec()).collect(),
        _ => panic!("not a set"),
    }
}

#[test]
fn a_snapshot_stays_in_slices_whatever_happens_to_a_large_set_and_its_database() {
    let upsets: [fn(&mut View); 6] = [
        |_| {},
        |keys| assert!(keys.delete(b"set")),
        |keys| keys.put(b"set", b"a", Time::NEVER),
        |keys| keys.rename(b"set", b"other"),
        |keys| keys.set_deadline(b"set", Time(9)),
        |keys| keys.flush(0),
    ];
    for (upset, at) in upsets.into_iter().flat_map(|it| [(it, 0), (it, 3)]) {
        let (mut table, mut copy) = (Table::default(), Table::default());
        table.raise_version(Version::LATEST);
        let mut keys = table.at(millis(0));
        (0..MANY / 4).for_each(|number| add(&mut keys, b"set", number));
        (0..1000_u32).for_each(|number| keys.put(&number.to_be_bytes(), b"a", Time::NEVER));
        let (expected, memory) = (members(&mut table, b"set"), table.used_memory());
        table.begin_capture();
        for round in 0_u32.. {
            let mut keys = table.at(millis(0));
            if round <= at {
                add(&mut keys, b"set", MANY + round);
                keys.edit(b"set", Kind::Set, Change::Remove(&round.to_be_bytes()));
            }
            if round == at {
                upset(&mut keys);
            }
            let mut slice = Vec::new();
            let is_complete = table.continue_capture(SLICE_BYTES, &mut slice);
            assert!(slice.len() < SLICE_BYTES + 100, "{}", slice.len());
            copy.replay(&slice).unwrap();
            if is_complete {
                break;
            }
        }
        assert_eq!(members(&mut copy, b"set"), expected);
        assert_eq!((copy.used_memory(), copy.next_deadline()), (memory, None));
    }
}

#[test]
fn counting_keys_does_not_visit_those_that_have_ended() {
    let mut table = Table::default();
    for number in 0..MANY {
        let deadline = Time(1 + u64::from(number % 200));
        table
            .at(millis(0))
            .put(&number.to_be_bytes(), b"a", deadline);
    }
    let before = search_steps();
    assert_eq!(table.at(millis(150)).key_count(), MANY as usize / 4);
    assert!(search_steps() - before <= 150);
}

#[test]
fn the_timer_ends_some_of_a_names_holders_a_few_at_a_time() {
    let mut table = Table::default();
    let mut keys = table.at(millis(0));
    keys.set_stock(b"k", MANY.into()).unwrap();
    let unit = Claim::Counted {
        units: 1,
        limit: None,
    };
    for owner in 0..3000_u32 {
        keys.take(b"k", &owner.to_be_bytes(), unit, 10);
    }
    table.expire(millis(10), 128);
    assert_eq!(table.holder_count(), 3000 - 128);
    let all = u64::from(MANY);
    assert_eq!(table.at(millis(10)).stock(b"k"), Some((all, all)));
    assert_eq!(table.activity().expiries, 3000);
}

#[test]
fn a_crowded_name_takes_no_more_holders_and_ends_in_one_effect() {
    let mut table = Table::default();
    let owner = |number: u32| number.to_be_bytes().repeat(1024);
    let mut keys = table.at(millis(0));
    let refusal = (0..MANY).find_map(|number| {
        let error = keys.acquire(request(b"k", &owner(number), SHARED, 10), None, true);
        error.err().map(|error| (number, error))
    });
    assert_eq!(refusal, Some((15_197, LeaseError::TooManyHolders)));
    keys.take(b"k", &owner(0), SHARED, 10);
    table.clear_batch();
    table.expire(millis(10), 1);
    assert_eq!(
        (table.activity().expiries, table.used_memory()),
        (15_197, 0)
    );
    assert!(table.batch().effects().len() < 10);
}

#[test]
fn large_strings_that_are_deleted_together_are_still_copied_one_by_one() {
    let (mut table, mut copy, value) = (Table::default(), Table::default(), [7; 100_000]);
    let mut keys = table.at(millis(0));
    (0..20).for_each(|number| keys.put(&[number], &value, Time::NEVER));
    let memory = table.used_memory();
    table.begin_capture();
    let mut keys = table.at(millis(0));
    (0..10).for_each(|number| assert!(keys.delete(&[number])));
    (10..20).for_each(|number| keys.put(&[number], b"new", Time::NEVER));
    let mut is_complete = false;
    while !is_complete {
        let mut slice = Vec::new();
        is_complete = table.continue_capture(SLICE_BYTES, &mut slice);
        assert!(slice.len() < 2 * value.len());
        copy.replay(&slice).unwrap();
    }
    assert_eq!(copy.used_memory(), memory);
}
