//! The model's side of the commands that keep stock, and of plain Redis commands.

use super::model::{Answer, Lease, Model, Word};
use crate::table::Claim;

impl Model {
    pub(super) fn resize(&mut self, name: Word, owner: Word, ttl: u64, units: u64) -> Answer {
        let Some(lease) = self.lease(name, owner) else {
            return Answer::Null;
        };
        let Claim::Counted { units: held, limit } = lease.claim else {
            return Answer::Error;
        };
        let more = Claim::Counted {
            units: units.saturating_sub(held),
            limit,
        };
        if self.now + ttl > lease.cap() {
            return Answer::Error;
        }
        if units > held && (self.waiting_on(name).next().is_some() || !self.fits(name, more)) {
            return Answer::Error;
        }
        self.end(|other| other.grant == lease.grant);
        let claim = Claim::Counted { units, limit };
        self.leases.push(Lease { claim, ..lease });
        self.renew(&[name], owner, ttl)
    }

    pub(super) fn set_stock(&mut self, name: Word, stock: u64) -> Answer {
        let held = self.on(name).map(|lease| lease.claim);
        let mut claims = held.chain(self.waiting_on(name).map(|ask| ask.claim));
        let in_other_use = claims.any(|claim| claim.name() != "stock");
        drop(claims);
        if in_other_use || stock < self.units(name) {
            return Answer::Error;
        }
        self.stocks.insert(name, stock);
        Answer::Ok
    }

    pub(super) fn commit(&mut self, name: Word, owner: Word) -> Answer {
        if let Some(lease) = self.lease(name, owner) {
            let Some(stock) = self.stocks.get_mut(name) else {
                return Answer::Error;
            };
            *stock = stock
                .checked_sub(lease.claim.units().unwrap())
                .expect("sold twice");
            self.end(|other| other.grant == lease.grant);
            self.receipts
                .insert((name, owner), (lease.grant, self.now + 60_000));
            self.sales
                .insert((name, owner, lease.grant), self.now + 60_000);
        }
        let receipt = self.receipts.get(&(name, owner));
        receipt.map_or(Answer::Null, |(grant, _)| Answer::Grant(*grant))
    }

    pub(super) fn commit_units(&mut self, name: Word, owner: Word, units: u64) -> Answer {
        let has_stock = self.stocks.contains_key(name);
        if has_stock && matches!(self.resize(name, owner, 0, units), Answer::Error) {
            return Answer::Error;
        }
        self.commit(name, owner)
    }

    /// Runs the command that `choice` picks for a lease that may have ended long ago. Returns it,
    /// without its `TOKEN`, and its answer.
    pub(super) fn late_command(&mut self, choice: u32, past: &Lease, ttl: u64) -> (String, Answer) {
        let Lease {
            name, owner, grant, ..
        } = *past;
        let is_held = self
            .lease(name, owner)
            .is_some_and(|now| now.grant == grant);
        let was_sold = self.sales.contains_key(&(name, owner, grant));
        match choice {
            0 => (
                format!("LOCK.RELEASE {name} {owner}"),
                Answer::Number(self.end(|lease| (lease.name, lease.grant) == (name, grant))),
            ),
            1 => (
                format!("LOCK.RENEW {name} {owner} {ttl}"),
                if is_held {
                    self.renew(&[name], owner, ttl)
                } else {
                    Answer::Null
                },
            ),
            2 => (
                format!("LOCK.RENEW {name} {owner} {ttl} UNITS 1"),
                if is_held {
                    self.resize(name, owner, ttl, 1)
                } else {
                    Answer::Null
                },
            ),
            3 => (
                format!("LOCK.CHECK {name} {owner}"),
                if is_held { Answer::Ok } else { Answer::Null },
            ),
            _ => (
                format!("LOCK.COMMIT {name} {owner}"),
                match (is_held, was_sold) {
                    (true, _) => self.commit(name, owner),
                    (false, true) => Answer::Grant(grant),
                    (false, false) => Answer::Null,
                },
            ),
        }
    }

    /// Returns whether the key existed.
    fn delete(&mut self, name: Word) -> bool {
        self.receipts.retain(|(other, _), _| *other != name);
        self.sales.retain(|(other, ..), _| *other != name);
        (self.end(|lease| lease.name == name) > 0) | self.stocks.remove(name).is_some()
    }

    /// The lock that a string key is, or an error for a key of type `lease`.
    fn string(&self, name: Word) -> Result<Option<Lease>, Answer> {
        let lease = self.on(name).next().cloned();
        let other_kind = lease
            .as_ref()
            .is_some_and(|lease| lease.claim != Claim::EXCLUSIVE);
        match other_kind || self.stocks.contains_key(name) {
            true => Err(Answer::Error),
            false => Ok(lease),
        }
    }

    fn put(&mut self, name: Word, owner: Word, deadline: u64) -> Result<Answer, Answer> {
        let same = self.string(name)?.filter(|old| old.owner == owner);
        let lease = same.unwrap_or_else(|| Lease {
            name,
            owner,
            claim: Claim::EXCLUSIVE,
            grant: self.next(),
            deadline,
            session: None,
            granted: self.now,
            max_hold: None,
        });
        if deadline > lease.cap() {
            return Err(Answer::Error);
        }
        self.delete(name);
        self.leases.push(Lease { deadline, ..lease });
        Ok(Answer::Ok)
    }

    fn rename(&mut self, from: Word, to: Word) -> Result<Answer, Answer> {
        let moved = self.string(from)?.ok_or(Answer::Error)?;
        self.string(to)?;
        self.delete(from);
        self.delete(to);
        let (name, grant) = (to, self.next());
        self.leases.push(Lease {
            name,
            grant,
            session: None,
            ..moved
        });
        Ok(Answer::Ok)
    }

    /// Runs the command that `choice` picks, and returns it with its answer.
    pub(super) fn plain_command(
        &mut self,
        choice: u32,
        name: Word,
        owner: Word,
        ttl: u64,
    ) -> (String, Answer) {
        let (string, deadline) = (self.string(name), self.now + ttl);
        let flag = |done: bool| Answer::Number(done.into());
        let (line, answer) = match choice {
            0..3 => (
                format!("SET {name} {owner} NX PX {ttl}"),
                match string {
                    Ok(None) => self.put(name, owner, deadline),
                    _ => Ok(Answer::Null),
                },
            ),
            3 => (
                format!("SET {name} {owner} PX {ttl}"),
                self.put(name, owner, deadline),
            ),
            4 | 5 => (
                format!("PEXPIRE {name} {ttl}"),
                string.and_then(|old| match old {
                    Some(old) => self.put(name, old.owner, deadline).map(|_| flag(true)),
                    None => Ok(flag(false)),
                }),
            ),
            6 | 7 => (
                format!("DELIFEQ {name} {owner}"),
                string.map(|old| {
                    flag(old.is_some_and(|old| old.owner == owner) && self.delete(name))
                }),
            ),
            8 => {
                let to = if name == "x" { "y" } else { "x" };
                (format!("RENAME {name} {to}"), self.rename(name, to))
            }
            9 => {
                (self.leases, self.stocks, self.receipts) = Default::default();
                self.sales.clear();
                ("FLUSHDB".into(), Ok(Answer::Ok))
            }
            _ => (format!("DEL {name}"), Ok(flag(self.delete(name)))),
        };
        (line, answer.unwrap_or_else(|error| error))
    }
}
