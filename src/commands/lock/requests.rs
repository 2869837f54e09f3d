//! Each lock request and its result. They know no protocol, so every way in shares their rules.

use std::rc::Rc;

use super::fields::{Count, Field, Invalid, Names, Owner, Problem, Ttl};
use crate::clock::Time;
use crate::commands::ClientId;
use crate::table::{
    Acquired, Claim, LeaseError, MaxHold, Request, SessionLease, Token, View, WaiterId,
};

/// Either way, nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LockError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Lease(#[from] LeaseError),
}

pub(crate) struct Acquire<'a> {
    pub names: Names<'a>,
    pub owner: Owner<'a>,
    pub ttl: Ttl,
    /// Milliseconds.
    pub wait: Option<i64>,
    pub shared: bool,
    pub no_deadlock: bool,
    pub range: Option<(i64, i64)>,
    pub limit: Option<Count>,
    pub units: Option<Count>,
    /// The name and the token of the lease to tie this one to.
    pub session: Option<(&'a [u8], Token)>,
    pub max_hold: Option<Count>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Acquisition {
    Granted(Token),
    Refused,
    Queued { waiter: WaiterId, until: Time },
}

impl<'a> Acquire<'a> {
    /// An exclusive lease on one name, with no wait.
    pub(crate) fn new(name: &'a [u8], owner: Owner<'a>, ttl: Ttl) -> Self {
        Self {
            names: Names::new(name),
            owner,
            ttl,
            wait: None,
            shared: false,
            no_deadlock: false,
            range: None,
            limit: None,
            units: None,
            session: None,
            max_hold: None,
        }
    }

    /// `client` is who would wait, or `None` where nothing may. `has_room` says whether there is
    /// memory for something new.
    pub(crate) fn run(
        &self,
        keys: &mut View,
        client: Option<ClientId>,
        has_room: bool,
    ) -> Result<Acquisition, LockError> {
        let wait = Field::Wait.unsigned(self.wait.unwrap_or(0))?;
        let claim = self.claim()?;
        let names = self
            .names
            .iter()
            .map(|name| Field::Name.bounded(name).map(Rc::from));
        let request = Request {
            names: names.collect::<Result<_, _>>()?,
            owner: Field::Owner.bounded(self.owner.get())?.into(),
            claim,
            ttl: self.ttl.millis(),
            session: self.session()?,
            max_hold: self.max_hold.and_then(|cap| MaxHold::new(cap.get())),
        };
        Ok(
            match keys.acquire(request, client.filter(|_| wait > 0), has_room)? {
                Acquired::Granted(token) => Acquisition::Granted(token),
                Acquired::Refused => Acquisition::Refused,
                Acquired::Queued(waiter) => {
                    if let Some(client) = client.filter(|_| self.no_deadlock) {
                        keys.table.refuse_deadlock(waiter, client, keys.now)?;
                    }
                    let until = keys.now.after(wait);
                    Acquisition::Queued { waiter, until }
                }
            },
        )
    }

    fn session(&self) -> Result<Option<SessionLease>, Invalid> {
        let Some((name, token)) = self.session else {
            return Ok(None);
        };
        let name = Field::Session.bounded(name)?.into();
        Ok(Some(SessionLease { name, token }))
    }

    fn claim(&self) -> Result<Claim, Invalid> {
        let (shared, range, has_also) = (self.shared, self.range, self.names.len() > 1);
        let field = match (self.limit, self.units) {
            (Some(_), _) => Field::Limit,
            (None, Some(_)) => Field::Units,
            (None, None) => {
                if let Some((start, end)) = range {
                    Field::Range.refuse_if(has_also, Problem::WithAlso)?;
                    Field::Range.refuse_if(start >= end, Problem::Backwards)?;
                }
                return Ok(Claim::Span { shared, range });
            }
        };
        field.refuse_if(shared || range.is_some() || has_also, Problem::CountedSpan)?;
        let (units, limit) = (self.units.map_or(1, Count::get), self.limit.map(Count::get));
        Field::Units.refuse_if(
            limit.is_some_and(|limit| units > limit),
            Problem::AboveLimit,
        )?;
        Ok(Claim::Counted { units, limit })
    }
}

pub(crate) struct Renew<'a> {
    pub names: Names<'a>,
    pub owner: Owner<'a>,
    pub ttl: Ttl,
    pub token: Option<Token>,
    pub units: Option<Count>,
}

impl Renew<'_> {
    /// The lease's token, if it is still held.
    pub(crate) fn run(&self, keys: &mut View) -> Result<Option<Token>, LockError> {
        let (holding, ttl) = (self.owner.holding(self.token), self.ttl.millis());
        let Some(units) = self.units else {
            return Ok(keys.renew(&self.names, holding, ttl)?);
        };
        Field::Units.refuse_if(self.names.len() > 1, Problem::WithAlso)?;
        Ok(keys.resize(self.names[0], holding, ttl, units.get())?)
    }
}

pub(crate) struct Release<'a> {
    pub names: Names<'a>,
    pub owner: Owner<'a>,
    pub token: Option<Token>,
}

impl Release<'_> {
    /// How many leases it ended.
    pub(crate) fn run(&self, keys: &mut View) -> usize {
        let (names, holding) = (self.names.iter(), self.owner.holding(self.token));
        names.filter(|name| keys.release(name, holding)).count()
    }
}

pub(crate) struct Check<'a> {
    pub name: &'a [u8],
    pub owner: Owner<'a>,
    pub token: Option<Token>,
}

pub(crate) struct Held {
    pub token: Token,
    /// Milliseconds, or `None` with no TTL.
    pub left: Option<u64>,
}

impl Check<'_> {
    pub(crate) fn run(&self, keys: &mut View) -> Option<Held> {
        let (token, deadline) = keys.check(self.name, self.owner.holding(self.token))?;
        let left = keys.left(deadline);
        Some(Held { token, left })
    }
}

pub(crate) struct Commit<'a> {
    pub name: &'a [u8],
    pub owner: Owner<'a>,
    pub token: Option<Token>,
    pub units: Option<Count>,
}

impl Commit<'_> {
    /// The token of the sale, whether it was made now or has a receipt.
    pub(crate) fn run(&self, keys: &mut View) -> Result<Option<Token>, LockError> {
        let (holding, units) = (self.owner.holding(self.token), self.units.map(Count::get));
        Ok(keys.commit(self.name, holding, units)?)
    }
}

pub(crate) struct Stock<'a> {
    pub name: &'a [u8],
    pub change: Option<StockChange>,
}

#[derive(Clone, Copy)]
pub(crate) enum StockChange {
    Set(i64),
    Add(i64),
}

pub(crate) struct StockLevel {
    pub stock: u64,
    pub available: u64,
}

impl Stock<'_> {
    /// The stock afterwards, if the name has one.
    pub(crate) fn run(
        &self,
        keys: &mut View,
        has_room: bool,
    ) -> Result<Option<StockLevel>, LockError> {
        if let Some(change) = self.change {
            let current = keys.stock(self.name).map(|(stock, _)| stock as i64);
            let new = match change {
                StockChange::Set(units) => Some(units),
                StockChange::Add(units) => current.unwrap_or(0).checked_add(units),
            };
            let new = new.ok_or(LeaseError::StockOverflow)?;
            if current.is_none() && !has_room {
                return Err(LeaseError::OutOfMemory.into());
            }
            keys.set_stock(Field::Name.bounded(self.name)?, new)?;
        }
        let level = keys.stock(self.name);
        Ok(level.map(|(stock, available)| StockLevel { stock, available }))
    }
}

pub(crate) struct Break<'a> {
    pub name: &'a [u8],
    pub token: Token,
    pub reason: Option<&'a [u8]>,
}

impl Break<'_> {
    /// Whether it ended a lease.
    pub(crate) fn run(&self, keys: &mut View) -> Result<bool, LockError> {
        let reason = self.reason.map(|text| Field::Reason.bounded(text));
        Ok(keys.break_lease(self.name, self.token, reason.transpose()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Now;
    use crate::table::{OriginId, Table};

    #[test]
    fn a_refusal_names_its_field() {
        let count = |number| Count::new(Field::Units, number).ok();
        let long = [b'x'; 5000];
        let plain = || {
            let ttl = Ttl::new(100, Now::default()).unwrap();
            Acquire::new(b"k", Owner::new(b"a").unwrap(), ttl)
        };
        let mut table = Table::default();
        let mut keys = table.view(0, Now::default(), OriginId::UNKNOWN);
        for (request, field) in [
            (
                Acquire {
                    wait: Some(-1),
                    ..plain()
                },
                Field::Wait,
            ),
            (
                Acquire {
                    range: Some((2, 2)),
                    ..plain()
                },
                Field::Range,
            ),
            (
                Acquire {
                    shared: true,
                    limit: count(2),
                    ..plain()
                },
                Field::Limit,
            ),
            (
                Acquire {
                    units: count(3),
                    limit: count(2),
                    ..plain()
                },
                Field::Units,
            ),
            (
                Acquire {
                    names: Names::new(&long),
                    ..plain()
                },
                Field::Name,
            ),
            (
                Acquire {
                    owner: Owner::new(&long).unwrap(),
                    ..plain()
                },
                Field::Owner,
            ),
        ] {
            let refusal = request.run(&mut keys, None, true);
            assert!(
                matches!(refusal, Err(LockError::Invalid(invalid)) if invalid.field == field),
                "{refusal:?}"
            );
        }
        assert_eq!(
            plain().run(&mut keys, None, true),
            Ok(Acquisition::Granted(Token(1)))
        );
    }
}
