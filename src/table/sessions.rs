//! Leases that are tied to a session: who may tie one, when it ends, and freeing it afterwards.

use smallvec::SmallVec;

use super::effect::{Change, Grant};
use super::keyspace::{Id, Keyspace};
use super::lease::Holder;
use super::ties::Anchor;
use super::{
    Class, Db, Ending, Entry, Kind, LeaseError, OriginId, Request, SessionLease, Table, Token,
    View, WaiterId,
};
use crate::clock::{Now, Time};
use crate::limits;
use crate::version::Version;

/// With more holders, finding when a key really ends would cost too much for each write.
const HOLDERS_FOR_REACH: usize = 32;

impl Keyspace {
    /// The earlier of a lease's own deadline and its session's.
    fn deadline(&self, id: Id, grant: Grant) -> Time {
        let anchor = self.ties.anchor(id, grant.token);
        anchor.map_or(grant.deadline, |anchor| grant.deadline.min(anchor.ends))
    }

    /// When the whole key is gone, unless something is renewed.
    fn ends(&self, id: Id) -> Time {
        let entry = self.get(id);
        match entry.leases() {
            None => entry.ends().min(self.deadline(id, entry.grant())),
            Some(leases) if leases.stock.is_some() => Time::NEVER,
            Some(leases) => {
                let mut latest = Time(0);
                for holder in leases.by_deadline().rev() {
                    if holder.grant.deadline <= latest {
                        break;
                    }
                    latest = latest.max(self.deadline(id, holder.grant));
                }
                latest
            }
        }
    }

    /// For those who look without ending anything.
    #[inline]
    pub(super) fn is_live(&self, id: Id, now: Time) -> bool {
        self.get(id).ends() > now && !(self.ties.has_orphans(now) && self.is_orphaned(id, now))
    }

    fn is_orphaned(&self, id: Id, now: Time) -> bool {
        let has_ended = |holder: &Holder| self.deadline(id, holder.grant) <= now;
        match self.get(id).leases() {
            Some(leases) => leases.stock.is_none() && leases.by_deadline().rev().all(has_ended),
            None => self.ends(id) <= now,
        }
    }

    /// A time by which the key has ended, for the horizon. A write that makes a session last
    /// longer reaches that far itself, and is behind this one in the log.
    #[inline]
    pub(super) fn reach(&self, id: Id) -> Time {
        let entry = self.get(id);
        let own = entry.ends();
        // A batch counts the keys with no deadline, so only a key's own change may make it one.
        if self.ties.is_empty() || own == Time::NEVER || entry.holder_count() > HOLDERS_FOR_REACH {
            return own;
        }
        self.ends(id)
    }

    /// Keys that have ended with their sessions, and not by their own deadlines. Past a limit, the
    /// rest count as live until they are freed.
    pub(super) fn count_orphaned(&self, now: Time) -> usize {
        let mut ids = Vec::from_iter(self.ties.orphans(now).take(limits::ITEMS));
        ids.sort_unstable();
        ids.dedup();
        ids.retain(|id| {
            let entry = self.get(*id);
            entry.ends() > now && (entry.leases().is_none() || self.is_orphaned(*id, now))
        });
        ids.len()
    }

    /// Applies [`Change::Tie`]. `None` if the key has no such lease.
    pub(super) fn tie(&mut self, id: Id, lease: Token, session: SessionLease) -> Option<()> {
        let entry = self.get(id);
        let is_held = match entry.leases() {
            Some(leases) => leases.by_token(lease).is_some(),
            None => entry.kind() == Kind::String && entry.token() == lease,
        };
        let carrier = self.find(&session.name).map(|id| self.get(id));
        let ends = carrier.and_then(|it| (it.token() == session.token).then_some(it.due));
        is_held.then(|| self.ties.tie(id, lease, session, ends))
    }

    /// Unties the holder that this change is about to remove.
    #[inline]
    pub(super) fn untie_leaver(&mut self, id: Id, change: Change) {
        let leaver = match change {
            _ if self.ties.is_empty() => None,
            Change::Unhold(token) => Some(token),
            Change::Hold(owner, _, grant) => {
                let earlier = self.get(id).leases().and_then(|it| it.by_owner(owner));
                let earlier = earlier.map(|held| held.grant.token);
                earlier.filter(|token| *token != grant.token)
            }
            _ => None,
        };
        if let Some(token) = leaver {
            self.ties.untie(id, token);
        }
    }

    /// Compaction drops all that came before a key's last `Put`. So one that keeps the token must
    /// say again what it is tied to.
    #[inline]
    pub(super) fn tie_to_restate(&self, id: Option<Id>, change: Change) -> Option<SessionLease> {
        match change {
            Change::Put(_, grant) if !self.ties.is_empty() => {
                Some(self.ties.anchor(id?, grant.token)?.session.clone())
            }
            _ => None,
        }
    }
}

impl View<'_> {
    /// Refuses a request whose session is not a live, untied, exclusive lease.
    pub(super) fn check_session(&mut self, request: &Request) -> Result<(), LeaseError> {
        let Some(SessionLease { name, token }) = &request.session else {
            return Ok(());
        };
        if self.table.version == Version::FIRST {
            return Err(LeaseError::SessionsTooNew);
        }
        let id = self.find(name).ok_or(LeaseError::NoSession)?;
        let entry = self.keyspace().get(id);
        let has_token = match entry.leases() {
            Some(leases) => leases.by_token(*token).is_some(),
            None => entry.token() == *token,
        };
        if !has_token {
            Err(LeaseError::NoSession)
        } else if entry.kind() != Kind::String {
            Err(LeaseError::SessionNotExclusive)
        } else if self.keyspace().ties.anchor(id, *token).is_some() {
            Err(LeaseError::NestedSession)
        } else {
            Ok(())
        }
    }

    pub(super) fn has_too_many_ties(&mut self, name: &[u8]) -> bool {
        self.find(name).is_some_and(|id| {
            self.keyspace().get(id).holder_count() >= limits::TIES_PER_NAME
                && self.keyspace().ties.on(id).count() >= limits::TIES_PER_NAME
        })
    }

    /// Where a name is, if it could have a tie.
    #[inline]
    fn maybe_tied(&self, name: &[u8]) -> Option<Id> {
        let keyspace = self.keyspace();
        match keyspace.ties.is_empty() {
            true => None,
            false => keyspace.find(name),
        }
    }

    fn anchor(&self, name: &[u8], lease: Token) -> Option<&Anchor> {
        self.keyspace().ties.anchor(self.maybe_tied(name)?, lease)
    }

    pub(super) fn session_of(&self, name: &[u8], lease: Token) -> Option<&SessionLease> {
        self.anchor(name, lease).map(|anchor| &anchor.session)
    }

    /// The deadline that a holder must count to: its own, or its session's if that is earlier.
    pub(super) fn deadline_of(&self, name: &[u8], grant: Grant) -> Time {
        let id = self.maybe_tied(name);
        id.map_or(grant.deadline, |id| self.keyspace().deadline(id, grant))
    }

    /// As [`Entry::ends`], with no lease outlasting its session.
    pub(crate) fn ends_of(&self, entry: &Entry) -> Time {
        let id = self.maybe_tied(entry.key());
        id.map_or(entry.ends(), |id| self.keyspace().ends(id))
    }

    /// What [`Self::deadline`] may have to go through.
    pub(crate) fn most_ties_on(&self, name: &[u8]) -> usize {
        let entry = self.maybe_tied(name).map(|id| self.keyspace().get(id));
        entry.map_or(0, |it| it.holder_count().min(limits::TIES_PER_NAME))
    }

    /// How many leases [`Self::key_count`] has to go through.
    pub(crate) fn counting_work(&self) -> usize {
        let ties = &self.keyspace().ties;
        match ties.has_orphans(self.now.time()) {
            true => ties.len().min(limits::ITEMS),
            false => 0,
        }
    }

    /// As [`Entry::deadline`], with no lease outlasting its session.
    pub(crate) fn deadline(&mut self, name: &[u8]) -> Option<Time> {
        let id = self.find(name)?;
        let entry = self.keyspace().get(id);
        Some(match entry.kind() {
            Kind::String | Kind::Leases => self.ends_of(entry),
            _ => entry.deadline(),
        })
    }

    /// When the first session ends that a lease on this name is tied to.
    pub(super) fn first_session_end(&self, name: &[u8]) -> Option<Time> {
        let ties = self.keyspace().ties.on(self.maybe_tied(name)?);
        ties.map(|(_, anchor)| anchor.ends).min()
    }

    /// Call it before a key loses its token by a write that would send no notice. Nobody renews
    /// a tied lease, so no renewal would find that out. A session is told along with its leases.
    #[inline]
    pub(super) fn tell_displaced(&mut self, key: &[u8], id: Option<Id>) {
        let keyspace = self.keyspace();
        let Some(id) = id.filter(|_| !keyspace.ties.is_empty()) else {
            return;
        };
        let entry = keyspace.get(id);
        let token = entry.token();
        if keyspace.ties.anchor(id, token).is_some() || keyspace.ties.count_tied_to(entry) > 0 {
            (self.table.events).lease(self.db, key, Ending::Released.name(), token);
        }
    }

    /// Has a new waiter woken when its session ends.
    pub(super) fn await_own_session(&mut self, id: WaiterId) {
        if let Some(session) = self.table.queues.waiters[&id].request.session.clone() {
            let ends = self.deadline(&session.name).expect("it was checked");
            self.table.queues.sessions.add(self.db, session, ends, id);
        }
    }

    /// Call it when a name gets its first waiter.
    pub(super) fn await_sessions(&mut self, name: &[u8]) {
        if let Some(id) = self.maybe_tied(name) {
            let ties = &mut self.table.keyspaces[self.db as usize].ties;
            for lease in Vec::from_iter(ties.on(id).map(|(lease, _)| lease)) {
                ties.note_awaited(id, lease);
            }
        }
    }

    /// Ties the lease that `change` has just put on a key. Returns the change to record.
    pub(super) fn apply_tie<'s>(
        &mut self,
        (key, id): (&[u8], Id),
        change: Change,
        session: &'s SessionLease,
    ) -> Change<'s> {
        let lease = change.token().expect("only a grant is tied");
        let tie = Change::Tie(lease, &session.name, session.token);
        let applied = (self.table).apply_change(self.db, key, Some(id), tie, self.origin);
        applied.expect("the lease was just written");
        if self.table.queues.line(self.db, key).is_some() {
            let keyspace = &mut self.table.keyspaces[self.db as usize];
            keyspace.ties.note_awaited(id, lease);
        }
        tie
    }

    /// Ends up to `most` of a key's leases whose session has ended. Returns how many.
    pub(super) fn end_orphans(&mut self, id: Id, most: usize) -> usize {
        let ending = |was_released| match was_released {
            true => Ending::Released,
            false => Ending::Expired,
        };
        let (now, keyspace) = (self.now.time(), self.keyspace());
        let orphans = keyspace.ties.orphans_on(id, now, most);
        let Some(&(_, was_released)) = orphans.first() else {
            return 0;
        };
        let key = SmallVec::<[u8; 64]>::from_slice(keyspace.get(id).key());
        let is_all = keyspace.get(id).leases().is_none();
        self.table.events.expiring(&key);
        if !is_all {
            for group in orphans.chunk_by(|a, b| a.1 == b.1) {
                let tokens = Vec::from_iter(group.iter().map(|(lease, _)| *lease));
                self.end_holders(&key, id, &tokens, &ending(group[0].1));
            }
        }
        if is_all || self.keyspace().get(id).is_empty_collection() {
            self.end_key(&key, id, &ending(was_released));
            self.announce(&key, Class::EXPIRED, "expired");
        }
        orphans.len()
    }
}

impl Table {
    /// Frees up to `most` leases that have ended with their sessions.
    pub(super) fn free_orphans(&mut self, now: Now, most: usize) {
        let mut left = most;
        for db in 0..self.keyspaces.len() {
            while left > 0 && self.keyspaces[db].ties.has_orphans(now.time()) {
                let first = self.keyspaces[db].ties.orphans(now.time()).next();
                let id = first.expect("a session is known only while it has a lease");
                let mut view = self.view(db as Db, now, OriginId::UNKNOWN);
                left -= view.end_orphans(id, left);
            }
        }
    }

    pub(super) fn next_session_end(&self) -> Option<Time> {
        let keyspaces = self.keyspaces.iter();
        keyspaces.filter_map(|it| it.ties.next_end()).min()
    }

    /// When a session next ends that has a waiter, or holds an awaited key.
    pub(super) fn next_session_alarm(&self) -> Option<Time> {
        let waiting = self.queues.sessions.alarms.first().map(|(time, ..)| *time);
        let holding = self.next_awaited_tie().map(|(time, ..)| time);
        waiting.into_iter().chain(holding).min()
    }

    /// Ends what is behind [`Self::next_session_alarm`], which must be due.
    pub(super) fn sound_session_alarm(&mut self, now: Now) {
        let holding = self.next_awaited_tie();
        if let Some((_, db, id)) = holding.filter(|it| Some(it.0) == self.next_session_alarm()) {
            let mut view = self.view(db, now, OriginId::UNKNOWN);
            view.end_orphans(id, usize::MAX);
        } else if let Some((_, db, name)) = self.queues.sessions.alarms.first().cloned() {
            self.view(db, now, OriginId::UNKNOWN).find(&name);
        }
    }

    fn next_awaited_tie(&self) -> Option<(Time, Db, Id)> {
        let alarms = self.keyspaces.iter().zip(0..).filter_map(|(keyspace, db)| {
            let (time, id) = keyspace.ties.next_alarm()?;
            Some((time, db, id))
        });
        alarms.min()
    }

    /// The session that a waiter's lease would be tied to.
    pub(crate) fn awaiting_session(&self, id: WaiterId) -> Option<&[u8]> {
        let session = self.queues.waiters[&id].request.session.as_ref();
        session.map(|session| &*session.name)
    }
}
