//! Moving the leadership on purpose.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, timeout};

use super::changes::{catch_up, metrics, named, voters};
use crate::cluster::inquiry::inquire;
use crate::cluster::peer::Peers;
use crate::cluster::peer::messages::Inquiry;
use crate::commit::raft::types::{Metrics, NodeId};
use crate::commit::raft::{Raft, Timing, is_in_touch, matched};
use crate::version::Version;

/// Long enough for a person to type the command again.
const REMEMBERED: Duration = Duration::from_secs(60);

/// A transfer that names nobody is repeated to the heir, which must not pass the group on again.
#[derive(Default)]
pub(in crate::cluster) struct Succession {
    chosen_at: Cell<Option<Instant>>,
}

impl Succession {
    pub(in crate::cluster) fn expect(&self) {
        self.chosen_at.set(Some(Instant::now()));
    }

    /// Whether a request for a transfer is met by the leader that is called `me`.
    pub(super) fn is_done(&self, heir: Option<&str>, me: &str) -> bool {
        let chosen_at = self.chosen_at.take();
        match heir {
            Some(name) => name == me,
            None => chosen_at.is_some_and(|at| at.elapsed() < REMEMBERED),
        }
    }
}

/// Clients are served until the heir has caught up, so they wait only for its election.
pub(super) async fn run(peers: &Peers, raft: &Raft, name: Option<&str>) -> Result<()> {
    let (consensus, timing) = (&peers.consensus, peers.consensus.timing);
    let heir = match name {
        Some(name) => check_heir(&metrics(raft), name, timing)?,
        None => choose_heir(&metrics(raft), timing)?,
    };
    let heir_name = consensus.member(heir).context("it was removed")?.name;
    // The second round is for what was written during the first.
    for _ in 0..2 {
        timeout(timing.disk_timeout(), catch_up(raft, heir, timing))
            .await
            .with_context(|| format!("{heir_name} is too far behind to lead"))??;
    }
    if name.is_none() {
        ensure!(
            consensus.replica.version.get() > Version::FIRST,
            "name the member that is to lead: some member runs a release that cannot be left to choose"
        );
        inquire::<()>(peers, heir, &Inquiry::Succeed, timing.network_timeout())
            .await
            .with_context(|| format!("cannot reach {heir_name}"))?;
    }
    tracing::info!("handing the group over to {heir_name}");
    consensus.leader.hand_over(raft, Some(heir)).await;
    Ok(())
}

fn check_heir(metrics: &Metrics, name: &str, timing: Timing) -> Result<NodeId> {
    let ids = named(metrics, name);
    ensure!(!ids.is_empty(), "the group has no member named {name}");
    let Some(heir) = (&ids & &voters(metrics)).pop_first() else {
        bail!("{name} is a learner, and only a voter can lead");
    };
    ensure!(
        is_in_touch(metrics, heir, timing),
        "{name} does not answer, so it cannot lead"
    );
    Ok(heir)
}

fn choose_heir(metrics: &Metrics, timing: Timing) -> Result<NodeId> {
    let others = voters(metrics).into_iter().filter(|id| *id != metrics.id);
    others
        .filter(|id| is_in_touch(metrics, *id, timing))
        .max_by_key(|id| matched(metrics, *id))
        .context("no other voter answers")
}
