//! `leasehold ping`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::connection::{RETRY_PAUSE, Unavailable};
use super::output;
use super::target::{FOREVER, Target, parse_time};

#[derive(clap::Args)]
pub(crate) struct Ping {
    /// Keep trying until a server is serving: for this long, or with no TIME, without limit
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    wait: Option<Option<Duration>>,

    #[command(flatten)]
    target: Target,
}

impl Ping {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let mut connection = self.target.connection()?;
        let wait = self.wait.map(|limit| limit.unwrap_or(FOREVER));
        let give_up = Instant::now() + wait.unwrap_or_default();
        loop {
            match connection.call::<String>(&redis::cmd("PING")).await {
                Ok(reply) => {
                    output::print(output::escape(reply.as_bytes()))?;
                    return Ok(ExitCode::SUCCESS);
                }
                Err(error) if error.is::<Unavailable>() && Instant::now() < give_up => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}
