//! Where a command's keys are, in the terms in which COMMAND tells a client.

use super::list::{Command, Names};
use super::{Args, keys};
use crate::resp::{Reply, parse_integer};
use crate::users::Access;

/// One run of keys in a request. Positions count the command's name.
#[derive(Clone, Copy)]
pub(super) struct KeySpec {
    place: Place,
    /// `None` for sharded channels, which are routed as keys are.
    access: Option<Access>,
}

#[derive(Clone, Copy)]
enum Place {
    /// The first, the last (negative from the end), and the step.
    Range(i32, i32, i32),
    /// A count at this position, and then that many.
    Counted(usize),
    /// One after each `ALSO`, from this position on.
    AfterAlso(usize),
}

pub(super) fn of(command: &Command) -> Vec<KeySpec> {
    let spec = |place, access| KeySpec {
        place,
        access: Some(access),
    };
    let one = |position, access| spec(Place::Range(position, position, 1), access);
    let ((first, last, step), access) = (command.keys, command.access);
    match command.names {
        _ if command.last_shard_channel != 0 => vec![KeySpec {
            place: Place::Range(1, command.last_shard_channel, 1),
            access: None,
        }],
        Names::EveryKey | Names::Channels | Names::Patterns | Names::Publish => vec![],
        Names::Keys if first == 0 => vec![],
        Names::Keys | Names::Del | Names::Stock => {
            vec![spec(Place::Range(first, last, step), access)]
        }
        Names::Set => vec![one(1, Access::all())],
        Names::AndAlso { options } => {
            vec![one(1, access), spec(Place::AfterAlso(options + 1), access)]
        }
        Names::Script => vec![spec(Place::Counted(2), access)],
        Names::Counted { at } => vec![spec(Place::Counted(at + 1), access)],
        Names::Store => vec![one(1, access), spec(Place::Counted(2), Access::READ)],
        Names::Rename => vec![one(1, access), one(2, Access::WRITE)],
    }
}

/// The first key, the last and the step, for clients that read no specifications.
pub(super) fn range(command: &Command) -> (i32, i32, i32) {
    match command.last_shard_channel {
        0 => command.keys,
        last => (1, last, 1),
    }
}

/// Whether a client must look beyond [`range`]. It need not for `ALSO`: redis-py would ask for the
/// keys of every lock request, and always at one member, even a dead one.
pub(super) fn are_movable(command: &Command) -> bool {
    of(command)
        .iter()
        .any(|spec| matches!(spec.place, Place::Counted(_)))
}

pub(super) fn has_keys(command: &Command) -> bool {
    of(command).iter().any(|spec| spec.access.is_some())
}

/// The keys of a request that has enough words, each with its specification. `None` for a bad count.
pub(super) fn keys_in<'a>(
    command: &Command,
    words: Args<'a>,
    strict_del: bool,
) -> Option<Vec<(&'a [u8], KeySpec)>> {
    let words = match command.names {
        Names::Del if keys::key_and_owner(&words[1..], strict_del).is_some() => &words[..2],
        _ => words,
    };
    let mut found = Vec::new();
    for mut spec in of(command) {
        let only_writes = || {
            !words[3..]
                .iter()
                .any(|word| word.eq_ignore_ascii_case(b"get"))
        };
        match command.names {
            Names::Set if only_writes() => spec.access = Some(Access::WRITE),
            Names::Stock if words.len() == 2 => spec.access = Some(Access::READ),
            _ => {}
        }
        found.extend(spec.place.find(words)?.into_iter().map(|key| (key, spec)));
    }
    Some(found)
}

impl Place {
    fn find(self, words: Args<'_>) -> Option<Vec<&[u8]>> {
        match self {
            Self::Range(first, last, step) => {
                let last = if last < 0 {
                    words.len() as i32 + last
                } else {
                    last
                };
                let keys = words.get(first as usize..=last as usize)?;
                Some(keys.iter().step_by(step as usize).copied().collect())
            }
            Self::Counted(position) => {
                let count = usize::try_from(parse_integer(words.get(position)?)?).ok()?;
                Some(words[position + 1..].get(..count)?.to_vec())
            }
            Self::AfterAlso(position) => {
                let mut words = words.iter().copied().skip(position);
                let next = || {
                    words.find(|word| word.eq_ignore_ascii_case(b"also"))?;
                    words.next()
                };
                Some(std::iter::from_fn(next).collect())
            }
        }
    }
}

impl KeySpec {
    /// They say which rights a key needs. Redis also tells inserts and deletes from updates.
    fn flag_names(self) -> &'static [&'static str] {
        let Some(access) = self.access else {
            return &["not_key"];
        };
        match (
            access.contains(Access::READ),
            access.contains(Access::WRITE),
        ) {
            (false, false) => &["RO"],
            (true, false) => &["RO", "access"],
            (false, true) => &["RW", "update"],
            (true, true) => &["RW", "access", "update"],
        }
    }

    pub(super) fn flags(self) -> Reply {
        Reply::Set(
            self.flag_names()
                .iter()
                .copied()
                .map(Reply::status)
                .collect(),
        )
    }

    pub(super) fn describe(self) -> Reply {
        let part = |kind, spec: Reply| Reply::fields([("type", Reply::bulk(kind)), ("spec", spec)]);
        let numbers = |fields: &[(&str, i32)]| {
            Reply::fields(
                fields
                    .iter()
                    .map(|(name, number)| (*name, Reply::Integer((*number).into()))),
            )
        };
        let index = |position| part("index", numbers(&[("index", position)]));
        let range = |last, step| {
            part(
                "range",
                numbers(&[("lastkey", last), ("keystep", step), ("limit", 0)]),
            )
        };
        let mut flags = self.flag_names().to_vec();
        let (begin, find) = match self.place {
            Place::Range(first, last, step) => (
                index(first),
                range(if last < 0 { last } else { last - first }, step),
            ),
            Place::Counted(position) => {
                let spec = numbers(&[("keynumidx", 0), ("firstkey", 1), ("keystep", 1)]);
                (index(position as i32), part("keynum", spec))
            }
            Place::AfterAlso(position) => {
                // A specification can find only the first.
                flags.push("incomplete");
                let spec = [
                    ("keyword", Reply::bulk("ALSO")),
                    ("startfrom", Reply::count(position)),
                ];
                (part("keyword", Reply::fields(spec)), range(0, 1))
            }
        };
        Reply::fields([
            (
                "flags",
                Reply::Set(flags.into_iter().map(Reply::status).collect()),
            ),
            ("begin_search", begin),
            ("find_keys", find),
        ])
    }
}
