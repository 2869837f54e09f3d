//! What one cycle sends. Only the spelling of compare-and-delete differs between servers.

use anyhow::Result;

use crate::request::{Expect, Request};
use crate::server::{Product, Server};

pub(crate) const NAME: &str = "lock:cycles:{--number--}";
pub(crate) const OWNER: &str = "5f3a9c1e7b2d48e6a0c7{--number--}";
const _: () = assert!(NAME.len() == 24 && OWNER.len() == 32);

/// A name with a few prefixes, and an owner as long as a UUID.
pub(crate) const LONG_NAME: &str = "lock:billing:production:invoice:run:{--number--}";
pub(crate) const LONG_OWNER: &str = "5f3a9c1e-7b2d-48e6-a0c7-{--number--}";
const _: () = assert!(LONG_NAME.len() == 48 && LONG_OWNER.len() == 36);

/// The one name that clients compete for.
pub(crate) const HOT_NAME: &str = "lock:everybody-wants-it";

/// Lease lengths in milliseconds.
pub(crate) const CYCLE_TTL: &str = "30000";
pub(crate) const MINUTE: &str = "60000";
pub(crate) const HOUR: &str = "3600000";

const ONE: Expect = Expect::Line(":1");

const UNLOCK: &str = "
if redis.call('GET', KEYS[1]) == ARGV[1] then
    return redis.call('DEL', KEYS[1])
else
    return 0
end";

/// The same work as `UNLOCK`, but it multiplies, which Leasehold's fast path does not.
const UNUSUAL_UNLOCK: &str = "
if redis.call('GET', KEYS[1]) == ARGV[1] then
    return redis.call('DEL', KEYS[1]) * 2
else
    return 0
end";

/// Answers how many times the owner now holds the lock, or 0 if another does.
const ENTER: &str = "
local lock, owner, ttl = KEYS[1], ARGV[1], ARGV[2]
if redis.call('EXISTS', lock) == 1 and redis.call('HEXISTS', lock, owner) == 0 then
    return 0
end
local depth = redis.call('HINCRBY', lock, owner, 1)
redis.call('PEXPIRE', lock, ttl)
return depth";

/// Answers how many holds the owner has left, or -1 if it had none.
const LEAVE: &str = "
local lock, owner = KEYS[1], ARGV[1]
if redis.call('HEXISTS', lock, owner) == 0 then
    return -1
end
local depth = redis.call('HINCRBY', lock, owner, -1)
if depth == 0 then
    redis.call('DEL', lock)
end
return depth";

#[derive(Clone)]
pub(crate) struct Cycle {
    pub(crate) lock: Request,
    pub(crate) unlock: Request,
}

impl Cycle {
    /// `SET NX PX`, then the server's own compare-and-delete.
    pub(crate) fn plain(product: Product, name: &str) -> Self {
        let unlock: &[&str] = match product {
            Product::Leasehold | Product::Redis => &["DELEX", name, "IFEQ", OWNER],
            Product::Valkey => &["DELIFEQ", name, OWNER],
        };
        Self {
            lock: set_nx(name, "PX", CYCLE_TTL),
            unlock: Request::new(unlock, ONE),
        }
    }

    /// `LOCK.ACQUIRE` on the hot name with these options, then `LOCK.RELEASE`.
    pub(crate) fn native(ttl: &str, options: &[&str]) -> Self {
        let acquire = [&["LOCK.ACQUIRE", HOT_NAME, OWNER, ttl], options].concat();
        Self {
            lock: Request::new(&acquire, Expect::Token),
            unlock: Request::new(&["LOCK.RELEASE", HOT_NAME, OWNER], ONE),
        }
    }
}

pub(crate) fn set_nx(name: &str, expiry_option: &str, expiry: &str) -> Request {
    let arguments = ["SET", name, OWNER, "NX", expiry_option, expiry];
    Request::new(&arguments, Expect::Line("+OK"))
}

#[derive(Clone, Copy)]
pub(crate) enum Workload {
    CompareAndDelete,
    LuaUnlock,
    InterpretedUnlock,
    ReentrantHash,
}

impl Workload {
    /// Loads the scripts that the cycle needs.
    pub(crate) async fn prepare(self, server: &Server) -> Result<Cycle> {
        let script = async |source, arguments: &[&str], expect| -> Result<Request> {
            let sha = server.call(&["SCRIPT", "LOAD", source]).await?;
            let call = [&["EVALSHA", &sha, "1", NAME, OWNER], arguments].concat();
            Ok(Request::new(&call, expect))
        };
        let mut cycle = Cycle::plain(server.contender.product, NAME);
        match self {
            Self::CompareAndDelete => {}
            Self::LuaUnlock => cycle.unlock = script(UNLOCK, &[], ONE).await?,
            Self::InterpretedUnlock => {
                cycle.unlock = script(UNUSUAL_UNLOCK, &[], Expect::Line(":2")).await?;
            }
            Self::ReentrantHash => {
                cycle.lock = script(ENTER, &[CYCLE_TTL], ONE).await?;
                cycle.unlock = script(LEAVE, &[], Expect::Line(":0")).await?;
            }
        }
        Ok(cycle)
    }
}
