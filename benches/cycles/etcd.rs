//! A client for the few etcd gRPC calls that a lock needs.

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use h2::client::SendRequest;
use http::{HeaderMap, Request, Uri};
use prost::Message;

use crate::connection::dial;
use crate::load::Client;
use crate::request::{fresh_numbers, numbered};
use crate::workload::{NAME, OWNER};

/// A gRPC message follows a compression flag and a four-byte length.
const PREFIX: usize = 5;

/// Outlasts the longest round, so that etcd is charged for no keep-alive.
const LEASE_SECONDS: i64 = 120;

pub(crate) struct Etcd {
    sender: SendRequest<Bytes>,
    port: u16,
    lease: i64,
}

impl Etcd {
    pub(crate) async fn open(port: u16, lease: i64) -> Result<Self> {
        let (sender, connection) = h2::client::handshake(dial(port).await?).await?;
        // Its errors reach the calls.
        tokio::spawn(connection);
        Ok(Self {
            sender,
            port,
            lease,
        })
    }

    /// A client with a lease of its own, which all of its locks reuse.
    pub(crate) async fn with_new_lease(port: u16) -> Result<Self> {
        let mut client = Self::open(port, 0).await?;
        let request = LeaseGrant { ttl: LEASE_SECONDS };
        let granted: LeaseGranted = client.call("Lease/LeaseGrant", request).await?;
        ensure!(granted.id != 0, "etcd granted no lease");
        client.lease = granted.id;
        Ok(client)
    }

    pub(crate) fn lease(&self) -> i64 {
        self.lease
    }

    pub(crate) async fn is_leader(&mut self) -> Result<bool> {
        let status: Status = self.call("Maintenance/Status", ()).await?;
        Ok(status.header.context("no header")?.member_id == status.leader)
    }

    /// Puts the key if it does not exist. Returns whether it did so.
    pub(crate) async fn lock(&mut self, number: u64) -> Result<bool> {
        let key = numbered(NAME, number);
        let absent = Compare {
            target: COMPARE_CREATION,
            key: key.clone(),
            create_revision: Some(0),
            value: None,
        };
        let put = Put {
            key,
            value: numbered(OWNER, number),
            lease: self.lease,
        };
        self.txn(
            absent,
            Operation {
                put: Some(put),
                delete: None,
            },
        )
        .await
    }

    /// Deletes the key if it holds the owner. Returns whether it did so.
    pub(crate) async fn unlock(&mut self, number: u64) -> Result<bool> {
        let key = numbered(NAME, number);
        let ours = Compare {
            target: COMPARE_VALUE,
            key: key.clone(),
            create_revision: None,
            value: Some(numbered(OWNER, number)),
        };
        self.txn(
            ours,
            Operation {
                put: None,
                delete: Some(Delete { key }),
            },
        )
        .await
    }

    async fn txn(&mut self, compare: Compare, success: Operation) -> Result<bool> {
        let txn = Txn {
            compare: Some(compare),
            success: Some(success),
        };
        let outcome: TxnOutcome = self.call("KV/Txn", txn).await?;
        Ok(outcome.succeeded)
    }

    async fn call<T: Message + Default>(
        &mut self,
        method: &str,
        message: impl Message,
    ) -> Result<T> {
        let mut body = BytesMut::with_capacity(PREFIX + message.encoded_len());
        body.put_u8(0);
        body.put_u32(message.encoded_len().try_into()?);
        message.encode(&mut body)?;
        let uri: Uri = format!("http://127.0.0.1:{}/etcdserverpb.{method}", self.port).parse()?;
        let request = Request::post(uri)
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;

        std::future::poll_fn(|context| self.sender.poll_ready(context)).await?;
        let (response, mut stream) = self.sender.send_request(request, false)?;
        stream.send_data(body.freeze(), true)?;

        let (head, mut stream) = response.await?.into_parts();
        let mut reply = Vec::new();
        while let Some(chunk) = stream.data().await.transpose()? {
            stream.flow_control().release_capacity(chunk.len())?;
            reply.extend_from_slice(&chunk);
        }
        // A call that fails at once has its status in the headers.
        check_status(&stream.trailers().await?.unwrap_or(head.headers))?;
        Ok(T::decode(reply.get(PREFIX..).context("an empty reply")?)?)
    }
}

fn check_status(fields: &HeaderMap) -> Result<()> {
    match fields.get("grpc-status") {
        Some(status) if status == "0" => Ok(()),
        _ => bail!("etcd answered {fields:?}"),
    }
}

impl Client for Etcd {
    async fn cycle(&mut self) -> Result<usize> {
        let number = fresh_numbers(1);
        ensure!(self.lock(number).await?, "etcd refused a free lock");
        ensure!(self.unlock(number).await?, "etcd lost a lock");
        Ok(1)
    }
}

// The fields that we use of etcd's v3 API. A repeated field or a `oneof` that
// holds one item has the same encoding as an optional field.

const COMPARE_CREATION: i32 = 1;
const COMPARE_VALUE: i32 = 3;

#[derive(Message)]
struct Txn {
    #[prost(message, optional, tag = "1")]
    compare: Option<Compare>,
    #[prost(message, optional, tag = "2")]
    success: Option<Operation>,
}

/// Tests for equality, which is the default.
#[derive(Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(int64, optional, tag = "5")]
    create_revision: Option<i64>,
    #[prost(string, optional, tag = "7")]
    value: Option<String>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Delete>,
}

#[derive(Message)]
struct Put {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Message)]
struct Delete {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message)]
struct TxnOutcome {
    #[prost(bool, tag = "2")]
    succeeded: bool,
}

#[derive(Message)]
struct LeaseGrant {
    #[prost(int64, tag = "1")]
    ttl: i64,
}

#[derive(Message)]
struct LeaseGranted {
    #[prost(int64, tag = "2")]
    id: i64,
}

#[derive(Message)]
struct Status {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}
