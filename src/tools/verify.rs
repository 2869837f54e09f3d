//! `leasehold verify`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::output;
use crate::commit::image::{Image, Kind, LogEnd, Source};
use crate::commit::startup::millis;
use crate::escape::escape;
use crate::table::{DATABASES, Db};

const UNKNOWN_END: &str = "`synced` is damaged or missing, so the log may lack records";

#[derive(clap::Args)]
pub(crate) struct Verify {
    /// A backup, a snapshot file, or the directory of a stopped server or member
    path: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let source = Source::read(&self.path)?;
        ensure!(
            source.log_end != LogEnd::Unknown,
            "in {}, {UNKNOWN_END}. A restore takes those that are sound",
            self.path.display()
        );
        match self.json {
            true => output::print_json(&to_json(&source))?,
            false => output::print(format_args!("{}\nNo damage was found.", describe(&source)))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The databases that have keys, and how many.
fn databases(image: &Image) -> impl Iterator<Item = (Db, usize)> {
    let counts = (0..DATABASES as Db).map(|db| (db, image.table.key_counts(db).0));
    counts.filter(|(_, keys)| *keys > 0)
}

fn key_count(image: &Image) -> usize {
    databases(image).map(|(_, keys)| keys).sum()
}

pub(super) fn date(time: SystemTime) -> String {
    /// humantime prints no year after 9999, or before 1970.
    const LAST: Duration = Duration::from_secs(253_402_300_799);
    let time = time.clamp(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + LAST);
    humantime::format_rfc3339_seconds(time).to_string()
}

pub(super) fn describe(source: &Source) -> String {
    let image = &source.image;
    let mut rows = Vec::new();
    let mut row = |label: &str, value: String| rows.push(format!("{label:<12}{value}"));
    match &source.kind {
        Kind::Backup => row("Source", "a backup".into()),
        Kind::Snapshot => row("Source", "a lone server's snapshot".into()),
        Kind::LoneServer => row("Source", "a lone server's directory".into()),
        Kind::Member {
            name,
            voters,
            term,
            index,
        } => {
            let name = escape(name.as_bytes());
            row("Source", format!("the directory of the member {name}"));
            row("Voters", escape(voters.join(", ").as_bytes()).to_string());
            row("Last entry", format!("term {term}, index {index}"));
        }
    }
    row("Format", source.format.to_string());
    row("Written", date(image.written));
    row("Keys", key_count(image).to_string());
    for (db, keys) in databases(image) {
        row("", format!("{keys} in database {db}"));
    }
    row("Leases", image.table.holder_count().to_string());
    row("Scripts", image.table.script_count().to_string());
    row("Last token", image.table.last_token().0.to_string());
    row(
        "Wait owed",
        humantime::format_duration(image.wait).to_string(),
    );
    match source.log_end {
        LogEnd::Sound => {}
        LogEnd::Torn => row("Log", "its unsynced end is torn, and does not count".into()),
        LogEnd::Unknown => row("Log", UNKNOWN_END.into()),
    }
    rows.join("\n")
}

fn to_json(source: &Source) -> Value {
    let image = &source.image;
    let (kind, member) = match &source.kind {
        Kind::Backup => ("backup", Value::Null),
        Kind::Snapshot => ("snapshot", Value::Null),
        Kind::LoneServer => ("server", Value::Null),
        Kind::Member {
            name,
            voters,
            term,
            index,
        } => (
            "member",
            json!({"name": name, "voters": voters, "term": term, "index": index}),
        ),
    };
    let databases = databases(image).map(|(db, keys)| (db.to_string(), keys));
    json!({
        "kind": kind,
        "member": member,
        "format": source.format.0,
        "written": date(image.written),
        "keys": key_count(image),
        "databases": Value::from_iter(databases),
        "leases": image.table.holder_count(),
        "scripts": image.table.script_count(),
        "last_token": image.table.last_token().0,
        "wait_owed": millis(image.wait),
        "torn_tail": source.log_end == LogEnd::Torn,
    })
}
