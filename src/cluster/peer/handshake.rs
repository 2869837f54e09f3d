//! How two members prove the secret to each other, and check who they are talking to.
//!
//! Each sends its protocol version and a nonce. The keys that seal all later frames come from the
//! secret, both nonces and, with TLS, that session's exported key. The dialler's first sealed
//! frame is its proof, and the answer to it is the other's.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ring::hmac;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::messages::{Extension, Hello, NodeInfo, Purpose, Welcome, decode_extended};
use super::transport::{Channel, Transport};
use super::wire::{self, Codec, Wire};
use crate::commit::raft::Consensus;
use crate::commit::raft::types::{Member, NodeId};
use crate::commit::startup::millis;
use crate::version::Version;

const MAGIC: &[u8; 14] = b"leasehold-peer";
/// That of the greeting and the seals alone. Both ends must have the same, so raising it would
/// split a group. What members can say to each other goes by the group's version.
const VERSION: u16 = 1;
const NONCE_BYTES: usize = 32;

/// This member's side of every handshake, and what the others have said in theirs.
pub(crate) struct Peers {
    pub consensus: Rc<Consensus>,
    pub me: Member,
    secret: String,
    start_wait: Duration,
    transport: Rc<dyn Transport>,
    /// From the latest link to each member.
    introductions: RefCell<BTreeMap<NodeId, NodeInfo>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Dialler,
    Acceptor,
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

impl Peers {
    pub(crate) fn new(
        consensus: Rc<Consensus>,
        me: Member,
        secret: String,
        start_wait: Duration,
        transport: Rc<dyn Transport>,
    ) -> Self {
        Self {
            consensus,
            me,
            secret,
            start_wait,
            transport,
            introductions: RefCell::default(),
        }
    }

    fn own_info(&self) -> NodeInfo {
        NodeInfo {
            id: self.consensus.id,
            member: self.me.clone(),
            group: self.consensus.group(),
            has_seed: self.consensus.bootstrap.has_seed(),
            extension: Extension {
                versions: Version::FIRST..=Version::LATEST,
                start_wait_millis: millis(self.start_wait),
            },
        }
    }

    /// What a member last said of itself.
    pub(crate) fn info_of(&self, id: NodeId) -> Option<NodeInfo> {
        if id == self.consensus.id {
            return Some(self.own_info());
        }
        self.introductions.borrow().get(&id).cloned()
    }

    pub(super) fn remember(&self, info: &NodeInfo) {
        let mut introductions = self.introductions.borrow_mut();
        introductions.retain(|id, _| self.consensus.member(*id).is_some());
        introductions.insert(info.id, info.clone());
    }

    pub(crate) async fn dial(
        &self,
        address: &str,
        target: Option<NodeId>,
        purpose: Purpose,
    ) -> Result<(Wire, NodeInfo)> {
        let limit = self.consensus.timing.network_timeout();
        self.dial_within(limit, address, target, purpose).await
    }

    pub(crate) async fn dial_within(
        &self,
        limit: Duration,
        address: &str,
        target: Option<NodeId>,
        purpose: Purpose,
    ) -> Result<(Wire, NodeInfo)> {
        let dialling = async {
            let channel = self.transport.dial(address).await?;
            let mut wire = greet(channel, &self.secret, Side::Dialler).await?;
            let hello = Hello {
                from: self.own_info(),
                target,
                purpose,
            };
            wire::send(&mut wire, &(&hello, &hello.from.extension)).await?;
            // A peer with another secret just closes: an answer would give a stranger a seal to study.
            let frame = wire::receive_frame(&mut wire).await.context(
                "the handshake failed. Check that both have the same --cluster-secret-file",
            )?;
            let (welcome, extension): (Welcome, _) = decode_extended(&frame)?;
            let info = welcome.map_err(|refusal| anyhow!("it refuses: {refusal}"))?;
            Ok((wire, NodeInfo { extension, ..info }))
        };
        timeout(limit, dialling)
            .await
            .unwrap_or_else(|_| Err(anyhow!("it does not answer")))
    }

    /// Returns once the dialler has proved the secret. It then waits for [`Self::answer`].
    pub(crate) async fn accept(&self, channel: Channel) -> Result<(Wire, Hello)> {
        let proving = async {
            let mut wire = greet(channel, &self.secret, Side::Acceptor).await?;
            let frame = wire::receive_frame(&mut wire).await?;
            let (mut hello, extension): (Hello, _) = decode_extended(&frame)?;
            hello.from.extension = extension;
            Ok((wire, hello))
        };
        timeout(self.consensus.timing.network_timeout(), proving).await?
    }

    pub(crate) async fn answer(&self, wire: &mut Wire, verdict: &Result<()>) -> Result<()> {
        let info = self.own_info();
        let extension = info.extension.clone();
        let welcome: Welcome = match verdict {
            Ok(()) => Ok(info),
            Err(refusal) => Err(format!("{refusal:#}")),
        };
        Ok(wire::send(wire, &(welcome, extension)).await?)
    }
}
