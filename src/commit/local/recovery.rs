//! Loading a lone server's directory, and deciding how long it must wait before it serves.

use std::time::{Duration, Instant};

use anyhow::ensure;

use super::record::{Cause, Heading, Run, Terms};
use crate::clock::Time;
use crate::journal::{Directory, Scan, SnapshotReader, Tail};
use crate::table::Table;

/// A file whose presence says that the log may lack writes, even within one boot.
pub(super) const NOT_WHOLE: &str = "not-whole";

/// What a directory held. Its keys, scripts and token counter are in the table.
pub(crate) struct Stored {
    /// Where the lease clock resumes.
    pub stamp: Time,
    pub(super) terms: Option<Terms>,
    /// Why the log may not be whole.
    pub(super) doubt: Option<Cause>,
    pub(super) scan: Scan,
    pub(super) snapshot_bytes: u64,
    pub(super) log_bytes: u64,
}

impl Stored {
    /// Loads a lone server's files into an empty table, and changes none of them.
    pub(crate) fn load(dir: &Directory, table: &mut Table) -> anyhow::Result<Self> {
        let mut loader = Loader::new(table);
        let (mut after, mut snapshot_bytes) = (0, 0);
        if let Some(mut snapshot) = SnapshotReader::newest(dir)? {
            let heading = loader.record(&snapshot.metadata);
            heading.map_err(|problem| snapshot.damaged(problem))?;
            while let Some(chunk) = snapshot.next_chunk()? {
                let replayed = loader.effects(chunk);
                replayed.map_err(|problem| snapshot.damaged(problem))?;
            }
            (after, snapshot_bytes) = (snapshot.index, snapshot.size());
        }
        let before_log = loader.bytes;
        let scan = Scan::read(dir, after, |_, record| loader.record(record))?;
        let (stamp, terms) = (loader.stamp, loader.terms.take());
        let log_bytes = loader.bytes - before_log;
        if let Some(terms) = &terms {
            loader.report("loaded");
            table.skip_tokens_to(terms.reserved);
        }
        let run = terms.as_ref().map(|terms| &terms.run);
        Ok(Self {
            doubt: doubt(dir, &scan, run)?,
            stamp,
            terms,
            scan,
            snapshot_bytes,
            log_bytes,
        })
    }

    /// Whether no lone server has stored anything here.
    pub(crate) fn is_empty(&self) -> bool {
        self.terms.is_none()
    }

    /// Whether the directory is new or comes from a backup. It then has no record of recent leases
    /// or tokens: `--start-wait` applies, and the token counter must skip to `Token::first`.
    pub(crate) fn lacks_history(&self) -> bool {
        matches!(self.doubt, Some(Cause::NoState | Cause::Restored))
    }

    /// For how long after `stamp` leases that are not in the table may be live.
    pub(crate) fn wait_owed(&self) -> Duration {
        let terms = self.terms.as_ref().filter(|_| self.doubt.is_some());
        Duration::from_millis(terms.map_or(0, |terms| terms.horizon))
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

fn doubt(dir: &Directory, scan: &Scan, run: Option<&Run>) -> anyhow::Result<Option<Cause>> {
    Ok(match run {
        None | Some(Run::Waiting(Cause::NoState)) => Some(Cause::NoState),
        Some(_) if !scan.was_ever_synced() => Some(Cause::Restored),
        Some(Run::Waiting(cause)) => Some(*cause),
        Some(Run::Stopped) => None,
        Some(Run::Serving { boot_id }) => match boot_id.as_ref().zip(dir.boot_id()) {
            None => Some(Cause::UnknownBoot),
            Some((then, now)) if *then != now => Some(Cause::NewBoot),
            Some(_) => {
                let has_lost_writes = scan.tail() == Tail::Holes || dir.contains(NOT_WHOLE)?;
                has_lost_writes.then_some(Cause::LostWrites)
            }
        },
    })
}

struct Loader<'a> {
    table: &'a mut Table,
    stamp: Time,
    terms: Option<Terms>,
    bytes: u64,
    began: Instant,
}

impl<'a> Loader<'a> {
    const BYTES_PER_REPORT: u64 = 32 * 1024 * 1024;

    fn new(table: &'a mut Table) -> Self {
        Self {
            table,
            stamp: Time(0),
            terms: None,
            bytes: 0,
            began: Instant::now(),
        }
    }

    fn record(&mut self, record: &[u8]) -> anyhow::Result<()> {
        let (Heading { stamp, terms }, effects) = postcard::take_from_bytes(record)?;
        self.stamp = stamp;
        self.terms = terms.or(self.terms.take());
        self.count(record.len() - effects.len());
        self.effects(effects)
    }

    fn effects(&mut self, effects: &[u8]) -> anyhow::Result<()> {
        self.table.replay(effects)?;
        self.count(effects.len());
        Ok(())
    }

    fn count(&mut self, bytes: usize) {
        let reports = self.bytes / Self::BYTES_PER_REPORT;
        self.bytes += bytes as u64;
        if self.bytes / Self::BYTES_PER_REPORT > reports {
            self.report("still loading:");
        }
    }

    fn report(&self, state: &str) {
        let (leases, seconds) = (
            self.table.holder_count(),
            self.began.elapsed().as_secs_f64(),
        );
        let megabytes = self.bytes as f64 / 1e6;
        tracing::info!("{state} {leases} leases from {megabytes:.1} MB in {seconds:.2} s");
    }
}
