//! Starts the real binary on a free port, and talks to it.
#![allow(dead_code, reason = "each test program uses its own part")]

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Long enough for a busy machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The binary, with none of the caller's `LEASEHOLD_` settings.
pub fn leasehold() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("LEASEHOLD_") {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A server process with a directory of its own. It is killed when this is dropped.
pub struct Process {
    pub port: u16,
    pub flags: Vec<String>,
    child: Child,
    home: TempDir,
}

impl Process {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), flags)
    }

    /// The data is in `home/data`.
    pub fn start_in(home: TempDir, flags: &[&str]) -> Self {
        Self::launch(leasehold(), home, flags)
    }

    pub fn start_with_open_files(limit: usize) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell
            .env_clear()
            .args(["-c", &format!("ulimit -n {limit} && exec \"$0\" \"$@\"")]);
        shell.arg(leasehold().get_program());
        Self::launch(shell, TempDir::new().unwrap(), &[])
    }

    pub fn launch(command: Command, home: TempDir, flags: &[&str]) -> Self {
        let flags: Vec<String> = flags.iter().map(|flag| flag.to_string()).collect();
        let child = spawn(command, &home, 0, &flags);
        let mut process = Self {
            port: 0,
            flags,
            child,
            home,
        };
        process.await_listening();
        process
    }

    /// Starts it again on the same port and directory, after it has stopped.
    pub fn start_again(&mut self) {
        self.child = spawn(leasehold(), &self.home, self.port, &self.flags);
        self.await_listening();
    }

    fn await_listening(&mut self) {
        self.port = wait_for("the server to listen", || {
            let (exit, log) = (self.child.try_wait().unwrap(), self.log());
            assert!(exit.is_none(), "the server exited: {log}");
            let (line, _) = log.split_once("listening on ")?.1.split_once(['\n', '"'])?;
            line.rsplit(':').next()?.parse().ok()
        });
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> redis::Connection {
        let connection = redis::Client::open(self.url())
            .unwrap()
            .get_connection()
            .unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// Sends SIGHUP, and returns the line that it then logs about this file.
    pub fn reload(&self, file: &str) -> String {
        let before = self.log().len();
        self.signal(Signal::SIGHUP);
        wait_for("a reload", || {
            let log = self.log();
            let mut lines = log[before..].split_once("SIGHUP")?.1.split_inclusive('\n');
            let line = lines.find(|line| line.contains(&format!(" {file}")))?;
            line.strip_suffix('\n').map(Into::into)
        })
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the server to exit", || self.child.try_wait().unwrap())
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }
}

fn spawn(mut command: Command, home: &TempDir, port: u16, flags: &[String]) -> Child {
    let log = File::create(home.path().join("log")).unwrap();
    command
        .args(["--port", &port.to_string(), "--dir"])
        .arg(home.path().join("data"));
    command.args(flags).stderr(log).spawn().unwrap()
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Sends a line of words.
pub fn call<T: redis::FromRedisValue>(
    connection: &mut redis::Connection,
    line: &str,
) -> redis::RedisResult<T> {
    let mut command = redis::Cmd::new();
    command
        .arg(line.split_whitespace().collect::<Vec<_>>())
        .query(connection)
}
