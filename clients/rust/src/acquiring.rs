//! Getting a grant, through waits and outages, and leaving nothing held if that fails.

use std::sync::Arc;
use std::time::Duration;

use redis::cmd;
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::client::{FOREVER, PATIENCE, SLICE};
use crate::raw::{Connection, Holding, Moment, RETRY_PAUSE, Terms, new_owner};
use crate::releasing::Release;
use crate::reports::Info;
use crate::status::{Deadline, Status};
use crate::{Client, Error, ErrorKind, Result, keeper};

/// For a wait that has no connection of its own.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long a request that got no answer is taken to be still on its way.
const LATE_ARRIVAL: Duration = Duration::from_secs(3);
const AT_ONCE: Moment = Moment(Duration::ZERO);

/// What is asked for.
pub(crate) struct Claim {
    pub client: Client,
    pub names: Vec<String>,
    pub terms: Terms,
    pub ttl: Duration,
    pub wait: Duration,
    /// A candidate's value.
    pub value: Option<String>,
    pub session: Option<Arc<Status>>,
}

/// A lease that the server has granted. Whoever has this must release it.
pub(crate) struct Grant {
    pub client: Client,
    pub holding: Holding,
    pub token: u64,
    pub ttl: Duration,
    /// The first, which renewals do not change.
    pub deadline: Deadline,
    /// See [`Release::in_doubt_until`].
    pub in_doubt_until: Option<Moment>,
    pub runtime: Handle,
}

/// One owner's try. If it is dropped unclaimed, it gives back whatever the server may have granted.
struct Attempt<'a> {
    claim: &'a Claim,
    holding: Holding,
    connection: Connection,
    runtime: Handle,
    has_waited: bool,
    is_claimed: bool,
}

impl Claim {
    pub(crate) fn new(client: &Client, names: Vec<String>, ttl: Duration) -> Self {
        Self {
            client: client.clone(),
            names,
            terms: Terms::default(),
            ttl,
            wait: Duration::ZERO,
            value: None,
            session: None,
        }
    }

    /// A lease whose deadline is known, and has not passed.
    pub(crate) async fn acquire(&self, mut owner: String) -> Result<Grant> {
        self.validate()?;
        let give_up = Moment::now() + self.wait.min(FOREVER);
        loop {
            let (mut attempt, began) = (self.attempt(owner), Moment::now());
            let token = attempt.ask(give_up).await?;
            if let Some(deadline) = attempt.find_deadline(began).await? {
                attempt.is_claimed = true;
                return Ok(Grant {
                    client: self.client.clone(),
                    holding: attempt.holding.clone(),
                    token,
                    ttl: self.ttl,
                    deadline,
                    in_doubt_until: attempt.in_doubt_until(),
                    runtime: attempt.runtime.clone(),
                });
            }
            if give_up.has_passed() {
                let message = format!("the lease on {} ended before it could be used", self.name());
                return Err(Error::new(ErrorKind::NotAcquired, message));
            }
            // That holding is over. Nothing that was sent for it may reach the next.
            owner = new_owner();
        }
    }

    /// A lease that nobody will count on or release.
    pub(crate) async fn acquire_and_leave(&self) -> Result<()> {
        self.validate()?;
        let mut attempt = self.attempt(new_owner());
        attempt.ask(Moment::now() + self.wait.min(FOREVER)).await?;
        attempt.is_claimed = true;
        Ok(())
    }

    fn attempt(&self, mut owner: String) -> Attempt<'_> {
        owner.extend(self.value.iter().map(|value| format!(" {value}")));
        let names = self.names.iter().map(|name| name.clone().into()).collect();
        let token = None;
        Attempt {
            claim: self,
            holding: Holding {
                names,
                owner,
                token,
            },
            connection: self.client.connection().in_slices_of(SLICE),
            runtime: Handle::current(),
            has_waited: false,
            is_claimed: false,
        }
    }

    fn name(&self) -> String {
        format!("{:?}", self.names.join(", "))
    }

    fn validate(&self) -> Result<()> {
        let terms = &self.terms;
        let is_time = |time| (Duration::from_millis(1)..=FOREVER).contains(&time);
        let is_counted = terms.limit.is_some() || terms.units.is_some();
        let has_several = self.names.len() > 1;
        let problem = if self.names.is_empty() {
            "give at least one name"
        } else if self.names.iter().any(String::is_empty) {
            "a name must not be empty"
        } else if !is_time(self.ttl) || !terms.max_hold.is_none_or(is_time) {
            "a TTL or a cap must be between a millisecond and ten years"
        } else if terms.range.as_ref().is_some_and(|range| range.is_empty()) {
            "a range must start below its end"
        } else if terms.range.is_some() && has_several {
            "a range takes only one name"
        } else if is_counted && (terms.shared || terms.range.is_some() || has_several) {
            "a counted lease takes one whole name, and is not shared"
        } else if terms.limit == Some(0) || terms.units == Some(0) {
            "a limit or a number of units must be above 0"
        } else if terms.limit.is_some() && terms.units > terms.limit {
            "the units must not be above the limit"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

impl Attempt<'_> {
    /// The token. Every repeat has the same owner, so it finds the grant or the place of the last.
    async fn ask(&mut self, give_up: Moment) -> Result<u64> {
        let claim = self.claim;
        let out_of_patience = give_up.max(Moment::now() + PATIENCE);
        // A free name costs no connection, so there is no wait until the name is seen to be taken.
        let mut permit = None;
        loop {
            let until = if permit.is_some() { give_up } else { AT_ONCE };
            let ask = (self.holding).acquire(&mut self.connection, &claim.terms, claim.ttl, until);
            let slice_ends = Moment::now() + SLICE;
            match ask.await {
                Ok(Some(token)) => return Ok(*self.holding.token.insert(token)),
                // A pause of this process may have let one slice's `WAIT` run out.
                Ok(None) if slice_ends.has_passed() && !until.has_passed() => {}
                // An early refusal is of a request that can never be granted.
                Ok(None) if permit.is_some() || give_up.has_passed() => {
                    let message = format!("{} is busy", claim.name());
                    return Err(Error::new(ErrorKind::NotAcquired, message));
                }
                Ok(None) => {
                    self.has_waited = true;
                    permit = claim.client.0.waits.try_acquire().ok();
                    if permit.is_none() {
                        sleep(POLL_INTERVAL.min(give_up.left())).await;
                    }
                }
                Err(error) if error.is_unavailable() && !out_of_patience.has_passed() => {
                    sleep(RETRY_PAUSE).await;
                }
                Err(error) => return Err(error.explained()),
            }
        }
    }

    fn in_doubt_until(&self) -> Option<Moment> {
        (self.connection.has_unanswered()).then(|| Moment::now() + LATE_ARRIVAL)
    }

    /// `None` if the lease has ended already.
    async fn find_deadline(&self, began: Moment) -> Result<Option<Deadline>> {
        let ttl = self.claim.ttl;
        // The grant came no earlier than the first request. A renewal gives a later start.
        if !self.has_waited && !(began + ttl / 2).has_passed() {
            return Ok(Some(Deadline::new(began, ttl, ttl)));
        }
        let out_of_patience = Moment::now() + PATIENCE;
        loop {
            match self.renew().await {
                // Only a pause of this process, or a cap, leaves so little of a lease.
                Ok(Some(deadline)) if deadline.at.has_passed() => {
                    if out_of_patience.has_passed() {
                        return Ok(None);
                    }
                }
                Err(error) if error.is_unavailable() && !out_of_patience.has_passed() => {}
                outcome => return outcome,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn renew(&self) -> Result<Option<Deadline>> {
        let (holding, ttl) = (&self.holding, self.claim.ttl);
        let mut connection = self.claim.client.connection_for(ttl);
        let mut deadline = match keeper::renew(&mut connection, holding, ttl).await? {
            Some(deadline) if deadline.is_capped && self.claim.session.is_some() => deadline,
            other => return Ok(other),
        };
        // That may be the session's deadline, which will move. The lease's age tells its own.
        let (sent, mut ask) = (Moment::now(), cmd("LOCK.INFO"));
        let info: Option<Info> = (connection.call_if_allowed(ask.arg(&holding.names[0]))).await?;
        let mut holders = info.iter().flat_map(|info| &info.holders);
        if let Some(holder) = holders.find(|it| Some(it.token) == holding.token) {
            let left = ttl.saturating_sub(holder.age + Duration::from_millis(1));
            deadline.at = deadline.at.max(Deadline::new(sent, left, ttl).at);
        }
        Ok(Some(deadline))
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let in_doubt_until = self.in_doubt_until();
        if self.is_claimed || (self.holding.token.is_none() && in_doubt_until.is_none()) {
            return;
        }
        let release = Release {
            client: self.claim.client.clone(),
            holding: self.holding.clone(),
            ttl: self.claim.ttl,
            session: self.claim.session.clone(),
            in_doubt_until,
        };
        drop(release.start(&self.runtime));
    }
}
