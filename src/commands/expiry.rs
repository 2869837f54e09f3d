//! TTLs. A Unix time becomes a duration on arrival, so a later clock step moves no deadline.

use super::arguments::{Keyword, integer};
use super::error::{err, fixed};
use super::list::{Command, READ, WRITE, command};
use super::{Args, CommandError, CommandResult, Context};
use crate::clock::{Now, Time};
use crate::resp::{Reply, quotable};
use crate::table::{Class, Entry};

pub(super) const COMMANDS: &[Command] = &[
    command("expire", -3, WRITE, |ctx, args| {
        expire(ctx, args, Unit::Seconds, "expire")
    })
    .help("key seconds [NX | XX | GT | LT]", "Sets a TTL."),
    command("pexpire", -3, WRITE, |ctx, args| {
        expire(ctx, args, Unit::Millis, "pexpire")
    })
    .help(
        "key milliseconds [NX | XX | GT | LT]",
        "Sets a TTL in milliseconds.",
    ),
    command("expireat", -3, WRITE, |ctx, args| {
        expire(ctx, args, Unit::UnixSeconds, "expireat")
    })
    .help(
        "key unix-seconds [NX | XX | GT | LT]",
        "Sets a TTL that runs to a Unix time.",
    ),
    command("pexpireat", -3, WRITE, |ctx, args| {
        expire(ctx, args, Unit::UnixMillis, "pexpireat")
    })
    .help(
        "key unix-milliseconds [NX | XX | GT | LT]",
        "As EXPIREAT, in milliseconds.",
    ),
    command("persist", 2, WRITE, persist).help("key", "Removes a TTL."),
    command("ttl", 2, READ, |ctx, args| {
        time_left(ctx, args, Unit::Seconds)
    })
    .help(
        "key",
        "Returns the seconds left: -1 with no TTL, -2 with no key.",
    ),
    command("pttl", 2, READ, |ctx, args| {
        time_left(ctx, args, Unit::Millis)
    })
    .help("key", "As TTL, in milliseconds."),
    command("expiretime", 2, READ, |ctx, args| {
        time_left(ctx, args, Unit::UnixSeconds)
    })
    .help("key", "Returns the Unix time at which a key ends."),
    command("pexpiretime", 2, READ, |ctx, args| {
        time_left(ctx, args, Unit::UnixMillis)
    })
    .help("key", "As EXPIRETIME, in milliseconds."),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

pub(super) fn invalid_time(command: &str) -> CommandError {
    err(format_args!("invalid expire time in '{command}' command"))
}

impl Unit {
    /// The unit of an option such as `px`.
    pub(super) fn named(option: &[u8]) -> Option<Self> {
        match option {
            b"ex" => Some(Self::Seconds),
            b"px" => Some(Self::Millis),
            b"exat" => Some(Self::UnixSeconds),
            b"pxat" => Some(Self::UnixMillis),
            _ => None,
        }
    }

    /// The milliseconds to a deadline, from now or from the Unix epoch.
    pub(super) fn millis_to(self, deadline: Time, now: Now) -> u64 {
        match self {
            Self::Seconds | Self::Millis => now.left(deadline),
            Self::UnixSeconds | Self::UnixMillis => now.unix_of(deadline) as u64,
        }
    }

    pub(super) fn millis(self) -> i64 {
        match self {
            Self::Seconds | Self::UnixSeconds => 1000,
            Self::Millis | Self::UnixMillis => 1,
        }
    }

    /// `None` is a time that has already come.
    pub(super) fn deadline(
        self,
        ctx: &Context,
        amount: i64,
        command: &str,
    ) -> Result<Option<Time>, CommandError> {
        let now = ctx.keys.now;
        let millis = amount
            .checked_mul(self.millis())
            .ok_or_else(|| invalid_time(command))?;
        if let Self::UnixSeconds | Self::UnixMillis = self {
            return Ok(now.at_unix(millis));
        }
        millis
            .checked_add(now.unix_millis())
            .ok_or_else(|| invalid_time(command))?;
        Ok((millis > 0).then(|| now.after(millis as u64)))
    }

    pub(super) fn positive_deadline(
        self,
        ctx: &Context,
        amount: &[u8],
        command: &str,
    ) -> Result<Option<Time>, CommandError> {
        match integer(amount)? {
            amount @ 1.. => self.deadline(ctx, amount, command),
            _ => Err(invalid_time(command)),
        }
    }
}

fn expire(ctx: &mut Context, args: Args, unit: Unit, name: &str) -> CommandResult {
    let [mut nx, mut xx, mut gt, mut lt] = [false; 4];
    for option in &args[2..] {
        match &*Keyword::of(option) {
            b"nx" => nx = true,
            b"xx" => xx = true,
            b"gt" => gt = true,
            b"lt" => lt = true,
            _ => return Err(err(format_args!("Unsupported option {}", quotable(option)))),
        }
    }
    if nx && (xx || gt || lt) {
        return Err(fixed(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ));
    }
    if gt && lt {
        return Err(fixed(
            "ERR GT and LT options at the same time are not compatible",
        ));
    }
    let new = unit.deadline(ctx, integer(args[1])?, name)?;
    let allowed = ctx
        .redis_key(args[0])?
        .map(Entry::deadline)
        .is_some_and(|old| {
            let refused = (nx && old != Time::NEVER)
                || (xx && old == Time::NEVER)
                || (gt && new <= Some(old))
                || (lt && new >= Some(old));
            !refused
        });
    if allowed {
        apply_deadline(ctx, args[0], new)?;
    }
    Ok(Reply::count(allowed))
}

/// The key must exist. A deadline that has already come deletes it.
pub(super) fn apply_deadline(
    ctx: &mut Context,
    key: &[u8],
    deadline: Option<Time>,
) -> CommandResult<()> {
    match deadline {
        Some(deadline) => {
            ctx.keys.admit_deadline(key, deadline)?;
            ctx.keys.set_deadline(key, deadline);
            ctx.keys.announce(key, Class::GENERIC, "expire");
        }
        None => drop(ctx.keys.delete(key)),
    }
    Ok(())
}

pub(super) fn persist(ctx: &mut Context, args: Args) -> CommandResult {
    let had_ttl = ctx
        .redis_key(args[0])?
        .is_some_and(|entry| entry.deadline() != Time::NEVER);
    if had_ttl {
        ctx.keys.admit_deadline(args[0], Time::NEVER)?;
        ctx.keys.set_deadline(args[0], Time::NEVER);
        ctx.keys.announce(args[0], Class::GENERIC, "persist");
    }
    Ok(Reply::count(had_ttl))
}

fn time_left(ctx: &mut Context, args: Args, unit: Unit) -> CommandResult {
    let now = ctx.keys.now;
    ctx.keys.table.batch().show_time_left();
    ctx.admit_items(ctx.keys.most_ties_on(args[0]))?;
    let millis = match ctx.keys.deadline(args[0]) {
        None => return Ok(Reply::Integer(-2)),
        Some(Time::NEVER) => return Ok(Reply::Integer(-1)),
        Some(deadline) => unit.millis_to(deadline, now),
    };
    let per_unit = unit.millis() as u64;
    Ok(Reply::count((millis + per_unit / 2) / per_unit))
}
