//! The maps in replies to `LOCK.INFO` and the other reports.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use redis::{FromRedisValue, ParsingError, ToRedisArgs, Value, cmd};

use super::Connection;
use crate::Result;

/// Every field as the server sent it, on RESP2 or RESP3.
#[derive(Clone, Debug)]
pub struct Record(pub HashMap<String, Value>);

impl FromRedisValue for Record {
    fn from_redis_value(map: Value) -> Result<Self, ParsingError> {
        redis::from_redis_value(map).map(Self)
    }
}

impl<const N: usize> From<[(&str, Value); N]> for Record {
    fn from(fields: [(&str, Value); N]) -> Self {
        Self(fields.map(|(field, value)| (field.into(), value)).into())
    }
}

impl Record {
    /// Null if there is no such field.
    pub fn field(&self, field: &str) -> &Value {
        self.0.get(field).unwrap_or(&Value::Nil)
    }

    /// The field as a `T`.
    pub fn get<T: FromRedisValue>(&self, field: &str) -> Result<T, ParsingError> {
        redis::from_redis_value_ref(self.field(field))
    }

    /// `None` unless the field is an integer.
    pub fn number(&self, field: &str) -> Option<i64> {
        match self.field(field) {
            Value::Int(number) => Some(*number),
            _ => None,
        }
    }

    /// Removes a field that holds a list of maps.
    pub fn take_records(&mut self, field: &str) -> Result<Vec<Self>, ParsingError> {
        redis::from_redis_value(self.0.remove(field).unwrap_or(Value::Nil))
    }
}

/// The summaries that `LOCK.LIST` gives with these options, by name, until there are `enough`.
/// Each page outwaits an outage for `patience`.
pub async fn scan(
    connection: &mut Connection,
    options: impl ToRedisArgs,
    enough: usize,
    patience: Duration,
) -> Result<Vec<Record>> {
    // A scan has no order, and may give a name twice.
    let mut by_name = BTreeMap::<Vec<u8>, _>::new();
    let mut cursor = String::from("0");
    loop {
        let mut list = cmd("LOCK.LIST");
        list.arg(&cursor).arg(&options);
        let page: Vec<Record>;
        (cursor, page) = connection.call_for(patience, &list).await?;
        for summary in page {
            by_name.insert(summary.get("name")?, summary);
        }
        if cursor == "0" || by_name.len() >= enough {
            return Ok(by_name.into_values().collect());
        }
    }
}
