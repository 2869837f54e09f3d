//! When a member stands for election.
//!
//! openraft has one setting for how soon a leader is missed and for how long a vote may take, and
//! slow disks need the two apart. So its timers are off: this asks for pre-votes, and starts
//! openraft's election once a majority is willing. Safety never depends on any of it.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::RaftNetworkFactory;
use openraft::async_runtime::WatchReceiver;
use openraft::network::{NetVote, RPCOption};
use openraft::raft::{VoteRequest, VoteResponse};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::follower::Follower;
use super::leader::{Leader, enter_term};
use super::log_store::LogStore;
use super::state_machine::Raft;
use super::timing::Timing;
use super::types::{Member, Membership, Metrics, NodeId, Types, Vote};

pub(super) struct Elections<'a, N> {
    pub raft: &'a Raft,
    pub follower: &'a Follower,
    pub leader: &'a Leader,
    pub log: &'a LogStore,
    pub network: N,
    pub timing: Timing,
}

/// Why each voter is against, by its name.
type Objections = BTreeMap<String, &'static str>;

impl<N: RaftNetworkFactory<Types>> Elections<'_, N> {
    pub(super) async fn run(mut self, seed: u64) -> Result<Infallible> {
        let (mut random, mut reported) = (SmallRng::seed_from_u64(seed), None);
        loop {
            sleep(random.random_range(self.timing.retry())).await;
            let silence = random.random_range(self.timing.candidacy());
            while let Some(due) = self.follower.last_contact().map(|at| at + silence)
                && due > Instant::now()
            {
                reported = None;
                sleep_until(due).await;
            }
            let metrics = self.raft.metrics().borrow_watched().clone();
            if !self.may_stand(&metrics) {
                continue;
            }
            let (term, contact) = (metrics.current_term, self.follower.last_contact());
            if metrics.state.is_candidate() && reported.is_none() {
                tracing::warn!("no majority has voted for this member in term {term} so far");
            }
            match self.canvass(&metrics).await? {
                // A leader or another candidate has spoken meanwhile.
                _ if self.follower.last_contact() != contact => {}
                None => {
                    tracing::info!("standing for election in term {}", term + 1);
                    self.raft.trigger().elect(false).await?;
                }
                Some(objections) if reported.as_ref() == Some(&objections) => {}
                Some(objections) => {
                    let each = objections.iter().map(|(name, why)| format!("{name} {why}"));
                    let reasons = Vec::from_iter(each).join("; ");
                    tracing::warn!("no leader is heard, and this member cannot win: {reasons}");
                    reported = Some(objections);
                }
            }
        }
    }

    /// A voter whose removal is not committed may hold the only copy of that entry.
    fn may_stand(&self, metrics: &Metrics) -> bool {
        let memberships = [
            &metrics.membership_config,
            &metrics.committed_membership_config,
        ];
        let mut voters = memberships.into_iter().flat_map(|each| each.voter_ids());
        !metrics.state.is_leader()
            && !self.leader.is_abstaining()
            && voters.any(|id| id == metrics.id)
    }

    /// Asks every voter for a pre-vote. `None` if a majority is willing.
    async fn canvass(&mut self, metrics: &Metrics) -> Result<Option<Objections>> {
        let vote = Vote::new(metrics.current_term + 1, metrics.id);
        let request = VoteRequest::new(vote, self.log.last_id());
        let (membership, limit) = (&metrics.membership_config, self.timing.pre_vote_timeout());
        let mut answers = FuturesUnordered::new();
        for (id, member) in other_voters(membership, metrics.id) {
            let (mut peer, request) = (self.network.new_client(id, member).await, &request);
            answers.push(async move {
                let asking = peer.pre_vote(request.clone(), RPCOption::new(limit));
                let answer = timeout(limit, asking).await;
                (id, &member.name, answer.ok().and_then(Result::ok))
            });
        }
        let (mut willing, mut objections) = (BTreeSet::from([metrics.id]), Objections::new());
        let mut highest_term = metrics.current_term;
        while !is_majority(membership, &willing) {
            match answers.next().await {
                Some((id, _, Some(answer))) if answer.vote_granted => _ = willing.insert(id),
                Some((_, name, answer)) => {
                    let term = answer.as_ref().map(|answer| answer.vote.leader_id.term);
                    highest_term = highest_term.max(term.unwrap_or(0));
                    objections.insert(name.clone(), objection(&request, answer));
                }
                None => {
                    // Or else a member with the longest log and a low term could never win.
                    if highest_term > metrics.current_term {
                        enter_term(self.raft, highest_term).await?;
                    }
                    return Ok(Some(objections));
                }
            }
        }
        Ok(None)
    }
}

pub(super) fn other_voters(
    membership: &Membership,
    me: NodeId,
) -> impl Iterator<Item = (NodeId, &Member)> {
    let voters = BTreeSet::from_iter(membership.voter_ids());
    let members = membership.nodes().map(|(id, member)| (*id, member));
    members.filter(move |(id, _)| *id != me && voters.contains(id))
}

pub(super) fn is_majority(membership: &Membership, members: &BTreeSet<NodeId>) -> bool {
    let mut sets = membership.get_joint_config().iter();
    sets.all(|voters| 2 * voters.intersection(members).count() > voters.len())
}

fn objection(request: &VoteRequest<Types>, answer: Option<VoteResponse<Types>>) -> &'static str {
    match answer {
        None => "does not answer in time",
        Some(answer) if answer.last_log_id > request.last_log_id => "has a longer log",
        Some(answer) if answer.vote > request.vote => "is in a later term",
        Some(answer) if answer.vote.committed => "still hears a leader",
        Some(_) => "is voting, or waits for its disk",
    }
}
