//! The peer protocol: sockets, sealed frames, the handshake, messages, and links that carry Raft.

mod handshake;
mod link;
pub(super) mod messages;
mod network;
#[cfg(test)]
mod tests;
pub(super) mod transport;
pub(super) mod wire;

pub(super) use handshake::Peers;
pub(super) use network::Network;
