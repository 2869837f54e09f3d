//! The little that the journal asks of a disk, and the real one.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Result, StorageError};

pub(super) const LOCK: &str = "lock";

/// One directory. A change is sure to outlast a power cut only once it has been synced.
pub(crate) trait Disk: Send + Sync {
    /// For messages.
    fn path(&self) -> &Path;

    /// Differs once the kernel may have lost unsynced writes. `None` if that cannot be told.
    fn boot_id(&self) -> Option<String>;

    fn list(&self) -> io::Result<Vec<String>>;

    /// Makes an empty file, in place of any with that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;

    /// Atomic, also when it replaces a file.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, name: &str) -> io::Result<()>;

    /// Syncs which names exist, not what the files hold.
    fn sync(&self) -> io::Result<()>;
}

pub(crate) trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;

    /// Fills the whole buffer.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes all the bytes.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn truncate(&self, size: u64) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}

pub(super) struct SystemDisk {
    path: PathBuf,
    /// How its files are opened.
    access: OpenOptions,
    /// The kernel lets go of it when the process ends, however it ends.
    _lock: Option<File>,
}

impl SystemDisk {
    /// Creates the directory if need be, and locks it against a second server.
    pub(super) fn lock(path: &Path) -> Result<Self> {
        let not_created = |cause| StorageError::io("create the data directory", path, &cause);
        let path = std::path::absolute(path).map_err(not_created)?;
        create_directory(&path).map_err(not_created)?;
        let lock_path = path.join(LOCK);
        let lock = private().create(true).open(&lock_path);
        let lock = lock.map_err(|cause| StorageError::io("open", &lock_path, &cause))?;
        lock.try_lock()
            .map_err(|error| not_locked(error, lock_path))?;
        Ok(Self {
            path,
            access: private(),
            _lock: Some(lock),
        })
    }

    /// Creates nothing. No server can be running where there is no lock file.
    pub(super) fn read_only(path: &Path) -> Result<Self> {
        let (mut access, lock_path) = (OpenOptions::new(), path.join(LOCK));
        let lock = match access.read(true).open(&lock_path) {
            Ok(lock) => Some(lock),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            Err(cause) => return Err(StorageError::io("open", &lock_path, &cause)),
        };
        let locked = lock.as_ref().map_or(Ok(()), File::try_lock_shared);
        locked.map_err(|error| not_locked(error, lock_path))?;
        Ok(Self {
            path: path.into(),
            access,
            _lock: lock,
        })
    }
}

fn not_locked(error: TryLockError, lock_path: PathBuf) -> StorageError {
    match error {
        TryLockError::WouldBlock => StorageError::Locked(lock_path),
        TryLockError::Error(cause) => StorageError::io("lock", &lock_path, &cause),
    }
}

/// A new directory is lost in a power cut, with all it holds, unless its parent is synced.
fn create_directory(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let mut parents = path.ancestors().skip(1).take(missing);
    parents.try_for_each(|parent| File::open(parent)?.sync_all())
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

impl Disk for SystemDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn boot_id(&self) -> Option<String> {
        let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        Some(id.trim().to_owned()).filter(|id| !id.is_empty())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let path = self.path.join(name);
        Ok(Arc::new(
            self.access.clone().create(true).truncate(true).open(path)?,
        ))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(self.access.open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
