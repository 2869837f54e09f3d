//! When to take a snapshot, and taking it a slice per turn while chores write it.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};

use super::Tuning;
use super::recovery::Stored;
use crate::clock::Time;
use crate::journal::{Background, Directory, Index, Log, SnapshotWriter, StorageError};
use crate::table::Table;

/// Chunks that may wait for the disk before the engine stops making more.
const QUEUED_CHUNKS: usize = 8;
const SLICES_PER_CHUNK: usize = 8;
/// Under heavy traffic the log may grow this many times further, if that spaces snapshots out.
const HURRIED_FACTOR: u64 = 16;
const SPACING_MILLIS: u64 = 1000;

pub(super) struct Snapshots {
    dir: Directory,
    background: Background,
    tuning: Tuning,
    requested: bool,
    under_way: Option<Taking>,
    /// What the log has grown by since the latest was begun.
    log_bytes: u64,
    began: Time,
    /// The table's size when the latest was begun.
    memory: u64,
    /// The size of the latest that is complete.
    pub bytes: u64,
    pub completed: u64,
}

struct Taking {
    index: Index,
    /// Each queued chore holds a clone.
    writer: Arc<Mutex<Option<SnapshotWriter>>>,
    stage: Stage,
}

enum Stage {
    Capturing(Vec<u8>),
    /// It must not replace records that a power cut could still take from the log.
    AwaitingLogSync,
    /// The chore sends the file's size.
    Publishing(Receiver<u64>),
}

impl Snapshots {
    pub(super) fn new(
        dir: &Directory,
        background: &Background,
        tuning: Tuning,
        stored: &Stored,
        table: &Table,
    ) -> Self {
        Self {
            dir: dir.clone(),
            background: background.clone(),
            tuning,
            requested: false,
            under_way: None,
            log_bytes: stored.log_bytes,
            began: stored.stamp,
            memory: stored.snapshot_bytes.max(table.used_memory() as u64),
            bytes: stored.snapshot_bytes,
            completed: 0,
        }
    }

    pub(super) fn request(&mut self) {
        self.requested = true;
    }

    pub(super) fn in_progress(&self) -> bool {
        self.requested || self.under_way.is_some()
    }

    /// Whether there is work for the next turn that waits for no other thread.
    pub(super) fn wants_turn(&self) -> bool {
        let can_capture =
            |taking: &Taking| matches!(taking.stage, Stage::Capturing(_)) && taking.has_room();
        self.under_way.as_ref().map_or(self.requested, can_capture)
    }

    pub(super) fn log_grew(&mut self, bytes: u64) {
        self.log_bytes += bytes;
    }

    /// A snapshot costs what the live data takes, so one is due when the log has outgrown that, or
    /// when most of what the last one holds is gone.
    pub(super) fn is_due(&self, table: &Table, now: Time) -> bool {
        if self.under_way.is_some() {
            return false;
        }
        let mut slack = self.tuning.log_slack;
        if now.since(self.began) < SPACING_MILLIS {
            slack *= HURRIED_FACTOR;
        }
        if self.requested || self.log_bytes + self.bytes <= slack {
            return self.requested;
        }
        let memory = table.used_memory() as u64;
        self.log_bytes > slack + memory.max(self.bytes) || memory < self.memory / 4
    }

    /// The table must be as the log leaves it.
    pub(super) fn begin(&mut self, table: &mut Table, index: Index, metadata: Vec<u8>, now: Time) {
        table.begin_capture();
        (self.requested, self.log_bytes) = (false, 0);
        (self.began, self.memory) = (now, table.used_memory() as u64);
        let taking = Taking {
            index,
            writer: Arc::default(),
            stage: Stage::Capturing(Vec::new()),
        };
        let dir = self.dir.clone();
        taking.queue(&self.background, move |writer| {
            *writer = Some(SnapshotWriter::create(&dir, index, &metadata)?);
            Ok(())
        });
        self.under_way = Some(taking);
    }

    /// Does one turn's share. After a large batch that is more, so that it keeps up with the log.
    pub(super) fn advance(
        &mut self,
        table: &mut Table,
        log: &mut Log,
        batch_bytes: usize,
    ) -> Result<(), StorageError> {
        let Some(taking) = &mut self.under_way else {
            return Ok(());
        };
        if taking.has_room()
            && let Stage::Capturing(chunk) = &mut taking.stage
        {
            let slice = self.tuning.snapshot_slice;
            let is_complete = table.continue_capture(batch_bytes.clamp(slice, 4 * slice), chunk);
            if is_complete || chunk.len() >= SLICES_PER_CHUNK * slice {
                let chunk = std::mem::take(chunk);
                taking.queue(&self.background, move |writer| {
                    writer.as_mut().expect("it was created").append(&chunk)
                });
            }
            if is_complete {
                taking.stage = Stage::AwaitingLogSync;
            }
        }
        if matches!(taking.stage, Stage::AwaitingLogSync) && log.synced_index() >= taking.index {
            let (sender, size) = mpsc::channel();
            taking.queue(&self.background, move |writer| {
                let size = writer.take().expect("it was created").finish()?;
                // Nobody listens if the server is stopping.
                let _ = sender.send(size);
                Ok(())
            });
            taking.stage = Stage::Publishing(size);
        }
        if let Stage::Publishing(size) = &taking.stage
            && let Ok(size) = size.try_recv()
        {
            log.purge_through(taking.index)?;
            (self.under_way, self.bytes) = (None, size);
            self.completed += 1;
        }
        Ok(())
    }
}

impl Taking {
    fn has_room(&self) -> bool {
        Arc::strong_count(&self.writer) <= QUEUED_CHUNKS
    }

    fn queue(
        &self,
        background: &Background,
        work: impl FnOnce(&mut Option<SnapshotWriter>) -> Result<(), StorageError> + Send + 'static,
    ) {
        let writer = self.writer.clone();
        background.chore(move || work(&mut writer.lock().expect("only chores lock it")));
    }
}
