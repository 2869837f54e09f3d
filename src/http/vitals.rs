//! The server's figures at one instant.

use serde::Serialize;

use crate::commands::Totals;
use crate::engine::Inspection;
use crate::status::{ServingState, Status};
use crate::table::{DATABASES, Db, Histogram};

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
}

impl Vitals {
    pub(super) fn read(engine: Inspection) -> Self {
        let (table, activity) = (&*engine.table, engine.table.activity());
        let status = engine.status();
        let serving = engine.serving == ServingState::Serving;
        Self {
            serving,
            population: serving.then(|| Population {
                keys: (0..DATABASES as Db).map(|db| table.key_counts(db).0).sum(),
                holders: table.holder_count(),
                waiters: table.waiter_count(),
            }),
            grants: activity.grants,
            refusals: activity.refusals,
            releases: activity.releases,
            expiries: activity.expiries,
            breaks: activity.breaks,
            clients: status.clients,
            memory: table.used_memory(),
            max_memory: engine.max_memory,
            wait: activity.wait.clone(),
            hold: activity.hold.clone(),
            totals: engine.stats.totals(),
            refused_connections: engine.refused_connections,
            status,
        }
    }
}
