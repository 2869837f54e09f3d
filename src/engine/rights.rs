//! Putting new users in force: what clients began under the old rights is held to the new ones.

use super::Engine;
use super::client::Push;
use super::clients::Clients;
use super::notifier::Notifier;
use crate::clock::Now;
use crate::commands::{ClientId, Session};
use crate::users::User;

/// What a client can no longer rely on once it has other rights, by a reload or by AUTH.
pub(super) struct Unsettled {
    watcher: Option<ClientId>,
    /// It may have cached a key whose next change it will not be told of.
    cache: Option<ClientId>,
}

impl Unsettled {
    pub(super) fn by_change(session: &Session, earlier: &User) -> Self {
        let tracking = session.tracking;
        let stale = tracking.filter(|_| earlier.key_rules() != session.user.key_rules());
        Self {
            watcher: (!session.may_keep_watches()).then_some(session.id),
            cache: stale.map(|tracking| tracking.redirect.unwrap_or(session.id)),
        }
    }

    pub(super) fn tell(self, notifier: &mut Notifier, clients: &mut Clients) {
        if let Some(id) = self.watcher {
            notifier.watches.broken.insert(id);
            clients.touch(id, |_| {});
        }
        clients.push(self.cache.as_slice(), &[Push::Invalidation(None)]);
    }
}

impl Engine {
    pub(super) fn has_new_users(&self) -> bool {
        matches!(self.users.has_changed(), Ok(true))
    }

    /// Call it between commands. No waiter is served until every client has been reviewed.
    #[cold]
    pub(super) fn adopt_users(&mut self, now: Now) {
        self.notifier.broadcast.hand_over(&mut self.clients);
        self.shared.users = self.users.borrow_and_update().clone();
        self.notifier.hides_names = self.shared.users.hides_names;
        let mut ids = Vec::from_iter(self.clients.iter().map(|client| client.session.id));
        // In one order every time, so that a simulation replays.
        ids.sort_unstable();
        let ousted = Vec::from_iter(ids.into_iter().filter(|id| !self.review(*id, now)));
        if !ousted.is_empty() {
            let count = ousted.len();
            tracing::warn!("closing {count} connections that have lost their user or a channel");
        }
        ousted.into_iter().for_each(|id| self.close_client(id, now));
    }

    /// Returns whether the client may stay.
    fn review(&mut self, id: ClientId, now: Now) -> bool {
        let (users, mode) = (&self.shared.users, self.shared.settings.mode);
        let session = &mut self.clients.get_mut(id).expect("it is open").session;
        if !session.authenticated {
            session.user = users.default_user().clone();
            return true;
        }
        let Some(user) = users.successor(&session.user.logged_in()) else {
            return false;
        };
        let earlier = std::mem::replace(&mut session.user, user.clone());
        // A subscription may be a lock, so it must not end in silence.
        if !session.may_keep_subscriptions(mode) {
            return false;
        }
        Unsettled::by_change(session, &earlier).tell(&mut self.notifier, &mut self.clients);
        self.review_wait(id, now);
        true
    }
}
