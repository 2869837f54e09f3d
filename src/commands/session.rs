//! The state of one client, as handlers need it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::list::{Command, Flags};
use super::{Args, ClientId, Topic, Tracking};
use crate::clock::Time;
use crate::glob::Glob;
use crate::limits;
use crate::resp::Protocol;
use crate::table::{Db, Origin, OriginId, Table};
use crate::users::{User, Users};

/// The two ends of a client's connection.
#[derive(Clone, Debug, Default)]
pub(crate) struct Peer {
    pub address: Arc<str>,
    pub local_address: Arc<str>,
    /// The user that its certificate names, under `--tls-client-user`.
    pub certified: Option<Arc<str>>,
}

pub(crate) struct Session {
    pub id: ClientId,
    pub db: Db,
    pub protocol: Protocol,
    pub authenticated: bool,
    /// `default` until it has logged in.
    pub user: Arc<User>,
    pub origin: OriginId,
    pub tracking: Option<Tracking>,
    pub blocked: bool,
    /// The connection closes after the reply.
    pub closing: bool,
    /// Its subscriptions and watched keys.
    pub topics: BTreeSet<Topic>,
    /// [`Topic::Monitor`] is among them.
    pub is_monitor: bool,
    /// It was open under an earlier leader.
    pub is_inherited: bool,
    /// Those joined or left since it was last stored. `None` if it is never stored.
    pub(super) changed_topics: Option<BTreeSet<Topic>>,
    pub(super) topic_bytes: usize,
    /// What its patterns take once they are compiled.
    pub(super) glob_bytes: usize,
    pub(super) channels: usize,
    pub(super) shard_channels: usize,
    pub(super) patterns: usize,
    pub(super) peer: Peer,
    pub(super) name: Arc<str>,
    pub(super) library_name: String,
    pub(super) library_version: String,
    pub(super) transaction: Option<Transaction>,
    pub(super) connected: Time,
    pub(super) last_active: Time,
    pub(super) last_command: Option<&'static Command>,
    /// The change of members that it is asking for until that is done.
    pub(super) pending_change: Option<Box<str>>,
}

#[derive(Default)]
pub(super) struct Transaction {
    pub queued: Vec<(&'static Command, Vec<Box<[u8]>>)>,
    pub bytes: usize,
    pub words: usize,
    /// A command was refused, so EXEC runs none.
    pub failed: bool,
    /// How many of the commands the roster has.
    pub stored: usize,
}

impl Transaction {
    /// What a queued word takes besides its bytes.
    const WORD_OVERHEAD: usize = 48;

    pub(super) fn weight(words: Args) -> usize {
        words
            .iter()
            .map(|word| Self::WORD_OVERHEAD + word.len())
            .sum()
    }

    pub(super) fn push(&mut self, command: &'static Command, words: Args) {
        self.bytes += Self::weight(words);
        self.words += words.len();
        if !self.failed {
            let words = words.iter().map(|word| Box::from(*word));
            self.queued.push((command, words.collect()));
        }
    }
}

impl Session {
    /// With no `user` it has yet to log in.
    pub(crate) fn new(
        id: ClientId,
        peer: Peer,
        name: &str,
        user: Option<&Arc<User>>,
        users: &Users,
        table: &mut Table,
        now: Time,
    ) -> Self {
        let name = Arc::<str>::from(name);
        let (authenticated, user) = (user.is_some(), user.unwrap_or(users.default_user()));
        let origin = Origin {
            address: peer.address.clone(),
            name: name.clone(),
            user: user.name.clone(),
        };
        Self {
            id,
            db: 0,
            protocol: Protocol::Resp2,
            authenticated,
            user: user.clone(),
            origin: table.add_origin(origin),
            tracking: None,
            blocked: false,
            closing: false,
            topics: BTreeSet::new(),
            is_monitor: false,
            is_inherited: false,
            changed_topics: None,
            topic_bytes: 0,
            glob_bytes: 0,
            channels: 0,
            shard_channels: 0,
            patterns: 0,
            peer,
            name,
            library_name: String::new(),
            library_version: String::new(),
            transaction: None,
            connected: now,
            last_active: now,
            last_command: None,
            pending_change: None,
        }
    }

    /// The topic must be new to it.
    pub(super) fn add_topic(&mut self, topic: Topic) {
        self.count_topic(&topic, 1);
        self.topics.insert(topic);
    }

    /// Returns whether it had the topic.
    pub(super) fn remove_topic(&mut self, topic: &Topic) -> bool {
        let had = self.topics.remove(topic);
        if had {
            self.count_topic(topic, -1);
        }
        had
    }

    /// For a client that has closed.
    pub(crate) fn take_all_but_channels(&mut self) -> BTreeSet<Topic> {
        self.topics.split_off(&Topic::Pattern(Box::default()))
    }

    fn count_topic(&mut self, topic: &Topic, step: isize) {
        let bytes = (limits::REGISTRATION_OVERHEAD + topic.name().len()) as isize;
        self.topic_bytes = self.topic_bytes.strict_add_signed(step * bytes);
        match topic {
            Topic::Channel(_) => self.channels = self.channels.strict_add_signed(step),
            Topic::ShardChannel(_) => {
                self.shard_channels = self.shard_channels.strict_add_signed(step)
            }
            Topic::Pattern(pattern) => {
                let bytes = Glob::weight(pattern.len()) as isize;
                self.glob_bytes = self.glob_bytes.strict_add_signed(step * bytes);
                self.patterns = self.patterns.strict_add_signed(step);
            }
            Topic::Monitor => self.is_monitor = step > 0,
            Topic::Watch(..) => {}
        }
        if let Some(changed) = &mut self.changed_topics {
            changed.insert(topic.clone());
        }
    }

    /// What it counts for in the budget. A topic is held here, and in the engine's index.
    pub(crate) fn weight(&self) -> usize {
        let transaction = self.transaction.as_ref().filter(|open| !open.failed);
        2 * self.topic_bytes + self.glob_bytes + transaction.map_or(0, |open| open.bytes)
    }

    pub(crate) fn subscriptions(&self) -> usize {
        self.channels + self.shard_channels + self.patterns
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
