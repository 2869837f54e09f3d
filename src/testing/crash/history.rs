//! One seed's history: clients, time, disk work and crashes, in random order.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use redis::Value;

use super::beliefs::{Beliefs, Meaning};
use super::machine::Machine;
use super::workload::Workload;
use crate::testing::fake_disk::{Fault, Loss};

const PROCESSES: usize = 6;
const MOST_EVENTS_PER_PROCESS: usize = 80;

pub(super) struct History {
    seed: u64,
    random: SmallRng,
    machine: Machine,
    workload: Workload,
    beliefs: Beliefs,
    pending: [Option<Pending>; Machine::CLIENTS],
    has_boot_id: bool,
    /// Whether anything since the server last served gives it a reason to wait.
    may_wait: bool,
    /// Printed if a check fails.
    story: Vec<(Duration, String)>,
}

struct Pending {
    meaning: Meaning,
    sent: Duration,
    replies_due: usize,
}

impl History {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut machine = Machine::new(seed);
        machine.shrink_sizes();
        machine.policy.tuning.token_block = 1 << random.random_range(0..5);
        let start_wait = random.random_ratio(1, 8);
        machine.policy.start_wait = Duration::from_secs(3 * u64::from(start_wait));
        let has_boot_id = random.random_ratio(9, 10);
        if !has_boot_id {
            machine.disk.hide_boot_id();
        }
        Self {
            seed,
            workload: Workload::new(SmallRng::from_rng(&mut random)),
            random,
            machine,
            beliefs: Beliefs::default(),
            pending: Default::default(),
            has_boot_id,
            may_wait: start_wait,
            story: Vec::new(),
        }
    }

    /// Returns how many tied leases restarts brought back, and how many capped ones.
    pub(super) fn run(mut self) -> (usize, usize) {
        for _ in 0..PROCESSES {
            self.choose_flags();
            if self.random.random_ratio(1, 5) {
                self.plan_fault(25);
            }
            let started = self.start();
            if started {
                self.live();
                self.sprint();
            }
            self.end(started);
        }
        self.tell("the faults are over".into());
        assert!(self.start());
        let wait = self.machine.wait_left().unwrap_or(0);
        self.machine.pass_without_disk(wait);
        assert_eq!(self.machine.call("SET healed yes"), Value::Okay);
        let ledger = self.machine.ledger.borrow();
        (ledger.recovered_ties, ledger.recovered_caps)
    }

    fn tell(&mut self, event: String) {
        self.story.push((self.machine.now(), event));
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn choose_flags(&mut self) {
        let (most, sync) = (
            self.pick(&[0, 3, 8, 65, 65, 65]),
            self.random.random_ratio(1, 8),
        );
        self.machine.policy.max_recovery_wait = Duration::from_secs(most);
        self.machine.policy.sync_every_write = sync;
        self.tell(format!(
            "start: --max-recovery-wait {most}s, sync mode {sync}"
        ));
    }

    fn plan_fault(&mut self, within_calls: u64) {
        let fault = self.pick(&[Fault::Death, Fault::Death, Fault::Error, Fault::Full]);
        let calls = self.random.random_range(0..within_calls);
        self.machine.disk.plan(calls, fault);
        self.tell(format!("{fault:?} after {calls} more disk calls"));
    }

    fn start(&mut self) -> bool {
        if let Err(error) = self.machine.start() {
            assert!(self.machine.disk.struck().is_some(), "{error}");
            return false;
        }
        if let Some(wait) = self.machine.wait_left() {
            self.tell(format!("waits for {wait} ms"));
            assert!(self.may_wait && wait <= 65_000, "a needless wait");
        }
        true
    }

    fn live(&mut self) {
        if self.random.random_ratio(1, 3) {
            self.plan_fault(100);
        }
        // How far the disk's threads lag differs from one process to the next.
        let disk_speed = self.pick(&[1, 4, 8]);
        // Syncs are rare while time passes slowly, which leaves the most for a power cut to take.
        let longest_pause = self.pick(&[100, 1500, 40_000]);
        for _ in 0..self.random.random_range(0..MOST_EVENTS_PER_PROCESS) {
            if self.has_died() || self.machine.failure().is_some() {
                return;
            }
            match self.random.random_range(0..16 + disk_speed) {
                0..11 => self.ask(),
                11..15 => self.let_time_pass(longest_pause),
                15 => self.mishap(),
                _ if self.random.random() => _ = self.machine.step(|steps| steps.syncs.step()),
                _ => {
                    while self.random.random_ratio(3, 4) {
                        self.machine.step(|steps| steps.chores.step());
                    }
                }
            }
            match self.random.random_range(0..8) {
                0..2 => {}
                2 => self.machine.turn_during_a_sync(),
                _ => self.machine.turn(),
            }
            self.hear();
        }
    }

    /// The disk catches up and then stalls, so that the last replies rest on no sync.
    fn sprint(&mut self) {
        for round in 0..self.pick(&[0, 2, 8, 16]) {
            if self.has_died() || self.machine.failure().is_some() {
                return;
            }
            self.ask();
            match round {
                0 => self.machine.pass(0),
                _ => self.machine.turn(),
            }
            self.hear();
        }
    }

    fn has_died(&self) -> bool {
        self.machine.disk.struck() == Some(Fault::Death)
    }

    fn ask(&mut self) {
        let (client, sent) = (
            self.random.random_range(0..Machine::CLIENTS),
            self.machine.now(),
        );
        if self.pending[client].is_some() {
            return;
        }
        let meanings = self.pending.iter().flatten().map(|pending| pending.meaning);
        self.beliefs.asking = meanings.filter_map(Meaning::owner).collect();
        if let Some(request) = self.workload.next(&mut self.beliefs, sent) {
            for command in &request.commands {
                self.machine.send(client, command);
            }
            self.tell(format!("{client}> {}", request.commands.join("; ")));
            self.pending[client] = Some(Pending {
                meaning: request.meaning,
                sent,
                replies_due: request.commands.len(),
            });
        }
    }

    fn hear(&mut self) {
        for client in 0..Machine::CLIENTS {
            while let Some(reply) = self.machine.reply(client) {
                self.tell(format!("{client}< {reply:?}"));
                let slot = &mut self.pending[client];
                slot.as_mut().expect("a reply has a request").replies_due -= 1;
                if let Some(Pending { meaning, sent, .. }) = slot.take_if(|p| p.replies_due == 0) {
                    self.beliefs.told(meaning, sent, &reply, self.machine.now());
                }
            }
        }
    }

    fn let_time_pass(&mut self, longest_pause: u64) {
        let longest = self.pick(&[2, 50, 50, 700, 700, 2500, 2500, 40_000]);
        let longest = longest.min(longest_pause);
        let mut span = Duration::from_micros(self.random.random_range(0..longest * 1000));
        if let Some(wait) = self.machine.wait_left() {
            span = self.pick(&[span, Duration::from_millis(wait)]);
        }
        if span < Duration::from_secs(3) && self.random.random_ratio(1, 3) {
            self.machine.pass(span.as_millis() as u64);
        } else {
            self.machine.clock.advance(span);
        }
    }

    fn mishap(&mut self) {
        let client = self.random.random_range(0..2 * Machine::CLIENTS);
        if let Some(pending) = self.pending.get_mut(client) {
            *pending = None;
            self.machine.reconnect(client);
            self.tell(format!("{client} reconnects"));
        } else {
            let seconds = self.random.random_range(0..4_000_000_000);
            self.machine.clock.set_wall(Duration::from_secs(seconds));
        }
    }

    fn end(&mut self, started: bool) {
        let has_served = started && self.machine.wait_left().is_none();
        if started && self.machine.failure().is_none() && self.random.random_ratio(1, 5) {
            self.tell("clean stop".into());
            self.machine.close();
            self.hear();
        }
        let disk_failed = self.machine.disk.struck().is_some() && !self.has_died();
        // A process that served has recorded so, unless it was struck in that very write.
        let has_recorded = has_served && self.machine.disk.struck().is_none();
        self.may_wait = (self.may_wait && !has_recorded) || disk_failed || !self.has_boot_id;
        if disk_failed {
            self.lose_what_failed();
        }
        self.pending = Default::default();
        self.machine.kill();
        self.tell("the process ends".into());
        if self.random.random() {
            let loss = self.pick(&[Loss::All, Loss::Share(0.5), Loss::Share(0.1)]);
            self.tell(format!("the power fails, with loss {loss:?}"));
            self.machine.cut_power(loss);
            self.may_wait = true;
        }
        let downtime = self.pick(&[0, 0, 1, 300, 10_000]);
        self.machine.clock.advance(Duration::from_millis(downtime));
    }

    /// The kernel may drop what it failed to store, once the server has marked the log or has
    /// lingered. docs/guarantees.md says that it needs one of the two.
    fn lose_what_failed(&mut self) {
        if !self.machine.disk.contents().contains_key("not-whole") {
            let Some((_, linger)) = self.machine.failure().filter(|_| self.random.random()) else {
                return;
            };
            self.machine.clock.advance(linger);
            self.machine.ledger.borrow_mut().excuse();
        }
        self.tell("the kernel drops what it failed to sync".into());
        self.machine.disk.evict();
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (time, event) in &self.story {
                eprintln!("{:>12.6} {event}", time.as_secs_f64());
            }
            eprintln!(
                "repeat it with LEASEHOLD_FIRST_SEED={} LEASEHOLD_SEEDS=1",
                self.seed
            );
        }
    }
}
