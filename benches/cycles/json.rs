//! Cycles as JSON over HTTP/1.1, on Leasehold's --api-port and on etcd's gateway.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::connection::dial;
use crate::etcd::Etcd;
use crate::load::Client;
use crate::request::{fresh_numbers, numbered};
use crate::workload::{CYCLE_TTL, NAME, OWNER};

/// One connection, which is kept open.
pub(crate) struct Json {
    stream: BufReader<TcpStream>,
    /// Only etcd has one. All of the client's locks reuse it.
    lease: Option<i64>,
}

impl Json {
    pub(crate) async fn leasehold(port: u16) -> Result<Self> {
        let stream = BufReader::new(dial(port).await?);
        let lease = None;
        Ok(Self { stream, lease })
    }

    pub(crate) async fn etcd(port: u16) -> Result<Self> {
        let lease = Some(Etcd::with_new_lease(port).await?.lease());
        let stream = BufReader::new(dial(port).await?);
        Ok(Self { stream, lease })
    }

    /// Fails unless the answer is 200 and has the text `expected`.
    async fn post(&mut self, path: &str, body: &str, expected: &str) -> Result<()> {
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.stream.write_all(request.as_bytes()).await?;
        let mut text = String::with_capacity(512);
        self.read_to_blank_line(&mut text).await?;
        text.make_ascii_lowercase();
        if let Some((_, rest)) = text.split_once("\ncontent-length:") {
            let length = rest.lines().next().context("no length")?.trim().parse()?;
            let mut body = (&mut self.stream).take(length);
            body.read_to_string(&mut text).await?;
        } else {
            // Chunks of one line of JSON have no blank line before their end.
            self.read_to_blank_line(&mut text).await?;
        }
        let is_right = text.starts_with("http/1.1 200 ") && text.contains(expected);
        ensure!(is_right, "{path} answered {text}");
        Ok(())
    }

    async fn read_to_blank_line(&mut self, text: &mut String) -> Result<()> {
        let start = text.len();
        while !text[start..].ends_with("\r\n\r\n") {
            let length = self.stream.read_line(text).await?;
            ensure!(length > 0, "the server closed the connection");
        }
        Ok(())
    }
}

impl Client for Json {
    async fn cycle(&mut self) -> Result<usize> {
        let number = fresh_numbers(1);
        let (name, owner) = (numbered(NAME, number), numbered(OWNER, number));
        let Some(lease) = self.lease else {
            let lock = format!(r#"{{"owner":"{owner}","ttl_ms":{CYCLE_TTL}}}"#);
            let path = format!("/v1/locks/{name}/acquire");
            self.post(&path, &lock, r#""token":"#).await?;
            let unlock = format!(r#"{{"owner":"{owner}"}}"#);
            let path = format!("/v1/locks/{name}/release");
            self.post(&path, &unlock, r#""released":1"#).await?;
            return Ok(1);
        };
        let [key, value] = [name, owner].map(|text| BASE64_STANDARD.encode(text));
        let absent = format!(r#"{{"key":"{key}","target":"CREATE","create_revision":0}}"#);
        let put =
            format!(r#"{{"request_put":{{"key":"{key}","value":"{value}","lease":"{lease}"}}}}"#);
        let ours = format!(r#"{{"key":"{key}","target":"VALUE","value":"{value}"}}"#);
        let delete = format!(r#"{{"request_delete_range":{{"key":"{key}"}}}}"#);
        for (compare, success) in [(absent, put), (ours, delete)] {
            let txn = format!(r#"{{"compare":[{compare}],"success":[{success}]}}"#);
            self.post("/v3/kv/txn", &txn, r#""succeeded":true"#).await?;
        }
        Ok(1)
    }
}
