//! Handshakes and the other commands about a connection.

use super::arguments::{Keyword, integer};
use super::client::{checked_name, set_name};
use super::error::{SYNTAX, err, fixed, wrong_arity};
use super::info::REDIS_VERSION;
use super::list::{ALWAYS, Command, Flags, LOCAL_ADMIN, command};
use super::login::{become_user, log_in};
use super::{Args, CommandResult, Context, Mode, transactions};
use crate::resp::{Protocol, Reply, parse_integer, quotable};
use crate::table::{DATABASES, Db};
use crate::users;

const GREETS: Flags = LOCAL_ADMIN.union(Flags::NO_AUTH);
const ENDS: Flags = GREETS
    .union(Flags::WHILE_SUBSCRIBED)
    .union(Flags::NEVER_QUEUED);

pub(super) const COMMANDS: &[Command] = &[
    command("hello", -1, GREETS, hello).help(
        "[protover [AUTH username password] [SETNAME name]]",
        "Chooses RESP2 or RESP3, and describes the server.",
    ),
    command("auth", -2, GREETS, auth).help(
        "[username] password",
        "Logs in as that user, or as `default`.",
    ),
    command("ping", -1, Flags::WHILE_SUBSCRIBED, ping)
        .help("[message]", "Answers PONG when the server is serving."),
    command("echo", 2, ALWAYS, |_, args| Ok(Reply::bulk(args[0])))
        .help("message", "Returns its argument."),
    command("select", 2, ALWAYS, select).help("index", "Chooses a database, from 0 to 15."),
    command("reset", 1, ENDS, reset).help("", "Makes the connection as new. Leases stay."),
    command("quit", -1, ENDS, quit).help("", "Closes the connection. Leases stay."),
];

fn hello(ctx: &mut Context, args: Args) -> CommandResult {
    let protocol = match args.first().map(|version| parse_integer(version)) {
        None => ctx.session.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(fixed("NOPROTO unsupported protocol version")),
        Some(None) => return Err(err("Protocol version is not an integer or out of range")),
    };
    let (mut credentials, mut name, mut options) = (None, None, args.get(1..).unwrap_or_default());
    while let [option, rest @ ..] = options {
        match (&*Keyword::of(option), rest) {
            (b"auth", [user, password, rest @ ..]) => {
                (credentials, options) = (Some((user, password)), rest);
            }
            (b"setname", [given, rest @ ..]) => {
                (name, options) = (Some(checked_name(given)?), rest)
            }
            // What stands here may be a misplaced password, so only known words are quoted.
            (known @ (b"auth" | b"setname"), _) => {
                let option = quotable(&option[..known.len()]);
                return Err(err(format_args!("Syntax error in HELLO option '{option}'")));
            }
            _ => {
                return Err(err(
                    "Syntax error in HELLO option: expected AUTH or SETNAME",
                ));
            }
        }
    }
    if let Some((user, password)) = credentials {
        log_in(ctx, user, password)?;
    }
    if !ctx.session.authenticated {
        return Err(fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        set_name(ctx, name);
    }
    ctx.session.protocol = protocol;
    let mode = ctx.shared.settings.mode;
    let role = (mode != Mode::Sentinel).then(|| ("role", Reply::bulk("master")));
    let server = [
        ("server", Reply::bulk("redis")),
        ("version", Reply::bulk(REDIS_VERSION)),
        ("proto", Reply::Integer(protocol as i64)),
        ("id", Reply::count(ctx.session.id)),
        ("mode", Reply::bulk(mode.name())),
    ];
    let modules = [("modules", Reply::Array(Vec::new()))];
    Ok(Reply::fields(server.into_iter().chain(role).chain(modules)))
}

fn auth(ctx: &mut Context, args: Args) -> CommandResult {
    match args {
        [_] if ctx.shared.users.default_user().needs_no_password => Err(err(
            "AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        [password] => log_in(ctx, users::DEFAULT.as_bytes(), password),
        [user, password] => log_in(ctx, user, password),
        _ => Err(SYNTAX),
    }?;
    Ok(Reply::OK)
}

fn ping(ctx: &mut Context, args: Args) -> CommandResult {
    Ok(match (args, ctx.session.is_only_subscribing()) {
        ([], false) => Reply::status("PONG"),
        ([message], false) => Reply::bulk(message),
        ([], true) => Reply::bulks(["pong", ""]),
        ([message], true) => Reply::bulks([b"pong", *message]),
        _ => return Err(wrong_arity("ping")),
    })
}

fn select(ctx: &mut Context, args: Args) -> CommandResult {
    let index = integer(args[0])?;
    if i32::try_from(index).is_err() {
        let (least, most) = (i32::MIN, i32::MAX);
        return Err(err(format_args!(
            "value is out of range, value must between {least} and {most}"
        )));
    }
    if !(0..DATABASES as i64).contains(&index) {
        return Err(err("DB index is out of range"));
    }
    (ctx.session.db, ctx.keys.db) = (index as Db, index as Db);
    Ok(Reply::OK)
}

fn reset(ctx: &mut Context, _: Args) -> CommandResult {
    transactions::abandon(ctx);
    for topic in ctx.session.topics.clone() {
        ctx.leave(&topic);
    }
    set_name(ctx, "");
    ctx.host.set_tracking(ctx.session.id, None);
    let session = &mut *ctx.session;
    (session.db, session.protocol, session.tracking) = (0, Protocol::Resp2, None);
    let user = ctx
        .shared
        .users
        .on_arrival(session.peer.certified.as_deref());
    become_user(ctx, user);
    Ok(Reply::status("RESET"))
}

fn quit(ctx: &mut Context, _: Args) -> CommandResult {
    ctx.session.closing = true;
    Ok(Reply::OK)
}
