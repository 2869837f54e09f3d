//! How a connection between members begins: a proof of the secret, a hello, and its answer.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::time::timeout;

use super::addresses::AddressBook;
use super::greeting::{Side, greet};
use super::messages::{Extension, Hello, NodeInfo, Purpose, Welcome, decode_extended};
use super::proof::{MISMATCH, Prover};
use super::transport::{Channel, FirstRelease, Protocol, Transport};
use super::wire::{self, Wire};
use crate::commit::raft::Consensus;
use crate::commit::raft::types::{Member, NodeId};
use crate::commit::startup::millis;
use crate::reload::Live;
use crate::secret::Secrets;
use crate::version::Version;

/// This member's side of every handshake, and what the others have said in theirs.
pub(crate) struct Peers {
    pub consensus: Rc<Consensus>,
    pub me: Member,
    pub(super) book: AddressBook,
    prover: Prover,
    start_wait: Duration,
    auto_init: bool,
    transport: Rc<dyn Transport>,
    /// From the latest link to each member.
    introductions: RefCell<BTreeMap<NodeId, NodeInfo>>,
}

impl Peers {
    pub(crate) fn new(
        consensus: Rc<Consensus>,
        me: Member,
        given: BTreeMap<String, String>,
        secrets: Live<Secrets>,
        start_wait: Duration,
        auto_init: bool,
        transport: Rc<dyn Transport>,
    ) -> Self {
        Self {
            consensus,
            me,
            book: AddressBook::new(given),
            prover: Prover::new(secrets),
            start_wait,
            auto_init,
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
                incarnation: self.consensus.random,
                dialled: String::new(),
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

    /// Dials one address. [`Self::dial_member`] finds a member of the group.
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
        self.prover.wait_out_penalty(address).await;
        let dialling = async {
            let mut wire = self.open(address).await?;
            let mut from = self.own_info();
            from.extension.dialled = address.into();
            let hello = Hello {
                from,
                target,
                purpose,
            };
            wire::send(&mut wire, &(&hello, &hello.from.extension)).await?;
            // The first release just closes on a peer that has another secret.
            let frame = match wire::receive_frame(&mut wire).await {
                Err(_) if wire.codec().is_sealed() => bail!(MISMATCH),
                frame => frame?,
            };
            let (welcome, extension): (Welcome, _) = decode_extended(&frame)?;
            let info = welcome.map_err(|refusal| anyhow!("it refuses: {refusal}"))?;
            Ok((wire, NodeInfo { extension, ..info }))
        };
        timeout(limit, dialling)
            .await
            .unwrap_or_else(|_| Err(anyhow!("it does not answer")))
    }

    async fn open(&self, address: &str) -> Result<Wire> {
        // The old handshake lets a false peer guess the secret at leisure. An emptied member with
        // --auto-init dials for as long as it runs, and its group may be past that version.
        let is_unattended = self.auto_init && self.consensus.group().is_none();
        let may_fall_back =
            || self.consensus.required_version() == Version::FIRST && !is_unattended;
        match self.transport.dial(address, Protocol::Encrypted).await {
            Err(error) if error.is::<FirstRelease>() && may_fall_back() => {
                let channel = self.transport.dial(address, Protocol::First).await?;
                self.greet_first_release(channel, Side::Dialler).await
            }
            channel => self.prover.dial(channel?, address).await,
        }
    }

    /// Such a connection carries nothing more once the group's version has risen.
    async fn greet_first_release(&self, channel: Channel, side: Side) -> Result<Wire> {
        let (consensus, reason) = (self.consensus.clone(), "the group now needs encryption");
        let has_risen = move || consensus.required_version() > Version::FIRST;
        ensure!(!has_risen(), reason);
        let mut wire = greet(channel, &self.prover.first_secret(), side).await?;
        wire.codec_mut().close_when(reason, has_risen);
        Ok(wire)
    }

    /// Returns once the dialler has proved the secret. It then waits for [`Self::answer`].
    pub(crate) async fn accept(&self, channel: Channel) -> Result<(Wire, Hello)> {
        let proving = async {
            let (wire, frame) = match channel.protocol {
                Protocol::Encrypted => {
                    let mut wire = self.prover.accept(channel).await?;
                    let frame = wire::receive_frame(&mut wire).await?;
                    (wire, frame)
                }
                Protocol::First => {
                    let mut wire = self.greet_first_release(channel, Side::Acceptor).await?;
                    let frame = wire::receive_frame(&mut wire).await;
                    let (attempt, frame) = (self.prover.attempt().await?, frame?);
                    attempt.succeed();
                    (wire, frame)
                }
            };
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
