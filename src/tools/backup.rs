//! `leasehold backup`.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use leasehold_client::raw::{Connection, RETRY_PAUSE};
use tokio::time::sleep;

use super::output::{self, Progress};
use super::target::Target;
use crate::commit::image::{Image, Source};
use crate::commit::local::write_backup;
use crate::limits;
use crate::table::{Page, Table};

const ATTEMPTS: u32 = 5;
/// Longer than an election, and than a server keeps the backup of a reader that has gone.
const PATIENCE: Duration = Duration::from_millis(3 * limits::BACKUP_IDLE_MILLIS);
const PAGE_PAUSE: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
pub(crate) struct Backup {
    /// The file to make
    file: PathBuf,

    /// Replace FILE if it exists, once the new backup is whole
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    target: Target,
}

impl Backup {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let name = self.file.display();
        ensure!(!self.file.is_dir(), "{name} is a directory. Name a file");
        if let Ok(existing) = self.file.symlink_metadata() {
            ensure!(self.force, "{name} exists. To replace it, pass --force");
            ensure!(existing.is_file(), "{name} is not a plain file");
        }
        let image = fetch(self.target.connection()?).await?;
        let stored = self.store(image);
        let bytes = stored.with_context(|| format!("cannot write {name}"))?;
        output::print(format_args!("Wrote and checked {name} ({bytes} bytes)."))?;
        Ok(ExitCode::SUCCESS)
    }

    /// The file gets its name only once it is synced and has been read back. Returns its size.
    fn store(&self, mut image: Image) -> Result<u64> {
        let path = std::path::absolute(&self.file)?;
        let folder = path.parent().context("it is not a file's name")?;
        let draft = Draft(folder.join(format!("{:016x}.leasehold-draft", rand::random::<u64>())));
        let mut options = OpenOptions::new();
        let file = (options.write(true).create_new(true).mode(0o600)).open(&draft.0)?;
        write_backup(&mut image, &file)?;
        file.sync_all()?;
        drop(image);
        Source::read(&draft.0)?;
        draft.publish(&path, self.force)?;
        File::open(folder)?.sync_all()?;
        Ok(file.metadata()?.len())
    }
}

/// A file that is removed when this is dropped.
struct Draft(PathBuf);

impl Draft {
    fn publish(self, path: &Path, may_replace: bool) -> Result<()> {
        match may_replace {
            true => Ok(fs::rename(&self.0, path)?),
            // Unlike a rename, a link fails if the name has been taken meanwhile.
            false => fs::hard_link(&self.0, path).context("without --force it takes a hard link"),
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// A backup belongs to one connection and one leader, so pages of two can never be mixed.
async fn fetch(mut connection: Connection) -> Result<Image> {
    for attempt in 1..=ATTEMPTS {
        let patience = if attempt == 1 {
            Duration::ZERO
        } else {
            PATIENCE
        };
        let leases = begin(&mut connection, patience).await?;
        if let Some(image) = download(&mut connection, leases).await? {
            return Ok(image);
        }
        output::warn("the connection was lost or the leader changed, so that copy is dropped");
    }
    bail!("the backup was interrupted {ATTEMPTS} times. On a slow link, raise --timeout")
}

/// Returns about how many leases will come.
async fn begin(connection: &mut Connection, patience: Duration) -> Result<usize> {
    let (give_up, mut has_warned) = (Instant::now() + PATIENCE, false);
    loop {
        let command = redis::cmd("BACKUP.BEGIN");
        let begun = connection.call_for(patience, &command).await;
        if let Some(leases) = begun.context("cannot begin a backup")? {
            return Ok(leases);
        }
        ensure!(
            Instant::now() < give_up,
            "another backup is still running, and a server makes one at a time"
        );
        if !std::mem::replace(&mut has_warned, true) {
            output::warn("waiting for another backup to end");
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// `None` if the server no longer has the backup.
async fn download(connection: &mut Connection, leases: usize) -> Result<Option<Image>> {
    let (mut table, mut chunk, mut progress) = (Table::default(), Vec::new(), Progress::new());
    let (mut number, mut received) = (0_u64, crc32fast::Hasher::new());
    loop {
        let page: Option<Vec<u8>> =
            match connection.call(redis::cmd("BACKUP.READ").arg(number)).await {
                Err(error) if error.is_unavailable() => None,
                page => page?,
            };
        let Some(page) = page else {
            return Ok(None);
        };
        let unreadable = "cannot read what the server sent. Use its release of leasehold";
        match postcard::from_bytes(&page).context(unreadable)? {
            Page::Pending => sleep(PAGE_PAUSE).await,
            Page::Effects { bytes, ends_chunk } => {
                received.update(&bytes);
                chunk.extend(bytes);
                if ends_chunk {
                    table.replay(&chunk).context(unreadable)?;
                    chunk.clear();
                }
                number += 1;
            }
            Page::End {
                stamp,
                unix_micros,
                wait_millis,
                checksum,
            } => {
                ensure!(
                    received.finalize() == checksum && chunk.is_empty(),
                    "the backup was damaged on its way from the server"
                );
                return Ok(Some(Image {
                    table,
                    stamp,
                    wait: Duration::from_millis(wait_millis),
                    written: SystemTime::UNIX_EPOCH + Duration::from_micros(unix_micros),
                }));
            }
        }
        let copied = table.holder_count();
        progress.show(format_args!("Copied {copied} of about {leases} leases"));
    }
}
