//! One Redis server, on one connection. Nothing is dialled again, so a restart or a failover
//! cannot pass unseen.

use anyhow::{Context, Result, bail, ensure};
use leasehold_client::raw::Pinned;
use redis::{Cmd, FromRedisValue, Pipeline, Value};

use crate::tools::info::Info;
use crate::tools::target::Access;

pub(super) struct Node {
    pub address: String,
    connection: Pinned,
}

impl Node {
    pub(super) async fn open(url: &str, access: &Access) -> Result<Self> {
        let connection = access.pin(url).await?;
        Ok(Self {
            address: connection.address.clone(),
            connection,
        })
    }

    /// A reply for each command. A refusal is a reply too.
    pub(super) async fn send(&mut self, commands: &Pipeline) -> Result<Vec<Value>> {
        Ok(self.connection.send(commands).await?)
    }

    /// The inner error is the server's refusal, which starts with its code.
    pub(super) async fn attempt(&mut self, command: &Cmd) -> Result<Result<Value, String>> {
        let mut replies = self
            .send(redis::pipe().add_command(command.clone()))
            .await?;
        let reply = replies.pop().unwrap_or_default();
        Ok(refusal(&reply).map_or(Ok(reply), Err))
    }

    pub(super) async fn call<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        let mut replies = self
            .send(redis::pipe().add_command(command.clone()))
            .await?;
        decode(replies.pop().unwrap_or_default()).with_context(|| self.address.clone())
    }

    /// Fails unless this is a plain Redis or Valkey, as a primary or a replica.
    pub(super) async fn info(&mut self) -> Result<Info> {
        let text: Vec<u8> = self.call(redis::cmd("INFO").arg("all")).await?;
        let (info, address) = (Info::new(&text), &self.address);
        ensure!(
            !info.is_leasehold(),
            "{address} is Leasehold already. To copy it, use `leasehold backup`"
        );
        ensure!(
            info.mode() != "sentinel",
            "{address} is a Sentinel. Give --from the primary that it watches, and --replica each \
             replica"
        );
        ensure!(
            info.mode() != "cluster" && info.count("cluster_enabled") == 0,
            "{address} is a node of a Redis Cluster. It has only some of the keys, and the other \
             nodes would go on granting. docs/moving-from-redis.md says how to leave a cluster"
        );
        ensure!(
            info.count("loading") == 0,
            "{address} is still loading its data"
        );
        Ok(info)
    }
}

pub(super) fn refusal(reply: &Value) -> Option<String> {
    let Value::ServerError(error) = reply else {
        return None;
    };
    let details = error.details().unwrap_or_default();
    Some(format!("{} {}", error.code(), details.trim_end()))
}

pub(super) fn decode<T: FromRedisValue>(reply: Value) -> Result<T> {
    match refusal(&reply) {
        Some(refusal) if refusal.starts_with("NOAUTH") => {
            bail!("a password is needed: put it in the URL, or give --password-file")
        }
        Some(refusal) => bail!(refusal),
        None => redis::from_redis_value(reply).context("Redis gave an unexpected reply"),
    }
}

/// A name that no key has, for commands that are sent only to see how they are answered.
pub(super) fn unused_key() -> String {
    format!("leasehold-migrate-{:032x}", rand::random::<u128>())
}
