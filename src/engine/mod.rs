//! The one task that owns the table.
//!
//! It works in turns. A turn runs the requests that have arrived, then the timer, then hands the
//! effects to the commit as one batch. Replies and pushes leave only when that batch is committed.

mod blocking;
mod client;
mod clients;
mod commit;
mod driver;
mod handle;
mod host;
mod link;
mod notifier;
mod outbox;
mod relay;
mod subscriptions;
mod tracking;

use std::collections::VecDeque;

pub(crate) use commit::{Commit, Failure, RoleChange, Ticket};
pub(crate) use driver::drive;
pub(crate) use handle::{Handle, Inbox, Inspection, Message, channel};
pub(crate) use link::{Link, LinkState, Mailbox};
pub(crate) use relay::{Downlink, Downstream, Parcel, Upstream};

pub(crate) use crate::commands::{GroupChange, GroupRequest, Peer};

use crate::clock::{LeaseClock, Now, Time};
use crate::commands::{self, ClientId, Context, Outcome, Session, Settings, Shared};
use crate::resp::Requests;
use crate::status::ServingState;
use crate::table::{Departure, Table};
use blocking::Blocked;
use client::{Client, Outlet};
use clients::Clients;
use host::{Parts, Turn};
use notifier::Notifier;
use outbox::Outbox;
use relay::Relay;

/// After this long a turn ends between two commands, so that one pipeline cannot hold up the rest.
const TURN_MICROS: u64 = 5000;
/// How many fast commands of one pipeline may share a reading of the clock.
const FAST_COMMANDS_PER_INSTANT: usize = 16;
/// Keys that the timer frees in one turn, besides one for each that the turn added.
const EXPIRIES_PER_TURN: usize = 128;

pub(crate) struct Engine {
    table: Table,
    clock: LeaseClock,
    shared: Shared,
    commit: Box<dyn Commit>,
    turn: Turn,
    clients: Clients,
    notifier: Notifier,
    blocked: Blocked,
    /// Clients with requests to run, in the order of their turns.
    runnable: VecDeque<ClientId>,
    relay: Relay,
    outbox: Outbox,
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
        Self {
            table,
            commit,
            turn: Turn {
                serving: ServingState::Serving,
                began: clock.now().time(),
                server_started: std::time::Instant::now(),
            },
            clients: Clients::default(),
            notifier: Notifier::new(settings.keyspace_events),
            shared: Shared::new(settings, clock.source().clone()),
            clock,
            blocked: Blocked::default(),
            runnable: VecDeque::new(),
            relay: Relay::default(),
            outbox: Outbox::default(),
            paused: false,
        }
    }

    /// After a failure nothing more leaves, and the engine must not be given another turn.
    pub(crate) fn turn(&mut self, messages: impl Iterator<Item = Message>) -> Result<(), Failure> {
        self.try_turn(messages)
            .inspect_err(|_| self.abort_clients())
    }

    fn try_turn(&mut self, messages: impl Iterator<Item = Message>) -> Result<(), Failure> {
        let role_change = self.commit.role_change();
        self.paused = role_change == RoleChange::Pending;
        if role_change == RoleChange::Now {
            self.dismiss_clients();
        }
        let serving = self.commit.begin_turn(&mut self.table, &mut self.clock)?;
        self.clock.follow_wall();
        let began = self.clock.now();
        self.turn.begin(serving, began.time());
        self.outbox.release(self.commit.committed());
        if role_change == RoleChange::Now && serving.is_in_charge() {
            self.inherit_connections(began);
        }

        let grants_before = self.table.activity().grants;
        // Closed connections are seen to first, so that none is granted a lease in this turn.
        messages.for_each(|message| self.receive(message, began));
        if !self.paused {
            self.review_gateways(began);
        }
        let may_run = !self.paused && !self.relay.is_gathering();
        let mut now = began;
        while may_run && now.lease_micros - began.lease_micros < TURN_MICROS {
            now = if let Some(id) = self.relay.next_returning() {
                self.run_client(id, began, 1)
            } else if let Some(id) = self.runnable.pop_front() {
                self.run_client(id, began, usize::MAX)
            } else {
                break;
            };
        }

        // The timer runs last, so that whatever a command saw as ended is behind the batch's stamp.
        let now = self.clock.now();
        if serving == ServingState::Serving && may_run {
            self.serve_waiters(now);
            let added = (self.table.activity().grants - grants_before) as usize;
            self.table.expire(now, EXPIRIES_PER_TURN + added);
            self.table.forget_places(now);
            self.serve_waiters(now);
        }
        self.close_doomed(now);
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
        Ok(())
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

    /// When the engine needs a turn even if no message comes.
    pub(crate) fn next_wake(&self) -> Option<Time> {
        if self.paused {
            return None;
        }
        let own = match self.turn.serving {
            _ if self.relay.is_gathering() => None,
            _ if !self.runnable.is_empty() || self.relay.has_returning() => Some(Time(0)),
            ServingState::Waiting { until, .. } => Some(until),
            ServingState::Serving => self.table.next_wake(),
            ServingState::Following | ServingState::Unavailable { .. } => None,
        };
        let others = [
            self.blocked
                .next_timeout()
                .filter(|_| !self.relay.is_gathering()),
            self.relay.next_wake(self.turn.began),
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

    /// Forgets every client, since the table is about to change hands. A direct one is closed after
    /// its committed replies. A relayed one goes on with the next leader.
    fn dismiss_clients(&mut self) {
        self.outbox.release(self.commit.committed());
        self.outbox.discard(LinkState::Closing);
        self.end_links(LinkState::Closing);
        for client in std::mem::take(&mut self.clients).iter() {
            self.table.release_origin(client.session.origin);
        }
        self.table.forget_clients();
        self.notifier = Notifier::new(self.shared.settings.keyspace_events);
        (self.blocked, self.runnable) = Default::default();
    }

    fn abort_clients(&mut self) {
        self.outbox.discard(LinkState::Aborted);
        self.end_links(LinkState::Aborted);
    }

    fn end_links(&mut self, state: LinkState) {
        let mut direct =
            Vec::from_iter(self.clients.iter().filter(|client| client.link().is_some()));
        // In one order every time, so that a simulation replays.
        direct.sort_unstable_by_key(|client| client.session.id);
        direct
            .into_iter()
            .filter_map(Client::link)
            .for_each(|link| link.end(state));
        self.relay.dismiss();
    }

    fn receive(&mut self, message: Message, now: Now) {
        match message {
            Message::Connect(id, peer, link) => {
                let authenticated = self.shared.settings.password.is_none();
                let session =
                    Session::new(id, peer, "", authenticated, &mut self.table, now.time());
                self.clients
                    .insert(Client::new(session, Outlet::Direct(link)));
            }
            Message::Requests(id, requests) => {
                if let Some(client) = self.clients.get_mut(id) {
                    client.requests = Some(requests);
                    self.runnable.push_back(id);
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
                self.notifier
                    .publish(channel.as_bytes(), message.as_bytes(), &mut self.clients);
            }
            Message::Wake => {}
        }
    }

    fn hang_up(&mut self, id: ClientId, now: Now) {
        match self.clients.get_mut(id) {
            Some(client) if !client.session.blocked => client.hung_up = true,
            _ => self.close_client(id, now),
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
        let mut client = self.clients.take_running(id).expect("it was just found");
        let (mut ran, mut since_clock) = (0, 0);
        while !client.session.blocked && !client.is_ending() && !requests.is_empty() {
            // The first always runs, or a returning waiter would go to the back of the line.
            let is_late = now.lease_micros - turn_began.lease_micros >= TURN_MICROS;
            if ran == most || (ran > 0 && is_late) {
                self.runnable.push_back(id);
                break;
            }
            self.serve_waiters(now);
            self.run_request(&mut client, &mut requests, now);
            (ran, since_clock) = (ran + 1, since_clock + 1);
            // These requests had all arrived when the clock was read, so no lease starts before
            // its client asked for it.
            if !client.session.ran_fast_command() || since_clock == FAST_COMMANDS_PER_INSTANT {
                (now, since_clock) = (self.clock.now(), 0);
            }
        }
        client.requests = Some(requests);
        self.clients.put_back(client);
        self.close_doomed(now);
        now
    }

    fn run_request(&mut self, client: &mut Client, requests: &mut Requests, now: Now) {
        self.clients.send_deferred(client);
        if let Some(fault) = requests.fault.take() {
            client.answer(&fault.into_reply(), true);
            client.session.closing = true;
            return;
        }
        let words = requests.pop().expect("there is a request");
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
        let is_repeatable = before == (self.table.batch().writes(), self.clients.touches);
        match outcome {
            Ok(Outcome::Reply(reply)) => client.answer(&reply, is_repeatable),
            Ok(Outcome::Block(block_on)) => {
                self.block(client, *block_on, now);
                client.session.closing = client.hung_up;
            }
            Err(error) => client.answer(&error.into_reply(), is_repeatable),
        }
    }

    /// Closes the clients that quit, were killed, or fell too far behind.
    fn close_doomed(&mut self, now: Now) {
        while let doomed = self.clients.take_doomed()
            && !doomed.is_empty()
        {
            doomed.into_iter().for_each(|id| self.close_client(id, now));
            self.serve_waiters(now);
        }
    }

    /// Sends it the last of its output.
    fn close_client(&mut self, id: ClientId, now: Now) {
        if let Some(mut client) = self.remove_client(id, now) {
            if client.overflowed {
                tracing::warn!("closing client {id}, which does not read what it is sent");
            }
            client.session.closing = true;
            match relay::record(&mut client, false, &mut self.table, &mut self.outbox) {
                true => self.keep_counting(id),
                false => self.outbox.add(&mut client),
            }
        }
    }

    /// Its leases stay: pools close connections for their own reasons.
    fn remove_client(&mut self, id: ClientId, now: Now) -> Option<Box<Client>> {
        self.unblock(id, Departure::Disconnected, now);
        let client = self.clients.remove(id)?;
        self.notifier.forget(&client.session);
        self.table.end_backup_of(id);
        self.table.release_origin(client.session.origin);
        Some(client)
    }
}
