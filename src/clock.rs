//! Clocks. Leases run on monotonic time; the wall clock only translates Unix times.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::time::ClockId;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// Where a server reads the time.
pub(crate) trait Clock: Send + Sync {
    /// Time since some fixed moment. It never goes back, and nothing adjusts its rate.
    fn monotonic(&self) -> Duration;

    /// Time since the Unix epoch. It may step either way.
    fn wall(&self) -> Duration;

    /// Changes whenever the clock is moved by hand, which a real timer cannot foresee.
    fn moves(&self) -> Option<watch::Receiver<()>> {
        None
    }
}

/// The machine's oscillator. It is off by some parts in a million, where NTP may slew
/// `CLOCK_MONOTONIC`, and so `Instant`, by a tenth. It stands still during a suspend.
pub(crate) fn unslewed() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC_RAW;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;
    CLOCK.now().expect("the clock can be read").into()
}

/// What to set a timer to, for something that is due in `left`. Timers are slewed, so a long one
/// is set short by more than any slew, and must be set again when it fires.
pub(crate) fn timer_for(left: Duration) -> Duration {
    /// Below this, a slew costs less than waking twice would.
    const SHORT: Duration = Duration::from_millis(50);
    left - left.saturating_sub(SHORT) / 8
}

/// Counts from when it was made.
pub(crate) struct SystemClock(Duration);

impl SystemClock {
    pub(crate) fn new() -> Self {
        Self(unslewed())
    }
}

impl Clock for SystemClock {
    fn monotonic(&self) -> Duration {
        unslewed().saturating_sub(self.0)
    }

    fn wall(&self) -> Duration {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
        since_epoch.unwrap_or_default()
    }
}

/// A clock that stands still until a test moves it. Clones share one time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Hands>);

#[derive(Debug)]
struct Hands {
    monotonic_micros: AtomicU64,
    wall_micros: AtomicU64,
    moved: watch::Sender<()>,
}

impl ManualClock {
    /// A clock whose wall time starts at 2030-01-01 00:00:00 UTC.
    pub fn new() -> Self {
        Self(Arc::new(Hands {
            monotonic_micros: AtomicU64::new(0),
            wall_micros: AtomicU64::new(1_893_456_000_000_000),
            moved: watch::Sender::new(()),
        }))
    }

    /// Lets time pass.
    pub fn advance(&self, by: Duration) {
        let micros = by.as_micros() as u64;
        self.0.wall_micros.fetch_add(micros, Ordering::SeqCst);
        self.0.monotonic_micros.fetch_add(micros, Ordering::SeqCst);
        self.0.moved.send_replace(());
    }

    /// Steps the wall clock alone, as NTP or an operator might.
    pub fn set_wall(&self, since_epoch: Duration) {
        let micros = since_epoch.as_micros() as u64;
        self.0.wall_micros.store(micros, Ordering::SeqCst);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn monotonic(&self) -> Duration {
        Duration::from_micros(self.0.monotonic_micros.load(Ordering::SeqCst))
    }

    fn wall(&self) -> Duration {
        Duration::from_micros(self.0.wall_micros.load(Ordering::SeqCst))
    }

    fn moves(&self) -> Option<watch::Receiver<()>> {
        Some(self.0.moved.subscribe())
    }
}

/// A point on the lease clock, in milliseconds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Time(pub u64);

impl Time {
    /// The deadline of a key with no TTL.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn plus(self, millis: u64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    pub(crate) fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// The one instant at which a command, script or transaction runs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    pub lease_micros: u64,
    /// Unix time minus lease time.
    pub wall_offset_micros: i64,
}

impl Now {
    /// Rounded down, so that comparing with a deadline never ends a lease early.
    pub(crate) fn time(self) -> Time {
        Time(self.lease_micros / 1000)
    }

    /// The deadline `millis` from now. Rounded up, for the same reason.
    pub(crate) fn after(self, millis: u64) -> Time {
        Time(self.lease_micros.div_ceil(1000)).plus(millis)
    }

    /// Whole milliseconds that are sure to pass before `deadline`.
    pub(crate) fn left(self, deadline: Time) -> u64 {
        deadline.since(self.after(0))
    }

    pub(crate) fn unix_micros(self) -> i64 {
        self.lease_micros as i64 + self.wall_offset_micros
    }

    pub(crate) fn unix_millis(self) -> i64 {
        self.unix_micros() / 1000
    }

    /// The deadline that falls at a Unix time, or `None` if that time has come.
    pub(crate) fn at_unix(self, millis: i64) -> Option<Time> {
        let offset = self.wall_offset_micros.div_euclid(1000);
        (millis > self.unix_millis()).then(|| Time(millis.abs_diff(offset)))
    }

    /// The Unix time, in milliseconds, at which a deadline falls.
    pub(crate) fn unix_of(self, deadline: Time) -> i64 {
        let offset = self.wall_offset_micros.div_euclid(1000);
        offset.saturating_add_unsigned(deadline.0)
    }
}

/// The clock that deadlines live on. It advances with the monotonic clock, from where it was set.
pub(crate) struct LeaseClock {
    source: Arc<dyn Clock>,
    /// Lease time minus monotonic time.
    lease_offset_micros: i64,
    wall_offset_micros: i64,
}

impl LeaseClock {
    /// A lease clock that reads zero now.
    pub(crate) fn new(source: Arc<dyn Clock>) -> Self {
        let mut clock = Self {
            source,
            lease_offset_micros: 0,
            wall_offset_micros: 0,
        };
        clock.resume_at(Time(0));
        clock
    }

    pub(crate) fn source(&self) -> &Arc<dyn Clock> {
        &self.source
    }

    /// Makes the clock read `stamp` now, after a restart or an election.
    pub(crate) fn resume_at(&mut self, stamp: Time) {
        let monotonic = self.source.monotonic().as_micros() as i64;
        self.lease_offset_micros = (stamp.0 * 1000) as i64 - monotonic;
        self.follow_wall();
    }

    /// Takes up any step or drift of the wall clock. No deadline moves.
    pub(crate) fn follow_wall(&mut self) {
        // The two clocks cannot be read at once. Ignoring that jitter keeps PEXPIRETIME steady.
        // Ignoring more would let drift build up, and TIME would go back when it is taken up.
        const JITTER_MICROS: u64 = 2;
        let wall = self.source.wall().as_micros() as i64;
        let offset = wall - self.now().lease_micros as i64;
        if offset.abs_diff(self.wall_offset_micros) > JITTER_MICROS {
            self.wall_offset_micros = offset;
        }
    }

    pub(crate) fn now(&self) -> Now {
        let monotonic = self.source.monotonic().as_micros() as i64;
        Now {
            lease_micros: (monotonic + self.lease_offset_micros) as u64,
            wall_offset_micros: self.wall_offset_micros,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_that_is_slewed_by_a_tenth_wakes_on_time_in_a_few_tries() {
        for rate in [0.9, 1.0, 1.1] {
            for due in [10, 50, 51, 200, 30_000, 3_600_000].map(Duration::from_millis) {
                let (mut now, mut tries) = (Duration::ZERO, 0);
                while now < due {
                    // Timers count whole milliseconds.
                    let millis = timer_for(due - now).as_micros().div_ceil(1000);
                    now += Duration::from_millis(millis as u64).div_f64(rate);
                    tries += 1;
                }
                let late = now - due;
                assert!(
                    late.as_millis() <= 7 && tries <= 12,
                    "{due:?}: {late:?}, {tries}"
                );
            }
        }
    }

    #[test]
    fn the_unix_time_follows_a_slower_wall_clock_and_never_goes_back() {
        let source = ManualClock::new();
        let mut clock = LeaseClock::new(Arc::new(source.clone()));
        let mut last = clock.now().unix_micros();
        for _ in 0..1000 {
            source.advance(Duration::from_micros(12));
            source.set_wall(source.wall() - Duration::from_micros(1));
            clock.follow_wall();
            let told = clock.now().unix_micros();
            assert!(told > last && told.abs_diff(source.wall().as_micros() as i64) <= 2);
            last = told;
        }
        assert_eq!(clock.now().time(), Time(12));
    }
}
