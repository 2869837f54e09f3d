//! What members store and send, and the timing that they share.
//!
//! The postcard encoding of these types is both the stored format and the peer protocol.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use openraft::type_config::alias;
use openraft::{Config, SnapshotPolicy};
use serde::{Deserialize, Serialize};

use super::machine::Machine;
use crate::clock::Time;
use crate::table::Token;

#[cfg(not(test))]
type Runtime = openraft::TokioRuntime;
#[cfg(test)]
type Runtime = super::simulation::SeededRuntime;

openraft::declare_raft_types!(
    pub(super) Types: D = Proposal, R = (), Node = Member, AsyncRuntime = Runtime
);

/// Drawn at random for each new directory, so a member that comes back empty is a stranger.
pub(super) type NodeId = u64;
pub(super) type GroupId = u64;
pub(super) type Members = BTreeMap<NodeId, Member>;
pub(super) type Raft = openraft::Raft<Types, Machine>;
pub(super) type Metrics = openraft::RaftMetrics<Types>;
pub(super) type Entry = alias::EntryOf<Types>;
pub(super) type LogId = alias::LogIdOf<Types>;
/// A term and the member that won it.
pub(super) type LeaderId = alias::CommittedLeaderIdOf<Types>;
pub(super) type Vote = alias::VoteOf<Types>;
pub(super) type Membership = alias::StoredMembershipOf<Types>;
pub(super) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// The effects of one proposal. A batch past this is dropped, with its connections.
pub(super) const BATCH_BYTES: usize = 512 << 20;

/// A leader that hears no majority for this long steps down, and a follower that hears no leader
/// for this long stops forwarding. By then the others have begun an election.
pub(super) const SILENCE: Duration = Duration::from_millis(600);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub name: String,
    /// Where its peers dial it.
    pub address: String,
    /// Where clients are told to dial it.
    pub advertise: String,
    pub sentinel_port: Option<u16>,
}

/// The effects of one or more turns of the leader's engine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Proposal {
    /// The lease clock, no earlier than any command of those turns.
    pub stamp: Time,
    pub last_token: Token,
    #[serde(with = "serde_bytes")]
    pub effects: Vec<u8>,
    /// A time on this member's monotonic clock by which it had the stamp.
    #[serde(skip)]
    pub received: Option<Duration>,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes at {}", self.effects.len(), self.stamp.0)
    }
}

/// What a leader has for clients. It tells its followers with every message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Offer {
    Nothing,
    /// It takes connections, and answers `-LOADING`.
    Loading,
    Service,
}

/// About what an entry takes, in memory or encoded.
pub(super) fn weight(entry: &Entry) -> usize {
    const OVERHEAD: usize = 64;
    match &entry.payload {
        openraft::EntryPayload::Normal(proposal) => OVERHEAD + proposal.effects.len(),
        _ => OVERHEAD,
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("writing to a Vec cannot fail")
}

pub(super) fn raft_config() -> Config {
    Config {
        // A follower waits out the maximum, and then a time between the two: 450 to 600 ms.
        election_timeout_min: 150,
        election_timeout_max: 300,
        heartbeat_interval: 75,
        enable_pre_vote: Some(true),
        // A restarted leader has yet to learn what was committed.
        enable_leader_restore: Some(false),
        backoff: "20ms 50ms 100ms ...200ms".into(),
        // Snapshots and purges go by bytes, which openraft does not count.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // Entries go on arriving while a table is loaded again.
        state_machine_channel_size: Some(1 << 16),
        ..Config::default()
    }
}
