//! Seeded histories in which the search for deadlocks must agree with brute force on the model.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rand::prelude::*;
use redis::{FromRedisValue, Value, from_redis_value, from_redis_value_ref};

use super::model::{Ask, Model, Word, conflict};
use crate::commands::ClientId;
use crate::table::Claim;
use crate::testing::rig::{Rig, settings};

const NAMES: [Word; 4] = ["w", "x", "y", "z"];
const OWNERS: [Word; 5] = ["a", "b", "c", "d", "e"];
const STOCK: u64 = 4;
/// Nothing expires, and no wait runs out.
const LONG: u64 = 1_000_000;

/// From the place of each wait to those of the waits that it depends on.
type Edges = BTreeMap<usize, BTreeSet<usize>>;

/// Every state in which things can come to rest if the owners that do not wait end their leases.
/// In the first, nothing was sold.
fn endings(model: &Model) -> Vec<Model> {
    let is_waiting = |owner| model.queue.values().any(|it| it.ask.owner == owner);
    let free = Vec::from_iter(model.leases.iter().filter(|it| !is_waiting(it.owner)));
    let mut found = Vec::new();
    // Only the order of sales and returns of stock makes a difference.
    let plain = free.iter().find(|it| it.claim.name() != "stock");
    for lease in plain.map_or(free.clone(), |it| vec![*it]) {
        let mut next = model.clone();
        next.end(|it| (it.name, it.owner) == (lease.name, lease.owner));
        next.settle();
        found.extend(endings(&next));
        if plain.is_none() {
            let mut next = model.clone();
            next.commit(lease.name, lease.owner);
            next.settle();
            found.extend(endings(&next));
        }
    }
    found.extend(free.is_empty().then(|| model.clone()));
    found
}

/// Among the waits that no ending answers.
fn stuck_edges(model: &Model) -> Edges {
    let endings = endings(model);
    let is_stuck = |place: &usize| endings.iter().all(|it| it.queue.contains_key(place));
    let end = &endings[0];
    let depends = |(place, ask): (usize, &Ask), (other_place, other): (usize, &Ask)| {
        let is_held = end.leases.iter().any(|it| {
            (it.owner == other.owner && ask.names.contains(&it.name))
                && (conflict(it.claim, ask.claim) && !end.fits(it.name, ask.claim))
        });
        let is_behind = end.queue.range(..place).any(|(at, it)| {
            let are_counted = it.ask.claim.units().and(ask.claim.units()).is_some();
            (it.ask.shares_a_name(ask) && conflict(it.ask.claim, ask.claim))
                && (*at == other_place || (!are_counted && it.ask.owner == other.owner))
        });
        is_held || is_behind
    };
    let stuck = end.queue.iter().filter(|(place, _)| is_stuck(place));
    let stuck = Vec::from_iter(stuck.map(|(place, it)| (*place, &it.ask)));
    let edges_of = |from: &(usize, &Ask)| {
        let targets = stuck.iter().filter(|to| depends(*from, **to));
        (from.0, targets.map(|to| to.0).collect())
    };
    stuck.iter().map(edges_of).collect()
}

fn is_on_a_cycle(edges: &Edges, place: usize) -> bool {
    let (mut reached, mut next) = (BTreeSet::new(), vec![place]);
    while let Some(from) = next.pop() {
        let targets = edges.get(&from).into_iter().flatten();
        next.extend(targets.filter(|to| reached.insert(**to)));
    }
    reached.contains(&place)
}

fn field<T: FromRedisValue>(map: &HashMap<String, Value>, name: &str) -> T {
    from_redis_value_ref(&map[name]).unwrap()
}

struct History {
    random: StdRng,
    rig: Rig,
    model: Model,
    /// The usual kind of request for each name.
    kinds: [u32; 4],
    /// With a stock, the search may miss a cycle that a sale could not in fact open.
    has_stock: bool,
    cycles: usize,
    refusals: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let (mut random, mut rig) = (StdRng::seed_from_u64(seed), Rig::in_memory(settings()));
        if seed % 2 == 1 {
            rig.table().limit_deadlock_steps(random.random_range(1..40));
        }
        let mut history = Self {
            kinds: [(); 4].map(|()| random.random_range(0..4)),
            has_stock: seed % 5 == 4,
            model: Model::default(),
            cycles: 0,
            refusals: 0,
            random,
            rig,
        };
        if history.has_stock {
            history.model.set_stock("z", STOCK);
            history.call(&format!("LOCK.STOCK z SET {STOCK}"));
        }
        history
    }

    /// On a new connection, which stays only if it waits.
    fn call(&mut self, line: &str) -> (ClientId, Option<Value>) {
        println!("{line}");
        let client = self.rig.connect();
        let mut reply = self.rig.call(client, line);
        while self.rig.table().is_seeking_deadlocks() {
            self.rig.turn().unwrap();
        }
        reply = reply.or_else(|| self.rig.reply(client));
        if reply.is_some() {
            self.rig.disconnect(client);
        }
        (client, reply)
    }

    fn any_ask(&mut self) -> (Ask, String) {
        let random = &mut self.random;
        let (index, owner) = (random.random_range(0..4), *OWNERS.choose(random).unwrap());
        let (mut names, units) = (vec![NAMES[index]], random.random_range(1..=3));
        let (shared, start) = (random.random(), random.random_range(0..4));
        let kind = match random.random_ratio(1, 5) {
            true => random.random_range(0..4),
            false => self.kinds[index],
        };
        let (range, limit) = (Some((start, start + units as i64)), Some(3));
        let (claim, mut options) = match kind {
            _ if self.has_stock && index == 3 => {
                (Claim::Counted { units, limit: None }, String::new())
            }
            0 => (Claim::EXCLUSIVE, String::new()),
            1 => (
                Claim::Span {
                    shared,
                    range: None,
                },
                String::new(),
            ),
            2 => (
                Claim::Span { shared, range },
                format!(" RANGE {start} {}", start + units as i64),
            ),
            _ => (Claim::Counted { units, limit }, " LIMIT 3".into()),
        };
        options.extend((claim.name() == "shared").then_some(" SHARED"));
        options.extend(claim.units().map(|units| format!(" UNITS {units}")));
        if kind < 2 && index < 2 && random.random_ratio(1, 3) {
            names.push(NAMES[index + 1]);
            options += &format!(" ALSO {}", names[1]);
        }
        let line = format!(
            "LOCK.ACQUIRE {} {owner} {LONG} WAIT {LONG}{options}",
            names[0]
        );
        let ask = Ask {
            names,
            owner,
            claim,
            ttl: LONG,
            session: None,
            max_hold: None,
        };
        (ask, line)
    }

    fn acquire(&mut self) {
        let ((ask, line), is_careful) = (self.any_ask(), self.random.random());
        let (client, reply) = self.call(&(line + if is_careful { " NODEADLOCK" } else { "" }));
        let answer = self.model.acquire(ask, client, LONG);
        let mut queue = self.model.queue.iter();
        let place = queue.find(|(_, it)| it.clients == [(LONG, client)]);
        let closes = place.is_some_and(|(it, _)| is_on_a_cycle(&stuck_edges(&self.model), *it));
        if matches!(&reply, Some(Value::ServerError(error)) if error.code() == "DEADLOCK") {
            assert!(is_careful && closes, "it closed no cycle");
            self.model.leave(client, false);
            self.refusals += 1;
        } else {
            assert!(
                !(is_careful && closes) || self.has_stock,
                "it closed a cycle"
            );
            assert_eq!(reply.is_some(), answer.is_some());
        }
    }

    fn step(&mut self) {
        let lease = self.model.leases.choose(&mut self.random).cloned();
        let clients = self.model.queue.values().flat_map(|it| &it.clients);
        let waiting = clients.choose(&mut self.random).copied();
        match (self.random.random_range(0..10), lease, waiting) {
            (0, Some(lease), _) => {
                self.call(&format!("LOCK.RELEASE {} {}", lease.name, lease.owner));
                (self.model).end(|it| (it.name, it.owner) == (lease.name, lease.owner));
            }
            (1..4, _, Some((_, client))) => {
                println!("client {client} drops");
                self.rig.disconnect(client);
                self.model.leave(client, true);
            }
            _ => self.acquire(),
        }
        self.model.settle();
        self.compare_cycles();
    }

    fn compare_cycles(&mut self) {
        let cycles: Vec<HashMap<String, Value>> =
            from_redis_value(self.call("LOCK.DEADLOCKS").1.unwrap()).unwrap();
        let (model, edges) = (&self.model, stuck_edges(&self.model));
        let place_of = |owner: &str, name: &str| {
            let is_its = |ask: &Ask| ask.owner == owner && ask.names.contains(&name);
            let found = model.queue.iter().find(|(_, it)| is_its(&it.ask));
            found.map(|(place, _)| *place)
        };
        let mut unlisted = edges.clone();
        for cycle in &cycles {
            let waits: Vec<HashMap<String, Value>> = field(cycle, "waits");
            assert_eq!(field::<usize>(cycle, "length"), waits.len());
            for (wait, next) in waits.iter().zip(waits.iter().cycle().skip(1)) {
                let [owner, name, other] =
                    ["owner", "name", "waits_for"].map(|it| field::<String>(wait, it));
                assert_eq!(other, field::<String>(next, "owner"));
                let from = place_of(&owner, &name).unwrap();
                let to = place_of(&other, &field::<String>(next, "name")).unwrap();
                assert!(
                    edges.get(&from).is_some_and(|it| it.contains(&to)),
                    "{cycle:?} could clear"
                );
                let holds = model
                    .leases
                    .iter()
                    .any(|it| it.name == name && it.owner == other);
                assert_eq!(wait["token"] != Value::Nil, holds);
                unlisted.retain(|place, _| model.queue[place].ask.owner != owner);
            }
        }
        let missed = unlisted.keys().find(|it| is_on_a_cycle(&unlisted, **it));
        assert!(missed.is_none() || self.has_stock, "a cycle is missing");
        assert!(self.has_stock || cycles.is_empty() == edges.is_empty());
        self.cycles += cycles.len();
    }
}

#[test]
fn the_search_agrees_with_brute_force() {
    let (mut cycles, mut refusals) = (0, 0);
    for seed in 0..150 {
        println!("seed {seed}");
        let mut history = History::new(seed);
        (0..50).for_each(|_| history.step());
        (cycles, refusals) = (cycles + history.cycles, refusals + history.refusals);
    }
    println!("{cycles} cycles and {refusals} refusals");
    assert!(cycles > 500 && refusals > 100);
}
