//! The holder's own clock.

use std::future::poll_fn;
use std::ops::Add;
use std::task::{Poll, ready};
use std::time::Duration;

use nix::time::ClockId;

/// Timers are slewed, and stand still during a suspend, so no sleep is longer than this.
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// A reading of a clock that all processes of this machine share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Duration);

impl Moment {
    /// On Linux no slewing can slow it down. The server's clock runs on while this machine is
    /// suspended, so this one does too.
    pub fn now() -> Self {
        let now = Self(since_boot());
        #[cfg(test)]
        let now = now + FEIGNED_SUSPEND.get();
        now
    }

    /// The time until this moment, or zero.
    pub fn left(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }

    /// Whether no time is left.
    pub fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    /// How long to sleep before looking at the clock again.
    pub fn nap(self) -> Duration {
        self.left().min(LONGEST_NAP)
    }

    /// Reads the clock at every poll, so after a pause it is ready before its timer has fired.
    pub async fn arrive(self) {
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

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time))
    }
}

/// The raw clock, and the time suspended. The last two clocks are slewed alike, and only one counts
/// suspend. In this order, a pause between the readings counts as the time that it took.
#[cfg(target_os = "linux")]
fn since_boot() -> Duration {
    let unslewed = read(ClockId::CLOCK_MONOTONIC_RAW);
    let awake = read(ClockId::CLOCK_MONOTONIC);
    unslewed + read(ClockId::CLOCK_BOOTTIME).saturating_sub(awake)
}

#[cfg(not(target_os = "linux"))]
fn since_boot() -> Duration {
    read(ClockId::CLOCK_MONOTONIC)
}

fn read(clock: ClockId) -> Duration {
    clock.now().expect("the clock can be read").into()
}

#[cfg(test)]
thread_local!(static FEIGNED_SUSPEND: std::cell::Cell<Duration> = Default::default());

#[cfg(test)]
impl Moment {
    /// Moves this thread's clock and leaves tokio's timers behind, as a suspend does.
    pub(crate) fn feign_suspend(time: Duration) {
        FEIGNED_SUSPEND.set(FEIGNED_SUSPEND.get() + time);
    }
}
