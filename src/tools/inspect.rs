//! `leasehold show` and `break`, and what they share with `ls`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::{Result, bail};
use leasehold_client::raw::{Connection, Record};
use redis::cmd;
use serde_json::json;

use super::cells::{Cells, Column, table};
use super::target::Target;
use super::{last_run, output};
use crate::escape::escape;
use crate::table::{DATABASES, Db};

const HISTORY_LENGTH: usize = 10;

pub(super) const SUMMARY: &[Column] = &[
    ("DB", "db"),
    ("NAME", "name"),
    ("TYPE", "type"),
    ("TOKEN", "token"),
    ("HOLDERS", "holder_count"),
    ("WAITERS", "waiter_count"),
    ("BLOCKED", "blocked_ms"),
    ("AGE", "age_ms"),
    ("ENDS IN", "next_end_ms"),
    ("STOCK", "stock"),
    ("AVAILABLE", "available"),
    ("TIED", "tied_count"),
];
const HOLDERS: &[Column] = &[
    ("HOLDER", "owner"),
    ("TOKEN", "token"),
    ("KIND", "kind"),
    ("UNITS", "units"),
    ("RANGE", "range"),
    ("AGE", "age_ms"),
    ("SINCE RENEWAL", "since_renewal_ms"),
    ("LEFT", "left_ms"),
    ("SESSION", "session"),
    ("MAX HOLD", "max_hold_ms"),
    ("USER", "user"),
    ("ADDRESS", "address"),
    ("CLIENT", "client_name"),
];
const WAITERS: &[Column] = &[
    ("WAITER", "owner"),
    ("KIND", "kind"),
    ("UNITS", "units"),
    ("RANGE", "range"),
    ("TTL", "ttl_ms"),
    ("WAITED", "waited_ms"),
    ("SESSION", "session"),
    ("USER", "user"),
    ("ADDRESS", "address"),
    ("CLIENT", "client_name"),
];
const HISTORY: &[Column] = &[
    ("PAST HOLDER", "owner"),
    ("TOKEN", "token"),
    ("EVENT", "event"),
    ("LEASES", "leases"),
    ("AGO", "ago_ms"),
    ("HELD", "held_ms"),
    ("USER", "user"),
    ("ADDRESS", "address"),
    ("CLIENT", "client_name"),
    ("BROKEN BY", "broken_by"),
    ("AS USER", "broken_by_user"),
    ("REASON", "reason"),
];

#[derive(clap::Args)]
pub(super) struct Common {
    /// The database, in place of the URL's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(Db).range(..DATABASES as i64))]
    pub db: Option<Db>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    target: Target,
}

impl Common {
    pub(super) async fn connection(&self) -> Result<Connection> {
        let mut connection = self.target.connection()?;
        if let Some(db) = self.db {
            connection.select(db.into()).await?;
        }
        Ok(connection)
    }
}

/// What `look` finds in each other database that the user may select.
pub(super) async fn look_elsewhere<T>(
    mut connection: Connection,
    look: impl AsyncFn(&mut Connection) -> Result<Option<T>>,
) -> Result<Vec<(Db, T)>> {
    let (own, mut found) = (connection.db(), Vec::new());
    for db in (0..DATABASES as Db).filter(|db| i64::from(*db) != own) {
        match connection.select(db.into()).await {
            Err(refusal) if !refusal.is_unavailable() => break,
            outcome => outcome?,
        }
        found.extend(look(&mut connection).await?.map(|it| (db, it)));
    }
    Ok(found)
}

#[derive(clap::Args)]
pub(crate) struct Show {
    /// The lock's name
    name: OsString,

    #[command(flatten)]
    common: Common,
}

impl Show {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let mut connection = self.common.connection().await?;
        let name = self.name.as_bytes();
        let mut summary: Record = connection.call(cmd("LOCK.INFO").arg(name)).await?;
        let holders = summary.take_records("holders")?;
        let last_run = last_run::fetch(&mut connection, name, &holders).await?;
        let sections = [
            ("holders", holders, HOLDERS),
            ("waiters", summary.take_records("waiters")?, WAITERS),
            ("history", history(&mut connection, name).await?, HISTORY),
        ];
        let reach: Option<Record> = connection
            .call_if_allowed(cmd("LOCK.HISTORY").arg("REACH"))
            .await?;
        let elsewhere = match is_in_use(&summary) {
            true => Vec::new(),
            false => other_databases(connection, name).await?,
        };
        if self.common.json {
            let mut json = summary.to_json();
            for (field, records, _) in sections {
                json[field] = records.iter().map(Record::to_json).collect();
            }
            json["last_run"] = last_run.as_ref().map(Record::to_json).into();
            json["history_reach"] = reach.as_ref().map(Record::to_json).into();
            json["other_databases"] = json!(elsewhere);
            output::print_json(&json)?;
            return Ok(ExitCode::SUCCESS);
        }
        output::print(table(&[summary], SUMMARY))?;
        for db in elsewhere {
            output::print(format_args!("Database {db} has this name: add --db {db}"))?;
        }
        for (_, records, columns) in sections {
            if !records.is_empty() {
                output::print(format_args!("\n{}", table(&records, columns)))?;
            }
        }
        for (list, field) in [
            ("expiries", "expiries_ms"),
            ("breaks and flushes", "breaks_ms"),
        ] {
            if let Some(time) = reach.as_ref().and_then(|reach| reach.cell(field)) {
                output::print(format_args!(
                    "\nThe history of {list} goes back only {time}."
                ))?;
            }
        }
        if let Some(record) = last_run {
            output::print(format_args!("\n{}", table(&[record], last_run::COLUMNS)))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The other databases in which the name is held or awaited.
async fn other_databases(connection: Connection, name: &[u8]) -> Result<Vec<Db>> {
    let info = cmd("LOCK.INFO").arg(name).clone();
    let used = async |connection: &mut Connection| {
        Ok(Some(connection.call(&info).await?).filter(is_in_use))
    };
    let found = look_elsewhere(connection, used).await?;
    Ok(found.into_iter().map(|(db, _)| db).collect())
}

fn is_in_use(summary: &Record) -> bool {
    summary.cell("type").is_some_and(|kind| kind != "none")
        || summary.number("waiter_count") > Some(0)
}

/// The name's last expiries, and its last breaks and flushes however many expiries have followed.
async fn history(connection: &mut Connection, name: &[u8]) -> Result<Vec<Record>> {
    let options = ("MATCH", glob_for(name), "COUNT", HISTORY_LENGTH);
    let mut leases: Vec<Record> = connection.call(cmd("LOCK.HISTORY").arg(&options)).await?;
    let breaks = cmd("LOCK.HISTORY").arg("BREAKS").arg(&options).clone();
    if let Some(breaks) = connection.call_if_allowed::<Vec<Record>>(&breaks).await? {
        leases.retain(|lease| lease.cell("event").as_deref() == Some("expired"));
        leases.extend(breaks);
        leases.sort_by_key(|lease| lease.number("ago_ms"));
    }
    Ok(leases)
}

/// The pattern that matches only `name`.
fn glob_for(name: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::new();
    for &byte in name {
        if br"*?[\".contains(&byte) {
            pattern.push(b'\\');
        }
        pattern.push(byte);
    }
    pattern
}

#[derive(clap::Args)]
pub(crate) struct Break {
    /// The lock's name
    name: OsString,

    /// The lease's token, from `leasehold show`, so that the next holder is not hit by mistake
    token: u64,

    /// Why, for the lock's history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    common: Common,
}

impl Break {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let (name, token) = (self.name.as_bytes(), self.token);
        let mut command = cmd("LOCK.BREAK");
        command.arg(name).arg(token);
        command.arg(self.reason.map(|reason| ("REASON", reason)));
        let mut connection = self.common.connection().await?;
        let broken: bool = connection.call(&command).await?;
        if self.common.json {
            let name = output::decode(name);
            output::print_json(&json!({ "name": name, "token": token, "broken": broken }))?;
        } else if broken {
            output::print(format_args!("Broke lease {token} on {}.", escape(name)))?;
        }
        if !broken {
            // Only a hint, and a user who may break need not be one who may look.
            let elsewhere = other_databases(connection, name).await.unwrap_or_default();
            let hint = |db| format!(". Database {db} has this name: add --db {db}");
            let hints = String::from_iter(elsewhere.into_iter().map(hint));
            bail!("no lease on {} has token {token}{hints}", escape(name));
        }
        Ok(ExitCode::SUCCESS)
    }
}
