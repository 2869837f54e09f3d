//! Lists, which libraries use for fair queues and wake-up signals.

use std::collections::VecDeque;

use super::arguments::{Options, integer, pop_count, positions};
use super::context::make_room_to_move;
use super::error::{SYNTAX, WRONG_TYPE, admit_reply, err, fixed, wrong_arity};
use super::list::{Command, READ, WRITE, command};
use super::{Args, CommandError, CommandResult, Context};
use crate::limits;
use crate::resp::{Reply, parse_integer};
use crate::table::{Change, Class, End, Entry, Kind, Value, View, member_footprint};

pub(super) const COMMANDS: &[Command] = &[
    command("lpush", -3, WRITE, |ctx, args| push(ctx, args, End::Front))
        .help("key element...", "Adds elements at the front."),
    command("rpush", -3, WRITE, |ctx, args| push(ctx, args, End::Back))
        .help("key element...", "Adds elements at the back."),
    command("lpushx", -3, WRITE, |ctx, args| {
        push_if_present(ctx, args, End::Front)
    })
    .help("key element...", "As LPUSH, only if the list exists."),
    command("rpushx", -3, WRITE, |ctx, args| {
        push_if_present(ctx, args, End::Back)
    })
    .help("key element...", "As RPUSH, only if the list exists."),
    command("lpop", -2, WRITE, |ctx, args| pop(ctx, args, End::Front))
        .help("key [count]", "Takes elements from the front."),
    command("rpop", -2, WRITE, |ctx, args| pop(ctx, args, End::Back))
        .help("key [count]", "Takes elements from the back."),
    command("lrem", 4, WRITE, lrem).help("key count element", "Removes equal elements."),
    command("ltrim", 4, WRITE, ltrim).help("key start stop", "Keeps only a range."),
    command("llen", 2, READ, |ctx, args| {
        Ok(Reply::count(length(ctx, args[0])?))
    })
    .help("key", "Counts the elements."),
    command("lindex", 3, READ, lindex).help("key index", "Returns one element."),
    command("lpos", -3, READ, lpos).help(
        "key element [RANK rank] [COUNT count] [MAXLEN length]",
        "Returns the positions of an element.",
    ),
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

fn push_name(end: End) -> &'static str {
    match end {
        End::Front => "lpush",
        End::Back => "rpush",
    }
}

/// Call it before adding this many bytes to a list that has been looked up.
fn admit_growth(keys: &View, key: &[u8], bytes: usize) -> Result<(), CommandError> {
    if keys.peek(key).map_or(0, Entry::footprint) + bytes > limits::WHOLE_KEY_BYTES {
        return Err(fixed(
            "ERR a list may take at most 64 MiB, counting 64 bytes more for each element",
        ));
    }
    Ok(())
}

fn push_if_present(ctx: &mut Context, args: Args, end: End) -> CommandResult {
    match length(ctx, args[0])? {
        0 => Ok(Reply::Integer(0)),
        _ => push(ctx, args, end),
    }
}

fn push(ctx: &mut Context, args: Args, end: End) -> CommandResult {
    let (key, items) = (args[0], &args[1..]);
    let before = length(ctx, key)?;
    let bytes = items.iter().map(|item| member_footprint(item)).sum();
    ctx.make_room_in(key, bytes)?;
    admit_growth(&ctx.keys, key, bytes)?;
    ctx.admit_edits(key, items.len())?;
    ctx.keys.edit_each(key, Kind::List, items, |_, item| {
        Some(Change::Push(end, item))
    });
    ctx.keys.announce(key, Class::LIST, push_name(end));
    Ok(Reply::count(before + items.len()))
}

/// Takes up to `most` items, or gives `None` if the key is not a list.
pub(super) fn take(keys: &mut View, key: &[u8], end: End, most: usize) -> Option<Vec<Reply>> {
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

/// Moves an element out of a list that exists, and returns it.
pub(super) fn move_element(
    keys: &mut View,
    (source, from): (&[u8], End),
    (destination, to): (&[u8], End),
    max_memory: usize,
) -> CommandResult {
    let target = keys.get(destination).map(Entry::kind);
    if target.is_some_and(|kind| kind != Kind::List) {
        return Err(WRONG_TYPE);
    }
    let items = keys.get(source).and_then(Entry::value).and_then(as_list);
    let items = items.expect("the source is a list");
    let item = match from {
        End::Front => items[0].to_vec(),
        End::Back => items[items.len() - 1].to_vec(),
    };
    if source != destination {
        let emptied = (items.len() == 1).then_some(source);
        keys.admit_if_absent(destination)?;
        make_room_to_move(keys, emptied, destination, max_memory)?;
        admit_growth(keys, destination, member_footprint(&item))?;
    }
    // The push comes first, so a list that is its own destination keeps its TTL.
    keys.edit(destination, Kind::List, Change::Push(to, &item));
    keys.announce(destination, Class::LIST, push_name(to));
    keys.edit(source, Kind::List, Change::Trim(from, 1));
    keys.announce(source, Class::LIST, pop_name(from));
    keys.delete_if_empty(source);
    Ok(Reply::Bulk(item))
}

/// An integer whose sign says from which end to count.
fn signed_count(word: &[u8]) -> Result<i64, CommandError> {
    match integer(word)? {
        i64::MIN => Err(err(format_args!(
            "value is out of range, value must between {} and {}",
            -i64::MAX,
            i64::MAX
        ))),
        count => Ok(count),
    }
}

fn lrem(ctx: &mut Context, args: Args) -> CommandResult {
    let (key, limit, value) = (args[0], signed_count(args[1])?, args[2]);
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

fn lpos(ctx: &mut Context, args: Args) -> CommandResult {
    // Zero means no limit.
    let limit = |word, name: &str| match parse_integer(word) {
        Some(0) => Ok(usize::MAX),
        Some(limit @ 1..) => Ok(limit as usize),
        _ => Err(err(format_args!("{name} can't be negative"))),
    };
    let (mut rank, mut count, mut reach) = (1, None, usize::MAX);
    let mut options = Options(&args[2..]);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"rank" => rank = signed_count(options.value()?)?,
            b"count" => count = Some(limit(options.value()?, "COUNT")?),
            b"maxlen" => reach = limit(options.value()?, "MAXLEN")?,
            _ => return Err(SYNTAX),
        }
        if rank == 0 {
            return Err(err(
                "RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
                 or use negative to start from the end of the list",
            ));
        }
    }
    let length = length(ctx, args[0])?;
    admit_pass(ctx, length.min(reach))?;
    let items = ctx.collection(args[0], as_list)?;
    let visited =
        (0..length.min(reach)).map(|step| if rank > 0 { step } else { length - 1 - step });
    let equal = visited.filter(|index| items.is_some_and(|items| *items[*index] == *args[1]));
    let mut found = equal
        .skip(rank.unsigned_abs() as usize - 1)
        .map(Reply::count);
    let Some(count) = count else {
        return Ok(found.next().unwrap_or(Reply::Null));
    };
    let found = Vec::from_iter(found.take(count));
    ctx.admit_items(found.len())?;
    Ok(Reply::Array(found))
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
