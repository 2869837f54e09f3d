//! Answering the members that dial this one.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use tokio::task::coop::unconstrained;

use super::forwarding::Router;
use super::inquiry::Answerer;
use super::membership::founding;
use super::peer::Peers;
use super::peer::addresses::STRANGER;
use super::peer::messages::{Hello, Login, Purpose, Request, Response};
use super::peer::transport::Channel;
use super::peer::wire::{Frame, Wire};
use crate::commit::raft::format::encode;
use crate::commit::raft::{Chunks, SnapshotData};
use crate::engine::Peer;

/// Requests of one connection that may be under way at once.
const WINDOW: usize = 64;

pub(super) struct Inbound {
    peers: Rc<Peers>,
    router: Router,
    answerer: Answerer,
}

impl Inbound {
    pub(super) fn new(peers: Rc<Peers>, router: Router, answerer: Answerer) -> Self {
        Self {
            peers,
            router,
            answerer,
        }
    }

    pub(super) async fn serve(&self, channel: Channel, place: impl Sized) -> Result<()> {
        let (mut wire, hello) = self.peers.accept(channel).await?;
        drop(place);
        let verdict = self.admit(&mut wire, &hello).await;
        self.peers.answer(&mut wire, &verdict).await?;
        verdict?;
        match hello.purpose {
            Purpose::Probe | Purpose::Found(_) => Ok(()),
            Purpose::Inquiry => self.answerer.serve(wire).await,
            Purpose::Raft => self.answer_requests(wire).await,
            Purpose::Gateway(_) => self.router.serve_gateway(wire, &hello.from).await,
            Purpose::Client {
                address,
                local_address,
                ..
            } => {
                let peer = Peer {
                    address: address.into(),
                    local_address: local_address.into(),
                    certified: None,
                };
                let via = &hello.from.member.name;
                self.router.serve_forwarded(wire, peer, via).await
            }
        }
    }

    async fn admit(&self, wire: &mut Wire, hello: &Hello) -> Result<()> {
        let (consensus, name) = (&self.peers.consensus, &hello.from.member.name);
        if let Purpose::Probe = hello.purpose {
            return Ok(());
        }
        // This is what keeps a member that has lost its votes and its log from counting as before.
        ensure!(hello.target == Some(consensus.id), STRANGER);
        if let Purpose::Found(members) = &hello.purpose {
            return founding::found(&self.peers, members.clone()).await;
        }
        let group = hello.from.group.context("the caller is in no group")?;
        if consensus.bootstrap.join(group).await? {
            tracing::info!("joined the group of {name}");
        }
        ensure!(
            consensus.group() == Some(group),
            "it belongs to another group"
        );
        hello.from.check_speaks(consensus.required_version())?;
        // Only then are the members and their addresses known.
        consensus.raft.wait().await;
        self.peers.check_caller(wire, &hello.from).await?;
        match hello.purpose {
            Purpose::Client { needs_password, .. } => {
                let login = Login {
                    needs_password,
                    has_users_file: false,
                };
                self.router.check_forwarded(name, login)
            }
            Purpose::Gateway(login) => self.router.check_forwarded(name, login),
            _ => Ok(()),
        }
    }

    async fn answer_requests(&self, wire: Wire) -> Result<()> {
        let (sink, frames) = wire.split::<Frame>();
        let chunks = RefCell::default();
        let answers = frames.map(async |frame| {
            let frame = frame?;
            let answering = self.answer(&chunks, postcard::from_bytes(&frame)?);
            // If tokio made one yield before it reached Raft, the next could get there first.
            anyhow::Ok(Frame(encode(&unconstrained(answering).await?)))
        });
        answers.buffered(WINDOW).forward(sink.sink_err_into()).await
    }

    /// `chunks` holds the snapshot that is arriving on this connection.
    async fn answer(
        &self,
        chunks: &RefCell<Vec<Vec<u8>>>,
        request: Request<'_>,
    ) -> Result<Response> {
        let consensus = &self.peers.consensus;
        let (raft, follower) = (
            consensus.raft.get().expect("it has started"),
            &consensus.follower,
        );
        Ok(match request {
            Request::Append(append, offer) => Response::Append(
                follower
                    .append(raft, append.try_into()?, offer)
                    .await?
                    .into(),
            ),
            Request::PreVote(ballot) => {
                Response::Vote(follower.pre_vote(raft, &ballot.into()).into())
            }
            Request::Vote(ballot) => {
                Response::Vote(follower.vote(raft, ballot.into()).await?.into())
            }
            Request::Transfer(transfer) => {
                let outcome = raft.handle_transfer_leader(transfer.into()).await?;
                Response::Transfer(outcome.map_err(Into::into))
            }
            Request::Chunk(earlier, chunk) => {
                let mut chunks = chunks.borrow_mut();
                if earlier == 0 {
                    tracing::info!("catching up from the leader's snapshot");
                    chunks.clear();
                }
                ensure!(chunks.len() == earlier, "a part of the snapshot is missing");
                chunks.push(chunk.to_vec());
                Response::Chunk
            }
            Request::Install(count, vote, header) => {
                let chunks = chunks.take();
                ensure!(chunks.len() == count, "a part of the snapshot is missing");
                let snapshot = SnapshotData {
                    applied: header.try_into()?,
                    chunks: Chunks::InMemory(chunks.into_iter()),
                };
                Response::Install(
                    follower
                        .install(raft, vote.into(), snapshot)
                        .await?
                        .vote
                        .into(),
                )
            }
        })
    }
}
