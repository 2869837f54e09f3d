//! What is measured, and the names that `--only` takes.

mod cluster;
mod contention;
mod group;
mod growth;
mod http;
mod leader_change;
mod libraries;
pub(crate) mod limits;
pub(crate) mod rates;
mod replication;
mod storage;
mod tail;
mod zookeeper;

use anyhow::Result;

use crate::options::Options;
use crate::report::Section;

const MILLION: usize = 1_000_000;

/// A measurement with a section of its own. The cycle rows are in [`rates::ROWS`].
#[derive(Clone, Copy)]
pub(crate) enum Scenario {
    Libraries,
    Memory,
    MemoryLongNames,
    Tail,
    Contention,
    GrowthLeases,
    GrowthIdle,
    Crowd,
    Restart,
    Migrate,
    Cluster,
    ZooKeeper,
    Follower,
    Refusal,
    Distance,
    LeaderChange,
    Http,
}

impl Scenario {
    pub(crate) const ALL: [Self; 17] = [
        Self::Libraries,
        Self::Memory,
        Self::MemoryLongNames,
        Self::Tail,
        Self::Contention,
        Self::GrowthLeases,
        Self::GrowthIdle,
        Self::Crowd,
        Self::Restart,
        Self::Migrate,
        Self::Cluster,
        Self::ZooKeeper,
        Self::Follower,
        Self::Refusal,
        Self::Distance,
        Self::LeaderChange,
        Self::Http,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Libraries => "libraries",
            Self::Memory => "memory",
            Self::MemoryLongNames => "memory-long-names",
            Self::Tail => "tail",
            Self::Contention => "contention",
            Self::GrowthLeases => "growth-leases",
            Self::GrowthIdle => "growth-idle",
            Self::Crowd => "crowd",
            Self::Restart => "restart",
            Self::Migrate => "migrate",
            Self::Cluster => "cluster",
            Self::ZooKeeper => "zookeeper",
            Self::Follower => "follower",
            Self::Refusal => "refusal",
            Self::Distance => "distance",
            Self::LeaderChange => "leader-change",
            Self::Http => "http",
        }
    }

    pub(crate) async fn measure(self, options: &Options) -> Result<Section> {
        match self {
            Self::Libraries => libraries::measure(options).await,
            Self::Memory => storage::memory(options).await,
            Self::MemoryLongNames => storage::memory_with_long_names(options).await,
            Self::Tail => tail::measure(options).await,
            Self::Contention => contention::measure(options).await,
            Self::GrowthLeases => growth::leases(options).await,
            Self::GrowthIdle => growth::idle_connections(options).await,
            Self::Crowd => growth::crowd(options).await,
            Self::Restart => storage::restart(options).await,
            Self::Migrate => storage::migrate(options).await,
            Self::Cluster => cluster::measure(options).await,
            Self::ZooKeeper => zookeeper::measure(options).await,
            Self::Follower => replication::follower(options).await,
            Self::Refusal => replication::refusal(options).await,
            Self::Distance => replication::distance(options).await,
            Self::LeaderChange => leader_change::measure(options).await,
            Self::Http => http::measure(options).await,
        }
    }
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let rows = rates::ROWS.iter().map(|row| row.name);
    let groups = [rates::TABLE, rates::DURABILITY, rates::USERS].into_iter();
    let scenarios = Scenario::ALL.map(Scenario::name);
    groups.chain(rows).chain(scenarios).chain([limits::NAME])
}
