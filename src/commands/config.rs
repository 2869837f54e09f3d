//! CONFIG, and the one setting that it can change.

use std::fmt;
use std::str::FromStr;

use super::error::{SYNTAX, at_most, err};
use super::list::{ADMIN, Command, LOCAL_ADMIN, command};
use super::{Args, CommandResult, Context, introspection};
use crate::glob::Glob;
use crate::limits;
use crate::resp::{Reply, quotable};
use crate::table::{Class, DATABASES};

const EVENTS: &str = "notify-keyspace-events";

pub(super) const COMMANDS: &[Command] = &[
    command("config|get", -3, LOCAL_ADMIN, get).help(
        "parameter...",
        "Returns the settings that Redis clients ask about.",
    ),
    command("config|set", -4, ADMIN, set).help(
        "parameter value",
        "Changes `notify-keyspace-events` until the next start.",
    ),
    command("config|help", 2, LOCAL_ADMIN, |_, _| {
        introspection::help("config")
    })
    .help("", "Lists the subcommands."),
];

/// The value of `notify-keyspace-events`: a set of its letters.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeyspaceEvents {
    /// One bit for each of [`Self::LETTERS`].
    letters: u16,
}

impl KeyspaceEvents {
    /// The first seven are in the order of [`Class`]. Evictions, streams and modules never happen.
    const LETTERS: &str = "g$lshzxetdnKE";
    /// What `A` stands for.
    const ALL: u16 = (1 << 10) - 1;

    fn bit(letter: char) -> Option<u16> {
        Self::LETTERS.find(letter).map(|position| 1 << position)
    }

    fn has(self, letter: char) -> bool {
        Self::bit(letter).is_some_and(|bit| self.letters & bit != 0)
    }

    pub(crate) fn by_key(self) -> bool {
        self.has('K')
    }

    pub(crate) fn by_event(self) -> bool {
        self.has('E')
    }

    /// The classes that are sent on some channel.
    pub(crate) fn classes(self) -> Class {
        if !self.by_key() && !self.by_event() {
            return Class::empty();
        }
        let mut classes = Class::from_bits_truncate(self.letters as u8);
        classes.set(Class::NEW, self.has('n'));
        classes
    }
}

impl FromStr for KeyspaceEvents {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bits = |letter| {
            if letter == 'A' {
                Some(Self::ALL)
            } else {
                Self::bit(letter)
            }
        };
        let letters = text
            .chars()
            .try_fold(0, |letters, letter| Some(letters | bits(letter)?));
        let letters = letters.ok_or("Invalid event class character. Use 'Ag$lshzxeKEtdn'.")?;
        Ok(Self { letters })
    }
}

impl fmt::Display for KeyspaceEvents {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (prefix, skipped) = match self.letters & Self::ALL {
            Self::ALL => ("A", Self::ALL.count_ones() as usize),
            _ => ("", 0),
        };
        let letters = Self::LETTERS
            .chars()
            .skip(skipped)
            .filter(|letter| self.has(*letter));
        write!(formatter, "{prefix}{}", letters.collect::<String>())
    }
}

fn get(ctx: &mut Context, patterns: Args) -> CommandResult {
    at_most(limits::FILTERS, patterns)?;
    let settings = &ctx.shared.settings;
    let parameters = [
        (EVENTS, ctx.host.keyspace_events().to_string()),
        ("databases", DATABASES.to_string()),
        ("maxclients", settings.max_clients.to_string()),
        ("maxmemory", settings.max_memory.to_string()),
        ("maxmemory-policy", "noeviction".into()),
        ("port", settings.port.to_string()),
        ("timeout", "0".into()),
        ("replica-read-only", "yes".into()),
        ("slave-read-only", "yes".into()),
        // These two describe Redis's own files, which we do not write.
        ("save", String::new()),
        ("appendonly", "no".into()),
    ];
    let mut found = Vec::new();
    for pattern in patterns {
        let pattern = Glob::new(&pattern.to_ascii_lowercase())?;
        for parameter in &parameters {
            if pattern.matches(parameter.0.as_bytes()) && !found.contains(&parameter) {
                found.push(parameter);
            }
        }
    }
    Ok(Reply::fields(
        found
            .into_iter()
            .map(|(name, value)| (*name, Reply::bulk(value))),
    ))
}

fn set(ctx: &mut Context, args: Args) -> CommandResult {
    let (pairs, []) = args.as_chunks() else {
        return Err(SYNTAX);
    };
    let mut events = ctx.host.keyspace_events();
    for [name, value] in pairs {
        if !name.eq_ignore_ascii_case(EVENTS.as_bytes()) {
            let name = quotable(name);
            return Err(err(format_args!(
                "Unknown option or number of arguments for CONFIG SET - '{name}'"
            )));
        }
        events = String::from_utf8_lossy(value).parse().map_err(|reason| {
            err(format_args!(
                "CONFIG SET failed (possibly related to argument '{EVENTS}') - {reason}"
            ))
        })?;
    }
    ctx.host.set_keyspace_events(events);
    Ok(Reply::OK)
}
