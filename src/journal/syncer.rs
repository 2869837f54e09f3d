//! Syncs the log while it is being written, and notes on disk how far it has been synced.
//!
//! That note, the watermark, is how recovery tells damage from a tail that was never synced. It is
//! written after the sync that it reports, so it may lag but never leads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use prometheus_client::metrics::histogram::Histogram;

use super::background::{Background, Health};
use super::directory::{Directory, File};
use super::frame::{self, FILE_HEADER, FrameReader};
use super::{Index, Result, locked};

pub(super) const WATERMARK: &str = "synced";

pub(super) struct Syncer {
    dir: Directory,
    health: Health,
    sync_seconds: Histogram,
    written: AtomicU64,
    synced: AtomicU64,
    /// What the sync that is queued must cover, or 0 if none is.
    wanted: AtomicU64,
    /// Files that may hold unsynced records. The last is the one being written.
    files: Mutex<Vec<File>>,
    /// Held for a whole sync: of two at once, the kernel would tell only one of a failure.
    watermark: Mutex<Option<File>>,
}

/// `None` if there is no such file, as before a log's first sync.
pub(super) fn read_watermark(dir: &Directory) -> Result<Option<Index>> {
    if !dir.contains(WATERMARK)? {
        return Ok(None);
    }
    let mut frames = FrameReader::new(dir.open(WATERMARK)?)?;
    Ok(Some(frames.peek()?.unwrap_or_else(|| {
        // It is rewritten in place, so a power cut may tear it.
        let path = frames.file.path().display();
        tracing::warn!("{path} fails its checksum, so damage to the log may pass for a torn tail");
        0
    })))
}

impl Syncer {
    /// For a log that is synced through `last`.
    pub(super) fn new(
        dir: &Directory,
        background: &Background,
        file: File,
        last: Index,
    ) -> Result<Self> {
        let watermark = dir.contains(WATERMARK)?.then(|| dir.open(WATERMARK));
        Ok(Self {
            dir: dir.clone(),
            health: background.health.clone(),
            sync_seconds: background.sync_seconds.clone(),
            written: AtomicU64::new(last),
            synced: AtomicU64::new(last),
            wanted: AtomicU64::new(0),
            files: Mutex::new(vec![file]),
            watermark: Mutex::new(watermark.transpose()?),
        })
    }

    pub(super) fn synced(&self) -> Index {
        self.synced.load(Ordering::Acquire)
    }

    pub(super) fn wrote(&self, through: Index) {
        self.written.store(through, Ordering::Release);
    }

    /// Call it before the first write to the file.
    pub(super) fn moved_to(&self, file: File) {
        locked(&self.files).push(file);
    }

    /// Returns whether [`Self::sync_wanted`] must be queued. One that has yet to begin will do.
    pub(super) fn want(&self, through: Index) -> bool {
        self.wanted.swap(through, Ordering::AcqRel) == 0
    }

    pub(super) fn sync_wanted(&self) -> Result<()> {
        self.sync(self.wanted.swap(0, Ordering::AcqRel))
    }

    /// Syncs all that has been written, unless an earlier sync has covered `wanted`.
    pub(super) fn sync(&self, wanted: Index) -> Result<()> {
        let mut watermark = locked(&self.watermark);
        self.health.guard(|| {
            if self.synced() >= wanted {
                return Ok(());
            }
            // In this order, every record up to `through` is in one of `files`.
            let through = self.written.load(Ordering::Acquire);
            let files = {
                let mut files = locked(&self.files);
                let current = files[files.len() - 1..].to_vec();
                std::mem::replace(&mut *files, current)
            };
            let began = Instant::now();
            files.iter().try_for_each(File::sync)?;
            self.sync_seconds.observe(began.elapsed().as_secs_f64());
            self.note(&mut watermark, through)
        })
    }

    pub(super) fn create_watermark(&self) -> Result<()> {
        match &mut *locked(&self.watermark) {
            Some(_) => Ok(()),
            absent => self.note(absent, self.synced()),
        }
    }

    pub(super) fn sync_watermark(&self) -> Result<()> {
        let watermark = locked(&self.watermark).clone();
        watermark.as_ref().map_or(Ok(()), File::sync)
    }

    /// Makes a fully synced log end at `last`, in `file`. Call it before any record is erased.
    pub(super) fn move_end(&self, last: Index, file: File) -> Result<()> {
        let mut watermark = locked(&self.watermark);
        *locked(&self.files) = vec![file];
        self.wrote(last);
        self.note(&mut watermark, last)?;
        watermark.as_ref().map_or(Ok(()), File::sync)
    }

    fn note(&self, watermark: &mut Option<File>, synced: Index) -> Result<()> {
        if let Some(file) = watermark {
            let mut bytes = Vec::new();
            frame::encode(synced, &[], &mut bytes);
            file.write(FILE_HEADER, &bytes)?;
        } else {
            *watermark = Some(self.dir.store(WATERMARK, synced, &[])?);
        }
        self.synced.store(synced, Ordering::Release);
        Ok(())
    }
}
