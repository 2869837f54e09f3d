//! Three replicating members of Leasehold or of etcd, behind one interface.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use tempfile::TempDir;

use crate::connection::Connection;
use crate::delay::Delay;
use crate::etcd::Etcd;
use crate::load::{Shape, connect, drive};
use crate::process::{self, Process, free_ports, patiently, scratch_dir, wait_until};
use crate::server::{Contender, Product, Server};
use crate::stats::Round;
use crate::workload::{Cycle, NAME};

pub(super) const NODES: [&str; 3] = ["a", "b", "c"];
pub(super) const MEMBERS: usize = NODES.len();

/// Distant members listen on 127.0.0.1, and are dialled on the same port of this.
pub(super) const FAR_HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

#[derive(Clone, Copy)]
pub(super) enum Step {
    Lock,
    Unlock,
}

/// What came of a step. A wrong answer is an error instead.
pub(super) enum Outcome {
    Done,
    Unavailable(anyhow::Error),
}

pub(super) struct Group {
    members: Members,
    /// Holds Leasehold's secret or etcd's data, and outlives the members.
    _dir: TempDir,
    _delays: Vec<Delay>,
}

enum Members {
    Leasehold(Vec<Server>),
    Etcd {
        processes: Vec<Process>,
        ports: Vec<u16>,
        /// For single steps. The clients of a round have their own.
        lease: i64,
    },
}

/// Client ports and peer ports.
fn member_ports() -> Result<(Vec<u16>, Vec<u16>)> {
    let ports: [u16; 2 * MEMBERS] = free_ports()?;
    Ok((ports[..MEMBERS].to_vec(), ports[MEMBERS..].to_vec()))
}

fn peer_list(host: &str, ports: &[u16]) -> String {
    let peers = NODES.iter().zip(ports);
    let peers: Vec<_> = peers
        .map(|(node, port)| format!("{node}={host}:{port}"))
        .collect();
    peers.join(",")
}

impl Group {
    pub(super) async fn leasehold(contender: &Contender) -> Result<Self> {
        Self::distant_leasehold(contender, Duration::ZERO).await
    }

    pub(super) async fn distant_leasehold(
        contender: &Contender,
        round_trip: Duration,
    ) -> Result<Self> {
        let dir = scratch_dir()?;
        let (ports, peer_ports) = member_ports()?;
        let (mut host, mut delays) = (Ipv4Addr::LOCALHOST, Vec::new());
        if !round_trip.is_zero() {
            host = FAR_HOST;
            for &port in &peer_ports {
                delays.push(Delay::start(host, port, round_trip)?);
            }
        }
        let secret = dir.path().join("secret");
        std::fs::write(&secret, hex::encode(rand::random::<[u8; 32]>()))?;
        let member = contender.clone().with(&[
            "--cluster",
            &peer_list(&host.to_string(), &peer_ports),
            "--cluster-secret-file",
            &secret.to_string_lossy(),
        ]);
        let mut servers = Vec::new();
        for (node, &port) in NODES.iter().zip(&ports) {
            servers.push(member.clone().with(&["--node", node]).listen(port).await?);
        }
        let url = format!("redis://127.0.0.1:{}", ports[0]);
        let mut init = process::command(&contender.program);
        process::output(init.args(["cluster", "init", "--url", &url]))?;
        Ok(Self {
            members: Members::Leasehold(servers),
            _dir: dir,
            _delays: delays,
        })
    }

    pub(super) async fn etcd(program: &Path) -> Result<Self> {
        let dir = scratch_dir()?;
        let (ports, peer_ports) = member_ports()?;
        let mut processes = Vec::new();
        for (index, node) in NODES.into_iter().enumerate() {
            let [url, peer_url] =
                [ports[index], peer_ports[index]].map(|port| format!("http://127.0.0.1:{port}"));
            let mut command = process::command(program);
            command
                .args(["--name", node])
                .args(["--listen-client-urls", &url])
                .args(["--advertise-client-urls", &url])
                .args(["--listen-peer-urls", &peer_url])
                .args(["--initial-advertise-peer-urls", &peer_url])
                .args([
                    "--initial-cluster",
                    &peer_list("http://127.0.0.1", &peer_ports),
                ])
                .arg("--data-dir")
                .arg(dir.path().join(node));
            processes.push(Process::spawn(&mut command)?);
        }
        for process in &mut processes {
            process
                .wait_for_log("ready to serve client requests")
                .await?;
        }
        let lease = patiently(Duration::ZERO, Etcd::with_new_lease(ports[0]))
            .await?
            .lease();
        Ok(Self {
            members: Members::Etcd {
                processes,
                ports,
                lease,
            },
            _dir: dir,
            _delays: Vec::new(),
        })
    }

    /// Where each member takes clients.
    pub(super) fn ports(&self) -> Vec<u16> {
        match &self.members {
            Members::Leasehold(servers) => servers.iter().map(|server| server.port).collect(),
            Members::Etcd { ports, .. } => ports.clone(),
        }
    }

    /// None for etcd.
    pub(super) fn servers(&self) -> &[Server] {
        match &self.members {
            Members::Leasehold(servers) => servers,
            Members::Etcd { .. } => &[],
        }
    }

    pub(super) fn processes(&self) -> Vec<&Process> {
        match &self.members {
            Members::Leasehold(servers) => servers.iter().map(|server| &server.process).collect(),
            Members::Etcd { processes, .. } => processes.iter().collect(),
        }
    }

    pub(super) fn process(&mut self, member: usize) -> &mut Process {
        match &mut self.members {
            Members::Leasehold(servers) => &mut servers[member].process,
            Members::Etcd { processes, .. } => &mut processes[member],
        }
    }

    pub(super) async fn leader(&self) -> Result<usize> {
        let mut member = 0;
        let searching = wait_until("a leader", async || {
            member = (member + 1) % MEMBERS;
            match &self.members {
                Members::Leasehold(servers) => {
                    Ok(servers[member].info("cluster", "cluster_role").await? == "leader")
                }
                Members::Etcd { ports, .. } => {
                    Etcd::open(ports[member], 0).await?.is_leader().await
                }
            }
        });
        patiently(Duration::ZERO, searching).await?;
        Ok(member)
    }

    /// Cycles on one member, charged with the CPU time of all.
    pub(super) async fn round(
        &self,
        member: usize,
        clients: usize,
        length: Duration,
    ) -> Result<Round> {
        match &self.members {
            Members::Leasehold(servers) => {
                let cycle = Cycle::plain(Product::Leasehold, NAME);
                let clients = connect(&servers[member], &cycle, Shape::new(clients, 1)).await?;
                let processes: Vec<_> = servers.iter().map(|server| &server.process).collect();
                drive(clients, &processes, length).await
            }
            Members::Etcd {
                processes, ports, ..
            } => {
                let opening = (0..clients).map(|_| Etcd::with_new_lease(ports[member]));
                let opening = futures_util::future::try_join_all(opening);
                let clients = patiently(Duration::ZERO, opening).await?;
                drive(clients, &Vec::from_iter(processes), length).await
            }
        }
    }

    /// Takes or releases the lock with this number, on a new connection.
    pub(super) async fn step(&self, member: usize, step: Step, number: u64) -> Result<Outcome> {
        match &self.members {
            Members::Leasehold(servers) => leasehold_step(servers[member].port, step, number).await,
            Members::Etcd { ports, lease, .. } => {
                etcd_step(ports[member], *lease, step, number).await
            }
        }
    }
}

async fn leasehold_step(port: u16, step: Step, number: u64) -> Result<Outcome> {
    let cycle = Cycle::plain(Product::Leasehold, NAME);
    let mut request = match step {
        Step::Lock => cycle.lock,
        Step::Unlock => cycle.unlock,
    };
    let reply = async {
        let mut connection = Connection::open(port).await?;
        connection.send(request.batch(number, 1)).await?;
        let reply = connection.line().await?;
        if reply.starts_with(b"-CLUSTERDOWN") {
            bail!("{}", reply.escape_ascii());
        }
        Ok(reply.to_vec())
    };
    match reply.await {
        Ok(reply) => request.expect.check(&reply, &mut 0).map(|()| Outcome::Done),
        Err(error) => Ok(Outcome::Unavailable(error)),
    }
}

async fn etcd_step(port: u16, lease: i64, step: Step, number: u64) -> Result<Outcome> {
    let succeeded = async {
        let mut client = Etcd::open(port, lease).await?;
        match step {
            Step::Lock => client.lock(number).await,
            Step::Unlock => client.unlock(number).await,
        }
    };
    match succeeded.await {
        Ok(true) => Ok(Outcome::Done),
        Ok(false) => bail!("the transaction's comparison failed"),
        Err(error) => Ok(Outcome::Unavailable(error)),
    }
}
