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

/// Origins with a count of their users.
#[derive(Default)]
pub(super) struct Origins(Slab<(Origin, usize)>);

impl Origins {
    pub(super) fn add(&mut self, origin: Origin) -> OriginId {
        OriginId(self.0.insert((origin, 1)) as u32)
    }

    pub(super) fn get(&self, id: OriginId) -> Option<Origin> {
        self.0.get(id.0 as usize).map(|(origin, _)| origin.clone())
    }

    pub(super) fn retain(&mut self, id: OriginId) -> OriginId {
        if id != OriginId::UNKNOWN {
            self.0[id.0 as usize].1 += 1;
        }
        id
    }

    pub(super) fn release(&mut self, id: OriginId) {
        if id != OriginId::UNKNOWN {
            let users = &mut self.0[id.0 as usize].1;
            *users -= 1;
            if *users == 0 {
                self.0.remove(id.0 as usize);
            }
        }
    }
}
