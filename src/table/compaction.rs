//! Rewrites a batch so that it names each key once, and lacks what later effects made moot.
//!
//! A batch is committed whole, so only the state that it leaves matters. Whether a key or a member
//! existed before the batch is not known here, so what first adds one stays, without its value.

use ahash::HashMap;

use super::effect::{Change, Effect, NamedKeys};
use super::{Db, Token};
use crate::version::Version;

enum Step<'a> {
    /// Of the key with this index.
    Change(usize, Change<'a>),
    Other(&'a [u8]),
    Moot,
}

struct Key<'a> {
    db: Db,
    name: &'a [u8],
    /// How many keys the output had named once it had named this one.
    named: Option<usize>,
    /// The rest is about what has followed this step, and is stale after a later flush.
    since: usize,
    /// It was absent at that step.
    was_absent: bool,
    /// The steps that have changed it.
    steps: Vec<usize>,
    deadline: Option<usize>,
}

#[derive(Default)]
struct Member {
    /// The step that set it, unless it has been removed since.
    set: Option<usize>,
    was_removed: bool,
    /// The same, for the step that gave a field its deadline.
    deadline: Option<usize>,
}

#[derive(Default)]
struct Compaction<'a> {
    steps: Vec<Step<'a>>,
    keys: Vec<Key<'a>>,
    indexes: HashMap<(Db, &'a [u8]), usize>,
    /// By the first of their key's `steps`, so that a new value starts with none.
    members: HashMap<(usize, &'a [u8]), Member>,
    last_flush: usize,
    last_token: Option<Token>,
}

pub(super) fn compact(mut effects: &[u8], version: Version) -> Vec<u8> {
    let (mut compaction, mut named) = (Compaction::default(), NamedKeys::new());
    while !effects.is_empty() {
        let (effect, rest) = postcard::take_from_bytes(effects).expect("this table wrote it");
        match effect {
            Effect::Key { db, key, change } => {
                let index = compaction.index(db, key);
                named.push(index);
                compaction.add(index, change);
            }
            Effect::SameKey(distance, change) => {
                compaction.add(named.back(distance).expect("it was named"), change);
            }
            Effect::LastToken(token) => compaction.last_token = Some(token),
            other => {
                let bytes = &effects[..effects.len() - rest.len()];
                compaction.steps.push(Step::Other(bytes));
                if let Effect::Flush(_) = other {
                    compaction.last_flush = compaction.steps.len();
                }
            }
        }
        effects = rest;
    }
    compaction.encode(version)
}

impl<'a> Compaction<'a> {
    fn index(&mut self, db: Db, name: &'a [u8]) -> usize {
        *self.indexes.entry((db, name)).or_insert_with(|| {
            self.keys.push(Key {
                db,
                name,
                named: None,
                since: 0,
                was_absent: false,
                steps: Vec::new(),
                deadline: None,
            });
            self.keys.len() - 1
        })
    }

    /// Keeps all that has been done to the key so far.
    fn restart(&mut self, index: usize, was_absent: bool) {
        let key = &mut self.keys[index];
        (key.since, key.was_absent, key.deadline) = (self.steps.len(), was_absent, None);
        key.steps.clear();
    }

    fn add(&mut self, index: usize, change: Change<'a>) {
        if self.keys[index].since < self.last_flush {
            self.restart(index, false);
        }
        self.last_token = self.last_token.max(change.token());
        let step = self.steps.len();
        self.steps.push(Step::Change(index, change));
        let key = &mut self.keys[index];
        let (first, previous) = (key.steps.first().copied(), key.steps.last().copied());
        match change {
            Change::Put(..) => {
                key.steps.drain(..).for_each(|i| self.steps[i] = Step::Moot);
            }
            Change::Delete => return self.delete(index, step),
            Change::Rename(to, _) => {
                let db = key.db;
                let target = self.index(db, to);
                self.restart(target, false);
                return self.restart(index, true);
            }
            Change::Deadline { .. } => {
                if let Some(earlier) = key.deadline.replace(step) {
                    self.steps[earlier] = Step::Moot;
                }
            }
            Change::SetField { field: name, .. }
            | Change::AddMember(name)
            | Change::SetScore(name, _) => {
                let member = self.members.entry((first.unwrap_or(step), name));
                // The earlier step takes the new value, so that members keep their order.
                let earlier = *member.or_default().set.get_or_insert(step);
                if earlier != step {
                    self.steps.swap_remove(earlier);
                    return;
                }
            }
            Change::FieldDeadline(name, _) => {
                let member = self.members.entry((first.unwrap_or(step), name));
                if let Some(earlier) = member.or_default().deadline.replace(step) {
                    self.steps[earlier] = Step::Moot;
                }
            }
            Change::Remove(name) => {
                let member = self.members.entry((first.unwrap_or(step), name));
                let member = member.or_default();
                if let Some(deadline) = member.deadline.take() {
                    self.steps[deadline] = Step::Moot;
                }
                let was_removed = std::mem::replace(&mut member.was_removed, true);
                match member.set.take() {
                    Some(set) if was_removed => {
                        self.steps[set] = Step::Moot;
                        return self.steps.truncate(step);
                    }
                    Some(set) => self.steps[set].drop_value(),
                    None => {}
                }
            }
            _ => {
                if let Some(previous) = previous.filter(|i| self.steps[*i].is_renewed_by(change)) {
                    self.steps[previous] = Step::Moot;
                }
            }
        }
        key.steps.push(step);
    }

    fn delete(&mut self, index: usize, step: usize) {
        let key = &mut self.keys[index];
        let mut moot = &key.steps[..];
        if key.was_absent {
            self.steps[step] = Step::Moot;
        } else if let [first, rest @ ..] = moot
            && let Step::Change(_, Change::Put(..) | Change::Create(..)) = self.steps[*first]
        {
            self.steps[*first].drop_value();
            moot = rest;
        }
        moot.iter().for_each(|i| self.steps[*i] = Step::Moot);
        self.restart(index, true);
    }

    fn encode(mut self, version: Version) -> Vec<u8> {
        let (mut out, mut named) = (Vec::new(), 0);
        for step in self.steps {
            match step {
                Step::Change(index, change) => {
                    let entry = &mut self.keys[index];
                    if let Some(ordinal) = entry.named.filter(|_| version.names_keys_once()) {
                        Effect::SameKey(named - ordinal, change).encode(&mut out);
                    } else {
                        named += 1;
                        entry.named = Some(named);
                        let (db, key) = (entry.db, entry.name);
                        Effect::Key { db, key, change }.encode(&mut out);
                    }
                }
                Step::Other(bytes) => out.extend(bytes),
                Step::Moot => {}
            }
        }
        // A client may have been told a token that no remaining effect carries.
        if let Some(token) = self.last_token {
            Effect::LastToken(token).encode(&mut out);
        }
        out
    }
}

impl Step<'_> {
    fn drop_value(&mut self) {
        if let Self::Change(_, Change::Put(value, _) | Change::SetField { value, .. }) = self {
            *value = b"";
        }
    }

    /// Whether `next`, coming straight after this on its key, leaves nothing of it.
    fn is_renewed_by(&self, next: Change) -> bool {
        match (self, next) {
            (Self::Change(_, Change::Hold(_, _, old)), Change::Hold(_, _, new)) => {
                old.token == new.token
            }
            (Self::Change(_, Change::Stock(_)), Change::Stock(_)) => true,
            _ => false,
        }
    }
}
