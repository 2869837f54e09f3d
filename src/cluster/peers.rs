//! Answering the members that dial this one.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};

use super::founding;
use super::handshake::{self, Card, Hello, Purpose, Side};
use super::link::{Request, Response};
use super::machine::{Chunks, SnapshotData};
use super::node::Node;
use super::route::Route;
use super::transport::Channel;
use super::types::{Raft, encode};
use super::wire::{self, Frame, Wire};
use crate::engine::Peer;
use crate::net;

/// Requests of one connection that may be under way at once.
const WINDOW: usize = 64;

/// Serves a connection to its end. `place` is dropped once the peer has proved the secret.
pub(super) async fn serve(node: &Node, channel: Channel, place: impl Sized) -> Result<()> {
    let proving = async {
        let mut wire = handshake::greet(channel, &node.options.secret, Side::Acceptor).await?;
        let hello: Hello = wire::receive(&mut wire).await?;
        anyhow::Ok((wire, hello))
    };
    let (mut wire, hello) = timeout(handshake::TIMEOUT, proving).await??;
    drop(place);
    let verdict = admit(node, &hello);
    let answer = verdict.as_ref().map(|()| Card::of(node));
    wire::send(&mut wire, &answer.map_err(|error| format!("{error:#}"))).await?;
    verdict?;
    match hello.purpose {
        Purpose::Probe | Purpose::Found(_) => Ok(()),
        Purpose::Raft => answer_requests(node, node.raft.wait().await, wire).await,
        Purpose::Client {
            address,
            local_address,
            ..
        } => {
            let peer = Peer {
                address: address.into(),
                local_address: local_address.into(),
            };
            serve_client(node, wire, peer, &hello.from.member.name).await
        }
    }
}

fn admit(node: &Node, hello: &Hello) -> Result<()> {
    if let Purpose::Probe = hello.purpose {
        return Ok(());
    }
    // This is what keeps a member that has lost its votes and its log from counting as before.
    ensure!(
        hello.target == Some(node.id),
        "it is not the member that the group knows, or its directory was emptied. \
         Run `leasehold cluster add` for it"
    );
    if let Purpose::Found(members) = &hello.purpose {
        return founding::found(node, members.clone());
    }
    let group = hello.from.group.context("the caller is in no group")?;
    if node.group().is_none() {
        ensure!(
            node.seed.borrow().is_none(),
            "it holds a lone server's data"
        );
        node.join(group)?;
        tracing::info!("joined the group of {}", hello.from.member.name);
    }
    ensure!(node.group() == Some(group), "it belongs to another group");
    if let Purpose::Client { needs_password, .. } = hello.purpose {
        ensure!(*node.route.borrow() == Route::Here, "it is not leading");
        if needs_password && !node.options.needs_password {
            let name = &hello.from.member.name;
            tracing::warn!(
                "refusing a client of {name}, which has a password while this member has none"
            );
            anyhow::bail!("it has no password");
        }
    }
    Ok(())
}

async fn serve_client(node: &Node, wire: Wire, peer: Peer, via: &str) -> Result<()> {
    let (options, mut stream) = (&node.options, wire::into_stream(wire));
    let Ok(_seat) = options.seats.try_acquire() else {
        stream.write_all(net::NO_SEAT).await?;
        return Ok(stream.shutdown().await?);
    };
    let deadline = options
        .needs_password
        .then(|| Instant::now() + options.handshake_timeout);
    node.serve_here(stream, peer, Some(via.into()), deadline)
        .await;
    Ok(())
}

async fn answer_requests(node: &Node, raft: &Raft, wire: Wire) -> Result<()> {
    let (sink, frames) = wire.split::<Frame>();
    let chunks = RefCell::default();
    let answers = frames.map(async |frame| {
        let answering = answer(node, raft, &chunks, postcard::from_bytes(&frame?)?);
        anyhow::Ok(Frame(encode(&answering.await?)))
    });
    let sink = futures_util::SinkExt::sink_err_into(sink);
    answers.buffered(WINDOW).forward(sink).await
}

/// `chunks` holds the snapshot that is arriving on this connection.
async fn answer(
    node: &Node,
    raft: &Raft,
    chunks: &RefCell<Vec<Vec<u8>>>,
    request: Request,
) -> Result<Response> {
    Ok(match request {
        Request::Append(rpc, offer) => {
            node.hear(rpc.vote, offer);
            Response::Append(raft.append_entries(rpc).await?)
        }
        Request::PreVote(rpc) => Response::Vote(raft.pre_vote(rpc).await?),
        Request::Vote(rpc) => Response::Vote(raft.vote(rpc).await?),
        Request::Transfer(request) => {
            Response::Transfer(raft.handle_transfer_leader(request).await?)
        }
        Request::Chunk(earlier, chunk) => {
            let mut chunks = chunks.borrow_mut();
            if earlier == 0 {
                chunks.clear();
            }
            ensure!(chunks.len() == earlier, "a part of the snapshot is missing");
            chunks.push(chunk);
            Response::Chunk
        }
        Request::Install(count, vote, progress) => {
            let chunks = chunks.take();
            ensure!(chunks.len() == count, "a part of the snapshot is missing");
            let chunks = Chunks::Received(chunks.into_iter());
            let snapshot = SnapshotData { progress, chunks }.into_snapshot();
            tracing::info!("catching up from the leader's snapshot");
            Response::Install(raft.install_full_snapshot(vote, snapshot).await?)
        }
    })
}
