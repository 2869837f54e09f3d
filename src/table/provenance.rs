//! Who took a lease and how past ones ended, as effects, so that a new leader knows them too.
//!
//! Only a group writes these. The postcard encoding of the types is the stored format.

use serde::{Deserialize, Serialize};

use super::activity::kept_text;
use super::effect::Effect;
use super::{Db, Ending, Origin, PastLease, Token};
use crate::clock::Time;

/// A client's name is cut to this, since a snapshot repeats it for each of its leases.
const STORED_NAME_BYTES: usize = 128;

/// One with no address stands for an unknown client.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct StoredOrigin<'a> {
    pub address: &'a str,
    pub name: &'a str,
    pub user: &'a str,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoredEnding<'a> {
    db: Db,
    #[serde(with = "serde_bytes")]
    name: &'a [u8],
    #[serde(with = "serde_bytes")]
    owner: Option<&'a [u8]>,
    token: Token,
    origin: StoredOrigin<'a>,
    granted: Time,
    ended: Time,
    /// `None` if it expired.
    broken_by: Option<StoredOrigin<'a>>,
    #[serde(with = "serde_bytes")]
    reason: Option<&'a [u8]>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoredFlush<'a> {
    db: Db,
    #[serde(borrow)]
    by: StoredOrigin<'a>,
    leases: u64,
    at: Time,
}

impl<'a> StoredOrigin<'a> {
    pub(super) fn of(origin: Option<&'a Origin>) -> Self {
        origin.map_or_else(
            Self::default,
            |Origin {
                 address,
                 name,
                 user,
             }| {
                let name = &name[..name.floor_char_boundary(STORED_NAME_BYTES)];
                Self {
                    address,
                    name,
                    user,
                }
            },
        )
    }

    pub(super) fn to_origin(self) -> Option<Origin> {
        (!self.address.is_empty()).then(|| Origin {
            address: self.address.into(),
            name: self.name.into(),
            user: self.user.into(),
        })
    }
}

impl PastLease {
    pub(super) fn to_effect(&self) -> Effect<'_> {
        let (broken_by, reason) = match &self.ending {
            Ending::Broken { by, reason } => {
                (Some(StoredOrigin::of(by.as_ref())), reason.as_deref())
            }
            Ending::Flushed { by, leases } => {
                return Effect::Flushed(Box::new(StoredFlush {
                    db: self.db,
                    by: StoredOrigin::of(by.as_ref()),
                    leases: *leases,
                    at: self.ended,
                }));
            }
            _ => (None, None),
        };
        Effect::Ended(Box::new(StoredEnding {
            db: self.db,
            name: &self.name,
            owner: self.owner.as_deref(),
            token: self.token,
            origin: StoredOrigin::of(self.origin.as_ref()),
            granted: self.granted,
            ended: self.ended,
            broken_by,
            reason,
        }))
    }
}

impl From<StoredEnding<'_>> for PastLease {
    fn from(stored: StoredEnding) -> Self {
        Self {
            db: stored.db,
            name: kept_text(stored.name),
            owner: stored.owner.map(kept_text),
            token: stored.token,
            origin: stored.origin.to_origin(),
            granted: stored.granted,
            ended: stored.ended,
            ending: stored
                .broken_by
                .map_or(Ending::Expired, |by| Ending::Broken {
                    by: by.to_origin(),
                    reason: stored.reason.map(Box::from),
                }),
        }
    }
}

impl From<StoredFlush<'_>> for PastLease {
    fn from(stored: StoredFlush) -> Self {
        Self::flush(stored.db, stored.by.to_origin(), stored.leases, stored.at)
    }
}
