//! CONFIG, and the few settings that it can change.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::atomic::Ordering;

use super::error::{SYNTAX, at_most, err};
use super::list::{ADMIN, Command, LOCAL_ADMIN, command};
use super::monitoring::{Tunables, slowlog};
use super::{Args, CommandResult, Context, introspection};
use crate::glob::Glob;
use crate::limits;
use crate::resp::{Reply, parse_integer, quotable};
use crate::table::{Class, DATABASES};

const EVENTS: &str = "notify-keyspace-events";

/// A setting's name, its range, and where it is kept.
type Tunable = (
    &'static str,
    RangeInclusive<i64>,
    fn(&mut Tunables) -> &mut i64,
);

const TUNABLES: [Tunable; 3] = [
    ("slowlog-log-slower-than", -1..=i64::MAX, |all| {
        &mut all.slow_micros
    }),
    ("slowlog-max-len", 0..=slowlog::LONGEST, |all| {
        &mut all.slow_log_length
    }),
    ("latency-monitor-threshold", 0..=i64::MAX, |all| {
        &mut all.spike_millis
    }),
];

pub(super) const COMMANDS: &[Command] = &[
    command("config|get", -3, LOCAL_ADMIN, get).help(
        "parameter...",
        "Returns the settings that Redis clients ask about.",
    ),
    command("config|set", -4, ADMIN, set).help(
        "parameter value",
        "Changes `notify-keyspace-events`, or a setting of SLOWLOG or LATENCY, until the next start.",
    ),
    command("config|resetstat", 2, ADMIN, |ctx, _| {
        let shared = ctx.shared;
        shared.monitoring.stats.reset(shared.clock.monotonic());
        shared.settings.refused_connections.store(0, Ordering::Relaxed);
        Ok(Reply::OK)
    })
    .help("", "Zeroes the counts of commands, errors and traffic."),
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
    let mut parameters = vec![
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
    let mut tunables = ctx.shared.monitoring.tunables.get();
    parameters.extend(TUNABLES.map(|(name, _, field)| (name, field(&mut tunables).to_string())));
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
    let mut tunables = ctx.shared.monitoring.tunables.get();
    for [name, value] in pairs {
        let is_named = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        let failed = |known: &str, reason: &str| {
            err(format_args!(
                "CONFIG SET failed (possibly related to argument '{known}') - {reason}"
            ))
        };
        if is_named(EVENTS) {
            let letters = String::from_utf8_lossy(value);
            events = letters.parse().map_err(|reason| failed(EVENTS, reason))?;
        } else if let Some((known, range, field)) = TUNABLES.iter().find(|it| is_named(it.0)) {
            *field(&mut tunables) = number_in(range, value).map_err(|why| failed(known, &why))?;
        } else {
            let name = quotable(name);
            return Err(err(format_args!(
                "Unknown option or number of arguments for CONFIG SET - '{name}'"
            )));
        }
    }
    ctx.host.set_keyspace_events(events);
    ctx.shared.monitoring.tunables.set(tunables);
    Ok(Reply::OK)
}

fn number_in(range: &RangeInclusive<i64>, text: &[u8]) -> Result<i64, String> {
    let number = parse_integer(text).ok_or("argument couldn't be parsed into an integer")?;
    let (least, most) = (range.start(), range.end());
    let outside = || format!("argument must be between {least} and {most} inclusive");
    range
        .contains(&number)
        .then_some(number)
        .ok_or_else(outside)
}
