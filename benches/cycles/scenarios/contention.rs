//! Many clients on one lock: a queue on Leasehold, polling on the peers.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::load::finish;
use crate::options::Options;
use crate::process::{Usage, patiently, wait_until};
use crate::report::{Against, Results, Section, Target, details};
use crate::request::fresh_numbers;
use crate::server::{Contender, Product, Server};
use crate::stats::{Latency, Round, interleave};
use crate::workload::{CYCLE_TTL, Cycle, HOT_NAME, MINUTE};

const CLIENTS: usize = 64;
const BACK_OFF: Duration = Duration::from_millis(1);
const NULL: &[u8] = b"$-1";

pub(super) async fn measure(options: &Options) -> Result<Section> {
    let contenders = Contender::all(options);
    let servers = Server::start_each(&contenders).await?;
    for server in &servers {
        contend(server, CLIENTS, options.warm_up()).await?;
    }
    let rounds = interleave(&servers, options.rounds(), async |server| {
        contend(server, CLIENTS, options.round).await
    });
    let results = Results::new(contenders.iter().map(Contender::name), rounds.await?);
    let redis = Against::Named("Redis");
    let (as_many, a_tenth) = (Target::RatioAtLeast(1.0), Target::RatioAtMost(0.1));
    Ok(Section {
        title: format!("{CLIENTS} clients on one lock"),
        note: format!(
            "Clients wait in `LOCK.ACQUIRE WAIT` on Leasehold, and retry `SET NX` after \
             {BACK_OFF:?} on the peers. A holder releases at once. Latency is the wait for a \
             grant, which the end of a round cuts short. The ratio is to Redis."
        ),
        comparisons: vec![
            results.compare("Grants per second", redis, Some(as_many), Round::per_second),
            results.compare("Worst wait, ms", redis, Some(a_tenth), |round| {
                round.latency.worst / 1000.0
            }),
        ],
        details: details("Contended lock", &results),
    })
}

#[derive(Default)]
struct Contest {
    grants: AtomicUsize,
    /// Shared, because a token must be above those that every other client got.
    last_token: AtomicU64,
    over: AtomicBool,
}

/// Counts grants only while all clients compete, but every wait, even one that ends later.
pub(super) async fn contend(server: &Server, clients: usize, length: Duration) -> Result<Round> {
    let product = server.contender.product;
    let contest = Arc::new(Contest::default());
    let mut tasks = JoinSet::new();
    for connection in Connection::open_many(server.port, clients).await? {
        let (cycle, timer) = match product {
            Product::Leasehold => (Cycle::native(CYCLE_TTL, &["WAIT", MINUTE]), None),
            Product::Redis | Product::Valkey => {
                (Cycle::plain(product, HOT_NAME), Some(FineTimer::new()?))
            }
        };
        tasks.spawn(compete(connection, cycle, timer, contest.clone()));
    }
    let referee = async {
        let grants = || contest.grants.load(Relaxed);
        wait_until("the first grants", async || Ok(grants() >= clients)).await?;
        let (grants_before, start) = (grants(), Usage::read(&[&server.process])?);
        tokio::time::sleep(length).await;
        contest.over.store(true, Relaxed);
        let usage = Usage::read(&[&server.process])?.since(start);
        Ok((grants() - grants_before, usage))
    };
    let both = async { tokio::try_join!(referee, finish(tasks)) };
    let ((cycles, usage), waits) = patiently(length, both)
        .await
        .context(server.contender.name())?;
    server.expect_keys(0).await?;
    Ok(Round {
        cycles,
        usage,
        latency: Latency::of(waits.concat()),
    })
}

/// Returns how long each grant took. Only a client with a back-off timer may be refused.
async fn compete(
    mut connection: Connection,
    mut cycle: Cycle,
    back_off: Option<FineTimer>,
    contest: Arc<Contest>,
) -> Result<Vec<Duration>> {
    let mut waits = Vec::new();
    while !contest.over.load(Relaxed) {
        let (number, start) = (fresh_numbers(1), Instant::now());
        let reply = loop {
            connection.send(cycle.lock.batch(number, 1)).await?;
            match (connection.line().await?, &back_off) {
                (NULL, Some(timer)) => timer.sleep(BACK_OFF).await?,
                (reply, _) => break reply,
            }
        };
        waits.push(start.elapsed());
        let mut token = contest.last_token.load(Relaxed);
        cycle.lock.expect.check(reply, &mut token)?;
        contest.last_token.store(token, Relaxed);
        contest.grants.fetch_add(1, Relaxed);
        cycle.unlock.exchange(&mut connection, number, 1).await?;
    }
    Ok(waits)
}

/// Tokio's timer would round a 1 ms back-off up to nearly 2 ms, to the peers' cost.
struct FineTimer(AsyncFd<RawTimer>);

struct RawTimer(TimerFd);

impl AsRawFd for RawTimer {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl FineTimer {
    fn new() -> Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = RawTimer(TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?);
        // SAFETY: `RawTimer` owns its descriptor, and neither closes nor replaces it before drop.
        let registered = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) };
        Ok(Self(registered.map_err(io::Error::from)?))
    }

    async fn sleep(&self, time: Duration) -> io::Result<()> {
        let RawTimer(timer) = self.0.get_ref();
        timer.set(Expiration::OneShot(time.into()), TimerSetTimeFlags::empty())?;
        // Setting the timer resets its count, so it never needs to be read.
        self.0.readable().await?.clear_ready();
        Ok(())
    }
}
