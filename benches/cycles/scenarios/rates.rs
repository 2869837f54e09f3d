//! Cycles per second, one row for each workload.

use std::path::Path;

use anyhow::Result;

use crate::load::{self, Shape};
use crate::options::Options;
use crate::process::scratch_dir;
use crate::report::{Against, Comparison, Results, Section, Target, details};
use crate::server::{Contender, Product};
use crate::stats::Round;
use crate::workload::Workload;

pub(crate) const TABLE: &str = "table";
pub(crate) const DURABILITY: &str = "durability";
pub(crate) const USERS: &str = "rights";

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) groups: &'static [&'static str],
    label: &'static str,
    workload: Workload,
    shape: Shape,
    leasehold_flags: &'static [&'static str],
    peers: Peers,
    target: Option<f64>,
    /// The most that its p99 may be, as a multiple of the peer's.
    p99_target: Option<f64>,
}

enum Peers {
    WithoutPersistence,
    RedisSyncingEveryWrite,
    /// Leasehold has a users file, and its peer is itself without one.
    ItselfWithoutUsers,
}

const SYNC: &[&str] = &["--durability", "sync"];

const PIPELINED: Row = Row {
    name: "pipelined",
    groups: &[TABLE],
    label: "50 x 16, compare-and-delete",
    workload: Workload::CompareAndDelete,
    shape: Shape::PIPELINED,
    leasehold_flags: &[],
    peers: Peers::WithoutPersistence,
    target: Some(2.6),
    p99_target: None,
};

const LUA: Row = Row {
    name: "lua",
    label: "50 x 1, Lua unlock",
    workload: Workload::LuaUnlock,
    shape: Shape::UNPIPELINED,
    target: Some(1.5),
    ..PIPELINED
};

pub(crate) const ROWS: &[Row] = &[
    Row {
        groups: &[TABLE, DURABILITY],
        ..PIPELINED
    },
    Row {
        name: "pipelined-lua",
        label: "50 x 16, Lua unlock",
        workload: Workload::LuaUnlock,
        target: Some(3.0),
        ..PIPELINED
    },
    Row {
        name: "pipelined-interpreted",
        label: "50 x 16, Lua unlock that must be interpreted",
        workload: Workload::InterpretedUnlock,
        target: None,
        ..PIPELINED
    },
    Row {
        name: "pipelined-hash",
        label: "50 x 16, re-entrant hash lock in Lua",
        workload: Workload::ReentrantHash,
        target: Some(1.0),
        ..PIPELINED
    },
    LUA,
    Row {
        name: "lua-vs-fsync",
        label: "50 x 1, Lua unlock, against syncing Redis",
        peers: Peers::RedisSyncingEveryWrite,
        target: Some(2.5),
        ..LUA
    },
    Row {
        name: "sync-vs-fsync",
        label: "50 x 1, Lua unlock, `sync` mode against syncing Redis",
        leasehold_flags: SYNC,
        peers: Peers::RedisSyncingEveryWrite,
        target: Some(1.2),
        p99_target: Some(1.2),
        ..LUA
    },
    Row {
        name: "single",
        label: "1 x 1, Lua unlock",
        shape: Shape::new(1, 1),
        target: Some(1.05),
        ..LUA
    },
    Row {
        name: "users",
        groups: &[USERS],
        label: "50 x 16, compare-and-delete, 100 users of 10 patterns",
        peers: Peers::ItselfWithoutUsers,
        target: Some(0.95),
        ..PIPELINED
    },
    Row {
        name: "users-lua",
        groups: &[USERS],
        label: "50 x 16, Lua unlock, 100 users of 10 patterns",
        workload: Workload::LuaUnlock,
        peers: Peers::ItselfWithoutUsers,
        target: Some(0.95),
        ..PIPELINED
    },
    Row {
        name: "memory-mode",
        groups: &[DURABILITY],
        label: "50 x 16, compare-and-delete, `memory` mode",
        leasehold_flags: &["--durability", "memory"],
        target: None,
        ..PIPELINED
    },
    Row {
        name: "sync-mode",
        groups: &[DURABILITY],
        label: "50 x 16, compare-and-delete, `sync` mode",
        leasehold_flags: SYNC,
        target: None,
        ..PIPELINED
    },
];

pub(crate) struct Measured {
    comparisons: Vec<Comparison>,
    details: Vec<Vec<String>>,
}

impl Row {
    pub(crate) async fn measure(&self, options: &Options) -> Result<Measured> {
        let files = scratch_dir()?;
        let contenders = self.contenders(options, files.path())?;
        let mut subjects = Vec::new();
        for contender in &contenders {
            let server = contender.start().await?;
            let cycle = self.workload.prepare(&server).await?;
            subjects.push((server, cycle));
        }
        let rounds = load::compare(&subjects, self.shape, options.rounds(), options).await?;
        let results = Results::new(contenders.iter().map(Contender::name), rounds);
        let target = options.speed_target(self.target).map(Target::RatioAtLeast);
        let rate = results.compare(self.label, Against::Highest, target, Round::per_second);
        let p99 = self.p99_target.map(|most| {
            let (label, target) = ("The same, p99 in µs", Some(Target::RatioAtMost(most)));
            results.compare(label, Against::Lowest, target, |round| round.latency.p99)
        });
        Ok(Measured {
            comparisons: [rate].into_iter().chain(p99).collect(),
            details: details(self.label, &results),
        })
    }

    fn contenders(&self, options: &Options, files: &Path) -> Result<Vec<Contender>> {
        let leasehold = Contender::leasehold(options).with(self.leasehold_flags);
        if let Peers::ItselfWithoutUsers = self.peers {
            let path = files.join("users");
            std::fs::write(&path, hundred_users())?;
            let flag = format!("--users-file={}", path.display());
            return Ok(vec![
                leasehold.clone().with(&[&flag]),
                leasehold.named("No users"),
            ]);
        }
        let peers = Contender::peers(options).into_iter();
        let peers = peers.filter_map(|peer| match self.peers {
            _ if peer.product == Product::Leasehold => Some(peer.with(self.leasehold_flags)),
            Peers::RedisSyncingEveryWrite => (peer.product == Product::Redis)
                .then(|| peer.with(&["--appendonly", "yes", "--appendfsync", "always"])),
            _ => Some(peer),
        });
        Ok([leasehold].into_iter().chain(peers).collect())
    }
}

/// The load runs as `default`, and all its names match one of that user's patterns.
fn hundred_users() -> String {
    let line = |name: String| {
        let others = String::from_iter((1..10).map(|n| format!("~lock:{name}-{n}:* ")));
        format!("user {name} on nopass {others}~lock:cycles:* +@all -@dangerous +info\n")
    };
    let teams = (1..100).map(|number| format!("team{number}"));
    teams.chain(["default".into()]).map(line).collect()
}

pub(crate) fn section(rows: Vec<Measured>) -> Section {
    let (comparisons, details): (Vec<_>, Vec<_>) = rows
        .into_iter()
        .map(|row| (row.comparisons, row.details))
        .unzip();
    Section {
        title: "Cycles per second".to_owned(),
        note:
            "A cycle takes a 30 s lease on a fresh name with a fresh owner, waits for the reply, \
               and unlocks. Latency is that of the whole cycle. \"50 x 16\" is 50 connections with \
               16 cycles in flight on each. Leasehold runs in its default `lease` mode unless \
               another is named. The ratio is to the faster peer with persistence off; \
               \"syncing Redis\" has `appendfsync always`. Without pipelining the generator makes \
               as many system calls as the server, which pulls those ratios towards 1."
                .to_owned(),
        comparisons: comparisons.into_iter().flatten().collect(),
        details: details.concat(),
    }
}
