//! A connection to whichever of several servers answers.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, FromRedisValue, Pipeline, RedisError, Value,
};
use tokio::time::{sleep, timeout};

use crate::reload::Live;
use crate::table::Db;

/// The pause before a caller tries all the servers again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(50);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// No server gave an answer. The command may have taken effect all the same.
#[derive(Debug, thiserror::Error)]
#[error("no server is serving: {}", .0.join("; "))]
pub(crate) struct Unavailable(Vec<String>);

/// A server said no, and any other would too.
#[derive(Debug, thiserror::Error)]
#[error("{address}: {reason}")]
struct Refused {
    address: String,
    reason: String,
}

/// Whether a call failed with an error reply that has this code.
pub(crate) fn has_code(error: &anyhow::Error, code: &str) -> bool {
    let refused = error.downcast_ref::<Refused>();
    refused.is_some_and(|refused| refused.reason.split(' ').next() == Some(code))
}

/// Why one try at one server failed.
enum Failure {
    /// Another server, or this one later, may do better.
    Passing(String),
    /// The same, but the fault may lie with this one connection.
    Closed(String),
    Refused(String),
}

/// For each server, a client for each password to try.
pub(super) struct Servers(pub Vec<Vec<Client>>);

impl fmt::Display for Servers {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "logins for {} servers", self.0.len())
    }
}

pub(crate) struct Connection {
    servers: Live<Servers>,
    current: usize,
    open: Option<MultiplexedConnection>,
    timeout: Duration,
    was_reached: bool,
    /// In place of the URL's.
    db: Option<Db>,
}

impl Connection {
    pub(super) fn new(servers: Live<Servers>, timeout: Duration) -> Self {
        Self {
            servers,
            current: 0,
            open: None,
            timeout,
            was_reached: false,
            db: None,
        }
    }

    /// Whether any server has ever answered, if only to say that it is not ready.
    pub(crate) fn was_reached(&self) -> bool {
        self.was_reached
    }

    pub(crate) fn server_count(&self) -> usize {
        self.servers.get().0.len()
    }

    /// The server that answered the last call, and that the next one begins with.
    pub(crate) fn address(&self) -> String {
        let servers = self.servers.get();
        let server = servers.0[self.current][0].get_connection_info();
        server.addr().to_string()
    }

    /// Has the next call begin with the next server.
    pub(crate) fn move_on(&mut self) {
        (self.current, self.open) = ((self.current + 1) % self.server_count(), None);
    }

    /// Shortens the timeout, if need be, so that every server gets its try within `time`.
    pub(crate) fn fit_round_into(&mut self, time: Duration) {
        self.timeout = self.timeout.min(time / self.server_count() as u32);
    }

    /// The database that calls go to.
    pub(super) fn db(&self) -> i64 {
        let servers = self.servers.get();
        let server = servers.0[self.current][0].get_connection_info();
        self.db.map_or(server.redis_settings().db(), i64::from)
    }

    /// It lasts when the connection is dialled again.
    pub(super) async fn select(&mut self, db: Db) -> Result<()> {
        if i64::from(db) != self.db() {
            self.call::<()>(redis::cmd("SELECT").arg(db)).await?;
            self.db = Some(db);
        }
        Ok(())
    }

    /// As `call`, but `None` if the server lacks the command or the user lacks the right.
    pub(super) async fn call_if_allowed<T: FromRedisValue>(
        &mut self,
        command: &Cmd,
    ) -> Result<Option<T>> {
        unless_refused(self.call(command).await)
    }

    /// Tries each server in turn, so `command` must be safe to repeat.
    /// The error is an [`Unavailable`] if none of them answered.
    pub(crate) async fn call<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        self.call_blocking(|| (command.clone(), Duration::ZERO))
            .await
    }

    /// As `call`, but goes round the servers again until `time` has passed.
    pub(crate) async fn call_for<T: FromRedisValue>(
        &mut self,
        time: Duration,
        command: &Cmd,
    ) -> Result<T> {
        let give_up = Instant::now() + time;
        loop {
            match self.call(command).await {
                Err(error) if error.is::<Unavailable>() && Instant::now() < give_up => {
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// As `call`. For each try, `request` gives the command and how long the server may hold it.
    pub(crate) async fn call_blocking<T: FromRedisValue>(
        &mut self,
        request: impl Fn() -> (Cmd, Duration),
    ) -> Result<T> {
        let mut reasons = Vec::new();
        for _ in 0..self.server_count() {
            let outcome = self.try_current(&request).await;
            let address = self.address();
            match outcome {
                Ok(reply) => {
                    return redis::from_redis_value(reply)
                        .with_context(|| format!("{address} gave an unexpected reply"));
                }
                Err(Failure::Refused(reason)) => return Err(Refused { address, reason }.into()),
                Err(Failure::Passing(reason) | Failure::Closed(reason)) => {
                    reasons.push(format!("{address}: {reason}"))
                }
            }
            self.current = (self.current + 1) % self.server_count();
        }
        Err(Unavailable(reasons).into())
    }

    /// Dials the current server, once and for all.
    pub(super) async fn pin(self) -> Result<Pinned> {
        let (address, timeout) = (self.address(), self.timeout);
        let open = self.dial().await.map_err(|it| it.at(&address))?;
        Ok(Pinned {
            address,
            open,
            timeout,
        })
    }

    async fn try_current(
        &mut self,
        request: impl Fn() -> (Cmd, Duration),
    ) -> Result<Value, Failure> {
        loop {
            // Taken out, so that a call which fails or is cancelled closes its connection.
            let (mut open, was_idle) = match self.open.take() {
                Some(open) => (open, true),
                None => (self.dial().await?, false),
            };
            self.was_reached = true;
            let ((command, held), sent) = (request(), Instant::now());
            let reply = tokio::select! {
                biased;
                reply = within(held + self.timeout, command.query_async(&mut open)) => reply,
                Err(failure) = self.probe(), if !held.is_zero() => Err(failure),
            };
            let has_waited = held.min(sent.elapsed()) >= RETRY_PAUSE;
            match reply {
                // Proxies close quiet connections. Only a new one can tell if the server is gone.
                Err(Failure::Closed(_)) if was_idle || has_waited => {}
                reply => return reply.inspect(|_| self.open = Some(open)),
            }
        }
    }

    async fn dial(&self) -> Result<MultiplexedConnection, Failure> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let dial = |client: &Client| {
            let (client, config) = (client.clone(), &config);
            within(self.timeout, async move {
                (client.get_multiplexed_async_connection_with_config(config)).await
            })
        };
        let servers = self.servers.get();
        let (newest, older) = (servers.0[self.current].split_last()).expect("there is a login");
        let mut open = match (dial(newest).await, older) {
            (Err(Failure::Refused(_)), [old]) => dial(old).await,
            (outcome, _) => outcome,
        }?;
        if let Some(db) = self.db {
            within(
                self.timeout,
                redis::cmd("SELECT").arg(db).exec_async(&mut open),
            )
            .await?;
        }
        Ok(open)
    }

    /// Fails once the server stops answering. A blocked connection cannot tell that by itself.
    async fn probe(&self) -> Result<(), Failure> {
        sleep(PROBE_INTERVAL).await;
        let mut second = self.dial().await?;
        loop {
            match within(self.timeout, redis::cmd("PING").exec_async(&mut second)).await {
                // A user that may not PING has had an answer all the same.
                Err(Failure::Refused(reason)) if reason.starts_with("NOPERM") => {}
                answer => answer?,
            }
            sleep(PROBE_INTERVAL).await;
        }
    }
}

pub(super) fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if !error.is::<Unavailable>() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A connection that is never dialled again, so every reply comes from the same process.
pub(super) struct Pinned {
    pub address: String,
    open: MultiplexedConnection,
    timeout: Duration,
}

impl Pinned {
    /// A reply for each command. A refusal is a reply too.
    pub(super) async fn send(&mut self, commands: &Pipeline) -> Result<Vec<Value>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let replies = self.open.req_packed_commands(commands, 0, commands.len());
        let replies = within(self.timeout, replies).await;
        replies.map_err(|failure| failure.at(&self.address))
    }
}

impl Failure {
    fn at(self, address: &str) -> anyhow::Error {
        match self {
            Self::Passing(reason) | Self::Closed(reason) => {
                Unavailable(vec![format!("{address}: {reason}")]).into()
            }
            Self::Refused(reason) => anyhow!("{address}: {reason}"),
        }
    }
}

async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, RedisError>>,
) -> Result<T, Failure> {
    let reply = timeout(limit, request).await;
    Ok(reply.map_err(|_| Failure::Passing("timed out".into()))??)
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        let detail = error.detail().unwrap_or_default();
        let is_full = detail.contains("max number of clients");
        match (error.kind(), error.code()) {
            (_, Some(code @ ("LOADING" | "CLUSTERDOWN"))) => {
                Self::Passing(format!("{code} {detail}"))
            }
            _ if is_full => Self::Passing(detail.into()),
            (ErrorKind::AuthenticationFailed, _) => {
                Self::Refused("the password was not accepted".into())
            }
            (_, Some("NOAUTH")) => {
                Self::Refused("a password is needed: give --password-file or --password".into())
            }
            (_, Some(code)) => Self::Refused(format!("{code} {detail}")),
            _ if error.is_io_error() => Self::Closed(error.to_string()),
            _ => Self::Passing(error.to_string()),
        }
    }
}
