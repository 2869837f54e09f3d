//! Pops and moves that take from the first of some keys that has anything, and may wait for one.

use super::arguments::Keyword;
use super::error::{SYNTAX, TOO_MANY_ITEMS, WRONG_TYPE, err, fixed};
use super::list::{Command, Names, WRITE, blocking_command, command};
use super::{Args, CommandError, CommandResult, Context, Outcome, Wait, lists, sorted_ranges};
use crate::clock::Time;
use crate::limits;
use crate::resp::{Reply, parse_double, parse_integer};
use crate::table::{End, Entry, Kind, Value, View};

pub(super) const LIST_COMMANDS: &[Command] = &[
    blocking_command("blpop", -3, WRITE, |ctx, args| {
        pop_one(ctx, args, Kind::List, End::Front)
    })
    .keys(1, -2, 1)
    .help(
        "key... timeout",
        "As LPOP, waiting in order for an element. 0 waits for ever.",
    ),
    blocking_command("brpop", -3, WRITE, |ctx, args| {
        pop_one(ctx, args, Kind::List, End::Back)
    })
    .keys(1, -2, 1)
    .help("key... timeout", "As BLPOP, from the back."),
    command("lmpop", -4, WRITE, |ctx, args| {
        pop_several(ctx, args, Kind::List)
    })
    .no_keys()
    .names(Names::Counted { at: 0 })
    .help(
        "numkeys key... <LEFT | RIGHT> [COUNT count]",
        "Takes elements from the first list that has any.",
    ),
    blocking_command("blmpop", -5, WRITE, |ctx, args| {
        await_several(ctx, args, Kind::List)
    })
    .no_keys()
    .names(Names::Counted { at: 1 })
    .help(
        "timeout numkeys key... <LEFT | RIGHT> [COUNT count]",
        "As LMPOP, waiting in order.",
    ),
    command("lmove", 5, WRITE, move_one)
        .keys(1, 2, 1)
        .names(Names::Rename)
        .help(
            "source destination <LEFT | RIGHT> <LEFT | RIGHT>",
            "Moves an element from an end of one list to an end of another, or of the same.",
        ),
    blocking_command("blmove", 6, WRITE, await_move)
        .keys(1, 2, 1)
        .names(Names::Rename)
        .help(
            "source destination <LEFT | RIGHT> <LEFT | RIGHT> timeout",
            "As LMOVE, waiting in order.",
        ),
    command("rpoplpush", 3, WRITE, |ctx, args| {
        move_one(ctx, &[args[0], args[1], b"right", b"left"])
    })
    .keys(1, 2, 1)
    .names(Names::Rename)
    .help("source destination", "As LMOVE with RIGHT LEFT."),
    blocking_command("brpoplpush", 4, WRITE, |ctx, args| {
        await_move(ctx, &[args[0], args[1], b"right", b"left", args[2]])
    })
    .keys(1, 2, 1)
    .names(Names::Rename)
    .help("source destination timeout", "As BLMOVE with RIGHT LEFT."),
];

pub(super) const SORTED_COMMANDS: &[Command] = &[
    blocking_command("bzpopmin", -3, WRITE, |ctx, args| {
        pop_one(ctx, args, Kind::Sorted, End::Front)
    })
    .keys(1, -2, 1)
    .help(
        "key... timeout",
        "As ZPOPMIN, waiting in order for a member. 0 waits for ever.",
    ),
    blocking_command("bzpopmax", -3, WRITE, |ctx, args| {
        pop_one(ctx, args, Kind::Sorted, End::Back)
    })
    .keys(1, -2, 1)
    .help("key... timeout", "As BZPOPMIN, from the highest score."),
    command("zmpop", -4, WRITE, |ctx, args| {
        pop_several(ctx, args, Kind::Sorted)
    })
    .no_keys()
    .names(Names::Counted { at: 0 })
    .help(
        "numkeys key... <MIN | MAX> [COUNT count]",
        "Takes members from the first sorted set that has any.",
    ),
    blocking_command("bzmpop", -5, WRITE, |ctx, args| {
        await_several(ctx, args, Kind::Sorted)
    })
    .no_keys()
    .names(Names::Counted { at: 1 })
    .help(
        "timeout numkeys key... <MIN | MAX> [COUNT count]",
        "As ZMPOP, waiting in order.",
    ),
];

/// What a client wants of a list or a sorted set. The front of a sorted set is its lowest score.
#[derive(Debug)]
pub(crate) struct Pop {
    pub kind: Kind,
    end: End,
    form: Form,
}

#[derive(Debug)]
enum Form {
    One,
    UpTo(usize),
    /// One element, which goes to this end of this list.
    Move(Box<[u8]>, End),
}

impl Pop {
    pub(crate) fn destination(&self) -> Option<&[u8]> {
        match &self.form {
            Form::Move(destination, _) => Some(destination),
            Form::One | Form::UpTo(_) => None,
        }
    }

    /// How many items it would take from this entry.
    fn count_in(&self, entry: Option<&Entry>) -> usize {
        let most = match self.form {
            Form::UpTo(most) => most,
            Form::One | Form::Move(..) => 1,
        };
        match entry.and_then(Entry::value) {
            Some(Value::List(items)) => items.len().min(most),
            Some(Value::Sorted(members)) => members.len().min(most),
            _ => 0,
        }
    }

    /// Takes from a key that exists and is of its kind. An error leaves the key as it was.
    pub(crate) fn take(&self, keys: &mut View, key: &[u8], max_memory: usize) -> CommandResult {
        if let Form::Move(destination, to) = &self.form {
            return lists::move_element(keys, (key, self.end), (destination, *to), max_memory);
        }
        let count = self.count_in(keys.get(key));
        if count > limits::ITEMS {
            return Err(TOO_MANY_ITEMS);
        }
        let taken = if self.kind == Kind::List {
            lists::take(keys, key, self.end, count).unwrap_or_default()
        } else {
            let members = sorted_ranges::take_end(keys, key, self.end, count)?.into_iter();
            let pairs = members.map(|(member, score)| [Reply::Bulk(member), Reply::Double(score)]);
            match self.form {
                Form::One => pairs.flatten().collect(),
                _ => pairs.map(|pair| Reply::Array(pair.into())).collect(),
            }
        };
        let mut reply = vec![Reply::bulk(key)];
        match self.form {
            Form::One => reply.extend(taken),
            _ => reply.push(Reply::Array(taken)),
        }
        Ok(Reply::Array(reply))
    }

    /// Takes from the first key that exists, or gives `None`.
    fn attempt(&self, ctx: &mut Context, keys: Args) -> CommandResult<Option<Reply>> {
        for key in keys {
            let Some(entry) = ctx.keys.get(key) else {
                continue;
            };
            if entry.kind() != self.kind {
                return Err(WRONG_TYPE);
            }
            let count = self.count_in(Some(entry));
            ctx.admit_items(count)?;
            let max_memory = ctx.shared.settings.max_memory;
            return self.take(&mut ctx.keys, key, max_memory).map(Some);
        }
        Ok(None)
    }

    /// The reply when no key exists, and it may not wait.
    fn nothing(&self) -> Reply {
        match self.form {
            Form::Move(..) => Reply::Null,
            Form::One | Form::UpTo(_) => Reply::NullArray,
        }
    }

    fn at_once(self, ctx: &mut Context, keys: Args) -> CommandResult {
        Ok(self.attempt(ctx, keys)?.unwrap_or_else(|| self.nothing()))
    }

    fn within(self, ctx: &mut Context, keys: Args, timeout: &[u8]) -> CommandResult<Outcome> {
        let until = deadline(ctx, timeout)?;
        Ok(match self.attempt(ctx, keys)? {
            Some(reply) => Outcome::Reply(reply),
            None if ctx.nested => Outcome::Reply(self.nothing()),
            None => {
                let keys = keys.iter().map(|key| Box::from(*key)).collect();
                Outcome::block(Wait::Pop(keys, self), until)
            }
        })
    }
}

fn deadline(ctx: &Context, timeout: &[u8]) -> CommandResult<Time> {
    // Redis reads a wider float, so to it a number such as 1e999 is only too long a time.
    let huge = || str::from_utf8(timeout).ok()?.parse::<f64>().ok();
    let seconds = parse_double(timeout).or_else(|| huge().filter(|it| it.is_infinite()));
    let seconds = seconds.ok_or(fixed("ERR timeout is not a float or out of range"))?;
    let (millis, now) = ((seconds * 1000.0).ceil(), ctx.keys.now);
    if millis < 0.0 {
        return Err(err("timeout is negative"));
    }
    if (millis as i64).checked_add(now.unix_millis()).is_none() {
        return Err(err("timeout is out of range"));
    }
    Ok(match millis as u64 {
        0 => Time::NEVER,
        millis => now.after(millis),
    })
}

fn end(word: &[u8], kind: Kind) -> CommandResult<End> {
    match (&*Keyword::of(word), kind) {
        (b"left", Kind::List) | (b"min", Kind::Sorted) => Ok(End::Front),
        (b"right", Kind::List) | (b"max", Kind::Sorted) => Ok(End::Back),
        _ => Err(SYNTAX),
    }
}

fn pop_one(ctx: &mut Context, args: Args, kind: Kind, end: End) -> CommandResult<Outcome> {
    let (timeout, keys) = args.split_last().expect("the arity was checked");
    let form = Form::One;
    Pop { kind, end, form }.within(ctx, keys, timeout)
}

/// Reads `numkeys key... end [COUNT count]`.
fn several<'a>(args: Args<'a>, kind: Kind) -> CommandResult<(Args<'a>, Pop)> {
    let positive = |word: &[u8], name: &str| {
        let number = parse_integer(word).filter(|number| *number > 0);
        let refusal = || err(format_args!("{name} should be greater than 0"));
        number.map(|number| number as usize).ok_or_else(refusal)
    };
    let count = positive(args[0], "numkeys")?;
    let Some((keys, [side, options @ ..])) = args[1..].split_at_checked(count) else {
        return Err(SYNTAX);
    };
    let end = end(side, kind)?;
    let (most, surplus) = match options {
        [option, count, surplus @ ..] if option.eq_ignore_ascii_case(b"count") => {
            (positive(count, "count")?, surplus)
        }
        _ => (1, options),
    };
    let form = Form::UpTo(most);
    let parsed = (keys, Pop { kind, end, form });
    surplus.is_empty().then_some(parsed).ok_or(SYNTAX)
}

fn pop_several(ctx: &mut Context, args: Args, kind: Kind) -> CommandResult {
    let (keys, pop) = several(args, kind)?;
    pop.at_once(ctx, keys)
}

fn await_several(ctx: &mut Context, args: Args, kind: Kind) -> CommandResult<Outcome> {
    let (keys, pop) = several(&args[1..], kind)?;
    pop.within(ctx, keys, args[0])
}

/// Reads `source destination end end`.
fn movement(args: Args) -> Result<Pop, CommandError> {
    Ok(Pop {
        kind: Kind::List,
        end: end(args[2], Kind::List)?,
        form: Form::Move(args[1].into(), end(args[3], Kind::List)?),
    })
}

fn move_one(ctx: &mut Context, args: Args) -> CommandResult {
    movement(args)?.at_once(ctx, &args[..1])
}

fn await_move(ctx: &mut Context, args: Args) -> CommandResult<Outcome> {
    movement(args)?.within(ctx, &args[..1], args[4])
}
