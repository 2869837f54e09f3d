//! How two members prove the secret to each other, and check who they are talking to.
//!
//! Each sends its protocol version and a nonce. The keys that seal all later frames come from the
//! secret, both nonces and, with TLS, that session's exported key. The dialler's first sealed
//! frame is its proof, and the answer to it is the other's.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::node::Node;
use super::transport::Channel;
use super::types::{GroupId, Member, Members, NodeId};
use super::wire::{self, Codec, Wire};

const MAGIC: &[u8; 14] = b"leasehold-peer";
/// Raise it for any change that an earlier version would misread.
const VERSION: u16 = 1;
const NONCE_BYTES: usize = 32;
pub(super) const TIMEOUT: Duration = Duration::from_secs(1);

/// What a member says of itself.
#[derive(Serialize, Deserialize)]
pub(super) struct Card {
    pub id: NodeId,
    pub member: Member,
    pub group: Option<GroupId>,
    pub has_seed: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub from: Card,
    /// Whom the dialler means to reach.
    pub target: Option<NodeId>,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Purpose {
    Probe,
    Found(Members),
    Raft,
    Client {
        address: String,
        local_address: String,
        needs_password: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Dialler,
    Acceptor,
}

impl Card {
    pub(super) fn of(node: &Node) -> Self {
        Self {
            id: node.id,
            member: node.options.me.clone(),
            group: node.group(),
            has_seed: node.seed.borrow().is_some(),
        }
    }
}

pub(super) async fn greet(channel: Channel, secret: &str, side: Side) -> Result<Wire> {
    let Channel {
        mut stream,
        binding,
    } = channel;
    let nonce: [u8; NONCE_BYTES] = rand::random();
    let ours = [MAGIC.as_slice(), &VERSION.to_be_bytes(), &nonce].concat();
    stream.write_all(&ours).await?;
    stream.flush().await?;
    let stranger =
        "it does not answer as a peer. Check the address, and that both use TLS or neither";
    let mut theirs = vec![0; ours.len()];
    stream.read_exact(&mut theirs).await.context(stranger)?;
    let rest = theirs.strip_prefix(MAGIC).context(stranger)?;
    let version = u16::from_be_bytes([rest[0], rest[1]]);
    ensure!(
        version == VERSION,
        "it speaks version {version} of the peer protocol, and this member speaks {VERSION}"
    );
    let secret = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    // The sender's side is part of the key, so a member's own frames cannot be played back to it.
    let key = |from_dialler: bool, sender: &[u8], receiver: &[u8]| {
        let transcript = [&[u8::from(from_dialler)], sender, receiver, &binding].concat();
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&secret, &transcript).as_ref())
    };
    let is_dialler = side == Side::Dialler;
    let codec = Codec::new(
        key(is_dialler, &ours, &theirs),
        key(!is_dialler, &theirs, &ours),
    );
    Ok(Wire::new(stream, codec))
}

pub(super) async fn dial(
    node: &Node,
    address: &str,
    target: Option<NodeId>,
    purpose: Purpose,
) -> Result<(Wire, Card)> {
    dial_within(TIMEOUT, node, address, target, purpose).await
}

pub(super) async fn dial_within(
    limit: Duration,
    node: &Node,
    address: &str,
    target: Option<NodeId>,
    purpose: Purpose,
) -> Result<(Wire, Card)> {
    let dialling = async {
        let channel = node.options.transport.dial(address).await?;
        let mut wire = greet(channel, &node.options.secret, Side::Dialler).await?;
        let hello = Hello {
            from: Card::of(node),
            target,
            purpose,
        };
        wire::send(&mut wire, &hello).await?;
        // A peer with another secret just closes: an answer would give a stranger a seal to study.
        let answer: Result<Card, String> = wire::receive(&mut wire)
            .await
            .context("the handshake failed. Check that both have the same --cluster-secret-file")?;
        Ok((
            wire,
            answer.map_err(|refusal| anyhow!("it refuses: {refusal}"))?,
        ))
    };
    timeout(limit, dialling)
        .await
        .unwrap_or_else(|_| Err(anyhow!("it does not answer")))
}
