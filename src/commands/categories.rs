//! The categories of each command, and what it does with its keys.
//!
//! Both follow from a command's row, and err on the strict side: a new command about the server is
//! dangerous, and a new write needs the right to read too. The lists hold the exceptions, which for
//! Redis's commands are Redis's own.

use super::list::{Command, Flags};
use crate::users::{Access, Categories};

const FAST: &str = "auth bzpopmax bzpopmin dbsize decr decrby delex delifeq discard echo exists \
    expire expireat expiretime get getdel getex getset hdel hello hexists hexpire hexpireat \
    hexpiretime hget hgetdel hgetex hincrby hincrbyfloat hlen hmget hmset hpersist hpexpire \
    hpexpireat hpexpiretime hpttl hset hsetex hsetnx hstrlen httl incr incrby incrbyfloat llen \
    lock.acquire lock.break lock.check lock.commit lock.release lock.renew lock.stock lpop lpush \
    lpushx mget multi persist pexpire pexpireat pexpiretime ping pttl publish quit reset role rpop \
    rpush rpushx sadd scard select setnx sismember smismember smove srem strlen time ttl type \
    unlink unwatch watch zadd zcard zcount zincrby zlexcount zmscore zpopmax zpopmin zrank zrem \
    zrevrank zscore";

const FAST_IN_A_CLUSTER: &str = "asking readonly readwrite spublish";

/// Writes that do not return what the key held.
const ONLY_WRITES: &str = "del delex delifeq expire expireat flushall flushdb hdel hexpire \
    hexpireat hmset hpersist hpexpire hpexpireat hset hsetex hsetnx lock.acquire lock.break \
    lock.commit lock.release lock.renew lpush lpushx lrem ltrim mset msetnx persist pexpire \
    pexpireat psetex rpush rpushx sadd set setex setnx srem unlink zadd zinterstore zrem \
    zremrangebylex zremrangebyrank zremrangebyscore";

/// They tell no more than a writer could find out.
const ONLY_MEASURES: &str =
    "exists hexists hlen hstrlen llen scard sismember strlen type watch zcard";

fn lists(names: &str, command: &Command) -> bool {
    names.split(' ').any(|name| name == command.name)
}

pub(super) fn of(command: &Command, group: &str) -> Categories {
    use Categories as Are;
    let admin = Are::ADMIN | Are::DANGEROUS;
    let mut categories = match (group, command.name) {
        // Whoever may connect must be able to find the leader.
        ("sentinel", _) => Are::CONNECTION,
        (_, "lock.break") => Are::LOCK | Are::DANGEROUS,
        (_, "lock.history" | "lock.blocked" | "lock.deadlocks") => Are::LOCK | Are::READ,
        (_, "delex" | "delifeq") => Are::STRING,
        (_, "keys" | "flushall" | "flushdb") => Are::KEYSPACE | Are::DANGEROUS,
        (_, "dbsize") => Are::KEYSPACE,
        (_, "info") => Are::DANGEROUS,
        (_, "wait") => Are::CONNECTION | Are::BLOCKING,
        (_, "client|kill" | "client|list") => Are::CONNECTION | admin,
        (_, "asking" | "command" | "readonly" | "readwrite") => Are::CONNECTION,
        _ if command.container() == Some("command") => Are::CONNECTION,
        (_, "cluster|replicas" | "cluster|slaves") => admin,
        _ if command.container() == Some("cluster") => Are::empty(),
        (_, "acl|cat" | "acl|genpass" | "acl|help" | "acl|whoami") => Are::empty(),
        (_, "cluster" | "config|help" | "group.status" | "pubsub|help" | "time") => Are::empty(),
        (_, "latency|help" | "slowlog|help") => Are::empty(),
        ("generic", _) => Are::KEYSPACE,
        ("sorted-set", _) => Are::SORTEDSET,
        ("transactions", _) => Are::TRANSACTION,
        _ => Are::named(group).unwrap_or(admin),
    };
    for (flag, category) in [
        (Flags::READONLY, Are::READ),
        (Flags::WRITE, Are::WRITE),
        (Flags::BLOCKING, Are::BLOCKING),
    ] {
        if command.flags.contains(flag) {
            categories |= category;
        }
    }
    categories
        | match lists(FAST, command) || lists(FAST_IN_A_CLUSTER, command) {
            true => Are::FAST,
            false => Are::SLOW,
        }
}

pub(super) fn access(command: &Command) -> Access {
    match command.name {
        "eval_ro" | "evalsha_ro" | "backup.begin" | "backup.read" => Access::READ,
        _ if lists(ONLY_MEASURES, command) => Access::empty(),
        _ if lists(ONLY_WRITES, command) => Access::WRITE,
        _ if command.flags.contains(Flags::READONLY) => Access::READ,
        _ => Access::all(),
    }
}
