//! Proving, without the log and without a clock, that this member still leads.
//!
//! openraft's ReadIndex will not do. It can credit a follower's old answer to a later message, so a
//! deposed leader could pass it. Here an answer counts only for the message that it answers.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use openraft::RaftNetworkFactory;
use openraft::async_runtime::WatchReceiver;
use openraft::network::{NetAppend, RPCOption};
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse};
use tokio::time::sleep;

use super::election::{is_majority, other_voters};
use super::hard_state::MetaStore;
use super::replica::Replica;
use super::state_machine::Raft;
use super::timing::Timing;
use super::types::{Types, Vote};

const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Rounds<'a, N> {
    pub raft: &'a Raft,
    pub replica: &'a Replica,
    pub meta: &'a MetaStore,
    pub network: N,
    pub timing: Timing,
}

impl<N: RaftNetworkFactory<Types, Network: NetAppend<Types>>> Rounds<'_, N> {
    /// Holds a round whenever replies wait for one. Returns if this member has voted for another.
    pub(super) async fn run(&mut self, vote: Vote) {
        loop {
            let ticket = self.replica.next_round().await;
            // This is its own answer.
            if self.meta.vote().map(|own| own.leader_id) != Some(vote.leader_id) {
                return;
            }
            self.hear_majority(vote).await;
            self.replica.pipeline().prove(ticket);
            self.replica.wake_engine();
        }
    }

    /// A leader with no majority waits here until it steps down.
    async fn hear_majority(&mut self, vote: Vote) {
        let me = vote.leader_id.node_id;
        let members = self
            .raft
            .metrics()
            .borrow_watched()
            .membership_config
            .clone();
        let mut answers = FuturesUnordered::new();
        for (id, member) in other_voters(&members, me) {
            let peer = self.network.new_heartbeat_client(id, member).await;
            answers.push(hear(peer, vote, self.timing).map(move |()| id));
        }
        let mut heard = BTreeSet::from([me]);
        while !is_majority(&members, &heard) {
            heard.insert(answers.next().await.expect("all voters are a majority"));
        }
    }
}

/// Returns once the peer has taken this leader's heartbeat.
async fn hear(mut peer: impl NetAppend<Types>, vote: Vote, timing: Timing) {
    loop {
        let heartbeat = AppendEntriesRequest {
            vote,
            prev_log_id: None,
            entries: Vec::new(),
            leader_commit: None,
        };
        let asking = peer.append_entries(heartbeat, RPCOption::new(timing.network_timeout()));
        if let Ok(AppendEntriesResponse::Success) = asking.await {
            return;
        }
        sleep(RETRY_PAUSE).await;
    }
}
