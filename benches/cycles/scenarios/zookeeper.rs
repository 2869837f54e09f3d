//! Three members of Leasehold beside three of ZooKeeper, which is slow until it has warmed up.

use std::time::Duration;

use anyhow::{Context, Result};

use super::cluster::{CLIENTS, serving_leader};
use super::group::{Group, MEMBERS};
use crate::load::warm_rounds;
use crate::options::Options;
use crate::report::{Against, Results, Section, Target, details};
use crate::server::Contender;
use crate::stats::Round;
use crate::zookeeper::Ensemble;

const WARM_UP: Duration = Duration::from_secs(60);

pub(super) async fn measure(options: &Options) -> Result<Section> {
    let warm_up = WARM_UP.mul_f64(options.scale);
    let mut systems = vec![("Leasehold", None)];
    if let Some(jar) = &options.zookeeper {
        let ensemble = Ensemble::start(jar).await.context("ZooKeeper")?;
        (ensemble.round(CLIENTS, warm_up).await).context("warming ZooKeeper up")?;
        systems.push(("ZooKeeper", Some(ensemble)));
    }
    let group = Group::leasehold(&Contender::leasehold(options)).await?;
    serving_leader(&group).await?;
    let rounds = warm_rounds(
        &systems,
        options.rounds(),
        options,
        async |(name, ensemble), length| {
            let round = match ensemble {
                Some(ensemble) => ensemble.round(CLIENTS, length).await,
                None => group.round(group.leader().await?, CLIENTS, length).await,
            };
            round.context(*name)
        },
    );
    let rates = Results::new(systems.iter().map(|(name, _)| name), rounds.await?);
    Ok(Section {
        title: format!("{MEMBERS} replicating members, beside ZooKeeper"),
        note: format!(
            "{CLIENTS} clients, each with its own connection to the leader and one cycle in \
             flight. Both systems sync before they answer. On ZooKeeper a cycle creates an \
             ephemeral node and deletes it, and the same load has first run for {warm_up:?}. Server \
             CPU is that of all members."
        ),
        comparisons: vec![rates.compare(
            "Cycles per second",
            Against::Highest,
            Some(Target::RatioAtLeast(5.0)),
            Round::per_second,
        )],
        details: details("Replicated lock", &rates),
    })
}
