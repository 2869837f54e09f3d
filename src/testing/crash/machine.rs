//! One machine: a fake disk, a manual clock, and at most one server process with the real engine.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use super::ledger::Ledger;
use crate::clock::{Clock, LeaseClock, ManualClock, Now, Time};
use crate::commands::ClientId;
use crate::commit::local::{Durable, Policy, Tuning};
use crate::commit::snapshotter::Pacing;
use crate::commit::startup::Storage;
use crate::engine::{Commit, Engine, Failure, Ticket};
use crate::journal::{Background, SegmentSizes, Steps};
use crate::status::{CommitStatus, ServingState};
use crate::table::Table;
use crate::testing::fake_disk::{FakeDisk, Loss};
use crate::testing::rig::{self, Rig};

pub(super) struct Machine {
    pub disk: FakeDisk,
    pub clock: ManualClock,
    /// For the next start.
    pub policy: Policy,
    pub ledger: Rc<RefCell<Ledger>>,
    process: Option<Process>,
    /// How far the lease clock is behind real time. If that ever shrank, leases would end early.
    lag: Duration,
}

struct Process {
    rig: Rig,
    clients: [ClientId; Machine::CLIENTS],
    threads: Rc<Threads>,
    failure: Option<Failure>,
}

/// Stands in for the journal's threads.
struct Threads {
    steps: Steps,
    sync_in_next_turn: Cell<bool>,
}

impl Machine {
    pub(super) const CLIENTS: usize = 4;

    pub(super) fn new(seed: u64) -> Self {
        Self {
            disk: FakeDisk::new(seed),
            clock: ManualClock::new(),
            policy: Policy {
                sync_every_write: false,
                max_recovery_wait: Duration::from_secs(65),
                start_wait: Duration::ZERO,
                tuning: Tuning::DEFAULT,
            },
            ledger: Rc::default(),
            process: None,
            lag: Duration::ZERO,
        }
    }

    pub(super) fn serving() -> Self {
        let mut machine = Self::new(0);
        machine.start().unwrap();
        machine
    }

    /// Makes a few dozen requests enough to fill segments and token blocks and cause snapshots.
    pub(super) fn shrink_sizes(&mut self) {
        self.policy.tuning = Tuning {
            segments: SegmentSizes {
                first: 256,
                largest: 1024,
            },
            token_block: 8,
            snapshots: Pacing {
                log_slack: 1000,
                slice: 16,
                ..Tuning::DEFAULT.snapshots
            },
        };
    }

    pub(super) fn start(&mut self) -> anyhow::Result<()> {
        let (background, steps) = Background::stepped();
        let (dir, mut table) = (self.disk.directory(), Table::default());
        let mut clock = LeaseClock::new(Arc::new(self.clock.clone()));
        let durable = Durable::open(
            Storage { dir, background },
            self.policy,
            &mut table,
            &mut clock,
        )?;
        let lag = self.now() - Duration::from_micros(clock.now().lease_micros);
        assert!(lag >= self.lag, "the lease clock gained on real time");
        self.lag = lag;
        self.ledger.borrow().clock_resumed(clock.now().time());
        let threads = Rc::new(Threads {
            steps,
            sync_in_next_turn: Cell::new(false),
        });
        let tap = Tap {
            durable,
            ledger: self.ledger.clone(),
            threads: threads.clone(),
        };
        let engine = Engine::new(rig::settings(), table, clock, Box::new(tap));
        let mut rig = Rig::new(engine, self.clock.clone());
        self.process = Some(Process {
            clients: [(); Self::CLIENTS].map(|()| rig.connect()),
            rig,
            threads,
            failure: None,
        });
        self.turn();
        Ok(())
    }

    pub(super) fn kill(&mut self) {
        self.process = None;
        self.ledger.borrow_mut().process_ended();
        if self.disk.struck().is_some() {
            self.ledger.borrow_mut().disk_lost_writes();
        }
        self.disk.kill();
    }

    pub(super) fn cut_power(&mut self, loss: Loss) {
        self.kill();
        self.ledger.borrow_mut().disk_lost_writes();
        self.disk.cut_power(loss);
    }

    /// The engine's part of a clean stop.
    pub(super) fn close(&mut self) {
        let process = self.process();
        process.failure = process.rig.engine.close().err();
    }

    pub(super) fn stop(&mut self) {
        self.close();
        assert_eq!(self.failure(), None);
        self.kill();
    }

    /// Why the engine has stopped, and for how long the process must linger.
    pub(super) fn failure(&self) -> Option<(String, Duration)> {
        let failure = self.process.as_ref()?.failure.as_ref()?;
        Some((failure.error.to_string(), failure.linger))
    }

    /// Real time.
    pub(super) fn now(&self) -> Duration {
        self.clock.monotonic()
    }

    /// Milliseconds until the server serves, unless it does now.
    pub(super) fn wait_left(&mut self) -> Option<u64> {
        let engine = self.process().rig.engine.inspection();
        match engine.serving {
            ServingState::Waiting { until, .. } => Some(until.since(engine.now.time())),
            _ => None,
        }
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the server is running")
    }

    pub(super) fn send(&mut self, client: usize, line: &str) {
        let Process { rig, clients, .. } = self.process();
        rig.send(clients[client], &line.split(' ').collect::<Vec<_>>());
    }

    pub(super) fn reply(&mut self, client: usize) -> Option<Value> {
        let Process { rig, clients, .. } = self.process();
        rig.reply(clients[client])
    }

    pub(super) fn reconnect(&mut self, client: usize) {
        let Process { rig, clients, .. } = self.process();
        rig.disconnect(clients[client]);
        clients[client] = rig.connect();
    }

    pub(super) fn turn(&mut self) {
        let process = self.process();
        if process.failure.is_none() {
            process.failure = process.rig.turn().err();
        }
    }

    /// A sync ends just after the engine has looked, so the turn's record is not part of it.
    pub(super) fn turn_during_a_sync(&mut self) {
        self.process().threads.sync_in_next_turn.set(true);
        self.turn();
    }

    /// Lets the journal's threads do something.
    pub(super) fn step(&mut self, work: impl FnOnce(&Steps) -> bool) -> bool {
        work(&self.process().threads.steps)
    }

    /// Lets time pass for a server with a prompt timer and a prompt disk.
    pub(super) fn pass(&mut self, millis: u64) {
        let end = self.now() + Duration::from_millis(millis);
        for _ in 0..100_000 {
            self.turn();
            if self.failure().is_some() {
                return;
            }
            if self.step(Steps::finish) {
                continue;
            }
            let wake = self.process().rig.engine.next_wake();
            let wake = wake.map_or(Duration::MAX, |at| Duration::from_millis(at.0) + self.lag);
            if self.now() == end && wake > end {
                return;
            }
            self.clock.advance(wake.min(end).saturating_sub(self.now()));
        }
        panic!("the engine never comes to rest");
    }

    /// Moves the clock and runs one turn, while the journal's threads do nothing.
    pub(super) fn pass_without_disk(&mut self, millis: u64) {
        self.clock.advance(Duration::from_millis(millis));
        self.turn();
    }

    /// The reply, if it needs nothing of the journal's threads.
    pub(super) fn call_without_disk(&mut self, line: &str) -> Option<Value> {
        self.send(0, line);
        self.turn();
        self.reply(0)
    }

    pub(super) fn call(&mut self, line: &str) -> Value {
        self.send(0, line);
        self.pass(0);
        self.reply(0).expect("the server answers")
    }

    /// Whether the reply waits for the disk. If it does, the disk then catches up.
    pub(super) fn needs_sync(&mut self, line: &str) -> bool {
        let prompt = self.call_without_disk(line);
        let waited = prompt.is_none();
        let reply = prompt.or_else(|| {
            self.pass(0);
            self.reply(0)
        });
        reply.expect("the server answers").extract_error().unwrap();
        waited
    }

    /// A number from INFO.
    pub(super) fn info(&mut self, field: &str) -> u64 {
        let info = self.call_without_disk("INFO persistence").unwrap();
        let info: redis::InfoDict = redis::from_redis_value(info).unwrap();
        info.get(field).expect("INFO has the field")
    }
}

/// The durable commit, with the ledger looking on.
struct Tap {
    durable: Durable,
    ledger: Rc<RefCell<Ledger>>,
    threads: Rc<Threads>,
}

impl Commit for Tap {
    fn begin_turn(
        &mut self,
        table: &mut Table,
        clock: &mut LeaseClock,
    ) -> Result<ServingState, Failure> {
        let standing = self.durable.begin_turn(table, clock)?;
        if standing == ServingState::Serving {
            self.ledger.borrow_mut().serving(table, clock.now().time());
        }
        if self.threads.sync_in_next_turn.take() {
            self.threads.steps.syncs.step();
        }
        Ok(standing)
    }

    fn end_turn(&mut self, table: &mut Table, now: Now) -> Result<Ticket, Failure> {
        self.ledger.borrow_mut().turn_ran(table, now.time());
        let ticket = self.durable.end_turn(table, now)?;
        self.ledger.borrow_mut().turn_awaits(ticket);
        Ok(ticket)
    }

    fn committed(&self) -> Ticket {
        let committed = self.durable.committed();
        self.ledger.borrow_mut().acknowledged(committed);
        committed
    }

    fn next_wake(&self, table: &Table) -> Option<Time> {
        self.durable.next_wake(table)
    }

    fn request_snapshot(&mut self) -> bool {
        self.durable.request_snapshot()
    }

    fn status(&self) -> CommitStatus {
        self.durable.status()
    }

    fn close(&mut self, table: &mut Table, now: Now) -> Result<(), Failure> {
        self.durable.close(table, now)
    }
}
