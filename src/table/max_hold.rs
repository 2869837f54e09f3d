//! Caps on hold time: a lease's own MAXHOLD, which is stored, and the rules of `--max-hold`.
//!
//! A cap only ever refuses a write. The one exception is a key that the running script or
//! transaction has made, whose deadline nobody has been told yet.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::effect::Grant;
use super::{Class, Db, Entry, LeaseError, Table, Token, View};
use crate::clock::Time;
use crate::glob::Glob;
use crate::limits;
use crate::version::Version;

/// Milliseconds from the grant.
pub(crate) type MaxHold = NonZeroU64;

/// Ends the name of the record that `run --once-per` keeps. No rule covers it: if it expired, the
/// job would run twice.
pub(crate) const LAST_RUN_SUFFIX: &[u8] = b":once-per";

#[derive(Default)]
pub(crate) struct HoldRules(Vec<(Glob, MaxHold)>);

impl HoldRules {
    pub(crate) fn new(mut rules: Vec<(Glob, MaxHold)>) -> Self {
        rules.sort_by_key(|(_, cap)| *cap);
        Self(rules)
    }

    /// The shortest of those that match.
    fn cap_on(&self, name: &[u8]) -> Option<MaxHold> {
        let (_, cap) = self.0.iter().find(|(pattern, _)| pattern.matches(name))?;
        (!name.ends_with(LAST_RUN_SUFFIX)).then_some(*cap)
    }
}

/// What may make a key first and give it a TTL afterwards.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Block {
    /// It has one reply, so whatever TTL it gives a new key is judged at its end.
    Script,
    /// Each command has a reply of its own, so only a missing TTL waits for the end.
    Transaction,
}

/// The keys that a running [`Block`] has made, and has had above their caps.
pub(crate) struct Probation {
    block: Block,
    last_token_before: Token,
    keys: BTreeSet<(Db, Box<[u8]>)>,
    bytes: usize,
}

impl Version {
    fn stores_max_hold(self) -> bool {
        self > Self::FIRST
    }
}

impl Table {
    pub(crate) fn set_hold_rules(&mut self, rules: &Arc<HoldRules>) {
        if !Arc::ptr_eq(&self.hold_rules, rules) {
            self.hold_rules = rules.clone();
        }
    }
}

impl View<'_> {
    /// The shorter of a lease's own cap and the rules'.
    fn cap(&self, name: &[u8], own: Option<MaxHold>) -> Option<MaxHold> {
        let ruled = self.table.hold_rules.cap_on(name);
        own.into_iter().chain(ruled).min()
    }

    /// Of a lease that has been looked up.
    pub(super) fn cap_of(&self, name: &[u8], token: Token) -> Option<MaxHold> {
        self.cap(name, self.peek(name)?.max_hold(token))
    }

    /// It is rounded up as a deadline is, so a TTL of the whole cap fits at the grant.
    fn last_moment(&self, granted: Time, cap: MaxHold) -> Time {
        let rounding = self.now.after(0).since(self.now.time());
        granted.plus(cap.get()).plus(rounding)
    }

    /// The cap that a deadline would pass.
    fn passed(&self, cap: Option<MaxHold>, granted: Time, deadline: Time) -> Option<MaxHold> {
        cap.filter(|cap| deadline > self.last_moment(granted, *cap))
    }

    /// As much of `deadline` as a lease that has been looked up may have.
    pub(super) fn within_cap(&self, name: &[u8], grant: Grant, deadline: Time) -> Time {
        let cap = self.cap_of(name, grant.token);
        cap.map_or(deadline, |cap| {
            deadline.min(self.last_moment(grant.granted, cap))
        })
    }

    /// Call it before a LOCK.ACQUIRE is granted or queued.
    pub(super) fn admit_lease(
        &self,
        name: &[u8],
        own: Option<MaxHold>,
        ttl: u64,
    ) -> Result<(), LeaseError> {
        if own.is_some() && !self.table.version.stores_max_hold() {
            return Err(LeaseError::MaxHoldNeedsUpgrade);
        }
        refuse(self.cap(name, own).filter(|cap| ttl > cap.get()))
    }

    /// The cap that keeps a lease from this deadline. A lease may be older than its rule, and then
    /// keeps what it has.
    fn cap_against(&self, name: &[u8], grant: Grant, deadline: Time) -> Option<MaxHold> {
        let cap = self.cap_of(name, grant.token);
        self.passed(
            cap.filter(|_| deadline > grant.deadline),
            grant.granted,
            deadline,
        )
    }

    /// Call it before LOCK.RENEW changes a lease that has been looked up.
    pub(super) fn admit_renewal(
        &self,
        name: &[u8],
        grant: Grant,
        ttl: u64,
    ) -> Result<(), LeaseError> {
        refuse(self.cap_against(name, grant, self.now.after(ttl)))
    }

    /// Call it before a Redis command makes a key, or gives a string another value.
    pub(crate) fn admit_key(&mut self, key: &[u8], deadline: Time) -> Result<(), LeaseError> {
        let passed = self.passed(self.cap(key, None), self.now.time(), deadline);
        refuse(passed.filter(|_| !self.put_on_probation(key, deadline)))
    }

    /// Call it before a write that keeps the TTL of a key that has been looked up, or makes the key.
    pub(crate) fn admit_if_absent(&mut self, key: &[u8]) -> Result<(), LeaseError> {
        if self.table.hold_rules.0.is_empty() || self.peek(key).is_some() {
            return Ok(());
        }
        self.admit_key(key, Time::NEVER)
    }

    /// Call it before a Redis command changes the deadline of a key that exists.
    pub(crate) fn admit_deadline(&mut self, key: &[u8], deadline: Time) -> Result<(), LeaseError> {
        let entry = self.peek(key).expect("the key exists");
        let passed = self.cap_against(key, entry.grant(), deadline);
        let may_wait = self.was_just_made(entry);
        refuse(passed.filter(|_| !(may_wait && self.put_on_probation(key, deadline))))
    }

    /// A key keeps its age, so renaming it away and back gains it no time.
    pub(crate) fn admit_rename(&mut self, from: &[u8], to: &[u8]) -> Result<(), LeaseError> {
        let entry = self.peek(from).expect("the key exists");
        let (grant, may_wait) = (entry.grant(), self.was_just_made(entry));
        let passed = self.passed(self.cap(to, None), grant.granted, grant.deadline);
        refuse(passed.filter(|_| !(may_wait && self.put_on_probation(to, grant.deadline))))
    }

    /// Whether the running block made it. A lease with a MAXHOLD of its own was judged then.
    fn was_just_made(&self, entry: &Entry) -> bool {
        self.table.probation.as_ref().is_some_and(|probation| {
            entry.token() > probation.last_token_before
                && entry.grant().granted == self.now.time()
                && entry.leases().is_none()
                && entry.max_hold(entry.token()).is_none()
        })
    }

    /// Returns whether the verdict on this deadline can wait.
    fn put_on_probation(&mut self, key: &[u8], deadline: Time) -> bool {
        let Some(probation) = &mut self.table.probation else {
            return false;
        };
        let bytes = probation.bytes + limits::REGISTRATION_OVERHEAD + key.len();
        let can_wait = (probation.block == Block::Script || deadline == Time::NEVER)
            && bytes <= limits::PROBATION_BYTES;
        if can_wait && probation.keys.insert((self.db, key.into())) {
            probation.bytes = bytes;
        }
        can_wait
    }

    /// Returns that of the transaction around this script, for [`Self::end_probation`].
    pub(crate) fn begin_probation(&mut self, block: Block) -> Option<Probation> {
        self.table.probation.replace(Probation {
            block,
            last_token_before: self.table.last_token,
            keys: BTreeSet::new(),
            bytes: 0,
        })
    }

    /// Gives the cap to each new key that is still above it. After an error the block's reply must
    /// not be sent, since it may promise more.
    pub(crate) fn end_probation(&mut self, outer: Option<Probation>) -> Result<(), LeaseError> {
        let probation = self.table.probation.as_mut().expect("it was begun");
        let (own_db, mut first_passed) = (self.db, None);
        for (db, key) in std::mem::take(&mut probation.keys) {
            self.db = db;
            first_passed = first_passed.or(self.impose_cap(&key));
        }
        (self.db, self.table.probation) = (own_db, outer);
        refuse(first_passed)
    }

    fn impose_cap(&mut self, key: &[u8]) -> Option<MaxHold> {
        self.get(key)?;
        // The write that was let through may have failed, and left an older lease in place.
        let entry = self.peek(key).filter(|entry| self.was_just_made(entry))?;
        let cap = self.passed(self.cap(key, None), self.now.time(), entry.deadline())?;
        self.set_deadline(key, self.now.after(cap.get()));
        self.announce(key, Class::GENERIC, "expire");
        Some(cap)
    }
}

fn refuse(passed: Option<MaxHold>) -> Result<(), LeaseError> {
    passed.map_or(Ok(()), |cap| Err(LeaseError::MaxHold(cap)))
}
