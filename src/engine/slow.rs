//! How long turns take: the longest of late, and a log line for a slow one.

use std::time::Duration;

const SLOW_TURN: Duration = Duration::from_millis(50);
/// A turn is recent in the period in which it ran, and in the next.
const PERIOD: Duration = Duration::from_secs(60);
const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// Times are on the monotonic clock.
#[derive(Default)]
pub(super) struct TurnTimer {
    began: Duration,
    period_ends: Duration,
    longest: Duration,
    longest_before: Duration,
    /// This turn's slowest command, if any took long enough to be noted, and its microseconds.
    slowest: Option<(String, u64)>,
    silent_until: Duration,
}

impl TurnTimer {
    pub(super) fn begin(&mut self, now: Duration) {
        self.began = now;
        if now >= self.period_ends {
            let is_next = now < self.period_ends + PERIOD;
            let ended = std::mem::take(&mut self.longest);
            self.longest_before = if is_next { ended } else { Duration::ZERO };
            self.period_ends = PERIOD + if is_next { self.period_ends } else { now };
        }
    }

    #[cold]
    pub(super) fn note(&mut self, command: String, micros: u64) {
        if self.slowest.as_ref().is_none_or(|(_, most)| micros > *most) {
            self.slowest = Some((command, micros));
        }
    }

    /// Returns the line to log, if there is one.
    pub(super) fn end(&mut self, now: Duration) -> Option<String> {
        let (length, slowest) = (now - self.began, self.slowest.take());
        self.longest = self.longest.max(length);
        if length < SLOW_TURN || now < self.silent_until {
            return None;
        }
        self.silent_until = now + LOG_INTERVAL;
        let cause = match slowest {
            Some((command, micros)) => format!("{} ms of it in {command}", micros / 1000),
            None => "in no one command".into(),
        };
        Some(format!("a turn took {} ms, {cause}", length.as_millis()))
    }

    pub(super) fn longest_recent(&self) -> Duration {
        self.longest.max(self.longest_before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turn(timer: &mut TurnTimer, at: u64, millis: u64) -> Option<String> {
        timer.begin(Duration::from_millis(at));
        timer.note("get".into(), 6000);
        timer.note("keys".into(), 7000);
        timer.end(Duration::from_millis(at + millis))
    }

    #[test]
    fn a_slow_turn_is_logged_with_its_slowest_command_once_a_second() {
        let timer = &mut TurnTimer::default();
        assert_eq!(turn(timer, 0, 49), None);
        let line = turn(timer, 100, 50).unwrap();
        assert_eq!(line, "a turn took 50 ms, 7 ms of it in keys");
        assert_eq!(turn(timer, 200, 900), None);
        assert!(turn(timer, 1100, 60).is_some());
    }

    #[test]
    fn the_longest_turn_is_remembered_for_one_to_two_minutes() {
        let timer = &mut TurnTimer::default();
        for (at, millis, longest) in [
            (0, 1, 1),
            (59_000, 30, 30),
            (119_000, 2, 30),
            (120_000, 1, 2),
            (500_000, 0, 0),
        ] {
            turn(timer, at, millis);
            assert_eq!(timer.longest_recent().as_millis(), longest, "at {at}");
        }
    }
}
