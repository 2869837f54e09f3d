//! Questions between members, each on a connection of its own.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::membership::Changes;
use super::peer::Peers;
use super::peer::messages::{Inquiry, Purpose};
use super::peer::wire::{self, Wire};
use super::routing::{Route, Routes};
use super::survey::Survey;
use crate::commit::raft::types::NodeId;

/// Answers a question of another member's status page, and bounds that work.
pub(crate) type PageAnswerer = Box<dyn Fn(Vec<u8>) -> LocalBoxFuture<'static, Vec<u8>>>;

/// Only a group of version 2 or later may be asked.
pub(super) async fn inquire<T: DeserializeOwned>(
    peers: &Peers,
    member: NodeId,
    inquiry: &Inquiry,
    patience: Duration,
) -> Result<T> {
    let (mut wire, _) = peers.dial_member(member, Purpose::Inquiry).await?;
    let asking = async {
        wire::send(&mut wire, inquiry).await?;
        wire::receive(&mut wire).await
    };
    let answer = timeout(patience, asking).await;
    Ok(answer.context("it does not answer")??)
}

pub(super) struct Answerer {
    pub peers: Rc<Peers>,
    pub routes: Rc<Routes>,
    pub changes: Rc<Changes>,
    pub survey: Rc<Survey>,
    pub page: PageAnswerer,
}

impl Answerer {
    pub(super) async fn serve(&self, mut wire: Wire) -> Result<()> {
        let patience = self.peers.consensus.timing.network_timeout();
        match timeout(patience, wire::receive(&mut wire)).await?? {
            Inquiry::Page(question) => tokio::select! {
                biased;
                // Its viewer has left.
                _ = wire.next() => {}
                answer = (self.page)(question) => wire::send(&mut wire, &answer).await?,
            },
            Inquiry::Succeed => {
                self.changes.succession.expect();
                wire::send(&mut wire, &()).await?;
            }
            Inquiry::Profile => wire::send(&mut wire, &(self.survey.own)()).await?,
            Inquiry::IsMember(id) => {
                let leads = self.routes.current() == Route::Here;
                let verdict = leads.then(|| self.peers.consensus.member(id).is_some());
                wire::send(&mut wire, &verdict).await?;
            }
        }
        Ok(())
    }
}
