//! Effects: the outcomes that the log stores and that followers receive.
//!
//! Their postcard encoding is the stored format. Never reorder or change a variant or a field;
//! add new variants at the end.

use serde::{Deserialize, Serialize};

use super::provenance::{StoredEnding, StoredOrigin};
use super::{Claim, Db, Kind, RosterChange, Token};
use crate::clock::Time;
use crate::version::Version;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Effect<'a> {
    Key {
        db: Db,
        #[serde(with = "serde_bytes")]
        key: &'a [u8],
        change: Change<'a>,
    },
    Flush(Db),
    LoadScript {
        sha: &'a str,
        #[serde(with = "serde_bytes")]
        body: &'a [u8],
    },
    FlushScripts,
    /// Ends a snapshot: tokens up to this one may have been issued.
    LastToken(Token),
    /// Effects of this version may follow. It comes first in its batch or snapshot.
    Version(Version),
    Roster(Box<RosterChange<'a>>),
    /// This client takes the leases that follow in the same batch or chunk.
    By(StoredOrigin<'a>),
    /// For LOCK.HISTORY.
    Ended(Box<StoredEnding<'a>>),
}

/// What happened to one key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Change<'a> {
    /// The key is now this string, whatever it was.
    Put(#[serde(with = "serde_bytes")] &'a [u8], Grant),
    /// The absent key is now an empty collection, which the next effect fills.
    Create(Kind, Grant),
    Delete,
    Deadline {
        deadline: Time,
        at: Time,
    },
    /// The key moves to a name that is absent.
    Rename(#[serde(with = "serde_bytes")] &'a [u8], Token),
    SetField {
        #[serde(with = "serde_bytes")]
        field: &'a [u8],
        #[serde(with = "serde_bytes")]
        value: &'a [u8],
    },
    AddMember(#[serde(with = "serde_bytes")] &'a [u8]),
    SetScore(#[serde(with = "serde_bytes")] &'a [u8], f64),
    /// A field leaves a hash, or a member leaves a set or a sorted set.
    Remove(#[serde(with = "serde_bytes")] &'a [u8]),
    Push(End, #[serde(with = "serde_bytes")] &'a [u8]),
    /// This many items leave one end of a list.
    Trim(End, usize),
    /// The `count` items equal to `value` that are nearest one end leave a list.
    RemoveEqual {
        from: End,
        count: usize,
        #[serde(with = "serde_bytes")]
        value: &'a [u8],
    },
    /// This owner now has this lease on a key of type `lease`. Its receipts there now answer only
    /// to their tokens.
    Hold(#[serde(with = "serde_bytes")] &'a [u8], Claim, Grant),
    Unhold(Token),
    Stock(u64),
    /// This owner committed the lease with this token, and may ask again until this time.
    Receipt(#[serde(with = "serde_bytes")] &'a [u8], Token, Time),
    /// Receipts that last until this time or less are gone.
    DropReceipts(Time),
}

/// The token and the times of one grant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub token: Token,
    pub granted: Time,
    pub renewed: Time,
    pub deadline: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum End {
    Front,
    Back,
}

/// The version that a batch or the first chunk of a snapshot raises a table to, if it does.
pub(crate) fn raised_version(effects: &[u8]) -> Option<Version> {
    match postcard::from_bytes(effects) {
        Ok(Effect::Version(version)) => Some(version),
        _ => None,
    }
}

impl Effect<'_> {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        postcard::to_io(self, out).expect("writing to a Vec cannot fail");
    }
}

impl Change<'_> {
    /// The token that this change gives to something, if any.
    pub(super) fn token(&self) -> Option<Token> {
        match self {
            Self::Put(_, grant) | Self::Create(_, grant) | Self::Hold(_, _, grant) => {
                Some(grant.token)
            }
            Self::Rename(_, token) => Some(*token),
            _ => None,
        }
    }
}
