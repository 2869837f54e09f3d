//! openraft's network, over links.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use futures_util::{Stream, StreamExt};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};

use super::link::{Link, Request, Response};
use super::machine::{Snapshot, SnapshotData};
use super::node::Node;
use super::types::{Member, NodeId, Types, Vote};

/// Messages to one follower that may be unanswered at once.
const WINDOW: usize = 16;

type Outcome<T> = Result<T, RPCError<Types>>;

pub(super) struct Network {
    node: Rc<Node>,
    /// For heartbeats and votes, which must not wait behind entries or for a handshake.
    control: BTreeMap<NodeId, Link>,
}

pub(super) struct Client {
    node: Rc<Node>,
    control: Link,
    /// For entries and snapshots. Like any link, it dials at its first call.
    bulk: Link,
}

impl Network {
    pub(super) fn new(node: Rc<Node>) -> Self {
        let control = BTreeMap::new();
        Self { node, control }
    }

    fn control(&mut self, target: NodeId, member: &Member) -> Link {
        let node = &self.node;
        self.control
            .retain(|id, _| *id == target || node.member(*id).is_some());
        let open = || Link::open(node.clone(), target, member.clone(), true);
        self.control.entry(target).or_insert_with(open).clone()
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: NodeId, member: &Member) -> Client {
        Client {
            node: self.node.clone(),
            control: self.control(target, member),
            bulk: Link::open(self.node.clone(), target, member.clone(), false),
        }
    }

    async fn new_heartbeat_client(&mut self, target: NodeId, member: &Member) -> Client {
        let control = self.control(target, member);
        Client {
            node: self.node.clone(),
            bulk: control.clone(),
            control,
        }
    }
}

fn mismatch() -> Unreachable<Types> {
    Unreachable::new(&io::Error::other("the answer does not fit the request"))
}

impl Client {
    fn append(
        &self,
        rpc: AppendEntriesRequest<Types>,
    ) -> impl Future<Output = Outcome<AppendEntriesResponse<Types>>> + use<> {
        let answer = self.bulk.call(&Request::Append(rpc, self.node.offer()));
        async {
            match answer.await? {
                Response::Append(response) => Ok(response),
                _ => Err(mismatch().into()),
            }
        }
    }

    async fn poll(&self, request: Request) -> Outcome<VoteResponse<Types>> {
        match self.control.call(&request).await? {
            Response::Vote(response) => Ok(response),
            _ => Err(mismatch().into()),
        }
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        mut data: SnapshotData,
    ) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        let unreadable = |error| {
            let unreachable = Unreachable::new(&error);
            self.node.replica.fail(error);
            unreachable
        };
        let (mut count, mut unanswered) = (0, std::collections::VecDeque::new());
        while let Some(chunk) = data.chunks.next().map_err(unreadable)? {
            unanswered.push_back(self.bulk.call(&Request::Chunk(count, chunk)));
            count += 1;
            if unanswered.len() > WINDOW
                && let Some(oldest) = unanswered.pop_front()
            {
                oldest.await?;
            }
        }
        match self
            .bulk
            .call(&Request::Install(count, vote, data.progress))
            .await?
        {
            Response::Install(response) => Ok(response),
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
        let answers = input.map(|rpc| {
            let previous = rpc.prev_log_id;
            let last = rpc.entries.last().map(|entry| entry.log_id).or(previous);
            let answer = self.append(rpc);
            async move { Ok(answer.await?.into_stream_result(previous, last)) }
        });
        let answers: BoxStream<_> = Box::pin(answers.buffered(WINDOW));
        Box::pin(async { Ok(answers) })
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        self.poll(Request::PreVote(rpc)).await
    }

    async fn vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        self.poll(Request::Vote(rpc)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Outcome<TransferLeaderResponse<Types>> {
        match self.control.call(&Request::Transfer(request)).await? {
            Response::Transfer(response) => Ok(response),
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
