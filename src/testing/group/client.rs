//! A client of the simulated group, with one connection at a time.

use std::rc::Rc;
use std::time::Duration;

use redis::Value;
use redis_protocol::{resp2, resp3};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::http;
use super::wires::{OUTSIDE, OUTSIDE_BY_HTTP, Socket, Wires};

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Reply(Value),
    /// It is certain not to have run: the member is not there, or said `-CLUSTERDOWN` or 503.
    Refused,
    /// It may have run, or may yet.
    Lost,
}

pub(super) struct Client {
    wires: Rc<Wires>,
    host: usize,
    /// With what it has read and not yet taken.
    socket: Option<(Socket, Vec<u8>)>,
    pub patience: Duration,
    /// It then sends only lock commands, one at a time.
    pub speaks_http: bool,
    /// Of the last response.
    pub http_status: Option<u16>,
}

impl Client {
    pub(super) fn new(wires: Rc<Wires>, host: usize) -> Self {
        let (socket, patience) = (None, Duration::from_millis(1500));
        Self {
            wires,
            host,
            socket,
            patience,
            speaks_http: false,
            http_status: None,
        }
    }

    /// It outwaits any member that runs.
    pub(super) fn patient(mut self) -> Self {
        self.patience = Duration::from_secs(30);
        self
    }

    /// Sends requests in one write, with `; ` between them. Returns whether it could connect.
    pub(super) async fn send(&mut self, lines: &str) -> bool {
        let (from, bytes) = match self.speaks_http {
            true => (OUTSIDE_BY_HTTP, http::request(lines)),
            false => (OUTSIDE, lines.replace("; ", "\r\n") + "\r\n"),
        };
        if self.socket.is_none() {
            let connected = self.wires.connect(from, self.host).await;
            self.socket = connected.ok().map(|socket| (socket, Vec::new()));
        }
        let Some((socket, _)) = &mut self.socket else {
            return false;
        };
        socket.write_all(bytes.as_bytes()).await.is_ok()
    }

    /// The next reply or push. With none it hangs up.
    pub(super) async fn next(&mut self) -> Outcome {
        let Some((mut socket, mut unread)) = self.socket.take() else {
            return Outcome::Lost;
        };
        let reading = async {
            loop {
                let is_down = unread.starts_with(b"-CLUSTERDOWN");
                if self.speaks_http {
                    if let Some((status, outcome)) = http::take_response(&mut unread) {
                        self.http_status = Some(status);
                        return Some(outcome);
                    }
                } else if let Some(reply) = take_value(&mut unread) {
                    return Some(if is_down {
                        Outcome::Refused
                    } else {
                        Outcome::Reply(reply)
                    });
                }
                socket
                    .read_buf(&mut unread)
                    .await
                    .ok()
                    .filter(|length| *length > 0)?;
            }
        };
        let Ok(Some(outcome)) = timeout(self.patience, reading).await else {
            return Outcome::Lost;
        };
        self.socket = Some((socket, unread));
        outcome
    }

    pub(super) async fn call(&mut self, line: &str) -> Outcome {
        match self.send(line).await {
            true => self.next().await,
            false => Outcome::Refused,
        }
    }
}

fn take_value(unread: &mut Vec<u8>) -> Option<Value> {
    let in_resp2 = || Some(resp2::decode::decode_range(unread).ok()??.1);
    let in_resp3 = || Some(resp3::decode::complete::decode_range(unread).ok()??.1);
    let length = in_resp2().or_else(in_resp3)?;
    let frame = Vec::from_iter(unread.drain(..length));
    Some(redis::parse_redis_value(&frame).unwrap())
}
