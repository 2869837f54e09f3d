//! The small file that says who a member is, and what it has promised.
//!
//! Its header gives the format of the whole directory, since every release reads it first.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;

use super::format::{HardState, encode};
use super::types::{GroupId, NodeId, Vote};
use crate::commit::startup::Storage;
use crate::journal::{Background, Directory, StorageError};
use crate::version::Version;

const FILE: &str = "state";
/// A vote that takes longer to store is worth a warning.
const SLOW_VOTE: Duration = Duration::from_millis(150);

pub(super) struct MetaStore {
    pub dir: Directory,
    pub background: Background,
    /// It runs ahead of the file while a write is queued.
    state: Arc<Mutex<HardState>>,
    /// Held for a whole write, since both disk threads make them.
    writing: Arc<Mutex<()>>,
    stored_format: Cell<Version>,
    last_vote: Cell<LastVote>,
}

#[derive(Clone, Copy)]
pub(super) enum LastVote {
    BeforeStart,
    Storing,
    StoredAt(Instant),
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a disk thread panicked")
}

/// `None` in a directory with no member's files.
pub(super) fn read(dir: &Directory) -> Result<Option<HardState>, StorageError> {
    match dir.read(FILE)? {
        Some(bytes) => {
            (postcard::from_bytes(&bytes).map(Some)).map_err(|error| dir.damaged(FILE, error))
        }
        None if dir.names()?.iter().all(|file| file.starts_with(FILE)) => Ok(None),
        None => {
            let evidence = "the member's other files are there, so its votes are unknown";
            Err(dir.missing(FILE, evidence))
        }
    }
}

impl MetaStore {
    /// A directory with no member's files gets `new_id`.
    pub(super) fn open(
        Storage { dir, background }: Storage,
        name: &str,
        new_id: NodeId,
    ) -> Result<Self> {
        let state = match read(&dir)? {
            Some(state) => state,
            None => {
                let state = HardState {
                    name: name.into(),
                    id: new_id,
                    ..HardState::default()
                };
                dir.replace(FILE, &encode(&state))?;
                state
            }
        };
        ensure!(
            state.name == name,
            "{} belongs to the member {}, not {name}. Check --node and --dir",
            dir.path().display(),
            state.name
        );
        // A founding that was cut short leaves nothing of its version behind.
        if state.group.is_some() {
            dir.raise_format(dir.format_of(FILE)?);
        }
        Ok(Self {
            stored_format: Cell::new(dir.format()),
            dir,
            background,
            state: Arc::new(Mutex::new(state)),
            writing: Arc::default(),
            last_vote: Cell::new(LastVote::BeforeStart),
        })
    }

    pub(super) fn get(&self) -> MutexGuard<'_, HardState> {
        locked(&self.state)
    }

    pub(super) fn group(&self) -> Option<GroupId> {
        self.get().group
    }

    pub(super) fn vote(&self) -> Option<Vote> {
        self.get().vote.map(Into::into)
    }

    pub(super) fn last_vote(&self) -> LastVote {
        self.last_vote.get()
    }

    /// Returns once the change is synced, and with it every sync that was requested before.
    pub(super) async fn update(
        &self,
        change: impl FnOnce(&mut HardState),
    ) -> Result<(), StorageError> {
        change(&mut self.get());
        self.background.run_after_syncs(self.write()).await
    }

    /// The change is synced before any later chore runs.
    pub(super) fn update_by_chore(&self, change: impl FnOnce(&mut HardState)) {
        change(&mut self.get());
        self.background.chore(self.write());
    }

    pub(super) async fn save_vote(&self, vote: Vote) -> Result<(), StorageError> {
        let change = |state: &mut HardState| state.vote = Some(vote.into());
        // Raft's promise is the term and the candidate. That the candidate has won promises nothing
        // more, and waiting to store it would keep a new leader silent.
        if self
            .vote()
            .is_some_and(|old| old.leader_id == vote.leader_id)
        {
            change(&mut self.get());
            return Ok(());
        }
        let began = Instant::now();
        self.last_vote.set(LastVote::Storing);
        self.update(change).await?;
        self.last_vote.set(LastVote::StoredAt(Instant::now()));
        if began.elapsed() > SLOW_VOTE {
            let millis = began.elapsed().as_millis();
            tracing::warn!("storing a vote took {millis} ms: the disk slows elections down");
        }
        Ok(())
    }

    /// Call it before anything of this version is stored, so that an older release refuses the
    /// directory by name.
    pub(super) async fn raise_format(&self, version: Version) -> Result<(), StorageError> {
        if self.stored_format.get() < version {
            self.dir.raise_format(version);
            self.update(|_| {}).await?;
            self.stored_format
                .set(self.stored_format.get().max(version));
        }
        Ok(())
    }

    /// A job that stores the state as it is when the job runs, so the file never goes back.
    fn write(&self) -> impl FnOnce() -> Result<(), StorageError> + Send + use<> {
        let (dir, state, writing) = (self.dir.clone(), self.state.clone(), self.writing.clone());
        move || {
            let _writing = locked(&writing);
            let bytes = encode(&*locked(&state));
            dir.replace(FILE, &bytes)
        }
    }
}
