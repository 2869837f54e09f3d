//! Reading a command's arguments.

use std::ops::{Deref, Range};

use super::error::{NOT_FLOAT, NOT_INTEGER, SYNTAX, fixed};
use super::{Args, CommandError};
use crate::resp::{parse_double, parse_integer};

/// A word in lower case, to match against names and options. One too long to be either is empty.
pub(super) struct Keyword {
    bytes: [u8; 32],
    length: usize,
}

impl Keyword {
    #[inline]
    pub(super) fn of(word: &[u8]) -> Self {
        let mut bytes = [0; 32];
        let length = if word.len() <= bytes.len() {
            word.len()
        } else {
            0
        };
        for (lower, byte) in bytes.iter_mut().zip(word) {
            *lower = byte.to_ascii_lowercase();
        }
        Self { bytes, length }
    }
}

impl Deref for Keyword {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

/// A cursor over options that come in any order and any case.
pub(super) struct Options<'a>(pub Args<'a>);

impl<'a> Options<'a> {
    pub(super) fn keyword(&mut self) -> Option<Keyword> {
        self.0.split_off_first().map(|word| Keyword::of(word))
    }

    pub(super) fn value(&mut self) -> Result<&'a [u8], CommandError> {
        self.0.split_off_first().copied().ok_or(SYNTAX)
    }

    pub(super) fn integer(&mut self) -> Result<i64, CommandError> {
        integer(self.value()?)
    }
}

pub(super) fn integer(word: &[u8]) -> Result<i64, CommandError> {
    parse_integer(word).ok_or(NOT_INTEGER)
}

pub(super) fn double(word: &[u8]) -> Result<f64, CommandError> {
    parse_double(word).ok_or(NOT_FLOAT)
}

/// The optional count of a pop.
pub(super) fn pop_count(word: Option<&&[u8]>) -> Result<Option<usize>, CommandError> {
    let count = |word: &&[u8]| usize::try_from(parse_integer(word)?).ok();
    let refusal = fixed("ERR value is out of range, must be positive");
    word.map(|word| count(word).ok_or(refusal)).transpose()
}

/// Positions from `start` to `stop`, both included, where negative ones count from the end.
pub(super) fn positions(start: i64, stop: i64, length: usize) -> Range<usize> {
    let from_start = |index: i64| {
        if index < 0 {
            index + length as i64
        } else {
            index
        }
    };
    let end = from_start(stop).saturating_add(1).clamp(0, length as i64);
    from_start(start).clamp(0, end) as usize..end as usize
}
