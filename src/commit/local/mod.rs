//! The commit interface over the journal: `--durability lease` and `--durability sync`.
//!
//! Each turn's batch is one record, written before its replies leave. They wait for its sync too,
//! unless a start after a power cut would wait until nobody could tell that it was lost.

mod coverage;
mod image;
mod policy;
mod record;
mod recovery;
mod start;

use std::time::Duration;

pub(crate) use image::write_backup;
pub(super) use image::{read_directory, read_file, write_directory};
pub(crate) use policy::{Policy, Tuning};
#[cfg(test)]
pub(crate) use recovery::mark_bypassed;
pub(crate) use recovery::{Stored, bypass_directory};

use super::snapshotter::Snapshotter;
use crate::clock::{LeaseClock, Now, Time};
use crate::engine::{Commit, Failure, Ticket};
use crate::journal::{Background, Directory, Index, Log, StorageError};
use crate::status::{CommitStatus, LocalStatus, ServingState};
use crate::table::{Table, Token};
use coverage::{Coverage, HorizonTarget, SYNC_PERIOD_MILLIS};
use record::{RecordHeader, RecoveryInfo, ServerPhase};
use recovery::mark_not_whole;

/// A tick is a record that holds only the lease clock. While a deadline is pending the log is never
/// further behind than this, which is half of what a crash may cost a lease: timers can be late.
const TICK_MILLIS: u64 = 50;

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
