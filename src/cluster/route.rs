//! Where a client's connection goes: to this engine, or whole to the leader.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::io::{self, AsyncWriteExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::handshake::{self, Purpose};
use super::node::Node;
use super::replica::Phase;
use super::types::{NodeId, Offer, SILENCE, Vote};
use super::wire;
use crate::engine::Peer;
use crate::net::{self, ConnectionHandler, Stream};
use crate::status::ServingState;

/// For this long after a leader is lost, a new connection waits for the next one.
const ELECTION_WAIT: Duration = Duration::from_millis(400);
/// How long a connection waits for a leader that is known but does not take it.
const FORWARD_WAIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// Lets the last committed replies through before a connection is cut.
const GRACE: Duration = Duration::from_millis(100);
/// A client that has been told `-CLUSTERDOWN` for this long is closed, so that it looks elsewhere.
const DOWN_LIFETIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Route {
    Here,
    Leader(NodeId),
    Down,
}

/// The latest message from a leader.
#[derive(Clone, Copy)]
pub(super) struct Heard {
    vote: Vote,
    offer: Offer,
    at: Instant,
}

impl Node {
    /// What this member has for clients as a leader.
    pub(super) fn offer(&self) -> Offer {
        let state = self.replica.state();
        if !matches!(state.phase(), Some(Phase::Offered | Phase::Serving)) {
            Offer::Nothing
        } else if state.lease_time(self.options.clock.monotonic()) < state.progress.serves_from {
            Offer::Loading
        } else {
            Offer::Service
        }
    }

    /// Whether a client that connects now is served.
    pub(super) fn is_ready(&self) -> bool {
        match *self.route.borrow() {
            Route::Here => self.offer() == Offer::Service,
            Route::Leader(_) => self
                .heard
                .get()
                .is_some_and(|heard| heard.offer == Offer::Service),
            Route::Down => false,
        }
    }

    pub(super) fn state_as_follower(&self) -> ServingState {
        let offer = self.heard.get().map(|heard| heard.offer);
        let reason = match (*self.route.borrow(), offer) {
            (Route::Leader(_), Some(Offer::Service)) => return ServingState::Following,
            (Route::Leader(_), _) => "the group waits for leases from before it was formed",
            _ => self.why_down(),
        };
        ServingState::Unavailable { reason }
    }

    pub(super) fn hear(&self, vote: Vote, offer: Offer) {
        let before = self.heard.get();
        if before.is_none_or(|before| vote >= before.vote) {
            let at = Instant::now();
            self.heard.set(Some(Heard { vote, offer, at }));
            if before.is_none_or(|before| before.offer != offer) {
                self.refresh_route();
            }
        }
    }

    pub(super) fn refresh_route(&self) {
        let is_followed = |heard: &Heard| {
            heard.offer != Offer::Nothing
                && heard.at.elapsed() < SILENCE
                && self.with_metrics(|metrics| metrics.vote == heard.vote) == Some(true)
        };
        let leader = self
            .heard
            .get()
            .filter(is_followed)
            .map(|heard| heard.vote.leader_id.node_id);
        let leader = leader.and_then(|id| Some((id, self.member(id)?.name)));
        let route = match &leader {
            _ if self.offer() != Offer::Nothing => Route::Here,
            Some((id, _)) => Route::Leader(*id),
            None => Route::Down,
        };
        if *self.route.borrow() == route {
            return;
        }
        match (self.route.replace(route), leader) {
            (_, Some((_, name))) => tracing::info!("following {name}"),
            (Route::Leader(_), None) if route == Route::Down => {
                tracing::info!("the leader is gone")
            }
            _ => {}
        }
        self.route_changed.set(Instant::now());
        self.route_moved.notify_waiters();
    }

    pub(super) async fn until_route(&self, is_reached: impl Fn(Route) -> bool) {
        while !is_reached(*self.route.borrow()) {
            self.route_moved.notified().await;
        }
    }

    /// Gives a connection to this member's engine, for as long as that is the best place for it.
    pub(super) async fn serve_here(
        &self,
        stream: impl Stream,
        peer: Peer,
        via: Option<Arc<str>>,
        auth_deadline: Option<Instant>,
    ) {
        let outdated = async {
            // An operator's session with a member that is in no group may last.
            self.raft.wait().await;
            loop {
                self.until_route(|route| route != Route::Here).await;
                let settled = self.until_route(|route| route != Route::Down);
                if timeout(DOWN_LIFETIME, settled).await.is_err()
                    || *self.route.borrow() != Route::Here
                {
                    return sleep(GRACE).await;
                }
            }
        };
        tokio::select! {
            biased;
            () = net::serve(stream, peer, via, &self.options.engine, auth_deadline) => {}
            () = outdated => {}
        }
    }

    async fn admit(&self, stream: Box<dyn Stream>, peer: Peer, auth_deadline: Option<Instant>) {
        let give_up = Instant::now() + FORWARD_WAIT;
        loop {
            let route = *self.route.borrow();
            let mut moved = std::pin::pin!(self.until_route(|now| now != route));
            let wait_until = match route {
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
                Route::Down
                    if self.group().is_some()
                        && self.route_changed.get().elapsed() < ELECTION_WAIT =>
                {
                    self.route_changed.get() + ELECTION_WAIT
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
    }

    async fn dial_for(&self, leader: NodeId, peer: &Peer) -> Option<impl Stream + use<>> {
        let purpose = Purpose::Client {
            address: peer.address.to_string(),
            local_address: peer.local_address.to_string(),
            needs_password: self.options.needs_password,
        };
        let address = self.member(leader)?.address;
        let dialled = handshake::dial(self, &address, Some(leader), purpose).await;
        let dialled =
            dialled.inspect_err(|error| tracing::debug!("cannot forward a client: {error:#}"));
        Some(wire::into_stream(dialled.ok()?.0))
    }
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

/// The way in for a member's own clients.
pub(crate) struct Router(pub Rc<Node>);

impl ConnectionHandler for Router {
    fn admit(
        &self,
        stream: Box<dyn Stream>,
        peer: Peer,
        auth_deadline: Option<Instant>,
    ) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.0.admit(stream, peer, auth_deadline))
    }
}
