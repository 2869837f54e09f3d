//! Reading a stopped member's directory, with no group to say what was committed.
//!
//! Any entry of its log may have been committed and answered, so all of them count. One that was
//! not is a write that got no reply, which may or may not have happened.

use std::time::Duration;

use anyhow::{Result, ensure};
use openraft::EntryPayload;

use super::format::decode_entry;
use super::types::{Applied, Entry, Membership, effects};
use super::{hard_state, log_store, snapshots};
use crate::commit::image::{Image, Kind, Source};
use crate::commit::startup::Loader;
use crate::journal::{Directory, Index, Tail};
use crate::table::Table;

/// `None` if no group has stored anything here.
pub(in crate::commit) fn read_directory(root: &Directory) -> Result<Option<Source>> {
    let dir = root.for_member();
    let Some(state) = hard_state::read(&dir)?.filter(|state| state.group.is_some()) else {
        return Ok(None);
    };
    let mut replay = Replay::default();
    if let Some((applied, mut snapshot)) = snapshots::newest(&dir)? {
        let mut loader = Loader::new();
        while loader.chunk(&mut replay.table, &mut snapshot)? {}
        (replay.applied, replay.last_record) = (applied, snapshot.index);
    }
    let scan = log_store::scan(&dir, &state, |record, bytes| {
        replay.take(record, decode_entry(bytes)?)
    })?;
    let Replay { table, applied, .. } = replay;
    let Some(last) = applied.last else {
        return Ok(None);
    };
    let membership = &applied.membership;
    let voters = membership.voter_ids();
    let voters = voters.filter_map(|id| Some(membership.get_node(&id)?.name.clone()));
    let mut voters = Vec::from_iter(voters);
    voters.sort();
    Ok(Some(Source {
        image: Image {
            table,
            stamp: applied.stamp,
            wait: Duration::from_millis(applied.serves_from.since(applied.stamp)),
            written: dir.last_written()?,
        },
        kind: Kind::Member {
            name: state.name,
            voters,
            term: last.leader_id.term,
            index: last.index,
        },
        format: dir.highest_format()?,
        has_torn_tail: scan.tail() != Tail::Blank,
    }))
}

#[derive(Default)]
struct Replay {
    table: Table,
    applied: Applied,
    last_record: Index,
    /// The member stopped between storing a leader's snapshot and dropping a log that disagrees
    /// with it. Nothing in the rest of that log was committed.
    is_overruled: bool,
}

impl Replay {
    fn take(&mut self, record: Index, entry: Entry) -> Result<()> {
        let id = Some(entry.log_id);
        ensure!(entry.log_id.index == record - 1, "an entry is out of place");
        if let EntryPayload::Normal(proposal) = &entry.payload {
            self.table.skip_tokens_to(proposal.last_token);
        }
        self.is_overruled |= record == self.last_record && id != self.applied.last;
        // After a gap, the scan reports the snapshot that is missing.
        if self.is_overruled || record != self.last_record + 1 {
            return Ok(());
        }
        self.table.replay(effects(&entry))?;
        (self.applied.last, self.last_record) = (id, record);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(proposal) => self.applied.stamp = proposal.stamp,
            EntryPayload::Membership(membership) => {
                self.applied.membership = Membership::new(id, membership);
            }
        }
        Ok(())
    }
}
