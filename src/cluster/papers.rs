//! The small file that says who a member is, and what it has promised.

use std::cell::{Ref, RefCell};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::types::{GroupId, LogId, NodeId, Vote, encode};
use crate::journal::{Directory, Index, StorageError};

const FILE: &str = "state";

/// The id is stored with the vote, so neither can be lost without the other.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Facts {
    pub name: String,
    pub id: NodeId,
    pub group: Option<GroupId>,
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    /// The journal's records start after this one.
    pub log_base: Index,
}

pub(super) struct Papers {
    dir: Directory,
    facts: RefCell<Facts>,
}

impl Papers {
    /// A directory with no member's files gets `new_id`.
    pub(super) fn open(dir: &Directory, name: &str, new_id: NodeId) -> Result<Self> {
        let path = dir.path().display();
        let facts: Facts = match dir.read(FILE)? {
            Some(bytes) => postcard::from_bytes(&bytes)
                .with_context(|| format!("cannot read member-{FILE} in {path}"))?,
            None => {
                ensure!(
                    dir.names()?.iter().all(|file| file.starts_with(FILE)),
                    "{path} has a member's log but no member-{FILE}, so its votes are unknown. \
                     Start on an empty --dir, and run `leasehold cluster add`"
                );
                let facts = Facts {
                    name: name.into(),
                    id: new_id,
                    ..Facts::default()
                };
                dir.replace(FILE, &encode(&facts))?;
                facts
            }
        };
        ensure!(
            facts.name == name,
            "{path} belongs to the member {}, not {name}. Check --node and --dir",
            facts.name
        );
        Ok(Self {
            dir: dir.clone(),
            facts: RefCell::new(facts),
        })
    }

    pub(super) fn get(&self) -> Ref<'_, Facts> {
        self.facts.borrow()
    }

    /// Syncs the change before anything can see it.
    pub(super) fn update(&self, change: impl FnOnce(&mut Facts)) -> Result<(), StorageError> {
        let mut facts = self.get().clone();
        change(&mut facts);
        self.dir.replace(FILE, &encode(&facts))?;
        self.facts.replace(facts);
        Ok(())
    }
}
