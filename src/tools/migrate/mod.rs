//! `leasehold migrate`: from a Redis that has stopped granting to a new data directory.

mod copy;
mod freeze;
mod node;
mod reading;
mod report;
mod selection;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use humantime::format_duration;

use super::info::Info;
use super::output;
use super::target::Access;
use crate::clock::unslewed;
use crate::commit::image::{claim_unused, require_unused};
use crate::duration;
use copy::Copy;
use freeze::Deployment;
use node::Node;
use selection::Selection;

// The variables of the connection flags are for Leasehold, whose password is not for Redis to see.
#[derive(clap::Args)]
#[command(mut_args(|flag| flag.env(None)))]
#[command(mut_arg("timeout", |flag| flag.default_value("30s").help("How long Redis has to answer")))]
pub(crate) struct Migrate {
    /// The primary Redis or Valkey: redis://[[USER]:PASSWORD@]HOST:PORT, rediss://... or
    /// unix:///PATH. Every database is taken, whichever the URL names
    #[arg(long, value_name = "URL")]
    from: String,

    /// The directory to make. It must be absent or empty
    #[arg(long, value_name = "NEW", required_unless_present = "check")]
    dir: Option<PathBuf>,

    /// Change nothing. Report what would be carried, and what would stop the move
    #[arg(long, conflicts_with = "freeze")]
    check: bool,

    /// Make Redis refuse all writes, also in its configuration file, and print how to undo that
    #[arg(long)]
    freeze: bool,

    /// A replica of that Redis, which must be frozen too. Repeat it for each
    #[arg(long = "replica", value_name = "URL")]
    replicas: Vec<String>,

    /// Go on although some replicas are not named, because you have frozen them yourself
    #[arg(long)]
    ignore_replicas: bool,

    /// Have the new server answer -LOADING this long first, so that locks which Redis has lost end
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = duration::server_flag)]
    start_wait: Duration,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    access: Access,
}

impl Migrate {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        self.dir.as_deref().map(require_unused).transpose()?;
        let mut redis = self.connect().await?;
        match self.dir.as_deref().filter(|_| !self.check) {
            Some(dir) => self.migrate(&mut redis, dir).await?,
            None => self.check(&mut redis).await?,
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn connect(&self) -> Result<Deployment> {
        let primary = Node::open(&self.from, &self.access).await;
        let mut redis = Deployment {
            primary: primary.context("--from")?,
            replicas: Vec::new(),
            ignores_replicas: self.ignore_replicas,
        };
        for url in &self.replicas {
            let replica = Node::open(url, &self.access).await;
            redis.replicas.push(replica.context("--replica")?);
        }
        Ok(redis)
    }

    async fn check(&self, redis: &mut Deployment) -> Result<()> {
        let info = redis.inspect().await?;
        let copy = self.copy(redis, &info, unslewed()).await?;
        self.report(redis, &info, &copy).await?;
        redis.warn_if_unfreezable().await?;
        redis.require_all_replicas(&info).await?;
        require_no_obstacle(&copy)?;
        Ok(output::print(
            "\nNo key stops the move. Nothing was changed.",
        )?)
    }

    async fn migrate(&self, redis: &mut Deployment, dir: &Path) -> Result<()> {
        let info = redis.inspect().await?;
        redis.require_all_replicas(&info).await?;
        let was_frozen = redis.refuses_writes().await?;
        if was_frozen {
            output::warn(
                "Redis was frozen before this run. If clients have used an earlier copy, never \
                 start this one: it has old counters, and lacks their locks",
            );
        }
        if !self.freeze {
            return self.carry(redis, dir, unslewed()).await;
        }
        // A freeze is an outage, so whatever would stop the move is looked for first.
        if !was_frozen {
            let rehearsal = self.copy(redis, &info, unslewed()).await?;
            if let Err(obstacle) = require_no_obstacle(&rehearsal) {
                self.report(redis, &info, &rehearsal).await?;
                return Err(obstacle.context("Redis was not frozen"));
            }
        }
        claim_unused(dir)?;
        let frozen_at = unslewed();
        redis.freeze().await?;
        let carried = self.carry(redis, dir, frozen_at).await;
        carried.inspect_err(|_| {
            output::warn("the freeze was not undone. Run this again, or undo it as printed above");
        })
    }

    async fn carry(&self, redis: &mut Deployment, dir: &Path, frozen_at: Duration) -> Result<()> {
        let before = redis.require_frozen().await?;
        let mut copy = self.copy(redis, &before, frozen_at).await?;
        let after = redis.require_frozen_since(&before).await;
        let after = after.context("the copy is dropped")?;
        let growth = |name| after.count(name).saturating_sub(before.count(name));
        ensure!(
            growth("evicted_keys") == 0 || !self.start_wait.is_zero(),
            "the copy is dropped, because Redis evicted keys meanwhile, which may have been held \
             locks. Give --start-wait your longest lease"
        );
        self.report(redis, &before, &copy).await?;
        require_no_obstacle(&copy)?;
        redis.warn_if_unverified().await?;
        copy.image.write_directory(dir)?;
        // Redis and Valkey each have their own name for the second figure.
        let fields = growth("expired_subkeys") + growth("expired_fields");
        for (what, expired) in [("keys", growth("expired_keys")), ("fields", fields)] {
            if expired > 0 {
                output::warn(format_args!(
                    "{what} expired in Redis during the copy ({expired}). A lock among them has \
                     ended, as in any outage, and its holder must have stopped"
                ));
            }
        }
        Ok(output::print(self.next_steps(dir))?)
    }

    async fn copy(&self, redis: &mut Deployment, info: &Info, since: Duration) -> Result<Copy> {
        let primary = &mut redis.primary;
        Copy::take(primary, info, &self.selection, since, self.start_wait).await
    }

    async fn report(&self, redis: &mut Deployment, info: &Info, copy: &Copy) -> Result<()> {
        let (primary, waits) = (&mut redis.primary, !self.start_wait.is_zero());
        output::print(report::describe(&primary.address, info, copy))?;
        let cautions = report::cautions(primary, info, waits).await?;
        cautions.iter().for_each(output::warn);
        if copy.unmatched > 0 && copy.fates.is_empty() {
            output::warn("--match matches no key, so any lock that is held is left behind");
        }
        Ok(())
    }

    fn next_steps(&self, dir: &Path) -> String {
        let (dir, wait) = (dir.display(), format_duration(self.start_wait));
        let start = match self.start_wait.is_zero() {
            true => "It serves at once, unless you give that start a --start-wait.".into(),
            false => format!("It answers -LOADING for {wait} first, and no restart shortens that."),
        };
        format!(
            "
Wrote {dir}. Start one server on it now, alone or as one member of a new group.
{start}
Then point the clients at it. Holders renew and release there.

Redis must refuse writes for as long as any client may ask it for a lock, also after a restart
or a failover. Stop it for good once the clients have moved."
        )
    }
}

fn require_no_obstacle(copy: &Copy) -> Result<()> {
    let count: usize = copy.obstacles().map(|listing| listing.count).sum();
    match copy.obstacles().flat_map(|listing| &listing.named).next() {
        None => Ok(()),
        Some(key) if count == 1 => bail!("a key stops the move: {key}"),
        Some(key) => bail!("{count} keys stop the move, such as {key}"),
    }
}
