//! Files by name. Each starts with the format's header, and gets its name only once it is synced.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;
use std::{fs, io};

use super::disk::{Disk, DiskFile, LOCK, SystemDisk};
use super::frame::{self, FILE_HEADER, FrameReader};
use super::{Result, StorageError, segment, snapshot};
use crate::version::Version;

const MEMBER_PREFIX: &str = "member-";
/// Unusual, because a start removes such files and the directory may hold others.
const DRAFT_SUFFIX: &str = ".leasehold-draft";

/// A locked data directory. Clones share the lock.
#[derive(Clone)]
pub(crate) struct Directory {
    disk: Arc<dyn Disk>,
    prefix: &'static str,
    /// For the header of each file that is made from now on.
    format: Arc<AtomicU32>,
}

/// An open file, whose errors name it.
#[derive(Clone)]
pub(super) struct File {
    handle: Arc<dyn DiskFile>,
    path: Arc<Path>,
}

impl Directory {
    /// Creates the directory if need be, and locks it against a second server.
    pub(crate) fn lock(path: &Path) -> Result<Self> {
        Ok(Self::on(Arc::new(SystemDisk::lock(path)?)))
    }

    /// For a tool that must change nothing. No server can start there while it is open.
    pub(crate) fn read_only(path: &Path) -> Result<Self> {
        Ok(Self::on(Arc::new(SystemDisk::read_only(path)?)))
    }

    pub(crate) fn on(disk: Arc<dyn Disk>) -> Self {
        Self {
            disk,
            prefix: "",
            format: Arc::new(Version::LATEST.0.into()),
        }
    }

    /// The files of a member of a group. They have names of their own, so a lone server's files
    /// can stay beside them until they have seeded the group. They keep the first format
    /// until it is raised.
    pub(crate) fn for_member(&self) -> Self {
        Self {
            prefix: MEMBER_PREFIX,
            format: Arc::new(Version::FIRST.0.into()),
            disk: self.disk.clone(),
        }
    }

    pub(crate) fn format(&self) -> Version {
        Version(self.format.load(Ordering::Acquire))
    }

    /// Holds for this view and its clones. No file changes.
    pub(crate) fn raise_format(&self, format: Version) {
        self.format.fetch_max(format.0, Ordering::AcqRel);
    }

    pub(crate) fn format_of(&self, name: &str) -> Result<Version> {
        frame::read_format(&self.open(name)?)
    }

    /// The highest format among the log's files and the snapshots.
    pub(crate) fn highest_format(&self) -> Result<Version> {
        let raise = |highest: Version, name: &String| Ok(highest.max(self.format_of(name)?));
        self.data_files()?.iter().try_fold(Version::FIRST, raise)
    }

    /// When the log or a snapshot was last modified.
    pub(crate) fn last_written(&self) -> Result<SystemTime> {
        let raise = |latest: SystemTime, name: &String| {
            let modified = fs::metadata(self.path_of(name)).and_then(|file| file.modified());
            Ok(latest.max(self.named("read", name, modified)?))
        };
        self.data_files()?
            .iter()
            .try_fold(SystemTime::UNIX_EPOCH, raise)
    }

    fn data_files(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for kind in [segment::KIND, snapshot::KIND] {
            names.extend(
                self.numbers(kind)?
                    .iter()
                    .map(|number| numbered(kind, *number)),
            );
        }
        Ok(names)
    }

    /// The error for a file that is known to have been here.
    pub(crate) fn missing(&self, name: &str, evidence: &'static str) -> StorageError {
        let path = self.path_of(name);
        StorageError::Missing { path, evidence }
    }

    /// The error for what [`Self::read`] gave, if it makes no sense.
    pub(crate) fn damaged(&self, name: &str, problem: impl ToString) -> StorageError {
        StorageError::Damaged {
            path: self.path_of(name),
            offset: FILE_HEADER,
            problem: problem.to_string(),
        }
    }

    pub(crate) fn has_member_files(&self) -> Result<bool> {
        Ok(!self.for_member().names()?.is_empty())
    }

    pub(crate) fn path(&self) -> &Path {
        self.disk.path()
    }

    pub(crate) fn boot_id(&self) -> Option<String> {
        self.disk.boot_id()
    }

    /// What [`Self::replace`] last stored under this name.
    pub(crate) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        if !self.contains(name)? {
            return Ok(None);
        }
        let mut frames = FrameReader::new(self.open(name)?)?;
        Ok(Some(frames.expect(0)?.to_vec()))
    }

    /// Stores a small file, synced. A crash leaves the old contents or the new.
    pub(crate) fn replace(&self, name: &str, contents: &[u8]) -> Result<()> {
        self.store(name, 0, contents).map(drop)
    }

    /// Leaves a file whose name is its whole message. It needs no free block and is not synced.
    pub(crate) fn flag(&self, name: &str) -> Result<()> {
        let created = self.disk.create(&self.full_name(name));
        self.named("create", name, created).map(drop)
    }

    pub(crate) fn contains(&self, name: &str) -> Result<bool> {
        Ok(self.names()?.iter().any(|found| found == name))
    }

    /// Not synced: the file may be back after a power cut.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        self.named("remove", name, self.disk.remove(&self.full_name(name)))
    }

    /// Syncs which names exist.
    pub(crate) fn sync(&self) -> Result<()> {
        let synced = self.disk.sync();
        synced.map_err(|cause| StorageError::io("sync", self.path(), &cause))
    }

    /// Every name in the directory that has this view's prefix, without it.
    pub(crate) fn names(&self) -> Result<Vec<String>> {
        let names = self.disk.list();
        let names = names.map_err(|cause| StorageError::io("list", self.path(), &cause))?;
        let own = |name: &String| name.strip_prefix(self.prefix).map(str::to_owned);
        Ok(names.iter().filter_map(own).collect())
    }

    /// The numbers of the files that [`numbered`] names, in order.
    pub(super) fn numbers(&self, kind: &str) -> Result<Vec<u64>> {
        let number = |name: &String| {
            let number = name.rsplit_once('-')?.1.parse().ok()?;
            (*name == numbered(kind, number)).then_some(number)
        };
        let mut numbers: Vec<u64> = self.names()?.iter().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(super) fn open(&self, name: &str) -> Result<File> {
        let handle = self.named("open", name, self.disk.open(&self.full_name(name)))?;
        let path = self.path_of(name).into();
        let file = File { handle, path };
        frame::read_format(&file)?;
        Ok(file)
    }

    /// Starts a file, which [`Self::publish`] puts under `name`.
    pub(super) fn draft(&self, name: &str) -> Result<File> {
        let name = format!("{name}{DRAFT_SUFFIX}");
        let handle = self.named("create", &name, self.disk.create(&self.full_name(&name)))?;
        let path = self.path_of(&name).into();
        let file = File { handle, path };
        file.write(0, &frame::file_header(self.format()))?;
        Ok(file)
    }

    pub(super) fn publish(&self, draft: File, name: &str) -> Result<File> {
        draft.sync()?;
        let to = self.full_name(name);
        let renamed = self.disk.rename(&format!("{to}{DRAFT_SUFFIX}"), &to);
        self.named("create", name, renamed)?;
        self.sync()?;
        let path = self.path_of(name).into();
        Ok(File { path, ..draft })
    }

    /// Publishes a file of one frame.
    pub(super) fn store(&self, name: &str, number: u64, contents: &[u8]) -> Result<File> {
        let draft = self.draft(name)?;
        let mut bytes = Vec::new();
        frame::encode(number, &[contents], &mut bytes);
        draft.write(FILE_HEADER, &bytes)?;
        self.publish(draft, name)
    }

    /// Removes what a crash left half written.
    pub(super) fn remove_drafts(&self) -> Result<()> {
        let names = self.names()?;
        let mut drafts = names.iter().filter(|name| name.ends_with(DRAFT_SUFFIX));
        drafts.try_for_each(|name| self.remove(name))
    }

    pub(super) fn remove_draft(&self, name: &str) -> Result<()> {
        self.remove(&format!("{name}{DRAFT_SUFFIX}"))
    }

    pub(super) fn path_of(&self, name: &str) -> PathBuf {
        self.path().join(self.full_name(name))
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn named<T>(&self, action: &'static str, name: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| StorageError::io(action, &self.path_of(name), &cause))
    }
}

/// Whether a file of this name holds nothing that a start would use.
pub(crate) fn is_leftover(name: &str) -> bool {
    name == LOCK || name.ends_with(DRAFT_SUFFIX)
}

pub(crate) fn is_member_file(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.starts_with(MEMBER_PREFIX))
}

/// A name that sorts by its number.
pub(super) fn numbered(kind: &str, number: u64) -> String {
    format!("{kind}-{number:020}")
}

impl File {
    pub(super) fn read_only(path: &Path) -> Result<Self> {
        let handle =
            fs::File::open(path).map_err(|cause| StorageError::io("open", path, &cause))?;
        let file = Self {
            handle: Arc::new(handle),
            path: path.into(),
        };
        frame::read_format(&file)?;
        Ok(file)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn size(&self) -> Result<u64> {
        self.named("read", self.handle.size())
    }

    pub(super) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.named("read", self.handle.read(offset, buffer))
    }

    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.named("write", self.handle.write(offset, bytes))
    }

    /// Offers the core to others between pieces. A client or the engine that wakes behind this
    /// thread would otherwise wait for the scheduler's next tick, which is milliseconds away.
    pub(super) fn write_in_background(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        for (piece, offset) in bytes
            .chunks(super::PIECE)
            .zip((offset..).step_by(super::PIECE))
        {
            std::thread::yield_now();
            self.write(offset, piece)?;
        }
        Ok(())
    }

    pub(super) fn truncate(&self, size: u64) -> Result<()> {
        self.named("truncate", self.handle.truncate(size))
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.named("sync", self.handle.sync())
    }

    pub(super) fn damaged(&self, offset: u64, problem: impl ToString) -> StorageError {
        StorageError::Damaged {
            path: self.path().into(),
            offset,
            problem: problem.to_string(),
        }
    }

    fn named<T>(&self, action: &'static str, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| StorageError::io(action, &self.path, &cause))
    }
}
