//! The peer protocol: sockets, frames, the handshake, addresses, and links that carry Raft.

pub(super) mod addresses;
mod greeting;
mod handshake;
mod link;
pub(super) mod messages;
mod network;
pub(super) mod proof;
#[cfg(test)]
mod proof_tests;
#[cfg(test)]
mod tests;
pub(super) mod transport;
pub(super) mod wire;

pub(super) use handshake::Peers;
pub(super) use network::Network;
