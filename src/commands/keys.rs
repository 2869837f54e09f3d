//! Commands on keys of any type, compare-and-delete among them.

use super::arguments::Keyword;
use super::error::{fixed, wrong_arity};
use super::list::{Command, FAST_WRITE, Names, READ, WRITE, command};
use super::scanning::{keys, scan};
use super::{Args, CommandResult, Context};
use crate::resp::Reply;
use crate::table::Class;

pub(super) const COMMANDS: &[Command] = &[
    command("del", -2, FAST_WRITE, del)
        .keys(1, -1, 1)
        .names(Names::Del)
        .help(
            "key... [IFEQ value]",
            "Deletes keys. `DEL key IFEQ value` deletes one key only if it holds that value.",
        ),
    command("delex", -2, FAST_WRITE, delex).help(
        "key [IFEQ value | IFNE value]",
        "Compare-and-delete, as Redis 8.4 spells it.",
    ),
    command("delifeq", 3, FAST_WRITE, |ctx, args| {
        delete_if_equal(ctx, args[0], args[1])
    })
    .help("key value", "Compare-and-delete, as Valkey 9 spells it."),
    command("unlink", -2, WRITE, unlink)
        .keys(1, -1, 1)
        .help("key...", "Deletes keys, also under `--strict-del`."),
    command("exists", -2, READ, exists)
        .keys(1, -1, 1)
        .help("key...", "Counts the keys that exist."),
    command("type", 2, READ, key_type).help("key", "Returns a key's type."),
    command("rename", 3, WRITE, rename)
        .keys(1, 2, 1)
        .names(Names::Rename)
        .help(
            "key newkey",
            "Renames a key. It keeps its TTL and draws a new token.",
        ),
    command("keys", 2, READ, keys)
        .no_keys()
        .help("pattern", "Lists every key that matches."),
    command("scan", -2, READ, scan).no_keys().help(
        "cursor [MATCH pattern] [COUNT count] [TYPE type]",
        "Lists keys a few at a time.",
    ),
];

/// The key and the owner, if these arguments of DEL ask to compare first.
pub(super) fn key_and_owner<'a>(args: Args<'a>, is_strict: bool) -> Option<(&'a [u8], &'a [u8])> {
    match args {
        [key, option, owner] if option.eq_ignore_ascii_case(b"ifeq") => Some((key, owner)),
        [key, owner] if is_strict => Some((key, owner)),
        _ => None,
    }
}

fn del(ctx: &mut Context, args: Args) -> CommandResult {
    let is_strict = ctx.shared.settings.strict_del && !ctx.nested;
    match key_and_owner(args, is_strict) {
        Some((key, owner)) => delete_if_equal(ctx, key, owner),
        None if is_strict => Err(fixed(
            "ERR this server runs with --strict-del: use DEL key value to release a lock that \
             you hold, or UNLINK key to delete any key",
        )),
        None => unlink(ctx, args),
    }
}

fn delex(ctx: &mut Context, args: Args) -> CommandResult {
    let [key, option, other] = args else {
        return if args.len() == 1 {
            unlink(ctx, args)
        } else {
            Err(wrong_arity("delex"))
        };
    };
    let Some(entry) = ctx.redis_key(key)? else {
        return Ok(Reply::Integer(0));
    };
    let not_string = fixed("ERR Key should be of string type if conditions are specified");
    let is_equal = entry.string().ok_or(not_string)? == *other;
    let matches = match &*Keyword::of(option) {
        b"ifeq" => is_equal,
        b"ifne" => !is_equal,
        _ => return Err(fixed("ERR Invalid condition. Use IFEQ or IFNE")),
    };
    Ok(Reply::count(matches && ctx.keys.delete(key)))
}

fn delete_if_equal(ctx: &mut Context, key: &[u8], owner: &[u8]) -> CommandResult {
    Ok(Reply::count(
        ctx.string(key)? == Some(owner) && ctx.keys.delete(key),
    ))
}

fn unlink(ctx: &mut Context, keys: Args) -> CommandResult {
    Ok(Reply::count(
        keys.iter().filter(|key| ctx.keys.delete(key)).count(),
    ))
}

fn exists(ctx: &mut Context, keys: Args) -> CommandResult {
    Ok(Reply::count(
        keys.iter()
            .filter(|key| ctx.keys.get(key).is_some())
            .count(),
    ))
}

fn key_type(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::status(
        ctx.keys
            .get(args[0])
            .map_or("none", |entry| entry.kind().name()),
    ))
}

fn rename(ctx: &mut Context, args: Args) -> CommandResult {
    let (from, to) = (args[0], args[1]);
    ctx.redis_key(from)?.ok_or(fixed("ERR no such key"))?;
    ctx.redis_key(to)?;
    if from != to {
        ctx.make_room(to.len().saturating_sub(from.len()))?;
        ctx.keys.admit_rename(from, to)?;
        ctx.keys.rename(from, to);
        ctx.keys.announce(from, Class::GENERIC, "rename_from");
        ctx.keys.announce(to, Class::GENERIC, "rename_to");
    }
    Ok(Reply::OK)
}
