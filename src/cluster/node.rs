//! Puts one member together from its parts, and starts their tasks.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Semaphore;
use tokio::task::spawn_local;

use super::forwarding::{Clients, Router};
use super::inbound::Inbound;
use super::membership::{Changes, upkeep};
use super::peer::transport::{Channel, Transport};
use super::peer::{Network, Peers};
use super::report::GroupView;
use super::routing::{Routes, why_down};
use crate::commit::raft::types::Member;
use crate::commit::raft::{self, Consensus, Replicated};
use crate::engine::Commit;

pub(crate) struct Options {
    pub me: Member,
    /// The names and addresses that `cluster init` forms a group of.
    pub founders: BTreeMap<String, String>,
    pub secret: String,
    pub start_wait: Duration,
    pub transport: Rc<dyn Transport>,
    /// Forwarded clients take these, like any other.
    pub seats: Arc<Semaphore>,
    pub needs_password: bool,
    pub handshake_timeout: Duration,
    pub raft: raft::Options,
}

pub(crate) struct Node {
    pub consensus: Rc<Consensus>,
    /// The way in for this member's own clients.
    pub router: Router,
    inbound: Inbound,
    view: Rc<GroupView>,
}

impl Node {
    /// Opens the directory and starts the member's tasks.
    pub(crate) fn start(options: Options) -> Result<Rc<Self>> {
        let clients = Clients {
            engine: options.raft.engine.clone(),
            seats: options.seats,
            needs_password: options.needs_password,
            handshake_timeout: options.handshake_timeout,
        };
        let consensus = Rc::new(Consensus::open(&options.me.name, options.raft)?);
        if consensus.group().is_none() {
            tracing::warn!("{}", why_down(&consensus));
        }
        let peers = Rc::new(Peers::new(
            consensus.clone(),
            options.me,
            options.secret,
            options.start_wait,
            options.transport,
        ));
        let routes = Rc::new(Routes::new(consensus.clone()));
        let changes = Rc::new(Changes::new(
            peers.clone(),
            routes.clone(),
            options.founders,
        ));
        let router = Router::new(peers.clone(), routes.clone(), clients);

        let (running, network) = (consensus.clone(), Network::new(peers.clone()));
        spawn_local(async move { running.run(network).await });
        spawn_local(routes.clone().follow());
        spawn_local(upkeep::run(peers.clone(), routes.clone(), changes.clone()));
        Ok(Rc::new(Self {
            consensus,
            inbound: Inbound::new(peers.clone(), router.clone()),
            router,
            view: Rc::new(GroupView::new(peers, routes, changes)),
        }))
    }

    pub(crate) fn commit(&self) -> Box<dyn Commit> {
        let replica = self.consensus.replica.clone();
        Box::new(Replicated::new(replica, self.view.clone()))
    }

    /// Serves another member's connection to its end. `place` is dropped once that member has
    /// proved the secret.
    pub(crate) async fn serve_peer(&self, channel: Channel, place: impl Sized) -> Result<()> {
        self.inbound.serve(channel, place).await
    }

    /// Prepares for a stop. The engine must go on running until this returns.
    pub(crate) async fn leave(&self) {
        self.router.gateway.stop().await;
        self.consensus.leave().await;
    }
}
