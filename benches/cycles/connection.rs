//! A RESP2 connection that reads replies in place.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::process::patiently;
use crate::request::encode;

const READ_SIZE: usize = 4096;

pub(crate) struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    consumed: usize,
}

pub(crate) async fn dial(port: u16) -> Result<TcpStream> {
    dial_at((Ipv4Addr::LOCALHOST, port).into()).await
}

async fn dial_at(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    // Rounds of 10,000 connections would otherwise leave every local port in TIME_WAIT.
    SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    Ok(stream)
}

impl Connection {
    pub(crate) async fn open(port: u16) -> Result<Self> {
        Self::open_at((Ipv4Addr::LOCALHOST, port).into()).await
    }

    pub(crate) async fn open_at(address: SocketAddr) -> Result<Self> {
        Ok(Self {
            stream: dial_at(address).await?,
            input: Vec::new(),
            consumed: 0,
        })
    }

    /// Connections that the server has accepted and answered on.
    pub(crate) async fn open_many(port: u16, count: usize) -> Result<Vec<Self>> {
        let mut connections = Vec::with_capacity(count);
        for number in 1..=count {
            let context = || format!("connection {number} of {count}");
            let mut connection = Self::open(port).await.with_context(context)?;
            connection.ping().await.with_context(context)?;
            connections.push(connection);
        }
        Ok(connections)
    }

    pub(crate) async fn ping(&mut self) -> Result<()> {
        let reply = self.call(&["PING"]).await?;
        ensure!(reply == "PONG", "PING answered {reply:?}");
        Ok(())
    }

    pub(crate) async fn send(&mut self, requests: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(requests).await?)
    }

    /// The next line without its CRLF. Every reply in a measured cycle is one line.
    pub(crate) async fn line(&mut self) -> Result<&[u8]> {
        loop {
            let start = self.consumed;
            if let Some(end) = memchr::memchr(b'\n', &self.input[start..]) {
                self.consumed += end + 1;
                let line = self.input[start..self.consumed].strip_suffix(b"\r\n");
                return line.context("a reply does not end in CRLF");
            }
            self.read_more().await?;
        }
    }

    /// One command outside the measured path, with its reply as text.
    pub(crate) async fn call(&mut self, arguments: &[&str]) -> Result<String> {
        self.send(&encode(arguments)).await?;
        match patiently(Duration::ZERO, self.frame()).await? {
            OwnedFrame::SimpleString(text) | OwnedFrame::BulkString(text) => {
                Ok(String::from_utf8(text)?)
            }
            OwnedFrame::Integer(number) => Ok(number.to_string()),
            other => bail!("unexpected reply {other:?}"),
        }
    }

    async fn frame(&mut self) -> Result<OwnedFrame> {
        loop {
            if let Some((frame, length)) = decode(&self.input[self.consumed..])? {
                self.consumed += length;
                return Ok(frame);
            }
            self.read_more().await?;
        }
    }

    async fn read_more(&mut self) -> Result<()> {
        self.input.drain(..self.consumed);
        self.consumed = 0;
        self.input.reserve(READ_SIZE);
        let length = self.stream.read_buf(&mut self.input).await?;
        ensure!(length > 0, "the server closed the connection");
        Ok(())
    }
}
