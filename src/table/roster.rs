//! A group's client connections, as the log keeps them, so that a new leader can go on with each.
//!
//! The member that accepted a connection is its gateway. A lone server's roster stays empty. The
//! postcard encoding of these types is the stored format.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Db;
use crate::clock::Time;

/// What a reply record takes besides its bytes.
const RECORD_OVERHEAD: usize = 64;
/// Above the ids that any engine gives its own clients, and exact in Lua and JavaScript.
const FIRST_ID: u64 = 1 << 40;

pub(crate) type ClientId = u64;
/// Never used twice, so a gateway that was retired cannot pass for one that was not.
pub(crate) type GatewayId = u64;

/// Something that a client has asked to hear about. A variant is stored by its place in the list,
/// and sorts by its number: channels of both kinds first, and watches last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(u8)]
pub(crate) enum Topic {
    Channel(Box<[u8]>) = 0,
    Pattern(Box<[u8]>) = 2,
    Watch(Db, Box<[u8]>) = 4,
    /// Every request.
    Monitor = 3,
    ShardChannel(Box<[u8]>) = 1,
}

impl Topic {
    pub(crate) fn name(&self) -> &[u8] {
        match self {
            Self::Channel(name)
            | Self::ShardChannel(name)
            | Self::Pattern(name)
            | Self::Watch(_, name) => name,
            Self::Monitor => b"",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracking {
    /// The client that gets this one's invalidations.
    pub redirect: Option<ClientId>,
    pub no_loop: bool,
    pub opt_in: bool,
    pub opt_out: bool,
    /// CLIENT CACHING has reversed the default for the next command.
    pub reversed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GatewayRecord {
    /// The id of its member.
    pub member: u64,
    pub name: String,
    /// For how long it keeps subscribers connected when it hears no leader.
    pub hold_millis: u64,
    /// The number of its latest link. What arrives late on an earlier one must not run.
    pub link: u64,
    /// The highest number that it has given a connection. A lower one that is not listed is closed.
    pub opened: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub gateway: GatewayId,
    /// What its gateway calls it.
    pub number: u64,
    pub address: String,
    pub local_address: String,
    /// The user that its certificate names.
    pub certified: Option<String>,
    pub connected: Time,
    pub profile: Profile,
    pub topics: BTreeSet<Topic>,
    /// The commands of its open transaction. One that holds a password is left empty.
    pub queued: Vec<Vec<ByteBuf>>,
    pub place: Option<Place>,
    pub awaited: Vec<Awaited>,
    /// Output that its gateway may not have, oldest first.
    pub records: VecDeque<ReplyRecord>,
    #[serde(skip)]
    record_bytes: usize,
    pub last_serial: u64,
    /// Records up to this serial were too large to keep.
    pub lost_through: u64,
    /// The leader has closed it. It is listed until its gateway has too. Its channels count until
    /// then, because its client may take one for a lock.
    pub has_ended: bool,
}

/// The small part of a connection's state, which is stored whole whenever it changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub db: Db,
    pub is_resp3: bool,
    /// `None` until it has logged in. Its rights are what each leader gives that name.
    pub user: Option<LoggedIn>,
    pub name: String,
    pub library_name: String,
    pub library_version: String,
    pub tracking: Option<Tracking>,
    pub in_transaction: bool,
    pub transaction_failed: bool,
    pub watch_broken: bool,
}

/// A connection's user, and what that user asked of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoggedIn {
    pub name: String,
    /// The user is from a users file.
    pub is_listed: bool,
    pub needs_no_password: bool,
}

/// Where a blocked client stands in its queue, since when, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub rank: u64,
    pub since: Time,
    pub until: Time,
}

/// A name that a blocked client waits for, as a CRC-32. Two that collide only cost a request some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Awaited([u8; 4]);

impl Awaited {
    pub(crate) fn lease(db: Db, name: &[u8]) -> Self {
        Self::new(2 * u32::from(db), name)
    }

    /// For a pop.
    pub(crate) fn item(db: Db, key: &[u8]) -> Self {
        Self::new(2 * u32::from(db) + 1, key)
    }

    fn new(initial: u32, name: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(initial);
        hasher.update(name);
        Self(hasher.finalize().to_le_bytes())
    }
}

/// One turn's output for a connection, where running the requests again would not give it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReplyRecord {
    pub serial: u64,
    /// How many requests it answers. The rest of it is pushes.
    pub answered: u32,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl ReplyRecord {
    pub(crate) fn weight(&self) -> usize {
        RECORD_OVERHEAD + self.bytes.len()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum RosterChange<'a> {
    Gateway(GatewayId, GatewayRecord),
    /// Its connections have been closed.
    Retire(GatewayId),
    Open(ClientId, Box<Cow<'a, Connection>>),
    Connection(ClientId, ConnectionChange),
    Close(ClientId),
    /// What CONFIG SET has made `notify-keyspace-events`.
    KeyspaceEvents(String),
    /// In a snapshot: ids up to this one have been used.
    LastId(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ConnectionChange {
    Profile(Profile),
    Join(Topic),
    Leave(Topic),
    /// The transaction keeps this many commands, and these follow.
    Queue(usize, Vec<Vec<ByteBuf>>),
    Wait(Option<Place>, Vec<Awaited>),
    Record(ReplyRecord),
    /// The record with this serial was too large to keep.
    Lose(u64),
    /// The gateway has the records up to this serial.
    Acknowledge(u64),
    End,
}

#[derive(Default)]
pub(crate) struct Roster {
    pub gateways: BTreeMap<GatewayId, GatewayRecord>,
    /// Shared with a snapshot under way, until one changes.
    pub connections: BTreeMap<ClientId, Rc<Connection>>,
    pub keyspace_events: Option<String>,
    last_id: u64,
    record_bytes: usize,
}

impl Roster {
    /// True only in a group whose version has connections that outlive a leader.
    pub(crate) fn is_in_use(&self) -> bool {
        self.last_id > 0
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.max(FIRST_ID) + 1
    }

    /// What the records of all connections take.
    pub(crate) fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    /// `None` if the change does not fit.
    pub(super) fn apply(&mut self, change: RosterChange) -> Option<()> {
        match change {
            RosterChange::Gateway(id, gateway) => {
                self.gateways.insert(id, gateway);
                self.last_id = self.last_id.max(id);
            }
            RosterChange::Retire(id) => drop(self.gateways.remove(&id)?),
            RosterChange::Open(id, connection) => {
                let mut connection = connection.into_owned();
                let gateway = self.gateways.get_mut(&connection.gateway)?;
                gateway.opened = gateway.opened.max(connection.number);
                connection.record_bytes = connection.records.iter().map(ReplyRecord::weight).sum();
                self.record_bytes += connection.record_bytes;
                self.last_id = self.last_id.max(id);
                let replaced = self.connections.insert(id, Rc::new(connection));
                replaced.is_none().then_some(())?;
            }
            RosterChange::Connection(id, change) => {
                let connection = Rc::make_mut(self.connections.get_mut(&id)?);
                self.record_bytes -= connection.record_bytes;
                connection.apply(change);
                self.record_bytes += connection.record_bytes;
            }
            RosterChange::Close(id) => {
                self.record_bytes -= self.connections.remove(&id)?.record_bytes
            }
            RosterChange::KeyspaceEvents(letters) => self.keyspace_events = Some(letters),
            RosterChange::LastId(id) => self.last_id = self.last_id.max(id),
        }
        Some(())
    }

    /// The changes that build all but the connections from nothing.
    pub(super) fn outline(&self) -> impl Iterator<Item = RosterChange<'_>> {
        let gateways = self.gateways.iter();
        let gateways = gateways.map(|(id, gateway)| RosterChange::Gateway(*id, gateway.clone()));
        let events = self
            .keyspace_events
            .clone()
            .map(RosterChange::KeyspaceEvents);
        let last_id = self
            .is_in_use()
            .then_some(RosterChange::LastId(self.last_id));
        gateways.chain(events).chain(last_id)
    }
}

impl Connection {
    pub(crate) fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    fn apply(&mut self, change: ConnectionChange) {
        match change {
            ConnectionChange::Profile(profile) => self.profile = profile,
            ConnectionChange::Join(topic) => drop(self.topics.insert(topic)),
            ConnectionChange::Leave(topic) => drop(self.topics.remove(&topic)),
            ConnectionChange::Queue(kept, commands) => {
                self.queued.truncate(kept);
                self.queued.extend(commands);
            }
            ConnectionChange::Wait(place, awaited) => (self.place, self.awaited) = (place, awaited),
            ConnectionChange::Record(record) => {
                self.last_serial = record.serial;
                self.record_bytes += record.weight();
                self.records.push_back(record);
            }
            ConnectionChange::Lose(serial) => {
                (self.last_serial, self.lost_through) = (serial, serial);
                (self.records, self.record_bytes) = Default::default();
            }
            ConnectionChange::Acknowledge(serial) => {
                while let Some(record) = self.records.pop_front_if(|record| record.serial <= serial)
                {
                    self.record_bytes -= record.weight();
                }
            }
            ConnectionChange::End => {
                self.topics
                    .retain(|topic| matches!(topic, Topic::Channel(_) | Topic::ShardChannel(_)));
                (self.queued, self.place, self.awaited) = Default::default();
                self.has_ended = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Awaited;

    /// One leader stores them, and the next may be of another release.
    #[test]
    fn awaited_names_hash_as_they_always_have() {
        assert_eq!(Awaited::lease(3, b"job").0, [74, 156, 85, 255]);
        assert_eq!(Awaited::item(3, b"job").0, [125, 246, 151, 254]);
    }
}
