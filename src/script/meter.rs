//! The time and memory limits of the running script.
//!
//! A script is cut short only after it has done much work, so that a pause of the whole process
//! cannot leave a short one half done. Work is counted in units of about one Lua call or loop turn.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Clock;
use crate::resp::Reply;

const WORK_BEFORE_FIRST_LOOK: u64 = 100_000;
const WORK_BETWEEN_LOOKS: u64 = 1_000;
const WORK_PER_COMMAND: u64 = WORK_BEFORE_FIRST_LOOK / 64;
/// For each key or member of a command that goes through many.
const WORK_PER_ITEM: u64 = 8;
const BYTES_PER_WORK: usize = 1024;

/// The time that the scripts of one command or one transaction share.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    deadline: Option<Duration>,
    work: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Limit {
    Time,
    Memory,
}

pub(super) struct Meter {
    timeout: Duration,
    memory_limit: usize,
    clock: Arc<dyn Clock>,
    deadline: Cell<Duration>,
    work: Cell<u64>,
    next_look: Cell<u64>,
    /// The largest value that the script has had. Any later step may be a pass over all of it.
    largest: Cell<usize>,
    allocated_since_collection: Cell<usize>,
    exceeded: Cell<Option<Limit>>,
}

impl Meter {
    pub(super) fn new(timeout: Duration, memory_limit: usize, clock: Arc<dyn Clock>) -> Self {
        Self {
            timeout,
            memory_limit,
            clock,
            deadline: Cell::default(),
            work: Cell::default(),
            next_look: Cell::default(),
            largest: Cell::default(),
            allocated_since_collection: Cell::default(),
            exceeded: Cell::default(),
        }
    }

    /// Refuses a script when earlier ones have used up the budget. That never cuts one in half.
    pub(super) fn admit(&self, budget: &Budget) -> Result<(), Reply> {
        let passed = |deadline| self.clock.monotonic() >= deadline;
        if budget.work >= WORK_BEFORE_FIRST_LOOK && budget.deadline.is_some_and(passed) {
            return Err(Reply::error(format!(
                "ERR script not run: this transaction's scripts exceeded the time limit of {:?}",
                self.timeout
            )));
        }
        Ok(())
    }

    pub(super) fn start(&self, budget: &mut Budget) {
        let from_now = || self.clock.monotonic().saturating_add(self.timeout);
        self.deadline
            .set(*budget.deadline.get_or_insert_with(from_now));
        self.work.set(0);
        self.next_look.set(WORK_BEFORE_FIRST_LOOK);
        self.largest.set(0);
        self.allocated_since_collection.set(0);
        self.exceeded.set(None);
    }

    /// Straight code counts no steps, so even a script that sends nothing counts as one command.
    pub(super) fn finish(&self, budget: &mut Budget) {
        budget.work += self.work.get().max(WORK_PER_COMMAND);
    }

    /// Counts one step, and says whether the script may go on.
    pub(super) fn step(&self) -> Result<(), Limit> {
        let work = self.work.get() + 1 + (self.largest.get() / BYTES_PER_WORK) as u64;
        self.work.set(work);
        if work >= self.next_look.get() {
            self.next_look.set(work + WORK_BETWEEN_LOOKS);
            if self.clock.monotonic() >= self.deadline.get() {
                self.exceed(Limit::Time);
            }
        }
        self.exceeded().map_or(Ok(()), Err)
    }

    pub(super) fn note_command(&self) {
        self.work.update(|work| work + WORK_PER_COMMAND);
    }

    pub(super) fn note_items(&self, items: usize) {
        self.work.update(|work| work + items as u64 * WORK_PER_ITEM);
    }

    pub(super) fn note_value(&self, bytes: usize) {
        self.largest.update(|largest| largest.max(bytes));
    }

    pub(super) fn note_allocation(&self, bytes: usize) {
        self.allocated_since_collection.update(|sum| sum + bytes);
    }

    /// Luau's collector falls behind large allocations, and does not run when one is refused.
    /// Without a full collection now and then, garbage alone would reach the limit.
    pub(super) fn take_due_collection(&self) -> bool {
        let due = self.allocated_since_collection.get() > self.memory_limit / 8;
        if due {
            self.allocated_since_collection.set(0);
        }
        due
    }

    pub(super) fn memory_limit(&self) -> usize {
        self.memory_limit
    }

    /// Makes every later step of this run fail.
    pub(super) fn exceed(&self, limit: Limit) {
        self.exceeded.update(|first| first.or(Some(limit)));
    }

    pub(super) fn exceeded(&self) -> Option<Limit> {
        self.exceeded.get()
    }

    pub(super) fn describe(&self, limit: Limit) -> String {
        match limit {
            Limit::Time => format!("ERR script exceeded the time limit of {:?}", self.timeout),
            Limit::Memory => format!(
                "ERR script exceeded the memory limit of {} bytes",
                self.memory_limit
            ),
        }
    }
}
