//! The client that renews a 1 s lease. It has a thread of its own, so that the load cannot delay it.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::Result;
use redis::{Client, Connection, RedisResult};

const TTL_MILLIS: u64 = 1000;
const INTERVAL: Duration = Duration::from_millis(10);
/// After this long without an answer, the lease is taken as lost.
const GIVE_UP: Duration = Duration::from_secs(10);

pub(super) struct Holder {
    stop: Sender<()>,
    thread: JoinHandle<(Duration, bool)>,
}

struct Line {
    client: Client,
    connection: Option<Connection>,
}

impl Holder {
    /// The lease is in database 1, where no load's flush ends it.
    pub(super) fn start(port: u16) -> Result<Self> {
        let mut line = Line {
            client: Client::open(format!("redis://127.0.0.1:{port}/1"))?,
            connection: None,
        };
        let token = line.insist("LOCK.ACQUIRE")?;
        let (stop, stopped) = channel();
        let thread = spawn(move || {
            let (mut longest, mut is_kept, mut is_last) = (Duration::ZERO, token.is_some(), false);
            while !is_last {
                is_last = stopped.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout);
                let sent = Instant::now();
                is_kept &= line.insist("LOCK.RENEW").is_ok_and(|it| it == token);
                longest = longest.max(sent.elapsed());
            }
            (longest, is_kept)
        });
        Ok(Self { stop, thread })
    }

    /// The longest that a renewal took, and whether every one succeeded.
    pub(super) fn stop(self) -> (Duration, bool) {
        drop(self.stop);
        self.thread.join().expect("the holder does not panic")
    }
}

impl Line {
    /// Asks again on a new connection until an answer comes, as a real client would.
    fn insist(&mut self, command: &str) -> RedisResult<Option<u64>> {
        let began = Instant::now();
        loop {
            match self.ask(command) {
                Err(_) if began.elapsed() < GIVE_UP => sleep(INTERVAL),
                answer => return answer,
            }
        }
    }

    fn ask(&mut self, command: &str) -> RedisResult<Option<u64>> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.client.get_connection_with_timeout(GIVE_UP)?,
        };
        connection.set_read_timeout(Some(GIVE_UP))?;
        let token = redis::cmd(command)
            .arg(("bystander", "me", TTL_MILLIS))
            .query(&mut connection)?;
        self.connection = Some(connection);
        Ok(token)
    }
}
