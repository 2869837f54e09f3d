//! Who holds and who waits. Bytes that are not UTF-8 are replaced.

use std::ops::Range;
use std::time::Duration;

use redis::{FromRedisValue, ParsingError, Value, cmd};

use crate::client::PATIENCE;
use crate::raw::{self, Record};
use crate::{Client, Error, Result};

/// The most that the server gives at once.
const COUNT: (&str, usize) = ("COUNT", 1000);
/// A busy server with a crowd of waiters searches for deadlocks over many turns.
const SEARCH_TIME: Duration = Duration::from_secs(60);

impl Client {
    /// One name, with up to 1,000 of its holders and as many waiters.
    pub async fn info(&self, name: &str) -> Result<Info> {
        self.call(cmd("LOCK.INFO").arg(name)).await
    }

    /// Every name of this database that matches the glob, in order.
    pub async fn list(&self, pattern: &str) -> Result<Vec<Summary>> {
        let (mut connection, options) = (self.connection(), ("MATCH", pattern, COUNT));
        let records = raw::scan(&mut connection, options, usize::MAX, PATIENCE).await;
        let records = records.map_err(Error::explained)?;
        Ok(records
            .iter()
            .map(Summary::read)
            .collect::<Result<_, _>>()?)
    }

    /// Up to 1,000 names of all databases whose holder keeps somebody out, longest first.
    pub async fn blocked(&self, pattern: &str) -> Result<Vec<Blocked>> {
        let options = ("MATCH", pattern, COUNT);
        self.call(cmd("LOCK.BLOCKED").arg(options)).await
    }

    /// Up to 1,000 cycles of owners that wait for one another, over all databases.
    pub async fn deadlocks(&self) -> Result<Vec<Deadlock>> {
        let request = || (cmd("LOCK.DEADLOCKS").arg(COUNT).clone(), SEARCH_TIME);
        let cycles = self.connection().call_blocking(request).await;
        cycles.map_err(Error::explained)
    }

    /// Up to 1,000 leases of this database that expired or were broken, newest first.
    pub async fn history(&self, pattern: &str) -> Result<Vec<PastLease>> {
        let options = ("MATCH", pattern, COUNT);
        self.call(cmd("LOCK.HISTORY").arg(options)).await
    }

    /// Ends the lease on `name` that has this token, whoever holds it. False if there is none,
    /// which is also the answer when a first try broke it and its reply was lost.
    pub async fn break_lease(&self, name: &str, token: u64, reason: Option<&str>) -> Result<bool> {
        let reason = reason.map(|reason| ("REASON", reason));
        (self.call(cmd("LOCK.BREAK").arg((name, token)).arg(reason))).await
    }
}

/// Declares a report. Each field names the server's field that it is read from.
macro_rules! report {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty = $key:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $name {
            fn read(record: &Record) -> Result<Self, ParsingError> {
                Ok(Self { $($field: Field::from_field(record, $key)?,)* })
            }
        }

        impl FromRedisValue for $name {
            fn from_redis_value(map: Value) -> Result<Self, ParsingError> {
                Self::read(&redis::from_redis_value(map)?)
            }
        }
    };
}

report! {
    /// One name in brief.
    Summary {
        /// The name itself.
        name: String = "name",
        /// As `TYPE` gives it: `none` for a free name.
        key_type: String = "type",
        /// Of the oldest lease.
        token: Option<u64> = "token",
        /// Of the oldest lease.
        age: Option<Duration> = "age_ms",
        /// All of them, even when a list is cut short.
        holder_count: u64 = "holder_count",
        /// All of them, even when a list is cut short.
        waiter_count: u64 = "waiter_count",
        /// The units that are not sold.
        stock: Option<u64> = "stock",
        /// The units that are not reserved either.
        available: Option<u64> = "available",
        /// Until the first lease ends.
        next_end: Option<Duration> = "next_end_ms",
        /// For a session, how many leases are tied to it.
        tied_count: Option<u64> = "tied_count",
    }
}

report! {
    /// One name in full.
    Info {
        /// What [`Client::list`] gives too.
        summary: Summary = "",
        /// Oldest first.
        holders: Vec<HolderInfo> = "holders",
        /// In the order of the queue.
        waiters: Vec<WaiterInfo> = "waiters",
        /// How long the holder has kept somebody out.
        blocked: Option<Duration> = "blocked_ms",
        /// Since a polling client last asked.
        since_try: Option<Duration> = "since_try_ms",
    }
}

report! {
    /// What a lease or a request covers.
    Extent {
        /// `exclusive`, `shared`, `limit` or `stock`.
        kind: String = "kind",
        /// Of a counted lease.
        units: Option<u64> = "units",
        /// `None` for the whole name.
        range: Option<Range<i64>> = "range",
    }
}

report! {
    /// The connection that last asked. The server forgets it at a restart.
    Origin {
        /// Its IP address and port.
        address: Option<String> = "address",
        /// As `CLIENT SETNAME` gave it.
        client_name: Option<String> = "client_name",
        /// Whom it logged in as.
        user: Option<String> = "user",
    }
}

report! {
    /// A lease that is held.
    HolderInfo {
        /// `None` for a key that is not a string.
        owner: Option<String> = "owner",
        /// The fencing token.
        token: u64 = "token",
        /// What it covers.
        extent: Extent = "",
        /// Since the grant.
        age: Duration = "age_ms",
        /// Since the last renewal.
        since_renewal: Duration = "since_renewal_ms",
        /// `None` with no TTL.
        left: Option<Duration> = "left_ms",
        /// The shortest cap that applies.
        max_hold: Option<Duration> = "max_hold_ms",
        /// Who last took or renewed it.
        origin: Origin = "",
        /// The name of the session that it is tied to.
        session: Option<String> = "session",
        /// The token of that session.
        session_token: Option<u64> = "session_token",
    }
}

report! {
    /// A request in the queue.
    WaiterInfo {
        /// Who waits.
        owner: String = "owner",
        /// What it asks for.
        extent: Extent = "",
        /// The TTL that it asks for.
        ttl: Duration = "ttl_ms",
        /// Since it joined the queue.
        waited: Duration = "waited_ms",
        /// Where it came from.
        origin: Origin = "",
        /// The name of the session that it would be tied to.
        session: Option<String> = "session",
        /// The token of that session.
        session_token: Option<u64> = "session_token",
    }
}

report! {
    /// A name whose holder keeps somebody out.
    Blocked {
        /// The name's database.
        db: u64 = "db",
        /// The name.
        summary: Summary = "",
        /// How long the holder has kept somebody out.
        blocked: Option<Duration> = "blocked_ms",
        /// Since a polling client last asked. `None` while somebody is queued.
        since_try: Option<Duration> = "since_try_ms",
        /// Of the oldest holder.
        owner: Option<String> = "owner",
        /// Of the oldest holder.
        since_renewal: Option<Duration> = "since_renewal_ms",
        /// Of the oldest holder.
        origin: Origin = "",
    }
}

report! {
    /// A cycle of waits.
    Deadlock {
        /// Its database.
        db: u64 = "db",
        /// How many waits it has, even when the list is cut short.
        length: u64 = "length",
        /// Each is for the owner of the next.
        waits: Vec<Wait> = "waits",
    }
}

report! {
    /// One link of a cycle.
    Wait {
        /// Who waits.
        owner: String = "owner",
        /// For which name.
        name: String = "name",
        /// The owner in its way.
        waits_for: String = "waits_for",
        /// Of that owner's lease. `None` if that owner is ahead in the queue.
        token: Option<u64> = "token",
        /// Since it joined the queue.
        waited: Duration = "waited_ms",
        /// What it asks for.
        extent: Extent = "",
    }
}

report! {
    /// A lease that expired or was broken.
    PastLease {
        /// Cut to 1 KiB.
        name: String = "name",
        /// Cut to 1 KiB.
        owner: Option<String> = "owner",
        /// The fencing token.
        token: u64 = "token",
        /// `expired` or `broken`.
        event: String = "event",
        /// How long it was held.
        held: Duration = "held_ms",
        /// How long ago it ended.
        ago: Duration = "ago_ms",
        /// Of its holder.
        origin: Origin = "",
        /// The breaker's address and client name.
        broken_by: Option<String> = "broken_by",
        /// The breaker's user.
        broken_by_user: Option<String> = "broken_by_user",
        /// What the breaker gave as its reason.
        reason: Option<String> = "reason",
    }
}

trait Field: Sized {
    fn from_field(record: &Record, key: &str) -> Result<Self, ParsingError>;
}

/// The server gives -1 for a time that has no end.
impl<T: Field> Field for Option<T> {
    fn from_field(record: &Record, key: &str) -> Result<Self, ParsingError> {
        match record.field(key) {
            Value::Nil | Value::Int(-1) => Ok(None),
            _ => T::from_field(record, key).map(Some),
        }
    }
}

macro_rules! fields {
    ($($type:ty = $read:expr;)*) => {
        $(impl Field for $type {
            fn from_field(record: &Record, key: &str) -> Result<Self, ParsingError> {
                let read: fn(&Record, &str) -> Result<Self, ParsingError> = $read;
                read(record, key)
            }
        })*
    };
}

fields! {
    u64 = Record::get;
    String = |record, key| Ok(String::from_utf8_lossy(&record.get::<Vec<u8>>(key)?).into());
    Duration = |record, key| record.get(key).map(Duration::from_millis);
    Range<i64> = |record, key| record.get(key).map(|(start, end)| start..end);
    Vec<HolderInfo> = Record::get;
    Vec<WaiterInfo> = Record::get;
    Vec<Wait> = Record::get;
    // The fields of these lie in the same map.
    Summary = |record, _| Summary::read(record);
    Extent = |record, _| Extent::read(record);
    Origin = |record, _| Origin::read(record);
}
