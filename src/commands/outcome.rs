//! What comes of a command that may wait.

use super::Pop;
use crate::clock::Time;
use crate::resp::Reply;
use crate::table::{Token, WaiterId};

#[derive(Debug)]
pub(crate) enum Outcome {
    Reply(Reply),
    Block(Box<BlockOn>),
}

/// What a client waits for, and until when.
#[derive(Debug)]
pub(crate) struct BlockOn {
    pub wait: Wait,
    pub until: Time,
}

#[derive(Debug)]
pub(crate) enum Wait {
    /// Something in any of these lists or sorted sets.
    Pop(Vec<Box<[u8]>>, Pop),
    Lease(WaiterId),
    /// The name's exclusive holder to have another token than this.
    Change(Box<[u8]>, Token),
    /// The end of the search that it has ordered, to be told of `most` cycles.
    Deadlocks {
        order: u64,
        most: usize,
    },
    /// Only the time, after which it is told that its password was wrong.
    WrongPassword,
}

impl Outcome {
    pub(super) fn block(wait: Wait, until: Time) -> Self {
        Self::Block(Box::new(BlockOn { wait, until }))
    }
}
