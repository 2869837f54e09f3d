//! `leasehold watch`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use leasehold_client::raw::observe;
use serde_json::json;
use tokio::time::sleep;

use super::inspect::Common;
use super::output;
use crate::escape::escape;

/// Under the time after which proxies usually close a quiet connection.
const WAIT: Duration = Duration::from_secs(25);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Watch {
    /// The lock's name
    name: OsString,

    /// Exit after this many lines. The first is the holder at the start
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    #[command(flatten)]
    common: Common,
}

impl Watch {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        let mut connection = self.common.connection().await?;
        let (mut known, mut lines, mut is_cut_off) = (None::<u64>, 0, false);
        while Some(lines) != self.count {
            let wait = known
                .filter(|_| !is_cut_off)
                .map_or(Duration::ZERO, |_| WAIT);
            let reply = observe(
                &mut connection,
                self.name.as_bytes(),
                known.unwrap_or(0),
                wait,
            );
            let (token, owner) = match reply.await {
                Err(error) if error.is_unavailable() && known.is_some() => {
                    if !std::mem::replace(&mut is_cut_off, true) {
                        output::warn(format_args!("{error}. Trying again"));
                    }
                    sleep(OUTAGE_PAUSE).await;
                    continue;
                }
                reply => reply?,
            };
            if std::mem::take(&mut is_cut_off) {
                output::warn("a server answers again");
            }
            if known.replace(token) != Some(token) {
                match writeln!(io::stdout(), "{}", self.line(token, owner.as_deref())) {
                    // Its reader has seen enough.
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                    written => written?,
                }
                lines += 1;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn line(&self, token: u64, owner: Option<&[u8]>) -> String {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        match (self.common.json, token) {
            (true, _) => output::json_line(&json!({
                "time": time,
                "name": output::decode(self.name.as_bytes()),
                "token": token,
                "owner": owner.map(output::decode),
            })),
            (false, 0) => format!("{time}  0  (no holder)"),
            (false, _) => format!("{time}  {token}  {}", owner.map_or("-".into(), escape)),
        }
    }
}
