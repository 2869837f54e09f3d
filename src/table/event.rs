//! What the table tells the engine, so that it can wake and notify clients.

use bitflags::bitflags;
use smallvec::{SmallVec, smallvec};

use super::{Db, Token};

#[derive(Debug, PartialEq)]
pub(crate) enum Event {
    /// For WATCH, tracking and blocked pops.
    Changed(Db, Box<[u8]>),
    /// Comes before the change that an expiry makes, which is no client's own doing.
    Expiring(Box<[u8]>),
    /// A keyspace notification, such as `set` or `expired`.
    Keyspace(Db, Box<[u8]>, &'static str),
    /// A lease notice, such as `released` or `wanted`, for each of these leases on one name.
    Lease(Db, Box<[u8]>, &'static str, SmallVec<[Token; 2]>),
}

bitflags! {
    /// The classes of `notify-keyspace-events` that we send.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Class: u8 {
        const GENERIC = 1;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const SORTED = 1 << 5;
        const EXPIRED = 1 << 6;
        const NEW = 1 << 7;
    }
}

/// Which events anyone is listening for. The rest cost nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Interest {
    pub changes: bool,
    pub keyspace: Class,
    pub leases: bool,
}

#[derive(Default)]
pub(super) struct Events {
    pub interest: Interest,
    pending: Vec<Event>,
}

impl Events {
    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn take(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.pending)
    }

    pub(super) fn changed(&mut self, db: Db, key: &[u8]) {
        let repeats =
            |last: &Event| matches!(last, Event::Changed(d, k) if *d == db && **k == *key);
        if self.interest.changes && !self.pending.last().is_some_and(repeats) {
            self.pending.push(Event::Changed(db, key.into()));
        }
    }

    pub(super) fn expiring(&mut self, key: &[u8]) {
        if self.interest.changes {
            self.pending.push(Event::Expiring(key.into()));
        }
    }

    pub(super) fn keyspace(&mut self, db: Db, key: &[u8], class: Class, name: &'static str) {
        if self.interest.keyspace.contains(class) {
            self.pending.push(Event::Keyspace(db, key.into(), name));
        }
    }

    pub(super) fn lease(&mut self, db: Db, key: &[u8], notice: &'static str, token: Token) {
        if !self.interest.leases {
            return;
        }
        match self.pending.last_mut() {
            Some(Event::Lease(d, k, n, tokens)) if (*d, &**k, *n) == (db, key, notice) => {
                tokens.push(token);
            }
            _ => {
                let event = Event::Lease(db, key.into(), notice, smallvec![token]);
                self.pending.push(event);
            }
        }
    }
}
