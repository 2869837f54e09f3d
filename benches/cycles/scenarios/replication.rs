//! A group against itself: what a follower, a refusal and distance cost.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use super::cluster::{CLIENTS, serving_leader};
use super::group::{FAR_HOST, Group, MEMBERS};
use crate::connection::Connection;
use crate::delay::Delay;
use crate::load::{Client, drive, finish, warm_rounds};
use crate::options::Options;
use crate::process::patiently;
use crate::report::{Against, Results, Section, Target, details};
use crate::request::{Expect, Request, fresh_numbers};
use crate::server::{Contender, Product};
use crate::stats::{Latency, Round};
use crate::workload::{CYCLE_TTL, Cycle, HOT_NAME, HOUR, NAME, set_nx};

const ROUND_TRIP: Duration = Duration::from_millis(20);
const PINGS: usize = 11;

pub(super) async fn follower(options: &Options) -> Result<Section> {
    let group = Group::leasehold(&Contender::leasehold(options)).await?;
    let leader = serving_leader(&group).await?;
    let members = [(leader + 1) % MEMBERS, leader];
    let rounds = warm_rounds(
        &members,
        options.rounds(),
        options,
        async |&member, length| group.round(member, CLIENTS, length).await,
    );
    let rates = Results::new(["Through a follower", "At the leader"], rounds.await?);
    expect_leader(&group, leader).await?;
    let target = Some(Target::RatioAtLeast(0.9));
    Ok(Section {
        title: "Through a follower".to_owned(),
        note: format!(
            "{CLIENTS} clients with one cycle in flight each, all on one follower or all on the \
             leader of the same group. Server CPU is that of all members."
        ),
        comparisons: vec![rates.compare(
            "Cycles per second",
            Against::Highest,
            target,
            Round::per_second,
        )],
        details: details("Replicated lock", &rates),
    })
}

/// Sends one request again and again, and releases nothing.
struct Asker {
    connection: Connection,
    request: Request,
}

impl Client for Asker {
    async fn cycle(&mut self) -> Result<usize> {
        (self
            .request
            .exchange(&mut self.connection, fresh_numbers(1), 1))
        .await?;
        Ok(1)
    }
}

pub(super) async fn refusal(options: &Options) -> Result<Section> {
    let group = Group::leasehold(&Contender::leasehold(options)).await?;
    let leader = serving_leader(&group).await?;
    let server = &group.servers()[leader];
    (server.call(&["SET", HOT_NAME, "another", "PX", HOUR])).await?;
    let mut refused = set_nx(HOT_NAME, "PX", CYCLE_TTL);
    refused.expect = Expect::Line("$-1");
    let requests = [refused, set_nx(NAME, "PX", HOUR)];
    let rounds = warm_rounds(
        &requests,
        options.rounds(),
        options,
        async |request, length| {
            let asker = Asker {
                connection: Connection::open(server.port).await?,
                request: request.clone(),
            };
            drive(vec![asker], &group.processes(), length).await
        },
    );
    let rates = Results::new(["Refused", "Granted"], rounds.await?);
    expect_leader(&group, leader).await?;
    let target = Some(Target::RatioAtLeast(2.5));
    Ok(Section {
        title: "A refusal in a group".to_owned(),
        note:
            "One client sends `SET NX` to the leader, for a name that another holds or for fresh \
               names. A cycle here is that one request."
                .to_owned(),
        comparisons: vec![rates.compare(
            "Requests per second",
            Against::Highest,
            target,
            Round::per_second,
        )],
        details: details("`SET NX`", &rates),
    })
}

pub(super) async fn distance(options: &Options) -> Result<Section> {
    let leasehold = Contender::leasehold(options);
    let group = Group::distant_leasehold(&leasehold, ROUND_TRIP).await?;
    let leader = serving_leader(&group).await?;
    let lone = leasehold.start().await?;
    let _delay = Delay::start(FAR_HOST, lone.port, ROUND_TRIP)?;

    let port = group.ports()[leader];
    grants(port, options.warm_up()).await?;
    let (mut granting, mut pinging) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds() {
        granting.push(grants(port, options.round).await?);
        pinging.push(pings(FAR_HOST, lone.port).await?);
    }
    expect_leader(&group, leader).await?;
    let times = Results::new(["Grant", "Round trip"], vec![granting, pinging]);
    let target = Some(Target::RatioAtMost(1.25));
    Ok(Section {
        title: format!("With {ROUND_TRIP:?} between members"),
        note: format!(
            "{CLIENTS} clients at the leader lock and unlock, with a random pause of up to a round \
             trip before each cycle. Only the lock is timed. A proxy delays what members send each \
             other, and the round trip is that of a `PING` through such a proxy to an idle server."
        ),
        comparisons: vec![
            times.compare("Median, ms", Against::Lowest, target, |time| time.p50 / 1e3),
            times.compare("p99, ms", Against::Lowest, None, |time| time.p99 / 1e3),
        ],
        details: Vec::new(),
    })
}

async fn grants(port: u16, length: Duration) -> Result<Latency> {
    let opening = (0..CLIENTS).map(|_| Connection::open_many(port, 1));
    let connections = futures_util::future::try_join_all(opening).await?;
    let end = Instant::now() + length;
    let mut tasks = JoinSet::new();
    for mut connection in connections.into_iter().flatten() {
        tasks.spawn(async move {
            let (mut cycle, mut samples) = (Cycle::plain(Product::Leasehold, NAME), Vec::new());
            while samples.is_empty() || Instant::now() < end {
                // Clients that march in step would all fit in one batch, and never wait for another.
                tokio::time::sleep(ROUND_TRIP.mul_f64(rand::random())).await;
                let (number, start) = (fresh_numbers(1), Instant::now());
                cycle.lock.exchange(&mut connection, number, 1).await?;
                samples.push(start.elapsed());
                cycle.unlock.exchange(&mut connection, number, 1).await?;
            }
            Ok(samples)
        });
    }
    let samples = patiently(length, finish(tasks)).await?;
    Ok(Latency::of(samples.concat()))
}

async fn pings(host: Ipv4Addr, port: u16) -> Result<Latency> {
    let mut connection = Connection::open_at(SocketAddr::from((host, port))).await?;
    connection.ping().await?;
    let mut samples = Vec::new();
    for _ in 0..PINGS {
        let start = Instant::now();
        connection.ping().await?;
        samples.push(start.elapsed());
    }
    Ok(Latency::of(samples))
}

async fn expect_leader(group: &Group, leader: usize) -> Result<()> {
    ensure!(group.leader().await? == leader, "the leader changed");
    Ok(())
}
