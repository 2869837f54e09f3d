//! `leasehold ls`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use leasehold_client::raw::{self, Connection, Record};
use redis::{Value, cmd};

use super::cells::{Cells, Column, table};
use super::inspect::{Common, SUMMARY, look_elsewhere};
use super::output;
use crate::glob;

const NAMES_PER_CALL: usize = 1000;

const BLOCKED: &[Column] = &[
    ("NAME", "name"),
    ("DB", "db"),
    ("BLOCKED", "blocked_ms"),
    ("WAITERS", "waiter_count"),
    ("SINCE TRY", "since_try_ms"),
    ("HOLDER", "owner"),
    ("TOKEN", "token"),
    ("SINCE RENEWAL", "since_renewal_ms"),
    ("ENDS IN", "next_end_ms"),
    ("ADDRESS", "address"),
    ("CLIENT", "client_name"),
];

#[derive(clap::Args)]
pub(crate) struct List {
    /// List only the names that match this glob
    #[arg(default_value = "*")]
    pattern: OsString,

    /// List the names whose holder keeps somebody out, longest first, over all databases
    #[arg(long, conflicts_with_all = ["owner", "address", "db"])]
    blocked: bool,

    /// List this owner's locks, over all databases. End it with * to give only its start
    #[arg(long, allow_hyphen_values = true)]
    owner: Option<OsString>,

    /// List the locks held from this address, over all databases. It too may end with *
    #[arg(long, value_name = "IP[:PORT]")]
    address: Option<OsString>,

    #[command(flatten)]
    common: Common,
}

impl List {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let mut connection = self.common.connection().await?;
        if self.blocked {
            self.list_blocked(connection).await?;
        } else if self.owner.is_some() || self.address.is_some() {
            self.list_by_holder(connection).await?;
        } else {
            let locks = self.scan(&mut connection, usize::MAX).await?;
            match locks.is_empty() && !self.common.json {
                true => self.say_where(connection).await?,
                false => self.print(&locks, SUMMARY, "")?,
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn options(&self) -> (&str, Vec<u8>, &str, usize) {
        let pattern = glob::as_typed(self.pattern.as_bytes());
        ("MATCH", pattern, "COUNT", NAMES_PER_CALL)
    }

    async fn list_blocked(&self, mut connection: Connection) -> Result<()> {
        let command = cmd("LOCK.BLOCKED").arg(self.options()).clone();
        let names: Vec<Record> = connection.call(&command).await?;
        self.print(&names, BLOCKED, "No name is blocked.")
    }

    async fn list_by_holder(&self, mut connection: Connection) -> Result<()> {
        let scan = async |connection: &mut Connection| {
            let mut locks = self.scan(connection, usize::MAX).await?;
            for lock in &mut locks {
                lock.0.insert("db".into(), Value::Int(connection.db()));
            }
            Ok(Some(locks))
        };
        let mut locks = scan(&mut connection).await?.unwrap_or_default();
        if self.common.db.is_none() {
            let others = look_elsewhere(connection, scan).await?;
            locks.extend(others.into_iter().flat_map(|(_, locks)| locks));
            locks.sort_by_key(|lock| lock.number("db"));
        }
        self.print(&locks, SUMMARY, "No locks.")
    }

    async fn say_where(&self, connection: Connection) -> Result<()> {
        let own = connection.db();
        let first = async |connection: &mut Connection| Ok(self.scan(connection, 1).await?.pop());
        let elsewhere = look_elsewhere(connection, first).await?;
        match elsewhere.is_empty() {
            true => output::print("No locks.")?,
            false => output::print(format_args!("No locks in database {own}."))?,
        }
        let pattern = self.pattern.as_bytes();
        if elsewhere.is_empty() && pattern.ends_with(br"\*") && !pattern.ends_with(br"\\*") {
            output::print(r"In a pattern, \* is a star. A backslash and then anything is \\*.")?;
        }
        for (db, _) in elsewhere {
            output::print(format_args!("Database {db} has some: add --db {db}"))?;
        }
        Ok(())
    }

    /// The locks of one database by name, until it has `enough`.
    async fn scan(&self, connection: &mut Connection, enough: usize) -> Result<Vec<Record>> {
        let owner = self.owner.as_ref().map(|it| ("OWNER", it.as_bytes()));
        let address = self.address.as_ref().map(|it| ("ADDRESS", it.as_bytes()));
        let options = (self.options(), owner, address);
        Ok(raw::scan(connection, options, enough, Duration::ZERO).await?)
    }

    fn print(&self, locks: &[Record], columns: &[Column], if_none: &str) -> Result<()> {
        if self.common.json {
            output::print_json(&locks.iter().map(Record::to_json).collect())?;
        } else if locks.is_empty() {
            output::print(if_none)?;
        } else {
            output::print(table(locks, columns))?;
        }
        Ok(())
    }
}
