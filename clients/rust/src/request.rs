//! The ways to ask for a lease.

use std::future::pending;
use std::ops::Range;
use std::pin::Pin;
use std::time::Duration;

use crate::acquiring::Claim;
use crate::client::FOREVER;
use crate::keeper::Upkeep;
use crate::raw::new_owner;
use crate::{Client, Error, ErrorKind, Holder, Lease, Result, Session};

const DEFAULT_TTL: Duration = Duration::from_secs(30);

impl Client {
    /// A mutex, unless the request is made [shared](LeaseRequest::shared) or given a
    /// [range](LeaseRequest::range).
    pub fn lock(&self, name: impl Into<String>) -> LeaseRequest<'static> {
        self.lock_all([name])
    }

    /// All of up to 64 names at one instant, under one token, or none of them.
    pub fn lock_all(
        &self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> LeaseRequest<'static> {
        let names = names.into_iter().map(Into::into).collect();
        LeaseRequest {
            claim: Claim::new(self, names, DEFAULT_TTL),
            ttl: None,
            session_ttl: None,
            holder: None,
        }
    }

    /// One of `limit` units, or as many as [`units`](LeaseRequest::units) says.
    pub fn semaphore(&self, name: impl Into<String>, limit: u64) -> LeaseRequest<'static> {
        let mut request = self.lock(name);
        request.claim.terms.limit = Some(limit);
        request
    }

    /// Stands for election. The lease is the term of office, and [observers](Self::observe) are
    /// told `value`, such as the leader's address.
    pub fn campaign(
        &self,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> LeaseRequest<'static> {
        let mut request = self.lock(name);
        request.claim.value = Some(value.into());
        request
    }

    /// Takes one of `limit` turns in any time `per`, queueing for up to `wait`. The window slides.
    pub async fn rate_limit(
        &self,
        name: &str,
        limit: u64,
        per: Duration,
        wait: Duration,
    ) -> Result<()> {
        let mut claim = Claim::new(self, vec![name.into()], per);
        (claim.terms.limit, claim.wait) = (Some(limit), wait);
        claim.acquire_and_leave().await
    }

    /// Opens a session on a new name that begins with `session:`.
    pub async fn session(&self, ttl: Duration) -> Result<Session> {
        let name = format!("session:{}", new_owner());
        self.session_named(&name, ttl).await
    }

    /// Opens a session on this name, for a user whose rights cover only some names.
    pub async fn session_named(&self, name: &str, ttl: Duration) -> Result<Session> {
        self.lock(name).ttl(ttl).await.map(Session)
    }
}

/// A request for a [`Lease`]. Await it to send it.
///
/// It fails with [`ErrorKind::NotAcquired`] if others have the name for the whole wait. A request
/// that fails or is dropped leaves the queue, and whatever it was granted is given back.
#[must_use = "nothing is sent until it is awaited"]
pub struct LeaseRequest<'a> {
    claim: Claim,
    ttl: Option<Duration>,
    session_ttl: Option<Duration>,
    holder: Option<&'a mut Holder>,
}

impl LeaseRequest<'_> {
    /// How long the lease lasts without a renewal. The default is 30 seconds, or a shorter cap.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// How long to queue, also through outages. The default is 0, and `Duration::MAX` is no limit.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.claim.wait = wait;
        self
    }

    /// Shares the name with other shared leases, as readers do.
    pub fn shared(mut self) -> Self {
        self.claim.terms.shared = true;
        self
    }

    /// Covers only this part of the name.
    pub fn range(mut self, range: Range<i64>) -> Self {
        self.claim.terms.range = Some(range);
        self
    }

    /// How many of a semaphore's units to take. The default is 1.
    pub fn units(mut self, units: u64) -> Self {
        self.claim.terms.units = Some(units);
        self
    }

    /// Has the server refuse any renewal that would reach past this time from the grant. The lease
    /// is then lost at its last deadline.
    pub fn max_hold(mut self, cap: Duration) -> Self {
        self.claim.terms.max_hold = Some(cap);
        self
    }

    /// Fails with [`ErrorKind::Deadlock`] rather than close a cycle of waits. The server sees only
    /// the cycles of leases that were taken through [`Holder`]s.
    pub fn no_deadlock(mut self) -> Self {
        self.claim.terms.no_deadlock = true;
        self
    }

    /// Ties the lease to a session. It then lasts as long as the session, with no TTL and no
    /// renewals of its own, unless it has a [cap](Self::max_hold).
    pub fn session(mut self, session: &Session) -> Self {
        self.claim.terms.session = Some((session.name().into(), session.token()));
        self.claim.session = Some(session.0.0.status.clone());
        self.session_ttl = Some(session.0.0.grant.ttl);
        self
    }

    /// If `holder` has this lease already, gives another guard of it. The last guard releases it.
    pub fn reentrant(self, holder: &mut Holder) -> LeaseRequest<'_> {
        LeaseRequest {
            claim: self.claim,
            ttl: self.ttl,
            session_ttl: self.session_ttl,
            holder: Some(holder),
        }
    }

    async fn send(mut self) -> Result<Lease> {
        let mut claim = self.claim;
        let cap = claim.terms.max_hold;
        let upkeep = match (self.session_ttl, cap) {
            (Some(session_ttl), None) => Upkeep::Checks(session_ttl / 5),
            _ => Upkeep::Renewals,
        };
        claim.ttl = match upkeep {
            Upkeep::Renewals => (self.ttl).unwrap_or(DEFAULT_TTL.min(cap.unwrap_or(FOREVER))),
            Upkeep::Checks(_) => FOREVER,
        };
        let owner = match &mut self.holder {
            Some(holder) => match holder.reenter(&claim)? {
                Some(lease) => return Ok(lease),
                None => holder.owner_for(&claim.names),
            },
            None => new_owner(),
        };
        let session_end = async {
            match &claim.session {
                Some(session) => session.ended().await,
                None => pending().await,
            }
        };
        let grant = tokio::select! {
            biased;
            _ = session_end => return Err(Error::new(ErrorKind::SessionEnded, "the session has ended")),
            grant = claim.acquire(owner) => grant?,
        };
        let lease = Lease::start(claim, grant, upkeep);
        if let Some(holder) = self.holder {
            holder.add(&lease);
        }
        Ok(lease)
    }
}

impl<'a> IntoFuture for LeaseRequest<'a> {
    type Output = Result<Lease>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<Lease>> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}
