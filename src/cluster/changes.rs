//! Changes to the group. Each runs as a job, which its client asks after until it is done.
//!
//! A job works towards a goal from whatever it finds, so a new leader can take it up again.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::founding::{self, probe};
use super::lead::{self, is_in_touch, matched};
use super::node::Node;
use super::route::Route;
use super::types::{Metrics, NodeId, Raft};
use crate::engine::GroupChange;
use crate::resp::Reply;

const MOST_VOTERS: usize = 7;
const POLL: Duration = Duration::from_millis(20);
/// A member that is catching up may be silent for this long.
const PATIENCE: Duration = Duration::from_secs(15);
/// An outcome that nobody fetches within this time is forgotten.
const KEPT: Duration = Duration::from_secs(3);
const WORKING: Reply = Reply::status("WORKING");

pub(super) struct Job {
    change: GroupChange,
    outcome: Option<(Reply, Instant)>,
}

impl Job {
    pub(super) fn is_running(&self) -> bool {
        self.outcome.is_none()
    }
}

pub(super) fn ask(node: &Rc<Node>, change: GroupChange) -> Reply {
    let mut job = node.job.borrow_mut();
    if let Some(running) = job.as_ref().filter(|job| job.is_running()) {
        return match running.change == change {
            true => WORKING,
            false => Reply::error("ERR another change to the group is under way"),
        };
    }
    if let Some((reply, ended)) = job
        .take()
        .filter(|job| job.change == change)
        .and_then(|job| job.outcome)
        && ended.elapsed() < KEPT
    {
        return reply;
    }
    let may_start = *node.route.borrow() == Route::Here
        || (change == GroupChange::Init && node.group().is_none());
    if !may_start {
        return Reply::error(format!("CLUSTERDOWN {}", node.why_down()));
    }
    *job = Some(Job {
        change: change.clone(),
        outcome: None,
    });
    let node = node.clone();
    spawn_local(async move {
        let had_group = node.group().is_some();
        let reply = match work(&node, change).await {
            // What a deposed leader began, the next one finishes.
            Err(_) if had_group && *node.route.borrow() != Route::Here => WORKING,
            Ok(reply) => reply,
            Err(error) => Reply::error(format!("ERR {error:#}").replace(char::is_control, " ")),
        };
        let mut job = node.job.borrow_mut();
        job.as_mut().expect("it is running").outcome = Some((reply, Instant::now()));
    });
    WORKING
}

async fn work(node: &Node, change: GroupChange) -> Result<Reply> {
    let Some(raft) = node.raft.get() else {
        founding::form(node).await?;
        // The group is formed when its leader says so.
        let formed = node.until_route(|route| route != Route::Down);
        let _ = tokio::time::timeout(PATIENCE, formed).await;
        return Ok(WORKING);
    };
    match change {
        GroupChange::Init => {
            for voter in voters(&metrics(raft)) {
                catch_up(raft, voter).await?;
            }
        }
        GroupChange::Add { name, address } => add(node, raft, &name, &address).await?,
        GroupChange::Remove { name } if name == node.options.me.name => {
            check_majority_without(&metrics(raft), &name)?;
            lead::hand_over(node, raft).await;
            return Ok(WORKING);
        }
        GroupChange::Remove { name } => {
            let now = metrics(raft);
            let staying = check_majority_without(&now, &name)?;
            set_voters(raft, staying, named(&now, &name)).await?;
            tracing::info!("{name} is no longer a member");
        }
    }
    Ok(Reply::OK)
}

fn metrics(raft: &Raft) -> Metrics {
    raft.metrics().borrow_watched().clone()
}

/// Those of the goal, if a change has been left half done.
fn voters(metrics: &Metrics) -> BTreeSet<NodeId> {
    let configs = metrics.membership_config.get_joint_config();
    configs.last().cloned().unwrap_or_default()
}

fn named(metrics: &Metrics, name: &str) -> BTreeSet<NodeId> {
    let members = metrics.membership_config.nodes();
    members
        .filter(|(_, member)| member.name == name)
        .map(|(id, _)| *id)
        .collect()
}

/// Returns the voters that would stay.
fn check_majority_without(metrics: &Metrics, name: &str) -> Result<BTreeSet<NodeId>> {
    let staying = &voters(metrics) - &named(metrics, name);
    let live = staying
        .iter()
        .filter(|id| is_in_touch(metrics, **id))
        .count();
    ensure!(
        2 * live > staying.len(),
        "without {name} the group would have no majority: {live} of {} other voters answer",
        staying.len()
    );
    Ok(staying)
}

async fn add(node: &Node, raft: &Raft, name: &str, address: &str) -> Result<()> {
    let card = probe(node, name, address).await?;
    ensure!(
        card.group.is_none_or(|group| Some(group) == node.group()),
        "{name} belongs to another group. Start it on an empty --dir"
    );
    ensure!(
        !card.has_seed,
        "{name} holds a lone server's data, which can only seed a new group. Start it on an empty --dir"
    );
    let now = metrics(raft);
    let replaced = &named(&now, name) - &BTreeSet::from([card.id]);
    let mut goal = &voters(&now) - &replaced;
    goal.insert(card.id);
    ensure!(
        goal.len() <= MOST_VOTERS,
        "a group has {MOST_VOTERS} voters at most"
    );
    // It is a learner, with no vote, until it has caught up.
    let learner = ChangeMembers::SetNodes([(card.id, card.member)].into());
    raft.change_membership(learner, true).await?;
    catch_up(raft, card.id).await?;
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
async fn catch_up(raft: &Raft, id: NodeId) -> Result<()> {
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
        if is_in_touch(&now, id) {
            heard = Instant::now();
        }
        let member = now
            .membership_config
            .get_node(&id)
            .context("it was removed")?;
        ensure!(
            heard.elapsed() < PATIENCE,
            "{} does not answer",
            member.name
        );
        sleep(POLL).await;
    }
}
