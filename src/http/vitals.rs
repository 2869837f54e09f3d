//! The server's figures at one instant.

use serde::Serialize;
use serde_json::Value;

use super::describe;
use crate::clock::Now;
use crate::commands::Totals;
use crate::engine::Inspection;
use crate::status::{ServingState, Status};
use crate::table::{DATABASES, Db, Histogram, PrefixCounts, Table};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Default, Serialize)]
pub(super) struct Vitals {
    pub serving: bool,
    /// `None` unless it is serving.
    pub population: Option<Population>,
    pub grants: u64,
    pub refusals: u64,
    pub releases: u64,
    pub expiries: u64,
    pub breaks: u64,
    pub clients: usize,
    pub memory: usize,
    pub max_memory: usize,
    /// The page works out rates by this clock, and sees a restart in it.
    pub uptime_ms: u64,
    /// Null unless it leads a group.
    pub leadership: Value,
    #[serde(skip)]
    pub prefixes: Vec<(String, PrefixCounts)>,
    #[serde(skip)]
    pub wait: Histogram,
    #[serde(skip)]
    pub hold: Histogram,
    #[serde(skip)]
    pub totals: Totals,
    #[serde(skip)]
    pub refused_connections: u64,
    #[serde(skip)]
    pub status: Status,
}

#[derive(Serialize)]
pub(super) struct Population {
    pub keys: usize,
    pub holders: usize,
    pub waiters: usize,
    pub keys_without_ttl: usize,
    /// Exempt names count in neither of these.
    pub blocked_names: usize,
    pub longest_blocked_ms: u64,
    pub deadlocks: usize,
}

impl Population {
    fn count(table: &mut Table, now: Now) -> Self {
        let mut blocked = table.blocked_names(now.time());
        blocked.retain(|name| !name.is_exempt);
        let deadlocks = table.recent_deadlocks(now.time()).count;
        let counts = || (0..DATABASES as Db).map(|db| table.key_counts(db));
        Self {
            keys: counts().map(|(keys, _)| keys).sum(),
            holders: table.holder_count(),
            waiters: table.waiter_count(),
            keys_without_ttl: counts().map(|(keys, expiring)| keys - expiring).sum(),
            blocked_names: blocked.len(),
            longest_blocked_ms: blocked.first().map_or(0, |name| name.millis),
            deadlocks,
        }
    }
}

impl Vitals {
    pub(super) fn read(engine: Inspection) -> Self {
        let status = engine.status();
        let serving = engine.serving == ServingState::Serving;
        let population = serving.then(|| Population::count(engine.table, engine.now));
        let (table, activity) = (&*engine.table, engine.table.activity());
        Self {
            serving,
            population,
            prefixes: activity.prefix_counts(),
            grants: activity.grants,
            refusals: activity.refusals,
            releases: activity.releases,
            expiries: activity.expiries,
            breaks: activity.breaks,
            clients: status.clients,
            memory: table.used_memory(),
            max_memory: engine.max_memory,
            uptime_ms: status.uptime.as_millis() as u64,
            leadership: status
                .commit
                .group
                .as_ref()
                .and_then(describe::leadership)
                .into(),
            wait: activity.wait.clone(),
            hold: activity.hold.clone(),
            totals: engine.stats.totals(),
            refused_connections: engine.refused_connections,
            status,
        }
    }
}
