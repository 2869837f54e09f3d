//! How a directory comes to belong to a group: by founding it, or by joining it.
//!
//! One member, the founder, stores the group's first state as a snapshot: the membership, and what
//! a lone server left in its directory. Nobody else can stand for election until it has that too.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::Mutex;

use super::hard_state::MetaStore;
use super::replica::Replica;
use super::snapshots::SnapshotData;
use super::types::{Applied, GroupId, LeaderId, LogId, Members, Membership};
use super::watched::Watched;
use crate::clock::{LeaseClock, Time};
use crate::commit::local::Stored;
use crate::commit::startup::{lacking_history, millis};
use crate::journal::{Directory, StorageError};
use crate::table::Table;
use crate::version::Version;

pub(crate) struct Bootstrap {
    root: Directory,
    meta: Rc<MetaStore>,
    replica: Rc<Replica>,
    seed: RefCell<Option<Seed>>,
    has_seed: Cell<bool>,
    /// Held while this member founds or joins a group, so that it does one of them, once.
    deciding: Mutex<()>,
    /// Set once it is synced. It never changes after that.
    pub group: Watched<Option<GroupId>>,
}

/// What a lone server left in the directory.
struct Seed {
    table: Table,
    stamp: Time,
    loaded_at: Duration,
    wait_millis: u64,
    lacks_history: bool,
}

fn is_lone_file(name: &str) -> bool {
    let numbered = name.split_once('-').is_some_and(|(kind, number)| {
        ["log", "snapshot"].contains(&kind) && number.len() == 20 && number.parse::<u64>().is_ok()
    });
    numbered || ["synced", "not-whole"].contains(&name)
}

fn remove_files(dir: &Directory, is_doomed: fn(&str) -> bool) -> Result<(), StorageError> {
    let mut doomed = dir.names()?.into_iter().filter(|name| is_doomed(name));
    doomed.try_for_each(|name| dir.remove(&name))
}

impl Bootstrap {
    /// Loads any seed, and clears up after a founding that a crash cut short.
    pub(super) fn open(
        root: &Directory,
        meta: Rc<MetaStore>,
        replica: Rc<Replica>,
    ) -> Result<Self> {
        let (group, mut seed) = (Watched::default(), None);
        group.set(meta.group());
        if group.get().is_some() {
            remove_files(root, is_lone_file)?;
        } else {
            remove_files(&meta.dir, |name| name.starts_with("snapshot-"))?;
            let mut table = Table::default();
            let stored = Stored::load(root, &mut table)?;
            if !stored.is_empty() {
                tracing::info!("the lone server's data in this directory will seed the group");
                seed = Some(Seed {
                    table,
                    stamp: stored.stamp,
                    loaded_at: replica.clock.monotonic(),
                    wait_millis: millis(stored.wait_owed()),
                    lacks_history: stored.lacks_history(),
                });
            }
        }
        Ok(Self {
            root: root.clone(),
            meta,
            replica,
            has_seed: Cell::new(seed.is_some()),
            seed: RefCell::new(seed),
            deciding: Mutex::new(()),
            group,
        })
    }

    pub(crate) fn has_seed(&self) -> bool {
        self.has_seed.get()
    }

    /// A member belongs to the first group that it joins, for as long as its directory lasts.
    /// Returns whether it joined one now.
    pub(crate) async fn join(&self, group: GroupId) -> Result<bool> {
        let _deciding = self.deciding.lock().await;
        if self.group.get().is_some() {
            return Ok(false);
        }
        ensure!(!self.has_seed(), "it holds a lone server's data");
        self.meta.update(|state| state.group = Some(group)).await?;
        self.group.set(Some(group));
        Ok(true)
    }

    /// Does nothing if this member is in a group. Every one of `members` must speak `version`.
    pub(crate) async fn found(
        &self,
        group: GroupId,
        members: Members,
        version: Version,
        start_wait: Duration,
    ) -> Result<()> {
        let _deciding = self.deciding.lock().await;
        if self.group.get().is_some() {
            return Ok(());
        }
        // A failure of the disk from here on stops the server, and its next start clears up.
        let first_state = self.first_state(members, version, start_wait)?;
        first_state.store(&self.meta).await?;
        self.meta.update(|state| state.group = Some(group)).await?;
        let root = self.root.clone();
        let clear_up = move || remove_files(&root, is_lone_file);
        self.meta.background.run_chore(clear_up).await?;
        self.has_seed.set(false);
        self.replica.state().received = self.replica.clock.monotonic();
        self.group.set(Some(group));
        tracing::info!("founded the group");
        Ok(())
    }

    fn first_state(
        &self,
        members: Members,
        version: Version,
        start_wait: Duration,
    ) -> Result<SnapshotData> {
        if let Some(seed) = &*self.seed.borrow() {
            let needed = seed.table.version();
            ensure!(
                needed <= version,
                "the lone server's data has version {needed}, and some member speaks only version \
                 {version}. Upgrade every member first"
            );
        }
        let voters = vec![members.keys().copied().collect()];
        let membership = openraft::Membership::new(voters, members)?;
        let clock = &self.replica.clock;
        let mut seed = self.seed.take().unwrap_or_else(|| Seed {
            table: Table::default(),
            stamp: Time(0),
            loaded_at: clock.monotonic(),
            wait_millis: 0,
            lacks_history: true,
        });
        if seed.lacks_history {
            let now = LeaseClock::new(clock.clone()).now();
            let wait = lacking_history(&mut seed.table, now, start_wait);
            seed.wait_millis = seed.wait_millis.max(wait);
        } else if !start_wait.is_zero() {
            tracing::info!("--start-wait does not apply: the lone server's data has its leases");
        }
        seed.table.raise_version(version);
        let (term, node_id) = (0, self.meta.get().id);
        let last = Some(LogId::new(LeaderId { term, node_id }, 0));
        let since_load = clock.monotonic() - seed.loaded_at;
        let applied = Applied {
            last,
            membership: Membership::new(last, membership),
            stamp: seed.stamp.plus(since_load.as_millis() as u64),
            serves_from: seed.stamp.plus(seed.wait_millis),
        };
        Ok(SnapshotData::capture(applied, &mut seed.table))
    }
}
