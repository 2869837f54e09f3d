//! Which member's engine serves clients now, as far as this member knows.

use std::cell::Cell;
use std::rc::Rc;

use tokio::time::{Instant, timeout};

use crate::commit::raft::types::{NodeId, Offer};
use crate::commit::raft::{Consensus, Watched};
use crate::status::ServingState;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Route {
    Here,
    Leader(NodeId),
    #[default]
    Down,
}

pub(super) struct Routes {
    consensus: Rc<Consensus>,
    route: Watched<Route>,
    changed_at: Cell<Instant>,
    /// A leader has said so, and none has been heard since.
    pub is_removed: Cell<bool>,
    /// The leader that last refused this member's clients, for want of a users file.
    pub shut_out_by: Cell<Option<NodeId>>,
}

impl Routes {
    pub(super) fn new(consensus: Rc<Consensus>) -> Self {
        Self {
            consensus,
            route: Watched::default(),
            changed_at: Cell::new(Instant::now()),
            is_removed: Cell::new(false),
            shut_out_by: Cell::new(None),
        }
    }

    pub(super) fn current(&self) -> Route {
        self.refresh().0
    }

    pub(super) fn changed_at(&self) -> Instant {
        self.changed_at.get()
    }

    pub(super) async fn until(&self, is_reached: impl Fn(Route) -> bool) {
        self.refresh();
        self.route.until(is_reached).await;
    }

    /// Whether a client that connects now is served.
    pub(super) fn is_ready(&self) -> bool {
        self.refresh().1 == Offer::Service
    }

    pub(super) fn state_as_follower(&self) -> ServingState {
        let reason = match self.refresh() {
            (Route::Leader(_), Offer::Service) => return ServingState::Following,
            (Route::Leader(_), _) => "the group waits for leases from before it was formed",
            _ => self.why_down(),
        };
        ServingState::Unavailable { reason }
    }

    pub(super) fn why_down(&self) -> &'static str {
        match self.consensus.group() {
            Some(_) if self.is_removed.get() => {
                "this member was removed from its group: stop it, \
                 or bring it back with `leasehold cluster add`"
            }
            Some(_) => "this member is not in touch with a leader that has a majority",
            None => {
                "this member is in no group yet: form one with `leasehold cluster init`, \
                 or join one with `leasehold cluster add`"
            }
        }
    }

    /// Keeps the route up to date for those who wait on it.
    pub(super) async fn follow(self: Rc<Self>) {
        let (phase, latest) = (
            &self.consensus.replica.phase,
            &self.consensus.follower.latest,
        );
        loop {
            self.refresh();
            let before = (phase.get(), latest.get());
            let news = async {
                tokio::select! {
                    biased;
                    () = phase.until(|now| now != before.0) => {}
                    () = latest.until(|now| now != before.1) => {}
                }
            };
            // Nothing announces that a leader has fallen silent.
            let _ = timeout(self.consensus.timing.heartbeat() / 3, news).await;
        }
    }

    /// Returns the route, and what its end has for clients.
    fn refresh(&self) -> (Route, Offer) {
        let consensus = &self.consensus;
        let is_known =
            |id| consensus.with_metrics(|all| all.membership_config.get_node(&id).is_some());
        let (route, offer) = match (consensus.replica.offer(), consensus.follower.leader()) {
            (Offer::Nothing, Some((id, offer)))
                if offer != Offer::Nothing && is_known(id) == Some(true) =>
            {
                (Route::Leader(id), offer)
            }
            (Offer::Nothing, _) => (Route::Down, Offer::Nothing),
            (own, _) => (Route::Here, own),
        };
        match (self.route.get(), route) {
            (before, now) if before == now => return (route, offer),
            (_, Route::Leader(id)) => {
                tracing::info!(
                    "following {}",
                    consensus.member(id).unwrap_or_default().name
                );
            }
            (Route::Leader(_), Route::Down) => tracing::info!("the leader is gone"),
            _ => {}
        }
        self.changed_at.set(Instant::now());
        self.route.set(route);
        (route, offer)
    }
}
