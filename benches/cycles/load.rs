//! The load generator: one thread, one task per connection.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::options::Options;
use crate::process::{Process, Usage, patiently};
use crate::request::{Request, fresh_numbers};
use crate::server::Server;
use crate::stats::{Latency, Round, interleave};
use crate::workload::{Cycle, NAME, set_nx};

/// More round trips than one thread can make in a second, so that sample lists need not grow.
const MOST_SAMPLES_PER_SECOND: f64 = 200_000.0;

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) connections: usize,
    /// Cycles in flight on each connection.
    pub(crate) depth: usize,
}

impl Shape {
    pub(crate) const PIPELINED: Self = Self::new(50, 16);
    pub(crate) const UNPIPELINED: Self = Self::new(50, 1);

    pub(crate) const fn new(connections: usize, depth: usize) -> Self {
        Self { connections, depth }
    }
}

/// One connection's part in a round.
pub(crate) trait Client: Send + 'static {
    /// Takes some locks, waits for the replies, and then unlocks. Returns how many cycles that was.
    fn cycle(&mut self) -> impl Future<Output = Result<usize>> + Send;
}

struct Pipeline {
    connection: Connection,
    cycle: Cycle,
    depth: usize,
}

impl Client for Pipeline {
    async fn cycle(&mut self) -> Result<usize> {
        let first = fresh_numbers(self.depth);
        for request in [&mut self.cycle.lock, &mut self.cycle.unlock] {
            (request.exchange(&mut self.connection, first, self.depth)).await?;
        }
        Ok(self.depth)
    }
}

/// Runs the clients for `length`. Each finishes its last cycle, so no lock is left behind.
pub(crate) async fn drive(
    clients: Vec<impl Client>,
    servers: &[&Process],
    length: Duration,
) -> Result<Round> {
    let room = (length.as_secs_f64() * MOST_SAMPLES_PER_SECOND) as usize / clients.len();
    let start = Usage::read(servers)?;
    let end = Instant::now() + length;
    let mut tasks = JoinSet::new();
    for mut client in clients {
        tasks.spawn(async move {
            let (mut cycles, mut samples) = (0, Vec::with_capacity(room));
            let mut began = Instant::now();
            loop {
                cycles += client.cycle().await?;
                let now = Instant::now();
                samples.push(now - began);
                began = now;
                if now >= end {
                    return Ok((cycles, samples));
                }
            }
        });
    }
    let parts = patiently(length, finish(tasks)).await?;
    let usage = Usage::read(servers)?.since(start);
    let (cycles, samples): (Vec<usize>, Vec<Vec<Duration>>) = parts.into_iter().unzip();
    Ok(Round {
        cycles: cycles.iter().sum(),
        usage,
        latency: Latency::of(samples.concat()),
    })
}

/// The results of all tasks, or the first error.
pub(crate) async fn finish<T: 'static>(mut tasks: JoinSet<Result<T>>) -> Result<Vec<T>> {
    let mut results = Vec::new();
    while let Some(result) = tasks.join_next().await {
        results.push(result??);
    }
    Ok(results)
}

pub(crate) async fn connect(
    server: &Server,
    cycle: &Cycle,
    shape: Shape,
) -> Result<Vec<impl Client + use<>>> {
    let connections = Connection::open_many(server.port, shape.connections).await?;
    let pipelines = connections.into_iter().map(|connection| Pipeline {
        connection,
        cycle: cycle.clone(),
        depth: shape.depth,
    });
    Ok(pipelines.collect())
}

/// Warms each server up, then runs interleaved rounds of its cycle.
pub(crate) async fn compare(
    subjects: &[(Server, Cycle)],
    shape: Shape,
    rounds: usize,
    options: &Options,
) -> Result<Vec<Vec<Round>>> {
    let round = async |(server, cycle): &(Server, Cycle), length| {
        let keys = server.key_count().await?;
        let clients = connect(server, cycle, shape).await?;
        let round = drive(clients, &[&server.process], length).await;
        let round = round.context(server.contender.name())?;
        server.expect_keys(keys).await?;
        Ok(round)
    };
    warm_rounds(subjects, rounds, options, round).await
}

/// One short round on each subject, which is thrown away, and then the rounds that count.
pub(crate) async fn warm_rounds<S>(
    subjects: &[S],
    rounds: usize,
    options: &Options,
    round: impl AsyncFn(&S, Duration) -> Result<Round>,
) -> Result<Vec<Vec<Round>>> {
    interleave(subjects, 1, async |subject| {
        round(subject, options.warm_up()).await
    })
    .await?;
    interleave(subjects, rounds, async |subject| {
        round(subject, options.round).await
    })
    .await
}

/// Sends `count` locks that are never released, `depth` at a time. Returns the first one's number.
pub(crate) async fn hold(
    server: &Server,
    mut lock: Request,
    count: usize,
    depth: usize,
) -> Result<u64> {
    let first = fresh_numbers(count);
    let sending = async {
        let mut connection = Connection::open(server.port).await?;
        for done in (0..count).step_by(depth) {
            let batch = depth.min(count - done);
            (lock.exchange(&mut connection, first + done as u64, batch)).await?;
        }
        Ok(first)
    };
    (patiently(Duration::ZERO, sending).await).context(server.contender.name())
}

/// Gives an empty server `count` leases, and lets any snapshot that they caused finish.
pub(crate) async fn fill(server: &Server, count: usize, ttl: &str) -> Result<u64> {
    fill_with(server, set_nx(NAME, "PX", ttl), count).await
}

pub(crate) async fn fill_with(server: &Server, lock: Request, count: usize) -> Result<u64> {
    let first = hold(server, lock, count, 1000).await?;
    server.wait_for_snapshot_end().await?;
    server.expect_keys(count).await?;
    Ok(first)
}
