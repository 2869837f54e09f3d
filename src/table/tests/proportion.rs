//! What is stored is in proportion to what was sent or kept.

use super::{SHARED, millis};
use crate::clock::Time;
use crate::table::effect::Effect;
use crate::table::{Change, Claim, End, Holding, Kind, Table, View};
use crate::version::Version;

const LONG: &[u8] = &[b'n'; 4096];
const VALUE_BYTES: usize = 10_000;

fn table_of(version: Version) -> Table {
    let mut table = Table::default();
    table.raise_version(version);
    table
}

fn snapshot(table: &mut Table) -> Vec<u8> {
    let mut bytes = Vec::new();
    table.begin_capture();
    while !table.continue_capture(64 << 10, &mut bytes) {}
    bytes
}

/// Runs rounds as one script would, and returns the length of its record, which must replay.
fn logged(version: Version, rounds: u32, round: impl Fn(&mut View, u32)) -> usize {
    let (mut table, mut follower) = (table_of(version), Table::default());
    table.begin_request();
    for number in 0..rounds {
        table.begin_write();
        round(&mut table.at(millis(0)), number);
    }
    table.finish_batch();
    follower.replay(table.batch().effects()).unwrap();
    assert_eq!(follower.used_memory(), table.used_memory());
    assert_eq!(follower.last_token(), table.last_token());
    table.batch().effects().len()
}

fn value(number: u32) -> Vec<u8> {
    number.to_be_bytes().repeat(VALUE_BYTES / 4)
}

#[test]
fn a_record_and_a_snapshot_name_a_key_once() {
    let mut table = table_of(Version::LATEST);
    let limit = Some(1000);
    for number in 0..1000_u32 {
        let (mut keys, member) = (table.at(millis(0)), number.to_be_bytes());
        keys.take(LONG, &member, Claim::Counted { units: 1, limit }, 10);
    }
    for number in 0..1000_u32 {
        let member = number.to_be_bytes();
        (table.at(millis(0))).edit(&LONG[1..], Kind::Set, Change::AddMember(&member));
    }
    for bytes in [table.batch().effects().to_vec(), snapshot(&mut table)] {
        assert!(bytes.len() < 3 * LONG.len() + 2000 * 16, "{}", bytes.len());
        let mut copy = Table::default();
        copy.replay(&bytes).unwrap();
        assert_eq!(copy.used_memory(), table.used_memory());
    }
}

#[test]
fn a_record_names_keys_once_when_it_goes_back_and_forth() {
    let bytes = logged(Version::LATEST, 1000, |keys, number| {
        let key = &LONG[number as usize % 3..];
        keys.edit(key, Kind::List, Change::Push(End::Back, b"x"));
    });
    assert!(bytes < 3 * LONG.len() + 1000 * 8, "{bytes}");
}

#[test]
fn a_record_has_the_last_value_and_not_each_one() {
    let churns: [fn(&mut View, u32); 6] = [
        |keys, number| keys.put(b"k", &value(number), Time::NEVER),
        |keys, number| {
            keys.put(b"k", &value(number), Time::NEVER);
            keys.delete(b"k");
        },
        |keys, number| {
            let (field, value) = (b"f", &value(number));
            keys.edit(b"k", Kind::Hash, Change::SetField { field, value });
            keys.set_deadline(b"k", Time(u64::from(number) + 1));
        },
        |keys, number| {
            let (field, value) = (b"f", &value(number));
            keys.edit(b"k", Kind::Hash, Change::SetField { field, value });
            keys.edit(b"k", Kind::Hash, Change::Remove(field));
        },
        |keys, number| keys.edit(b"k", Kind::Sorted, Change::SetScore(LONG, number.into())),
        |keys, number| {
            keys.take(b"k", LONG, SHARED, 10);
            keys.renew(&[b"k"], Holding::of(LONG), number.into())
                .unwrap()
                .unwrap();
        },
    ];
    for (index, churn) in churns.into_iter().enumerate() {
        for version in [Version::FIRST, Version::LATEST] {
            let bytes = logged(version, 1000, churn);
            assert!(bytes < VALUE_BYTES + 1500, "{index}: {bytes}");
        }
    }
}

#[test]
fn compacting_does_not_hide_a_write_from_the_count() {
    let mut table = table_of(Version::LATEST);
    for number in 0..10 {
        let before = table.batch().writes();
        table.begin_write();
        table.at(millis(0)).put(b"k", &value(number), Time::NEVER);
        table.finish_batch();
        assert_eq!(table.batch().writes(), before + 1);
    }
}

#[test]
fn what_cannot_be_compacted_fills_the_batch() {
    let (mut table, item) = (table_of(Version::LATEST), vec![0; 4 << 20]);
    let rounds = (0..100).take_while(|_| {
        let mut keys = table.at(millis(0));
        keys.edit(b"k", Kind::List, Change::Push(End::Back, &item));
        keys.edit(b"k", Kind::List, Change::Trim(End::Front, 1));
        table.begin_write();
        !table.batch().is_full()
    });
    assert!((15..25).contains(&rounds.count()));
}

#[test]
fn the_first_version_gets_only_effects_that_its_release_reads() {
    let mut table = table_of(Version::FIRST);
    for number in 0..100_u32 {
        table.begin_write();
        let member = number.to_be_bytes();
        (table.at(millis(0))).edit(LONG, Kind::Set, Change::AddMember(&member));
    }
    for bytes in [table.batch().effects().to_vec(), snapshot(&mut table)] {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let effect;
            (effect, rest) = postcard::take_from_bytes(rest).unwrap();
            assert!(matches!(effect, Effect::Key { .. } | Effect::LastToken(_)));
        }
    }
}
