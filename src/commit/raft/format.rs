//! What a member stores, and the parts that peer messages share with it.
//!
//! The postcard encoding of these types is the format, and no type of openraft is part of it.
//! Never reorder or change a variant or a field; add new variants at the end.

use std::collections::BTreeSet;

use anyhow::{Error, Result};
use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

use super::types::{self, Applied, GroupId, LeaderId, Members, NodeId, Proposal};
use crate::clock::Time;
use crate::journal::Index;
use crate::table::Token;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("writing to a Vec cannot fail")
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LogId {
    term: u64,
    leader: NodeId,
    index: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Vote {
    term: u64,
    candidate: NodeId,
    has_won: bool,
}

#[derive(Serialize, Deserialize)]
struct Membership {
    /// One set, or two during a change.
    voters: Vec<BTreeSet<NodeId>>,
    members: Members,
}

/// The file `member-state`. The id is stored with the vote, so neither can be lost without the other.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct HardState {
    pub name: String,
    pub id: NodeId,
    pub group: Option<GroupId>,
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    /// The journal's records start after this one.
    pub log_base: Index,
}

/// A record of the log.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    id: LogId,
    #[serde(borrow)]
    payload: Payload<'a>,
}

#[derive(Serialize, Deserialize)]
enum Payload<'a> {
    Blank,
    Proposal {
        stamp: Time,
        last_token: Token,
        #[serde(with = "serde_bytes")]
        effects: &'a [u8],
    },
    Membership(Membership),
}

/// The first frame of a snapshot.
#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotHeader {
    last: Option<LogId>,
    membership_entry: Option<LogId>,
    membership: Membership,
    stamp: Time,
    serves_from: Time,
}

impl From<types::LogId> for LogId {
    fn from(id: types::LogId) -> Self {
        Self {
            term: id.leader_id.term,
            leader: id.leader_id.node_id,
            index: id.index,
        }
    }
}

impl From<LogId> for types::LogId {
    fn from(id: LogId) -> Self {
        let (term, node_id) = (id.term, id.leader);
        Self::new(LeaderId { term, node_id }, id.index)
    }
}

impl From<types::Vote> for Vote {
    fn from(vote: types::Vote) -> Self {
        Self {
            term: vote.leader_id.term,
            candidate: vote.leader_id.node_id,
            has_won: vote.committed,
        }
    }
}

impl From<Vote> for types::Vote {
    fn from(vote: Vote) -> Self {
        let (term, node_id) = (vote.term, vote.candidate);
        Self {
            leader_id: LeaderId { term, node_id },
            committed: vote.has_won,
        }
    }
}

type RaftMembership = openraft::Membership<NodeId, types::Member>;

impl From<&RaftMembership> for Membership {
    fn from(membership: &RaftMembership) -> Self {
        let members = membership.nodes().map(|(id, member)| (*id, member.clone()));
        Self {
            voters: membership.get_joint_config().clone(),
            members: members.collect(),
        }
    }
}

impl TryFrom<Membership> for RaftMembership {
    type Error = Error;

    fn try_from(membership: Membership) -> Result<Self> {
        Ok(Self::new(membership.voters, membership.members)?)
    }
}

impl<'a> From<&'a types::Entry> for Entry<'a> {
    fn from(entry: &'a types::Entry) -> Self {
        let payload = match &entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(proposal) => Payload::Proposal {
                stamp: proposal.stamp,
                last_token: proposal.last_token,
                effects: &proposal.effects,
            },
            EntryPayload::Membership(membership) => Payload::Membership(membership.into()),
        };
        let id = entry.log_id.into();
        Self { id, payload }
    }
}

impl Entry<'_> {
    pub(crate) fn into_owned(self) -> Result<types::Entry> {
        let payload = match self.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Proposal {
                stamp,
                last_token,
                effects,
            } => EntryPayload::Normal(Proposal {
                stamp,
                last_token,
                effects: effects.to_vec(),
                received: None,
            }),
            Payload::Membership(membership) => EntryPayload::Membership(membership.try_into()?),
        };
        let log_id = self.id.into();
        Ok(types::Entry { log_id, payload })
    }
}

impl From<&Applied> for SnapshotHeader {
    fn from(applied: &Applied) -> Self {
        Self {
            last: applied.last.map(Into::into),
            membership_entry: applied.membership.log_id().map(Into::into),
            membership: applied.membership.membership().into(),
            stamp: applied.stamp,
            serves_from: applied.serves_from,
        }
    }
}

impl TryFrom<SnapshotHeader> for Applied {
    type Error = Error;

    fn try_from(header: SnapshotHeader) -> Result<Self> {
        let entry = header.membership_entry.map(Into::into);
        Ok(Self {
            last: header.last.map(Into::into),
            membership: types::Membership::new(entry, header.membership.try_into()?),
            stamp: header.stamp,
            serves_from: header.serves_from,
        })
    }
}

pub(crate) fn decode_entry(record: &[u8]) -> Result<types::Entry> {
    postcard::from_bytes::<Entry>(record)?.into_owned()
}

pub(crate) fn decode_header(metadata: &[u8]) -> Result<Applied> {
    postcard::from_bytes::<SnapshotHeader>(metadata)?.try_into()
}
