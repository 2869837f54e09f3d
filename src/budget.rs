//! `--max-client-memory`: one bound on all that clients make this process hold.
//!
//! Whatever holds memory for clients keeps a [`Charge`], which lasts as long as the memory does.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use futures_util::task::AtomicWaker;
use slab::Slab;

/// A client that holds less is never closed. It is the fixed cost of a connection.
const SMALL_BYTES: usize = 16 * 1024;
/// Rough charges are rounded down to this, so that a usual request changes none.
const STEP_BYTES: usize = 4096;

pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    closed: AtomicU64,
    accounts: Mutex<Slab<Weak<Account>>>,
}

/// What one client holds in this process.
pub(crate) struct Account {
    pub budget: Arc<Budget>,
    slot: usize,
    address: Arc<str>,
    charged: AtomicUsize,
    /// Output that is not yet written. Clients may share it, so it is charged to none of them.
    unsent: AtomicUsize,
    is_closed: AtomicBool,
    /// Woken when the budget closes it.
    pub task: AtomicWaker,
}

pub(crate) struct Charge {
    budget: Arc<Budget>,
    account: Option<Arc<Account>>,
    bytes: usize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            closed: AtomicU64::new(0),
            accounts: Mutex::default(),
        })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// The most that may go to a store which closing a client does not empty.
    pub(crate) fn quarter(&self) -> usize {
        self.limit / 4
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// How many clients it has closed.
    pub(crate) fn closed(&self) -> u64 {
        self.closed.load(Relaxed)
    }

    fn accounts(&self) -> MutexGuard<'_, Slab<Weak<Account>>> {
        self.accounts
            .lock()
            .expect("nothing panics while it holds the accounts")
    }

    pub(crate) fn open(self: &Arc<Self>, address: Arc<str>) -> Arc<Account> {
        Arc::new_cyclic(|account| Account {
            budget: self.clone(),
            slot: self.accounts().insert(account.clone()),
            address,
            charged: AtomicUsize::new(0),
            unsent: AtomicUsize::new(0),
            is_closed: AtomicBool::new(false),
            task: AtomicWaker::new(),
        })
    }

    /// For memory that is no one client's.
    pub(crate) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge {
            budget: self.clone(),
            account: None,
            bytes: 0,
        };
        charge.set(bytes);
        charge
    }

    /// Closes the largest clients, until the rest will fit once those are gone. What they share
    /// with others stays, so call it again when one has gone.
    #[inline]
    pub(crate) fn enforce(&self) {
        if self.used() > self.limit {
            self.close_largest();
        }
    }

    #[cold]
    fn close_largest(&self) {
        let all = Vec::from_iter(self.accounts().iter().filter_map(|(_, it)| it.upgrade()));
        let (leaving, mut open): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.is_closed());
        let freed: usize = leaving.iter().map(|account| account.size()).sum();
        let mut staying = self.used().saturating_sub(freed);
        open.retain(|account| staying > self.limit && account.size() >= SMALL_BYTES);
        open.sort_by_key(|account| account.size());
        while staying > self.limit
            && let Some(largest) = open.pop()
        {
            tracing::warn!(
                "closing the client at {}, which holds {} bytes, because --max-client-memory is used up",
                largest.address,
                largest.size()
            );
            staying = staying.saturating_sub(largest.size());
            self.closed.fetch_add(1, Relaxed);
            largest.is_closed.store(true, Relaxed);
            largest.task.wake();
        }
    }
}

impl Account {
    pub(crate) fn charge(self: &Arc<Self>) -> Charge {
        Charge {
            budget: self.budget.clone(),
            account: Some(self.clone()),
            bytes: 0,
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(crate) fn unsent(&self) -> usize {
        self.unsent.load(Relaxed)
    }

    pub(crate) fn count_queued(&self, bytes: usize) {
        self.unsent.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn count_sent(&self, bytes: usize) {
        self.unsent.fetch_sub(bytes, Relaxed);
    }

    fn size(&self) -> usize {
        self.charged.load(Relaxed) + self.unsent()
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.accounts().remove(self.slot);
    }
}

impl Charge {
    #[inline]
    pub(crate) fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            // Adding wraps, so this also serves for a fall.
            let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
            self.budget.used.fetch_add(change, Relaxed);
            if let Some(account) = &self.account {
                account.charged.fetch_add(change, Relaxed);
            }
        }
    }

    /// Returns whether the charge has grown.
    #[inline]
    pub(crate) fn set_roughly(&mut self, bytes: usize) -> bool {
        let before = self.bytes;
        self.set(bytes - bytes % STEP_BYTES);
        self.bytes > before
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_as_many_are_closed_as_must_be_and_the_largest_first() {
        let budget = Budget::new(100_000);
        let accounts = [(); 4].map(|()| budget.open("client".into()));
        let mut charges = accounts.each_ref().map(Account::charge);
        for (charge, bytes) in charges.iter_mut().zip([30_000, 60_000, 40_000, 100]) {
            charge.set(bytes);
        }
        let closed = || accounts.each_ref().map(|account| account.is_closed());
        budget.enforce();
        budget.enforce();
        assert_eq!(closed(), [false, true, false, false]);

        let common = budget.charge(1_000_000);
        budget.enforce();
        assert_eq!(closed(), [true, true, true, false]);
        drop((charges, common));
        assert_eq!((budget.used(), budget.closed()), (0, 3));
    }
}
