//! The recent sales of a stock, so that a repeated LOCK.COMMIT gets the same answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Holding, Token};
use crate::clock::Time;

/// What a receipt takes besides its owner.
const RECEIPT_BYTES: usize = 320;

#[derive(Debug)]
pub(super) struct Receipt {
    pub owner: Arc<[u8]>,
    pub token: Token,
    pub until: Time,
}

#[derive(Default)]
pub(super) struct Receipts {
    by_token: BTreeMap<Token, Receipt>,
    /// The receipt of each owner that has not reserved again since.
    current: BTreeMap<Arc<[u8]>, Token>,
    ends: BTreeSet<(Time, Token)>,
    bytes: usize,
}

impl Receipts {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The token of the sale that a holding ended in.
    pub(super) fn find(&self, holding: Holding) -> Option<Token> {
        let token = holding
            .token
            .or_else(|| self.current.get(holding.owner).copied())?;
        (*self.by_token.get(&token)?.owner == *holding.owner).then_some(token)
    }

    /// Each receipt in the order of the grants, and whether it still answers to its owner alone.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Receipt, bool)> {
        let is_current =
            |receipt: &Receipt| self.current.get(&receipt.owner) == Some(&receipt.token);
        let receipts = self.by_token.values();
        receipts.map(move |receipt| (receipt, is_current(receipt)))
    }

    /// When the first receipt ends.
    pub(super) fn due(&self) -> Time {
        self.ends.first().map_or(Time::NEVER, |(until, _)| *until)
    }

    pub(super) fn add(&mut self, owner: &[u8], token: Token, until: Time) {
        self.remove(token);
        let owner: Arc<[u8]> = owner.into();
        self.bytes += RECEIPT_BYTES + owner.len();
        self.current.insert(owner.clone(), token);
        self.ends.insert((until, token));
        self.by_token.insert(
            token,
            Receipt {
                owner,
                token,
                until,
            },
        );
    }

    /// From now on, the owner's receipts answer only to their tokens.
    pub(super) fn supersede(&mut self, owner: &[u8]) {
        self.current.remove(owner);
    }

    pub(super) fn drop_through(&mut self, time: Time) {
        while let Some(&(until, token)) = self.ends.first()
            && until <= time
        {
            self.remove(token);
        }
    }

    fn remove(&mut self, token: Token) {
        let Some(Receipt { owner, until, .. }) = self.by_token.remove(&token) else {
            return;
        };
        self.bytes -= RECEIPT_BYTES + owner.len();
        self.ends.remove(&(until, token));
        if self.current.get(&owner) == Some(&token) {
            self.current.remove(&owner);
        }
    }
}
