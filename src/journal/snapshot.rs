//! Snapshot files: metadata, then chunks, then an empty frame. Each is named for a log index.

use std::io::{self, Write};
use std::path::Path;

use super::directory::{Directory, File, numbered};
use super::frame::{self, FILE_HEADER, FrameReader};
use super::{BYTES_PER_SYNC, HIGHEST_INDEX, Index, Result, StorageError};
use crate::version::Version;

pub(super) const KIND: &str = "snapshot";

/// Its calls block. One that is dropped unfinished leaves a draft, until the next start.
pub(crate) struct SnapshotWriter {
    dir: Directory,
    index: Index,
    draft: File,
    next_number: u64,
    size: u64,
    synced_size: u64,
    buffer: Vec<u8>,
}

impl SnapshotWriter {
    /// Starts the snapshot that stands for the log up to `index`.
    pub(crate) fn create(dir: &Directory, index: Index, metadata: &[u8]) -> Result<Self> {
        let mut writer = Self {
            dir: dir.clone(),
            index,
            draft: dir.draft(&numbered(KIND, index))?,
            next_number: index,
            size: FILE_HEADER,
            synced_size: 0,
            buffer: Vec::new(),
        };
        writer.write_frame(metadata)?;
        Ok(writer)
    }

    pub(crate) fn append(&mut self, chunk: &[u8]) -> Result<()> {
        if !chunk.is_empty() {
            self.write_frame(chunk)?;
        }
        if self.size >= self.synced_size + BYTES_PER_SYNC {
            self.draft.sync()?;
            self.synced_size = self.size;
        }
        Ok(())
    }

    /// Syncs it, gives it its name and removes those with lower indexes. Returns its size.
    pub(crate) fn finish(mut self) -> Result<u64> {
        self.write_frame(&[])?;
        self.dir.publish(self.draft, &numbered(KIND, self.index))?;
        for older in self.dir.numbers(KIND)? {
            if older < self.index {
                self.dir.remove(&numbered(KIND, older))?;
            }
        }
        Ok(self.size)
    }

    /// Removes its draft.
    pub(crate) fn discard(self) -> Result<()> {
        self.dir.remove_draft(&numbered(KIND, self.index))
    }

    fn write_frame(&mut self, contents: &[u8]) -> Result<()> {
        self.buffer.clear();
        frame::encode(self.next_number, &[contents], &mut self.buffer);
        self.draft.write_in_background(self.size, &self.buffer)?;
        self.next_number += 1;
        self.size += self.buffer.len() as u64;
        Ok(())
    }
}

/// Writes a whole snapshot outside any directory, for [`SnapshotReader::at`].
pub(crate) fn write_snapshot(
    mut out: impl Write,
    index: Index,
    metadata: &[u8],
    chunks: impl Iterator<Item = Vec<u8>>,
) -> io::Result<()> {
    let mut buffer = frame::file_header(Version::LATEST);
    frame::encode(index, &[metadata], &mut buffer);
    let chunks = chunks.filter(|chunk| !chunk.is_empty()).chain([Vec::new()]);
    for (chunk, number) in chunks.zip(index + 1..) {
        frame::encode(number, &[&chunk], &mut buffer);
        out.write_all(&buffer)?;
        buffer.clear();
    }
    Ok(())
}

/// It can go on reading a snapshot that a newer one has replaced.
pub(crate) struct SnapshotReader {
    pub index: Index,
    pub metadata: Vec<u8>,
    frames: FrameReader,
    /// The number and the offset of the frame read last.
    latest: (u64, u64),
}

impl SnapshotReader {
    /// The snapshot with the highest index.
    pub(crate) fn newest(dir: &Directory) -> Result<Option<Self>> {
        let Some(index) = dir.numbers(KIND)?.pop() else {
            return Ok(None);
        };
        Self::new(FrameReader::new(dir.open(&numbered(KIND, index))?)?, index).map(Some)
    }

    /// A snapshot outside any directory, under any name.
    pub(crate) fn at(path: &Path) -> Result<Self> {
        let mut frames = FrameReader::new(File::read_only(path)?)?;
        let index = frames.peek()?.unwrap_or_default();
        Self::new(frames, index)
    }

    fn new(mut frames: FrameReader, index: Index) -> Result<Self> {
        if index > HIGHEST_INDEX {
            return Err(frames
                .file
                .damaged(FILE_HEADER, "no log has so many records"));
        }
        Ok(Self {
            index,
            metadata: frames.expect(index)?.to_vec(),
            frames,
            latest: (index, FILE_HEADER),
        })
    }

    pub(crate) fn format(&self) -> Result<Version> {
        frame::read_format(&self.frames.file)
    }

    /// Call it after the last chunk.
    pub(crate) fn require_end(&self) -> Result<()> {
        let FrameReader {
            file, offset, size, ..
        } = &self.frames;
        match offset == size {
            true => Ok(()),
            false => Err(file.damaged(*offset, "more bytes follow its end")),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.frames.size
    }

    /// `None` once, at the end.
    pub(crate) fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        self.latest = (self.latest.0 + 1, self.frames.offset);
        let chunk = self.frames.expect(self.latest.0)?;
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }

    /// The error for metadata or a chunk, just read, that makes no sense.
    pub(crate) fn damaged(&self, problem: impl ToString) -> StorageError {
        self.frames.file.damaged(self.latest.1, problem)
    }
}
