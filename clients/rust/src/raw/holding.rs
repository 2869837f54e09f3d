//! The requests of one holding. Each is safe to repeat.

use std::ops::Range;
use std::time::Duration;

use redis::{Cmd, cmd};

use super::{Connection, Moment};
use crate::{ErrorKind, Result};

/// One owner's lease on some names, from the first request for it to its release.
#[derive(Clone, Debug)]
pub struct Holding {
    /// At least one.
    pub names: Vec<Vec<u8>>,
    /// See [`new_owner`].
    pub owner: String,
    /// If set, requests act only on this grant. The server's first release refuses those.
    pub token: Option<u64>,
}

/// The options of `LOCK.ACQUIRE`. The default is an exclusive lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// `SHARED`.
    pub shared: bool,
    /// `RANGE`.
    pub range: Option<Range<i64>>,
    /// `LIMIT`.
    pub limit: Option<u64>,
    /// `UNITS`.
    pub units: Option<u64>,
    /// `SESSION`: its name and its token.
    pub session: Option<(String, u64)>,
    /// `MAXHOLD`.
    pub max_hold: Option<Duration>,
    /// `NODEADLOCK`.
    pub no_deadlock: bool,
}

/// The answer to a renewal.
#[derive(Clone, Copy, Debug)]
pub enum Renewal {
    /// The lease lasts for the whole TTL.
    Granted(Remaining),
    /// The lease is still held, until its last deadline.
    Capped,
    /// The owner has no such lease.
    Gone,
}

/// A lease lasts for at least `left` from `sent`.
#[derive(Clone, Copy, Debug)]
pub struct Remaining {
    /// Of the grant that the server found.
    pub token: u64,
    /// When the request was sent. The server counted from no earlier.
    pub sent: Moment,
    /// `Duration::MAX` if the lease has no TTL.
    pub left: Duration,
}

impl Holding {
    /// The token, or `None` if the names are still taken at `give_up`.
    pub async fn acquire(
        &self,
        connection: &mut Connection,
        terms: &Terms,
        ttl: Duration,
        give_up: Moment,
    ) -> Result<Option<u64>> {
        let mut acquire = cmd("LOCK.ACQUIRE");
        acquire.arg((&self.names[0], &self.owner, millis(ttl)));
        acquire.arg(terms.shared.then_some("SHARED"));
        acquire.arg(terms.range.as_ref().map(|it| ("RANGE", it.start, it.end)));
        acquire.arg(terms.limit.map(|limit| ("LIMIT", limit)));
        acquire.arg(terms.units.map(|units| ("UNITS", units)));
        acquire.arg(terms.session.as_ref().map(|session| ("SESSION", session)));
        acquire.arg(terms.max_hold.map(|cap| ("MAXHOLD", millis(cap))));
        acquire.arg(terms.no_deadlock.then_some("NODEADLOCK"));
        acquire.arg(self.other_names());
        let longest_wait = connection.longest_wait();
        let request = || {
            let (mut acquire, wait) = (acquire.clone(), give_up.left().min(longest_wait));
            acquire.arg(("WAIT", millis(wait)));
            (acquire, wait)
        };
        connection.call_blocking(request).await
    }

    /// Makes the lease last for `ttl` from now.
    pub async fn renew(&self, connection: &mut Connection, ttl: Duration) -> Result<Renewal> {
        let (sent, left) = (Moment::now(), ttl);
        match connection.call(&self.renewal(ttl)).await {
            Ok(Some(token)) => Ok(Renewal::Granted(Remaining { token, sent, left })),
            Ok(None) => Ok(Renewal::Gone),
            Err(error) if error.kind() == ErrorKind::MaxHold => Ok(Renewal::Capped),
            Err(error) => Err(error),
        }
    }

    /// The least time that any name has left, or `None` unless all are held. It outwaits an outage
    /// for `patience`.
    pub async fn check(
        &self,
        connection: &mut Connection,
        patience: Duration,
    ) -> Result<Option<Remaining>> {
        let (sent, mut all) = (Moment::now(), Vec::new());
        for name in &self.names {
            let mut check = cmd("LOCK.CHECK");
            check.arg((name, &self.owner)).arg(self.token_option());
            let held: Option<(u64, i64)> = connection.call_for(patience, &check).await?;
            let Some((token, left)) = held else {
                return Ok(None);
            };
            let left = u64::try_from(left).map_or(Duration::MAX, Duration::from_millis);
            all.push(Remaining { token, sent, left });
        }
        Ok(all.into_iter().min_by_key(|remaining| remaining.left))
    }

    /// Ends the lease, if it is held. It outwaits an outage for `patience`.
    pub async fn release(&self, connection: &mut Connection, patience: Duration) -> Result<()> {
        let mut release = self.command("LOCK.RELEASE");
        (connection.call_for(patience, release.arg(self.other_names()))).await
    }

    pub(crate) fn renewal(&self, ttl: Duration) -> Cmd {
        let mut renew = cmd("LOCK.RENEW");
        renew.arg((&self.names[0], &self.owner, millis(ttl)));
        renew.arg(self.token_option()).arg(self.other_names());
        renew
    }

    pub(crate) fn command(&self, verb: &str) -> Cmd {
        let mut command = cmd(verb);
        command.arg((&self.names[0], &self.owner));
        command.arg(self.token_option());
        command
    }

    fn token_option(&self) -> Option<(&str, u64)> {
        self.token.map(|token| ("TOKEN", token))
    }

    fn other_names(&self) -> Vec<(&str, &Vec<u8>)> {
        self.names[1..].iter().map(|name| ("ALSO", name)).collect()
    }
}

/// The token and owner of the name's exclusive holder, as soon as the token is not `known`, or
/// after `wait`. With no holder the token is 0.
pub async fn observe(
    connection: &mut Connection,
    name: &[u8],
    known: u64,
    wait: Duration,
) -> Result<(u64, Option<Vec<u8>>)> {
    let mut observe = cmd("LOCK.OBSERVE");
    observe.arg((name, known, "WAIT", millis(wait)));
    connection.call_blocking(|| (observe.clone(), wait)).await
}

/// `HOST:PID:RANDOM`. Each holding needs its own, so that a late request cannot touch another. The
/// random part makes it unique, and the rest tells an operator where to look.
pub fn new_owner() -> String {
    let system = nix::sys::utsname::uname().expect("the system has a name");
    // A space would begin a candidate's value.
    let host = system.nodename().to_string_lossy().replace(' ', "-");
    // A forked child would repeat the draws of its parent, but has another id.
    let (pid, random) = (std::process::id(), rand::random::<u128>());
    format!("{host}:{pid}:{random:032x}")
}

/// Rounds up, so that the server never counts less than we do.
pub fn millis(time: Duration) -> u128 {
    time.as_nanos().div_ceil(1_000_000)
}
