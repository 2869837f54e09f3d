//! What a leader finds out about its members: who keeps up, and how each was started.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::inquiry::inquire;
use super::peer::Peers;
use super::peer::messages::{Inquiry, Profile, Setting};
use super::routing::{Route, Routes};
use crate::commit::raft::types::{Member, Metrics, NodeId};
use crate::commit::raft::{CatchUp, is_in_touch, length, matched, silence};
use crate::status::{Difference, GroupHealth, MemberHealth};
use crate::version::Version;

pub(super) struct Survey {
    pub own: Box<dyn Fn() -> Profile>,
    peers: Rc<Peers>,
    routes: Rc<Routes>,
    members: RefCell<BTreeMap<NodeId, Findings>>,
}

struct Findings {
    catch_up: CatchUp,
    profile: Option<Profile>,
    /// When to ask for its profile again, since it may have restarted or reloaded.
    due: Instant,
}

impl Survey {
    pub(super) fn new(own: Box<dyn Fn() -> Profile>, peers: Rc<Peers>, routes: Rc<Routes>) -> Self {
        Self {
            own,
            peers,
            routes,
            members: RefCell::default(),
        }
    }

    /// Two loops, so that a member that is slow to answer does not hold up the measuring.
    pub(super) async fn run(self: Rc<Self>) {
        let measuring = async {
            loop {
                self.next_round().await;
                self.peers.consensus.with_metrics(|now| self.measure(now));
            }
        };
        let asking = async {
            loop {
                self.next_round().await;
                join_all(self.due().into_iter().map(|id| self.fetch_profile(id))).await;
            }
        };
        tokio::join!(biased; measuring, asking);
    }

    async fn next_round(&self) {
        self.routes.until(|route| route == Route::Here).await;
        sleep(self.peers.consensus.timing.heartbeat()).await;
    }

    fn measure(&self, metrics: &Metrics) {
        let (timing, now) = (self.peers.consensus.timing, Instant::now());
        let (membership, mut members) = (&metrics.membership_config, self.members.borrow_mut());
        members.retain(|id, _| membership.get_node(id).is_some());
        for (&id, _) in membership.nodes().filter(|(id, _)| **id != metrics.id) {
            let findings = members.entry(id).or_insert_with(|| Findings {
                catch_up: CatchUp::new(timing),
                profile: None,
                due: now,
            });
            let committed = length(metrics.local_committed);
            findings
                .catch_up
                .observe(committed, matched(metrics, id), now);
            if !is_in_touch(metrics, id, timing) {
                findings.due = now + timing.election_timeout / 4;
            }
        }
    }

    fn due(&self) -> Vec<NodeId> {
        let may_ask = self.peers.consensus.replica.version.get() > Version::FIRST;
        let members = self.members.borrow();
        let is_due = |findings: &Findings| may_ask && findings.due <= Instant::now();
        let due = members.iter().filter(|(_, findings)| is_due(findings));
        due.map(|(id, _)| *id).collect()
    }

    async fn fetch_profile(&self, id: NodeId) {
        let timing = self.peers.consensus.timing;
        let answer = inquire(&self.peers, id, &Inquiry::Profile, timing.network_timeout()).await;
        if let Some(findings) = self.members.borrow_mut().get_mut(&id) {
            findings.profile = answer.ok().or(findings.profile.take());
            findings.due = Instant::now() + timing.hold();
        }
    }

    /// The member with the highest should lead. `None` for one that has not answered. A leader
    /// with no users file serves no member that has one, so that counts before `--priority`.
    pub(super) fn rank(&self, id: NodeId) -> Option<(bool, i32)> {
        let rank = |profile: &Profile| (profile.has_users_file, profile.priority);
        match id == self.peers.consensus.id {
            true => Some(rank(&(self.own)())),
            false => self.members.borrow().get(&id)?.profile.as_ref().map(rank),
        }
    }

    /// It means something only on the leader.
    pub(super) fn health(&self, metrics: &Metrics) -> GroupHealth {
        let membership = &metrics.membership_config;
        let examine = |(id, member): (&NodeId, &_)| self.examine(metrics, *id, member);
        let members = Vec::from_iter(membership.nodes().map(examine));
        let sound = members.iter().filter(|member| member.has_caught_up);
        let sound = BTreeSet::from_iter(sound.map(|member| member.id));
        let spare = |voters: &BTreeSet<NodeId>| {
            let majority = voters.len() / 2 + 1;
            (voters & &sound).len().saturating_sub(majority) as u64
        };
        let failure_tolerance = membership.get_joint_config().iter().map(spare).min();
        GroupHealth {
            failure_tolerance: failure_tolerance.unwrap_or(0),
            tenure: self.routes.changed_at().elapsed(),
            members,
        }
    }

    fn examine(&self, metrics: &Metrics, id: NodeId, member: &Member) -> MemberHealth {
        let (members, is_me) = (self.members.borrow(), id == metrics.id);
        let (findings, own) = (members.get(&id), (self.own)());
        let profile = match is_me {
            true => Some(&own),
            false => findings.and_then(|findings| findings.profile.as_ref()),
        };
        let is_in_touch = is_in_touch(metrics, id, self.peers.consensus.timing);
        let keeps_up = is_me
            || matched(metrics, id) >= length(metrics.local_committed)
            || findings.is_some_and(|findings| findings.catch_up.is_done(Instant::now()));
        let entries = metrics.last_log_index.map_or(0, |index| index + 1);
        MemberHealth {
            id,
            name: member.name.clone(),
            is_in_touch,
            has_caught_up: is_in_touch && keeps_up,
            behind: entries.saturating_sub(matched(metrics, id)),
            silence: silence(metrics, id),
            speaks: self.peers.info_of(id).map(|info| info.newest_version()),
            release: profile.map(|profile| profile.release.clone()),
            priority: profile.map(|profile| profile.priority),
            differences: profile.map_or_else(Vec::new, |theirs| differences(theirs, &own)),
        }
    }
}

/// A setting that only one of their releases has is no difference.
fn differences(member: &Profile, leader: &Profile) -> Vec<Difference> {
    let compare = |(name, theirs): (&String, &Setting)| {
        let ours = leader.settings.get(name).filter(|ours| *ours != theirs)?;
        let values = match (theirs, ours) {
            (Setting::Shown(theirs), Setting::Shown(ours)) => Some([theirs.clone(), ours.clone()]),
            _ => None,
        };
        let setting = name.clone();
        Some(Difference { setting, values })
    };
    member.settings.iter().filter_map(compare).collect()
}
