//! Loading a lone server's directory, and deciding how long it must wait before it serves.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;

use super::record::{RecordHeader, RecoveryInfo, ServerPhase, WaitCause};
use crate::clock::Time;
use crate::commit::startup::Loader;
use crate::journal::{Directory, Scan, SnapshotReader, StorageError, Tail};
use crate::table::Table;

/// A file whose presence says that the log may lack leases, however the last server ended.
pub(super) const NOT_WHOLE: &str = "not-whole";

/// What a directory held. Its keys, scripts and token counter are in the table.
pub(crate) struct Stored {
    /// Where the lease clock resumes.
    pub stamp: Time,
    pub(super) recovery: Option<RecoveryInfo>,
    /// Why the log may not be whole.
    pub(super) wait_cause: Option<WaitCause>,
    pub(super) scan: Scan,
    pub(super) snapshot_bytes: u64,
    pub(super) log_bytes: u64,
}

impl Stored {
    /// Loads a lone server's files into an empty table, and changes none of them.
    pub(crate) fn load(dir: &Directory, table: &mut Table) -> anyhow::Result<Self> {
        let (mut loader, mut headers, mut after) = (Loader::new(), Headers::default(), 0);
        if let Some(mut snapshot) = SnapshotReader::newest(dir)? {
            let header = headers.take(table, &snapshot.metadata);
            header.map_err(|problem| snapshot.damaged(problem))?;
            while loader.chunk(table, &mut snapshot)? {}
            after = snapshot.index;
        }
        let scan = Scan::read(dir, after, |_, record| {
            let effects = headers.take(table, record)?;
            loader.record(table, effects, record.len())
        })?;
        loader.finish(table);
        let Headers { stamp, recovery } = headers;
        let wait_cause = wait_cause(
            dir,
            &scan,
            recovery.as_ref().map(|recovery| &recovery.phase),
        )?;
        // A whole log has every token. Skipping more would run ahead of the wall clock.
        if let Some(recovery) = recovery.as_ref().filter(|_| wait_cause.is_some()) {
            table.skip_tokens_to(recovery.reserved_token);
        }
        Ok(Self {
            wait_cause,
            stamp,
            recovery,
            scan,
            snapshot_bytes: loader.snapshot_bytes,
            log_bytes: loader.log_bytes,
        })
    }

    /// Whether no lone server has stored anything here.
    pub(crate) fn is_empty(&self) -> bool {
        self.recovery.is_none()
    }

    /// Whether the directory is new, comes from a backup or is known not to be whole. Its horizon
    /// may then not cover all that it lacks: `--start-wait` applies, and the token counter must
    /// skip to `Token::first`.
    pub(crate) fn lacks_history(&self) -> bool {
        matches!(
            self.wait_cause,
            Some(WaitCause::NoState | WaitCause::Restored | WaitCause::NotWhole)
        )
    }

    /// For how long after `stamp` leases that are not in the table may be live.
    pub(crate) fn wait_owed(&self) -> Duration {
        let recovery = self.recovery.as_ref().filter(|_| self.wait_cause.is_some());
        Duration::from_millis(recovery.map_or(0, |recovery| recovery.horizon))
    }
}

/// Called by a server that stores nothing, in case it stands in for the one whose data is at
/// `path`. It starts whatever happens here, since it may be in use because that disk has failed.
pub(crate) fn bypass_directory(path: &Path) {
    // Without this file, the next start takes the directory for new or restored anyway.
    if !path.join("synced").exists() {
        return;
    }
    let name = path.display();
    match Directory::lock(path).and_then(|dir| mark_bypassed(&dir)) {
        Ok(()) => tracing::warn!(
            "memory mode ignores the leases in {name}, and has marked it {NOT_WHOLE}. Give this \
             start, and the next one that uses it, a --start-wait as long as your longest lease"
        ),
        // Its own server is running, so this one is independent of it.
        Err(StorageError::Locked(_)) => {}
        Err(error) => tracing::warn!(
            "{name} will lack the leases of this server. Create a file named {NOT_WHOLE} there \
             before it is used again, since this server could not: {error}"
        ),
    }
}

/// Makes the next start assume that leases and tokens were issued which the log lacks.
pub(crate) fn mark_bypassed(dir: &Directory) -> Result<(), StorageError> {
    dir.flag(NOT_WHOLE)?;
    dir.sync()
}

pub(super) fn mark_not_whole(dir: &Directory) {
    if let Err(error) = dir.flag(NOT_WHOLE) {
        tracing::error!("the log may lack recent leases, and is not marked so: {error}");
    }
}

pub(super) fn refuse_member_directory(dir: &Directory) -> anyhow::Result<()> {
    ensure!(
        !dir.has_member_files()?,
        "{} belongs to a member of a group, and alone it could grant locks that the group holds. \
         Start it with its --node and --cluster, or choose another --dir",
        dir.path().display()
    );
    Ok(())
}

fn wait_cause(
    dir: &Directory,
    scan: &Scan,
    phase: Option<&ServerPhase>,
) -> anyhow::Result<Option<WaitCause>> {
    Ok(match phase {
        None | Some(ServerPhase::Waiting(WaitCause::NoState)) => Some(WaitCause::NoState),
        Some(_) if !scan.was_ever_synced() => Some(WaitCause::Restored),
        Some(_) if dir.contains(NOT_WHOLE)? => Some(WaitCause::NotWhole),
        Some(ServerPhase::Waiting(cause)) => Some(*cause),
        Some(ServerPhase::Stopped) => None,
        Some(ServerPhase::Serving { boot_id }) => match boot_id.as_ref().zip(dir.boot_id()) {
            None => Some(WaitCause::UnknownBoot),
            Some((then, now)) if *then != now => Some(WaitCause::NewBoot),
            Some(_) => (scan.tail() == Tail::Holes).then_some(WaitCause::NotWhole),
        },
    })
}

/// What the headers of the records so far add up to.
#[derive(Default)]
struct Headers {
    stamp: Time,
    recovery: Option<RecoveryInfo>,
}

impl Headers {
    /// Returns the effects that follow the record's header.
    fn take<'a>(&mut self, table: &mut Table, record: &'a [u8]) -> anyhow::Result<&'a [u8]> {
        let (RecordHeader { stamp, recovery }, effects) = postcard::take_from_bytes(record)?;
        self.stamp = stamp;
        // No effect shows the tokens that an earlier start skipped.
        if let Some(recovery) = recovery
            .as_ref()
            .filter(|recovery| !recovery.reserves_tokens_ahead())
        {
            table.skip_tokens_to(recovery.reserved_token);
        }
        self.recovery = recovery.or(self.recovery.take());
        Ok(effects)
    }
}
