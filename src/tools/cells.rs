//! The maps in replies to LOCK.INFO and the other reports, as table cells and as JSON.

use std::time::Duration;

use leasehold_client::raw::Record;
use redis::Value;

use super::output;
use crate::escape::escape;

/// A column's heading, and the field that it shows.
pub(super) type Column = (&'static str, &'static str);

pub(super) trait Cells {
    fn to_json(&self) -> serde_json::Value;
    fn cell(&self, field: &str) -> Option<String>;
}

impl Cells for Record {
    fn to_json(&self) -> serde_json::Value {
        let fields = self.0.iter();
        fields.map(|(field, value)| (field, json(value))).collect()
    }

    fn cell(&self, field: &str) -> Option<String> {
        match self.field(field) {
            Value::Int(ms) if field.ends_with("_ms") => Some(time(*ms)),
            value => text(value).filter(|text| !text.is_empty()),
        }
    }
}

/// Leaves out the columns that no record fills.
pub(super) fn table(records: &[Record], columns: &[Column]) -> String {
    let mut columns = columns.to_vec();
    columns.retain(|(_, field)| records.iter().any(|record| record.cell(field).is_some()));
    let rows = records.iter().map(|record| {
        let cells = columns.iter().map(|(_, field)| record.cell(field));
        cells.map(|cell| cell.unwrap_or("-".into())).collect()
    });
    output::table(columns.iter().map(|(heading, _)| *heading), rows)
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Int(number) => Some(number.to_string()),
        Value::BulkString(bytes) => Some(escape(bytes)),
        Value::SimpleString(word) => Some(escape(word.as_bytes())),
        Value::Array(range) => {
            let ends: Vec<_> = range.iter().filter_map(text).collect();
            Some(ends.join(".."))
        }
        _ => None,
    }
}

fn json(value: &Value) -> serde_json::Value {
    match value {
        Value::Int(number) => (*number).into(),
        Value::BulkString(bytes) => output::decode(bytes).into(),
        Value::SimpleString(word) => word.as_str().into(),
        Value::Array(items) => items.iter().map(json).collect(),
        _ => serde_json::Value::Null,
    }
}

fn time(ms: i64) -> String {
    let time = match u64::try_from(ms) {
        Err(_) => return "no TTL".into(),
        Ok(ms @ ..1000) => Duration::from_millis(ms),
        Ok(ms) => Duration::from_secs(ms / 1000),
    };
    humantime::format_duration(time).to_string()
}
