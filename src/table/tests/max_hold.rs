//! A lease's own cap, as it is stored.

use super::{SHARED, micros, millis, request};
use crate::clock::Time;
use crate::table::{Acquired, Claim, Holding, LeaseError, MaxHold, Request, Table};
use crate::version::Version;

const CAP: MaxHold = MaxHold::new(100).unwrap();

fn capped(name: &[u8], claim: Claim, ttl: u64) -> Request {
    Request {
        max_hold: Some(CAP),
        ..request(name, b"a", claim, ttl)
    }
}

fn latest() -> Table {
    let mut table = Table::default();
    table.raise_version(Version::LATEST);
    table
}

#[test]
fn it_survives_the_log_compaction_and_a_snapshot() {
    for renewals in [0, 1, 500] {
        let mut table = latest();
        for (name, claim) in [(b"x", Claim::EXCLUSIVE), (b"s", SHARED)] {
            let request = capped(name, claim, 50);
            table.at(millis(0)).acquire(request, None, true).unwrap();
            for _ in 0..renewals {
                table.begin_write();
                let mut keys = table.at(millis(1));
                keys.renew(&[name], Holding::of(b"a"), 50).unwrap().unwrap();
            }
        }
        let mut keys = table.at(millis(2));
        keys.put(b"x", b"a", Time(60));
        keys.rename(b"x", b"y");
        table.finish_batch();
        assert!(table.batch().effects().len() < 1000);

        let mut snapshot = Vec::new();
        table.begin_capture();
        while !table.continue_capture(1, &mut snapshot) {}
        for effects in [table.batch().effects(), &snapshot] {
            let mut copy = Table::default();
            copy.replay(effects).unwrap();
            assert_eq!(copy.used_memory(), table.used_memory());
            for name in [b"y", b"s"] {
                let mut renew = |ttl| copy.at(millis(10)).renew(&[name], Holding::of(b"a"), ttl);
                assert_eq!(renew(91), Err(LeaseError::MaxHold(CAP)));
                assert!(renew(90).unwrap().is_some());
            }
        }
    }
}

#[test]
fn the_first_version_refuses_it_and_writes_nothing() {
    let mut table = Table::default();
    let outcome = (table.at(millis(0))).acquire(capped(b"k", SHARED, 50), None, true);
    assert_eq!(outcome, Err(LeaseError::MaxHoldNeedsUpgrade));
    assert!(table.batch().is_empty());
}

#[test]
fn rounding_neither_refuses_a_whole_cap_nor_adds_up() {
    let mut table = latest();
    let outcome = (table.at(micros(400))).acquire(capped(b"k", SHARED, 100), None, true);
    assert!(matches!(outcome, Ok(Acquired::Granted(_))));
    let mut renew = |at, ttl| table.at(micros(at)).renew(&[b"k"], Holding::of(b"a"), ttl);
    assert!(renew(900, 100).is_ok() && renew(50_400, 50).is_ok());
    assert!(renew(1400, 100).is_err() && renew(50_400, 51).is_err());
}
