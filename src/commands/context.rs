//! What a handler works with: the keys, its client, and the rest of the server.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::error::{OUT_OF_MEMORY, TOO_MANY_ITEMS, WRONG_TYPE, fixed};
use super::monitoring::{Monitoring, Sighting};
use super::refusals::Refusals;
use super::{ClientId, CommandError, GroupRequest, KeyspaceEvents, Namespace, Session, Tracking};
use crate::budget;
use crate::clock::{Clock, Time};
use crate::limits;
use crate::reload::Reloader;
use crate::resp::Reply;
use crate::script::{Budget, Scripts};
use crate::status::{ServingState, Status};
use crate::table::{Db, Entry, HoldRules, Kind, Table, Topic, Value, View, Watchlist};
use crate::users::{Actor, Audit, Directory, Event, Throttle, User, Users};

/// A write up to this size may be the one that fills the memory. A larger one has to fit.
const SMALL_WRITE_BYTES: usize = 16 * 1024;

/// What a port says that it is, which decides its commands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Standalone,
    /// A Redis Cluster of one shard.
    Cluster,
    Sentinel,
}

impl Mode {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Cluster => "cluster",
            Self::Sentinel => "sentinel",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub mode: Mode,
    pub users: Directory,
    pub reloader: Reloader,
    pub strict_del: bool,
    pub max_memory: usize,
    pub max_clients: usize,
    /// The listeners count those past `max_clients`.
    pub refused_connections: Arc<AtomicU64>,
    pub client_budget: Arc<budget::Budget>,
    pub script_timeout: Duration,
    pub script_memory: usize,
    pub keyspace_events: KeyspaceEvents,
    pub port: u16,
    pub watchlist: Arc<Watchlist>,
    /// Where clients are told to dial this server, if the operator has said.
    pub advertise: Option<String>,
    pub hold_rules: Arc<HoldRules>,
}

/// What all clients share, besides the table.
pub(crate) struct Shared {
    pub settings: Settings,
    /// Those that this engine has put in force.
    pub users: Arc<Users>,
    pub monitoring: Monitoring,
    pub(super) throttle: RefCell<Throttle>,
    pub(super) audit: RefCell<Audit>,
    pub(super) refusals: RefCell<Refusals>,
    pub(super) scripts: Scripts,
    pub(super) clock: Arc<dyn Clock>,
    /// Some clients clear their script caches when it changes.
    pub(super) run_id: [u8; 20],
}

impl Shared {
    pub(crate) fn new(settings: Settings, clock: Arc<dyn Clock>) -> Self {
        Self {
            users: settings.users.current(),
            monitoring: Monitoring::default(),
            throttle: RefCell::default(),
            audit: RefCell::default(),
            refusals: RefCell::default(),
            scripts: Scripts::new(
                settings.script_timeout,
                settings.script_memory,
                clock.clone(),
            ),
            clock,
            run_id: rand::random(),
            settings,
        }
    }
}

/// The engine, as far as handlers need it: everything that involves other clients.
pub(crate) trait Host {
    fn serving(&self) -> ServingState;

    /// Passes the table's events on to the clients that listen for them.
    fn observe(&mut self, table: &mut Table);

    /// Called just before these databases are flushed.
    fn flushing(&mut self, keys: &mut View, databases: Range<Db>);

    fn join(&mut self, client: ClientId, topic: &Topic) -> Result<(), CommandError>;

    fn leave(&mut self, client: ClientId, topic: &Topic);

    /// Whether a key that the client watches has changed. Asking resets it.
    fn take_broken_watch(&mut self, client: ClientId) -> bool;

    fn set_tracking(&mut self, client: ClientId, tracking: Option<Tracking>);

    /// The client has read the key, and is to be told of its next change.
    fn track(&mut self, client: ClientId, key: &[u8]);

    /// Returns how many subscriptions it reached.
    fn publish(&mut self, space: Namespace, channel: &[u8], message: &[u8]) -> usize;

    fn subscriber_count(&self, space: Namespace, channel: &[u8]) -> usize;

    fn channels(&self, space: Namespace) -> Box<dyn ExactSizeIterator<Item = &[u8]> + '_>;

    fn pattern_count(&self) -> usize;

    fn show_monitors(&mut self, sighting: Sighting);

    fn keyspace_events(&self) -> KeyspaceEvents;

    fn set_keyspace_events(&mut self, events: KeyspaceEvents);

    /// Every client but the one that is running.
    fn other_sessions(&self) -> Vec<&Session>;

    /// The user of another client, if one has this id.
    fn user_of(&self, client: ClientId) -> Option<&User>;

    /// The running client was the `earlier` user until now.
    fn change_user(&mut self, session: &Session, earlier: &User);

    fn kill(&mut self, client: ClientId);

    fn status(&self) -> Status;

    fn request_snapshot(&mut self) -> bool;

    fn group(&mut self, request: GroupRequest) -> Reply;
}

/// One request's surroundings. Time stands still for as long as it lasts.
pub(crate) struct Context<'a> {
    pub(super) keys: View<'a>,
    pub(super) session: &'a mut Session,
    pub(super) host: &'a mut dyn Host,
    pub(super) shared: &'a Shared,
    /// Inside a script or a transaction, where nothing blocks.
    pub(super) nested: bool,
    /// An earlier write command of this script or transaction has succeeded.
    pub(super) wrote: bool,
    /// Inside a script with the flag `allow-oom`.
    pub(super) allows_oom: bool,
    pub(super) script_budget: Budget,
    /// For how long the refusal of a wrong password is held back.
    pub(super) delay: Duration,
    /// What has counted against [`limits::RIGHTS_WORK`].
    pub(super) work: usize,
    /// What monitors have been shown of this script or transaction.
    pub(super) shown_bytes: usize,
    /// What has counted against [`limits::NESTED_ITEMS`].
    items: usize,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        keys: View<'a>,
        session: &'a mut Session,
        host: &'a mut dyn Host,
        shared: &'a Shared,
    ) -> Self {
        Self {
            keys,
            session,
            host,
            shared,
            nested: false,
            wrote: false,
            allows_oom: false,
            script_budget: Budget::default(),
            delay: Duration::ZERO,
            work: 0,
            shown_bytes: 0,
            items: 0,
        }
    }

    /// Logs what this client did, with its subject and its reason.
    pub(super) fn audit(&self, event: Event, what: &str, details: [Option<&[u8]>; 2]) {
        let actor = Actor {
            user: self.session.user.name.as_bytes(),
            address: &self.session.peer.address,
        };
        let (mut audit, now) = (
            self.shared.audit.borrow_mut(),
            self.shared.clock.monotonic(),
        );
        audit.record(now, event, actor, what, details);
    }

    /// The string at a key, or WRONGTYPE.
    pub(super) fn string(&mut self, key: &[u8]) -> Result<Option<&[u8]>, CommandError> {
        let entry = self.keys.get(key);
        entry
            .map(|entry| entry.string().ok_or(WRONG_TYPE))
            .transpose()
    }

    /// The collection at a key, if `pick` accepts its type, or WRONGTYPE.
    pub(super) fn collection<T>(
        &mut self,
        key: &[u8],
        pick: impl FnOnce(&Value) -> Option<&T>,
    ) -> Result<Option<&T>, CommandError> {
        let entry = self.keys.get(key);
        entry
            .map(|entry| entry.value().and_then(pick).ok_or(WRONG_TYPE))
            .transpose()
    }

    /// A key of any Redis type. Only LOCK commands and DEL may change a key of type `lease`.
    pub(super) fn redis_key(&mut self, key: &[u8]) -> Result<Option<&Entry>, CommandError> {
        match self.keys.get(key) {
            Some(entry) if entry.kind() == Kind::Leases => Err(WRONG_TYPE),
            entry => Ok(entry),
        }
    }

    /// Whether about this many bytes of new data may be stored.
    ///
    /// Some libraries write a marker or a signal as they release. So a script or a transaction that
    /// has found a key and begun to write may go on into the headroom. So may a script that asks to.
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.fits(bytes, self.shared.settings.max_memory)
            || ((self.allows_oom || (self.wrote && self.keys.keys_found > 0))
                && self.has_headroom(bytes))
    }

    pub(super) fn has_headroom(&self, bytes: usize) -> bool {
        let limit = self.shared.settings.max_memory;
        self.fits(bytes, limit.saturating_add((limit / 8).max(1 << 20)))
    }

    fn fits(&self, bytes: usize, limit: usize) -> bool {
        fits(self.keys.table, bytes, limit)
    }

    /// Call it before any write, with the memory that the write will add.
    pub(super) fn make_room(&self, bytes: usize) -> Result<(), CommandError> {
        if bytes > 0 && !self.has_room(bytes) {
            Err(OUT_OF_MEMORY)
        } else {
            Ok(())
        }
    }

    /// As [`Self::make_room`], for members of a collection that has been looked up. A new one
    /// has no TTL, so a cap may refuse it too.
    pub(super) fn make_room_in(&mut self, key: &[u8], bytes: usize) -> Result<(), CommandError> {
        let is_new = bytes > 0 && self.keys.peek(key).is_none();
        if is_new {
            self.keys.admit_key(key, Time::NEVER)?;
        }
        self.make_room(bytes + usize::from(is_new) * Entry::footprint_of(key, 0))
    }

    /// Call it before work on this many keys or members, where the request does not name each.
    pub(super) fn admit_items(&mut self, count: usize) -> Result<(), CommandError> {
        if count <= limits::FEW_ITEMS {
            return Ok(());
        }
        if count > limits::ITEMS {
            return Err(TOO_MANY_ITEMS);
        }
        if self.items + count > limits::NESTED_ITEMS {
            return Err(fixed(
                "ERR a script or a transaction may go through at most 1,000,000 keys or members",
            ));
        }
        self.items += count;
        self.shared.scripts.note_work(count);
        Ok(())
    }

    /// Call it before changing this many members of one key.
    pub(super) fn admit_edits(&self, key: &[u8], count: usize) -> Result<(), CommandError> {
        admit_edits(self.keys.table, key, count)
    }

    pub(super) fn join(&mut self, topic: Topic) -> Result<(), CommandError> {
        let session = &mut *self.session;
        if session.topics.contains(&topic) {
            return Ok(());
        }
        let bytes = session.topic_bytes + limits::REGISTRATION_OVERHEAD + topic.name().len();
        if bytes > limits::REGISTRATION_BYTES {
            return Err(fixed(
                "ERR this client has too many subscriptions and watched keys",
            ));
        }
        self.host.join(session.id, &topic)?;
        session.add_topic(topic);
        Ok(())
    }

    pub(super) fn leave(&mut self, topic: &Topic) {
        if self.session.remove_topic(topic) {
            self.host.leave(self.session.id, topic);
        }
    }
}

fn fits(table: &Table, bytes: usize, limit: usize) -> bool {
    let counted = if bytes > SMALL_WRITE_BYTES { bytes } else { 0 };
    table.used_memory() + counted < limit
}

/// Call it before moving an item between keys that have been looked up. Only a new key takes
/// memory, and not if it replaces a source that has no other item.
pub(super) fn make_room_to_move(
    keys: &View,
    emptied: Option<&[u8]>,
    destination: &[u8],
    max_memory: usize,
) -> Result<(), CommandError> {
    let created = keys.peek(destination).is_none().then_some(destination);
    let [added, freed] =
        [created, emptied].map(|key| key.map_or(0, |key| Entry::footprint_of(key, 0)));
    let has_room = added <= freed || fits(keys.table, added - freed, max_memory);
    has_room.then_some(()).ok_or(OUT_OF_MEMORY)
}

/// As [`Context::admit_edits`], for a waiter, which has no context.
pub(super) fn admit_edits(table: &Table, key: &[u8], count: usize) -> Result<(), CommandError> {
    if !table.version().names_keys_once() && key.len() * count > limits::EFFECT_BYTES {
        return Err(fixed(
            "ERR until every member of the group is upgraded, a key's length times the members \
             that one command changes may be at most 64 MiB",
        ));
    }
    Ok(())
}
