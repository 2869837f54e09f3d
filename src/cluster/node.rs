//! One member: its parts, its start and stop, and its upkeep.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Notify, Semaphore, SetOnce};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use super::changes::Job;
use super::commit::Replicated;
use super::founding::{self, Seed};
use super::lead;
use super::log::RaftLog;
use super::machine::Machine;
use super::network::Network;
use super::papers::Papers;
use super::replica::Replica;
use super::route::{Heard, Route};
use super::snapshots::Tuning;
use super::transport::Transport;
use super::types::{GroupId, Member, Members, Metrics, NodeId, Raft, raft_config};
use crate::clock::Clock;
use crate::engine::{Commit, Handle};
use crate::journal::{Background, Directory, StorageError};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) struct Options {
    pub me: Member,
    /// The names and addresses that `cluster init` forms a group of.
    pub founders: BTreeMap<String, String>,
    pub secret: String,
    /// For a new directory, and for a new group. It must never have been used before.
    pub random: u64,
    pub start_wait: Duration,
    pub tuning: Tuning,
    pub transport: Rc<dyn Transport>,
    pub clock: Arc<dyn Clock>,
    pub engine: Handle,
    /// Forwarded clients take these, like any other.
    pub seats: Arc<Semaphore>,
    pub needs_password: bool,
    pub handshake_timeout: Duration,
}

pub(crate) struct Node {
    pub(super) id: NodeId,
    pub(super) options: Options,
    pub(super) papers: Rc<Papers>,
    pub(super) replica: Rc<Replica>,
    /// It starts once this member belongs to a group.
    pub(super) raft: SetOnce<Raft>,
    joined: Notify,
    pub(super) seed: RefCell<Option<Seed>>,
    pub(super) route: RefCell<Route>,
    pub(super) route_moved: Notify,
    pub(super) route_changed: Cell<Instant>,
    pub(super) heard: Cell<Option<Heard>>,
    /// What peers have said of themselves, since the last upkeep on a leader.
    pub(super) introductions: RefCell<Members>,
    pub(super) job: RefCell<Option<Job>>,
    /// Each clone keeps this member from beginning a tenure.
    abstentions: Rc<()>,
}

impl Node {
    /// Opens the directory and starts the member's tasks. `disk_moved` must be notified after each
    /// job of `background`.
    pub(crate) fn start(
        options: Options,
        root: &Directory,
        background: Background,
        disk_moved: Arc<Notify>,
    ) -> Result<Rc<Self>> {
        let (dir, clock, tuning) = (root.for_member(), options.clock.clone(), options.tuning);
        let papers = Rc::new(Papers::open(&dir, &options.me.name, options.random)?);
        let seed = founding::prepare(root, papers.get().group.is_some(), &options)?;
        let log = RaftLog::open(
            &dir,
            papers.clone(),
            background.clone(),
            clock.clone(),
            tuning,
        )?;
        let replica = Replica::new(log, dir, background, clock, options.engine.clone(), tuning);
        let id = papers.get().id;
        let node = Rc::new(Self {
            id,
            options,
            papers,
            replica: Rc::new(replica),
            raft: SetOnce::new(),
            joined: Notify::new(),
            seed: RefCell::new(seed),
            route: RefCell::new(Route::Down),
            route_moved: Notify::new(),
            route_changed: Cell::new(Instant::now()),
            heard: Cell::new(None),
            introductions: RefCell::default(),
            job: RefCell::default(),
            abstentions: Rc::default(),
        });
        spawn_local(follow_disk(node.replica.clone(), disk_moved));
        let running = node.clone();
        spawn_local(async move {
            let Err(error) = running.run().await;
            // A failure of the disk names the file, and says what to do.
            match running.replica.background.check() {
                Err(cause) => running.replica.fail(cause),
                Ok(()) => running.replica.fail(error),
            }
        });
        Ok(node)
    }

    pub(crate) fn commit(self: &Rc<Self>) -> Box<dyn Commit> {
        Box::new(Replicated::new(self.clone()))
    }

    /// Prepares for a stop. The engine must go on running until this returns.
    pub(crate) async fn leave(&self) {
        if let Some(raft) = self.raft.get() {
            raft.runtime_config().elect(false);
            std::mem::forget(self.abstain());
            lead::hand_over(self, raft).await;
        }
    }

    pub(super) fn abstain(&self) -> Rc<()> {
        self.abstentions.clone()
    }

    pub(super) fn is_handing_over(&self) -> bool {
        Rc::strong_count(&self.abstentions) > 1
    }

    pub(super) fn group(&self) -> Option<GroupId> {
        self.papers.get().group
    }

    /// A member belongs to the first group that it joins, for as long as its directory lasts.
    pub(super) fn join(&self, group: GroupId) -> Result<(), StorageError> {
        self.papers.update(|facts| facts.group = Some(group))?;
        self.joined.notify_one();
        Ok(())
    }

    /// `None` before this member belongs to a group.
    pub(super) fn with_metrics<T>(&self, look: impl FnOnce(&Metrics) -> T) -> Option<T> {
        Some(look(&self.raft.get()?.metrics().borrow_watched()))
    }

    pub(super) fn member(&self, id: NodeId) -> Option<Member> {
        self.with_metrics(|metrics| metrics.membership_config.get_node(&id).cloned())?
    }

    pub(super) fn why_down(&self) -> &'static str {
        match self.group() {
            Some(_) => "this member is not in touch with a leader that has a majority",
            None => {
                "this member is in no group yet: form one with `leasehold cluster init`, \
                 or join one with `leasehold cluster add`"
            }
        }
    }

    async fn run(self: &Rc<Self>) -> Result<std::convert::Infallible> {
        if self.group().is_none() {
            tracing::warn!("{}", self.why_down());
            self.joined.notified().await;
        }
        let machine = Machine::open(self.replica.clone()).await?;
        let (config, log) = (
            Arc::new(raft_config().validate()?),
            self.replica.log.clone(),
        );
        let raft = Raft::new(self.id, config, Network::new(self.clone()), log, machine).await?;
        let _ = self.raft.set(raft.clone());
        spawn_local(lead::run(self.clone(), raft.clone()));
        let (mut server, mut purged_for) = (raft.server_metrics(), None);
        loop {
            let metrics = raft.metrics().borrow_watched().clone();
            metrics
                .running_state
                .clone()
                .map_err(|fatal| anyhow!("{fatal}"))?;
            lead::check_majority(self, &metrics);
            self.refresh_route();
            self.publish_introductions(&raft, &metrics);
            if self.replica.state().snapshots.take_completion() {
                self.replica.background.check()?;
                self.replica.wake_engine();
                raft.trigger().snapshot().await?;
            }
            let unneeded = self.replica.log.first_recent().saturating_sub(1);
            if std::mem::replace(&mut purged_for, metrics.snapshot) != metrics.snapshot {
                raft.trigger().purge_log(unneeded).await?;
            }
            if let Ok(Err(_)) = timeout(UPKEEP_INTERVAL, server.changed()).await {
                let fatal = raft.metrics().borrow_watched().running_state.clone().err();
                return Err(
                    fatal.map_or(anyhow!("consensus has stopped"), |fatal| anyhow!("{fatal}"))
                );
            }
        }
    }

    /// Brings the membership up to date with any member's new `--advertise` or `--sentinel-port`.
    fn publish_introductions(&self, raft: &Raft, metrics: &Metrics) {
        let is_changing = metrics.membership_config != metrics.committed_membership_config
            || metrics.membership_config.get_joint_config().len() > 1
            || self.job.borrow().as_ref().is_some_and(Job::is_running);
        if *self.route.borrow() != Route::Here || is_changing {
            return;
        }
        let mut members = self.introductions.take();
        members.insert(self.id, self.options.me.clone());
        members.retain(|id, told| {
            metrics.membership_config.get_node(id).is_some_and(|known| {
                told.address.clone_from(&known.address);
                told != known
            })
        });
        if !members.is_empty() {
            let raft = raft.clone();
            spawn_local(async move {
                raft.change_membership(ChangeMembers::SetNodes(members), true)
                    .await
            });
        }
    }
}

async fn follow_disk(replica: Rc<Replica>, disk_moved: Arc<Notify>) {
    loop {
        disk_moved.notified().await;
        if let Err(error) = replica.background.check() {
            return replica.fail(error);
        }
        replica.log.report_synced();
        if replica.state().snapshots.wants_turn() {
            replica.wake_engine();
        }
    }
}
