//! One file of the log.

use std::ops::Range;

use super::directory::{Directory, File, numbered};
use super::frame::{FILE_HEADER, FrameReader};
use super::{BYTES_PER_SYNC, Index, PIECE, Result};

pub(super) const KIND: &str = "log";

/// A read by index passes over about this much to find its record.
const LANDMARK_SPACING: u64 = 4096;

/// Each new segment is twice the size of the last, so a quiet server prepares little.
#[derive(Clone, Copy)]
pub(crate) struct SegmentSizes {
    pub first: u64,
    pub largest: u64,
}

impl SegmentSizes {
    pub(crate) const DEFAULT: Self = Self {
        first: 64 * 1024,
        largest: 8 * 1024 * 1024,
    };
}

pub(super) struct Segment {
    /// Orders the files. It is chosen before the index of the first record is known.
    pub number: u64,
    /// The index that its first record has, or will have.
    pub first: Index,
    /// The offset that follows its last record.
    pub end: u64,
    landmarks: Vec<(Index, u64)>,
}

impl Segment {
    pub(super) fn new(number: u64, first: Index) -> Self {
        Self {
            number,
            first,
            end: FILE_HEADER,
            landmarks: Vec::new(),
        }
    }

    pub(super) fn name(&self) -> String {
        numbered(KIND, self.number)
    }

    /// Notes that records from `index` on now take `bytes` more at the end.
    pub(super) fn grow(&mut self, index: Index, bytes: u64) {
        let last_landmark = self.landmarks.last().map_or(FILE_HEADER, |mark| mark.1);
        if self.end >= last_landmark + LANDMARK_SPACING {
            self.landmarks.push((index, self.end));
        }
        self.end += bytes;
    }

    pub(super) fn shrink(&mut self, end: u64) {
        self.landmarks.retain(|(_, offset)| *offset < end);
        self.end = end;
    }

    /// A reader that stands where the record with this index starts, or would start.
    pub(super) fn seek(&self, dir: &Directory, index: Index) -> Result<FrameReader> {
        let passed = self.landmarks.partition_point(|mark| mark.0 <= index);
        let landmark = self.landmarks[..passed].last().copied();
        let (from, offset) = landmark.unwrap_or((self.first, FILE_HEADER));
        let mut frames = FrameReader::new(dir.open(&self.name())?)?;
        // The sync thread may be cutting off what follows, so no read looks ahead into it.
        (frames.offset, frames.size) = (offset, self.end);
        (from..index).try_for_each(|passed| frames.expect(passed).map(drop))?;
        Ok(frames)
    }

    /// Writes the records from `index` on again, as they are, and syncs them. After a failed sync
    /// the kernel may still show bytes that it will never store.
    pub(super) fn rewrite_from(&self, dir: &Directory, index: Index) -> Result<()> {
        let FrameReader { file, offset, .. } = self.seek(dir, index)?;
        let mut buffer = Vec::new();
        for (offset, count) in pieces(offset..self.end) {
            buffer.resize(count, 0);
            file.read(offset, &mut buffer)?;
            file.write(offset, &buffer)?;
        }
        file.sync()
    }
}

/// Makes a segment's file. With its blocks in place, a later sync has no metadata to store.
pub(super) fn prepare(dir: &Directory, number: u64, capacity: u64) -> Result<File> {
    let name = numbered(KIND, number);
    let draft = dir.draft(&name)?;
    for start in (FILE_HEADER..capacity).step_by(BYTES_PER_SYNC as usize) {
        if start > FILE_HEADER {
            draft.sync()?;
        }
        fill_with_zeros(&draft, start..capacity.min(start + BYTES_PER_SYNC))?;
    }
    dir.publish(draft, &name)
}

/// Erases all from `end` on for good, and leaves zeros up to `capacity`.
pub(super) fn erase(file: &File, end: u64, capacity: u64) -> Result<()> {
    file.truncate(end)?;
    fill_with_zeros(file, end..capacity)?;
    file.sync()
}

fn fill_with_zeros(file: &File, range: Range<u64>) -> Result<()> {
    static ZEROS: [u8; PIECE] = [0; PIECE];
    pieces(range).try_for_each(|(offset, count)| file.write_in_background(offset, &ZEROS[..count]))
}

fn pieces(Range { start, end }: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    let offsets = (start..end).step_by(PIECE);
    offsets.map(move |offset| (offset, (end - offset).min(PIECE as u64) as usize))
}
