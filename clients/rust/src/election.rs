//! Following a leader without standing for election.

use std::time::Duration;

use tokio::time::sleep;

use crate::client::{PATIENCE, SLICE};
use crate::raw::{self, Connection, Moment};
use crate::{Client, Result};

const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

/// The exclusive holder of a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    /// Its fencing token, which serves as the number of its term.
    pub token: u64,
    /// As [`Lease::owner`](crate::Lease::owner) gives it.
    pub owner: String,
    /// What it gave to [`Client::campaign`], or nothing.
    pub value: String,
}

/// Follows the leader of one name, on a connection of its own. It holds nobody up.
pub struct Observer {
    name: String,
    connection: Connection,
    known: Option<u64>,
}

impl Client {
    /// Follows whoever [campaigns](Self::campaign) for this name.
    pub fn observe(&self, name: impl Into<String>) -> Observer {
        Observer {
            name: name.into(),
            connection: self.connection(),
            known: None,
        }
    }
}

impl Observer {
    /// The present leader at the first call, and then each change. `None` means no leader.
    ///
    /// After the first answer it outlasts any outage. A leader that came and went between two
    /// answers is not reported. A dropped call loses nothing.
    pub async fn next(&mut self) -> Result<Option<Leader>> {
        let out_of_patience = Moment::now() + PATIENCE;
        let (known, wait) = self.known.map_or((0, Duration::ZERO), |it| (it, SLICE));
        loop {
            let may_wait = self.known.is_some() || !out_of_patience.has_passed();
            match raw::observe(&mut self.connection, self.name.as_bytes(), known, wait).await {
                Ok((token, _)) if self.known == Some(token) => {}
                Ok((token, owner)) => {
                    self.known = Some(token);
                    let owner = String::from_utf8_lossy(&owner.unwrap_or_default()).into_owned();
                    let value = owner.split_once(' ').unwrap_or_default().1.into();
                    return Ok((token != 0).then_some(Leader {
                        token,
                        owner,
                        value,
                    }));
                }
                Err(error) if error.is_unavailable() && may_wait => sleep(OUTAGE_PAUSE).await,
                Err(error) => return Err(error.explained()),
            }
        }
    }
}
