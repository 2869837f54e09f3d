//! Re-entry, and one owner for the names that a task holds together.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Weak};

use crate::acquiring::Claim;
use crate::lease::Held;
use crate::raw::{Terms, new_owner};
use crate::{Error, Lease, Result};

/// After this many names, a holder takes a new owner.
const NAMES_PER_OWNER: usize = 1000;

/// Stands for one task in [`LeaseRequest::reentrant`](crate::LeaseRequest::reentrant).
///
/// The leases that it holds together have one owner, which lets the server see their deadlocks. A
/// name that it takes a second time meanwhile gets another, so that no late request can touch it.
/// After 1,000 names it takes a new owner too.
#[derive(Debug, Default)]
pub struct Holder {
    leases: Vec<Weak<Held>>,
    owner: String,
    /// The names that `owner` has asked for.
    used: HashSet<String>,
}

impl Holder {
    /// One that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Another guard of the lease that it has on these names, if it has one.
    pub(crate) fn reenter(&mut self, claim: &Claim) -> Result<Option<Lease>> {
        self.leases.retain(|held| held.strong_count() > 0);
        let wanted = BTreeSet::from_iter(&claim.names);
        let comparable = |terms: &Terms| Terms {
            no_deadlock: false,
            ..terms.clone()
        };
        for held in self.leases.iter().filter_map(Weak::upgrade) {
            let names = BTreeSet::from_iter(&held.names);
            let are_apart = (held.terms.range.iter().zip(&claim.terms.range))
                .any(|(one, other)| one.end <= other.start || other.end <= one.start);
            let is_same_client = Arc::ptr_eq(&held.grant.client.0, &claim.client.0);
            if !is_same_client || names.is_disjoint(&wanted) || are_apart {
                continue;
            }
            if names != wanted || comparable(&held.terms) != comparable(&claim.terms) {
                let problem = "this holder has that name on other terms, and would wait for itself";
                return Err(Error::invalid(problem));
            }
            held.not_lost()?;
            return Ok(Some(Lease(held)));
        }
        Ok(None)
    }

    pub(crate) fn owner_for(&mut self, names: &[String]) -> String {
        if self.leases.is_empty() || self.used.len() >= NAMES_PER_OWNER {
            (self.owner, self.used) = (new_owner(), HashSet::new());
        }
        if names.iter().any(|name| self.used.contains(name)) {
            return new_owner();
        }
        self.used.extend(names.iter().cloned());
        self.owner.clone()
    }

    pub(crate) fn add(&mut self, lease: &Lease) {
        self.leases.push(Arc::downgrade(&lease.0));
    }
}
