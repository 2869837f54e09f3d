//! What the rows are made of: requests whose replies are read to their end, and may be refusals.

use std::cell::{OnceCell, RefCell};

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::connection::Connection;
use crate::process::wait_until;
use crate::request::encode;
use crate::server::Server;

/// Connections that are opened before one is waited for.
const BATCH: usize = 500;
/// What one write has, unless one request is larger.
const WRITE_BYTES: usize = 32 * 1024;
/// Connections that fill a server together. Each has little under way while a group commits.
const FILLERS: usize = 16;

pub(super) struct Load<'a> {
    pub server: &'a Server,
    /// The first error that was answered.
    pub refusal: OnceCell<String>,
}

/// A request of some words, and then any number more.
pub(super) fn request(start: &[&str], rest: impl IntoIterator<Item = String>) -> Vec<u8> {
    let rest = Vec::from_iter(rest);
    let words = start.iter().copied().chain(rest.iter().map(String::as_str));
    encode(&Vec::from_iter(words))
}

impl<'a> Load<'a> {
    pub(super) fn new(server: &'a Server) -> Self {
        Self {
            server,
            refusal: OnceCell::new(),
        }
    }

    pub(super) async fn connect(&self) -> Result<Connection> {
        Connection::open(self.server.port).await
    }

    /// Connections that have each sent a request, and have not read its reply.
    pub(super) async fn crowd(
        &self,
        count: usize,
        request: impl Fn(usize) -> Vec<u8>,
    ) -> Result<Vec<Connection>> {
        let mut crowd = Vec::new();
        for number in 0..count {
            let mut connection = self.connect().await?;
            if number % BATCH == BATCH - 1 {
                connection.ping().await?;
            }
            connection.send(&request(number)).await?;
            crowd.push(connection);
        }
        Ok(crowd)
    }

    /// Reads this many replies or pushes. No string in them may have a line break.
    pub(super) async fn read(&self, connection: &mut Connection, mut count: usize) -> Result<()> {
        while count > 0 {
            count -= 1;
            match connection.line().await? {
                [b'*' | b'$', b'-', ..] => {}
                [b'*', length @ ..] => count += str::from_utf8(length)?.parse::<usize>()?,
                [b'$', ..] => _ = connection.line().await?,
                [b'-', error @ ..] => _ = self.refusal.set(error.escape_ascii().to_string()),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) async fn read_each(&self, crowd: &mut [Connection], count: usize) -> Result<()> {
        for connection in crowd {
            self.read(connection, count).await?;
        }
        Ok(())
    }

    /// Sends the requests on a new connection, a batch at a time.
    pub(super) async fn send(&self, requests: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
        let (mut connection, mut requests) = (self.connect().await?, requests.into_iter());
        loop {
            let (mut batch, mut count) = (Vec::new(), 0);
            while batch.len() < WRITE_BYTES
                && let Some(request) = requests.next()
            {
                batch.extend(request);
                count += 1;
            }
            if count == 0 {
                return Ok(());
            }
            connection.send(&batch).await?;
            self.read(&mut connection, count).await?;
        }
    }

    /// As [`Self::send`], on several connections and so in no order.
    pub(super) async fn fill(&self, requests: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let requests = RefCell::new(requests);
        let filler = |_| self.send(std::iter::from_fn(|| requests.borrow_mut().next()));
        try_join_all((0..FILLERS).map(filler)).await.map(drop)
    }

    pub(super) async fn call(&self, words: &[&str]) -> Result<()> {
        self.send([encode(words)]).await
    }

    /// Waits until a field of INFO's section on leases has this value.
    pub(super) async fn until(&self, field: &str, value: usize) -> Result<()> {
        wait_until(&format!("{value} {field}"), async || {
            Ok(self.server.info("leases", field).await? == value.to_string())
        })
        .await
    }

    pub(super) async fn snapshot(&self) -> Result<()> {
        let saves = async || self.server.info("persistence", "rdb_saves").await;
        self.server.wait_for_snapshot_end().await?;
        let before = saves().await?;
        self.server.call(&["BGSAVE"]).await?;
        wait_until("a snapshot", async || Ok(saves().await? != before)).await
    }
}
