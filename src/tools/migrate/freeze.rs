//! Stopping Redis from granting, and making sure that it stayed stopped.
//!
//! A frozen primary wants more replicas than it can have before it takes a write. Unlike a pause,
//! that has no end, and clients get an error at once. A replica heeds the setting from the moment
//! that it is promoted, but does not get it from its primary.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use redis::cmd;

use super::node::{Node, decode, unused_key};
use crate::commands;
use crate::tools::info::Info;
use crate::tools::output;

const NEEDED: &str = "min-replicas-to-write";
/// At zero, this turns the other setting off.
const LAG: &str = "min-replicas-max-lag";
const TOO_MANY_REPLICAS: u64 = 99;
const USUAL_LAG: u64 = 10;

/// A primary, and the replicas that could take its place.
pub(super) struct Deployment {
    pub primary: Node,
    pub replicas: Vec<Node>,
    /// The user answers for the replicas that were not named.
    pub ignores_replicas: bool,
}

#[derive(Clone, Copy)]
struct Settings {
    needed: u64,
    lag: u64,
}

impl Settings {
    /// The inner error is the server's refusal. A hosted Redis often has no CONFIG.
    async fn read(node: &mut Node) -> Result<Result<Self, String>> {
        let mut command = cmd("CONFIG");
        command.arg("GET").arg("min-replicas-*");
        let values: BTreeMap<String, u64> = match node.attempt(&command).await? {
            Ok(reply) => decode(reply)?,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let both = values.get(NEEDED).zip(values.get(LAG));
        let settings = both.map(|(&needed, &lag)| Self { needed, lag });
        Ok(settings.ok_or(format!("it has no {NEEDED}")))
    }

    fn is_frozen(self) -> bool {
        self.needed >= TOO_MANY_REPLICAS && self.lag > 0
    }

    /// The commands that bring these settings back after a freeze.
    fn undoing(self) -> String {
        let Self { needed, lag } = self;
        match (self.is_frozen(), lag) {
            (true, _) => format!("CONFIG SET {NEEDED} 0 (or what it was before an earlier freeze)"),
            (false, 0) => format!("CONFIG SET {NEEDED} {needed}, CONFIG SET {LAG} 0"),
            (false, _) => format!("CONFIG SET {NEEDED} {needed}"),
        }
    }
}

impl Deployment {
    /// The primary's INFO. Fails if the servers are not what the flags say.
    pub(super) async fn inspect(&mut self) -> Result<Info> {
        let (info, address) = (self.primary.info().await?, &self.primary.address);
        ensure!(
            info.text("role") != "slave",
            "{address} is a replica. It may lack the latest locks, and its primary would go on \
             granting. Give --from the primary, which it knows as {}:{}",
            info.text("master_host"),
            info.text("master_port")
        );
        ensure!(
            info.text("role") == "master",
            "{address} does not say that it is a primary. Dial Redis itself, and not a proxy"
        );
        Ok(info)
    }

    /// Fails if a replica is connected that was not named, also to another replica.
    pub(super) async fn require_all_replicas(&mut self, primary: &Info) -> Result<()> {
        let (mut named, mut seen) = (0, BTreeSet::new());
        let mut connected = Vec::from_iter(replicas_of(primary));
        for replica in &mut self.replicas {
            let (info, address) = (replica.info().await?, &replica.address);
            ensure!(
                info.text("role") == "slave"
                    && info.text("master_replid") == primary.text("master_replid"),
                "{address} is not a replica of {}, or has yet to load its data",
                self.primary.address
            );
            ensure!(seen.insert(info.text("run_id")), "{address} is named twice");
            named += usize::from(info.text("master_link_status") == "up");
            connected.extend(replicas_of(&info));
        }
        ensure!(
            self.ignores_replicas || connected.len() <= named,
            "a failover would undo the freeze, because --replica names {named} of the {} that are \
             connected: {}. Give --replica URL for each, or freeze them yourself and pass \
             --ignore-replicas",
            connected.len(),
            connected.join(", ")
        );
        Ok(())
    }

    pub(super) async fn warn_if_unverified(&mut self) -> Result<()> {
        if Settings::read(&mut self.primary).await?.is_err() {
            output::warn(format_args!(
                "{NEEDED} cannot be read. Make sure that it is {TOO_MANY_REPLICAS}: with less, \
                 Redis grants again when a replica returns"
            ));
        }
        Ok(())
    }

    /// For a check. The move can still be made, by a freeze from elsewhere.
    pub(super) async fn warn_if_unfreezable(&mut self) -> Result<()> {
        for node in self.replicas.iter_mut().chain([&mut self.primary]) {
            if let Err(refusal) = Settings::read(node).await? {
                output::warn(unfreezable(node, &refusal));
            }
        }
        Ok(())
    }

    /// Says how to undo it first, in case it is cut short.
    pub(super) async fn freeze(&mut self) -> Result<()> {
        let (mut plan, mut undoing) = (Vec::new(), String::new());
        // With the primary last, a failover meanwhile finds no replica that would grant.
        for node in self.replicas.iter_mut().chain([&mut self.primary]) {
            let settings = Settings::read(node).await?;
            let settings = settings.map_err(|refusal| unfreezable(node, &refusal))?;
            let (address, commands) = (&node.address, settings.undoing());
            undoing += &format!("\n  to {address}: {commands}, then CONFIG REWRITE");
            plan.push((node, settings));
        }
        output::print(format_args!(
            "Freezing Redis. To undo that, while no Leasehold has started on the copy, send{undoing}\n"
        ))?;
        for (node, settings) in plan {
            let address = node.address.clone();
            let frozen = freeze_one(node, settings).await;
            frozen.with_context(|| format!("cannot freeze {address}"))?;
        }
        Ok(())
    }

    /// Tries a write that would change nothing. Only a freeze counts as a refusal: any other, such
    /// as for a full memory or for this user, may pass or spare other clients.
    pub(super) async fn refuses_writes(&mut self) -> Result<bool> {
        let mut write = cmd("SET");
        write.arg(unused_key()).arg("").arg("XX");
        match self.primary.attempt(&write).await? {
            Ok(_) => Ok(false),
            Err(refusal) if refusal.starts_with("NOREPLICAS") => Ok(true),
            Err(refusal) => bail!(
                "cannot tell whether {} is frozen, because it answers a write with: {refusal}",
                self.primary.address
            ),
        }
    }

    /// The primary's INFO, at a moment when no server could grant.
    pub(super) async fn require_frozen(&mut self) -> Result<Info> {
        self.inspect().await?;
        ensure!(
            self.refuses_writes().await?,
            "{} takes writes, so it could grant the same locks. Pass --freeze, or set {NEEDED} to \
             {TOO_MANY_REPLICAS} yourself",
            self.primary.address
        );
        let settings = Settings::read(&mut self.primary).await?;
        ensure!(
            settings.ok().is_none_or(Settings::is_frozen),
            "{} refuses writes only until enough replicas are back. Pass --freeze",
            self.primary.address
        );
        for replica in &mut self.replicas {
            let (settings, address) = (Settings::read(replica).await?, &replica.address);
            let settings = settings.or_else(|refusal| {
                bail!("cannot tell whether the replica {address} is frozen: {refusal}")
            })?;
            ensure!(
                settings.is_frozen(),
                "the replica {address} would take writes after a failover. Pass --freeze"
            );
        }
        let info = self.inspect().await?;
        self.require_all_replicas(&info).await?;
        Ok(info)
    }

    /// As [`Self::require_frozen`], and nothing has been written since `before`.
    pub(super) async fn require_frozen_since(&mut self, before: &Info) -> Result<Info> {
        let after = self.require_frozen().await?;
        // A proxy can change servers under one connection.
        ensure!(
            after.text("run_id") == before.text("run_id"),
            "another server answers at {} now",
            self.primary.address
        );
        ensure!(
            writes(&after) == writes(before),
            "{} took writes meanwhile, or its statistics were reset",
            self.primary.address
        );
        Ok(after)
    }
}

fn unfreezable(node: &Node, refusal: &str) -> Error {
    anyhow!(
        "cannot freeze {}: {refusal}. Set {NEEDED} to {TOO_MANY_REPLICAS} by other means, and move \
         without --freeze",
        node.address
    )
}

async fn freeze_one(node: &mut Node, settings: Settings) -> Result<()> {
    let set = |name, value| cmd("CONFIG").arg("SET").arg(name).arg(value).clone();
    if settings.lag == 0 {
        node.call::<()>(&set(LAG, USUAL_LAG)).await?;
    }
    let needed = settings.needed.max(TOO_MANY_REPLICAS);
    node.call::<()>(&set(NEEDED, needed)).await?;
    if let Err(refusal) = node.attempt(cmd("CONFIG").arg("REWRITE")).await? {
        output::warn(format_args!(
            "a restart of {} would undo the freeze, and it would grant again. Add `{NEEDED} \
             {needed}` to the settings that it starts with. It could not store that: {refusal}",
            node.address
        ));
    }
    Ok(())
}

fn replicas_of(info: &Info) -> impl Iterator<Item = String> {
    let lines = (0..info.count("connected_slaves")).map(|n| format!("slave{n}"));
    lines.map(|line| {
        let part = |name| info.part(&line, name).unwrap_or("?".into());
        format!("{}:{}", part("ip"), part("port"))
    })
}

/// Redis counts the commands of scripts too, and not those that it refused.
fn writes(info: &Info) -> BTreeMap<&str, u64> {
    let calls = info.calls();
    calls.filter(|(name, _)| commands::writes(name)).collect()
}
