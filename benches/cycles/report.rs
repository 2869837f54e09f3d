//! Ratios, targets and Markdown tables.

use std::fmt;
use std::path::Path;

use anyhow::Result;

use crate::options::Options;
use crate::process::{self, SCRATCH, proc_bytes, proc_field};
use crate::server::Contender;
use crate::stats::{Round, median};
use crate::zookeeper;

const NOTHING: &str = "-";

#[derive(Clone, Copy)]
pub(crate) enum Target {
    RatioAtLeast(f64),
    RatioAtMost(f64),
    /// A bound on the figure itself.
    Under(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RatioAtLeast(ratio) => write!(f, "at least {ratio:?}x"),
            Self::RatioAtMost(ratio) => write!(f, "at most {ratio:?}x"),
            Self::Under(bound) => write!(f, "under {}", figure(*bound)),
        }
    }
}

/// What the first series of a comparison is divided by.
#[derive(Clone, Copy)]
pub(crate) enum Against {
    Highest,
    Lowest,
    Named(&'static str),
}

/// One figure from each round.
struct Series {
    name: String,
    values: Vec<f64>,
}

impl Series {
    fn median(&self) -> f64 {
        median(self.values.iter().copied())
    }
}

/// The rounds of several subjects. The first subject is the one being judged.
pub(crate) struct Results<T> {
    subjects: Vec<(String, Vec<T>)>,
}

impl<T> Results<T> {
    pub(crate) fn new(names: impl IntoIterator<Item: ToString>, rounds: Vec<Vec<T>>) -> Self {
        let names = names.into_iter().map(|name| name.to_string());
        Self {
            subjects: names.zip(rounds).collect(),
        }
    }

    pub(crate) fn compare(
        &self,
        label: &str,
        against: Against,
        target: Option<Target>,
        value: impl Fn(&T) -> f64,
    ) -> Comparison {
        let series = self.subjects.iter().map(|(name, rounds)| Series {
            name: name.clone(),
            values: rounds.iter().map(&value).collect(),
        });
        Comparison {
            label: label.to_owned(),
            series: series.collect(),
            against,
            target,
        }
    }
}

/// One line of a table.
pub(crate) struct Comparison {
    pub(crate) label: String,
    pub(crate) target: Option<Target>,
    series: Vec<Series>,
    against: Against,
}

impl Comparison {
    fn baseline(&self) -> Option<&Series> {
        let mut others = self.series[1..].iter();
        let by_median = |a: &&Series, b: &&Series| a.median().total_cmp(&b.median());
        match self.against {
            Against::Highest => others.max_by(by_median),
            Against::Lowest => others.min_by(by_median),
            Against::Named(name) => others.find(|series| series.name == name),
        }
    }

    /// The ratio in each round, if there is anything to compare with.
    fn ratios(&self) -> Option<Vec<f64>> {
        let pairs = self.series[0].values.iter().zip(&self.baseline()?.values);
        Some(pairs.map(|(ours, theirs)| ours / theirs).collect())
    }

    pub(crate) fn ratio(&self) -> Option<f64> {
        self.ratios().map(median)
    }

    pub(crate) fn met(&self) -> Option<bool> {
        Some(match self.target? {
            Target::RatioAtLeast(bound) => self.ratio()? >= bound,
            Target::RatioAtMost(bound) => self.ratio()? <= bound,
            Target::Under(bound) => self.series[0].median() < bound,
        })
    }

    fn spread(&self) -> String {
        let ends = |values: &[f64]| {
            let [least, most] =
                [f64::min, f64::max].map(|pick| values.iter().copied().fold(f64::NAN, pick));
            (least, most)
        };
        match self.ratios() {
            Some(ratios) => {
                let (least, most) = ends(&ratios);
                format!("{least:.2}x to {most:.2}x")
            }
            None => {
                let (least, most) = ends(&self.series[0].values);
                format!("{} to {}", figure(least), figure(most))
            }
        }
    }

    fn cells(&self, columns: &[&str]) -> Vec<String> {
        let medians = columns.iter().map(|column| {
            let series = self.series.iter().find(|series| series.name == *column)?;
            Some(figure(series.median()))
        });
        let verdict = [
            self.ratio().map(|ratio| format!("{ratio:.2}x")),
            Some(self.spread()),
            self.target.map(|target| target.to_string()),
            self.met()
                .map(|met| if met { "yes" } else { "**no**" }.to_owned()),
        ];
        let cells = medians.chain(verdict);
        let cells = cells.map(|cell| cell.unwrap_or_else(|| NOTHING.to_owned()));
        [self.label.clone()].into_iter().chain(cells).collect()
    }
}

pub(crate) struct Section {
    pub(crate) title: String,
    pub(crate) note: String,
    pub(crate) comparisons: Vec<Comparison>,
    /// Lines from [`details`].
    pub(crate) details: Vec<Vec<String>>,
}

impl Section {
    pub(crate) fn print(&self) {
        println!("## {}\n\n{}\n", self.title, self.note);
        let mut columns: Vec<&str> = Vec::new();
        for series in self.comparisons.iter().flat_map(|line| &line.series) {
            if !columns.contains(&series.name.as_str()) {
                columns.push(&series.name);
            }
        }
        let header = [
            &["Measure"],
            &*columns,
            &["Ratio", "Spread", "Target", "Met"],
        ]
        .concat();
        let lines = self.comparisons.iter().map(|line| line.cells(&columns));
        print_table(&header, lines);
        if !self.details.is_empty() {
            let header = ["Workload", "Server"].into_iter();
            let header: Vec<_> = header.chain(DETAILS.map(|(name, _)| name)).collect();
            print_table(&header, self.details.iter().cloned());
        }
    }
}

type Detail = (&'static str, fn(&Round) -> f64);

const DETAILS: [Detail; 7] = [
    ("Cycles/s", Round::per_second),
    ("p50 µs", |round| round.latency.p50),
    ("p99 µs", |round| round.latency.p99),
    ("p99.9 µs", |round| round.latency.p999),
    ("Worst µs", |round| round.latency.worst),
    ("Server CPU µs/cycle", Round::server_micros),
    ("Generator CPU µs/cycle", Round::generator_micros),
];

/// For each server, the medians of its rate, latency and CPU time.
pub(crate) fn details(label: &str, results: &Results<Round>) -> Vec<Vec<String>> {
    let line = |(name, rounds): &(String, Vec<Round>)| {
        let medians = DETAILS.map(|(_, value)| figure(median(rounds.iter().map(value))));
        [label.to_owned(), name.clone()]
            .into_iter()
            .chain(medians)
            .collect()
    };
    results.subjects.iter().map(line).collect()
}

fn print_table(header: &[&str], lines: impl Iterator<Item = Vec<String>>) {
    println!("| {} |", header.join(" | "));
    println!("|---|{}", "--:|".repeat(header.len() - 1));
    for line in lines {
        println!("| {} |", line.join(" | "));
    }
    println!();
}

fn figure(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        _ => with_commas(value.round() as usize),
    }
}

pub(crate) fn with_commas(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

pub(crate) fn print_setup(options: &Options) -> Result<()> {
    std::fs::create_dir_all(SCRATCH)?;
    let contenders = Contender::all(options);
    let programs = contenders.iter().map(|contender| &contender.program);
    let versions = programs
        .chain(&options.etcd)
        .map(|program| version(program));
    let mut versions = versions.collect::<Result<Vec<_>>>()?;
    if let Some(jar) = &options.zookeeper {
        let printed = process::output(&mut zookeeper::java(jar, "version.VersionInfoMain"))?;
        versions.push(printed.trim().to_owned());
    }
    // ARM kernels name no model.
    let model = proc_field("/proc/cpuinfo", "model name");
    let mut df = process::command(Path::new("df"));
    let file_system = process::output(df.args(["--output=fstype", SCRATCH]))?;

    println!("## Setup\n");
    println!(
        "- {} cores of {}, shared by the servers and the load generator",
        std::thread::available_parallelism()?,
        model.as_deref().unwrap_or(std::env::consts::ARCH),
    );
    println!(
        "- {:.0} GiB of memory, Linux {}, data on {}",
        proc_bytes("/proc/meminfo", "MemTotal")? / f64::from(1 << 30),
        nix::sys::utsname::uname()?.release().display(),
        file_system.lines().last().unwrap_or(NOTHING),
    );
    for version in versions {
        println!("- {version}");
    }
    println!(
        "- Figures are medians of {} interleaved rounds of {:?} ({} rounds in the slow scenarios). \
         A ratio is the median of the rounds' ratios, and the spread is their range.",
        options.rounds(),
        options.round,
        options.slow_rounds(),
    );
    if cfg!(debug_assertions) || options.scale < 1.0 {
        println!("- **A debug build or a reduced scale: these figures only check the benchmark.**");
    }
    println!();
    Ok(())
}

fn version(program: &Path) -> Result<String> {
    let output = process::output(process::command(program).arg("--version"))?;
    Ok(output.lines().next().unwrap_or(NOTHING).to_owned())
}
