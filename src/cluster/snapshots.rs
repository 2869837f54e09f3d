//! Snapshots of committed state: when to take one, and taking it a slice per turn.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::types::{LogId, Membership, SnapshotMeta, encode};
use crate::clock::Time;
use crate::journal::{
    Background, Directory, SegmentSizes, SnapshotReader, SnapshotWriter, StorageError,
};
use crate::table::Table;

const CHUNK_BYTES: usize = 64 * 1024;
/// Chunks that may wait for the disk before the engine stops making more.
const QUEUED_CHUNKS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub(super) segments: SegmentSizes,
    /// By how much the log may outgrow the live data before a snapshot replaces it.
    pub(super) log_slack: usize,
    /// The end of the log that stays in memory, and outlasts a snapshot.
    pub(super) recent_bytes: usize,
}

impl Tuning {
    pub(crate) const DEFAULT: Self = Self {
        segments: SegmentSizes::DEFAULT,
        log_slack: 8 << 20,
        recent_bytes: 4 << 20,
    };
}

/// The committed state besides the table. It is a snapshot's metadata.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub applied: Option<LogId>,
    pub membership: Membership,
    /// That of the latest proposal.
    pub stamp: Time,
    /// Until then, leases from before the group was formed may be live.
    pub serves_from: Time,
}

impl Progress {
    pub(super) fn meta(&self) -> SnapshotMeta {
        SnapshotMeta {
            last_log_id: self.applied,
            last_membership: self.membership.clone(),
        }
    }

    pub(super) fn writer(&self, dir: &Directory) -> Result<SnapshotWriter, StorageError> {
        let record = self.applied.map_or(0, |id| id.index + 1);
        SnapshotWriter::create(dir, record, &encode(self))
    }
}

pub(super) fn newest(dir: &Directory) -> Result<Option<(Progress, SnapshotReader)>, StorageError> {
    // A chore may replace the file between the listing and the opening.
    let Some(file) = SnapshotReader::newest(dir).or_else(|_| SnapshotReader::newest(dir))? else {
        return Ok(None);
    };
    let progress = postcard::from_bytes(&file.metadata).map_err(|error| file.damaged(error))?;
    Ok(Some((progress, file)))
}

/// Takes a whole snapshot on this thread.
pub(super) fn write_now(
    dir: &Directory,
    progress: &Progress,
    table: &mut Table,
) -> Result<(), StorageError> {
    let (mut writer, mut chunk) = (progress.writer(dir)?, Vec::new());
    table.begin_capture();
    loop {
        chunk.clear();
        let is_complete = table.continue_capture(CHUNK_BYTES, &mut chunk);
        writer.append(&chunk)?;
        if is_complete {
            return writer.finish().map(drop);
        }
    }
}

pub(super) fn remove_files(
    dir: &Directory,
    is_doomed: fn(&str) -> bool,
) -> Result<(), StorageError> {
    let mut doomed = dir.names()?.into_iter().filter(|name| is_doomed(name));
    doomed.try_for_each(|name| dir.remove(&name))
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

    /// The table as [`Self::begin`] found it is the committed state at `progress`.
    pub(super) fn confirm(&mut self, progress: &Progress) {
        if let Stage::Uncommitted = self.stage {
            let (writer, dir, progress) = (Arc::default(), self.dir.clone(), progress.clone());
            self.queue(&writer, move |writer| {
                *writer = Some(progress.writer(&dir)?);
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
