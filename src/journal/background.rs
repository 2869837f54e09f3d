//! Disk work that must stay off the engine's thread.
//!
//! Syncs have a queue of their own, so that no reply waits behind a snapshot.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use prometheus_client::metrics::histogram::Histogram;

use super::{Result, StorageError};

type Job = Box<dyn FnOnce() -> Result<()> + Send>;
type Wake = Arc<dyn Fn() + Send + Sync>;

/// Two queues of jobs, each run in order. The first failure stops both for good.
///
/// Dropping the last clone waits for the queued jobs, so a job must not hold a clone.
#[derive(Clone)]
pub(crate) struct Background {
    syncs: Sender<Job>,
    chores: Sender<Job>,
    pub(super) health: Health,
    pub(super) sync_seconds: Histogram,
    /// Dropped after the senders, whose end is what stops the threads.
    threads: Arc<Threads>,
}

/// Remembers the first failure. A disk that failed once may report success for what it has lost.
#[derive(Clone, Default)]
pub(super) struct Health(Arc<OnceLock<StorageError>>);

struct Threads(Vec<JoinHandle<()>>);

/// The far ends of the queues.
pub(crate) struct Steps {
    pub syncs: Queue,
    pub chores: Queue,
}

pub(crate) struct Queue {
    jobs: Receiver<Job>,
    health: Health,
}

impl Background {
    /// Starts a thread for each queue. They call `wake` after every job.
    pub(crate) fn start(wake: Wake, sync_seconds: Histogram) -> std::io::Result<Self> {
        let (mut background, Steps { syncs, chores }) = Self::with_steps(sync_seconds);
        let spawn = |name: &str, queue: Queue| {
            let wake = wake.clone();
            thread::Builder::new().name(name.into()).spawn(move || {
                for job in &queue.jobs {
                    queue.run(job);
                    wake();
                }
            })
        };
        let threads = vec![spawn("log-sync", syncs)?, spawn("disk-chores", chores)?];
        background.threads = Arc::new(Threads(threads));
        Ok(background)
    }

    /// No threads: the caller runs the jobs, one at a time.
    #[cfg(test)]
    pub(crate) fn stepped() -> (Self, Steps) {
        Self::with_steps(Histogram::new([]))
    }

    fn with_steps(sync_seconds: Histogram) -> (Self, Steps) {
        let health = Health::default();
        let [(syncs, sync_queue), (chores, chore_queue)] = [(); 2].map(|()| {
            let ((sender, jobs), health) = (mpsc::channel(), health.clone());
            (sender, Queue { jobs, health })
        });
        let background = Self {
            syncs,
            chores,
            health,
            sync_seconds,
            threads: Arc::new(Threads(Vec::new())),
        };
        let steps = Steps {
            syncs: sync_queue,
            chores: chore_queue,
        };
        (background, steps)
    }

    /// The first failure of a job or of the log, if there has been one.
    pub(crate) fn check(&self) -> Result<()> {
        self.health.check()
    }

    pub(crate) fn chore(&self, job: impl FnOnce() -> Result<()> + Send + 'static) {
        let sent = self.chores.send(Box::new(job));
        sent.expect("the chore thread outlives its queue");
    }

    pub(super) fn sync(&self, job: impl FnOnce() -> Result<()> + Send + 'static) {
        let sent = self.syncs.send(Box::new(job));
        sent.expect("the sync thread outlives its queue");
    }
}

impl Health {
    pub(super) fn check(&self) -> Result<()> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }

    /// Does the work unless something has failed before, and remembers if it fails.
    pub(super) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        work().map_err(|error| self.0.get_or_init(|| error).clone())
    }
}

impl Queue {
    fn run(&self, job: Job) {
        // Whoever is woken next learns of a failure from `Background::check`.
        let _ = self.health.guard(job);
    }

    /// Runs the next job. Returns whether there was one.
    #[cfg(test)]
    pub(crate) fn step(&self) -> bool {
        self.jobs.try_recv().map(|job| self.run(job)).is_ok()
    }
}

#[cfg(test)]
impl Steps {
    /// Runs every queued job. Returns whether there was any.
    pub(crate) fn finish(&self) -> bool {
        let stepped = || (self.syncs.step() || self.chores.step()).then_some(());
        std::iter::from_fn(stepped).count() > 0
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for thread in self.0.drain(..) {
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}
