//! What the sentinel port answers, so that clients find the leader by themselves.

use super::error::fixed;
use super::info::REDIS_VERSION;
use super::list::{Command, NONE, command};
use super::{Args, CommandError, CommandResult, Context};
use crate::resp::Reply;
use crate::status::{GroupStatus, MemberStatus};

const SERVICE: &str = "leasehold";

/// The server's own commands that work on this port too.
pub(super) const BORROWED: &str = "acl|whoami auth client|getname client|id client|setinfo \
    client|setname hello ping psubscribe punsubscribe quit subscribe unsubscribe";

pub(super) const COMMANDS: &[Command] = &[
    command("info", -1, NONE, |_, _| {
        Ok(Reply::Text(format!(
            "# Server\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:sentinel\r\n\
             leasehold_version:{}\r\n\r\n# Sentinel\r\nsentinel_masters:1\r\n",
            env!("CARGO_PKG_VERSION")
        )))
    }),
    command("role", 1, NONE, |_, _| {
        Ok(Reply::Array(vec![
            Reply::bulk("sentinel"),
            Reply::bulks([SERVICE]),
        ]))
    }),
    command("sentinel|myid", 2, NONE, |ctx, _| {
        Ok(Reply::bulk(run_id(&group(ctx).me)))
    }),
    command("sentinel|masters", 2, NONE, |ctx, _| {
        Ok(Reply::Array(vec![master(&group(ctx))]))
    }),
    command("sentinel|master", 3, NONE, |ctx, args| {
        Ok(master(&named(ctx, args)?))
    }),
    command("sentinel|get-master-addr-by-name", 3, NONE, master_address),
    command("sentinel|sentinels", 3, NONE, |ctx, args| {
        Ok(Reply::Array(others(&named(ctx, args)?)))
    }),
    command("sentinel|replicas", 3, NONE, replicas),
    command("sentinel|slaves", 3, NONE, replicas),
];

/// The channel and the message that tell of a new leader.
pub(crate) fn switch_event(old: &MemberStatus, new: &MemberStatus) -> (&'static str, String) {
    let ([old_host, old_port], [host, port]) = (host_and_port(old), host_and_port(new));
    (
        "+switch-master",
        format!("{SERVICE} {old_host} {old_port} {host} {port}"),
    )
}

fn group(ctx: &Context) -> GroupStatus {
    let group = ctx.host.status().commit.group;
    group.expect("only a member has a sentinel port")
}

fn named(ctx: &Context, args: Args) -> Result<GroupStatus, CommandError> {
    let is_ours = args == [SERVICE.as_bytes()];
    is_ours
        .then(|| group(ctx))
        .ok_or(fixed("ERR No such master with that name"))
}

fn host_and_port(member: &MemberStatus) -> [&str; 2] {
    let (host, port) = member.advertise.rsplit_once(':').unwrap_or_default();
    [host.trim_matches(['[', ']']), port]
}

fn run_id(member: &MemberStatus) -> String {
    format!("{:040x}", member.id)
}

fn fields<const N: usize>(fields: [(&str, &str); N]) -> Reply {
    Reply::fields(fields.map(|(name, value)| (name, Reply::bulk(value))))
}

/// The other members that have a sentinel port.
fn others(group: &GroupStatus) -> Vec<Reply> {
    let describe = |member: &MemberStatus| {
        let port = member.sentinel_port.filter(|_| member.id != group.me.id)?;
        Some(fields([
            ("name", &member.name),
            ("ip", host_and_port(member)[0]),
            ("port", &port.to_string()),
            ("runid", &run_id(member)),
            ("flags", "sentinel"),
        ]))
    };
    group.members.iter().filter_map(describe).collect()
}

/// With no leader it is flagged as down, which sends a client on to the next sentinel.
fn master(group: &GroupStatus) -> Reply {
    let (flags, member) = match group.leading_member() {
        Some(leader) => ("master", leader),
        None => ("master,s_down,o_down", &group.me),
    };
    let (others, [ip, port]) = (others(group).len(), host_and_port(member));
    fields([
        ("name", SERVICE),
        ("ip", ip),
        ("port", port),
        ("runid", &run_id(member)),
        ("flags", flags),
        ("role-reported", "master"),
        ("num-slaves", "0"),
        ("num-other-sentinels", &others.to_string()),
        ("quorum", &(others.div_ceil(2) + 1).to_string()),
    ])
}

fn master_address(ctx: &mut Context, args: Args) -> CommandResult {
    let group = named(ctx, args).ok();
    let leader = group.as_ref().and_then(GroupStatus::leading_member);
    Ok(leader.map_or(Reply::NullArray, |leader| {
        Reply::bulks(host_and_port(leader))
    }))
}

/// Followers answer no reads of their own, so clients are not told of them.
fn replicas(ctx: &mut Context, args: Args) -> CommandResult {
    named(ctx, args).map(|_| Reply::Array(Vec::new()))
}
