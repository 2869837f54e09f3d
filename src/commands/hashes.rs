//! Hashes, which re-entrant locks use to count their holds.

use super::arguments::integer;
use super::error::{HUGE_REPLY, OVERFLOW, fixed, wrong_arity};
use super::list::{Command, READ, WRITE, command};
use super::{Args, CommandError, CommandResult, Context};
use crate::limits;
use crate::resp::{Reply, parse_integer};
use crate::table::{Change, Class, Kind, Members, Value};

pub(super) const COMMANDS: &[Command] = &[
    command("hset", -4, WRITE, |ctx, args| set(ctx, args, "hset")).help(
        "key <field value>...",
        "Sets fields, and returns how many are new.",
    ),
    command("hmset", -4, WRITE, |ctx, args| {
        set(ctx, args, "hmset").map(|_| Reply::OK)
    })
    .help("key <field value>...", "Sets fields."),
    command("hsetnx", 4, WRITE, hsetnx).help("key field value", "Sets a field that is absent."),
    command("hincrby", 4, WRITE, hincrby).help("key field increment", "Adds to an integer field."),
    command("hdel", -3, WRITE, hdel).help("key field...", "Deletes fields."),
    command("hget", 3, READ, |ctx, args| {
        Ok(Reply::bulk_or_null(field(ctx, args[0], args[1])?))
    })
    .help("key field", "Returns a field."),
    command("hmget", -3, READ, hmget).help("key field...", "Returns several fields."),
    command("hexists", 3, READ, hexists).help("key field", "Says whether a field exists."),
    command("hlen", 2, READ, hlen).help("key", "Counts the fields."),
    command("hkeys", 2, READ, |ctx, args| {
        Ok(Reply::bulks(all(ctx, args[0])?.map(|(f, _)| f)))
    })
    .help("key", "Lists the fields."),
    command("hvals", 2, READ, |ctx, args| {
        Ok(Reply::bulks(all(ctx, args[0])?.map(|(_, v)| v)))
    })
    .help("key", "Lists the values."),
    command("hgetall", 2, READ, hgetall).help("key", "Returns every field with its value."),
];

type Hash = Members<Box<[u8]>>;

fn hash<'a>(ctx: &'a mut Context, key: &[u8]) -> Result<Option<&'a Hash>, CommandError> {
    ctx.collection(key, |value| match value {
        Value::Hash(fields) => Some(fields),
        _ => None,
    })
}

fn field<'a>(
    ctx: &'a mut Context,
    key: &[u8],
    field: &[u8],
) -> Result<Option<&'a [u8]>, CommandError> {
    Ok(hash(ctx, key)?
        .and_then(|hash| hash.get(field))
        .map(|value| &**value))
}

fn all<'a>(
    ctx: &'a mut Context,
    key: &[u8],
) -> Result<impl Iterator<Item = (&'a [u8], &'a [u8])>, CommandError> {
    let fields = hash(ctx, key)?.into_iter().flat_map(Members::iter);
    Ok(fields.map(|(field, value)| (field, &**value)))
}

fn set(ctx: &mut Context, args: Args, name: &str) -> CommandResult {
    let (key, (pairs, [])) = (args[0], args[1..].as_chunks()) else {
        return Err(wrong_arity(name));
    };
    let hash = hash(ctx, key)?;
    let before = hash.map_or(0, Members::len);
    let grows = pairs.iter().any(|[field, value]| {
        hash.and_then(|hash| hash.get(field))
            .is_none_or(|old| value.len() > old.len())
    });
    ctx.make_room(grows)?;
    ctx.admit_edits(key, pairs.len())?;
    ctx.keys
        .edit_each(key, Kind::Hash, pairs, |_, [field, value]| {
            Some(Change::SetField { field, value })
        });
    ctx.keys.announce(key, Class::HASH, "hset");
    Ok(Reply::count(
        self::hash(ctx, key)?.map_or(0, Members::len) - before,
    ))
}

fn hsetnx(ctx: &mut Context, args: Args) -> CommandResult {
    match field(ctx, args[0], args[1])? {
        Some(_) => Ok(Reply::Integer(0)),
        None => set(ctx, args, "hsetnx"),
    }
}

fn hincrby(ctx: &mut Context, args: Args) -> CommandResult {
    let (key, name, amount) = (args[0], args[1], integer(args[2])?);
    let number = |value| parse_integer(value).ok_or(fixed("ERR hash value is not an integer"));
    let old = field(ctx, key, name)?.map(number).transpose()?;
    let new = old.unwrap_or(0).checked_add(amount).ok_or(OVERFLOW)?;
    ctx.make_room(old.is_none())?;
    let mut digits = itoa::Buffer::new();
    let value = digits.format(new).as_bytes();
    ctx.keys
        .edit(key, Kind::Hash, Change::SetField { field: name, value });
    ctx.keys.announce(key, Class::HASH, "hincrby");
    Ok(Reply::Integer(new))
}

fn hdel(ctx: &mut Context, args: Args) -> CommandResult {
    super::sets::remove_members(ctx, args, Kind::Hash, Class::HASH, "hdel")
}

fn hmget(ctx: &mut Context, args: Args) -> CommandResult {
    let hash = hash(ctx, args[0])?;
    let values = args[1..]
        .iter()
        .map(|name| hash.and_then(|hash| hash.get(name)));
    if values
        .clone()
        .flatten()
        .map(|value| value.len())
        .sum::<usize>()
        > limits::UNSENT_BYTES
    {
        return Err(HUGE_REPLY);
    }
    Ok(Reply::Array(values.map(Reply::bulk_or_null).collect()))
}

fn hexists(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::count(field(ctx, args[0], args[1])?.is_some()))
}

fn hlen(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::count(hash(ctx, args[0])?.map_or(0, Members::len)))
}

fn hgetall(ctx: &mut Context, args: Args) -> CommandResult {
    let pairs = all(ctx, args[0])?.map(|(field, value)| (Reply::bulk(field), Reply::bulk(value)));
    Ok(Reply::Map(pairs.collect()))
}
