//! The figures in Prometheus's format. No label names a lock, so the number of series is fixed.

use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::vitals::{VERSION, Vitals};
use crate::table;

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Lines of INFO that are gauges under the same name, where the server has them.
const INFO_GAUGES: [(&str, &str); 7] = [
    ("log_bytes", "Size of the log on disk"),
    ("log_last_index", "The last record written"),
    ("log_synced_index", "The last record known to be on disk"),
    ("snapshot_bytes", "Size of the latest snapshot"),
    ("cluster_term", "The election term that this member is in"),
    ("cluster_commit_index", "The last entry known committed"),
    (
        "cluster_ready",
        "1 if this member is in touch with a leader",
    ),
];

/// With no vitals, because the engine does not answer, it still says that the server is not ready.
pub(super) fn render(vitals: Option<&Vitals>, sync_seconds: &Histogram) -> String {
    let mut metrics = Metrics(Registry::with_prefix("leasehold"));
    let is_ready = vitals.is_some_and(|vitals| vitals.obstacle().is_none());
    let build = Info::new([("version", VERSION)]);
    metrics.0.register("build", "The running version", build);
    metrics.flag("ready", "1 if /readyz answers 200", is_ready);
    let help = "How long each sync of the log took";
    metrics
        .0
        .register("sync_seconds", help, sync_seconds.clone());
    if let Some(vitals) = vitals {
        metrics.add_leases(vitals);
        metrics.add_server(vitals);
        metrics.add_group(vitals);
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

    fn gauge(&mut self, name: &str, help: &str, value: usize) {
        let value = i64::try_from(value).unwrap_or(i64::MAX);
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn flag(&mut self, name: &str, help: &str, value: bool) {
        self.gauge(name, help, value.into());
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
        }
        let (wait, hold) = (Seconds(vitals.wait.clone()), Seconds(vitals.hold.clone()));
        let registry = &mut self.0;
        registry.register("wait_seconds", "Time in a queue before a grant", wait);
        registry.register("hold_seconds", "Time from a grant to its end", hold);
    }

    fn add_server(&mut self, vitals: &Vitals) {
        let number = |name| vitals.field(name)?.parse::<usize>().ok();
        self.gauge("clients", "Open connections", vitals.clients);
        self.gauge("memory_bytes", "Size of the data", vitals.memory);
        self.gauge("max_memory_bytes", "--max-memory", vitals.max_memory);
        if let Some(seconds) = number("uptime_in_seconds") {
            self.gauge("uptime_seconds", "Time since the start", seconds);
        }
        let wait = number("loading_eta_seconds").unwrap_or(0);
        self.gauge("start_wait_seconds", "Time until it serves", wait);
        if let Some(millis) = number("recovery_horizon_ms") {
            let horizon = ConstGauge::new(millis as f64 / 1000.0);
            let help = "How long it would wait after a power loss now";
            self.0.register("recovery_horizon_seconds", help, horizon);
        }
        if let Some(count) = number("rdb_saves") {
            self.counter("snapshots", "Snapshots written", count as u64);
        }
        for (name, help) in INFO_GAUGES {
            if let Some(value) = number(name) {
                self.gauge(name, help, value);
            }
        }
    }

    fn add_group(&mut self, vitals: &Vitals) {
        let Some(role) = vitals.field("cluster_role") else {
            return;
        };
        let field = |name| vitals.field(name).unwrap_or_default();
        let names = |list| field(list).split_terminator(',').count();
        let labels = [
            ("node", field("cluster_node")),
            ("role", role),
            ("leader", field("cluster_leader")),
        ];
        let member = Info::new(labels.map(|(label, value)| (label, value.to_owned())));
        self.0.register("cluster", "This member's place", member);
        self.flag("cluster_is_leader", "1 on the leader", role == "leader");
        let (voters, learners) = (names("cluster_voters"), names("cluster_learners"));
        self.gauge("cluster_voters", "Members that vote", voters);
        self.gauge("cluster_learners", "Members that only follow", learners);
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

    #[test]
    fn a_follower_reports_its_group_and_no_locks() {
        let fields = [
            ("cluster_node", "b"),
            ("cluster_role", "follower"),
            ("cluster_leader", "a"),
            ("cluster_term", "7"),
            ("cluster_ready", "1"),
            ("cluster_voters", "a,b,c"),
            ("cluster_learners", ""),
        ];
        let vitals = Vitals::of_member(false, &fields);
        let page = render(Some(&vitals), &Histogram::new([1.0]));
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
