//! The server's password.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use ring::digest::{Digest, SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

use crate::reload::{Live, Reloader};
use crate::secret;

/// While it is being changed, the old and the new one both match.
#[derive(Clone)]
pub(crate) struct Password(Live<Digests>);

/// Only digests are kept, so nothing can print a password, and its length does not show in timing.
struct Digests(Vec<Digest>);

impl Password {
    pub(crate) fn new(text: &str) -> Self {
        Self(Live::fixed(Digests::of(&[text.into()])))
    }

    pub(crate) fn watch(path: &Path, reloader: &Reloader) -> Result<Self> {
        let owned = path.to_owned();
        let load = move |_: Option<&_>| Ok(Digests::of(&secret::read(&owned)?));
        Ok(Self(reloader.watch("password-file", &[path], load)?))
    }

    /// For members to compare. It allows guessing, so only they may see it.
    pub(crate) fn digest(&self) -> Vec<u8> {
        let digests = self.0.get();
        Vec::from_iter(digests.0.iter().flat_map(Digest::as_ref).copied())
    }

    pub(crate) fn matches(&self, attempt: &[u8]) -> bool {
        let (attempt, digests) = (digest(&SHA256, attempt), self.0.get());
        let verdicts = (digests.0.iter()).map(|known| known.as_ref().ct_eq(attempt.as_ref()));
        verdicts.fold(Choice::from(0), |any, one| any | one).into()
    }
}

impl Digests {
    /// Sorted, so that members whose files differ only in order agree.
    fn of(passwords: &[String]) -> Self {
        let mut all = Vec::from_iter(passwords.iter().map(|it| digest(&SHA256, it.as_bytes())));
        all.sort_by(|one, other| one.as_ref().cmp(other.as_ref()));
        Self(all)
    }
}

impl fmt::Display for Digests {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.0.len() {
            1 => "one password is accepted",
            _ => "two passwords are accepted",
        })
    }
}
