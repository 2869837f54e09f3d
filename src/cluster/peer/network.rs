//! openraft's network, over links.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendError,
    StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};

use super::handshake::Peers;
use super::link::Link;
use super::messages::{Request, Response};
use crate::commit::raft::types::{Member, NodeId, Types, Vote};
use crate::commit::raft::{Snapshot, SnapshotData, Timing, length, matched};

/// The follower stores and loads the whole snapshot before it answers.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(120);
const OLD_COPY: &str = "lacks entries that it has acknowledged, so its directory is an old copy. \
     Stop it, start it on an empty directory, and run `leasehold cluster add` for it";
/// Messages to one follower that may be unanswered at once.
const WINDOW: usize = 32;

type Outcome<T> = Result<T, RPCError<Types>>;

#[derive(Clone)]
pub(crate) struct Network {
    peers: Rc<Peers>,
    /// For heartbeats and votes, which must not wait behind entries or for a handshake.
    control: Rc<RefCell<BTreeMap<NodeId, Link>>>,
}

pub(crate) struct Client {
    peers: Rc<Peers>,
    target: NodeId,
    has_warned: Cell<bool>,
    control: Link,
    /// For entries and snapshots. Like any link, it dials at its first call.
    bulk: Link,
}

impl Network {
    pub(crate) fn new(peers: Rc<Peers>) -> Self {
        let control = Rc::default();
        Self { peers, control }
    }

    fn client(&self, target: NodeId, control: Link, bulk: Link) -> Client {
        Client {
            peers: self.peers.clone(),
            target,
            has_warned: Cell::new(false),
            control,
            bulk,
        }
    }

    fn control(&self, target: NodeId, member: &Member) -> Link {
        let (peers, mut links) = (&self.peers, self.control.borrow_mut());
        links.retain(|id, _| *id == target || peers.consensus.member(*id).is_some());
        let open = || Link::open(peers.clone(), target, member.clone(), true);
        links.entry(target).or_insert_with(open).clone()
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: NodeId, member: &Member) -> Client {
        let bulk = Link::open(self.peers.clone(), target, member.clone(), false);
        self.client(target, self.control(target, member), bulk)
    }

    async fn new_heartbeat_client(&mut self, target: NodeId, member: &Member) -> Client {
        let control = self.control(target, member);
        self.client(target, control.clone(), control)
    }
}

fn mismatch() -> Unreachable<Types> {
    Unreachable::new(&io::Error::other("the answer does not fit the request"))
}

impl Client {
    fn timing(&self) -> Timing {
        self.peers.consensus.timing
    }

    fn append(
        &self,
        rpc: AppendEntriesRequest<Types>,
    ) -> impl Future<Output = Outcome<AppendEntriesResponse<Types>>> + use<> {
        let request = Request::Append((&rpc).into(), self.peers.consensus.replica.offer());
        let answer = self.bulk.call(&request, self.timing().network_timeout());
        async {
            match answer.await? {
                Response::Append(outcome) => Ok(outcome.into()),
                _ => Err(mismatch().into()),
            }
        }
    }

    /// How many entries the target has acknowledged to this leader.
    fn matched(&self) -> u64 {
        let consensus = &self.peers.consensus;
        let matched = consensus.with_metrics(|metrics| matched(metrics, self.target));
        matched.unwrap_or(0)
    }

    fn report_old_copy(&self) {
        if !self.has_warned.replace(true)
            && let Some(member) = self.peers.consensus.member(self.target)
        {
            tracing::error!("{} {OLD_COPY}", member.name);
        }
    }

    async fn poll(&self, request: Request<'_>, patience: Duration) -> Outcome<VoteResponse<Types>> {
        match self.control.call(&request, patience).await? {
            Response::Vote(outcome) => Ok(outcome.into()),
            _ => Err(mismatch().into()),
        }
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        mut data: SnapshotData,
    ) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        let consensus = &self.peers.consensus;
        let unreadable = |error| {
            let unreachable = Unreachable::new(&error);
            consensus.replica.fail(error);
            unreachable
        };
        let (mut count, mut unanswered) = (0, VecDeque::new());
        while let Some(chunk) = data.chunks.next().map_err(unreadable)? {
            let request = Request::Chunk(count, &chunk);
            unanswered.push_back(self.bulk.call(&request, self.timing().network_timeout()));
            count += 1;
            if unanswered.len() > WINDOW
                && let Some(oldest) = unanswered.pop_front()
            {
                oldest.await?;
            }
        }
        let request = Request::Install(count, vote.into(), (&data.applied).into());
        match self.bulk.call(&request, INSTALL_TIMEOUT).await? {
            Response::Install(vote) => Ok(SnapshotResponse::new(vote.into())),
            _ => Err(mismatch()),
        }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Outcome<AppendEntriesResponse<Types>> {
        self.append(rpc).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Outcome<BoxStream<'s, Outcome<StreamAppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Unpin + 'static,
    {
        let client = &*self;
        let answers = input.map(move |rpc| {
            let previous = rpc.prev_log_id;
            let last = rpc.entries.last().map(|entry| entry.log_id).or(previous);
            let was_acknowledged = length(previous) <= client.matched();
            let answer = client.append(rpc);
            async move {
                let result = answer.await?.into_stream_result(previous, last);
                Ok((result, length(previous), was_acknowledged))
            }
        });
        let mut acknowledged = 0;
        // openraft's progress goes wrong if a member lacks an entry that it has acknowledged. An
        // old copy does, and one of the first release seems to when it takes requests out of order.
        let check = move |answer: Outcome<_>| match answer? {
            (Err(StreamAppendError::Conflict(_)), previous, was_acknowledged)
                if previous <= client.matched().max(acknowledged) =>
            {
                if was_acknowledged {
                    client.report_old_copy();
                }
                Err(Unreachable::new(&io::Error::other(OLD_COPY)).into())
            }
            (result, ..) => {
                acknowledged = result.as_ref().map_or(acknowledged, |last| length(*last));
                Ok(result)
            }
        };
        let answers: BoxStream<_> = Box::pin(answers.buffered(WINDOW).map(check));
        Box::pin(async { Ok(answers) })
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        let patience = self.timing().network_timeout();
        self.poll(Request::PreVote(rpc.into()), patience).await
    }

    async fn vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        let patience = self.timing().disk_timeout();
        self.poll(Request::Vote(rpc.into()), patience).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Outcome<TransferLeaderResponse<Types>> {
        let patience = self.timing().disk_timeout();
        match self
            .control
            .call(&Request::Transfer(request.into()), patience)
            .await?
        {
            Response::Transfer(outcome) => Ok(outcome.map_err(Into::into)),
            _ => Err(mismatch().into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(vote, snapshot.snapshot) => Ok(sent?),
        }
    }
}
