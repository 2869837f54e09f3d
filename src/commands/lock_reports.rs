//! The native commands that show who holds and who waits.

use super::arguments::Keyword;
use super::list::{Command, NONE, READ, blocking_command, command};
use super::scanning::{Filter, Scanned, scan_names, scan_reply};
use super::{Args, CommandResult, Context, deadlocks, rights};
use crate::clock::Time;
use crate::limits;
use crate::resp::Reply;
use crate::table::{
    Blockage, BlockedName, Claim, HolderReport, Kind, Origin, PastLease, PastList, SessionLease,
    Summary, WaiterReport,
};
use crate::users::User;

/// LOCK.INFO shows this many holders and as many waiters. Its counts are of all of them.
const SHOWN: usize = 1000;

pub(super) const COMMANDS: &[Command] = &[
    command("lock.info", 2, READ, info).help("name", "Describes a name's holders and waiters."),
    command("lock.list", -2, READ, list).no_keys().help(
        "cursor [MATCH pattern] [COUNT count] [TYPE type] [OWNER owner] [ADDRESS address]",
        "As SCAN, with a summary of each name.",
    ),
    command("lock.history", -1, NONE, history).help(
        "[EXPIRIES | BREAKS | REACH] [MATCH pattern] [COUNT count]",
        "Lists the latest leases that expired or were broken.",
    ),
    command("lock.blocked", -1, NONE, blocked).help(
        "[MATCH pattern] [COUNT count]",
        "Lists the names of all databases whose holder keeps somebody out, longest first.",
    ),
    blocking_command("lock.deadlocks", -1, NONE, deadlocks::list).help(
        "[COUNT count]",
        "Lists the cycles of owners that wait for one another, in all databases.",
    ),
];

type Fields = Vec<(&'static str, Reply)>;

fn number(value: Option<u64>) -> Reply {
    value.map_or(Reply::Null, Reply::count)
}

fn summary_fields(summary: Summary) -> Fields {
    let mut fields = vec![
        ("name", Reply::Bulk(summary.name)),
        ("type", Reply::bulk(summary.kind.map_or("none", Kind::name))),
        ("token", number(summary.token.map(|token| token.0))),
        ("age_ms", number(summary.age)),
        ("holder_count", Reply::count(summary.holders)),
        ("waiter_count", Reply::count(summary.waiters)),
        ("stock", number(summary.stock)),
        ("available", number(summary.available)),
        ("next_end_ms", number(summary.next_end)),
    ];
    fields.extend((summary.tied > 0).then(|| ("tied_count", Reply::count(summary.tied))));
    fields
}

/// Only a tied lease has them. They are null to a user who may not read the session.
fn session_fields(session: Option<SessionLease>, reader: &User) -> Fields {
    let Some(session) = session else {
        return Vec::new();
    };
    let shown = Some(&session).filter(|it| reader.may_read(&it.name));
    vec![
        ("session", Reply::bulk_or_null(shown.map(|it| &*it.name))),
        ("session_token", number(shown.map(|it| it.token.0))),
    ]
}

fn blockage_fields(blockage: Option<Blockage>) -> Fields {
    vec![
        ("blocked_ms", number(blockage.map(|it| it.millis))),
        ("since_try_ms", number(blockage.and_then(|it| it.since_try))),
    ]
}

pub(super) fn claim_fields(claim: Claim) -> Fields {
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

fn holder(holder: HolderReport, reader: &User) -> Reply {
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
    origin.push(("max_hold_ms", number(holder.max_hold)));
    origin.extend(session_fields(holder.session, reader));
    Reply::fields(
        [who, claim_fields(holder.claim), times, origin]
            .into_iter()
            .flatten(),
    )
}

fn waiter(waiter: WaiterReport, reader: &User) -> Reply {
    let who = vec![("owner", Reply::Bulk(waiter.owner))];
    let times = vec![
        ("ttl_ms", Reply::count(waiter.ttl)),
        ("waited_ms", Reply::count(waiter.waited)),
    ];
    let mut origin = origin_fields(waiter.origin.as_ref());
    origin.push(("user", user(waiter.origin.as_ref())));
    origin.extend(session_fields(waiter.session, reader));
    Reply::fields(
        [who, claim_fields(waiter.claim), times, origin]
            .into_iter()
            .flatten(),
    )
}

fn info(ctx: &mut Context, args: Args) -> CommandResult {
    let report = ctx.keys.report(args[0], SHOWN);
    let reader = ctx.session.user.clone();
    let sessions = report.holders.iter().map(|it| &it.session);
    let sessions = sessions.chain(report.waiters.iter().map(|it| &it.session));
    let work = sessions.flatten().map(|it| reader.reading_work(&it.name));
    rights::admit_work(ctx, work.sum())?;
    let holders = report.holders.into_iter().map(|it| holder(it, &reader));
    let waiters = report.waiters.into_iter().map(|it| waiter(it, &reader));
    let blockage = report.summary.blockage;
    let mut fields = summary_fields(report.summary);
    fields.push(("holders", Reply::Array(holders.collect())));
    fields.push(("waiters", Reply::Array(waiters.collect())));
    fields.extend(blockage_fields(blockage));
    Ok(Reply::fields(fields))
}

fn list(ctx: &mut Context, args: Args) -> CommandResult {
    let (cursor, names) = scan_names(ctx, args, Scanned::Locks)?;
    let summaries = names
        .iter()
        .map(|name| Reply::fields(summary_fields(ctx.keys.summary(name))));
    Ok(scan_reply(cursor, summaries.collect()))
}

fn blocked(ctx: &mut Context, args: Args) -> CommandResult {
    let filter = Filter::parse(args, 100, Scanned::Members)?;
    let (reader, db) = (ctx.session.user.clone(), ctx.keys.db);
    ctx.admit_items(2 * limits::BLOCKED_NAMES)?;
    let mut names = ctx.keys.table.blocked_names(ctx.keys.now.time());
    let may_select = reader.may_run_named("select");
    names.retain(|it| !it.is_exempt && (may_select || it.db == db));
    let work = names.iter().map(|it| reader.reading_work(&it.name)).sum();
    rights::admit_work(ctx, work)?;
    filter.admit_matching(names.iter().map(|it| &*it.name))?;
    names.retain(|it| filter.matches(&it.name) && reader.may_read(&it.name));
    let describe = |blocked: &BlockedName| {
        ctx.keys.db = blocked.db;
        let report = ctx.keys.glance(&blocked.name);
        let holder = report.holders.first();
        let origin = holder.and_then(|holder| holder.origin.as_ref());
        let mut fields = vec![("db", Reply::count(usize::from(blocked.db)))];
        fields.extend(blockage_fields(report.summary.blockage));
        fields.extend(summary_fields(report.summary));
        let owner = holder.and_then(|holder| holder.owner.as_ref());
        fields.push(("owner", Reply::bulk_or_null(owner)));
        let since_renewal = holder.map(|holder| holder.since_renewal);
        fields.push(("since_renewal_ms", number(since_renewal)));
        fields.extend(origin_fields(origin));
        fields.push(("user", user(origin)));
        Reply::fields(fields)
    };
    let listed = Vec::from_iter(names.iter().take(filter.count.min(SHOWN)).map(describe));
    ctx.keys.db = db;
    Ok(Reply::Array(listed))
}

fn past_lease(lease: &PastLease, now: Time) -> Reply {
    let (by, reason) = lease.ending.cause();
    let breaker = user(by);
    let by = by.map(|by| format!("{} {}", by.address, by.name));
    let one = Some(lease).filter(|lease| lease.flushed().is_none());
    let mut fields = vec![
        ("name", Reply::bulk_or_null(one.map(|it| &it.name))),
        ("owner", Reply::bulk_or_null(lease.owner.as_ref())),
        ("token", number(one.map(|it| it.token.0))),
        ("event", Reply::bulk(lease.ending.name())),
        ("held_ms", number(one.map(|it| it.ended.since(it.granted)))),
        ("ago_ms", Reply::count(now.since(lease.ended))),
    ];
    fields.extend(origin_fields(lease.origin.as_ref()));
    fields.push((
        "broken_by",
        Reply::bulk_or_null(by.as_deref().map(str::trim_end)),
    ));
    fields.push(("reason", Reply::bulk_or_null(reason)));
    fields.push(("user", user(lease.origin.as_ref())));
    fields.push(("broken_by_user", breaker));
    fields.extend(lease.flushed().map(|count| ("leases", Reply::count(count))));
    Reply::fields(fields)
}

fn history(ctx: &mut Context, args: Args) -> CommandResult {
    let (now, history) = (ctx.keys.now.time(), &ctx.keys.table.activity().history);
    let list = match args.first().map(|word| Keyword::of(word)).as_deref() {
        Some(b"reach") if args.len() == 1 => {
            let reach = |list| number(history.reach(list, now));
            return Ok(Reply::fields([
                ("expiries_ms", reach(PastList::Expiries)),
                ("breaks_ms", reach(PastList::Breaks)),
            ]));
        }
        Some(b"expiries") => Some(PastList::Expiries),
        Some(b"breaks") => Some(PastList::Breaks),
        _ => None,
    };
    let filter = Filter::parse(&args[list.iter().len()..], 100, Scanned::Members)?;
    let reader = ctx.session.user.clone();
    let work = history.iter().map(|it| reader.reading_work(&it.name)).sum();
    rights::admit_work(ctx, work)?;
    let is_wanted = |lease: &&PastLease| match lease.flushed() {
        // It has no name, and may have ended a lease on any.
        Some(_) => list == Some(PastList::Breaks),
        None => {
            list.is_none_or(|list| list == lease.list())
                && filter.matches(&lease.name)
                && reader.may_read_kept(&lease.name)
        }
    };
    let leases = ctx.keys.table.activity().history.iter();
    let wanted = leases.filter(|it| it.db == ctx.keys.db).filter(is_wanted);
    let listed = wanted.take(filter.count).map(|it| past_lease(it, now));
    Ok(Reply::Array(listed.collect()))
}
