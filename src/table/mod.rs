//! The lease table: keys, values, deadlines, tokens, holders and queues.
//!
//! It does no I/O and reads no clock. Stored state changes only by applying an [`effect::Effect`],
//! whether that comes from a live command, the log or a leader.

mod activity;
mod apply;
mod backup;
mod batch;
mod blocked;
mod capture;
mod census;
mod compaction;
mod deadlock;
mod departed;
mod disposal;
mod effect;
mod entry;
mod event;
mod grant;
mod hash;
mod history;
mod holder_query;
mod keyspace;
mod lease;
mod max_hold;
mod members;
mod name_map;
mod origin;
mod provenance;
mod queue;
mod receipts;
mod report;
mod roster;
mod session_waits;
mod sessions;
mod sorted;
mod spans;
#[cfg(test)]
mod tests;
mod ties;
mod tree;
mod view;
mod waiting;
mod watchlist;
mod work;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use activity::{Activity, Ending, Histogram, KEPT_TEXT_BYTES};
pub(crate) use backup::Page;
pub(crate) use batch::Batch;
pub(crate) use blocked::{Blockage, BlockedName};
pub(crate) use deadlock::{Cycle, Findings, Link};
pub(crate) use effect::{Change, End, raised_version};
pub(crate) use entry::{Entry, Kind, Value, member_footprint};
pub(crate) use event::{Class, Event, Interest};
pub(crate) use grant::{Holding, LeaseError, Request};
pub(crate) use hash::{Hash, deadline_footprint};
pub(crate) use history::{History, PastLease, PastList};
pub(crate) use holder_query::HolderQuery;
pub(crate) use lease::Claim;
pub(crate) use max_hold::{Block, HoldRules, LAST_RUN_SUFFIX, MaxHold};
pub(crate) use members::Members;
pub(crate) use origin::{Origin, OriginId};
pub(crate) use queue::WaiterId;
pub(crate) use report::{HolderReport, Report, Summary, WaiterReport};
pub(crate) use roster::{
    Awaited, ClientId, Connection, ConnectionChange, GatewayId, GatewayRecord, LoggedIn, Place,
    Profile, ReplyRecord, Roster, RosterChange, Topic, Tracking,
};
pub(crate) use sorted::Sorted;
pub(crate) use ties::SessionLease;
pub(crate) use view::View;
pub(crate) use waiting::{Acquired, Answer, Departure};
pub(crate) use watchlist::{PrefixCounts, Watchlist};
pub(crate) use work::search_steps;

use crate::clock::{Now, Time};
use crate::version::Version;
use backup::Backup;
use blocked::{Polls, Sleepers};
use capture::Capture;
use deadlock::Searches;
use effect::Effect;
use event::Events;
use keyspace::Keyspace;
use max_hold::Probation;
use origin::Origins;
use queue::Queues;

pub(crate) const DATABASES: usize = 16;

/// The number of a database, below [`DATABASES`].
pub(crate) type Db = u8;

/// A fencing token. One counter serves the whole table.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Token(pub u64);

impl Token {
    /// Tokens stay below this, so that Lua and JavaScript hold them exactly.
    pub(crate) const LIMIT: Self = Self(1 << 53);
    /// The highest that counting may start from, which leaves room below the limit.
    pub(crate) const HIGHEST_FIRST: Self = Self(7 << 50);

    /// Where a server with no stored state starts counting: the Unix time in microseconds, so that
    /// a wiped directory does not normally reissue old tokens. A wild clock still leaves room.
    pub(crate) fn first(now: Now) -> Self {
        Self(now.unix_micros().max(0) as u64).min(Self::HIGHEST_FIRST)
    }
}

#[derive(Default)]
pub(crate) struct Table {
    keyspaces: [Keyspace; DATABASES],
    /// Bodies from SCRIPT LOAD, by their SHA-1 in hex.
    scripts: BTreeMap<String, Rc<[u8]>>,
    script_bytes: usize,
    last_token: Token,
    version: Version,
    roster: Roster,
    batch: Batch,
    capture: Option<Capture>,
    backup: Option<Backup>,
    queues: Queues,
    polls: Polls,
    sleepers: Sleepers,
    searches: Searches,
    hold_rules: Arc<HoldRules>,
    probation: Option<Probation>,
    origins: Origins,
    events: Events,
    activity: Activity,
}

impl Table {
    /// The table as one client sees it at one instant.
    pub(crate) fn view(&mut self, db: Db, now: Now, origin: OriginId) -> View<'_> {
        View {
            table: self,
            db,
            now,
            origin,
            keys_found: 0,
        }
    }

    /// No effect of a later version may be written, because some member could not read it.
    pub(crate) fn version(&self) -> Version {
        self.version
    }

    /// Call it between batches, so that [`raised_version`] finds the effect.
    pub(crate) fn raise_version(&mut self, version: Version) {
        assert!(self.batch.is_empty(), "a version must begin its batch");
        if version > self.version {
            self.write_lasting(Effect::Version(version));
        }
    }

    pub(crate) fn last_token(&self) -> Token {
        self.last_token
    }

    /// Makes every later token larger than `floor`. Call it between batches.
    pub(crate) fn skip_tokens_to(&mut self, floor: Token) {
        self.last_token = self.last_token.max(floor);
    }

    fn draw_token(&mut self) -> Token {
        self.last_token.0 += 1;
        assert!(self.last_token < Token::LIMIT, "fencing tokens ran out");
        self.batch.drew(self.last_token);
        self.last_token
    }

    /// The effects since the last [`Self::clear_batch`].
    pub(crate) fn batch(&self) -> &Batch {
        &self.batch
    }

    /// Call it before each request from a client.
    pub(crate) fn begin_request(&mut self) {
        self.batch.begin_request();
    }

    /// Call it before each command that may write, also in a script or a transaction.
    pub(crate) fn begin_write(&mut self) {
        self.batch.compact_if_grown(self.version);
    }

    /// Call it after a turn's last command.
    pub(crate) fn finish_batch(&mut self) {
        self.batch.finish(self.version);
    }

    pub(crate) fn clear_batch(&mut self) {
        self.batch.clear();
    }

    /// Stops recording effects, for a server that stores nothing.
    pub(crate) fn discard_effects(&mut self) {
        self.batch.discard_effects();
    }

    /// Forgets all stored state and every waiter, so that committed state can be loaded again.
    /// Tokens do not go back.
    pub(crate) fn reset(&mut self) {
        self.capture = None;
        for db in 0..DATABASES as Db {
            self.apply_flush(db);
        }
        self.scripts.clear();
        self.script_bytes = 0;
        self.version = Version::FIRST;
        self.roster = Roster::default();
        self.activity.history = History::default();
        drop(self.forget_clients());
        self.batch.clear();
    }

    /// Forgets every waiter, and all that clients were to be told.
    pub(crate) fn forget_clients(&mut self) -> impl Iterator<Item = ()> + use<> {
        self.end_backup();
        self.polls = Polls::default();
        self.sleepers = Sleepers::default();
        self.searches = Searches::default();
        self.events = Events::default();
        self.queues.clear(&mut self.origins)
    }

    pub(crate) fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(crate) fn change_roster(&mut self, change: RosterChange) {
        self.write_lasting(Effect::Roster(Box::new(change)));
    }

    pub(crate) fn change_connection(&mut self, id: ClientId, change: ConnectionChange) {
        self.change_roster(RosterChange::Connection(id, change));
    }

    /// The earliest deadline of any lease.
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.keyspaces.iter().filter_map(Keyspace::next_due).min()
    }

    /// When a lease or a remembered place next ends.
    pub(crate) fn next_wake(&self) -> Option<Time> {
        let places = self.queues.departed.next_end();
        let ends = [self.next_deadline(), self.next_session_end(), places];
        ends.into_iter().flatten().min()
    }

    /// Frees up to `most` leases or fields whose deadline has come, and as many leases whose
    /// session has ended. Lookups do not depend on it.
    pub(crate) fn expire(&mut self, now: Now, most: usize) {
        let mut left = most;
        for db in 0..DATABASES {
            while left > 0
                && let Some(id) = self.keyspaces[db].first_due(now.time())
            {
                let ended = self.view(db as Db, now, OriginId::UNKNOWN).expire(id, left);
                left = left.saturating_sub(ended.max(1));
            }
        }
        self.free_orphans(now, most);
    }

    /// An estimate of the bytes that keys, scripts, waiters and departed holders' names take.
    pub(crate) fn used_memory(&self) -> usize {
        let keyspaces = self.keyspaces.iter();
        let keys: usize = keyspaces.map(|it| it.bytes + it.ties.bytes).sum();
        keys + self.script_bytes + self.queues.bytes() + self.origins.bytes
    }

    /// How many keys a database has, and how many of them have a deadline.
    pub(crate) fn key_counts(&self, db: Db) -> (usize, usize) {
        self.keyspaces[db as usize].counts()
    }

    /// Leases held now. A key of a Redis type counts as one.
    pub(crate) fn holder_count(&self) -> usize {
        self.keyspaces.iter().map(|keyspace| keyspace.holders).sum()
    }

    pub(crate) fn waiter_count(&self) -> usize {
        self.queues.len()
    }

    pub(crate) fn activity(&self) -> &Activity {
        &self.activity
    }

    /// It costs nothing if the table has this one already.
    pub(crate) fn set_watchlist(&mut self, watchlist: &Arc<Watchlist>) {
        self.activity.follow(watchlist);
    }

    pub(crate) fn script_count(&self) -> usize {
        self.scripts.len()
    }

    pub(crate) fn script(&self, sha: &str) -> Option<&[u8]> {
        self.scripts.get(sha).map(|body| &**body)
    }

    pub(crate) fn load_script(&mut self, sha: &str, body: &[u8]) {
        self.write_lasting(Effect::LoadScript { sha, body });
    }

    pub(crate) fn flush_scripts(&mut self) {
        if !self.scripts.is_empty() {
            self.write_lasting(Effect::FlushScripts);
        }
    }

    /// Records and applies an effect that no deadline bounds.
    fn write_lasting(&mut self, effect: Effect) {
        self.batch.record_lasting(&effect);
        self.apply(effect)
            .expect("the effect was made for this table");
    }

    /// Registers a client's address and name. Pair it with [`Self::release_origin`].
    pub(crate) fn add_origin(&mut self, origin: Origin) -> OriginId {
        self.origins.add(origin)
    }

    pub(crate) fn release_origin(&mut self, id: OriginId) {
        self.origins.disown(id);
    }

    pub(crate) fn set_interest(&mut self, interest: Interest) {
        self.events.interest = interest;
    }

    /// How many notices a flush of this database would have to make.
    pub(crate) fn flush_notices(&self, db: Db) -> usize {
        usize::from(self.events.interest.leases) * self.keyspaces[db as usize].holders
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub(crate) fn take_events(&mut self) -> Vec<Event> {
        self.events.take()
    }
}
