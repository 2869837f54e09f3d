//! ACL and its subcommands.

use super::arguments::integer;
use super::error::{err, fixed, wrong_arity};
use super::list::{self, Command, LOCAL_ADMIN, command};
use super::rights::{Denial, Judge};
use super::{Args, CommandError, CommandResult, Context, Mode, introspection};
use crate::resp::{Reply, quotable};
use crate::users::{Categories, Event, USERS_FILE};

const IS_REFUSED: &str = "Is refused: the users file is the only source.";

pub(super) const COMMANDS: &[Command] = &[
    command("acl|whoami", 2, LOCAL_ADMIN, |ctx, _| {
        Ok(Reply::bulk(&*ctx.session.user.name))
    })
    .help("", "Returns the connection's user."),
    command("acl|users", 2, LOCAL_ADMIN, |ctx, _| {
        Ok(Reply::bulks(ctx.shared.users.iter().map(|it| &*it.name)))
    })
    .help("", "Lists the users' names."),
    command("acl|list", 2, LOCAL_ADMIN, |ctx, _| {
        let users = ctx.shared.users.iter();
        Ok(Reply::bulks(users.map(|user| user.to_string())))
    })
    .help("", "Lists the users as lines of a users file."),
    command("acl|getuser", 3, LOCAL_ADMIN, getuser).help("username", "Describes a user."),
    command("acl|cat", -2, LOCAL_ADMIN, cat).help(
        "[category]",
        "Lists the categories, or the commands in one.",
    ),
    command("acl|dryrun", -4, LOCAL_ADMIN, dryrun).help(
        "username command [arg]...",
        "Says whether a user may make a request.",
    ),
    command("acl|log", -2, LOCAL_ADMIN, log).help(
        "[count | RESET]",
        "Lists the latest refused requests and logins.",
    ),
    command("acl|load", 2, LOCAL_ADMIN, load).help("", "Reads the users file again."),
    command("acl|genpass", -2, LOCAL_ADMIN, genpass).help("[bits]", "Returns a random password."),
    command("acl|setuser", -3, LOCAL_ADMIN, refuse).help("username [rule]...", IS_REFUSED),
    command("acl|deluser", -3, LOCAL_ADMIN, refuse).help("username...", IS_REFUSED),
    command("acl|save", 2, LOCAL_ADMIN, refuse).help("", IS_REFUSED),
    command("acl|help", 2, LOCAL_ADMIN, |_, _| {
        introspection::help("acl")
    })
    .help("", "Lists the subcommands."),
];

fn refuse(_: &mut Context, _: Args) -> CommandResult {
    Err(fixed(
        "ERR the --users-file is the only source of users: edit it, and it is read again",
    ))
}

fn at_most_one<'a>(args: Args<'a>, subcommand: &str) -> Result<Option<&'a [u8]>, CommandError> {
    match args {
        [] | [_] => Ok(args.first().copied()),
        _ => Err(err(format_args!(
            "unknown subcommand or wrong number of arguments for '{subcommand}'. Try ACL HELP."
        ))),
    }
}

fn getuser(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(ctx.shared.users.get(args[0]).map_or(Reply::Null, |user| {
        Reply::fields([
            ("flags", Reply::Set(user.flags().map(Reply::bulk).collect())),
            ("passwords", Reply::bulks(user.password_digests())),
            ("commands", Reply::bulk(user.command_rules())),
            ("keys", Reply::bulk(user.key_rules())),
            ("channels", Reply::bulk(user.channel_rules())),
            ("selectors", Reply::Array(Vec::new())),
        ])
    }))
}

fn cat(_: &mut Context, args: Args) -> CommandResult {
    let Some(name) = at_most_one(args, "CAT")?.map(quotable) else {
        return Ok(Reply::bulks(Categories::all().names()));
    };
    let category = Categories::named(&name);
    let category = category.ok_or_else(|| err(format_args!("Unknown category '{name}'")))?;
    let commands = list::all().filter(|(_, command)| command.categories.contains(category));
    Ok(Reply::bulks(commands.map(|(_, command)| command.name)))
}

fn dryrun(ctx: &mut Context, args: Args) -> CommandResult {
    let not_found = |what, name| err(format_args!("{what} '{}' not found", quotable(name)));
    let (user, words) = (ctx.shared.users.get(args[0]), &args[1..]);
    let user = user.ok_or_else(|| not_found("User", args[0]))?;
    let named = list::find(words[0], Mode::Cluster);
    let named = named.ok_or_else(|| not_found("Command", words[0]))?;
    let command = match words.get(1).filter(|_| !named.subcommands.is_empty()) {
        Some(word) => named
            .subcommand(word)
            .ok_or_else(|| not_found("Command", words[0]))?,
        None => named
            .command
            .ok_or_else(|| wrong_arity(&quotable(words[0]).to_lowercase()))?,
    };
    if !command.accepts(words.len()) {
        return Err(wrong_arity(command.name));
    }
    let mut judge = Judge {
        user,
        settings: &ctx.shared.settings,
        is_nested: false,
        work: ctx.work,
    };
    let verdict = judge.request(command, words);
    ctx.work = judge.work;
    let lacks = |name, kind: &str| {
        let start = format!("User {} has no permissions to access the '", user.name);
        Reply::Bulk([start.as_bytes(), name, b"' ", kind.as_bytes()].concat())
    };
    Ok(match verdict {
        Ok(()) => Reply::OK,
        Err(Denial::Key(key)) => lacks(key, "key"),
        Err(Denial::Channel(channel)) => lacks(channel, "channel"),
        Err(denial) => Reply::bulk(denial.explain(user, command)),
    })
}

fn log(ctx: &mut Context, args: Args) -> CommandResult {
    let mut refusals = ctx.shared.refusals.borrow_mut();
    let most = match at_most_one(args, "LOG")? {
        Some(word) if word.eq_ignore_ascii_case(b"reset") => {
            refusals.clear();
            return Ok(Reply::OK);
        }
        Some(word) => usize::try_from(integer(word)?).unwrap_or(0),
        None => 10,
    };
    Ok(refusals.report(most, ctx.keys.now.unix_millis()))
}

/// The engine puts the new users in force before the next request.
fn load(ctx: &mut Context, _: Args) -> CommandResult {
    let Err(error) = ctx.shared.settings.reloader.read_now(USERS_FILE) else {
        ctx.audit(Event::Reload, "read the users file again", [None, None]);
        return Ok(Reply::OK);
    };
    let why = format!("{error:#}").replace(char::is_control, " ");
    let what = "could not read the users file again";
    ctx.audit(Event::Reload, what, [None, Some(why.as_bytes())]);
    Err(err(format_args!("{why}. The users are as they were")))
}

fn genpass(_: &mut Context, args: Args) -> CommandResult {
    let bits = at_most_one(args, "GENPASS")?.map_or(Ok(256), integer)?;
    if !(1..=4096).contains(&bits) {
        return Err(err(
            "ACL GENPASS argument must be the number of bits for the output password, a positive \
             number up to 4096",
        ));
    }
    let digits = hex::encode(rand::random::<[u8; 512]>());
    Ok(Reply::bulk(&digits[..(bits as usize).div_ceil(4)]))
}
