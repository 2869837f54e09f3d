//! Whether a member has caught up. Under load it is always a little behind, so this goes by time.

use std::time::Duration;

use tokio::time::Instant;

use super::timing::Timing;

/// A member that lacks more entries than this is behind, however new they are.
const FAR_BEHIND: u64 = 1000;

#[derive(Clone, Copy)]
pub(crate) struct CatchUp {
    limit: Duration,
    /// A length of the committed log, and when it was seen.
    goal: Option<(u64, Instant)>,
    met_last_goal: bool,
}

impl CatchUp {
    pub(crate) fn new(timing: Timing) -> Self {
        Self {
            limit: timing.network_timeout(),
            goal: None,
            met_last_goal: false,
        }
    }

    /// Notes how many entries the group has committed, and how many the member has.
    pub(crate) fn observe(&mut self, committed: u64, own: u64, now: Instant) {
        if self.goal.is_none_or(|(goal, _)| own >= goal) {
            self.met_last_goal = self.is_in_time(now);
            self.goal = Some((committed, now));
        }
        if own >= committed {
            self.met_last_goal = true;
        } else if committed - own > FAR_BEHIND {
            self.met_last_goal = false;
        }
    }

    pub(crate) fn is_done(&self, now: Instant) -> bool {
        self.met_last_goal && self.is_in_time(now)
    }

    fn is_in_time(&self, now: Instant) -> bool {
        self.goal.is_some_and(|(_, seen)| now - seen < self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_has_caught_up_while_it_has_what_was_committed_a_moment_ago() {
        let (mut catch_up, began) = (CatchUp::new(Timing::DEFAULT), Instant::now());
        assert!(!catch_up.is_done(began));
        for (millis, committed, own, is_done) in [
            (0, 4256, 7, false),
            (2000, 4300, 4000, false),
            // This goal is too old to count.
            (2100, 4400, 4256, false),
            (2200, 4500, 4490, true),
            (2300, 4600, 4490, true),
            (3300, 4601, 4490, false),
            (3400, 4601, 4601, true),
            (3500, 9000, 4601, false),
            (3600, 9000, 9000, true),
            // It was frozen.
            (9000, 9005, 9000, false),
        ] {
            let now = began + Duration::from_millis(millis);
            catch_up.observe(committed, own, now);
            assert_eq!(catch_up.is_done(now), is_done, "at {millis}");
        }
    }
}
