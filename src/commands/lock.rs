//! The native commands that take, keep and end leases.

use std::rc::Rc;

use smallvec::{SmallVec, smallvec};

use super::arguments::{Options, integer};
use super::error::{SYNTAX, err, fixed};
use super::expiry::Unit;
use super::list::{Command, READ, WRITE, blocking_command, command};
use super::{Args, CommandError, CommandResult, Context, Outcome, Wait};
use crate::limits;
use crate::resp::Reply;
use crate::table::{Acquired, Claim, Holding, LeaseError, Request, Token};

pub(super) const COMMANDS: &[Command] = &[
    blocking_command("lock.acquire", -4, WRITE, acquire).help(
        "name owner ttl [WAIT milliseconds] [SHARED] [RANGE start end] [LIMIT limit] \
         [UNITS units] [ALSO name]...",
        "Takes a lease, waiting its turn. Returns the fencing token, or null.",
    ),
    command("lock.renew", -4, WRITE, renew).help(
        "name owner ttl [TOKEN token] [UNITS units] [ALSO name]...",
        "Extends a lease. Returns its token, or null if it is no longer held.",
    ),
    command("lock.release", -3, WRITE, release).help(
        "name owner [TOKEN token] [ALSO name]...",
        "Ends an owner's leases, and returns how many.",
    ),
    command("lock.check", -3, READ, check).help(
        "name owner [TOKEN token]",
        "Returns the token and the milliseconds left, or null.",
    ),
    command("lock.stock", -2, WRITE, stock).help(
        "name [SET units | ADD units]",
        "Returns a stock and how much of it is available.",
    ),
    command("lock.commit", -3, WRITE, commit).help(
        "name owner [TOKEN token]",
        "Takes a lease's units off the stock and ends it.",
    ),
    command("lock.break", -3, WRITE, break_lease).help(
        "name token [REASON text]",
        "Ends the lease with that token, whoever holds it.",
    ),
];

type Names<'a> = SmallVec<[&'a [u8]; 1]>;

fn token_or_null(token: Option<Token>) -> Reply {
    token.map_or(Reply::Null, |token| Reply::count(token.0))
}

fn bounded<'a>(text: &'a [u8], what: &str) -> Result<&'a [u8], CommandError> {
    if text.len() > limits::LOCK_TEXT_BYTES {
        return Err(err(format_args!(
            "{what} may have at most {} bytes",
            limits::LOCK_TEXT_BYTES
        )));
    }
    Ok(text)
}

fn owner(word: &[u8]) -> Result<&[u8], CommandError> {
    if word.is_empty() {
        Err(err("the owner must not be empty"))
    } else {
        Ok(word)
    }
}

fn ttl(ctx: &Context, word: &[u8], command: &str) -> Result<u64, CommandError> {
    Unit::Millis.positive_deadline(ctx, word, command)?;
    Ok(integer(word)? as u64)
}

fn read_token(word: &[u8]) -> Result<Token, CommandError> {
    let token = u64::try_from(integer(word)?).map(Token);
    token.map_err(|_| fixed("ERR a token is not negative"))
}

/// `owner [TOKEN token]`
fn holding(args: Args) -> Result<Holding, CommandError> {
    let owner = owner(args[0])?;
    let token = match &args[1..] {
        [] => None,
        [option, token] if option.eq_ignore_ascii_case(b"token") => Some(read_token(token)?),
        _ => return Err(SYNTAX),
    };
    Ok(Holding { owner, token })
}

fn positive(options: &mut Options, what: &str) -> Result<u64, CommandError> {
    let number = u64::try_from(options.integer()?)
        .ok()
        .filter(|number| *number > 0);
    number.ok_or_else(|| err(format_args!("{what} must be at least 1")))
}

/// A name given twice counts once.
fn also<'a>(names: &mut Names<'a>, name: &'a [u8]) -> Result<(), CommandError> {
    if !names.contains(&name) {
        names.push(name);
    }
    if names.len() > limits::LOCK_NAMES {
        return Err(err(format_args!(
            "a request may have at most {} names",
            limits::LOCK_NAMES
        )));
    }
    Ok(())
}

fn acquire(ctx: &mut Context, args: Args) -> CommandResult<Outcome> {
    let (owner, ttl) = (owner(args[1])?, ttl(ctx, args[2], "lock.acquire")?);
    let (mut names, mut options): (Names, _) = (smallvec![args[0]], Options(&args[3..]));
    let (mut wait, mut shared, mut range, mut limit, mut units) = (None, false, None, None, None);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"wait" if wait.is_none() => wait = Some(options.integer()?),
            b"shared" => shared = true,
            b"range" if range.is_none() => range = Some((options.integer()?, options.integer()?)),
            b"limit" if limit.is_none() => limit = Some(positive(&mut options, "LIMIT")?),
            b"units" if units.is_none() => units = Some(positive(&mut options, "UNITS")?),
            b"also" => also(&mut names, options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    let wait = u64::try_from(wait.unwrap_or(0)).map_err(|_| err("WAIT must not be negative"))?;
    let claim = match (limit, units) {
        (None, None) => Claim::Span { shared, range },
        _ => Claim::Counted {
            units: units.unwrap_or(1),
            limit,
        },
    };
    match claim {
        Claim::Span { range: Some(_), .. } if names.len() > 1 => {
            return Err(err("RANGE cannot be combined with ALSO"));
        }
        Claim::Span {
            range: Some((start, end)),
            ..
        } if start >= end => {
            return Err(err("the start of a RANGE must be below its end"));
        }
        Claim::Counted { .. } if shared || range.is_some() || names.len() > 1 => {
            return Err(err(
                "LIMIT and UNITS cannot be combined with SHARED, RANGE or ALSO",
            ));
        }
        Claim::Counted {
            units,
            limit: Some(limit),
        } if units > limit => {
            return Err(err("UNITS is above LIMIT, so it could never be granted"));
        }
        _ => {}
    }
    let names = names
        .into_iter()
        .map(|name| bounded(name, "a name").map(Rc::from));
    let request = Request {
        names: names.collect::<Result<_, _>>()?,
        owner: bounded(owner, "an owner")?.into(),
        claim,
        ttl,
    };
    let waiting_client = (wait > 0 && !ctx.nested).then_some(ctx.session.id);
    let has_room = ctx.has_room();
    Ok(match ctx.keys.acquire(request, waiting_client, has_room)? {
        Acquired::Granted(token) => Outcome::Reply(Reply::count(token.0)),
        Acquired::Refused => Outcome::Reply(Reply::Null),
        Acquired::Queued(waiter) => Outcome::block(Wait::Lease(waiter), ctx.keys.now.after(wait)),
    })
}

fn renew(ctx: &mut Context, args: Args) -> CommandResult {
    let (owner, ttl) = (owner(args[1])?, ttl(ctx, args[2], "lock.renew")?);
    let (mut names, mut options): (Names, _) = (smallvec![args[0]], Options(&args[3..]));
    let (mut units, mut token) = (None, None);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"units" if units.is_none() => units = Some(positive(&mut options, "UNITS")?),
            b"token" if token.is_none() => token = Some(read_token(options.value()?)?),
            b"also" => also(&mut names, options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    let holding = Holding { owner, token };
    Ok(token_or_null(match (units, &names[..]) {
        (None, _) => ctx.keys.renew(&names, holding, ttl),
        (Some(units), [name]) => ctx.keys.resize(name, holding, ttl, units)?,
        (Some(_), _) => return Err(err("UNITS cannot be combined with ALSO")),
    }))
}

fn release(ctx: &mut Context, args: Args) -> CommandResult {
    let owner = owner(args[1])?;
    let (mut names, mut options): (Names, _) = (smallvec![args[0]], Options(&args[2..]));
    let mut token = None;
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"token" if token.is_none() => token = Some(read_token(options.value()?)?),
            b"also" => also(&mut names, options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    let holding = Holding { owner, token };
    Ok(Reply::count(
        names
            .iter()
            .filter(|name| ctx.keys.release(name, holding))
            .count(),
    ))
}

fn check(ctx: &mut Context, args: Args) -> CommandResult {
    let Some((token, deadline)) = ctx.keys.check(args[0], holding(&args[1..])?) else {
        return Ok(Reply::Null);
    };
    let left = ctx
        .keys
        .left(deadline)
        .map_or(Reply::Integer(-1), Reply::count);
    Ok(Reply::Array(vec![Reply::count(token.0), left]))
}

fn stock(ctx: &mut Context, args: Args) -> CommandResult {
    let name = args[0];
    let current = ctx.keys.stock(name).map(|(stock, _)| stock as i64);
    let new = match &args[1..] {
        [] => None,
        [option, units] if option.eq_ignore_ascii_case(b"set") => Some(integer(units)?),
        [option, units] if option.eq_ignore_ascii_case(b"add") => {
            let sum = current.unwrap_or(0).checked_add(integer(units)?);
            Some(sum.ok_or(LeaseError::StockOverflow)?)
        }
        _ => return Err(SYNTAX),
    };
    if let Some(new) = new {
        ctx.make_room(current.is_none())?;
        ctx.keys.set_stock(bounded(name, "a name")?, new)?;
    }
    Ok(ctx
        .keys
        .stock(name)
        .map_or(Reply::Null, |(stock, available)| {
            Reply::Array(vec![Reply::count(stock), Reply::count(available)])
        }))
}

fn commit(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(token_or_null(
        ctx.keys.commit(args[0], holding(&args[1..])?)?,
    ))
}

fn break_lease(ctx: &mut Context, args: Args) -> CommandResult {
    let token = read_token(args[1])?;
    let reason = match &args[2..] {
        [] => None,
        [option, text] if option.eq_ignore_ascii_case(b"reason") => {
            Some(bounded(text, "a reason")?)
        }
        _ => return Err(SYNTAX),
    };
    Ok(Reply::count(ctx.keys.break_lease(args[0], token, reason)))
}
