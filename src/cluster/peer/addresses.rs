//! Where each member is found, and which process speaks for its identity.
//!
//! An address is only a hint: whoever answers there must have the identity that was asked for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use super::handshake::Peers;
use super::messages::{NodeInfo, Purpose};
use super::wire::Wire;
use crate::commit::raft::types::{Member, NodeId};

pub(crate) const STRANGER: &str = "it is not the member that the group knows, or its directory \
     was emptied. Run `leasehold cluster add` for it";

pub(super) struct AddressBook {
    /// By name, from `--cluster`.
    given: BTreeMap<String, String>,
    contacts: Rc<RefCell<BTreeMap<NodeId, Contact>>>,
    /// Whether a peer has reached this member at the address that it gives for itself.
    is_own_address_reached: Cell<bool>,
}

/// The process that this member takes for another member.
#[derive(Clone)]
struct Contact {
    process: Process,
    /// An earlier process gave another address, which `--cluster` here may still have.
    has_moved: bool,
    /// Where the latest dial found it.
    reached_at: Option<String>,
}

/// The first release has no incarnation, so only its address tells two of its processes apart.
#[derive(Clone, PartialEq)]
struct Process {
    incarnation: u64,
    own_address: String,
}

impl Process {
    fn of(info: &NodeInfo) -> Self {
        Self {
            incarnation: info.extension.incarnation,
            own_address: info.member.address.clone(),
        }
    }
}

impl AddressBook {
    pub(super) fn new(given: BTreeMap<String, String>) -> Self {
        Self {
            given,
            contacts: Rc::default(),
            is_own_address_reached: Cell::new(false),
        }
    }

    fn contact(&self, id: NodeId) -> Option<Contact> {
        self.contacts.borrow().get(&id).cloned()
    }

    /// Where the member may be, the likeliest first.
    fn candidates(&self, id: NodeId, recorded: &Member) -> Vec<String> {
        let contact = self.contact(id);
        if let Some(address) = contact.as_ref().and_then(|known| known.reached_at.clone()) {
            return vec![address];
        }
        let has_moved = contact.as_ref().is_some_and(|known| known.has_moved);
        let own = contact.map(|known| known.process.own_address);
        distinct([
            own.clone().filter(|_| has_moved),
            self.given.get(&recorded.name).cloned(),
            Some(recorded.address.clone()),
            own,
        ])
    }

    fn set_reached(&self, id: NodeId, address: Option<&str>) {
        if let Some(contact) = self.contacts.borrow_mut().get_mut(&id) {
            contact.reached_at = address.map(Into::into);
        }
    }

    fn trust(&self, info: &NodeInfo) {
        let (before, process) = (self.contact(info.id), Process::of(info));
        if before.as_ref().is_some_and(|it| it.process == process) {
            return;
        }
        let has_moved =
            before.is_some_and(|it| it.has_moved || it.process.own_address != process.own_address);
        let contact = Contact {
            process,
            has_moved,
            reached_at: None,
        };
        self.contacts.borrow_mut().insert(info.id, contact);
    }

    /// A process that froze, and was replaced meanwhile, must not go on with the links that it had.
    fn close_when_replaced(&self, wire: &mut Wire, info: &NodeInfo) {
        let (contacts, id, process) = (self.contacts.clone(), info.id, Process::of(info));
        let is_replaced = move || {
            let contacts = contacts.borrow();
            contacts.get(&id).is_some_and(|now| now.process != process)
        };
        let reason = "another process has taken its place";
        wire.codec_mut().close_when(reason, is_replaced);
    }
}

fn distinct(addresses: impl IntoIterator<Item = Option<String>>) -> Vec<String> {
    let mut distinct = Vec::new();
    for address in addresses.into_iter().flatten() {
        if !distinct.contains(&address) {
            distinct.push(address);
        }
    }
    distinct
}

impl Peers {
    /// Dials a member of the group, wherever it is now.
    pub(crate) async fn dial_member(
        &self,
        id: NodeId,
        purpose: Purpose,
    ) -> Result<(Wire, NodeInfo)> {
        let recorded = self.consensus.member(id).context("it was removed")?;
        self.dial_recorded(id, &recorded, purpose).await
    }

    pub(super) async fn dial_recorded(
        &self,
        id: NodeId,
        recorded: &Member,
        purpose: Purpose,
    ) -> Result<(Wire, NodeInfo)> {
        let name = &recorded.name;
        let before = self.book.contact(id).map(|known| known.process.own_address);
        let address = match &self.book.candidates(id, recorded)[..] {
            [only] => only.clone(),
            several => self.locate(id, name, several).await?,
        };
        let dialling = async {
            let dialled = self.dial(&address, Some(id), purpose).await;
            let (mut wire, info) = dialled.inspect_err(|_| self.book.set_reached(id, None))?;
            self.check_no_copy(&info, Some(&address)).await?;
            // Its old address may lead to it too, but the group is to record the new one.
            let own = &info.member.address;
            if *own != address && before.is_some_and(|before| before != *own) {
                self.book.set_reached(id, None);
                bail!("it has moved to {own}");
            }
            self.book.close_when_replaced(&mut wire, &info);
            Ok((wire, info))
        };
        let dialled = dialling.await;
        dialled.with_context(|| format!("cannot reach {name} at {address}"))
    }

    /// Each address gets a head start on the next, so one that is silent delays it only a little.
    async fn locate(&self, id: NodeId, name: &str, candidates: &[String]) -> Result<String> {
        let probe = async |address: &String| {
            let probing = async {
                let (_, info) = self.dial(address, None, Purpose::Probe).await?;
                let found = &info.member.name;
                ensure!(found == name, "the member there is {found}");
                ensure!(info.id == id, STRANGER);
                Ok(address.clone())
            };
            let probed = probing.await;
            probed.with_context(|| format!("cannot reach {name} at {address}"))
        };
        let head_start = self.consensus.timing.election_timeout / 2;
        let (mut waiting, mut probes) = (candidates.iter(), FuturesUnordered::new());
        let mut failures = Vec::new();
        loop {
            probes.extend(waiting.next().map(&probe));
            match timeout(head_start, probes.next()).await {
                Ok(Some(Ok(address))) => return Ok(address),
                Ok(Some(Err(failure))) => failures.push(format!("{failure:#}")),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        failures.sort();
        Err(anyhow!(failures.join("; ")))
    }

    /// Checks a member of the group that has dialled this one, and learns where it is.
    pub(crate) async fn check_caller(&self, wire: &mut Wire, info: &NodeInfo) -> Result<()> {
        self.check_no_copy(info, None).await?;
        self.book.close_when_replaced(wire, info);
        if info.extension.dialled == self.me.address {
            self.book.is_own_address_reached.set(true);
        }
        Ok(())
    }

    /// Two processes with one identity could each vote, so a new one is refused while another
    /// answers where the member was.
    pub(crate) async fn check_no_copy(
        &self,
        info: &NodeInfo,
        reached_at: Option<&str>,
    ) -> Result<()> {
        let Some(recorded) = self.consensus.member(info.id) else {
            // One that was removed may call to ask about that, and no earlier process matters.
            self.book.contacts.borrow_mut().remove(&info.id);
            return Ok(());
        };
        let (contact, process) = (self.book.contact(info.id), Process::of(info));
        if contact.as_ref().is_none_or(|it| it.process != process) {
            // With no earlier process in mind, a caller at its recorded address is nothing new.
            let first_call = contact.is_none().then_some(process.own_address.as_str());
            let here = reached_at.or(first_call);
            let mut before = distinct([
                contact.as_ref().and_then(|it| it.reached_at.clone()),
                contact.as_ref().map(|it| it.process.own_address.clone()),
                Some(recorded.address),
            ]);
            before.retain(|address| Some(address.as_str()) != here);
            let probes = before.iter().map(|at| self.dial(at, None, Purpose::Probe));
            let answers = join_all(probes).await;
            let mut contacts = self.book.contacts.borrow_mut();
            contacts.retain(|id, _| self.consensus.member(*id).is_some());
            drop(contacts);
            let trusted = self.book.contact(info.id).map(|it| it.process);
            for (address, answer) in before.iter().zip(answers) {
                // If another of its calls was taken meanwhile, one that thaws now is too late.
                if trusted.as_ref() != Some(&process)
                    && let Ok((_, other)) = answer
                    && other.id == info.id
                    && Process::of(&other) != process
                {
                    self.book.trust(&other);
                    self.book.set_reached(info.id, Some(address));
                    bail!(
                        "another process still answers as {} at {address}, so one runs on a copy \
                         of the other's directory. Move a directory, and never copy it",
                        recorded.name
                    );
                }
            }
            ensure!(
                trusted == contact.map(|it| it.process) || trusted == Some(process),
                "another process has just called as {}",
                recorded.name
            );
            self.book.trust(info);
        }
        if reached_at.is_some() {
            self.book.set_reached(info.id, reached_at);
        }
        Ok(())
    }

    /// Whether another member has reached this one at the address that it gives for itself. Until
    /// then that address may be of use only on its own machine, so the group does not record it.
    pub(crate) fn is_reached_at_own_address(&self, info: &NodeInfo) -> bool {
        if info.id == self.consensus.id {
            return self.book.is_own_address_reached.get();
        }
        let reached_at = self.book.contact(info.id).and_then(|it| it.reached_at);
        reached_at.as_ref() == Some(&info.member.address)
    }
}
