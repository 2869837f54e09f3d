//! What members send each other. docs/storage.md describes it.
//!
//! The postcard encoding of these types is the protocol, and no type of openraft is part of it.
//! Never reorder or change a variant or a field. Add new variants at the end, and send them only
//! once the group's version allows it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Error, Result, ensure};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderError, TransferLeaderRequest,
    VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::commit::raft::format::{Entry, LogId, SnapshotHeader, Vote};
use crate::commit::raft::types::{GroupId, Member, Members, NodeId, Offer, Types};
use crate::version::Version;

/// What a member says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NodeInfo {
    pub id: NodeId,
    pub member: Member,
    pub group: Option<GroupId>,
    pub has_seed: bool,
    #[serde(skip)]
    pub extension: Extension,
}

/// Follows a hello or its answer, in the same frame. The first release sends none, and ignores it.
/// Whatever follows these fields is ignored in turn, so a later release can add to them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extension {
    pub versions: RangeInclusive<Version>,
    pub start_wait_millis: u64,
    /// Drawn at each start, so it tells a copy from one process that has two addresses.
    pub incarnation: u64,
    /// In a hello, the address that was dialled.
    pub dialled: String,
}

impl Default for Extension {
    fn default() -> Self {
        Self {
            versions: Version::FIRST..=Version::FIRST,
            start_wait_millis: 0,
            incarnation: 0,
            dialled: String::new(),
        }
    }
}

impl NodeInfo {
    pub(crate) fn newest_version(&self) -> Version {
        *self.extension.versions.end()
    }

    pub(crate) fn check_speaks(&self, version: Version) -> Result<()> {
        self.extension.check_speaks(&self.member.name, version)
    }
}

impl Extension {
    pub(crate) fn check_speaks(&self, name: &str, version: Version) -> Result<()> {
        let versions = &self.versions;
        ensure!(
            versions.contains(&version),
            "the group has version {version}, and {name} speaks only versions {} to {}. \
             Run the same release of Leasehold there as on the other members",
            versions.start(),
            versions.end()
        );
        Ok(())
    }
}

/// Reads a hello or its answer.
pub(crate) fn decode_extended<T: DeserializeOwned>(frame: &[u8]) -> Result<(T, Extension)> {
    Ok(match postcard::take_from_bytes(frame)? {
        (message, []) => (message, Extension::default()),
        (message, rest) => (message, postcard::from_bytes(rest)?),
    })
}

/// The dialler's first frame.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub from: NodeInfo,
    /// Whom the dialler means to reach.
    pub target: Option<NodeId>,
    pub purpose: Purpose,
}

/// The answer to a hello, or why it is refused.
pub(crate) type Welcome = Result<NodeInfo, String>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Purpose {
    Probe,
    Found(Members),
    /// [`Request`]s follow, each with its [`Response`] in order.
    Raft,
    /// The bytes of one client's connection follow.
    Client {
        address: String,
        local_address: String,
        needs_password: bool,
    },
    /// From version 2: the messages of all the dialler's clients follow, in lanes.
    Gateway(Login),
    /// From version 2: one [`Inquiry`] follows, and then its answer.
    Inquiry,
}

/// What a member asks of its clients. A leader that asks less must not serve them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Login {
    /// True with a users file too.
    pub needs_password: bool,
    pub has_users_file: bool,
}

/// What members ask each other apart from Raft. Each says what answers it.
#[derive(Serialize, Deserialize)]
pub(crate) enum Inquiry {
    /// A question of the asker's status page. The answer is bytes too.
    Page(Vec<u8>),
    /// The leader is about to hand over, for a transfer that named nobody. The answer is empty.
    Succeed,
    /// The answer is a [`Profile`].
    Profile,
    /// Whether the group has a member with this id: an `Option<bool>`, which only a leader fills.
    IsMember(NodeId),
}

/// How a member was started.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub release: String,
    pub priority: i32,
    pub has_users_file: bool,
    /// By the names of their flags.
    pub settings: BTreeMap<String, Setting>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Setting {
    Shown(String),
    /// Members compare it, and tell nobody more than that it differs.
    Hidden(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request<'a> {
    Append(#[serde(borrow)] Append<'a>, Offer),
    PreVote(Ballot),
    Vote(Ballot),
    Transfer(Transfer),
    /// A part of a snapshot, and how many came before it.
    Chunk(usize, #[serde(with = "serde_bytes")] &'a [u8]),
    /// The end of a snapshot, and how many parts it had.
    Install(usize, Vote, SnapshotHeader),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Append(AppendOutcome),
    Vote(VoteOutcome),
    Transfer(Result<(), TransferRefusal>),
    Chunk,
    Install(Vote),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Append<'a> {
    vote: Vote,
    previous: Option<LogId>,
    #[serde(borrow)]
    entries: Vec<Entry<'a>>,
    committed: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum AppendOutcome {
    Success,
    PartialSuccess(Option<LogId>),
    Conflict,
    HigherVote(Vote),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ballot {
    vote: Vote,
    last: Option<LogId>,
    /// The leader has asked for this election.
    is_transfer: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct VoteOutcome {
    vote: Vote,
    is_granted: bool,
    last: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Transfer {
    from: Vote,
    to: NodeId,
    last: Option<LogId>,
}

/// What was expected, and what was found.
#[derive(Serialize, Deserialize)]
pub(crate) enum TransferRefusal {
    VoteChanged(Vote, Vote),
    LogNotSynced(Option<LogId>, Option<LogId>),
}

impl<'a> From<&'a AppendEntriesRequest<Types>> for Append<'a> {
    fn from(request: &'a AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl TryFrom<Append<'_>> for AppendEntriesRequest<Types> {
    type Error = Error;

    fn try_from(append: Append) -> Result<Self> {
        let entries = append.entries.into_iter().map(Entry::into_owned);
        Ok(Self {
            vote: append.vote.into(),
            prev_log_id: append.previous.map(Into::into),
            entries: entries.collect::<Result<_>>()?,
            leader_commit: append.committed.map(Into::into),
        })
    }
}

impl From<AppendEntriesResponse<Types>> for AppendOutcome {
    fn from(response: AppendEntriesResponse<Types>) -> Self {
        match response {
            AppendEntriesResponse::Success => Self::Success,
            AppendEntriesResponse::PartialSuccess(id) => Self::PartialSuccess(id.map(Into::into)),
            AppendEntriesResponse::Conflict => Self::Conflict,
            AppendEntriesResponse::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<AppendOutcome> for AppendEntriesResponse<Types> {
    fn from(outcome: AppendOutcome) -> Self {
        match outcome {
            AppendOutcome::Success => Self::Success,
            AppendOutcome::PartialSuccess(id) => Self::PartialSuccess(id.map(Into::into)),
            AppendOutcome::Conflict => Self::Conflict,
            AppendOutcome::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<VoteRequest<Types>> for Ballot {
    fn from(request: VoteRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            is_transfer: request.leadership_transfer,
        }
    }
}

impl From<Ballot> for VoteRequest<Types> {
    fn from(ballot: Ballot) -> Self {
        Self {
            vote: ballot.vote.into(),
            last_log_id: ballot.last.map(Into::into),
            leadership_transfer: ballot.is_transfer,
        }
    }
}

impl From<VoteResponse<Types>> for VoteOutcome {
    fn from(response: VoteResponse<Types>) -> Self {
        Self {
            vote: response.vote.into(),
            is_granted: response.vote_granted,
            last: response.last_log_id.map(Into::into),
        }
    }
}

impl From<VoteOutcome> for VoteResponse<Types> {
    fn from(outcome: VoteOutcome) -> Self {
        Self {
            vote: outcome.vote.into(),
            vote_granted: outcome.is_granted,
            last_log_id: outcome.last.map(Into::into),
        }
    }
}

impl From<TransferLeaderRequest<Types>> for Transfer {
    fn from(request: TransferLeaderRequest<Types>) -> Self {
        Self {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        }
    }
}

impl From<Transfer> for TransferLeaderRequest<Types> {
    fn from(transfer: Transfer) -> Self {
        Self::new(
            transfer.from.into(),
            transfer.to,
            transfer.last.map(Into::into),
        )
    }
}

impl From<TransferLeaderError<Types>> for TransferRefusal {
    fn from(error: TransferLeaderError<Types>) -> Self {
        match error {
            TransferLeaderError::VoteChanged { expected, actual } => {
                Self::VoteChanged(expected.into(), actual.into())
            }
            TransferLeaderError::LogNotFlushed { expected, actual } => {
                Self::LogNotSynced(expected.map(Into::into), actual.map(Into::into))
            }
        }
    }
}

impl From<TransferRefusal> for TransferLeaderError<Types> {
    fn from(refusal: TransferRefusal) -> Self {
        match refusal {
            TransferRefusal::VoteChanged(expected, actual) => Self::VoteChanged {
                expected: expected.into(),
                actual: actual.into(),
            },
            TransferRefusal::LogNotSynced(expected, actual) => Self::LogNotFlushed {
                expected: expected.map(Into::into),
                actual: actual.map(Into::into),
            },
        }
    }
}
