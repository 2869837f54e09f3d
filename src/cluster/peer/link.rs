//! Requests to one peer, in order, on a connection that outlives any one of them.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::{SinkExt, StreamExt, stream::SplitStream};
use openraft::errors::Unreachable;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use super::handshake::Peers;
use super::messages::{NodeInfo, Purpose, Request, Response};
use super::wire::{self, Frame, Wire};
use crate::commit::raft::format::encode;
use crate::commit::raft::is_in_touch;
use crate::commit::raft::types::{Member, NodeId, Types};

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
    pub(super) fn open(peers: Rc<Peers>, target: NodeId, member: Member, reports: bool) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        spawn_local(run(peers, target, member, calls, reports));
        Self(sender)
    }

    /// The request takes its place in the order at once. The answer need not be waited for. It may
    /// take `patience`, and a microsecond for each byte of the request.
    pub(super) fn call(
        &self,
        request: &Request,
        patience: Duration,
    ) -> impl Future<Output = Result<Response, Unreachable<Types>>> + use<> {
        let (frame, (answer, answered)) = (Frame(encode(request)), oneshot::channel());
        let patience = patience + Duration::from_micros(frame.0.len() as u64);
        let _ = self.0.send(Call {
            frame,
            patience,
            answer,
        });
        async { answered.await.map_err(|closed| Unreachable::new(&closed)) }
    }
}

async fn run(
    peers: Rc<Peers>,
    target: NodeId,
    mut member: Member,
    mut calls: mpsc::UnboundedReceiver<Call>,
    reports: bool,
) {
    let mut trouble = None;
    while let Some(first) = calls.recv().await {
        member = peers.consensus.member(target).unwrap_or(member);
        let name = &member.name;
        let dialling = async {
            let (wire, info) = peers.dial_recorded(target, &member, Purpose::Raft).await?;
            peers.remember(&info);
            info.check_speaks(peers.consensus.required_version())?;
            anyhow::Ok((wire, info))
        };
        match dialling.await {
            Ok((wire, info)) => {
                if trouble.take().is_some() && reports {
                    tracing::info!("reached {name} again");
                }
                if let Err(error) = exchange(&peers, &info, wire, first, &mut calls).await {
                    tracing::debug!("the connection to {name} ended: {error:#}");
                }
            }
            Err(error) => {
                let reason = format!("{error:#}");
                if trouble.as_ref() != Some(&reason) && reports {
                    tracing::warn!("{reason}");
                }
                trouble = Some(reason);
            }
        }
        while calls.try_recv().is_ok() {}
    }
}

/// Sends without waiting for answers. Returns when the connection fails or the link is dropped.
async fn exchange(
    peers: &Peers,
    info: &NodeInfo,
    wire: Wire,
    first: Call,
    calls: &mut mpsc::UnboundedReceiver<Call>,
) -> Result<()> {
    let (mut sink, mut frames) = wire.split::<Frame>();
    let (sent, mut unanswered) = mpsc::unbounded_channel();
    let sending = async {
        let mut batch = vec![first];
        loop {
            // The version may have risen since the handshake.
            info.check_speaks(peers.consensus.required_version())?;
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
            let _ = answer.send(receive(peers, info.id, &mut frames, patience).await?);
        }
    };
    tokio::select! {
        biased;
        ended = sending => ended,
        ended = receiving => ended,
    }
}

/// A peer that answers heartbeats on another link is only waiting for its disk, and gets longer.
async fn receive(
    peers: &Peers,
    peer: NodeId,
    frames: &mut SplitStream<Wire>,
    patience: Duration,
) -> Result<Response> {
    let (consensus, began) = (&peers.consensus, Instant::now());
    let timing = consensus.timing;
    loop {
        if let Ok(response) = timeout(patience, wire::receive(frames)).await {
            return Ok(response?);
        }
        let is_heard = consensus.with_metrics(|metrics| is_in_touch(metrics, peer, timing));
        ensure!(
            is_heard == Some(true) && began.elapsed() < timing.disk_timeout(),
            "it does not answer"
        );
    }
}
