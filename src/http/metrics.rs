//! The figures in Prometheus's format. No label names a lock, so the number of series is bounded.

use std::fmt;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::vitals::{VERSION, Vitals};
use crate::net::ServerTls;
use crate::reload::{Live, Reloader};
use crate::status::{GroupHealth, GroupStatus, MemberHealth, Role};
use crate::table::{self, PrefixCounts};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What can be read without the engine.
#[derive(Clone)]
pub(super) struct Instruments {
    pub sync_seconds: Histogram,
    pub reloader: Reloader,
    pub tls: Option<Live<ServerTls>>,
    pub client_port: u16,
}

/// With no vitals, because the engine does not answer, it still says that the server is not ready.
pub(super) fn render(vitals: Option<&Vitals>, instruments: &Instruments) -> String {
    let mut metrics = Metrics(Registry::with_prefix("leasehold"));
    let is_ready = vitals.is_some_and(|vitals| vitals.status.obstacle().is_none());
    let build = Info::new([("version", VERSION)]);
    metrics.0.register("build", "The running version", build);
    metrics.flag("ready", "1 if /readyz answers 200", is_ready);
    let help = "How long each sync of the log took";
    metrics
        .0
        .register("sync_seconds", help, instruments.sync_seconds.clone());
    metrics.gauge(
        "client_port",
        "The port for Redis clients",
        instruments.client_port,
    );
    metrics.add_files(instruments);
    if let Some(vitals) = vitals {
        metrics.add_leases(vitals);
        metrics.add_prefixes(vitals);
        metrics.add_server(vitals);
        metrics.add_traffic(vitals);
        if let Some(group) = &vitals.status.commit.group {
            let status = &vitals.status;
            metrics.add_group(group, status.serving.obstacle(status.now).is_none());
            group.health.iter().for_each(|it| metrics.add_health(it));
        }
    }
    let mut page = String::new();
    text::encode(&mut page, &metrics.0).expect("a string takes any text");
    page
}

struct Metrics(Registry);

impl Metrics {
    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<i64>) {
        let value = value.try_into().unwrap_or(i64::MAX);
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn flag(&mut self, name: &str, help: &str, value: bool) {
        self.gauge(name, help, u8::from(value));
    }

    fn add_files(&mut self, instruments: &Instruments) {
        let reloads = Family::<[(&str, &str); 1], Counter>::default();
        let failing = Family::<[(&str, &str); 1], Gauge>::default();
        for status in instruments.reloader.statuses() {
            let (label, is_failing) = ([("file", status.name)], status.failure.is_some());
            reloads.get_or_create(&label).inc_by(status.reloads);
            failing.get_or_create(&label).set(is_failing.into());
        }
        let help = "Times that it was read again and put in force";
        self.0.register("reloads", help, reloads);
        let help = "1 while what is on disk cannot be used";
        self.0.register("reload_failing", help, failing);
        if let Some(tls) = &instruments.tls {
            let (help, expiry) = ("When the certificate in force expires", tls.get().expiry());
            self.gauge("certificate_expiry_timestamp_seconds", help, expiry);
        }
    }

    fn add_leases(&mut self, vitals: &Vitals) {
        self.counter("grants", "Leases granted and keys created", vitals.grants);
        self.counter("refusals", "Attempts that got no lease", vitals.refusals);
        self.counter("releases", "Leases given back", vitals.releases);
        self.counter("expiries", "Leases that ran out", vitals.expiries);
        self.counter("breaks", "Leases ended by LOCK.BREAK", vitals.breaks);
        if let Some(population) = &vitals.population {
            self.gauge("keys", "Keys in all databases", population.keys);
            self.gauge("holders", "Leases held now", population.holders);
            self.gauge("waiters", "Requests queued now", population.waiters);
            let help = "Counters, stocks, and locks that will never end";
            self.gauge("keys_without_ttl", help, population.keys_without_ttl);
            let help = "Names whose holder keeps somebody out";
            self.gauge("blocked_names", help, population.blocked_names);
            let longest = ConstGauge::new(population.longest_blocked_ms as f64 / 1000.0);
            let help = "The longest that one holder has kept somebody out";
            self.0.register("longest_blocked_seconds", help, longest);
            let help = "Cycles of owners that wait for one another";
            self.gauge("deadlocks", help, population.deadlocks);
        }
        let (wait, hold) = (Seconds(vitals.wait.clone()), Seconds(vitals.hold.clone()));
        let registry = &mut self.0;
        registry.register("wait_seconds", "Time in a queue before a grant", wait);
        registry.register("hold_seconds", "Time from a grant to its end", hold);
    }

    fn add_prefixes(&mut self, vitals: &Vitals) {
        let mut each = |name: &str, read: fn(&PrefixCounts) -> u64| {
            let family = Family::<[(&str, String); 1], Counter>::default();
            for (prefix, counts) in &vitals.prefixes {
                let label = [("prefix", prefix.clone())];
                family.get_or_create(&label).inc_by(read(counts));
            }
            let help = format!("The {name} of names that start with a --metrics-prefix");
            self.0.register(format!("prefix_{name}"), help, family);
        };
        each("grants", |counts| counts.grants);
        each("refusals", |counts| counts.refusals);
        each("expiries", |counts| counts.expiries);
    }

    fn add_server(&mut self, vitals: &Vitals) {
        let status = &vitals.status;
        self.gauge("clients", "Open connections", vitals.clients);
        self.gauge("memory_bytes", "Size of the data", vitals.memory);
        self.gauge("max_memory_bytes", "--max-memory", vitals.max_memory);
        let help = "What clients make the server hold";
        self.gauge("client_memory_bytes", help, status.client_memory);
        let help = "--max-client-memory";
        self.gauge("max_client_memory_bytes", help, status.max_client_memory);
        let help = "Clients closed at --max-client-memory";
        self.counter("evicted_clients", help, status.evicted_clients);
        let longest = ConstGauge::new(status.longest_turn.as_secs_f64());
        let help = "The longest turn in the last one to two minutes";
        self.0.register("longest_turn_seconds", help, longest);
        self.gauge(
            "uptime_seconds",
            "Time since the start",
            status.uptime.as_secs(),
        );
        let wait = status.wait().map_or(0, |(_, seconds)| seconds);
        self.gauge("start_wait_seconds", "Time until it serves", wait);
        if let Some(storage) = &status.commit.storage {
            self.counter("snapshots", "Snapshots written", storage.snapshots_taken);
            self.gauge("log_bytes", "Size of the log on disk", storage.log_bytes);
        }
        if let Some(local) = &status.commit.local {
            let horizon = ConstGauge::new(local.horizon_millis as f64 / 1000.0);
            let help = "How long it would wait after a power loss now";
            self.0.register("recovery_horizon_seconds", help, horizon);
            for (name, help, value) in [
                (
                    "log_last_index",
                    "The last record written",
                    local.last_index,
                ),
                (
                    "log_synced_index",
                    "The last record known to be on disk",
                    local.synced_index,
                ),
                (
                    "snapshot_bytes",
                    "Size of the latest snapshot",
                    local.snapshot_bytes,
                ),
            ] {
                self.gauge(name, help, value);
            }
        }
    }

    fn add_traffic(&mut self, vitals: &Vitals) {
        let totals = &vitals.totals;
        self.counter("connections", "Connections served", totals.connections);
        let help = "Connections past --max-clients";
        self.counter("refused_connections", help, vitals.refused_connections);
        self.counter("input_bytes", "Requests received", totals.input_bytes);
        self.counter(
            "output_bytes",
            "Replies and pushes sent",
            totals.output_bytes,
        );
        let calls = Family::<[(&str, &str); 1], Counter>::default();
        let seconds = Family::<[(&str, &str); 1], Counter<f64>>::default();
        for command in &totals.commands {
            let (label, time) = ([("command", command.name)], command.time.as_secs_f64());
            calls.get_or_create(&label).inc_by(command.calls);
            seconds.get_or_create(&label).inc_by(time);
        }
        let errors = Family::<[(&str, String); 1], Counter>::default();
        for (code, count) in &totals.errors {
            errors
                .get_or_create(&[("code", code.clone())])
                .inc_by(*count);
        }
        self.0.register("commands", "Commands run", calls);
        self.0
            .register("command_seconds", "Time that they took", seconds);
        self.0.register("errors", "Error replies", errors);
    }

    fn add_health(&mut self, health: &GroupHealth) {
        let help = "How many more voters can fail before the group stops";
        self.gauge("cluster_failure_tolerance", help, health.failure_tolerance);
        let mut each = |name: &str, help: &str, read: fn(&MemberHealth) -> Option<f64>| {
            let family = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
            for member in &health.members {
                if let Some(value) = read(member) {
                    family
                        .get_or_create(&[("member", member.name.clone())])
                        .set(value);
                }
            }
            self.0
                .register(format!("cluster_member_{name}"), help, family);
        };
        each("in_touch", "1 if the leader hears from it", |it| {
            Some(it.is_in_touch.into())
        });
        each("caught_up", "1 if it keeps up", |it| {
            Some(it.has_caught_up.into())
        });
        each("behind", "Entries that it lacks", |it| {
            Some(it.behind as f64)
        });
        each("last_contact_seconds", "Time since it was heard", |it| {
            Some(it.silence?.as_secs_f64())
        });
        each("speaks", "Its highest version of a group", |it| {
            Some(it.speaks?.0.into())
        });
        each("differing_settings", "Settings unlike the leader's", |it| {
            Some(it.differences.len() as f64)
        });
    }

    fn add_group(&mut self, group: &GroupStatus, is_ready: bool) {
        let member = Info::new([
            ("node", group.node.clone()),
            ("role", group.role.name().into()),
            ("leader", group.leader.clone().unwrap_or_default()),
        ]);
        self.0.register("cluster", "This member's place", member);
        self.flag(
            "cluster_ready",
            "1 if this member is in touch with a leader",
            is_ready,
        );
        self.flag(
            "cluster_is_leader",
            "1 on the leader",
            group.role == Role::Leader,
        );
        for (name, help, value) in [
            (
                "cluster_term",
                "The election term that this member is in",
                group.term,
            ),
            (
                "cluster_commit_index",
                "The last entry known committed",
                group.commit_index,
            ),
            (
                "cluster_version",
                "The group's version",
                group.version.0.into(),
            ),
            (
                "cluster_voters",
                "Members that vote",
                group.voters.len() as u64,
            ),
            (
                "cluster_learners",
                "Members that only follow",
                group.learners.len() as u64,
            ),
        ] {
            self.gauge(name, help, value);
        }
    }
}

/// One of the table's histograms, which count milliseconds.
#[derive(Debug)]
struct Seconds(table::Histogram);

impl EncodeMetric for Seconds {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let seconds = |millis: u64| millis as f64 / 1000.0;
        let table::Histogram { counts, sum } = self.0;
        let bounds = table::Histogram::BOUNDS.map(seconds).into_iter();
        let buckets: Vec<_> = bounds.chain([f64::INFINITY]).zip(counts).collect();
        encoder.encode_histogram::<NoLabelSet>(seconds(sum), counts.iter().sum(), &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::ServingState;

    impl Instruments {
        pub(in crate::http) fn unused() -> Self {
            Self {
                sync_seconds: Histogram::new([1.0]),
                reloader: Reloader::default(),
                tls: None,
                client_port: 0,
            }
        }
    }

    #[test]
    fn a_follower_reports_its_group_and_no_locks() {
        let mut vitals = Vitals::default();
        vitals.status.serving = ServingState::Following;
        vitals.status.commit.group = Some(GroupStatus {
            node: "b".into(),
            role: Role::Follower,
            leader: Some("a".into()),
            term: 7,
            voters: ["a", "b", "c"].map(Into::into).into(),
            ..GroupStatus::default()
        });
        let page = render(Some(&vitals), &Instruments::unused());
        for line in [
            r#"leasehold_cluster_info{node="b",role="follower",leader="a"} 1"#,
            "leasehold_ready 1",
            "leasehold_cluster_is_leader 0",
            "leasehold_cluster_term 7",
            "leasehold_cluster_voters 3",
            "leasehold_cluster_learners 0",
        ] {
            assert!(page.lines().any(|found| found == line), "{line}\n{page}");
        }
        assert!(!page.contains("leasehold_holders"));
    }
}
