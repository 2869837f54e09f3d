//! What the status page asks about locks. A follower's page puts the same questions to its leader.
//!
//! Their postcard encoding is part of the peer protocol, so add variants only at the end.

use serde::{Deserialize, Serialize};

use crate::limits;
use crate::table::{DATABASES, Db};

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Question {
    Figures,
    Activity,
    Longest,
    Search(String),
    Lock(Db, Vec<u8>),
}

impl Question {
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
