//! The engine's commit on a member: a reply waits for a majority to sync a later proposal.

use std::mem;
use std::rc::Rc;
use std::time::Duration;

use super::replica::{Phase, Replica, State};
use super::snapshots;
use super::types::{BATCH_BYTES, Proposal};
use crate::clock::{LeaseClock, Now, Time};
use crate::engine::{Commit, Failure, GroupRequest, RoleChange, Ticket};
use crate::journal::Index;
use crate::resp::Reply;
use crate::status::{CommitStatus, ServingState};
use crate::table::Table;

/// While a deadline is pending, the lease clock is stored this often. A restart of every member
/// loses the time since.
const TICK_MILLIS: u64 = 100;
/// A member's snapshot holds only what a majority has synced, so it never waits for the log.
const COMMITTED: Index = Index::MAX;

/// What the commit needs to know of the other members.
pub(crate) trait Group {
    fn state_as_follower(&self) -> ServingState;

    /// For how long a new leader waits for this member's waiters.
    fn gathering_time(&self, member: u64, is_linked: bool) -> Duration;

    fn status(&self) -> CommitStatus;

    fn request(&self, request: GroupRequest) -> Reply;
}

pub(crate) struct Replicated {
    replica: Rc<Replica>,
    group: Rc<dyn Group>,
    /// Something has happened that no proposal so far covers.
    owes_proposal: bool,
    last_stamp: Time,
    /// When the engine last took the table, on the monotonic clock.
    led_since: Duration,
}

impl Replicated {
    pub(crate) fn new(replica: Rc<Replica>, group: Rc<dyn Group>) -> Self {
        Self {
            replica,
            group,
            owes_proposal: false,
            last_stamp: Time(0),
            led_since: Duration::ZERO,
        }
    }

    fn next_tick(&self, state: &State, table: &Table) -> Option<Time> {
        let is_pending =
            table.next_deadline().is_some() || self.last_stamp < state.applied.serves_from;
        is_pending.then(|| self.last_stamp.plus(TICK_MILLIS))
    }

    fn take_table(&mut self, state: &mut State, table: &mut Table, clock: &mut LeaseClock) {
        mem::swap(&mut state.table, table);
        self.led_since = clock.source().monotonic();
        clock.resume_at(state.lease_time(self.led_since));
        // Followers learn from the first proposal that they may forward.
        self.owes_proposal = true;
    }

    fn return_table(&mut self, state: &mut State, table: &mut Table) {
        let leadership = state.leadership.take().expect("it is over");
        mem::swap(&mut state.table, table);
        state.stale = leadership.has_effects_in_flight || !state.table.batch().is_empty();
        state.snapshots.abandon(&mut state.table);
        state.proposed.0 += 1;
        (state.committed, self.owes_proposal) = (state.proposed, false);
    }

    fn propose(&mut self, state: &mut State, table: &mut Table, now: Now) {
        let proposal = Proposal {
            stamp: now.time(),
            last_token: table.last_token(),
            effects: table.batch().effects().to_vec(),
            received: None,
        };
        let leadership = state.leadership.as_mut().expect("it is serving");
        self.replica.submit(leadership, proposal);
        table.clear_batch();
        state.proposed.0 += 1;
        (self.owes_proposal, self.last_stamp) = (false, now.time());
        if state.snapshots.is_due(table, now.time()) {
            state.snapshots.begin(table, now.time());
        }
    }

    /// Returns the ticket for the turn's replies, and whether the leadership is over.
    fn end_leading_turn(
        &mut self,
        state: &mut State,
        table: &mut Table,
        now: Now,
    ) -> (Ticket, bool) {
        let is_draining = self.replica.phase.get() == Some(Phase::Draining);
        let is_tick = self
            .next_tick(state, table)
            .is_some_and(|tick| tick <= now.time());
        self.owes_proposal |= !table.batch().is_empty()
            || (!is_draining && (is_tick || state.snapshots.is_due(table, now.time())));
        let ticket = Ticket(state.proposed.0 + u64::from(self.owes_proposal));
        let batch_bytes = table.batch().effects().len();
        if batch_bytes > BATCH_BYTES {
            tracing::error!("dropping a batch of more than {} MiB", BATCH_BYTES >> 20);
            return (ticket, true);
        }
        if self.owes_proposal && state.committed == state.proposed {
            self.propose(state, table, now);
        }
        state.snapshots.advance(table, batch_bytes, COMMITTED);
        (ticket, is_draining && state.committed == ticket)
    }
}

impl Commit for Replicated {
    fn role_change(&self) -> RoleChange {
        match self.replica.phase.get() {
            Some(Phase::Offered | Phase::Over) => RoleChange::Now,
            Some(Phase::Draining) => RoleChange::Pending,
            Some(Phase::Serving) | None => RoleChange::None,
        }
    }

    fn begin_turn(
        &mut self,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<ServingState, Failure> {
        let replica = self.replica.clone();
        let mut state = replica.state();
        if let Some(error) = state.failure.take() {
            let linger = Duration::ZERO;
            return Err(Failure { error, linger });
        }
        match replica.phase.get() {
            Some(Phase::Offered) => {
                self.take_table(&mut state, table, clock);
                replica.phase.set(Some(Phase::Serving));
            }
            Some(Phase::Over) => {
                self.return_table(&mut state, table);
                replica.enter(None);
            }
            Some(Phase::Serving | Phase::Draining) | None => {}
        }
        let Some(leadership) = &state.leadership else {
            drop(state);
            return Ok(self.group.state_as_follower());
        };
        if table.batch().is_empty() {
            table.raise_version(leadership.target_version);
        }
        let until = state.applied.serves_from;
        Ok(if clock.now().time() < until {
            let reason = "leases from before the group was formed may be live";
            ServingState::Waiting { reason, until }
        } else {
            ServingState::Serving
        })
    }

    /// Even a reply with no effects needs a later proposal: it proves that this was still the
    /// leader, and its stamp commits any expiry that the reply reveals.
    fn expect_output(&mut self) {
        self.owes_proposal |= self.replica.state().leadership.is_some();
    }

    fn end_turn(&mut self, table: &mut Table, now: Now) -> Result<Ticket, Failure> {
        let replica = self.replica.clone();
        let mut guard = replica.state();
        let state = &mut *guard;
        if state.leadership.is_some() {
            let (ticket, is_over) = self.end_leading_turn(state, table, now);
            drop(guard);
            if is_over {
                replica.wind_down(Phase::Over);
            }
            return Ok(ticket);
        }
        if state.has_committed_table() && state.applied.last.is_some() {
            if state.snapshots.is_due(&state.table, now.time()) {
                state.snapshots.begin(&mut state.table, now.time());
                snapshots::confirm(&mut state.snapshots, &state.applied);
            }
            state.snapshots.advance(&mut state.table, 0, COMMITTED);
        }
        Ok(state.committed)
    }

    fn committed(&self) -> Ticket {
        self.replica.state().committed
    }

    fn next_wake(&self, table: &Table) -> Option<Time> {
        let state = self.replica.state();
        if state.snapshots.wants_turn() {
            return Some(Time(0));
        }
        // The commit of a proposal in flight gives the engine a turn anyway.
        let is_idle = state.leadership.is_some() && state.committed == state.proposed;
        self.next_tick(&state, table).filter(|_| is_idle)
    }

    fn request_snapshot(&mut self) -> bool {
        self.replica.state().snapshots.request();
        true
    }

    fn awaits(&self, member: u64, is_linked: bool) -> bool {
        let patience = self.group.gathering_time(member, is_linked);
        self.replica.clock.monotonic() < self.led_since + patience
    }

    fn status(&self) -> CommitStatus {
        self.group.status()
    }

    fn group(&mut self, request: GroupRequest) -> Reply {
        self.group.request(request)
    }

    /// [`super::Consensus::leave`] has drained the leadership. If it could not, held replies are never sent.
    fn close(&mut self, _: &mut Table, _: Now) -> Result<(), Failure> {
        Ok(())
    }
}
