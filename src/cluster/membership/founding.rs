//! Forming a group: checking its members, and choosing the one that stores its first state.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;

use crate::cluster::peer::Peers;
use crate::cluster::peer::messages::{Extension, NodeInfo, Purpose};
use crate::cluster::peer::transport::FirstRelease;
use crate::commit::raft::types::Members;
use crate::version::Version;

/// The founder writes the whole seed before it answers.
const FOUNDING_TIMEOUT: Duration = Duration::from_secs(120);

/// Asks who listens at an address, and checks that it is the member expected.
pub(super) async fn probe(peers: &Peers, name: &str, address: &str) -> Result<NodeInfo> {
    let probed = peers.dial(address, None, Purpose::Probe).await;
    if matches!(&probed, Err(error) if error.is::<FirstRelease>()) {
        let spoken = Extension::default().check_speaks(name, peers.consensus.required_version());
        spoken
            .with_context(|| format!("{address} is no peer address, or has the first release"))?;
    }
    let (_, mut info) = probed.with_context(|| format!("cannot reach {name} at {address}"))?;
    let found = &info.member.name;
    ensure!(
        found == name,
        "the member at {address} is {found}, not {name}"
    );
    peers.check_no_copy(&info, Some(address)).await?;
    info.member.address = address.into();
    Ok(info)
}

/// Checks every member of `--cluster`, and has one of them found the group.
pub(super) async fn form(peers: &Peers, founders: &BTreeMap<String, String>) -> Result<()> {
    let count = founders.len();
    ensure!(
        [3, 5].contains(&count),
        "a group starts with three or five members, and --cluster lists {count}"
    );
    let probes = founders
        .iter()
        .map(|(name, address)| probe(peers, name, address));
    let infos = try_join_all(probes).await?;
    if peers.consensus.group().is_some() {
        return Ok(());
    }
    if let Some(info) = infos.iter().find(|info| info.group.is_some()) {
        let (formed, me) = (&info.member.name, &peers.me.name);
        bail!("{formed} is in a group already. To have {me} join it, use `leasehold cluster add`");
    }
    let seeds: Vec<_> = infos.iter().filter(|info| info.has_seed).collect();
    if let [first, second, ..] = seeds[..] {
        let (first, second) = (&first.member.name, &second.member.name);
        bail!("{first} and {second} both hold a lone server's data, and only one can seed a group");
    }
    // Every member would choose the same one, so two runs at once form one group.
    let founder = seeds.first().copied().unwrap_or(&infos[0]);
    if founder.newest_version() == Version::FIRST && !longest_start_wait(&infos).is_zero() {
        let name = &founder.member.name;
        tracing::warn!("{name} founds the group, and its release heeds only its own --start-wait");
    }
    let members = infos
        .iter()
        .map(|info| (info.id, info.member.clone()))
        .collect();
    let (address, purpose) = (&founder.member.address, Purpose::Found(members));
    let founded = peers.dial_within(FOUNDING_TIMEOUT, address, Some(founder.id), purpose);
    let name = &founder.member.name;
    founded
        .await
        .map(drop)
        .with_context(|| format!("{name} could not found the group"))
}

/// The founder's part. The group gets the highest version that all speak.
pub(crate) async fn found(peers: &Peers, members: Members) -> Result<()> {
    let consensus = &peers.consensus;
    if consensus.group().is_some() {
        return Ok(());
    }
    let probes = members
        .values()
        .map(|member| probe(peers, &member.name, &member.address));
    let infos = try_join_all(probes).await?;
    let versions = infos.iter().map(NodeInfo::newest_version);
    let version = versions.fold(Version::LATEST, Version::min);
    infos
        .iter()
        .try_for_each(|info| info.check_speaks(version))?;
    let (group, wait) = (consensus.random, longest_start_wait(&infos));
    consensus
        .bootstrap
        .found(group, members, version, wait)
        .await
}

fn longest_start_wait(infos: &[NodeInfo]) -> Duration {
    let waits = infos.iter().map(|info| info.extension.start_wait_millis);
    Duration::from_millis(waits.max().unwrap_or(0))
}
