//! Compiled scripts, least recently used first out.

use lru::LruCache;

use super::{Script, Sha};

pub(super) const CACHED_SCRIPTS: usize = 4096;
pub(super) const CACHED_BYTES: usize = 16 << 20;

pub(super) struct Cache {
    scripts: LruCache<Sha, Script>,
    bytes: usize,
}

impl Cache {
    pub(super) fn new() -> Self {
        Self {
            scripts: LruCache::unbounded(),
            bytes: 0,
        }
    }

    pub(super) fn get(&mut self, sha: Sha) -> Option<Script> {
        self.scripts.get(&sha).cloned()
    }

    pub(super) fn size(&self) -> (usize, usize) {
        (self.scripts.len(), self.bytes)
    }

    /// Adds a script that the cache does not hold.
    pub(super) fn insert(&mut self, script: Script) {
        self.bytes += script.bytecode().len();
        self.scripts.put(script.sha(), script);
        while (self.scripts.len() > CACHED_SCRIPTS || self.bytes > CACHED_BYTES)
            && let Some((_, oldest)) = self.scripts.pop_lru()
        {
            self.bytes -= oldest.bytecode().len();
        }
    }
}
