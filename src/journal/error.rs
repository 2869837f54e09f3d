//! What can go wrong in the data directory, in words for its operator.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::directory::is_member_file;
use crate::version::Version;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum StorageError {
    #[error("cannot {action} {path}: {cause}. {advice}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: String,
        advice: &'static str,
    },
    #[error("another server holds {0}. Stop that server, or give this one its own --dir")]
    Locked(PathBuf),
    #[error(
        "{path} is damaged at offset {offset}: {problem}. Nothing was changed. {}",
        remedy(.path)
    )]
    Damaged {
        path: PathBuf,
        offset: u64,
        problem: String,
    },
    #[error("{path} is missing, though {evidence}. Nothing was changed. {}", remedy(.path))]
    Missing {
        path: PathBuf,
        evidence: &'static str,
    },
    #[error(
        "{path} has format {found}, and this version reads only formats up to {latest}. \
         Nothing was changed. Run the newer version of Leasehold that wrote it",
        latest = Version::LATEST
    )]
    NewerFormat { path: PathBuf, found: u32 },
}

fn remedy(path: &Path) -> &'static str {
    if is_member_file(path) {
        "Never restore or delete single files of a member: it would forget votes and writes that \
         the others rely on. Start it on an empty --dir, and run `leasehold cluster add`. If no \
         majority is left, give `leasehold restore` a backup or a sound member's directory"
    } else {
        "Restore a backup with `leasehold restore`, or start on an empty --dir; either way set \
         --start-wait to the longest lease in use"
    }
}

impl StorageError {
    pub(super) fn io(action: &'static str, path: &Path, cause: &io::Error) -> Self {
        let advice = match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                "Make room on that disk without deleting anything in --dir, then start again"
            }
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                "Let the server's user write there, or choose another --dir"
            }
            ErrorKind::NotADirectory | ErrorKind::AlreadyExists => "--dir must name a directory",
            _ => "Check that path and its disk, then start again",
        };
        Self::Io {
            action,
            path: path.into(),
            cause: cause.to_string(),
            advice,
        }
    }
}
