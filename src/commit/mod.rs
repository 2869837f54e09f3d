//! What makes a turn safe. Each kind here implements the engine's [`crate::engine::Commit`].

pub(crate) mod image;
pub(crate) mod local;
pub(crate) mod memory;
pub(crate) mod raft;
pub(crate) mod snapshotter;
pub(crate) mod startup;
#[cfg(test)]
mod tests;
