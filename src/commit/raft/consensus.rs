//! One member's share of Raft: opening its directory, putting its parts together, and running them.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use openraft::async_runtime::WatchReceiver;
use openraft::network::{NetAppend, NetSnapshot};
use openraft::{Config, RaftNetworkFactory, SnapshotPolicy};
use tokio::sync::{Notify, SetOnce};
use tokio::time::timeout;

use super::bootstrap::Bootstrap;
use super::election::Elections;
use super::follower::Follower;
use super::hard_state::MetaStore;
use super::leader::{Leader, NOBODY};
use super::log_store::LogStore;
use super::replica::Replica;
use super::rounds::Rounds;
use super::snapshots::SnapshotData;
use super::state_machine::{Raft, StateMachine};
use super::timing::Timing;
use super::tuning::Tuning;
use super::types::{GroupId, Member, Metrics, NodeId, Types};
use crate::clock::Clock;
use crate::commit::snapshotter::Snapshotter;
use crate::commit::startup::Storage;
use crate::engine::Handle;
use crate::status::StorageStatus;
use crate::version::Version;

pub(crate) struct Options {
    /// Names a new directory, and seeds the election timer. It must never have been used before.
    pub random: u64,
    pub timing: Timing,
    pub tuning: Tuning,
    pub clock: Arc<dyn Clock>,
    pub engine: Handle,
    pub storage: Storage,
    /// Must be notified after each job of the disk threads.
    pub disk_moved: Arc<Notify>,
}

pub(crate) struct Consensus {
    pub id: NodeId,
    pub random: u64,
    pub timing: Timing,
    pub replica: Rc<Replica>,
    pub bootstrap: Bootstrap,
    pub leader: Leader,
    pub follower: Follower,
    /// It starts once this member belongs to a group.
    pub raft: SetOnce<Raft>,
    meta: Rc<MetaStore>,
    log: LogStore,
    disk_moved: Arc<Notify>,
}

impl Consensus {
    pub(crate) fn open(name: &str, options: Options) -> Result<Self> {
        let (timing, tuning, clock) = (options.timing, options.tuning, options.clock);
        let Storage {
            dir: root,
            background,
        } = options.storage;
        let storage = Storage {
            dir: root.for_member(),
            background,
        };
        let snapshots = Snapshotter::new(storage.clone(), tuning.snapshots);
        let new_id = options.random.max(NOBODY + 1);
        let meta = Rc::new(MetaStore::open(storage, name, new_id)?);
        let log = LogStore::open(meta.clone(), clock.clone(), tuning)?;
        let replica = Rc::new(Replica::new(snapshots, clock, options.engine));
        let id = meta.get().id;
        Ok(Self {
            id,
            random: options.random,
            timing,
            bootstrap: Bootstrap::open(&root, meta.clone(), replica.clone())?,
            leader: Leader::new(replica.clone(), log.clone(), timing),
            follower: Follower::new(meta.clone(), log.clone(), timing),
            raft: SetOnce::new(),
            replica,
            meta,
            log,
            disk_moved: options.disk_moved,
        })
    }

    pub(crate) fn group(&self) -> Option<GroupId> {
        self.bootstrap.group.get()
    }

    /// `None` before this member belongs to a group.
    pub(crate) fn with_metrics<T>(&self, look: impl FnOnce(&Metrics) -> T) -> Option<T> {
        Some(look(&self.raft.get()?.metrics().borrow_watched()))
    }

    pub(crate) fn member(&self, id: NodeId) -> Option<Member> {
        self.with_metrics(|metrics| metrics.membership_config.get_node(&id).cloned())?
    }

    /// What a peer must speak: the highest version that this member has stored, committed or not,
    /// or is about to propose.
    pub(crate) fn required_version(&self) -> Version {
        let leadership = &self.replica.state().leadership;
        let target = leadership.as_ref().map(|own| own.target_version);
        self.meta.dir.format().max(target.unwrap_or_default())
    }

    /// Whether this member is between leaders, with a vote for nobody.
    pub(crate) fn has_stepped_down(&self) -> bool {
        let vote = self.meta.vote();
        vote.is_some_and(|vote| vote.leader_id.node_id == NOBODY)
    }

    pub(crate) fn storage_status(&self) -> StorageStatus {
        self.replica.state().snapshots.status(self.log.bytes())
    }

    /// Prepares for a stop. The engine must go on running until this returns.
    pub(crate) async fn leave(&self) {
        if let Some(raft) = self.raft.get() {
            std::mem::forget(self.leader.abstain());
            self.leader.hand_over(raft, None).await;
        }
    }

    /// Returns only after a failure, which it has handed to the engine.
    pub(crate) async fn run<N>(&self, network: N)
    where
        N: RaftNetworkFactory<Types> + Clone,
        N::Network: NetAppend<Types> + NetSnapshot<Types, SnapshotData = SnapshotData>,
    {
        let Err(error) = tokio::select! {
            biased;
            failed = self.follow_disk() => failed,
            failed = self.take_part(network) => failed,
        };
        // A failure of the disk names the file, and says what to do.
        let fatal = self.with_metrics(|metrics| metrics.running_state.clone().err());
        match (self.meta.background.check(), fatal.flatten()) {
            (Err(cause), _) => self.replica.fail(cause),
            (Ok(()), Some(fatal)) => self.replica.fail(anyhow!("{fatal}")),
            (Ok(()), None) => self.replica.fail(error),
        }
    }

    async fn take_part<N>(&self, network: N) -> Result<Infallible>
    where
        N: RaftNetworkFactory<Types> + Clone,
        N::Network: NetAppend<Types> + NetSnapshot<Types, SnapshotData = SnapshotData>,
    {
        self.bootstrap.group.until(|group| group.is_some()).await;
        let (config, log) = (Arc::new(config(self.timing).validate()?), self.log.clone());
        let machine = StateMachine::open(self.replica.clone(), self.meta.clone(), log.clone());
        let raft = Raft::new(self.id, config, network.clone(), log, machine.await?).await?;
        let _ = self.raft.set(raft.clone());
        let rounds = Rounds {
            raft: &raft,
            replica: &self.replica,
            meta: &self.meta,
            network: network.clone(),
            timing: self.timing,
        };
        let elections = Elections {
            raft: &raft,
            follower: &self.follower,
            leader: &self.leader,
            log: &self.log,
            network,
            timing: self.timing,
        };
        tokio::select! {
            biased;
            failed = self.leader.run(&raft, rounds) => failed,
            failed = elections.run(self.random) => failed,
            failed = self.compact(&raft) => failed,
        }
    }

    /// Tells openraft of each new snapshot, and then cuts the log.
    async fn compact(&self, raft: &Raft) -> Result<Infallible> {
        let (mut server, mut purged_for) = (raft.server_metrics(), None);
        loop {
            if self.replica.state().snapshots.take_completed().is_some() {
                self.replica.wake_engine();
                raft.trigger().snapshot().await?;
            }
            let snapshot = raft.metrics().borrow_watched().snapshot;
            if std::mem::replace(&mut purged_for, snapshot) != snapshot {
                let unneeded = self.log.first_recent().saturating_sub(1);
                raft.trigger().purge_log(unneeded).await?;
            }
            if let Ok(changed) = timeout(self.timing.heartbeat(), server.changed()).await {
                changed?;
            }
        }
    }

    async fn follow_disk(&self) -> Result<Infallible> {
        loop {
            self.disk_moved.notified().await;
            self.meta.background.check()?;
            self.log.report_synced();
            if self.replica.state().snapshots.wants_turn() {
                self.replica.wake_engine();
            }
        }
    }
}

fn config(timing: Timing) -> Config {
    let vote_timeout = timing.disk_timeout().as_millis() as u64;
    Config {
        // `Leader` sends the heartbeats, and `Elections` starts the elections. That leaves these
        // periods to say only how long openraft waits for an answer.
        enable_tick: false,
        heartbeat_interval: timing.election_timeout.as_millis() as u64,
        election_timeout_min: vote_timeout,
        election_timeout_max: vote_timeout + 1,
        // A restarted leader has yet to learn what was committed.
        enable_leader_restore: Some(false),
        backoff: "20ms 50ms 100ms ...200ms".into(),
        // Snapshots and purges go by bytes, which openraft does not count.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // Entries go on arriving while a table is loaded again.
        state_machine_channel_size: Some(1 << 16),
        ..Config::default()
    }
}
