//! openraft's state machine: applying entries and snapshots to the replica.

use std::io;
use std::rc::Rc;

use anyhow::anyhow;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use tokio::task::yield_now;

use super::hard_state::MetaStore;
use super::log_store::LogStore;
use super::replica::{Phase, Replica};
use super::snapshots::{self, Chunks, Snapshot, SnapshotData};
use super::types::{
    Applied, Entry, LogId, MESSAGE_BYTES, Membership, SnapshotMeta, Types, effects, weight,
};
use crate::commit::startup::Loader;
use crate::journal::SnapshotReader;
use crate::table::{Table, raised_version};

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;

#[derive(Clone)]
pub(crate) struct StateMachine {
    replica: Rc<Replica>,
    meta: Rc<MetaStore>,
    log: LogStore,
}

impl StateMachine {
    /// Starts from the stored snapshot. The leader says how much of the log is committed.
    pub(super) async fn open(
        replica: Rc<Replica>,
        meta: Rc<MetaStore>,
        log: LogStore,
    ) -> io::Result<Self> {
        let machine = Self { replica, meta, log };
        if let Some((applied, _)) = machine.stored()? {
            machine.replica.state().applied = applied;
        }
        machine.restore_table().await?;
        Ok(machine)
    }

    /// Stops the server with the cause. A busy openraft would say only that a channel has closed.
    fn report(&self, error: &io::Error) {
        self.replica.fail(anyhow!("{error}"));
    }

    fn stored(&self) -> io::Result<Option<(Applied, SnapshotReader)>> {
        snapshots::newest(&self.meta.dir).map_err(io::Error::other)
    }

    /// Returns with the table here, and holding the committed state.
    async fn restore_table(&self) -> io::Result<()> {
        while !self.replica.state().has_committed_table() {
            self.replica.reclaim_table().await;
            if self.replica.state().stale {
                self.replica.state().stale = !self.load().await?;
            }
        }
        Ok(())
    }

    /// Builds the table from the disk, in slices, so that peers are answered meanwhile.
    /// Returns false if a newer snapshot has taken away entries that it needed.
    async fn load(&self) -> io::Result<bool> {
        let (mut loader, mut next) = (Loader::new(), 0);
        self.replica.state().table.reset();
        if let Some((_, mut snapshot)) = self.stored()? {
            let mut load_chunk = || loader.chunk(&mut self.replica.state().table, &mut snapshot);
            while load_chunk().map_err(io::Error::other)? {
                yield_now().await;
            }
            next = snapshot.index;
        }
        let end = self.replica.state().applied.last.next_index();
        while next < end {
            let entries = self.log.entries(next..end, MESSAGE_BYTES)?;
            if entries
                .first()
                .is_none_or(|entry| entry.log_id.index != next)
            {
                return match self.stored()? {
                    Some((_, newer)) if newer.index > next => Ok(false),
                    _ => Err(io::Error::other(format!("the log lacks entry {next}"))),
                };
            }
            for entry in &entries {
                let table = &mut self.replica.state().table;
                let loaded = loader.record(table, effects(entry), weight(entry));
                loaded.map_err(io::Error::other)?;
                skip_tokens(table, entry);
            }
            next += entries.len() as u64;
            yield_now().await;
        }
        let state = &mut *self.replica.state();
        loader.finish(&state.table);
        let (table, stamp) = (&state.table, state.applied.stamp);
        state
            .snapshots
            .loaded(table, loader.snapshot_bytes, loader.log_bytes, stamp);
        self.replica.version.set(table.version());
        Ok(true)
    }

    async fn apply_entry(&self, entry: Entry) -> io::Result<()> {
        // A leadership begins after all earlier entries of its leader are applied. So a later one is
        // its own, and the engine has put those effects in the table already.
        let is_own = self
            .replica
            .state()
            .leadership
            .as_ref()
            .is_some_and(|leadership| {
                leadership.leader == entry.log_id.leader_id
                    && self.replica.phase.get() != Some(Phase::Over)
            });
        if !is_own {
            self.restore_table().await?;
            let table = &mut self.replica.state().table;
            table.replay(effects(&entry)).map_err(io::Error::other)?;
            skip_tokens(table, &entry);
        }
        if let Some(version) = raised_version(effects(&entry)) {
            tracing::info!("the group has version {version}");
            self.replica.version.set(version);
        }
        let state = &mut *self.replica.state();
        state.applied.last = Some(entry.log_id);
        state.snapshots.log_grew(weight(&entry) as u64);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                state.applied.membership = Membership::new(Some(entry.log_id), membership);
            }
            EntryPayload::Normal(proposal) => {
                state.applied.stamp = proposal.stamp;
                state.received = proposal
                    .received
                    .unwrap_or_else(|| self.replica.clock.monotonic());
                if is_own && state.pipeline.commit_oldest().begins_snapshot {
                    snapshots::confirm(&mut state.snapshots, &state.applied);
                }
            }
        }
        if is_own || state.snapshots.is_due(&state.table, state.applied.stamp) {
            self.replica.wake_engine();
        }
        Ok(())
    }
}

/// A leader may have drawn tokens that no effect shows.
fn skip_tokens(table: &mut Table, entry: &Entry) {
    if let EntryPayload::Normal(proposal) = &entry.payload {
        table.skip_tokens_to(proposal.last_token);
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let applied = &self.replica.state().applied;
        Ok((applied.last, applied.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        let mut bytes = 0;
        let report = |error: &_| self.report(error);
        while let Some((entry, responder)) = entries.try_next().await.inspect_err(report)? {
            bytes += weight(&entry);
            self.apply_entry(entry).await.inspect_err(report)?;
            if let Some(responder) = responder {
                responder.send(());
            }
            if bytes > MESSAGE_BYTES {
                bytes = 0;
                yield_now().await;
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        Some(Builder {
            machine: self.clone(),
            force,
        })
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder {
            machine: self.clone(),
            force: true,
        }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        self.replica.reclaim_table().await;
        {
            let state = &mut *self.replica.state();
            state.snapshots.abandon(&mut state.table);
            state.stale = true;
            state.applied = data.applied.clone();
            state.received = self.replica.clock.monotonic();
        }
        let report = |error: &_| self.report(error);
        let stored = data.store(&self.meta).await;
        stored.map_err(io::Error::other).inspect_err(report)?;
        self.restore_table().await.inspect_err(report)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let stored = self.stored().inspect_err(|error| self.report(error))?;
        Ok(stored.map(|(applied, file)| {
            let chunks = Chunks::Stored(file);
            SnapshotData { applied, chunks }.into_snapshot()
        }))
    }
}

/// Snapshots are taken in the engine's turns. Unless it is forced, this only shows openraft the
/// newest of them.
pub(crate) struct Builder {
    machine: StateMachine,
    force: bool,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if self.force {
            self.machine.restore_table().await?;
            let StateMachine { replica, meta, .. } = &self.machine;
            let applied = replica.state().applied.clone();
            let data = SnapshotData::capture(applied, &mut replica.state().table);
            data.store(meta).await.map_err(io::Error::other)?;
        }
        let newest = self.machine.get_current_snapshot().await?;
        newest.ok_or_else(|| io::Error::other("the snapshot is gone"))
    }
}
