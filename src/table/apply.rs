//! The one place where stored state changes.

use super::disposal::{SMALL_BYTES, dispose, dispose_entry};
use super::effect::{Change, Effect, End, NamedKeys};
use super::entry::member_footprint;
use super::keyspace::Id;
use super::lease::{Holder, Leases};
use super::origin::Origins;
use super::{DATABASES, Db, Entry, Kind, OriginId, SessionLease, Table, Token, Value};
use crate::clock::Time;
use crate::version::Version;

/// What a loaded script takes besides its body.
const SCRIPT_OVERHEAD: usize = 160;

/// Effects that do not decode, or that do not fit the table they were given to.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadEffects {
    #[error("an effect does not decode: {0}")]
    Encoding(#[from] postcard::Error),
    #[error("an effect does not fit the key that it names")]
    Misfit,
    #[error("the data has version {0}, which only a newer release reads")]
    Newer(Version),
}

/// What the effects of one batch or chunk have said to those that follow.
struct Reading<'a> {
    /// The client that the last [`Effect::By`] named.
    origin: OriginId,
    keys: NamedKeys<(Db, &'a [u8])>,
    /// Which of them the last effect changed, and its entry. A long name is slow to look up.
    latest: Option<(usize, Id)>,
}

impl Reading<'_> {
    fn new() -> Self {
        Self {
            origin: OriginId::UNKNOWN,
            keys: NamedKeys::new(),
            latest: None,
        }
    }
}

impl Table {
    /// Applies effects from [`super::Batch::effects`] or [`Table::continue_capture`].
    pub(crate) fn replay(&mut self, mut effects: &[u8]) -> Result<(), BadEffects> {
        let mut reading = Reading::new();
        while !effects.is_empty() {
            let effect;
            (effect, effects) = postcard::take_from_bytes(effects)?;
            self.apply_from(effect, &mut reading)?;
        }
        self.origins.release(reading.origin);
        Ok(())
    }

    pub(super) fn apply(&mut self, effect: Effect) -> Result<(), BadEffects> {
        self.apply_from(effect, &mut Reading::new())
    }

    fn apply_from<'a>(
        &mut self,
        effect: Effect<'a>,
        reading: &mut Reading<'a>,
    ) -> Result<(), BadEffects> {
        let latest = reading.latest.take();
        match effect {
            Effect::Key { db, .. } | Effect::Flush(db) if db as usize >= DATABASES => {
                return Err(BadEffects::Misfit);
            }
            Effect::Key { db, key, change } => {
                reading.keys.push((db, key));
                let id = self.keyspaces[db as usize].find(key);
                let id = self.apply_read(db, key, id, change, reading.origin)?;
                reading.latest = id.map(|id| (0, id));
            }
            Effect::SameKey(distance, change) => {
                let (db, key) = reading.keys.back(distance).ok_or(BadEffects::Misfit)?;
                let id = match latest {
                    Some((same, id)) if same == distance => Some(id),
                    _ => self.keyspaces[db as usize].find(key),
                };
                let id = self.apply_read(db, key, id, change, reading.origin)?;
                reading.latest = id.map(|id| (distance, id));
            }
            Effect::Flush(db) => self.apply_flush(db),
            Effect::LoadScript { sha, body } => {
                let replaced = self.scripts.insert(sha.into(), body.into());
                self.script_bytes += SCRIPT_OVERHEAD + body.len();
                self.script_bytes -= replaced.map_or(0, |body| SCRIPT_OVERHEAD + body.len());
            }
            Effect::FlushScripts => {
                self.scripts.clear();
                self.script_bytes = 0;
            }
            Effect::LastToken(token) if token >= Token::LIMIT => return Err(BadEffects::Misfit),
            Effect::LastToken(token) => self.skip_tokens_to(token),
            Effect::Version(version) if version > Version::LATEST => {
                return Err(BadEffects::Newer(version));
            }
            Effect::Version(version) => self.version = self.version.max(version),
            Effect::Roster(change) => self.roster.apply(*change).ok_or(BadEffects::Misfit)?,
            Effect::By(client) => {
                let earlier = std::mem::replace(&mut reading.origin, self.origins.intern(client));
                self.origins.release(earlier);
            }
            Effect::Ended(lease) => self.activity.history.remember((*lease).into()),
            Effect::Flushed(flush) => self.activity.history.remember((*flush).into()),
        }
        Ok(())
    }

    /// Applies a change that was read, and so may be damaged. Returns where this key is afterwards.
    fn apply_read(
        &mut self,
        db: Db,
        key: &[u8],
        id: Option<Id>,
        change: Change,
        origin: OriginId,
    ) -> Result<Option<Id>, BadEffects> {
        let entry = id.map(|id| self.keyspaces[db as usize].get(id));
        if !is_possible(change, entry.and_then(Entry::leases)) {
            return Err(BadEffects::Misfit);
        }
        let id = self.apply_change(db, key, id, change, origin)?;
        self.skip_tokens_to(change.token().unwrap_or_default());
        Ok(id.filter(|_| !matches!(change, Change::Rename(..))))
    }

    pub(super) fn apply_flush(&mut self, db: Db) {
        let keyspace = std::mem::take(&mut self.keyspaces[db as usize]);
        if keyspace.counts().0 > 0 {
            let unwanted = self.capture_flushed(db, keyspace);
            if let Some(large) = unwanted.filter(|keyspace| keyspace.bytes > SMALL_BYTES) {
                dispose(large);
            }
            self.origins.detach_all(db);
        }
    }

    /// Sees to an entry that was deleted or replaced.
    fn retire(&mut self, db: Db, id: Id, entry: Entry) {
        self.origins.detach(entry.origin, db);
        for holder in entry.leases().into_iter().flat_map(Leases::holders) {
            self.origins.detach(holder.origin, db);
        }
        if let Some(unwanted) = self.capture_retired(db, id, entry) {
            dispose_entry(unwanted);
        }
    }

    /// `id` is where the key is now. Returns where it is afterwards.
    pub(super) fn apply_change(
        &mut self,
        db: Db,
        key: &[u8],
        id: Option<Id>,
        change: Change,
        origin: OriginId,
    ) -> Result<Option<Id>, BadEffects> {
        if let Some(id) = id {
            self.capture_before_change(db, id, change);
        }
        let keyspace = &mut self.keyspaces[db as usize];
        let origins = &mut self.origins;
        let added = match (change, id) {
            (Change::Put(value, grant), Some(id)) => {
                let entry = Entry::with_string(key, value, grant, origins.attach(origin, db));
                let replaced = keyspace.replace(id, entry);
                self.retire(db, id, replaced);
                return Ok(Some(id));
            }
            (Change::Put(value, grant), None) => {
                Entry::with_string(key, value, grant, origins.attach(origin, db))
            }
            (Change::Create(kind, grant), None) => {
                Entry::empty(key, kind, grant, origins.attach(origin, db))
            }
            (_, None) => return Err(BadEffects::Misfit),
            (Change::Delete, Some(id)) => {
                let removed = keyspace.remove(id);
                self.retire(db, id, removed);
                return Ok(None);
            }
            (Change::Rename(name, token), Some(id)) if keyspace.find(name).is_none() => {
                keyspace.remove(id).renamed(name, token)
            }
            (Change::Deadline { deadline, at }, Some(id)) => {
                keyspace.reschedule(id, keyspace.get(id).ends(), deadline);
                keyspace.get_mut(id).set_renewed(at);
                return Ok(Some(id));
            }
            (Change::Tie(lease, name, token), Some(id)) => {
                let name = name.into();
                let tied = keyspace.tie(id, lease, SessionLease { name, token });
                return tied.map(|()| Some(id)).ok_or(BadEffects::Misfit);
            }
            (Change::MaxHold(token, cap), Some(id)) if keyspace.get(id).leases().is_none() => {
                let capped = keyspace.get(id).capped(token, cap);
                keyspace.replace(id, capped.ok_or(BadEffects::Misfit)?);
                return Ok(Some(id));
            }
            (_, Some(id)) => {
                keyspace.untie_leaver(id, change);
                let entry = keyspace.get_mut(id);
                let (holders_before, ends_before) = (entry.holder_count(), entry.ends());
                let deadline = entry.deadline();
                let grown = match entry.value_mut().ok_or(BadEffects::Misfit)? {
                    Value::Leases(leases) => change_leases(leases, change, db, origin, origins),
                    collection => change_collection(collection, change),
                };
                let holders = entry.holder_count();
                let grown = grown.ok_or(BadEffects::Misfit)?;
                entry.count_growth(grown);
                keyspace.bytes = keyspace.bytes.strict_add_signed(grown);
                keyspace.holders = keyspace.holders + holders - holders_before;
                keyspace.reschedule(id, ends_before, deadline);
                return Ok(Some(id));
            }
        };
        let new_id = keyspace.insert(added);
        self.capture_added(db, new_id, id);
        Ok(Some(new_id))
    }
}

/// Whether a command could have made this change. `leases` is the key's value, if of that type.
/// Anything else is damage, which is better refused now than found by a later request.
fn is_possible(change: Change, leases: Option<&Leases>) -> bool {
    const MOST_UNITS: u64 = i64::MAX as u64;
    let fits = match (change, leases) {
        (Change::Create(Kind::String, _), _) | (Change::Deadline { .. }, Some(_)) => false,
        (Change::SetScore(_, score), _) => !score.is_nan(),
        (Change::FieldDeadline(_, at), _) => at == Time::NEVER || at.0 < 1 << f64::MANTISSA_DIGITS,
        (Change::Stock(stock), Some(leases)) => (leases.units()..=MOST_UNITS).contains(&stock),
        (Change::Hold(owner, claim, grant), Some(leases)) => {
            let replaced = leases.by_owner(owner).and_then(|held| held.claim.units());
            let others = leases.units() - replaced.unwrap_or(0);
            let has_token = leases.by_token(grant.token);
            claim.units().unwrap_or(0) <= leases.stock.unwrap_or(MOST_UNITS) - others
                && claim.range().is_none_or(|(start, end)| start < end)
                && has_token.is_none_or(|held| *held.owner == *owner)
        }
        _ => true,
    };
    fits && change.token().is_none_or(|token| token < Token::LIMIT)
}

/// Returns by how many bytes the value grew, or `None` if the change does not fit it.
fn change_collection(value: &mut Value, change: Change) -> Option<isize> {
    let member = |bytes: &[u8]| member_footprint(bytes) as isize;
    Some(match (value, change) {
        (Value::Hash(hash), Change::SetField { field, value }) => hash.set(field, value),
        (Value::Hash(hash), Change::Remove(field)) => hash.remove(field)?,
        (Value::Hash(hash), Change::FieldDeadline(field, at)) => hash.set_deadline(field, at)?,
        (Value::Set(members), Change::AddMember(name)) => {
            members.insert(name, ()).map_or(member(name), |()| 0)
        }
        (Value::Set(members), Change::Remove(name)) => {
            members.remove(name).map(|()| -member(name))?
        }
        (Value::Sorted(members), Change::SetScore(name, score)) => {
            isize::from(members.insert(name, score)) * 2 * member(name)
        }
        (Value::Sorted(members), Change::Remove(name)) => {
            members.remove(name).map(|_| -2 * member(name))?
        }
        (Value::List(items), Change::Push(end, item)) => {
            match end {
                End::Front => items.push_front(item.into()),
                End::Back => items.push_back(item.into()),
            }
            member(item)
        }
        (Value::List(items), Change::Trim(end, count)) => {
            let kept = items.len().checked_sub(count)?;
            let gone = match end {
                End::Front => items.drain(..count),
                End::Back => items.drain(kept..),
            };
            let freed: isize = gone.map(|item| member(&item)).sum();
            if kept < items.capacity() / 8 {
                items.shrink_to(kept * 2);
            }
            -freed
        }
        (Value::List(items), Change::RemoveEqual { from, count, value }) => {
            // Only the stretch up to the last match is touched, however long the list is.
            let (mut passed, mut removed) = (Vec::new(), 0);
            while removed < count {
                let item = match from {
                    End::Front => items.pop_front()?,
                    End::Back => items.pop_back()?,
                };
                if *item == *value {
                    removed += 1;
                } else {
                    passed.push(item);
                }
            }
            passed.into_iter().rev().for_each(|item| match from {
                End::Front => items.push_front(item),
                End::Back => items.push_back(item),
            });
            -member(value) * count as isize
        }
        _ => return None,
    })
}

/// As [`change_collection`], for a key of type `lease`.
fn change_leases(
    leases: &mut Leases,
    change: Change,
    db: Db,
    origin: OriginId,
    origins: &mut Origins,
) -> Option<isize> {
    let bytes_before = leases.bytes();
    match change {
        Change::Hold(owner, claim, grant) => {
            let max_hold = leases.by_token(grant.token).and_then(|held| held.max_hold);
            let earlier = leases.hold(Holder {
                owner: owner.into(),
                claim,
                grant,
                max_hold,
                origin: origins.attach(origin, db),
            });
            if let Some(earlier) = earlier {
                origins.detach(earlier.origin, db);
            }
        }
        Change::Unhold(token) => origins.detach(leases.unhold(token)?.origin, db),
        Change::MaxHold(token, cap) => leases.cap(token, cap)?,
        Change::Stock(stock) => leases.stock = Some(stock),
        Change::Receipt(owner, token, until) => leases.receipts.add(owner, token, until),
        Change::DropReceipts(through) => leases.receipts.drop_through(through),
        _ => return None,
    }
    Some(leases.bytes() as isize - bytes_before as isize)
}
