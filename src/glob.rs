//! Redis's glob patterns over bytes, matched without backtracking.
//!
//! Bit `i` of the state says that the first `i` elements of the pattern can end here. So a match
//! takes one pass over the text, however many stars there are.

use smallvec::{SmallVec, smallvec};

use crate::limits;

#[derive(Debug, thiserror::Error)]
#[error("a pattern may have at most {} bytes", limits::PATTERN_BYTES)]
pub(crate) struct LongPattern;

pub(crate) struct Glob {
    /// For each word of the state, the elements that accept each byte.
    accepts: Vec<[u64; 256]>,
    /// The elements that a star follows.
    starred: Vec<u64>,
    elements: usize,
}

/// Makes a backslash stand for itself where it would escape nothing, as in `App\Jobs`.
pub(crate) fn as_typed(pattern: &[u8]) -> Vec<u8> {
    let (mut written, mut is_escaped) = (Vec::new(), false);
    for &byte in pattern {
        if is_escaped && (byte.is_ascii_alphanumeric() || !byte.is_ascii()) {
            written.push(b'\\');
        }
        written.push(byte);
        is_escaped = byte == b'\\' && !is_escaped;
    }
    written
}

impl Glob {
    pub(crate) fn new(mut pattern: &[u8]) -> Result<Self, LongPattern> {
        if pattern.len() > limits::PATTERN_BYTES {
            return Err(LongPattern);
        }
        let words = pattern.len() / 64 + 1;
        let (mut accepts, mut starred) = (vec![[0; 256]; words], vec![0; words]);
        let mut elements = 0;
        while let Some((first, rest)) = pattern.split_first() {
            pattern = rest;
            let mut bytes = [false; 256];
            let mut only = None;
            match (first, rest) {
                (b'*', _) => {
                    starred[elements / 64] |= 1 << (elements % 64);
                    continue;
                }
                (b'?', _) => bytes.fill(true),
                (b'[', _) => pattern = read_class(rest, &mut bytes),
                (b'\\', [escaped, rest @ ..]) => (only, pattern) = (Some(*escaped), rest),
                _ => only = Some(*first),
            }
            elements += 1;
            if let Some(byte) = only {
                accepts[elements / 64][byte as usize] |= 1 << (elements % 64);
                continue;
            }
            for (mask, accepted) in accepts[elements / 64].iter_mut().zip(bytes) {
                *mask |= u64::from(accepted) << (elements % 64);
            }
        }
        Ok(Self {
            accepts,
            starred,
            elements,
        })
    }

    /// For a pattern that a person wrote. See [`as_typed`].
    pub(crate) fn typed(pattern: &[u8]) -> Result<Self, LongPattern> {
        Self::new(&as_typed(pattern))
    }

    /// What a pattern of this length takes in memory.
    pub(crate) fn weight(pattern_bytes: usize) -> usize {
        (pattern_bytes / 64 + 1) * size_of::<[u64; 256]>()
    }

    /// Runs of bytes that every matching text contains. None is empty.
    pub(crate) fn literals(mut pattern: &[u8]) -> Vec<Vec<u8>> {
        let (mut runs, mut run) = (Vec::new(), Vec::new());
        while let Some((first, rest)) = pattern.split_first() {
            let plain;
            (plain, pattern) = match (first, rest) {
                (b'*' | b'?', _) => (None, rest),
                (b'[', _) => (None, read_class(rest, &mut [false; 256])),
                (b'\\', [escaped, rest @ ..]) => (Some(*escaped), rest),
                _ => (Some(*first), rest),
            };
            run.extend(plain);
            if (plain.is_none() || pattern.is_empty()) && !run.is_empty() {
                runs.push(std::mem::take(&mut run));
            }
        }
        runs
    }

    /// What a match costs, in passes over the text.
    pub(crate) fn passes(&self) -> usize {
        self.starred.len()
    }

    pub(crate) fn matches(&self, text: &[u8]) -> bool {
        self.state_after(text)
            .is_some_and(|state| state[self.elements / 64] >> (self.elements % 64) & 1 == 1)
    }

    /// False if no text that starts this way can match.
    pub(crate) fn may_start_with(&self, prefix: &[u8]) -> bool {
        self.state_after(prefix).is_some()
    }

    fn state_after(&self, text: &[u8]) -> Option<SmallVec<[u64; 2]>> {
        let mut state: SmallVec<[u64; 2]> = smallvec![0; self.starred.len()];
        state[0] = 1;
        for byte in text {
            let (mut carry, mut alive) = (0, 0);
            for ((word, accepts), starred) in state.iter_mut().zip(&self.accepts).zip(&self.starred)
            {
                let advanced = (*word << 1 | carry) & accepts[*byte as usize];
                carry = *word >> 63;
                *word = advanced | *word & starred;
                alive |= *word;
            }
            if alive == 0 {
                return None;
            }
        }
        Some(state)
    }
}

/// Reads what follows `[`, and returns the rest of the pattern.
fn read_class<'a>(pattern: &'a [u8], bytes: &mut [bool; 256]) -> &'a [u8] {
    let negated = pattern.first() == Some(&b'^');
    let mut pattern = &pattern[usize::from(negated)..];
    let rest = loop {
        let (from, to);
        (from, to, pattern) = match pattern {
            [] => break pattern,
            [b']', rest @ ..] => break rest,
            [b'\\', escaped, rest @ ..] => (escaped, escaped, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [byte, rest @ ..] => (byte, byte, rest),
        };
        bytes[*from as usize..=*to as usize].fill(true);
    };
    bytes.iter_mut().for_each(|accepted| *accepted ^= negated);
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, text: &str) -> bool {
        Glob::new(pattern.as_bytes())
            .unwrap()
            .matches(text.as_bytes())
    }

    #[test]
    fn every_element_matches_as_on_redis() {
        for (pattern, yes, no) in [
            ("h?llo", "hallo", "hllo"),
            ("h*llo", "hllo", "hllox"),
            ("h[ae]llo", "hello", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("h[c-a]llo", "hbllo", "hdllo"),
            ("a\\*", "a*", "ab"),
            ("[\\]]", "]", "\\"),
            ("[ab", "b", "c"),
            ("", "", "a"),
        ] {
            assert!(matches(pattern, yes) && !matches(pattern, no), "{pattern}");
        }
    }

    #[test]
    fn many_stars_need_no_backtracking() {
        let pattern = "a*".repeat(500) + "b";
        assert!(!matches(&pattern, &"a".repeat(20_000)));
        assert!(matches(&pattern, &("a".repeat(500) + "b")));
        assert!(!matches(&pattern, &("a".repeat(499) + "b")));
    }

    #[test]
    fn a_long_pattern_is_refused() {
        assert!(Glob::new(&[b'*'; limits::PATTERN_BYTES + 1]).is_err());
    }
}
