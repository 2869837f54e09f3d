//! `leasehold cluster`: forming a group, looking at it and changing it.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use redis::{Cmd, FromRedisValue, Value, cmd};
use serde::Serialize;

use crate::commands::member_name;
use crate::escape::escape;
use crate::server::peer;
use crate::tools::connection::{Connection, RETRY_PAUSE, Unavailable};
use crate::tools::output;
use crate::tools::target::Target;

/// A change may bring an election, which closes connections. This outlasts one.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub(crate) enum Cluster {
    /// Form a group of the members in the server's --cluster. All of them must be running
    #[command(
        after_help = "Example:\n  leasehold cluster init --url redis://10.0.0.1\n\n\
                            Running it again on a formed group changes nothing."
    )]
    Init(Target),

    /// Show the members, and who leads
    #[command(
        after_help = "Example:\n  leasehold cluster status --url redis://10.0.0.1\n\n\
                            Exits 1 if the member that answers cannot serve clients."
    )]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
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

#[derive(Serialize)]
struct Status {
    node: String,
    role: String,
    term: u64,
    ready: bool,
    members: Vec<MemberStatus>,
}

#[derive(Serialize)]
struct MemberStatus {
    name: String,
    id: String,
    role: String,
    address: String,
    advertise: String,
    in_touch: Option<bool>,
    behind: Option<u64>,
}

type Fields = HashMap<String, Value>;

fn field<T: FromRedisValue>(fields: &Fields, name: &str) -> Result<T> {
    let value = fields
        .get(name)
        .with_context(|| format!("the reply has no {name}"))?;
    Ok(redis::from_redis_value_ref(value)?)
}

impl Status {
    async fn fetch(connection: &mut Connection) -> Result<Self> {
        let group: Fields = connection.call(&cmd("GROUP.STATUS")).await?;
        let members: Vec<Fields> = field(&group, "members")?;
        let members = members.iter().map(|member| {
            Ok(MemberStatus {
                name: field(member, "name")?,
                id: field(member, "id")?,
                role: field(member, "role")?,
                address: field(member, "address")?,
                advertise: field(member, "advertise")?,
                in_touch: field(member, "in_touch")?,
                behind: field(member, "behind")?,
            })
        });
        Ok(Self {
            node: field(&group, "node")?,
            role: field(&group, "role")?,
            term: field(&group, "term")?,
            ready: field(&group, "ready")?,
            members: members.collect::<Result<_>>()?,
        })
    }

    fn print(&self) -> Result<()> {
        let rows = self.members.iter().map(|member| {
            let state = match (member.in_touch, member.behind) {
                (Some(true), Some(0)) => "up to date".into(),
                (Some(true), Some(behind)) => format!("{behind} behind"),
                (Some(false), _) => "not answering".into(),
                _ => "unknown".into(),
            };
            let cells = [
                &member.name,
                &member.role,
                &member.address,
                &member.advertise,
                &state,
            ];
            Vec::from(cells.map(|cell| escape(cell.as_bytes())))
        });
        if !self.members.is_empty() {
            output::print(output::table(
                ["NAME", "ROLE", "PEERS", "CLIENTS", "STATE"],
                rows,
            ))?;
        }
        let node = &self.node;
        match self.role.as_str() {
            _ if self.ready => {}
            "unformed" => output::warn(format_args!("{node} is in no group yet")),
            "leader" => output::warn("the group is waiting for earlier leases to end"),
            _ => output::warn(format_args!(
                "{node} knows of no leader that has a majority"
            )),
        }
        Ok(())
    }
}

impl Cluster {
    pub(super) async fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Init(target) => change(target.connection()?, &cmd("GROUP.INIT")).await,
            Self::Status { json, target } => {
                let status = Status::fetch(&mut target.connection()?).await?;
                match json {
                    true => output::print_json(&serde_json::to_value(&status)?)?,
                    false => status.print()?,
                }
                Ok(ExitCode::from(u8::from(!status.ready)))
            }
            Self::Add { member, target } => {
                change(target.connection()?, cmd("GROUP.ADD").arg(member)).await
            }
            Self::Remove { name, target } => {
                let mut connection = target.connection()?;
                let status = Status::fetch(&mut connection).await?;
                let is_member = status.members.iter().any(|member| member.name == name);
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
        let members = Status::fetch(connection).await.ok()?.members;
        let leader = members.into_iter().find(|member| member.role == "leader");
        Some(leader?.name)
    };
    let before = leader(&mut connection).await;
    loop {
        let outcome = repeat(&mut connection, &command).await;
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
    let mut answered = Instant::now();
    loop {
        match connection.call::<String>(command).await {
            Ok(reply) if reply == "OK" => return Ok(()),
            Ok(_) => answered = Instant::now(),
            Err(error) if error.is::<Unavailable>() && answered.elapsed() < PATIENCE => {}
            Err(error) => return Err(error),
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
