//! COMMAND and the HELP subcommands, all read from the command list.

use std::collections::BTreeMap;

use super::list::{self, ALWAYS, Command, Flags, command};
use super::{Args, CommandResult, Context, Mode, syntax};
use crate::resp::Reply;

pub(super) const COMMANDS: &[Command] = &[
    command("command", -1, ALWAYS, info).help("", "Describes every command."),
    command("command|count", 2, ALWAYS, |_, _| {
        Ok(Reply::count(top_level().len()))
    })
    .help("", "Counts the commands."),
    command("command|info", -2, ALWAYS, info)
        .help("[name]...", "Gives the arity, flags and keys of commands."),
    command("command|docs", -2, ALWAYS, docs)
        .help("[name]...", "Gives the summary and arguments of commands."),
    command("command|help", 2, ALWAYS, |_, _| help("command")).help("", "Lists the subcommands."),
];

/// Each first word, with its group.
fn top_level() -> BTreeMap<&'static str, &'static str> {
    list::all()
        .map(|(group, command)| (command.container().unwrap_or(command.name), group))
        .collect()
}

/// The names that were asked for, or all of them. Any number of repeats must not grow the reply.
fn asked(args: Args) -> Vec<String> {
    if args.is_empty() {
        return top_level().into_keys().map(String::from).collect();
    }
    let names = args.iter().take(list::all().count());
    names
        .map(|name| crate::resp::quotable(name).to_lowercase())
        .collect()
}

fn command_named(name: &str) -> Option<&'static Command> {
    list::all()
        .map(|(_, command)| command)
        .find(|command| command.name == name)
}

fn subcommands(name: &str) -> &'static [&'static Command] {
    list::find(name.as_bytes(), Mode::Standalone).map_or(&[], |named| &named.subcommands)
}

fn info(_: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::Array(
        asked(args).iter().map(|name| describe(name)).collect(),
    ))
}

fn describe(name: &str) -> Reply {
    let (arity, flags, (first, last, step)) = match command_named(name) {
        Some(command) => (command.arity, command.flags, command.keys),
        None if subcommands(name).is_empty() => return Reply::Null,
        None => (-2, Flags::empty(), (0, 0, 0)),
    };
    let shown = flags - Flags::WHILE_SUBSCRIBED - Flags::NEVER_QUEUED;
    let flags = shown
        .iter_names()
        .map(|(flag, _)| Reply::Status(flag.to_lowercase().into()));
    let mut fields = vec![
        Reply::bulk(name),
        Reply::count(arity),
        Reply::Set(flags.collect()),
    ];
    fields.extend([first, last, step].map(Reply::count));
    let categories = command_named(name).map(|command| command.categories.names());
    let categories = categories.into_iter().flatten();
    let categories = categories.map(|name| Reply::Status(format!("@{name}").into()));
    fields.push(Reply::Set(categories.collect()));
    // Tips and key specifications.
    fields.extend(std::iter::repeat_n(Reply::Set(Vec::new()), 2));
    fields.push(Reply::Array(
        subcommands(name)
            .iter()
            .map(|sub| describe(sub.name))
            .collect(),
    ));
    Reply::Array(fields)
}

fn docs(_: &mut Context, args: Args) -> CommandResult {
    let groups = top_level();
    let known = asked(args).into_iter().filter_map(|name| {
        let group = groups.get(name.split('|').next()?)?;
        Some((Reply::bulk(&name), document(&name, group)?))
    });
    Ok(Reply::Map(known.collect()))
}

fn document(name: &str, group: &str) -> Option<Reply> {
    let (command, subcommands) = (command_named(name), subcommands(name));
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
            .filter_map(|sub| Some((sub.name, document(sub.name, group)?)));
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
    let lines = subcommands(container)
        .iter()
        .flat_map(|c| [usage(c), format!("    {}", c.summary)]);
    Ok(Reply::Array(
        lines.map(|line| Reply::Status(line.into())).collect(),
    ))
}
