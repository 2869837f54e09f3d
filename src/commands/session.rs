//! The state of one client, as handlers need it. It is never stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Topic;
use super::list::{Command, Flags};
use crate::clock::Time;
use crate::resp::Protocol;
use crate::table::{Db, Origin, OriginId, Table};

pub(crate) type ClientId = u64;

/// The two ends of a client's connection.
#[derive(Clone, Debug, Default)]
pub(crate) struct Peer {
    pub address: Arc<str>,
    pub local_address: Arc<str>,
}

pub(crate) struct Session {
    pub id: ClientId,
    pub db: Db,
    pub protocol: Protocol,
    pub authenticated: bool,
    pub origin: OriginId,
    pub tracking: Option<Tracking>,
    pub blocked: bool,
    /// The connection closes after the reply.
    pub closing: bool,
    /// Its subscriptions and watched keys.
    pub topics: BTreeSet<Topic>,
    pub(super) topic_bytes: usize,
    pub(super) channels: usize,
    pub(super) patterns: usize,
    pub(super) peer: Peer,
    pub(super) name: Arc<str>,
    pub(super) library_name: String,
    pub(super) library_version: String,
    pub(super) transaction: Option<Transaction>,
    pub(super) connected: Time,
    pub(super) last_active: Time,
    pub(super) last_command: Option<&'static Command>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tracking {
    /// The client that gets this one's invalidations.
    pub redirect: Option<ClientId>,
    pub no_loop: bool,
    pub(super) opt_in: bool,
    pub(super) opt_out: bool,
    /// CLIENT CACHING has reversed the default for the next command.
    pub(super) reversed: bool,
}

#[derive(Default)]
pub(super) struct Transaction {
    pub queued: Vec<(&'static Command, Vec<Box<[u8]>>)>,
    pub bytes: usize,
    /// A command was refused, so EXEC runs none.
    pub failed: bool,
}

impl Session {
    pub(crate) fn new(
        id: ClientId,
        peer: Peer,
        authenticated: bool,
        table: &mut Table,
        now: Time,
    ) -> Self {
        let name = Arc::<str>::default();
        let origin = Origin {
            address: peer.address.clone(),
            name: name.clone(),
        };
        Self {
            id,
            db: 0,
            protocol: Protocol::Resp2,
            authenticated,
            origin: table.add_origin(origin),
            tracking: None,
            blocked: false,
            closing: false,
            topics: BTreeSet::new(),
            topic_bytes: 0,
            channels: 0,
            patterns: 0,
            peer,
            name,
            library_name: String::new(),
            library_version: String::new(),
            transaction: None,
            connected: now,
            last_active: now,
            last_command: None,
        }
    }

    pub(crate) fn subscriptions(&self) -> usize {
        self.channels + self.patterns
    }

    pub(crate) fn ran_fast_command(&self) -> bool {
        self.last_command
            .is_some_and(|command| command.flags.contains(Flags::FAST))
    }

    /// On RESP2 a subscriber could not tell a reply from a message, so it may do little else.
    pub(super) fn is_only_subscribing(&self) -> bool {
        self.protocol == Protocol::Resp2 && self.subscriptions() > 0
    }
}
