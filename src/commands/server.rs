//! Commands about the whole server.

use std::ops::Range;

use super::arguments::integer;
use super::error::{SYNTAX, err, fixed};
use super::list::{ADMIN, ALWAYS, Command, Flags, Names, READ, WRITE, command};
use super::{Args, CommandResult, Context};
use crate::resp::{Reply, parse_integer};
use crate::table::{DATABASES, Db};
use crate::users::Event;

pub(super) const COMMANDS: &[Command] = &[
    command("time", 1, ALWAYS, time).help("", "Returns the wall clock."),
    command("dbsize", 1, READ, |ctx, _| {
        ctx.admit_items(ctx.keys.counting_work())?;
        Ok(Reply::count(ctx.keys.key_count()))
    })
    .no_keys()
    .help("", "Counts the keys in this database."),
    command("flushdb", -1, WRITE, |ctx, args| {
        flush(ctx, args, ctx.keys.db..ctx.keys.db + 1)
    })
    .no_keys()
    .names(Names::EveryKey)
    .help(
        "[ASYNC | SYNC]",
        "Deletes every key in this database, held locks included.",
    ),
    command("flushall", -1, WRITE, |ctx, args| {
        flush(ctx, args, 0..DATABASES as Db)
    })
    .no_keys()
    .names(Names::EveryKey)
    .help("[ASYNC | SYNC]", "Deletes every key, held locks included."),
    command("bgsave", -1, Flags::NOSCRIPT, bgsave).help(
        "[SCHEDULE]",
        "Starts a snapshot. The server also takes them by itself.",
    ),
    command("role", 1, ADMIN, role).help("", "Answers `master`."),
    command("wait", 3, Flags::empty(), wait).help(
        "numreplicas timeout",
        "Answers 0 at once: every reply is already committed.",
    ),
];

fn time(ctx: &mut Context, _: Args) -> CommandResult {
    let micros = ctx.keys.now.unix_micros();
    Ok(Reply::bulks(
        [micros / 1_000_000, micros % 1_000_000].map(|part| part.to_string()),
    ))
}

pub(super) fn is_flush_mode(args: Args) -> bool {
    match args {
        [mode] => mode.eq_ignore_ascii_case(b"sync") || mode.eq_ignore_ascii_case(b"async"),
        _ => args.is_empty(),
    }
}

fn flush(ctx: &mut Context, args: Args, databases: Range<Db>) -> CommandResult {
    if !is_flush_mode(args) {
        return Err(SYNTAX);
    }
    // The last listener may have left since the table was told who listens.
    ctx.host.observe(ctx.keys.table);
    let notices = databases.clone().map(|db| ctx.keys.table.flush_notices(db));
    ctx.admit_items(notices.sum()).map_err(|_| {
        fixed(
            "ERR while clients listen for lease notices, a flush may end at most 250,000 leases: \
             use SCAN and UNLINK",
        )
    })?;
    let what = match databases.len() {
        1 => format!("flushed db {}", databases.start),
        _ => "flushed every database".into(),
    };
    ctx.audit(Event::Flush, &what, [None, None]);
    ctx.host.flushing(&mut ctx.keys, databases.clone());
    databases.for_each(|db| ctx.keys.flush(db));
    Ok(Reply::OK)
}

fn bgsave(ctx: &mut Context, args: Args) -> CommandResult {
    if args.len() > 1
        || args
            .iter()
            .any(|word| !word.eq_ignore_ascii_case(b"schedule"))
    {
        return Err(SYNTAX);
    }
    if !ctx.host.request_snapshot() {
        return Err(err(
            "this server runs with --durability memory, so it takes no snapshots",
        ));
    }
    Ok(Reply::status("Background saving started"))
}

fn role(_: &mut Context, _: Args) -> CommandResult {
    Ok(Reply::Array(vec![
        Reply::bulk("master"),
        Reply::Integer(0),
        Reply::Array(Vec::new()),
    ]))
}

fn wait(_: &mut Context, args: Args) -> CommandResult {
    integer(args[0])?;
    match parse_integer(args[1]) {
        None => Err(err("timeout is not an integer or out of range")),
        Some(..0) => Err(err("timeout is negative")),
        Some(_) => Ok(Reply::Integer(0)),
    }
}
