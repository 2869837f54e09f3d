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
            match (first, rest) {
                (b'*', _) => {
                    starred[elements / 64] |= 1 << (elements % 64);
                    continue;
                }
                (b'?', _) => bytes.fill(true),
                (b'[', _) => pattern = read_class(rest, &mut bytes),
                (b'\\', [escaped, rest @ ..]) => (bytes[*escaped as usize], pattern) = (true, rest),
                _ => bytes[*first as usize] = true,
            }
            elements += 1;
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

    pub(crate) fn matches(&self, text: &[u8]) -> bool {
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
                return false;
            }
        }
        state[self.elements / 64] >> (self.elements % 64) & 1 == 1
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
