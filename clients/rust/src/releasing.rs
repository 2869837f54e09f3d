//! Giving a lease back. A task does it, so that no dropped future can stop it half way.

use std::sync::Arc;
use std::time::Duration;

use redis::cmd;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use crate::acquiring::Grant;
use crate::client::PATIENCE;
use crate::raw::{Connection, Holding, Moment, RETRY_PAUSE};
use crate::reports::Info;
use crate::status::Status;
use crate::{Client, Error, ErrorKind, Result};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Release {
    pub client: Client,
    pub holding: Holding,
    pub ttl: Duration,
    pub session: Option<Arc<Status>>,
    /// A `LOCK.ACQUIRE` got no answer. Until then it may arrive, and be granted after a release.
    pub in_doubt_until: Option<Moment>,
}

/// Whoever waits for the release: its caller, and [`Client::flush`].
type Audience = (oneshot::Sender<Result<()>>, watch::Receiver<()>);

impl Release {
    pub(crate) fn of(grant: &Grant, session: Option<Arc<Status>>) -> Self {
        Self {
            client: grant.client.clone(),
            holding: grant.holding.clone(),
            ttl: grant.ttl,
            session,
            in_doubt_until: grant.in_doubt_until.filter(|it| !it.has_passed()),
        }
    }

    /// It goes on whether or not the outcome is awaited.
    pub(crate) fn start(self, runtime: &Handle) -> impl Future<Output = Result<()>> + use<> {
        let (sender, outcome) = oneshot::channel();
        let flush = self.client.0.releases.subscribe();
        runtime.spawn(self.run(Some((sender, flush))));
        let stopped = |_| Error::new(ErrorKind::Unavailable, "the lease's runtime has ended");
        async move { outcome.await.map_err(stopped)? }
    }

    /// An outage is reported after a while, but the tries go on for as long as the lease may last.
    async fn run(mut self, mut audience: Option<Audience>) {
        let is_in_doubt = self.in_doubt_until.is_some();
        let no_more_arrivals = self.in_doubt_until.unwrap_or_else(Moment::now);
        let out_of_patience = Moment::now() + PATIENCE;
        let (mut lapses, mut pause) = (no_more_arrivals + self.ttl, RETRY_PAUSE);
        loop {
            let is_last_chance = !is_in_doubt || no_more_arrivals.has_passed();
            let mut connection = self.client.connection();
            // In this order: a waiter that has left the queue cannot be granted after the release.
            let is_queued = is_in_doubt && self.is_queued(&mut connection).await;
            let outcome = self.holding.release(&mut connection, Duration::ZERO).await;
            let is_settled = !is_queued && !outcome.as_ref().is_err_and(Error::is_unavailable);
            if let Some((caller, _)) =
                audience.take_if(|_| is_settled || out_of_patience.has_passed())
            {
                let _ = caller.send(outcome);
            }
            if is_queued {
                lapses = Moment::now() + self.ttl;
            }
            let session = self.session.as_ref();
            let is_over = lapses.has_passed() || session.is_some_and(|it| it.end().is_some());
            if audience.is_none() && is_last_chance && (is_settled || is_over) {
                return;
            }
            if is_in_doubt {
                // A late grant has another token. The owner is used for these names only once.
                self.holding.token = None;
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Whether the server has yet to see that the waiting connection has closed.
    async fn is_queued(&self, connection: &mut Connection) -> bool {
        let mut ask = cmd("LOCK.INFO");
        let info = connection
            .call::<Info>(ask.arg(&self.holding.names[0]))
            .await;
        info.is_ok_and(|info| info.waiters.iter().any(|it| it.owner == self.holding.owner))
    }
}
