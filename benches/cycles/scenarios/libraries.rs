//! What real lock libraries send, recorded at the start of the run and then replayed.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::connection::Connection;
use crate::load::{Client, Shape, drive, warm_rounds};
use crate::options::Options;
use crate::process::{command, output};
use crate::report::{Against, Comparison, Results, Section, Target, details};
use crate::request::{Expect, Request, fresh_numbers};
use crate::server::{Contender, Server};
use crate::stats::Round;
use crate::workload::NAME;

const CAPTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/compat/libraries/capture"
);
const SHAPE: Shape = Shape::PIPELINED;

/// One library's cycle, as `capture.py` prints it.
#[derive(Deserialize)]
struct Captured {
    library: String,
    compares_and_acts: bool,
    lock_name: String,
    scripts: Vec<String>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    request: Vec<String>,
    reply: String,
}

impl Step {
    /// With a fresh name in each cycle, in place of `lock_name`.
    fn to_request(&self, lock_name: &str) -> Request {
        let is_script = |index| index == 1 && self.request[0].eq_ignore_ascii_case("eval");
        let words = self.request.iter().enumerate().map(|(index, word)| {
            if is_script(index) {
                word.clone()
            } else {
                word.replace(lock_name, NAME)
            }
        });
        let words = Vec::from_iter(words);
        let expect = match self.reply.split_once("\r\n") {
            Some((_, text)) => Expect::Bulk(text.replace(lock_name, NAME).leak()),
            None => Expect::Line(self.reply.clone().leak()),
        };
        Request::new(&Vec::from_iter(words.iter().map(String::as_str)), expect)
    }
}

struct Replay {
    connection: Connection,
    requests: Vec<Request>,
}

impl Client for Replay {
    async fn cycle(&mut self) -> Result<usize> {
        let first = fresh_numbers(SHAPE.depth);
        for request in &mut self.requests {
            (request.exchange(&mut self.connection, first, SHAPE.depth)).await?;
        }
        Ok(SHAPE.depth)
    }
}

pub(super) async fn measure(options: &Options) -> Result<Section> {
    let mut section = Section {
        title: "Each library's own requests".to_owned(),
        note:
            "Cycles per second at 50 x 16. Each library takes and releases a one-hour lease on a \
               real Redis, and what it sends is replayed with a fresh name in each cycle. Every \
               reply must be the one that Redis gave. The ratio is to the faster peer with \
               persistence off. It needs --compat-tools."
                .to_owned(),
        comparisons: Vec::new(),
        details: Vec::new(),
    };
    let Some(tools) = &options.compat_tools else {
        return Ok(section);
    };
    let libraries = capture(tools, &options.libraries)?;
    for (compares_and_acts, kind, target) in [(true, "Compare-and-act", 3.0), (false, "Other", 1.8)]
    {
        let target = options.speed_target(Some(target)).map(Target::RatioAtLeast);
        let mut lines = Vec::new();
        for captured in (libraries.iter()).filter(|it| it.compares_and_acts == compares_and_acts) {
            let name = &captured.library;
            eprintln!("  {name}");
            let rates = replay(captured, options).await.context(name.clone())?;
            lines.push(rates.compare(name, Against::Highest, target, Round::per_second));
            section.details.extend(details(name, &rates));
        }
        let ratios = || lines.iter().filter_map(Comparison::ratio);
        if let Some((least, most)) = ratios().reduce(f64::min).zip(ratios().reduce(f64::max)) {
            section.note += &format!("\n\n{kind} scripts range from {least:.2}x to {most:.2}x.");
        }
        section.comparisons.extend(lines);
    }
    Ok(section)
}

fn capture(tools: &Path, names: &[String]) -> Result<Vec<Captured>> {
    let tools = (tools.canonicalize()).with_context(|| format!("no {}", tools.display()))?;
    let mut capture = command(Path::new(CAPTURE));
    let json = output(capture.env("LEASEHOLD_COMPAT_CACHE", tools).args(names))?;
    Ok(serde_json::from_str(&json)?)
}

async fn replay(captured: &Captured, options: &Options) -> Result<Results<Round>> {
    let contenders = Contender::all(options);
    let servers = Server::start_each(&contenders).await?;
    for server in &servers {
        for script in &captured.scripts {
            server.call(&["SCRIPT", "LOAD", script]).await?;
        }
    }
    let steps = captured.steps.iter();
    let requests = Vec::from_iter(steps.map(|step| step.to_request(&captured.lock_name)));
    let rounds = warm_rounds(
        &servers,
        options.slow_rounds(),
        options,
        async |server, length| {
            let connections = Connection::open_many(server.port, SHAPE.connections).await?;
            let clients = connections.into_iter().map(|connection| Replay {
                connection,
                requests: requests.clone(),
            });
            let round = drive(clients.collect(), &[&server.process], length).await;
            let round = round.context(server.contender.name())?;
            // Some libraries leave keys behind, whose expiry would fall in another server's round.
            server.call(&["FLUSHALL"]).await?;
            Ok(round)
        },
    );
    Ok(Results::new(
        contenders.iter().map(Contender::name),
        rounds.await?,
    ))
}
