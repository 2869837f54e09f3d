//! Sorted sets, by ranges of rank, score or name.

use std::ops::Range;

use super::arguments::{Options, integer, pop_count, positions};
use super::context::admit_edits;
use super::error::{SYNTAX, admit_reply, fixed};
use super::list::{Command, READ, WRITE, command};
use super::sorted_sets::{as_sorted, sorted};
use super::{Args, CommandError, CommandResult, Context};
use crate::resp::Reply;
use crate::table::{Change, Class, End, Kind, Sorted, View};

pub(super) const COMMANDS: &[Command] = &[
    command("zrange", -4, READ, |ctx, args| range(ctx, args, None, None)).help(
        "key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
        "Returns a range of members.",
    ),
    command("zrevrange", -4, READ, |ctx, args| {
        range(ctx, args, Some(By::Rank), Some(true))
    })
    .help(
        "key start stop [WITHSCORES]",
        "Returns members by rank, from the highest score.",
    ),
    command("zrangebyscore", -4, READ, |ctx, args| {
        range(ctx, args, Some(By::Score), Some(false))
    })
    .help(
        "key min max [WITHSCORES] [LIMIT offset count]",
        "Returns members by score.",
    ),
    command("zrevrangebyscore", -4, READ, |ctx, args| {
        range(ctx, args, Some(By::Score), Some(true))
    })
    .help(
        "key max min [WITHSCORES] [LIMIT offset count]",
        "Returns members by score, from the highest.",
    ),
    command("zrangebylex", -4, READ, |ctx, args| {
        range(ctx, args, Some(By::Name), Some(false))
    })
    .help(
        "key min max [LIMIT offset count]",
        "Returns members by name, where all scores are equal.",
    ),
    command("zrevrangebylex", -4, READ, |ctx, args| {
        range(ctx, args, Some(By::Name), Some(true))
    })
    .help(
        "key max min [LIMIT offset count]",
        "As ZRANGEBYLEX, from the last name.",
    ),
    command("zcount", 4, READ, |ctx, args| count(ctx, args, By::Score))
        .help("key min max", "Counts the members within scores."),
    command("zlexcount", 4, READ, |ctx, args| count(ctx, args, By::Name))
        .help("key min max", "Counts the members within names."),
    command("zremrangebyscore", 4, WRITE, |ctx, args| {
        remove_range(ctx, args, By::Score, "zremrangebyscore")
    })
    .help("key min max", "Removes members by score."),
    command("zremrangebyrank", 4, WRITE, |ctx, args| {
        remove_range(ctx, args, By::Rank, "zremrangebyrank")
    })
    .help("key start stop", "Removes members by rank."),
    command("zremrangebylex", 4, WRITE, |ctx, args| {
        remove_range(ctx, args, By::Name, "zremrangebylex")
    })
    .help("key min max", "Removes members by name."),
    command("zpopmin", -2, WRITE, |ctx, args| pop(ctx, args, End::Front))
        .help("key [count]", "Takes the members with the lowest scores."),
    command("zpopmax", -2, WRITE, |ctx, args| pop(ctx, args, End::Back))
        .help("key [count]", "Takes the members with the highest scores."),
];

#[derive(Clone, Copy, PartialEq)]
enum By {
    Rank,
    Score,
    Name,
}

/// One end of a range by score or by name. The flag says that the end itself is left out.
#[derive(Clone, Copy)]
enum Edge<'a> {
    Score(f64, bool),
    Name(&'a [u8], bool),
    BeforeAll,
    AfterAll,
}

enum Bounds<'a> {
    Ranks(i64, i64),
    Edges(Edge<'a>, Edge<'a>),
}

impl<'a> Edge<'a> {
    fn score(word: &[u8]) -> Option<Self> {
        let (text, open) = word
            .strip_prefix(b"(")
            .map_or((word, false), |rest| (rest, true));
        // Redis reads these with a bare strtod, for which nothing is zero and too much is infinite.
        let score: f64 = match str::from_utf8(text).ok()? {
            "" => 0.0,
            text => text.trim_start().parse().ok()?,
        };
        (!score.is_nan()).then_some(Self::Score(score, open))
    }

    fn name(word: &'a [u8]) -> Option<Self> {
        match word {
            b"-" => Some(Self::BeforeAll),
            b"+" => Some(Self::AfterAll),
            [mark @ (b'(' | b'['), name @ ..] => Some(Self::Name(name, *mark == b'(')),
            _ => None,
        }
    }

    /// The rank at which a range starts here, or before which it ends here.
    fn rank(self, set: &Sorted, is_end: bool) -> usize {
        set.count_while(|score, name| match self {
            Self::Score(edge, open) => score < edge || (score == edge && open != is_end),
            Self::Name(edge, open) => name < edge || (name == edge && open != is_end),
            Self::BeforeAll => false,
            Self::AfterAll => true,
        })
    }
}

impl<'a> Bounds<'a> {
    fn parse(by: By, low: &'a [u8], high: &'a [u8]) -> Result<Self, CommandError> {
        let (edges, refusal) = match by {
            By::Rank => return Ok(Self::Ranks(integer(low)?, integer(high)?)),
            By::Score => (
                Edge::score(low).zip(Edge::score(high)),
                "ERR min or max is not a float",
            ),
            By::Name => (
                Edge::name(low).zip(Edge::name(high)),
                "ERR min or max not valid string range item",
            ),
        };
        edges
            .map(|(low, high)| Self::Edges(low, high))
            .ok_or(fixed(refusal))
    }

    fn ranks(&self, set: &Sorted) -> Range<usize> {
        match *self {
            Self::Ranks(start, stop) => positions(start, stop, set.len()),
            Self::Edges(low, high) => {
                let start = low.rank(set, false);
                start..high.rank(set, true).max(start)
            }
        }
    }
}

/// ZRANGE chooses `by` and `reversed` with options. Its older kin have them fixed.
fn range(
    ctx: &mut Context,
    args: Args,
    mut by: Option<By>,
    mut reversed: Option<bool>,
) -> CommandResult {
    let (mut with_scores, mut offset, mut limit) = (false, 0, -1);
    let mut options = Options(&args[3..]);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"withscores" => with_scores = true,
            b"limit" if options.0.len() >= 2 => {
                (offset, limit) = (options.integer()?, options.integer()?)
            }
            b"rev" if reversed.is_none() => reversed = Some(true),
            b"byscore" if by.is_none() => by = Some(By::Score),
            b"bylex" if by.is_none() => by = Some(By::Name),
            _ => return Err(SYNTAX),
        }
    }
    let (by, reversed) = (by.unwrap_or(By::Rank), reversed == Some(true));
    if limit != -1 && by == By::Rank {
        return Err(fixed(
            "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        ));
    }
    if with_scores && by == By::Name {
        return Err(fixed(
            "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
        ));
    }
    let bounds = match by {
        By::Score | By::Name if reversed => Bounds::parse(by, args[2], args[1])?,
        _ => Bounds::parse(by, args[1], args[2])?,
    };
    let Some(set) = sorted(ctx, args[0])? else {
        return Ok(Reply::Array(Vec::new()));
    };
    let mirror = |ranks: Range<usize>| match reversed {
        true => set.len() - ranks.end..set.len() - ranks.start,
        false => ranks,
    };
    // Positions in the order of the reply.
    let mut picked = bounds.ranks(set);
    if by != By::Rank {
        let [offset, limit] = [offset, limit].map(|n| usize::try_from(n).unwrap_or(usize::MAX));
        picked = mirror(picked);
        picked.start += offset.min(picked.len());
        picked.end = picked.start + limit.min(picked.len());
    }
    let ranks = mirror(picked);
    ctx.admit_items(ranks.len())?;
    let mut members = members_at(&ctx.keys, args[0], ranks)?;
    if reversed {
        members.reverse();
    }
    Ok(if with_scores {
        scored(&members)
    } else {
        Reply::bulks(members.iter().map(|m| m.0))
    })
}

/// The sorted set at a key that has been looked up.
fn peek<'a>(keys: &'a View, key: &[u8]) -> Option<&'a Sorted> {
    as_sorted(keys.peek(key)?.value()?)
}

/// Members and their scores, lowest first, unless they are too large.
fn members_at<'a>(
    keys: &'a View,
    key: &[u8],
    ranks: Range<usize>,
) -> Result<Vec<(&'a [u8], f64)>, CommandError> {
    let set = peek(keys, key).into_iter();
    let members = Vec::from_iter(set.flat_map(|set| set.iter_from(ranks.start).take(ranks.len())));
    admit_reply(members.iter().map(|(member, _)| member.len()))?;
    Ok(members)
}

fn scored(members: &[(impl AsRef<[u8]>, f64)]) -> Reply {
    let pairs = members
        .iter()
        .map(|(member, score)| (Reply::bulk(member), Reply::Double(*score)));
    Reply::Pairs(pairs.collect())
}

fn count(ctx: &mut Context, args: Args, by: By) -> CommandResult {
    let bounds = Bounds::parse(by, args[1], args[2])?;
    Ok(Reply::count(
        sorted(ctx, args[0])?.map_or(0, |set| bounds.ranks(set).len()),
    ))
}

type Taken = Vec<(Vec<u8>, f64)>;

/// The key must have been looked up.
fn take(
    keys: &mut View,
    key: &[u8],
    ranks: Range<usize>,
    event: &'static str,
) -> CommandResult<Taken> {
    let members = members_at(keys, key, ranks)?.into_iter();
    let taken = Vec::from_iter(members.map(|(member, score)| (member.to_vec(), score)));
    admit_edits(keys.table, key, taken.len())?;
    keys.edit_each(key, Kind::Sorted, &taken, |_, (member, _)| {
        Some(Change::Remove(member))
    });
    if !taken.is_empty() {
        keys.announce(key, Class::SORTED, event);
        keys.delete_if_empty(key);
    }
    Ok(taken)
}

/// Takes members from one end of a sorted set that has been looked up, and has that many.
pub(super) fn take_end(
    keys: &mut View,
    key: &[u8],
    end: End,
    count: usize,
) -> CommandResult<Taken> {
    if end == End::Front {
        return take(keys, key, 0..count, "zpopmin");
    }
    let size = peek(keys, key).map_or(0, Sorted::len);
    let mut taken = take(keys, key, size - count..size, "zpopmax")?;
    taken.reverse();
    Ok(taken)
}

fn remove_range(ctx: &mut Context, args: Args, by: By, event: &'static str) -> CommandResult {
    let bounds = Bounds::parse(by, args[1], args[2])?;
    let Some(set) = sorted(ctx, args[0])? else {
        return Ok(Reply::Integer(0));
    };
    let ranks = bounds.ranks(set);
    let count = ranks.len();
    // All of a limiter's window may lapse at once, and that takes no step for each member.
    if count == set.len() {
        ctx.keys.announce(args[0], Class::SORTED, event);
        ctx.keys.delete(args[0]);
    } else {
        ctx.admit_items(count)?;
        take(&mut ctx.keys, args[0], ranks, event)?;
    }
    Ok(Reply::count(count))
}

fn pop(ctx: &mut Context, args: Args, end: End) -> CommandResult {
    if args.len() > 2 {
        return Err(SYNTAX);
    }
    let most = pop_count(args.get(1))?;
    let size = sorted(ctx, args[0])?.map_or(0, Sorted::len);
    let count = most.unwrap_or(1).min(size);
    ctx.admit_items(count)?;
    let taken = take_end(&mut ctx.keys, args[0], end, count)?;
    Ok(match (most, &taken[..]) {
        (None, [(member, score)]) => Reply::Array(vec![Reply::bulk(member), Reply::Double(*score)]),
        _ => scored(&taken),
    })
}
