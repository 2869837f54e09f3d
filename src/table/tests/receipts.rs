//! Receipts that a new reservation has superseded: stored, copied and bounded.

use super::millis;
use crate::clock::Time;
use crate::table::effect::{Effect, Grant};
use crate::table::{Change, Claim, Holding, Table, Token};

const ONE_UNIT: Claim = Claim::Counted {
    units: 1,
    limit: None,
};

fn by_token(owner: &[u8], token: Token) -> Holding<'_> {
    Holding {
        owner,
        token: Some(token),
    }
}

#[test]
fn a_superseded_receipt_answers_only_to_its_token_after_a_replay_and_a_snapshot() {
    let mut table = Table::default();
    let mut keys = table.at(millis(0));
    keys.set_stock(b"k", 10).unwrap();
    let sales = [b"lapsed", b"holder", b"bought", b"bought"].map(|owner| {
        let token = keys.take(b"k", owner, ONE_UNIT, 10);
        assert_eq!(keys.commit(b"k", Holding::of(owner), None), Ok(Some(token)));
        (owner, token)
    });
    keys.take(b"k", b"lapsed", ONE_UNIT, 10);
    keys.take(b"k", b"holder", ONE_UNIT, 90_000);
    table.expire(millis(10), 10);
    let mut snapshot = Vec::new();
    table.begin_capture();
    assert!(table.continue_capture(usize::MAX, &mut snapshot));

    for effects in [table.batch().effects(), &snapshot] {
        let mut restarted = Table::default();
        restarted.replay(effects).unwrap();
        let mut keys = restarted.at(millis(59_999));
        for (owner, token) in sales {
            assert_eq!(
                keys.commit(b"k", by_token(owner, token), None),
                Ok(Some(token))
            );
        }
        assert_eq!(keys.commit(b"k", Holding::of(b"lapsed"), None), Ok(None));
        assert_eq!(
            keys.commit(b"k", Holding::of(b"bought"), None),
            Ok(Some(sales[3].1))
        );
        assert_eq!(keys.stock(b"k"), Some((6, 5)));
    }
}

#[test]
fn receipts_count_as_memory_until_they_end() {
    let mut table = Table::default();
    table.at(millis(0)).set_stock(b"k", 100).unwrap();
    let empty = table.used_memory();
    for _ in 0..100 {
        let mut keys = table.at(millis(0));
        keys.take(b"k", b"a", ONE_UNIT, 10);
        keys.commit(b"k", Holding::of(b"a"), None).unwrap();
    }
    assert!(table.used_memory() > empty + 100 * 300);
    table.expire(millis(60_000), 1);
    assert_eq!(table.used_memory(), empty);
}

#[test]
fn a_follower_keeps_a_minute_of_receipts_though_its_leader_never_drops_them() {
    let mut follower = Table::default();
    follower.at(millis(0)).set_stock(b"k", 1).unwrap();
    for second in 1..=200 {
        let (token, now) = (Token(second + 1), Time(second * 1000));
        let grant = Grant {
            token,
            granted: now,
            renewed: now,
            deadline: now.plus(10),
        };
        for change in [
            Change::Hold(b"a", ONE_UNIT, grant),
            Change::Unhold(token),
            Change::Receipt(b"a", token, now.plus(60_000)),
        ] {
            follower
                .apply(Effect::Key {
                    db: 0,
                    key: b"k",
                    change,
                })
                .unwrap();
        }
    }
    let (_, stock) = follower.keyspaces[0].entries_from(0).next().unwrap();
    assert_eq!(stock.leases().unwrap().receipts.iter().count(), 60);
}
