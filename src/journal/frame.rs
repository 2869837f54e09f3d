//! The layout that all files share: a header, then numbered frames with checksums.

use super::directory::File;
use super::{Result, StorageError};
use crate::version::Version;

const MAGIC: &[u8; 12] = b"leasehold\0\0\0";
/// The magic and the format.
pub(super) const FILE_HEADER: u64 = 16;
/// A CRC-32 of the rest of the frame, the length of the contents, and the frame's number.
const FRAME_HEADER: usize = 4 + 8 + 8;

/// A reader starts small, for a lookup, and reads more at a time as it goes on.
const FIRST_READ: usize = 8 * 1024;
const LARGEST_READ: usize = 256 * 1024;

pub(super) fn file_header(format: Version) -> Vec<u8> {
    [MAGIC.as_slice(), &format.0.to_le_bytes()].concat()
}

/// The format in the file's header, unless it is one that this release cannot read.
pub(super) fn read_format(file: &File) -> Result<Version> {
    let mut header = [0; FILE_HEADER as usize];
    if file.size()? >= FILE_HEADER {
        file.read(0, &mut header)?;
    }
    let found = u32::from_le_bytes(field(&header, MAGIC.len()));
    if !header.starts_with(MAGIC) || found == 0 {
        return Err(file.damaged(0, "it does not start as a Leasehold file does"));
    }
    if found > Version::LATEST.0 {
        let path = file.path().into();
        return Err(StorageError::NewerFormat { path, found });
    }
    Ok(Version(found))
}

/// Appends one frame, which holds the parts end to end.
pub(super) fn encode(number: u64, parts: &[&[u8]], out: &mut Vec<u8>) {
    let start = out.len();
    let length: usize = parts.iter().map(|part| part.len()).sum();
    out.extend_from_slice(&[0; 4]);
    out.extend_from_slice(&(length as u64).to_le_bytes());
    out.extend_from_slice(&number.to_le_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
    let (checksum, rest) = out[start..].split_at_mut(4);
    checksum.copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the header is whole")
}

/// Reads a file's frames in order, holding little more than one in memory.
pub(super) struct FrameReader {
    pub file: File,
    pub size: u64,
    /// Where the next frame starts.
    pub offset: u64,
    window: Vec<u8>,
    window_offset: u64,
}

impl FrameReader {
    pub(super) fn new(file: File) -> Result<Self> {
        Ok(Self {
            size: file.size()?,
            file,
            offset: FILE_HEADER,
            window: Vec::new(),
            window_offset: 0,
        })
    }

    /// The number of the next frame, if it is sound.
    pub(super) fn peek(&mut self) -> Result<Option<u64>> {
        let Some(size) = self.claimed_size()? else {
            return Ok(None);
        };
        Ok(self.bytes(self.offset, size)?.and_then(|frame| {
            let sound = crc32fast::hash(&frame[4..]) == u32::from_le_bytes(field(frame, 0));
            sound.then(|| u64::from_le_bytes(field(frame, 12)))
        }))
    }

    /// The contents of the next frame, if it is sound and has this number.
    pub(super) fn take(&mut self, number: u64) -> Result<Option<&[u8]>> {
        if self.peek()? != Some(number) {
            return Ok(None);
        }
        let (start, size) = (self.offset, self.claimed_size()?.unwrap_or(0));
        self.offset += size;
        Ok(self.bytes(start, size)?.map(|frame| &frame[FRAME_HEADER..]))
    }

    /// As [`Self::take`], for a frame that is known to have been written whole.
    pub(super) fn expect(&mut self, number: u64) -> Result<&[u8]> {
        let (file, offset) = (self.file.clone(), self.offset);
        let contents = self.take(number)?;
        contents.ok_or_else(|| file.damaged(offset, "a record is cut short or fails its checksum"))
    }

    /// The size that the next frame's header gives it, that header included.
    pub(super) fn claimed_size(&mut self) -> Result<Option<u64>> {
        let header = self.bytes(self.offset, FRAME_HEADER as u64)?;
        let length = header.map(|header| u64::from_le_bytes(field(header, 4)));
        Ok(length.map(|length| length.saturating_add(FRAME_HEADER as u64)))
    }

    /// Whether the file holds only zeros from `offset` on.
    pub(super) fn is_blank_from(&mut self, mut offset: u64) -> Result<bool> {
        static BLANK: [u8; FIRST_READ] = [0; FIRST_READ];
        while offset < self.size {
            let count = (self.size - offset).min(FIRST_READ as u64);
            if self.bytes(offset, count)? != Some(&BLANK[..count as usize]) {
                return Ok(false);
            }
            offset += count;
        }
        Ok(true)
    }

    /// `None` if the file ends first.
    fn bytes(&mut self, offset: u64, count: u64) -> Result<Option<&[u8]>> {
        let left = self.size.saturating_sub(offset);
        if count > left {
            return Ok(None);
        }
        let window_end = self.window_offset + self.window.len() as u64;
        if offset < self.window_offset || offset + count > window_end {
            let ahead = (2 * self.window.len()).clamp(FIRST_READ, LARGEST_READ) as u64;
            self.window.resize(ahead.max(count).min(left) as usize, 0);
            self.window_offset = offset;
            self.file.read(offset, &mut self.window)?;
        }
        let start = (offset - self.window_offset) as usize;
        Ok(Some(&self.window[start..start + count as usize]))
    }
}
