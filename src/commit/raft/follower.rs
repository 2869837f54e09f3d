//! Answering a leader and candidates, and remembering when a leader was last heard.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Result;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::catch_up::CatchUp;
use super::hard_state::{LastVote, MetaStore};
use super::leader::length;
use super::log_store::LogStore;
use super::snapshots::SnapshotData;
use super::state_machine::Raft;
use super::timing::Timing;
use super::types::{LogId, NodeId, Offer, Types, Vote};
use super::watched::Watched;

pub(crate) struct Follower {
    meta: Rc<MetaStore>,
    log: LogStore,
    timing: Timing,
    heard: Cell<Option<Heard>>,
    /// The most entries that any leader has said are committed.
    committed: Cell<u64>,
    catch_up: Cell<CatchUp>,
    /// The sender and the offer of the latest message.
    pub latest: Watched<Option<(Vote, Offer)>>,
}

#[derive(Clone, Copy)]
struct Heard {
    vote: Vote,
    at: Instant,
    /// This member has told that leader that it has synced the log up to here.
    acknowledged: Option<LogId>,
}

impl Follower {
    pub(super) fn new(meta: Rc<MetaStore>, log: LogStore, timing: Timing) -> Self {
        Self {
            meta,
            log,
            timing,
            heard: Cell::new(None),
            committed: Cell::new(0),
            catch_up: Cell::new(CatchUp::new(timing)),
            latest: Watched::default(),
        }
    }

    /// The leader that this member is in touch with, and what it has for clients.
    pub(crate) fn leader(&self) -> Option<(NodeId, Offer)> {
        let (heard, (_, offer)) = self.heard().zip(self.latest.get())?;
        let is_recent = heard.at.elapsed() < self.timing.election_timeout;
        is_recent.then_some((heard.vote.leader_id.node_id, offer))
    }

    /// The latest message from the leader that this member's vote is for.
    fn heard(&self) -> Option<Heard> {
        let voted_for = self.meta.vote()?.leader_id;
        let heard = self.heard.get();
        heard.filter(|heard| heard.vote.leader_id == voted_for)
    }

    /// When this member last heard its leader or took part in an election, if it has since its start.
    pub(super) fn last_contact(&self) -> Option<Instant> {
        let voted = match self.meta.last_vote() {
            LastVote::BeforeStart => None,
            LastVote::Storing => Some(Instant::now()),
            LastVote::StoredAt(at) => Some(at),
        };
        voted.max(self.heard().map(|heard| heard.at))
    }

    /// Whether this member has applied what its leader had committed a moment ago.
    pub(crate) fn has_caught_up(&self) -> bool {
        self.catch_up.get().is_done(Instant::now())
    }

    fn measure_lag(&self, raft: &Raft, committed: Option<LogId>) {
        self.committed.update(|most| most.max(length(committed)));
        let applied = length(raft.metrics().borrow_watched().last_applied);
        let mut catch_up = self.catch_up.get();
        catch_up.observe(self.committed.get(), applied, Instant::now());
        self.catch_up.set(catch_up);
    }

    fn hear(&self, vote: Vote, offer: Offer) {
        let before = self.heard.get();
        if before.is_none_or(|before| vote >= before.vote) {
            let same_leader = before.filter(|before| before.vote == vote);
            self.heard.set(Some(Heard {
                vote,
                at: Instant::now(),
                acknowledged: same_leader.and_then(|before| before.acknowledged),
            }));
            self.latest.set(Some((vote, offer)));
        }
    }

    pub(crate) async fn append(
        &self,
        raft: &Raft,
        request: AppendEntriesRequest<Types>,
        offer: Offer,
    ) -> Result<AppendEntriesResponse<Types>> {
        let (vote, previous) = (request.vote, request.prev_log_id);
        self.hear(vote, offer);
        // Until a leader serves, it may not know how much is committed.
        if offer != Offer::Nothing && request.leader_commit.is_some() {
            self.measure_lag(raft, request.leader_commit);
        }
        // openraft answers after every sync that is under way, so a slow disk would look like a
        // dead member. An answer that only repeats what is synced need not wait.
        let is_repeat = |heard: Heard| heard.vote == vote && previous <= heard.acknowledged;
        if request.entries.is_empty()
            && self.heard().is_some_and(is_repeat)
            && !matches!(self.meta.last_vote(), LastVote::Storing)
        {
            if request.leader_commit.is_some() {
                let raft = raft.clone();
                spawn_local(async move { raft.append_entries(request).await });
            }
            return Ok(AppendEntriesResponse::Success);
        }
        let last = request.entries.last().map(|entry| entry.log_id);
        let response = raft.append_entries(request).await?;
        if matches!(response, AppendEntriesResponse::Success)
            && let Some(mut heard) = self.heard.get().filter(|heard| heard.vote == vote)
        {
            heard.acknowledged = heard.acknowledged.max(last.or(previous));
            self.heard.set(Some(heard));
        }
        Ok(response)
    }

    pub(crate) async fn install(
        &self,
        raft: &Raft,
        vote: Vote,
        snapshot: SnapshotData,
    ) -> Result<SnapshotResponse<Types>> {
        let installing = raft.install_full_snapshot(vote, snapshot.into_snapshot());
        Ok(installing.await?)
    }

    /// Says whether this member would vote, and promises nothing. While it stores a vote it says
    /// no, which gives an election on slow disks the time that it needs.
    pub(crate) fn pre_vote(
        &self,
        raft: &Raft,
        request: &VoteRequest<Types>,
    ) -> VoteResponse<Types> {
        let is_willing = !self.is_loyal(raft, self.last_contact())
            && request.last_log_id >= self.log.last_id()
            && Some(request.vote) >= self.meta.vote();
        self.vote_response(is_willing)
    }

    pub(crate) async fn vote(
        &self,
        raft: &Raft,
        mut request: VoteRequest<Types>,
    ) -> Result<VoteResponse<Types>> {
        let heard_at = self.heard().map(|heard| heard.at);
        if !request.leadership_transfer && self.is_loyal(raft, heard_at) {
            return Ok(self.vote_response(false));
        }
        // The flag skips only openraft's own test of loyalty, which lasts as long as a vote may.
        request.leadership_transfer = true;
        Ok(raft.vote(request).await?)
    }

    fn is_loyal(&self, raft: &Raft, contact: Option<Instant>) -> bool {
        raft.server_metrics().borrow_watched().state.is_leader()
            || contact.is_some_and(|at| at.elapsed() < self.timing.loyalty())
    }

    fn vote_response(&self, is_granted: bool) -> VoteResponse<Types> {
        let vote = self.meta.vote().unwrap_or(Vote::new(0, 0));
        VoteResponse::new(vote, self.log.last_id(), is_granted)
    }
}
