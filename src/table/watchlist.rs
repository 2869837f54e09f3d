//! What the operator has said about names, for metrics and alerts.

use crate::glob::Glob;

#[derive(Default)]
pub(crate) struct Watchlist {
    /// Names that are blocked by design.
    pub exempt: Vec<Glob>,
    /// Each has counts of its own.
    pub prefixes: Vec<String>,
}

impl Watchlist {
    pub(super) fn exempts(&self, name: &[u8]) -> bool {
        self.exempt.iter().any(|pattern| pattern.matches(name))
    }
}

/// What has happened to the names that start with one prefix.
#[derive(Clone, Copy, Default)]
pub(crate) struct PrefixCounts {
    pub grants: u64,
    pub refusals: u64,
    pub expiries: u64,
}
