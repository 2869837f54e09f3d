//! Child processes, and what `/proc` says about them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, SysconfVar, sysconf};
use tempfile::{NamedTempFile, TempDir};

/// Under the target directory, because `/tmp` is often in memory, where a sync is free.
pub(crate) const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// How long any one step may overrun before its scenario fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A child that is killed when dropped.
pub(crate) struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new_in(SCRATCH)?;
        let output: File = log.as_file().try_clone()?;
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, log })
    }

    /// Waiting for the log, not the port, means that we never dial a stranger who took the port.
    pub(crate) async fn wait_for_log(&mut self, text: &str) -> Result<()> {
        wait_until(&format!("a server to log `{text}`"), async || {
            let exited = self.child.try_wait()?;
            let log = fs::read_to_string(self.log.path())?;
            if let Some(status) = exited {
                bail!("the server ended with {status}. Its log:\n{log}");
            }
            Ok(log.contains(text))
        })
        .await
    }

    /// The port that Leasehold picked for `--api-port 0`.
    pub(crate) fn api_port(&self) -> Result<u16> {
        let log = fs::read_to_string(self.log.path())?;
        let before = log
            .split_once("/v1/locks")
            .context("no API port is logged")?
            .0;
        Ok(before.rsplit(':').next().unwrap_or_default().parse()?)
    }

    pub(crate) async fn stop(&mut self, signal: Signal) -> Result<()> {
        kill(Pid::from_raw(self.child.id().try_into()?), signal)?;
        wait_until("a server to stop", async || {
            Ok(self.child.try_wait()?.is_some())
        })
        .await
    }

    /// User and system time of all its threads, and of children that it has waited for.
    fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let (_, after_name) = stat.rsplit_once(')').context("unreadable /proc stat")?;
        let times = after_name.split_whitespace().skip(11).take(4);
        let ticks: u64 = times.map(str::parse::<u64>).sum::<Result<_, _>>()?;
        let per_second = sysconf(SysconfVar::CLK_TCK)?.context("no clock tick")?;
        Ok(Duration::from_secs(ticks) / u32::try_from(per_second)?)
    }

    /// What it has sent to storage.
    pub(crate) fn bytes_written(&self) -> Result<f64> {
        Ok(proc_field(&format!("/proc/{}/io", self.child.id()), "write_bytes")?.parse()?)
    }

    /// A size in bytes from `/proc/PID/status`, such as `VmRSS`.
    pub(crate) fn memory(&self, field: &str) -> Result<f64> {
        proc_bytes(&format!("/proc/{}/status", self.child.id()), field)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the child has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Time that has passed, or a reading of the clocks that count it.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) wall: Duration,
    pub(crate) server_cpu: Duration,
    pub(crate) generator_cpu: Duration,
}

impl Usage {
    pub(crate) fn read(servers: &[&Process]) -> Result<Self> {
        let cpu_times = servers.iter().map(|server| server.cpu_time());
        Ok(Self {
            wall: clock_gettime(ClockId::CLOCK_MONOTONIC)?.into(),
            server_cpu: cpu_times.sum::<Result<_>>()?,
            generator_cpu: clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID)?.into(),
        })
    }

    pub(crate) fn since(self, start: Self) -> Self {
        Self {
            wall: self.wall - start.wall,
            server_cpu: self.server_cpu - start.server_cpu,
            generator_cpu: self.generator_cpu - start.generator_cpu,
        }
    }
}

/// A command that no `LEASEHOLD_*` or `ETCD_*` variable of the caller's can configure.
pub(crate) fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Runs a command to its end and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output();
    let output =
        output.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(
        output.status.success(),
        "{} ended with {}: {}",
        command.get_program().display(),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}

pub(crate) fn scratch_dir() -> Result<TempDir> {
    Ok(TempDir::new_in(SCRATCH)?)
}

/// Distinct loopback ports that were free a moment ago.
pub(crate) fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let mut held = Vec::new();
    let mut ports = [0; N];
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

/// The value of the first `field: value` line of a file.
pub(crate) fn proc_field(path: &str, field: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let value = find_field(&text, field).with_context(|| format!("no {field} in {path}"))?;
    Ok(value.to_owned())
}

pub(crate) fn proc_bytes(path: &str, field: &str) -> Result<f64> {
    let kibibytes: f64 = proc_field(path, field)?.trim_end_matches(" kB").parse()?;
    Ok(kibibytes * 1024.0)
}

/// `/proc` and `INFO` share this layout.
pub(crate) fn find_field<'a>(text: &'a str, field: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = pairs.find(|(name, _)| name.trim() == field)?;
    Some(value.trim())
}

/// Polls, with a pause that keeps the polling cheap beside what is being measured.
pub(crate) async fn wait_until(
    what: &str,
    mut done: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    while !done().await? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

/// Fails work that overruns its expected length by more than [`PATIENCE`].
pub(crate) async fn patiently<T>(
    expected: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let outcome = tokio::time::timeout(expected + PATIENCE, work).await;
    outcome.context("the server stopped answering")?
}
