//! A Redis connection to this server that needs no socket.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use redis_protocol::resp3::decode::complete::decode;
use redis_protocol::resp3::types::OwnedFrame;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::Instant;

use crate::budget::Account;
use crate::commands::Peer;
use crate::net::Acceptor;
use crate::table::Db;
use crate::users::Users;

const BUFFER_BYTES: usize = 64 * 1024;
/// Room for the replies to a usual request.
const READ_BYTES: usize = 512;

/// An error starts with its code.
pub(super) type Reply = Result<Value, String>;

#[derive(Default)]
pub(super) struct Command {
    count: usize,
    words: bytes::BytesMut,
}

impl Command {
    pub(super) fn new(name: &str) -> Self {
        Self::default().word(name)
    }

    pub(super) fn word(mut self, word: impl AsRef<[u8]>) -> Self {
        crate::resp::encode_bulk(word.as_ref(), &mut self.words);
        self.count += 1;
        self
    }

    pub(super) fn number(self, number: impl itoa::Integer) -> Self {
        self.word(itoa::Buffer::new().format(number))
    }

    pub(super) fn flag(self, keyword: &str, is_set: bool) -> Self {
        if is_set { self.word(keyword) } else { self }
    }

    /// The keyword before each value, of which there may be none.
    pub(super) fn option(self, keyword: &str, values: impl IntoIterator<Item: ToString>) -> Self {
        let add = |command: Self, value: String| command.word(keyword).word(value);
        values.into_iter().map(|it| it.to_string()).fold(self, add)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.push(b'*');
        out.extend_from_slice(itoa::Buffer::new().format(self.count).as_bytes());
        out.extend_from_slice(b"\r\n");
        out.extend_from_slice(&self.words);
    }
}

/// The client is gone when this is dropped.
pub(super) struct Pipe {
    stream: DuplexStream,
    server: JoinHandle<()>,
    /// The `Authorization` header that it was opened with, and the users that were then in force.
    pub login: (Option<Vec<u8>>, Arc<Users>),
    pub db: Db,
}

impl Pipe {
    pub(super) fn open(clients: &Rc<Acceptor>, peer: Peer, authorization: Option<&[u8]>) -> Self {
        let (stream, far_end) = duplex(BUFFER_BYTES);
        let login = (authorization.map(Vec::from), clients.users.current());
        let (deadline, clients) = (Instant::now() + clients.handshake_timeout, clients.clone());
        Self {
            stream,
            server: spawn_local(async move { clients.admit(far_end, peer, deadline).await }),
            login,
            db: 0,
        }
    }

    /// Between requests, all that can arrive is the end.
    pub(super) fn is_open(&mut self) -> bool {
        self.stream.read_u8().now_or_never().is_none()
    }

    /// Sends the commands as one pipeline. `None` if the connection ends before the last reply.
    pub(super) async fn exchange(
        &mut self,
        commands: &[&Command],
        account: &Arc<Account>,
    ) -> Option<Vec<Reply>> {
        let mut bytes = Vec::with_capacity(READ_BYTES);
        commands.iter().for_each(|it| it.encode(&mut bytes));
        self.stream.write_all(&bytes).await.ok()?;
        bytes.clear();
        let (mut replies, mut charge) = (Vec::new(), account.charge());
        while replies.len() < commands.len() {
            // The decoder starts again each time, so it is spared what cannot be whole.
            if bytes.ends_with(b"\r\n")
                && let Some((frame, length)) = decode(&bytes).ok()?
            {
                bytes.drain(..length);
                replies.push(match frame {
                    OwnedFrame::SimpleError { data, .. } => Err(data),
                    frame => Ok(json(frame)),
                });
                continue;
            }
            bytes.reserve(READ_BYTES / 2);
            if self.stream.read_buf(&mut bytes).await.ok()? == 0 {
                return None;
            }
            if charge.set_roughly(bytes.len()) {
                account.budget.enforce();
            }
        }
        Some(replies)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// Lock commands answer with no other frames than these, and null.
fn json(frame: OwnedFrame) -> Value {
    match frame {
        OwnedFrame::Number { data, .. } => data.into(),
        OwnedFrame::Boolean { data, .. } => data.into(),
        OwnedFrame::BlobString { data, .. } | OwnedFrame::SimpleString { data, .. } => {
            String::from_utf8_lossy(&data).into()
        }
        OwnedFrame::Array { data, .. } => data.into_iter().map(json).collect(),
        OwnedFrame::Map { data, .. } => {
            let field = |(name, value)| Some((json(name).as_str()?.to_owned(), json(value)));
            Value::Object(data.into_iter().filter_map(field).collect())
        }
        _ => Value::Null,
    }
}
