//! One database: entries in slabs, an index by name, and lists by deadline.
//!
//! No step here takes time in proportion to the whole database. An entry keeps its id for life,
//! which gives SCAN and snapshots a cursor that survives any change.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hasher};

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::Entry;
use super::census::Census;
use super::ties::Ties;
use crate::clock::Time;

pub(super) type Id = u32;

const NO_LINK: Id = Id::MAX;
const PREVIOUS: usize = 0;
const NEXT: usize = 1;
/// Entries per slab. An emptied slab gives its memory back.
const SLAB_SLOTS: usize = 4096;
/// The index grows one shard at a time, so that no client waits for a whole rehash.
const SHARDS: usize = 1024;
/// Up to this many keys the index is one shard, which stays in the processor's cache.
const UNSHARDED_KEYS: usize = 3500;

#[derive(Default)]
pub(super) struct Keyspace {
    slabs: Slabs,
    /// None, then one, then [`SHARDS`].
    shards: Vec<HashTable<Id>>,
    hasher: RandomState,
    /// The head of the list of entries that are due at each time.
    due: BTreeMap<Time, Id>,
    /// A command or a script looks one key up several times.
    last_found: Cell<Option<Id>>,
    keys: usize,
    keys_with_deadline: usize,
    pub census: Census,
    pub ties: Ties,
    pub bytes: usize,
    pub holders: usize,
}

#[derive(Default)]
struct Slabs {
    slabs: Vec<Slab<Entry>>,
    /// Slabs with a free slot. The lowest fills first, which lets the higher ones drain.
    open: BTreeSet<usize>,
    /// The one slab that may be empty and still have its memory.
    spare: usize,
}

impl Slabs {
    fn get(&self, id: Id) -> &Entry {
        &self.slabs[id as usize / SLAB_SLOTS][id as usize % SLAB_SLOTS]
    }

    fn get_mut(&mut self, id: Id) -> &mut Entry {
        &mut self.slabs[id as usize / SLAB_SLOTS][id as usize % SLAB_SLOTS]
    }

    fn insert(&mut self, entry: Entry) -> Id {
        let number = self.open.first().copied().unwrap_or_else(|| {
            self.open.insert(self.slabs.len());
            let slots = if self.slabs.is_empty() { 0 } else { SLAB_SLOTS };
            self.slabs.push(Slab::with_capacity(slots));
            self.slabs.len() - 1
        });
        let slab = &mut self.slabs[number];
        let slot = slab.insert(entry);
        if slab.len() == SLAB_SLOTS {
            self.open.remove(&number);
        }
        Id::try_from(number * SLAB_SLOTS + slot).expect("a database holds under 2^32 keys")
    }

    fn remove(&mut self, id: Id) -> Entry {
        let number = id as usize / SLAB_SLOTS;
        let slab = &mut self.slabs[number];
        if slab.len() == SLAB_SLOTS {
            self.open.insert(number);
        }
        let entry = slab.remove(id as usize % SLAB_SLOTS);
        if slab.is_empty() {
            self.keep_one_spare(number);
        }
        entry
    }

    /// The lowest empty slab is kept, or steady traffic would allocate it over and over.
    fn keep_one_spare(&mut self, emptied: usize) {
        let (lower, higher) = (self.spare.min(emptied), self.spare.max(emptied));
        if lower != higher && self.slabs[self.spare].is_empty() {
            self.slabs[higher] = Slab::new();
            self.spare = lower;
        } else {
            self.spare = emptied;
        }
    }
}

/// Of the bytes alone: the hasher mixes their length in by itself.
fn hash(keys: &RandomState, key: &[u8]) -> u64 {
    let mut hasher = keys.build_hasher();
    hasher.write(key);
    hasher.finish()
}

impl Keyspace {
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.keys, self.keys_with_deadline)
    }

    #[inline]
    fn locate(&self, key: &[u8]) -> (u64, usize) {
        let hash = hash(&self.hasher, key);
        // hashbrown uses the lowest and the highest bits itself.
        let even = u64::from((hash >> 32) as u16);
        // The last shard gets twice the first one's share. With equal shares all would double at
        // once, and leave their old tables lying unused.
        let skewed = (even * ((4 << 16) - even) / 3) >> 16;
        (hash, (skewed as usize * self.shards.len()) >> 16)
    }

    pub(super) fn find(&self, key: &[u8]) -> Option<Id> {
        let same_key = |id: &Id| self.slabs.get(*id).key() == key;
        if let Some(id) = self.last_found.get().filter(same_key) {
            return Some(id);
        }
        let (hash, shard) = self.locate(key);
        let found = self.shards.get(shard)?.find(hash, same_key).copied();
        self.last_found.set(found);
        found
    }

    pub(super) fn get(&self, id: Id) -> &Entry {
        self.slabs.get(id)
    }

    pub(super) fn get_mut(&mut self, id: Id) -> &mut Entry {
        self.slabs.get_mut(id)
    }

    /// Adds an entry whose key is absent.
    pub(super) fn insert(&mut self, entry: Entry) -> Id {
        if self.shards.is_empty() {
            self.shards.push(HashTable::new());
        } else if self.shards.len() == 1 && self.keys == UNSHARDED_KEYS {
            let only = self.shards.remove(0);
            self.shards.resize_with(SHARDS, HashTable::new);
            only.into_iter().for_each(|id| self.index(id));
        }
        self.keys += 1;
        self.count_in(&entry);
        self.ties.follow(&entry);
        let id = self.slabs.insert(entry);
        self.index(id);
        self.link(id);
        id
    }

    fn index(&mut self, id: Id) {
        let (hash, shard) = self.locate(self.get(id).key());
        let rehash = |id: &Id| self::hash(&self.hasher, self.slabs.get(*id).key());
        self.shards[shard].insert_unique(hash, id, rehash);
    }

    /// Swaps an entry for one with the same key. With the same token too, it keeps its tie.
    pub(super) fn replace(&mut self, id: Id, entry: Entry) -> Entry {
        self.unlink(id);
        self.count_in(&entry);
        let old = std::mem::replace(self.get_mut(id), entry);
        self.count_out(&old);
        if old.token() != self.get(id).token() || old.leases().is_some() {
            self.ties.forget(id, &old);
        }
        self.ties.follow(self.slabs.get(id));
        self.link(id);
        old
    }

    pub(super) fn remove(&mut self, id: Id) -> Entry {
        self.last_found.set(None);
        self.unlink(id);
        let entry = self.slabs.remove(id);
        let (hash, shard) = self.locate(entry.key());
        let may_shrink = self.shards.len() > 1;
        let shard = &mut self.shards[shard];
        let indexed = shard.find_entry(hash, |found| *found == id);
        indexed.expect("every entry is indexed").remove();
        if may_shrink && shard.capacity() > 64 && shard.len() < shard.capacity() / 8 {
            let rehash = |id: &Id| self::hash(&self.hasher, self.slabs.get(*id).key());
            shard.shrink_to(shard.len() * 2, rehash);
        }
        self.keys -= 1;
        self.count_out(&entry);
        self.ties.forget(id, &entry);
        entry
    }

    fn count_in(&mut self, entry: &Entry) {
        self.census.add(entry.ends(), 1);
        self.bytes += entry.footprint();
        self.holders += entry.holder_count();
    }

    fn count_out(&mut self, entry: &Entry) {
        self.census.add(entry.ends(), -1);
        self.bytes -= entry.footprint();
        self.holders -= entry.holder_count();
    }

    /// Call it after changing an entry that was to end at `ended`, with the key's deadline now.
    pub(super) fn reschedule(&mut self, id: Id, ended: Time, deadline: Time) {
        let due = self.get_mut(id).next_due(deadline);
        if self.get(id).due != due {
            self.unlink(id);
            self.get_mut(id).due = due;
            self.ties.follow(self.slabs.get(id));
            self.link(id);
        }
        self.census.shift(ended, self.get(id).ends());
    }

    fn link(&mut self, id: Id) {
        let due = self.get(id).due;
        if due == Time::NEVER {
            return;
        }
        self.keys_with_deadline += 1;
        let next = self.due.insert(due, id).unwrap_or(NO_LINK);
        self.get_mut(id).links = [NO_LINK, next];
        if next != NO_LINK {
            self.get_mut(next).links[PREVIOUS] = id;
        }
    }

    fn unlink(&mut self, id: Id) {
        let &Entry { due, links, .. } = self.get(id);
        if due == Time::NEVER {
            return;
        }
        self.keys_with_deadline -= 1;
        match links {
            [NO_LINK, NO_LINK] => drop(self.due.remove(&due)),
            [NO_LINK, next] => drop(self.due.insert(due, next)),
            [previous, next] => self.get_mut(previous).links[NEXT] = next,
        }
        if links[NEXT] != NO_LINK {
            self.get_mut(links[NEXT]).links[PREVIOUS] = links[PREVIOUS];
        }
    }

    pub(super) fn next_due(&self) -> Option<Time> {
        self.due.first_key_value().map(|(time, _)| *time)
    }

    pub(super) fn first_due(&self, now: Time) -> Option<Id> {
        let (time, id) = self.due.first_key_value()?;
        (*time <= now).then_some(*id)
    }

    /// Slots that take memory, whether or not they are in use.
    #[cfg(test)]
    pub(super) fn allocated_slots(&self) -> usize {
        self.slabs.slabs.iter().map(Slab::capacity).sum()
    }

    /// One more than any id in use.
    pub(super) fn id_bound(&self) -> usize {
        self.slabs.slabs.len() * SLAB_SLOTS
    }

    /// Entries in the order of their ids, starting at `first`.
    pub(super) fn entries_from(&self, first: usize) -> impl Iterator<Item = (Id, &Entry)> {
        let slabs = self.slabs.slabs.iter().enumerate().skip(first / SLAB_SLOTS);
        slabs.flat_map(move |(number, slab)| {
            let base = number * SLAB_SLOTS;
            let slots = first.saturating_sub(base)..slab.capacity();
            slots.filter_map(move |slot| Some(((base + slot) as Id, slab.get(slot)?)))
        })
    }
}
