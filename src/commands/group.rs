//! The commands behind `leasehold cluster`.

use super::error::err;
use super::list::{Command, LOCAL_ADMIN, command};
use super::{Args, CommandError, CommandResult, Context};
use crate::resp::Reply;
use crate::users::Event;

pub(crate) enum GroupRequest {
    Status,
    /// A change takes a while, and may outlast its leader. So it is asked for until it is done.
    Change(GroupChange),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum GroupChange {
    Init,
    Add { name: String, address: String },
    Remove { name: String },
    Transfer { heir: Option<String> },
}

pub(super) const COMMANDS: &[Command] = &[
    command("group.status", 1, LOCAL_ADMIN, |ctx, _| {
        ask(ctx, GroupRequest::Status)
    })
    .help("", "Describes the group and its members."),
    command("group.init", 1, LOCAL_ADMIN, |ctx, _| {
        ask(ctx, GroupRequest::Change(GroupChange::Init))
    })
    .help(
        "",
        "Forms the group. Repeat it while it answers `WORKING`, until `OK`.",
    ),
    command("group.add", 3, LOCAL_ADMIN, add).help(
        "name address",
        "Adds a member, or replaces the one of that name. Repeat it until `OK`.",
    ),
    command("group.remove", 2, LOCAL_ADMIN, remove)
        .help("name", "Removes a member. Repeat it until `OK`."),
    command("group.transfer", -1, LOCAL_ADMIN, transfer).help(
        "[name]",
        "Has that member lead, or any other than the leader. Repeat it until `OK`.",
    ),
];

/// Names appear in lists with commas, in logs and in metrics.
pub(crate) fn member_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let is_valid = (1..=63).contains(&text.len()) && text.bytes().all(is_plain);
    let problem = "a member's name has 1 to 63 letters, digits, dots, hyphens or underscores";
    is_valid.then(|| text.into()).ok_or(problem)
}

pub(crate) fn member_address(text: &str) -> Result<String, &'static str> {
    let is_valid = text.rsplit_once(':').is_some_and(|(host, port)| {
        let is_host = match host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            Some(inner) => inner.parse::<std::net::Ipv6Addr>().is_ok(),
            None => host.len() <= 253 && host.split('.').all(|part| member_name(part).is_ok()),
        };
        is_host && port.parse::<std::num::NonZeroU16>().is_ok()
    });
    let problem = "expected HOST:PORT, such as 10.0.0.1:7379, locks-1:7379 or [fd00::1]:7379";
    is_valid.then(|| text.into()).ok_or(problem)
}

fn checked(
    word: &[u8],
    check: fn(&str) -> Result<String, &'static str>,
) -> Result<String, CommandError> {
    check(&String::from_utf8_lossy(word)).map_err(err)
}

fn add(ctx: &mut Context, args: Args) -> CommandResult {
    let name = checked(args[0], member_name)?;
    let address = checked(args[1], member_address)?;
    ask(
        ctx,
        GroupRequest::Change(GroupChange::Add { name, address }),
    )
}

fn remove(ctx: &mut Context, args: Args) -> CommandResult {
    let name = checked(args[0], member_name)?;
    ask(ctx, GroupRequest::Change(GroupChange::Remove { name }))
}

fn transfer(ctx: &mut Context, args: Args) -> CommandResult {
    let heir = match args {
        [] => None,
        [name] => Some(checked(name, member_name)?),
        _ => {
            return Err(err(
                "wrong number of arguments for 'group.transfer' command",
            ));
        }
    };
    ask(ctx, GroupRequest::Change(GroupChange::Transfer { heir }))
}

fn ask(ctx: &mut Context, request: GroupRequest) -> CommandResult {
    let change = match &request {
        GroupRequest::Status => None,
        GroupRequest::Change(change) => Some(change.describe()),
    };
    let reply = ctx.host.group(request);
    if let Some(change) = change {
        audit(ctx, change, &reply);
    }
    match reply {
        Reply::Error(text) => Err(CommandError(text)),
        reply => Ok(reply),
    }
}

impl GroupChange {
    fn describe(&self) -> String {
        match self {
            Self::Init => "init".into(),
            Self::Add { name, address } => format!("add {name}={address}"),
            Self::Remove { name } => format!("remove {name}"),
            Self::Transfer { heir: None } => "transfer".into(),
            Self::Transfer { heir: Some(name) } => format!("transfer {name}"),
        }
    }
}

/// Logs a change as it begins and as it ends, and not each time that it is asked for between.
fn audit(ctx: &mut Context, change: String, reply: &Reply) {
    let is_repeated = ctx.session.pending_change.take().as_deref() == Some(&change);
    let (what, why) = match reply {
        Reply::Error(why) => ("could not change the group", Some(why.as_bytes())),
        _ if *reply == Reply::OK => ("changed the group", None),
        _ => {
            ctx.session.pending_change = Some(change.as_str().into());
            if is_repeated {
                return;
            }
            ("began to change the group", None)
        }
    };
    ctx.audit(Event::Members, what, [Some(change.as_bytes()), why]);
}
