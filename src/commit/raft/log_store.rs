//! openraft's log, kept in the journal. Entry `n` is the journal's record `n + 1`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};

use super::format::{self, HardState, decode_entry, encode};
use super::hard_state::MetaStore;
use super::tuning::Tuning;
use super::types::{Entry, LogId, MESSAGE_BYTES, Types, Vote, effects, weight};
use super::watched::Watched;
use crate::clock::Clock;
use crate::journal::{Directory, Index, Log, Scan, SnapshotReader, StorageError};
use crate::table::raised_version;

#[derive(Clone)]
pub(crate) struct LogStore {
    inner: Rc<RefCell<Inner>>,
    meta: Rc<MetaStore>,
    /// How many proposals have been appended since the start.
    pub(super) proposals: Rc<Watched<usize>>,
}

struct Inner {
    journal: Log,
    last_id: Option<LogId>,
    clock: Arc<dyn Clock>,
    /// The last entries, so that a healthy group never reads its disks.
    recent: VecDeque<Entry>,
    recent_bytes: usize,
    recent_limit: usize,
    unsynced: VecDeque<(Index, IOFlushed<Types>)>,
    /// Records up to this one were in the log by `loaded_at`.
    loaded_through: Index,
    loaded_at: Duration,
}

/// Refuses a directory that has lost files. Its member may have told a leader that it has
/// entries which are gone, and could then elect one that lacks them.
pub(super) fn scan(
    dir: &Directory,
    state: &HardState,
    visit: impl FnMut(Index, &[u8]) -> anyhow::Result<()>,
) -> Result<Scan, StorageError> {
    let scan = Scan::read(dir, state.log_base, visit)?;
    // A member stores its vote for a leader before it takes any entry.
    if state.vote.is_some() {
        scan.require_files("this member has taken part in its group")?;
    }
    if SnapshotReader::newest(dir)?.map_or(0, |snapshot| snapshot.index) < state.log_base {
        return Err(dir.missing("snapshot-*", "the log was cut in favour of a snapshot"));
    }
    Ok(scan)
}

impl LogStore {
    pub(super) fn open(
        meta: Rc<MetaStore>,
        clock: Arc<dyn Clock>,
        tuning: Tuning,
    ) -> Result<Self, StorageError> {
        let (state, dir) = (meta.get().clone(), &meta.dir);
        let mut last_id = state.purged.map(Into::into);
        let scan = scan(dir, &state, |_, record| {
            last_id = Some(decode_entry(record)?.log_id);
            Ok(())
        })?;
        let mut journal = scan.resume(meta.background.clone(), tuning.segments)?;
        journal.create_watermark()?;
        let inner = Rc::new(RefCell::new(Inner {
            loaded_through: journal.last_index(),
            loaded_at: clock.monotonic(),
            journal,
            last_id,
            clock,
            recent: VecDeque::new(),
            recent_bytes: 0,
            recent_limit: tuning.recent_bytes,
            unsynced: VecDeque::new(),
        }));
        let proposals = Rc::default();
        Ok(Self {
            inner,
            meta,
            proposals,
        })
    }

    /// That of the last entry, or of the last that was purged.
    pub(super) fn last_id(&self) -> Option<LogId> {
        self.inner.borrow().last_id
    }

    /// Tells openraft of the entries that the sync thread has covered.
    pub(super) fn report_synced(&self) {
        self.inner.borrow_mut().report_synced();
    }

    pub(super) fn bytes(&self) -> u64 {
        self.inner.borrow().journal.bytes()
    }

    /// Entries from here on are worth keeping for a follower that is a little behind.
    pub(super) fn first_recent(&self) -> u64 {
        self.inner.borrow().first_recent()
    }

    /// Those of the range that the log holds, up to the first that goes past `most_bytes`.
    pub(super) fn entries(&self, range: Range<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        let log = self.inner.borrow();
        let (mut entries, mut bytes, mut fault) = (Vec::new(), 0, None);
        let first_recent = log.first_recent();
        let stored = range.start.saturating_add(1)..range.end.min(first_recent) + 1;
        let read = log.journal.read(stored, |index, record| {
            match decode_entry(record) {
                Ok(mut entry) => {
                    mark(
                        &mut entry,
                        (index <= log.loaded_through).then_some(log.loaded_at),
                    );
                    bytes += weight(&entry);
                    entries.push(entry);
                }
                Err(error) => fault = Some(error),
            }
            fault.is_none() && bytes < most_bytes
        });
        read.map_err(io::Error::other)?;
        if let Some(error) = fault {
            return Err(io::Error::other(error));
        }
        let skipped = range.start.saturating_sub(first_recent) as usize;
        for entry in log.recent.iter().skip(skipped) {
            if entry.log_id.index >= range.end || bytes >= most_bytes {
                break;
            }
            bytes += weight(entry);
            entries.push(entry.clone());
        }
        Ok(entries)
    }

    fn change(&self, work: impl FnOnce(&mut Inner) -> Result<(), StorageError>) -> io::Result<()> {
        work(&mut self.inner.borrow_mut()).map_err(io::Error::other)
    }

    /// Waits for the sync thread. Moving the end of the log needs that before, so that no callback
    /// is left waiting for an erased record, and after, so that no record is written too soon.
    async fn flush(&self) -> io::Result<()> {
        let flushing = self.meta.background.run_after_syncs(|| Ok(()));
        flushing.await.map_err(io::Error::other)?;
        self.report_synced();
        Ok(())
    }

    /// Empties the log, which goes on after record `base`.
    async fn restart_after(&self, base: Index, purged: Option<LogId>) -> io::Result<()> {
        let storing = self.meta.update(|state| {
            (state.log_base, state.purged) = (base, purged.map(Into::into).or(state.purged));
        });
        storing.await.map_err(io::Error::other)?;
        self.change(|log| {
            log.report_synced();
            log.keep_recent(|_| false);
            log.last_id = purged.or(log.last_id);
            log.journal.purge_through(base)
        })?;
        self.flush().await
    }
}

fn mark(entry: &mut Entry, received: Option<Duration>) {
    if let EntryPayload::Normal(proposal) = &mut entry.payload {
        proposal.received = received;
    }
}

impl Inner {
    /// The journal's first and last.
    fn records(&self) -> (Index, Index) {
        (self.journal.first_index(), self.journal.last_index())
    }

    fn first_recent(&self) -> u64 {
        self.journal.last_index() - self.recent.len() as u64
    }

    fn report_synced(&mut self) {
        let synced = self.journal.synced_index();
        while let Some((_, callback)) = self.unsynced.pop_front_if(|(index, _)| *index <= synced) {
            callback.io_completed(Ok(()));
        }
    }

    fn append(&mut self, entries: Vec<Entry>) -> Result<(), StorageError> {
        for entry in &entries {
            let record = self.journal.stage(&[&encode(&format::Entry::from(entry))]);
            assert_eq!(record, entry.log_id.index + 1, "the log has no holes");
        }
        // `recent` must end where the journal does, also when the write fails.
        self.journal.write()?;
        let now = self.clock.monotonic();
        for mut entry in entries {
            mark(&mut entry, Some(now));
            self.last_id = Some(entry.log_id);
            self.recent_bytes += weight(&entry);
            self.recent.push_back(entry);
        }
        while self.recent_bytes > self.recent_limit
            && let Some(oldest) = self.recent.pop_front()
        {
            self.recent_bytes -= weight(&oldest);
        }
        Ok(())
    }

    fn keep_recent(&mut self, keep: impl Fn(u64) -> bool) {
        self.recent.retain(|entry| keep(entry.log_id.index));
        self.recent_bytes = self.recent.iter().map(weight).sum();
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64>>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index + 1,
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.entries(start..end, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.entries(start..end, MESSAGE_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.meta.vote())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.meta.get().purged.map(Into::into),
            last_log_id: self.last_id(),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    /// openraft takes a stored vote to mean that all earlier writes are stored too.
    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let saving = self.meta.save_vote(*vote);
        saving.await.map_err(io::Error::other)?;
        self.report_synced();
        if !self.inner.borrow().unsynced.is_empty() {
            self.flush().await?;
        }
        Ok(())
    }

    /// Returns before the sync, so that the leader's runs while its followers receive the entries.
    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry>,
    {
        let entries = Vec::from_iter(entries);
        let versions = entries.iter().map(|entry| raised_version(effects(entry)));
        if let Some(version) = versions.flatten().max() {
            let raising = self.meta.raise_format(version);
            raising.await.map_err(io::Error::other)?;
        }
        let (first, last) = self.inner.borrow().records();
        // openraft lets an empty log start anywhere.
        if let Some(start) = entries.first().map(|entry| entry.log_id.index)
            && first > last
            && start > last
        {
            self.restart_after(start, None).await?;
        }
        let is_proposal = |entry: &&Entry| matches!(entry.payload, EntryPayload::Normal(_));
        let proposals = self.proposals.get() + entries.iter().filter(is_proposal).count();
        self.change(|log| {
            log.append(entries)?;
            self.proposals.set(proposals);
            log.unsynced.push_back((log.journal.last_index(), callback));
            log.journal.request_sync();
            log.report_synced();
            Ok(())
        })
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let (first, end) = self.inner.borrow().records();
        let kept = last.next_index().max(first - 1);
        if kept >= end {
            return Ok(());
        }
        self.flush().await?;
        let last_kept = self
            .entries(kept.saturating_sub(1)..kept, usize::MAX)?
            .pop();
        let purged = self.meta.get().purged.map(Into::into);
        self.change(|log| {
            // If the journal fails half way, nothing is left that could be out of step with it.
            log.keep_recent(|_| false);
            log.loaded_through = log.loaded_through.min(kept);
            log.last_id = last_kept.map(|entry| entry.log_id).or(purged);
            log.journal.truncate_after(kept)
        })?;
        self.flush().await
    }

    /// Within the log it waits for no sync, since openraft does nothing else meanwhile.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let base = self.meta.get().log_base.max(last.index + 1);
        if base > self.inner.borrow().journal.last_index() {
            return self.restart_after(base, Some(last)).await;
        }
        self.meta.update_by_chore(|state| {
            (state.purged, state.log_base) = (Some(last.into()), base);
        });
        self.change(|log| {
            log.keep_recent(|index| index >= base);
            log.last_id = log.last_id.max(Some(last));
            log.journal.request_watermark_sync();
            log.journal.purge_through(base)
        })
    }
}
