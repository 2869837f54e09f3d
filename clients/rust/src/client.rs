//! The client, its settings, and what its leases share.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, TlsCertificates};
use tokio::sync::{Semaphore, watch};

use crate::alarm::Alarm;
use crate::notices::Notices;
use crate::raw::{Connection, Login, Pool, parse_url};
use crate::{Error, Result};

/// How long to keep trying when there is no other reason to wait. It covers an election.
pub(crate) const PATIENCE: Duration = Duration::from_secs(3);
/// The longest TTL or wait.
pub(crate) const FOREVER: Duration = Duration::from_secs(3650 * 24 * 3600);
/// No socket is quiet for longer, which is under the usual idle timeouts of proxies.
pub(crate) const SLICE: Duration = Duration::from_secs(10);

/// A way to one server, or to the members of one group. Clones share their connections.
///
/// Nothing is dialled until the first request. Requests need a tokio runtime with I/O and timers.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    servers: Arc<Vec<redis::Client>>,
    pool: Arc<Pool>,
    timeout: Duration,
    /// A permit for each wait that may have a connection of its own.
    pub waits: Semaphore,
    pub notices: Notices,
    pub alarm: Mutex<Weak<Alarm>>,
    /// Each release that [`Client::flush`] waits for holds a receiver.
    pub releases: watch::Sender<()>,
}

impl Client {
    /// Takes one URL, or a group's several with commas between them:
    /// `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]`, `rediss://...` or `unix:///PATH`.
    ///
    /// Never list independent servers: each would grant the same lock.
    pub fn from_url(url: &str) -> Result<Self> {
        Self::builder().url(url).build()
    }

    /// Takes a URL for each member of one group.
    pub fn from_urls(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let add = |builder: Builder, url: _| builder.url(AsRef::as_ref(&url));
        urls.into_iter().fold(Self::builder(), add).build()
    }

    /// Dials as the application's own client does, and leaves its connections alone.
    pub fn from_redis(client: redis::Client) -> Result<Self> {
        Self::builder().redis(client).build()
    }

    /// For a user, TLS certificates or other limits.
    pub fn builder() -> Builder {
        Builder {
            urls: Vec::new(),
            clients: Vec::new(),
            login: Login::default(),
            timeout: Duration::from_secs(2),
            max_waits: 256,
        }
    }

    /// Waits for the releases that dropped guards and dropped futures have left to the background.
    /// Call it before the runtime ends, or those leases stay until their TTLs run out. In an outage
    /// it gives up on each after a few seconds.
    pub async fn flush(&self) {
        self.0.releases.closed().await;
    }

    pub(crate) fn connection(&self) -> Connection {
        Connection::new(self.0.servers.clone(), self.0.timeout).sharing(self.0.pool.clone())
    }

    /// One on which two frozen members still leave time to renew a lease with this TTL.
    pub(crate) fn connection_for(&self, ttl: Duration) -> Connection {
        let mut connection = self.connection();
        connection.limit_timeout(ttl / 4);
        connection
    }

    /// `command` must be safe to repeat.
    pub(crate) async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let reply = self.connection().call_for(PATIENCE, command).await;
        reply.map_err(Error::explained)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let servers = self.0.servers.iter();
        let addresses = servers.map(|server| server.get_connection_info().addr().to_string());
        (out.debug_tuple("Client").field(&Vec::from_iter(addresses))).finish()
    }
}

/// The settings of a [`Client`].
#[must_use]
pub struct Builder {
    urls: Vec<String>,
    clients: Vec<redis::Client>,
    login: Login,
    timeout: Duration,
    max_waits: usize,
}

impl Builder {
    /// Adds a server, or several with commas between them. See [`Client::from_url`].
    pub fn url(mut self, url: &str) -> Self {
        self.urls.extend(url.split(',').map(|it| it.trim().into()));
        self
    }

    /// Adds a server by the application's own client, which keeps its own login and TLS settings.
    pub fn redis(mut self, client: redis::Client) -> Self {
        self.clients.push(client);
        self
    }

    /// The user, for URLs that name none.
    pub fn user(mut self, name: impl Into<String>) -> Self {
        self.login.user = Some(name.into());
        self
    }

    /// The password, for URLs that hold none.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.login.password = Some(password.into());
        self
    }

    /// For `rediss://` URLs: authorities to trust in place of the system's, or a client certificate.
    pub fn tls(mut self, certificates: TlsCertificates) -> Self {
        self.login.tls = Some(certificates);
        self
    }

    /// How long a server has to answer before the next is tried: 2 seconds by default. A renewal
    /// gets a quarter of its TTL at most.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many waits may queue at once, each on a connection of its own: 256 by default. Any more
    /// poll, with no place in the queue, until one of those ends.
    pub fn max_waits(self, max_waits: usize) -> Self {
        Self { max_waits, ..self }
    }

    /// Checks the settings.
    pub fn build(self) -> Result<Client> {
        let mut servers = self.clients;
        for (url, number) in self.urls.iter().zip(1..) {
            let invalid = |error| Error::invalid(format!("URL {number} is not valid: {error}"));
            servers.push(self.login.client(parse_url(url).map_err(invalid)?)?);
        }
        let db_of = |server: &redis::Client| server.get_connection_info().redis_settings().db();
        let Some(db) = servers.first().map(db_of) else {
            return Err(Error::invalid("give at least one URL"));
        };
        // The same name in two databases is two locks.
        if servers.iter().any(|server| db_of(server) != db) {
            return Err(Error::invalid("all URLs must name the same database"));
        }
        if self.timeout.is_zero() {
            return Err(Error::invalid("the timeout must be above 0"));
        }
        let (pool, servers) = (Arc::new(Pool::new(servers.len())), Arc::new(servers));
        Ok(Client(Arc::new(Shared {
            notices: Notices::new(servers.clone(), pool.clone(), db, self.timeout),
            servers,
            pool,
            timeout: self.timeout,
            waits: Semaphore::new(self.max_waits.min(Semaphore::MAX_PERMITS)),
            alarm: Mutex::default(),
            releases: watch::Sender::new(()),
        })))
    }
}
