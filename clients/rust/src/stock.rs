//! Stock, and reservations of it.

use std::fmt;
use std::time::Duration;

use redis::cmd;

use crate::acquiring::{Claim, Grant};
use crate::client::PATIENCE;
use crate::raw::{Moment, new_owner};
use crate::releasing::Release;
use crate::status::Deadline;
use crate::{Client, Error, ErrorKind, Loss, Result};

/// The server keeps the receipt of a sale for a minute. The rest is a margin.
const RECEIPT: Duration = Duration::from_secs(50);

/// How many units a name has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stock {
    /// All that are not sold.
    pub stock: u64,
    /// Those that are not reserved either.
    pub available: u64,
}

impl From<(u64, u64)> for Stock {
    fn from((stock, available): (u64, u64)) -> Self {
        Self { stock, available }
    }
}

impl Client {
    /// `None` if the name has no stock.
    pub async fn stock(&self, name: &str) -> Result<Option<Stock>> {
        let level: Option<(u64, u64)> = self.call(cmd("LOCK.STOCK").arg(name)).await?;
        Ok(level.map(Stock::from))
    }

    /// Sets or creates a stock. It is sent only once, because a repeat would undo a sale in between.
    pub async fn set_stock(&self, name: &str, units: u64) -> Result<Stock> {
        self.change_stock(name, "SET", units.into()).await
    }

    /// Adds to a stock, or takes from it. It is sent only once, so after [`ErrorKind::Unavailable`]
    /// or a dropped future it may or may not have happened.
    pub async fn add_stock(&self, name: &str, units: i64) -> Result<Stock> {
        self.change_stock(name, "ADD", units.into()).await
    }

    async fn change_stock(&self, name: &str, change: &str, units: i128) -> Result<Stock> {
        let (mut connection, mut command) = (self.connection(), cmd("LOCK.STOCK"));
        // This is safe to repeat, and finds a server that answers, if only with a refusal.
        if let Err(error) = connection.call_for::<()>(PATIENCE, &cmd("PING")).await
            && error.is_unavailable()
        {
            return Err(error);
        }
        let level = connection.call_once(command.arg((name, change, units)));
        let level: (u64, u64) = level.await.map_err(Error::explained)?;
        Ok(level.into())
    }

    /// Sets units of a stock aside for `ttl`, queueing for up to `wait`.
    pub async fn reserve(
        &self,
        name: &str,
        units: u64,
        ttl: Duration,
        wait: Duration,
    ) -> Result<Reservation> {
        let mut claim = Claim::new(self, vec![name.into()], ttl);
        (claim.terms.units, claim.wait) = (Some(units), wait);
        let grant = claim.acquire(new_owner()).await?;
        Ok(Reservation {
            deadline: grant.deadline.at,
            grant,
            units,
            state: State::Reserved,
        })
    }
}

/// Units that are set aside. It does not renew itself, so an abandoned cart lapses.
///
/// Dropping it gives the units back in the background, unless they were sold.
#[must_use = "dropping a reservation releases it"]
pub struct Reservation {
    grant: Grant,
    deadline: Moment,
    units: u64,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Reserved,
    /// A commit got no answer. If it made a sale, the receipt lasts until then.
    InDoubt(Moment),
    Sold,
    Gone,
}

impl Reservation {
    /// The fencing token, which also numbers the sale.
    pub fn token(&self) -> u64 {
        self.grant.token
    }

    /// `HOST:PID:RANDOM`.
    pub fn owner(&self) -> &str {
        &self.grant.holding.owner
    }

    /// How many a commit sells: those of the last resize that succeeded, or else of the request.
    pub fn units(&self) -> u64 {
        self.units
    }

    /// Whether the units are still set aside, by the local clock.
    pub fn held(&self) -> bool {
        self.state == State::Reserved && !self.deadline.has_passed()
    }

    /// As [`held`](Self::held), after asking the server.
    pub async fn check(&mut self) -> Result<bool> {
        let mut connection = self.grant.client.connection();
        let check = self.grant.holding.check(&mut connection, PATIENCE);
        if self.held() && check.await?.is_none() {
            self.end_as(State::Gone);
        }
        Ok(self.held())
    }

    /// Changes the number of units, and starts the TTL again. After an error, such as
    /// [`ErrorKind::NoRoom`], or a dropped future, [`units`](Self::units) is as it was.
    /// Once a commit has been sent, the error is [`ErrorKind::Invalid`].
    pub async fn resize(&mut self, units: u64) -> Result<()> {
        if units == 0 {
            return Err(Error::invalid("a number of units must be above 0"));
        }
        if matches!(self.state, State::InDoubt(_) | State::Sold) {
            return Err(Error::invalid(
                "a commit has been sent, so the size is final",
            ));
        }
        let (ttl, sent) = (self.grant.ttl, Moment::now());
        let mut resize = self.grant.holding.renewal(ttl);
        let token: Option<u64> = self.grant.client.call(resize.arg(("UNITS", units))).await?;
        if token.is_none() {
            self.deadline = sent;
            return Err(Loss::Gone.into());
        }
        (self.units, self.deadline) = (units, Deadline::new(sent, ttl, ttl).at);
        Ok(())
    }

    /// Takes [`units`](Self::units) off the stock for good, and returns the token. A repeat sells
    /// nothing more.
    ///
    /// It outwaits an outage for 50 seconds from the first try, while a sale's receipt would last.
    /// [`ErrorKind::Unavailable`] means that nobody can tell, and any other error that nothing was
    /// sold. It is [`ErrorKind::NoRoom`] if a late resize gave up units that are now gone. If this
    /// future is dropped, call it again to learn the outcome.
    pub async fn commit(&mut self) -> Result<u64> {
        let (before, token) = (self.state, self.token());
        let receipt_ends = match before {
            State::Sold => return Ok(token),
            State::Gone => return Err(Loss::Gone.into()),
            State::InDoubt(moment) => moment,
            State::Reserved => Moment::now() + RECEIPT,
        };
        self.state = State::InDoubt(receipt_ends);
        let mut commit = self.grant.holding.command("LOCK.COMMIT");
        // A late copy of a resize may have changed what the server holds.
        commit.arg(("UNITS", self.units));
        let mut connection = self.grant.client.connection();
        let sold = connection.call_for(receipt_ends.left(), &commit).await;
        let is_only_try = before == State::Reserved && !connection.has_unanswered();
        let unknown = |why: &str| {
            let message = format!("sale {token} may have been made: {why}");
            Err(Error::new(ErrorKind::Unavailable, message))
        };
        match sold {
            Ok(Some::<u64>(_)) => {
                self.end_as(State::Sold);
                Ok(token)
            }
            Ok(None) if is_only_try || !receipt_ends.has_passed() => {
                self.end_as(State::Gone);
                Err(Loss::Gone.into())
            }
            Ok(None) => unknown("its receipt would be gone by now"),
            Err(error) if is_only_try => {
                self.state = before;
                Err(error)
            }
            // A refusal says nothing of the copy that got no answer.
            Err(error) => unknown(&error.to_string()),
        }
    }

    /// Gives the units back, unless they were sold. If no server answers, or this future is
    /// dropped, that goes on in the background.
    pub async fn release(mut self) -> Result<()> {
        match self.give_back() {
            Some(outcome) => outcome.await,
            None => Ok(()),
        }
    }

    /// A copy of the request that is still on its way would reserve the units a second time.
    fn end_as(&mut self, state: State) {
        self.state = state;
        let release = Release::of(&self.grant, None);
        if release.in_doubt_until.is_some() {
            drop(release.start(&self.grant.runtime));
        }
    }

    fn give_back(&mut self) -> Option<impl Future<Output = Result<()>> + use<>> {
        let state = std::mem::replace(&mut self.state, State::Gone);
        let may_be_held = !matches!(state, State::Sold | State::Gone);
        may_be_held.then(|| Release::of(&self.grant, None).start(&self.grant.runtime))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        drop(self.give_back());
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Reservation")
            .field("owner", &self.owner())
            .field("token", &self.token())
            .field("held", &self.held())
            .finish()
    }
}
