//! The clients whose calls the model judges. Each connection speaks Redis or HTTP.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use redis::Value;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::model::{Answer, Call, Terms, Verb};
use super::workloads::names_on_cycles;
use super::world::{Client, Outcome, World, millis};

const HOLDERS: usize = 4;
/// Those that the holders compete for.
const LOCKS: u64 = 4;
/// A lease this long can only end with its session, or by its release.
const LASTING: u64 = 100_000;
/// The caller that asks for `LOCK.DEADLOCKS`, which HTTP has no route for.
const REPORTER: usize = HOLDERS + 2;

#[derive(Debug, Default, PartialEq)]
pub(super) struct History {
    pub calls: Vec<Call>,
    /// How often each case came up.
    pub met: BTreeMap<&'static str, usize>,
}

struct Caller {
    world: Rc<World>,
    number: usize,
    connection: Option<Client>,
    history: Rc<RefCell<History>>,
}

pub(super) fn start(world: &Rc<World>) -> Rc<RefCell<History>> {
    let history = Rc::<RefCell<History>>::default();
    let caller = |number| Caller {
        world: world.clone(),
        number,
        connection: None,
        history: history.clone(),
    };
    for number in 0..HOLDERS {
        spawn_local(caller(number).hold());
    }
    spawn_local(caller(HOLDERS).observe());
    spawn_local(caller(HOLDERS + 1).hang());
    spawn_local(caller(REPORTER).list_cycles());
    history
}

fn line(lock: usize, owner: u64, verb: Verb) -> String {
    match verb {
        Verb::Acquire(terms) => {
            let Terms { ttl, wait, .. } = terms;
            let mut line = format!("LOCK.ACQUIRE {lock} {owner} {ttl} WAIT {wait}");
            line.extend(terms.max_hold.map(|cap| format!(" MAXHOLD {cap}")));
            line.extend((terms.session).map(|token| format!(" SESSION {} {token}", lock ^ 1)));
            line.extend(terms.no_deadlock.then_some(" NODEADLOCK"));
            line
        }
        Verb::Renew { ttl } => format!("LOCK.RENEW {lock} {owner} {ttl}"),
        Verb::Release => format!("LOCK.RELEASE {lock} {owner}"),
        Verb::Check => format!("LOCK.CHECK {lock} {owner}"),
        Verb::Observe { known, wait } => format!("LOCK.OBSERVE {lock} {known} WAIT {wait}"),
        Verb::Deadlocks => "LOCK.DEADLOCKS".into(),
    }
}

fn answer(lock: usize, verb: Verb, reply: Value) -> Answer {
    let yes = |token, left| Answer::Yes { token, left };
    match (verb, reply) {
        (_, Value::Nil) | (Verb::Release, Value::Int(0)) => Answer::No,
        (_, Value::ServerError(error)) => match error.code() {
            "MAXHOLD" => Answer::Capped,
            "NOSESSION" => Answer::NoSession,
            "DEADLOCK" => Answer::Deadlock,
            _ => panic!("{verb:?} got {error:?}"),
        },
        (Verb::Release, Value::Int(1)) => yes(None, None),
        (Verb::Acquire(_) | Verb::Renew { .. }, Value::Int(token)) => yes(Some(token as u64), None),
        (Verb::Deadlocks, reply) => match names_on_cycles(reply).contains(&lock.to_string()) {
            true => Answer::Deadlock,
            false => Answer::No,
        },
        (Verb::Observe { .. }, reply) => {
            let (token, owner) = redis::from_redis_value(reply).unwrap();
            Answer::Holder { token, owner }
        }
        (_, reply) => {
            let (token, left) = redis::from_redis_value(reply).unwrap();
            yes(Some(token), Some(left))
        }
    }
}

impl Caller {
    fn now(&self) -> u64 {
        self.world.began.elapsed().as_millis() as u64
    }

    fn one_in(&self, count: u64) -> bool {
        self.world.pick(0..count) == 0
    }

    fn meet(&self, case: &'static str) {
        *self.history.borrow_mut().met.entry(case).or_default() += 1;
    }

    fn connect(&self) -> Client {
        let mut client = self.world.client(self.world.any_host());
        client.speaks_http = self.number != REPORTER && self.one_in(2);
        // One gives up on slow requests, which may then run late. The others keep their connections.
        match self.number {
            0 => client,
            _ => client.patient(),
        }
    }

    /// Repeats the call while it is refused. `None` if its outcome is unknown.
    async fn call(&mut self, lock: usize, owner: u64, verb: Verb) -> Option<Answer> {
        let (sent, answer) = loop {
            sleep(millis(self.world.pick(1..80))).await;
            let mut connection = self.connection.take().unwrap_or_else(|| self.connect());
            let sent = self.now();
            let outcome = connection.call(&line(lock, owner, verb)).await;
            match connection.http_status.take() {
                Some(200) => self.meet("HTTP 200"),
                Some(503) => self.meet("HTTP 503"),
                Some(504) => self.meet("HTTP 504"),
                _ => {}
            }
            match outcome {
                Outcome::Reply(reply) => {
                    self.connection = Some(connection).filter(|_| !self.one_in(40));
                    break (sent, Some(answer(lock, verb, reply)));
                }
                Outcome::Lost => break (sent, None),
                // It is left out, so the history is impossible if it had any effect.
                Outcome::Refused => {}
            }
        };
        match (verb, answer) {
            (_, None) => self.meet("a lost reply"),
            (_, Some(Answer::Capped)) => self.meet("-MAXHOLD"),
            (_, Some(Answer::NoSession)) => self.meet("-NOSESSION"),
            (Verb::Deadlocks, Some(Answer::Deadlock)) => self.meet("a listed cycle"),
            (_, Some(Answer::Deadlock)) => self.meet("-DEADLOCK"),
            _ => {}
        }
        let note = |verb, answer: Option<Answer>| {
            self.history.borrow_mut().calls.push(Call {
                client: self.number,
                lock,
                owner,
                verb,
                sent,
                reply: answer.map(|answer| (self.now(), answer)),
            });
        };
        match (verb, answer) {
            // Over HTTP the time left is that of a later check, and 0 if the lease has ended.
            (Verb::Acquire(_) | Verb::Renew { .. }, Some(Answer::Yes { token, left })) => {
                note(verb, Some(Answer::Yes { token, left: None }));
                match left {
                    Some(0) => note(Verb::Check, Some(Answer::No)),
                    Some(_) => note(Verb::Check, answer),
                    None => {}
                }
            }
            _ => note(verb, answer),
        }
        answer
    }

    async fn hold(mut self) {
        for owner in (self.number as u64..).step_by(HOLDERS) {
            self.live_as(owner).await;
        }
    }

    /// Takes a lock and perhaps its twin, and then checks, renews, releases or abandons them.
    async fn live_as(&mut self, owner: u64) {
        let first = self.world.pick(0..LOCKS) as usize;
        let ttl = [60, 500, 1500][self.world.pick(0..3) as usize];
        let terms = Terms {
            ttl,
            wait: self.world.pick(0..2) * 200,
            max_hold: self.one_in(3).then_some(ttl + 150),
            ..Terms::default()
        };
        let (mut locks, mut wants_twin) = (vec![first], self.one_in(2));
        let (mut lock, mut verb, mut is_tied) = (first, Verb::Acquire(terms), false);
        loop {
            let Some(answer) = self.call(lock, owner, verb).await else {
                verb = Verb::Check;
                continue;
            };
            match (verb, answer) {
                (Verb::Acquire(terms), Answer::Yes { .. }) => is_tied = terms.session.is_some(),
                (Verb::Check, Answer::Yes { .. }) if is_tied && lock != first => {
                    self.meet("a tied lease that is held");
                }
                (Verb::Check, Answer::No) if is_tied && !locks.contains(&first) => {
                    self.meet("a tied lease that has ended with its session");
                }
                _ => {}
            }
            let token = match answer {
                Answer::Yes { token, .. } if verb != Verb::Release => token,
                Answer::Capped => None,
                _ => {
                    locks.retain(|other| *other != lock);
                    let Some(other) = locks.first() else { return };
                    (lock, verb) = (*other, Verb::Check);
                    continue;
                }
            };
            if token.is_some() && std::mem::take(&mut wants_twin) {
                let session = token.filter(|_| self.one_in(2));
                let terms = Terms {
                    ttl: session.map_or(ttl, |_| LASTING),
                    wait: 400,
                    max_hold: terms.max_hold.filter(|_| session.is_none()),
                    session,
                    no_deadlock: self.one_in(2),
                };
                (lock, verb) = (first ^ 1, Verb::Acquire(terms));
                locks.push(lock);
                continue;
            }
            lock = locks[self.world.pick(0..locks.len() as u64) as usize];
            verb = match self.world.pick(0..10) {
                0 => return,
                1..4 => Verb::Check,
                // No leader may grant this one, whichever made the lease.
                4 if terms.max_hold.is_some() => Verb::Renew { ttl: 2000 },
                4..7 => Verb::Renew { ttl },
                _ => Verb::Release,
            };
        }
    }

    /// A worker that has hung, on a lock of its own. Its timer renews until the cap stops it.
    async fn hang(mut self) {
        let (lock, ttl) = (LOCKS as usize, 1500);
        let acquire = Verb::Acquire(Terms {
            ttl,
            max_hold: Some(3000),
            ..Terms::default()
        });
        for owner in 0.. {
            let (mut answer, leader) = (self.call(lock, owner, acquire).await, self.world.leader());
            while let None | Some(Answer::Yes { .. }) = answer {
                sleep(millis(400)).await;
                self.call(lock, owner, Verb::Check).await;
                answer = self.call(lock, owner, Verb::Renew { ttl }).await;
                match answer {
                    Some(Answer::Yes { .. }) => self.meet("a renewal within a cap"),
                    Some(Answer::Capped) if self.world.leader() != leader => {
                        self.meet("a cap that outlasted a leader");
                    }
                    _ => {}
                }
            }
            self.call(lock, owner, Verb::Release).await;
        }
    }

    /// Follows one lock after another.
    async fn observe(mut self) {
        loop {
            let (lock, mut known) = (self.world.pick(0..LOCKS) as usize, 0);
            for _ in 0..3 {
                let (wait, leader) = (self.world.pick(0..1000), self.world.leader());
                let answer = self.call(lock, 0, Verb::Observe { known, wait }).await;
                if let Some(Answer::Holder { token, .. }) = answer {
                    self.meet(match token == known {
                        true => "an observer's wait that ran out",
                        false => "an observed change",
                    });
                    if leader.is_some() && self.world.leader() != leader {
                        self.meet("an observer that outlasted a leader");
                    }
                    known = token;
                }
            }
        }
    }

    async fn list_cycles(mut self) {
        for lock in (0..LOCKS as usize).step_by(2).cycle() {
            sleep(millis(200)).await;
            self.call(lock, 0, Verb::Deadlocks).await;
        }
    }
}
