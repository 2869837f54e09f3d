//! A member's one copy of the table, and who has it.
//!
//! On a follower it holds committed state, and the engine has an empty table. A leader lends it to
//! the engine for a tenure, in which it runs ahead of the log. If it comes back with effects that
//! were not committed, it is loaded again. So a new leader never has to load anything.

use std::cell::{RefCell, RefMut};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::log::RaftLog;
use super::snapshots::{Progress, Snapshots, Tuning};
use super::types::{LeaderId, Proposal};
use crate::clock::{Clock, Time};
use crate::engine::{Handle, Message, Ticket};
use crate::journal::{Background, Directory};
use crate::table::Table;

/// Of the time since a stamp arrived, one part in this many is not counted, in case this clock is
/// faster than the last leader's. It is twice the most that NTP slews a clock.
const DRIFT_DIVISOR: u32 = 1000;

pub(super) struct Replica {
    state: RefCell<State>,
    pub log: RaftLog,
    pub dir: Directory,
    pub background: Background,
    pub clock: Arc<dyn Clock>,
    engine: Handle,
    tenure_changed: Notify,
    /// A tenure has a proposal to send.
    pub proposal_ready: Notify,
}

pub(super) struct State {
    /// Empty while the engine has the real one.
    pub table: Table,
    /// The table is not what `progress` says, and must be loaded before it is used.
    pub stale: bool,
    pub progress: Progress,
    /// A time on the monotonic clock by which this member had `progress.stamp`.
    pub received: Duration,
    pub tenure: Option<Tenure>,
    /// Proposals are numbered by their tickets. One is in flight at most, so none can be skipped.
    pub proposed: Ticket,
    pub committed: Ticket,
    pub snapshots: Snapshots,
    pub failure: Option<anyhow::Error>,
}

/// A stretch of serving clients. It lies within one term, and a term may have several.
pub(super) struct Tenure {
    pub leader: LeaderId,
    pub phase: Phase,
    pub outgoing: Option<Proposal>,
    pub has_effects_in_flight: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// The engine has yet to take the table.
    Offered,
    Serving,
    /// It ends once all that has run is committed.
    Draining,
    /// The engine has yet to give the table back.
    Over,
}

impl State {
    pub(super) fn phase(&self) -> Option<Phase> {
        self.tenure.as_ref().map(|tenure| tenure.phase)
    }

    /// Whether the table is here, and holds committed state.
    pub(super) fn is_settled(&self) -> bool {
        self.tenure.is_none() && !self.stale
    }

    /// The lease clock at `now` on the monotonic clock. It is never ahead of the clock that made
    /// the stamp, because the stamp was made before it arrived. So no lease ends early. It is never
    /// behind the stamp, which no reply was ahead of. So no lease is refilled.
    pub(super) fn lease_time(&self, now: Duration) -> Time {
        let elapsed = now.saturating_sub(self.received);
        let credited = elapsed - elapsed / DRIFT_DIVISOR;
        self.progress.stamp.plus(credited.as_millis() as u64)
    }
}

impl Replica {
    /// Its table is stale, so the first use loads it.
    pub(super) fn new(
        log: RaftLog,
        dir: Directory,
        background: Background,
        clock: Arc<dyn Clock>,
        engine: Handle,
        tuning: Tuning,
    ) -> Self {
        let state = State {
            table: Table::default(),
            stale: true,
            progress: Progress::default(),
            received: clock.monotonic(),
            tenure: None,
            proposed: Ticket(0),
            committed: Ticket(0),
            snapshots: Snapshots::new(&dir, &background, tuning),
            failure: None,
        };
        Self {
            state: RefCell::new(state),
            log,
            dir,
            background,
            clock,
            engine,
            tenure_changed: Notify::new(),
            proposal_ready: Notify::new(),
        }
    }

    pub(super) fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    pub(super) fn wake_engine(&self) {
        self.engine.send(Message::Wake);
    }

    /// Stops the server.
    pub(super) fn fail(&self, error: impl Into<anyhow::Error>) {
        self.state().failure.get_or_insert(error.into());
        self.wake_engine();
    }

    /// Offers the table to the engine, unless another leader's entry has been applied meanwhile.
    pub(super) fn begin_tenure(&self, leader: LeaderId) -> bool {
        let mut state = self.state();
        let is_current = state
            .progress
            .applied
            .is_some_and(|id| id.leader_id == leader);
        if !(is_current && state.is_settled()) {
            return false;
        }
        state.tenure = Some(Tenure {
            leader,
            phase: Phase::Offered,
            outgoing: None,
            has_effects_in_flight: false,
        });
        self.announce_tenure();
        true
    }

    /// Moves any tenure on to `Draining` or `Over`.
    pub(super) fn wind_down(&self, phase: Phase) {
        let mut state = self.state();
        match &mut state.tenure {
            None
            | Some(Tenure {
                phase: Phase::Over, ..
            }) => return,
            Some(Tenure {
                phase: Phase::Offered,
                ..
            }) => state.tenure = None,
            Some(tenure) => tenure.phase = phase,
        }
        self.announce_tenure();
    }

    pub(super) fn announce_tenure(&self) {
        self.tenure_changed.notify_waiters();
        self.wake_engine();
    }

    pub(super) async fn until_phase(&self, is_reached: impl Fn(Option<Phase>) -> bool) {
        loop {
            let changed = pin!(self.tenure_changed.notified());
            if is_reached(self.state().phase()) {
                return;
            }
            changed.await;
        }
    }

    /// Ends any tenure at once, and waits for the table.
    pub(super) async fn recall_table(&self) {
        self.wind_down(Phase::Over);
        self.until_phase(|phase| phase.is_none()).await;
    }
}
