//! The commit interface over the journal: `--durability lease` and `--durability sync`.
//!
//! Each turn's batch is one record, written before its replies leave. They wait for its sync too,
//! unless a start after a power cut would wait until nobody could tell that it was lost.

mod cover;
mod record;
mod recovery;
mod snapshots;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use prometheus_client::metrics::histogram::Histogram;

pub(crate) use recovery::Stored;

use crate::clock::{LeaseClock, Now, Time};
use crate::engine::{Commit, Failure, Ticket};
use crate::journal::{Background, Directory, Index, Log, SegmentSizes, StorageError, Tail};
use crate::status::{CommitStatus, LocalStatus, ServingState, StorageStatus};
use crate::table::{Table, Token};
use cover::{BEAT_MILLIS, Cover, Demand};
use record::{Heading, Run, Terms};
use recovery::NOT_WHOLE;
use snapshots::Snapshots;

pub(crate) struct DurableOptions {
    pub dir: PathBuf,
    pub sync_every_write: bool,
    pub max_recovery_wait: Duration,
    pub start_wait: Duration,
    /// Observes each sync of the log.
    pub sync_seconds: Histogram,
}

/// The flags, apart from where the files are.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub sync_every_write: bool,
    pub max_recovery_wait: Duration,
    pub start_wait: Duration,
    pub tuning: Tuning,
}

/// Sizes that tests shrink, so that a short history crosses every boundary.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub segments: SegmentSizes,
    pub token_block: u64,
    /// By how much the log may outgrow the live data before a snapshot replaces it.
    pub log_slack: u64,
    /// The bytes of a snapshot that one turn makes.
    pub snapshot_slice: usize,
}

impl Tuning {
    pub(crate) const DEFAULT: Self = Self {
        segments: SegmentSizes::DEFAULT,
        token_block: 1 << 20,
        log_slack: 4 * 1024 * 1024,
        snapshot_slice: 32 * 1024,
    };
}

pub(crate) struct Durable {
    dir: Directory,
    background: Background,
    log: Log,
    snapshots: Snapshots,
    policy: Policy,
    boot_id: Option<String>,
    standing: ServingState,
    /// The stamp and the terms as the log has them.
    stamp: Time,
    terms: Terms,
    demand: Demand,
    cover: Cover,
    /// The last record that replies must see synced.
    awaited: Index,
    last_turn: Time,
    next_beat: Time,
    /// The log's last index at the last beat.
    beaten: Index,
    heading: Vec<u8>,
}

impl Durable {
    /// Locks the directory, loads it into the empty table and resumes the lease clock.
    pub(crate) fn open(
        options: DurableOptions,
        table: &mut Table,
        clock: &mut LeaseClock,
        wake: Arc<dyn Fn() + Send + Sync>,
    ) -> anyhow::Result<Self> {
        let dir = Directory::lock(&options.dir)?;
        let background = Background::start(wake, options.sync_seconds);
        let background = background.context("cannot start the threads that write to disk")?;
        let policy = Policy {
            sync_every_write: options.sync_every_write,
            max_recovery_wait: options.max_recovery_wait,
            start_wait: options.start_wait,
            tuning: Tuning::DEFAULT,
        };
        Self::open_in(dir, background, policy, table, clock)
    }

    pub(crate) fn open_in(
        dir: Directory,
        background: Background,
        policy: Policy,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> anyhow::Result<Self> {
        recovery::refuse_member_directory(&dir)?;
        let stored = Stored::load(&dir, table)?;
        let has_unsynced_leases = stored.terms.as_ref().is_some_and(|terms| terms.horizon > 0);
        let started = Self::start(dir.clone(), background, policy, stored, table, clock);
        if started.is_err() && has_unsynced_leases {
            mark_not_whole(&dir);
        }
        Ok(started?)
    }

    /// Erases the log's tail, and appends and syncs the start record.
    fn start(
        dir: Directory,
        background: Background,
        policy: Policy,
        stored: Stored,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<Self, StorageError> {
        let mut wait = millis(stored.wait_owed());
        if stored.lacks_history() {
            wait = wait.max(millis(policy.start_wait));
            table.skip_tokens_to(Token::first(clock.now()));
        }
        if stored.scan.tail() == Tail::Holes {
            // Erasing the tail also erases the evidence.
            dir.flag(NOT_WHOLE)?;
        }
        let (stamp, boot_id) = (stored.stamp, dir.boot_id());
        let (run, standing) = match stored.doubt.filter(|_| wait > 0) {
            Some(cause) => {
                let (reason, until) = (cause.reason(), stamp.plus(wait));
                (Run::Waiting(cause), ServingState::Waiting { reason, until })
            }
            None => {
                let boot_id = boot_id.clone();
                (Run::Serving { boot_id }, ServingState::Serving)
            }
        };
        let terms = Terms {
            horizon: wait,
            reserved: table.last_token(),
            run,
        };
        let longest_horizon = match policy.sync_every_write {
            true => 0,
            false => millis(policy.max_recovery_wait),
        };
        let mut durable = Self {
            snapshots: Snapshots::new(&dir, &background, policy.tuning, &stored, table),
            log: (stored.scan).resume(background.clone(), policy.tuning.segments)?,
            dir,
            background,
            policy,
            boot_id,
            standing,
            stamp,
            terms: terms.clone(),
            demand: Demand::up_to(longest_horizon),
            cover: Cover::default(),
            awaited: 0,
            last_turn: stamp,
            next_beat: stamp.plus(BEAT_MILLIS),
            beaten: 0,
            heading: Vec::new(),
        };
        durable.append(stamp, Some(terms), &[])?;
        durable.log.sync_now()?;
        durable.beaten = durable.log.last_index();
        if durable.dir.contains(NOT_WHOLE)? {
            durable.dir.remove(NOT_WHOLE)?;
        }
        clock.resume_at(stamp);
        Ok(durable)
    }

    fn commit(&mut self, table: &mut Table, now: Time) -> Result<(), StorageError> {
        let batch = table.batch();
        // The stamp counts too: a scan reveals expiries that the timer has yet to turn into effects.
        // The timer ends a turn, so while any are left the batch is not empty.
        let reach = (!batch.is_empty()).then(|| batch.reach().max(now));
        self.last_turn = now;
        let is_beat = now >= self.next_beat;
        if is_beat {
            self.demand.forget_ended(now);
        }
        if let Some(reach) = reach {
            self.demand.note(now, reach);
        }
        let reserved = self.terms.reserved;
        let terms = self.changed_terms(table.last_token());
        if reach.is_some() || terms.is_some() || (is_beat && self.needs_ticks(table)) {
            self.append(now, terms, batch.effects())?;
        }
        let is_covered =
            |reach| !self.policy.sync_every_write && self.cover.covers(reach, table.last_token());
        if reach.is_some_and(|reach| !is_covered(reach)) {
            self.awaited = self.log.last_index();
            self.cover.awaiting(self.awaited, now, &self.terms);
            self.log.request_sync();
        } else if is_beat || self.terms.reserved > reserved || self.log.is_due_for_sync() {
            self.sync_in_background();
        }
        if is_beat {
            self.next_beat = now.plus(BEAT_MILLIS);
            if std::mem::replace(&mut self.beaten, self.log.last_index()) < self.beaten {
                self.log.request_watermark_sync();
            }
        }
        let batch_bytes = table.batch().effects().len();
        table.clear_batch();
        if self.snapshots.is_due(table, now) {
            self.begin_snapshot(table, now);
        }
        self.snapshots.advance(table, &mut self.log, batch_bytes)
    }

    /// The terms that this turn's record must carry, if they differ from those in the log.
    /// During a wait they stand, so that no stop can cancel it.
    fn changed_terms(&self, last_token: Token) -> Option<Terms> {
        if self.standing != ServingState::Serving {
            return None;
        }
        let (horizon, mut reserved) = (self.demand.horizon(), self.terms.reserved);
        let block = self.policy.tuning.token_block;
        // Half a block early, so that the sync is over before anybody needs it.
        if horizon > 0 && last_token.0 + block / 2 > reserved.0 {
            reserved = Token(last_token.0 + block);
        }
        let is_same = (horizon, reserved) == (self.terms.horizon, self.terms.reserved)
            && matches!(self.terms.run, Run::Serving { .. });
        (!is_same).then(|| Terms {
            horizon,
            reserved,
            run: Run::Serving {
                boot_id: self.boot_id.clone(),
            },
        })
    }

    /// Ticks keep a restart from lengthening leases, and keep the synced stamp fresh.
    fn needs_ticks(&self, table: &Table) -> bool {
        self.demand.horizon() > 0 || table.next_deadline().is_some()
    }

    fn append(
        &mut self,
        stamp: Time,
        terms: Option<Terms>,
        effects: &[u8],
    ) -> Result<(), StorageError> {
        let heading = Heading { stamp, terms };
        heading.encode(&mut self.heading);
        self.log.stage(&[&self.heading, effects]);
        self.snapshots.log_grew(self.log.write()?);
        self.stamp = stamp;
        if let Some(terms) = heading.terms {
            self.cover.horizon_written(terms.horizon);
            self.terms = terms;
        }
        Ok(())
    }

    fn sync_in_background(&mut self) {
        let index = self.log.last_index();
        self.cover.syncing(index, self.stamp, &self.terms);
        self.log.request_sync();
    }

    fn begin_snapshot(&mut self, table: &mut Table, now: Time) {
        let (stamp, terms) = (self.stamp, Some(self.terms.clone()));
        let mut metadata = Vec::new();
        Heading { stamp, terms }.encode(&mut metadata);
        let index = self.log.last_index();
        self.snapshots.begin(table, index, metadata, now);
        self.sync_in_background();
    }

    fn stop(&mut self, table: &mut Table, now: Time) -> Result<(), StorageError> {
        let terms = (self.standing == ServingState::Serving).then(|| Terms {
            horizon: 0,
            reserved: table.last_token(),
            run: Run::Stopped,
        });
        self.append(now, terms, table.batch().effects())?;
        table.clear_batch();
        table.abandon_capture();
        self.log.sync_now()?;
        self.log.request_watermark_sync();
        Ok(())
    }

    /// The kernel may have dropped writes that were acknowledged. The mark makes the next start
    /// wait for them. In case it fails too, this process waits for them before it lets go.
    fn fail(&self, error: StorageError) -> Failure {
        mark_not_whole(&self.dir);
        Failure {
            error: error.into(),
            linger: Duration::from_millis(self.demand.horizon()),
        }
    }
}

fn mark_not_whole(dir: &Directory) {
    if let Err(error) = dir.flag(NOT_WHOLE) {
        tracing::error!("the log may lack recent leases, and is not marked so: {error}");
    }
}

/// Rounded up, and capped at a length that the lease clock can count.
fn millis(duration: Duration) -> u64 {
    duration.as_micros().div_ceil(1000).min(1 << 40) as u64
}

impl Commit for Durable {
    fn begin_turn(
        &mut self,
        _: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<ServingState, Failure> {
        self.background.check().map_err(|error| self.fail(error))?;
        self.cover.synced(self.log.synced_index());
        if let ServingState::Waiting { until, .. } = self.standing
            && clock.now().time() >= until
        {
            self.standing = ServingState::Serving;
        }
        Ok(self.standing)
    }

    fn end_turn(&mut self, table: &mut Table, now: Now) -> Result<Ticket, Failure> {
        let committed = self.commit(table, now.time());
        committed.map_err(|error| self.fail(error))?;
        Ok(Ticket(self.awaited))
    }

    fn committed(&self) -> Ticket {
        Ticket(self.log.synced_index())
    }

    fn next_wake(&self, table: &Table) -> Option<Time> {
        if self.snapshots.wants_turn() {
            // A slice each millisecond, not one after another, leaves the core free for clients.
            return Some(self.last_turn.plus(1));
        }
        let needs_beat = self.log.last_index() > self.beaten || self.needs_ticks(table);
        let wait_ends = match self.standing {
            ServingState::Waiting { until, .. } => Some(until),
            _ => None,
        };
        let beat = needs_beat.then_some(self.next_beat);
        beat.into_iter().chain(wait_ends).min()
    }

    fn request_snapshot(&mut self) -> bool {
        self.snapshots.request();
        true
    }

    fn status(&self) -> CommitStatus {
        let Self { log, snapshots, .. } = self;
        CommitStatus {
            durability: if self.policy.sync_every_write {
                "sync"
            } else {
                "lease"
            },
            storage: Some(StorageStatus {
                is_taking_snapshot: snapshots.in_progress(),
                snapshots_taken: snapshots.completed,
                log_bytes: log.bytes(),
            }),
            local: Some(LocalStatus {
                horizon_millis: self.terms.horizon,
                snapshot_bytes: snapshots.bytes,
                last_index: log.last_index(),
                synced_index: log.synced_index(),
            }),
            group: None,
        }
    }

    fn close(&mut self, table: &mut Table, now: Now) -> Result<(), Failure> {
        let stopped = self.stop(table, now.time());
        stopped.map_err(|error| self.fail(error))
    }
}
