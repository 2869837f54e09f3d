//! Checks that no acknowledged state is observably lost.
//!
//! It notes what the table holds after each turn. When a restarted server begins to serve, the keys
//! that are still live must be those of the last acknowledged turn, or of a later one.

use std::collections::VecDeque;
use std::hash::Hash;
use std::rc::Rc;

use crate::clock::{Now, Time};
use crate::engine::Ticket;
use crate::table::{Entry, HolderReport, OriginId, Table, Token, Value};

/// The databases that the clients use.
const DATABASES: [u8; 2] = [0, 1];
/// Bodies for SCRIPT LOAD.
pub(super) const SCRIPTS: [&str; 2] = ["return(1)", "return(2)"];

/// Something that a client can observe until a deadline.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Fact {
    name: String,
    until: Time,
    digest: u64,
    bounds: Bounds,
}

/// What limits a lease besides its deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Bounds {
    session: Option<Token>,
    cap: Option<u64>,
    /// Its own cap counts from here, and so does any of `--max-hold`.
    granted: Time,
}

#[derive(Debug)]
struct Turn {
    /// `None` once its process has ended.
    ticket: Option<Ticket>,
    now: Time,
    last_token: Token,
    facts: Rc<[Fact]>,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The last acknowledged turn and all since.
    turns: VecDeque<Turn>,
    /// What the running process holds. `None` until it serves.
    current: Option<Rc<[Fact]>>,
    /// The last turn at which a deadline was pending, unless the disk may have lost writes since.
    counted_to: Time,
    /// How many live leases restarts have brought back with a tie, and with a cap.
    pub recovered_ties: usize,
    pub recovered_caps: usize,
}

impl Ledger {
    pub(super) fn process_ended(&mut self) {
        self.current = None;
        self.turns.iter_mut().for_each(|turn| turn.ticket = None);
    }

    /// For a loss that only real time hides, and the lease clock does not.
    pub(super) fn excuse(&mut self) {
        self.turns.clear();
        self.disk_lost_writes();
    }

    pub(super) fn disk_lost_writes(&mut self) {
        self.counted_to = Time(0);
    }

    /// The death of a process costs a lease no more than 100 ms besides the downtime.
    pub(super) fn clock_resumed(&self, at: Time) {
        let lost = self.counted_to.since(at);
        assert!(lost <= 100, "the lease clock fell back by {lost} ms");
    }

    pub(super) fn serving(&mut self, table: &mut Table, now: Time) {
        if self.current.is_some() {
            return;
        }
        let found = facts(table);
        let matches = |turn: &Turn| {
            live(&turn.facts, now.max(turn.now)).eq(live(&found, now))
                && table.last_token() >= turn.last_token
        };
        assert!(
            self.turns.is_empty() || self.turns.iter().any(matches),
            "at {now:?} and {:?} the server has {found:#?}\nbut it acknowledged {:#?}",
            table.last_token(),
            self.turns[0],
        );
        for fact in live(&found, now) {
            self.recovered_ties += usize::from(fact.bounds.session.is_some());
            self.recovered_caps += usize::from(fact.bounds.cap.is_some());
        }
        if self.turns.is_empty() {
            self.note(None, now, table.last_token(), found.clone());
        }
        self.current = Some(found);
    }

    /// Call it while the table still has the turn's batch.
    pub(super) fn turn_ran(&mut self, table: &mut Table, now: Time) {
        if table.next_deadline().is_some() {
            self.counted_to = now;
        }
        let Some(current) = &mut self.current else {
            return;
        };
        if !table.batch().is_empty() {
            *current = facts(table);
        }
        let facts = current.clone();
        self.note(None, now, table.last_token(), facts);
    }

    pub(super) fn turn_awaits(&mut self, ticket: Ticket) {
        if let Some(turn) = self.turns.back_mut().filter(|_| self.current.is_some()) {
            turn.ticket = Some(ticket);
        }
    }

    pub(super) fn acknowledged(&mut self, through: Ticket) {
        let is_acknowledged = |turn: &Turn| turn.ticket.is_some_and(|ticket| ticket <= through);
        let latest = self.turns.iter().rposition(is_acknowledged);
        self.turns.drain(..latest.unwrap_or(0));
    }

    fn note(&mut self, ticket: Option<Ticket>, now: Time, last_token: Token, facts: Rc<[Fact]>) {
        self.turns.push_back(Turn {
            ticket,
            now,
            last_token,
            facts,
        });
    }
}

fn live(facts: &[Fact], now: Time) -> impl Iterator<Item = &Fact> {
    facts.iter().filter(move |fact| fact.until > now)
}

fn digest(value: impl Hash) -> u64 {
    ahash::RandomState::with_seeds(1, 2, 3, 4).hash_one(value)
}

/// It looks from time zero, at which no deadline has come, and changes nothing.
fn facts(table: &mut Table) -> Rc<[Fact]> {
    let mut facts = Vec::new();
    let mut note = |name: &[u8], until, digest, bounds| {
        let name = String::from_utf8_lossy(name).into_owned();
        facts.push(Fact {
            name,
            until,
            digest,
            bounds,
        });
    };
    for db in DATABASES {
        let view = table.view(db, Now::default(), OriginId::UNKNOWN);
        let mut native = Vec::new();
        for entry in view.scan(0).filter_map(|(_, entry)| entry) {
            // Each field is a fact of its own, since it may end before its key.
            if let Some(hash) = entry.hash() {
                for (field, value) in hash.fields().iter() {
                    let until = hash.deadline(field).min(entry.deadline());
                    note(
                        entry.key(),
                        until,
                        digest((db, entry.token(), field, value)),
                        Bounds::default(),
                    );
                }
            }
            match contents(entry) {
                Some(value) => note(
                    entry.key(),
                    view.ends_of(entry),
                    digest((db, entry.token(), value)),
                    bounds(&view.report_on(entry.key(), Some(entry), 1).holders[0]),
                ),
                None => native.push(entry),
            }
        }
        for entry in native {
            let name = entry.key();
            let report = view.report_on(name, Some(entry), usize::MAX);
            if let Some(stock) = report.summary.stock {
                note(name, Time::NEVER, digest((db, stock)), Bounds::default());
            }
            for held in report.holders {
                let claim = (held.claim.name(), held.claim.range(), held.claim.units());
                let until = held.left.map_or(Time::NEVER, Time);
                let lease = (&held.owner, held.token, claim);
                note(name, until, digest((db, lease)), bounds(&held));
            }
        }
    }
    for body in SCRIPTS {
        let sha = sha1_smol::Sha1::from(body).digest().to_string();
        if let Some(body) = table.script(&sha) {
            note(sha.as_bytes(), Time::NEVER, digest(body), Bounds::default());
        }
    }
    facts.sort_unstable();
    facts.into()
}

fn bounds(held: &HolderReport) -> Bounds {
    Bounds {
        session: held.session.as_ref().map(|session| session.token),
        cap: held.max_hold,
        granted: held.granted,
    }
}

/// A digest of a value of a Redis type, without a hash's fields.
fn contents(entry: &Entry) -> Option<u64> {
    fn unordered(members: impl Iterator<Item = impl Hash>) -> u64 {
        members.map(digest).fold(0, u64::wrapping_add)
    }
    let value = match entry.value() {
        None | Some(Value::String(_)) => digest(entry.string()),
        Some(Value::Hash(_)) => 0,
        Some(Value::List(items)) => digest(items),
        Some(Value::Set(members)) => unordered(members.iter()),
        Some(Value::Sorted(members)) => {
            let members = members.iter_from(0);
            unordered(members.map(|(name, score)| (name, score.to_bits())))
        }
        Some(Value::Leases(_)) => return None,
    };
    Some(digest((entry.kind().name(), value)))
}
