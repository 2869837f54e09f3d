//! What the sentinel port answers, so that clients find the leader by themselves.

use super::error::fixed;
use super::info::REDIS_VERSION;
use super::list::{Command, NONE, command};
use super::{Args, CommandError, CommandResult, Context, introspection};
use crate::resp::Reply;
use crate::status::{GroupStatus, MemberStatus};

pub(crate) const SERVICE: &str = "leasehold";

/// The server's own commands that work on this port too. A container brings its subcommands.
const BORROWED: &str = "acl|whoami auth client command hello ping psubscribe punsubscribe quit \
    subscribe unsubscribe";

pub(super) const COMMANDS: &[Command] = &[
    command("info", -1, NONE, info).help("[section]...", "Describes the sentinel."),
    command("role", 1, NONE, |_, _| {
        Ok(Reply::Array(vec![
            Reply::bulk("sentinel"),
            Reply::bulks([SERVICE]),
        ]))
    })
    .help("", "Answers `sentinel`."),
    command("sentinel|myid", 2, NONE, |ctx, _| {
        Ok(Reply::bulk(group(ctx).me.node_id()))
    })
    .help("", "Returns this member's id."),
    command("sentinel|masters", 2, NONE, |ctx, _| {
        about_leader(ctx, |group, leader| {
            Reply::Array(vec![master(group, leader)])
        })
    })
    .help("", "Describes the leader, as a list of one."),
    command("sentinel|master", 3, NONE, |ctx, args| {
        check_name(args)?;
        about_leader(ctx, master)
    })
    .help("name", "Describes the leader."),
    command("sentinel|get-master-addr-by-name", 3, NONE, master_address)
        .help("name", "Returns the leader's host and port."),
    command("sentinel|sentinels", 3, NONE, |ctx, args| {
        check_name(args)?;
        Ok(Reply::Array(others(&group(ctx))))
    })
    .help("name", "Describes the other members' sentinels."),
    command("sentinel|replicas", 3, NONE, replicas).help("name", "Lists none."),
    command("sentinel|slaves", 3, NONE, replicas).help("name", "Lists none."),
    command("sentinel|help", 2, NONE, |_, _| {
        introspection::help("sentinel")
    })
    .help("", "Lists the subcommands."),
];

pub(super) fn borrows(command: &Command) -> bool {
    let is_its = |name| name == command.name || Some(name) == command.container();
    BORROWED.split(' ').any(is_its)
}

fn group(ctx: &Context) -> GroupStatus {
    let group = ctx.host.status().commit.group;
    group.expect("only a member has a sentinel port")
}

fn check_name(args: Args) -> Result<(), CommandError> {
    let is_ours = args == [SERVICE.as_bytes()];
    is_ours
        .then_some(())
        .ok_or(fixed("ERR No such master with that name"))
}

/// With no leader it closes the connection. That sends every client on to its next sentinel, which
/// neither an error nor an empty answer does.
fn about_leader(
    ctx: &mut Context,
    answer: fn(&GroupStatus, &MemberStatus) -> Reply,
) -> CommandResult {
    let group = group(ctx);
    let reply = group.leading_member().map(|leader| answer(&group, leader));
    ctx.session.closing |= reply.is_none();
    Ok(reply.unwrap_or(Reply::Several(Vec::new())))
}

fn fields<const N: usize>(fields: [(&str, &str); N]) -> Reply {
    Reply::fields(fields.map(|(name, value)| (name, Reply::bulk(value))))
}

fn others(group: &GroupStatus) -> Vec<Reply> {
    let describe = |(member, port): (&MemberStatus, u16)| {
        fields([
            ("name", &member.name),
            ("ip", member.host_and_port().0),
            ("port", &port.to_string()),
            ("runid", &member.node_id()),
            ("flags", "sentinel"),
        ])
    };
    group.other_sentinels().map(describe).collect()
}

fn master(group: &GroupStatus, leader: &MemberStatus) -> Reply {
    let (ip, port) = leader.host_and_port();
    fields([
        ("name", SERVICE),
        ("ip", ip),
        ("port", &port.to_string()),
        ("runid", &leader.node_id()),
        ("flags", "master"),
        ("role-reported", "master"),
        ("config-epoch", &group.term.to_string()),
        ("num-slaves", "0"),
        (
            "num-other-sentinels",
            &group.other_sentinels().count().to_string(),
        ),
        ("quorum", &group.majority().to_string()),
    ])
}

fn master_address(ctx: &mut Context, args: Args) -> CommandResult {
    if check_name(args).is_err() {
        return Ok(Reply::NullArray);
    }
    about_leader(ctx, |_, leader| {
        let (host, port) = leader.host_and_port();
        Reply::bulks([host, &port.to_string()])
    })
}

/// Followers answer no reads of their own, so clients are not told of them.
fn replicas(_: &mut Context, args: Args) -> CommandResult {
    check_name(args).map(|()| Reply::Array(Vec::new()))
}

fn info(ctx: &mut Context, args: Args) -> CommandResult {
    let (group, version) = (group(ctx), env!("CARGO_PKG_VERSION"));
    let server = format!(
        "# Server\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:sentinel\r\n\
         leasehold_version:{version}\r\nrun_id:{}\r\n",
        group.me.node_id()
    );
    let (status, member) = match group.leading_member() {
        Some(leader) => ("ok", leader),
        None => ("odown", &group.me),
    };
    let ((host, port), sentinels) = (member.host_and_port(), group.other_sentinels().count() + 1);
    let sentinel = format!(
        "# Sentinel\r\nsentinel_masters:1\r\nsentinel_tilt:0\r\nmaster0:name={SERVICE},\
         status={status},address={host}:{port},slaves=0,sentinels={sentinels}\r\n"
    );
    let is_asked = |name: &str| {
        args.iter()
            .any(|word| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    let everything = args.is_empty() || ["all", "default", "everything"].into_iter().any(is_asked);
    let sections = [("server", server), ("sentinel", sentinel)].into_iter();
    let sections =
        sections.filter_map(|(name, text)| (everything || is_asked(name)).then_some(text));
    Ok(Reply::bulk(Vec::from_iter(sections).join("\r\n")))
}
