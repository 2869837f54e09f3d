//! A client's connection goes to this member's gateway. With no leader in sight it goes to this
//! member's engine, and in a group of version 1 it goes whole to the leader, unless this member
//! has a users file.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::LocalBoxFuture;
use tokio::io::{self, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::gateway::{self, Gateway};
use super::peer::Peers;
use super::peer::messages::{Login, NodeInfo, Purpose};
use super::peer::wire::{self, Wire};
use super::routing::{Route, Routes};
use crate::commit::raft::types::NodeId;
use crate::engine::{Handle, Peer};
use crate::net::{self, ConnectionHandler, Stream};
use crate::status::USERS_NEED_UPGRADE;

const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// Lets the last committed replies through before a connection is cut.
const GRACE: Duration = Duration::from_millis(100);

/// The terms on which this member's engine takes clients.
pub(super) struct Clients {
    pub engine: Handle,
    pub seats: Arc<Semaphore>,
    pub login: Login,
    pub handshake_timeout: Duration,
}

#[derive(Clone)]
pub(crate) struct Router {
    peers: Rc<Peers>,
    routes: Rc<Routes>,
    clients: Rc<Clients>,
    pub(super) gateway: Rc<Gateway>,
}

impl Router {
    pub(super) fn new(peers: Rc<Peers>, routes: Rc<Routes>, clients: Clients) -> Self {
        let clients = Rc::new(clients);
        Self {
            gateway: Gateway::start(
                peers.clone(),
                routes.clone(),
                clients.engine.clone(),
                clients.login,
            ),
            peers,
            routes,
            clients,
        }
    }

    /// Whether to take a client that the member `via` forwards.
    pub(super) fn check_forwarded(&self, via: &str, theirs: Login) -> Result<()> {
        ensure!(self.routes.current() == Route::Here, "it is not leading");
        let ours = self.clients.login;
        let lacking = if theirs.has_users_file && !ours.has_users_file {
            "users file"
        } else if theirs.needs_password && !ours.needs_password {
            "password"
        } else {
            return Ok(());
        };
        tracing::warn!(
            "refusing a client of {via}, which has a {lacking} while this member has none"
        );
        bail!("it has no {lacking}")
    }

    pub(super) async fn serve_gateway(&self, wire: Wire, from: &NodeInfo) -> Result<()> {
        gateway::serve_link(
            &self.clients.engine,
            from,
            wire,
            self.peers.consensus.timing,
        )
        .await
    }

    pub(super) async fn serve_forwarded(&self, wire: Wire, peer: Peer, via: &str) -> Result<()> {
        let (clients, mut stream) = (&self.clients, wire::into_stream(wire));
        let Ok(_seat) = clients.seats.try_acquire() else {
            stream.write_all(net::NO_SEAT).await?;
            return Ok(stream.shutdown().await?);
        };
        let deadline = clients
            .login
            .needs_password
            .then(|| Instant::now() + clients.handshake_timeout);
        self.serve_here(stream, peer, Some(via.into()), deadline)
            .await;
        Ok(())
    }

    /// Gives a connection to this member's engine, for as long as that is the best place for it.
    async fn serve_here(
        &self,
        stream: impl Stream,
        peer: Peer,
        via: Option<Arc<str>>,
        auth_deadline: Option<Instant>,
    ) {
        let outdated = async {
            // An operator's session with a member that is in no group may last.
            self.peers.consensus.raft.wait().await;
            loop {
                self.routes.until(|route| route != Route::Here).await;
                let settled = self.routes.until(|route| route != Route::Down);
                // A client that has been told `-CLUSTERDOWN` for so long had better look elsewhere.
                if timeout(self.peers.consensus.timing.hold(), settled)
                    .await
                    .is_err()
                    || self.routes.current() != Route::Here
                {
                    return sleep(GRACE).await;
                }
            }
        };
        tokio::select! {
            biased;
            () = net::serve(stream, peer, via, &self.clients.engine, auth_deadline) => {}
            () = outdated => {}
        }
    }

    async fn route(&self, stream: Box<dyn Stream>, peer: Peer, auth_deadline: Option<Instant>) {
        let (consensus, arrived) = (&self.peers.consensus, Instant::now());
        // For a leader that is known, but does not take the connection.
        let give_up = arrived + consensus.timing.network_timeout();
        while !self.gateway.takes_clients() {
            let route = self.routes.current();
            let mut moved = std::pin::pin!(self.routes.until(|now| now != route));
            let elected_by = self.routes.changed_at() + consensus.timing.election_wait();
            let wait_until = match route {
                // A group's version may be unknown for a moment after this member joins it.
                Route::Leader(_) if self.clients.login.has_users_file => {
                    if arrived.elapsed() >= consensus.timing.election_timeout {
                        return drop(timeout(GRACE, refuse_for_want_of_users(stream)).await);
                    }
                    Instant::now() + RETRY_PAUSE
                }
                Route::Leader(_) if Instant::now() >= give_up => return,
                Route::Leader(leader) => {
                    let dialled = tokio::select! {
                        biased;
                        () = &mut moved => continue,
                        dialled = self.dial_for(leader, &peer) => dialled,
                    };
                    if let Some(upstream) = dialled {
                        return tokio::select! {
                            biased;
                            _ = relay(stream, upstream) => {}
                            () = async { moved.await; sleep(GRACE).await } => {}
                        };
                    }
                    Instant::now() + RETRY_PAUSE
                }
                Route::Down if consensus.group().is_some() && Instant::now() < elected_by => {
                    elected_by
                }
                Route::Here | Route::Down => {
                    return self.serve_here(stream, peer, None, auth_deadline).await;
                }
            };
            tokio::select! {
                biased;
                () = moved => {}
                () = sleep_until(wait_until) => {}
            }
        }
        net::serve(stream, peer, None, &self.gateway.handle, auth_deadline).await;
    }

    async fn dial_for(&self, leader: NodeId, peer: &Peer) -> Option<impl Stream + use<>> {
        let purpose = Purpose::Client {
            address: peer.address.to_string(),
            local_address: peer.local_address.to_string(),
            needs_password: self.clients.login.needs_password,
        };
        let dialled = self.peers.dial_member(leader, purpose).await;
        let dialled =
            dialled.inspect_err(|error| tracing::debug!("cannot forward a client: {error:#}"));
        Some(wire::into_stream(dialled.ok()?.0))
    }
}

async fn refuse_for_want_of_users(mut client: impl Stream) -> io::Result<u64> {
    let refusal = format!("-CLUSTERDOWN {USERS_NEED_UPGRADE}\r\n");
    client.write_all(refusal.as_bytes()).await?;
    client.shutdown().await?;
    // Closing with input unread would reset the connection and lose the refusal.
    io::copy(&mut client, &mut io::sink()).await
}

/// Copies both ways until the leader is done. A client that has closed its side may still read.
async fn relay(client: impl Stream, leader: impl Stream) -> io::Result<()> {
    let (mut requests, mut to_client) = io::split(client);
    let (mut replies, mut to_leader) = io::split(leader);
    let up = async {
        if io::copy(&mut requests, &mut to_leader).await.is_err() {
            // Closing with input unread would reset the connection and lose the last replies.
            let _ = io::copy(&mut requests, &mut io::sink()).await;
        }
        let _ = to_leader.shutdown().await;
        std::future::pending().await
    };
    let down = async {
        io::copy(&mut replies, &mut to_client).await?;
        to_client.shutdown().await?;
        sleep(GRACE).await;
        Ok(())
    };
    tokio::select! {
        biased;
        ended = down => ended,
        ended = up => ended,
    }
}

impl ConnectionHandler for Router {
    fn admit(
        &self,
        stream: Box<dyn Stream>,
        peer: Peer,
        auth_deadline: Option<Instant>,
    ) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.route(stream, peer, auth_deadline))
    }
}
