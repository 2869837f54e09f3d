//! `leasehold deadlocks`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use leasehold_client::raw::Record;
use redis::cmd;

use super::cells::{Cells, Column, table};
use super::inspect::Common;
use super::output;

const CYCLES: usize = 1000;
/// A busy server with a crowd of waiters searches over many turns.
const PATIENCE: Duration = Duration::from_secs(60);

const WAITS: &[Column] = &[
    ("OWNER", "owner"),
    ("WANTS", "name"),
    ("KIND", "kind"),
    ("UNITS", "units"),
    ("RANGE", "range"),
    ("WAITED", "waited_ms"),
    ("WAITS FOR", "waits_for"),
    ("TOKEN", "token"),
];

#[derive(clap::Args)]
pub(crate) struct Deadlocks {
    #[command(flatten)]
    common: Common,
}

impl Deadlocks {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let mut connection = self.common.connection().await?;
        let request = || {
            (
                cmd("LOCK.DEADLOCKS").arg(("COUNT", CYCLES)).clone(),
                PATIENCE,
            )
        };
        let mut cycles: Vec<Record> = connection.call_blocking(request).await?;
        if let Some(db) = self.common.db {
            cycles.retain(|cycle| cycle.number("db") == Some(db.into()));
        }
        let (mut objects, mut tables) = (Vec::new(), Vec::new());
        for mut cycle in cycles {
            let waits = cycle.take_records("waits")?;
            let mut object = cycle.to_json();
            object["waits"] = waits.iter().map(Record::to_json).collect();
            objects.push(object);
            let [db, length] = ["db", "length"].map(|it| cycle.number(it).unwrap_or(0));
            let shown = match waits.len() as i64 {
                shown if shown < length => format!(", of which {shown} are shown"),
                _ => String::new(),
            };
            let rows = table(&waits, WAITS);
            tables.push(format!(
                "A cycle of {length} waits in database {db}{shown}:\n{rows}"
            ));
        }
        if self.common.json {
            output::print_json(&objects.into())?;
        } else if tables.is_empty() {
            output::print("No deadlocks.")?;
        } else {
            output::print(tables.join("\n\n"))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
