//! A password.

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// Only a digest is kept, so nothing can print the password, and its length does not show in timing.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Password([u8; 32]);

impl Password {
    pub(crate) fn new(text: impl AsRef<[u8]>) -> Self {
        let digest = digest(&SHA256, text.as_ref());
        Self(digest.as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    pub(crate) fn from_hex(digest: &str) -> Option<Self> {
        hex::FromHex::from_hex(digest).ok().map(Self)
    }

    /// It allows guessing, so only members and administrators may see it.
    pub(crate) fn digest(&self) -> &[u8] {
        &self.0
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}
