//! Listeners, TLS and connections.

mod connection;
mod listener;
pub(crate) mod tls;

pub(crate) use listener::{Door, Listener, usable_client_limit};
