//! Output that the leader has sent once for many of a gateway's connections.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::budget::Budget;
use crate::engine::{Block, Output, Splice};

/// The blocks of one link, by their ids, each with the uses that are still to come.
#[derive(Default)]
pub(super) struct Blocks(BTreeMap<u64, (Arc<Block>, usize)>);

impl Blocks {
    pub(super) fn insert(&mut self, id: u64, uses: usize, bytes: Vec<u8>, budget: &Arc<Budget>) {
        self.0.insert(id, (Block::new(bytes, true, budget), uses));
    }

    /// A parcel's whole output. `None` if a splice does not fit.
    pub(super) fn assemble(
        &mut self,
        bytes: Vec<u8>,
        splices: Vec<Splice>,
        budget: &Arc<Budget>,
    ) -> Option<Output> {
        let (mut output, mut done) = (Output::default(), 0);
        if splices.is_empty() {
            output.tail = bytes::Bytes::from(bytes).into();
            return Some(output);
        }
        for splice in splices {
            output.tail.extend_from_slice(bytes.get(done..splice.at)?);
            done = splice.at;
            let (block, uses) = self.0.get_mut(&splice.block)?;
            block.bytes.get(splice.range.clone())?;
            output.share(block, splice.range, budget);
            *uses = uses.checked_sub(1)?;
            if *uses == 0 {
                self.0.remove(&splice.block);
            }
        }
        output.tail.extend_from_slice(&bytes[done..]);
        Some(output)
    }
}
