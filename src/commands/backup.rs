//! The commands behind `leasehold backup`.

use super::arguments::integer;
use super::error::fixed;
use super::list::{ADMIN, Command, Names, command};
use super::{Args, CommandResult, Context};
use crate::clock::Time;
use crate::resp::Reply;
use crate::status::ServingState;

pub(super) const COMMANDS: &[Command] = &[
    command("backup.begin", 1, ADMIN, begin).names(Names::EveryKey).help(
        "",
        "Starts a backup for this connection, and counts the leases. Nil while another has one.",
    ),
    command("backup.read", 2, ADMIN, read).names(Names::EveryKey).help(
        "page",
        "Returns that page of the backup, from 0, and frees earlier ones. Nil if it is gone.",
    ),
];

fn begin(ctx: &mut Context, _: Args) -> CommandResult {
    let serves_from = match ctx.host.serving() {
        ServingState::Waiting { until, .. } => until,
        _ => Time(0),
    };
    let (table, now) = (&mut *ctx.keys.table, ctx.keys.now);
    Ok(
        match table.request_backup(ctx.session.id, now, serves_from) {
            true => Reply::count(table.holder_count()),
            false => Reply::Null,
        },
    )
}

fn read(ctx: &mut Context, args: Args) -> CommandResult {
    let number = u64::try_from(integer(args[0])?).or(Err(fixed("ERR page is negative")))?;
    let (table, now) = (&mut *ctx.keys.table, ctx.keys.now);
    let page = table.backup_page(ctx.session.id, number, now);
    let encode = |page| postcard::to_stdvec(page).expect("writing to a Vec cannot fail");
    Ok(Reply::bulk_or_null(page.map(encode)))
}
