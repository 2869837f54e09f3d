//! The engine's commit on a member: what a turn proposes, and which ticket its replies wait for.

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
use crate::table::{Table, Token};

/// While a deadline is pending, the lease clock is stored this often. A restart of every member
/// loses the time since.
const TICK_MILLIS: u64 = 100;
/// While a proposal is in flight, the next waits this long after it. Or else a busy leader would
/// fill its window at once, and then wait out a long round trip.
const SPACING_MILLIS: u64 = 1;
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
    /// This turn has something to send.
    has_output: bool,
    last_stamp: Time,
    last_token: Token,
    /// When the engine last took the table, on the monotonic clock.
    led_since: Duration,
}

impl Replicated {
    pub(crate) fn new(replica: Rc<Replica>, group: Rc<dyn Group>) -> Self {
        Self {
            replica,
            group,
            owes_proposal: false,
            has_output: false,
            last_stamp: Time(0),
            last_token: Token::default(),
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
        state.leadership.take().expect("it is over");
        mem::swap(&mut state.table, table);
        state.stale = state.pipeline.abandon() || !state.table.batch().is_empty();
        state.snapshots.abandon(&mut state.table);
        self.owes_proposal = false;
    }

    /// `None` until a proposal in flight is committed.
    fn may_propose_at(&self, state: &State) -> Option<Time> {
        match state.pipeline.is_idle() {
            true => Some(Time(0)),
            false => (state.pipeline.has_room()).then(|| self.last_stamp.plus(SPACING_MILLIS)),
        }
    }

    fn propose(&mut self, state: &mut State, table: &mut Table, now: Time) {
        (self.owes_proposal, self.last_stamp, self.last_token) = (false, now, table.last_token());
        let proposal = Proposal {
            stamp: now,
            last_token: self.last_token,
            effects: table.batch().effects().to_vec(),
            received: None,
        };
        table.clear_batch();
        let begins_snapshot = state.snapshots.is_due(table, now);
        if begins_snapshot {
            state.snapshots.begin(table, now);
        }
        state.pipeline.add_proposal(proposal, begins_snapshot);
        self.replica.proposal_ready.notify_one();
    }

    /// Whether this turn may have shown anything that the log lacks. An expiry is an effect by the
    /// end of the turn that sees it, unless the timer was not run.
    fn is_ahead_of_log(&self, state: &State, table: &Table, now: Time) -> bool {
        let has_passed = |time| self.last_stamp < time && time <= now;
        !table.batch().is_empty()
            || table.last_token() != self.last_token
            || (self.has_output
                && (table.batch().has_shown_time_left()
                    || table.next_wake().is_some_and(|due| due <= now)
                    || has_passed(state.applied.serves_from)))
    }

    /// Returns the ticket for the turn's replies, and whether the leadership is over.
    fn end_leading_turn(
        &mut self,
        state: &mut State,
        table: &mut Table,
        now: Time,
    ) -> (Ticket, bool) {
        let is_draining = self.replica.phase.get() == Some(Phase::Draining);
        let is_tick = self.next_tick(state, table).is_some_and(|at| at <= now);
        self.owes_proposal |= self.is_ahead_of_log(state, table, now)
            || (!is_draining && (is_tick || state.snapshots.is_due(table, now)));
        if self.has_output && !self.owes_proposal {
            state.pipeline.add_round();
            self.replica.round_wanted.notify_one();
        }
        let ticket = match self.owes_proposal {
            true => state.pipeline.next_ticket(),
            false => state.pipeline.issued(),
        };
        let batch_bytes = table.batch().effects().len();
        if batch_bytes > BATCH_BYTES {
            tracing::error!("dropping a batch of more than {} MiB", BATCH_BYTES >> 20);
            return (ticket, true);
        }
        if self.owes_proposal && self.may_propose_at(state).is_some_and(|at| at <= now) {
            self.propose(state, table, now);
        }
        state.snapshots.advance(table, batch_bytes, COMMITTED);
        (ticket, is_draining && state.pipeline.committed() == ticket)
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
        self.has_output = false;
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

    fn expect_output(&mut self) {
        self.has_output = true;
    }

    fn end_turn(&mut self, table: &mut Table, now: Now) -> Result<Ticket, Failure> {
        let replica = self.replica.clone();
        let mut guard = replica.state();
        let state = &mut *guard;
        if state.leadership.is_some() {
            let (ticket, is_over) = self.end_leading_turn(state, table, now.time());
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
        Ok(state.pipeline.committed())
    }

    fn committed(&self) -> Ticket {
        self.replica.pipeline().committed()
    }

    fn next_wake(&self, table: &Table) -> Option<Time> {
        let state = self.replica.state();
        if state.snapshots.wants_turn() {
            return Some(Time(0));
        }
        state.leadership.as_ref()?;
        let wanted = match self.owes_proposal {
            true => Time(0),
            // A leader that drains makes no ticks, and each commit gives the engine a turn.
            false if self.replica.phase.get() == Some(Phase::Draining) => return None,
            false => self.next_tick(&state, table)?,
        };
        Some(wanted.max(self.may_propose_at(&state)?))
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
