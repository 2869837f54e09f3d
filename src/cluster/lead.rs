//! Leading: the barrier before a tenure, its proposals, and handing over to another member.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use openraft::{Instant as _, ServerState};
use tokio::time::{sleep, timeout};

use super::node::Node;
use super::replica::Phase;
use super::types::{LeaderId, Metrics, NodeId, Proposal, Raft, SILENCE};

const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// For a majority that answers heartbeats but does not store the entry.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves a tenure whenever this member can.
pub(super) async fn run(node: Rc<Node>, raft: Raft) {
    let mut server = raft.server_metrics();
    loop {
        while server.borrow_watched().state != ServerState::Leader {
            if server.changed().await.is_err() {
                return;
            }
        }
        // Once this barrier is applied, so is every earlier entry that ever will be.
        if !node.is_handing_over()
            && let Ok(Ok(barrier)) = timeout(COMMIT_TIMEOUT, raft.write_blank()).await
            && !node.is_handing_over()
            && node.replica.begin_tenure(barrier.log_id.leader_id)
        {
            serve_tenure(&node, &raft, barrier.log_id.leader_id).await;
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn serve_tenure(node: &Node, raft: &Raft, leader: LeaderId) {
    let replica = &node.replica;
    tracing::info!("leading the group in term {}", leader.term);
    node.refresh_route();
    let proposing = async {
        loop {
            replica.proposal_ready.notified().await;
            let outgoing = replica
                .state()
                .tenure
                .as_mut()
                .and_then(|tenure| tenure.outgoing.take());
            if let Some(proposal) = outgoing {
                timeout(COMMIT_TIMEOUT, propose(raft, leader, proposal)).await??;
            }
        }
    };
    let outcome: Result<()> = tokio::select! {
        biased;
        () = replica.until_phase(|phase| matches!(phase, None | Some(Phase::Over))) => Ok(()),
        failed = proposing => failed,
    };
    match outcome {
        Ok(()) => tracing::info!("no longer leading"),
        Err(error) => tracing::warn!("no longer leading, because a write failed: {error}"),
    }
    replica.recall_table().await;
    node.refresh_route();
}

async fn propose(raft: &Raft, leader: LeaderId, proposal: Proposal) -> Result<()> {
    loop {
        let (responder, outcome) = ProgressResponder::complete_only();
        let write = raft.write(proposal.clone()).with_leader(leader);
        write.responder(responder).await?;
        match outcome.await? {
            Ok(_) => return Ok(()),
            // It was refused before it entered the log, and the next heartbeat may mend that.
            Err(ClientWriteError::ForwardToLeader(refusal))
                if refusal.reason == ForwardReason::LeaseExpired =>
            {
                sleep(RETRY_PAUSE).await;
            }
            Err(_) => return Err(anyhow!("the group has moved on")),
        }
    }
}

/// An isolated leader does not step down in openraft, so this ends its tenure.
pub(super) fn check_majority(node: &Node, metrics: &Metrics) {
    let leader = node
        .replica
        .state()
        .tenure
        .as_ref()
        .map(|tenure| tenure.leader);
    let is_heard = metrics
        .last_quorum_acked
        .is_some_and(|at| at.elapsed() < SILENCE);
    if leader.is_some_and(|leader| leader != metrics.vote.leader_id || !is_heard) {
        node.replica.wind_down(Phase::Over);
    }
}

/// Whether the leader has heard from this member lately.
pub(super) fn is_in_touch(metrics: &Metrics, member: NodeId) -> bool {
    let heard = metrics
        .heartbeat
        .as_ref()
        .and_then(|all| *all.get(&member)?);
    member == metrics.id || heard.is_some_and(|at| at.elapsed() < SILENCE)
}

/// How many entries the leader knows this member to have.
pub(super) fn matched(metrics: &Metrics, member: NodeId) -> u64 {
    let last = metrics
        .replication
        .as_ref()
        .and_then(|all| *all.get(&member)?);
    last.map_or(0, |id| id.index + 1)
}

/// Commits all that has run, and has the voter with the longest log take over.
pub(super) async fn hand_over(node: &Node, raft: &Raft) {
    let _abstaining = node.abstain();
    node.replica.wind_down(Phase::Draining);
    node.refresh_route();
    let _ = timeout(SILENCE, node.replica.until_phase(|phase| phase.is_none())).await;
    node.replica.recall_table().await;

    let metrics = raft.metrics().borrow_watched().clone();
    let heirs = metrics.membership_config.voter_ids();
    let heirs = heirs.filter(|id| *id != node.id && is_in_touch(&metrics, *id));
    if let Some(heir) = heirs.max_by_key(|id| matched(&metrics, *id))
        && raft.trigger().transfer_leader(heir).await.is_ok()
    {
        let has_passed = |now: &Metrics| now.current_leader.is_some_and(|id| id != node.id);
        let wait = raft.wait(Some(HAND_OVER_TIMEOUT));
        match wait.metrics(has_passed, "a new leader").await {
            Ok(_) => tracing::info!("handed the group over"),
            Err(_) => tracing::warn!("no other member took over in time"),
        }
    }
}
