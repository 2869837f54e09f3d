//! Effects that decode, but that no command could have made.

use super::{millis, range};
use crate::clock::Time;
use crate::table::effect::{Effect, Grant};
use crate::table::{Change, Claim, Kind, Table, Token};

fn units(units: u64, limit: Option<u64>) -> Claim {
    Claim::Counted { units, limit }
}

#[test]
fn impossible_effects_are_refused() {
    let mut table = Table::default();
    let mut keys = table.at(millis(0));
    keys.set_stock(b"stock", 5).unwrap();
    let taken = keys.take(b"stock", b"a", units(3, None), 10);
    keys.take(b"limit", b"a", units(3, Some(3)), 10);
    keys.take(b"range", b"a", range(false, 0, 1), 10);
    keys.edit(b"zset", Kind::Sorted, Change::SetScore(b"a", 1.0));
    let (at, deadline) = (Time(0), Time(5));
    let grant = |token| Grant {
        token,
        granted: at,
        renewed: at,
        deadline,
    };
    let new = grant(Token(99));
    for (key, change) in [
        ("free", Change::Create(Kind::String, new)),
        ("free", Change::Put(b"a", grant(Token::LIMIT))),
        ("zset", Change::SetScore(b"b", f64::NAN)),
        ("stock", Change::Deadline { deadline, at }),
        ("stock", Change::Stock(2)),
        ("stock", Change::Stock(u64::MAX)),
        ("stock", Change::Hold(b"b", units(3, None), new)),
        ("stock", Change::Hold(b"b", units(1, None), grant(taken))),
        ("limit", Change::Hold(b"b", units(u64::MAX, Some(1)), new)),
        ("range", Change::Hold(b"b", range(false, 0, i64::MIN), new)),
    ] {
        let (db, key) = (0, key.as_bytes());
        assert!(
            table.apply(Effect::Key { db, key, change }).is_err(),
            "{change:?}"
        );
    }
    assert!(table.apply(Effect::LastToken(Token::LIMIT)).is_err());
    assert_eq!(table.at(millis(0)).stock(b"stock"), Some((5, 2)));
}
