//! Bytes on their way to a client. What goes to many clients is held once.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BytesMut};

use crate::budget::{Budget, Charge};

/// The most that a buffer holds, or keeps room for, without being charged.
const TAIL_BYTES: usize = 32 * 1024;

/// Bytes that count against the budget until the last client has been sent them.
pub(crate) struct Block {
    pub bytes: Vec<u8>,
    /// It was made for many clients.
    pub is_shared: bool,
    _charge: Charge,
}

/// One client's claim on part of a block.
pub(super) struct Chunk {
    pub block: Arc<Block>,
    pub range: Range<usize>,
    _charge: Charge,
}

/// The chunks, and then the tail. Usual replies only ever use the tail.
#[derive(Default)]
pub(crate) struct Output {
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    pub tail: BytesMut,
}

impl Block {
    pub(crate) fn new(mut bytes: Vec<u8>, is_shared: bool, budget: &Arc<Budget>) -> Arc<Self> {
        bytes.shrink_to_fit();
        Arc::new(Self {
            _charge: budget.charge(size_of::<Self>() + bytes.len()),
            bytes,
            is_shared,
        })
    }
}

impl Chunk {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.block.bytes[self.range.clone()]
    }
}

impl Output {
    pub(crate) fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn has_chunks(&self) -> bool {
        self.chunk_bytes > 0
    }

    pub(super) fn has_long_tail(&self) -> bool {
        self.tail.len() > TAIL_BYTES
    }

    /// Makes a chunk of the tail.
    pub(super) fn seal(&mut self, budget: &Arc<Budget>) {
        if !self.tail.is_empty() {
            let bytes = Vec::from(std::mem::take(&mut self.tail));
            let range = 0..bytes.len();
            self.add_chunk(Block::new(bytes, false, budget), range, budget);
        }
    }

    pub(crate) fn share(&mut self, block: &Arc<Block>, range: Range<usize>, budget: &Arc<Budget>) {
        self.seal(budget);
        self.add_chunk(block.clone(), range, budget);
    }

    fn add_chunk(&mut self, block: Arc<Block>, range: Range<usize>, budget: &Arc<Budget>) {
        self.chunk_bytes += range.len();
        self.chunks.push_back(Chunk {
            block,
            range,
            // A queue has up to twice the room that it needs.
            _charge: budget.charge(2 * size_of::<Chunk>()),
        });
    }

    /// Empties `later`, which may be left with a buffer to use again.
    pub(super) fn append(&mut self, later: &mut Self, budget: &Arc<Budget>) {
        if self.is_empty() {
            std::mem::swap(self, later);
        } else {
            if later.has_chunks() {
                self.seal(budget);
                self.chunks.extend(std::mem::take(&mut later.chunks));
                self.chunk_bytes += std::mem::take(&mut later.chunk_bytes);
            }
            self.tail.extend_from_slice(&later.tail);
            later.tail.clear();
        }
        if self.has_long_tail() {
            self.seal(budget);
        }
    }

    pub(super) fn into_parts(self) -> (VecDeque<Chunk>, BytesMut) {
        (self.chunks, self.tail)
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail, Chunk::bytes)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let parts = self.chunks.iter().map(Chunk::bytes).chain([&self.tail[..]]);
        let pairs = slices.iter_mut().zip(parts.filter(|part| !part.is_empty()));
        pairs
            .map(|(slice, part)| *slice = IoSlice::new(part))
            .count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(first) = self.chunks.front_mut() {
            let taken = count.min(first.range.len());
            first.range.start += taken;
            (count, self.chunk_bytes) = (count - taken, self.chunk_bytes - taken);
            match (first.range.is_empty(), self.chunks.len()) {
                (false, _) => return,
                (true, 1) => self.chunks = VecDeque::new(),
                (true, _) => drop(self.chunks.pop_front()),
            }
        }
        match count == self.tail.len() {
            // Unlike advancing, this keeps the buffer's room.
            true => self.tail.clear(),
            false => self.tail.advance(count),
        }
    }
}
