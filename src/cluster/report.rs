//! The group as one member sees it, for INFO and GROUP.STATUS.

use std::collections::BTreeSet;

use openraft::ServerState;

use super::lead::{is_in_touch, matched};
use super::node::Node;
use super::route::Route;
use super::types::{Member, Metrics, NodeId};
use crate::resp::Reply;
use crate::status::{CommitStatus, GroupStatus, MemberStatus, Role, StorageStatus};

fn metrics(node: &Node) -> Metrics {
    let metrics = node.with_metrics(Metrics::clone);
    metrics.unwrap_or_else(|| Metrics::new_initial(node.id))
}

/// The leader that serves, if this member knows of one.
pub(super) fn leader(node: &Node) -> Option<(NodeId, Member)> {
    let id = match *node.route.borrow() {
        Route::Here => node.id,
        Route::Leader(id) => id,
        Route::Down => return None,
    };
    Some((id, node.member(id)?))
}

/// A leader that has lost its majority leads nobody, so it counts as a candidate.
fn own_role(node: &Node, metrics: &Metrics) -> Role {
    match metrics.state {
        _ if node.group().is_none() => Role::Unformed,
        _ if *node.route.borrow() == Route::Here => Role::Leader,
        ServerState::Leader | ServerState::Candidate => Role::Candidate,
        ServerState::Follower => Role::Follower,
        ServerState::Learner | ServerState::Shutdown => Role::Learner,
    }
}

fn names(metrics: &Metrics, ids: impl Iterator<Item = NodeId>) -> BTreeSet<String> {
    let members = ids.filter_map(|id| metrics.membership_config.get_node(&id));
    members.map(|member| member.name.clone()).collect()
}

pub(super) fn commit_status(node: &Node) -> CommitStatus {
    let metrics = metrics(node);
    let membership = metrics.membership_config.membership();
    let leader_id = leader(node).map(|(id, _)| id);
    let describe = |(&id, member): (&NodeId, &Member)| MemberStatus {
        id,
        name: member.name.clone(),
        advertise: member.advertise.clone(),
        sentinel_port: member.sentinel_port,
        is_leader: leader_id == Some(id),
    };
    let group = GroupStatus {
        me: describe((&node.id, &node.options.me)),
        members: membership.nodes().map(describe).collect(),
        node: node.options.me.name.clone(),
        role: own_role(node, &metrics),
        leader: leader(node).map(|(_, member)| member.name),
        term: metrics.current_term,
        commit_index: metrics.local_committed.map_or(0, |id| id.index),
        voters: names(&metrics, membership.voter_ids()),
        learners: names(&metrics, membership.learner_ids()),
    };
    let snapshots = &node.replica.state().snapshots;
    CommitStatus {
        durability: "replicated",
        storage: Some(StorageStatus {
            is_taking_snapshot: snapshots.in_progress(),
            snapshots_taken: snapshots.completed,
            log_bytes: node.replica.log.bytes(),
        }),
        local: None,
        group: Some(group),
    }
}

pub(super) fn status(node: &Node) -> Reply {
    let metrics = metrics(node);
    let leader = leader(node).map(|(id, _)| id);
    let voters = BTreeSet::from_iter(metrics.membership_config.voter_ids());
    let mut members = Vec::from_iter(metrics.membership_config.nodes());
    members.sort_by_key(|(_, member)| &member.name);
    let members = members.into_iter().map(|(&id, member)| {
        let role = match voters.contains(&id) {
            _ if leader == Some(id) => "leader",
            true => "follower",
            false => "learner",
        };
        // Only the leader hears from everybody.
        let known = |value| {
            if leader == Some(node.id) {
                value
            } else {
                Reply::Null
            }
        };
        let length = metrics.last_log_index.map_or(0, |index| index + 1);
        let behind = length.saturating_sub(matched(&metrics, id));
        Reply::fields([
            ("name", Reply::bulk(&member.name)),
            ("id", Reply::bulk(format!("{id:016x}"))),
            ("role", Reply::bulk(role)),
            ("address", Reply::bulk(&member.address)),
            ("advertise", Reply::bulk(&member.advertise)),
            (
                "in_touch",
                known(Reply::count(is_in_touch(&metrics, id) as u8)),
            ),
            ("behind", known(Reply::count(behind))),
        ])
    });
    Reply::fields([
        ("node", Reply::bulk(&node.options.me.name)),
        ("role", Reply::bulk(own_role(node, &metrics).name())),
        ("term", Reply::count(metrics.current_term)),
        ("ready", Reply::count(u8::from(node.is_ready()))),
        ("members", Reply::Array(members.collect())),
    ])
}
