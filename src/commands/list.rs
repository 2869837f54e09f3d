//! The one list of commands. Dispatch, scripts, COMMAND and docs/commands.md all read it.

use std::sync::LazyLock;

use ahash::HashMap;
use bitflags::bitflags;

use super::monitoring::{latency, monitor, slowlog};
use super::{
    Args, CommandResult, Context, Mode, Outcome, acl, backup, categories, client, cluster, config,
    connection, expiry, field_expiry, group, hashes, info, introspection, keys, lists, lock,
    lock_reports, pops, pubsub, scripting, sentinel, server, sets, sorted_ranges, sorted_sets,
    strings, transactions,
};
use crate::users::{Access, Categories};

/// Groups as COMMAND DOCS names them, each with its heading and its commands.
pub(super) const GROUPS: &[(&str, &str, &[&[Command]])] = &[
    (
        "lock",
        "Native leases",
        &[lock::COMMANDS, lock_reports::COMMANDS],
    ),
    ("string", "Strings", &[strings::COMMANDS]),
    ("generic", "Keys", &[keys::COMMANDS, expiry::COMMANDS]),
    (
        "hash",
        "Hashes",
        &[hashes::COMMANDS, field_expiry::COMMANDS],
    ),
    ("list", "Lists", &[lists::COMMANDS, pops::LIST_COMMANDS]),
    ("set", "Sets", &[sets::COMMANDS]),
    (
        "sorted-set",
        "Sorted sets",
        &[
            sorted_sets::COMMANDS,
            sorted_ranges::COMMANDS,
            pops::SORTED_COMMANDS,
        ],
    ),
    ("transactions", "Transactions", &[transactions::COMMANDS]),
    ("scripting", "Scripts", &[scripting::COMMANDS]),
    ("pubsub", "Pub/sub", &[pubsub::COMMANDS]),
    (
        "connection",
        "Connection",
        &[connection::COMMANDS, client::COMMANDS],
    ),
    (
        "server",
        "Server",
        &[
            server::COMMANDS,
            backup::COMMANDS,
            info::COMMANDS,
            config::COMMANDS,
            introspection::COMMANDS,
        ],
    ),
    (
        "server",
        "Monitoring",
        &[slowlog::COMMANDS, latency::COMMANDS, monitor::COMMANDS],
    ),
    ("server", "Users", &[acl::COMMANDS]),
    ("cluster", "Replicated group", &[group::COMMANDS]),
    ("cluster", "Cluster mode", &[cluster::COMMANDS]),
];

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(super) struct Flags: u16 {
        const WRITE = 1;
        /// Reads its keys, which tracking then follows.
        const READONLY = 1 << 1;
        const NOSCRIPT = 1 << 2;
        /// Works while the server waits to serve leases.
        const LOADING = 1 << 3;
        const NO_AUTH = 1 << 4;
        const BLOCKING = 1 << 5;
        const PUBSUB = 1 << 6;
        /// Works on a RESP2 connection that has subscriptions.
        const WHILE_SUBSCRIBED = 1 << 7;
        /// Runs at once after MULTI.
        const NEVER_QUEUED = 1 << 8;
        /// Takes about a microsecond on a lock.
        const FAST = 1 << 9;
        /// Works on a member that has no leader, since it says nothing of the group's locks or of
        /// other clients. A subscription can be a lock.
        const LOCAL = 1 << 10;
    }
}

pub(super) const NONE: Flags = Flags::empty();
pub(super) const READ: Flags = Flags::READONLY;
pub(super) const WRITE: Flags = Flags::WRITE;
pub(super) const FAST_WRITE: Flags = WRITE.union(Flags::FAST);
/// For commands about the server rather than about keys.
pub(super) const ADMIN: Flags = Flags::NOSCRIPT.union(Flags::LOADING);
/// For commands that any server can answer at any time.
pub(super) const ALWAYS: Flags = Flags::LOADING.union(Flags::LOCAL);
/// For commands about this connection or this member alone.
pub(super) const LOCAL_ADMIN: Flags = ADMIN.union(Flags::LOCAL);

type Immediate = fn(&mut Context, Args) -> CommandResult;
type Blocking = fn(&mut Context, Args) -> CommandResult<Outcome>;

/// Which of a request's arguments its user must have rights to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Names {
    /// Those that [`Command::keys`] gives, if any.
    Keys,
    /// The first, and the one after each `ALSO` among the options, which start at this argument.
    AndAlso {
        options: usize,
    },
    /// A script, a count, and that many keys. What the script goes on to call is checked then.
    Script,
    /// A count in this argument, and that many keys.
    Counted {
        at: usize,
    },
    /// A key to write, a count, and that many keys to read.
    Store,
    /// A key to take from, and one to write.
    Rename,
    /// The first, which `GET` also reads.
    Set,
    /// The first, which is only read if nothing follows.
    Stock,
    /// All, unless the last is an owner.
    Del,
    /// It names none, and reaches them all.
    EveryKey,
    Channels,
    Patterns,
    Publish,
}

#[derive(Clone, Copy)]
pub(super) enum Handler {
    Immediate(Immediate),
    /// It blocks only outside scripts and transactions.
    Blocking(Blocking),
}

#[derive(Clone, Copy)]
pub(super) struct Command {
    /// In lower case. A subcommand is `container|subcommand`.
    pub name: &'static str,
    /// As on Redis: it counts the name, and a negative number means at least that many.
    pub arity: i32,
    pub flags: Flags,
    /// The first key's position, the last one's (negative from the end), and the step.
    pub keys: (i32, i32, i32),
    pub names: Names,
    /// The last of the sharded channels that its arguments start with, or 0. A cluster client routes
    /// by these as it does by keys.
    pub last_shard_channel: i32,
    /// The arguments, in the notation of [`super::syntax`].
    pub syntax: &'static str,
    pub summary: &'static str,
    pub run: Handler,
    /// How many words of a request are its name.
    pub name_words: usize,
    /// Its place in [`CATALOG`], which fills in this and what follows.
    pub number: usize,
    pub categories: Categories,
    /// What it does with its keys.
    pub access: Access,
}

/// A command that reads or writes has one key, its first argument, unless [`Command::keys`] is used.
pub(super) const fn command(
    name: &'static str,
    arity: i32,
    flags: Flags,
    run: Immediate,
) -> Command {
    row(name, arity, flags, Handler::Immediate(run))
}

pub(super) const fn blocking_command(
    name: &'static str,
    arity: i32,
    flags: Flags,
    run: Blocking,
) -> Command {
    row(
        name,
        arity,
        flags.union(Flags::BLOCKING),
        Handler::Blocking(run),
    )
}

const fn row(name: &'static str, arity: i32, flags: Flags, run: Handler) -> Command {
    let has_key = flags.intersects(READ.union(WRITE));
    let (mut rest, mut name_words) = (name.as_bytes(), 1);
    while let [byte, after @ ..] = rest {
        (rest, name_words) = (after, name_words + (*byte == b'|') as usize);
    }
    Command {
        name,
        name_words,
        arity,
        flags,
        keys: if has_key { (1, 1, 1) } else { (0, 0, 0) },
        names: Names::Keys,
        last_shard_channel: 0,
        syntax: "",
        summary: "",
        run,
        number: usize::MAX,
        categories: Categories::empty(),
        access: Access::all(),
    }
}

impl Command {
    pub(super) const fn keys(mut self, first: i32, last: i32, step: i32) -> Self {
        self.keys = (first, last, step);
        self
    }

    pub(super) const fn no_keys(self) -> Self {
        self.keys(0, 0, 0)
    }

    pub(super) const fn shard_channels(mut self, last: i32) -> Self {
        self.last_shard_channel = last;
        self
    }

    pub(super) const fn names(mut self, names: Names) -> Self {
        self.names = names;
        self
    }

    pub(super) const fn help(mut self, syntax: &'static str, summary: &'static str) -> Self {
        (self.syntax, self.summary) = (syntax, summary);
        self
    }

    pub(super) fn accepts(&self, words: usize) -> bool {
        let least = self.arity.unsigned_abs() as usize;
        words == least || (self.arity < 0 && words > least)
    }

    /// The keys among a request's words.
    pub(super) fn keys_in<'a>(&self, words: Args<'a>) -> impl Iterator<Item = &'a [u8]> {
        let (first, last, step) = self.keys;
        let last = if last < 0 {
            words.len() as i32 + last
        } else {
            last
        };
        let keys = words
            .get(first as usize..=last as usize)
            .filter(|_| first > 0);
        keys.unwrap_or_default()
            .iter()
            .step_by(step.max(1) as usize)
            .copied()
    }

    pub(super) fn container(&self) -> Option<&'static str> {
        self.name.split_once('|').map(|(container, _)| container)
    }
}

const SENTINEL_GROUP: &str = "sentinel";

/// The rows of both ports, each with its group.
static CATALOG: LazyLock<Vec<(&str, Command)>> = LazyLock::new(|| {
    let files = GROUPS
        .iter()
        .flat_map(|(group, _, files)| files.iter().map(move |file| (*group, *file)));
    let rows = files
        .chain([(SENTINEL_GROUP, sentinel::COMMANDS)])
        .flat_map(|(group, file)| file.iter().map(move |row| (group, row)));
    let complete = |(number, (group, row)): (usize, (&'static str, &Command))| {
        let command = Command {
            number,
            categories: categories::of(row, group),
            access: categories::access(row),
            ..*row
        };
        (group, command)
    };
    rows.enumerate().map(complete).collect()
});

/// What the rules of a users file can name, in the order of the commands' numbers.
pub(crate) fn catalog() -> impl Iterator<Item = (&'static str, Categories)> {
    CATALOG.iter().map(|(_, it)| (it.name, it.categories))
}

/// Every command that the server's port can have, with its group.
pub(super) fn all() -> impl Iterator<Item = (&'static str, &'static Command)> {
    offered(Mode::Cluster)
}

/// The commands of a port in this mode, each with its group.
pub(super) fn offered(mode: Mode) -> impl Iterator<Item = (&'static str, &'static Command)> {
    let all = CATALOG.iter().map(|(group, command)| (*group, command));
    all.filter(move |(group, command)| match mode {
        Mode::Sentinel => *group == SENTINEL_GROUP || sentinel::borrows(command),
        _ if *group == SENTINEL_GROUP => false,
        // CLUSTER itself then refuses whatever follows it.
        Mode::Standalone => command.container() != Some("cluster"),
        Mode::Cluster => true,
    })
}

/// What a first word names.
#[derive(Default)]
pub(super) struct Named {
    /// Absent for a container, such as CLIENT, that does nothing alone.
    pub command: Option<&'static Command>,
    pub subcommands: Vec<&'static Command>,
}

impl Named {
    pub(super) fn subcommand(&self, word: &[u8]) -> Option<&'static Command> {
        let is_named = |name: &str| name.as_bytes().eq_ignore_ascii_case(word);
        let mut subcommands = self.subcommands.iter().copied();
        subcommands.find(|command| command.name.split('|').nth(1).is_some_and(is_named))
    }
}

/// A word of up to 16 bytes, in lower case, as one number: quicker to hash than its bytes.
fn packed(word: &[u8]) -> Option<(u128, u8)> {
    let append = |number: u128, byte: &u8| number << 8 | u128::from(byte.to_ascii_lowercase());
    (word.len() <= 16).then(|| (word.iter().fold(0, append), word.len() as u8))
}

type Index = HashMap<(u128, u8), Named>;

/// For each mode.
static INDEXES: LazyLock<[Index; 3]> =
    LazyLock::new(|| [Mode::Standalone, Mode::Cluster, Mode::Sentinel].map(index));

fn index(mode: Mode) -> Index {
    let mut index = Index::default();
    for (_, command) in offered(mode) {
        let word = packed(command.container().unwrap_or(command.name).as_bytes());
        let named = index
            .entry(word.expect("a name has at most 16 bytes"))
            .or_default();
        match command.container() {
            Some(_) => named.subcommands.push(command),
            None => named.command = Some(command),
        }
    }
    index
}

pub(super) fn find(word: &[u8], mode: Mode) -> Option<&'static Named> {
    INDEXES[mode as usize].get(&packed(word)?)
}

/// The commands that a name in Redis's statistics stands for. Redis 6 counts a container as one.
fn counted_as(name: &str) -> impl Iterator<Item = &'static Command> {
    let commands = all().map(|(_, command)| command);
    commands.filter(move |command| command.name == name || command.container() == Some(name))
}

/// `name` is such as `get`, `client` or `client|list`.
pub(crate) fn exists(name: &str) -> bool {
    counted_as(name).next().is_some()
}

pub(crate) fn writes(name: &str) -> bool {
    counted_as(name).any(|command| command.flags.contains(WRITE))
}
