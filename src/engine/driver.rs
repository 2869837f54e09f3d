//! The loop that gives the engine a turn when a message comes or a time is reached.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Engine, Failure, Inbox};
use crate::clock::{Time, timer_for};

/// How far ahead the timer is set when nothing is due.
const IDLE: Duration = Duration::from_secs(3600);

/// Runs the engine until `stop` is ready, then closes it.
pub(crate) async fn drive(
    engine: &mut Engine,
    mut inbox: Inbox,
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let (mut stop, mut timer) = (pin!(stop), pin!(sleep(IDLE)));
    let mut timer_set_for = Time::NEVER;
    let mut moves = engine.clock.source().moves();
    let mut messages = Vec::new();
    loop {
        let serving = engine.turn.serving;
        engine.turn(messages.drain(..))?;
        if engine.turn.serving != serving {
            // An election sets the lease clock.
            timer_set_for = Time::NEVER;
        }
        let wake = engine.next_wake().unwrap_or(Time::NEVER);
        let now = engine.clock.now();
        let is_due = wake <= now.time();
        // A timer that is set too early costs one empty turn, which is less than setting it each turn.
        if !is_due && wake < timer_set_for {
            let micros = wake.0.saturating_mul(1000) - now.lease_micros;
            timer
                .as_mut()
                .reset(Instant::now() + timer_for(Duration::from_micros(micros).min(IDLE)));
            timer_set_for = wake;
        }
        if is_due {
            // Lets the connections read and write before the next slice of work.
            tokio::task::yield_now().await;
        }
        tokio::select! {
            biased;
            () = &mut stop => return engine.close(),
            _ = inbox.recv_many(&mut messages, usize::MAX) => {}
            () = std::future::ready(()), if is_due => {}
            () = &mut timer, if timer_set_for != Time::NEVER => timer_set_for = Time::NEVER,
            Some(_) = async { Some(moves.as_mut()?.changed().await) } => {}
        }
    }
}
