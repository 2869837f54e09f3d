//! A leader records what members say of themselves: their addresses, and the versions they speak.

use std::rc::Rc;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use super::changes::Changes;
use crate::cluster::peer::Peers;
use crate::cluster::peer::messages::NodeInfo;
use crate::cluster::routing::{Route, Routes};
use crate::commit::raft::is_in_touch;
use crate::commit::raft::types::{Member, Members, Metrics};

pub(crate) async fn run(peers: Rc<Peers>, routes: Rc<Routes>, changes: Rc<Changes>) {
    let consensus = &peers.consensus;
    let raft = consensus.raft.wait().await;
    loop {
        sleep(consensus.timing.heartbeat()).await;
        routes.until(|route| route == Route::Here).await;
        let metrics = raft.metrics().borrow_watched().clone();
        let membership = &metrics.membership_config;
        if *membership != metrics.committed_membership_config
            || membership.get_joint_config().len() > 1
            || changes.is_running()
        {
            continue;
        }
        let present = members_in_touch(&peers, &metrics);
        // A member that is down may come back with an older release, whatever it last said.
        if present.len() == membership.nodes().count()
            && let Some(version) = present.iter().map(NodeInfo::newest_version).min()
        {
            consensus.replica.raise_version(version);
        }
        let outdated = outdated(&peers, present, &metrics);
        if !outdated.is_empty() {
            // If it fails, the next round tries again.
            let _ = raft
                .change_membership(ChangeMembers::SetNodes(outdated), true)
                .await;
        }
    }
}

fn members_in_touch(peers: &Peers, metrics: &Metrics) -> Vec<NodeInfo> {
    let ids = metrics.membership_config.nodes().map(|(id, _)| *id);
    let in_touch = ids.filter(|id| is_in_touch(metrics, *id, peers.consensus.timing));
    in_touch.filter_map(|id| peers.info_of(id)).collect()
}

/// The members that have a new address, `--advertise` or `--sentinel-port`.
fn outdated(peers: &Peers, present: Vec<NodeInfo>, metrics: &Metrics) -> Members {
    let changed = |info: NodeInfo| {
        let known = metrics.membership_config.get_node(&info.id)?;
        let told = match peers.is_reached_at_own_address(&info) {
            true => info.member,
            false => Member {
                address: known.address.clone(),
                ..info.member
            },
        };
        (told != *known).then_some((info.id, told))
    };
    present.into_iter().filter_map(changed).collect()
}
