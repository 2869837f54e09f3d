//! A member as the gateway of the connections that it accepts: it owns them, and whichever member
//! leads only runs their requests. `engine/relay/` is the leader's side.

mod blocks;
mod connections;
pub(super) mod lanes;
mod link;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

pub(super) use link::serve_link;

use super::peer::Peers;
use super::peer::messages::{Login, Purpose};
use super::routing::{Route, Routes};
use crate::engine::{self, Downstream, Handle, Inbox, Upstream};
use crate::status::LEADER_LACKS_USERS;
use crate::version::Version;
use connections::Connections;

/// From the refusal in `Router::check_forwarded`.
const NO_USERS_FILE: &str = "it has no users file";
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const STOP_POLL: Duration = Duration::from_millis(1);

pub(super) struct Gateway {
    /// What connections are given in place of an engine's.
    pub handle: Handle,
    connections: RefCell<Connections>,
    peers: Rc<Peers>,
    routes: Rc<Routes>,
    engine: Handle,
    login: Login,
    started: Instant,
}

impl Gateway {
    pub(super) fn start(
        peers: Rc<Peers>,
        routes: Rc<Routes>,
        engine: Handle,
        login: Login,
    ) -> Rc<Self> {
        let (handle, inbox) = engine::channel(engine.budget.clone());
        let gateway = Rc::new(Self {
            handle,
            connections: RefCell::new(Connections::new(
                peers.consensus.timing.hold(),
                engine.budget.clone(),
            )),
            peers,
            routes,
            engine,
            login,
            started: Instant::now(),
        });
        spawn_local(gateway.clone().serve_connections(inbox));
        spawn_local(gateway.clone().keep_linked());
        spawn_local(gateway.clone().keep_time());
        gateway
    }

    /// Whether the group's version has gateways, and there is a leader or soon may be.
    pub(super) fn takes_clients(&self) -> bool {
        self.peers.consensus.replica.version.get() > Version::FIRST
            && (self.routes.current() != Route::Down
                || self.connections.borrow().is_in_touch(self.now()))
    }

    /// Closes each connection between two requests, and then tells the leader that none is left.
    pub(super) async fn stop(&self) {
        self.connections.borrow_mut().stop();
        self.until(Connections::is_empty).await;
        self.connections.borrow_mut().leave();
        self.until(|connections| !connections.is_linked()).await;
    }

    async fn until(&self, is_reached: fn(&Connections) -> bool) {
        let deadline = Instant::now() + self.peers.consensus.timing.election_timeout;
        while !is_reached(&self.connections.borrow()) && Instant::now() < deadline {
            sleep(STOP_POLL).await;
        }
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    async fn serve_connections(self: Rc<Self>, mut inbox: Inbox) {
        let mut messages = Vec::new();
        while inbox.recv_many(&mut messages, usize::MAX).await > 0 {
            let (mut connections, now) = (self.connections.borrow_mut(), self.now());
            messages
                .drain(..)
                .for_each(|message| connections.receive(message, now));
        }
    }

    async fn keep_time(self: Rc<Self>) {
        loop {
            sleep(self.peers.consensus.timing.heartbeat()).await;
            let knows_leader = self.routes.current() != Route::Down;
            self.connections.borrow_mut().tick(self.now(), knows_leader);
        }
    }

    async fn keep_linked(self: Rc<Self>) {
        let version = &self.peers.consensus.replica.version;
        version.until(|version| version > Version::FIRST).await;
        loop {
            self.routes.until(|route| route != Route::Down).await;
            let route = self.routes.current();
            let ended = tokio::select! {
                biased;
                () = self.until_outdated(route) => Ok(()),
                ended = self.use_link(route) => ended,
            };
            self.connections.borrow_mut().unlink(self.now());
            if let Err(error) = ended {
                tracing::debug!("the clients' link to the leader ended: {error:#}");
            }
            let _ = timeout(RETRY_PAUSE, self.routes.until(|now| now != route)).await;
        }
    }

    /// A link briefly outlives word that its leader is gone, for the last replies of a hand-over.
    async fn until_outdated(&self, route: Route) {
        let patience = self.peers.consensus.timing.election_timeout;
        while self.routes.current() == route {
            self.routes.until(|now| now != route).await;
            let _ = timeout(patience, self.routes.until(|now| now != Route::Down)).await;
        }
    }

    async fn use_link(&self, route: Route) -> Result<()> {
        let consensus = &self.peers.consensus;
        let hear = |messages: Vec<Downstream>| {
            let (mut connections, now) = (self.connections.borrow_mut(), self.now());
            let is_of_use = messages
                .into_iter()
                .all(|message| connections.hear(message, now));
            self.engine.budget.enforce();
            is_of_use
        };
        match route {
            Route::Down => Ok(()),
            Route::Here => {
                link::carry_here(
                    &self.engine,
                    consensus.id,
                    &self.peers.me.name,
                    self.open_uplink(),
                    hear,
                )
                .await;
                Ok(())
            }
            Route::Leader(leader) => {
                let purpose = Purpose::Gateway(self.login);
                let dialled = self.peers.dial_member(leader, purpose).await;
                let why = dialled.as_ref().err().map(|error| format!("{error:#}"));
                let refuser = why
                    .filter(|why| why.contains(NO_USERS_FILE))
                    .map(|_| leader);
                if self.routes.shut_out_by.replace(refuser) != refuser && refuser.is_some() {
                    tracing::warn!("{LEADER_LACKS_USERS}");
                }
                let (wire, _) = dialled?;
                link::carry(
                    wire,
                    self.open_uplink(),
                    hear,
                    consensus.timing,
                    &self.engine.budget,
                )
                .await
            }
        }
    }

    fn open_uplink(&self) -> mpsc::UnboundedReceiver<Upstream> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.connections.borrow_mut().link(sender, self.now());
        receiver
    }
}
