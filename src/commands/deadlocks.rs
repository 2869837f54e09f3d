//! LOCK.DEADLOCKS, and which cycles a user is shown.

use super::arguments::integer;
use super::error::{SYNTAX, fixed};
use super::lock_reports::claim_fields;
use super::{Args, CommandResult, Context, Outcome, Session, Wait};
use crate::clock::Time;
use crate::limits;
use crate::resp::Reply;
use crate::table::{Cycle, Findings, Link};
use crate::users::User;

const CYCLES: usize = 100;
const MOST_CYCLES: usize = 1000;
/// A reply that has grown to this gets no further cycle.
const REPLY_BYTES: usize = 4 << 20;
/// A step of a search costs about as much as listing this many keys.
const ITEMS_PER_STEP: usize = 8;

pub(super) fn list(ctx: &mut Context, args: Args) -> CommandResult<Outcome> {
    let most = match args {
        [] => CYCLES,
        [option, count] if option.eq_ignore_ascii_case(b"count") => match integer(count)? {
            count @ 1.. => (count as usize).min(MOST_CYCLES),
            _ => return Err(SYNTAX),
        },
        _ => return Err(SYNTAX),
    };
    ctx.admit_items(ITEMS_PER_STEP * limits::DEADLOCK_STEPS)?;
    let (table, now) = (&mut *ctx.keys.table, ctx.keys.now.time());
    match table.deadlocks_now(now) {
        Some(found) => Ok(Outcome::Reply(deadlock_reply(
            &found,
            ctx.session,
            most,
            now,
        ))),
        None if ctx.nested => Err(fixed(
            "ERR too many are waiting to look for deadlocks inside a script or a transaction",
        )),
        None => {
            let order = table.order_deadlock_search();
            Ok(Outcome::block(Wait::Deadlocks { order, most }, Time::NEVER))
        }
    }
}

/// Those whose every name it may read. A user with very many patterns is shown only the first.
pub(crate) fn readable_cycles<'a>(
    found: &'a Findings,
    reader: &'a User,
) -> impl Iterator<Item = &'a Cycle> {
    let mut work = 0;
    found.cycles.iter().filter(move |cycle| {
        cycle.links.iter().all(|link| {
            work += reader.reading_work(&link.name);
            work <= limits::RIGHTS_WORK && reader.may_read(&link.name)
        })
    })
}

pub(crate) fn deadlock_reply(found: &Findings, session: &Session, most: usize, now: Time) -> Reply {
    let (may_select, mut bytes) = (session.user.may_run_named("select"), 0);
    let cycles = readable_cycles(found, &session.user);
    let cycles = cycles.filter(|cycle| may_select || cycle.db == session.db);
    let listed = cycles.take(most).map_while(|cycle| {
        (bytes < REPLY_BYTES).then(|| {
            let waits = cycle.links.iter().map(|link| describe(link, now));
            let reply = Reply::fields([
                ("db", Reply::count(cycle.db)),
                ("length", Reply::count(cycle.length)),
                ("waits", Reply::Array(waits.collect())),
            ]);
            bytes += reply.weight();
            reply
        })
    });
    Reply::Array(listed.collect())
}

fn describe(link: &Link, now: Time) -> Reply {
    let token = link.token.map_or(Reply::Null, |it| Reply::count(it.0));
    let mut fields = vec![
        ("owner", Reply::bulk(&link.owner)),
        ("name", Reply::bulk(&link.name)),
        ("waits_for", Reply::bulk(&link.waits_for)),
        ("token", token),
        ("waited_ms", Reply::count(now.since(link.since))),
    ];
    fields.extend(claim_fields(link.claim));
    Reply::fields(fields)
}
