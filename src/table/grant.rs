//! Granting, renewing and ending native leases, and keeping stock.

use std::rc::Rc;

use smallvec::SmallVec;

use super::effect::{Change, Grant};
use super::lease::Leases;
use super::{Claim, Class, Ending, Entry, Kind, MaxHold, SessionLease, Token, View};
use crate::clock::Time;

/// How long a repeat of LOCK.COMMIT gets the same answer.
const RECEIPT_MILLIS: u64 = 60_000;

/// One LOCK.ACQUIRE.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// All distinct.
    pub names: SmallVec<[Rc<[u8]>; 1]>,
    pub owner: Rc<[u8]>,
    pub claim: Claim,
    pub ttl: u64,
    pub session: Option<SessionLease>,
    pub max_hold: Option<MaxHold>,
}

/// The lease that a request is about. Without a token, it is whichever the owner has now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holding<'a> {
    pub owner: &'a [u8],
    pub token: Option<Token>,
}

impl<'a> Holding<'a> {
    pub(super) fn of(owner: &'a [u8]) -> Self {
        Self { owner, token: None }
    }

    fn admits(self, grant: Grant) -> bool {
        self.token.is_none_or(|token| token == grant.token)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LeaseError {
    #[error("this owner already holds or awaits a different lease on that name")]
    DifferentLease,
    #[error("this owner holds only some of those names, or holds them under separate tokens")]
    PartlyHeld,
    #[error("that name has a stock, so it takes only UNITS requests with no LIMIT")]
    HasStock,
    #[error("that name has no stock: set one with LOCK.STOCK")]
    NoStock,
    #[error("that name is held or awaited by leases of another kind")]
    InOtherUse,
    #[error("the stock cannot go below the units that are held")]
    StockBelowHeld,
    #[error("the stock would overflow")]
    StockOverflow,
    #[error("UNITS applies only to a counted lease")]
    NotCounted,
    #[error("there is no room for more units, or others are waiting")]
    NoRoom,
    #[error("this request would close a cycle of owners that wait for one another")]
    Deadlock,
    #[error("too many clients are waiting for locks")]
    TooManyWaiters,
    #[error("that name has too many holders")]
    TooManyHolders,
    #[error("there is no memory for another lease")]
    OutOfMemory,
    #[error("that session has ended: its name does not carry that token")]
    NoSession,
    #[error("a session must be an exclusive lease on a whole name")]
    SessionNotExclusive,
    #[error("that lease is tied to a session, so it cannot be one")]
    NestedSession,
    #[error("SESSION needs version 2, and this group has a member of an older release")]
    SessionsTooNew,
    #[error("this name may be held for at most {0} ms from its grant")]
    MaxHold(MaxHold),
    #[error("MAXHOLD cannot be used until every member of the group is upgraded")]
    MaxHoldNeedsUpgrade,
}

/// The lease that an owner has on an entry, whichever way it was taken.
pub(super) fn lease_of(entry: &Entry, holding: Holding) -> Option<(Claim, Grant)> {
    let owner = holding.owner;
    let lease = match entry.leases() {
        Some(leases) => leases.by_owner(owner).map(|held| (held.claim, held.grant)),
        None => (entry.string() == Some(owner)).then(|| (Claim::EXCLUSIVE, entry.grant())),
    };
    lease.filter(|(_, grant)| holding.admits(*grant))
}

impl View<'_> {
    /// The token and the deadline of the owner's lease.
    pub(crate) fn check(&mut self, name: &[u8], holding: Holding) -> Option<(Token, Time)> {
        let (_, grant) = lease_of(self.get(name)?, holding)?;
        Some((grant.token, self.deadline_of(name, grant)))
    }

    pub(super) fn leases(&mut self, name: &[u8]) -> Option<&Leases> {
        self.get(name)?.leases()
    }

    /// Grants a request that nothing stands in the way of. All its names get one token.
    pub(super) fn grant(&mut self, request: &Request) -> Token {
        let grant = self.new_grant(self.now.after(request.ttl));
        let session = request.session.as_ref();
        for name in &request.names {
            let mut id = self.find(name);
            match id {
                None => self.count_new_key(name),
                Some(_) => self.table.activity.count_grant(name),
            }
            if request.claim == Claim::EXCLUSIVE {
                assert!(id.is_none(), "an exclusive lease needs a free name");
                id = self.write_tied(name, None, Change::Put(&request.owner, grant), session);
                self.announce(name, Class::STRING, "set");
                self.announce(name, Class::GENERIC, "expire");
            } else {
                id = id.or_else(|| self.write(name, None, Change::Create(Kind::Leases, grant)));
                let hold = Change::Hold(&request.owner, request.claim, grant);
                self.write_tied(name, id, hold, session);
            }
            self.write_cap(name, id, grant.token, request.max_hold);
        }
        grant.token
    }

    /// Renews the owner's lease on every name, or on none. Returns the first name's token.
    pub(crate) fn renew(
        &mut self,
        names: &[&[u8]],
        holding: Holding,
        ttl: u64,
    ) -> Result<Option<Token>, LeaseError> {
        let mut leases = SmallVec::<[_; 1]>::new();
        for name in names {
            let Some(lease) = self.get(name).and_then(|entry| lease_of(entry, holding)) else {
                return Ok(None);
            };
            leases.push(lease);
        }
        for (name, (_, grant)) in names.iter().zip(&leases) {
            self.admit_renewal(name, *grant, ttl)?;
        }
        for (name, (claim, grant)) in names.iter().zip(&leases) {
            self.extend(name, holding.owner, *claim, *grant, self.now.after(ttl));
        }
        Ok(leases.first().map(|(_, grant)| grant.token))
    }

    /// Answers a repeat of a request that the owner holds in full. Its client may never have had
    /// the token, so a cap does not refuse it, and only limits how far it renews.
    pub(super) fn renew_request(&mut self, request: &Request) -> Token {
        let (holding, mut token) = (Holding::of(&request.owner), Token::default());
        for name in &request.names {
            let lease = self.get(name).and_then(|entry| lease_of(entry, holding));
            let (claim, grant) = lease.expect("the owner holds every name");
            let deadline = self.within_cap(name, grant, self.now.after(request.ttl));
            self.extend(name, holding.owner, claim, grant, deadline);
            token = grant.token;
        }
        token
    }

    /// Renews a counted lease and changes its units.
    pub(crate) fn resize(
        &mut self,
        name: &[u8],
        holding: Holding,
        ttl: u64,
        units: u64,
    ) -> Result<Option<Token>, LeaseError> {
        let Some((claim, grant)) = self.get(name).and_then(|entry| lease_of(entry, holding)) else {
            return Ok(None);
        };
        let Claim::Counted { units: held, limit } = claim else {
            return Err(LeaseError::NotCounted);
        };
        self.admit_renewal(name, grant, ttl)?;
        self.admit_units(name, held, units, limit)?;
        self.extend(
            name,
            holding.owner,
            Claim::Counted { units, limit },
            grant,
            self.now.after(ttl),
        );
        Ok(Some(grant.token))
    }

    /// Whether a lease that has `held` units may have `units`. More must pass no waiter.
    fn admit_units(
        &mut self,
        name: &[u8],
        held: u64,
        units: u64,
        limit: Option<u64>,
    ) -> Result<(), LeaseError> {
        if units <= held {
            return Ok(());
        }
        let awaited = self.table.queues.line(self.db, name).is_some();
        let leases = self
            .leases(name)
            .expect("a counted lease is on a lease key");
        let capacity = limit.or(leases.stock).unwrap_or(0);
        if awaited || leases.units() - held + units > capacity {
            return Err(LeaseError::NoRoom);
        }
        Ok(())
    }

    /// Never shortens.
    fn extend(&mut self, name: &[u8], owner: &[u8], claim: Claim, grant: Grant, deadline: Time) {
        let grant = Grant {
            renewed: self.now.time(),
            deadline: grant.deadline.max(deadline),
            ..grant
        };
        let id = self.find(name);
        if claim == Claim::EXCLUSIVE {
            let max_hold = id.and_then(|id| self.keyspace().get(id).max_hold(grant.token));
            self.write(name, id, Change::Put(owner, grant));
            self.write_cap(name, id, grant.token, max_hold);
            self.announce(name, Class::GENERIC, "expire");
        } else {
            self.write(name, id, Change::Hold(owner, claim, grant));
        }
    }

    pub(crate) fn release(&mut self, name: &[u8], holding: Holding) -> bool {
        let lease = self.check(name, holding);
        lease.is_some_and(|(token, _)| self.end_lease(name, token, &Ending::Released))
    }

    pub(crate) fn break_lease(&mut self, name: &[u8], token: Token, reason: Option<&[u8]>) -> bool {
        let ending = Ending::Broken {
            by: self.table.origins.get(self.origin),
            reason: reason.map(Box::from),
        };
        self.end_lease(name, token, &ending)
    }

    fn end_lease(&mut self, name: &[u8], token: Token, ending: &Ending) -> bool {
        let Some(id) = self.find(name) else {
            return false;
        };
        let entry = self.keyspace().get(id);
        match entry.leases().map(|leases| leases.by_token(token).cloned()) {
            Some(Some(holder)) => {
                self.end_holder(name, id, &holder, ending);
                self.delete_if_empty(name);
            }
            None if entry.token() == token => {
                self.end_key(name, id, ending);
                self.announce(name, Class::GENERIC, "del");
            }
            _ => return false,
        }
        true
    }

    /// The stock, and how much of it is not held.
    pub(crate) fn stock(&mut self, name: &[u8]) -> Option<(u64, u64)> {
        let leases = self.leases(name)?;
        leases.stock.map(|stock| (stock, stock - leases.units()))
    }

    pub(crate) fn set_stock(&mut self, name: &[u8], stock: i64) -> Result<(), LeaseError> {
        let (current, id) = (self.stock(name), self.find(name));
        let line = self.table.queues.line(self.db, name);
        if current.is_none() && (id.is_some() || line.is_some_and(|line| !line.is_all_stock())) {
            return Err(LeaseError::InOtherUse);
        }
        let held = current.map_or(0, |(stock, available)| stock - available);
        let stock = u64::try_from(stock).ok().filter(|stock| *stock >= held);
        let stock = stock.ok_or(LeaseError::StockBelowHeld)?;
        let id = id.or_else(|| {
            let grant = self.new_grant(Time::NEVER);
            self.announce(name, Class::NEW, "new");
            self.write(name, None, Change::Create(Kind::Leases, grant))
        });
        self.write(name, id, Change::Stock(stock));
        Ok(())
    }

    /// Takes `units`, or else the owner's, off the stock and ends its lease.
    pub(crate) fn commit(
        &mut self,
        name: &[u8],
        holding: Holding,
        units: Option<u64>,
    ) -> Result<Option<Token>, LeaseError> {
        let Some(id) = self.find(name) else {
            return Ok(None);
        };
        let entry = self.keyspace().get(id);
        let Some((leases, stock)) = entry.leases().and_then(|l| Some((l, l.stock?))) else {
            return lease_of(entry, holding).map_or(Ok(None), |_| Err(LeaseError::NoStock));
        };
        let holder = leases.by_owner(holding.owner);
        let Some(holder) = holder.filter(|held| holding.admits(held.grant)).cloned() else {
            return Ok(leases.receipts.find(holding));
        };
        let token = holder.grant.token;
        let held = holder
            .claim
            .units()
            .expect("a stock has only counted holders");
        let units = units.unwrap_or(held);
        self.admit_units(name, held, units, None)?;
        self.end_holder(name, id, &holder, &Ending::Committed);
        self.write(name, Some(id), Change::Stock(stock - units));
        let until = self.now.after(RECEIPT_MILLIS);
        self.write(name, Some(id), Change::Receipt(holding.owner, token, until));
        Ok(Some(token))
    }
}
