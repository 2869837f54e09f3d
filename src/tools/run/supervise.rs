//! Watches over the command from its start until its whole process group is gone.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::job::Job;
use super::lease::{Grant, Lease, Loss};
use super::schedule::Moment;
use super::signals::{ENDING, Signals};

/// How long killed processes get to vanish. One that is stuck in the kernel may never do so.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// Says why the lease was lost, if it was.
pub(super) async fn supervise(
    job: &mut Job,
    lease: &mut Lease<'_>,
    grant: &mut Grant,
    signals: &mut Signals,
) -> Option<Loss> {
    let loss = while_held(job, lease, grant, signals).await.err();
    let kill = grant.schedule.kill;
    if !kill.has_passed() {
        job.terminate();
        wait_until_gone(job, signals, kill.min(Moment::now() + grant.schedule.grace)).await;
    }
    job.signal(Signal::SIGKILL);
    wait_until_gone(job, signals, Moment::now() + TIME_TO_DIE).await;
    loss
}

/// Renews the lease until the command itself has ended.
async fn while_held(
    job: &mut Job,
    lease: &mut Lease<'_>,
    grant: &mut Grant,
    signals: &mut Signals,
) -> Result<(), Loss> {
    loop {
        let schedule = grant.schedule;
        let mut renewal = std::pin::pin!(lease.keep(grant.token, schedule));
        grant.schedule = loop {
            tokio::select! {
                // The clock comes first: after a pause, nothing may wake a command that is overdue.
                biased;
                () = schedule.terminate.arrive() => return Err(Loss::Overdue),
                renewed = &mut renewal => break renewed?,
                signal = signals.next() => job.handle(signal),
            }
            if job.has_exited() {
                return Ok(());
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
