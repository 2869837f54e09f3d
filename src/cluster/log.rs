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

use super::papers::Papers;
use super::snapshots::Tuning;
use super::types::{Entry, LogId, Types, Vote, encode, weight};
use crate::clock::Clock;
use crate::journal::{Background, Directory, Index, Log, Scan, StorageError};

/// Entries in one message to a follower, unless the first alone is larger.
pub(super) const MESSAGE_BYTES: usize = 512 * 1024;

#[derive(Clone)]
pub(super) struct RaftLog(Rc<RefCell<Inner>>);

struct Inner {
    journal: Log,
    papers: Rc<Papers>,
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

impl RaftLog {
    pub(super) fn open(
        dir: &Directory,
        papers: Rc<Papers>,
        background: Background,
        clock: Arc<dyn Clock>,
        tuning: Tuning,
    ) -> Result<Self, StorageError> {
        let scan = Scan::read(dir, papers.get().log_base, |_, _| Ok(()))?;
        let journal = scan.resume(background, tuning.segments)?;
        Ok(Self(Rc::new(RefCell::new(Inner {
            loaded_through: journal.last_index(),
            loaded_at: clock.monotonic(),
            journal,
            papers,
            clock,
            recent: VecDeque::new(),
            recent_bytes: 0,
            recent_limit: tuning.recent_bytes,
            unsynced: VecDeque::new(),
        }))))
    }

    /// Tells openraft of the entries that the sync thread has covered.
    pub(super) fn report_synced(&self) {
        self.0.borrow_mut().report_synced();
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.borrow().journal.bytes()
    }

    /// Entries from here on are worth keeping for a follower that is a little behind.
    pub(super) fn first_recent(&self) -> u64 {
        self.0.borrow().first_recent()
    }

    /// Those of the range that the log holds, up to the first that goes past `most_bytes`.
    pub(super) fn entries(&self, range: Range<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        let log = self.0.borrow();
        let (mut entries, mut bytes, mut fault) = (Vec::new(), 0, None);
        let first_recent = log.first_recent();
        let stored = range.start.saturating_add(1)..range.end.min(first_recent) + 1;
        let read = log.journal.read(stored, |index, record| {
            match postcard::from_bytes::<Entry>(record) {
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
        work(&mut self.0.borrow_mut()).map_err(io::Error::other)
    }
}

fn mark(entry: &mut Entry, received: Option<Duration>) {
    if let EntryPayload::Normal(proposal) = &mut entry.payload {
        proposal.received = received;
    }
}

impl Inner {
    fn first_recent(&self) -> u64 {
        self.journal.last_index() - self.recent.len() as u64
    }

    fn report_synced(&mut self) {
        let synced = self.journal.synced_index();
        while let Some((_, callback)) = self.unsynced.pop_front_if(|(index, _)| *index <= synced) {
            callback.io_completed(Ok(()));
        }
    }

    fn append(&mut self, entries: impl Iterator<Item = Entry>) -> Result<(), StorageError> {
        let entries = Vec::from_iter(entries);
        for (position, entry) in entries.iter().enumerate() {
            let index = entry.log_id.index;
            let is_empty = self.journal.first_index() > self.journal.last_index();
            // openraft lets an empty log start anywhere.
            if position == 0 && is_empty && index > self.journal.last_index() {
                self.papers.update(|facts| facts.log_base = index)?;
                self.journal.purge_through(index)?;
            }
            let record = self.journal.stage(&[&encode(entry)]);
            assert_eq!(record, index + 1, "the log has no holes");
        }
        // `recent` must end where the journal does, also when the write fails.
        self.journal.write()?;
        let now = self.clock.monotonic();
        for mut entry in entries {
            mark(&mut entry, Some(now));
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

    /// Before the end of the log moves, so that no callback is left waiting for an erased record.
    fn settle(&mut self) -> Result<(), StorageError> {
        self.journal.sync_now()?;
        self.report_synced();
        Ok(())
    }

    fn keep_recent(&mut self, keep: impl Fn(u64) -> bool) {
        self.recent.retain(|entry| keep(entry.log_id.index));
        self.recent_bytes = self.recent.iter().map(weight).sum();
    }
}

impl RaftLogReader<Types> for RaftLog {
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
        Ok(self.0.borrow().papers.get().vote)
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.0.borrow();
        let (end, last_purged_log_id) = (log.journal.last_index(), log.papers.get().purged);
        let last = self.entries(end.saturating_sub(1)..end, usize::MAX)?.pop();
        Ok(LogState {
            last_purged_log_id,
            last_log_id: last.map(|entry| entry.log_id).or(last_purged_log_id),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.change(|log| {
            // openraft takes a stored vote to mean that all earlier writes are stored too.
            log.settle()?;
            log.papers.update(|facts| facts.vote = Some(*vote))
        })
    }

    /// Returns before the sync, so that the leader's runs while its followers receive the entries.
    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry>,
    {
        self.change(|log| {
            log.append(entries.into_iter())?;
            log.unsynced.push_back((log.journal.last_index(), callback));
            log.journal.request_sync();
            log.report_synced();
            Ok(())
        })
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.change(|log| {
            let kept = last.next_index().max(log.journal.first_index() - 1);
            log.settle()?;
            // If the journal fails half way, nothing is left that could be out of step with it.
            log.keep_recent(|_| false);
            log.loaded_through = log.loaded_through.min(kept);
            log.journal.truncate_after(kept)
        })
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.change(|log| {
            log.settle()?;
            let base = log.papers.get().log_base.max(last.index + 1);
            log.papers
                .update(|facts| (facts.purged, facts.log_base) = (Some(last), base))?;
            log.keep_recent(|index| index >= base);
            log.journal.request_watermark_sync();
            log.journal.purge_through(base)
        })
    }
}
