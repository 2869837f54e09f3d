//! The log: records with consecutive indexes, in segments that are prepared ahead.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex};

use super::directory::{Directory, File};
use super::frame::{self, FILE_HEADER};
use super::segment::{self, Segment};
use super::syncer::Syncer;
use super::{BYTES_PER_SYNC, Background, Index, Result, SegmentSizes, locked};

/// Capacity that the staging buffer may keep between writes.
const KEPT_BYTES: usize = 256 * 1024;

/// Comes from [`super::Scan::resume`]. After any failed change, every later one fails too.
pub(crate) struct Log {
    dir: Directory,
    background: Background,
    syncer: Arc<Syncer>,
    sizes: SegmentSizes,
    /// Never empty. The last is the one being written.
    segments: Vec<Segment>,
    file: File,
    /// Where the zeros in `file` end.
    capacity: u64,
    spare: Option<Spare>,
    first: Index,
    last: Index,
    sync_requested: Index,
    bytes_since_request: u64,
    staged: Vec<u8>,
    staged_records: u64,
}

/// The next segment, which a chore is preparing or has prepared.
struct Spare {
    number: u64,
    capacity: u64,
    file: Arc<Mutex<Option<File>>>,
}

impl Log {
    pub(super) fn new(
        dir: Directory,
        background: Background,
        sizes: SegmentSizes,
        segments: Vec<Segment>,
        records: RangeInclusive<Index>,
        file: File,
    ) -> Result<Self> {
        let (first, last) = records.into_inner();
        Ok(Self {
            syncer: Arc::new(Syncer::new(&dir, &background, file.clone(), last)?),
            capacity: file.size()?,
            dir,
            background,
            sizes,
            segments,
            file,
            spare: None,
            first,
            last,
            sync_requested: last,
            bytes_since_request: 0,
            staged: Vec::new(),
            staged_records: 0,
        })
    }

    /// The first index that has not been purged.
    pub(crate) fn first_index(&self) -> Index {
        self.first
    }

    /// The last index written, or purged if that is higher.
    pub(crate) fn last_index(&self) -> Index {
        self.last
    }

    /// Records up to this one will outlast a power cut.
    pub(crate) fn synced_index(&self) -> Index {
        self.syncer.synced()
    }

    /// What the records take on disk, with purged ones whose segment is still needed.
    pub(crate) fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.end).sum()
    }

    /// Readies one record, made of the parts end to end, for the next [`Self::write`].
    pub(crate) fn stage(&mut self, parts: &[&[u8]]) -> Index {
        self.staged_records += 1;
        let index = self.last + self.staged_records;
        frame::encode(index, parts, &mut self.staged);
        index
    }

    /// Hands the staged records to the kernel in one call, and returns how many bytes they took.
    /// It never waits for another thread.
    pub(crate) fn write(&mut self) -> Result<u64> {
        let bytes = self.staged.len() as u64;
        if self.current().end + bytes > self.capacity {
            self.move_to_spare();
        }
        let (offset, first) = (self.current().end, self.last + 1);
        let write = || self.file.write(offset, &self.staged);
        self.background.health.guard(write)?;
        self.current().grow(first, bytes);
        self.last += std::mem::take(&mut self.staged_records);
        self.syncer.wrote(self.last);
        self.bytes_since_request += bytes;
        self.staged.clear();
        self.staged.shrink_to(KEPT_BYTES);
        if self.spare.is_none() && offset + bytes > self.capacity / 2 {
            self.prepare_spare();
        }
        Ok(bytes)
    }

    /// A sync of much data fills the disk's queue while it holds pages that the next write needs.
    pub(crate) fn is_due_for_sync(&self) -> bool {
        self.bytes_since_request >= BYTES_PER_SYNC
    }

    /// Has the sync thread cover all that is written. Requests that pile up share one sync.
    pub(crate) fn request_sync(&mut self) {
        if self.sync_requested < self.last {
            (self.sync_requested, self.bytes_since_request) = (self.last, 0);
            if self.syncer.want(self.last) {
                let syncer = self.syncer.clone();
                self.background.sync(move || syncer.sync_wanted());
            }
        }
    }

    /// Syncs on this thread.
    pub(crate) fn sync_now(&mut self) -> Result<()> {
        self.syncer.sync(self.last)
    }

    /// Makes the file that notes how far the log is synced, on this thread. From then on, a log
    /// that lacks it has lost it.
    pub(crate) fn create_watermark(&mut self) -> Result<()> {
        self.syncer.create_watermark()
    }

    /// Has a chore sync the note of how far the log is synced, which the kernel would otherwise
    /// store in its own time. After a power cut, only damage before that point is known as such.
    pub(crate) fn request_watermark_sync(&self) {
        let syncer = self.syncer.clone();
        self.background.chore(move || syncer.sync_watermark());
    }

    /// Gives `visit` the records of the range that the log holds, in order, while it returns true.
    pub(crate) fn read(
        &self,
        range: Range<Index>,
        mut visit: impl FnMut(Index, &[u8]) -> bool,
    ) -> Result<()> {
        let (mut index, end) = (range.start.max(self.first), range.end.min(self.last + 1));
        while index < end {
            let position = self.position_of(index);
            let segment = &self.segments[position];
            let mut frames = segment.seek(&self.dir, index)?;
            while index < end && frames.offset < segment.end {
                if !visit(index, frames.expect(index)?) {
                    return Ok(());
                }
                index += 1;
            }
        }
        Ok(())
    }

    /// Erases every record after `last`, which must not precede the purged ones. The sync thread
    /// does the work: write nothing until it has run the jobs that are queued now.
    pub(crate) fn truncate_after(&mut self, last: Index) -> Result<()> {
        assert!(last + 1 >= self.first, "purged records cannot come back");
        if last >= self.last {
            return Ok(());
        }
        self.background.health.clone().guard(|| {
            let position = self.position_of(last + 1);
            let end = self.segments[position].seek(&self.dir, last + 1)?.offset;
            let dropped = self.segments.split_off(position + 1);
            self.end_at(last, end, dropped)
        })
    }

    /// Forgets the records up to `through`, and has a chore remove the segments that hold no
    /// others. The next [`super::Scan::read`] must be given at least this index, so store it first,
    /// or queue the chore that does.
    ///
    /// Past the last record, it empties the log, which goes on from `through + 1`. Then wait as
    /// after [`Self::truncate_after`].
    pub(crate) fn purge_through(&mut self, through: Index) -> Result<()> {
        self.first = self.first.max(through + 1);
        let position = self.position_of(self.first);
        let dropped: Vec<_> = self.segments.drain(..position).collect();
        if through > self.last {
            return self.background.health.clone().guard(|| {
                self.current().first = through + 1;
                self.end_at(through, FILE_HEADER, dropped)
            });
        }
        for segment in dropped {
            let dir = self.dir.clone();
            self.background.chore(move || dir.remove(&segment.name()));
        }
        Ok(())
    }

    /// Makes the log end with index `last`, at offset `end` of the last segment.
    fn end_at(&mut self, last: Index, end: u64, dropped: Vec<Segment>) -> Result<()> {
        let name = self.current().name();
        self.file = self.dir.open(&name)?;
        self.current().shrink(end);
        self.capacity = end + self.sizes.first;
        let (dir, syncer, file) = (self.dir.clone(), self.syncer.clone(), self.file.clone());
        let (written, capacity) = (self.last, self.capacity);
        (self.last, self.sync_requested) = (last, last);
        self.background.sync(move || {
            syncer.sync(written)?;
            syncer.move_end(last, file.clone())?;
            for segment in dropped {
                dir.remove(&segment.name())?;
            }
            dir.sync()?;
            segment::erase(&file, end, capacity)
        });
        Ok(())
    }

    fn current(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has a segment")
    }

    fn position_of(&self, index: Index) -> usize {
        let started = |segment: &Segment| segment.first <= index;
        self.segments.partition_point(started) - 1
    }

    fn prepare_spare(&mut self) {
        let number = self.current().number + 1;
        let capacity = (2 * self.capacity).min(self.sizes.largest);
        let file = Arc::new(Mutex::new(None));
        let (dir, slot) = (self.dir.clone(), file.clone());
        self.background.chore(move || {
            let prepared = segment::prepare(&dir, number, capacity)?;
            *locked(&slot) = Some(prepared);
            Ok(())
        });
        self.spare = Some(Spare {
            number,
            capacity,
            file,
        });
    }

    /// If the spare is not ready, the current file simply grows.
    fn move_to_spare(&mut self) {
        if self.current().end > FILE_HEADER
            && let Some(spare) = &self.spare
            && let Some(file) = { locked(&spare.file).take() }
        {
            self.syncer.moved_to(file.clone());
            self.segments
                .push(Segment::new(spare.number, self.last + 1));
            (self.file, self.capacity) = (file, spare.capacity);
            self.spare = None;
        }
    }
}
