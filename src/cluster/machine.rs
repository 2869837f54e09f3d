//! openraft's state machine: applying entries and snapshots to the replica.

use std::io;
use std::rc::Rc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use tokio::sync::oneshot;
use tokio::task::yield_now;

use super::log::MESSAGE_BYTES;
use super::replica::{Phase, Replica};
use super::snapshots::{self, Progress};
use super::types::{Entry, LogId, Membership, SnapshotMeta, Types, weight};
use crate::journal::{SnapshotReader, StorageError};
use crate::table::Table;

pub(super) type Snapshot = SnapshotOf<Types, SnapshotData>;

pub(super) struct SnapshotData {
    pub progress: Progress,
    pub chunks: Chunks,
}

pub(super) enum Chunks {
    Stored(SnapshotReader),
    Received(std::vec::IntoIter<Vec<u8>>),
}

impl Chunks {
    pub(super) fn next(&mut self) -> Result<Option<Vec<u8>>, StorageError> {
        match self {
            Self::Stored(file) => Ok(file.next_chunk()?.map(<[u8]>::to_vec)),
            Self::Received(chunks) => Ok(chunks.next()),
        }
    }
}

impl SnapshotData {
    pub(super) fn into_snapshot(self) -> Snapshot {
        Snapshot {
            meta: self.progress.meta(),
            snapshot: self,
        }
    }
}

#[derive(Clone)]
pub(super) struct Machine(Rc<Replica>);

impl Machine {
    /// Starts from the stored snapshot. The leader says how much of the log is committed.
    pub(super) async fn open(replica: Rc<Replica>) -> io::Result<Self> {
        let machine = Self(replica);
        if let Some(stored) = machine.stored()? {
            machine.0.state().progress = stored.progress;
        }
        machine.settle().await?;
        Ok(machine)
    }

    fn stored(&self) -> io::Result<Option<SnapshotData>> {
        let newest = snapshots::newest(&self.0.dir).map_err(io::Error::other)?;
        Ok(newest.map(|(progress, file)| SnapshotData {
            progress,
            chunks: Chunks::Stored(file),
        }))
    }

    /// Returns with the table here, and holding the committed state.
    async fn settle(&self) -> io::Result<()> {
        while !self.0.state().is_settled() {
            self.0.recall_table().await;
            if self.0.state().stale {
                self.0.state().stale = !self.load().await?;
            }
        }
        Ok(())
    }

    /// Builds the table from the disk, in slices, so that peers are answered meanwhile.
    /// Returns false if a newer snapshot has taken away entries that it needed.
    async fn load(&self) -> io::Result<bool> {
        let mut next = 0;
        self.0.state().table.reset();
        if let Some(mut stored) = self.stored()? {
            while let Some(chunk) = stored.chunks.next().map_err(io::Error::other)? {
                self.0
                    .state()
                    .table
                    .replay(&chunk)
                    .map_err(io::Error::other)?;
                yield_now().await;
            }
            next = stored.progress.applied.next_index();
        }
        let end = {
            let mut state = self.0.state();
            state.snapshots.memory = state.table.used_memory();
            state.progress.applied.next_index()
        };
        while next < end {
            let entries = self.0.log.entries(next..end, MESSAGE_BYTES)?;
            if entries
                .first()
                .is_none_or(|entry| entry.log_id.index != next)
            {
                return match self.stored()? {
                    Some(newer) if newer.progress.applied.next_index() > next => Ok(false),
                    _ => Err(io::Error::other(format!("the log lacks entry {next}"))),
                };
            }
            for entry in &entries {
                replay(&mut self.0.state().table, entry)?;
            }
            next += entries.len() as u64;
            yield_now().await;
        }
        Ok(true)
    }

    async fn apply_entry(&self, entry: Entry) -> io::Result<()> {
        // A tenure begins after all earlier entries of its leader are applied. So a later one is
        // its own, and the engine has put those effects in the table already.
        let is_own = self.0.state().tenure.as_ref().is_some_and(|tenure| {
            tenure.leader == entry.log_id.leader_id && tenure.phase != Phase::Over
        });
        if !is_own {
            self.settle().await?;
            replay(&mut self.0.state().table, &entry)?;
        }
        let state = &mut *self.0.state();
        state.progress.applied = Some(entry.log_id);
        state.snapshots.log_bytes += weight(&entry);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                state.progress.membership = Membership::new(Some(entry.log_id), membership);
            }
            EntryPayload::Normal(proposal) => {
                state.progress.stamp = proposal.stamp;
                state.received = proposal
                    .received
                    .unwrap_or_else(|| self.0.clock.monotonic());
                if let Some(tenure) = &mut state.tenure {
                    tenure.has_effects_in_flight = false;
                    state.committed = state.proposed;
                    state.snapshots.confirm(&state.progress);
                }
            }
        }
        if is_own || state.snapshots.is_due(&state.table) {
            self.0.wake_engine();
        }
        Ok(())
    }
}

fn replay(table: &mut Table, entry: &Entry) -> io::Result<()> {
    if let EntryPayload::Normal(proposal) = &entry.payload {
        table.replay(&proposal.effects).map_err(io::Error::other)?;
        table.skip_tokens_to(proposal.last_token);
    }
    Ok(())
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let progress = &self.0.state().progress;
        Ok((progress.applied, progress.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        let mut bytes = 0;
        while let Some((entry, responder)) = entries.try_next().await? {
            bytes += weight(&entry);
            self.apply_entry(entry).await?;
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
        let SnapshotData {
            progress,
            mut chunks,
        } = data;
        self.0.recall_table().await;
        {
            let state = &mut *self.0.state();
            state.snapshots.abandon(&mut state.table);
            (state.stale, state.snapshots.log_bytes) = (true, 0);
            (state.progress, state.received) = (progress.clone(), self.0.clock.monotonic());
        }
        let (dir, (stored, is_stored)) = (self.0.dir.clone(), oneshot::channel());
        self.0.background.chore(move || {
            let mut writer = progress.writer(&dir)?;
            while let Some(chunk) = chunks.next()? {
                writer.append(&chunk)?;
            }
            writer.finish().map(|_| _ = stored.send(()))
        });
        let failed = |_| io::Error::other("cannot store the leader's snapshot");
        is_stored.await.map_err(failed)?;
        self.settle().await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.stored()?.map(SnapshotData::into_snapshot))
    }
}

/// Snapshots are taken in the engine's turns. Unless it is forced, this only shows openraft the
/// newest of them.
pub(super) struct Builder {
    machine: Machine,
    force: bool,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if self.force {
            self.machine.settle().await?;
            let replica = &self.machine.0;
            let state = &mut *replica.state();
            let written = snapshots::write_now(&replica.dir, &state.progress, &mut state.table);
            written.map_err(io::Error::other)?;
        }
        let newest = self.machine.get_current_snapshot().await?;
        newest.ok_or_else(|| io::Error::other("the snapshot is gone"))
    }
}
