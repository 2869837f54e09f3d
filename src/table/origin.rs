//! Which client took a lease. It is kept while the lease lasts, even if the client has gone.

use std::sync::Arc;

use slab::Slab;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Origin {
    pub address: Arc<str>,
    pub name: Arc<str>,
}

/// Half the size of a pointer, because every entry has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OriginId(u32);

impl OriginId {
    /// For a lease that was loaded: clients are not stored.
    pub(crate) const UNKNOWN: Self = Self(u32::MAX);
}

/// What an origin takes besides its text.
const ORIGIN_OVERHEAD: usize = 96;

struct Counted {
    origin: Origin,
    users: usize,
    /// Zero while its client still uses it.
    charged_bytes: usize,
}

#[derive(Default)]
pub(super) struct Origins {
    slab: Slab<Counted>,
    /// What the origins take that only leases keep alive. The limit on clients bounds the rest.
    pub bytes: usize,
}

impl Origins {
    pub(super) fn add(&mut self, origin: Origin) -> OriginId {
        OriginId(self.slab.insert(Counted {
            origin,
            users: 1,
            charged_bytes: 0,
        }) as u32)
    }

    pub(super) fn get(&self, id: OriginId) -> Option<Origin> {
        Some(self.slab.get(id.0 as usize)?.origin.clone())
    }

    pub(super) fn retain(&mut self, id: OriginId) -> OriginId {
        if id != OriginId::UNKNOWN {
            self.slab[id.0 as usize].users += 1;
        }
        id
    }

    pub(super) fn release(&mut self, id: OriginId) {
        if id != OriginId::UNKNOWN {
            let users = &mut self.slab[id.0 as usize].users;
            *users -= 1;
            if *users == 0 {
                self.bytes -= self.slab.remove(id.0 as usize).charged_bytes;
            }
        }
    }

    /// As [`Self::release`], by the client that added it.
    pub(super) fn disown(&mut self, id: OriginId) {
        if let Some(counted) = self.slab.get_mut(id.0 as usize) {
            let Origin { address, name } = &counted.origin;
            counted.charged_bytes = ORIGIN_OVERHEAD + address.len() + name.len();
            self.bytes += counted.charged_bytes;
        }
        self.release(id);
    }

    #[cfg(test)]
    pub(super) fn users(&self) -> impl Iterator<Item = (OriginId, usize)> {
        let origins = self.slab.iter();
        origins.map(|(id, counted)| (OriginId(id as u32), counted.users))
    }
}
