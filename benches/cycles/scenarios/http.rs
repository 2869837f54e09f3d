//! Locks over HTTP beside etcd's JSON gateway, on three members each.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::cluster::{CLIENTS, serving_leader};
use super::group::{Group, MEMBERS};
use crate::json::Json;
use crate::load::drive;
use crate::options::Options;
use crate::process::patiently;
use crate::report::{Against, Results, Section, Target, details};
use crate::server::Contender;
use crate::stats::{Round, interleave};

pub(super) async fn measure(options: &Options) -> Result<Section> {
    let mut systems = vec![("Leasehold", None)];
    systems.extend(options.etcd.as_deref().map(|etcd| ("etcd", Some(etcd))));
    let rounds = interleave(&systems, options.slow_rounds(), async |(_, etcd)| {
        run_group(*etcd, options).await
    });
    let rounds = rounds.await?;
    let rates = Results::new(systems.iter().map(|(name, _)| name), rounds);
    Ok(Section {
        title: format!("Over HTTP, on {MEMBERS} replicating members"),
        note: format!(
            "{CLIENTS} clients, each with its own HTTP/1.1 connection to the leader and one cycle \
             in flight. etcd is called through its JSON gateway, with one lease per client, one \
             transaction to lock and one to unlock. Server CPU is that of all members."
        ),
        comparisons: vec![rates.compare(
            "Cycles per second",
            Against::Highest,
            Some(Target::RatioAtLeast(5.0)),
            Round::per_second,
        )],
        details: details("Lock over HTTP", &rates),
    })
}

async fn run_group(etcd: Option<&Path>, options: &Options) -> Result<Round> {
    let group = match etcd {
        Some(program) => Group::etcd(program).await?,
        None => Group::leasehold(&Contender::leasehold(options).with(&["--api-port=0"])).await?,
    };
    let leader = serving_leader(&group).await?;
    let port = match etcd {
        Some(_) => group.ports()[leader],
        None => group.servers()[leader].process.api_port()?,
    };
    let round = async |length| {
        let opening = (0..CLIENTS).map(|_| async move {
            match etcd {
                Some(_) => Json::etcd(port).await,
                None => Json::leasehold(port).await,
            }
        });
        let clients = patiently(Duration::ZERO, try_join_all(opening)).await?;
        drive(clients, &group.processes(), length).await
    };
    round(options.warm_up()).await?;
    round(options.round).await
}
