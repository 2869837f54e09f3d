//! The requests that only look.

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::caller::Caller;
use super::operations::crowded;
use super::pipe::Command;
use super::problem::Problem;
use super::routes::Operation;
use crate::limits;

const USUAL_PAGE: u32 = 100;

/// Describes a name's holders and waiters. A free name has the type `none`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Info {}

/// Lists a page of names. Go on until the cursor is "0": a page may be empty before that.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    /// From the page before.
    #[schemars(pattern(r"^\+?[0-9]+$"))]
    cursor: Option<String>,
    /// A pattern for names, as in SCAN.
    #[serde(rename = "match")]
    pattern: Option<String>,
    /// About how many names to look at. 100 if left out.
    #[schemars(range(min = 1, max = limits::API_PAGE_NAMES))]
    count: Option<u32>,
    /// Only keys of this type.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Only names that this owner holds. It may end with `*`.
    owner: Option<String>,
    /// Only names that are held from this address. It may end with `*`.
    address: Option<String>,
}

/// Reads a stock. 404 if the name has none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Stock {}

/// Gives the exclusive holder, as soon as its token differs from `token` or the wait is over.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Observe {
    /// The one last seen. 0, the default, stands for no holder.
    #[schemars(range(min = 0))]
    token: Option<i64>,
    #[schemars(range(min = 0))]
    wait_ms: Option<i64>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Observed {
    /// 0 if there is no exclusive holder.
    token: i64,
    owner: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct StockLevel {
    stock: i64,
    /// The units that are not reserved.
    available: i64,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Page {
    /// For the next page, or "0" after the last.
    cursor: String,
    locks: Vec<Summary>,
}

/// Fields that the command has beyond those described here are passed on.
type Others = Map<String, Value>;

#[derive(Deserialize, Serialize, JsonSchema)]
struct Summary {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    /// Of the oldest lease.
    token: Option<i64>,
    /// Of the oldest lease.
    age_ms: Option<i64>,
    holder_count: i64,
    waiter_count: i64,
    stock: Option<i64>,
    available: Option<i64>,
    /// Until the first lease ends.
    next_end_ms: Option<i64>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Description {
    /// Oldest first.
    holders: Vec<Holder>,
    /// In the order of the queue.
    waiters: Vec<Waiter>,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Holder {
    token: i64,
    age_ms: i64,
    since_renewal_ms: i64,
    /// -1 with no TTL.
    left_ms: i64,
    /// The shortest cap on its hold time.
    max_hold_ms: Option<i64>,
    #[serde(flatten)]
    claimant: Claimant,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Waiter {
    ttl_ms: i64,
    waited_ms: i64,
    #[serde(flatten)]
    claimant: Claimant,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Claimant {
    owner: Option<String>,
    /// `exclusive`, `shared`, `limit` or `stock`.
    kind: String,
    units: Option<i64>,
    range: Option<[i64; 2]>,
    address: Option<String>,
    client_name: Option<String>,
    user: Option<String>,
    #[serde(flatten)]
    others: Others,
}

impl Operation for Info {
    type Answer = Description;
    const IS_READ: bool = true;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<Description, Problem> {
        caller.call(Command::new("LOCK.INFO").word(name)).await
    }
}

impl Operation for List {
    type Answer = Page;
    const IS_READ: bool = true;

    async fn run(self, _: &[u8], caller: Caller<'_>) -> Result<Page, Problem> {
        let (count, most) = (self.count.unwrap_or(USUAL_PAGE), limits::API_PAGE_NAMES);
        if !(1..=most).contains(&count) {
            let detail = format!("count is from 1 to {most}");
            return Err(Problem::invalid(Some("count"), detail));
        }
        let command = Command::new("LOCK.LIST")
            .word(self.cursor.as_deref().unwrap_or("0"))
            .option("COUNT", [count])
            .option("MATCH", self.pattern)
            .option("TYPE", self.kind)
            .option("OWNER", self.owner)
            .option("ADDRESS", self.address);
        caller.call(command).await
    }
}

impl Operation for Stock {
    type Answer = StockLevel;
    const IS_READ: bool = true;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<StockLevel, Problem> {
        let level: Option<_> = caller.call(Command::new("LOCK.STOCK").word(name)).await?;
        let none = || Problem::new(StatusCode::NOT_FOUND, "NOSTOCK", "that name has no stock");
        level.ok_or_else(none)
    }
}

impl Operation for Observe {
    type Answer = Observed;
    const IS_READ: bool = true;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<Observed, Problem> {
        let wait = self.wait_ms.unwrap_or(0).max(0).unsigned_abs();
        let place = (wait > 0).then(|| caller.place().ok_or_else(crowded));
        let _place = place.transpose()?;
        let command = Command::new("LOCK.OBSERVE")
            .word(name)
            .number(self.token.unwrap_or(0))
            .option("WAIT", self.wait_ms);
        caller.call_waiting(command, wait).await
    }
}
