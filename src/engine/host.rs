//! The engine's parts, lent to one command or one inspection.

use std::ops::Range;
use std::time::Instant;

use super::clients::Clients;
use super::commit::Commit;
use super::notifier::Notifier;
use super::rights::Unsettled;
use super::slow::TurnTimer;
use crate::clock::Time;
use crate::commands::{
    ClientId, CommandError, GroupRequest, Host, KeyspaceEvents, Namespace, Session, Sighting,
    Topic, Tracking,
};
use crate::resp::Reply;
use crate::status::{ServingState, Status};
use crate::table::{Db, Table, View};
use crate::users::User;

/// What holds for the whole of a turn.
pub(super) struct Turn {
    pub serving: ServingState,
    pub began: Time,
    pub server_started: Instant,
    pub timer: TurnTimer,
    pub has_users_file: bool,
}

pub(super) struct Parts<'a> {
    pub clients: &'a mut Clients,
    pub notifier: &'a mut Notifier,
    pub commit: &'a mut dyn Commit,
    pub turn: &'a Turn,
    /// The member that the running client dialled, if that may be another one.
    pub via: Option<&'a str>,
}

impl Turn {
    pub(super) fn begin(&mut self, serving: ServingState, now: Time) {
        self.began = now;
        if std::mem::replace(&mut self.serving, serving) != serving {
            match serving.wait(now) {
                Some((reason, seconds)) => {
                    tracing::warn!("waiting {seconds} s before serving, because {reason}");
                }
                None if serving == ServingState::Serving => tracing::info!("now serving"),
                None => {}
            }
        }
    }
}

impl Host for Parts<'_> {
    fn serving(&self) -> ServingState {
        self.turn.serving
    }

    fn observe(&mut self, table: &mut Table) {
        self.notifier.gather(table, self.clients);
    }

    fn flushing(&mut self, keys: &mut View, databases: Range<Db>) {
        self.notifier.flushing(keys, databases, self.clients);
    }

    fn join(&mut self, client: ClientId, topic: &Topic) -> Result<(), CommandError> {
        self.notifier.broadcast.hand_over(self.clients);
        self.notifier.join(client, topic)
    }

    fn leave(&mut self, client: ClientId, topic: &Topic) {
        self.notifier.broadcast.hand_over(self.clients);
        self.notifier.leave(client, topic);
    }

    fn take_broken_watch(&mut self, client: ClientId) -> bool {
        self.notifier.watches.broken.remove(&client)
    }

    fn set_tracking(&mut self, client: ClientId, tracking: Option<Tracking>) {
        self.notifier.trackers.set(client, tracking);
    }

    fn track(&mut self, client: ClientId, key: &[u8]) {
        self.notifier.track(client, key, self.clients);
    }

    fn publish(&mut self, space: Namespace, channel: &[u8], message: &[u8]) -> usize {
        self.notifier.publish(space, channel, message, self.clients)
    }

    fn subscriber_count(&self, space: Namespace, channel: &[u8]) -> usize {
        self.notifier.subscriptions.subscriber_count(space, channel)
    }

    fn channels(&self, space: Namespace) -> Box<dyn ExactSizeIterator<Item = &[u8]> + '_> {
        Box::new(self.notifier.subscriptions.channels(space))
    }

    fn pattern_count(&self) -> usize {
        self.notifier.subscriptions.pattern_count()
    }

    fn show_monitors(&mut self, sighting: Sighting) {
        self.notifier.show_monitors(sighting, self.clients);
    }

    fn keyspace_events(&self) -> KeyspaceEvents {
        self.notifier.keyspace_events
    }

    fn set_keyspace_events(&mut self, events: KeyspaceEvents) {
        (self.notifier.keyspace_events, self.notifier.has_new_events) = (events, true);
    }

    fn other_sessions(&self) -> Vec<&Session> {
        let sessions = self.clients.iter().map(|client| &client.session);
        sessions.filter(|session| !session.closing).collect()
    }

    fn user_of(&self, client: ClientId) -> Option<&User> {
        let session = &self.clients.get(client)?.session;
        (!session.closing).then_some(&session.user)
    }

    fn change_user(&mut self, session: &Session, earlier: &User) {
        self.notifier.broadcast.hand_over(self.clients);
        self.clients.running_user = Some(session.user.clone());
        Unsettled::by_change(session, earlier).tell(self.notifier, self.clients);
    }

    fn kill(&mut self, client: ClientId) {
        self.clients
            .touch(client, |client| client.session.closing = true);
    }

    fn status(&self) -> Status {
        let mut commit = self.commit.status();
        if let Some((group, member)) = commit.group.as_mut().zip(self.via) {
            group.see_from(member);
        }
        let blocked = self.clients.iter().filter(|client| client.session.blocked);
        Status {
            serving: self.turn.serving,
            now: self.turn.began,
            uptime: self.turn.server_started.elapsed(),
            clients: self.clients.len(),
            blocked_clients: blocked.count(),
            client_memory: self.clients.budget.used(),
            max_client_memory: self.clients.budget.limit(),
            evicted_clients: self.clients.budget.closed(),
            longest_turn: self.turn.timer.longest_recent(),
            has_users_file: self.turn.has_users_file,
            commit,
        }
    }

    fn group(&mut self, request: GroupRequest) -> Reply {
        self.commit.group(request)
    }

    fn request_snapshot(&mut self) -> bool {
        self.commit.request_snapshot()
    }
}
