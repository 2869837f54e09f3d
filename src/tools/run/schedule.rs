//! The holder's own clock, and what is due when.

use std::future::poll_fn;
use std::ops::Add;
use std::task::{Poll, ready};
use std::time::Duration;

use crate::clock::unslewed;

/// Timers are slewed, and stand still during a suspend, so no sleep is longer than this.
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// A reading of a clock that all processes of this machine share.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(pub(super) Duration);

impl Moment {
    /// No slewing can slow it down. The server's clock runs on while this machine is suspended, so
    /// this one does too.
    pub(super) fn now() -> Self {
        Self(unslewed() + time_suspended())
    }

    pub(super) fn left(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }

    pub(super) fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    /// How long to sleep before looking at the clock again.
    pub(super) fn nap(self) -> Duration {
        self.left().min(LONGEST_NAP)
    }

    /// Reads the clock at every poll, so after a pause it is ready before its timer has fired.
    pub(super) async fn arrive(self) {
        let mut naps = tokio::time::interval(LONGEST_NAP);
        poll_fn(|context| {
            while !self.has_passed() {
                naps.reset_after(self.nap());
                ready!(naps.poll_tick(context));
            }
            Poll::Ready(())
        })
        .await;
    }
}

/// These two clocks are slewed alike, and only one counts suspend. In this order, a pause between
/// the readings counts as the time that it took.
#[cfg(target_os = "linux")]
fn time_suspended() -> Duration {
    use nix::time::ClockId;
    let read = |clock: ClockId| Duration::from(clock.now().expect("the clock can be read"));
    let awake = read(ClockId::CLOCK_MONOTONIC);
    read(ClockId::CLOCK_BOOTTIME).saturating_sub(awake)
}

#[cfg(not(target_os = "linux"))]
fn time_suspended() -> Duration {
    Duration::ZERO
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}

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
