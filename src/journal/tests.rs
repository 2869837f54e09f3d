//! The log and the snapshot files, on a disk that fails.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::directory::numbered;
use super::*;
use crate::testing::fake_disk::{FakeDisk, Fault, Loss};

const SIZES: SegmentSizes = SegmentSizes {
    first: 128,
    largest: 512,
};

type Records = Vec<(Index, Vec<u8>)>;

fn scan(disk: &FakeDisk, after: Index) -> Result<(Scan, Records)> {
    let mut records = Vec::new();
    let scan = Scan::read(&disk.directory(), after, |index, record| {
        records.push((index, record.to_vec()));
        Ok(())
    })?;
    Ok((scan, records))
}

fn resume(scan: Scan) -> Result<(Log, Steps)> {
    let (background, steps) = Background::stepped();
    Ok((scan.resume(background, SIZES)?, steps))
}

fn open(disk: &FakeDisk) -> (Log, Steps) {
    resume(scan(disk, 0).unwrap().0).unwrap()
}

fn append(log: &mut Log, record: &[u8]) {
    log.stage(&[record]);
    log.write().unwrap();
}

/// Runs the sync thread's jobs, and reports any failure.
fn finish_syncs(log: &mut Log, steps: &Steps) -> Result<()> {
    while steps.syncs.step() {}
    log.sync_now()
}

/// Records of 50 bytes each on disk, over several segments.
fn synced_log(records: u8) -> FakeDisk {
    let disk = FakeDisk::new(0);
    let (mut log, steps) = open(&disk);
    for number in 1..=records {
        append(&mut log, &[number; 30]);
        steps.finish();
    }
    log.sync_now().unwrap();
    disk
}

fn read(log: &Log, range: std::ops::Range<Index>) -> Records {
    let mut records = Vec::new();
    let keep = |index, record: &[u8]| {
        records.push((index, record.to_vec()));
        true
    };
    log.read(range, keep).unwrap();
    records
}

fn damage_of<T>(result: Result<T>) -> (String, u64) {
    match result.err() {
        Some(StorageError::Damaged { path, offset, .. }) => {
            (path.file_name().unwrap().display().to_string(), offset)
        }
        other => panic!("expected damage, found {other:?}"),
    }
}

/// What the log should hold: all of `records` while it runs, and a prefix of them after a crash.
#[derive(Default)]
struct Expected {
    purged: Index,
    records: Records,
    /// The prefix reaches at least this far.
    synced: Index,
}

impl Expected {
    fn act(&mut self, log: &mut Log, steps: &Steps, random: &mut SmallRng) -> Result<()> {
        let last = log.last_index();
        match random.random_range(0..20) {
            0..8 => {
                for _ in 0..random.random_range(1..3) {
                    let size = if random.random_ratio(1, 20) { 3000 } else { 60 };
                    let record = vec![random.random(); random.random_range(0..size)];
                    self.records.push((log.stage(&[&record]), record));
                }
                log.write()?;
            }
            8..10 => log.request_sync(),
            10..12 => _ = steps.syncs.step(),
            12..15 => _ = steps.chores.step(),
            15 => {
                let kept = random.random_range(self.purged..=last);
                self.synced = self.synced.min(kept);
                log.truncate_after(kept)?;
                finish_syncs(log, steps)?;
                self.records.retain(|(index, _)| *index <= kept);
            }
            16 => {
                self.purged = random.random_range(self.purged..=last + 2);
                self.records.retain(|(index, _)| *index > self.purged);
                log.purge_through(self.purged)?;
                if self.purged > last {
                    finish_syncs(log, steps)?;
                }
            }
            _ => {
                let start = random.random_range(0..=last);
                let range = start..start + random.random_range(0..30);
                let mut expected = self.records.clone();
                expected.retain(|(index, _)| range.contains(index));
                assert_eq!(read(log, range), expected);
            }
        }
        self.synced = log.synced_index();
        Ok(())
    }
}

#[test]
fn a_crash_leaves_a_prefix_of_the_log_with_all_that_was_synced() {
    for seed in 0..400 {
        let (disk, random) = (FakeDisk::new(seed), &mut SmallRng::seed_from_u64(seed));
        let mut expected = Expected::default();
        for _ in 0..8 {
            let scanned = scan(&disk, expected.purged);
            let (scan, found) = scanned.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert!(expected.records.starts_with(&found), "seed {seed}");
            let last = expected.purged + found.len() as Index;
            assert!(last >= expected.synced, "seed {seed}");
            let fault = [Fault::Death, Fault::Error][random.random_range(0..2)];
            disk.plan(random.random_range(0..150), fault);
            if let Ok((mut log, steps)) = resume(scan) {
                assert_eq!(log.last_index(), last, "seed {seed}");
                (expected.records, expected.synced) = (found, last);
                while disk.struck().is_none() && expected.act(&mut log, &steps, random).is_ok() {}
            }
            if random.random() {
                disk.kill();
            } else {
                disk.cut_power(Loss::Share(random.random()));
            }
        }
    }
}

#[test]
fn any_changed_byte_of_a_synced_record_stops_the_start() {
    let (disk, name) = (synced_log(30), numbered("log", 2));
    for position in 16..16 + 3 * 50 {
        disk.tamper(&name, |file| file[position] ^= 0x10);
        let record_start = 16 + (position as u64 - 16) / 50 * 50;
        assert_eq!(damage_of(scan(&disk, 0)), (name.clone(), record_start));
        disk.tamper(&name, |file| file[position] ^= 0x10);
    }
    assert_eq!(scan(&disk, 0).unwrap().1.len(), 30);
}

#[test]
fn any_missing_segment_stops_the_start() {
    for number in 1..=4 {
        let disk = synced_log(20);
        disk.directory().remove(&numbered("log", number)).unwrap();
        let error = scan(&disk, 0).err().unwrap().to_string();
        assert!(error.contains("synced through record 20"), "{error}");
    }
}

#[test]
fn a_write_cut_short_is_told_from_a_hole() {
    let tail_after = |zeroed: std::ops::Range<usize>| {
        let disk = FakeDisk::new(0);
        let (mut log, _steps) = open(&disk);
        (0..2).for_each(|_| append(&mut log, &[7; 30]));
        disk.tamper(&numbered("log", 1), |file| file[zeroed].fill(0));
        let (scan, records) = scan(&disk, 0).unwrap();
        (scan.tail(), records.len())
    };
    assert_eq!(tail_after(66..116), (Tail::Blank, 1));
    for written in 67..116 {
        assert_eq!(tail_after(written..116), (Tail::CutShort, 1));
    }
    assert_eq!(tail_after(90..100), (Tail::Holes, 1));
    assert_eq!(tail_after(16..66), (Tail::Holes, 0));
}

#[test]
fn a_record_behind_a_hole_never_comes_back() {
    let disk = FakeDisk::new(0);
    let (mut log, _steps) = open(&disk);
    (1..=2).for_each(|number| append(&mut log, &[number; 30]));
    disk.tamper(&numbered("log", 1), |file| file[16..66].fill(0));

    let (mut log, _steps) = open(&disk);
    append(&mut log, &[3; 30]);
    assert_eq!(scan(&disk, 0).unwrap().1, [(1, vec![3; 30])]);
}

/// A deposed leader loads its table again while the sync thread erases what it wrote last.
#[test]
fn kept_records_can_be_read_while_later_ones_are_erased() {
    let (mut log, steps) = open(&FakeDisk::new(0));
    (0..400).for_each(|_| append(&mut log, &[7; 100]));
    log.truncate_after(100).unwrap();
    let mut last = 0;
    let erase_meanwhile = |index, _: &[u8]| {
        while steps.syncs.step() {}
        last = index;
        true
    };
    log.read(1..400, erase_meanwhile).unwrap();
    assert_eq!(last, 100);
}

#[test]
fn nothing_counts_as_synced_after_a_failed_sync() {
    let disk = FakeDisk::new(0);
    let (mut log, _steps) = open(&disk);
    append(&mut log, b"lost");
    disk.plan(0, Fault::Error);
    assert!(log.sync_now().is_err());
    assert!(log.sync_now().is_err());
    assert_eq!(log.synced_index(), 0);
}

#[test]
fn a_snapshot_reads_back_and_any_cut_or_changed_byte_is_found() {
    let disk = FakeDisk::new(0);
    let dir = disk.directory();
    let load = || {
        let mut reader = SnapshotReader::newest(&dir)?.unwrap();
        let mut contents = reader.metadata.clone();
        while let Some(chunk) = reader.next_chunk()? {
            contents.extend(chunk);
        }
        Ok::<_, StorageError>(contents)
    };
    for index in [5, 9] {
        let mut writer = SnapshotWriter::create(&dir, index, b"meta").unwrap();
        for chunk in ["one", "", "two"] {
            writer.append(chunk.as_bytes()).unwrap();
        }
        writer.finish().unwrap();
    }
    let name = numbered("snapshot", 9);
    assert_eq!(dir.names().unwrap(), [name.as_str()]);
    assert_eq!(load().unwrap(), b"metaonetwo");

    let whole = disk.contents()[&name].clone();
    for position in 0..whole.len() {
        disk.tamper(&name, |file| *file = whole[..position].to_vec());
        assert_eq!(damage_of(load()).0, name);
        disk.tamper(&name, |file| {
            file.clone_from(&whole);
            file[position] ^= 1;
        });
        assert!(load().is_err(), "byte {position}");
    }
}

#[test]
fn a_small_file_is_old_or_new_after_a_crash() {
    for seed in 0..70 {
        let disk = FakeDisk::new(seed);
        disk.directory().replace("vote", b"old").unwrap();
        disk.plan(seed % 7, Fault::Death);
        let replaced = disk.directory().replace("vote", &[b'n'; 90]);
        disk.cut_power(Loss::Share(0.5));
        let found = disk.directory().read("vote").unwrap().unwrap();
        assert!(found == [b'n'; 90] || (replaced.is_err() && found == b"old"));
    }
}

#[test]
fn the_last_possible_index_is_damage_and_no_overflow() {
    let disk = FakeDisk::new(0);
    let (dir, name) = (disk.directory(), numbered("snapshot", Index::MAX));
    dir.store(&name, Index::MAX, b"header").unwrap();
    let is_damage = |error| matches!(error, Some(StorageError::Damaged { .. }));
    assert!(is_damage(SnapshotReader::newest(&dir).err()));
    assert!(is_damage(scan(&disk, Index::MAX).err()));
}
