//! Leading: heartbeats, the barrier before serving, proposals, stepping down and handing over.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::network::NetAppend;
use openraft::raft::VoteRequest;
use openraft::{Instant as _, RaftNetworkFactory};
use tokio::time::{Instant, sleep, timeout};

use super::log_store::LogStore;
use super::replica::{Phase, Replica};
use super::rounds::Rounds;
use super::state_machine::Raft;
use super::timing::Timing;
use super::types::{LeaderId, LogId, Metrics, NodeId, Proposal, Types, Vote};

const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// No member has this id, and a vote for it yields to any other of its term.
pub(super) const NOBODY: NodeId = 0;

pub(crate) struct Leader {
    replica: Rc<Replica>,
    log: LogStore,
    timing: Timing,
    /// Each clone keeps this member from standing for election, and from beginning to serve.
    abstentions: Rc<()>,
}

/// Why a member stops leading in a term.
enum Ending {
    Deposed,
    StepDown(&'static str),
}

const NOT_STORED: Ending = Ending::StepDown("a majority does not store its writes in time");

impl Leader {
    pub(super) fn new(replica: Rc<Replica>, log: LogStore, timing: Timing) -> Self {
        Self {
            replica,
            log,
            timing,
            abstentions: Rc::default(),
        }
    }

    pub(super) fn abstain(&self) -> Rc<()> {
        self.abstentions.clone()
    }

    pub(super) fn is_abstaining(&self) -> bool {
        Rc::strong_count(&self.abstentions) > 1
    }

    /// Leads in each term that this member wins.
    pub(super) async fn run<N>(&self, raft: &Raft, mut rounds: Rounds<'_, N>) -> Result<Infallible>
    where
        N: RaftNetworkFactory<Types, Network: NetAppend<Types>>,
    {
        let (mut server, mut led) = (raft.server_metrics(), None);
        loop {
            let (state, vote) = {
                let now = server.borrow_watched();
                (now.state, now.vote)
            };
            if !state.is_leader() || led == Some(vote) {
                server.changed().await?;
                continue;
            }
            led = Some(vote);
            let ending = tokio::select! {
                biased;
                ending = self.keep_majority(raft, vote) => ending?,
                ending = self.serve_term(raft, vote.leader_id) => ending,
                () = rounds.run(vote) => Ending::Deposed,
            };
            self.replica.reclaim_table().await;
            match ending {
                Ending::Deposed => tracing::info!("no longer leading"),
                // A member that still hears this one would help no other candidate.
                Ending::StepDown(reason) => {
                    tracing::warn!("no longer leading, because {reason}");
                    enter_term(raft, vote.leader_id.term + 1).await?;
                }
            }
        }
    }

    /// Sends heartbeats for as long as a majority answers them.
    async fn keep_majority(&self, raft: &Raft, vote: Vote) -> Result<Ending> {
        let (mut server, metrics) = (raft.server_metrics(), raft.metrics());
        let (mut heard, mut next_beat) = (Instant::now(), Instant::now());
        while server.borrow_watched().vote == vote {
            let acknowledged = metrics.borrow_watched().last_quorum_acked;
            let now = Instant::now();
            heard = heard.max(acknowledged.map_or(heard, |at| now - at.elapsed()));
            let deadline = heard + self.timing.election_timeout;
            if now >= deadline {
                return Ok(Ending::StepDown("no majority answers"));
            }
            if now >= next_beat {
                raft.trigger().heartbeat().await?;
                next_beat = now + self.timing.heartbeat();
            }
            if let Ok(changed) = timeout(next_beat.min(deadline) - now, server.changed()).await {
                changed?;
            }
        }
        Ok(Ending::Deposed)
    }

    /// Serves whenever this member can, until a write gets stuck.
    async fn serve_term(&self, raft: &Raft, leader: LeaderId) -> Ending {
        loop {
            if !self.is_abstaining() {
                // Once this barrier is applied, so is every earlier entry that ever will be.
                let Ok(barrier) = timeout(self.timing.disk_timeout(), raft.write_blank()).await
                else {
                    return NOT_STORED;
                };
                if barrier.is_ok_and(|barrier| barrier.log_id.leader_id == leader)
                    && !self.is_abstaining()
                    && self.replica.lend_table(leader)
                {
                    tracing::info!("leading the group in term {}", leader.term);
                    tokio::select! {
                        biased;
                        () = self.replica.phase.until(|phase| matches!(phase, None | Some(Phase::Over))) => {}
                        is_stuck = self.propose_all(raft, leader) => if is_stuck {
                            return NOT_STORED;
                        }
                    }
                    self.replica.reclaim_table().await;
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns at the first proposal that fails, and says whether it timed out.
    async fn propose_all(&self, raft: &Raft, leader: LeaderId) -> bool {
        let (mut outcomes, mut sent) = (FuturesOrdered::new(), self.log.proposals.get());
        let mut patience = pin!(sleep(Duration::ZERO));
        loop {
            // Raft may refuse one and take the next. So none goes until the last is in the log.
            let next = async move {
                self.log.proposals.until(|logged| logged >= sent).await;
                self.replica.next_proposal().await
            };
            let has_new_oldest = tokio::select! {
                biased;
                Some(outcome) = outcomes.next() => match outcome {
                    Ok(()) => true,
                    Err(_) => return false,
                },
                () = &mut patience, if !outcomes.is_empty() => return true,
                proposal = next => {
                    sent += 1;
                    outcomes.push_back(propose(raft, leader, proposal));
                    outcomes.len() == 1
                }
            };
            // The time that a proposal spends behind others does not count against it.
            if has_new_oldest {
                patience
                    .as_mut()
                    .reset(Instant::now() + self.timing.disk_timeout());
            }
        }
    }

    /// Commits all that has run, and has `heir` take over, or else the voter with the longest log.
    pub(crate) async fn hand_over(&self, raft: &Raft, heir: Option<NodeId>) {
        let (_abstaining, timing) = (self.abstain(), self.timing);
        self.replica.wind_down(Phase::Draining);
        let drained = self.replica.phase.until(|phase| phase.is_none());
        let _ = timeout(timing.election_timeout, drained).await;
        self.replica.reclaim_table().await;

        let metrics = raft.metrics().borrow_watched().clone();
        let heirs = metrics.membership_config.voter_ids();
        let heirs = heirs.filter(|id| *id != metrics.id && is_in_touch(&metrics, *id, timing));
        if let Some(heir) = heir.or_else(|| heirs.max_by_key(|id| matched(&metrics, *id)))
            && raft.trigger().transfer_leader(heir).await.is_ok()
        {
            let has_passed = |now: &Metrics| now.current_leader.is_some_and(|id| id != now.id);
            let wait = raft.wait(Some(timing.network_timeout()));
            match wait.metrics(has_passed, "a new leader").await {
                Ok(_) => tracing::info!("handed the group over"),
                Err(_) => tracing::warn!("no other member took over in time"),
            }
        }
    }
}

async fn propose(raft: &Raft, leader: LeaderId, proposal: Proposal) -> Result<()> {
    let (responder, outcome) = ProgressResponder::complete_only();
    let write = raft.write(proposal).with_leader(leader);
    write.responder(responder).await?;
    outcome.await??;
    Ok(())
}

/// Makes this member a follower in `term`, unless it is that far already. openraft has no call for
/// it, and its leader never steps down. A vote for nobody does both, and lets anybody win the term.
pub(super) async fn enter_term(raft: &Raft, term: u64) -> Result<()> {
    let vote = Vote::new(term, NOBODY);
    let request = VoteRequest {
        vote,
        last_log_id: Some(LogId::new(vote.leader_id, 0)),
        leadership_transfer: true,
    };
    raft.vote(request).await?;
    Ok(())
}

/// For how long the leader has not heard from this member. `None` if it never has.
pub(crate) fn silence(metrics: &Metrics, member: NodeId) -> Option<Duration> {
    if member == metrics.id {
        return Some(Duration::ZERO);
    }
    let heard = (*metrics.heartbeat.as_ref()?.get(&member)?)?;
    Some(heard.elapsed())
}

/// Whether the leader has heard from this member lately.
pub(crate) fn is_in_touch(metrics: &Metrics, member: NodeId, timing: Timing) -> bool {
    silence(metrics, member).is_some_and(|time| time < timing.election_timeout)
}

/// How many entries the leader knows this member to have.
pub(crate) fn matched(metrics: &Metrics, member: NodeId) -> u64 {
    let all = metrics.replication.as_ref();
    length(all.and_then(|all| *all.get(&member)?))
}

/// How many entries a log has that ends with `last`.
pub(crate) fn length(last: Option<LogId>) -> u64 {
    last.map_or(0, |id| id.index + 1)
}
