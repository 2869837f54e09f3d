//! The members of a hash or a set: a plain list while they are few, then a hash table.

use ahash::HashMap;

/// Up to here a scan beats hashing, and members keep the order they came in, as on Redis.
const FEW: usize = 32;

pub(crate) enum Members<V> {
    Few(Vec<(Box<[u8]>, V)>),
    #[allow(clippy::box_collection, reason = "it keeps every entry small")]
    Many(Box<HashMap<Box<[u8]>, V>>),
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
            Self::Many(map) => map.get(member),
        }
    }

    pub(crate) fn iter(&self) -> Box<dyn Iterator<Item = (&[u8], &V)> + '_> {
        match self {
            Self::Few(list) => Box::new(list.iter().map(|(name, value)| (&**name, value))),
            Self::Many(map) => Box::new(map.iter().map(|(name, value)| (&**name, value))),
        }
    }

    /// Returns the value that was replaced.
    pub(super) fn insert(&mut self, member: &[u8], value: V) -> Option<V> {
        let list = match self {
            Self::Few(list) => list,
            Self::Many(map) => return map.insert(member.into(), value),
        };
        if let Some((_, old)) = list.iter_mut().find(|m| *m.0 == *member) {
            return Some(std::mem::replace(old, value));
        }
        list.reserve_exact(1);
        list.push((member.into(), value));
        if list.len() > FEW {
            *self = Self::Many(Box::new(list.drain(..).collect()));
        }
        None
    }

    pub(super) fn remove(&mut self, member: &[u8]) -> Option<V> {
        match self {
            Self::Few(list) => {
                let position = list.iter().position(|m| *m.0 == *member)?;
                Some(list.remove(position).1)
            }
            Self::Many(map) => {
                if map.len() < map.capacity() / 8 {
                    map.shrink_to_fit();
                }
                map.remove(member)
            }
        }
    }
}
