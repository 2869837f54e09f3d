//! The group as one member sees it, for INFO and GROUP.STATUS.

use std::collections::BTreeSet;

use openraft::ServerState;

use super::lead::{is_in_touch, matched};
use super::node::Node;
use super::route::Route;
use super::types::{Member, Metrics, NodeId};
use crate::engine::InfoField;
use crate::resp::Reply;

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
fn own_role(node: &Node, metrics: &Metrics) -> &'static str {
    match metrics.state {
        _ if node.group().is_none() => "unformed",
        _ if *node.route.borrow() == Route::Here => "leader",
        ServerState::Leader | ServerState::Candidate => "candidate",
        ServerState::Follower => "follower",
        ServerState::Learner | ServerState::Shutdown => "learner",
    }
}

fn names(metrics: &Metrics, ids: impl Iterator<Item = NodeId>) -> BTreeSet<&str> {
    let members = ids.filter_map(|id| metrics.membership_config.get_node(&id));
    members.map(|member| member.name.as_str()).collect()
}

/// `via` is the member that the client dialled, if that is another one.
fn summary(node: &Node, metrics: &Metrics, via: Option<&str>) -> [(&'static str, String); 8] {
    let membership = metrics.membership_config.membership();
    let voters = names(metrics, membership.voter_ids());
    let role = match via {
        None => own_role(node, metrics),
        Some(name) if voters.contains(name) => "follower",
        Some(_) => "learner",
    };
    let list = |names: BTreeSet<&str>| Vec::from_iter(names).join(",");
    let commit_index = metrics.local_committed.map_or(0, |id| id.index);
    [
        ("cluster_node", via.unwrap_or(&node.options.me.name).into()),
        ("cluster_role", role.into()),
        ("cluster_leader", leader(node).unwrap_or_default().1.name),
        ("cluster_term", metrics.current_term.to_string()),
        ("cluster_ready", u8::from(node.is_ready()).to_string()),
        ("cluster_commit_index", commit_index.to_string()),
        ("cluster_voters", list(voters)),
        (
            "cluster_learners",
            list(names(metrics, membership.learner_ids())),
        ),
    ]
}

pub(super) fn info(node: &Node, via: Option<&str>) -> Vec<InfoField> {
    let group = summary(node, &metrics(node), via);
    let group = group.map(|(name, value)| InfoField::new("cluster", name, value));
    let snapshots = &node.replica.state().snapshots;
    let storage = [
        ("durability", "replicated".to_owned()),
        (
            "rdb_bgsave_in_progress",
            u8::from(snapshots.in_progress()).to_string(),
        ),
        ("rdb_saves", snapshots.completed.to_string()),
        ("log_bytes", node.replica.log.bytes().to_string()),
    ];
    let storage = storage.map(|(name, value)| InfoField::new("persistence", name, value));
    storage.into_iter().chain(group).collect()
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
        ("role", Reply::bulk(own_role(node, &metrics))),
        ("term", Reply::count(metrics.current_term)),
        ("ready", Reply::count(u8::from(node.is_ready()))),
        ("members", Reply::Array(members.collect())),
    ])
}
