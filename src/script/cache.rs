//! Compiled scripts, least recently used first out.

use std::num::NonZeroUsize;

use lru::LruCache;

use super::{Script, Sha};

pub(super) const CACHED_SCRIPTS: usize = 4096;
pub(super) const CACHED_BYTES: usize = 16 << 20;
const RECENT_TEXTS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const RECENT_TEXT_BYTES: usize = 4096;

pub(super) struct Cache {
    scripts: LruCache<Sha, Script>,
    bytes: usize,
    recent_texts: LruCache<Vec<u8>, Sha>,
}

impl Cache {
    pub(super) fn new() -> Self {
        Self {
            scripts: LruCache::unbounded(),
            bytes: 0,
            recent_texts: LruCache::new(RECENT_TEXTS),
        }
    }

    /// Many libraries send a script's text every time, and SHA-1 can take longer than its run.
    pub(super) fn sha_of(&mut self, body: &[u8]) -> Sha {
        if body.len() > RECENT_TEXT_BYTES {
            return Sha::of(body);
        }
        self.recent_texts.get(body).copied().unwrap_or_else(|| {
            let sha = Sha::of(body);
            self.recent_texts.put(body.to_vec(), sha);
            sha
        })
    }

    pub(super) fn get(&mut self, sha: Sha) -> Option<Script> {
        self.scripts.get(&sha).cloned()
    }

    pub(super) fn size(&self) -> (usize, usize) {
        (self.scripts.len(), self.bytes)
    }

    /// Adds a script that the cache does not hold.
    pub(super) fn insert(&mut self, script: Script) {
        self.bytes += script.bytes();
        self.scripts.put(script.sha(), script);
        while (self.scripts.len() > CACHED_SCRIPTS || self.bytes > CACHED_BYTES)
            && let Some((_, oldest)) = self.scripts.pop_lru()
        {
            self.bytes -= oldest.bytes();
        }
    }
}
