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
pub(super) struct RecordHeader {
    pub stamp: Time,
    /// Present where it changes, and in every snapshot.
    pub recovery: Option<RecoveryInfo>,
}

/// What the next start must assume about records that may have followed and been lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RecoveryInfo {
    /// Milliseconds. All that they touched has ended this long after the last stamp.
    pub horizon: u64,
    /// They told no client of a larger token.
    pub reserved_token: Token,
    pub phase: ServerPhase,
}

/// What the server was doing when it wrote the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ServerPhase {
    /// While this boot lasts, the kernel has every record that was written.
    Serving {
        boot_id: Option<String>,
    },
    /// The horizon has yet to be waited out.
    Waiting(WaitCause),
    Stopped,
}

/// Why there may be leases that the server does not know of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum WaitCause {
    NoState,
    Restored,
    NewBoot,
    UnknownBoot,
    NotWhole,
}

impl RecoveryInfo {
    /// Only a server that answers before it syncs has a use for tokens that it has yet to draw.
    pub(super) fn reserves_tokens_ahead(&self) -> bool {
        self.horizon > 0 && matches!(self.phase, ServerPhase::Serving { .. })
    }
}

impl WaitCause {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::NoState => ServingState::START_WAIT,
            Self::Restored => "its data comes from a backup or from Redis, and may lack leases",
            Self::NewBoot => {
                "the machine restarted or changed, so recent leases may not be on disk"
            }
            Self::UnknownBoot => "it did not stop cleanly and cannot tell whether the power failed",
            Self::NotWhole => {
                "the disk failed or a server ran in memory mode, so recent leases may not be stored"
            }
        }
    }
}

impl RecordHeader {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.clear();
        postcard::to_io(self, out).expect("writing to a Vec cannot fail");
    }
}
