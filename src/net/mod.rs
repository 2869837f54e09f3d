//! Listeners, TLS and connections.

mod certificate;
mod connection;
mod listener;
mod proxy;
mod stall;
pub(crate) mod tls;

pub(crate) use certificate::ServerTls;
pub(crate) use connection::serve;
pub(crate) use listener::{
    Acceptor, ConnectionHandler, Listener, NO_SEAT, Stream, tune, usable_client_limit,
};
pub(crate) use proxy::Proxies;
pub(crate) use stall::StallGuard;
