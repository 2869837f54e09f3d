//! LATENCY: the commands and the turns that took longer than `latency-monitor-threshold`.

use std::collections::{BTreeMap, VecDeque};

use crate::commands::error::at_most;
use crate::commands::list::{ADMIN, Command, LOCAL_ADMIN, command};
use crate::commands::{Args, CommandResult, Context, introspection};
use crate::limits;
use crate::resp::Reply;

const SAMPLES: usize = 160;

pub(in crate::commands) const COMMANDS: &[Command] = &[
    command("latency|latest", 2, ADMIN, latest).help(
        "",
        "Gives the latest and the longest spike of each event: `command` and `turn`.",
    ),
    command("latency|history", 3, ADMIN, history).help("event", "Lists an event's spikes."),
    command("latency|reset", -2, ADMIN, reset).help("[event]...", "Forgets spikes."),
    command("latency|help", 2, LOCAL_ADMIN, |_, _| {
        introspection::help("latency")
    })
    .help("", "Lists the subcommands."),
];

#[derive(Default)]
pub(super) struct Spikes(BTreeMap<&'static [u8], Series>);

#[derive(Default)]
struct Series {
    /// A Unix time in seconds, and the most milliseconds of that second. Oldest first.
    samples: VecDeque<[u64; 2]>,
    longest: u64,
}

impl Spikes {
    #[cold]
    pub(super) fn add(&mut self, event: &'static str, second: u64, millis: u64) {
        let Series { samples, longest } = self.0.entry(event.as_bytes()).or_default();
        *longest = millis.max(*longest);
        match samples.back_mut() {
            Some([last, most]) if *last == second => *most = millis.max(*most),
            _ => samples.push_back([second, millis]),
        }
        if samples.len() > SAMPLES {
            samples.pop_front();
        }
    }
}

fn latest(ctx: &mut Context, _: Args) -> CommandResult {
    let spikes = ctx.shared.monitoring.spikes.borrow();
    let rows = spikes.0.iter().map(|(event, series)| {
        let [second, millis] = *series.samples.back().expect("a series starts with one");
        let mut row = vec![Reply::bulk(event)];
        row.extend([second, millis, series.longest].map(Reply::count));
        Reply::Array(row)
    });
    Ok(Reply::Array(rows.collect()))
}

fn history(ctx: &mut Context, args: Args) -> CommandResult {
    let spikes = ctx.shared.monitoring.spikes.borrow();
    let samples = spikes.0.get(args[0]).into_iter().flat_map(|it| &it.samples);
    let rows = samples.map(|sample| Reply::Array(sample.map(Reply::count).into()));
    Ok(Reply::Array(rows.collect()))
}

fn reset(ctx: &mut Context, named: Args) -> CommandResult {
    at_most(limits::FILTERS, named)?;
    let events = &mut ctx.shared.monitoring.spikes.borrow_mut().0;
    let before = events.len();
    events.retain(|event, _| {
        !named.is_empty() && !named.iter().any(|name| name.eq_ignore_ascii_case(event))
    });
    Ok(Reply::count(before - events.len()))
}
