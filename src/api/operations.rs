//! The requests that take, keep and end leases. Each only turns fields into a command's words, and
//! its reply into an answer. The command judges the values.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::{Caller, typed};
use super::pipe::{Command, Reply};
use super::problem::Problem;
use super::reports::StockLevel;
use super::routes::Operation;
use crate::limits;

const NO_TTL: i64 = -1;

/// Takes a lease, waiting its turn. 409 if it is not granted.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Acquire {
    /// How long the lease lasts, from its grant.
    #[schemars(range(min = 1))]
    ttl_ms: i64,
    /// Identifies one holder. If left out it is made up, and the request cannot be retried.
    #[schemars(length(min = 1))]
    owner: Option<String>,
    /// How long to queue.
    #[schemars(range(min = 0))]
    wait_ms: Option<i64>,
    /// Hold it together with other shared leases.
    shared: Option<bool>,
    /// Hold only from this start up to this end.
    range: Option<[i64; 2]>,
    /// Hold units of a semaphore that has this many.
    #[schemars(range(min = 1))]
    limit: Option<i64>,
    /// How many units of the semaphore, or of the name's stock.
    #[schemars(range(min = 1))]
    units: Option<i64>,
    /// The longest that it may be held, from its grant. A renewal past that gets 409 MAXHOLD.
    #[schemars(range(min = 1))]
    max_hold_ms: Option<i64>,
    /// More names, to be granted at the same instant.
    also: Option<Vec<String>>,
    /// End the lease when this other one ends.
    session: Option<Session>,
    /// Refuse at once a wait that would close a cycle of owners.
    no_deadlock: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Session {
    name: String,
    #[schemars(range(min = 0))]
    token: i64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Granted {
    owner: String,
    #[serde(flatten)]
    lease: Lease,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Lease {
    /// The fencing token.
    token: i64,
    /// When the server ran the request. -1 with no TTL, and null if the user may not check it.
    left_ms: Option<i64>,
}

impl Operation for Acquire {
    type Answer = Granted;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<Granted, Problem> {
        let made_up = || hex::encode(rand::random::<[u8; 16]>());
        let (owner, also) = (self.owner.unwrap_or_else(made_up), self.also);
        let waits = self.wait_ms.is_some_and(|wait| wait > 0);
        let place = waits.then(|| caller.place()).flatten();
        // With no place it may still have a lock that is free.
        let is_crowded = waits && place.is_none();
        let wait = self.wait_ms.filter(|_| !is_crowded);
        let mut command = on_lease("LOCK.ACQUIRE", name, &owner)
            .number(self.ttl_ms)
            .option("WAIT", wait)
            .flag("SHARED", self.shared == Some(true))
            .option("LIMIT", self.limit)
            .option("UNITS", self.units)
            .flag("NODEADLOCK", self.no_deadlock == Some(true))
            .option("MAXHOLD", self.max_hold_ms)
            .option("ALSO", also.iter().flatten());
        if let Some([start, end]) = self.range {
            command = command.word("RANGE").number(start).number(end);
        }
        if let Some(Session { name, token }) = self.session {
            command = command.word("SESSION").word(name).number(token);
        }
        let commands = with_checks(command, name, also, &owner)?;
        let wait = wait.unwrap_or(0).max(0).unsigned_abs();
        let replies = caller.pipeline(commands, wait).await?;
        match lease(replies)? {
            Some(lease) => Ok(Granted { owner, lease }),
            None if is_crowded => Err(crowded()),
            None => Err(Problem::conflict(
                "HELD",
                "others hold the lock, or are ahead in its queue",
            )),
        }
    }
}

/// Makes a lease last at least `ttl_ms` from now. 409 if it is no longer held.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Renew {
    #[schemars(length(min = 1))]
    owner: String,
    #[schemars(range(min = 1))]
    ttl_ms: i64,
    /// Act only on the grant that has this token.
    #[schemars(range(min = 0))]
    token: Option<i64>,
    /// Resize a counted lease.
    #[schemars(range(min = 1))]
    units: Option<i64>,
    /// More names. All are renewed, or none.
    also: Option<Vec<String>>,
}

impl Operation for Renew {
    type Answer = Lease;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<Lease, Problem> {
        let command = on_lease("LOCK.RENEW", name, &self.owner)
            .number(self.ttl_ms)
            .option("TOKEN", self.token)
            .option("UNITS", self.units)
            .option("ALSO", self.also.iter().flatten());
        let commands = with_checks(command, name, self.also, &self.owner)?;
        let replies = caller.pipeline(commands, 0).await?;
        lease(replies)?.ok_or_else(not_held)
    }
}

/// Ends an owner's leases.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Release {
    #[schemars(length(min = 1))]
    owner: String,
    /// Act only on the grant that has this token.
    #[schemars(range(min = 0))]
    token: Option<i64>,
    /// More names.
    also: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Released {
    /// How many leases it ended.
    released: i64,
}

impl Operation for Release {
    type Answer = Released;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<Released, Problem> {
        let command = on_lease("LOCK.RELEASE", name, &self.owner)
            .option("TOKEN", self.token)
            .option("ALSO", self.also.iter().flatten());
        let released = caller.call(command).await?;
        Ok(Released { released })
    }
}

/// Looks at an owner's lease. 409 if it is not held.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Check {
    #[schemars(length(min = 1))]
    owner: String,
    /// Count only the grant that has this token.
    #[schemars(range(min = 0))]
    token: Option<i64>,
}

impl Operation for Check {
    type Answer = Lease;
    const IS_READ: bool = true;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<Lease, Problem> {
        let command = on_lease("LOCK.CHECK", name, &self.owner).option("TOKEN", self.token);
        let held: Option<_> = caller.call(command).await?;
        let (token, left_ms) = held.ok_or_else(not_held)?;
        Ok(Lease { token, left_ms })
    }
}

/// Turns a reservation into a sale. 409 if it is not held.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Commit {
    #[schemars(length(min = 1))]
    owner: String,
    /// The reservation's. It makes the request safe to retry.
    #[schemars(range(min = 0))]
    token: Option<i64>,
    /// Sell this many, whatever is reserved. More than are reserved need room, as in a resize.
    #[schemars(range(min = 1))]
    units: Option<i64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Sold {
    token: i64,
}

impl Operation for Commit {
    type Answer = Sold;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<Sold, Problem> {
        let command = on_lease("LOCK.COMMIT", name, &self.owner)
            .option("TOKEN", self.token)
            .option("UNITS", self.units);
        let token: Option<_> = caller.call(command).await?;
        token.map(|token| Sold { token }).ok_or_else(not_held)
    }
}

/// Ends the lease that has this token, whoever holds it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Break {
    #[schemars(range(min = 0))]
    token: i64,
    /// For the history and the audit log.
    reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Broken {
    /// False if no lease on the name has that token.
    broken: bool,
}

impl Operation for Break {
    type Answer = Broken;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<Broken, Problem> {
        let command = Command::new("LOCK.BREAK").word(name).number(self.token);
        let count: i64 = caller.call(command.option("REASON", self.reason)).await?;
        Ok(Broken { broken: count > 0 })
    }
}

/// Sets a stock or adds to it. Give one of the two fields.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ChangeStock {
    set: Option<i64>,
    /// It may be negative. It is not safe to retry.
    add: Option<i64>,
}

impl Operation for ChangeStock {
    type Answer = StockLevel;

    async fn run(self, name: &[u8], caller: Caller<'_>) -> Result<StockLevel, Problem> {
        if self.set.is_some() == self.add.is_some() {
            return Err(Problem::invalid(Some("set"), "give either set or add"));
        }
        let command = Command::new("LOCK.STOCK").word(name);
        let command = command.option("SET", self.set).option("ADD", self.add);
        caller.call(command).await
    }
}

fn on_lease(command: &str, name: &[u8], owner: &str) -> Command {
    Command::new(command).word(name).word(owner)
}

/// A grant or a renewal, and behind it a `LOCK.CHECK` of each name, since any may end first.
fn with_checks(
    command: Command,
    name: &[u8],
    also: Option<Vec<String>>,
    owner: &str,
) -> Result<Vec<Command>, Problem> {
    let also = also.unwrap_or_default();
    // The command's error would not say which name it means.
    if also.iter().any(|it| it.len() > limits::LOCK_TEXT_BYTES) {
        let detail = format!("a name may have at most {} bytes", limits::LOCK_TEXT_BYTES);
        return Err(Problem::invalid(Some("also"), detail));
    }
    // With more, the command is refused.
    let others = also.iter().take(limits::LOCK_NAMES);
    let names = [name].into_iter().chain(others.map(String::as_bytes));
    let checks = names.map(|name| on_lease("LOCK.CHECK", name, owner));
    Ok([command].into_iter().chain(checks).collect())
}

/// From the replies to [`with_checks`].
fn lease(mut replies: Vec<Reply>) -> Result<Option<Lease>, Problem> {
    let grant = replies.remove(0);
    let grant = grant.map_err(|error| Problem::from_reply(&error))?;
    let Some(token) = typed::<Option<i64>>(grant)? else {
        return Ok(None);
    };
    let mut times = Vec::new();
    for check in replies {
        let held: Option<(i64, i64)> = match check {
            Ok(held) => typed(held)?,
            Err(error) if error.starts_with("NOPERM") => {
                let left_ms = None;
                return Ok(Some(Lease { token, left_ms }));
            }
            // Its own status would say that nothing has happened.
            Err(_) => return Err(Problem::unknown_outcome()),
        };
        // The token is the first name's. Those that are renewed with it may have others.
        let held = held.filter(|(same, _)| *same == token || !times.is_empty());
        times.push(held.map_or(0, |(_, left)| left));
    }
    let least = times.into_iter().filter(|left| *left != NO_TTL).min();
    let left_ms = Some(least.unwrap_or(NO_TTL));
    Ok(Some(Lease { token, left_ms }))
}

fn not_held() -> Problem {
    Problem::conflict("NOTHELD", "this owner has no such lease")
}

pub(super) fn crowded() -> Problem {
    Problem::unavailable("BUSY", "too many HTTP requests are waiting")
}
