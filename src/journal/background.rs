//! Disk work that must stay off the engine's thread.
//!
//! Syncs have a queue of their own, so that no reply waits behind a snapshot.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::mpsc::{self, UnboundedReceiver as Receiver, UnboundedSender as Sender};
use tokio::sync::oneshot;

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
    jobs: RefCell<Receiver<Job>>,
    health: Health,
}

impl Background {
    /// Starts a thread for each queue. They call `wake` after every job.
    pub(crate) fn start(wake: Wake, sync_seconds: Histogram) -> std::io::Result<Self> {
        let (mut background, Steps { syncs, chores }) = Self::with_steps(sync_seconds);
        let spawn = |name: &str, mut queue: Queue| {
            let wake = wake.clone();
            thread::Builder::new().name(name.into()).spawn(move || {
                while let Some(job) = queue.jobs.get_mut().blocking_recv() {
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
            let ((sender, jobs), health) = (mpsc::unbounded_channel(), health.clone());
            let jobs = RefCell::new(jobs);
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

    /// Queues a chore at once. The future gives its outcome.
    pub(crate) fn run_chore<J>(&self, job: J) -> impl Future<Output = Result<()>> + use<J>
    where
        J: FnOnce() -> Result<()> + Send + 'static,
    {
        let (job, outcome) = self.observed(job);
        self.chore(job);
        outcome
    }

    /// The same on the sync thread, after every sync that has been requested. Replies wait for it.
    pub(crate) fn run_after_syncs<J>(&self, job: J) -> impl Future<Output = Result<()>> + use<J>
    where
        J: FnOnce() -> Result<()> + Send + 'static,
    {
        let (job, outcome) = self.observed(job);
        self.sync(job);
        outcome
    }

    fn observed<J>(&self, job: J) -> (Job, impl Future<Output = Result<()>> + use<J>)
    where
        J: FnOnce() -> Result<()> + Send + 'static,
    {
        let (health, (sender, outcome)) = (self.health.clone(), oneshot::channel());
        let job = Box::new(move || {
            _ = sender.send(health.guard(job));
            Ok(())
        });
        let health = self.health.clone();
        let skipped = move |_| Err(health.check().expect_err("only a failure skips a job"));
        (job, async { outcome.await.unwrap_or_else(skipped) })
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
    pub(crate) fn run(&self, job: Job) {
        // Whoever is woken next learns of a failure from `Background::check`.
        let _ = self.health.guard(job);
    }

    /// Runs the next job. Returns whether there was one.
    #[cfg(test)]
    pub(crate) fn step(&self) -> bool {
        let job = self.jobs.borrow_mut().try_recv();
        job.map(|job| self.run(job)).is_ok()
    }

    #[cfg(test)]
    pub(crate) async fn next(&mut self) -> Option<Job> {
        self.jobs.get_mut().recv().await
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
