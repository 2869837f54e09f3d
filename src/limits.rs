//! Fixed bounds on what a client can grow. docs/operations.md says what happens at each.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

pub(crate) const ARGUMENT_BYTES: usize = 8 * MIB;
pub(crate) const REQUEST_BYTES: usize = 32 * MIB;
pub(crate) const REQUEST_ARGUMENTS: usize = 1024 * 1024;
pub(crate) const INLINE_BYTES: usize = 64 * KIB;
/// The size of one request on a connection that has yet to authenticate.
pub(crate) const UNAUTHENTICATED_BYTES: usize = 16 * KIB;

/// Replies and pushes that one client has yet to read.
pub(crate) const UNSENT_BYTES: usize = 64 * MIB;
/// The same for a subscriber, whose backlog others can grow.
pub(crate) const SUBSCRIBER_UNSENT_BYTES: usize = 32 * MIB;

/// Output that a group keeps for one connection until its gateway has it, and for all connections.
/// A connection whose output was not kept is closed if it turns out to need it.
pub(crate) const RECORDED_BYTES: usize = MIB;
pub(crate) const ALL_RECORDED_BYTES: usize = 128 * MIB;
/// Pushes are kept only while the batch is smaller than this.
pub(crate) const RECORDED_PUSH_BYTES: usize = 4 * MIB;

/// Commands queued between MULTI and EXEC.
pub(crate) const TRANSACTION_BYTES: usize = 64 * MIB;
pub(crate) const TRANSACTION_WORDS: usize = 2 * ITEMS;
/// Replies that a transaction makes, though they are too large to be sent.
pub(crate) const DISCARDED_REPLY_BYTES: usize = 4 * UNSENT_BYTES;
/// One client's watched keys, or its subscriptions, counting `REGISTRATION_OVERHEAD` for each.
pub(crate) const REGISTRATION_BYTES: usize = 16 * MIB;
pub(crate) const REGISTRATION_OVERHEAD: usize = 128;
/// Keys that one client watches. EXEC looks at them all in one step.
pub(crate) const WATCHES: usize = 4096;
/// Tracked keys of all clients, counted the same way.
pub(crate) const TRACKED_BYTES: usize = 128 * MIB;
/// Distinct patterns subscribed to on the server.
pub(crate) const SUBSCRIBED_PATTERNS: usize = 4096;
pub(crate) const PATTERN_BYTES: usize = KIB;
/// Channels or patterns in one command, which is the most that a client can have, and channels that
/// PUBSUB CHANNELS looks through.
pub(crate) const LISTED_TOPICS: usize = REGISTRATION_BYTES / REGISTRATION_OVERHEAD;
/// Arguments of CONFIG GET and CLIENT KILL, each of which is tried on everything.
pub(crate) const FILTERS: usize = 256;
/// Clients that have sent MONITOR. Each gets a copy of every request.
pub(crate) const MONITORS: usize = 8;
/// A connection's name, and its library's name and version.
pub(crate) const CLIENT_NAME_BYTES: usize = KIB;

/// What one script or transaction may add to the log, not counting what it overwrites itself.
pub(crate) const EFFECT_BYTES: usize = 64 * MIB;

/// A server makes one backup at a time, and drops it if its reader is silent for this long.
pub(crate) const BACKUP_IDLE_MILLIS: u64 = 10_000;

/// Arguments of one command on keys, and keys or members that one command lists or removes.
pub(crate) const ITEMS: usize = 250_000;
/// Those that one script or transaction lists or removes, not counting commands with few.
pub(crate) const NESTED_ITEMS: usize = 4 * ITEMS;
pub(crate) const FEW_ITEMS: usize = 256;
/// The memory of one list, or of one name's holders. Either is copied in one step.
pub(crate) const WHOLE_KEY_BYTES: usize = 64 * MIB;
/// The memory of the deadlines of one hash's fields. A command on it removes all that have ended.
pub(crate) const FIELD_DEADLINE_BYTES: usize = 16 * MIB;
/// Scripts from SCRIPT LOAD.
pub(crate) const SCRIPTS: usize = 100_000;

pub(crate) const WAITERS: usize = 100_000;
/// Polled names that are kept to find the blocked ones, and awaited names that one look goes over.
pub(crate) const BLOCKED_NAMES: usize = 4096;
/// What a search for deadlocks does in one command or turn. A step is about one wait or lease.
pub(crate) const DEADLOCK_STEPS: usize = 2048;
/// Waits that are kept of one cycle, and of all. The rest are only counted.
pub(crate) const CYCLE_LINKS: usize = 1000;
pub(crate) const DEADLOCK_LINKS: usize = 16_384;
/// Patterns of --blocked-exempt, and prefixes of --metrics-prefix.
pub(crate) const WATCHLIST_ITEMS: usize = 64;
/// Rules of --max-hold.
pub(crate) const HOLD_RULES: usize = 64;
/// The names that one script or transaction may have above their caps until its end, counting
/// `REGISTRATION_OVERHEAD` for each.
pub(crate) const PROBATION_BYTES: usize = 4 * MIB;
/// Names in one LOCK command.
pub(crate) const LOCK_NAMES: usize = 64;
/// A name or an owner in a LOCK command, and the reason for a LOCK.BREAK.
pub(crate) const LOCK_TEXT_BYTES: usize = 4 * KIB;

/// The line and the headers of a request to --api-port. The longest name fits, percent-encoded.
pub(crate) const API_HEAD_BYTES: usize = 16 * KIB;
pub(crate) const API_BODY_BYTES: usize = 64 * KIB;
/// Names on one page of its listing.
pub(crate) const API_PAGE_NAMES: u32 = 1000;

/// A load balancer may add fields of its own to the addresses.
pub(crate) const PROXY_HEADER_BYTES: usize = 4 * KIB;

pub(crate) const USERS_FILE_BYTES: usize = MIB;
/// Not counting comments. It bounds the time to read the file, and the memory of its patterns.
pub(crate) const USERS_FILE_WORDS: usize = 20_000;
pub(crate) const USER_RULES: usize = 1000;
pub(crate) const USER_NAME_BYTES: usize = 128;
/// What matching the names of one request or transaction against its user's patterns may cost: one
/// for each name and pattern, and the name's length for a pattern that is more than a prefix.
pub(crate) const RIGHTS_WORK: usize = 16 * MIB;

/// Leases on one name that are tied to sessions. A report, or a first waiter, goes through them all.
pub(crate) const TIES_PER_NAME: usize = 10_000;
