//! Locks over HTTP.
//!
//! Each HTTP connection is a Redis client inside the server, and sends the `LOCK` commands by the
//! way that any other client's take. So nothing here knows what a lock is, or who leads a group.

mod caller;
mod connection;
mod guard;
mod input;
mod openapi;
mod operations;
mod pipe;
mod problem;
mod reports;
mod routes;

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::commands::Peer;
use crate::net::{Acceptor, ConnectionHandler, StallGuard, Stream};
use problem::Problem;

/// What every connection shares.
struct Api {
    /// The client port's, which leads to the engine or to the gateway.
    clients: Rc<Acceptor>,
    /// One permit for each request that may wait.
    waiting_room: Semaphore,
    /// From `--api-host`.
    hosts: Vec<String>,
    description: Bytes,
    no_seat: Vec<u8>,
}

/// An acceptor with the TLS, users and load balancers of `clients`, and seats of its own.
pub(crate) fn acceptor(clients: &Rc<Acceptor>, seats: usize, hosts: Vec<String>) -> Acceptor {
    let full = Problem::unavailable("BUSY", "there are too many HTTP connections");
    let api = Api {
        clients: clients.clone(),
        // Waiters must leave seats for the holder whose release they wait for.
        waiting_room: Semaphore::new(seats * 4 / 5),
        hosts,
        description: openapi::document().to_string().into(),
        no_seat: full.to_last_message(),
    };
    let is_member = clients.handler.is_some();
    let handler: Rc<dyn ConnectionHandler> = match is_member {
        true => Rc::new(StallGuard::new(api)),
        false => Rc::new(api),
    };
    Acceptor {
        seats: Arc::new(Semaphore::new(seats)),
        handler: Some(handler),
        ..Acceptor::clone(clients)
    }
}

impl ConnectionHandler for Api {
    fn admit(
        &self,
        stream: Box<dyn Stream>,
        peer: Peer,
        _: Option<Instant>,
    ) -> LocalBoxFuture<'_, ()> {
        Box::pin(connection::serve(self, stream, peer))
    }

    fn no_seat(&self) -> &[u8] {
        &self.no_seat
    }
}
