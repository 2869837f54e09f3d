//! Finding locks by who holds them.

use super::{Entry, Origin, View};

/// What looking at one holder costs, in bytes gone over.
const HOLDER_WORK: usize = 32;

/// Each text is matched whole, or as a start if it ends with `*`.
#[derive(Clone, Copy)]
pub(crate) enum HolderQuery<'a> {
    Owner(&'a [u8]),
    /// With or without its port.
    Address(&'a [u8]),
    /// Either of those, or a connection's name.
    Any(&'a [u8]),
}

fn fits(wanted: &[u8], text: &[u8]) -> bool {
    match wanted.strip_suffix(b"*") {
        Some(start) => text.starts_with(start),
        None => text == wanted,
    }
}

impl HolderQuery<'_> {
    fn finds(self, owner: Option<&[u8]>, origin: Option<&Origin>) -> bool {
        match self {
            Self::Owner(wanted) => owner.is_some_and(|owner| fits(wanted, owner)),
            Self::Address(wanted) => origin.is_some_and(|origin| {
                let address = &*origin.address;
                let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
                let forms = [address, host, host.trim_matches(['[', ']'])];
                forms.iter().any(|form| fits(wanted, form.as_bytes()))
            }),
            Self::Any(wanted) => {
                Self::Owner(wanted).finds(owner, origin)
                    || Self::Address(wanted).finds(owner, origin)
                    || origin.is_some_and(|origin| fits(wanted, origin.name.as_bytes()))
            }
        }
    }

    /// The most that [`View::is_held_by`] costs, in bytes gone over.
    pub(crate) fn work(self, entry: &Entry) -> usize {
        let (Self::Owner(wanted) | Self::Address(wanted) | Self::Any(wanted)) = self;
        entry.holder_count() * (HOLDER_WORK + wanted.len() / 16)
    }
}

impl View<'_> {
    /// Whether one holder of an entry from [`Self::scan`] fits all the queries.
    pub(crate) fn is_held_by(&self, entry: &Entry, queries: &[HolderQuery]) -> bool {
        let is_found = |owner, origin| {
            let origin = self.table.origins.peek(origin);
            queries.iter().all(|query| query.finds(owner, origin))
        };
        match entry.leases() {
            _ if queries.is_empty() => true,
            None => is_found(entry.string(), entry.origin),
            Some(leases) => leases.holders().any(|held| {
                is_found(Some(&held.owner), held.origin)
                    && self.deadline_of(entry.key(), held.grant) > self.now.time()
            }),
        }
    }
}
