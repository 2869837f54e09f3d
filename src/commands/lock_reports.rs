//! The native commands that show who holds and who waits.

use super::list::{Command, NONE, READ, command};
use super::scanning::{Filter, Scanned, scan_names, scan_reply};
use super::{Args, CommandResult, Context, rights};
use crate::resp::Reply;
use crate::table::{Claim, Ending, HolderReport, Kind, Origin, PastLease, Summary, WaiterReport};

/// LOCK.INFO shows this many holders and as many waiters. Its counts are of all of them.
const SHOWN: usize = 1000;

pub(super) const COMMANDS: &[Command] = &[
    command("lock.info", 2, READ, info).help("name", "Describes a name's holders and waiters."),
    command("lock.list", -2, READ, list).no_keys().help(
        "cursor [MATCH pattern] [COUNT count]",
        "As SCAN, with a summary of each name.",
    ),
    command("lock.history", -1, NONE, history).help(
        "[MATCH pattern] [COUNT count]",
        "Lists the latest leases that expired or were broken.",
    ),
];

type Fields = Vec<(&'static str, Reply)>;

fn number(value: Option<u64>) -> Reply {
    value.map_or(Reply::Null, Reply::count)
}

fn summary_fields(summary: Summary) -> Fields {
    vec![
        ("name", Reply::Bulk(summary.name)),
        ("type", Reply::bulk(summary.kind.map_or("none", Kind::name))),
        ("token", number(summary.token.map(|token| token.0))),
        ("age_ms", number(summary.age)),
        ("holder_count", Reply::count(summary.holders)),
        ("waiter_count", Reply::count(summary.waiters)),
        ("stock", number(summary.stock)),
        ("available", number(summary.available)),
        ("next_end_ms", number(summary.next_end)),
    ]
}

fn claim_fields(claim: Claim) -> Fields {
    let ends = |(start, end)| Reply::Array(vec![Reply::Integer(start), Reply::Integer(end)]);
    vec![
        ("kind", Reply::bulk(claim.name())),
        ("units", number(claim.units())),
        ("range", claim.range().map_or(Reply::Null, ends)),
    ]
}

fn origin_fields(origin: Option<&Origin>) -> Fields {
    let name = origin
        .map(|origin| &*origin.name)
        .filter(|name| !name.is_empty());
    vec![
        (
            "address",
            Reply::bulk_or_null(origin.map(|origin| &*origin.address)),
        ),
        ("client_name", Reply::bulk_or_null(name)),
    ]
}

fn user(origin: Option<&Origin>) -> Reply {
    Reply::bulk_or_null(origin.map(|origin| &*origin.user))
}

fn holder(holder: HolderReport) -> Reply {
    let who = vec![
        ("owner", Reply::bulk_or_null(holder.owner)),
        ("token", Reply::count(holder.token.0)),
    ];
    let times = vec![
        ("age_ms", Reply::count(holder.age)),
        ("since_renewal_ms", Reply::count(holder.since_renewal)),
        (
            "left_ms",
            holder.left.map_or(Reply::Integer(-1), Reply::count),
        ),
    ];
    let mut origin = origin_fields(holder.origin.as_ref());
    origin.push(("user", user(holder.origin.as_ref())));
    Reply::fields(
        [who, claim_fields(holder.claim), times, origin]
            .into_iter()
            .flatten(),
    )
}

fn waiter(waiter: WaiterReport) -> Reply {
    let who = vec![("owner", Reply::Bulk(waiter.owner))];
    let times = vec![
        ("ttl_ms", Reply::count(waiter.ttl)),
        ("waited_ms", Reply::count(waiter.waited)),
    ];
    let mut origin = origin_fields(waiter.origin.as_ref());
    origin.push(("user", user(waiter.origin.as_ref())));
    Reply::fields(
        [who, claim_fields(waiter.claim), times, origin]
            .into_iter()
            .flatten(),
    )
}

fn info(ctx: &mut Context, args: Args) -> CommandResult {
    let report = ctx.keys.report(args[0], SHOWN);
    let mut fields = summary_fields(report.summary);
    fields.push((
        "holders",
        Reply::Array(report.holders.into_iter().map(holder).collect()),
    ));
    fields.push((
        "waiters",
        Reply::Array(report.waiters.into_iter().map(waiter).collect()),
    ));
    Ok(Reply::fields(fields))
}

fn list(ctx: &mut Context, args: Args) -> CommandResult {
    let (cursor, names) = scan_names(ctx, args)?;
    let summaries = names
        .iter()
        .map(|name| Reply::fields(summary_fields(ctx.keys.summary(name))));
    Ok(scan_reply(cursor, summaries.collect()))
}

fn history(ctx: &mut Context, args: Args) -> CommandResult {
    let filter = Filter::parse(args, 100, Scanned::Members)?;
    let (reader, leases) = (
        ctx.session.user.clone(),
        ctx.keys.table.activity().history(),
    );
    let work = leases.map(|lease| reader.reading_work(&lease.name)).sum();
    rights::admit_work(ctx, work)?;
    let describe = |lease: &PastLease| {
        let (by, reason) = match &lease.ending {
            Ending::Broken { by, reason } => (by.as_ref(), reason.as_deref()),
            _ => (None, None),
        };
        let breaker = user(by);
        let by = by.map(|by| format!("{} {}", by.address, by.name));
        let mut fields = vec![
            ("name", Reply::bulk(&lease.name)),
            ("owner", Reply::bulk_or_null(lease.owner.as_ref())),
            ("token", Reply::count(lease.token.0)),
            ("event", Reply::bulk(lease.ending.name())),
            ("held_ms", Reply::count(lease.ended.since(lease.granted))),
            (
                "ago_ms",
                Reply::count(ctx.keys.now.time().since(lease.ended)),
            ),
        ];
        fields.extend(origin_fields(lease.origin.as_ref()));
        fields.push((
            "broken_by",
            Reply::bulk_or_null(by.as_deref().map(str::trim_end)),
        ));
        fields.push(("reason", Reply::bulk_or_null(reason)));
        fields.push(("user", user(lease.origin.as_ref())));
        fields.push(("broken_by_user", breaker));
        Reply::fields(fields)
    };
    let leases = ctx.keys.table.activity().history();
    let wanted = leases.filter(|lease| {
        lease.db == ctx.keys.db && filter.matches(&lease.name) && reader.may_read_kept(&lease.name)
    });
    Ok(Reply::Array(
        wanted.take(filter.count).map(describe).collect(),
    ))
}
