//! Whole members on paused time, each with a disk, a clock and tasks of its own.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Once};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use redis::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Builder;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::runtime::NEXT_SEED;
use super::wires::{OUTSIDE, Port, Socket, Wires};
use crate::clock::{Clock, LeaseClock};
use crate::cluster::route::Route;
use crate::cluster::transport::Channel;
use crate::cluster::{Member, Node, Options, Router, Tuning, peers};
use crate::engine::{self, Engine, Peer};
use crate::journal::{Background, SegmentSizes};
use crate::net::ConnectionHandler;
use crate::table::Table;
use crate::testing::fake_disk::{FakeDisk, Loss};
use crate::testing::rig;

/// So small that snapshots, purges and reads from the disk happen all the time.
pub(in crate::cluster) const TINY: Tuning = Tuning {
    segments: SegmentSizes {
        first: 2048,
        largest: 8192,
    },
    log_slack: 8192,
    recent_bytes: 2048,
};
const REPLY_TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// It starts from zero at each boot, and its wall time is anything.
struct HostClock {
    booted: Instant,
    rate: f64,
    wall_at_boot: Duration,
}

impl Clock for HostClock {
    fn monotonic(&self) -> Duration {
        self.booted.elapsed().mul_f64(self.rate)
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
    process: RefCell<Option<Process>>,
}

pub(super) struct World {
    pub hosts: Vec<Host>,
    pub wires: Rc<Wires>,
    /// A clock's rate is off by this share at most.
    pub drift: Cell<f64>,
    pub began: Instant,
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
    NEXT_SEED.set(seed << 32);
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build();
    LocalSet::new().block_on(&runtime.unwrap(), async {
        let host = |number| Host {
            disk: RefCell::new(FakeDisk::new(seed + number as u64)),
            process: RefCell::default(),
        };
        let world = Rc::new(World {
            hosts: (0..members).map(host).collect(),
            wires: Wires::new(seed),
            drift: Cell::new(0.0),
            began: Instant::now(),
            random: RefCell::new(SmallRng::seed_from_u64(seed)),
        });
        let ending = timeout(Duration::from_secs(120), story(world)).await;
        assert_eq!(PANICS.get(), 0, "a task panicked");
        ending.expect("the story came to a halt")
    })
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
        if self.hosts[host].process.borrow().is_some() {
            return;
        }
        let (tasks, sigterm) = (LocalSet::new(), Rc::new(Notify::new()));
        let node = {
            let _inside = tasks.enter();
            self.boot(host, sigterm.clone())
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
    }

    fn boot(self: &Rc<Self>, host: usize, sigterm: Rc<Notify>) -> Rc<Node> {
        let clock = Arc::new(HostClock {
            booted: Instant::now(),
            rate: 1.0 + self.drift.get() * (self.pick(0..3) as f64 - 1.0),
            wall_at_boot: Duration::from_secs(self.pick(1_000_000_000..2_000_000_000)),
        });
        let (engine, inbox) = engine::channel();
        let founders = (0..self.hosts.len()).map(Self::member);
        let options = Options {
            me: Self::member(host),
            founders: founders
                .map(|member| (member.name, member.address))
                .collect(),
            secret: "the secret of the group".into(),
            random: self.pick(1..u64::MAX),
            start_wait: Duration::ZERO,
            tuning: TINY,
            transport: Rc::new(Port(self.wires.clone(), host)),
            clock: clock.clone(),
            engine,
            seats: Arc::new(Semaphore::new(1000)),
            needs_password: false,
            handshake_timeout: millis(10_000),
        };
        let ((background, steps), disk_moved) = (Background::stepped(), Arc::new(Notify::new()));
        let root = self.hosts[host].disk.borrow().directory();
        let node = Node::start(options, &root, background, disk_moved.clone()).unwrap();

        let world = self.clone();
        spawn_local(async move {
            loop {
                sleep(millis(world.pick(1..12))).await;
                if steps.syncs.step() | steps.chores.step() {
                    disk_moved.notify_one();
                }
            }
        });
        let (listener, mut connections) = mpsc::unbounded_channel();
        self.wires.listeners.borrow_mut().insert(host, listener);
        let listening = node.clone();
        spawn_local(async move {
            while let Some((socket, from)) = connections.recv().await {
                let node = listening.clone();
                spawn_local(async move {
                    match from {
                        OUTSIDE => {
                            Router(node)
                                .admit(Box::new(socket), Peer::default(), None)
                                .await
                        }
                        _ => drop(peers::serve(&node, Channel::plain(socket), ()).await),
                    }
                });
            }
        });
        let (world, leaving) = (self.clone(), node.clone());
        spawn_local(async move {
            let (table, clock) = (Table::default(), LeaseClock::new(clock));
            let mut engine = Engine::new(rig::settings(), table, clock, leaving.commit());
            let stop = async {
                sigterm.notified().await;
                leaving.leave().await;
            };
            engine::drive(&mut engine, inbox, stop).await.unwrap();
            world.crash(host, None);
        });
        node
    }

    /// Kills the process, or with a `loss` cuts the power.
    pub(super) fn crash(&self, host: usize, loss: Option<Loss>) {
        let Host { disk, process } = &self.hosts[host];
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
        self.hosts[host]
            .disk
            .replace(FakeDisk::new(self.pick(0..u64::MAX)));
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

    /// Ends every fault, and starts every member.
    pub(super) fn heal(self: &Rc<Self>) {
        self.wires.cut.take();
        self.wires.longest_delay_millis.set(2);
        for host in 0..self.hosts.len() {
            self.start(host);
            self.pause(host, false);
        }
    }

    pub(super) fn node(&self, host: usize) -> Option<Rc<Node>> {
        self.hosts[host].process.borrow().as_ref()?.node.upgrade()
    }

    /// A member that takes itself for the leader.
    pub(super) fn leader(&self) -> Option<usize> {
        let leads = |node: Rc<Node>| *node.route.borrow() == Route::Here;
        (0..self.hosts.len()).find(|host| self.node(*host).is_some_and(leads))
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
        Client {
            wires: self.wires.clone(),
            host,
            socket: None,
        }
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

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Reply(Value),
    /// It is certain not to have run: the member is not there, or said `-CLUSTERDOWN`.
    Refused,
    /// It may have run, or may yet.
    Lost,
}

pub(super) struct Client {
    wires: Rc<Wires>,
    host: usize,
    socket: Option<Socket>,
}

impl Client {
    pub(super) async fn call(&mut self, line: &str) -> Outcome {
        let socket = match self.socket.take() {
            Some(socket) => Ok(socket),
            None => self.wires.connect(OUTSIDE, self.host).await,
        };
        let Ok(mut socket) = socket else {
            return Outcome::Refused;
        };
        let exchange = async {
            socket
                .write_all(format!("{line}\r\n").as_bytes())
                .await
                .ok()?;
            let mut bytes = Vec::new();
            while socket.read_buf(&mut bytes).await.ok()? > 0 {
                if let Ok(reply) = redis::parse_redis_value(&bytes) {
                    return Some((reply, bytes.starts_with(b"-CLUSTERDOWN")));
                }
            }
            None
        };
        let Ok(Some((reply, is_down))) = timeout(REPLY_TIMEOUT, exchange).await else {
            return Outcome::Lost;
        };
        self.socket = Some(socket);
        if is_down {
            Outcome::Refused
        } else {
            Outcome::Reply(reply)
        }
    }
}
