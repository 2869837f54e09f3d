//! Changes to the group. Each runs as a job, which its client asks after until it is done.
//!
//! A job works towards a goal from whatever it finds, so a new leader can take it up again.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::founding::{self, probe};
use super::transfer::Succession;
use crate::cluster::peer::Peers;
use crate::cluster::routing::{Route, Routes};
use crate::commit::raft::types::{Metrics, NodeId};
use crate::commit::raft::{Raft, Timing, is_in_touch, matched};
use crate::engine::GroupChange;
use crate::resp::Reply;

const MOST_VOTERS: usize = 7;
const POLL: Duration = Duration::from_millis(20);
const WORKING: Reply = Reply::status("WORKING");

pub(crate) struct Changes {
    peers: Rc<Peers>,
    routes: Rc<Routes>,
    /// The names and addresses that `cluster init` forms a group of.
    founders: BTreeMap<String, String>,
    job: RefCell<Option<Job>>,
    pub(in crate::cluster) succession: Succession,
}

struct Job {
    change: GroupChange,
    outcome: Option<(Reply, Instant)>,
}

impl Changes {
    pub(in crate::cluster) fn new(
        peers: Rc<Peers>,
        routes: Rc<Routes>,
        founders: BTreeMap<String, String>,
    ) -> Self {
        Self {
            peers,
            routes,
            founders,
            job: RefCell::default(),
            succession: Succession::default(),
        }
    }

    /// Tries to form the group until this member is in one.
    pub(in crate::cluster) async fn auto_init(self: Rc<Self>) {
        let (consensus, mut reported) = (&self.peers.consensus, String::new());
        while consensus.group().is_none() {
            if let Err(error) = founding::form(&self.peers, &self.founders).await
                && std::mem::replace(&mut reported, format!("{error:#}")) != reported
            {
                tracing::warn!("cannot form the group yet: {reported}");
            }
            sleep(consensus.timing.election_timeout).await;
        }
    }

    pub(super) fn is_running(&self) -> bool {
        let job = self.job.borrow();
        job.as_ref().is_some_and(|job| job.outcome.is_none())
    }

    pub(crate) fn ask(self: &Rc<Self>, change: GroupChange) -> Reply {
        let (consensus, mut job) = (&self.peers.consensus, self.job.borrow_mut());
        if let Some(running) = job.as_ref().filter(|job| job.outcome.is_none()) {
            return match running.change == change {
                true => WORKING,
                false => Reply::error("ERR another change to the group is under way"),
            };
        }
        if let Some((reply, ended)) = job
            .take()
            .filter(|job| job.change == change)
            .and_then(|job| job.outcome)
            && ended.elapsed() < consensus.timing.hold()
        {
            return reply;
        }
        let has_group = consensus.group().is_some();
        let may_start =
            self.routes.current() == Route::Here || (change == GroupChange::Init && !has_group);
        if !may_start {
            return Reply::error(format!("CLUSTERDOWN {}", self.routes.why_down()));
        }
        if let GroupChange::Transfer { heir } = &change
            && self
                .succession
                .is_done(heir.as_deref(), &self.peers.me.name)
        {
            return Reply::OK;
        }
        *job = Some(Job {
            change: change.clone(),
            outcome: None,
        });
        let changes = self.clone();
        spawn_local(async move {
            let reply = match changes.work(change).await {
                // What a deposed leader began, the next one finishes.
                Err(_) if has_group && changes.routes.current() != Route::Here => WORKING,
                Ok(reply) => reply,
                Err(error) => Reply::error(format!("ERR {error:#}").replace(char::is_control, " ")),
            };
            let mut job = changes.job.borrow_mut();
            job.as_mut().expect("it is running").outcome = Some((reply, Instant::now()));
        });
        WORKING
    }

    async fn work(&self, change: GroupChange) -> Result<Reply> {
        let (peers, timing) = (&self.peers, self.peers.consensus.timing);
        let Some(raft) = peers.consensus.raft.get() else {
            founding::form(peers, &self.founders).await?;
            // The group is formed when its leader says so.
            let formed = self.routes.until(|route| route != Route::Down);
            let _ = tokio::time::timeout(timing.patience(), formed).await;
            return Ok(WORKING);
        };
        match change {
            GroupChange::Init => {
                for voter in voters(&metrics(raft)) {
                    catch_up(raft, voter, timing).await?;
                }
            }
            GroupChange::Add { name, address } => add(peers, raft, &name, &address).await?,
            GroupChange::Remove { name } if name == peers.me.name => {
                check_majority_without(&metrics(raft), &name, timing)?;
                peers.consensus.leader.hand_over(raft, None).await;
                return Ok(WORKING);
            }
            GroupChange::Remove { name } => {
                let now = metrics(raft);
                let staying = check_majority_without(&now, &name, timing)?;
                set_voters(raft, staying, named(&now, &name)).await?;
                tracing::info!("{name} is no longer a member");
            }
            GroupChange::Transfer { heir } => {
                super::transfer::run(peers, raft, heir.as_deref()).await?;
                return Ok(WORKING);
            }
        }
        Ok(Reply::OK)
    }
}

pub(super) fn metrics(raft: &Raft) -> Metrics {
    raft.metrics().borrow_watched().clone()
}

/// Those of the goal, if a change has been left half done.
pub(super) fn voters(metrics: &Metrics) -> BTreeSet<NodeId> {
    let configs = metrics.membership_config.get_joint_config();
    configs.last().cloned().unwrap_or_default()
}

pub(super) fn named(metrics: &Metrics, name: &str) -> BTreeSet<NodeId> {
    let members = metrics.membership_config.nodes();
    members
        .filter(|(_, member)| member.name == name)
        .map(|(id, _)| *id)
        .collect()
}

/// Returns the voters that would stay.
fn check_majority_without(
    metrics: &Metrics,
    name: &str,
    timing: Timing,
) -> Result<BTreeSet<NodeId>> {
    let staying = &voters(metrics) - &named(metrics, name);
    let live = staying
        .iter()
        .filter(|id| is_in_touch(metrics, **id, timing))
        .count();
    ensure!(
        2 * live > staying.len(),
        "without {name} the group would have no majority: {live} of {} other voters answer",
        staying.len()
    );
    Ok(staying)
}

async fn add(peers: &Peers, raft: &Raft, name: &str, address: &str) -> Result<()> {
    let info = probe(peers, name, address).await?;
    ensure!(
        info.group
            .is_none_or(|group| Some(group) == peers.consensus.group()),
        "{name} belongs to another group. Start it on an empty --dir"
    );
    ensure!(
        !info.has_seed,
        "{name} holds a lone server's data, which can only seed a new group. Start it on an empty --dir"
    );
    info.check_speaks(peers.consensus.required_version())?;
    let now = metrics(raft);
    let replaced = &named(&now, name) - &BTreeSet::from([info.id]);
    let mut goal = &voters(&now) - &replaced;
    goal.insert(info.id);
    ensure!(
        goal.len() <= MOST_VOTERS,
        "a group has {MOST_VOTERS} voters at most"
    );
    // It is a learner, with no vote, until it has caught up.
    let learner = ChangeMembers::SetNodes([(info.id, info.member)].into());
    raft.change_membership(learner, true).await?;
    catch_up(raft, info.id, peers.consensus.timing).await?;
    set_voters(raft, goal, replaced).await?;
    tracing::info!("{name} is a voter");
    Ok(())
}

async fn set_voters(
    raft: &Raft,
    voters: BTreeSet<NodeId>,
    leaving: BTreeSet<NodeId>,
) -> Result<()> {
    raft.change_membership(ChangeMembers::ReplaceAllVoters(voters), false)
        .await?;
    // Any that were only learners are still listed.
    raft.change_membership(ChangeMembers::RemoveNodes(leaving), false)
        .await?;
    Ok(())
}

/// Waits until the member has all that is committed now.
pub(super) async fn catch_up(raft: &Raft, id: NodeId, timing: Timing) -> Result<()> {
    let goal = metrics(raft)
        .last_applied
        .map_or(0, |applied| applied.index + 1);
    let mut heard = Instant::now();
    loop {
        let now = metrics(raft);
        ensure!(now.state.is_leader(), "this member no longer leads");
        if id == now.id || matched(&now, id) >= goal {
            return Ok(());
        }
        if is_in_touch(&now, id, timing) {
            heard = Instant::now();
        }
        let member = now
            .membership_config
            .get_node(&id)
            .context("it was removed")?;
        ensure!(
            heard.elapsed() < timing.patience(),
            "{} does not answer",
            member.name
        );
        sleep(POLL).await;
    }
}
