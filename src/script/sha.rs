//! The name of a script.

use std::fmt;

/// The SHA-1 of a script's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Sha([u8; 20]);

impl Sha {
    pub(crate) fn of(body: &[u8]) -> Self {
        Self(sha1_smol::Sha1::from(body).digest().bytes())
    }

    /// Reads 40 hex digits in any case.
    pub(crate) fn parse(hex: &[u8]) -> Option<Self> {
        let mut bytes = [0; 20];
        hex::decode_to_slice(hex, &mut bytes).ok()?;
        Some(Self(bytes))
    }
}

impl fmt::Display for Sha {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}
