//! The cost of a cycle at two sizes, on two servers that differ only in that size.

use anyhow::Result;

use super::MILLION;
use super::contention::contend;
use crate::connection::Connection;
use crate::load::{self, Shape, fill, hold};
use crate::options::Options;
use crate::report::{Against, Comparison, Results, Section, Target, with_commas};
use crate::request::PLACE;
use crate::server::{Contender, Product};
use crate::stats::{Round, interleave};
use crate::workload::{CYCLE_TTL, Cycle, HOUR, NAME};

const BOUND: Target = Target::RatioAtMost(1.5);

/// The larger size comes first, since it is the one being judged.
struct Sizes([usize; 2]);

impl Sizes {
    fn new(large: usize, small: usize, options: &Options) -> Self {
        Self([options.scaled(large), options.scaled(small)])
    }

    fn costs(
        &self,
        label: &str,
        contender: &Contender,
        rounds: Vec<Vec<Round>>,
    ) -> [Comparison; 2] {
        let names = self.0.map(|size| format!("With {}", with_commas(size)));
        let results = Results::new(names, rounds);
        let target = (contender.product == Product::Leasehold).then_some(BOUND);
        let line = |measure, value: fn(&Round) -> f64| {
            results.compare(
                &format!("{label}: {measure}"),
                Against::Lowest,
                target,
                value,
            )
        };
        [
            line("server CPU, µs", Round::server_micros),
            line("elapsed, µs", Round::micros_per_cycle),
        ]
    }
}

fn section(title: &str, note: &str, comparisons: Vec<Comparison>) -> Section {
    Section {
        title: format!("Cost per cycle as {title}"),
        note: format!("{note} The ratio is of the larger size to the smaller."),
        comparisons,
        details: Vec::new(),
    }
}

pub(super) async fn leases(options: &Options) -> Result<Section> {
    let sizes = Sizes::new(MILLION, MILLION / 10, options);
    let mut lines = Vec::new();
    for contender in Contender::all(options) {
        let mut subjects = Vec::new();
        for size in sizes.0 {
            let server = contender.start().await?;
            fill(&server, size, HOUR).await?;
            subjects.push((server, Cycle::plain(contender.product, NAME)));
        }
        let rounds = load::compare(&subjects, Shape::PIPELINED, options.slow_rounds(), options);
        lines.extend(sizes.costs(contender.name(), &contender, rounds.await?));
    }
    let note = "50 x 16 with compare-and-delete, beside leases that stay held.";
    Ok(section("leases grow", note, lines))
}

pub(super) async fn idle_connections(options: &Options) -> Result<Section> {
    let sizes = Sizes::new(10_000, 100, options);
    let mut lines = Vec::new();
    for contender in Contender::all(options) {
        let (mut subjects, mut idle) = (Vec::new(), Vec::new());
        for size in sizes.0 {
            let server = contender.start().await?;
            idle.extend(Connection::open_many(server.port, size).await?);
            subjects.push((server, Cycle::plain(contender.product, NAME)));
        }
        let rounds = load::compare(
            &subjects,
            Shape::UNPIPELINED,
            options.slow_rounds(),
            options,
        );
        lines.extend(sizes.costs(contender.name(), &contender, rounds.await?));
        // A server that had dropped them would have had an easier time.
        for connection in &mut idle {
            connection.ping().await?;
        }
    }
    let note = "50 x 1 with compare-and-delete, beside connections that send nothing.";
    Ok(section("idle connections grow", note, lines))
}

pub(super) async fn crowd(options: &Options) -> Result<Section> {
    let sizes = Sizes::new(10_000, 1_000, options);
    let leasehold = Contender::leasehold(options);

    let mut queues = Vec::new();
    for size in sizes.0 {
        queues.push((leasehold.start().await?, size));
    }
    let rounds = interleave(&queues, options.slow_rounds(), async |(server, waiters)| {
        contend(server, waiters + 1, options.round).await
    });
    let mut lines = Vec::from(sizes.costs("Waiters", &leasehold, rounds.await?));
    drop(queues);

    // Each place spans ten numbers. The crowd holds its start, and cycles take the gap after that.
    let [start, middle, end] = [0, 5, 9].map(|digit| format!("1{PLACE}{digit}"));
    let kinds: [(&str, &[&str], &[&str]); 2] = [
        ("Shared holders", &["SHARED"], &["SHARED"]),
        (
            "Ranges",
            &["RANGE", &start, &middle],
            &["RANGE", &middle, &end],
        ),
    ];
    let shape = Shape::new(1, sizes.0[1].min(16));
    for (label, held, cycled) in kinds {
        let mut subjects = Vec::new();
        for size in sizes.0 {
            let server = leasehold.start().await?;
            let holder = Cycle::native(HOUR, held).lock.with_places(size);
            hold(&server, holder, size, 1000).await?;
            let mut cycle = Cycle::native(CYCLE_TTL, cycled);
            cycle.lock = cycle.lock.with_places(size);
            subjects.push((server, cycle));
        }
        let rounds = load::compare(&subjects, shape, options.slow_rounds(), options);
        lines.extend(sizes.costs(label, &leasehold, rounds.await?));
    }
    let note = "One grant and one release on Leasehold. Each waiter has a connection, and queues \
                again after its turn. Shared holders and ranges stay held while one connection \
                takes and releases others, 16 at a time.";
    Ok(section("the crowd on one name grows", note, lines))
}
