//! EVAL and its kin.

use super::arguments::integer;
use super::error::{OUT_OF_MEMORY, fixed};
use super::list::{Command, Flags, LOCAL_ADMIN, Names, command};
use super::server::is_flush_mode;
use super::{Args, CommandError, CommandResult, Context, dispatch, introspection};
use crate::limits;
use crate::resp::Reply;
use crate::script::{Script, Sha, Shebang};
use crate::table::{Block, View};
use crate::users::Event;

const RUNS: Flags = Flags::NOSCRIPT;
const BY_BODY: &str = "script numkeys [key]... [arg]...";
const BY_SHA: &str = "sha1 numkeys [key]... [arg]...";
/// A library may have to load its script before it can release, so small ones may use the headroom.
const SMALL_SCRIPT_BYTES: usize = 16 * 1024;

pub(super) const COMMANDS: &[Command] = &[
    command("eval", -3, RUNS, |ctx, args| {
        eval(ctx, args, compile, false)
    })
    .names(Names::Script)
    .help(BY_BODY, "Runs a Lua script at one instant."),
    command("evalsha", -3, RUNS, |ctx, args| {
        eval(ctx, args, look_up, false)
    })
    .names(Names::Script)
    .help(BY_SHA, "Runs a script that the server has seen."),
    command("eval_ro", -3, RUNS, |ctx, args| {
        eval(ctx, args, compile, true)
    })
    .names(Names::Script)
    .help(BY_BODY, "As EVAL, for a script that may not write."),
    command("evalsha_ro", -3, RUNS, |ctx, args| {
        eval(ctx, args, look_up, true)
    })
    .names(Names::Script)
    .help(BY_SHA, "As EVALSHA, for a script that may not write."),
    command("script|load", 3, RUNS, load).help("script", "Stores a script and returns its SHA-1."),
    command("script|exists", -3, RUNS, exists)
        .help("sha1...", "Says whether EVALSHA knows each script."),
    command("script|flush", -2, RUNS, flush).help("[ASYNC | SYNC]", "Forgets every script."),
    command("script|help", 2, LOCAL_ADMIN, |_, _| {
        introspection::help("script")
    })
    .help("", "Lists the subcommands."),
];

type Finder = fn(&mut Context, &[u8]) -> Result<Script, CommandError>;

fn eval(ctx: &mut Context, args: Args, find: Finder, read_only: bool) -> CommandResult {
    let key_count = usize::try_from(integer(args[1])?);
    let key_count = key_count.map_err(|_| fixed("ERR Number of keys can't be negative"))?;
    let too_many = fixed("ERR Number of keys can't be greater than number of args");
    let (keys, values) = args[2..].split_at_checked(key_count).ok_or(too_many)?;
    let script = find(ctx, args[0])?;
    let Shebang {
        no_writes,
        allow_oom,
    } = script.shebang();
    let read_only = read_only || no_writes;
    ctx.allows_oom = allow_oom;

    // SELECT in a script lasts only as long as the script.
    let (db, nested) = (ctx.keys.db, std::mem::replace(&mut ctx.nested, true));
    let (scripts, mut budget) = (&ctx.shared.scripts, std::mem::take(&mut ctx.script_budget));
    let before = Progress::of(&ctx.keys);
    let outer = ctx.keys.begin_probation(Block::Script);
    let mut call = |words: &[&[u8]]| dispatch::call_from_script(ctx, words, read_only);
    let reply = scripts.run(&script, keys, values, &mut budget, &mut call);
    let verdict = ctx.keys.end_probation(outer);
    if !read_only && script.may_take_a_lock() && before == Progress::of(&ctx.keys) {
        count_refusal(ctx, keys);
    }
    (ctx.keys.db, ctx.session.db, ctx.nested, ctx.script_budget) = (db, db, nested, budget);
    ctx.allows_oom = false;
    // Its own error says why it stopped short of setting a TTL.
    if !matches!(reply, Reply::Error(_)) {
        verdict?;
    }
    Ok(reply)
}

/// The writes and the refusals so far.
#[derive(PartialEq)]
struct Progress(u64, u64);

impl Progress {
    fn of(keys: &View) -> Self {
        Self(keys.table.batch().writes(), keys.table.activity().refusals)
    }
}

/// Libraries agree on no reply for "taken". But a script that can take a lock, and has written
/// nothing, was kept out by the first of its keys that exists.
#[cold]
fn count_refusal(ctx: &mut Context, keys: Args) {
    let mut keys = keys.iter().take(limits::LOCK_NAMES);
    if let Some(taken) = keys.find(|key| ctx.keys.get(key).is_some()) {
        ctx.keys.count_refusal(taken);
    }
}

fn compile(ctx: &mut Context, body: &[u8]) -> Result<Script, CommandError> {
    // Compiling comes before the time limit, and a transaction may hold thousands of scripts.
    let scripts = &ctx.shared.scripts;
    if ctx.nested && scripts.cached(scripts.sha_of(body)).is_none() {
        ctx.admit_items((body.len() / 4).max(limits::FEW_ITEMS + 1))?;
    }
    ctx.shared
        .scripts
        .compile(body)
        .map_err(|reply| match reply {
            Reply::Error(text) => CommandError(text),
            other => unreachable!("compiling fails with an error, not {other:?}"),
        })
}

fn look_up(ctx: &mut Context, sha: &[u8]) -> Result<Script, CommandError> {
    const NO_SCRIPT: CommandError = fixed("NOSCRIPT No matching script. Please use EVAL.");
    let sha = Sha::parse(sha).ok_or(NO_SCRIPT)?;
    match ctx.shared.scripts.cached(sha) {
        Some(script) => Ok(script),
        None => {
            let body = ctx.keys.table.script(&sha.to_string()).ok_or(NO_SCRIPT)?;
            let body = body.to_vec();
            compile(ctx, &body)
        }
    }
}

fn load(ctx: &mut Context, args: Args) -> CommandResult {
    let body = args[0];
    let sha = compile(ctx, body)?.sha().to_string();
    if ctx.keys.table.script(&sha).is_none() {
        if ctx.keys.table.script_count() >= limits::SCRIPTS {
            return Err(fixed(
                "ERR at most 100,000 scripts may be loaded: use SCRIPT FLUSH",
            ));
        }
        let bytes = body.len();
        if !(ctx.has_room(bytes) || (bytes <= SMALL_SCRIPT_BYTES && ctx.has_headroom(bytes))) {
            return Err(OUT_OF_MEMORY);
        }
        ctx.keys.table.load_script(&sha, body);
    }
    Ok(Reply::bulk(sha))
}

fn is_known(ctx: &Context, sha: Sha) -> bool {
    ctx.shared.scripts.cached(sha).is_some() || ctx.keys.table.script(&sha.to_string()).is_some()
}

/// Whether one of a transaction's commands would get `-NOSCRIPT`.
pub(super) fn lacks_a_script(ctx: &Context, queued: &[(&Command, Vec<Box<[u8]>>)]) -> bool {
    let mut sent = ahash::HashSet::default();
    queued.iter().any(|(command, words)| match command.name {
        "evalsha" | "evalsha_ro" => {
            Sha::parse(&words[1]).is_some_and(|sha| !sent.contains(&sha) && !is_known(ctx, sha))
        }
        "eval" | "eval_ro" | "script|load" => {
            sent.insert(ctx.shared.scripts.sha_of(&words[command.name_words]));
            false
        }
        _ => false,
    })
}

fn exists(ctx: &mut Context, shas: Args) -> CommandResult {
    let known = shas
        .iter()
        .map(|sha| Reply::count(Sha::parse(sha).is_some_and(|sha| is_known(ctx, sha))));
    Ok(Reply::Array(known.collect()))
}

fn flush(ctx: &mut Context, args: Args) -> CommandResult {
    if !is_flush_mode(args) {
        return Err(fixed("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    ctx.shared.scripts.flush();
    ctx.keys.table.flush_scripts();
    ctx.audit(Event::Flush, "flushed the scripts", [None, None]);
    Ok(Reply::OK)
}
