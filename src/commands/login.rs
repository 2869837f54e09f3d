//! Giving a connection its user.

use std::sync::Arc;
use std::time::Duration;

use super::error::fixed;
use super::{CommandError, Context, Peer, Shared, client, refusals};
use crate::users::{Actor, Event, UNCERTIFIED, User};

pub(crate) const WRONG_PASSWORD: CommandError =
    fixed("WRONGPASS invalid username-password pair or user is disabled.");

pub(super) fn log_in(ctx: &mut Context, name: &[u8], attempt: &[u8]) -> Result<(), CommandError> {
    let (shared, address) = (ctx.shared, ctx.session.peer.address.clone());
    let (mut throttle, now) = (shared.throttle.borrow_mut(), shared.clock.monotonic());
    // A transaction cannot be made to wait, so it would be a way to guess at full speed.
    let verdict = match ctx.nested && throttle.is_slowing(&address, name, now) {
        true => Err("too many wrong passwords to try one in a transaction"),
        false => shared.users.log_in(name, attempt),
    };
    match verdict {
        Ok(user) => {
            become_user(ctx, Some(user));
            Ok(())
        }
        Err(why) => {
            let delay = throttle.fail(&address, name, now);
            ctx.delay = if ctx.nested { Duration::ZERO } else { delay };
            let context = if ctx.nested { "multi" } else { "toplevel" };
            refusals::note(ctx, "auth", context, b"AUTH", name);
            shared.audit_refused_login(shared.users.loggable(name), &address, why);
            Err(WRONG_PASSWORD)
        }
    }
}

/// With `None` the connection is not logged in.
pub(super) fn become_user(ctx: &mut Context, user: Option<&Arc<User>>) {
    ctx.session.authenticated = user.is_some();
    let user = user.unwrap_or(ctx.shared.users.default_user());
    if !Arc::ptr_eq(user, &ctx.session.user) {
        let earlier = std::mem::replace(&mut ctx.session.user, user.clone());
        ctx.host.change_user(ctx.session, &earlier);
        // A subscription may be a lock, so it must not end in silence.
        ctx.session.closing |= !ctx.session.may_keep_subscriptions(ctx.shared.settings.mode);
        client::renew_origin(ctx);
    }
}

impl Shared {
    /// Counts a new connection, and gives the user that it has before any AUTH.
    pub(crate) fn greet(&self, peer: &Peer) -> Option<&Arc<User>> {
        self.monitoring.stats.count_connection();
        let user = self.users.on_arrival(peer.certified.as_deref());
        if let (None, Some(name)) = (user, &peer.certified) {
            self.audit_refused_login(name.as_bytes(), &peer.address, UNCERTIFIED);
        }
        user
    }

    fn audit_refused_login(&self, user: &[u8], address: &str, why: &str) {
        self.audit.borrow_mut().record(
            self.clock.monotonic(),
            Event::RefusedLogin,
            Actor { user, address },
            "refused a login",
            [None, Some(why.as_bytes())],
        );
    }
}
