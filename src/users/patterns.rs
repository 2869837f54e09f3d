//! The keys, or the channels, that one user may reach.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bitflags::bitflags;

use crate::glob::{Glob, LongPattern};

bitflags! {
    /// What a command does with a key. As on Redis, one that only measures it needs neither, and
    /// any pattern that matches will do.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) struct Access: u8 {
        const READ = 1;
        const WRITE = 1 << 1;
    }
}

/// Nearly every pattern is a name or a prefix, which need no automaton.
enum Matcher {
    Name,
    Prefix,
    Glob(Box<Glob>),
}

pub(super) struct Pattern {
    pub text: Box<str>,
    pub access: Access,
    matcher: Matcher,
}

impl Pattern {
    fn new(text: &str, access: Access) -> Result<Self, LongPattern> {
        let matcher = match text.find(['*', '?', '[', '\\']) {
            _ if text.len() > crate::limits::PATTERN_BYTES => return Err(LongPattern),
            None => Matcher::Name,
            Some(first) if &text[first..] == "*" => Matcher::Prefix,
            Some(_) => Matcher::Glob(Glob::new(text.as_bytes())?.into()),
        };
        Ok(Self {
            text: text.into(),
            access,
            matcher,
        })
    }

    #[inline]
    fn matches(&self, name: &[u8]) -> bool {
        let text = self.text.as_bytes();
        match &self.matcher {
            Matcher::Name => name == text,
            Matcher::Prefix => starts_with(name, &text[..text.len() - 1]),
            Matcher::Glob(glob) => glob.matches(name),
        }
    }
}

/// One user's prefixes tend to differ near their ends, so that byte is worth a look of its own.
#[inline]
fn starts_with(name: &[u8], prefix: &[u8]) -> bool {
    let late = prefix.len().saturating_sub(2);
    (prefix.is_empty() || name.get(late) == prefix.get(late)) && name.starts_with(prefix)
}

#[derive(Default)]
pub(super) struct Patterns {
    list: Vec<Pattern>,
    /// What the pattern `*` allows, if it is there.
    everywhere: Option<Access>,
    /// How often the globs go over a name.
    passes: usize,
    /// The pattern that allowed the last name is tried first, since it is likely to allow the next.
    likeliest: AtomicUsize,
}

impl Patterns {
    pub(super) fn add(&mut self, text: &str, access: Access) -> Result<(), LongPattern> {
        if text == "*" {
            if access.is_all() {
                *self = Self::default();
            }
            *self.everywhere.get_or_insert(access) |= access;
        }
        if let Some(same) = self.list.iter_mut().find(|other| *other.text == *text) {
            same.access |= access;
            return Ok(());
        }
        let pattern = Pattern::new(text, access)?;
        if let Matcher::Glob(glob) = &pattern.matcher {
            self.passes += glob.passes();
        }
        self.list.push(pattern);
        Ok(())
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Pattern> {
        self.list.iter()
    }

    #[inline]
    pub(super) fn allow_everywhere(&self, access: Access) -> bool {
        self.everywhere.is_some_and(|given| given.contains(access))
    }

    /// As on Redis, one pattern must give all of the access.
    #[inline]
    pub(super) fn allow(&self, name: &[u8], access: Access) -> bool {
        let allows = |pattern: &Pattern| pattern.access.contains(access) && pattern.matches(name);
        let likeliest = self.list.get(self.likeliest.load(Relaxed));
        if self.allow_everywhere(access) || likeliest.is_some_and(allows) {
            return true;
        }
        let found = self.list.iter().position(allows);
        found
            .inspect(|at| self.likeliest.store(*at, Relaxed))
            .is_some()
    }

    #[inline]
    pub(super) fn likeliest_prefix_allows(&self, name: &[u8]) -> bool {
        let likeliest = self.list.get(self.likeliest.load(Relaxed));
        likeliest.is_some_and(|pattern| {
            let text = pattern.text.as_bytes();
            matches!(pattern.matcher, Matcher::Prefix)
                && pattern.access.is_all()
                && name.starts_with(&text[..text.len() - 1])
        })
    }

    /// Whether every name that starts this way is sure to be allowed.
    pub(super) fn allow_all_from(&self, start: &[u8], access: Access) -> bool {
        self.list.iter().any(|pattern| {
            matches!(pattern.matcher, Matcher::Prefix)
                && pattern.access.contains(access)
                && pattern.matches(start)
        })
    }

    /// The most that [`Self::allow`] costs, in bytes gone over.
    #[inline]
    pub(super) fn work(&self, name: &[u8]) -> usize {
        self.list.len() + self.passes * name.len()
    }
}
