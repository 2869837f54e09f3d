//! BACKUP.BEGIN and BACKUP.READ.

use redis::Value;

use crate::commands::ClientId;
use crate::limits::BACKUP_IDLE_MILLIS;
use crate::table::{Page, Table};
use crate::testing::rig::{Rig, settings};

/// Its table takes several turns to copy, and one key takes several pages.
fn filled() -> (Rig, ClientId, ClientId) {
    let mut rig = Rig::in_memory(settings());
    let (reader, other) = (rig.connect(), rig.connect());
    for number in 0..20 {
        let value = "x".repeat(if number == 10 { 600_000 } else { 40_000 });
        rig.call(other, &format!("SET key:{number} {value}"));
    }
    assert_eq!(rig.call(reader, "BACKUP.BEGIN"), Some(Value::Int(20)));
    (rig, reader, other)
}

fn read(rig: &mut Rig, reader: ClientId, number: u64) -> Option<Page> {
    match rig.call(reader, &format!("BACKUP.READ {number}")) {
        Some(Value::BulkString(page)) => Some(postcard::from_bytes(&page).unwrap()),
        Some(Value::Nil) => None,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_backup_is_of_one_moment_and_others_are_served_while_it_is_made() {
    let (mut rig, reader, other) = filled();
    assert_eq!(rig.call(other, "DEL key:19"), Some(Value::Int(1)));
    assert_eq!(rig.call(other, "SET new 1"), Some(Value::Okay));
    assert!(rig.table().is_capturing());
    let (mut copy, mut chunk, mut number) = (Table::default(), Vec::new(), 0);
    loop {
        // A gateway may send any request twice.
        read(&mut rig, reader, number);
        match read(&mut rig, reader, number).unwrap() {
            Page::Pending => {}
            Page::Effects { bytes, ends_chunk } => {
                assert!(bytes.len() <= 256 * 1024);
                chunk.extend(bytes);
                if ends_chunk {
                    copy.replay(&std::mem::take(&mut chunk)).unwrap();
                }
                number += 1;
            }
            Page::End { .. } => break,
        }
    }
    assert_eq!(copy.holder_count(), 20);
    assert_eq!(copy.last_token().0 + 1, rig.table().last_token().0);
    assert!(read(&mut rig, reader, number - 1).is_none());
}

#[test]
fn there_is_one_backup_and_it_ends_when_its_reader_leaves_or_falls_silent() {
    let (mut rig, reader, other) = filled();
    assert_eq!(rig.call(other, "BACKUP.BEGIN"), Some(Value::Nil));
    assert!(read(&mut rig, other, 0).is_none());
    rig.disconnect(reader);
    rig.turn().unwrap();
    assert!(!rig.table().is_capturing());

    assert_eq!(rig.call(other, "BACKUP.BEGIN"), Some(Value::Int(20)));
    for _ in 0..2 {
        rig.advance(BACKUP_IDLE_MILLIS - 1);
        assert!(read(&mut rig, other, 0).is_some());
    }
    rig.advance(BACKUP_IDLE_MILLIS);
    assert!(read(&mut rig, other, 0).is_none());
    assert_eq!(rig.table().next_backup_wake(), None);
}

#[test]
fn a_backup_that_is_asked_for_inside_a_transaction_holds_all_of_it() {
    let mut rig = Rig::in_memory(settings());
    let reader = rig.connect();
    for line in ["MULTI", "SET a 1", "BACKUP.BEGIN", "SET b 1", "EXEC"] {
        rig.call(reader, line);
    }
    let Some(Page::Effects { bytes, .. }) = read(&mut rig, reader, 0) else {
        panic!("it is not ready");
    };
    let mut copy = Table::default();
    copy.replay(&bytes).unwrap();
    assert_eq!(copy.holder_count(), 2);
}
