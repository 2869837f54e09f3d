//! The hash in which `run --once-per` records a job's last run, as `show` reports it.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use leasehold_client::raw::{Connection, Record};
use redis::{Value, cmd};

use super::cells::{Cells, Column};
use crate::table::LAST_RUN_SUFFIX;

pub(super) const NOT_STARTED: &str = "not started";

pub(super) const COLUMNS: &[Column] = &[
    ("LAST RUN", "run"),
    ("STARTED", "started"),
    ("AGO", "ago_ms"),
    ("TOOK", "took_ms"),
    ("STATE", "state"),
    ("STATUS", "status"),
];

/// It begins with the lock's name, so that a right to that prefix covers both.
pub(super) fn key(name: &[u8]) -> Vec<u8> {
    [name, LAST_RUN_SUFFIX].concat()
}

/// `None` if there is no record, or none that this client may read.
pub(super) async fn fetch(
    connection: &mut Connection,
    name: &[u8],
    holders: &[Record],
) -> Result<Option<Record>> {
    let stored = connection
        .call_if_allowed(cmd("HGETALL").arg(key(name)))
        .await?;
    let Some(stored): Option<Record> = stored else {
        return Ok(None);
    };
    let number = |field| stored.cell(field)?.parse::<u64>().ok();
    let Some(started) = number("started_ms") else {
        return Ok(None);
    };
    // A user that may only read has no right to TIME.
    let now = connection.call::<(u64, u64)>(&cmd("TIME")).await.ok();
    let now = now.map(|(seconds, micros)| seconds * 1000 + micros / 1000);
    let holds = |holder: &Record| holder.field("owner") == stored.field("owner");
    let state = match stored.cell("status").as_deref() {
        Some("0") => "succeeded",
        Some(NOT_STARTED) => NOT_STARTED,
        Some(_) => "failed",
        None if holders.iter().any(holds) => "running",
        None => "unknown",
    };
    // Anyone may have written the hash, and later years cannot be formatted.
    let date = SystemTime::UNIX_EPOCH + Duration::from_secs((started / 1000).min(253_402_300_799));
    let text = |text: &dyn ToString| Value::BulkString(text.to_string().into());
    let integer = |number: Option<u64>| number.map_or(Value::Nil, |it| Value::Int(it as i64));
    let since_start = |end: Option<u64>| integer(end.map(|end| end.saturating_sub(started)));
    Ok(Some(Record::from([
        ("run", stored.field("run").clone()),
        ("started", text(&humantime::format_rfc3339_seconds(date))),
        ("ago_ms", since_start(now)),
        ("took_ms", since_start(number("ended_ms"))),
        ("state", text(&state)),
        ("status", integer(number("status"))),
    ])))
}
