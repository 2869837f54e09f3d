//! Reading a log at start, and then making it fit to be written again.

use super::directory::{Directory, numbered};
use super::frame::{self, FILE_HEADER, FrameReader};
use super::segment::{self, KIND, Segment};
use super::syncer::{WATERMARK, read_watermark};
use super::{Background, HIGHEST_INDEX, Index, Log, Result, SegmentSizes, StorageError};

/// What follows the last sound record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tail {
    Blank,
    /// The start of one record, as a process leaves when it is killed in a write.
    CutShort,
    /// Anything else. Some write was lost after its call had returned.
    Holes,
}

/// A log that has been read, and not yet changed in any way.
pub(crate) struct Scan {
    dir: Directory,
    after: Index,
    watermark: Option<Index>,
    numbers: Vec<u64>,
    segments: Vec<Segment>,
    last: Index,
    tail: Tail,
    /// The file and offset at which reading stopped.
    stop: (u64, u64),
}

impl Scan {
    /// Gives `visit` each record after `after`, up to the first that is not sound. Earlier ones
    /// count as purged. An error from `visit` is reported as damage to that record.
    pub(crate) fn read(
        dir: &Directory,
        after: Index,
        mut visit: impl FnMut(Index, &[u8]) -> anyhow::Result<()>,
    ) -> Result<Self> {
        if after > HIGHEST_INDEX {
            let problem = format!("the log is said to start after record {after}");
            return Err(dir.damaged(&format!("{KIND}-*"), problem));
        }
        let (watermark, numbers) = (read_watermark(dir)?, dir.numbers(KIND)?);
        let open = |number: u64| FrameReader::new(dir.open(&numbered(KIND, number))?);
        // A power cut may bring back any of the purged segments, so look from the newest.
        let (mut start, mut last) = (0, after);
        for (position, number) in numbers.iter().enumerate().rev() {
            if let Some(first) = open(*number)?.peek()?
                && (1..=after + 1).contains(&first)
            {
                (start, last) = (position, first - 1);
                break;
            }
        }
        let mut scan = Self {
            dir: dir.clone(),
            after,
            watermark,
            numbers: numbers.clone(),
            segments: Vec::new(),
            last,
            tail: Tail::Blank,
            stop: (numbers.get(start).map_or(1, |number| *number), FILE_HEADER),
        };
        for &number in &numbers[start..] {
            let mut frames = open(number)?;
            if scan.tail == Tail::Blank {
                scan.read_segment(number, &mut frames, &mut visit)?;
            } else if !frames.is_blank_from(FILE_HEADER)? {
                scan.tail = Tail::Holes;
            }
        }
        if scan.last < after {
            scan.segments.clear();
            scan.last = after;
        }
        scan.check_watermark()?;
        Ok(scan)
    }

    fn read_segment(
        &mut self,
        number: u64,
        frames: &mut FrameReader,
        visit: &mut impl FnMut(Index, &[u8]) -> anyhow::Result<()>,
    ) -> Result<()> {
        let mut segment = Segment::new(number, self.last + 1);
        while let Some(record) = frames.take(self.last + 1)? {
            self.last += 1;
            if self.last > self.after
                && let Err(problem) = visit(self.last, record)
            {
                return Err(frames.file.damaged(segment.end, problem));
            }
            segment.grow(self.last, frames.offset - segment.end);
        }
        let end = segment.end;
        if !frames.is_blank_from(end)? {
            let claimed = frames.claimed_size()?.unwrap_or(u64::MAX);
            let lacks_its_end = frames.is_blank_from(end.saturating_add(claimed - 1))?;
            let is_cut_short = lacks_its_end && frames.peek()?.is_none();
            self.tail = if is_cut_short {
                Tail::CutShort
            } else {
                Tail::Holes
            };
        }
        if end > FILE_HEADER || self.tail != Tail::Blank {
            self.stop = (number, end);
        }
        if end > FILE_HEADER {
            self.segments.push(segment);
        }
        Ok(())
    }

    fn check_watermark(&self) -> Result<()> {
        let (synced, lost) = (self.watermark.unwrap_or(0), self.last + 1);
        if lost > synced {
            return Ok(());
        }
        Err(StorageError::Damaged {
            path: self.dir.path_of(&numbered(KIND, self.stop.0)),
            offset: self.stop.1,
            problem: format!(
                "the log was synced through record {synced}, but record {lost} is not there: \
                 it is corrupt or cut off, or a log or snapshot file is missing"
            ),
        })
    }

    pub(crate) fn tail(&self) -> Tail {
        self.tail
    }

    /// Whether `synced` is unreadable, or is missing where the tail is bad. Damage may then have
    /// passed for an unsynced tail.
    pub(crate) fn may_hide_damage(&self) -> bool {
        match self.watermark {
            Some(synced) => synced == 0 && self.last > 0,
            None => self.tail != Tail::Blank,
        }
    }

    /// False in a new directory, and in one that holds only a backup.
    pub(crate) fn was_ever_synced(&self) -> bool {
        self.watermark.is_some()
    }

    /// For a log that may have been relied on. Without its files, nobody can tell what it held.
    pub(crate) fn require_files(&self, evidence: &'static str) -> Result<()> {
        let is_unused = self.numbers == [1] && self.last == 0 && self.tail == Tail::Blank;
        if self.numbers.is_empty() {
            Err(self.dir.missing(&format!("{KIND}-*"), evidence))
        } else if self.watermark.is_none() && !is_unused {
            Err(self.dir.missing(WATERMARK, evidence))
        } else {
            Ok(())
        }
    }

    /// Erases the tail, removes unused files and syncs every record.
    pub(crate) fn resume(mut self, background: Background, sizes: SegmentSizes) -> Result<Log> {
        let dir = &self.dir;
        if self.tail != Tail::Blank {
            let (path, offset) = (dir.path_of(&numbered(KIND, self.stop.0)), self.stop.1);
            let path = path.display();
            tracing::warn!("dropping the log's unsynced tail, from offset {offset} of {path}");
        }
        // The snapshot that makes old segments needless may have a name that is not synced yet.
        dir.sync()?;
        dir.remove_drafts()?;
        if self.segments.is_empty() {
            // This comes before the removals, so that no crash leaves a log with no file.
            segment::prepare(dir, 1, FILE_HEADER + sizes.first)?;
            self.segments.push(Segment::new(1, self.last + 1));
        }
        for &number in &self.numbers {
            let kept = self
                .segments
                .binary_search_by_key(&number, |kept| kept.number);
            if kept.is_err() {
                dir.remove(&numbered(KIND, number))?;
            }
        }
        // All of the old tail must be gone for good before a new record is written, or a crash
        // could join the two.
        dir.sync()?;
        let unsynced = self.watermark.unwrap_or(0).max(self.after) + 1;
        let mut next = self.last + 1;
        for segment in self.segments.iter().rev() {
            if next > unsynced {
                segment.rewrite_from(dir, unsynced.max(segment.first))?;
            }
            next = segment.first;
        }
        let segment = self.segments.last().expect("a log has a segment");
        let file = dir.open(&segment.name())?;
        // An older release must refuse the file before it gains a record of a newer format.
        file.write(0, &frame::file_header(dir.format()))?;
        segment::erase(&file, segment.end, segment.end + sizes.first)?;
        let records = self.after + 1..=self.last;
        Log::new(self.dir, background, sizes, self.segments, records, file)
    }
}
