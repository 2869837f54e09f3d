//! COMMAND and the HELP subcommands, all read from the command list.

use std::collections::BTreeMap;

use super::arguments::Keyword;
use super::error::{SYNTAX, at_most, err};
use super::key_specs::{self, KeySpec};
use super::list::{self, ALWAYS, Command, Flags, command};
use super::{Args, CommandResult, Context, Mode, syntax};
use crate::glob::Glob;
use crate::limits;
use crate::resp::{Reply, quotable};
use crate::users::Categories;

pub(super) const COMMANDS: &[Command] = &[
    command("command", -1, ALWAYS, info).help("", "Describes every command."),
    command("command|count", 2, ALWAYS, |ctx, _| {
        Ok(Reply::count(top_level(ctx.shared.settings.mode).len()))
    })
    .help("", "Counts the commands."),
    command("command|info", -2, ALWAYS, info)
        .help("[name]...", "Gives the arity, flags and keys of commands."),
    command("command|docs", -2, ALWAYS, docs)
        .help("[name]...", "Gives the summary and arguments of commands."),
    command("command|list", -2, ALWAYS, names).help(
        "[FILTERBY <MODULE module | ACLCAT category | PATTERN pattern>]",
        "Names the commands and their subcommands.",
    ),
    command("command|getkeys", -3, ALWAYS, |ctx, args| {
        Ok(Reply::bulks(
            keys_of(ctx, args)?.into_iter().map(|(key, _)| key),
        ))
    })
    .help("command [arg]...", "Picks out the keys of a request."),
    command("command|getkeysandflags", -3, ALWAYS, |ctx, args| {
        let pair = |(key, spec): (_, KeySpec)| Reply::Array(vec![Reply::bulk(key), spec.flags()]);
        Ok(Reply::Array(
            keys_of(ctx, args)?.into_iter().map(pair).collect(),
        ))
    })
    .help(
        "command [arg]...",
        "Picks out the keys of a request, and says how it uses each.",
    ),
    command("command|help", 2, ALWAYS, |_, _| help("command")).help("", "Lists the subcommands."),
];

/// Each first word, with its group.
fn top_level(mode: Mode) -> BTreeMap<&'static str, &'static str> {
    list::offered(mode)
        .map(|(group, command)| (command.container().unwrap_or(command.name), group))
        .collect()
}

/// The names that were asked for, or all of them. Any number of repeats must not grow the reply.
fn asked(args: Args, mode: Mode) -> Vec<String> {
    if args.is_empty() {
        return top_level(mode).into_keys().map(String::from).collect();
    }
    let names = args.iter().take(list::all().count());
    names.map(|name| quotable(name).to_lowercase()).collect()
}

fn command_named(name: &str, mode: Mode) -> Option<&'static Command> {
    match name.split_once('|') {
        Some((container, word)) => {
            list::find(container.as_bytes(), mode)?.subcommand(word.as_bytes())
        }
        None => list::find(name.as_bytes(), mode)?.command,
    }
}

/// A container that does nothing alone is only `@slow`, as on Redis.
fn categories(command: Option<&Command>) -> Categories {
    command.map_or(Categories::SLOW, |command| command.categories)
}

fn subcommands(name: &str, mode: Mode) -> &'static [&'static Command] {
    list::find(name.as_bytes(), mode).map_or(&[], |named| &named.subcommands)
}

fn info(ctx: &mut Context, args: Args) -> CommandResult {
    let mode = ctx.shared.settings.mode;
    Ok(Reply::Array(
        asked(args, mode)
            .iter()
            .map(|name| describe(name, mode))
            .collect(),
    ))
}

fn describe(name: &str, mode: Mode) -> Reply {
    let (command, subcommands) = (command_named(name, mode), subcommands(name, mode));
    if command.is_none() && subcommands.is_empty() {
        return Reply::Null;
    }
    let flags = command.map_or(Flags::empty(), |command| command.flags);
    let shown = flags - Flags::WHILE_SUBSCRIBED - Flags::NEVER_QUEUED;
    let flags = shown
        .iter_names()
        .map(|(flag, _)| Reply::Status(flag.to_lowercase().into()));
    let movable = command
        .is_some_and(key_specs::are_movable)
        .then_some(Reply::status("movablekeys"));
    let (first, last, step) = command.map(key_specs::range).unwrap_or_default();
    let categories = categories(command).names();
    let categories = categories.map(|name| Reply::Status(format!("@{name}").into()));
    let specs = command.into_iter().flat_map(key_specs::of);
    let subcommands = subcommands.iter().map(|sub| describe(sub.name, mode));
    Reply::Array(vec![
        Reply::bulk(name),
        Reply::count(command.map_or(-2, |command| command.arity)),
        Reply::Set(flags.chain(movable).collect()),
        Reply::count(first),
        Reply::count(last),
        Reply::count(step),
        Reply::Set(categories.collect()),
        // Tips say how to spread a command over shards, and there is only one.
        Reply::Set(Vec::new()),
        Reply::Set(specs.map(KeySpec::describe).collect()),
        match subcommands.len() {
            0 => Reply::Set(Vec::new()),
            _ => Reply::Array(subcommands.collect()),
        },
    ])
}

fn names(ctx: &mut Context, args: Args) -> CommandResult {
    let mode = ctx.shared.settings.mode;
    let subcommands = list::offered(mode).filter(|(_, command)| command.container().is_some());
    let mut names = Vec::from_iter(top_level(mode).into_keys());
    names.extend(subcommands.map(|(_, command)| command.name));
    match args {
        [] => {}
        [word, filter, value] if word.eq_ignore_ascii_case(b"filterby") => {
            match &*Keyword::of(filter) {
                b"module" => names.clear(),
                b"aclcat" => {
                    let category = Categories::named(&quotable(value));
                    names.retain(|name| {
                        category
                            .is_some_and(|it| categories(command_named(name, mode)).contains(it))
                    });
                }
                b"pattern" => {
                    let pattern = Glob::new(&value.to_ascii_lowercase())?;
                    names.retain(|name| pattern.matches(name.as_bytes()));
                }
                _ => return Err(SYNTAX),
            }
        }
        _ => return Err(SYNTAX),
    }
    Ok(Reply::bulks(names))
}

/// Clients match the words of these errors.
fn keys_of<'a>(ctx: &mut Context, words: Args<'a>) -> CommandResult<Vec<(&'a [u8], KeySpec)>> {
    at_most(limits::ITEMS, words)?;
    ctx.admit_items(words.len())?;
    let settings = &ctx.shared.settings;
    let unknown = || err("Invalid command specified");
    let named = list::find(words[0], settings.mode).ok_or_else(unknown)?;
    let command = match words.get(1).filter(|_| !named.subcommands.is_empty()) {
        Some(word) => Some(named.subcommand(word).ok_or_else(unknown)?),
        None => named.command,
    };
    let command = command.filter(|command| key_specs::has_keys(command));
    let command = command.ok_or_else(|| err("The command has no key arguments"))?;
    if !command.accepts(words.len()) {
        return Err(err("Invalid number of arguments specified for command"));
    }
    match key_specs::keys_in(command, words, settings.strict_del).unwrap_or_default() {
        keys if !keys.is_empty() || command.names == list::Names::Script => Ok(keys),
        _ => Err(err("Invalid arguments specified for command")),
    }
}

fn docs(ctx: &mut Context, args: Args) -> CommandResult {
    let mode = ctx.shared.settings.mode;
    let groups = top_level(mode);
    let known = asked(args, mode).into_iter().filter_map(|name| {
        let group = groups.get(name.split('|').next()?)?;
        Some((Reply::bulk(&name), document(&name, group, mode)?))
    });
    Ok(Reply::Map(known.collect()))
}

fn document(name: &str, group: &str, mode: Mode) -> Option<Reply> {
    let subcommands = subcommands(name, mode);
    // A row that only stands in for its subcommands says nothing of them.
    let command =
        command_named(name, mode).filter(|command| subcommands.is_empty() || command.accepts(1));
    let container = subcommands.first().map(|_| "A container for subcommands.");
    let summary = command.map(|command| command.summary).or(container)?;
    let mut fields = vec![
        ("summary", Reply::bulk(summary)),
        ("group", Reply::bulk(group)),
    ];
    if let Some(command) = command.filter(|command| !command.syntax.is_empty()) {
        fields.push(("arguments", Reply::Array(syntax::arguments(command.syntax))));
    }
    if !subcommands.is_empty() {
        let each = subcommands
            .iter()
            .filter_map(|sub| Some((sub.name, document(sub.name, group, mode)?)));
        fields.push(("subcommands", Reply::fields(each)));
    }
    Some(Reply::fields(fields))
}

/// How a command is typed.
pub(super) fn usage(command: &Command) -> String {
    let name = command.name.replace('|', " ").to_uppercase();
    format!("{name} {}", command.syntax).trim_end().into()
}

pub(super) fn help(container: &str) -> CommandResult {
    let mode = match container {
        "sentinel" => Mode::Sentinel,
        _ => Mode::Cluster,
    };
    let lines = subcommands(container, mode)
        .iter()
        .flat_map(|c| [usage(c), format!("    {}", c.summary)]);
    Ok(Reply::Array(
        lines.map(|line| Reply::Status(line.into())).collect(),
    ))
}
