//! Requests to one peer, in order, on a connection that outlives any one of them.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::{SinkExt, StreamExt};
use openraft::errors::Unreachable;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::handshake::{self, Purpose};
use super::node::Node;
use super::snapshots::Progress;
use super::types::{Member, NodeId, Offer, Types, Vote, encode};
use super::wire::{self, Frame, Wire};

/// How long an answer may take, besides a microsecond for each byte of the request.
const PATIENCE: Duration = Duration::from_secs(1);
const INSTALL_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Append(AppendEntriesRequest<Types>, Offer),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// A part of a snapshot, and how many came before it.
    Chunk(usize, #[serde(with = "serde_bytes")] Vec<u8>),
    /// The end of a snapshot, and how many parts it had.
    Install(usize, Vote, Progress),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Response {
    Append(AppendEntriesResponse<Types>),
    Vote(VoteResponse<Types>),
    Transfer(TransferLeaderResponse<Types>),
    Chunk,
    Install(SnapshotResponse<Types>),
}

struct Call {
    frame: Frame,
    patience: Duration,
    answer: oneshot::Sender<Response>,
}

/// The connection closes when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Link(mpsc::UnboundedSender<Call>);

impl Link {
    /// With `reports`, the log says when the peer is lost and found.
    pub(super) fn open(node: Rc<Node>, target: NodeId, member: Member, reports: bool) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        spawn_local(run(node, target, member, calls, reports));
        Self(sender)
    }

    /// The request takes its place in the order at once. The answer need not be waited for.
    pub(super) fn call(
        &self,
        request: &Request,
    ) -> impl Future<Output = Result<Response, Unreachable<Types>>> + use<> {
        let (frame, (answer, answered)) = (Frame(encode(request)), oneshot::channel());
        let patience = match request {
            Request::Install(..) => INSTALL_PATIENCE,
            _ => PATIENCE + Duration::from_micros(frame.0.len() as u64),
        };
        let _ = self.0.send(Call {
            frame,
            patience,
            answer,
        });
        async { answered.await.map_err(|closed| Unreachable::new(&closed)) }
    }
}

async fn run(
    node: Rc<Node>,
    target: NodeId,
    mut member: Member,
    mut calls: mpsc::UnboundedReceiver<Call>,
    reports: bool,
) {
    let mut trouble = None;
    while let Some(first) = calls.recv().await {
        member = node.member(target).unwrap_or(member);
        let Member { name, address, .. } = &member;
        match handshake::dial(&node, address, Some(target), Purpose::Raft).await {
            Ok((wire, card)) => {
                if trouble.take().is_some() && reports {
                    tracing::info!("reached {name} again");
                }
                node.introductions.borrow_mut().insert(card.id, card.member);
                if let Err(error) = exchange(wire, first, &mut calls).await {
                    tracing::debug!("the connection to {name} ended: {error:#}");
                }
            }
            Err(error) => {
                let reason = format!("{error:#}");
                if trouble.as_ref() != Some(&reason) && reports {
                    tracing::warn!("cannot reach {name} at {address}: {reason}");
                }
                trouble = Some(reason);
            }
        }
        while calls.try_recv().is_ok() {}
    }
}

/// Sends without waiting for answers. Returns when the connection fails or the link is dropped.
async fn exchange(
    wire: Wire,
    first: Call,
    calls: &mut mpsc::UnboundedReceiver<Call>,
) -> Result<()> {
    let (mut sink, mut frames) = wire.split::<Frame>();
    let (sent, mut unanswered) = mpsc::unbounded_channel();
    let sending = async {
        let mut batch = vec![first];
        loop {
            for call in batch.drain(..).filter(|call| !call.answer.is_closed()) {
                let _ = sent.send((call.patience, call.answer));
                sink.feed(call.frame).await?;
            }
            sink.flush().await?;
            if calls.recv_many(&mut batch, usize::MAX).await == 0 {
                return Ok(());
            }
        }
    };
    let receiving = async {
        loop {
            let (patience, answer) = tokio::select! {
                biased;
                Some(call) = unanswered.recv() => call,
                // Or else the next call, which may be a vote, would go to a peer that has restarted.
                _ = frames.next() => return Err(anyhow!("it closed the connection")),
            };
            let _ = answer.send(timeout(patience, wire::receive(&mut frames)).await??);
        }
    };
    tokio::select! {
        biased;
        ended = sending => ended,
        ended = receiving => ended,
    }
}
