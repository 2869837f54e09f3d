//! The name of a script.

use std::fmt;

/// The SHA-1 of a script's text, in lower-case hex. Decoding that would slow every EVALSHA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Sha([u8; 40]);

impl Sha {
    pub(crate) fn of(body: &[u8]) -> Self {
        let (digest, mut digits) = (sha1_smol::Sha1::from(body).digest().bytes(), [0; 40]);
        hex::encode_to_slice(digest, &mut digits).expect("20 bytes make 40 digits");
        Self(digits)
    }

    /// Reads 40 hex digits in any case.
    pub(crate) fn parse(hex: &[u8]) -> Option<Self> {
        let mut digits: [u8; 40] = hex.try_into().ok()?;
        digits.make_ascii_lowercase();
        // With no early exit, it looks at many at once.
        let is_hex = (digits.iter()).fold(true, |is_hex, it| is_hex & it.is_ascii_hexdigit());
        is_hex.then_some(Self(digits))
    }
}

impl fmt::Display for Sha {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(formatter)
    }
}
