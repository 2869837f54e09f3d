//! Locks and members as JSON for the status page. Whatever a client chose becomes one printable line.

use serde_json::{Value, json};

use crate::clock::Now;
use crate::escape::escape;
use crate::status::{GroupStatus, MemberHealth};
use crate::table::{
    Claim, Cycle, Db, HolderReport, KEPT_TEXT_BYTES, Link, Origin, PastLease, Report, SessionLease,
    WaiterReport,
};
use crate::users::User;

const SHOWN_BYTES: usize = 512;
const SHOWN_WAITS: usize = 20;

fn text(bytes: &[u8]) -> String {
    match bytes.split_at_checked(SHOWN_BYTES) {
        Some((start, [_, ..])) => escape(start) + "…",
        _ => escape(bytes),
    }
}

/// What the page asks for a lock by. History and contention counts may hold only a name's start,
/// which is another lock's name.
fn id_if_whole(name: &[u8]) -> Option<String> {
    (name.len() < KEPT_TEXT_BYTES).then(|| hex::encode(name))
}

fn client(origin: Option<&Origin>) -> Value {
    origin.map_or(Value::Null, |origin| {
        let [address, name, user] =
            [&origin.address, &origin.name, &origin.user].map(|it| text(it.as_bytes()));
        json!({ "address": address, "name": name, "user": user })
    })
}

/// In words, because JavaScript would round the ends of a range.
fn claim(claim: Claim) -> String {
    let kind = claim.name();
    match (claim, claim.range()) {
        (
            Claim::Counted {
                units,
                limit: Some(limit),
            },
            _,
        ) => format!("{units} of {limit}"),
        (Claim::Counted { units, limit: None }, _) => format!("{units} of the stock"),
        (_, Some((start, end))) => format!("{kind} [{start}, {end})"),
        (_, None) => kind.into(),
    }
}

fn holder(holder: &HolderReport) -> Value {
    json!({
        "owner": holder.owner.as_deref().map(text),
        "token": holder.token.0,
        "claim": claim(holder.claim),
        "age_ms": holder.age,
        "since_renewal_ms": holder.since_renewal,
        "left_ms": holder.left,
        "max_hold_ms": holder.max_hold,
        "client": client(holder.origin.as_ref()),
    })
}

fn waiter(waiter: &WaiterReport) -> Value {
    json!({
        "owner": text(&waiter.owner),
        "claim": claim(waiter.claim),
        "ttl_ms": waiter.ttl,
        "waited_ms": waiter.waited,
        "client": client(waiter.origin.as_ref()),
    })
}

pub(super) fn lock(db: Db, report: &Report) -> Value {
    let summary = &report.summary;
    json!({
        "db": db,
        "id": hex::encode(&summary.name),
        "name": text(&summary.name),
        "type": summary.kind.map(|kind| kind.name()),
        "age_ms": summary.age,
        "next_end_ms": summary.next_end,
        "blocked_ms": summary.blockage.map(|it| it.millis),
        "since_try_ms": summary.blockage.and_then(|it| it.since_try),
        "holder_count": summary.holders,
        "waiter_count": summary.waiters,
        "tied_count": summary.tied,
        "stock": summary.stock.map(|units| units.to_string()),
        "available": summary.available.map(|units| units.to_string()),
        "holders": Value::from_iter(report.holders.iter().map(holder)),
        "waiters": Value::from_iter(report.waiters.iter().map(waiter)),
    })
}

/// As [`lock`], with those sessions of its holders and waiters that `reader` may read.
pub(super) fn lock_with_sessions(db: Db, report: &Report, reader: &User) -> Value {
    let link = |session: &SessionLease| {
        let name = &*session.name;
        let link = || json!({ "db": db, "id": hex::encode(name), "name": text(name) });
        reader.may_read(name).then(link)
    };
    let mut described = lock(db, report);
    for (row, holder) in report.holders.iter().enumerate() {
        described["holders"][row]["session"] = holder.session.as_ref().and_then(link).into();
    }
    for (row, waiter) in report.waiters.iter().enumerate() {
        described["waiters"][row]["session"] = waiter.session.as_ref().and_then(link).into();
    }
    described
}

pub(super) fn rows(rows: &[(Db, Report)]) -> Value {
    rows.iter().map(|(db, report)| lock(*db, report)).collect()
}

pub(super) fn contended(db: Db, report: &Report, count: u64) -> Value {
    let name = &report.summary.name;
    let mut row = match id_if_whole(name) {
        Some(_) => lock(db, report),
        None => json!({ "db": db, "name": text(name) }),
    };
    row["found_taken"] = count.into();
    row
}

pub(super) fn cycle(cycle: &Cycle, now: Now) -> Value {
    let wait = |link: &Link| {
        json!({
            "db": cycle.db,
            "id": hex::encode(&link.name),
            "name": text(&link.name),
            "owner": text(&link.owner),
            "claim": claim(link.claim),
            "waited_ms": now.time().since(link.since),
            "waits_for": text(&link.waits_for),
            "token": link.token.map(|token| token.0),
        })
    };
    let waits = Value::from_iter(cycle.links.iter().take(SHOWN_WAITS).map(wait));
    json!({ "length": cycle.length, "waits": waits })
}

pub(super) fn history(leases: &[PastLease], now: Now) -> Value {
    let past = |lease: &PastLease| {
        let (by, reason) = lease.ending.cause();
        let one = Some(lease).filter(|lease| lease.flushed().is_none());
        json!({
            "db": lease.db,
            "id": one.and_then(|it| id_if_whole(&it.name)),
            "name": one.map(|it| text(&it.name)),
            "leases": lease.flushed(),
            "owner": lease.owner.as_deref().map(text),
            "event": lease.ending.name(),
            "held_ms": one.map(|it| it.ended.since(it.granted)),
            "ago_ms": now.time().since(lease.ended),
            "client": client(lease.origin.as_ref()),
            "broken_by": client(by),
            "reason": reason.map(text),
        })
    };
    leases.iter().map(past).collect()
}

/// What only the leader knows of its group.
pub(super) fn leadership(group: &GroupStatus) -> Option<Value> {
    let member = |member: &MemberHealth| {
        json!({
            "name": member.name,
            "is_in_touch": member.is_in_touch,
            "has_caught_up": member.has_caught_up,
            "silence_ms": member.silence.map(|time| time.as_millis() as u64),
        })
    };
    let health = group.health.as_ref()?;
    Some(json!({
        "leader": group.node,
        "term": group.term,
        "tenure_ms": health.tenure.as_millis() as u64,
        "failure_tolerance": health.failure_tolerance,
        "members": Value::from_iter(health.members.iter().map(member)),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::OriginId;
    use crate::testing::rig::{Rig, settings};
    use crate::users::{Directory, Listed};

    #[test]
    fn a_session_is_shown_only_to_those_who_may_read_it() {
        let mut rig = Rig::in_memory(settings());
        let client = rig.connect();
        rig.call(client, "LOCK.ACQUIRE s p 100");
        let token = rig.table().last_token().0;
        rig.call(client, &format!("LOCK.ACQUIRE k a 100 SESSION s {token}"));
        let mut keys = rig.table().view(0, Now::default(), OriginId::UNKNOWN);
        let (report, users) = (keys.report(b"k", 1), Directory::new(None));
        let file = b"user all on nopass ~* +@all\nuser few on nopass ~k +@all";
        users.replace(Listed::parse(file, true).unwrap());
        for (user, shown) in [("all", json!("s")), ("few", Value::Null)] {
            let users = users.current();
            let lock = lock_with_sessions(0, &report, users.get(user.as_bytes()).unwrap());
            assert_eq!(lock["holders"][0]["session"]["name"], shown);
        }
    }

    #[test]
    fn only_what_cannot_be_read_is_escaped() {
        assert_eq!(
            text(r#"{"é": 'ताला 锁'}"#.as_bytes()),
            r#"{"é": 'ताला 锁'}"#
        );
        assert_eq!(text(b"a\n\x1b\xff"), r"a\n\u{1b}\xff");
        assert_eq!(text(br#"\xff\""#), r#"\\xff\\""#);
        assert_eq!(text("\u{202e}a\u{200b}".as_bytes()), r"\u{202e}a\u{200b}");
        assert_eq!(text(&[b'a'; 513]), "a".repeat(512) + "…");
    }
}
