//! A member's one copy of the table, and who has it.
//!
//! On a follower it holds committed state, and the engine has an empty table. A leader lends it to
//! the engine with [`Replica::lend_table`], and takes it back with [`Replica::reclaim_table`].

use std::cell::{RefCell, RefMut};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::pipeline::Pipeline;
use super::types::{Applied, LeaderId, Offer, Proposal};
use super::watched::Watched;
use crate::clock::{Clock, Time};
use crate::commit::snapshotter::Snapshotter;
use crate::engine::{Handle, Message, Ticket};
use crate::table::Table;
use crate::version::Version;

/// Of the time since a stamp arrived, one part in this many is not counted, in case this clock is
/// faster than the last leader's.
const DRIFT_DIVISOR: u32 = 1000;

pub(crate) struct Replica {
    state: RefCell<State>,
    /// `Some` exactly while the state has a leadership.
    pub phase: Watched<Option<Phase>>,
    /// The group's version, as far as this member has applied the log.
    pub version: Watched<Version>,
    pub(super) clock: Arc<dyn Clock>,
    engine: Handle,
    pub(super) proposal_ready: Notify,
    pub(super) round_wanted: Notify,
}

pub(super) struct State {
    /// Empty while the engine has the real one.
    pub table: Table,
    /// The table is not what `applied` says, and must be loaded before it is used.
    pub stale: bool,
    pub applied: Applied,
    /// A time on the monotonic clock by which this member had `applied.stamp`.
    pub received: Duration,
    pub leadership: Option<Leadership>,
    pub pipeline: Pipeline,
    pub snapshots: Snapshotter,
    pub failure: Option<anyhow::Error>,
}

/// A stretch of serving clients. It lies within one term, and a term may have several.
pub(super) struct Leadership {
    pub leader: LeaderId,
    /// The engine raises the table to this version, before its next batch.
    pub target_version: Version,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// The engine has yet to take the table.
    Offered,
    Serving,
    /// It ends once all that has run is committed.
    Draining,
    /// The engine has yet to give the table back.
    Over,
}

impl State {
    /// Whether the table is here, and holds committed state.
    pub(super) fn has_committed_table(&self) -> bool {
        self.leadership.is_none() && !self.stale
    }

    /// The lease clock at `now` on the monotonic clock. It is never ahead of the clock that made
    /// the stamp, because the stamp was made before it arrived. So no lease ends early. It is never
    /// behind the stamp, which covers every expiry and time left that was shown. So none is refilled.
    pub(super) fn lease_time(&self, now: Duration) -> Time {
        let elapsed = now.saturating_sub(self.received);
        let credited = elapsed - elapsed / DRIFT_DIVISOR;
        self.applied.stamp.plus(credited.as_millis() as u64)
    }
}

impl Replica {
    /// Its table is stale, so the first use loads it.
    pub(super) fn new(snapshots: Snapshotter, clock: Arc<dyn Clock>, engine: Handle) -> Self {
        let state = State {
            table: Table::default(),
            stale: true,
            applied: Applied::default(),
            received: clock.monotonic(),
            leadership: None,
            pipeline: Pipeline::default(),
            snapshots,
            failure: None,
        };
        Self {
            state: RefCell::new(state),
            phase: Watched::default(),
            version: Watched::default(),
            clock,
            engine,
            proposal_ready: Notify::new(),
            round_wanted: Notify::new(),
        }
    }

    pub(super) fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    pub(super) fn wake_engine(&self) {
        self.engine.send(Message::Wake);
    }

    /// Stops the server.
    pub(crate) fn fail(&self, error: impl Into<anyhow::Error>) {
        self.state().failure.get_or_insert(error.into());
        self.wake_engine();
    }

    /// What this member has for clients as a leader.
    pub(crate) fn offer(&self) -> Offer {
        if !matches!(self.phase.get(), Some(Phase::Offered | Phase::Serving)) {
            return Offer::Nothing;
        }
        let state = self.state();
        match state.lease_time(self.clock.monotonic()) < state.applied.serves_from {
            true => Offer::Loading,
            false => Offer::Service,
        }
    }

    /// Has a leader's engine propose this version, which every member must speak.
    pub(crate) fn raise_version(&self, version: Version) {
        if let Some(leadership) = &mut self.state().leadership
            && leadership.target_version < version
        {
            leadership.target_version = version;
            self.wake_engine();
        }
    }

    /// From follower to leader: offers the table to the engine, and returns whether it could.
    ///
    /// The rule: the table must hold all that any earlier leader committed, and nothing else. That
    /// is so if it is committed state whose last entry is this leader's. So a new leader loads
    /// nothing. The engine resumes the lease clock at [`State::lease_time`].
    pub(super) fn lend_table(&self, leader: LeaderId) -> bool {
        let mut state = self.state();
        let is_current = state.applied.last.is_some_and(|id| id.leader_id == leader);
        if !(is_current && state.has_committed_table()) {
            return false;
        }
        state.leadership = Some(Leadership {
            leader,
            target_version: state.table.version(),
        });
        self.enter(Some(Phase::Offered));
        true
    }

    /// From leader to follower: ends any leadership at once, and waits for the table.
    ///
    /// The rule: a lent table runs ahead of the log. If it comes back with effects that are not
    /// known to be committed, it is stale, and is loaded again before anything uses it.
    pub(super) async fn reclaim_table(&self) {
        self.wind_down(Phase::Over);
        self.phase.until(|phase| phase.is_none()).await;
    }

    /// Moves any leadership on to `Draining` or `Over`.
    pub(super) fn wind_down(&self, phase: Phase) {
        match self.phase.get() {
            None | Some(Phase::Over) => {}
            Some(Phase::Offered) => {
                self.state().leadership = None;
                self.enter(None);
            }
            Some(Phase::Serving | Phase::Draining) => self.enter(Some(phase)),
        }
    }

    pub(super) fn enter(&self, phase: Option<Phase>) {
        self.phase.set(phase);
        self.wake_engine();
    }

    pub(crate) fn pipeline(&self) -> RefMut<'_, Pipeline> {
        RefMut::map(self.state(), |state| &mut state.pipeline)
    }

    pub(super) async fn next_proposal(&self) -> Proposal {
        loop {
            if let Some(proposal) = self.pipeline().take_unsent() {
                return proposal;
            }
            self.proposal_ready.notified().await;
        }
    }

    /// The ticket that a round of heartbeats proves, if it begins after this returns.
    pub(super) async fn next_round(&self) -> Ticket {
        loop {
            if let Some(ticket) = self.pipeline().wanted_round() {
                return ticket;
            }
            self.round_wanted.notified().await;
        }
    }
}
