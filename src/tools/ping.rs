//! `leasehold ping`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use leasehold_client::raw::Connection;

use super::info::Info;
use super::output;
use super::target::Target;
use crate::duration::{self, FOREVER};
use crate::escape::escape;

#[derive(clap::Args)]
pub(crate) struct Ping {
    /// Keep trying until a server is serving: for this long, or with no TIME, without limit
    #[arg(long, value_name = "TIME", value_parser = duration::tool_flag)]
    wait: Option<Option<Duration>>,

    #[command(flatten)]
    target: Target,
}

impl Ping {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let mut connection = self.target.connection()?;
        let wait = self
            .wait
            .map_or(Duration::ZERO, |limit| limit.unwrap_or(FOREVER));
        let reply: String = connection.call_for(wait, &redis::cmd("PING")).await?;
        output::print(escape(reply.as_bytes()))?;
        output::warn(identify(&mut connection).await);
        Ok(ExitCode::SUCCESS)
    }
}

/// Redis says PONG too. A server that will not say more is serving all the same.
async fn identify(connection: &mut Connection) -> String {
    let address = connection.address();
    let reply: Result<Vec<u8>, _> = connection.call(redis::cmd("INFO").arg("server")).await;
    let text = reply.ok().filter(|_| connection.address() == address);
    match text.as_deref().map(Info::new) {
        Some(info) if info.is_leasehold() => format!("{address} is {}", info.product()),
        Some(info) => format!("{address} is {}, not Leasehold", info.product()),
        None => format!("{address} did not say what it is"),
    }
}
