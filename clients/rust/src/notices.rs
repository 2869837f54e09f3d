//! One subscription to the notices of all of a client's leases. A notice is only a hint to ask the
//! server, so a user with no right to the channels loses nothing but time.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use redis::Value;
use redis::aio::PubSubSink;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::locked;
use crate::raw::{Failure, Holding, Moment, Pool, within};

const PING_INTERVAL: Duration = Duration::from_secs(1);
const REDIAL_PAUSE: Duration = Duration::from_millis(250);
/// Changes of subscriptions that share one timeout.
const BATCH: usize = 256;

type Channel = Vec<u8>;

pub(crate) struct Notices {
    listener: Arc<Listener>,
    db: i64,
    task: Mutex<Option<AbortHandle>>,
}

struct Listener {
    servers: Arc<Vec<redis::Client>>,
    pool: Arc<Pool>,
    timeout: Duration,
    channels: Mutex<Channels>,
    changed: Notify,
}

#[derive(Default)]
struct Channels {
    wanted: HashMap<Channel, Arc<Notify>>,
    /// Those to subscribe to or to leave.
    changed: HashSet<Channel>,
    /// Those that the present connection hears.
    heard: HashSet<Channel>,
    /// The listener moves this on for as long as it runs. Its runtime may end before a lease's.
    heard_until: Option<Moment>,
}

/// One lease's part of the subscription, until this is dropped.
pub(crate) struct Hints {
    listener: Arc<Listener>,
    channels: Vec<Channel>,
    hint: Arc<Notify>,
}

impl Notices {
    pub(crate) fn new(
        servers: Arc<Vec<redis::Client>>,
        pool: Arc<Pool>,
        db: i64,
        timeout: Duration,
    ) -> Self {
        let listener = Arc::new(Listener {
            servers,
            pool,
            timeout,
            channels: Mutex::default(),
            changed: Notify::new(),
        });
        let task = Mutex::default();
        Self { listener, db, task }
    }

    pub(crate) fn subscribe(&self, holding: &Holding, token: u64) -> Hints {
        let (start, end) = (format!("__holder@{}__:", self.db), format!(":{token}"));
        let channel = |name: &Vec<u8>| [start.as_bytes(), name, end.as_bytes()].concat();
        let hints = Hints {
            listener: self.listener.clone(),
            channels: holding.names.iter().map(channel).collect(),
            hint: Arc::default(),
        };
        let mut channels = locked(&self.listener.channels);
        for channel in &hints.channels {
            channels.wanted.insert(channel.clone(), hints.hint.clone());
            channels.changed.insert(channel.clone());
        }
        drop(channels);
        self.listener.changed.notify_one();
        let mut task = locked(&self.task);
        // It ends with its runtime, which a client may outlive.
        if task.as_ref().is_none_or(AbortHandle::is_finished) {
            *task = Some(tokio::spawn(self.listener.clone().run()).abort_handle());
        }
        hints
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        locked(&self.task).iter().for_each(AbortHandle::abort);
    }
}

impl Hints {
    /// Ends when the lease may have ended.
    pub(crate) async fn next(&self) {
        self.hint.notified().await;
    }

    /// False for a user with no right to the channels, and while nothing listens.
    pub(crate) fn are_heard(&self) -> bool {
        let all = locked(&self.listener.channels);
        all.heard_until.is_some_and(|moment| !moment.has_passed())
            && self.channels.iter().all(|it| all.heard.contains(it))
    }
}

impl Drop for Hints {
    fn drop(&mut self) {
        let mut channels = locked(&self.listener.channels);
        for channel in self.channels.drain(..) {
            channels.wanted.remove(&channel);
            channels.changed.insert(channel);
        }
        self.listener.changed.notify_one();
    }
}

impl Listener {
    async fn run(self: Arc<Self>) {
        let mut server = self.pool.last_to_answer();
        loop {
            if self.start_afresh() == 0 {
                self.changed.notified().await;
                server = self.pool.last_to_answer();
            } else if self.listen(&self.servers[server]).await.is_err() {
                server = (server + 1) % self.servers.len();
                sleep(REDIAL_PAUSE).await;
            }
        }
    }

    /// Returns how many channels a new connection must subscribe to.
    fn start_afresh(&self) -> usize {
        let mut channels = locked(&self.channels);
        channels.heard.clear();
        channels.changed = channels.wanted.keys().cloned().collect();
        channels.changed.len()
    }

    /// Ends when the server fails, or no lease is left.
    async fn listen(&self, server: &redis::Client) -> Result<(), Failure> {
        let (mut sink, mut messages) = within(self.timeout, server.get_async_pubsub())
            .await?
            .split();
        let mut pings = interval(PING_INTERVAL);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        pings.reset();
        self.changed.notify_one();
        loop {
            let next_pong = Moment::now() + PING_INTERVAL + self.timeout;
            locked(&self.channels).heard_until = Some(next_pong);
            tokio::select! {
                biased;
                message = messages.next() => {
                    let message = message.ok_or(Failure::Closed("closed".into()))?;
                    if !message.get_payload_bytes().starts_with(b"wanted ") {
                        self.hint(&message.get_channel::<Channel>().unwrap_or_default());
                    }
                }
                _ = pings.tick() => {
                    if locked(&self.channels).wanted.is_empty() {
                        return Ok(());
                    }
                    let pong = within(self.timeout, sink.ping::<Value>()).await;
                    pong.map(drop).or_else(Failure::unless_forbidden)?;
                }
                () = self.changed.notified() => self.apply_changes(&sink).await?,
            }
        }
    }

    async fn apply_changes(&self, sink: &PubSubSink) -> Result<(), Failure> {
        let batch: Vec<_> = {
            let changed = &mut locked(&self.channels).changed;
            changed.extract_if(|_| true).take(BATCH).collect()
        };
        if batch.len() == BATCH {
            self.changed.notify_one();
        }
        // A request for each, so that a channel which is forbidden does not cost the others.
        let requests = batch.into_iter().map(|channel| {
            let outcome = self.apply(channel, sink.clone());
            outcome.map(|outcome| outcome.or_else(Failure::unless_forbidden))
        });
        within(self.timeout, join_all(requests).map(Result::from_iter)).await
    }

    async fn apply(&self, channel: Channel, mut sink: PubSubSink) -> Result<(), Failure> {
        if !locked(&self.channels).wanted.contains_key(&channel) {
            locked(&self.channels).heard.remove(&channel);
            return Ok(sink.unsubscribe(&channel).await?);
        }
        sink.subscribe(&channel).await?;
        // The lease may have ended while nobody listened.
        self.hint(&channel);
        locked(&self.channels).heard.insert(channel);
        Ok(())
    }

    fn hint(&self, channel: &Channel) {
        if let Some(hint) = locked(&self.channels).wanted.get(channel) {
            hint.notify_one();
        }
    }
}
