//! The one link between a gateway and the leader, which all its clients share. Raft has its own.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::lanes::{Joiner, Laned, Splitter};
use crate::budget::Budget;
use crate::cluster::peer::messages::NodeInfo;
use crate::cluster::peer::wire::{Frame, Wire};
use crate::commit::raft::Timing;
use crate::engine::{Downlink, Downstream, Handle, Message, Upstream};

/// A link as the engine knows it. Dropping it tells the engine that the link has ended.
struct Presence<'a>(&'a Handle, Arc<Downlink>);

impl<'a> Presence<'a> {
    fn new(engine: &'a Handle, member: u64, name: &str) -> (Self, UnboundedReceiver<Downstream>) {
        let (link, downstream) = Downlink::new(member, name.into());
        (Self(engine, Arc::new(link)), downstream)
    }

    fn pass_on(&self, messages: Vec<Upstream>) -> bool {
        self.0.send(Message::Relayed(self.1.clone(), messages))
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.0.send(Message::LinkLost(self.1.clone()));
    }
}

/// The leader's end of a link from another member.
pub(in crate::cluster) async fn serve_link(
    engine: &Handle,
    from: &NodeInfo,
    wire: Wire,
    timing: Timing,
) -> Result<()> {
    let (presence, downstream) = Presence::new(engine, from.id, &from.member.name);
    carry(
        wire,
        downstream,
        |messages| presence.pass_on(messages),
        timing,
        &engine.budget,
    )
    .await
}

/// Both ends of the link from a leader to itself. It lasts while `hear` returns true.
pub(super) async fn carry_here(
    engine: &Handle,
    member: u64,
    name: &str,
    mut upstream: UnboundedReceiver<Upstream>,
    hear: impl Fn(Vec<Downstream>) -> bool,
) {
    let (presence, mut downstream) = Presence::new(engine, member, name);
    let (mut up, mut down) = (Vec::new(), Vec::new());
    while tokio::select! {
        biased;
        count = downstream.recv_many(&mut down, usize::MAX) => count > 0 && hear(std::mem::take(&mut down)),
        count = upstream.recv_many(&mut up, usize::MAX) => count > 0 && presence.pass_on(std::mem::take(&mut up)),
    } {}
}

/// One end of a link between two members. It lasts while `hear` returns true, and the other end
/// is not silent.
pub(super) async fn carry<Out: Laned, In: Laned>(
    wire: Wire,
    mut outgoing: UnboundedReceiver<Out>,
    hear: impl Fn(Vec<In>) -> bool,
    timing: Timing,
    budget: &Arc<Budget>,
) -> Result<()> {
    let unsent = RefCell::new(budget.charge(0));
    let (mut sink, mut frames) = wire.split::<Frame>();
    let (splitter, has_more) = (RefCell::new(Splitter::default()), Notify::new());
    let queueing = async {
        let mut messages = Vec::new();
        while outgoing.recv_many(&mut messages, usize::MAX).await > 0 {
            messages
                .drain(..)
                .try_for_each(|message| splitter.borrow_mut().push(&message))?;
            unsent.borrow_mut().set_roughly(splitter.borrow().bytes);
            has_more.notify_one();
        }
        Ok(())
    };
    let writing = async {
        loop {
            let frame = splitter.borrow_mut().next_frame();
            unsent.borrow_mut().set_roughly(splitter.borrow().bytes);
            match frame {
                Some(frame) => sink.send(Frame(frame)).await?,
                None => has_more.notified().await,
            }
            if splitter.borrow().has_only_large() {
                yield_now().await;
            }
        }
    };
    let reading = async {
        let (mut joiner, mut partial) = (Joiner::default(), budget.charge(0));
        loop {
            let frame = timeout(timing.network_timeout(), frames.next()).await;
            let frame = frame
                .context("it is silent")?
                .context("it closed the connection")??;
            let messages = joiner.read(&frame)?;
            partial.set_roughly(joiner.bytes);
            if !hear(messages) {
                return Ok(());
            }
        }
    };
    tokio::select! {
        biased;
        ended = queueing => ended,
        ended = writing => ended,
        ended = reading => ended,
    }
}
