//! When to take a snapshot, and taking it a slice per turn while chores write it.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};

use super::startup::Storage;
use crate::clock::Time;
use crate::journal::{Index, SnapshotWriter, StorageError};
use crate::status::StorageStatus;
use crate::table::Table;

/// Chunks that may wait for the disk before the engine stops making more.
const QUEUED_CHUNKS: usize = 8;
const SLICES_PER_CHUNK: usize = 8;
/// Under heavy traffic the log may grow this many times further, if that spaces snapshots out.
const HURRIED_FACTOR: u64 = 16;

#[derive(Clone, Copy)]
pub(crate) struct Pacing {
    /// By how much the log may outgrow the live data before a snapshot replaces it.
    pub log_slack: u64,
    /// The bytes of a snapshot that one turn makes.
    pub slice: usize,
    /// The time that is wanted from one snapshot to the next.
    pub spacing_millis: u64,
}

pub(super) struct Snapshotter {
    storage: Storage,
    pacing: Pacing,
    requested: bool,
    stage: Stage,
    /// What the log has grown by since the latest was begun.
    log_bytes: u64,
    began: Time,
    /// The table's size when the latest was begun.
    memory: u64,
    /// The size of the latest that is complete.
    pub bytes: u64,
    completed: u64,
}

enum Stage {
    Idle,
    /// The capture has begun on effects that may yet be dropped, so none of it may be written.
    Unconfirmed,
    Capturing(Draft, Vec<u8>),
    /// It must not replace records that a power cut could still take from the log.
    AwaitingLogSync(Draft),
    /// The chore sends the file's size.
    Publishing(Index, Receiver<u64>),
}

struct Draft {
    index: Index,
    /// Each queued chore holds a clone.
    writer: Arc<Mutex<Option<SnapshotWriter>>>,
}

impl Snapshotter {
    pub(super) fn new(storage: Storage, pacing: Pacing) -> Self {
        Self {
            storage,
            pacing,
            requested: false,
            stage: Stage::Idle,
            log_bytes: 0,
            began: Time(0),
            memory: 0,
            bytes: 0,
            completed: 0,
        }
    }

    /// The table has been loaded from a snapshot and a log of these sizes.
    pub(super) fn loaded(&mut self, table: &Table, bytes: u64, log_bytes: u64, now: Time) {
        (self.bytes, self.log_bytes, self.began) = (bytes, log_bytes, now);
        self.memory = bytes.max(table.used_memory() as u64);
    }

    pub(super) fn request(&mut self) {
        self.requested = true;
    }

    /// Whether one has been asked for, and can begin.
    pub(super) fn is_requested(&self) -> bool {
        self.requested && matches!(self.stage, Stage::Idle)
    }

    /// Whether the next turn can capture more without waiting for another thread.
    pub(super) fn wants_turn(&self) -> bool {
        matches!(&self.stage, Stage::Capturing(draft, _) if draft.has_room())
    }

    pub(super) fn status(&self, log_bytes: u64) -> StorageStatus {
        StorageStatus {
            is_taking_snapshot: self.requested || !matches!(self.stage, Stage::Idle),
            snapshots_taken: self.completed,
            log_bytes,
        }
    }

    pub(super) fn log_grew(&mut self, bytes: u64) {
        self.log_bytes += bytes;
    }

    /// A snapshot costs what the live data takes, so one is due when the log has outgrown that, or
    /// when most of what the last one holds is gone.
    pub(super) fn is_due(&self, table: &Table, now: Time) -> bool {
        // A backup may have the table's one capture.
        if !matches!(self.stage, Stage::Idle) || table.is_capturing() {
            return false;
        }
        let mut slack = self.pacing.log_slack;
        if now.since(self.began) < self.pacing.spacing_millis {
            slack *= HURRIED_FACTOR;
        }
        if self.requested || self.log_bytes + self.bytes <= slack {
            return self.requested;
        }
        let memory = table.used_memory() as u64;
        self.log_bytes > slack + memory.max(self.bytes) || memory < self.memory / 4
    }

    /// The table's batch must be empty. Nothing is written until [`Self::confirm`].
    pub(super) fn begin(&mut self, table: &mut Table, now: Time) {
        table.begin_capture();
        (self.requested, self.log_bytes) = (false, 0);
        (self.began, self.memory) = (now, table.used_memory() as u64);
        self.stage = Stage::Unconfirmed;
    }

    pub(super) fn is_unconfirmed(&self) -> bool {
        matches!(self.stage, Stage::Unconfirmed)
    }

    /// The table as [`Self::begin`] found it is what the log gives up to record `index`.
    pub(super) fn confirm(&mut self, index: Index, metadata: Vec<u8>) {
        let (dir, writer) = (self.storage.dir.clone(), Arc::default());
        let draft = Draft { index, writer };
        self.queue(&draft, move |writer| {
            *writer = Some(SnapshotWriter::create(&dir, index, &metadata)?);
            Ok(())
        });
        self.stage = Stage::Capturing(draft, Vec::new());
    }

    /// Drops a capture that is under way, and asks for another.
    pub(super) fn abandon(&mut self, table: &mut Table) {
        match &self.stage {
            Stage::Unconfirmed => {}
            Stage::Capturing(draft, _) => self.queue(draft, |writer| {
                writer.take().expect("it was created").discard()
            }),
            _ => return,
        }
        table.abandon_capture();
        (self.stage, self.requested) = (Stage::Idle, true);
    }

    /// Does one turn's share. After a large batch that is more, so that it keeps up with the log.
    /// No power cut can take records up to `synced`.
    pub(super) fn advance(&mut self, table: &mut Table, batch_bytes: usize, synced: Index) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Capturing(draft, chunk) if draft.has_room() => {
                self.capture(table, batch_bytes, draft, chunk)
            }
            other => other,
        };
        if let Stage::AwaitingLogSync(draft) = &self.stage
            && synced >= draft.index
        {
            let (sender, size) = mpsc::channel();
            self.queue(draft, move |writer| {
                let size = writer.take().expect("it was created").finish()?;
                // Nobody listens if the server is stopping.
                let _ = sender.send(size);
                Ok(())
            });
            self.stage = Stage::Publishing(draft.index, size);
        }
    }

    fn capture(
        &self,
        table: &mut Table,
        batch_bytes: usize,
        draft: Draft,
        mut chunk: Vec<u8>,
    ) -> Stage {
        let slice = self.pacing.slice;
        let is_complete = table.continue_capture(batch_bytes.clamp(slice, 4 * slice), &mut chunk);
        if is_complete || chunk.len() >= SLICES_PER_CHUNK * slice {
            let chunk = std::mem::take(&mut chunk);
            self.queue(&draft, move |writer| {
                writer.as_mut().expect("it was created").append(&chunk)
            });
        }
        match is_complete {
            true => Stage::AwaitingLogSync(draft),
            false => Stage::Capturing(draft, chunk),
        }
    }

    /// The index of a snapshot that has been stored since the last call.
    pub(super) fn take_completed(&mut self) -> Option<Index> {
        let Stage::Publishing(index, size) = &self.stage else {
            return None;
        };
        let (index, size) = (*index, size.try_recv().ok()?);
        (self.stage, self.bytes) = (Stage::Idle, size);
        self.completed += 1;
        Some(index)
    }

    fn queue(
        &self,
        draft: &Draft,
        work: impl FnOnce(&mut Option<SnapshotWriter>) -> Result<(), StorageError> + Send + 'static,
    ) {
        let writer = draft.writer.clone();
        let job = move || work(&mut writer.lock().expect("only chores lock it"));
        self.storage.background.chore(job);
    }
}

impl Draft {
    fn has_room(&self) -> bool {
        Arc::strong_count(&self.writer) <= QUEUED_CHUNKS
    }
}
