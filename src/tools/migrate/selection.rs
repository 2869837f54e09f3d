//! Which keys come along, and which stop the move.

use super::reading::Key;
use crate::glob::Glob;
use crate::resp::parse_integer;
use crate::table::Kind;

#[derive(clap::Args)]
#[command(next_help_heading = "Keys")]
pub(super) struct Selection {
    /// Take only the keys that match, such as 'lock:*'. Repeat it for more [default: every key]
    #[arg(long = "match", value_name = "PATTERN", value_parser = pattern)]
    only: Vec<Pattern>,

    /// Carry the keys that match although they have no TTL and are not whole numbers
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    keep: Vec<Pattern>,

    /// Leave the keys that match behind, if they would stop the move. It never drops a counter,
    /// or a key with a TTL that can be carried
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    drop: Vec<Pattern>,
}

type Pattern = std::sync::Arc<Glob>;

fn pattern(text: &str) -> Result<Pattern, String> {
    match Glob::new(text.as_bytes()) {
        Ok(_) if text.is_empty() => Err("a pattern cannot be empty".into()),
        Ok(glob) => Ok(glob.into()),
        Err(error) => Err(error.to_string()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    /// It has a TTL, as a live lock has, or each of its fields has.
    Expiring,
    Counter,
    Kept,
    Dropped,
    /// It may be a lock that nothing will ever release.
    Undecided,
    /// It matches both `--keep` and `--drop`.
    Disputed,
    Unfit,
}

impl Fate {
    pub(super) fn is_carried(self) -> bool {
        matches!(self, Self::Expiring | Self::Counter | Self::Kept)
    }

    pub(super) fn stops_the_move(self) -> bool {
        !self.is_carried() && self != Self::Dropped
    }
}

fn any_matches(patterns: &[Pattern], name: &[u8]) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

impl Selection {
    pub(super) fn includes(&self, name: &[u8]) -> bool {
        self.only.is_empty() || any_matches(&self.only, name)
    }

    /// `--drop '*'` must not take live locks with it, so it reaches only what would stop the move.
    pub(super) fn fate(&self, key: &Key) -> Fate {
        let is_dropped = || any_matches(&self.drop, &key.name);
        if key.obstacle.is_some() {
            return if is_dropped() {
                Fate::Dropped
            } else {
                Fate::Unfit
            };
        }
        if key.expires() {
            return Fate::Expiring;
        }
        if key.kind == Kind::String && matches!(&*key.parts, [it] if parse_integer(it).is_some()) {
            return Fate::Counter;
        }
        match (any_matches(&self.keep, &key.name), is_dropped()) {
            (true, false) => Fate::Kept,
            (false, true) => Fate::Dropped,
            (false, false) => Fate::Undecided,
            (true, true) => Fate::Disputed,
        }
    }
}
