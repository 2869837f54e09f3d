//! A lone server's start: from what its directory held to a log that can be written.

use super::coverage::{Coverage, HorizonTarget, SYNC_PERIOD_MILLIS};
use super::record::{RecoveryInfo, ServerPhase, WaitCause};
use super::recovery::{self, NOT_WHOLE, Stored, mark_not_whole};
use super::{Durable, Policy};
use crate::clock::LeaseClock;
use crate::commit::snapshotter::Snapshotter;
use crate::commit::startup::{Storage, lacking_history, millis};
use crate::journal::{StorageError, Tail};
use crate::status::ServingState;
use crate::table::Table;
use crate::version::Version;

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
}
