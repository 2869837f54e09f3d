//! Effects: the outcomes that the log stores and that followers receive.
//!
//! Their postcard encoding is the stored format. Never reorder or change a variant or a field;
//! add new variants at the end.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::provenance::{StoredEnding, StoredFlush, StoredOrigin};
use super::{Claim, Db, Kind, MaxHold, RosterChange, Token};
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
    /// As an earlier `Key` of the same batch or chunk names the key: the latest, or this many before.
    SameKey(usize, Change<'a>),
    /// For LOCK.HISTORY. It removes nothing.
    Flushed(Box<StoredFlush<'a>>),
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
    /// A field that exists keeps its deadline.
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
    /// This field of a hash ends at this time, which may be never.
    FieldDeadline(#[serde(with = "serde_bytes")] &'a [u8], Time),
    /// The lease with the first token lasts only while this name carries the second. It follows
    /// the `Hold` that grants the lease, or each `Put` of it.
    Tie(Token, #[serde(with = "serde_bytes")] &'a [u8], Token),
    /// The lease with this token has this cap. A `Hold` that renews it keeps the cap, and a `Put`
    /// does not.
    MaxHold(Token, MaxHold),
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

/// The keys that a batch or a chunk has named so far, or what its reader knows them by.
pub(super) struct NamedKeys<T>(SmallVec<[T; 8]>);

impl<T: Copy> NamedKeys<T> {
    pub(super) fn new() -> Self {
        Self(SmallVec::new())
    }

    pub(super) fn push(&mut self, key: T) {
        self.0.push(key);
    }

    /// What [`Effect::SameKey`] refers to.
    pub(super) fn back(&self, distance: usize) -> Option<T> {
        self.0.iter().nth_back(distance).copied()
    }
}

/// Writes changes to one key, and names it only once where the version allows that.
pub(super) struct KeyWriter<'a> {
    db: Db,
    key: &'a [u8],
    version: Version,
    is_named: bool,
}

impl<'a> KeyWriter<'a> {
    pub(super) fn new(db: Db, key: &'a [u8], version: Version) -> Self {
        Self {
            db,
            key,
            version,
            is_named: false,
        }
    }

    /// For changes that will be placed after one that names the key.
    pub(super) fn already_named(mut self) -> Self {
        self.is_named = true;
        self
    }

    pub(super) fn write(&mut self, change: Change, out: &mut Vec<u8>) {
        let Self { db, key, .. } = *self;
        if std::mem::replace(&mut self.is_named, true) && self.version.names_keys_once() {
            Effect::SameKey(0, change).encode(out);
        } else {
            Effect::Key { db, key, change }.encode(out);
        }
    }
}

impl Version {
    /// Whether it has [`Effect::SameKey`].
    pub(crate) fn names_keys_once(self) -> bool {
        self > Self::FIRST
    }

    /// Whether it has [`Change::FieldDeadline`].
    pub(crate) fn has_field_deadlines(self) -> bool {
        self > Self::FIRST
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
