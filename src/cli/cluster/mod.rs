//! `leasehold cluster`: forming a group, looking at it and changing it.

mod status;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use leasehold_client::raw::{Connection, RETRY_PAUSE};
use redis::{Cmd, cmd};
use tokio::time::timeout;

use crate::commands::member_name;
use crate::server::peer;
use crate::tools::output;
use crate::tools::target::Target;
use status::Status;

/// A change may bring an election, during which no member answers. These outlast one.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_IN_ELECTION_TIMEOUTS: u32 = 15;
const TRANSFER_PATIENCE: Duration = Duration::from_secs(90);

#[derive(Subcommand)]
pub(crate) enum Cluster {
    /// Form a group of the members in the server's --cluster. All of them must be running
    #[command(
        after_help = "Example:\n  leasehold cluster init --url redis://10.0.0.1\n\n\
                            Running it again on a formed group changes nothing."
    )]
    Init(Target),

    /// Show the members, who leads, and how many more failures the group can take
    #[command(
        after_help = "Example:\n  leasehold cluster status --url redis://10.0.0.1\n\n\
                            Exits 1 if none of the members given can serve clients."
    )]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Also exit 1 if a member is missing, or is still catching up
        #[arg(long)]
        strict: bool,
        #[command(flatten)]
        target: Target,
    },

    /// Add a running member, or take back one whose directory was lost
    #[command(
        after_help = "Example:\n  leasehold cluster add d=10.0.0.4:7379 --url redis://10.0.0.1"
    )]
    Add {
        /// Its name and peer address, as in its --cluster
        #[arg(value_name = "NAME=HOST:PORT", value_parser = peer)]
        member: (String, String),
        #[command(flatten)]
        target: Target,
    },

    /// Remove a member
    #[command(after_help = "Example:\n  leasehold cluster remove c --url redis://10.0.0.1")]
    Remove {
        /// Its name
        #[arg(value_parser = member_name)]
        name: String,
        #[command(flatten)]
        target: Target,
    },

    /// Have another member lead. Clients stay connected
    #[command(after_help = "Example:\n  leasehold cluster transfer b --url redis://10.0.0.1")]
    Transfer {
        /// The member that is to lead [default: the leader chooses]
        #[arg(value_parser = member_name)]
        name: Option<String>,
        #[command(flatten)]
        target: Target,
    },
}

impl Cluster {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Init(target) => change(target.connection()?, &cmd("GROUP.INIT")).await,
            Self::Status {
                json,
                strict,
                target,
            } => {
                let status = Status::fetch(&mut target.connection()?).await?;
                match json {
                    true => output::print_json(&serde_json::to_value(&status)?)?,
                    false => status.print()?,
                }
                let is_sound = status.ready && (!strict || status.is_whole());
                Ok(ExitCode::from(u8::from(!is_sound)))
            }
            Self::Add { member, target } => {
                change(target.connection()?, cmd("GROUP.ADD").arg(member)).await
            }
            Self::Remove { name, target } => {
                let mut connection = target.connection()?;
                let status = Status::fetch(&mut connection).await?;
                let is_member = status.has_member(&name);
                ensure!(
                    is_member || !status.ready,
                    "the group has no member named {name}"
                );
                change(connection, cmd("GROUP.REMOVE").arg(name)).await
            }
            Self::Transfer { name, target } => transfer(target.connection()?, name).await,
        }
    }
}

async fn transfer(mut connection: Connection, name: Option<String>) -> Result<ExitCode> {
    let mut command = cmd("GROUP.TRANSFER");
    command.arg(&name);
    let leader = async |connection: &mut Connection| {
        Some(Status::fetch(connection).await.ok()?.leader()?.to_owned())
    };
    let before = leader(&mut connection).await;
    loop {
        // Each hand-over that fails brings an election, so they must not go on for ever.
        let outcome = timeout(TRANSFER_PATIENCE, repeat(&mut connection, &command)).await;
        let outcome = outcome.context("gave up on the transfer. See the members' logs")?;
        let now = leader(&mut connection).await;
        // An heir of the first release does not know the command.
        if name.is_none() || now != name {
            outcome?;
        }
        // An `OK` with no change was owed to an earlier transfer, whose client never fetched it.
        if name.is_some() || now.is_none() || now != before {
            return show(connection).await;
        }
    }
}

async fn change(mut connection: Connection, command: &Cmd) -> Result<ExitCode> {
    repeat(&mut connection, command).await?;
    show(connection).await
}

/// Repeats the command until it is done.
async fn repeat(connection: &mut Connection, command: &Cmd) -> Result<()> {
    let status = Status::ask(connection).await.ok();
    let election = status.and_then(|status| status.election_timeout_ms);
    let election = Duration::from_millis(election.unwrap_or(0));
    let patience = PATIENCE.max(election * PATIENCE_IN_ELECTION_TIMEOUTS);
    let mut answered = Instant::now();
    loop {
        match connection.call::<String>(command).await {
            Ok(reply) if reply == "OK" => return Ok(()),
            Ok(_) => answered = Instant::now(),
            Err(error) if error.is_unavailable() && answered.elapsed() < patience => {}
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// The change is made, whether or not a member is left to describe it.
async fn show(mut connection: Connection) -> Result<ExitCode> {
    if let Ok(status) = Status::fetch(&mut connection).await {
        status.print()?;
    }
    Ok(ExitCode::SUCCESS)
}
