//! The storage against openraft's own suite, and against the first release's files.

use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;
use tokio::task::{LocalSet, spawn_local};

use super::format::{self, HardState, SnapshotHeader, decode_entry, decode_header, encode};
use super::hard_state::MetaStore;
use super::log_store::LogStore;
use super::replica::Replica;
use super::state_machine::StateMachine;
use super::types::{Entry, LeaderId, LogId, Types, Vote};
use crate::clock::{ManualClock, Time};
use crate::commit::snapshotter::Snapshotter;
use crate::commit::startup::Storage;
use crate::engine;
use crate::journal::{Background, Directory, Scan, SnapshotReader};
use crate::table::Table;
use crate::testing::fake_disk::{FakeDisk, Fault};
use crate::testing::group::TINY;
use crate::version::Version;

struct OnFakeDisk;

impl StoreBuilder<Types, LogStore, StateMachine, FakeDisk> for OnFakeDisk {
    async fn build(
        &self,
    ) -> Result<(FakeDisk, LogStore, StateMachine), openraft::StorageError<Types>> {
        let disk = FakeDisk::new(0);
        let (dir, clock) = (disk.directory().for_member(), Arc::new(ManualClock::new()));
        let (background, steps) = Background::stepped();
        let storage = Storage { dir, background };
        let snapshots = Snapshotter::new(storage.clone(), TINY.snapshots);
        let meta = Rc::new(MetaStore::open(storage, "a", 0).unwrap());
        let log = LogStore::open(meta.clone(), clock.clone(), TINY).unwrap();
        let syncing = log.clone();
        spawn_local(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(50)).await;
                steps.finish();
                syncing.report_synced();
            }
        });
        let replica = Rc::new(Replica::new(
            snapshots,
            clock,
            engine::channel(crate::budget::Budget::new(usize::MAX)).0,
        ));
        let machine = StateMachine::open(replica, meta, log.clone());
        Ok((disk, log, machine.await.unwrap()))
    }
}

#[tokio::test(start_paused = true)]
async fn openrafts_storage_suite_passes() {
    LocalSet::new()
        .run_until(Suite::test_all(OnFakeDisk))
        .await
        .unwrap();
}

#[test]
fn an_abandoned_snapshot_leaves_no_file() {
    let (dir, mut table) = (FakeDisk::new(0).directory().for_member(), Table::default());
    let (background, steps) = Background::stepped();
    let storage = Storage {
        dir: dir.clone(),
        background,
    };
    let mut snapshots = Snapshotter::new(storage, TINY.snapshots);
    snapshots.begin(&mut table, Time(0));
    snapshots.confirm(0, b"header".into());
    steps.finish();
    assert_eq!(dir.names().unwrap().len(), 1);
    snapshots.abandon(&mut table);
    steps.finish();
    assert_eq!(dir.names().unwrap(), Vec::<String>::new());
}

#[tokio::test(start_paused = true)]
async fn a_failed_append_does_not_shift_the_entries_before_it() {
    let tasks = LocalSet::new();
    let (disk, mut log, _) = tasks.run_until(OnFakeDisk.build()).await.unwrap();
    let leader = LeaderId {
        term: 1,
        node_id: 1,
    };
    let blank = |index| Entry::new_blank(LogId::new(leader, index));
    log.append([blank(0), blank(1)], IOFlushed::noop())
        .await
        .unwrap();
    disk.plan(0, Fault::Error);
    log.append([blank(2)], IOFlushed::noop()).await.unwrap_err();
    let entries = log.entries(1..3, usize::MAX).unwrap();
    assert_eq!(
        Vec::from_iter(entries.iter().map(|entry| entry.log_id.index)),
        [1]
    );
}

/// A member's directory of the first release, without the files whose names hold any of `lost`.
fn copy_of_fixture(member: &str, lost: &[&str]) -> (TempDir, Directory) {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1-group");
    let copy = TempDir::new().unwrap();
    for file in fs::read_dir(fixtures.join(member))
        .unwrap()
        .map(Result::unwrap)
    {
        let name = file.file_name().into_string().unwrap();
        if !lost.iter().any(|kind| name.contains(kind)) {
            fs::copy(file.path(), copy.path().join(name)).unwrap();
        }
    }
    let dir = Directory::lock(copy.path()).unwrap().for_member();
    (copy, dir)
}

fn open_log(dir: &Directory, member: &str) -> anyhow::Result<LogStore> {
    let (dir, background) = (dir.clone(), Background::stepped().0);
    let meta = Rc::new(MetaStore::open(Storage { dir, background }, member, 0)?);
    Ok(LogStore::open(meta, Arc::new(ManualClock::new()), TINY)?)
}

#[test]
fn a_directory_of_the_first_release_that_has_lost_files_is_refused() {
    let cases: [&[&str]; 5] = [
        &["synced"],
        &["log"],
        &["synced", "log"],
        &["snapshot"],
        &["state"],
    ];
    for lost in cases {
        let (_copy, dir) = copy_of_fixture("a", lost);
        let refusal = open_log(&dir, "a").err().unwrap().to_string();
        assert!(refusal.contains("`leasehold cluster add`"), "{refusal}");
    }
}

/// The first release made `member-synced` only with its first entry.
#[test]
fn a_member_that_voted_before_it_had_any_entry_needs_no_watermark() {
    let disk = FakeDisk::new(0);
    let dir = disk.directory().for_member();
    open_log(&dir, "a").unwrap();
    let state = HardState {
        name: "a".into(),
        group: Some(1),
        vote: Some(Vote::new(1, 1).into()),
        ..HardState::default()
    };
    dir.replace("state", &encode(&state)).unwrap();
    disk.lose("member-synced");
    open_log(&dir, "a").unwrap();
    assert!(dir.contains("synced").unwrap());
}

#[test]
fn the_first_releases_files_decode_and_encode_to_the_same_bytes() {
    for name in ["a", "b", "c"] {
        let (_copy, dir) = copy_of_fixture(name, &[]);

        let bytes = dir.read("state").unwrap().unwrap();
        let state: HardState = postcard::from_bytes(&bytes).unwrap();
        assert_eq!((state.name.as_str(), encode(&state)), (name, bytes));

        let metadata = SnapshotReader::newest(&dir).unwrap().unwrap().metadata;
        let applied = decode_header(&metadata).unwrap();
        assert_eq!(applied.membership.voter_ids().count(), 3);
        assert_eq!(encode(&SnapshotHeader::from(&applied)), metadata);

        let mut last = None;
        let scan = Scan::read(&dir, state.log_base, |index, record| {
            let entry = decode_entry(record)?;
            assert_eq!(entry.log_id.index + 1, index);
            assert_eq!(encode(&format::Entry::from(&entry)), record);
            last = Some(entry.log_id);
            Ok(())
        });
        assert!(scan.is_ok() && last > applied.last);

        let log = open_log(&dir, name).unwrap();
        assert_eq!((log.last_id(), dir.format()), (last, Version::FIRST));
    }
}
