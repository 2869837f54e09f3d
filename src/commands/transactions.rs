//! MULTI, EXEC and WATCH.

use super::error::fixed;
use super::list::{ALWAYS, Command, Flags, LOCAL_ADMIN, command};
use super::rights::Stage;
use super::session::Transaction;
use super::{Args, CommandError, CommandResult, Context, Topic, dispatch, scripting};
use crate::limits;
use crate::resp::{Reply, Words};
use crate::table::Block;

const CONTROL: Flags = LOCAL_ADMIN.union(Flags::NEVER_QUEUED);

/// Commands that change no key, and may cost far more than the bytes that ask for them.
const SURVEYS: &[&str] = &[
    "keys",
    "scan",
    "lock.list",
    "lock.info",
    "lock.history",
    "lock.blocked",
    "hscan",
    "sscan",
    "hkeys",
    "hvals",
    "hgetall",
    "lrange",
    "smembers",
    "zrange",
    "zrevrange",
    "zrangebyscore",
    "client|list",
    "pubsub|channels",
    "pubsub|shardchannels",
    "info",
    "command",
    "slowlog|get",
    "command|docs",
    "command|info",
    "command|list",
    "acl|list",
    "acl|users",
    "acl|getuser",
    "acl|log",
    "acl|load",
];

pub(super) const COMMANDS: &[Command] = &[
    command("multi", 1, CONTROL, multi).help("", "Starts a transaction."),
    command("exec", 1, CONTROL.difference(ALWAYS), exec).help(
        "",
        "Runs the queued commands at one instant, unless a watched key has changed.",
    ),
    command("discard", 1, CONTROL, discard).help("", "Drops a transaction."),
    command("watch", -2, CONTROL.difference(ALWAYS), watch)
        .keys(1, -1, 1)
        .help(
            "key...",
            "Makes the next EXEC fail if a key changes or expires first.",
        ),
    command("unwatch", 1, LOCAL_ADMIN, unwatch).help("", "Forgets all watched keys."),
];

fn multi(ctx: &mut Context, _: Args) -> CommandResult {
    if ctx.session.transaction.is_some() {
        return Err(fixed("ERR MULTI calls can not be nested"));
    }
    ctx.session.transaction = Some(Transaction::default());
    Ok(Reply::OK)
}

pub(super) fn enqueue(ctx: &mut Context, command: &'static Command, words: Args) -> CommandResult {
    let transaction = ctx.session.transaction.as_mut().expect("MULTI came first");
    let excess = if transaction.bytes + Transaction::weight(words) > limits::TRANSACTION_BYTES {
        "ERR a transaction may queue at most 64 MiB"
    } else if transaction.words + words.len() > limits::TRANSACTION_WORDS {
        "ERR a transaction may queue at most 500,000 words"
    } else {
        transaction.push(command, words);
        return Ok(Reply::status("QUEUED"));
    };
    transaction.bytes = limits::TRANSACTION_BYTES;
    Err(refuse(ctx, words, fixed(excess)))
}

/// A request was not admitted, which dooms any open transaction. Returns the error to give.
pub(super) fn refuse(ctx: &mut Context, words: Args, error: CommandError) -> CommandError {
    if words[0].eq_ignore_ascii_case(b"exec") {
        abandon(ctx);
        let reason = error.0.strip_prefix("ERR ").unwrap_or(&error.0);
        return CommandError(
            format!("EXECABORT Transaction discarded because of: {reason}").into(),
        );
    }
    if let Some(transaction) = &mut ctx.session.transaction {
        (transaction.failed, transaction.queued) = (true, Vec::new());
    }
    error
}

fn exec(ctx: &mut Context, _: Args) -> CommandResult {
    let transaction = ctx.session.transaction.take();
    let transaction = transaction.ok_or(fixed("ERR EXEC without MULTI"))?;
    let broken = end_watches(ctx);
    if transaction.failed {
        return Err(fixed(
            "EXECABORT Transaction discarded because of previous errors.",
        ));
    }
    if broken {
        return Ok(Reply::NullArray);
    }
    // Its client has not reconnected, so it cannot know that this leader lacks a script which it
    // sent to the last one. The transaction would run by halves.
    if ctx.session.is_inherited && scripting::lacks_a_script(ctx, &transaction.queued) {
        ctx.session.closing = true;
        return Ok(Reply::Several(Vec::new()));
    }
    let outer = ctx.keys.begin_probation(Block::Transaction);
    let replies = run_queued(ctx, &transaction);
    ctx.keys.end_probation(outer)?;
    replies
}

fn run_queued(ctx: &mut Context, transaction: &Transaction) -> CommandResult {
    ctx.nested = true;
    let (mut replies, mut weight) = (Vec::new(), 0);
    let clock = &ctx.shared.clock;
    let deadline = clock.monotonic() + ctx.shared.settings.script_timeout;
    for (command, words) in &transaction.queued {
        // Its reply is lost already, so only what it changes still matters.
        if weight > limits::UNSENT_BYTES && command.flags.contains(Flags::READONLY) {
            continue;
        }
        if weight > limits::DISCARDED_REPLY_BYTES {
            return Err(fixed(
                "ERR the transaction was cut short, after 256 MiB of replies",
            ));
        }
        let words: Words = words.iter().map(|word| &**word).collect();
        let reply = if SURVEYS.contains(&command.name) && clock.monotonic() > deadline {
            Reply::error("ERR this read was skipped: the transaction ran past --script-timeout")
        } else {
            dispatch::run_nested(ctx, command, &words, Stage::Exec)
        };
        weight += reply.weight();
        if weight <= limits::UNSENT_BYTES {
            replies.push(reply);
        }
    }
    if weight > limits::UNSENT_BYTES {
        return Err(fixed(
            "ERR the transaction ran, but its reply would be larger than 64 MiB",
        ));
    }
    Ok(Reply::Array(replies))
}

fn discard(ctx: &mut Context, _: Args) -> CommandResult {
    if ctx.session.transaction.is_none() {
        return Err(fixed("ERR DISCARD without MULTI"));
    }
    abandon(ctx);
    Ok(Reply::OK)
}

pub(super) fn abandon(ctx: &mut Context) {
    ctx.session.transaction = None;
    end_watches(ctx);
}

fn watch(ctx: &mut Context, keys: Args) -> CommandResult {
    if ctx.session.transaction.is_some() {
        return Err(fixed("ERR WATCH inside MULTI is not allowed"));
    }
    if watches(ctx).count() + keys.len() > limits::WATCHES {
        return Err(fixed("ERR a client may watch at most 4,096 keys"));
    }
    for key in keys {
        // A key that has already ended must not count as changing later.
        ctx.keys.get(key);
        ctx.host.observe(ctx.keys.table);
        ctx.join(Topic::Watch(ctx.keys.db, Box::from(*key)))?;
    }
    Ok(Reply::OK)
}

fn unwatch(ctx: &mut Context, _: Args) -> CommandResult {
    end_watches(ctx);
    Ok(Reply::OK)
}

fn watches<'a>(ctx: &'a Context) -> impl Iterator<Item = &'a Topic> {
    ctx.session.topics.range(Topic::Watch(0, Box::default())..)
}

/// Returns whether a watched key has changed, or has ended without the timer noticing yet.
fn end_watches(ctx: &mut Context) -> bool {
    for watch in &Vec::from_iter(watches(ctx).cloned()) {
        if let Topic::Watch(db, key) = watch {
            ctx.keys
                .table
                .view(*db, ctx.keys.now, ctx.keys.origin)
                .get(key);
            ctx.host.observe(ctx.keys.table);
        }
        ctx.leave(watch);
    }
    ctx.host.take_broken_watch(ctx.session.id)
}
