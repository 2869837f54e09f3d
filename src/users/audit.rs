//! Log lines that say who did what, at a bounded rate.

use std::time::Duration;

use crate::escape::escape;

/// Each kind of event has its own allowance, so a flood of one kind hides no other.
const LINES_PER_PERIOD: u32 = 20;
const PERIOD: Duration = Duration::from_secs(1);
const SHOWN_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Break,
    Flush,
    Kill,
    Members,
    Reload,
    RefusedLogin,
}

impl Event {
    const NAMES: [&str; 6] = [
        "break",
        "flush",
        "kill",
        "members",
        "reload",
        "refused-login",
    ];
}

/// For a refused login, the user is the one that was asked for.
pub(crate) struct Actor<'a> {
    pub user: &'a [u8],
    pub address: &'a str,
}

#[derive(Clone, Copy, Default)]
struct Allowance {
    ends: Duration,
    used: u32,
    skipped: u64,
}

#[derive(Default)]
pub(crate) struct Audit([Allowance; Event::NAMES.len()]);

impl Audit {
    /// `what` is our own words. `subject` and `reason` may be a client's.
    pub(crate) fn record(
        &mut self,
        now: Duration,
        event: Event,
        actor: Actor,
        what: &str,
        [subject, reason]: [Option<&[u8]>; 2],
    ) {
        let (allowance, event) = (&mut self.0[event as usize], Event::NAMES[event as usize]);
        if now >= allowance.ends {
            (allowance.ends, allowance.used) = (now + PERIOD, 0);
        }
        if allowance.used == LINES_PER_PERIOD {
            if allowance.skipped == 0 {
                tracing::warn!(event, "leaving out further such lines for up to a second");
            }
            allowance.skipped += 1;
            return;
        }
        allowance.used += 1;
        let shown = |text: &[u8]| escape(&text[..text.len().min(SHOWN_BYTES)]);
        tracing::warn!(
            event,
            user = shown(actor.user),
            address = actor.address,
            subject = subject.map(shown),
            reason = reason.map(shown),
            skipped = Some(std::mem::take(&mut allowance.skipped)).filter(|lines| *lines > 0),
            "{what}"
        );
    }
}
