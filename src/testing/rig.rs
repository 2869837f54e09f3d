//! The real engine without sockets or a runtime, for tests.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use redis::Value;

use crate::budget::Budget;
use crate::clock::{LeaseClock, ManualClock};
use crate::commands::{ClientId, Mode, Peer, Settings};
use crate::commit::memory::Memory;
use crate::engine::{Commit, Engine, Failure, Link, Message};
use crate::resp::{Protocol, Reader, Reply, Requests, encode};
use crate::table::Table;
use crate::users::Directory;

pub(crate) fn settings() -> Settings {
    Settings {
        mode: Mode::Standalone,
        users: Directory::new(None),
        reloader: Default::default(),
        strict_del: false,
        max_memory: 1 << 30,
        max_clients: 10_000,
        refused_connections: Arc::default(),
        client_budget: Budget::new(256 << 20),
        script_timeout: Duration::from_secs(1),
        script_memory: 64 << 20,
        keyspace_events: Default::default(),
        port: 0,
        watchlist: Default::default(),
        advertise: None,
        hold_rules: Default::default(),
    }
}

struct Connection {
    link: Arc<Link>,
    reader: Reader,
    /// `None` while the engine has them.
    requests: Option<Requests>,
    replies: VecDeque<Value>,
}

pub(crate) struct Rig {
    pub engine: Engine,
    pub clock: ManualClock,
    pub budget: Arc<Budget>,
    connections: BTreeMap<ClientId, Connection>,
    messages: Vec<Message>,
    last_client: ClientId,
}

impl Rig {
    pub(crate) fn new(engine: Engine, clock: ManualClock) -> Self {
        Self {
            budget: engine.budget().clone(),
            engine,
            clock,
            connections: BTreeMap::new(),
            messages: Vec::new(),
            last_client: 0,
        }
    }

    pub(crate) fn in_memory(settings: Settings) -> Self {
        let (clock, mut table) = (ManualClock::new(), Table::default());
        let lease_clock = LeaseClock::new(Arc::new(clock.clone()));
        let commit: Box<dyn Commit> =
            Box::new(Memory::new(&mut table, &lease_clock, Duration::ZERO));
        Self::new(Engine::new(settings, table, lease_clock, commit), clock)
    }

    pub(crate) fn table(&mut self) -> &mut Table {
        self.engine.inspection().table
    }

    pub(crate) fn connect(&mut self) -> ClientId {
        self.connect_as(Peer {
            address: format!("client:{}", self.last_client + 1).into(),
            ..Peer::default()
        })
    }

    pub(crate) fn connect_as(&mut self, peer: Peer) -> ClientId {
        self.last_client += 1;
        let id = self.last_client;
        let account = self.budget.open(peer.address.clone());
        let link = Arc::new(Link::new(account, None));
        self.messages.push(Message::Connect(id, peer, link.clone()));
        let (reader, requests, replies) = (
            Reader::default(),
            Some(Requests::default()),
            VecDeque::new(),
        );
        self.connections.insert(
            id,
            Connection {
                link,
                reader,
                requests,
                replies,
            },
        );
        id
    }

    pub(crate) fn disconnect(&mut self, client: ClientId) {
        self.connections.remove(&client);
        self.messages.push(Message::Disconnect(client));
    }

    /// Queues a request for the next turn in which the client's earlier ones have been answered.
    pub(crate) fn send(&mut self, client: ClientId, words: &[impl AsRef<[u8]>]) {
        let mut bytes = bytes::BytesMut::new();
        encode(&Reply::bulks(words), Protocol::Resp2, &mut bytes);
        self.connections
            .get_mut(&client)
            .unwrap()
            .reader
            .buffer
            .extend(bytes);
    }

    pub(crate) fn turn(&mut self) -> Result<(), Failure> {
        for (id, connection) in &mut self.connections {
            let returned = connection.link.mailbox().requests.take();
            if let Some(mut requests) = connection.requests.take().or(returned) {
                connection.reader.take(&mut requests, true);
                match requests.is_empty() {
                    true => connection.requests = Some(requests),
                    false => self.messages.push(Message::Requests(*id, requests)),
                }
            }
        }
        self.engine.turn(self.messages.drain(..))
    }

    /// The next reply or push that has left the engine.
    pub(crate) fn reply(&mut self, client: ClientId) -> Option<Value> {
        let connection = self.connections.get_mut(&client).unwrap();
        let mut output = std::mem::take(&mut connection.link.mailbox().bytes);
        let bytes = output.copy_to_bytes(output.len());
        if !bytes.is_empty() {
            connection.link.account.count_sent(bytes.len());
            let (mut parser, mut unread) = (redis::Parser::new(), &bytes[..]);
            let values = std::iter::from_fn(|| parser.parse_value(&mut unread).ok());
            connection.replies.extend(values);
        }
        connection.replies.pop_front()
    }

    /// Sends a line of words and runs a turn. `None` if the client is now waiting.
    pub(crate) fn call(&mut self, client: ClientId, line: &str) -> Option<Value> {
        self.send(client, &line.split_whitespace().collect::<Vec<_>>());
        self.turn().unwrap();
        self.reply(client)
    }

    /// Moves the clock and runs a turn.
    pub(crate) fn advance(&mut self, millis: u64) {
        self.clock.advance(Duration::from_millis(millis));
        self.turn().unwrap();
    }
}
