//! The one task that owns the table.
//!
//! It works in turns. A turn runs the requests that have arrived, then the timer, then hands the
//! effects to the commit as one batch. Replies and pushes leave only when that batch is committed.

mod admission;
mod blocking;
mod broadcast;
mod client;
mod clients;
mod closing;
mod commit;
mod driver;
mod handle;
mod host;
mod link;
mod litter;
mod notifier;
mod observers;
mod outbox;
mod output;
mod patterns;
mod relay;
mod rights;
mod run_queue;
mod slow;
mod subscriptions;
#[cfg(test)]
mod tests;
mod tracking;

use std::sync::Arc;

use tokio::sync::watch;

pub(crate) use commit::{Commit, Failure, RoleChange, Ticket};
pub(crate) use driver::drive;
pub(crate) use handle::{Handle, Inbox, Inspection, Message, channel};
pub(crate) use link::{Link, LinkState, Mailbox};
pub(crate) use output::{Block, Output};
pub(crate) use relay::{Downlink, Downstream, Parcel, Splice, Upstream};

pub(crate) use crate::commands::{GroupChange, GroupRequest, Peer};

use crate::budget::{Budget, Charge};
use crate::clock::{LeaseClock, Now, Time};
use crate::commands::{self, ClientId, Context, Outcome, Session, Settings, Shared, Wait};
use crate::resp::{Requests, Words};
use crate::status::ServingState;
use crate::table::Table;
use crate::users::Users;
use blocking::Blocked;
use client::{Client, Outlet};
use clients::Clients;
use host::{Parts, Turn};
use litter::Litter;
use notifier::Notifier;
use outbox::Outbox;
use relay::Relay;
use run_queue::RunQueue;
use slow::TurnTimer;

/// After this long a queue's share of a turn ends between two commands, so that one pipeline cannot
/// hold up the rest.
const TURN_MICROS: u64 = 5000;
/// A renewal is committed with all that ran before it. So while this much is waiting for its commit,
/// only light clients run, and few waiters are served.
const FULL_BATCH_BYTES: usize = 256 * 1024;
/// How many fast commands of one pipeline may share a reading of the clock.
const FAST_COMMANDS_PER_INSTANT: usize = 16;
/// What a blocked pop or an observer takes for each of its keys, besides copies of the key.
const AWAITED_KEY_BYTES: usize = 384;
/// Keys that the timer frees in one turn, besides one for each that the turn added.
const EXPIRIES_PER_TURN: usize = 128;

pub(crate) struct Engine {
    table: Table,
    clock: LeaseClock,
    shared: Shared,
    users: watch::Receiver<Arc<Users>>,
    commit: Box<dyn Commit>,
    turn: Turn,
    clients: Clients,
    notifier: Notifier,
    blocked: Blocked,
    runnable: RunQueue,
    relay: Relay,
    outbox: Outbox,
    litter: Litter,
    /// For the batch, the tracked keys, and the output that the roster keeps.
    charge: Charge,
    /// No request runs, because the member is about to step down.
    paused: bool,
}

impl Engine {
    pub(crate) fn new(
        settings: Settings,
        table: Table,
        clock: LeaseClock,
        commit: Box<dyn Commit>,
    ) -> Self {
        let budget = settings.client_budget.clone();
        // In this order, so that a change between the two is not missed.
        let users = settings.users.follow();
        let shared = Shared::new(settings, clock.source().clone());
        Self {
            table,
            commit,
            turn: Turn {
                serving: ServingState::Serving,
                began: clock.now().time(),
                server_started: std::time::Instant::now(),
                timer: TurnTimer::default(),
                has_users_file: shared.users.is_from_file,
            },
            clients: Clients::new(budget.clone()),
            notifier: Notifier::new(&shared),
            shared,
            users,
            clock,
            blocked: Blocked::default(),
            runnable: RunQueue::default(),
            relay: Relay::default(),
            outbox: Outbox::new(budget.charge(0)),
            litter: Litter::default(),
            charge: budget.charge(0),
            paused: false,
        }
    }

    /// After a failure nothing more leaves, and the engine must not be given another turn.
    pub(crate) fn turn(&mut self, messages: impl Iterator<Item = Message>) -> Result<(), Failure> {
        let began = self.clock.source().monotonic();
        self.turn.timer.begin(began);
        let outcome = self.try_turn(messages);
        let ended = self.clock.source().monotonic();
        if let Some(line) = self.turn.timer.end(ended) {
            tracing::warn!("{line}");
        }
        let sent_bytes = std::mem::take(&mut self.outbox.sent_bytes);
        self.shared.monitoring.stats.count_output(sent_bytes);
        self.shared
            .note_turn(began, ended, self.table.used_memory());
        outcome.inspect_err(|_| self.abort_clients())
    }

    fn try_turn(&mut self, messages: impl Iterator<Item = Message>) -> Result<(), Failure> {
        let role_change = self.commit.role_change();
        self.paused = role_change == RoleChange::Pending;
        if role_change == RoleChange::Now {
            self.dismiss_clients();
        }
        let serving = self.commit.begin_turn(&mut self.table, &mut self.clock)?;
        // A member's table may be another one from now on.
        self.table.set_watchlist(&self.shared.settings.watchlist);
        self.table.set_hold_rules(&self.shared.settings.hold_rules);
        self.clock.follow_wall();
        let began = self.clock.now();
        self.turn.begin(serving, began.time());
        self.blocked.begin_turn(self.is_batch_full());
        self.outbox.release(self.commit.committed());
        if !self.paused && self.has_new_users() {
            self.adopt_users(began);
        }
        if role_change == RoleChange::Now && serving.is_in_charge() {
            self.inherit_connections(began);
        }

        let grants_before = self.table.activity().grants;
        // Closed connections are seen to first, so that none is granted a lease in this turn.
        messages.for_each(|message| self.receive(message, began));
        self.clients.enforce_budget();
        if !self.paused {
            self.review_gateways(began);
            self.run_clients(began);
        }

        // The timer runs last, so that whatever a command saw as ended is behind the batch's stamp.
        let now = self.clock.now();
        if serving == ServingState::Serving && !self.paused {
            self.serve_waiters(now);
            let added = (self.table.activity().grants - grants_before) as usize;
            self.table.expire(now, EXPIRIES_PER_TURN + added);
            self.table.forget_places(now);
            self.seek_deadlocks(now);
            self.serve_waiters(now);
        } else if !self.paused {
            // Only those who gave a wrong password can be waiting.
            self.serve_waiters(now);
        }
        self.close_doomed(now);
        self.notifier.see_off_leavers();
        self.litter.sweep(now.time());
        if self.relay.is_in_use() {
            self.record_relayed();
        }
        self.table.advance_backup(now);
        if self.clients.has_touched() || self.outbox.has_output() {
            self.commit.expect_output();
        }
        self.table.finish_batch();
        let ticket = self.commit.end_turn(&mut self.table, now)?;
        self.outbox
            .send(&mut self.clients, ticket, self.commit.committed());
        let (batch, roster) = (self.table.batch().effects(), self.table.roster());
        self.charge
            .set_roughly(batch.len() + roster.record_bytes() + self.notifier.trackers.bytes);
        self.budget().enforce();
        Ok(())
    }

    fn is_batch_full(&self) -> bool {
        self.table.batch().effects().len() > FULL_BATCH_BYTES
    }

    fn run_clients(&mut self, began: Now) {
        let mut now = self.bring_back_clients(began);
        for queue in 0..RunQueue::open_queues(self.is_batch_full()) {
            let began = now;
            while now.lease_micros - began.lease_micros < TURN_MICROS
                && let Some(id) = self.runnable.pop(queue)
            {
                now = self.run_client(id, began, usize::MAX);
            }
        }
    }

    pub(crate) fn inspection(&mut self) -> Inspection<'_> {
        let parts = Parts {
            clients: &mut self.clients,
            notifier: &mut self.notifier,
            commit: &mut *self.commit,
            turn: &self.turn,
            via: None,
        };
        Inspection::new(&mut self.table, self.clock.now(), parts, &self.shared)
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.clients.budget
    }

    /// When the engine needs a turn even if no message comes.
    pub(crate) fn next_wake(&self) -> Option<Time> {
        if self.paused {
            return None;
        }
        let is_batch_full = self.is_batch_full();
        let own = match self.turn.serving {
            _ if self.notifier.has_leavers() => Some(Time(0)),
            _ if self.relay.has_clients_to_bring_back() => Some(Time(0)),
            _ if self.runnable.has_work(is_batch_full) => Some(Time(0)),
            ServingState::Waiting { until, .. } => Some(until),
            ServingState::Serving if self.is_seeking_deadlocks() => Some(Time(0)),
            ServingState::Serving => self.table.next_wake(),
            ServingState::Following | ServingState::Unavailable { .. } => None,
        };
        let others = [
            self.blocked.next_timeout().filter(|_| !is_batch_full),
            self.relay.next_wake(self.turn.began),
            self.litter.next_wake(),
            self.commit.next_wake(&self.table),
            self.table.next_backup_wake(),
        ];
        others.into_iter().flatten().chain(own).min()
    }

    /// A clean stop: commits what has run, and sends its replies.
    pub(crate) fn close(&mut self) -> Result<(), Failure> {
        let closed = self.commit.close(&mut self.table, self.clock.now());
        closed.inspect_err(|_| self.abort_clients())?;
        self.outbox.release(self.commit.committed());
        self.end_links(LinkState::Closing);
        Ok(())
    }

    fn receive(&mut self, message: Message, now: Now) {
        match message {
            Message::Connect(id, peer, link) => {
                let (user, users) = (self.shared.greet(&peer), &self.shared.users);
                let session = Session::new(id, peer, "", user, users, &mut self.table, now.time());
                let account = link.account.clone();
                self.clients
                    .insert(Client::new(session, Outlet::Direct(link), account));
            }
            Message::Requests(id, requests) => {
                if let Some(client) = self.clients.get_mut(id) {
                    client.requests = Some(requests);
                    self.runnable.push(client);
                }
            }
            Message::Hangup(id) => self.hang_up(id, now),
            Message::Relayed(link, messages) => self.receive_relayed(&link, messages, now),
            Message::LinkLost(link) => self.lose_link(&link, now),
            Message::Disconnect(id) => self.close_client(id, now),
            Message::Inspect(inspect) => {
                let answer = inspect(self.inspection());
                self.outbox.add_answer(answer);
            }
            Message::Publish(channel, message) => {
                self.notifier.publish(
                    commands::Namespace::Plain,
                    channel.as_bytes(),
                    message.as_bytes(),
                    &mut self.clients,
                );
                self.notifier.broadcast.hand_over(&mut self.clients);
            }
            Message::Wake => {}
        }
    }

    /// Runs up to `most` of a client's requests, until one blocks or the turn is over. Returns the time.
    fn run_client(&mut self, id: ClientId, turn_began: Now, most: usize) -> Now {
        let mut now = self.clock.now();
        // It may have closed, or lost its link, since it became runnable.
        let Some(mut requests) = self
            .clients
            .get_mut(id)
            .and_then(|client| client.requests.take())
        else {
            return now;
        };
        let received_bytes = std::mem::take(&mut requests.uncounted_bytes);
        self.shared.monitoring.stats.count_input(received_bytes);
        let mut client = self.clients.take_running(id).expect("it was just found");
        let (started, mut ran, mut since_clock, mut has_more) = (now, 0, 0, false);
        while !client.session.blocked && !client.is_ending() && !requests.is_empty() {
            // The first always runs, or a returning waiter would go to the back of the line.
            let is_late = now.lease_micros - turn_began.lease_micros >= TURN_MICROS;
            if ran == most || (ran > 0 && (is_late || self.has_new_users())) {
                has_more = true;
                break;
            }
            if !self.admit_next(&mut client, &requests, now) {
                break;
            }
            let words = self.run_request(&mut client, &mut requests, now);
            (ran, since_clock) = (ran + 1, since_clock + 1);
            // These requests had all arrived when the clock was read, so no lease starts before
            // its client asked for it.
            let is_fast = client.session.ran_fast_command();
            let is_timed = self.shared.monitoring.is_timed(is_fast, words);
            if is_timed || since_clock == FAST_COMMANDS_PER_INSTANT {
                let before = std::mem::replace(&mut now, self.clock.now());
                let micros = now.lease_micros - before.lease_micros;
                if micros >= TURN_MICROS && words > 0 {
                    let mode = self.shared.settings.mode;
                    let command = commands::summarize(&requests.last_popped(), mode);
                    self.turn.timer.note(command, micros);
                }
                if is_timed && self.shared.monitoring.is_notable(micros) && words > 0 {
                    let words = requests.last_popped();
                    self.shared
                        .note_duration(&client.session, &words, now, micros);
                }
                since_clock = 0;
            }
        }
        client.requests = Some(requests);
        let micros = now.lease_micros - started.lease_micros;
        client.pace.note_run(micros >= TURN_MICROS);
        if has_more {
            self.runnable.push(&client);
        }
        self.clients.put_back(client);
        if self.has_new_users() {
            self.adopt_users(now);
        }
        self.clients.enforce_budget();
        self.close_doomed(now);
        now
    }

    /// Returns how many words the request had.
    fn run_request(&mut self, client: &mut Client, requests: &mut Requests, now: Now) -> usize {
        self.clients.send_deferred(client);
        if let Some(fault) = requests.fault.take() {
            client.answer(&fault.into_reply(), true);
            client.session.closing = true;
            return 0;
        }
        let mut words = Words::new();
        requests.pop_into(&mut words);
        let before = (self.table.batch().writes(), self.clients.touches);
        if let Some(relayed) = client.relayed() {
            self.table.expect_waiter(relayed.place);
        }
        let session = &mut client.session;
        let keys = self.table.view(session.db, now, session.origin);
        let mut parts = Parts {
            clients: &mut self.clients,
            notifier: &mut self.notifier,
            commit: &mut *self.commit,
            turn: &self.turn,
            via: client.outlet.via(),
        };
        let mut context = Context::new(keys, session, &mut parts, &self.shared);
        let outcome = commands::execute(&mut context, &words);
        self.table.expect_waiter(None);
        self.notifier.broadcast.hand_over(&mut self.clients);
        let is_repeatable = before == (self.table.batch().writes(), self.clients.touches);
        match outcome {
            Ok(Outcome::Reply(reply)) => client.answer(&reply, is_repeatable),
            Ok(Outcome::Block(block_on)) => {
                client.wait_bytes = match &block_on.wait {
                    Wait::Pop(keys, pop) => (keys.iter().map(|key| &**key))
                        .chain(pop.destination())
                        .map(|key| AWAITED_KEY_BYTES + 2 * key.len())
                        .sum(),
                    Wait::Change(name, _) => AWAITED_KEY_BYTES + 3 * name.len(),
                    // The table counts it against --max-memory.
                    Wait::Lease(_) => 0,
                    Wait::Deadlocks { .. } | Wait::WrongPassword => 0,
                };
                self.block(client, *block_on, now);
                client.session.closing = client.hung_up;
            }
            Err(error) => client.answer(&error.into_reply(), is_repeatable),
        }
        words.len()
    }
}
