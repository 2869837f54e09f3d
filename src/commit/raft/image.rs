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
use crate::commit::image::{Image, Kind, LogEnd, Source};
use crate::commit::startup::Loader;
use crate::journal::{Directory, Index};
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
        log_end: LogEnd::of(&scan),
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

#[cfg(test)]
mod tests {
    use super::super::types::{LeaderId, LogId, Proposal};
    use super::*;
    use crate::clock::Time;
    use crate::table::Token;

    /// Replays entries 4 to 6 of term 1 over a snapshot that ends with entry 5 of this term.
    fn replay_over_snapshot_of(term: u64) -> Replay {
        let id = |term, index| LogId::new(LeaderId { term, node_id: 1 }, index);
        let mut replay = Replay::default();
        (replay.applied.last, replay.last_record) = (Some(id(term, 5)), 6);
        for index in 4..=6 {
            let mut writer = Table::default();
            writer.load_script(&index.to_string(), b"return");
            let payload = EntryPayload::Normal(Proposal {
                stamp: Time(index),
                last_token: Token(100 * index),
                effects: writer.batch().effects().to_vec(),
                received: None,
            });
            let log_id = id(1, index);
            replay.take(index + 1, Entry { log_id, payload }).unwrap();
        }
        replay
    }

    #[test]
    fn every_entry_after_the_snapshot_counts() {
        let Replay { table, applied, .. } = replay_over_snapshot_of(1);
        assert!(table.script_count() == 1 && table.script("6").is_some());
        assert_eq!((applied.stamp, table.last_token()), (Time(6), Token(600)));
    }

    #[test]
    fn a_log_that_the_snapshot_overrules_gives_only_its_tokens() {
        let Replay { table, .. } = replay_over_snapshot_of(2);
        assert_eq!((table.script_count(), table.last_token()), (0, Token(600)));
    }
}
