//! Sets, which read/write locks use for their readers.

use super::context::make_room_to_move;
use super::error::{WRONG_TYPE, admit_reply};
use super::list::{Command, Names, READ, WRITE, command};
use super::scanning::{Filter, Scanned, cursor, page_reply};
use super::{Args, CommandError, CommandResult, Context};
use crate::resp::Reply;
use crate::table::{Change, Class, Kind, Members, Value, member_footprint};

pub(super) const COMMANDS: &[Command] = &[
    command("sadd", -3, WRITE, sadd).help("key member...", "Adds members."),
    command("srem", -3, WRITE, srem).help("key member...", "Removes members."),
    command("sismember", 3, READ, |ctx, args| {
        Ok(Reply::count(has(ctx, args[0], args[1])?))
    })
    .help("key member", "Says whether a member is in a set."),
    command("smismember", -3, READ, smismember)
        .help("key member...", "As SISMEMBER, for several members."),
    command("smove", 4, WRITE, smove)
        .keys(1, 2, 1)
        .names(Names::Rename)
        .help(
            "source destination member",
            "Moves a member to another set.",
        ),
    command("scard", 2, READ, scard).help("key", "Counts the members."),
    command("smembers", 2, READ, smembers).help("key", "Lists the members."),
    command("sscan", -3, READ, sscan).help(
        "key cursor [MATCH pattern] [COUNT count]",
        "Lists the members a few at a time.",
    ),
];

fn set<'a>(ctx: &'a mut Context, key: &[u8]) -> Result<Option<&'a Members<()>>, CommandError> {
    ctx.collection(key, |value| match value {
        Value::Set(members) => Some(members),
        _ => None,
    })
}

fn has(ctx: &mut Context, key: &[u8], member: &[u8]) -> Result<bool, CommandError> {
    Ok(set(ctx, key)?.is_some_and(|set| set.get(member).is_some()))
}

fn sadd(ctx: &mut Context, args: Args) -> CommandResult {
    let (key, members) = (args[0], &args[1..]);
    let set = set(ctx, key)?;
    let is_new = |member: &&&[u8]| set.is_none_or(|set| set.get(member).is_none());
    let bytes = members
        .iter()
        .filter(is_new)
        .map(|it| member_footprint(it))
        .sum();
    ctx.make_room_in(key, bytes)?;
    ctx.admit_edits(key, members.len())?;
    let added = ctx.keys.edit_each(key, Kind::Set, members, |set, member| {
        set.is_none_or(|set| !set.has(member))
            .then_some(Change::AddMember(member))
    });
    if added > 0 {
        ctx.keys.announce(key, Class::SET, "sadd");
    }
    Ok(Reply::count(added))
}

fn srem(ctx: &mut Context, args: Args) -> CommandResult {
    remove_members(ctx, args, Kind::Set, Class::SET, "srem")
}

/// `key member...` for hashes, sets and sorted sets alike.
pub(super) fn remove_members(
    ctx: &mut Context,
    args: Args,
    kind: Kind,
    class: Class,
    event: &'static str,
) -> CommandResult {
    let (key, members) = (args[0], &args[1..]);
    if ctx.keys.get(key).is_some_and(|entry| entry.kind() != kind) {
        return Err(WRONG_TYPE);
    }
    ctx.admit_edits(key, members.len())?;
    let removed = ctx.keys.edit_each(key, kind, members, |value, member| {
        value?.has(member).then_some(Change::Remove(member))
    });
    if removed > 0 {
        ctx.keys.announce(key, class, event);
        ctx.keys.delete_if_empty(key);
    }
    Ok(Reply::count(removed))
}

fn smismember(ctx: &mut Context, args: Args) -> CommandResult {
    let set = set(ctx, args[0])?;
    let has = |member: &&[u8]| Reply::count(set.is_some_and(|set| set.get(member).is_some()));
    Ok(Reply::Array(args[1..].iter().map(has).collect()))
}

fn smove(ctx: &mut Context, args: Args) -> CommandResult {
    let (source, destination, member) = (args[0], args[1], args[2]);
    let Some(size) = set(ctx, source)?.map(Members::len) else {
        return Ok(Reply::Integer(0));
    };
    let (is_there, is_here) = (has(ctx, destination, member)?, has(ctx, source, member)?);
    if is_here && source != destination {
        let (emptied, max_memory) = (
            (size == 1).then_some(source),
            ctx.shared.settings.max_memory,
        );
        ctx.keys.admit_if_absent(destination)?;
        make_room_to_move(&ctx.keys, emptied, destination, max_memory)?;
        srem(ctx, &[source, member])?;
        if !is_there {
            ctx.keys
                .edit(destination, Kind::Set, Change::AddMember(member));
            ctx.keys.announce(destination, Class::SET, "sadd");
        }
    }
    Ok(Reply::count(is_here))
}

fn scard(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::count(set(ctx, args[0])?.map_or(0, Members::len)))
}

fn smembers(ctx: &mut Context, args: Args) -> CommandResult {
    let count = set(ctx, args[0])?.map_or(0, Members::len);
    ctx.admit_items(count)?;
    let members = set(ctx, args[0])?.into_iter().flat_map(Members::iter);
    let members = Vec::from_iter(members.map(|(member, ())| member));
    admit_reply(members.iter().map(|member| member.len()))?;
    Ok(Reply::Set(members.iter().map(Reply::bulk).collect()))
}

fn sscan(ctx: &mut Context, args: Args) -> CommandResult {
    let from = cursor(args[1])?;
    let Some(set) = set(ctx, args[0])? else {
        return page_reply(0, Vec::new());
    };
    let mut filter = Filter::parse(&args[2..], 10, Scanned::Members)?;
    let mut page = Vec::new();
    let next = set.scan(from, |member, ()| {
        page.extend(filter.matches(member).then_some(member));
        filter.fills_page(member, 0)
    });
    let reply = page_reply(next, page)?;
    ctx.admit_items(filter.seen)?;
    Ok(reply)
}
