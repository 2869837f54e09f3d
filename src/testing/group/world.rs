//! Whole members on paused time, each with a disk, a clock and tasks of its own.

use std::cell::{Cell, LazyCell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use redis::Value;
use tokio::runtime::Builder;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

pub(super) use super::client::{Client, Outcome};
use super::planted::{Mistake, Planted};
use super::wires::{OUTSIDE, OUTSIDE_BY_HTTP, Port, Wires};
use crate::api;
use crate::clock::{Clock, LeaseClock};
use crate::cluster::{Channel, Login, Node, Options, Profile, Protocol};
use crate::commit::raft::types::{Member, Offer};
use crate::commit::raft::{self, Timing, Tuning};
use crate::commit::snapshotter::Pacing;
use crate::commit::startup::Storage;
use crate::engine::{self, Engine, Peer};
use crate::journal::{Background, Queue, SegmentSizes};
use crate::net::{Acceptor, StallGuard};
use crate::reload::Live;
use crate::secret::Secrets;
use crate::table::Table;
use crate::testing::fake_disk::{FakeDisk, Loss};
use crate::testing::rig;
use crate::users::Directory;

/// So small that snapshots, purges and reads from the disk happen all the time.
pub(crate) const TINY: Tuning = Tuning {
    segments: SegmentSizes {
        first: 2048,
        largest: 8192,
    },
    snapshots: Pacing {
        log_slack: 8192,
        slice: 64,
        spacing_millis: 0,
    },
    recent_bytes: 2048,
};

pub(super) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// It starts from zero at each boot, and its wall time is anything.
struct HostClock {
    booted: Instant,
    rate: f64,
    wall_at_boot: Duration,
    reading_time: Duration,
    readings: AtomicU32,
}

impl Clock for HostClock {
    fn monotonic(&self) -> Duration {
        let readings = self.readings.fetch_add(1, Ordering::Relaxed);
        self.booted.elapsed().mul_f64(self.rate) + self.reading_time * readings
    }

    fn wall(&self) -> Duration {
        self.wall_at_boot + self.monotonic()
    }
}

struct Process {
    task: JoinHandle<()>,
    paused: watch::Sender<bool>,
    sigterm: Rc<Notify>,
    node: std::rc::Weak<Node>,
}

pub(super) struct Host {
    pub disk: RefCell<FakeDisk>,
    /// What each job of its disk threads takes, besides a few milliseconds.
    pub disk_delay: Cell<Duration>,
    pub start_wait: Cell<Duration>,
    pub priority: Cell<i32>,
    /// Its `--node` and `--cluster`, if they are not the usual ones.
    pub flags: RefCell<Option<(Member, Vec<Member>)>>,
    /// Those that were made at a start, or by a disk thread.
    proper_syncs: Cell<u64>,
    process: RefCell<Option<Process>>,
}

pub(super) struct World {
    pub hosts: Vec<Host>,
    pub wires: Rc<Wires>,
    /// A clock's rate is off by this share at most.
    pub drift: Cell<f64>,
    /// What a member that starts now gains at each look at its clock, so that turns take time.
    pub reading_time: Cell<Duration>,
    pub timing: Cell<Timing>,
    pub began: Instant,
    /// The mistake that each member's commit makes.
    pub plant: Rc<Cell<Option<Mistake>>>,
    random: RefCell<SmallRng>,
}

thread_local! {
    static PANICS: Cell<u32> = const { Cell::new(0) };
}

/// Tokio keeps a task's panic to itself, where a real member would stop.
fn count_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            report(panic);
        }));
    });
}

/// Runs a story in a new world, whose members have yet to start.
pub(super) fn simulate<T>(seed: u64, members: usize, story: impl AsyncFnOnce(Rc<World>) -> T) -> T {
    count_panics();
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build();
    LocalSet::new().block_on(&runtime.unwrap(), async {
        let host = |number| Host {
            disk: RefCell::new(FakeDisk::new(seed + number as u64)),
            disk_delay: Cell::default(),
            start_wait: Cell::default(),
            priority: Cell::default(),
            flags: RefCell::default(),
            proper_syncs: Cell::new(0),
            process: RefCell::default(),
        };
        let world = Rc::new(World {
            hosts: (0..members).map(host).collect(),
            wires: Wires::new(seed),
            drift: Cell::new(0.0),
            reading_time: Cell::default(),
            timing: Cell::new(Timing::DEFAULT),
            began: Instant::now(),
            plant: Rc::default(),
            random: RefCell::new(SmallRng::seed_from_u64(seed)),
        });
        let ending = timeout(Duration::from_secs(400), story(world.clone())).await;
        world.hosts.iter().for_each(Host::check_syncs);
        assert_eq!(PANICS.get(), 0, "a task panicked");
        ending.expect("the story came to a halt")
    })
}

impl Host {
    /// Work that may sync.
    fn off_the_engine<T>(&self, work: impl FnOnce() -> T) -> T {
        self.check_syncs();
        let outcome = work();
        self.proper_syncs.set(self.disk.borrow().syncs());
        outcome
    }

    fn check_syncs(&self) {
        let syncs = self.disk.borrow().syncs();
        assert_eq!(
            syncs,
            self.proper_syncs.get(),
            "a sync ran on the engine's thread"
        );
    }
}

impl World {
    pub(super) fn pick(&self, range: std::ops::Range<u64>) -> u64 {
        self.random.borrow_mut().random_range(range)
    }

    pub(super) fn any_host(&self) -> usize {
        self.pick(0..self.hosts.len() as u64) as usize
    }

    fn member(host: usize) -> Member {
        Member {
            name: format!("m{host}"),
            address: format!("host:{}", host + 1),
            ..Member::default()
        }
    }

    /// Starts the member, unless it is running.
    pub(super) fn start(self: &Rc<Self>, host: usize) {
        self.try_start(host).unwrap();
    }

    pub(super) fn try_start(self: &Rc<Self>, host: usize) -> anyhow::Result<()> {
        if self.hosts[host].process.borrow().is_some() {
            return Ok(());
        }
        let (tasks, sigterm) = (LocalSet::new(), Rc::new(Notify::new()));
        let node = {
            let _inside = tasks.enter();
            self.boot(host, sigterm.clone())?
        };
        let (paused, mut pause) = watch::channel(false);
        let task = spawn_local(async move {
            let mut tasks = std::pin::pin!(tasks);
            while pause.wait_for(|paused| !paused).await.is_ok() {
                tokio::select! {
                    biased;
                    _ = pause.changed() => {}
                    () = &mut tasks => unreachable!("its disk never stops"),
                }
            }
        });
        let node = Rc::downgrade(&node);
        self.hosts[host].process.replace(Some(Process {
            task,
            paused,
            sigterm,
            node,
        }));
        Ok(())
    }

    fn boot(self: &Rc<Self>, host: usize, sigterm: Rc<Notify>) -> anyhow::Result<Rc<Node>> {
        let clock = Arc::new(HostClock {
            booted: Instant::now(),
            reading_time: self.reading_time.get(),
            readings: AtomicU32::new(0),
            rate: 1.0 + self.drift.get() * (self.pick(0..3) as f64 - 1.0),
            wall_at_boot: Duration::from_secs(self.pick(1_000_000_000..2_000_000_000)),
        });
        let (engine, inbox) = engine::channel(crate::budget::Budget::new(usize::MAX));
        let everyone = (0..self.hosts.len()).map(Self::member).collect();
        let flags = self.hosts[host].flags.borrow().clone();
        let (me, founders) = flags.unwrap_or((Self::member(host), everyone));
        let ((background, steps), disk_moved) = (Background::stepped(), Arc::new(Notify::new()));
        let priority = self.hosts[host].priority.get();
        let options = Options {
            me,
            founders: founders
                .into_iter()
                .map(|member| (member.name, member.address))
                .collect(),
            secrets: Live::fixed(Secrets(vec!["the secret of the group".into()])),
            start_wait: self.hosts[host].start_wait.get(),
            transport: Rc::new(Port(self.wires.clone(), host)),
            seats: Arc::new(Semaphore::new(1000)),
            login: Login::default(),
            handshake_timeout: millis(10_000),
            auto_init: false,
            profile: Box::new(move || Profile {
                priority,
                ..Profile::default()
            }),
            page: Box::new(|_| unreachable!("no member has a status page")),
            raft: raft::Options {
                random: self.pick(1..u64::MAX),
                timing: self.timing.get(),
                tuning: TINY,
                clock: clock.clone(),
                engine: engine.clone(),
                storage: Storage {
                    dir: self.hosts[host].disk.borrow().directory(),
                    background,
                },
                disk_moved: disk_moved.clone(),
            },
        };
        let node = self.hosts[host].off_the_engine(|| Node::start(options))?;
        for queue in [steps.syncs, steps.chores] {
            spawn_local(self.clone().run_disk(host, queue, disk_moved.clone()));
        }
        let (listener, mut connections) = mpsc::unbounded_channel();
        self.wires.listeners.borrow_mut().insert(host, listener);
        let clients = Rc::new(Acceptor {
            engine,
            seats: Arc::new(Semaphore::new(1000)),
            refused: Arc::default(),
            tls: None,
            users: Directory::new(None),
            certificate_names_user: false,
            proxies: Default::default(),
            handshake_timeout: millis(10_000),
            handler: Some(Rc::new(StallGuard::new(node.router.clone()))),
        });
        let listening = node.clone();
        spawn_local(async move {
            // It takes time to make, and most stories need none.
            let api = LazyCell::new(|| Rc::new(api::acceptor(&clients, 1000, Vec::new())));
            while let Some((socket, from)) = connections.recv().await {
                let acceptor = match from {
                    OUTSIDE => clients.clone(),
                    OUTSIDE_BY_HTTP => Rc::clone(&api),
                    _ => {
                        let channel = Channel::plain(socket, Protocol::Encrypted);
                        let node = listening.clone();
                        spawn_local(async move { drop(node.serve_peer(channel, ()).await) });
                        continue;
                    }
                };
                let peer = Peer {
                    address: format!("client-of-m{host}:1").into(),
                    ..Peer::default()
                };
                let deadline = Instant::now() + acceptor.handshake_timeout;
                spawn_local(async move { acceptor.admit(socket, peer, deadline).await });
            }
        });
        let (world, leaving) = (self.clone(), node.clone());
        spawn_local(async move {
            let (table, clock) = (Table::default(), LeaseClock::new(clock));
            let commit = Box::new(Planted::new(&leaving, world.plant.clone()));
            let mut engine = Engine::new(rig::settings(), table, clock, commit);
            let stop = async {
                sigterm.notified().await;
                leaving.leave().await;
            };
            engine::drive(&mut engine, inbox, stop).await.unwrap();
            world.crash(host, None);
        });
        Ok(node)
    }

    /// Stands in for a disk thread. A job does nothing until its time is up.
    async fn run_disk(self: Rc<Self>, host: usize, mut queue: Queue, disk_moved: Arc<Notify>) {
        let host = &self.hosts[host];
        while let Some(job) = queue.next().await {
            sleep(millis(self.pick(0..8)) + host.disk_delay.get()).await;
            host.off_the_engine(|| queue.run(job));
            disk_moved.notify_one();
        }
    }

    /// Kills the process, or with a `loss` cuts the power.
    pub(super) fn crash(&self, host: usize, loss: Option<Loss>) {
        let Host { disk, process, .. } = &self.hosts[host];
        if let Some(process) = process.take() {
            process.paused.send_replace(true);
            process.task.abort();
        }
        self.wires.listeners.borrow_mut().remove(&host);
        match loss {
            Some(loss) => disk.borrow().cut_power(loss),
            None => disk.borrow().kill(),
        }
    }

    pub(super) fn wipe(&self, host: usize) {
        self.crash(host, None);
        self.hosts[host].check_syncs();
        self.hosts[host].proper_syncs.set(0);
        self.hosts[host]
            .disk
            .replace(FakeDisk::new(self.pick(0..u64::MAX)));
    }

    /// Both members must be down.
    pub(super) fn swap_disks(&self, one: usize, other: usize) {
        let (one, other) = (&self.hosts[one], &self.hosts[other]);
        one.disk.swap(&other.disk);
        one.proper_syncs.swap(&other.proper_syncs);
    }

    pub(super) fn terminate(&self, host: usize) {
        if let Some(process) = &*self.hosts[host].process.borrow() {
            process.sigterm.notify_one();
        }
    }

    pub(super) fn pause(&self, host: usize, paused: bool) {
        if let Some(process) = &*self.hosts[host].process.borrow() {
            process.paused.send_replace(paused);
        }
    }

    pub(super) fn isolate(&self, host: usize) {
        let links = (0..self.hosts.len()).flat_map(|other| [(host, other), (other, host)]);
        self.wires.cut.borrow_mut().extend(links);
    }

    /// Gives each of a member's links this round trip.
    pub(super) fn slow_links(&self, host: usize, round_trip: Duration) {
        let links = (0..self.hosts.len()).flat_map(|other| [(host, other), (other, host)]);
        self.wires
            .lag
            .borrow_mut()
            .extend(links.map(|link| (link, round_trip / 2)));
    }

    /// Ends every fault, and starts every member.
    pub(super) fn heal(self: &Rc<Self>) {
        self.wires.cut.take();
        self.wires.lag.take();
        self.wires.longest_delay_millis.set(2);
        for host in 0..self.hosts.len() {
            self.start(host);
            self.pause(host, false);
            self.hosts[host].disk_delay.take();
        }
    }

    pub(super) fn node(&self, host: usize) -> Option<Rc<Node>> {
        self.hosts[host].process.borrow().as_ref()?.node.upgrade()
    }

    /// A member that takes itself for the leader.
    pub(super) fn leader(&self) -> Option<usize> {
        let leads = |node: Rc<Node>| node.consensus.replica.offer() != Offer::Nothing;
        (0..self.hosts.len()).find(|host| self.node(*host).is_some_and(leads))
    }

    pub(super) async fn await_leader(&self, host: Option<usize>) {
        while self.leader() != host {
            sleep(millis(1)).await;
        }
    }

    pub(super) async fn form(self: &Rc<Self>) {
        self.heal();
        self.change("GROUP.INIT").await;
    }

    /// Has the group take back a member with an empty directory.
    pub(super) async fn readmit(self: &Rc<Self>, host: usize) {
        let Member { name, address, .. } = Self::member(host);
        self.change(&format!("GROUP.ADD {name} {address}")).await;
    }

    pub(super) async fn change(self: &Rc<Self>, line: &str) {
        let mut client = self.client(self.any_host());
        loop {
            match client.call(line).await {
                Outcome::Reply(Value::Okay) => return,
                Outcome::Reply(reply) => assert_eq!(reply, Value::SimpleString("WORKING".into())),
                Outcome::Refused | Outcome::Lost => client = self.client(self.any_host()),
            }
            sleep(millis(20)).await;
        }
    }

    pub(super) fn client(&self, host: usize) -> Client {
        Client::new(self.wires.clone(), host)
    }

    /// Whether a write through one of these members succeeds within the limit.
    pub(super) async fn serves_within(&self, hosts: &[usize], limit: Duration) -> bool {
        let writing = async |host: &usize| loop {
            let mut client = self.client(*host);
            client.patience = client.patience.max(limit / 3);
            if client.call("SET the-group serves").await == Outcome::Reply(Value::Okay) {
                return;
            }
            sleep(millis(20)).await;
        };
        let attempts = hosts.iter().map(|host| Box::pin(writing(host)));
        timeout(limit, futures_util::future::select_all(attempts))
            .await
            .is_ok()
    }

    /// Repeats a request until that member answers it.
    pub(super) async fn insist(&self, host: usize, line: &str) -> Value {
        loop {
            if let Outcome::Reply(reply) = self.client(host).call(line).await {
                return reply;
            }
            sleep(millis(5)).await;
        }
    }
}
