//! What a lone server stores besides effects.
//!
//! The postcard encoding of these types is the stored format. Never reorder or change a variant or
//! a field; add new variants at the end.

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::status::ServingState;
use crate::table::Token;

/// Starts each record of the log, ahead of its effects. It is also a snapshot's metadata.
#[derive(Serialize, Deserialize)]
pub(super) struct Heading {
    pub stamp: Time,
    /// Present where they change, and in every snapshot.
    pub terms: Option<Terms>,
}

/// What the next start must assume about records that may have followed and been lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    /// Milliseconds. All that they touched has ended this long after the last stamp.
    pub horizon: u64,
    /// They told no client of a larger token.
    pub reserved: Token,
    pub run: Run,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Run {
    /// While this boot lasts, the kernel has every record that was written.
    Serving {
        boot_id: Option<String>,
    },
    /// The horizon has yet to be waited out.
    Waiting(Cause),
    Stopped,
}

/// Why there may be leases that the server does not know of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Cause {
    NoState,
    Restored,
    NewBoot,
    UnknownBoot,
    LostWrites,
}

impl Cause {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::NoState => ServingState::START_WAIT,
            Self::Restored => "its data comes from a backup, which lacks any later leases",
            Self::NewBoot => {
                "the machine restarted or changed, so recent leases may not be on disk"
            }
            Self::UnknownBoot => "it did not stop cleanly and cannot tell whether the power failed",
            Self::LostWrites => "the disk failed, so recent leases may not be on it",
        }
    }
}

impl Heading {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.clear();
        postcard::to_io(self, out).expect("writing to a Vec cannot fail");
    }
}
