//! A copy of the table that one client reads, a page at a time.
//!
//! It is made at the engine's pace and not the reader's, because no snapshot can begin meanwhile.
//! So it holds one encoded copy at most, less the pages that have been read.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{ClientId, Roster, Table};
use crate::clock::{Now, Time};
use crate::limits;

/// What one turn copies.
const SLICE_BYTES: usize = 32 * 1024;
const PAGE_BYTES: usize = 256 * 1024;

pub(super) struct Backup {
    reader: ClientId,
    lapses: Time,
    serves_from: Time,
    stage: Stage,
    pages: VecDeque<Page>,
    /// The number of the first of `pages`.
    first_page: u64,
    checksum: crc32fast::Hasher,
}

enum Stage {
    /// It begins once no snapshot is being captured.
    Requested,
    Capturing {
        began: Now,
        chunk: Vec<u8>,
    },
    Complete,
}

/// Its postcard encoding is what `BACKUP.READ` answers. Add new variants at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Page {
    /// Not made yet. Ask for it again.
    Pending,
    /// The pages up to one that ends a chunk hold whole effects, for [`Table::replay`].
    Effects {
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
        ends_chunk: bool,
    },
    End {
        /// The lease clock and the wall clock at the moment that was copied.
        stamp: Time,
        unix_micros: u64,
        /// What was left of the server's wait.
        wait_millis: u64,
        /// CRC-32 of all the effects.
        checksum: u32,
    },
}

impl Backup {
    fn add_chunk(&mut self, chunk: &[u8]) {
        self.checksum.update(chunk);
        let mut pieces = chunk.chunks(PAGE_BYTES).peekable();
        while let Some(piece) = pieces.next() {
            self.pages.push_back(Page::Effects {
                bytes: piece.to_vec(),
                ends_chunk: pieces.peek().is_none(),
            });
        }
    }
}

impl Table {
    /// Replaces any backup of this reader. Returns false if another has one.
    pub(crate) fn request_backup(&mut self, reader: ClientId, now: Now, serves_from: Time) -> bool {
        self.end_backup_of(reader);
        if self.backup.is_some() {
            return false;
        }
        self.backup = Some(Backup {
            reader,
            lapses: now.after(limits::BACKUP_IDLE_MILLIS),
            serves_from,
            stage: Stage::Requested,
            pages: VecDeque::new(),
            first_page: 0,
            checksum: crc32fast::Hasher::new(),
        });
        true
    }

    /// Frees the pages before this one, and keeps it, since a gateway may ask twice. `None` if the
    /// reader has no backup, or has passed that page.
    pub(crate) fn backup_page(&mut self, reader: ClientId, number: u64, now: Now) -> Option<&Page> {
        let backup = self.backup.as_mut().filter(|own| own.reader == reader)?;
        let passed = number.checked_sub(backup.first_page)?;
        let passed = passed.min(backup.pages.len() as u64);
        backup.pages.drain(..passed as usize);
        backup.first_page += passed;
        backup.lapses = now.after(limits::BACKUP_IDLE_MILLIS);
        Some(backup.pages.front().unwrap_or(&Page::Pending))
    }

    /// Does one turn's share. Call it between commands.
    pub(crate) fn advance_backup(&mut self, now: Now) {
        if (self.backup.as_ref()).is_some_and(|backup| backup.lapses <= now.time()) {
            self.end_backup();
        }
        let Some(mut backup) = self.backup.take() else {
            return;
        };
        if matches!(backup.stage, Stage::Requested) && !self.is_capturing() {
            self.begin_capture();
            let (began, chunk) = (now, Vec::new());
            backup.stage = Stage::Capturing { began, chunk };
        }
        if let Stage::Capturing { began, chunk } = &mut backup.stage {
            let (began, is_complete) = (*began, self.continue_capture(SLICE_BYTES, chunk));
            if is_complete || chunk.len() + 2 * SLICE_BYTES > PAGE_BYTES {
                let chunk = std::mem::take(chunk);
                backup.add_chunk(&chunk);
            }
            if is_complete {
                backup.stage = Stage::Complete;
                backup.pages.push_back(Page::End {
                    stamp: began.time(),
                    unix_micros: began.unix_micros().max(0) as u64,
                    wait_millis: backup.serves_from.since(began.time()),
                    checksum: backup.checksum.clone().finalize(),
                });
            }
        }
        self.backup = Some(backup);
    }

    /// When [`Self::advance_backup`] next has work.
    pub(crate) fn next_backup_wake(&self) -> Option<Time> {
        self.backup.as_ref().map(|backup| match backup.stage {
            Stage::Capturing { .. } => Time(0),
            Stage::Requested | Stage::Complete => backup.lapses,
        })
    }

    pub(crate) fn end_backup_of(&mut self, reader: ClientId) {
        if self.backup.as_ref().is_some_and(|own| own.reader == reader) {
            self.end_backup();
        }
    }

    pub(super) fn end_backup(&mut self) {
        if let Some(Stage::Capturing { .. }) = self.backup.take().map(|backup| backup.stage) {
            self.abandon_capture();
        }
    }

    /// There is one capture at a time, for a snapshot or for a backup.
    pub(crate) fn is_capturing(&self) -> bool {
        self.capture.is_some()
    }

    /// For a copy that leaves its group. Those connections can never be resumed.
    pub(crate) fn forget_roster(&mut self) {
        self.roster = Roster::default();
    }
}
