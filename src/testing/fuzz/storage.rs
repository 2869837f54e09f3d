//! What a start or a restore reads: a lone server's files, a member's, backups, and their effects.

use std::fs;
use std::path::Path;

use crate::clock::{Now, Time};
use crate::commit::image::Source;
use crate::table::{DATABASES, Db, OriginId, Table};

/// Offsets that docs/storage.md gives: of a file's first frame, and of the fields in a frame.
const FIRST_FRAME: usize = 16;
const LENGTH: usize = 4;
const NUMBER: usize = 12;
const CONTENTS: usize = 20;

/// A log file, which it loads from the empty directory `dir`.
pub fn log(input: &[u8], dir: &Path) {
    load(input, &dir.join(format!("log-{:020}", 1)), dir);
}

/// As [`log`], for a snapshot. It is named for its first frame.
pub fn snapshot(input: &[u8], dir: &Path) {
    let index = field(input, FIRST_FRAME + NUMBER).unwrap_or(1);
    load(input, &dir.join(format!("snapshot-{index:020}")), dir);
}

/// As [`log`], for a backup. Returns whether it loaded.
pub fn backup(input: &[u8], dir: &Path) -> bool {
    let file = dir.join("backup");
    load(input, &file, &file)
}

/// Puts the input in place of each file of a sound member in turn. Returns how often that loaded.
pub fn member(input: &[u8], dir: &Path) -> usize {
    let sound = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1-group/a");
    let files = fs::read_dir(sound).expect("the fixture is there");
    let files = Vec::from_iter(files.map(|file| file.expect("the fixture can be listed")));
    let loads_in_place_of = |replaced: &&fs::DirEntry| {
        for file in &files {
            fs::copy(file.path(), dir.join(file.file_name())).expect("the directory takes a file");
        }
        load(input, &dir.join(replaced.file_name()), dir)
    };
    let replaceable = files.iter().filter(|file| file.file_name() != "lock");
    replaceable.filter(loads_in_place_of).count()
}

/// Effects, as a record, a snapshot or a leader gives them.
pub fn effects(input: &[u8]) {
    let mut table = Table::default();
    if table.replay(input).is_ok() {
        use_up(table);
    }
}

fn field(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Corrects the checksums, which a fuzzer cannot guess. One of zero stays wrong.
fn mend(mut frames: &mut [u8]) -> Option<()> {
    loop {
        let size = usize::try_from(field(frames, LENGTH)?)
            .ok()?
            .checked_add(CONTENTS)?;
        let (checksum, rest) = frames.split_off_mut(..size)?.split_at_mut(LENGTH);
        if checksum != [0; LENGTH] {
            checksum.copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
        }
    }
}

/// Writes `file`, and reads `source`, which is that file or its directory.
fn load(input: &[u8], file: &Path, source: &Path) -> bool {
    let mut bytes = input.to_vec();
    bytes.get_mut(FIRST_FRAME..).and_then(mend);
    fs::write(file, &bytes).expect("the directory takes a file");
    let loaded = Source::read(source).map(|source| use_up(source.image.table));
    assert_eq!(fs::read(file).ok(), Some(bytes), "loading changed a file");
    fs::remove_file(file).expect("the file is there");
    loaded.is_ok()
}

/// A table that has loaded can be copied, reported on, and run until all its leases have ended.
fn use_up(mut table: Table) {
    let (mut snapshot, mut copy) = (Vec::new(), Table::default());
    table.begin_capture();
    while !table.continue_capture(64, &mut snapshot) {}
    copy.replay(&snapshot).expect("a snapshot loads");
    assert_eq!(copy.holder_count(), table.holder_count());
    assert!(copy.used_memory() <= table.used_memory());
    for lease_micros in [0, 100_000, u64::MAX / 4] {
        let now = Now {
            lease_micros,
            ..Now::default()
        };
        for db in 0..DATABASES as Db {
            let mut keys = table.view(db, now, OriginId::UNKNOWN);
            let live = keys.scan(0).filter_map(|(_, entry)| entry);
            for name in Vec::from_iter(live.map(|entry| entry.key().to_vec())) {
                keys.report(&name, usize::MAX);
            }
        }
        table.expire(now, snapshot.len());
        assert!(table.next_deadline().unwrap_or(Time::NEVER) > now.time());
    }
}
