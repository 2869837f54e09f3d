//! Clients that keep their connections, and what they may demand: that each request runs exactly
//! once, and that waiters are served in the order in which they were seen to stand.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use redis::Value;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::world::{Outcome, World, millis};

const WAITERS: usize = 6;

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
    let mut client = world.client(host).patient();
    let mut connected = Instant::now();
    for owner in (waiter..).step_by(WAITERS) {
        let asked = Instant::now();
        match client
            .call(&format!("LOCK.ACQUIRE line {owner} 250 WAIT 25000"))
            .await
        {
            Outcome::Reply(Value::Int(token)) => {
                let grant = (Span::since(asked, host), token);
                ledger.borrow_mut().grants.insert(owner.to_string(), grant);
            }
            Outcome::Reply(reply) => assert_eq!(reply, Value::Nil),
            Outcome::Refused | Outcome::Lost => {
                ledger
                    .borrow_mut()
                    .breaks
                    .push(Span::since(connected, host));
                sleep(millis(100)).await;
                (client, connected) = (world.client(host).patient(), Instant::now());
            }
        }
    }
}

async fn look(world: Rc<World>, ledger: Shared) {
    type Fields = HashMap<String, Value>;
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

impl Ledger {
    /// `keeps_order` says whether the first of two waits was owed its place ahead of the second.
    pub(super) fn check(&self, keeps_order: impl Fn(&Span, &Span) -> bool) -> Result<(), String> {
        if let Some(miscount) = self.miscounts.first() {
            return Err(miscount.clone());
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
