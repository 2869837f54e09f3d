//! Members talking to each other: links, changes of membership, and the routing of clients.
//!
//! What they agree on is in `commit/raft/`. All of it runs on the engine's thread.
//! docs/cluster.md describes it for operators.

mod forwarding;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod gateway;
mod inbound;
mod inquiry;
mod membership;
mod node;
mod peer;
mod report;
mod routing;
mod survey;

pub(crate) use node::{Node, Options};
pub(crate) use peer::messages::Login;
pub(crate) use peer::messages::{Profile, Setting};
pub(crate) use peer::transport::Tcp;
#[cfg(test)]
pub(crate) use peer::transport::{Channel, Protocol, Transport};
