//! Three ZooKeeper servers, and a client for the few calls that a lock needs.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut};
use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::connection::dial;
use crate::load::{Client, drive};
use crate::process::{self, Process, free_ports, patiently, scratch_dir};
use crate::request::{fresh_numbers, numbered};
use crate::stats::Round;
use crate::workload::{NAME, OWNER};

const SERVERS: usize = 3;

/// The timing is that of ZooKeeper's sample file. Its admin server would take port 8080.
const SETTINGS: &str = "tickTime=2000
initLimit=10
syncLimit=5
maxClientCnxns=0
admin.enableServer=false
clientPortAddress=127.0.0.1
";

const CREATE: i32 = 1;
const DELETE: i32 = 2;
const EPHEMERAL: i32 = 1;
const ALL_RIGHTS: i32 = 31;
const ANY_VERSION: i32 = -1;
const SESSION_MILLISECONDS: i32 = 30_000;

/// Runs one of its classes. Debian's jar names the others that it needs, except for a logger.
pub(crate) fn java(jar: &Path, class: &str) -> Command {
    let logger = jar.with_file_name("slf4j-simple.jar");
    let mut command = process::command(Path::new("java"));
    command.args(["-cp", &format!("{}:{}", jar.display(), logger.display())]);
    command.arg(format!("org.apache.zookeeper.{class}"));
    command
}

pub(crate) struct Ensemble {
    // Declared before `_dir`, so that they are dead when their files are removed.
    processes: Vec<Process>,
    ports: Vec<u16>,
    _dir: TempDir,
}

impl Ensemble {
    pub(crate) async fn start(jar: &Path) -> Result<Self> {
        let dir = scratch_dir()?;
        let ports: [u16; 3 * SERVERS] = free_ports()?;
        let servers = || (1..).zip(ports.as_chunks().0);
        let peers = String::from_iter(servers().map(|(id, [_, quorum, election])| {
            format!("server.{id}=127.0.0.1:{quorum}:{election}\n")
        }));
        let mut processes = Vec::new();
        for (id, [port, ..]) in servers() {
            let data = dir.path().join(format!("{id}"));
            let (file, place) = (data.join("zoo.cfg"), data.display());
            fs::create_dir(&data)?;
            fs::write(data.join("myid"), format!("{id}"))?;
            fs::write(
                &file,
                format!("{SETTINGS}{peers}clientPort={port}\ndataDir={place}\n"),
            )?;
            processes.push(Process::spawn(
                java(jar, "server.quorum.QuorumPeerMain").arg(file),
            )?);
        }
        for process in &mut processes {
            // The last phase of joining, as leader or as follower.
            process.wait_for_log("ing - broadcast").await?;
        }
        let ensemble = Self {
            processes,
            ports: servers().map(|(_, [port, ..])| *port).collect(),
            _dir: dir,
        };
        patiently(Duration::ZERO, ensemble.await_service()).await?;
        Ok(ensemble)
    }

    /// A leader that has only just joined may hang up on its first clients.
    async fn await_service(&self) -> Result<()> {
        let open = async || Session::open(self.leader_port().await?).await;
        while open().await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn leader_port(&self) -> Result<u16> {
        let mut leader = None;
        for &port in &self.ports {
            let (mut stream, mut status) = (dial(port).await?, String::new());
            stream.write_all(b"srvr").await?;
            stream.read_to_string(&mut status).await?;
            leader = leader.or(status.contains("Mode: leader").then_some(port));
        }
        leader.context("ZooKeeper has no leader")
    }

    /// Cycles on the leader, charged with the CPU time of all.
    pub(crate) async fn round(&self, clients: usize, length: Duration) -> Result<Round> {
        let port = patiently(Duration::ZERO, self.leader_port()).await?;
        let opening = try_join_all((0..clients).map(|_| Session::open(port)));
        let sessions = patiently(Duration::ZERO, opening).await?;
        drive(sessions, &Vec::from_iter(&self.processes), length).await
    }
}

struct Session {
    stream: BufReader<TcpStream>,
    calls: i32,
}

impl Session {
    async fn open(port: u16) -> Result<Self> {
        let mut session = Self {
            stream: BufReader::new(dial(port).await?),
            calls: 0,
        };
        let mut hello = Vec::new();
        hello.put_i32(0); // The protocol's version.
        hello.put_i64(0); // The last transaction seen.
        hello.put_i32(SESSION_MILLISECONDS);
        hello.put_i64(0); // No session yet, and so no password.
        put_sized(&mut hello, [0; 16]);
        hello.put_u8(0); // Not read-only.
        let welcome = session.exchange(&hello).await?;
        let mut welcome = &welcome[..];
        let (_version, timeout) = (welcome.try_get_i32()?, welcome.try_get_i32()?);
        ensure!(timeout > 0, "ZooKeeper refused a session");
        Ok(session)
    }

    async fn call(&mut self, operation: i32, fields: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.calls += 1;
        let mut request = Vec::with_capacity(128);
        request.put_i32(self.calls);
        request.put_i32(operation);
        fields(&mut request);
        let reply = self.exchange(&request).await?;
        let mut reply = &reply[..];
        let (call, _transaction) = (reply.try_get_i32()?, reply.try_get_i64()?);
        let error = reply.try_get_i32()?;
        ensure!(call == self.calls, "ZooKeeper answered another call");
        ensure!(error == 0, "ZooKeeper answered with error {error}");
        Ok(())
    }

    async fn exchange(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        let mut frame = Vec::with_capacity(4 + message.len());
        put_sized(&mut frame, message);
        self.stream.write_all(&frame).await?;
        let mut reply = vec![0; self.stream.read_u32().await?.try_into()?];
        self.stream.read_exact(&mut reply).await?;
        Ok(reply)
    }
}

impl Client for Session {
    async fn cycle(&mut self) -> Result<usize> {
        let number = fresh_numbers(1);
        let path = format!("/{}", numbered(NAME, number));
        let create = self.call(CREATE, |fields| {
            put_sized(fields, &path);
            put_sized(fields, numbered(OWNER, number));
            fields.put_i32(1); // The length of the access list.
            fields.put_i32(ALL_RIGHTS);
            put_sized(fields, "world");
            put_sized(fields, "anyone");
            fields.put_i32(EPHEMERAL);
        });
        create.await?;
        let delete = self.call(DELETE, |fields| {
            put_sized(fields, &path);
            fields.put_i32(ANY_VERSION);
        });
        delete.await?;
        Ok(1)
    }
}

fn put_sized(out: &mut Vec<u8>, bytes: impl AsRef<[u8]>) {
    out.put_u32(bytes.as_ref().len() as u32);
    out.put_slice(bytes.as_ref());
}
