//! The group as one member sees it, for its engine: INFO, and the GROUP commands.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use openraft::ServerState;

use super::membership::Changes;
use super::peer::Peers;
use super::routing::{Route, Routes};
use super::survey::Survey;
use crate::commit::raft::types::{Member, Metrics, NodeId};
use crate::commit::raft::{Group, is_in_touch};
use crate::engine::GroupRequest;
use crate::resp::Reply;
use crate::status::{
    CommitStatus, Difference, GroupHealth, GroupStatus, MemberHealth, MemberStatus, Role,
    ServingState,
};

pub(super) struct GroupView {
    peers: Rc<Peers>,
    routes: Rc<Routes>,
    changes: Rc<Changes>,
    survey: Rc<Survey>,
}

fn names(metrics: &Metrics, ids: impl Iterator<Item = NodeId>) -> BTreeSet<String> {
    let members = ids.filter_map(|id| metrics.membership_config.get_node(&id));
    members.map(|member| member.name.clone()).collect()
}

impl Group for GroupView {
    fn state_as_follower(&self) -> ServingState {
        self.routes.state_as_follower()
    }

    fn gathering_time(&self, member: NodeId, is_linked: bool) -> Duration {
        let (consensus, timing) = (&self.peers.consensus, self.peers.consensus.timing);
        let is_heard = consensus.with_metrics(|metrics| is_in_touch(metrics, member, timing));
        timing.gathering(is_linked || is_heard == Some(true))
    }

    fn status(&self) -> CommitStatus {
        let (consensus, metrics, leader) = (&self.peers.consensus, self.metrics(), self.leader());
        let membership = metrics.membership_config.membership();
        let describe = |(&id, member): (&NodeId, &Member)| MemberStatus {
            id,
            name: member.name.clone(),
            advertise: member.advertise.clone(),
            sentinel_port: member.sentinel_port,
            is_leader: leader == Some(id),
        };
        let group = GroupStatus {
            me: describe((&consensus.id, &self.peers.me)),
            members: membership.nodes().map(describe).collect(),
            node: self.peers.me.name.clone(),
            role: self.own_role(&metrics),
            leader: names(&metrics, leader.into_iter()).pop_first(),
            term: metrics.current_term,
            commit_index: metrics.local_committed.map_or(0, |id| id.index),
            version: consensus.replica.version.get(),
            voters: names(&metrics, membership.voter_ids()),
            learners: names(&metrics, membership.learner_ids()),
            is_catching_up: leader.is_some_and(|id| id != consensus.id)
                && !consensus.follower.has_caught_up(),
            is_shut_out: leader.is_some() && leader == self.routes.shut_out_by.get(),
            health: self.health(&metrics),
        };
        CommitStatus {
            durability: "replicated",
            storage: Some(consensus.storage_status()),
            local: None,
            group: Some(group),
        }
    }

    fn request(&self, request: GroupRequest) -> Reply {
        match request {
            GroupRequest::Status => self.describe(),
            GroupRequest::Change(change) => self.changes.ask(change),
        }
    }
}

impl GroupView {
    pub(super) fn new(
        peers: Rc<Peers>,
        routes: Rc<Routes>,
        changes: Rc<Changes>,
        survey: Rc<Survey>,
    ) -> Self {
        Self {
            peers,
            routes,
            changes,
            survey,
        }
    }

    fn metrics(&self) -> Metrics {
        let consensus = &self.peers.consensus;
        let metrics = consensus.with_metrics(Metrics::clone);
        metrics.unwrap_or_else(|| Metrics::new_initial(consensus.id))
    }

    /// The leader that serves, if this member knows of one.
    fn leader(&self) -> Option<NodeId> {
        match self.routes.current() {
            Route::Here => Some(self.peers.consensus.id),
            Route::Leader(id) => Some(id),
            Route::Down => None,
        }
    }

    fn health(&self, metrics: &Metrics) -> Option<GroupHealth> {
        (self.routes.current() == Route::Here).then(|| self.survey.health(metrics))
    }

    /// A leader that has lost its majority leads nobody, so it counts as a candidate.
    fn own_role(&self, metrics: &Metrics) -> Role {
        let consensus = &self.peers.consensus;
        match metrics.state {
            _ if consensus.group().is_none() => Role::Unformed,
            _ if self.routes.is_removed.get() => Role::Removed,
            _ if self.routes.current() == Route::Here => Role::Leader,
            ServerState::Leader | ServerState::Candidate => Role::Candidate,
            ServerState::Follower if consensus.has_stepped_down() => Role::Candidate,
            ServerState::Follower => Role::Follower,
            ServerState::Learner | ServerState::Shutdown => Role::Learner,
        }
    }

    /// The reply to GROUP.STATUS.
    fn describe(&self) -> Reply {
        let (consensus, metrics, leader) = (&self.peers.consensus, self.metrics(), self.leader());
        let voters = BTreeSet::from_iter(metrics.membership_config.voter_ids());
        let health = self.health(&metrics);
        let mut members = Vec::from_iter(metrics.membership_config.nodes());
        // What a removed member remembers of the group is out of date.
        members.retain(|_| !self.routes.is_removed.get());
        members.sort_by_key(|(_, member)| &member.name);
        let members = members.into_iter().map(|(&id, member)| {
            let role = match voters.contains(&id) {
                _ if leader == Some(id) => Role::Leader,
                true => Role::Follower,
                false => Role::Learner,
            };
            let mut examined = health.iter().flat_map(|health| &health.members);
            let health = examined.find(|examined| examined.id == id);
            let known = |read: fn(&MemberHealth) -> Option<Reply>| {
                health.and_then(read).unwrap_or(Reply::Null)
            };
            Reply::fields([
                ("name", Reply::bulk(&member.name)),
                ("id", Reply::bulk(format!("{id:016x}"))),
                ("role", Reply::bulk(role.name())),
                ("address", Reply::bulk(&member.address)),
                ("advertise", Reply::bulk(&member.advertise)),
                ("in_touch", known(|it| Some(flag(it.is_in_touch)))),
                ("behind", known(|it| Some(Reply::count(it.behind)))),
                ("caught_up", known(|it| Some(flag(it.has_caught_up)))),
                ("last_contact_ms", known(|it| it.silence.map(millis))),
                ("release", known(|it| it.release.as_ref().map(Reply::bulk))),
                ("speaks", known(|it| Some(Reply::count(it.speaks?.0)))),
                (
                    "priority",
                    known(|it| Some(Reply::Integer(it.priority?.into()))),
                ),
                (
                    "differences",
                    known(|it| Some(differences(&it.differences))),
                ),
            ])
        });
        let tolerance = health.as_ref().map(|health| health.failure_tolerance);
        Reply::fields([
            ("node", Reply::bulk(&self.peers.me.name)),
            ("role", Reply::bulk(self.own_role(&metrics).name())),
            ("term", Reply::count(metrics.current_term)),
            ("ready", flag(self.routes.is_ready())),
            ("members", Reply::Array(members.collect())),
            ("version", Reply::count(consensus.replica.version.get().0)),
            (
                "failure_tolerance",
                tolerance.map_or(Reply::Null, Reply::count),
            ),
            (
                "election_timeout_ms",
                millis(consensus.timing.election_timeout),
            ),
        ])
    }
}

fn flag(value: bool) -> Reply {
    Reply::count(u8::from(value))
}

fn millis(time: Duration) -> Reply {
    Reply::count(time.as_millis() as u64)
}

fn differences(all: &[Difference]) -> Reply {
    let describe = |Difference { setting, values }: &Difference| {
        let value = |n: usize| {
            values
                .as_ref()
                .map_or(Reply::Null, |both| Reply::bulk(&both[n]))
        };
        Reply::fields([
            ("setting", Reply::bulk(setting)),
            ("value", value(0)),
            ("leader_value", value(1)),
        ])
    };
    Reply::Array(all.iter().map(describe).collect())
}
