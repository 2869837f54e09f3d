//! Seeded histories in which the real engine must do exactly as the model does.
//!
//! The model grants only what fits, only in order, and all that can be granted. So agreeing with it
//! rules out conflicting holders, overtaking, a waiter behind a free name and stock sold twice.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::prelude::*;
use redis::Value;

use super::model::{Answer, Ask, Lease, Model, Word};
use crate::clock::Now;
use crate::commands::ClientId;
use crate::table::{Claim, OriginId};
use crate::testing::rig::{Rig, settings};

/// Every time is a multiple of this, so that deadlines often fall together.
const TICK: u64 = 250;
const NAMES: [Word; 3] = ["x", "y", "z"];
const OWNERS: [Word; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
/// The last of the five kinds of request.
const STOCK: u32 = 4;
const SEEDS: u64 = 25;

struct History {
    random: StdRng,
    rig: Rig,
    model: Model,
    clients: Vec<ClientId>,
    /// The token of each of the model's grants.
    tokens: BTreeMap<usize, u64>,
    /// The highest token of any earlier step.
    token_floor: u64,
    /// Requests to make again.
    asked: Vec<Ask>,
    /// Every lease that was seen, by its token and name, for requests that arrive late.
    seen: BTreeMap<(u64, Word), Lease>,
    /// Each history leans towards one kind, or its requests would seldom meet their like.
    favourite_kind: u32,
}

/// A command, and the model's answer unless the client is to wait.
type Move = (String, Option<Answer>);

fn also(names: &[Word]) -> String {
    names[1..]
        .iter()
        .map(|name| format!(" ALSO {name}"))
        .collect()
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rig = Rig::in_memory(settings());
        Self {
            random: StdRng::seed_from_u64(seed),
            clients: (0..8).map(|_| rig.connect()).collect(),
            rig,
            model: Model::default(),
            tokens: BTreeMap::new(),
            token_floor: 0,
            asked: Vec::new(),
            seen: BTreeMap::new(),
            favourite_kind: (seed % 5) as u32,
        }
    }

    fn any_ask(&mut self) -> Ask {
        let random = &mut self.random;
        if random.random_ratio(1, 4)
            && let Some(earlier) = self.asked.iter().rev().take(6).choose(random)
        {
            return earlier.clone();
        }
        let (start, units) = (random.random_range(0..6), random.random_range(1..=3));
        let any_kind = random.random_range(0..5);
        let claim = match if random.random_ratio(2, 3) {
            self.favourite_kind
        } else {
            any_kind
        } {
            0 => Claim::EXCLUSIVE,
            1 => Claim::Span {
                shared: true,
                range: None,
            },
            2 => Claim::Span {
                shared: random.random(),
                range: Some((start, start + units as i64)),
            },
            3 => Claim::Counted {
                units,
                limit: Some(random.random_range(3..6)),
            },
            _ => Claim::Counted { units, limit: None },
        };
        let whole = claim.range().is_none() && claim.units().is_none();
        let names = match random.random_range(0..12) {
            0..10 if claim.name() == "stock" => vec!["z"],
            0 | 1 if whole => vec!["x", "y"],
            2 if whole => vec!["y", "z"],
            3 if self.favourite_kind != STOCK => vec!["z"],
            4..7 => vec!["y"],
            _ => vec!["x"],
        };
        let (owner, ttl) = (
            *OWNERS.choose(random).unwrap(),
            TICK * random.random_range(1..12),
        );
        // Any lease whose token is known, though only some can be sessions.
        let known = self.model.leases.iter();
        let known = known.filter(|lease| self.tokens.contains_key(&lease.grant));
        let elsewhere = known.filter(|lease| lease.name != names[0]);
        let session = elsewhere.choose(random).filter(|lease| {
            random.random_ratio(
                if lease.claim == Claim::EXCLUSIVE {
                    10
                } else {
                    1
                },
                20,
            )
        });
        Ask {
            session: session.map(|lease| (lease.name, lease.grant)),
            names,
            owner,
            claim,
            ttl,
            // Now and then these owners leave it out, which makes a repeat differ.
            max_hold: (owner >= "g" && ttl > TICK).then_some(8 * TICK),
        }
    }

    fn acquire(&mut self, client: ClientId, may_wait: bool) -> Move {
        let (ask, wait) = (self.any_ask(), TICK * self.random.random_range(0..10));
        let Ask {
            names,
            owner,
            claim,
            ttl,
            session,
            max_hold,
        } = &ask;
        let mut line = format!(
            "LOCK.ACQUIRE {} {owner} {ttl} WAIT {wait}{}",
            names[0],
            also(names)
        );
        line.extend((claim.name() == "shared").then_some(" SHARED"));
        line.extend(
            claim
                .range()
                .map(|(start, end)| format!(" RANGE {start} {end}")),
        );
        line.extend(claim.units().map(|units| format!(" UNITS {units}")));
        line.extend(max_hold.map(|cap| format!(" MAXHOLD {cap}")));
        if let Claim::Counted {
            limit: Some(limit), ..
        } = claim
        {
            line += &format!(" LIMIT {limit}");
        }
        if let Some((name, grant)) = session {
            line += &format!(" SESSION {name} {}", self.tokens[grant]);
        }
        self.asked.push(ask.clone());
        (
            line,
            self.model
                .acquire(ask, client, if may_wait { wait } else { 0 }),
        )
    }

    /// Any command that never waits. It mostly aims at a lease that is held.
    fn other_command(&mut self) -> (String, Answer) {
        let Ask {
            mut names,
            mut owner,
            ttl,
            ..
        } = self.any_ask();
        let (random, model) = (&mut self.random, &mut self.model);
        if let Some(held) = model
            .leases
            .choose(random)
            .filter(|_| random.random_ratio(2, 3))
        {
            (names, owner) = (vec![held.name], held.owner);
        }
        let (name, number) = (names[0], random.random_range(1..5));
        if self.favourite_kind == STOCK && random.random() {
            // Down to what is held when buyers wait, which leaves some of them with no hope.
            let is_awaited = model.waiting_on("z").count() > 1;
            let stock = if is_awaited { model.units("z") } else { 3 };
            return (
                format!("LOCK.STOCK z SET {stock}"),
                model.set_stock("z", stock),
            );
        }
        match random.random_range(0..20) {
            0..5 => {
                let ended = model.end(|lease| lease.owner == owner && names.contains(&lease.name));
                (
                    format!("LOCK.RELEASE {name} {owner}{}", also(&names)),
                    Answer::Number(ended),
                )
            }
            5 | 6 => (
                format!("LOCK.RENEW {name} {owner} {ttl}{}", also(&names)),
                model.renew(&names, owner, ttl),
            ),
            7 | 8 => (
                format!("LOCK.RENEW {name} {owner} {ttl} UNITS {number}"),
                model.resize(name, owner, ttl, number),
            ),
            choice @ 9..12 => {
                let buyer = model
                    .on("z")
                    .choose(random)
                    .map_or(owner, |held| held.owner);
                match choice {
                    9 => (
                        format!("LOCK.COMMIT z {buyer} UNITS {number}"),
                        model.commit_units("z", buyer, number),
                    ),
                    _ => (format!("LOCK.COMMIT z {buyer}"), model.commit("z", buyer)),
                }
            }
            12 | 13 => (
                format!("LOCK.STOCK z SET {number}"),
                model.set_stock("z", number),
            ),
            14 => {
                let grant = model.leases.choose(random).map(|lease| lease.grant);
                let token = grant.and_then(|grant| self.tokens.get(&grant));
                let ended =
                    model.end(|l| token.is_some() && (l.name, Some(l.grant)) == (name, grant));
                (
                    format!("LOCK.BREAK {name} {}", token.unwrap_or(&0)),
                    Answer::Number(ended),
                )
            }
            _ => model.plain_command(random.random_range(0..12), name, owner, ttl),
        }
    }

    fn any_command(&mut self, client: ClientId, may_wait: bool) -> Move {
        // An earlier command of this transaction may have ended a session.
        self.model.end_orphans();
        if self.random.random_ratio(1, 6)
            && let Some(late) = self.late_command()
        {
            return late;
        }
        if self.random.random_ratio(3, 5) {
            return self.acquire(client, may_wait);
        }
        let (line, answer) = self.other_command();
        (line, Some(answer))
    }

    /// A request with the token of a recent lease. It prefers one whose owner holds the name again.
    fn late_command(&mut self) -> Option<Move> {
        let (random, model) = (&mut self.random, &mut self.model);
        let recent = self.seen.iter().rev().take(12);
        let replaced = recent.clone().filter(|(_, past)| {
            let now = model.lease(past.name, past.owner);
            now.is_some_and(|now| now.grant != past.grant)
        });
        let ((token, _), past) = replaced.choose(random).or_else(|| recent.choose(random))?;
        let (line, answer) = model.late_command(random.random_range(0..7), past, TICK * 5);
        Some((format!("{line} TOKEN {token}"), Some(answer)))
    }

    fn call(&mut self, client: ClientId, line: &str) -> Option<Value> {
        println!("{} client {client}: {line}", self.model.now);
        self.rig.call(client, line)
    }

    fn step(&mut self) {
        let index = self.random.random_range(0..self.clients.len());
        let client = self.clients[index];
        let mut waits = self.model.queue.values().flat_map(|waiter| &waiter.clients);
        let is_waiting = waits.any(|(_, other)| *other == client);
        match self.random.random_range(0..20) {
            0..2 => {
                self.model.now += TICK;
                self.rig.advance(TICK);
            }
            2..7 if is_waiting => {
                println!("{} client {client} drops", self.model.now);
                self.model.leave(client, true);
                self.rig.disconnect(client);
                self.clients[index] = self.rig.connect();
                self.rig.turn().unwrap();
            }
            _ if is_waiting => return,
            2..5 => {
                let moves = [(); 3].map(|()| self.any_command(client, false));
                self.call(client, "MULTI");
                moves
                    .iter()
                    .for_each(|(line, _)| drop(self.call(client, line)));
                let replies = self.call(client, "EXEC").unwrap().into_sequence().unwrap();
                assert_eq!(replies.len(), moves.len());
                for (reply, (_, answer)) in replies.into_iter().zip(moves) {
                    self.compare(Some(reply), answer);
                }
            }
            choice => {
                if choice < 7 {
                    // The command arrives before the timer has had its turn.
                    self.rig.clock.advance(Duration::from_millis(TICK));
                    self.model.now += TICK;
                    self.model.settle();
                }
                let (line, answer) = self.any_command(client, true);
                let reply = self.call(client, &line);
                // Asking again with a higher LIMIT joins the wait, and may end it at once.
                self.model.settle();
                let answer = answer.or_else(|| self.model.late_answers.remove(&client));
                self.compare(reply, answer);
            }
        }
        self.model.settle();
        for client in self.clients.clone() {
            let (reply, answer) = (
                self.rig.reply(client),
                self.model.late_answers.remove(&client),
            );
            self.compare(reply, answer);
        }
        NAMES.into_iter().for_each(|name| self.compare_name(name));
        self.token_floor = self.tokens.values().copied().max().unwrap_or(0);
    }

    fn compare(&mut self, reply: Option<Value>, answer: Option<Answer>) {
        match (&reply, &answer) {
            (Some(Value::Int(token)), Some(Answer::Grant(grant))) => {
                self.pair(*grant, *token as u64)
            }
            (Some(Value::Int(got)), Some(Answer::Number(due))) if *got as u64 == *due => {}
            (Some(Value::Okay | Value::Array(_)), Some(Answer::Ok))
            | (Some(Value::Nil), Some(Answer::Null))
            | (Some(Value::ServerError(_)), Some(Answer::Error))
            | (None, None) => {}
            _ => panic!("got {reply:?}, but the model says {answer:?}"),
        }
    }

    fn pair(&mut self, grant: usize, token: u64) {
        if !self.tokens.contains_key(&grant) {
            assert!(token > self.token_floor, "a token did not rise");
            assert!(
                !self.tokens.values().any(|other| *other == token),
                "a token was given twice"
            );
        }
        assert_eq!(
            *self.tokens.entry(grant).or_insert(token),
            token,
            "a token changed"
        );
    }

    fn compare_name(&mut self, name: Word) {
        let now = Now {
            lease_micros: self.model.now * 1000,
            ..Now::default()
        };
        let mut keys = self.rig.table().view(0, now, OriginId::UNKNOWN);
        let report = keys.report(name.as_bytes(), usize::MAX);
        assert_eq!(report.summary.stock, self.model.stocks.get(name).copied());
        let waiters = report
            .waiters
            .iter()
            .map(|waiter| (&waiter.owner[..], waiter.claim));
        let queued = self
            .model
            .waiting_on(name)
            .map(|ask| (ask.owner.as_bytes(), ask.claim));
        assert_eq!(
            Vec::from_iter(waiters),
            Vec::from_iter(queued),
            "waiters on {name}"
        );
        let leases: Vec<Lease> = self.model.on(name).cloned().collect();
        assert_eq!(
            report.holders.len(),
            leases.len(),
            "{report:?} for {leases:?}"
        );
        for lease in leases {
            let mut holders = report.holders.iter();
            let holder = holders.find(|held| held.owner.as_deref() == Some(lease.owner.as_bytes()));
            let holder = holder.expect("the model's holder holds");
            let session = lease.session.and_then(|it| self.model.session(it));
            let ends = session.map_or(lease.deadline, |it| it.deadline.min(lease.deadline));
            let left = ends - self.model.now;
            assert_eq!((holder.claim, holder.left), (lease.claim, Some(left)));
            self.pair(lease.grant, holder.token.0);
            self.seen.insert((holder.token.0, name), lease);
        }
    }
}

/// Names the seed last, below the failed assertion and the commands that led to it.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("failed with seed {}", self.0);
        }
    }
}

#[test]
fn the_engine_does_as_the_model_does() {
    for seed in (0..SEEDS).map(Seed) {
        let mut history = History::new(seed.0);
        (0..360).for_each(|_| history.step());

        // With every client and key gone, nothing that waiting took may be left.
        let rig = &mut history.rig;
        history
            .clients
            .iter()
            .for_each(|client| rig.disconnect(*client));
        let last = rig.connect();
        rig.call(last, "FLUSHALL");
        rig.advance(2000);
        assert_eq!(
            (rig.table().used_memory(), rig.engine.next_wake()),
            (0, None)
        );
    }
}
