//! Which client took a lease. It is kept while the lease lasts, even if the client has gone.

use std::sync::Arc;

use hashbrown::HashTable;
use slab::Slab;

use super::provenance::StoredOrigin;
use super::{DATABASES, Db};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Origin {
    pub address: Arc<str>,
    pub name: Arc<str>,
    pub user: Arc<str>,
}

/// Half the size of a pointer, because every entry has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OriginId(u32);

impl OriginId {
    /// For a lease that a lone server has loaded: it does not store clients.
    pub(crate) const UNKNOWN: Self = Self(u32::MAX);
}

/// What an origin takes besides its text.
const ORIGIN_OVERHEAD: usize = 160;

#[derive(Clone)]
struct Counted {
    origin: Origin,
    users: usize,
    /// How many of them are leases in each database, so that a flush need not visit those.
    leases: [u32; DATABASES],
    /// Zero while its client still uses it.
    charged_bytes: usize,
    interned_hash: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Origins {
    slab: Slab<Counted>,
    /// Those that came from effects, so that a client's leases share one.
    interned: HashTable<(u64, OriginId)>,
    hasher: ahash::RandomState,
    /// What the origins take that only leases keep alive. The limit on clients bounds the rest.
    pub bytes: usize,
}

impl Origins {
    pub(super) fn add(&mut self, origin: Origin) -> OriginId {
        OriginId(self.slab.insert(Counted {
            origin,
            users: 1,
            leases: [0; DATABASES],
            charged_bytes: 0,
            interned_hash: None,
        }) as u32)
    }

    /// Pair it with [`Self::release`].
    pub(super) fn intern(&mut self, stored: StoredOrigin) -> OriginId {
        let text = (stored.address, stored.name, stored.user);
        let hash = self.hasher.hash_one(text);
        let is_same = |(_, id): &(u64, OriginId)| {
            self.peek(*id)
                .is_some_and(|it| (&*it.address, &*it.name, &*it.user) == text)
        };
        if let Some(&(_, id)) = self.interned.find(hash, is_same) {
            return self.retain(id);
        }
        let Some(origin) = stored.to_origin() else {
            return OriginId::UNKNOWN;
        };
        let id = self.add(origin);
        self.slab[id.0 as usize].interned_hash = Some(hash);
        self.interned
            .insert_unique(hash, (hash, id), |(hash, _)| *hash);
        self.charge(id);
        id
    }

    pub(super) fn peek(&self, id: OriginId) -> Option<&Origin> {
        Some(&self.slab.get(id.0 as usize)?.origin)
    }

    pub(super) fn get(&self, id: OriginId) -> Option<Origin> {
        self.peek(id).cloned()
    }

    pub(super) fn retain(&mut self, id: OriginId) -> OriginId {
        if id != OriginId::UNKNOWN {
            self.slab[id.0 as usize].users += 1;
        }
        id
    }

    /// As [`Self::retain`], for a lease.
    pub(super) fn attach(&mut self, id: OriginId, db: Db) -> OriginId {
        if let Some(counted) = self.slab.get_mut(id.0 as usize) {
            counted.users += 1;
            counted.leases[db as usize] += 1;
        }
        id
    }

    pub(super) fn detach(&mut self, id: OriginId, db: Db) {
        if let Some(counted) = self.slab.get_mut(id.0 as usize) {
            counted.leases[db as usize] -= 1;
            self.release(id);
        }
    }

    pub(super) fn detach_all(&mut self, db: Db) {
        let counts = self.slab.iter_mut().filter_map(|(id, counted)| {
            let leases = std::mem::take(&mut counted.leases[db as usize]);
            (leases > 0).then_some((OriginId(id as u32), leases as usize))
        });
        for (id, leases) in counts.collect::<Vec<_>>() {
            self.release_times(id, leases);
        }
    }

    pub(super) fn release(&mut self, id: OriginId) {
        self.release_times(id, 1);
    }

    fn release_times(&mut self, id: OriginId, times: usize) {
        if id != OriginId::UNKNOWN {
            let users = &mut self.slab[id.0 as usize].users;
            *users -= times;
            if *users == 0 {
                let unused = self.slab.remove(id.0 as usize);
                self.bytes -= unused.charged_bytes;
                if let Some(hash) = unused.interned_hash
                    && let Ok(listed) = self.interned.find_entry(hash, |(_, other)| *other == id)
                {
                    listed.remove();
                }
            }
        }
    }

    /// As [`Self::release`], by the client that added it.
    pub(super) fn disown(&mut self, id: OriginId) {
        self.charge(id);
        self.release(id);
    }

    fn charge(&mut self, id: OriginId) {
        if let Some(counted) = self.slab.get_mut(id.0 as usize) {
            let Origin {
                address,
                name,
                user,
            } = &counted.origin;
            counted.charged_bytes = ORIGIN_OVERHEAD + address.len() + name.len() + user.len();
            self.bytes += counted.charged_bytes;
        }
    }

    #[cfg(test)]
    pub(super) fn users(&self) -> impl Iterator<Item = (OriginId, usize)> {
        let origins = self.slab.iter();
        origins.map(|(id, counted)| (OriginId(id as u32), counted.users))
    }
}
