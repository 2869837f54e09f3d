//! The commit interface over the journal: `--durability lease` and `--durability sync`.
//!
//! Each turn's batch is one record, written before its replies leave. They wait for its sync too,
//! unless a start after a power cut would wait until nobody could tell that it was lost.

mod coverage;
mod record;
mod recovery;

use std::time::Duration;

#[cfg(test)]
pub(crate) use recovery::mark_bypassed;
pub(crate) use recovery::{Stored, bypass_directory};

use super::snapshotter::{Pacing, Snapshotter};
use super::startup::{Storage, lacking_history, millis};
use crate::clock::{LeaseClock, Now, Time};
use crate::engine::{Commit, Failure, Ticket};
use crate::journal::{Background, Directory, Index, Log, SegmentSizes, StorageError, Tail};
use crate::status::{CommitStatus, LocalStatus, ServingState};
use crate::table::{Table, Token};
use crate::version::Version;
use coverage::{Coverage, HorizonTarget, SYNC_PERIOD_MILLIS};
use record::{RecordHeader, RecoveryInfo, ServerPhase, WaitCause};
use recovery::NOT_WHOLE;

/// A tick is a record that holds only the lease clock. While a deadline is pending the log is never
/// further behind than this, which is half of what a crash may cost a lease: timers can be late.
const TICK_MILLIS: u64 = 50;

/// What the flags ask for.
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
    pub snapshots: Pacing,
}

impl Tuning {
    pub(crate) const DEFAULT: Self = Self {
        segments: SegmentSizes::DEFAULT,
        token_block: 1 << 20,
        snapshots: Pacing {
            log_slack: 4 * 1024 * 1024,
            slice: 32 * 1024,
            spacing_millis: 1000,
        },
    };
}

pub(crate) struct Durable {
    dir: Directory,
    background: Background,
    log: Log,
    snapshots: Snapshotter,
    policy: Policy,
    boot_id: Option<String>,
    standing: ServingState,
    /// The stamp and the recovery info as the log has them.
    stamp: Time,
    recovery: RecoveryInfo,
    horizon_target: HorizonTarget,
    coverage: Coverage,
    /// The last record that replies must see synced.
    awaited_index: Index,
    last_turn: Time,
    period_ends: Time,
    /// The log's last index when this sync period began.
    period_start_index: Index,
    header: Vec<u8>,
}

impl Durable {
    /// Loads the directory into the empty table, and resumes the lease clock.
    pub(crate) fn open(
        storage: Storage,
        policy: Policy,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> anyhow::Result<Self> {
        let dir = storage.dir.clone();
        recovery::refuse_member_directory(&dir)?;
        let stored = Stored::load(&dir, table)?;
        let has_unsynced_leases = stored
            .recovery
            .as_ref()
            .is_some_and(|recovery| recovery.horizon > 0);
        let started = Self::start(storage, policy, stored, table, clock);
        if started.is_err() && has_unsynced_leases {
            mark_not_whole(&dir);
        }
        Ok(started?)
    }

    /// Erases the log's tail, and appends and syncs the start record.
    fn start(
        storage: Storage,
        policy: Policy,
        stored: Stored,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<Self, StorageError> {
        let mut snapshots = Snapshotter::new(storage.clone(), policy.tuning.snapshots);
        snapshots.loaded(table, stored.snapshot_bytes, stored.log_bytes, stored.stamp);
        let Storage { dir, background } = storage;
        let mut wait = millis(stored.wait_owed());
        if stored.lacks_history() {
            wait = wait.max(lacking_history(table, clock.now(), policy.start_wait));
        } else if millis(policy.start_wait) > wait {
            tracing::info!(
                "--start-wait does not apply, because {} accounts for every lease granted from \
                 it. If another server has stood in for this one, stop, create a file named \
                 {NOT_WHOLE} there and start again",
                dir.path().display()
            );
        }
        if stored.wait_cause == Some(WaitCause::NotWhole) && stored.scan.tail() == Tail::Holes {
            // Erasing the tail also erases the evidence.
            dir.flag(NOT_WHOLE)?;
        }
        let (stamp, boot_id) = (stored.stamp, dir.boot_id());
        let (phase, standing) = match stored.wait_cause.filter(|_| wait > 0) {
            Some(cause) => {
                let (reason, until) = (cause.reason(), stamp.plus(wait));
                (
                    ServerPhase::Waiting(cause),
                    ServingState::Waiting { reason, until },
                )
            }
            None => {
                let boot_id = boot_id.clone();
                (ServerPhase::Serving { boot_id }, ServingState::Serving)
            }
        };
        let recovery = RecoveryInfo {
            horizon: wait,
            reserved_token: table.last_token(),
            phase,
        };
        let longest_horizon = match policy.sync_every_write {
            true => 0,
            false => millis(policy.max_recovery_wait),
        };
        let mut durable = Self {
            snapshots,
            log: (stored.scan).resume(background.clone(), policy.tuning.segments)?,
            dir,
            background,
            policy,
            boot_id,
            standing,
            stamp,
            recovery: recovery.clone(),
            horizon_target: HorizonTarget::up_to(longest_horizon),
            coverage: Coverage::default(),
            awaited_index: 0,
            last_turn: stamp,
            period_ends: stamp.plus(SYNC_PERIOD_MILLIS),
            period_start_index: 0,
            header: Vec::new(),
        };
        table.raise_version(Version::LATEST);
        durable.append(stamp, Some(recovery), table.batch().effects())?;
        table.clear_batch();
        durable.log.sync_now()?;
        durable.period_start_index = durable.log.last_index();
        if durable.dir.contains(NOT_WHOLE)? {
            durable.dir.remove(NOT_WHOLE)?;
            durable.dir.sync()?;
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
        let period_is_over = now >= self.period_ends;
        if period_is_over {
            self.horizon_target.forget_ended(now);
        }
        if let Some(reach) = reach {
            self.horizon_target.note(now, reach);
        }
        let reserved_token = self.recovery.reserved_token;
        let recovery = self.changed_recovery(table.last_token());
        let is_tick = (period_is_over && self.needs_ticks(table))
            || (now >= self.next_tick() && table.next_deadline().is_some());
        if reach.is_some() || recovery.is_some() || is_tick {
            self.append(now, recovery, batch.effects())?;
        }
        let is_covered = |reach| {
            !self.policy.sync_every_write && self.coverage.covers(reach, table.last_token())
        };
        if reach.is_some_and(|reach| !is_covered(reach)) {
            self.awaited_index = self.log.last_index();
            self.coverage
                .awaiting(self.awaited_index, now, &self.recovery);
            self.log.request_sync();
        } else if period_is_over
            || self.recovery.reserved_token > reserved_token
            || self.log.is_due_for_sync()
        {
            self.sync_in_background();
        }
        if period_is_over {
            self.period_ends = now.plus(SYNC_PERIOD_MILLIS);
            if std::mem::replace(&mut self.period_start_index, self.log.last_index())
                < self.period_start_index
            {
                self.log.request_watermark_sync();
            }
        }
        let batch_bytes = table.batch().effects().len();
        table.clear_batch();
        if self.snapshots.is_due(table, now) {
            self.begin_snapshot(table, now);
        }
        self.snapshots
            .advance(table, batch_bytes, self.log.synced_index());
        let completed = self.snapshots.take_completed();
        completed.map_or(Ok(()), |index| self.log.purge_through(index))
    }

    /// The recovery info that this turn's record must carry, if it differs from the log's.
    /// During a wait it stands, so that no stop can cancel it.
    fn changed_recovery(&self, last_token: Token) -> Option<RecoveryInfo> {
        if self.standing != ServingState::Serving {
            return None;
        }
        let (horizon, mut reserved_token) =
            (self.horizon_target.horizon(), self.recovery.reserved_token);
        // A start that skips the block also waits out the horizon. With no more than one token for
        // each microsecond of that, tokens do not gain on the wall clock, which a restore goes by.
        let block = self.policy.tuning.token_block.min(horizon * 1000);
        // Half a block early, so that the sync is over before anybody needs it.
        if horizon > 0 && last_token.0 + block / 2 > reserved_token.0 {
            reserved_token = Token(last_token.0 + block);
        }
        let is_same = (horizon, reserved_token)
            == (self.recovery.horizon, self.recovery.reserved_token)
            && matches!(self.recovery.phase, ServerPhase::Serving { .. });
        (!is_same).then(|| RecoveryInfo {
            horizon,
            reserved_token,
            phase: ServerPhase::Serving {
                boot_id: self.boot_id.clone(),
            },
        })
    }

    fn next_tick(&self) -> Time {
        self.stamp.plus(TICK_MILLIS)
    }

    /// Ticks keep a restart from lengthening leases, and keep the synced stamp fresh.
    fn needs_ticks(&self, table: &Table) -> bool {
        self.horizon_target.horizon() > 0 || table.next_deadline().is_some()
    }

    fn append(
        &mut self,
        stamp: Time,
        recovery: Option<RecoveryInfo>,
        effects: &[u8],
    ) -> Result<(), StorageError> {
        let header = RecordHeader { stamp, recovery };
        header.encode(&mut self.header);
        self.log.stage(&[&self.header, effects]);
        self.snapshots.log_grew(self.log.write()?);
        self.stamp = stamp;
        if let Some(recovery) = header.recovery {
            self.coverage.horizon_written(recovery.horizon);
            self.recovery = recovery;
        }
        Ok(())
    }

    fn sync_in_background(&mut self) {
        let index = self.log.last_index();
        self.coverage.syncing(index, self.stamp, &self.recovery);
        self.log.request_sync();
    }

    fn begin_snapshot(&mut self, table: &mut Table, now: Time) {
        let (stamp, recovery) = (self.stamp, Some(self.recovery.clone()));
        let mut metadata = Vec::new();
        RecordHeader { stamp, recovery }.encode(&mut metadata);
        self.snapshots.begin(table, now);
        self.snapshots.confirm(self.log.last_index(), metadata);
        self.sync_in_background();
    }

    fn stop(&mut self, table: &mut Table, now: Time) -> Result<(), StorageError> {
        let recovery = (self.standing == ServingState::Serving).then(|| RecoveryInfo {
            horizon: 0,
            reserved_token: table.last_token(),
            phase: ServerPhase::Stopped,
        });
        self.append(now, recovery, table.batch().effects())?;
        table.clear_batch();
        table.abandon_capture();
        self.log.sync_now()?;
        self.log.request_watermark_sync();
        Ok(())
    }

    /// The kernel may have dropped writes that were acknowledged before their sync. The mark makes
    /// the next start wait for them. In case it fails too, this process waits before it lets go.
    fn fail(&self, error: StorageError) -> Failure {
        if !self.policy.sync_every_write {
            mark_not_whole(&self.dir);
        }
        Failure {
            error: error.into(),
            linger: Duration::from_millis(self.horizon_target.horizon()),
        }
    }
}

fn mark_not_whole(dir: &Directory) {
    if let Err(error) = dir.flag(NOT_WHOLE) {
        tracing::error!("the log may lack recent leases, and is not marked so: {error}");
    }
}

impl Commit for Durable {
    fn begin_turn(
        &mut self,
        _: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<ServingState, Failure> {
        self.background.check().map_err(|error| self.fail(error))?;
        self.coverage.synced(self.log.synced_index());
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
        Ok(Ticket(self.awaited_index))
    }

    fn committed(&self) -> Ticket {
        Ticket(self.log.synced_index())
    }

    fn next_wake(&self, table: &Table) -> Option<Time> {
        if self.snapshots.wants_turn() || self.snapshots.is_requested() {
            // A slice each millisecond, not one after another, leaves the core free for clients.
            return Some(self.last_turn.plus(1));
        }
        let needs_period =
            self.log.last_index() > self.period_start_index || self.needs_ticks(table);
        let wait_ends = match self.standing {
            ServingState::Waiting { until, .. } => Some(until),
            _ => None,
        };
        let period = needs_period.then_some(self.period_ends);
        let tick = table.next_deadline().map(|_| self.next_tick());
        [period, tick, wait_ends].into_iter().flatten().min()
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
            storage: Some(snapshots.status(log.bytes())),
            local: Some(LocalStatus {
                horizon_millis: self.recovery.horizon,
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
