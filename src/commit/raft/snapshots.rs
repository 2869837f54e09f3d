//! Snapshots of committed state: when to take one, and taking it a slice per turn.

use std::sync::{Arc, Mutex};

use openraft::LogIdOptionExt;
use openraft::type_config::alias::SnapshotOf;

use super::format::{SnapshotHeading, decode_heading, encode};
use super::hard_state::MetaStore;
use super::types::{Applied, SnapshotMeta, Types};
use crate::journal::{
    Background, Directory, SegmentSizes, SnapshotReader, SnapshotWriter, StorageError,
};
use crate::table::{Table, raised_version};

const CHUNK_BYTES: usize = 64 * 1024;
/// Chunks that may wait for the disk before the engine stops making more.
const QUEUED_CHUNKS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub segments: SegmentSizes,
    /// By how much the log may outgrow the live data before a snapshot replaces it.
    pub log_slack: usize,
    /// The end of the log that stays in memory, and outlasts a snapshot.
    pub recent_bytes: usize,
}

impl Tuning {
    pub(crate) const DEFAULT: Self = Self {
        segments: SegmentSizes::DEFAULT,
        log_slack: 8 << 20,
        recent_bytes: 4 << 20,
    };
}

pub(crate) type Snapshot = SnapshotOf<Types, SnapshotData>;

pub(crate) struct SnapshotData {
    pub applied: Applied,
    pub chunks: Chunks,
}

pub(crate) enum Chunks {
    Stored(SnapshotReader),
    InMemory(std::vec::IntoIter<Vec<u8>>),
}

impl Chunks {
    pub(crate) fn next(&mut self) -> Result<Option<Vec<u8>>, StorageError> {
        match self {
            Self::Stored(file) => Ok(file.next_chunk()?.map(<[u8]>::to_vec)),
            Self::InMemory(chunks) => Ok(chunks.next()),
        }
    }
}

fn create_file(dir: &Directory, applied: &Applied) -> Result<SnapshotWriter, StorageError> {
    let heading = encode(&SnapshotHeading::from(applied));
    SnapshotWriter::create(dir, applied.last.next_index(), &heading)
}

impl SnapshotData {
    pub(super) fn newest(dir: &Directory) -> Result<Option<Self>, StorageError> {
        // A chore may replace the file between the listing and the opening.
        let newest = SnapshotReader::newest(dir).or_else(|_| SnapshotReader::newest(dir));
        let Some(file) = newest? else {
            return Ok(None);
        };
        let applied = decode_heading(&file.metadata).map_err(|error| file.damaged(error))?;
        let chunks = Chunks::Stored(file);
        Ok(Some(Self { applied, chunks }))
    }

    /// Copies a whole table at once.
    pub(super) fn capture(applied: Applied, table: &mut Table) -> Self {
        let (mut chunks, mut is_complete) = (Vec::new(), false);
        table.begin_capture();
        while !is_complete {
            is_complete = table.continue_capture(CHUNK_BYTES, chunks.push_mut(Vec::new()));
        }
        let chunks = Chunks::InMemory(chunks.into_iter());
        Self { applied, chunks }
    }

    /// Returns once it is synced, in a directory whose format fits it.
    pub(super) async fn store(mut self, meta: &MetaStore) -> Result<(), StorageError> {
        let first = self.chunks.next()?.unwrap_or_default();
        let version = raised_version(&first).unwrap_or_default();
        meta.raise_format(version).await?;
        let dir = meta.dir.clone();
        let write = move || {
            let mut writer = create_file(&dir, &self.applied)?;
            writer.append(&first)?;
            while let Some(chunk) = self.chunks.next()? {
                writer.append(&chunk)?;
            }
            writer.finish().map(drop)
        };
        meta.background.run_chore(write).await
    }

    pub(super) fn into_snapshot(self) -> Snapshot {
        let meta = SnapshotMeta {
            last_log_id: self.applied.last,
            last_membership: self.applied.membership.clone(),
        };
        Snapshot {
            meta,
            snapshot: self,
        }
    }
}

/// Each queued chore holds a clone.
type SharedWriter = Arc<Mutex<Option<SnapshotWriter>>>;

enum Stage {
    Idle,
    /// The capture has begun on effects that are not committed yet, so none of it may be written.
    Uncommitted,
    Capturing(SharedWriter),
    Publishing(SharedWriter),
}

pub(super) struct Snapshots {
    dir: Directory,
    background: Background,
    log_slack: usize,
    stage: Stage,
    pub requested: bool,
    /// What the log has grown by since the latest was begun.
    pub log_bytes: usize,
    /// The table's size at that time.
    pub memory: usize,
    pub completed: u64,
}

impl Snapshots {
    pub(super) fn new(dir: &Directory, background: &Background, tuning: Tuning) -> Self {
        Self {
            dir: dir.clone(),
            background: background.clone(),
            log_slack: tuning.log_slack,
            stage: Stage::Idle,
            requested: false,
            log_bytes: 0,
            memory: 0,
            completed: 0,
        }
    }

    pub(super) fn in_progress(&self) -> bool {
        self.requested || !matches!(self.stage, Stage::Idle)
    }

    /// When the log has outgrown the live data, or most of what the last one holds is gone.
    pub(super) fn is_due(&self, table: &Table) -> bool {
        let memory = table.used_memory();
        let has_shrunk = self.memory > self.log_slack && memory < self.memory / 4;
        matches!(self.stage, Stage::Idle)
            && (self.requested || has_shrunk || self.log_bytes > self.log_slack + memory)
    }

    /// Whether there is work for the next turn that waits for no other thread.
    pub(super) fn wants_turn(&self) -> bool {
        matches!(&self.stage, Stage::Capturing(writer) if Arc::strong_count(writer) <= QUEUED_CHUNKS)
    }

    pub(super) fn begin(&mut self, table: &mut Table) {
        table.begin_capture();
        (self.requested, self.log_bytes, self.memory) = (false, 0, table.used_memory());
        self.stage = Stage::Uncommitted;
    }

    /// The table as [`Self::begin`] found it is the committed state at `applied`.
    pub(super) fn confirm(&mut self, applied: &Applied) {
        if let Stage::Uncommitted = self.stage {
            let (writer, dir, applied) = (Arc::default(), self.dir.clone(), applied.clone());
            self.queue(&writer, move |writer| {
                *writer = Some(create_file(&dir, &applied)?);
                Ok(())
            });
            self.stage = Stage::Capturing(writer);
        }
    }

    pub(super) fn abandon(&mut self, table: &mut Table) {
        if let Stage::Uncommitted | Stage::Capturing(_) = self.stage {
            table.abandon_capture();
            if let Stage::Capturing(writer) = &self.stage {
                self.queue(writer, |writer| {
                    writer.take().expect("it was created").discard()
                });
            }
            (self.stage, self.requested) = (Stage::Idle, true);
        }
    }

    /// Does one turn's share.
    pub(super) fn advance(&mut self, table: &mut Table) {
        if self.wants_turn()
            && let Stage::Capturing(writer) = &self.stage
        {
            let mut chunk = Vec::new();
            let is_complete = table.continue_capture(CHUNK_BYTES, &mut chunk);
            self.queue(writer, move |writer| {
                writer.as_mut().expect("it was created").append(&chunk)?;
                let finished = writer.take_if(|_| is_complete);
                finished.map_or(Ok(()), |writer| writer.finish().map(drop))
            });
            if is_complete {
                self.stage = Stage::Publishing(writer.clone());
            }
        }
    }

    /// Whether a snapshot has been stored since the last call.
    pub(super) fn take_completion(&mut self) -> bool {
        let is_done =
            matches!(&self.stage, Stage::Publishing(writer) if Arc::strong_count(writer) == 1);
        if is_done {
            (self.stage, self.completed) = (Stage::Idle, self.completed + 1);
        }
        is_done
    }

    fn queue(
        &self,
        writer: &SharedWriter,
        work: impl FnOnce(&mut Option<SnapshotWriter>) -> Result<(), StorageError> + Send + 'static,
    ) {
        let writer = writer.clone();
        let job = move || work(&mut writer.lock().expect("only chores lock it"));
        self.background.chore(job);
    }
}
