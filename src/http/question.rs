//! What the status page asks about locks. A follower's page puts the same questions to its leader.
//!
//! Their postcard encoding is part of the peer protocol, so add variants only at the end.

use serde::{Deserialize, Serialize};

use super::guard;
use crate::limits;
use crate::table::{DATABASES, Db};
use crate::users::User;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Question {
    Figures,
    Activity,
    Longest,
    Search(String),
    Lock(Db, Vec<u8>),
}

impl Question {
    pub(super) fn check_rights(&self, reader: &User) -> Result<(), String> {
        guard::may_see_page(reader)?;
        match self {
            Self::Lock(_, name) if !reader.may_read(name) => {
                Err(format!("the user {} may not read that name", reader.name))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let most = limits::PATTERN_BYTES;
        match self {
            Self::Search(text) if text.len() > most => {
                Err(format!("a search may have at most {most} bytes"))
            }
            Self::Lock(db, _) if usize::from(*db) >= DATABASES => {
                Err(format!("db must be below {DATABASES}"))
            }
            _ => Ok(()),
        }
    }
}
