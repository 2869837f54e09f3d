//! A server process on a free port.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use leasehold_client::redis::{self, FromRedisValue};
use leasehold_client::{Client, ErrorKind, Result};
use tempfile::TempDir;

/// Long enough for a busy machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// As a TTL, it shows that a lease was released and did not lapse.
pub const HOUR: Duration = Duration::from_secs(3600);

pub struct Server {
    pub port: u16,
    child: Child,
    _home: TempDir,
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        let beside = env::current_exe().unwrap().with_file_name("../leasehold");
        let program = env::var_os("LEASEHOLD_BIN").map_or(beside, PathBuf::from);
        let home = TempDir::new().unwrap();
        let log = home.path().join("log");
        let mut command = Command::new(program);
        command.env_clear().current_dir(&home);
        command
            .args(["--port=0", "--durability=memory"])
            .args(flags);
        let child = command.stderr(File::create(&log).unwrap()).spawn();
        let mut server = Self {
            port: 0,
            child: child.expect("build the server, or set LEASEHOLD_BIN"),
            _home: home,
        };
        let began = Instant::now();
        while server.port == 0 {
            let text = fs::read_to_string(&log).unwrap();
            let has_exited = server.child.try_wait().unwrap().is_some();
            assert!(!has_exited && began.elapsed() < PATIENCE, "{text}");
            server.port = port_in(&text).unwrap_or(0);
            thread::sleep(Duration::from_millis(5));
        }
        server
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn client(&self) -> Client {
        Client::from_url(&self.url()).unwrap()
    }

    /// Sends a line of words on a connection of its own.
    pub fn call<T: FromRedisValue>(&self, line: &str) -> T {
        let client = redis::Client::open(self.url()).unwrap();
        let mut command = redis::Cmd::new();
        command.arg(Vec::from_iter(line.split(' ')));
        (command.query(&mut client.get_connection().unwrap())).unwrap()
    }

    /// Returns once the name has this many holders and waiters.
    pub async fn until_it_has(&self, name: &str, counts: (u64, u64)) {
        let client = self.client();
        until(&format!("{name} to have {counts:?}"), async || {
            let summary = client.info(name).await.unwrap().summary;
            (summary.holder_count, summary.waiter_count) == counts
        })
        .await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn port_in(log: &str) -> Option<u16> {
    let (address, _) = log.split_once("listening on ")?.1.split_once('\n')?;
    address.rsplit(':').next()?.parse().ok()
}

pub async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.expect("it ends in time")
}

#[track_caller]
pub fn kind<T: std::fmt::Debug>(outcome: Result<T>) -> ErrorKind {
    outcome.unwrap_err().kind()
}
