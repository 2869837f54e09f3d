//! What requests have run, and how long they took: the counts in INFO, SLOWLOG, LATENCY and MONITOR.
//!
//! All of it belongs to one engine, so in a group it is the leader's.

mod excerpt;
pub(super) mod latency;
pub(super) mod monitor;
pub(super) mod slowlog;
mod stats;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

pub(crate) use monitor::Sighting;
pub(crate) use stats::{Stats, Totals};

use super::list::{Command, Flags, Names};
use super::rights::Stage;
use super::{Args, CommandResult, Context, Outcome, Session, Shared, dispatch};
use crate::clock::Now;
use crate::resp::Reply;
use latency::Spikes;
use slowlog::SlowLog;

/// A request that takes this long is timed by the readings that the engine takes anyway.
const LONG_MICROS: u64 = 1000;
/// A command with more words is not fast, whatever its kind.
const FAST_WORDS: usize = 64;

#[derive(Default)]
pub(crate) struct Monitoring {
    pub stats: Stats,
    /// The engine keeps this count of the clients that have sent MONITOR.
    pub monitors: Rc<Cell<usize>>,
    pub(super) tunables: Cell<Tunables>,
    slow_log: RefCell<SlowLog>,
    spikes: RefCell<Spikes>,
}

/// What CONFIG SET can change, in Redis's units.
#[derive(Clone, Copy)]
pub(super) struct Tunables {
    /// -1 for none.
    pub slow_micros: i64,
    pub slow_log_length: i64,
    /// 0 for none.
    pub spike_millis: i64,
}

impl Default for Tunables {
    fn default() -> Self {
        Self {
            slow_micros: 10_000,
            slow_log_length: 128,
            spike_millis: 50,
        }
    }
}

impl Monitoring {
    /// Whether the engine must read its clock after a request. Fast ones may share a reading.
    #[inline]
    pub(crate) fn is_timed(&self, is_fast: bool, words: usize) -> bool {
        !is_fast || words > FAST_WORDS || self.times_every_request()
    }

    /// The slow log wants short requests too.
    #[inline]
    fn times_every_request(&self) -> bool {
        (self.tunables.get().slow_micros as u64) < LONG_MICROS
    }

    /// Whether [`Shared::note_duration`] has any use for a request that took this long.
    #[inline]
    pub(crate) fn is_notable(&self, micros: u64) -> bool {
        micros >= LONG_MICROS || self.times_every_request()
    }
}

impl Shared {
    /// The session has just run this request.
    #[cold]
    pub(crate) fn note_duration(&self, session: &Session, words: Args, now: Now, micros: u64) {
        // It did not run if it was refused or queued.
        let command = dispatch::resolve(words, self.settings.mode).ok();
        let Some(command) = command.filter(|command| {
            session.last_command.map(|last| last.number) == Some(command.number)
                && (session.transaction.is_none() || command.flags.contains(Flags::NEVER_QUEUED))
        }) else {
            return;
        };
        let (monitoring, took) = (&self.monitoring, Duration::from_micros(micros));
        if micros >= LONG_MICROS {
            monitoring.stats.of(command).add_time(took);
        }
        self.note_latency("command", took);
        let tunables = monitoring.tunables.get();
        if micros >= tunables.slow_micros as u64 {
            let mut log = monitoring.slow_log.borrow_mut();
            log.add(session, command, words, now, micros);
            log.truncate(tunables.slow_log_length);
        }
    }

    /// Times are on the monotonic clock.
    #[inline]
    pub(crate) fn note_turn(&self, began: Duration, ended: Duration, used_memory: usize) {
        self.monitoring.stats.sample(ended, used_memory);
        self.note_latency("turn", ended - began);
    }

    #[inline]
    fn note_latency(&self, event: &'static str, took: Duration) {
        let threshold = self.monitoring.tunables.get().spike_millis as u64;
        let millis = took.as_millis() as u64;
        if millis >= threshold && threshold > 0 {
            let mut spikes = self.monitoring.spikes.borrow_mut();
            spikes.add(event, self.clock.wall().as_secs(), millis);
        }
    }
}

/// Runs an admitted command, and counts it. A call to this would cost more than the counting.
#[inline(always)]
pub(super) fn run_counted(
    ctx: &mut Context,
    command: &Command,
    words: Args,
    stage: Stage,
) -> CommandResult<Outcome> {
    let (monitoring, found_before) = (&ctx.shared.monitoring, ctx.keys.keys_found);
    let stats = &monitoring.stats;
    let outcome = match stats.of(command).count_call() || monitoring.monitors.get() > 0 {
        true => run_observed(ctx, command, words, stage),
        false => dispatch::run(ctx, command, words),
    };
    match &outcome {
        Err(super::CommandError(text)) | Ok(Outcome::Reply(Reply::Error(text))) => {
            stats.count_failure(command, text, stage);
        }
        _ if command.flags.contains(Flags::READONLY) => {
            stats.count_lookups(
                key_count(command, words),
                ctx.keys.keys_found - found_before,
            );
        }
        _ => {}
    }
    outcome
}

#[inline(never)]
fn key_count(command: &Command, words: Args) -> usize {
    match command.keys {
        (1, 1, 1) => 1,
        _ => command.keys_in(words).count(),
    }
}

/// Times the command if that is due, and shows it to the monitors.
#[cold]
fn run_observed(
    ctx: &mut Context,
    command: &Command,
    words: Args,
    stage: Stage,
) -> CommandResult<Outcome> {
    // As on Redis, a script comes before its commands, and EXEC after them.
    let is_script = command.names == Names::Script;
    if is_script {
        monitor::show(ctx, command, words, stage);
    }
    let (counts, clock) = (ctx.shared.monitoring.stats.of(command), &ctx.shared.clock);
    let began = counts.is_due_for_timing().then(|| clock.monotonic());
    let outcome = dispatch::run(ctx, command, words);
    if let Some(took) = began.map(|began| clock.monotonic() - began) {
        let is_fast = command.flags.contains(Flags::FAST);
        let is_timed_by_engine = stage == Stage::Arrival
            && ctx.shared.monitoring.is_timed(is_fast, words.len())
            && took.as_micros() as u64 >= LONG_MICROS;
        counts.add_sample(took, is_timed_by_engine);
    }
    if !is_script {
        monitor::show(ctx, command, words, stage);
    }
    outcome
}
