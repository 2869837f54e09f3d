//! CLIENT and its subcommands.

use std::fmt::Write;

use super::Tracking;
use super::arguments::{Keyword, Options, integer};
use super::error::{SYNTAX, at_most, err};
use super::list::{ADMIN, Command, LOCAL_ADMIN, command};
use super::{Args, CommandError, CommandResult, Context, Session, introspection};
use crate::clock::Time;
use crate::limits;
use crate::resp::{Reply, parse_integer, quotable};
use crate::table::Origin;
use crate::users::{Access, Event, User};

pub(super) const COMMANDS: &[Command] = &[
    command("client|id", 2, LOCAL_ADMIN, |ctx, _| {
        Ok(Reply::count(ctx.session.id))
    })
    .help("", "Returns the connection's id."),
    command("client|setname", 3, LOCAL_ADMIN, setname).help(
        "name",
        "Names the connection. LOCK.INFO shows the name beside its leases.",
    ),
    command("client|getname", 2, LOCAL_ADMIN, getname).help("", "Returns the connection's name."),
    command("client|setinfo", 4, LOCAL_ADMIN, setinfo).help(
        "<LIB-NAME name | LIB-VER version>",
        "Records the client's library.",
    ),
    command("client|info", 2, LOCAL_ADMIN, info).help("", "Describes this connection."),
    command("client|list", -2, ADMIN, list)
        .help("[TYPE type | ID id...]", "Describes every connection."),
    command("client|kill", -3, ADMIN, kill).help(
        "[ID id] [ADDR address] [LADDR address] [TYPE type] [USER username] [SKIPME <YES | NO>]",
        "Closes connections. Their leases stay.",
    ),
    command("client|tracking", -3, ADMIN, tracking).help(
        "<ON | OFF> [REDIRECT id] [OPTIN] [OPTOUT] [NOLOOP]",
        "Asks to be told when a key that was read changes or expires.",
    ),
    command("client|caching", 3, ADMIN, caching).help(
        "<YES | NO>",
        "Opts the next command in to tracking, or out of it.",
    ),
    command("client|help", 2, LOCAL_ADMIN, |_, _| {
        introspection::help("client")
    })
    .help("", "Lists the subcommands."),
];

/// Names go into CLIENT LIST's lines, so they are printable and have no spaces.
fn checked<'a>(text: &'a [u8], what: &str) -> Result<&'a str, CommandError> {
    if text.len() > limits::CLIENT_NAME_BYTES {
        return Err(err(format_args!(
            "{what} may have at most {} bytes",
            limits::CLIENT_NAME_BYTES
        )));
    }
    let text = str::from_utf8(text)
        .ok()
        .filter(|_| text.iter().all(u8::is_ascii_graphic));
    text.ok_or_else(|| {
        err(format_args!(
            "{what} cannot contain spaces, newlines or special characters."
        ))
    })
}

pub(super) fn checked_name(name: &[u8]) -> Result<&str, CommandError> {
    checked(name, "Client names")
}

pub(super) fn set_name(ctx: &mut Context, name: &str) {
    ctx.session.name = name.into();
    renew_origin(ctx);
}

/// The leases that it takes from now on show its present name and user.
pub(super) fn renew_origin(ctx: &mut Context) {
    let session = &mut *ctx.session;
    let origin = Origin {
        address: session.peer.address.clone(),
        name: session.name.clone(),
        user: session.user.name.clone(),
    };
    ctx.keys.table.release_origin(session.origin);
    session.origin = ctx.keys.table.add_origin(origin);
    ctx.keys.origin = session.origin;
}

fn setname(ctx: &mut Context, args: Args) -> CommandResult {
    set_name(ctx, checked_name(args[0])?);
    Ok(Reply::OK)
}

fn getname(ctx: &mut Context, _: Args) -> CommandResult {
    Ok(Reply::bulk_or_null(
        Some(&*ctx.session.name).filter(|name| !name.is_empty()),
    ))
}

fn setinfo(ctx: &mut Context, args: Args) -> CommandResult {
    let attribute = quotable(args[0]);
    let field = match &*Keyword::of(args[0]) {
        b"lib-name" => &mut ctx.session.library_name,
        b"lib-ver" => &mut ctx.session.library_version,
        _ => return Err(err(format_args!("Unrecognized option '{attribute}'"))),
    };
    *field = checked(args[1], &attribute)?.into();
    Ok(Reply::OK)
}

pub(super) fn describe(session: &Session, now: Time, out: &mut String) {
    let flags = [
        (session.is_monitor, 'O'),
        (session.subscriptions() > 0, 'P'),
        (session.transaction.is_some(), 'x'),
        (session.blocked, 'b'),
        (session.tracking.is_some(), 't'),
    ];
    let flags: String = flags
        .iter()
        .filter(|(on, _)| *on)
        .map(|(_, flag)| flag)
        .collect();
    let transaction = session.transaction.as_ref();
    let _ = writeln!(
        out,
        "id={} addr={} laddr={} name={} age={} idle={} flags={} db={} sub={} psub={} ssub={} \
         multi={} cmd={} user={} resp={} lib-name={} lib-ver={}",
        session.id,
        session.peer.address,
        session.peer.local_address,
        session.name,
        now.since(session.connected) / 1000,
        now.since(session.last_active) / 1000,
        if flags.is_empty() { "N" } else { &flags },
        session.db,
        session.channels,
        session.patterns,
        session.shard_channels,
        transaction.map_or(-1, |open| open.queued.len() as i64),
        session.last_command.map_or("NULL", |command| command.name),
        session.user.name,
        session.protocol as u8,
        session.library_name,
        session.library_version,
    );
}

fn info(ctx: &mut Context, _: Args) -> CommandResult {
    let mut text = String::new();
    describe(ctx.session, ctx.keys.now.time(), &mut text);
    Ok(Reply::Text(text))
}

/// Ending a connection can end a wait or a lock on any name. So other users' connections are only
/// for one who has this access to every name.
fn all_sessions<'a>(ctx: &'a Context, access: Access) -> Vec<&'a Session> {
    let (mut sessions, me) = (ctx.host.other_sessions(), &ctx.session.user);
    if !me.may_access_everything(access) {
        sessions.retain(|session| session.user.name == me.name);
    }
    sessions.push(ctx.session);
    sessions.sort_by_cached_key(|session| session.id);
    sessions
}

fn keep_type(sessions: &mut Vec<&Session>, word: &[u8]) -> Result<(), CommandError> {
    match &*Keyword::of(word) {
        b"normal" => sessions.retain(|session| session.subscriptions() == 0),
        b"pubsub" => sessions.retain(|session| session.subscriptions() > 0),
        b"master" | b"replica" | b"slave" => sessions.clear(),
        _ => {
            return Err(err(format_args!(
                "Unknown client type '{}'",
                quotable(word)
            )));
        }
    }
    Ok(())
}

fn list(ctx: &mut Context, args: Args) -> CommandResult {
    let mut sessions = all_sessions(ctx, Access::READ);
    match (args.first().map(|word| Keyword::of(word)).as_deref(), args) {
        (None, _) => {}
        (Some(b"type"), [_, kind]) => keep_type(&mut sessions, kind)?,
        (Some(b"id"), [_, ids @ ..]) if !ids.is_empty() => {
            let ids: Option<ahash::HashSet<i64>> = ids.iter().map(|id| parse_integer(id)).collect();
            let ids = ids.ok_or_else(|| err("Invalid client ID"))?;
            sessions.retain(|session| ids.contains(&(session.id as i64)));
        }
        _ => return Err(SYNTAX),
    }
    let mut text = String::new();
    for session in sessions {
        describe(session, ctx.keys.now.time(), &mut text);
    }
    Ok(Reply::Text(text))
}

fn kill(ctx: &mut Context, args: Args) -> CommandResult {
    at_most(limits::FILTERS, args)?;
    if let [address] = args {
        let killed = kill(ctx, &[b"addr", address, b"skipme", b"no"])?;
        return if killed == Reply::Integer(0) {
            Err(err("No such client"))
        } else {
            Ok(Reply::OK)
        };
    }
    let (mut sessions, mut skips_me, mut options) =
        (all_sessions(ctx, Access::WRITE), true, Options(args));
    while let Some(keyword) = options.keyword() {
        let value = options.value()?;
        match (&*keyword, &*Keyword::of(value)) {
            (b"id", _) => {
                let id = parse_integer(value).filter(|id| *id > 0);
                let id = id.ok_or_else(|| err("client-id should be greater than 0"))?;
                sessions.retain(|session| session.id == id as u64);
            }
            (b"addr", _) => sessions.retain(|s| s.peer.address.as_bytes() == value),
            (b"laddr", _) => sessions.retain(|s| s.peer.local_address.as_bytes() == value),
            (b"user", _) => {
                let unknown = || err(format_args!("No such user '{}'", quotable(value)));
                let user = ctx.shared.users.get(value).ok_or_else(unknown)?;
                sessions.retain(|session| session.user.name == user.name);
            }
            (b"type", _) => keep_type(&mut sessions, value)?,
            (b"skipme", choice @ (b"yes" | b"no")) => skips_me = choice == b"yes",
            _ => return Err(SYNTAX),
        }
    }
    let me = ctx.session.id;
    sessions.retain(|session| !(skips_me && session.id == me));
    if let [first, ..] = sessions[..] {
        let what = format!("closed connections, {} in all", sessions.len());
        let subject = format!("{} {}", first.user.name, first.peer.address);
        ctx.audit(Event::Kill, &what, [Some(subject.as_bytes()), None]);
    }
    let ids = Vec::from_iter(sessions.iter().map(|session| session.id));
    for id in &ids {
        match *id == me {
            true => ctx.session.closing = true,
            false => ctx.host.kill(*id),
        }
    }
    Ok(Reply::count(ids.len()))
}

fn tracking(ctx: &mut Context, args: Args) -> CommandResult {
    at_most(limits::FILTERS, args)?;
    let (mut new, mut options) = (Tracking::default(), Options(&args[1..]));
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"optin" => new.opt_in = true,
            b"optout" => new.opt_out = true,
            b"noloop" => new.no_loop = true,
            b"redirect" => {
                let id = integer(options.value()?)? as u64;
                // It could flood another user's subscriber until that is closed.
                let me = &ctx.session.user;
                let is_mine = |other: &User| me.is_unrestricted || other.name == me.name;
                if id != ctx.session.id && !ctx.host.user_of(id).is_some_and(is_mine) {
                    return Err(err("The client ID you want redirect to does not exist"));
                }
                new.redirect = Some(id);
            }
            b"bcast" | b"prefix" => return Err(err("tracking in BCAST mode is not supported")),
            _ => return Err(SYNTAX),
        }
    }
    let old = ctx.session.tracking.unwrap_or_default();
    ctx.session.tracking = match &*Keyword::of(args[0]) {
        b"on" if new.opt_in && new.opt_out => {
            return Err(err("You can't specify both OPTIN mode and OPTOUT mode"));
        }
        b"on" if (new.opt_in && old.opt_out) || (new.opt_out && old.opt_in) => {
            return Err(err(
                "You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, \
                 and then re-enabling it with a different mode.",
            ));
        }
        b"on" => Some(new),
        b"off" => None,
        _ => return Err(SYNTAX),
    };
    ctx.host.set_tracking(ctx.session.id, ctx.session.tracking);
    Ok(Reply::OK)
}

fn caching(ctx: &mut Context, args: Args) -> CommandResult {
    let Some(tracking) = &mut ctx.session.tracking else {
        return Err(err(
            "CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
             OPTOUT mode enabled",
        ));
    };
    let (allowed, choice, mode) = match &*Keyword::of(args[0]) {
        b"yes" => (tracking.opt_in, "YES", "OPTIN"),
        b"no" => (tracking.opt_out, "NO", "OPTOUT"),
        _ => return Err(SYNTAX),
    };
    if !allowed {
        return Err(err(format_args!(
            "CLIENT CACHING {choice} is only valid when tracking is enabled in {mode} mode."
        )));
    }
    tracking.reversed = true;
    Ok(Reply::OK)
}
