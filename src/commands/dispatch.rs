//! From a request's words to its handler, whether a client, a transaction or a script sent it.

use std::fmt::Write;

use super::error::{at_most, err, fixed, wrong_arity};
use super::list::{self, Command, Flags, Handler, Names};
use super::monitoring::run_counted;
use super::rights::{self, Stage};
use super::{Args, CommandError, CommandResult, Context, Mode, Outcome, Wait, transactions};
use crate::limits;
use crate::resp::{Reply, quotable};
use crate::status::ServingState;

/// Runs one request from a client.
pub(crate) fn execute(ctx: &mut Context, words: Args) -> CommandResult<Outcome> {
    ctx.session.last_active = ctx.keys.now.time();
    ctx.keys.table.begin_request();
    let command = admit(ctx, words).map_err(|error| reject(ctx, words, error))?;
    ctx.session.last_command = Some(command);
    if ctx.session.transaction.is_some() && !command.flags.contains(Flags::NEVER_QUEUED) {
        return transactions::enqueue(ctx, command, words).map(Outcome::Reply);
    }
    let outcome = run_counted(ctx, command, words, Stage::Arrival);
    if let Some(tracking) = &mut ctx.session.tracking
        && ctx.session.transaction.is_none()
        && command.name != "client|caching"
    {
        tracking.reversed = false;
    }
    if outcome.is_err() && !ctx.delay.is_zero() {
        let until = ctx.keys.now.after(ctx.delay.as_millis() as u64);
        return Ok(Outcome::block(Wait::WrongPassword, until));
    }
    outcome
}

#[cold]
fn reject(ctx: &mut Context, words: Args, error: CommandError) -> CommandError {
    let error = transactions::refuse(ctx, words, error);
    let command = resolve(words, ctx.shared.settings.mode).ok();
    let stats = &ctx.shared.monitoring.stats;
    stats.count_rejection(command, &error.0, Stage::Arrival);
    error
}

fn admit(ctx: &mut Context, words: Args) -> Result<&'static Command, CommandError> {
    let command = resolve(words, ctx.shared.settings.mode)?;
    if !command.accepts(words.len()) {
        return Err(wrong_arity(command.name));
    }
    if !ctx.session.authenticated && !command.flags.contains(Flags::NO_AUTH) {
        return Err(fixed("NOAUTH Authentication required."));
    }
    rights::check(ctx, command, words, Stage::Arrival)?;
    if ctx.session.is_only_subscribing() && !command.flags.contains(Flags::WHILE_SUBSCRIBED) {
        return Err(err(format_args!(
            "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
             are allowed in this context",
            command.name
        )));
    }
    let serving = ctx.host.serving();
    let exemption = if serving.is_in_charge() {
        Flags::LOADING
    } else {
        Flags::LOCAL
    };
    if serving != ServingState::Serving
        && !command.flags.contains(exemption)
        && let Some(refusal) = serving.refusal(ctx.keys.now.time())
    {
        return Err(CommandError(refusal.into()));
    }
    Ok(command)
}

pub(super) fn resolve(words: Args, mode: Mode) -> Result<&'static Command, CommandError> {
    let named = list::find(words[0], mode).ok_or_else(|| unknown_command(words))?;
    match words.get(1) {
        Some(word) if !named.subcommands.is_empty() => named.subcommand(word).ok_or_else(|| {
            let (word, container) = (quotable(word), quotable(words[0]).to_uppercase());
            err(format_args!(
                "unknown subcommand '{word}'. Try {container} HELP."
            ))
        }),
        _ => named
            .command
            .ok_or_else(|| wrong_arity(&quotable(words[0]).to_lowercase())),
    }
}

/// A request as the log may show it: its command and its first key, and no other argument.
pub(crate) fn summarize(words: Args, mode: Mode) -> String {
    const SHOWN_BYTES: usize = 128;
    let command = resolve(words, mode).ok();
    let Some(command) = command.filter(|command| command.accepts(words.len())) else {
        return "a request that was refused".into();
    };
    match command.keys_in(words).next() {
        Some(key) => {
            let shown = key[..key.len().min(SHOWN_BYTES)].escape_ascii();
            format!("{} \"{shown}\"", command.name)
        }
        None => command.name.into(),
    }
}

fn unknown_command(words: Args) -> CommandError {
    const QUOTED_BYTES: usize = 128;
    let mut arguments = String::new();
    for word in &words[1..] {
        let Some(room @ 1..) = QUOTED_BYTES.checked_sub(arguments.len()) else {
            break;
        };
        let _ = write!(arguments, "'{}' ", quotable(&word[..word.len().min(room)]));
    }
    let name = quotable(words[0]);
    if arguments.is_empty() {
        return err(format_args!("unknown command '{name}'"));
    }
    err(format_args!(
        "unknown command '{name}', with args beginning with: {arguments}"
    ))
}

/// Runs a command that has been admitted.
pub(super) fn run(ctx: &mut Context, command: &Command, words: Args) -> CommandResult<Outcome> {
    let args = &words[command.name_words..];
    if args.len() > limits::FEW_ITEMS && command.flags.intersects(Flags::WRITE | Flags::READONLY) {
        at_most(limits::ITEMS, args)?;
        ctx.shared.scripts.note_work(args.len());
    }
    if command.flags.contains(Flags::WRITE) {
        ctx.keys.table.begin_write();
        if ctx.wrote && ctx.keys.table.batch().is_full() {
            return Err(fixed(
                "ERR a script or a transaction may write at most 64 MiB",
            ));
        }
    }
    let outcome = match command.run {
        Handler::Immediate(run) => run(ctx, args).map(Outcome::Reply),
        Handler::Blocking(run) => run(ctx, args),
    };
    ctx.wrote |= command.flags.contains(Flags::WRITE) && outcome.is_ok();
    ctx.host.observe(ctx.keys.table);
    if let Some(tracking) = ctx.session.tracking
        && command.flags.contains(Flags::READONLY)
        && tracking.opt_in == tracking.reversed
    {
        command
            .keys_in(words)
            .for_each(|key| ctx.host.track(ctx.session.id, key));
        ctx.host.observe(ctx.keys.table);
    }
    outcome
}

/// Runs a command of a script or a transaction.
pub(super) fn run_nested(ctx: &mut Context, command: &Command, words: Args, stage: Stage) -> Reply {
    if let Err(error) = rights::check(ctx, command, words, stage) {
        let stats = &ctx.shared.monitoring.stats;
        stats.count_rejection(Some(command), &error.0, stage);
        return error.into_reply();
    }
    match run_counted(ctx, command, words, stage) {
        Ok(Outcome::Reply(reply)) => reply,
        Ok(Outcome::Block(_)) => unreachable!("a handler blocks only where it may"),
        Err(error) => error.into_reply(),
    }
}

/// `redis.call`.
pub(super) fn call_from_script(ctx: &mut Context, words: Args, read_only: bool) -> Reply {
    let Ok(command) = resolve(words, ctx.shared.settings.mode) else {
        return Reply::error("ERR Unknown Redis command called from script");
    };
    if !command.accepts(words.len()) {
        return Reply::error("ERR Wrong number of args calling Redis command from script");
    }
    if command.flags.contains(Flags::NOSCRIPT) {
        return Reply::error("ERR This Redis command is not allowed from script");
    }
    if read_only && (command.flags.contains(Flags::WRITE) || command.names == Names::Publish) {
        return Reply::error("ERR Write commands are not allowed from read-only scripts.");
    }
    run_nested(ctx, command, words, Stage::Script)
}
