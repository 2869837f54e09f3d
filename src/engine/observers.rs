//! Clients that wait for a name's holder to change. They are in no queue, and hold nobody up.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use ahash::HashMap;

use crate::commands::{ClientId, observation};
use crate::resp::Reply;
use crate::table::{DATABASES, Db, Token, View};

/// Clients by their ranks.
type Audience = BTreeMap<u64, ClientId>;

/// The observers of one name. They all know the same holder, or they would have been answered.
struct Line {
    token: Token,
    audience: Audience,
    /// It is among the names that have changed.
    has_changed: bool,
}

#[derive(Default)]
pub(super) struct Observers {
    lines: [HashMap<Rc<[u8]>, Line>; DATABASES],
    names: usize,
    changed: VecDeque<(Db, Rc<[u8]>)>,
    /// A crowd is told over several turns, and all of it hears of the same change.
    owed: VecDeque<(Rc<Reply>, Audience)>,
}

impl Observers {
    pub(super) fn is_empty(&self) -> bool {
        self.names == 0
    }

    /// `token` is that of the name's holder now.
    pub(super) fn add(
        &mut self,
        keys: &mut View,
        name: &[u8],
        token: Token,
        rank: u64,
        id: ClientId,
    ) {
        self.review(keys, name);
        let line = self.lines[keys.db as usize].entry(name.into());
        let line = line.or_insert_with(|| Line {
            token,
            audience: Audience::new(),
            has_changed: false,
        });
        self.names += usize::from(line.audience.is_empty());
        line.audience.insert(rank, id);
    }

    pub(super) fn remove(&mut self, db: Db, name: &[u8], rank: u64) {
        let lines = &mut self.lines[db as usize];
        if let Some(line) = lines.get_mut(name)
            && line.audience.remove(&rank).is_some()
            && line.audience.is_empty()
        {
            lines.remove(name);
            self.names -= 1;
        }
    }

    pub(super) fn changed(&mut self, db: Db, name: &[u8]) {
        if let Some(line) = self.lines[db as usize].get_mut(name)
            && !std::mem::replace(&mut line.has_changed, true)
        {
            self.changed.push_back((db, name.into()));
        }
    }

    pub(super) fn flushing(&mut self, db: Db) {
        let lines = self.lines[db as usize].iter_mut();
        let mut held = Vec::from_iter(lines.filter(|(_, it)| it.token.0 > 0 && !it.has_changed));
        // In one order every time, so that a simulation replays.
        held.sort_unstable_by_key(|(_, line)| line.token);
        for (name, line) in held {
            line.has_changed = true;
            self.changed.push_back((db, name.clone()));
        }
    }

    pub(super) fn pop_changed(&mut self) -> Option<(Db, Rc<[u8]>)> {
        self.changed.pop_front()
    }

    /// If the name has another holder, its observers are owed that news.
    pub(super) fn review(&mut self, keys: &mut View, name: &[u8]) {
        let lines = &mut self.lines[keys.db as usize];
        let Some(line) = lines.get_mut(name) else {
            return;
        };
        line.has_changed = false;
        let (token, reply) = observation(keys, name);
        if token != line.token {
            let audience = std::mem::take(&mut line.audience);
            self.owed.push_back((Rc::new(reply), audience));
            lines.remove(name);
            self.names -= 1;
        }
    }

    /// A client, the rank of the wait that is owed this reply, and the reply. It may have left.
    pub(super) fn pop_owed(&mut self) -> Option<(ClientId, u64, Rc<Reply>)> {
        let (reply, audience) = self.owed.front_mut()?;
        let (rank, id) = audience.pop_first().expect("no audience is empty");
        let reply = reply.clone();
        self.owed.pop_front_if(|(_, audience)| audience.is_empty());
        Some((id, rank, reply))
    }
}
