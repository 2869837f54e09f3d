//! May this server serve, and why not? The engine, INFO, the metrics and `/readyz` all ask here.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::clock::Time;
use crate::version::Version;

/// Why a follower takes no clients: a leader of the first release would give them every right.
pub(crate) const USERS_NEED_UPGRADE: &str =
    "this member has a users file, which needs every member of the group to be upgraded";

pub(crate) const LEADER_LACKS_USERS: &str =
    "this member has a users file and its leader has none, so its clients are not served";

/// Whether commands may touch the table. Unless they may, the engine writes no effects.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum ServingState {
    #[default]
    Serving,
    /// Leases that this server does not know of may be live until then.
    Waiting { reason: &'static str, until: Time },
    /// A member whose clients the group's leader serves.
    Following,
    /// A member that knows of no leader that serves.
    Unavailable { reason: &'static str },
}

impl ServingState {
    pub(crate) const START_WAIT: &str = "it has no stored state and --start-wait is set";

    /// Why the server is waiting, and for how many seconds more.
    pub(crate) fn wait(self, now: Time) -> Option<(&'static str, u64)> {
        match self {
            Self::Waiting { reason, until } => Some((reason, until.since(now).div_ceil(1000))),
            _ => None,
        }
    }

    /// Whether this engine speaks for the whole server or group, even if it grants nothing yet.
    pub(crate) fn is_in_charge(self) -> bool {
        matches!(self, Self::Serving | Self::Waiting { .. })
    }

    /// Why clients should not be sent here, if they should not.
    pub(crate) fn obstacle(self, now: Time) -> Option<String> {
        if let Self::Unavailable { reason } = self {
            return Some(reason.into());
        }
        let (reason, seconds) = self.wait(now)?;
        Some(format!("waiting {seconds} s more, because {reason}"))
    }

    /// The error for a command that this engine may not run now.
    pub(crate) fn refusal(self, now: Time) -> Option<String> {
        match self {
            Self::Following => Some("CLUSTERDOWN this member does not lead the group".into()),
            Self::Unavailable { reason } => Some(format!("CLUSTERDOWN {reason}")),
            // Some clients compare the first words with Redis's.
            _ => self.wait(now).map(|(reason, seconds)| {
                format!(
                    "LOADING Redis is loading the dataset in memory \
                     (Leasehold serves in {seconds} s; it waits because {reason})"
                )
            }),
        }
    }
}

/// The server at one instant, apart from its table.
#[derive(Default)]
pub(crate) struct Status {
    pub serving: ServingState,
    pub now: Time,
    pub uptime: Duration,
    pub clients: usize,
    pub blocked_clients: usize,
    pub client_memory: usize,
    pub max_client_memory: usize,
    /// Clients that `--max-client-memory` has closed.
    pub evicted_clients: u64,
    /// In the last one to two minutes.
    pub longest_turn: Duration,
    pub has_users_file: bool,
    pub commit: CommitStatus,
}

/// Each kind of commit fills in the parts that it has.
#[derive(Default)]
pub(crate) struct CommitStatus {
    pub durability: &'static str,
    pub storage: Option<StorageStatus>,
    pub local: Option<LocalStatus>,
    pub group: Option<GroupStatus>,
}

pub(crate) struct StorageStatus {
    pub is_taking_snapshot: bool,
    pub snapshots_taken: u64,
    pub log_bytes: u64,
}

/// What only a lone server's journal has.
pub(crate) struct LocalStatus {
    pub horizon_millis: u64,
    pub snapshot_bytes: u64,
    pub last_index: u64,
    pub synced_index: u64,
}

/// The group as one member sees it.
#[derive(Default)]
pub(crate) struct GroupStatus {
    pub node: String,
    pub role: Role,
    pub leader: Option<String>,
    pub term: u64,
    pub commit_index: u64,
    pub version: Version,
    pub voters: BTreeSet<String>,
    pub learners: BTreeSet<String>,
    /// The member that answers, whichever the client dialled.
    pub me: MemberStatus,
    pub members: Vec<MemberStatus>,
    /// It follows a leader, and lacks part of what is committed.
    pub is_catching_up: bool,
    /// Its leader has no users file, and so refuses its clients.
    pub is_shut_out: bool,
    /// Only the leader hears from everybody.
    pub health: Option<GroupHealth>,
}

pub(crate) struct GroupHealth {
    /// How many more voters can fail before the group stops.
    pub failure_tolerance: u64,
    /// How long this member has led.
    pub tenure: Duration,
    pub members: Vec<MemberHealth>,
}

#[derive(Default)]
pub(crate) struct MemberHealth {
    pub id: u64,
    pub name: String,
    pub is_in_touch: bool,
    pub has_caught_up: bool,
    /// In entries of the log.
    pub behind: u64,
    /// `None` if this leader has never heard from it.
    pub silence: Option<Duration>,
    /// The highest version of a group that it speaks.
    pub speaks: Option<Version>,
    pub release: Option<String>,
    pub priority: Option<i32>,
    pub differences: Vec<Difference>,
}

/// A setting in which a member differs from its leader.
pub(crate) struct Difference {
    pub setting: String,
    /// The member's and the leader's, unless they are secret.
    pub values: Option<[String; 2]>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct MemberStatus {
    pub id: u64,
    pub name: String,
    /// Where clients are told to dial it.
    pub advertise: String,
    pub sentinel_port: Option<u16>,
    pub is_leader: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Role {
    #[default]
    Unformed,
    Leader,
    Candidate,
    Follower,
    Learner,
    Removed,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Unformed => "unformed",
            Self::Leader => "leader",
            Self::Candidate => "candidate",
            Self::Follower => "follower",
            Self::Learner => "learner",
            Self::Removed => "removed",
        }
    }
}

impl MemberStatus {
    /// The two parts of its advertised address, with no brackets around IPv6.
    pub(crate) fn host_and_port(&self) -> (&str, u16) {
        let (host, port) = self.advertise.rsplit_once(':').unwrap_or_default();
        (host.trim_matches(['[', ']']), port.parse().unwrap_or(0))
    }

    /// Its id in the form that Redis gives a node's.
    pub(crate) fn node_id(&self) -> String {
        format!("{:040x}", self.id)
    }
}

impl GroupStatus {
    pub(crate) fn leading_member(&self) -> Option<&MemberStatus> {
        self.members.iter().find(|member| member.is_leader)
    }

    pub(crate) fn majority(&self) -> usize {
        self.voters.len() / 2 + 1
    }

    /// The other members that have a sentinel, each with the port that clients are told.
    pub(crate) fn other_sentinels(&self) -> impl Iterator<Item = (&MemberStatus, u16)> {
        let others = self.members.iter().filter(|member| member.id != self.me.id);
        others.filter_map(|member| Some((member, member.sentinel_port?)))
    }

    /// Turns the leader's view into that of the member which a client dialled.
    pub(crate) fn see_from(&mut self, member: &str) {
        if self.node != member {
            self.node = member.into();
            self.role = match self.voters.contains(member) {
                true => Role::Follower,
                false => Role::Learner,
            };
        }
    }
}

impl Status {
    pub(crate) fn obstacle(&self) -> Option<String> {
        let group = self.commit.group.as_ref();
        let is_behind = group.is_some_and(|group| group.is_catching_up);
        let behind = || is_behind.then(|| "this member is catching up with the leader".into());
        let is_too_old = self.has_users_file
            && self.serving == ServingState::Following
            && group.is_some_and(|group| group.version == Version::FIRST);
        let too_old = || is_too_old.then(|| USERS_NEED_UPGRADE.into());
        self.serving
            .obstacle(self.now)
            .or_else(behind)
            .or_else(too_old)
            .or_else(|| group?.is_shut_out.then(|| LEADER_LACKS_USERS.into()))
    }

    pub(crate) fn wait(&self) -> Option<(&'static str, u64)> {
        self.serving.wait(self.now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_ready_when_its_group_serves_and_a_lone_server_when_it_does() {
        let (reason, until) = ("why", Time(1500));
        let obstacle = |state: ServingState| state.obstacle(Time(0));
        assert_eq!(obstacle(ServingState::Serving), None);
        assert_eq!(obstacle(ServingState::Following), None);
        assert_eq!(
            obstacle(ServingState::Unavailable { reason }).unwrap(),
            "why"
        );
        assert_eq!(
            obstacle(ServingState::Waiting { reason, until }).unwrap(),
            "waiting 2 s more, because why"
        );
    }
}
