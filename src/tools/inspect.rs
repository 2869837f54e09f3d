//! `leasehold ls`, `show` and `break`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use redis::cmd;
use serde_json::json;

use super::record::{Column, Record, table};
use super::target::Target;
use super::{last_run, output};
use crate::escape::escape;

const NAMES_PER_CALL: usize = 1000;
const HISTORY_LENGTH: usize = 10;

const SUMMARY: &[Column] = &[
    ("NAME", "name"),
    ("TYPE", "type"),
    ("TOKEN", "token"),
    ("HOLDERS", "holder_count"),
    ("WAITERS", "waiter_count"),
    ("AGE", "age_ms"),
    ("ENDS IN", "next_end_ms"),
    ("STOCK", "stock"),
    ("AVAILABLE", "available"),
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
    ("USER", "user"),
    ("ADDRESS", "address"),
    ("CLIENT", "client_name"),
];
const HISTORY: &[Column] = &[
    ("PAST HOLDER", "owner"),
    ("TOKEN", "token"),
    ("EVENT", "event"),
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
struct Common {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub(crate) struct List {
    /// List only the names that match this glob
    #[arg(default_value = "*")]
    pattern: OsString,

    #[command(flatten)]
    common: Common,
}

impl List {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let mut connection = self.common.target.connection()?;
        // A scan has no order, and may give a name twice.
        let mut by_name = BTreeMap::new();
        let mut cursor = String::from("0");
        loop {
            let mut list = cmd("LOCK.LIST");
            list.arg(&cursor).arg(("COUNT", NAMES_PER_CALL));
            list.arg(("MATCH", self.pattern.as_bytes()));
            let page: Vec<Record>;
            (cursor, page) = connection.call(&list).await?;
            for summary in page {
                by_name.insert(summary.name()?, summary);
            }
            if cursor == "0" {
                break;
            }
        }
        let summaries = Vec::from_iter(by_name.into_values());
        if self.common.json {
            output::print_json(&summaries.iter().map(Record::to_json).collect())?;
        } else if summaries.is_empty() {
            output::print("No locks.")?;
        } else {
            output::print(table(&summaries, SUMMARY))?;
        }
        Ok(ExitCode::SUCCESS)
    }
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
        let mut connection = self.common.target.connection()?;
        let name = self.name.as_bytes();
        let mut summary: Record = connection.call(cmd("LOCK.INFO").arg(name)).await?;
        let mut history = cmd("LOCK.HISTORY");
        history.arg(("MATCH", glob_for(name), "COUNT", HISTORY_LENGTH));
        let holders = summary.take_records("holders")?;
        let last_run = last_run::fetch(&mut connection, name, &holders).await?;
        let sections = [
            ("holders", holders, HOLDERS),
            ("waiters", summary.take_records("waiters")?, WAITERS),
            ("history", connection.call(&history).await?, HISTORY),
        ];
        if self.common.json {
            let mut json = summary.to_json();
            for (field, records, _) in sections {
                json[field] = records.iter().map(Record::to_json).collect();
            }
            json["last_run"] = last_run.as_ref().map(Record::to_json).into();
            output::print_json(&json)?;
        } else {
            output::print(table(&[summary], SUMMARY))?;
            for (_, records, columns) in sections {
                if !records.is_empty() {
                    output::print(format_args!("\n{}", table(&records, columns)))?;
                }
            }
            if let Some(record) = last_run {
                output::print(format_args!("\n{}", table(&[record], last_run::COLUMNS)))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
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
        let broken: bool = self.common.target.connection()?.call(&command).await?;
        if self.common.json {
            let name = output::decode(name);
            output::print_json(&json!({ "name": name, "token": token, "broken": broken }))?;
        } else if broken {
            output::print(format_args!("Broke lease {token} on {}.", escape(name)))?;
        }
        ensure!(broken, "no lease on {} has token {token}", escape(name));
        Ok(ExitCode::SUCCESS)
    }
}
