//! The guard of a lease that renews itself.

use std::fmt;
use std::future::pending;
use std::ops::Deref;
use std::sync::Arc;

use crate::acquiring::{Claim, Grant};
use crate::client::PATIENCE;
use crate::keeper::{self, Upkeep};
use crate::raw::Terms;
use crate::releasing::Release;
use crate::status::{End, Status};
use crate::{Loss, Result};

/// A lease that a task renews until it is released or lost.
///
/// Dropping it releases the lease in the background. [`release`](Self::release) waits for that.
#[must_use = "dropping a lease releases it"]
pub struct Lease(pub(crate) Arc<Held>);

/// What the guards of a re-entered lease share.
pub(crate) struct Held {
    pub grant: Arc<Grant>,
    pub names: Vec<String>,
    pub terms: Terms,
    pub status: Arc<Status>,
    is_given_back: bool,
}

impl Lease {
    pub(crate) fn start(claim: Claim, grant: Grant, upkeep: Upkeep) -> Self {
        let (status, grant) = (Status::new(grant.deadline, claim.session), Arc::new(grant));
        keeper::start(grant.clone(), status.clone(), upkeep);
        Self(Arc::new(Held {
            grant,
            names: claim.names,
            terms: claim.terms,
            status,
            is_given_back: false,
        }))
    }

    /// The fencing token, which is above that of every earlier grant. Send it with each write, and
    /// have the resource refuse one that is lower than any it has seen.
    pub fn token(&self) -> u64 {
        self.0.grant.token
    }

    /// `HOST:PID:RANDOM`, and for a candidate a space and its value.
    pub fn owner(&self) -> &str {
        &self.0.grant.holding.owner
    }

    /// The names that it covers.
    pub fn names(&self) -> &[String] {
        &self.0.names
    }

    /// Whether the lease is still good by the local clock. It asks nobody. Once false, always false.
    pub fn held(&self) -> bool {
        self.0.status.end().is_none()
    }

    /// As [`held`](Self::held), after asking the server.
    pub async fn check(&self) -> Result<bool> {
        let Held { grant, status, .. } = &*self.0;
        let mut connection = grant.client.connection_for(grant.ttl);
        tokio::select! {
            biased;
            _ = status.ended() => {}
            remaining = grant.holding.check(&mut connection, PATIENCE) => {
                if remaining?.is_none() {
                    status.finish(End::Lost(Loss::Gone));
                }
            }
        }
        Ok(self.held())
    }

    /// Ends when the lease is lost. For lack of a renewal, that is a tenth of the TTL before the
    /// server can grant it to another. It never ends for a lease that was released first.
    pub fn lost(&self) -> impl Future<Output = Loss> + Send + use<> {
        let status = self.0.status.clone();
        async move {
            match status.ended().await {
                End::Lost(loss) => loss,
                End::Released => pending().await,
            }
        }
    }

    /// Runs `work`, and drops it if the lease is lost. Work that ends after the loss fails too.
    pub async fn while_held<T>(&self, work: impl IntoFuture<Output = T>) -> Result<T, Loss> {
        let output = tokio::select! {
            biased;
            loss = self.lost() => return Err(loss),
            output = work.into_future() => output,
        };
        self.0.not_lost().map(|()| output)
    }

    /// Ends the lease, unless another guard has re-entered it.
    ///
    /// The error is [`Lost`](crate::ErrorKind::Lost) if it was lost before this call. If no server
    /// answers, or this future is dropped, the release goes on in the background.
    pub async fn release(self) -> Result<()> {
        let verdict = self.0.not_lost();
        let released = match Arc::into_inner(self.0) {
            Some(mut held) => held.give_back().await,
            None => Ok(()),
        };
        verdict?;
        released
    }
}

impl Held {
    pub(crate) fn not_lost(&self) -> Result<(), Loss> {
        match self.status.end() {
            Some(End::Lost(loss)) => Err(loss),
            _ => Ok(()),
        }
    }

    /// A lease that was lost is given back too: the server may still have it, or some of its names.
    fn give_back(&mut self) -> impl Future<Output = Result<()>> + use<> {
        self.is_given_back = true;
        self.status.finish(End::Released);
        Release::of(&self.grant, self.status.session.clone()).start(&self.grant.runtime)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if !self.is_given_back {
            drop(self.give_back());
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Lease")
            .field("names", &self.names())
            .field("owner", &self.owner())
            .field("token", &self.token())
            .field("held", &self.held())
            .finish()
    }
}

/// A lease that others are [tied to](crate::LeaseRequest::session). One renewal keeps them all,
/// and they are lost when it is lost, released or dropped.
#[derive(Debug)]
#[must_use = "dropping a session ends it"]
pub struct Session(pub(crate) Lease);

impl Session {
    /// The name on which the session's own lease is held.
    pub fn name(&self) -> &str {
        &self.0.names()[0]
    }

    /// Ends the session and every lease that is tied to it. See [`Lease::release`].
    pub async fn release(self) -> Result<()> {
        self.0.release().await
    }
}

impl Deref for Session {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.0
    }
}
