//! The data directory: a log of numbered records, snapshots, and small files replaced atomically.
//!
//! Everything stored here is opaque bytes, so a lone server and a member of a group share it.
//! docs/storage.md gives the byte layout.

mod background;
mod directory;
mod disk;
mod error;
mod frame;
mod log;
mod scan;
mod segment;
mod snapshot;
mod syncer;
#[cfg(test)]
mod tests;

pub(crate) use background::Background;
#[cfg(test)]
pub(crate) use background::{Queue, Steps};
pub(crate) use directory::{Directory, is_leftover, is_member_file};
#[cfg(test)]
pub(crate) use disk::{Disk, DiskFile};
pub(crate) use error::StorageError;
pub(crate) use log::Log;
pub(crate) use scan::{Scan, Tail};
pub(crate) use segment::SegmentSizes;
pub(crate) use snapshot::{SnapshotReader, SnapshotWriter, write_snapshot};

/// The position of a record in the log. The first is 1, and 0 stands for "none".
pub(crate) type Index = u64;

/// No log gets this far, so a higher index is damage, and adding to one never overflows.
const HIGHEST_INDEX: Index = 1 << 62;

type Result<T> = std::result::Result<T, StorageError>;

/// No thread leaves the journal's shared state half changed, and a panic ends the process.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("a journal thread panicked")
}

/// The log's writes and syncs can queue behind a sync of a large file, so each is kept short.
const BYTES_PER_SYNC: u64 = 1024 * 1024;
/// Larger writes make the kernel cache a file in larger pieces, which slows each small append.
const PIECE: usize = 64 * 1024;
