//! A connection to whichever of several servers answers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, Value, cmd};
use tokio::time::sleep;

use super::failure::{Failure, unavailable, within};
use super::pool::Pool;
use crate::{Error, ErrorKind, Result};

/// The pause before a caller tries all the servers again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How long the old socket of a wait stays open beside the new one.
const OVERLAP: Duration = Duration::from_secs(1);

/// One server, or the members of one group. It is asked at each dial, so logins may change.
pub trait Servers: Send + Sync {
    /// How many there are: at least one, and always the same number.
    fn count(&self) -> usize;

    /// How to dial this server, and another login to try if it refuses the first.
    fn logins(&self, server: usize) -> (redis::Client, Option<redis::Client>);
}

impl Servers for Vec<redis::Client> {
    fn count(&self) -> usize {
        self.len()
    }

    fn logins(&self, server: usize) -> (redis::Client, Option<redis::Client>) {
        (self[server].clone(), None)
    }
}

/// Sends each call to the server that answered the last, and moves on if that one fails.
pub struct Connection {
    servers: Arc<dyn Servers>,
    current: usize,
    open: Option<MultiplexedConnection>,
    /// For requests that the server does not hold.
    pool: Option<Arc<Pool>>,
    timeout: Duration,
    /// How long a held request stays on one socket.
    slice: Duration,
    was_reached: bool,
    unanswered: usize,
    /// In place of the URL's.
    db: Option<i64>,
}

impl Connection {
    /// Each server has `timeout` to answer. Nothing is dialled until the first call.
    pub fn new(servers: Arc<dyn Servers>, timeout: Duration) -> Self {
        Self {
            servers,
            current: 0,
            open: None,
            pool: None,
            timeout,
            slice: Duration::MAX,
            was_reached: false,
            unanswered: 0,
            db: None,
        }
    }

    pub(crate) fn sharing(self, pool: Arc<Pool>) -> Self {
        Self {
            current: pool.last_to_answer(),
            pool: Some(pool),
            ..self
        }
    }

    /// Has a held request repeated on a new socket this often, before anything takes it for idle.
    pub(crate) fn in_slices_of(self, slice: Duration) -> Self {
        Self { slice, ..self }
    }

    /// The longest `WAIT` to send. It bounds the stay of a waiter whose end the server never sees.
    pub(super) fn longest_wait(&self) -> Duration {
        self.slice.saturating_add(self.slice / 2)
    }

    /// Whether any server has ever answered, if only to say that it is not ready.
    pub fn was_reached(&self) -> bool {
        self.was_reached
    }

    /// Whether a request was sent and got no answer, so that it may have run or may yet.
    pub(crate) fn has_unanswered(&self) -> bool {
        self.unanswered > 0
    }

    /// How many servers there are to try.
    pub fn server_count(&self) -> usize {
        self.servers.count()
    }

    /// The server that answered the last call, and that the next one begins with.
    pub fn address(&self) -> String {
        let (server, _) = self.servers.logins(self.current);
        server.get_connection_info().addr().to_string()
    }

    /// Has the next call begin with the next server.
    pub fn move_on(&mut self) {
        (self.current, self.open) = ((self.current + 1) % self.server_count(), None);
    }

    /// Shortens the time that each server has to answer, if need be.
    pub fn limit_timeout(&mut self, limit: Duration) {
        self.timeout = self.timeout.min(limit);
    }

    /// The database that calls go to.
    pub fn db(&self) -> i64 {
        let (server, _) = self.servers.logins(self.current);
        (self.db).unwrap_or(server.get_connection_info().redis_settings().db())
    }

    /// Changes the database. That lasts when the connection is dialled again.
    pub async fn select(&mut self, db: i64) -> Result<()> {
        if db != self.db() {
            self.call::<()>(cmd("SELECT").arg(db)).await?;
            self.db = Some(db);
        }
        Ok(())
    }

    /// Tries each server in turn, so `command` must be safe to repeat.
    /// The error is [`ErrorKind::Unavailable`] if none of them answered.
    pub async fn call<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        self.call_blocking(|| (command.clone(), Duration::ZERO))
            .await
    }

    /// As `call`, but `None` if the server lacks the command or the user lacks the right.
    pub async fn call_if_allowed<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<Option<T>> {
        match self.call(command).await {
            Err(error) if !error.is_unavailable() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// As `call`, but goes round the servers again until `time` has passed.
    pub async fn call_for<T: FromRedisValue>(
        &mut self,
        time: Duration,
        command: &Cmd,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            match self.call(command).await {
                Err(error) if error.is_unavailable() && began.elapsed() < time => {}
                outcome => return outcome,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// As `call`. For each try, `request` gives the command and how long the server may hold it.
    pub async fn call_blocking<T: FromRedisValue>(
        &mut self,
        request: impl Fn() -> (Cmd, Duration),
    ) -> Result<T> {
        let mut reasons = Vec::new();
        for _ in 0..self.server_count() {
            let outcome = match (self.pool.clone(), request()) {
                (Some(pool), (command, Duration::ZERO)) => self.try_shared(&pool, &command).await,
                _ => self.try_alone(&request).await,
            };
            match outcome {
                Err(Failure::Passing(reason) | Failure::Closed(reason)) => {
                    reasons.push(format!("{}: {reason}", self.address()))
                }
                answer => return self.decode(answer),
            }
            self.move_on();
        }
        Err(unavailable(&reasons))
    }

    /// Sends `command` to the current server only, and never twice.
    pub(crate) async fn call_once<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        let once = async {
            let mut open = self.dial().await?;
            within(self.timeout, command.query_async(&mut open)).await
        };
        self.decode(once.await)
    }

    /// Dials the current server, once and for all.
    pub async fn pin(self) -> Result<Pinned> {
        let (address, timeout) = (self.address(), self.timeout);
        let open = self.dial().await.map_err(|it| it.at(&address))?;
        Ok(Pinned {
            address,
            open,
            timeout,
        })
    }

    fn decode<T: FromRedisValue>(&self, answer: Result<Value, Failure>) -> Result<T> {
        let reply = answer.map_err(|failure| failure.at(&self.address()))?;
        redis::from_redis_value(reply).map_err(|error| {
            let message = format!("{} gave an unexpected reply: {error}", self.address());
            Error::new(ErrorKind::Server, message)
        })
    }

    async fn try_shared(&mut self, pool: &Pool, command: &Cmd) -> Result<Value, Failure> {
        let mut may_be_stale = true;
        loop {
            let socket = within(self.timeout, pool.socket(self.current, self.dial())).await?;
            self.note_request();
            let reply = pool.send(self.current, socket, command, self.timeout).await;
            self.note_reply(&reply);
            match reply {
                // Proxies close quiet connections. Only a new one can tell if the server is gone.
                Err(Failure::Closed(_)) if may_be_stale => may_be_stale = false,
                reply => return reply,
            }
        }
    }

    async fn try_alone(&mut self, request: impl Fn() -> (Cmd, Duration)) -> Result<Value, Failure> {
        // A waiter loses its place when its `WAIT` runs out, but not while any socket of its waits.
        let mut last_slice = None;
        loop {
            // Taken out, so that a call which fails or is cancelled closes its connection.
            let (mut open, was_idle) = match self.open.take() {
                Some(open) => (open, true),
                None => (self.dial().await?, false),
            };
            self.note_request();
            let ((command, held), sent) = (request(), Instant::now());
            let limit = held.saturating_add(self.timeout);
            let reply = tokio::select! {
                biased;
                reply = within(limit, command.query_async(&mut open)) => {
                    self.note_reply(&reply);
                    reply
                }
                Err(failure) = self.probe(), if !held.is_zero() => Err(failure),
                () = outlast(last_slice.take(), self.slice), if held > self.slice => {
                    last_slice = Some(open);
                    continue;
                }
            };
            let has_waited = held.min(sent.elapsed()) >= RETRY_PAUSE;
            match reply {
                // Proxies close quiet connections. Only a new one can tell if the server is gone.
                Err(Failure::Closed(_)) if was_idle || has_waited => {}
                reply => return reply.inspect(|_| self.open = Some(open)),
            }
        }
    }

    fn note_request(&mut self) {
        self.was_reached = true;
        self.unanswered += 1;
    }

    fn note_reply(&mut self, reply: &Result<Value, Failure>) {
        if reply.as_ref().err().is_none_or(Failure::is_refusal) {
            self.unanswered -= 1;
            if let Some(pool) = &self.pool {
                pool.note_answer(self.current);
            }
        }
    }

    async fn dial(&self) -> Result<MultiplexedConnection, Failure> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let dial = |client: redis::Client| {
            let config = &config;
            within(self.timeout, async move {
                (client.get_multiplexed_async_connection_with_config(config)).await
            })
        };
        let (first, other) = self.servers.logins(self.current);
        // Boxed, because every lease's task would otherwise carry room for a TLS handshake.
        let mut open = match (Box::pin(dial(first)).await, other) {
            (Err(Failure::Refused { .. }), Some(other)) => Box::pin(dial(other)).await,
            (outcome, _) => outcome,
        }?;
        if let Some(db) = self.db {
            within(self.timeout, cmd("SELECT").arg(db).exec_async(&mut open)).await?;
        }
        Ok(open)
    }

    /// Fails once the server stops answering. A blocked connection cannot tell that by itself.
    async fn probe(&self) -> Result<(), Failure> {
        let own = || Arc::new(Pool::new(self.server_count()));
        let (pool, ping) = (self.pool.clone().unwrap_or_else(own), cmd("PING"));
        let mut has_closed = false;
        loop {
            sleep(PROBE_INTERVAL).await;
            let socket = within(self.timeout, pool.socket(self.current, self.dial())).await?;
            match pool.send(self.current, socket, &ping, self.timeout).await {
                // A shared socket may have been idle for long.
                Err(Failure::Closed(_)) if !has_closed => has_closed = true,
                answer => answer.map(drop).or_else(Failure::unless_forbidden)?,
            }
        }
    }
}

/// Ends after `slice`, and closes `socket` early in it.
async fn outlast(socket: Option<MultiplexedConnection>, slice: Duration) {
    sleep(OVERLAP).await;
    drop(socket);
    sleep(slice.saturating_sub(OVERLAP)).await;
}

/// A connection that is never dialled again, so every reply comes from the same process.
pub struct Pinned {
    /// The server's host and port, or its path.
    pub address: String,
    open: MultiplexedConnection,
    timeout: Duration,
}

impl Pinned {
    /// A reply for each command. A refusal is a reply too.
    pub async fn send(&mut self, commands: &Pipeline) -> Result<Vec<Value>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let replies = self.open.req_packed_commands(commands, 0, commands.len());
        let replies = within(self.timeout, replies).await;
        replies.map_err(|failure| failure.at(&self.address))
    }
}
