//! The storage against openraft's own suite, and the peer handshake.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use openraft::entry::RaftEntry;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::task::{LocalSet, spawn_local};

use super::handshake::{Side, greet};
use super::log::RaftLog;
use super::machine::Machine;
use super::papers::Papers;
use super::replica::Replica;
use super::simulation::TINY;
use super::snapshots::{Progress, Snapshots};
use super::transport::Channel;
use super::types::{Entry, LeaderId, LogId, Types};
use super::wire::{self, Wire};
use crate::clock::ManualClock;
use crate::engine;
use crate::journal::Background;
use crate::table::Table;
use crate::testing::fake_disk::{FakeDisk, Fault};

struct OnFakeDisk;

impl StoreBuilder<Types, RaftLog, Machine, FakeDisk> for OnFakeDisk {
    async fn build(&self) -> Result<(FakeDisk, RaftLog, Machine), openraft::StorageError<Types>> {
        let disk = FakeDisk::new(0);
        let (dir, clock) = (disk.directory().for_member(), Arc::new(ManualClock::new()));
        let (background, steps) = Background::stepped();
        let papers = Rc::new(Papers::open(&dir, "a", 0).unwrap());
        let log = RaftLog::open(&dir, papers, background.clone(), clock.clone(), TINY).unwrap();
        let syncing = log.clone();
        spawn_local(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(50)).await;
                steps.finish();
                syncing.report_synced();
            }
        });
        let replica = Replica::new(
            log.clone(),
            dir,
            background,
            clock,
            engine::channel().0,
            TINY,
        );
        Ok((disk, log, Machine::open(Rc::new(replica)).await.unwrap()))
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
    let mut snapshots = Snapshots::new(&dir, &background, TINY);
    snapshots.begin(&mut table);
    snapshots.confirm(&Progress::default());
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

/// Each end has a secret, a side, and what its TLS session exported.
async fn connect(ends: [(&str, Side, &str); 2]) -> (Wire, Wire) {
    let (near, far) = duplex(1 << 16);
    let end = |stream, (secret, side, binding): (_, _, &str)| {
        let binding = binding.into();
        greet(
            Channel {
                binding,
                ..Channel::plain(stream)
            },
            secret,
            side,
        )
    };
    tokio::try_join!(end(near, ends[0]), end(far, ends[1])).unwrap()
}

const DIALLER: (&str, Side, &str) = ("secret", Side::Dialler, "session");
const ACCEPTOR: (&str, Side, &str) = ("secret", Side::Acceptor, "session");

#[tokio::test]
async fn frames_pass_only_between_ends_that_share_the_secret_and_the_session() {
    let cases = [
        (ACCEPTOR, true),
        (("another", Side::Acceptor, "session"), false),
        (("secret", Side::Acceptor, "another"), false),
        (DIALLER, false),
    ];
    for (other, passes) in cases {
        let (mut near, mut far) = connect([DIALLER, other]).await;
        wire::send(&mut near, &7).await.unwrap();
        wire::send(&mut far, &8).await.unwrap();
        assert_eq!(wire::receive(&mut far).await.ok(), passes.then_some(7));
        assert_eq!(wire::receive(&mut near).await.ok(), passes.then_some(8));
    }
}

#[tokio::test]
async fn a_frame_is_good_once_and_on_one_connection() {
    let (mut near, mut far) = connect([DIALLER, ACCEPTOR]).await;
    wire::send(&mut near, &7).await.unwrap();
    let mut frame = Vec::new();
    far.get_mut().read_buf(&mut frame).await.unwrap();
    near.get_mut().write_all(&frame.repeat(2)).await.unwrap();
    assert_eq!(wire::receive(&mut far).await.ok(), Some(7));
    assert!(wire::receive::<i32>(&mut far).await.is_err());

    let (mut near, mut far) = connect([DIALLER, ACCEPTOR]).await;
    near.get_mut().write_all(&frame).await.unwrap();
    assert!(wire::receive::<i32>(&mut far).await.is_err());
}

#[tokio::test]
async fn an_oversized_frame_is_refused_by_its_length() {
    for (has_proved, length) in [(false, 1 << 20), (true, u32::MAX)] {
        let (mut near, mut far) = connect([DIALLER, ACCEPTOR]).await;
        if has_proved {
            wire::send(&mut near, &7).await.unwrap();
            wire::receive::<i32>(&mut far).await.unwrap();
        }
        near.get_mut().write_u32(length).await.unwrap();
        let error = wire::receive::<i32>(&mut far).await.unwrap_err();
        assert!(error.to_string().contains("too big"), "{error}");
    }
}

#[tokio::test]
async fn another_protocol_version_is_named() {
    let (near, mut far) = duplex(1024);
    far.write_all(&[b"leasehold-peer\0\x09".as_slice(), &[0; 32]].concat())
        .await
        .unwrap();
    let error = greet(Channel::plain(near), "secret", Side::Dialler)
        .await
        .err()
        .unwrap();
    assert!(error.to_string().contains("version 9"), "{error}");
}
