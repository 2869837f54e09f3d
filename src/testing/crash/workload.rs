//! Random requests, in a mix that differs from seed to seed.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::beliefs::{Beliefs, Claim, LIMIT, Meaning, STOCKED};
use super::ledger::SCRIPTS;

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Words are separated by spaces, so these scripts have none.
const LOCK_SCRIPT: &str = "redis.call('set',KEYS[1],ARGV[1],'nx','px',ARGV[2])\
                           return(redis.call('lock.check',KEYS[1],ARGV[1]))";
const UNLOCK_SCRIPT: &str = "if(redis.call('get',KEYS[1])==ARGV[1])then\
                             \treturn(redis.call('del',KEYS[1]))end";

/// `#` stands for a small number.
const WRITES: [&str; 23] = [
    "SET string #",
    "SET string # KEEPTTL",
    "INCR string",
    "HSET hash f# #",
    "HINCRBY hash f# 1",
    "HDEL hash f#",
    "HSETEX hash PX 1#00 FIELDS 1 f# #",
    "HSETEX fields PX 2#00 FIELDS 1 f# #",
    "HPEXPIRE fields 3#00 FIELDS 1 f#",
    "RPUSH list #",
    "LPUSH list #",
    "LPOP list",
    "LREM list 1 #",
    "SADD set # x",
    "SREM set #",
    "ZADD sorted #.5 m#",
    "ZREM sorted m#",
    "DEL hash",
    "DEL string",
    "PERSIST list",
    "RENAME string renamed",
    "RENAME set renamed",
    "FLUSHDB",
];

pub(super) struct Request {
    pub commands: Vec<String>,
    pub meaning: Meaning,
}

type Maker = fn(&mut Workload, &mut Beliefs, Duration) -> Option<Request>;

pub(super) struct Workload {
    random: SmallRng,
    makers: Vec<(Maker, u32)>,
    ttls: Vec<u64>,
}

impl Workload {
    /// A write that lasts is synced, and protects all before it. So most seeds lack most of those.
    pub(super) fn new(mut random: SmallRng) -> Self {
        let mut rarely = |weight| weight * u32::from(random.random_ratio(1, 3));
        let makers: Vec<(Maker, u32)> = vec![
            (Self::acquire, 6),
            (Self::lock_as_redis, 3),
            (Self::follow_up, 8),
            (Self::write_with_ttl, 3),
            (Self::look, 1),
            (Self::shop, rarely(6)),
            (Self::write_lasting, rarely(3)),
        ];
        let ttls = [20, 300, 900, 2_500, 5_000, 30_000, 100_000];
        let ttls = ttls.sample(&mut random, 3).copied().collect();
        Self {
            random,
            makers,
            ttls,
        }
    }

    pub(super) fn next(&mut self, beliefs: &mut Beliefs, now: Duration) -> Option<Request> {
        let chosen = self
            .makers
            .choose_weighted(&mut self.random, |maker| maker.1);
        chosen.unwrap().0(self, beliefs, now)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn ttl(&mut self) -> u64 {
        self.ttls.choose(&mut self.random).unwrap() + self.random.random_range(0..3)
    }

    fn acquire(&mut self, beliefs: &mut Beliefs, now: Duration) -> Option<Request> {
        let (shared, start) = (self.random.random(), self.random.random_range(0..4));
        let end = start + 2;
        let (names, claim) = match self.random.random_range(0..5) {
            0 => (2, Claim::whole(shared)),
            1 => (1, Claim::Span { shared, start, end }),
            2 => (1, Claim::Limited(self.random.random_range(1..3))),
            _ => (1, Claim::whole(shared)),
        };
        let names = NAMES.sample(&mut self.random, names).copied().collect();
        let owner = beliefs.new_owner(names, claim);
        self.maybe_tie(beliefs, owner);
        let cap = Duration::from_millis(self.ttl() + 100);
        beliefs.leases[owner].cap = owner.is_multiple_of(2).then_some((cap, now));
        Some(self.ask_for(beliefs, owner))
    }

    /// Its session is the latest lease that could be one, which may have ended.
    fn maybe_tie(&mut self, beliefs: &mut Beliefs, owner: usize) {
        let recent = beliefs.leases.iter().enumerate().rev().take(8);
        let mut fit = recent.filter(|(_, lease)| {
            lease.claim == Claim::whole(false) && lease.session.is_none() && !lease.given_up
        });
        let session = fit.find_map(|(owner, lease)| Some((owner, lease.token?)));
        beliefs.leases[owner].session = session.filter(|_| self.random.random());
    }

    fn ask_for(&mut self, beliefs: &Beliefs, owner: usize) -> Request {
        let (lease, ttl) = (&beliefs.leases[owner], self.ttl());
        let mut options = match lease.claim {
            Claim::Span { shared, start, end } => {
                let range = (end < u8::MAX).then(|| format!(" RANGE {start} {end}"));
                range.unwrap_or_default() + if shared { " SHARED" } else { "" }
            }
            Claim::Limited(units) => format!(" LIMIT {LIMIT} UNITS {units}"),
            Claim::Stocked(units) => format!(" UNITS {units}"),
        };
        if let Some((session, token)) = lease.session {
            options += &format!(" SESSION {} {token}", beliefs.leases[session].names[0]);
        }
        options.extend(
            lease
                .cap
                .map(|(cap, _)| format!(" MAXHOLD {}", cap.as_millis())),
        );
        let (name, also, wait) = (
            lease.names[0],
            also(&lease.names),
            self.pick(&[0, 0, 400, 4000]),
        );
        let command = format!("LOCK.ACQUIRE {name} o{owner} {ttl} WAIT {wait}{options}{also}");
        request([command], held(owner, ttl))
    }

    fn lock_as_redis(&mut self, beliefs: &mut Beliefs, _: Duration) -> Option<Request> {
        let (name, ttl) = (self.pick(&NAMES), self.ttl());
        let owner = beliefs.new_owner(vec![name], Claim::whole(false));
        let set = format!("SET {name} o{owner} NX PX {ttl}");
        let commands = match self.random.random_range(0..3) {
            0 => vec![set],
            1 => transaction([set, format!("LOCK.CHECK {name} o{owner}")]),
            _ => vec![format!("EVAL {LOCK_SCRIPT} 1 {name} o{owner} {ttl}")],
        };
        Some(request(commands, held(owner, ttl)))
    }

    /// Goes on with a recent attempt, whatever came of it.
    fn follow_up(&mut self, beliefs: &mut Beliefs, _: Duration) -> Option<Request> {
        let owner = beliefs
            .leases
            .len()
            .checked_sub(self.random.random_range(1..8))?;
        let (lease, ttl) = (&mut beliefs.leases[owner], self.ttl());
        let (name, also) = (lease.names[0], also(&lease.names));
        if lease.given_up || beliefs.asking.contains(&owner) {
            return None;
        }
        let is_plain = lease.claim == Claim::whole(false) && also.is_empty();
        let ending = match self.random.random_range(0..9) {
            0 | 1 => return Some(self.ask_for(beliefs, owner)),
            2 | 3 => {
                let renew = format!("LOCK.RENEW {name} o{owner} {ttl}{also}");
                return Some(request([renew], held(owner, ttl)));
            }
            4 => {
                let check = format!("LOCK.CHECK {name} o{owner}");
                return Some(request([check], Meaning::Checked { owner }));
            }
            5 => format!("LOCK.BREAK {name} {}", lease.token?),
            6 if is_plain => format!("DEL {name} IFEQ o{owner}"),
            7 if is_plain => format!("EVAL {UNLOCK_SCRIPT} 1 {name} o{owner}"),
            _ => format!("LOCK.RELEASE {name} o{owner}{also}"),
        };
        lease.given_up = true;
        Some(request([ending], Meaning::Nothing))
    }

    fn shop(&mut self, beliefs: &mut Beliefs, now: Duration) -> Option<Request> {
        let units = self.random.random_range(1..3);
        match self.random.random_range(0..5) {
            0 => {
                let add = format!("LOCK.STOCK {STOCKED} ADD {units}");
                Some(request([add], beliefs.adding_stock(units)))
            }
            1 | 2 => {
                let owner = beliefs.new_owner(vec![STOCKED], Claim::Stocked(units));
                self.maybe_tie(beliefs, owner);
                Some(self.ask_for(beliefs, owner))
            }
            _ => {
                let carts = beliefs.leases.iter_mut().enumerate().rev();
                let mut carts = carts.filter(|(owner, cart)| {
                    let is_released = cart.given_up && cart.first_commit.is_none();
                    cart.names == [STOCKED]
                        && cart.token.is_some()
                        && !is_released
                        && !beliefs.asking.contains(owner)
                });
                let (owner, cart) = carts.nth(self.random.random_range(0..2))?;
                cart.given_up = true;
                cart.first_commit.get_or_insert(now);
                let commit = format!("LOCK.COMMIT {STOCKED} o{owner}");
                Some(request([commit], Meaning::Committed { owner }))
            }
        }
    }

    fn write(&mut self, choices: &[&str]) -> String {
        let number = self.random.random_range(0..3).to_string();
        self.pick(choices).replace('#', &number)
    }

    fn write_with_ttl(&mut self, _: &mut Beliefs, _: Duration) -> Option<Request> {
        let write = self.write(&WRITES[..WRITES.len() - 1]);
        let key = write.split(' ').nth(1)?;
        let expire = format!("PEXPIRE {key} {}", self.ttl());
        let commands = match key {
            // Only the TTLs of its fields bound this one.
            "fields" => vec![write],
            _ => transaction([write, expire]),
        };
        Some(request(commands, Meaning::Nothing))
    }

    /// In a database of its own, so that a flush ends no lease.
    fn write_lasting(&mut self, _: &mut Beliefs, _: Duration) -> Option<Request> {
        let write = match self.random.random_range(0..8) {
            0 => format!("SCRIPT LOAD {}", self.pick(&SCRIPTS)),
            1 => "SCRIPT FLUSH".into(),
            _ => self.write(&WRITES),
        };
        let commands = ["SELECT 1".into(), write, "SELECT 0".into()];
        Some(request(commands, Meaning::Nothing))
    }

    fn look(&mut self, _: &mut Beliefs, _: Duration) -> Option<Request> {
        let command = self.pick(&["SCAN 0", "DBSIZE", "LOCK.LIST 0", "BGSAVE"]);
        Some(request([command.into()], Meaning::Nothing))
    }
}

fn request(commands: impl Into<Vec<String>>, meaning: Meaning) -> Request {
    let commands = commands.into();
    Request { commands, meaning }
}

fn held(owner: usize, ttl: u64) -> Meaning {
    let ttl = Duration::from_millis(ttl);
    Meaning::Held { owner, ttl }
}

fn also(names: &[&str]) -> String {
    names[1..]
        .iter()
        .flat_map(|name| [" ALSO ", name])
        .collect()
}

fn transaction([first, second]: [String; 2]) -> Vec<String> {
    vec!["MULTI".into(), first, second, "EXEC".into()]
}
