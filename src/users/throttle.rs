//! How long the refusal of a wrong password is held back. A right one never waits.

use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;

/// Refusals that come at once, for slips of the hand.
const FREE: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(50);
/// Within the timeout of the tools, which try the old and the new password in turn.
const LONGEST_DELAY: Duration = Duration::from_secs(1);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// Counts by host and user, so that a new connection starts where the last one stopped.
pub(crate) struct Throttle {
    /// How many times each has failed, and when last.
    failures: LruCache<u64, (u32, Duration)>,
    hasher: ahash::RandomState,
}

impl Default for Throttle {
    fn default() -> Self {
        let mut failures = LruCache::unbounded();
        failures.resize(REMEMBERED);
        Self {
            failures,
            hasher: ahash::RandomState::new(),
        }
    }
}

impl Throttle {
    /// Counts a failure, and returns how long its refusal waits. `now` is on a monotonic clock.
    pub(crate) fn fail(&mut self, address: &str, user: &[u8], now: Duration) -> Duration {
        let key = self.key(address, user);
        let earlier = self.count(key, now);
        self.failures.put(key, (earlier.saturating_add(1), now));
        earlier.checked_sub(FREE).map_or(Duration::ZERO, |excess| {
            (FIRST_DELAY * (1 << excess.min(16))).min(LONGEST_DELAY)
        })
    }

    /// Whether the next failure would wait.
    pub(crate) fn is_slowing(&self, address: &str, user: &[u8], now: Duration) -> bool {
        self.count(self.key(address, user), now) >= FREE
    }

    fn key(&self, address: &str, user: &[u8]) -> u64 {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        self.hasher.hash_one((host, user))
    }

    fn count(&self, key: u64, now: Duration) -> u32 {
        let recent = self.failures.peek(&key);
        let recent = recent.filter(|(_, last)| now < *last + FORGOTTEN_AFTER);
        recent.map_or(0, |(count, _)| *count)
    }
}
