//! Hashes, which re-entrant locks use to count their holds.

use super::arguments::integer;
use super::error::{NOT_FLOAT, OVERFLOW, admit_reply, fixed, wrong_arity};
use super::floats::LongDouble;
use super::list::{Command, READ, WRITE, command};
use super::scanning::{Filter, Scanned, cursor, page_reply};
use super::{Args, CommandError, CommandResult, Context};
use crate::clock::Time;
use crate::resp::{Reply, parse_integer};
use crate::table::{Change, Class, Entry, Hash, Kind, Value, member_footprint};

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
    command("hincrbyfloat", 4, WRITE, hincrbyfloat)
        .help("key field increment", "Adds to a decimal field."),
    command("hdel", -3, WRITE, hdel).help("key field...", "Deletes fields."),
    command("hget", 3, READ, |ctx, args| {
        Ok(Reply::bulk_or_null(field(ctx, args[0], args[1])?))
    })
    .help("key field", "Returns a field."),
    command("hmget", -3, READ, hmget).help("key field...", "Returns several fields."),
    command("hexists", 3, READ, hexists).help("key field", "Says whether a field exists."),
    command("hstrlen", 3, READ, |ctx, args| {
        Ok(Reply::count(
            field(ctx, args[0], args[1])?.map_or(0, <[u8]>::len),
        ))
    })
    .help("key field", "Returns the length of a field's value."),
    command("hlen", 2, READ, hlen).help("key", "Counts the fields."),
    command("hkeys", 2, READ, |ctx, args| {
        bulks(all(ctx, args[0])?.map(|(f, _)| f))
    })
    .help("key", "Lists the fields."),
    command("hvals", 2, READ, |ctx, args| {
        bulks(all(ctx, args[0])?.map(|(_, v)| v))
    })
    .help("key", "Lists the values."),
    command("hgetall", 2, READ, hgetall).help("key", "Returns every field with its value."),
    command("hscan", -3, READ, hscan).help(
        "key cursor [MATCH pattern] [COUNT count] [NOVALUES]",
        "Returns fields with their values a few at a time.",
    ),
];

/// The hash at a key, without the fields that have ended. Every command on fields begins here.
pub(super) fn hash<'a>(ctx: &'a mut Context, key: &[u8]) -> CommandResult<Option<&'a Hash>> {
    let now = ctx.keys.now.time();
    let hash = ctx.keys.get(key).and_then(Entry::hash);
    if let ended @ 1.. = hash.map_or(0, |hash| hash.ended_by(now)) {
        ctx.admit_items(ended)?;
        ctx.keys.expire_fields(key);
    }
    ctx.collection(key, Value::as_hash)
}

fn field<'a>(
    ctx: &'a mut Context,
    key: &[u8],
    field: &[u8],
) -> Result<Option<&'a [u8]>, CommandError> {
    Ok(hash(ctx, key)?.and_then(|hash| hash.get(field)))
}

fn all<'a>(
    ctx: &'a mut Context,
    key: &[u8],
) -> Result<impl Iterator<Item = (&'a [u8], &'a [u8])>, CommandError> {
    let count = hash(ctx, key)?.map_or(0, Hash::len);
    ctx.admit_items(count)?;
    let fields = hash(ctx, key)?
        .into_iter()
        .flat_map(|it| it.fields().iter());
    Ok(fields.map(|(field, value)| (field, &**value)))
}

fn bulks<'a>(parts: impl Iterator<Item = &'a [u8]>) -> CommandResult {
    let parts = Vec::from_iter(parts);
    admit_reply(parts.iter().map(|part| part.len()))?;
    Ok(Reply::bulks(parts))
}

/// The memory that giving a field this value adds.
fn growth(field: &[u8], old: Option<&[u8]>, value: &[u8]) -> usize {
    match old {
        Some(old) => value.len().saturating_sub(old.len()),
        None => member_footprint(field) + value.len(),
    }
}

/// Sets fields, which keep their TTLs. There must also be room for `more_bytes`.
pub(super) fn store(
    ctx: &mut Context,
    key: &[u8],
    pairs: &[[&[u8]; 2]],
    more_bytes: usize,
) -> CommandResult<()> {
    let hash = hash(ctx, key)?;
    let growth =
        |[field, value]: &[&[u8]; 2]| growth(field, hash.and_then(|it| it.get(field)), value);
    let bytes: usize = pairs.iter().map(growth).sum();
    ctx.make_room_in(key, bytes + more_bytes)?;
    ctx.admit_edits(key, pairs.len())?;
    ctx.keys
        .edit_each(key, Kind::Hash, pairs, |_, [field, value]| {
            Some(Change::SetField { field, value })
        });
    ctx.keys.announce(key, Class::HASH, "hset");
    Ok(())
}

/// Sets fields, which lose their TTLs.
pub(super) fn replace(ctx: &mut Context, key: &[u8], pairs: &[[&[u8]; 2]]) -> CommandResult<()> {
    store(ctx, key, pairs, 0)?;
    ctx.keys
        .edit_each(key, Kind::Hash, pairs, |value, [field, _]| {
            let had_ttl = value?.as_hash()?.deadline(field) != Time::NEVER;
            had_ttl.then_some(Change::FieldDeadline(field, Time::NEVER))
        });
    Ok(())
}

fn set(ctx: &mut Context, args: Args, name: &str) -> CommandResult {
    let (key, (pairs, [])) = (args[0], args[1..].as_chunks()) else {
        return Err(wrong_arity(name));
    };
    let before = hash(ctx, key)?.map_or(0, Hash::len);
    replace(ctx, key, pairs)?;
    Ok(Reply::count(hash(ctx, key)?.map_or(0, Hash::len) - before))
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
    ctx.make_room_in(key, old.map_or(member_footprint(name), |_| 0))?;
    let mut digits = itoa::Buffer::new();
    let value = digits.format(new).as_bytes();
    ctx.keys
        .edit(key, Kind::Hash, Change::SetField { field: name, value });
    ctx.keys.announce(key, Class::HASH, "hincrby");
    Ok(Reply::Integer(new))
}

fn hincrbyfloat(ctx: &mut Context, args: Args) -> CommandResult {
    let (key, name) = (args[0], args[1]);
    let amount = LongDouble::parse(args[2]).ok_or(NOT_FLOAT)?;
    if !amount.is_finite() {
        return Err(fixed("ERR value is NaN or Infinity"));
    }
    let old = field(ctx, key, name)?;
    let number = old.map_or(Some(LongDouble::ZERO), LongDouble::parse);
    let new = number
        .ok_or(fixed("ERR hash value is not a float"))?
        .plus(amount)?;
    let value = new.as_bytes();
    let bytes = growth(name, old, value);
    ctx.make_room_in(key, bytes)?;
    ctx.keys
        .edit(key, Kind::Hash, Change::SetField { field: name, value });
    ctx.keys.announce(key, Class::HASH, "hincrbyfloat");
    Ok(Reply::bulk(new))
}

fn hdel(ctx: &mut Context, args: Args) -> CommandResult {
    hash(ctx, args[0])?;
    super::sets::remove_members(ctx, args, Kind::Hash, Class::HASH, "hdel")
}

pub(super) fn values(ctx: &mut Context, key: &[u8], fields: Args) -> CommandResult<Vec<Reply>> {
    let hash = hash(ctx, key)?;
    let values = fields.iter().map(|field| hash?.get(field));
    admit_reply(values.clone().flatten().map(<[u8]>::len))?;
    Ok(values.map(Reply::bulk_or_null).collect())
}

fn hmget(ctx: &mut Context, args: Args) -> CommandResult {
    values(ctx, args[0], &args[1..]).map(Reply::Array)
}

fn hexists(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::count(field(ctx, args[0], args[1])?.is_some()))
}

fn hlen(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::count(hash(ctx, args[0])?.map_or(0, Hash::len)))
}

fn hgetall(ctx: &mut Context, args: Args) -> CommandResult {
    let pairs = Vec::from_iter(all(ctx, args[0])?);
    admit_reply(pairs.iter().map(|(field, value)| field.len() + value.len()))?;
    let pairs = pairs
        .iter()
        .map(|(field, value)| (Reply::bulk(field), Reply::bulk(value)));
    Ok(Reply::Map(pairs.collect()))
}

fn hscan(ctx: &mut Context, args: Args) -> CommandResult {
    let from = cursor(args[1])?;
    let Some(hash) = hash(ctx, args[0])? else {
        return page_reply(0, Vec::new());
    };
    let mut filter = Filter::parse(&args[2..], 10, Scanned::Fields)?;
    let mut page = Vec::new();
    let next = hash.fields().scan(from, |field, value| {
        if filter.matches(field) {
            page.push(field);
            page.extend(filter.has_values.then_some(&**value));
        }
        filter.fills_page(field, value.len())
    });
    let reply = page_reply(next, page)?;
    ctx.admit_items(filter.seen)?;
    Ok(reply)
}
