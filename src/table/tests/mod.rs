//! Tests of the table alone. The time is an argument, so nothing here waits.

mod crowds;
mod damage;
mod deadlines;
mod deadlocks;
mod histories;
mod max_hold;
mod proportion;
mod reach;
mod receipts;
mod sessions;
mod slices;
mod structures;

use super::{Acquired, Claim, OriginId, Request, Table, Token, View};
use crate::clock::Now;

const SHARED: Claim = Claim::Span {
    shared: true,
    range: None,
};

fn range(shared: bool, start: i64, end: i64) -> Claim {
    let range = Some((start, end));
    Claim::Span { shared, range }
}

fn micros(lease_micros: u64) -> Now {
    Now {
        lease_micros,
        wall_offset_micros: 0,
    }
}

fn millis(millis: u64) -> Now {
    micros(millis * 1000)
}

fn request(name: &[u8], owner: &[u8], claim: Claim, ttl: u64) -> Request {
    Request {
        names: [name.into()].into(),
        owner: owner.into(),
        claim,
        ttl,
        session: None,
        max_hold: None,
    }
}

impl Table {
    fn at(&mut self, now: Now) -> View<'_> {
        self.view(0, now, OriginId::UNKNOWN)
    }
}

impl View<'_> {
    fn take(&mut self, name: &[u8], owner: &[u8], claim: Claim, ttl: u64) -> Token {
        match self.acquire(request(name, owner, claim, ttl), None, true) {
            Ok(Acquired::Granted(token)) => token,
            other => panic!("not granted: {other:?}"),
        }
    }

    fn token(&mut self, key: &[u8]) -> Token {
        self.get(key).unwrap().token()
    }
}
