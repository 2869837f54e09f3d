//! The members of a hash or a set: a plain list while they are few, then a tree.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ahash::RandomState;

/// Up to here a scan beats hashing, and members keep the order they came in, as on Redis.
const FEW: usize = 32;

/// A member, after its position in a scan.
type Positioned = (u64, Box<[u8]>);

pub(crate) enum Members<V> {
    Few(Vec<(Box<[u8]>, V)>),
    /// In the order of their positions. Unlike a hash table it grows a node at a time, and a cursor
    /// into it survives any change.
    #[allow(clippy::box_collection, reason = "it keeps every entry small")]
    Many(Box<BTreeMap<Positioned, V>>),
}

/// A hash of the member, which Lua and JavaScript hold exactly.
pub(super) fn position(member: &[u8]) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(member) >> 11
}

/// What comes before every member at this position. It needs no allocation.
fn start_of(position: u64) -> (u64, Box<[u8]>) {
    (position, Box::default())
}

impl<V> Default for Members<V> {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl<V> Members<V> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Few(list) => list.len(),
            Self::Many(map) => map.len(),
        }
    }

    pub(crate) fn get(&self, member: &[u8]) -> Option<&V> {
        match self {
            Self::Few(list) => list.iter().find(|m| *m.0 == *member).map(|m| &m.1),
            Self::Many(map) => {
                let wanted = position(member);
                let mut alike = map
                    .range(start_of(wanted)..)
                    .take_while(|((at, _), _)| *at == wanted);
                alike.find(|((_, name), _)| **name == *member).map(|m| m.1)
            }
        }
    }

    pub(crate) fn iter(&self) -> Box<dyn Iterator<Item = (&[u8], &V)> + '_> {
        match self {
            Self::Few(list) => Box::new(list.iter().map(|(name, value)| (&**name, value))),
            Self::Many(map) => Box::new(map.iter().map(|((_, name), value)| (&**name, value))),
        }
    }

    /// Visits members from a cursor on, until `visit` says that it has had enough. Returns the
    /// cursor to go on from, or 0 at the end. A few members are all visited at once.
    pub(crate) fn scan<'a>(
        &'a self,
        cursor: u64,
        mut visit: impl FnMut(&'a [u8], &'a V) -> bool,
    ) -> u64 {
        let Self::Many(map) = self else {
            for (name, value) in self.iter() {
                visit(name, value);
            }
            return 0;
        };
        let mut last = None;
        for ((position, name), value) in map.range(start_of(cursor)..) {
            if last.is_some_and(|last| last < position) {
                return *position;
            }
            if visit(name, value) {
                last = Some(position);
            }
        }
        0
    }

    /// Returns the value that was replaced.
    pub(super) fn insert(&mut self, member: &[u8], value: V) -> Option<V> {
        let list = match self {
            Self::Few(list) => list,
            Self::Many(map) => return map.insert((position(member), member.into()), value),
        };
        if let Some((_, old)) = list.iter_mut().find(|m| *m.0 == *member) {
            return Some(std::mem::replace(old, value));
        }
        list.reserve_exact(1);
        list.push((member.into(), value));
        if list.len() > FEW {
            let placed = list
                .drain(..)
                .map(|(name, value)| ((position(&name), name), value));
            *self = Self::Many(Box::new(placed.collect()));
        }
        None
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> Option<V> {
        match self {
            Self::Few(list) => {
                let position = list.iter().position(|m| *m.0 == *member)?;
                Some(list.remove(position).1)
            }
            Self::Many(map) => map.remove(&(position(member), member.into())),
        }
    }
}
