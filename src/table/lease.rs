//! The value of a key of type `lease`: shared, range and counted holders, and a stock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ahash::HashMap;
use serde::{Deserialize, Serialize};

use super::effect::Grant;
use super::receipts::Receipts;
use super::spans::Conflicts;
use super::{MaxHold, OriginId, Token};
use crate::clock::Time;
use crate::limits;

/// What the maps of a key take when they hold one item.
const BASE_BYTES: usize = 1536;
/// What a holder takes besides its owner.
const HOLDER_BYTES: usize = 320;

/// What a lease is a claim to. Part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Claim {
    /// All of the name, or the part `[start, end)`.
    Span {
        shared: bool,
        range: Option<(i64, i64)>,
    },
    /// Units of the request's own limit or, without one, of the name's stock.
    Counted { units: u64, limit: Option<u64> },
}

impl Claim {
    /// The claim that a plain string key is.
    pub(crate) const EXCLUSIVE: Self = Self::Span {
        shared: false,
        range: None,
    };

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Span { shared: false, .. } => "exclusive",
            Self::Span { shared: true, .. } => "shared",
            Self::Counted { limit: Some(_), .. } => "limit",
            Self::Counted { limit: None, .. } => "stock",
        }
    }

    pub(crate) fn range(self) -> Option<(i64, i64)> {
        match self {
            Self::Span { range, .. } => range,
            Self::Counted { .. } => None,
        }
    }

    pub(crate) fn units(self) -> Option<u64> {
        match self {
            Self::Span { .. } => None,
            Self::Counted { units, .. } => Some(units),
        }
    }

    pub(super) fn is_shared(self) -> bool {
        matches!(self, Self::Span { shared: true, .. })
    }

    pub(super) fn stock_units(self) -> Option<u64> {
        match self {
            Self::Counted { units, limit: None } => Some(units),
            _ => None,
        }
    }

    /// Whether asking for `other` is asking again. A limit is not part of the lease.
    pub(super) fn is_retried_by(self, other: Self) -> bool {
        (self.name(), self.range(), self.units()) == (other.name(), other.range(), other.units())
    }
}

#[derive(Clone)]
pub(super) struct Holder {
    pub owner: Arc<[u8]>,
    pub claim: Claim,
    pub grant: Grant,
    pub max_hold: Option<MaxHold>,
    pub origin: OriginId,
}

#[derive(Default)]
pub(crate) struct Leases {
    holders: BTreeMap<Token, Holder>,
    tokens: HashMap<Arc<[u8]>, Token>,
    deadlines: BTreeSet<(Time, Token)>,
    /// Counted holders are left out: each of them conflicts with every span.
    pub(super) conflicts: Conflicts,
    units: u64,
    pub(super) stock: Option<u64>,
    pub(super) receipts: Receipts,
    member_bytes: usize,
}

impl Leases {
    pub(super) fn len(&self) -> usize {
        self.holders.len()
    }

    pub(super) fn bytes(&self) -> usize {
        BASE_BYTES + self.member_bytes + self.receipts.bytes()
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.member_bytes >= limits::WHOLE_KEY_BYTES
    }

    /// Units held by counted leases. Zero when the holders are of another kind.
    pub(super) fn units(&self) -> u64 {
        self.units
    }

    /// Holders, oldest first.
    pub(super) fn holders(&self) -> impl DoubleEndedIterator<Item = &Holder> {
        self.holders.values()
    }

    pub(super) fn holder_after(&self, token: Token) -> Option<&Holder> {
        Some(self.holders.range(Token(token.0 + 1)..).next()?.1)
    }

    /// Holders, the one that ends soonest first.
    pub(super) fn by_deadline(&self) -> impl DoubleEndedIterator<Item = &Holder> {
        self.deadlines.iter().map(|(_, token)| &self.holders[token])
    }

    /// The holder that ends last.
    pub(super) fn last_to_end(&self) -> Option<Token> {
        self.deadlines.last().map(|(_, token)| *token)
    }

    pub(super) fn by_token(&self, token: Token) -> Option<&Holder> {
        self.holders.get(&token)
    }

    pub(super) fn by_owner(&self, owner: &[u8]) -> Option<&Holder> {
        self.by_token(*self.tokens.get(owner)?)
    }

    /// When the first holder or receipt ends.
    pub(super) fn due(&self) -> Time {
        let holder = self.deadlines.first().map(|(time, _)| *time);
        holder.unwrap_or(Time::NEVER).min(self.receipts.due())
    }

    /// When the key is gone.
    pub(super) fn ends(&self) -> Time {
        match self.stock {
            Some(_) => Time::NEVER,
            None => self.deadlines.last().map_or(Time(0), |(time, _)| *time),
        }
    }

    /// Adds or renews a holder, and returns the owner's earlier lease.
    pub(super) fn hold(&mut self, holder: Holder) -> Option<Holder> {
        // Should this lease lapse, the receipt for an older one must not answer its LOCK.COMMIT.
        self.receipts.supersede(&holder.owner);
        // A leader of the first release forgets a superseded receipt, and so never ends it.
        self.receipts.drop_through(holder.grant.renewed);
        let earlier = self.tokens.get(&holder.owner).copied();
        let earlier = earlier.and_then(|token| self.unhold(token));
        let token = holder.grant.token;
        self.tokens.insert(holder.owner.clone(), token);
        self.deadlines.insert((holder.grant.deadline, token));
        match holder.claim.units() {
            Some(units) => self.units += units,
            None => self.conflicts.insert(holder.claim, token.0),
        }
        self.member_bytes += HOLDER_BYTES + holder.owner.len();
        self.holders.insert(token, holder);
        earlier
    }

    pub(super) fn cap(&mut self, token: Token, max_hold: MaxHold) -> Option<()> {
        self.holders.get_mut(&token)?.max_hold = Some(max_hold);
        Some(())
    }

    pub(super) fn unhold(&mut self, token: Token) -> Option<Holder> {
        let holder = self.holders.remove(&token)?;
        self.tokens.remove(&holder.owner);
        shrink_if_sparse(&mut self.tokens);
        self.deadlines.remove(&(holder.grant.deadline, token));
        match holder.claim.units() {
            Some(units) => self.units -= units,
            None => self.conflicts.remove(holder.claim, token.0),
        }
        self.member_bytes -= HOLDER_BYTES + holder.owner.len();
        Some(holder)
    }
}

/// A stock outlives its crowd, and must not keep the room that the crowd took.
fn shrink_if_sparse<V>(map: &mut HashMap<Arc<[u8]>, V>) {
    if map.capacity() > 64 && map.len() < map.capacity() / 8 {
        map.shrink_to(map.len() * 2);
    }
}
