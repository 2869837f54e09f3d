//! What members agree on, as openraft sees it. [`super::format`] says how it is stored and sent.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::table::Token;

#[cfg(not(test))]
type Runtime = openraft::TokioRuntime;
#[cfg(test)]
type Runtime = crate::testing::group::OrderedRuntime;

openraft::declare_raft_types!(
    pub(crate) Types: D = Proposal, R = (), Node = Member, AsyncRuntime = Runtime
);

/// Drawn at random for each new directory, so a member that comes back empty is a stranger.
pub(crate) type NodeId = u64;
pub(crate) type GroupId = u64;
pub(crate) type Members = BTreeMap<NodeId, Member>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
/// A term and the member that won it.
pub(crate) type LeaderId = alias::CommittedLeaderIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// The effects of one proposal. A batch past this is dropped, with its connections.
pub(crate) const BATCH_BYTES: usize = 512 << 20;
/// Entries in one message to a follower, unless the first alone is larger.
pub(crate) const MESSAGE_BYTES: usize = 512 * 1024;

/// Part of the stored format.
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
#[derive(Clone, Debug)]
pub(crate) struct Proposal {
    /// The lease clock, no earlier than any command of those turns.
    pub stamp: Time,
    pub last_token: Token,
    pub effects: Vec<u8>,
    /// A time on this member's monotonic clock by which it had the stamp.
    pub received: Option<Duration>,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes at {}", self.effects.len(), self.stamp.0)
    }
}

/// The committed state besides the table. It is a snapshot's metadata.
#[derive(Clone, Default)]
pub(crate) struct Applied {
    pub last: Option<LogId>,
    pub membership: Membership,
    /// That of the latest proposal.
    pub stamp: Time,
    /// Until then, leases from before the group was formed may be live.
    pub serves_from: Time,
}

/// What a leader has for clients. It tells its followers with every message, so this is part of
/// the peer protocol.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Offer {
    Nothing,
    /// It takes connections, and answers `-LOADING`.
    Loading,
    Service,
}

/// About what an entry takes, in memory or encoded.
pub(super) fn weight(entry: &Entry) -> usize {
    const OVERHEAD: usize = 64;
    OVERHEAD + effects(entry).len()
}

pub(super) fn effects(entry: &Entry) -> &[u8] {
    match &entry.payload {
        openraft::EntryPayload::Normal(proposal) => &proposal.effects,
        _ => &[],
    }
}
