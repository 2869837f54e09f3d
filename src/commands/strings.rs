//! Strings. A lock taken with SET is one.

use super::arguments::{Options, integer};
use super::error::{HUGE_REPLY, NOT_FLOAT, OVERFLOW, SYNTAX, WRONG_TYPE, fixed, wrong_arity};
use super::expiry::{Unit, apply_deadline};
use super::floats::LongDouble;
use super::list::{Command, FAST_WRITE, Names, READ, WRITE, command};
use super::{Args, CommandError, CommandResult, Context};
use crate::clock::Time;
use crate::limits;
use crate::resp::Reply;
use crate::table::{Class, Entry, Kind};

pub(super) const COMMANDS: &[Command] = &[
    command("set", -3, FAST_WRITE, set).names(Names::Set).help(
        "key value [NX | XX | IFEQ value | IFNE value] [GET] \
         [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | KEEPTTL]",
        "Sets a string. With NX and a TTL, takes a lock.",
    ),
    command("setnx", 3, WRITE, setnx).help("key value", "Sets a string if the key is absent."),
    command("setex", 4, WRITE, |ctx, args| {
        set_expiring(ctx, args, Unit::Seconds, "setex")
    })
    .help("key seconds value", "Sets a string with a TTL."),
    command("psetex", 4, WRITE, |ctx, args| {
        set_expiring(ctx, args, Unit::Millis, "psetex")
    })
    .help(
        "key milliseconds value",
        "Sets a string with a TTL in milliseconds.",
    ),
    command("getset", 3, WRITE, |ctx, args| {
        set(ctx, &[args[0], args[1], b"get"])
    })
    .help("key value", "Sets a string and returns the old one."),
    command("mset", -3, WRITE, mset)
        .keys(1, -1, 2)
        .help("<key value>...", "Sets several strings."),
    command("msetnx", -3, WRITE, msetnx).keys(1, -1, 2).help(
        "<key value>...",
        "Sets several strings if every key is absent.",
    ),
    command("get", 2, READ, get).help("key", "Returns a string."),
    command("mget", -2, READ, mget)
        .keys(1, -1, 1)
        .help("key...", "Returns several strings."),
    command("getdel", 2, WRITE, getdel).help("key", "Returns a string and deletes it."),
    command("getex", -2, WRITE, getex).help(
        "key [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | PERSIST]",
        "Returns a string and changes its TTL.",
    ),
    command("getrange", 4, READ, getrange).help("key start end", "Returns part of a string."),
    command("strlen", 2, READ, strlen).help("key", "Returns the length of a string."),
    command("incr", 2, WRITE, |ctx, args| add(ctx, args[0], 1)).help("key", "Adds one."),
    command("decr", 2, WRITE, |ctx, args| add(ctx, args[0], -1)).help("key", "Subtracts one."),
    command("incrby", 3, WRITE, |ctx, args| {
        add(ctx, args[0], integer(args[1])?)
    })
    .help("key increment", "Adds to an integer."),
    command("decrby", 3, WRITE, decrby).help("key decrement", "Subtracts from an integer."),
    command("incrbyfloat", 3, WRITE, incrbyfloat)
        .help("key increment", "Adds to a decimal number."),
];

#[derive(Clone, Copy)]
enum Condition<'a> {
    Absent,
    Present,
    Equal(&'a [u8]),
    Different(&'a [u8]),
}

#[derive(Clone, Copy)]
enum Ttl<'a> {
    /// KEEPTTL for SET, PERSIST for GETEX.
    Bare,
    Given(Unit, &'a [u8]),
}

/// As on Redis, an option may repeat, but not stand beside another of its group.
fn choose<T>(
    chosen: &mut Option<T>,
    new: T,
    same: impl Fn(&T, &T) -> bool,
) -> Result<(), CommandError> {
    if chosen.as_ref().is_some_and(|old| !same(old, &new)) {
        return Err(SYNTAX);
    }
    *chosen = Some(new);
    Ok(())
}

fn choose_ttl<'a>(
    chosen: &mut Option<Ttl<'a>>,
    keyword: &[u8],
    bare: &[u8],
    options: &mut Options<'a>,
) -> Result<(), CommandError> {
    let ttl = match Unit::named(keyword) {
        Some(unit) => Ttl::Given(unit, options.value()?),
        None if keyword == bare => Ttl::Bare,
        None => return Err(SYNTAX),
    };
    choose(chosen, ttl, |old, new| match (old, new) {
        (Ttl::Given(old, _), Ttl::Given(new, _)) => old == new,
        (old, new) => matches!((old, new), (Ttl::Bare, Ttl::Bare)),
    })
}

fn set(ctx: &mut Context, args: Args) -> CommandResult {
    let (key, value) = (args[0], args[1]);
    let (mut condition, mut ttl, mut returns_old) = (None, None, false);
    let mut options = Options(&args[2..]);
    while let Some(keyword) = options.keyword() {
        let new = match &*keyword {
            b"nx" => Condition::Absent,
            b"xx" => Condition::Present,
            b"ifeq" => Condition::Equal(options.value()?),
            b"ifne" => Condition::Different(options.value()?),
            b"get" => {
                returns_old = true;
                continue;
            }
            other => {
                choose_ttl(&mut ttl, other, b"keepttl", &mut options)?;
                continue;
            }
        };
        choose(&mut condition, new, |a, b| {
            std::mem::discriminant(a) == std::mem::discriminant(b)
        })?;
    }
    let deadline = match ttl {
        Some(Ttl::Given(unit, amount)) => unit.positive_deadline(ctx, amount, "set")?,
        _ => Some(Time::NEVER),
    };

    let entry = ctx.keys.get(key);
    let old = entry.and_then(Entry::string);
    let compares = matches!(
        condition,
        Some(Condition::Equal(_) | Condition::Different(_))
    );
    if entry.is_some() && old.is_none() && (returns_old || compares) {
        return Err(WRONG_TYPE);
    }
    let allowed = match condition {
        None => true,
        Some(Condition::Absent) => entry.is_none(),
        Some(Condition::Present) => entry.is_some(),
        Some(Condition::Equal(expected)) => old == Some(expected),
        Some(Condition::Different(unwanted)) => old != Some(unwanted),
    };
    let reply = match (returns_old, allowed) {
        (true, _) => Reply::bulk_or_null(old),
        (false, true) => Reply::OK,
        (false, false) => Reply::Null,
    };
    if !allowed {
        if matches!(condition, Some(Condition::Absent)) {
            ctx.keys.count_refusal(key);
        }
        return Ok(reply);
    }
    let growth = growth(entry, key, value)?;
    let kept = entry
        .filter(|_| matches!(ttl, Some(Ttl::Bare)))
        .map(Entry::deadline);
    let is_renewal = old == Some(value);
    match kept.or(deadline) {
        Some(deadline) => {
            if kept.is_none() {
                admit_hold(ctx, key, is_renewal, deadline)?;
            }
            ctx.make_room(growth)?;
            store(
                ctx,
                key,
                value,
                deadline,
                matches!(ttl, Some(Ttl::Given(..))),
            );
        }
        None => drop(ctx.keys.delete(key)),
    }
    Ok(reply)
}

/// The memory that putting `value` in the entry's place adds, or WRONGTYPE if it may not.
fn growth(entry: Option<&Entry>, key: &[u8], value: &[u8]) -> Result<usize, CommandError> {
    if entry.is_some_and(|entry| entry.kind() == Kind::Leases) {
        return Err(WRONG_TYPE);
    }
    Ok(match entry.and_then(Entry::string) {
        Some(old) => value.len().saturating_sub(old.len()),
        None => Entry::footprint_of(key, value.len()),
    })
}

/// Setting the same value again renews a lock, and any other value is a new grant.
fn admit_hold(
    ctx: &mut Context,
    key: &[u8],
    is_renewal: bool,
    deadline: Time,
) -> CommandResult<()> {
    Ok(match is_renewal {
        true => ctx.keys.admit_deadline(key, deadline),
        false => ctx.keys.admit_key(key, deadline),
    }?)
}

/// Checks a write that has no condition, and returns its [`growth`].
fn admit_string(
    ctx: &mut Context,
    key: &[u8],
    value: &[u8],
    deadline: Time,
) -> CommandResult<usize> {
    let entry = ctx.keys.get(key);
    let (growth, old) = (growth(entry, key, value)?, entry.and_then(Entry::string));
    let is_renewal = old == Some(value);
    admit_hold(ctx, key, is_renewal, deadline)?;
    Ok(growth)
}

fn store(ctx: &mut Context, key: &[u8], value: &[u8], deadline: Time, ttl_given: bool) {
    ctx.keys.put(key, value, deadline);
    ctx.keys.announce(key, Class::STRING, "set");
    if ttl_given {
        ctx.keys.announce(key, Class::GENERIC, "expire");
    }
}

fn setnx(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::count(
        set(ctx, &[args[0], args[1], b"nx"])? == Reply::OK,
    ))
}

fn set_expiring(ctx: &mut Context, args: Args, unit: Unit, name: &str) -> CommandResult {
    let deadline = unit.positive_deadline(ctx, args[1], name)?;
    let (key, value) = (args[0], args[2]);
    let deadline = deadline.expect("a positive TTL is ahead");
    let growth = admit_string(ctx, key, value, deadline)?;
    ctx.make_room(growth)?;
    store(ctx, key, value, deadline, true);
    Ok(Reply::OK)
}

fn mset(ctx: &mut Context, args: Args) -> CommandResult {
    let (pairs, []) = args.as_chunks() else {
        return Err(wrong_arity("mset"));
    };
    let mut bytes = 0;
    for [key, value] in pairs {
        bytes += admit_string(ctx, key, value, Time::NEVER)?;
    }
    ctx.make_room(bytes)?;
    for [key, value] in pairs {
        store(ctx, key, value, Time::NEVER, false);
    }
    Ok(Reply::OK)
}

fn msetnx(ctx: &mut Context, args: Args) -> CommandResult {
    if !args.len().is_multiple_of(2) {
        return Err(wrong_arity("msetnx"));
    }
    if let Some(taken) = args
        .iter()
        .step_by(2)
        .find(|key| ctx.keys.get(key).is_some())
    {
        ctx.keys.count_refusal(taken);
        return Ok(Reply::Integer(0));
    }
    mset(ctx, args).map(|_| Reply::Integer(1))
}

fn get(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::bulk_or_null(ctx.string(args[0])?))
}

fn mget(ctx: &mut Context, keys: Args) -> CommandResult {
    let mut room = limits::UNSENT_BYTES;
    let values = keys.iter().map(|key| {
        let value = ctx.redis_key(key)?.and_then(Entry::string);
        room = room
            .checked_sub(value.map_or(0, <[u8]>::len))
            .ok_or(HUGE_REPLY)?;
        Ok(Reply::bulk_or_null(value))
    });
    values.collect::<Result<_, _>>().map(Reply::Array)
}

fn getdel(ctx: &mut Context, args: Args) -> CommandResult {
    let value = get(ctx, args)?;
    ctx.keys.delete(args[0]);
    Ok(value)
}

fn getex(ctx: &mut Context, args: Args) -> CommandResult {
    let (mut ttl, mut options) = (None, Options(&args[1..]));
    while let Some(keyword) = options.keyword() {
        choose_ttl(&mut ttl, &keyword, b"persist", &mut options)?;
    }
    let value = get(ctx, args)?;
    match ttl {
        _ if value == Reply::Null => {}
        None => {}
        Some(Ttl::Bare) => drop(super::expiry::persist(ctx, args)?),
        Some(Ttl::Given(unit, amount)) => {
            let deadline = unit.positive_deadline(ctx, amount, "getex")?;
            apply_deadline(ctx, args[0], deadline)?;
        }
    }
    Ok(value)
}

fn getrange(ctx: &mut Context, args: Args) -> CommandResult {
    let (start, end) = (integer(args[1])?, integer(args[2])?);
    let value = ctx.string(args[0])?.unwrap_or_default();
    if start < 0 && end < start {
        return Ok(Reply::bulk(""));
    }
    // Unlike LRANGE, Redis moves an end that lies before the string to its first byte.
    let end = end.max(-(value.len() as i64));
    Ok(Reply::bulk(
        &value[super::arguments::positions(start, end, value.len())],
    ))
}

fn strlen(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(Reply::count(ctx.string(args[0])?.map_or(0, <[u8]>::len)))
}

fn decrby(ctx: &mut Context, args: Args) -> CommandResult {
    let amount = integer(args[1])?.checked_neg();
    add(
        ctx,
        args[0],
        amount.ok_or(fixed("ERR decrement would overflow"))?,
    )
}

fn add(ctx: &mut Context, key: &[u8], amount: i64) -> CommandResult {
    let old = ctx.string(key)?.map(integer).transpose()?;
    let new = old.unwrap_or(0).checked_add(amount).ok_or(OVERFLOW)?;
    ctx.keys.admit_if_absent(key)?;
    ctx.make_room(old.map_or(Entry::footprint_of(key, 0), |_| 0))?;
    let deadline = ctx.keys.peek(key).map_or(Time::NEVER, Entry::deadline);
    ctx.keys
        .put(key, itoa::Buffer::new().format(new).as_bytes(), deadline);
    ctx.keys.announce(key, Class::STRING, "incrby");
    Ok(Reply::Integer(new))
}

fn incrbyfloat(ctx: &mut Context, args: Args) -> CommandResult {
    let key = args[0];
    let old = ctx
        .string(key)?
        .map_or(Some(LongDouble::ZERO), LongDouble::parse);
    let (old, amount) = old.zip(LongDouble::parse(args[1])).ok_or(NOT_FLOAT)?;
    let new = old.plus(amount)?;
    ctx.keys.admit_if_absent(key)?;
    let entry = ctx.keys.peek(key);
    let deadline = entry.map_or(Time::NEVER, Entry::deadline);
    ctx.make_room(growth(entry, key, new.as_bytes())?)?;
    ctx.keys.put(key, new.as_bytes(), deadline);
    ctx.keys.announce(key, Class::STRING, "incrbyfloat");
    Ok(Reply::bulk(new))
}
