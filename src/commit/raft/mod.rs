//! A turn is safe once a majority of a group has synced it. Consensus is openraft's.
//!
//! The leader's engine runs commands on the table and proposes their effects, in batches.
//! Followers apply those batches. All of it runs on the engine's thread, except for the syncs.
//! How members reach each other is left to `cluster/`.

mod bootstrap;
mod catch_up;
mod commit;
mod consensus;
mod election;
mod follower;
pub(crate) mod format;
mod hard_state;
mod image;
mod leader;
mod log_store;
mod pipeline;
mod replica;
mod rounds;
mod snapshots;
mod state_machine;
#[cfg(test)]
mod tests;
mod timing;
mod tuning;
pub(crate) mod types;
mod watched;

pub(crate) use catch_up::CatchUp;
pub(crate) use commit::{Group, Replicated};
pub(crate) use consensus::{Consensus, Options};
pub(super) use image::read_directory;
pub(crate) use leader::{is_in_touch, length, matched, silence};
#[cfg(test)]
pub(crate) use replica::Replica;
pub(crate) use snapshots::{Chunks, Snapshot, SnapshotData};
pub(crate) use state_machine::Raft;
pub(crate) use timing::Timing;
pub(crate) use tuning::Tuning;
pub(crate) use watched::Watched;
