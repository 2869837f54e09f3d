//! A server's data outside any server: read from a backup or a stopped directory, and written to
//! a backup or a new directory.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::{local, raft};
use crate::clock::Time;
use crate::journal::{Directory, Scan, StorageError, Tail, is_leftover, is_member_file};
use crate::table::{Table, Token};
use crate::version::Version;

/// Tokens that a restore skips in case two wall clocks differ: a minute's worth.
pub(crate) const TOKEN_MARGIN: u64 = 60_000_000;
const CHUNK_BYTES: usize = 256 * 1024;

pub(crate) struct Image {
    pub table: Table,
    /// Where the lease clock resumes.
    pub stamp: Time,
    /// For how long after `stamp` leases that are not in the table may be live.
    pub wait: Duration,
    /// When the table was current.
    pub written: SystemTime,
}

/// An image, and where it was read from.
pub(crate) struct Source {
    pub image: Image,
    pub kind: Kind,
    pub format: Version,
    pub log_end: LogEnd,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LogEnd {
    Sound,
    /// A crash cut a write short before its sync.
    Torn,
    /// Nothing says how far the log was synced, so records may be lost. A start accepts that.
    Unknown,
}

impl LogEnd {
    pub(super) fn of(scan: &Scan) -> Self {
        match scan.tail() {
            _ if scan.may_hide_damage() => Self::Unknown,
            Tail::Blank => Self::Sound,
            Tail::CutShort | Tail::Holes => Self::Torn,
        }
    }
}

pub(crate) enum Kind {
    Backup,
    Snapshot,
    LoneServer,
    Member {
        name: String,
        voters: Vec<String>,
        /// Of the last entry. The member with the highest pair has the most recent log.
        term: u64,
        index: u64,
    },
}

impl Source {
    /// Reads and checks a backup, a snapshot or a stopped directory, and changes nothing there.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let metadata = fs::metadata(path).with_context(|| format!("cannot read {name}"))?;
        let source = if metadata.is_dir() {
            Self::read_directory(path)
        } else {
            ensure!(metadata.is_file(), "{name} is not a file or a directory");
            ensure!(
                !is_member_file(path),
                "{name} is one file of a member. Give its whole directory"
            );
            local::read_file(path, metadata.modified()?)
        };
        let source = source.map_err(without_advice_for_a_server)?;
        ensure!(
            source.image.table.last_token() < Token::LIMIT,
            "{name} is damaged: its last token is one that no server issues"
        );
        Ok(source)
    }

    fn read_directory(path: &Path) -> Result<Self> {
        let dir = Directory::read_only(path)?;
        let source = match raft::read_directory(&dir)? {
            Some(member) => Some(member),
            None => local::read_directory(&dir)?,
        };
        source.with_context(|| format!("{} holds no Leasehold data", path.display()))
    }
}

fn without_advice_for_a_server(error: Error) -> Error {
    match error.downcast_ref() {
        Some(StorageError::Locked(lock)) => anyhow!(
            "a running server holds {}. Stop it, or copy its data with `leasehold backup`",
            lock.display()
        ),
        Some(StorageError::Io {
            action,
            path,
            cause,
            ..
        }) => anyhow!("cannot {action} {}: {cause}", path.display()),
        Some(StorageError::Damaged {
            path,
            offset,
            problem,
        }) => anyhow!(
            "{} is damaged at offset {offset}: {problem}",
            path.display()
        ),
        Some(StorageError::Missing { path, evidence }) => {
            anyhow!("{} is missing, though {evidence}", path.display())
        }
        _ => error,
    }
}

impl Image {
    /// Allows for the leases and tokens that the source may have issued after it was written.
    pub(crate) fn allow_for_lost_writes(
        &mut self,
        start_wait: Duration,
        tokens_above: Token,
        now: SystemTime,
    ) -> Result<()> {
        let micros_since = |then| {
            let elapsed = now.duration_since(then).unwrap_or_default();
            u64::try_from(elapsed.as_micros()).unwrap_or(u64::MAX)
        };
        let counted_on = (self.table.last_token().0)
            .saturating_add(micros_since(self.written))
            .saturating_add(TOKEN_MARGIN);
        let floor = counted_on.max(micros_since(SystemTime::UNIX_EPOCH));
        let floor = Token(floor).max(tokens_above);
        ensure!(
            floor <= Token::HIGHEST_FIRST,
            "tokens would go on from {}, and the most that leaves room is {}. Check \
             --tokens-above, the wall clock and the time of the source's files",
            floor.0,
            Token::HIGHEST_FIRST.0
        );
        self.table.skip_tokens_to(floor);
        self.wait = self.wait.max(start_wait);
        Ok(())
    }

    /// Makes a lone server's directory, which can also seed a group. Either waits out `wait`.
    pub(crate) fn write_directory(&mut self, path: &Path) -> Result<()> {
        let dir = claim_unused(path)?;
        Ok(local::write_directory(self, &dir)?)
    }

    /// The table as effects, without a group's connections.
    pub(super) fn chunks(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.table.forget_roster();
        self.table.begin_capture();
        std::iter::from_fn(|| {
            self.table.is_capturing().then(|| {
                let mut chunk = Vec::new();
                self.table.continue_capture(CHUNK_BYTES, &mut chunk);
                chunk
            })
        })
    }
}

/// Creates the directory if need be, and locks it.
pub(crate) fn claim_unused(path: &Path) -> Result<Directory> {
    require_unused(path)?;
    let dir = Directory::lock(path)?;
    // A server may have come and gone before the lock was taken.
    require_unused(path)?;
    Ok(dir)
}

/// Passes a directory that is absent, or holds only what a new volume or a failed restore leaves.
pub(crate) fn require_unused(path: &Path) -> Result<()> {
    let name = path.display();
    let entries = match fs::read_dir(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        entries => entries.with_context(|| format!("cannot use {name} as a directory"))?,
    };
    for entry in entries {
        let file = entry?.file_name().to_string_lossy().into_owned();
        ensure!(
            is_leftover(&file) || file == "lost+found",
            "{name} is not empty: it holds {file}. Nothing is overwritten, so choose another --dir"
        );
    }
    Ok(())
}
