//! Clients that keep their connections, and what they may demand: that each request runs exactly
//! once, that waiters are served in the order in which they were seen to stand, and that a cycle
//! which was reported goes on being reported.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use redis::Value;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use super::world::{Outcome, World, millis};

const WAITERS: usize = 6;
/// Longer than any story.
const FOREVER: u64 = 999_000;

type Fields = HashMap<String, Value>;

#[derive(Default)]
pub(super) struct Ledger {
    /// Replies that are not what running each request once gives.
    miscounts: Vec<String>,
    /// Connections that ended, or got an error, without their clients' doing.
    pub breaks: Vec<Span>,
    /// By owner, each with its token.
    pub grants: HashMap<String, (Span, i64)>,
    /// When a queue had been seen, and its owners in order.
    sightings: Vec<(Instant, Vec<String>)>,
    /// A cycle's waiters since it was last seen, and the request that then missed it.
    missed_cycles: Vec<(Span, Span)>,
    /// How often a cycle was seen again under another leader.
    pub inherited_cycles: usize,
}

/// A stretch of one client's life.
#[derive(Debug)]
pub(super) struct Span {
    pub host: usize,
    pub time: RangeInclusive<Instant>,
}

type Shared = Rc<RefCell<Ledger>>;

impl Span {
    fn since(began: Instant, host: usize) -> Self {
        let time = began..=Instant::now();
        Self { host, time }
    }
}

pub(super) fn start(world: &Rc<World>) -> Shared {
    let (ledger, hosts) = (Shared::default(), world.hosts.len());
    for host in 0..hosts {
        spawn_local(count(world.clone(), host, ledger.clone()));
    }
    for waiter in 0..WAITERS {
        spawn_local(queue(world.clone(), waiter, waiter % hosts, ledger.clone()));
    }
    spawn_local(look(world.clone(), ledger.clone()));
    spawn_local(keep_deadlocked(world.clone(), ledger.clone()));
    ledger
}

/// Each connection counts on a key of its own, so it knows every reply beforehand.
async fn count(world: Rc<World>, host: usize, ledger: Shared) {
    for connection in 0.. {
        let (mut client, began) = (world.client(host).patient(), Instant::now());
        let (key, mut count) = (format!("count-{host}-{connection}"), 0);
        let mut step = ("SELECT 1".to_owned(), vec![Value::Okay]);
        'connected: while client.send(&step.0).await {
            for expected in &step.1 {
                match client.next().await {
                    Outcome::Reply(reply) if reply == *expected => {}
                    Outcome::Reply(reply) => {
                        let miscount = format!("`{}` got {reply:?}, not {expected:?}", step.0);
                        return ledger.borrow_mut().miscounts.push(miscount);
                    }
                    Outcome::Refused | Outcome::Lost => break 'connected,
                }
            }
            sleep(millis(world.pick(0..250))).await;
            let before = Value::Int(count);
            count += 1;
            let (after, queued) = (Value::Int(count), Value::SimpleString("QUEUED".into()));
            step = match world.pick(0..3) {
                0 => (format!("INCR {key}"), vec![after]),
                1 => (format!("INCRBY {key} 0; INCR {key}"), vec![before, after]),
                _ => (
                    format!("MULTI; INCR {key}; EXEC"),
                    vec![Value::Okay, queued, Value::Array(vec![after])],
                ),
            };
        }
        ledger.borrow_mut().breaks.push(Span::since(began, host));
        sleep(millis(100)).await;
    }
}

/// Its leases run out sooner than an election does, so a new leader finds the lock free.
async fn queue(world: Rc<World>, waiter: usize, host: usize, ledger: Shared) {
    let connect = || {
        let mut client = world.client(host).patient();
        client.speaks_http = waiter % 2 == 1;
        (client, Instant::now())
    };
    let (mut client, mut connected) = connect();
    for owner in (waiter..).step_by(WAITERS) {
        // Cycles are found by owner, so no other client may have this one.
        let owner = format!("waiter-{owner}");
        let asked = Instant::now();
        match client
            .call(&format!("LOCK.ACQUIRE line {owner} 250 WAIT 25000"))
            .await
        {
            Outcome::Reply(Value::Nil) => {}
            Outcome::Reply(reply) => {
                let token = reply.as_sequence().map_or(&reply, |lease| &lease[0]);
                let token = redis::from_redis_value_ref(token).unwrap();
                let grant = (Span::since(asked, host), token);
                ledger.borrow_mut().grants.insert(owner, grant);
            }
            Outcome::Refused | Outcome::Lost => {
                ledger
                    .borrow_mut()
                    .breaks
                    .push(Span::since(connected, host));
                sleep(millis(100)).await;
                (client, connected) = connect();
            }
        }
    }
}

async fn look(world: Rc<World>, ledger: Shared) {
    loop {
        sleep(millis(300)).await;
        if let Outcome::Reply(report) = world.client(world.any_host()).call("LOCK.INFO line").await
        {
            let report: Fields = redis::from_redis_value(report).unwrap();
            let waiters: Vec<Fields> = redis::from_redis_value_ref(&report["waiters"]).unwrap();
            let owner = |waiter: &Fields| redis::from_redis_value_ref(&waiter["owner"]).unwrap();
            let sighting = (Instant::now(), waiters.iter().map(owner).collect());
            ledger.borrow_mut().sightings.push(sighting);
        }
    }
}

/// The names in a reply to `LOCK.DEADLOCKS`.
pub(super) fn names_on_cycles(report: Value) -> Vec<String> {
    let cycles: Vec<Fields> = redis::from_redis_value(report).unwrap();
    let waits = cycles
        .iter()
        .flat_map(|cycle| redis::from_redis_value_ref::<Vec<Fields>>(&cycle["waits"]).unwrap());
    let name = |wait: Fields| redis::from_redis_value_ref(&wait["name"]).unwrap();
    waits.map(name).collect()
}

/// Keeps two owners waiting for one another, anew whenever a connection of theirs ends.
async fn keep_deadlocked(world: Rc<World>, ledger: Shared) {
    for round in 0.. {
        sleep(millis(100)).await;
        let host = world.any_host();
        let [mut ann, mut bob] = [(); 2].map(|()| world.client(host).patient());
        for held in [
            format!("x{round} ann"),
            format!("y{round} bob"),
            format!("z{round} bob"),
        ] {
            let line = format!("LOCK.ACQUIRE {held} {FOREVER}");
            world.insist(host, &line).await;
        }
        for (client, wanted, owner) in [(&mut ann, 'y', "ann"), (&mut bob, 'x', "bob")] {
            client.patience = millis(FOREVER);
            let line = format!("LOCK.ACQUIRE {wanted}{round} {owner} 1 WAIT {FOREVER}");
            client.send(&line).await;
        }
        let ended = futures_util::future::select(Box::pin(ann.next()), Box::pin(bob.next()));
        let mut ended = std::pin::pin!(ended);
        let missed = tokio::select! {
            biased;
            _ = &mut ended => continue,
            missed = follow_cycle(&world, host, round, &ledger) => missed,
        };
        // The end of a connection may still be on its way.
        if timeout(millis(500), ended).await.is_err() {
            ledger.borrow_mut().missed_cycles.push(missed);
        }
    }
}

/// Returns when the cycle has been listed, and then is not, or a second one is let in beside it.
async fn follow_cycle(world: &World, host: usize, round: u64, ledger: &Shared) -> (Span, Span) {
    let (mut last_seen, mut through, mut client) = (None, host, world.client(host));
    loop {
        sleep(millis(300)).await;
        let asked = Instant::now();
        let line = match last_seen.is_some() && world.pick(0..2) == 0 {
            true => format!("LOCK.ACQUIRE z{round} ann 1 WAIT 1 NODEADLOCK"),
            false => "LOCK.DEADLOCKS".into(),
        };
        let is_seen = match client.call(&line).await {
            Outcome::Reply(Value::ServerError(error)) => error.code() == "DEADLOCK",
            Outcome::Reply(Value::Nil) => false,
            Outcome::Reply(report) => names_on_cycles(report).contains(&format!("x{round}")),
            Outcome::Refused | Outcome::Lost => {
                through = world.any_host();
                client = world.client(through);
                continue;
            }
        };
        if let Some((seen, leader)) = last_seen {
            if !is_seen {
                return (Span::since(seen, host), Span::since(asked, through));
            }
            ledger.borrow_mut().inherited_cycles += usize::from(world.leader() != leader);
        }
        last_seen = is_seen.then(|| (asked, world.leader()));
    }
}

impl Ledger {
    /// `keeps_order` says whether the first of two waits was owed its place ahead of the second.
    /// If so, a report is owed it too.
    pub(super) fn check(&self, keeps_order: impl Fn(&Span, &Span) -> bool) -> Result<(), String> {
        if let Some(miscount) = self.miscounts.first() {
            return Err(miscount.clone());
        }
        let mut missed = self.missed_cycles.iter();
        if let Some(missed) = missed.find(|(waiters, report)| keeps_order(waiters, report)) {
            return Err(format!("a cycle was missed: {missed:?}"));
        }
        for (seen, owners) in &self.sightings {
            let newcomers = self
                .grants
                .iter()
                .filter(|(_, (wait, _))| wait.time.start() > seen);
            let line = Vec::from_iter(owners.iter().chain(newcomers.map(|(owner, _)| owner)));
            for (position, ahead) in owners.iter().enumerate() {
                for behind in &line[position + 1..] {
                    if let Some((first, second)) =
                        self.grants.get(ahead).zip(self.grants.get(*behind))
                        && second.1 < first.1
                        && keeps_order(&first.0, &second.0)
                    {
                        return Err(format!("the waiter {ahead} was overtaken"));
                    }
                }
            }
        }
        Ok(())
    }
}
