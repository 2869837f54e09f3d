//! The server's password.

use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

/// Only a digest is kept, so nothing can print the password, and its length does not show in timing.
#[derive(Clone)]
pub(crate) struct Password(Digest);

impl Password {
    pub(crate) fn new(text: &str) -> Self {
        Self(digest(&SHA256, text.as_bytes()))
    }

    /// For members to compare. It allows guessing, so only they may see it.
    pub(crate) fn digest(&self) -> &[u8] {
        self.0.as_ref()
    }

    pub(crate) fn matches(&self, attempt: &[u8]) -> bool {
        digest(&SHA256, attempt)
            .as_ref()
            .ct_eq(self.0.as_ref())
            .into()
    }
}
