//! Images, and how a backup and a snapshot share the table.

use std::time::{Duration, SystemTime};

use super::image::{Image, Source, TOKEN_MARGIN};
use super::local::Tuning;
use super::snapshotter::Snapshotter;
use super::startup::Storage;
use crate::clock::{Now, Time};
use crate::journal::Background;
use crate::table::{Page, RosterChange, Table, Token};
use crate::testing::fake_disk::FakeDisk;

fn unix_time(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

fn image(last_token: u64) -> Image {
    let mut table = Table::default();
    table.skip_tokens_to(Token(last_token));
    Image {
        table,
        stamp: Time(5),
        wait: Duration::ZERO,
        written: unix_time(1000),
    }
}

#[test]
fn restored_tokens_go_on_from_the_largest_of_three() {
    const AHEAD: u64 = 5_000_000_000;
    for (last_token, above, seconds, expected) in [
        (7, 0, 1010, 1_010_000_000),
        (7, AHEAD, 1010, AHEAD),
        (AHEAD, AHEAD + 1, 1010, AHEAD + 10_000_000 + TOKEN_MARGIN),
        (AHEAD, 0, 990, AHEAD + TOKEN_MARGIN),
    ] {
        let mut image = image(last_token);
        let allowed = image.allow_for_lost_writes(Duration::ZERO, Token(above), unix_time(seconds));
        allowed.unwrap();
        assert_eq!(image.table.last_token(), Token(expected));
    }
}

#[test]
fn a_restored_directory_has_no_roster() {
    let (mut image, dir) = (image(7), tempfile::tempdir().unwrap());
    image.table.change_roster(RosterChange::LastId(9));
    assert!(image.table.roster().is_in_use());
    image.write_directory(dir.path()).unwrap();
    let restored = Source::read(dir.path()).unwrap().image;
    assert!(!restored.table.roster().is_in_use());
    assert_eq!(
        (restored.stamp, restored.table.last_token()),
        (Time(5), Token(7))
    );
}

#[test]
fn a_snapshot_and_a_backup_take_turns() {
    let (dir, (background, _steps)) = (FakeDisk::new(0).directory(), Background::stepped());
    let mut snapshots = Snapshotter::new(Storage { dir, background }, Tuning::DEFAULT.snapshots);
    let (mut table, now) = (Table::default(), Now::default());
    table.load_script("larger than a slice", &[0; 100_000]);
    table.clear_batch();

    snapshots.begin(&mut table, Time(0));
    assert!(table.request_backup(1, now, Time(0)));
    (0..3).for_each(|_| table.advance_backup(now));
    assert!(matches!(table.backup_page(1, 0, now), Some(Page::Pending)));
    table.end_backup_of(1);
    assert!(table.is_capturing());
    snapshots.abandon(&mut table);

    assert!(table.request_backup(1, now, Time(0)));
    table.advance_backup(now);
    assert!(!snapshots.is_due(&table, Time(0)));
    // As at the end of a leadership.
    drop(table.forget_clients());
    assert!(snapshots.is_due(&table, Time(0)));
}
