//! Where waiters stood when their connections closed, in case they ask again.

use std::collections::BTreeMap;
use std::rc::Rc;

use ahash::HashMap;

use super::queue::{Waiter, footprint};
use super::{Db, Request, WaiterId};
use crate::clock::Time;
use crate::limits;

/// How long a place is remembered.
const PLACE_MILLIS: u64 = 2000;

/// Database, lowest name and owner.
type Key = (Db, Rc<[u8]>, Rc<[u8]>);

fn key(db: Db, request: &Request) -> Key {
    let name = request.names.iter().min().expect("a request has a name");
    (db, name.clone(), request.owner.clone())
}

pub(super) struct Departed {
    pub id: WaiterId,
    pub request: Request,
    pub since: Time,
    until: Time,
}

#[derive(Default)]
pub(super) struct DepartedWaiters {
    waiters: HashMap<Key, Departed>,
    ends: BTreeMap<(Time, WaiterId), Key>,
    bytes: usize,
}

impl DepartedWaiters {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn remember(&mut self, id: WaiterId, waiter: Waiter, now: Time) {
        self.take(waiter.db, &waiter.request, now);
        if self.waiters.len() < limits::WAITERS {
            let key = key(waiter.db, &waiter.request);
            let departed = Departed {
                id,
                request: waiter.request,
                since: waiter.since,
                until: now.plus(PLACE_MILLIS),
            };
            self.bytes += footprint(&departed.request);
            self.ends.insert((departed.until, id), key.clone());
            self.waiters.insert(key, departed);
        }
    }

    /// The wait that this owner lately left, for a request that may be another.
    pub(super) fn find(&mut self, db: Db, request: &Request, now: Time) -> Option<&Departed> {
        self.forget_lapsed(now);
        if self.waiters.is_empty() {
            return None;
        }
        self.waiters.get(&key(db, request))
    }

    pub(super) fn take(&mut self, db: Db, request: &Request, now: Time) {
        if let Some(&Departed { id, until, .. }) = self.find(db, request, now) {
            self.forget(until, id);
        }
    }

    pub(super) fn next_end(&self) -> Option<Time> {
        self.ends.keys().next().map(|(until, _)| *until)
    }

    pub(super) fn forget_lapsed(&mut self, now: Time) {
        while let Some(&(until, id)) = self.ends.keys().next()
            && until <= now
        {
            self.forget(until, id);
        }
    }

    fn forget(&mut self, until: Time, id: WaiterId) {
        let key = self.ends.remove(&(until, id));
        let departed = key.and_then(|key| self.waiters.remove(&key));
        self.bytes -= footprint(&departed.expect("every end has its waiter").request);
    }
}
