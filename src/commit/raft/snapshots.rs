//! Whole snapshots, as they pass between members and to openraft.

use openraft::LogIdOptionExt;
use openraft::type_config::alias::SnapshotOf;

use super::format::{SnapshotHeader, decode_header, encode};
use super::hard_state::MetaStore;
use super::types::{Applied, SnapshotMeta, Types};
use crate::commit::snapshotter::Snapshotter;
use crate::journal::{Directory, SnapshotReader, SnapshotWriter, StorageError};
use crate::table::{Table, raised_version};

const CHUNK_BYTES: usize = 64 * 1024;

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

fn header(applied: &Applied) -> Vec<u8> {
    encode(&SnapshotHeader::from(applied))
}

/// Lets a snapshot that was begun on a proposal go ahead, now that `applied` has reached it.
pub(super) fn confirm(snapshots: &mut Snapshotter, applied: &Applied) {
    if snapshots.is_unconfirmed() {
        snapshots.confirm(applied.last.next_index(), header(applied));
    }
}

pub(super) fn newest(dir: &Directory) -> Result<Option<(Applied, SnapshotReader)>, StorageError> {
    // A chore may replace the file between the listing and the opening.
    let Some(file) = SnapshotReader::newest(dir).or_else(|_| SnapshotReader::newest(dir))? else {
        return Ok(None);
    };
    let applied = decode_header(&file.metadata).map_err(|error| file.damaged(error))?;
    Ok(Some((applied, file)))
}

impl SnapshotData {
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
            let index = self.applied.last.next_index();
            let mut writer = SnapshotWriter::create(&dir, index, &header(&self.applied))?;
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
