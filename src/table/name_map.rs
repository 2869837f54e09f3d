//! A map by name that grows one shard at a time, so that no client waits for a whole rehash.

use std::rc::Rc;

use ahash::RandomState;
use hashbrown::HashTable;

use super::work::count_step;

const SHARDS: usize = 256;

struct Item<V> {
    /// Kept so that growing need not read every name.
    hash: u64,
    name: Rc<[u8]>,
    value: V,
}

#[derive(Default)]
pub(super) struct NameMap<V> {
    /// None until the first name comes.
    shards: Vec<HashTable<Item<V>>>,
    hasher: RandomState,
    len: usize,
}

/// hashbrown uses the lowest and the highest bits itself.
fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

impl<V: Default> NameMap<V> {
    /// `None` if the map is empty, as it is for most writes.
    #[inline]
    fn hash(&self, name: &[u8]) -> Option<u64> {
        (self.len > 0).then(|| self.hasher.hash_one(name))
    }

    #[inline]
    pub(super) fn get(&self, name: &[u8]) -> Option<&V> {
        let hash = self.hash(name)?;
        let item = self.shards[shard_of(hash)].find(hash, |item| *item.name == *name)?;
        Some(&item.value)
    }

    /// With the map's own copy of the name.
    #[inline]
    pub(super) fn get_named_mut(&mut self, name: &[u8]) -> Option<(&Rc<[u8]>, &mut V)> {
        let hash = self.hash(name)?;
        let item = self.shards[shard_of(hash)].find_mut(hash, |item| *item.name == *name)?;
        Some((&item.name, &mut item.value))
    }

    #[inline]
    pub(super) fn get_mut(&mut self, name: &[u8]) -> Option<&mut V> {
        Some(self.get_named_mut(name)?.1)
    }

    pub(super) fn get_or_default(&mut self, name: &Rc<[u8]>) -> &mut V {
        self.shards.resize_with(SHARDS, HashTable::new);
        let hash = self.hasher.hash_one(&**name);
        let rehash = |item: &Item<V>| {
            count_step();
            item.hash
        };
        let slot = self.shards[shard_of(hash)].entry(hash, |item| item.name == *name, rehash);
        let new = || {
            self.len += 1;
            let (name, value) = (name.clone(), V::default());
            Item { hash, name, value }
        };
        &mut slot.or_insert_with(new).into_mut().value
    }

    pub(super) fn remove(&mut self, name: &[u8]) -> Option<V> {
        let hash = self.hash(name)?;
        let slot = self.shards[shard_of(hash)].find_entry(hash, |item| *item.name == *name);
        let (item, _) = slot.ok()?.remove();
        self.len -= 1;
        Some(item.value)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.shards.iter_mut().flatten().map(|item| &mut item.value)
    }

    pub(super) fn into_values(self) -> impl Iterator<Item = V> {
        self.shards.into_iter().flatten().map(|item| item.value)
    }
}
