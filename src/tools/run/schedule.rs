//! What is due when, by the holder's own clock.

use std::time::Duration;

use leasehold_client::raw::Moment;

/// Counted from when the last successful renewal was *sent*: the server started its TTL no earlier.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) renew: Moment,
    /// With no renewal by now, the command is asked to stop.
    pub(super) terminate: Moment,
    /// The last tenth of the TTL is left for clock drift, scheduling and dying.
    pub(super) kill: Moment,
    /// The time between asking the command to stop and killing it.
    pub(super) grace: Duration,
}

impl Schedule {
    pub(super) fn new(sent: Moment, ttl: Duration) -> Self {
        let tenth = ttl / 10;
        Self {
            renew: sent + 2 * tenth,
            terminate: sent + 7 * tenth,
            kill: sent + 9 * tenth,
            grace: 2 * tenth,
        }
    }

    /// The time between `renew` and `terminate`.
    pub(super) fn renewal_window(ttl: Duration) -> Duration {
        ttl / 2
    }
}
