//! The steps of a start, which a lone server and a member share: take the directory, load the
//! table from it, and allow for what it cannot know.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prometheus_client::metrics::histogram::Histogram;

use crate::clock::Now;
use crate::journal::{Background, Directory, SnapshotReader, StorageError};
use crate::table::{Table, Token};

/// A locked directory, and the threads that sync it.
#[derive(Clone)]
pub(crate) struct Storage {
    pub dir: Directory,
    pub background: Background,
}

impl Storage {
    /// The threads call `wake` after every job, and `sync_seconds` observes each sync of the log.
    pub(crate) fn open(
        path: &Path,
        wake: Arc<dyn Fn() + Send + Sync>,
        sync_seconds: Histogram,
    ) -> Result<Self> {
        let dir = Directory::lock(path)?;
        let background = Background::start(wake, sync_seconds);
        let background = background.context("cannot start the threads that write to disk")?;
        Ok(Self { dir, background })
    }
}

/// Replays a snapshot and then the log, a piece at a time, and logs its progress.
pub(super) struct Loader {
    pub snapshot_bytes: u64,
    pub log_bytes: u64,
    reported_bytes: u64,
    began: Instant,
}

impl Loader {
    const BYTES_PER_REPORT: u64 = 32 * 1024 * 1024;

    pub(super) fn new() -> Self {
        Self {
            snapshot_bytes: 0,
            log_bytes: 0,
            reported_bytes: 0,
            began: Instant::now(),
        }
    }

    /// Replays the snapshot's next chunk. Returns whether there was one.
    pub(super) fn chunk(
        &mut self,
        table: &mut Table,
        snapshot: &mut SnapshotReader,
    ) -> Result<bool, StorageError> {
        let Some(chunk) = snapshot.next_chunk()? else {
            self.snapshot_bytes = snapshot.size();
            return Ok(false);
        };
        self.snapshot_bytes += chunk.len() as u64;
        let replayed = table.replay(chunk);
        replayed.map_err(|problem| snapshot.damaged(problem))?;
        self.report_progress(table);
        Ok(true)
    }

    /// Replays the effects of a record that takes `bytes` of the log.
    pub(super) fn record(&mut self, table: &mut Table, effects: &[u8], bytes: usize) -> Result<()> {
        table.replay(effects)?;
        self.log_bytes += bytes as u64;
        self.report_progress(table);
        Ok(())
    }

    pub(super) fn finish(&self, table: &Table) {
        if self.bytes() > 0 {
            self.report("loaded", table);
        }
    }

    fn bytes(&self) -> u64 {
        self.snapshot_bytes + self.log_bytes
    }

    fn report_progress(&mut self, table: &Table) {
        if self.bytes() >= self.reported_bytes + Self::BYTES_PER_REPORT {
            self.reported_bytes = self.bytes();
            self.report("still loading:", table);
        }
    }

    fn report(&self, state: &str, table: &Table) {
        let (leases, seconds) = (table.holder_count(), self.began.elapsed().as_secs_f64());
        let megabytes = self.bytes() as f64 / 1e6;
        tracing::info!("{state} {leases} leases from {megabytes:.1} MB in {seconds:.2} s");
    }
}

/// For a table that may lack leases and tokens which were issued. Its tokens go on from the wall
/// clock, and it must wait for the milliseconds that this returns.
pub(super) fn lacking_history(table: &mut Table, now: Now, start_wait: Duration) -> u64 {
    table.skip_tokens_to(Token::first(now));
    millis(start_wait)
}

/// Rounded up, and capped at a length that the lease clock can count.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_micros().div_ceil(1000).min(1 << 40) as u64
}
