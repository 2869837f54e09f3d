//! Sleeping until a moment of the holder's clock. tokio's timers stand still during a suspend, so
//! one task looks out for that on behalf of all the sleepers.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::locked;
use crate::raw::Moment;

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Alarm {
    resumed: Notify,
}

impl Alarm {
    /// The one in `slot`, or a new one. Its task ends when nobody uses it.
    pub(crate) fn shared(slot: &Mutex<Weak<Self>>) -> Arc<Self> {
        let mut slot = locked(slot);
        slot.upgrade().unwrap_or_else(|| {
            let resumed = Notify::new();
            let alarm = Arc::new(Self { resumed });
            *slot = Arc::downgrade(&alarm);
            tokio::spawn(look_out(slot.clone(), Moment::now()));
            alarm
        })
    }

    pub(crate) async fn sleep_until(&self, moment: Moment) {
        loop {
            let (resumed, left) = (self.resumed.notified(), moment.left());
            if left.is_zero() {
                return;
            }
            // Timers are slewed too, so this one is set short by more than any slew.
            let early = left.saturating_sub(LOOK_INTERVAL) / 8;
            let _ = timeout(left - early, resumed).await;
        }
    }
}

async fn look_out(alarm: Weak<Alarm>, mut last_look: Moment) {
    loop {
        sleep(LOOK_INTERVAL).await;
        let (Some(alarm), now) = (alarm.upgrade(), Moment::now()) else {
            return;
        };
        if now > last_look + 2 * LOOK_INTERVAL {
            alarm.resumed.notify_waiters();
        }
        last_look = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn a_suspend_wakes_only_those_whose_moment_it_passed() {
        let alarm = Alarm::shared(&Mutex::default());
        let sleeper = |time| {
            let (alarm, moment) = (alarm.clone(), Moment::now() + time);
            tokio::spawn(async move { alarm.sleep_until(moment).await })
        };
        let (due, later) = (sleeper(HOUR), sleeper(3 * HOUR));
        tokio::task::yield_now().await;
        Moment::feign_suspend(2 * HOUR);
        timeout(HOUR / 60, due).await.unwrap().unwrap();
        assert!(!later.is_finished());
    }
}
