//! Holding a request back while waiters that came before it have yet to be served.

use super::Engine;
use super::client::Client;
use crate::clock::Now;
use crate::commands::{Session, may_overtake, needs_every_client};
use crate::resp::Requests;

impl Engine {
    pub(super) fn may_owe_waiters(&self) -> bool {
        self.blocked.is_behind || self.relay.inheritance.is_some()
    }

    /// Serves the waiters, and returns whether the client's next request may run now.
    pub(super) fn admit_next(
        &mut self,
        client: &mut Client,
        requests: &Requests,
        now: Now,
    ) -> bool {
        self.serve_waiters(now);
        // Waiters that return to their places must do so in order.
        if !self.may_owe_waiters() || client.relayed().is_some_and(|it| it.place.is_some()) {
            return true;
        }
        let session = &client.session;
        let may_run = requests.peek().is_none_or(|words| {
            !self.may_get_ahead(&words, session, now) && !self.is_too_early(&words, session)
        });
        if !may_run && client.hung_up && self.relay.inheritance.is_some() {
            // It has given up during a change of leader, and so has retried elsewhere.
            client.session.closing = true;
        } else if !may_run {
            self.blocked.held_back.push(session.id);
        }
        may_run
    }

    fn may_get_ahead(&self, words: &[&[u8]], session: &Session, now: Now) -> bool {
        let (db, inheritance) = (session.db, self.relay.inheritance.as_ref());
        let is_awaited = |word: &[u8]| {
            (self.blocked.is_behind && self.table.may_be_handed_over(db, word, now))
                || self.notifier.list_waiters.is_ready(db, word)
                || inheritance.is_some_and(|it| it.may_owe(db, word, &self.table, now))
        };
        !may_overtake(words, session, &self.shared, is_awaited)
    }

    /// Whether it would miss a client that has yet to come back from the last leader.
    fn is_too_early(&self, words: &[&[u8]], session: &Session) -> bool {
        self.relay.inheritance.as_ref().is_some_and(|inheritance| {
            let has_waiter = |word: &[u8]| inheritance.has_waiter(session.db, word);
            needs_every_client(words, session, &self.shared, has_waiter)
        })
    }
}
