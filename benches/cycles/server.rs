//! Starts the servers that speak the Redis protocol.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::connection::Connection;
use crate::options::Options;
use crate::process::{self, Process, find_field, free_ports, scratch_dir, wait_until};

const MAX_CLIENTS: &str = "12000";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Product {
    Leasehold,
    Redis,
    Valkey,
}

/// A server binary with its settings.
#[derive(Clone)]
pub(crate) struct Contender {
    pub(crate) product: Product,
    pub(crate) program: PathBuf,
    name: &'static str,
    flags: Vec<String>,
    memory_cap: Option<u64>,
}

impl Contender {
    /// Leasehold at its default durability.
    pub(crate) fn leasehold(options: &Options) -> Self {
        Self::new("Leasehold", Product::Leasehold, &options.leasehold)
    }

    pub(crate) fn baseline(options: &Options) -> Option<Self> {
        let program = options.baseline.as_ref()?;
        Some(Self::new("Baseline", Product::Leasehold, program))
    }

    /// The peers given. Redis and Valkey have persistence off.
    pub(crate) fn peers(options: &Options) -> Vec<Self> {
        let peers = [
            ("Redis", Product::Redis, &options.redis),
            ("Valkey", Product::Valkey, &options.valkey),
        ];
        peers
            .into_iter()
            .filter_map(|(name, product, program)| {
                Some(Self::new(name, product, program.as_ref()?))
            })
            .chain(Self::baseline(options))
            .collect()
    }

    /// Leasehold first, then the peers.
    pub(crate) fn all(options: &Options) -> Vec<Self> {
        [vec![Self::leasehold(options)], Self::peers(options)].concat()
    }

    fn new(name: &'static str, product: Product, program: &Path) -> Self {
        Self {
            name,
            product,
            program: program.to_owned(),
            flags: Vec::new(),
            memory_cap: None,
        }
    }

    pub(crate) fn with(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    pub(crate) fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Limits its address space to this many bytes.
    pub(crate) fn with_memory_cap(mut self, bytes: u64) -> Self {
        self.memory_cap = Some(bytes);
        self
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    /// Starts it in a new directory and waits until it serves.
    pub(crate) async fn start(&self) -> Result<Server> {
        let [port] = free_ports()?;
        let server = self.listen(port).await?;
        server.wait_until_loaded().await?;
        Ok(server)
    }

    /// Starts it in a new directory and waits only until it listens.
    pub(crate) async fn listen(&self, port: u16) -> Result<Server> {
        let dir = scratch_dir()?;
        Ok(Server {
            process: self.launch(dir.path(), port).await?,
            contender: self.clone(),
            port,
            dir,
        })
    }

    async fn launch(&self, dir: &Path, port: u16) -> Result<Process> {
        let mut process = Process::spawn(&mut self.command(dir, port))?;
        let ready = match self.product {
            Product::Leasehold => &format!("listening on 127.0.0.1:{port}"),
            Product::Redis | Product::Valkey => "Ready to accept connections",
        };
        let started = process.wait_for_log(ready).await;
        started.with_context(|| format!("cannot start {}", self.program.display()))?;
        Ok(process)
    }

    fn command(&self, dir: &Path, port: u16) -> Command {
        let mut command = process::command(&self.program);
        if let Some(bytes) = self.memory_cap {
            command = process::command(Path::new("prlimit"));
            command.arg(format!("--as={bytes}")).arg(&self.program);
        }
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
        command.arg("--dir").arg(dir);
        match self.product {
            Product::Leasehold => command.args(["--max-clients", MAX_CLIENTS]),
            Product::Redis | Product::Valkey => {
                command.args(["--maxclients", MAX_CLIENTS, "--save", ""])
            }
        };
        command.args(&self.flags);
        command
    }
}

pub(crate) struct Server {
    // Declared before `dir`, so that it is dead when its files are removed.
    pub(crate) process: Process,
    pub(crate) contender: Contender,
    pub(crate) port: u16,
    dir: TempDir,
}

impl Server {
    pub(crate) async fn start_each(contenders: &[Contender]) -> Result<Vec<Self>> {
        let mut servers = Vec::new();
        for contender in contenders {
            servers.push(contender.start().await?);
        }
        Ok(servers)
    }

    /// One command on a connection of its own.
    pub(crate) async fn call(&self, arguments: &[&str]) -> Result<String> {
        let reply = async { Connection::open(self.port).await?.call(arguments).await };
        let name = self.contender.name();
        (reply.await).with_context(|| format!("{} on {name}", arguments[0]))
    }

    pub(crate) async fn info(&self, section: &str, field: &str) -> Result<String> {
        let info = self.call(&["INFO", section]).await?;
        let value = find_field(&info, field).with_context(|| format!("no {field} in INFO"))?;
        Ok(value.to_owned())
    }

    pub(crate) async fn key_count(&self) -> Result<usize> {
        Ok(self.call(&["DBSIZE"]).await?.parse()?)
    }

    /// Unlike Leasehold's `DBSIZE`, this counts expired keys until their memory is freed.
    pub(crate) async fn stored_keys(&self) -> Result<usize> {
        let info = self.call(&["INFO", "keyspace"]).await?;
        let Some(counts) = find_field(&info, "db0") else {
            return Ok(0);
        };
        let keys = counts
            .split(',')
            .find_map(|count| count.strip_prefix("keys="));
        Ok(keys.context("no key count in INFO")?.parse()?)
    }

    pub(crate) async fn expect_keys(&self, expected: usize) -> Result<()> {
        let (name, found) = (self.contender.name(), self.key_count().await?);
        ensure!(found == expected, "{name} has {found} keys, not {expected}");
        Ok(())
    }

    pub(crate) async fn wait_for_snapshot_end(&self) -> Result<()> {
        self.wait_until_off("rdb_bgsave_in_progress").await
    }

    async fn wait_until_loaded(&self) -> Result<()> {
        self.wait_until_off("loading").await
    }

    async fn wait_until_off(&self, field: &str) -> Result<()> {
        wait_until(&format!("{field}:0"), async || {
            Ok(self.info("persistence", field).await? == "0")
        })
        .await
    }

    /// Returns the time from the new process's start until it has loaded its data.
    pub(crate) async fn restart(&mut self, signal: Signal) -> Result<Duration> {
        self.process.stop(signal).await?;
        [self.port] = free_ports()?;
        let start = Instant::now();
        self.process = self.contender.launch(self.dir.path(), self.port).await?;
        self.wait_until_loaded().await?;
        Ok(start.elapsed())
    }
}
