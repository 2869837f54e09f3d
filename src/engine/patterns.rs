//! Finding the patterns that match a channel, without trying them all.
//!
//! Each pattern is filed under a clue: a few bytes that every channel which it matches contains.

use std::collections::BTreeSet;
use std::rc::Rc;

use ahash::HashMap;

use crate::glob::Glob;

const CLUE_BYTES: usize = 8;

type Text = Rc<[u8]>;

pub(super) struct Pattern<T> {
    pub glob: Glob,
    clue: Box<[u8]>,
    pub value: T,
}

pub(super) struct Patterns<T> {
    all: HashMap<Text, Pattern<T>>,
    by_clue: HashMap<Box<[u8]>, Vec<Text>>,
    /// How many patterns have a clue of each length. One with no plain byte has an empty clue.
    clue_lengths: [usize; CLUE_BYTES + 1],
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self {
            all: HashMap::default(),
            by_clue: HashMap::default(),
            clue_lengths: Default::default(),
        }
    }
}

impl<T> Patterns<T> {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn get_mut(&mut self, text: &[u8]) -> Option<&mut T> {
        self.all.get_mut(text).map(|pattern| &mut pattern.value)
    }

    /// The pattern must be new. It gets the clue that the fewest others have.
    pub(super) fn insert(&mut self, text: Text, glob: Glob, value: T) {
        let literals = Glob::literals(&text);
        let rivals = |clue: &&[u8]| self.by_clue.get(*clue).map_or(0, Vec::len);
        let clues = literals
            .iter()
            .flat_map(|literal| literal.windows(literal.len().min(CLUE_BYTES)));
        // Among equals a long one says more, and so does a late one, since names share prefixes.
        let best = clues
            .rev()
            .min_by_key(|clue| (rivals(clue), CLUE_BYTES - clue.len()));
        let clue = Box::<[u8]>::from(best.unwrap_or_default());
        self.clue_lengths[clue.len()] += 1;
        let filed = self.by_clue.entry(clue.clone()).or_default();
        filed.push(text.clone());
        self.all.insert(text, Pattern { glob, clue, value });
    }

    pub(super) fn remove(&mut self, text: &[u8]) -> Option<Pattern<T>> {
        let pattern = self.all.remove(text)?;
        self.clue_lengths[pattern.clue.len()] -= 1;
        let filed = self.by_clue.get_mut(&pattern.clue)?;
        filed.retain(|other| **other != *text);
        if filed.is_empty() {
            self.by_clue.remove(&pattern.clue);
        }
        Some(pattern)
    }

    /// In the order of their texts.
    pub(super) fn matching(&self, channel: &[u8]) -> impl Iterator<Item = &T> {
        let candidates = self.candidates(channel).into_iter();
        let patterns = candidates.map(|text| &self.all[text]);
        patterns.filter_map(|pattern| pattern.glob.matches(channel).then_some(&pattern.value))
    }

    fn candidates(&self, channel: &[u8]) -> Vec<&Text> {
        let mut clues = BTreeSet::new();
        for length in (0..=CLUE_BYTES).filter(|length| self.clue_lengths[*length] > 0) {
            let found = |part| Some(self.by_clue.get_key_value::<[u8]>(part)?.0);
            match length {
                0 => clues.extend(found(&[])),
                _ => clues.extend(channel.windows(length).filter_map(found)),
            }
        }
        let mut texts = Vec::from_iter(clues.into_iter().flat_map(|clue| &self.by_clue[clue]));
        texts.sort_unstable();
        texts
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn index(texts: impl IntoIterator<Item = String>) -> Patterns<String> {
        let mut patterns = Patterns::default();
        for text in texts {
            let glob = Glob::new(text.as_bytes()).unwrap();
            patterns.insert(text.as_bytes().into(), glob, text);
        }
        patterns
    }

    #[test]
    fn few_of_a_thousand_patterns_are_tried_whatever_their_shape() {
        for shape in ["no:N:*", "*:no:N", "*noN*", "__lease@*__:job:N:*"] {
            let patterns = index((0..1000).map(|n| shape.replace('N', &n.to_string())));
            let tried = patterns.candidates(b"__lease@0__:job:report").len();
            assert!(tried <= 5, "{shape}: {tried}");
        }
    }

    #[test]
    fn the_index_finds_what_trying_every_pattern_finds() {
        let mut random = rand_pcg::Pcg32::seed_from_u64(1);
        let mut text = |letters: &[u8]| -> String {
            let length = random.random_range(0..12);
            let letter = |_| letters[random.random_range(0..letters.len())] as char;
            (0..length).map(letter).collect()
        };
        let mut texts = BTreeSet::from_iter((0..400).map(|_| text(b"aaabbb**?[]^\\")));
        let mut patterns = index(texts.clone());
        texts.retain(|text| text.len() % 3 != 2 || patterns.remove(text.as_bytes()).is_none());
        let globs = Vec::from_iter(texts.iter().map(|it| Glob::new(it.as_bytes()).unwrap()));
        for channel in (0..300).map(|_| text(b"aaabbb*]").into_bytes()) {
            let all = texts.iter().zip(&globs);
            let expected = all.filter_map(|(text, glob)| glob.matches(&channel).then_some(text));
            assert!(patterns.matching(&channel).eq(expected));
        }
    }
}
