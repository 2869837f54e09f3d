//! The native commands that take, keep and end leases. This file only turns words into requests
//! and results into replies.

mod fields;
mod observe;
mod requests;

use super::arguments::{Options, integer};
use super::error::{SYNTAX, err, wrong_arity};
use super::expiry::invalid_time;
use super::list::{self, Command, READ, WRITE, blocking_command, command};
use super::{Args, CommandError, CommandResult, Context, Outcome, Wait};
use crate::resp::Reply;
use crate::table::Token;
use crate::users::Event;
use fields::{Count, Field, Invalid, Names, Owner, Ttl};
pub(crate) use observe::observation;
use requests::{
    Acquire, Acquisition, Break, Check, Commit, LockError, Release, Renew, Stock, StockChange,
};

/// About the most that a lease or a waiter takes on one name, besides the name and the owner.
const NAME_BYTES: usize = 2048;

pub(super) const COMMANDS: &[Command] = &[
    blocking_command("lock.acquire", -4, WRITE, acquire)
        .names(list::Names::AndAlso { options: 3 })
        .help(
            "name owner ttl [WAIT milliseconds] [NODEADLOCK] [SHARED] [RANGE start end] \
         [LIMIT limit] [UNITS units] [SESSION name token] [MAXHOLD milliseconds] [ALSO name]...",
            "Takes a lease, waiting its turn. Returns the fencing token, or null.",
        ),
    command("lock.renew", -4, WRITE, renew)
        .names(list::Names::AndAlso { options: 3 })
        .help(
            "name owner ttl [TOKEN token] [UNITS units] [ALSO name]...",
            "Extends a lease. Returns its token, or null if it is no longer held.",
        ),
    command("lock.release", -3, WRITE, release)
        .names(list::Names::AndAlso { options: 2 })
        .help(
            "name owner [TOKEN token] [ALSO name]...",
            "Ends an owner's leases, and returns how many.",
        ),
    command("lock.check", -3, READ, check).help(
        "name owner [TOKEN token]",
        "Returns the token and the milliseconds left, or null.",
    ),
    blocking_command("lock.observe", -3, READ, observe::observe).help(
        "name token [WAIT milliseconds]",
        "Returns the exclusive holder's token and owner, once its token is not the one given.",
    ),
    command("lock.stock", -2, WRITE, stock)
        .names(list::Names::Stock)
        .help(
            "name [SET units | ADD units]",
            "Returns a stock and how much of it is available.",
        ),
    command("lock.commit", -3, WRITE, commit).help(
        "name owner [TOKEN token] [UNITS units]",
        "Takes a lease's units, or that many, off the stock and ends it.",
    ),
    command("lock.break", -3, WRITE, break_lease).help(
        "name token [REASON text]",
        "Ends the lease with that token, whoever holds it.",
    ),
];

impl From<Invalid> for CommandError {
    fn from(error: Invalid) -> Self {
        err(error)
    }
}

impl From<LockError> for CommandError {
    fn from(error: LockError) -> Self {
        match error {
            LockError::Invalid(error) => error.into(),
            LockError::Lease(error) => error.into(),
        }
    }
}

fn token_or_null(token: Option<Token>) -> Reply {
    token.map_or(Reply::Null, |token| Reply::count(token.0))
}

/// A bad one is refused in Redis's words.
fn ttl(ctx: &Context, word: &[u8], command: &str) -> CommandResult<Ttl> {
    Ttl::new(integer(word)?, ctx.keys.now).map_err(|_| invalid_time(command))
}

fn count(options: &mut Options, field: Field) -> CommandResult<Count> {
    Ok(Count::new(field, options.integer()?)?)
}

fn token(word: &[u8]) -> CommandResult<Token> {
    Ok(fields::token(integer(word)?)?)
}

fn acquire(ctx: &mut Context, args: Args) -> CommandResult<Outcome> {
    let (owner, ttl) = (Owner::new(args[1])?, ttl(ctx, args[2], "lock.acquire")?);
    let (mut request, mut options) = (Acquire::new(args[0], owner, ttl), Options(&args[3..]));
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"wait" if request.wait.is_none() => request.wait = Some(options.integer()?),
            b"shared" => request.shared = true,
            b"nodeadlock" => request.no_deadlock = true,
            b"range" if request.range.is_none() => {
                request.range = Some((options.integer()?, options.integer()?))
            }
            b"limit" if request.limit.is_none() => {
                request.limit = Some(count(&mut options, Field::Limit)?)
            }
            b"units" if request.units.is_none() => {
                request.units = Some(count(&mut options, Field::Units)?)
            }
            b"session" if request.session.is_none() => {
                request.session = Some((options.value()?, token(options.value()?)?))
            }
            b"maxhold" if request.max_hold.is_none() => {
                request.max_hold = Some(count(&mut options, Field::MaxHold)?)
            }
            b"also" => request.names.also(options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    if request.session.is_some() || request.wait.is_some() {
        let ties = request.names.iter().map(|name| ctx.keys.most_ties_on(name));
        ctx.admit_items(ties.sum())?;
    }
    let session_bytes = request.session.map_or(0, |(name, _)| name.len());
    let on_name = |name: &&[u8]| NAME_BYTES + name.len() + args[1].len() + session_bytes;
    let has_room = ctx.has_room(request.names.iter().map(on_name).sum());
    let client = (!ctx.nested).then_some(ctx.session.id);
    Ok(match request.run(&mut ctx.keys, client, has_room)? {
        Acquisition::Granted(token) => Outcome::Reply(Reply::count(token.0)),
        Acquisition::Refused => Outcome::Reply(Reply::Null),
        Acquisition::Queued { waiter, until } => Outcome::block(Wait::Lease(waiter), until),
    })
}

fn renew(ctx: &mut Context, args: Args) -> CommandResult {
    let mut request = Renew {
        names: Names::new(args[0]),
        owner: Owner::new(args[1])?,
        ttl: ttl(ctx, args[2], "lock.renew")?,
        token: None,
        units: None,
    };
    let mut options = Options(&args[3..]);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"token" if request.token.is_none() => request.token = Some(token(options.value()?)?),
            b"units" if request.units.is_none() => {
                request.units = Some(count(&mut options, Field::Units)?)
            }
            b"also" => request.names.also(options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    Ok(token_or_null(request.run(&mut ctx.keys)?))
}

fn release(ctx: &mut Context, args: Args) -> CommandResult {
    let mut request = Release {
        names: Names::new(args[0]),
        owner: Owner::new(args[1])?,
        token: None,
    };
    let mut options = Options(&args[2..]);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"token" if request.token.is_none() => request.token = Some(token(options.value()?)?),
            b"also" => request.names.also(options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    Ok(Reply::count(request.run(&mut ctx.keys)))
}

fn check(ctx: &mut Context, args: Args) -> CommandResult {
    let request = Check {
        name: args[0],
        owner: Owner::new(args[1])?,
        token: match &args[2..] {
            [] => None,
            [option, ..] if !option.eq_ignore_ascii_case(b"token") => {
                return Err(wrong_arity("lock.check"));
            }
            [_, word] => Some(token(word)?),
            _ => return Err(SYNTAX),
        },
    };
    Ok(request.run(&mut ctx.keys).map_or(Reply::Null, |held| {
        let left = held.left.map_or(Reply::Integer(-1), Reply::count);
        Reply::Array(vec![Reply::count(held.token.0), left])
    }))
}

fn stock(ctx: &mut Context, args: Args) -> CommandResult {
    let change = match &args[1..] {
        [] => None,
        [option, units] if option.eq_ignore_ascii_case(b"set") => {
            Some(StockChange::Set(integer(units)?))
        }
        [option, units] if option.eq_ignore_ascii_case(b"add") => {
            Some(StockChange::Add(integer(units)?))
        }
        _ => return Err(SYNTAX),
    };
    let (name, has_room) = (args[0], ctx.has_room(NAME_BYTES));
    let level = Stock { name, change }.run(&mut ctx.keys, has_room)?;
    Ok(level.map_or(Reply::Null, |level| {
        Reply::Array(vec![
            Reply::count(level.stock),
            Reply::count(level.available),
        ])
    }))
}

fn commit(ctx: &mut Context, args: Args) -> CommandResult {
    let mut request = Commit {
        name: args[0],
        owner: Owner::new(args[1])?,
        token: None,
        units: None,
    };
    let mut options = Options(&args[2..]);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"token" if request.token.is_none() => request.token = Some(token(options.value()?)?),
            b"units" if request.units.is_none() => {
                request.units = Some(count(&mut options, Field::Units)?)
            }
            b"token" | b"units" => return Err(SYNTAX),
            _ => return Err(wrong_arity("lock.commit")),
        }
    }
    Ok(token_or_null(request.run(&mut ctx.keys)?))
}

fn break_lease(ctx: &mut Context, args: Args) -> CommandResult {
    let request = Break {
        name: args[0],
        token: token(args[1])?,
        reason: match &args[2..] {
            [] => None,
            [option, text] if option.eq_ignore_ascii_case(b"reason") => Some(text),
            _ => return Err(SYNTAX),
        },
    };
    let has_broken = request.run(&mut ctx.keys)?;
    if has_broken {
        let what = format!("broke the lease {} in db {}", request.token.0, ctx.keys.db);
        ctx.audit(Event::Break, &what, [Some(request.name), request.reason]);
    }
    Ok(Reply::count(has_broken))
}
