//! Three members of Leasehold beside three of etcd: cycles per second, then failover.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nix::sys::signal::Signal;

use super::group::{Group, MEMBERS, Outcome, Step};
use crate::options::Options;
use crate::process::{PATIENCE, patiently};
use crate::report::{Against, Results, Section, Target, details};
use crate::request::fresh_numbers;
use crate::server::Contender;
use crate::stats::{Round, interleave};

pub(super) const CLIENTS: usize = 50;
const PROBE_EVERY: Duration = Duration::from_millis(10);

enum System<'a> {
    Leasehold(Contender),
    Etcd(&'a Path),
}

impl System<'_> {
    fn name(&self) -> &'static str {
        match self {
            Self::Leasehold(contender) => contender.name(),
            Self::Etcd(_) => "etcd",
        }
    }
}

pub(super) async fn measure(options: &Options) -> Result<Section> {
    let mut systems = vec![System::Leasehold(Contender::leasehold(options))];
    systems.extend(Contender::baseline(options).map(System::Leasehold));
    systems.extend(options.etcd.as_deref().map(System::Etcd));

    // A new group each round, since the failover costs it a member.
    let rounds = interleave(&systems, options.slow_rounds(), async |system| {
        run_group(system, options).await.context(system.name())
    });
    let (rates, failovers): (Vec<Vec<Round>>, Vec<Vec<Duration>>) = (rounds.await?.into_iter())
        .map(|rounds| rounds.into_iter().unzip())
        .unzip();
    let names = || systems.iter().map(System::name);
    let (rates, failovers) = (
        Results::new(names(), rates),
        Results::new(names(), failovers),
    );

    let faster = options.speed_target(Some(13.0)).map(Target::RatioAtLeast);
    let a_second = Target::Under(1.0);
    Ok(Section {
        title: format!("{MEMBERS} replicating members"),
        note: format!(
            "{CLIENTS} clients, each with its own connection to the leader and one cycle in \
             flight. Both systems have their default settings and sync before they answer. etcd \
             is called over gRPC, with one lease per client, one transaction to lock and one to \
             unlock. Server CPU is that of all members. Failover runs from `kill -9` of the leader \
             to the first grant by a survivor, with a new try every {PROBE_EVERY:?}."
        ),
        comparisons: vec![
            rates.compare(
                "Cycles per second",
                Against::Highest,
                faster,
                Round::per_second,
            ),
            failovers.compare(
                "Failover, s",
                Against::Lowest,
                Some(a_second),
                Duration::as_secs_f64,
            ),
        ],
        details: details("Replicated lock", &rates),
    })
}

async fn run_group(system: &System<'_>, options: &Options) -> Result<(Round, Duration)> {
    let mut group = match system {
        System::Leasehold(contender) => Group::leasehold(contender).await?,
        System::Etcd(program) => Group::etcd(program).await?,
    };
    let leader = serving_leader(&group).await?;
    group.round(leader, CLIENTS, options.warm_up()).await?;
    let round = group.round(leader, CLIENTS, options.round).await?;
    Ok((round, fail_over(&mut group).await.context("failover")?))
}

/// A new leader may need a moment before it serves.
pub(super) async fn serving_leader(group: &Group) -> Result<usize> {
    first_grant(group, &[group.leader().await?]).await?;
    group.leader().await
}

async fn fail_over(group: &mut Group) -> Result<Duration> {
    let leader = group.leader().await?;
    let survivors: Vec<_> = (0..MEMBERS).filter(|&member| member != leader).collect();
    let (_, held) = first_grant(group, &[leader]).await?;

    let start = Instant::now();
    group.process(leader).stop(Signal::SIGKILL).await?;
    let (survivor, _) = first_grant(group, &survivors).await?;
    let outage = start.elapsed();

    let release = patiently(Duration::ZERO, group.step(survivor, Step::Unlock, held)).await;
    match release.context("releasing a lock that the old leader granted")? {
        Outcome::Done => Ok(outage),
        Outcome::Unavailable(error) => Err(error.context("service stopped again")),
    }
}

/// Asks the members in turn for fresh locks, and returns the member and number of the first grant.
/// Tries overlap, because one that was passed to a dead leader may hang long after the election.
pub(super) async fn first_grant(group: &Group, members: &[usize]) -> Result<(usize, u64)> {
    let start = Instant::now();
    let mut ticks = tokio::time::interval(PROBE_EVERY);
    let mut tries = FuturesUnordered::new();
    let mut last_error = anyhow!("no answer");
    let mut turn = 0;
    while start.elapsed() < PATIENCE {
        tokio::select! {
            _ = ticks.tick() => {
                let (member, number) = (members[turn % members.len()], fresh_numbers(1));
                turn += 1;
                tries.push(async move {
                    (member, number, group.step(member, Step::Lock, number).await)
                });
            }
            Some((member, number, outcome)) = tries.next() => match outcome? {
                Outcome::Done => return Ok((member, number)),
                Outcome::Unavailable(error) => last_error = error,
            },
        }
    }
    Err(last_error.context("no member granted a lock"))
}
