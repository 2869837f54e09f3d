//! Lists, which libraries use for fair queues and wake-up signals.

use std::collections::VecDeque;

use super::arguments::{integer, pop_count, positions};
use super::error::{admit_reply, err, fixed, wrong_arity};
use super::list::{Command, READ, WRITE, blocking_command, command};
use super::{Args, CommandError, CommandResult, Context, Outcome, Wait};
use crate::clock::Time;
use crate::limits;
use crate::resp::{Reply, parse_double};
use crate::table::{Change, Class, End, Entry, Kind, Value, View, member_footprint};

pub(super) const COMMANDS: &[Command] = &[
    command("lpush", -3, WRITE, |ctx, args| {
        push(ctx, args, End::Front, "lpush")
    })
    .help("key element...", "Adds elements at the front."),
    command("rpush", -3, WRITE, |ctx, args| {
        push(ctx, args, End::Back, "rpush")
    })
    .help("key element...", "Adds elements at the back."),
    command("lpop", -2, WRITE, |ctx, args| pop(ctx, args, End::Front))
        .help("key [count]", "Takes elements from the front."),
    command("rpop", -2, WRITE, |ctx, args| pop(ctx, args, End::Back))
        .help("key [count]", "Takes elements from the back."),
    blocking_command("blpop", -3, WRITE, |ctx, args| {
        blocking_pop(ctx, args, End::Front)
    })
    .keys(1, -2, 1)
    .help(
        "key... timeout",
        "As LPOP, waiting in order for an element. 0 waits for ever.",
    ),
    blocking_command("brpop", -3, WRITE, |ctx, args| {
        blocking_pop(ctx, args, End::Back)
    })
    .keys(1, -2, 1)
    .help("key... timeout", "As BLPOP, from the back."),
    command("lrem", 4, WRITE, lrem).help("key count element", "Removes equal elements."),
    command("ltrim", 4, WRITE, ltrim).help("key start stop", "Keeps only a range."),
    command("llen", 2, READ, |ctx, args| {
        Ok(Reply::count(length(ctx, args[0])?))
    })
    .help("key", "Counts the elements."),
    command("lindex", 3, READ, lindex).help("key index", "Returns one element."),
    command("lrange", 4, READ, lrange).help("key start stop", "Returns a range of elements."),
];

type List = VecDeque<Box<[u8]>>;

fn as_list(value: &Value) -> Option<&List> {
    match value {
        Value::List(items) => Some(items),
        _ => None,
    }
}

fn length(ctx: &mut Context, key: &[u8]) -> Result<usize, CommandError> {
    Ok(ctx.collection(key, as_list)?.map_or(0, List::len))
}

/// Going over elements costs little, and one pass over any list is allowed.
fn admit_pass(ctx: &mut Context, elements: usize) -> Result<(), CommandError> {
    ctx.admit_items((elements / 16).min(limits::ITEMS))
}

fn pop_name(end: End) -> &'static str {
    match end {
        End::Front => "lpop",
        End::Back => "rpop",
    }
}

fn push(ctx: &mut Context, args: Args, end: End, event: &'static str) -> CommandResult {
    let (key, items) = (args[0], &args[1..]);
    let before = length(ctx, key)?;
    let bytes = items.iter().map(|item| member_footprint(item)).sum();
    ctx.make_room_in(key, bytes)?;
    if ctx.keys.peek(key).map_or(0, Entry::footprint) + bytes > limits::WHOLE_KEY_BYTES {
        return Err(fixed(
            "ERR a list may take at most 64 MiB, counting 64 bytes more for each element",
        ));
    }
    ctx.admit_edits(key, items.len())?;
    ctx.keys.edit_each(key, Kind::List, items, |_, item| {
        Some(Change::Push(end, item))
    });
    ctx.keys.announce(key, Class::LIST, event);
    Ok(Reply::count(before + items.len()))
}

/// Takes up to `most` items, or gives `None` if the key is not a list.
fn take(keys: &mut View, key: &[u8], end: End, most: usize) -> Option<Vec<Reply>> {
    let items = as_list(keys.get(key)?.value()?)?.iter();
    let taken: Vec<Reply> = match end {
        End::Front => items.take(most).map(Reply::bulk).collect(),
        End::Back => items.rev().take(most).map(Reply::bulk).collect(),
    };
    if !taken.is_empty() {
        keys.edit(key, Kind::List, Change::Trim(end, taken.len()));
        keys.announce(key, Class::LIST, pop_name(end));
        keys.delete_if_empty(key);
    }
    Some(taken)
}

fn pop(ctx: &mut Context, args: Args, end: End) -> CommandResult {
    if args.len() > 2 {
        return Err(wrong_arity(pop_name(end)));
    }
    let count = pop_count(args.get(1))?;
    let length = length(ctx, args[0])?;
    ctx.admit_items(count.unwrap_or(1).min(length))?;
    let taken = take(&mut ctx.keys, args[0], end, count.unwrap_or(1));
    Ok(match count {
        Some(_) => taken.map_or(Reply::NullArray, Reply::Array),
        None => taken
            .and_then(|mut items| items.pop())
            .unwrap_or(Reply::Null),
    })
}

/// The reply to a blocking pop, if the key is now a list.
pub(crate) fn pop_for_waiter(keys: &mut View, key: &[u8], end: End) -> Option<Reply> {
    let item = take(keys, key, end, 1)?.pop()?;
    Some(Reply::Array(vec![Reply::bulk(key), item]))
}

fn blocking_pop(ctx: &mut Context, args: Args, end: End) -> CommandResult<Outcome> {
    let (timeout, keys) = args.split_last().expect("the arity was checked");
    let seconds =
        parse_double(timeout).ok_or(fixed("ERR timeout is not a float or out of range"))?;
    let millis = (seconds * 1000.0).ceil();
    if millis < 0.0 {
        return Err(err("timeout is negative"));
    }
    if (millis as i64)
        .checked_add(ctx.keys.now.unix_millis())
        .is_none()
    {
        return Err(err("timeout is out of range"));
    }
    for key in keys {
        length(ctx, key)?;
        if let Some(reply) = pop_for_waiter(&mut ctx.keys, key, end) {
            return Ok(Outcome::Reply(reply));
        }
    }
    if ctx.nested {
        return Ok(Outcome::Reply(Reply::NullArray));
    }
    let until = if millis == 0.0 {
        Time::NEVER
    } else {
        ctx.keys.now.after(millis as u64)
    };
    let keys = keys.iter().map(|key| Box::from(*key)).collect();
    Ok(Outcome::block(Wait::Pop(keys, end), until))
}

fn lrem(ctx: &mut Context, args: Args) -> CommandResult {
    let (key, limit, value) = (args[0], integer(args[1])?, args[2]);
    if limit == i64::MIN {
        return Err(err(format_args!(
            "value is out of range, value must between {} and {}",
            -i64::MAX,
            i64::MAX
        )));
    }
    let most = if limit == 0 {
        usize::MAX
    } else {
        limit.unsigned_abs() as usize
    };
    let length = length(ctx, key)?;
    admit_pass(ctx, length)?;
    let items = ctx.collection(key, as_list)?.into_iter().flatten();
    let equal = items.filter(|item| ***item == *value);
    let (from, count) = match limit {
        0.. => (End::Front, equal.take(most).count()),
        _ => (End::Back, equal.rev().take(most).count()),
    };
    if count > 0 {
        ctx.keys
            .edit(key, Kind::List, Change::RemoveEqual { from, count, value });
        ctx.keys.announce(key, Class::LIST, "lrem");
        ctx.keys.delete_if_empty(key);
    }
    Ok(Reply::count(count))
}

fn ltrim(ctx: &mut Context, args: Args) -> CommandResult {
    let (key, start, stop) = (args[0], integer(args[1])?, integer(args[2])?);
    let length = length(ctx, key)?;
    if length > 0 {
        let kept = positions(start, stop, length);
        admit_pass(ctx, length - kept.len())?;
        ctx.keys
            .edit(key, Kind::List, Change::Trim(End::Back, length - kept.end));
        ctx.keys
            .edit(key, Kind::List, Change::Trim(End::Front, kept.start));
        ctx.keys.announce(key, Class::LIST, "ltrim");
        ctx.keys.delete_if_empty(key);
    }
    Ok(Reply::OK)
}

fn lindex(ctx: &mut Context, args: Args) -> CommandResult {
    let Some(items) = ctx.collection(args[0], as_list)? else {
        return Ok(Reply::Null);
    };
    let index = integer(args[1])?;
    Ok(Reply::bulk_or_null(
        items.range(positions(index, index, items.len())).next(),
    ))
}

fn lrange(ctx: &mut Context, args: Args) -> CommandResult {
    let (start, stop) = (integer(args[1])?, integer(args[2])?);
    let picked = positions(start, stop, length(ctx, args[0])?);
    ctx.admit_items(picked.len())?;
    let list = ctx.collection(args[0], as_list)?.into_iter();
    let items = list.flat_map(|items| items.range(picked.clone()));
    admit_reply(items.clone().map(|item| item.len()))?;
    Ok(Reply::bulks(items))
}
