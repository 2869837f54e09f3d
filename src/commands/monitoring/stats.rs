//! Counts of commands, errors and traffic.
//!
//! Counts are exact. Reading the clock twice costs a tenth of a lock command, so the time of a
//! quick command comes from a sample of its calls.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use crate::commands::list::{self, Command};
use crate::commands::rights::Stage;

/// Each of a command's first calls is timed.
const FIRST_CALLS: u64 = 1000;
/// So is a call that follows one of this length.
const WORTH_TIMING: Duration = Duration::from_micros(20);
/// Otherwise one in this many is. A prime falls into step with no client's cycle.
const SAMPLED_CALLS: u64 = 127;
/// A script can make up any code. Those past these bounds count as `ERR`.
const ERROR_CODES: usize = 128;
const ERROR_CODE_BYTES: usize = 32;
const RATE_PERIOD: Duration = Duration::from_secs(1);

type Counter = Cell<u64>;

fn add(counter: &Counter, amount: u64) {
    counter.set(counter.get().wrapping_add(amount));
}

pub(crate) struct Stats {
    /// By the commands' numbers.
    commands: Box<[CommandStats]>,
    errors: RefCell<BTreeMap<String, u64>>,
    connections: Counter,
    input_bytes: Counter,
    output_bytes: Counter,
    hits: Counter,
    misses: Counter,
    peak_memory: Cell<usize>,
    /// Rates are taken since the earlier one.
    earlier: Cell<Mark>,
    later: Cell<Mark>,
}

#[derive(Default)]
pub(in crate::commands) struct CommandStats {
    calls: Counter,
    /// The numbers of the last call that was timed, and of the next.
    last_timed: Counter,
    next_timed: Counter,
    nanos: Counter,
    rejected: Counter,
    failed: Counter,
}

/// Commands, input bytes and output bytes, up to a monotonic time.
type Mark = (Duration, [u64; 3]);

/// A copy of the counts.
#[derive(Default)]
pub(crate) struct Totals {
    /// Those that have been asked for.
    pub commands: Vec<CommandTotals>,
    pub errors: BTreeMap<String, u64>,
    pub connections: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    pub hits: u64,
    pub misses: u64,
    pub peak_memory: usize,
}

pub(crate) struct CommandTotals {
    pub name: &'static str,
    pub calls: u64,
    pub time: Duration,
    /// Refused before they ran, and not among the calls.
    pub rejected: u64,
    pub failed: u64,
}

impl CommandStats {
    /// Returns whether to time it.
    #[inline]
    pub(super) fn count_call(&self) -> bool {
        add(&self.calls, 1);
        self.is_due_for_timing()
    }

    #[inline]
    pub(super) fn is_due_for_timing(&self) -> bool {
        self.calls.get() >= self.next_timed.get()
    }

    /// It stands for every call since the last sample.
    pub(super) fn add_sample(&self, took: Duration, is_counted_already: bool) {
        let calls = self.calls.get();
        let weight = calls - self.last_timed.replace(calls);
        if !is_counted_already {
            self.add_time(took * weight as u32);
        }
        let is_quick = calls >= FIRST_CALLS && took < WORTH_TIMING;
        self.next_timed
            .set(calls + if is_quick { SAMPLED_CALLS } else { 1 });
    }

    pub(super) fn add_time(&self, took: Duration) {
        add(&self.nanos, took.as_nanos() as u64);
    }
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            commands: list::catalog().map(|_| CommandStats::default()).collect(),
            errors: RefCell::default(),
            connections: Cell::default(),
            input_bytes: Cell::default(),
            output_bytes: Cell::default(),
            hits: Cell::default(),
            misses: Cell::default(),
            peak_memory: Cell::default(),
            earlier: Cell::default(),
            later: Cell::default(),
        }
    }
}

impl Stats {
    #[inline]
    pub(super) fn of(&self, command: &Command) -> &CommandStats {
        &self.commands[command.number]
    }

    pub(crate) fn count_connection(&self) {
        add(&self.connections, 1);
    }

    #[inline]
    pub(crate) fn count_input(&self, bytes: usize) {
        add(&self.input_bytes, bytes as u64);
    }

    #[inline]
    pub(crate) fn count_output(&self, bytes: usize) {
        add(&self.output_bytes, bytes as u64);
    }

    /// A command may look one key up several times.
    #[inline]
    pub(super) fn count_lookups(&self, keys: usize, found: usize) {
        add(&self.hits, keys.min(found) as u64);
        add(&self.misses, keys.saturating_sub(found) as u64);
    }

    #[cold]
    pub(super) fn count_failure(&self, command: &Command, error: &str, stage: Stage) {
        add(&self.of(command).failed, 1);
        self.count_error(error, stage);
    }

    /// With no command, the request named none that exists.
    #[cold]
    pub(in crate::commands) fn count_rejection(
        &self,
        command: Option<&Command>,
        error: &str,
        stage: Stage,
    ) {
        if let Some(command) = command {
            add(&self.of(command).rejected, 1);
        }
        self.count_error(error, stage);
    }

    /// An error inside a script counts only if the script passes it on.
    fn count_error(&self, error: &str, stage: Stage) {
        if stage == Stage::Script {
            return;
        }
        let mut errors = self.errors.borrow_mut();
        let is_code = |word: &&str| {
            (1..=ERROR_CODE_BYTES).contains(&word.len())
                && word.bytes().all(|it| it.is_ascii_uppercase() || it == b'_')
                && (errors.len() < ERROR_CODES || errors.contains_key(*word))
        };
        let code = error.split(' ').next().filter(is_code).unwrap_or("ERR");
        match errors.get_mut(code) {
            Some(count) => *count += 1,
            None => drop(errors.insert(code.into(), 1)),
        }
    }

    /// Call it in every turn.
    #[inline]
    pub(super) fn sample(&self, now: Duration, used_memory: usize) {
        self.peak_memory.update(|peak| peak.max(used_memory));
        if now.as_secs() >= self.later.get().0.as_secs() + RATE_PERIOD.as_secs() {
            self.earlier.set(self.later.replace((now, self.flows())));
        }
    }

    fn flows(&self) -> [u64; 3] {
        let calls = self.commands.iter().map(|command| command.calls.get());
        [calls.sum(), self.input_bytes.get(), self.output_bytes.get()]
    }

    /// Commands, input bytes and output bytes a second. On a busy server that is over the last
    /// one to two seconds.
    pub(in crate::commands) fn rates(&self, now: Duration) -> [f64; 3] {
        let (earlier, later) = (self.earlier.get(), self.later.get());
        let (since, before) = if now - later.0 >= RATE_PERIOD {
            later
        } else {
            earlier
        };
        let (seconds, flows) = ((now - since).max(RATE_PERIOD).as_secs_f64(), self.flows());
        std::array::from_fn(|index| (flows[index] - before[index]) as f64 / seconds)
    }

    pub(crate) fn totals(&self) -> Totals {
        let commands = list::catalog().zip(&self.commands);
        let commands = commands.map(|((name, _), counts)| CommandTotals {
            name,
            calls: counts.calls.get(),
            time: Duration::from_nanos(counts.nanos.get()),
            rejected: counts.rejected.get(),
            failed: counts.failed.get(),
        });
        Totals {
            commands: commands.filter(|it| it.calls + it.rejected > 0).collect(),
            errors: self.errors.borrow().clone(),
            connections: self.connections.get(),
            input_bytes: self.input_bytes.get(),
            output_bytes: self.output_bytes.get(),
            hits: self.hits.get(),
            misses: self.misses.get(),
            peak_memory: self.peak_memory.get(),
        }
    }

    /// CONFIG RESETSTAT.
    pub(in crate::commands) fn reset(&self, now: Duration) {
        let of_commands = self.commands.iter().flat_map(|it| {
            [
                &it.calls,
                &it.last_timed,
                &it.next_timed,
                &it.nanos,
                &it.rejected,
                &it.failed,
            ]
        });
        let others = [
            &self.connections,
            &self.input_bytes,
            &self.output_bytes,
            &self.hits,
            &self.misses,
        ];
        of_commands.chain(others).for_each(|counter| counter.set(0));
        self.errors.take();
        self.peak_memory.take();
        self.earlier.set((now, [0; 3]));
        self.later.set((now, [0; 3]));
    }
}
