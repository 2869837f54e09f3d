//! The loads. Each multiplies two things that are each within the limits.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::{LocalBoxFuture, join_all};

use super::load::{Load, request};
use crate::request::encode;
use crate::scenarios::MILLION;

const KIB: usize = 1024;
const LONG: &str = "600000";
/// Keys or members in one request that fills the server.
const FILL: usize = 1000;

type Run = for<'a> fn(&'a Load<'_>, usize) -> LocalBoxFuture<'a, Result<()>>;

pub(super) struct Row {
    pub name: &'static str,
    pub size: usize,
    pub flags: &'static [&'static str],
    pub run: Run,
}

macro_rules! row {
    ($name:literal, $size:expr, $flags:expr, $run:ident $(, $argument:expr)?) => {
        Row {
            name: $name,
            size: $size,
            flags: $flags,
            run: |load, size| Box::pin($run(load, size $(, $argument)?)),
        }
    };
}

const AT_16_MB: &[&str] = &["--max-memory", "16mb"];
const AT_64_MB: &[&str] = &["--max-memory", "64mb"];

pub(super) const ALL: &[Row] = &[
    row!("sadd-4k-key", 100_000, AT_64_MB, one_sadd, 4 * KIB),
    row!("sadd-64k-key", 100_000, AT_64_MB, one_sadd, 64 * KIB),
    row!("holders-4k-name", 100_000, &[], holders_of_a_long_name),
    row!("script-sets", 80_000, &[], script_that_sets),
    row!("notices-del", 3000, &[], subscribed_holders, false),
    row!("notices-expiry", 3000, &[], subscribed_holders, true),
    row!("patterns", 1000, &[], idle_patterns),
    row!("range-waiters", 10_000, &[], readers_behind_writers, false),
    row!("also-waiters", 10_000, &[], readers_behind_writers, true),
    row!("64-name-waiters", 10_000, &[], waiters_with_many_names),
    row!("deaf-subscribers", 200, &[], deaf_subscribers),
    row!("watches", 100_000, &[], fifty_watchers),
    row!("watchers", 200, &[], watchers, 4096),
    row!("large-mset", 500_000, AT_16_MB, one_mset),
    row!("large-sadd", MILLION, AT_16_MB, one_sadd, 1),
    row!("holders-expire", MILLION, &[], holders_that_expire),
    row!("keys", 4 * MILLION, &[], all_keys, &["KEYS", "*"]),
    row!("script-keys", MILLION, &[], all_keys, KEYS_BY_SCRIPT),
    row!("large-set", 4 * MILLION, &[], large_set),
];

const KEYS_BY_SCRIPT: &[&str] = &["EVAL", "return #redis.call('KEYS', '*')", "0"];

fn numbers(range: std::ops::Range<usize>) -> impl Iterator<Item = String> {
    range.map(|number| number.to_string())
}

fn mset(keys: std::ops::Range<usize>) -> Vec<u8> {
    request(&["MSET"], numbers(keys).flat_map(|key| [key, "v".into()]))
}

fn fills(count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let starts = (0..count).step_by(FILL);
    starts.map(move |start| start..count.min(start + FILL))
}

fn acquire(name: &str, owner: usize, ttl: &str, options: &[&str]) -> Vec<u8> {
    encode(&[&["LOCK.ACQUIRE", name, &owner.to_string(), ttl], options].concat())
}

async fn one_sadd(load: &Load<'_>, members: usize, key_bytes: usize) -> Result<()> {
    let key = "k".repeat(key_bytes);
    load.send([request(&["SADD", &key], numbers(0..members))])
        .await
}

async fn one_mset(load: &Load<'_>, keys: usize) -> Result<()> {
    load.send([mset(0..keys)]).await
}

async fn holders_of_a_long_name(load: &Load<'_>, holders: usize) -> Result<()> {
    let (name, limit) = ("n".repeat(4 * KIB), holders.to_string());
    let requests = (0..holders).map(|owner| acquire(&name, owner, LONG, &["LIMIT", &limit]));
    load.fill(requests).await?;
    load.snapshot().await
}

async fn script_that_sets(load: &Load<'_>, times: usize) -> Result<()> {
    let script = format!("for i = 1, {times} do redis.call('SET', 'k', ARGV[1]) end");
    load.call(&["EVAL", &script, "0", &"v".repeat(10_000)])
        .await
}

/// Every holder reads the notice of every other.
async fn subscribed_holders(load: &Load<'_>, holders: usize, expire: bool) -> Result<()> {
    let subscribe = |_| encode(&["SUBSCRIBE", "__lease@0__:name"]);
    let mut crowd = load.crowd(holders, subscribe).await?;
    load.read_each(&mut crowd, 1).await?;
    // A transaction gives them all one deadline.
    let ttl = if expire { "200" } else { LONG };
    let grants = (0..holders).map(|owner| acquire("name", owner, ttl, &["SHARED"]));
    let (multi, exec) = ([encode(&["MULTI"])], [encode(&["EXEC"])]);
    load.send(multi.into_iter().chain(grants).chain(exec))
        .await?;
    if !expire {
        load.call(&["DEL", "name"]).await?;
    }
    load.read_each(&mut crowd, holders).await
}

/// Lock cycles and a flush, a hundred keys for each pattern.
async fn idle_patterns(load: &Load<'_>, patterns: usize) -> Result<()> {
    let shapes = ["nothing:N:*", "*:nothing:N", "__lease@*__:nothing:N"];
    let texts = (0..patterns).map(|n| shapes[n % shapes.len()].replace('N', &n.to_string()));
    let mut subscriber = load.connect().await?;
    subscriber.send(&request(&["PSUBSCRIBE"], texts)).await?;
    load.read(&mut subscriber, patterns).await?;
    let cycle = |key: String| {
        [
            encode(&["SET", &key, "me", "NX", "PX", "9000"]),
            encode(&["DEL", &key]),
        ]
    };
    load.send(numbers(0..100 * patterns).flat_map(cycle))
        .await?;
    load.fill(fills(100 * patterns).map(mset)).await?;
    load.call(&["FLUSHDB"]).await
}

/// The writers, a tenth as many, leave from the back of their queue.
async fn readers_behind_writers(load: &Load<'_>, readers: usize, also: bool) -> Result<()> {
    load.send([acquire("name", 0, LONG, &[])]).await?;
    let count = readers.div_ceil(10);
    let writer = |n| acquire("name", 1 + n, LONG, &["WAIT", LONG]);
    let writers = load.crowd(count, writer).await?;
    load.until("waiters", count).await?;
    let reader = |n: usize| {
        let (start, end) = (n.to_string(), (n + 1).to_string());
        let claim: &[&str] = if also {
            &["ALSO", &start]
        } else {
            &["RANGE", &start, &end]
        };
        acquire(
            "name",
            MILLION + n,
            LONG,
            &[&["WAIT", LONG, "SHARED"], claim].concat(),
        )
    };
    let mut crowd = load.crowd(readers, reader).await?;
    load.until("waiters", count + readers).await?;
    writers.into_iter().rev().for_each(drop);
    load.until("waiters", readers).await?;
    load.call(&["DEL", "name"]).await?;
    load.read_each(&mut crowd, 1).await
}

async fn waiters_with_many_names(load: &Load<'_>, waiters: usize) -> Result<()> {
    load.send([acquire("gate", MILLION, LONG, &[])]).await?;
    let waiter = |n: usize| {
        let names = (1..64).flat_map(|name| ["ALSO".into(), format!("{n}:{name}")]);
        request(
            &[
                "LOCK.ACQUIRE",
                "gate",
                &n.to_string(),
                LONG,
                "WAIT",
                LONG,
                "SHARED",
            ],
            names,
        )
    };
    let mut crowd = load.crowd(waiters, waiter).await?;
    load.until("waiters", waiters).await?;
    load.call(&["DEL", "gate"]).await?;
    load.read_each(&mut crowd, 1).await
}

/// They are sent 48 MiB each, which is past what one subscriber may leave unread.
async fn deaf_subscribers(load: &Load<'_>, subscribers: usize) -> Result<()> {
    let mut crowd = load
        .crowd(subscribers, |_| encode(&["SUBSCRIBE", "c"]))
        .await?;
    load.read_each(&mut crowd, 1).await?;
    let publish = encode(&["PUBLISH", "c", &"m".repeat(KIB * KIB)]);
    load.send(std::iter::repeat_n(publish, 48)).await
}

/// Fifty clients add watches of their own, all at once. Then some break, and all are dropped.
/// The keys are shared out among the clients, and some of them are then changed.
async fn watchers(load: &Load<'_>, clients: usize, each: usize) -> Result<()> {
    let watch = async |client: usize| {
        let mut connection = load.connect().await?;
        let keys = numbers(client * each..(client + 1) * each);
        connection.send(&request(&["WATCH"], keys)).await?;
        load.read(&mut connection, 1).await?;
        Ok(connection)
    };
    let watchers: Vec<Result<_>> = join_all((0..clients).map(watch)).await;
    load.fill(fills(each).map(mset)).await?;
    watchers
        .into_iter()
        .try_for_each(|watcher| watcher.map(drop))
}

async fn fifty_watchers(load: &Load<'_>, each: usize) -> Result<()> {
    watchers(load, 50, each).await
}

async fn holders_that_expire(load: &Load<'_>, holders: usize) -> Result<()> {
    /// Enough to grant one, in a group too.
    const ALLOWANCE: Duration = Duration::from_micros(8);
    let deadline = Instant::now() + Duration::from_millis(200) + ALLOWANCE * holders as u32;
    let requests = (0..holders).map(|owner| {
        let left = deadline.saturating_duration_since(Instant::now());
        acquire(
            "name",
            owner,
            &(left.as_millis() + 1).to_string(),
            &["SHARED"],
        )
    });
    load.fill(requests).await?;
    // Past the limit on one name's holders, some were refused.
    load.until("holders", 1).await
}

async fn all_keys(load: &Load<'_>, keys: usize, command: &[&str]) -> Result<()> {
    load.fill(fills(keys).map(mset)).await?;
    load.call(command).await
}

async fn large_set(load: &Load<'_>, members: usize) -> Result<()> {
    let sadd = |members| request(&["SADD", "set"], numbers(members));
    load.fill(fills(members).map(sadd)).await?;
    load.call(&["SMEMBERS", "set"]).await?;
    load.snapshot().await
}
