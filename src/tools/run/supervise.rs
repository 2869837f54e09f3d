//! Watches over the command from its start until its whole process group is gone.

use std::time::Duration;

use leasehold_client::Loss;
use leasehold_client::raw::Moment;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use super::job::Job;
use super::lease::{Grant, Lease};
use super::signals::{ENDING, Signals};

/// How long killed processes get to vanish. One that is stuck in the kernel may never do so.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// Why the command was not left to end by itself.
pub(super) enum Interruption {
    Lost(Loss),
    GuardDied,
}

pub(super) async fn supervise(
    job: &mut Job,
    lease: &mut Lease<'_>,
    grant: &mut Grant,
    signals: &mut Signals,
    linger: Duration,
) -> Option<Interruption> {
    let interruption = while_held(job, lease, grant, signals, linger).await.err();
    let has_leftovers = interruption.is_none() && !job.is_gone();
    let kill = grant.schedule.kill;
    if !kill.has_passed() && !job.is_unguarded() {
        if has_leftovers {
            job.warn("the command left processes running, which now get SIGTERM (see --linger)");
        }
        job.terminate();
        wait_until_gone(job, signals, kill.min(Moment::now() + grant.schedule.grace)).await;
    }
    if has_leftovers && !job.is_gone() {
        job.warn("they have not stopped, and now get SIGKILL");
    }
    job.signal(Signal::SIGKILL);
    wait_until_gone(job, signals, Moment::now() + TIME_TO_DIE).await;
    interruption
}

/// Renews the lease until the command has ended, and what it left has had `linger` to finish.
async fn while_held(
    job: &mut Job,
    lease: &mut Lease<'_>,
    grant: &mut Grant,
    signals: &mut Signals,
    linger: Duration,
) -> Result<(), Interruption> {
    let mut linger_end = None::<Moment>;
    loop {
        let schedule = grant.schedule;
        let mut renewal = std::pin::pin!(lease.keep(grant.token, schedule));
        grant.schedule = loop {
            tokio::select! {
                // The clock comes first: after a pause, nothing may wake a command that is overdue.
                biased;
                () = schedule.terminate.arrive() => return Err(Interruption::Lost(Loss::Overdue)),
                renewed = &mut renewal => break renewed.map_err(Interruption::Lost)?,
                signal = signals.next() => {
                    if signals.is_ending(signal) && job.has_exited() {
                        linger_end = Some(Moment::now());
                    }
                    job.handle(signal);
                }
                // Only our own children announce their end.
                () = sleep(linger_end.map_or(Duration::ZERO, Moment::nap)), if linger_end.is_some() => {}
            }
            if job.is_unguarded() {
                // A guard also ends when it has killed a group that was overdue.
                return Err(match schedule.terminate.has_passed() {
                    true => Interruption::Lost(Loss::Overdue),
                    false => Interruption::GuardDied,
                });
            }
            if job.has_exited() {
                let end = *linger_end.get_or_insert_with(|| Moment::now() + linger);
                if job.is_gone() || end.has_passed() || job.was_interrupted() {
                    return Ok(());
                }
            }
        };
        job.allow_until(grant.schedule.kill);
    }
}

async fn wait_until_gone(job: &mut Job, signals: &mut Signals, limit: Moment) {
    // Only our own children announce their end, so look now and then as well.
    while !job.is_gone() && !limit.has_passed() {
        let signal = tokio::time::timeout(limit.nap(), signals.next()).await;
        if let Ok(signal) = signal
            && ENDING.contains(&signal)
        {
            job.signal(signal);
        }
    }
}
