//! Sorted sets, member by member. Semaphores keep their holders in one, scored by deadline.

use super::arguments::{Keyword, Options, double, integer};
use super::error::{SYNTAX, WRONG_TYPE, fixed, wrong_arity};
use super::list::{Command, Names, READ, WRITE, command};
use super::scanning::{Filter, Scanned, cursor, page_reply};
use super::{Args, CommandError, CommandResult, Context};
use crate::clock::Time;
use crate::resp::{Reply, format_double, parse_double};
use crate::table::{Change, Class, End, Entry, Kind, Sorted, Value, member_footprint};

pub(super) const COMMANDS: &[Command] = &[
    command("zadd", -4, WRITE, zadd).help(
        "key [NX | XX] [GT | LT] [CH] [INCR] <score member>...",
        "Adds members, or changes their scores.",
    ),
    command("zincrby", 4, WRITE, |ctx, args| {
        zadd(ctx, &[args[0], b"incr", args[1], args[2]])
    })
    .help("key increment member", "Adds to a member's score."),
    command("zrem", -3, WRITE, zrem).help("key member...", "Removes members."),
    command("zscore", 3, READ, zscore).help("key member", "Returns a member's score."),
    command("zmscore", -3, READ, zmscore).help("key member...", "Returns several scores."),
    command("zrank", -3, READ, |ctx, args| {
        rank(ctx, args, End::Front, "zrank")
    })
    .help(
        "key member [WITHSCORE]",
        "Returns a member's position, from the lowest score.",
    ),
    command("zrevrank", -3, READ, |ctx, args| {
        rank(ctx, args, End::Back, "zrevrank")
    })
    .help(
        "key member [WITHSCORE]",
        "As ZRANK, from the highest score.",
    ),
    command("zcard", 2, READ, zcard).help("key", "Counts the members."),
    command("zscan", -3, READ, zscan).help(
        "key cursor [MATCH pattern] [COUNT count]",
        "Returns members with their scores a few at a time.",
    ),
    command("zinterstore", -4, WRITE, zinterstore)
        .names(Names::Store)
        .help(
            "destination numkeys key... [WEIGHTS weight...] [AGGREGATE <SUM | MIN | MAX | COUNT>]",
            "Stores the members that are in every one of several sets.",
        ),
];

pub(super) fn sorted<'a>(
    ctx: &'a mut Context,
    key: &[u8],
) -> Result<Option<&'a Sorted>, CommandError> {
    ctx.collection(key, as_sorted)
}

pub(super) fn as_sorted(value: &Value) -> Option<&Sorted> {
    match value {
        Value::Sorted(members) => Some(members),
        _ => None,
    }
}

fn score(ctx: &mut Context, key: &[u8], member: &[u8]) -> Result<Option<f64>, CommandError> {
    Ok(sorted(ctx, key)?.and_then(|set| set.score(member)))
}

fn set_score(member: &[u8], score: f64) -> Change<'_> {
    // Adding zero turns -0 into 0, which is how Redis stores it.
    Change::SetScore(member, score + 0.0)
}

fn zadd(ctx: &mut Context, args: Args) -> CommandResult {
    let (key, mut rest) = (args[0], &args[1..]);
    let [
        mut nx,
        mut xx,
        mut gt,
        mut lt,
        mut counts_changes,
        mut increments,
    ] = [false; 6];
    while let Some(word) = rest.first() {
        match &*Keyword::of(word) {
            b"nx" => nx = true,
            b"xx" => xx = true,
            b"gt" => gt = true,
            b"lt" => lt = true,
            b"ch" => counts_changes = true,
            b"incr" => increments = true,
            _ => break,
        }
        rest = &rest[1..];
    }
    let (pairs @ [_, ..], []) = rest.as_chunks() else {
        return Err(SYNTAX);
    };
    if nx && xx {
        return Err(fixed(
            "ERR XX and NX options at the same time are not compatible",
        ));
    }
    if (nx && (gt || lt)) || (gt && lt) {
        return Err(fixed(
            "ERR GT, LT, and/or NX options at the same time are not compatible",
        ));
    }
    if increments && pairs.len() > 1 {
        return Err(fixed(
            "ERR INCR option supports a single increment-element pair",
        ));
    }
    let scores = pairs
        .iter()
        .map(|[score, _]| double(score))
        .collect::<Result<Vec<_>, _>>()?;
    let set = sorted(ctx, key)?;
    let is_new = |member: &&[u8]| !xx && set.and_then(|set| set.score(member)).is_none();
    let new_members = pairs.iter().map(|[_, member]| *member).filter(is_new);
    let bytes = new_members.map(|member| 2 * member_footprint(member)).sum();
    ctx.make_room_in(key, bytes)?;
    ctx.admit_edits(key, pairs.len())?;

    let (mut added, mut last_score) = (0, None);
    let members = pairs.iter().zip(scores);
    let changed = ctx
        .keys
        .edit_each(key, Kind::Sorted, members, |set, ([_, member], given)| {
            let old = set.and_then(as_sorted).and_then(|set| set.score(member));
            if if old.is_some() { nx } else { xx } {
                return None;
            }
            let new = old.filter(|_| increments).map_or(given, |old| old + given);
            if old.is_some_and(|old| (gt && new <= old) || (lt && new >= old)) {
                return None;
            }
            last_score = Some(new);
            added += usize::from(old.is_none());
            (old != Some(new) && !new.is_nan()).then(|| set_score(member, new))
        });
    if last_score.is_some_and(f64::is_nan) {
        return Err(fixed("ERR resulting score is not a number (NaN)"));
    }
    if changed > 0 {
        ctx.keys.announce(
            key,
            Class::SORTED,
            if increments { "zincr" } else { "zadd" },
        );
    }
    if increments {
        return Ok(last_score.map_or(Reply::Null, Reply::Double));
    }
    Ok(Reply::count(if counts_changes { changed } else { added }))
}

fn zrem(ctx: &mut Context, args: Args) -> CommandResult {
    super::sets::remove_members(ctx, args, Kind::Sorted, Class::SORTED, "zrem")
}

fn zscore(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(score(ctx, args[0], args[1])?.map_or(Reply::Null, Reply::Double))
}

fn zmscore(ctx: &mut Context, args: Args) -> CommandResult {
    let set = sorted(ctx, args[0])?;
    let scores = args[1..].iter().map(|member| set?.score(member));
    let scores = scores.map(|score| score.map_or(Reply::Null, Reply::Double));
    Ok(Reply::Array(scores.collect()))
}

fn rank(ctx: &mut Context, args: Args, from: End, name: &str) -> CommandResult {
    let with_score = match &args[2..] {
        [] => false,
        [option] if option.eq_ignore_ascii_case(b"withscore") => true,
        [_] => return Err(SYNTAX),
        _ => return Err(wrong_arity(name)),
    };
    let found = sorted(ctx, args[0])?.and_then(|set| {
        let rank = match from {
            End::Front => set.rank(args[1])?,
            End::Back => set.len() - 1 - set.rank(args[1])?,
        };
        Some((rank, set.score(args[1])?))
    });
    Ok(match (found, with_score) {
        (None, false) => Reply::Null,
        (None, true) => Reply::NullArray,
        (Some((rank, _)), false) => Reply::count(rank),
        (Some((rank, score)), true) => Reply::Array(vec![Reply::count(rank), Reply::Double(score)]),
    })
}

fn zcard(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::count(sorted(ctx, args[0])?.map_or(0, Sorted::len)))
}

fn zscan(ctx: &mut Context, args: Args) -> CommandResult {
    let from = cursor(args[1])?;
    let Some(set) = sorted(ctx, args[0])? else {
        return page_reply(0, Vec::new());
    };
    let mut filter = Filter::parse(&args[2..], 10, Scanned::Members)?;
    let mut found = Vec::new();
    let next = set.scores().scan(from, |member, score| {
        found.extend(filter.matches(member).then_some((*score, member)));
        filter.fills_page(member, 0)
    });
    // Redis gives a small set in order.
    found.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(b.1)));
    let scores = Vec::from_iter(found.iter().map(|(score, _)| format_double(*score)));
    let pairs = found.iter().zip(&scores);
    let page = pairs.flat_map(|((_, member), score)| [*member, score.as_bytes()]);
    let reply = page_reply(next, page.collect())?;
    ctx.admit_items(filter.seen)?;
    Ok(reply)
}

#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    Count,
}

fn zinterstore(ctx: &mut Context, args: Args) -> CommandResult {
    let destination = args[0];
    let count = usize::try_from(integer(args[1])?)
        .ok()
        .filter(|count| *count > 0);
    let count = count.ok_or(fixed(
        "ERR at least 1 input key is needed for 'zinterstore' command",
    ))?;
    let (sources, options) = args[2..].split_at_checked(count).ok_or(SYNTAX)?;
    for source in sources {
        if !matches!(
            ctx.keys.get(source).map(Entry::kind),
            None | Some(Kind::Set | Kind::Sorted)
        ) {
            return Err(WRONG_TYPE);
        }
    }
    let (mut weights, mut aggregate) = (vec![1.0; count], Aggregate::Sum);
    let mut options = Options(options);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"weights" if options.0.len() >= count => {
                for weight in &mut weights {
                    let given = parse_double(options.value()?);
                    *weight = given.ok_or(fixed("ERR weight value is not a float"))?;
                }
            }
            b"aggregate" => {
                aggregate = match options.keyword().as_deref() {
                    Some(b"sum") => Aggregate::Sum,
                    Some(b"min") => Aggregate::Min,
                    Some(b"max") => Aggregate::Max,
                    Some(b"count") => Aggregate::Count,
                    _ => return Err(SYNTAX),
                };
            }
            _ => return Err(SYNTAX),
        }
    }
    let old_bytes = ctx.redis_key(destination)?.map_or(0, Entry::footprint);
    let entries = sources.iter().map(|source| ctx.keys.peek(source));
    let sizes =
        entries.map(|it| it.map_or((0, 0), |it| (it.value().map_or(0, size), it.footprint())));
    // Each member of the smallest set is looked up in every set.
    let (fewest, bytes) = sizes.min().unwrap_or_default();
    ctx.admit_items(fewest.max(bytes / 256) * count)?;
    let inputs = sources.iter().map(|source| ctx.keys.peek(source)?.value());
    let inputs: Option<Vec<&Value>> = inputs.collect();
    let members = inputs.map_or_else(Vec::new, |sets| intersect(&sets, &weights, aggregate));
    let bytes: usize = members.iter().map(|it| 2 * member_footprint(&it.0)).sum();
    if bytes > 0 {
        let bytes = bytes + Entry::footprint_of(destination, 0);
        ctx.make_room(bytes.saturating_sub(old_bytes))?;
    }
    ctx.admit_edits(destination, members.len())?;

    if members.is_empty() {
        ctx.keys.delete(destination);
        return Ok(Reply::Integer(0));
    }
    ctx.keys.admit_key(destination, Time::NEVER)?;
    ctx.keys.delete_unannounced(destination);
    ctx.keys
        .edit_each(destination, Kind::Sorted, &members, |_, (member, score)| {
            Some(set_score(member, *score))
        });
    ctx.keys.announce(destination, Class::SORTED, "zinterstore");
    Ok(Reply::count(members.len()))
}

fn size(value: &Value) -> usize {
    match value {
        Value::Set(members) => members.len(),
        Value::Sorted(members) => members.len(),
        _ => 0,
    }
}

/// A member of a plain set has the score 1.
fn intersect(sets: &[&Value], weights: &[f64], aggregate: Aggregate) -> Vec<(Vec<u8>, f64)> {
    let mut inputs: Vec<(&Value, f64)> = sets.iter().copied().zip(weights.to_vec()).collect();
    inputs.sort_by_key(|(set, _)| size(set));
    let candidates: Vec<&[u8]> = match inputs[0].0 {
        Value::Set(members) => members.iter().map(|(member, ())| member).collect(),
        Value::Sorted(members) => members.iter_from(0).map(|(member, _)| member).collect(),
        _ => Vec::new(),
    };
    let zero_for_nan = |score: f64| if score.is_nan() { 0.0 } else { score };
    let total = |member: &[u8]| {
        let mut scores = inputs.iter().map(|(set, weight)| {
            let score = match set {
                Value::Set(members) => members.get(member).map(|()| 1.0),
                Value::Sorted(members) => members.score(member),
                _ => None,
            };
            score.map(|score| {
                if aggregate == Aggregate::Count {
                    *weight
                } else {
                    score * weight
                }
            })
        });
        let first = zero_for_nan(scores.next()??);
        scores.try_fold(first, |total, score| {
            Some(match aggregate {
                Aggregate::Sum | Aggregate::Count => zero_for_nan(total + score?),
                Aggregate::Min => total.min(score?),
                Aggregate::Max => total.max(score?),
            })
        })
    };
    let members = candidates.into_iter();
    members
        .filter_map(|member| Some((member.to_vec(), total(member)?)))
        .collect()
}
