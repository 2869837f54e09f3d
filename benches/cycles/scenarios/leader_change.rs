//! What connected clients see when the leader hands over, or is killed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use super::group::{Group, MEMBERS, NODES};
use crate::connection::Connection;
use crate::options::Options;
use crate::process::{find_field, patiently, wait_until};
use crate::report::{Against, Results, Section, Target, with_commas};
use crate::request::{Expect, encode};
use crate::server::Contender;

const WAITERS: usize = 10_000;
const LOCKS: usize = 100;
const AN_HOUR: &str = "3600000";
const PROBE_EVERY: Duration = Duration::from_millis(1);
/// The probes run for this long before the change, and again after it.
const MARGIN: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Planned,
    Crash,
}

#[derive(Default)]
struct Seen {
    pause: Duration,
    /// Connections that were closed, or got an error.
    broken: usize,
    /// Waiters that were served before one that had queued earlier.
    out_of_order: usize,
}

pub(super) async fn measure(options: &Options) -> Result<Section> {
    let mut comparisons = Vec::new();
    let changes = [
        (Change::Planned, "Planned", 100.0),
        (Change::Crash, "`kill -9`", 1000.0),
    ];
    for (change, name, most_millis) in changes {
        for waiters in [0, options.scaled(WAITERS)] {
            let case = format!("{name}, {} waiters", with_commas(waiters));
            let mut rounds = Vec::new();
            for _ in 0..options.slow_rounds() {
                rounds.push(run(change, waiters, options).await.context(case.clone())?);
            }
            // A median would hide a round that went wrong.
            let faults = [
                (
                    "connections broken",
                    rounds.iter().map(|seen| seen.broken).sum::<usize>(),
                ),
                (
                    "waiters out of order",
                    rounds.iter().map(|seen| seen.out_of_order).sum(),
                ),
            ];
            let pauses = rounds.iter().map(|seen| seen.pause.as_secs_f64() * 1000.0);
            let line = |measure: &str, values: Vec<f64>, bound| {
                let (label, target) = (format!("{case}: {measure}"), Target::Under(bound));
                let results = Results::new(["Leasehold"], vec![values]);
                results.compare(&label, Against::Lowest, Some(target), |value| *value)
            };
            comparisons.push(line("pause, ms", pauses.collect(), most_millis));
            comparisons.extend(faults.map(|(fault, count)| line(fault, vec![count as f64], 1.0)));
        }
    }
    Ok(Section {
        title: "A change of leader".to_owned(),
        note: format!(
            "Each member that stays up has one client that sends an `INCR` every {PROBE_EVERY:?}. \
             The pause is the longest time between two replies to any of them. Each waiter has a \
             connection of its own to one of the followers, and queues for one of {LOCKS} locks. \
             Afterwards the locks are released, and the waiters must be served in their order. \
             Faults are totals over all rounds."
        ),
        comparisons,
        details: Vec::new(),
    })
}

async fn run(change: Change, waiters: usize, options: &Options) -> Result<Seen> {
    let mut group = Group::leasehold(&Contender::leasehold(options)).await?;
    let (leader, ports) = (group.leader().await?, group.ports());
    let followers = [1, 2].map(|step| (leader + step) % MEMBERS);
    let queues = Queues::fill(followers.map(|member| ports[member]), waiters).await?;
    ensure!(group.leader().await? == leader, "the leader changed early");

    let is_over = Cell::new(false);
    let staying = (0..MEMBERS).filter(|&member| change == Change::Planned || member != leader);
    let probing = try_join_all(staying.map(|member| probe(ports[member], &is_over)));
    let changing = async {
        sleep(MARGIN).await;
        match change {
            Change::Planned => transfer(ports[followers[0]], NODES[followers[1]]).await?,
            Change::Crash => group.process(leader).stop(Signal::SIGKILL).await?,
        }
        sleep(MARGIN).await;
        is_over.set(true);
        anyhow::Ok(())
    };
    let both = async { tokio::try_join!(probing, changing) };
    let (probes, ()) = patiently(Duration::ZERO, both).await?;

    let mut seen = patiently(Duration::ZERO, queues.drain(ports[followers[0]])).await?;
    for probe in probes {
        seen.pause = seen.pause.max(probe.pause);
        seen.broken += probe.broken;
    }
    Ok(seen)
}

async fn transfer(port: u16, successor: &str) -> Result<()> {
    let mut connection = Connection::open(port).await?;
    wait_until("the transfer", async || {
        Ok(connection.call(&["GROUP.TRANSFER", successor]).await? == "OK")
    })
    .await
}

/// Counts until a request that was sent after the change is answered.
async fn probe(port: u16, is_over: &Cell<bool>) -> Result<Seen> {
    let (key, mut seen) = (format!("probe:{port}"), Seen::default());
    let mut connection = Connection::open(port).await?;
    let (mut answered, mut last_count) = (Instant::now(), None);
    loop {
        let is_last = is_over.get();
        if let Ok(reply) = connection.call(&["INCR", &key]).await {
            let count: u64 = reply.parse()?;
            let is_next = last_count.is_none_or(|last| count == last + 1);
            ensure!(is_next, "an INCR did not run exactly once");
            seen.pause = seen.pause.max(answered.elapsed());
            (answered, last_count) = (Instant::now(), Some(count));
            if is_last {
                return Ok(seen);
            }
        } else {
            seen.broken += 1;
            (connection, last_count) = (Connection::open(port).await?, None);
        }
        sleep(PROBE_EVERY).await;
    }
}

/// Waiter `n` queues for lock `n % LOCKS`, behind those with a lower number.
struct Queues(Vec<Connection>);

fn lock_name(number: usize) -> String {
    format!("queue:{}", number % LOCKS)
}

impl Queues {
    async fn fill(ports: [u16; 2], count: usize) -> Result<Self> {
        let mut holder = Connection::open(ports[0]).await?;
        for name in (0..LOCKS.min(count)).map(lock_name) {
            holder
                .call(&["LOCK.ACQUIRE", &name, "holder", AN_HOUR])
                .await?;
        }
        let mut waiters = Vec::new();
        // A row has one waiter for each lock. Rows take turns between the members.
        for port in ports.into_iter().cycle().take(count.div_ceil(LOCKS)) {
            for number in waiters.len()..count.min(waiters.len() + LOCKS) {
                let (name, owner) = (lock_name(number), number.to_string());
                let request = ["LOCK.ACQUIRE", &name, &owner, AN_HOUR, "WAIT", AN_HOUR];
                let mut waiter = Connection::open(port).await?;
                waiter.send(&encode(&request)).await?;
                waiters.push(waiter);
            }
            wait_until("a row of waiters to queue", async || {
                let info = holder.call(&["INFO", "clients"]).await?;
                let blocked = find_field(&info, "blocked_clients").context("no blocked_clients")?;
                Ok(blocked.parse::<usize>()? == waiters.len())
            })
            .await?;
        }
        Ok(Self(waiters))
    }

    /// Every waiter releases as soon as it is served, so the tokens show the order.
    async fn drain(mut self, port: u16) -> Result<Seen> {
        for (number, waiter) in self.0.iter_mut().enumerate() {
            let release = encode(&["LOCK.RELEASE", &lock_name(number), &number.to_string()]);
            // A closed connection is counted when its reply is read.
            let _ = waiter.send(&release).await;
        }
        let mut holder = Connection::open(port).await?;
        for name in (0..LOCKS.min(self.0.len())).map(lock_name) {
            let released = holder.call(&["LOCK.RELEASE", &name, "holder"]).await?;
            ensure!(released == "1", "the lock {name} was lost");
        }
        let (mut seen, mut last_tokens) = (Seen::default(), [0; LOCKS]);
        for (number, waiter) in self.0.iter_mut().enumerate() {
            match waiter.line().await {
                Ok(reply) if reply.starts_with(b":") => {
                    let in_order = Expect::Token.check(reply, &mut last_tokens[number % LOCKS]);
                    seen.out_of_order += usize::from(in_order.is_err());
                }
                _ => seen.broken += 1,
            }
        }
        Ok(seen)
    }
}
