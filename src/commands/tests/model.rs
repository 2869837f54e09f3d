//! The rules of leases, as plain lists that are searched from the start every time.

use std::collections::BTreeMap;

use crate::commands::ClientId;
use crate::table::Claim;

/// A name or an owner.
pub(super) type Word = &'static str;
/// A name and a grant.
pub(super) type Session = (Word, usize);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Answer {
    /// The nth grant. Tokens are matched to these as they appear.
    Grant(usize),
    Number(u64),
    Ok,
    Null,
    Error,
}

#[derive(Clone, Debug)]
pub(super) struct Ask {
    /// Sorted.
    pub names: Vec<Word>,
    pub owner: Word,
    pub claim: Claim,
    pub ttl: u64,
    pub session: Option<Session>,
    pub max_hold: Option<u64>,
}

#[derive(Clone, Debug)]
pub(super) struct Lease {
    pub name: Word,
    pub owner: Word,
    pub claim: Claim,
    pub grant: usize,
    pub deadline: u64,
    pub session: Option<Session>,
    pub granted: u64,
    pub max_hold: Option<u64>,
}

impl Lease {
    /// The latest deadline that it may have.
    pub(super) fn cap(&self) -> u64 {
        self.max_hold.map_or(u64::MAX, |cap| self.granted + cap)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Waiter {
    pub ask: Ask,
    /// Each with the time at which it gives up.
    pub clients: Vec<(u64, ClientId)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Model {
    pub now: u64,
    pub leases: Vec<Lease>,
    pub stocks: BTreeMap<Word, u64>,
    /// By name and owner: the grant that was committed, and when that is forgotten.
    pub receipts: BTreeMap<(Word, Word), (usize, u64)>,
    /// The same by grant, which no later reservation takes away.
    pub sales: BTreeMap<(Word, Word, usize), u64>,
    /// By order of arrival.
    pub queue: BTreeMap<usize, Waiter>,
    /// Places of waiters whose connection closed, and when each is forgotten.
    places: Vec<(usize, Ask, u64)>,
    counter: usize,
    /// Answers to waiting clients that are now due.
    pub late_answers: BTreeMap<ClientId, Answer>,
}

pub(super) fn conflict(a: Claim, b: Claim) -> bool {
    let both_shared = a.name() == "shared" && b.name() == "shared";
    let ranges = a.range().zip(b.range());
    !both_shared && ranges.is_none_or(|(a, b)| a.0 < b.1 && b.0 < a.1)
}

fn alike(a: Claim, b: Claim) -> bool {
    (a.name(), a.range(), a.units()) == (b.name(), b.range(), b.units())
}

impl Ask {
    pub(super) fn shares_a_name(&self, other: &Self) -> bool {
        self.names.iter().any(|name| other.names.contains(name))
    }

    fn repeats(&self, other: &Self) -> bool {
        (self.owner, &self.names) == (other.owner, &other.names)
            && alike(self.claim, other.claim)
            && self.session == other.session
            && self.max_hold == other.max_hold
    }
}

impl Model {
    pub(super) fn next(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }

    pub(super) fn on(&self, name: Word) -> impl Iterator<Item = &Lease> {
        self.leases.iter().filter(move |lease| lease.name == name)
    }

    pub(super) fn lease(&self, name: Word, owner: Word) -> Option<Lease> {
        self.on(name).find(|lease| lease.owner == owner).cloned()
    }

    pub(super) fn waiting_on(&self, name: Word) -> impl Iterator<Item = &Ask> {
        let asks = self.queue.values().map(|waiter| &waiter.ask);
        asks.filter(move |ask| ask.names.contains(&name))
    }

    pub(super) fn units(&self, name: Word) -> u64 {
        self.on(name).filter_map(|lease| lease.claim.units()).sum()
    }

    /// Returns how many it ended.
    pub(super) fn end(&mut self, which: impl Fn(&Lease) -> bool) -> u64 {
        self.leases.extract_if(.., |lease| which(lease)).count() as u64
    }

    pub(super) fn session(&self, (name, grant): Session) -> Option<&Lease> {
        self.on(name).find(|lease| lease.grant == grant)
    }

    pub(super) fn end_orphans(&mut self) {
        let live = Vec::from_iter(self.leases.iter().map(|lease| (lease.name, lease.grant)));
        self.end(|lease| lease.session.is_some_and(|it| !live.contains(&it)));
    }

    /// Whether the claim can stand beside the leases on the name.
    pub(super) fn fits(&self, name: Word, claim: Claim) -> bool {
        let Claim::Counted { units, limit } = claim else {
            return !self.on(name).any(|lease| conflict(lease.claim, claim));
        };
        self.on(name).all(|lease| lease.claim.units().is_some())
            && self.units(name) + units <= limit.unwrap_or_else(|| self.stocks[name])
    }

    pub(super) fn renew(&mut self, names: &[Word], owner: Word, ttl: u64) -> Answer {
        let held: Option<Vec<Lease>> = names.iter().map(|name| self.lease(name, owner)).collect();
        let Some(held) = held else {
            return Answer::Null;
        };
        if held.iter().any(|lease| self.now + ttl > lease.cap()) {
            return Answer::Error;
        }
        self.extend(names, owner, ttl);
        Answer::Grant(held[0].grant)
    }

    fn extend(&mut self, names: &[Word], owner: Word, ttl: u64) {
        for lease in &mut self.leases {
            if lease.owner == owner && names.contains(&lease.name) {
                lease.deadline = lease.deadline.max(self.now + ttl).min(lease.cap());
            }
        }
    }

    /// The answer to an owner that holds any of the names already, or names an unfit session.
    fn retry(&mut self, ask: &Ask) -> Option<Answer> {
        let is_fit = |it: &Lease| it.claim == Claim::EXCLUSIVE && it.session.is_none();
        if (ask.session).is_some_and(|it| !self.session(it).is_some_and(is_fit)) {
            return Some(Answer::Error);
        }
        let held = Vec::from_iter(ask.names.iter().filter_map(|n| self.lease(n, ask.owner)));
        let grant = held.first()?.grant;
        let same = |lease: &Lease| {
            lease.grant == grant
                && alike(lease.claim, ask.claim)
                && lease.session == ask.session
                && lease.max_hold == ask.max_hold
        };
        Some(
            match held.len() == ask.names.len() && held.iter().all(same) {
                true => {
                    self.extend(&ask.names, ask.owner, ask.ttl);
                    Answer::Grant(grant)
                }
                false => Answer::Error,
            },
        )
    }

    /// The answer to a request at a place in the queue, or `None` if it must wait.
    fn judge(&mut self, ask: &Ask, place: usize) -> Option<Answer> {
        let wants_stock = ask.claim.name() == "stock";
        for name in &ask.names {
            match self.stocks.get(name) {
                None if wants_stock && self.queue.contains_key(&place) => {
                    return Some(Answer::Null);
                }
                stock if stock.is_some() != wants_stock => return Some(Answer::Error),
                Some(stock) if ask.claim.units() > Some(*stock) => return Some(Answer::Null),
                _ => {}
            }
        }
        let mut earlier = self.queue.range(..place).map(|(_, waiter)| &waiter.ask);
        if earlier.any(|other| other.shares_a_name(ask) && conflict(other.claim, ask.claim))
            || !ask.names.iter().all(|name| self.fits(name, ask.claim))
        {
            return None;
        }
        let (grant, deadline) = (self.next(), self.now + ask.ttl);
        let Ask { owner, claim, .. } = *ask;
        for name in ask.names.iter().copied() {
            self.receipts.remove(&(name, owner));
            self.leases.push(Lease {
                name,
                owner,
                claim,
                grant,
                deadline,
                session: ask.session,
                granted: self.now,
                max_hold: ask.max_hold,
            });
        }
        Some(Answer::Grant(grant))
    }

    /// `None` if the client now waits.
    pub(super) fn acquire(&mut self, ask: Ask, client: ClientId, wait: u64) -> Option<Answer> {
        if let Some(answer) = self.retry(&ask) {
            return Some(answer);
        }
        if ask.max_hold.is_some_and(|cap| ask.ttl > cap) {
            return Some(Answer::Error);
        }
        let (refusal, gives_up) = ((wait == 0).then_some(Answer::Null), self.now + wait);
        let mut own = self.queue.values_mut().filter(|w| w.ask.owner == ask.owner);
        if let Some(waiter) = own.find(|waiter| waiter.ask.shares_a_name(&ask)) {
            if !ask.repeats(&waiter.ask) {
                return Some(Answer::Error);
            }
            if wait > 0 {
                waiter.clients.push((gives_up, client));
                (waiter.ask.ttl, waiter.ask.claim) = (waiter.ask.ttl.max(ask.ttl), ask.claim);
            }
            return refusal;
        }
        let remembered = self.places.iter().find(|(_, old, _)| ask.repeats(old));
        let place = remembered.map(|old| old.0).unwrap_or_else(|| self.next());
        let answer = self.judge(&ask, place).or(refusal);
        if let None | Some(Answer::Grant(_)) = answer {
            self.places
                .retain(|(_, old, _)| (old.owner, old.names[0]) != (ask.owner, ask.names[0]));
        }
        if answer.is_none() {
            let clients = vec![(gives_up, client)];
            self.queue.insert(place, Waiter { ask, clients });
        }
        answer
    }

    /// Takes a client out of its wait, if it has one.
    pub(super) fn leave(&mut self, client: ClientId, disconnected: bool) {
        let left = self.queue.extract_if(.., |_, waiter| {
            waiter.clients.retain(|(_, other)| *other != client);
            waiter.clients.is_empty()
        });
        for (place, waiter) in left {
            if disconnected {
                self.places.push((place, waiter.ask, self.now + 2000));
            }
        }
    }

    /// What happens between commands: leases end, waiters are served, and waits run out.
    pub(super) fn settle(&mut self) {
        let now = self.now;
        self.end(|lease| lease.deadline <= now);
        self.end_orphans();
        self.places.retain(|(.., until)| *until > now);
        self.receipts.retain(|_, (_, until)| *until > now);
        self.sales.retain(|_, until| *until > now);
        for place in Vec::from_iter(self.queue.keys().copied()) {
            let ask = self.queue[&place].ask.clone();
            if let Some(answer) = self.retry(&ask).or_else(|| self.judge(&ask, place)) {
                for (_, client) in self.queue.remove(&place).unwrap().clients {
                    self.late_answers.insert(client, answer.clone());
                }
            }
        }
        let waits = self.queue.values().flat_map(|waiter| &waiter.clients);
        if let Some(&(_, client)) = waits.filter(|(gives_up, _)| *gives_up <= now).min() {
            self.leave(client, false);
            self.late_answers.insert(client, Answer::Null);
            self.settle();
        }
    }
}
