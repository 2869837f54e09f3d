//! What the rows are made of: requests whose replies are read to their end, and may be refusals.

use anyhow::Result;

use crate::connection::Connection;
use crate::process::wait_until;
use crate::request::encode;
use crate::server::Server;

/// Requests in one write, and connections that are opened before one is waited for.
const BATCH: usize = 500;

pub(super) struct Load<'a> {
    pub server: &'a Server,
    /// The first error that was answered.
    pub refusal: Option<String>,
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
            refusal: None,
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
    pub(super) async fn read(
        &mut self,
        connection: &mut Connection,
        mut count: usize,
    ) -> Result<()> {
        while count > 0 {
            count -= 1;
            match connection.line().await? {
                [b'*' | b'$', b'-', ..] => {}
                [b'*', length @ ..] => count += str::from_utf8(length)?.parse::<usize>()?,
                [b'$', ..] => _ = connection.line().await?,
                [b'-', error @ ..] if self.refusal.is_none() => {
                    self.refusal = Some(error.escape_ascii().to_string());
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) async fn read_each(&mut self, crowd: &mut [Connection], count: usize) -> Result<()> {
        for connection in crowd {
            self.read(connection, count).await?;
        }
        Ok(())
    }

    /// Sends the requests on a new connection, a batch at a time.
    pub(super) async fn send(&mut self, requests: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
        let (mut connection, mut requests) = (self.connect().await?, requests.into_iter());
        while let batch = Vec::from_iter(requests.by_ref().take(BATCH))
            && !batch.is_empty()
        {
            connection.send(&batch.concat()).await?;
            self.read(&mut connection, batch.len()).await?;
        }
        Ok(())
    }

    pub(super) async fn call(&mut self, words: &[&str]) -> Result<()> {
        self.send([encode(words)]).await
    }

    /// Waits until a field of INFO's section on leases has this value.
    pub(super) async fn until(&self, field: &str, value: usize) -> Result<()> {
        wait_until(&format!("{value} {field}"), async || {
            Ok(self.server.info("leases", field).await? == value.to_string())
        })
        .await
    }

    pub(super) async fn snapshot(&mut self) -> Result<()> {
        let saves = async || self.server.info("persistence", "rdb_saves").await;
        self.server.wait_for_snapshot_end().await?;
        let before = saves().await?;
        self.server.call(&["BGSAVE"]).await?;
        wait_until("a snapshot", async || Ok(saves().await? != before)).await
    }
}
