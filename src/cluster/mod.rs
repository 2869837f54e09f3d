//! A replicated group, on openraft.
//!
//! The leader's engine runs commands on the table and proposes their effects, one batch at a time.
//! Followers apply those batches, and forward their clients' connections to the leader. All of it
//! runs on the engine's thread. docs/cluster.md describes it for operators.

mod changes;
mod commit;
mod founding;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod handshake;
mod lead;
mod link;
mod log;
mod machine;
mod network;
mod node;
mod papers;
mod peers;
mod replica;
mod report;
mod route;
#[cfg(test)]
mod simulation;
mod snapshots;
#[cfg(test)]
mod tests;
mod transport;
mod types;
mod wire;

pub(crate) use node::{Node, Options};
pub(crate) use route::Router;
pub(crate) use snapshots::Tuning;
pub(crate) use transport::Tcp;
pub(crate) use types::Member;
