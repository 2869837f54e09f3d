//! One key with its value, packed so that a usual lock needs no allocation of its own.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::effect::Grant;
use super::lease::Leases;
use super::{Members, OriginId, Sorted, Token};
use crate::clock::Time;

/// Room for a short key and its string value together.
const INLINE_BYTES: usize = 61;
/// What an entry takes in its slab and in the index.
const ENTRY_OVERHEAD: usize = size_of::<Entry>() + 10;
/// What a field, an item or a member takes besides its bytes.
pub(super) const MEMBER_OVERHEAD: usize = 64;

pub(crate) struct Entry {
    stored: Stored,
    token: Token,
    /// When the timer must next look at this key. Only its keyspace may change it.
    pub(super) due: Time,
    /// The neighbours that are due in the same millisecond.
    pub(super) links: [u32; 2],
    granted: PackedTime,
    renewed: PackedTime,
    pub(super) origin: OriginId,
}

enum Stored {
    Short {
        key_length: u8,
        length: u8,
        bytes: [u8; INLINE_BYTES],
    },
    Long {
        key: Box<[u8]>,
        value: Value,
    },
}

pub(crate) enum Value {
    String(Box<[u8]>),
    Hash(Members<Box<[u8]>>),
    List(VecDeque<Box<[u8]>>),
    Set(Members<()>),
    Sorted(Sorted),
    Leases(Box<Leases>),
}

impl Value {
    /// Whether a hash, a set or a sorted set has this field or member.
    pub(crate) fn has(&self, member: &[u8]) -> bool {
        match self {
            Self::Hash(fields) => fields.get(member).is_some(),
            Self::Set(members) => members.get(member).is_some(),
            Self::Sorted(members) => members.score(member).is_some(),
            _ => false,
        }
    }
}

/// The type of a key. Part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    String,
    Hash,
    List,
    Set,
    Sorted,
    Leases,
}

impl Kind {
    /// As TYPE gives it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Hash => "hash",
            Self::List => "list",
            Self::Set => "set",
            Self::Sorted => "zset",
            Self::Leases => "lease",
        }
    }
}

/// A past time in 48 bits, which hold 8,900 years.
#[derive(Clone, Copy)]
struct PackedTime([u16; 3]);

impl PackedTime {
    fn new(time: Time) -> Self {
        Self([0, 16, 32].map(|shift| (time.0 >> shift) as u16))
    }

    fn get(self) -> Time {
        let [low, middle, high] = self.0.map(u64::from);
        Time(low | middle << 16 | high << 32)
    }
}

impl Stored {
    fn string(key: &[u8], value: &[u8]) -> Self {
        let length = key.len() + value.len();
        if length > INLINE_BYTES {
            let (key, value) = (key.into(), Value::String(value.into()));
            return Self::Long { key, value };
        }
        let mut bytes = [0; INLINE_BYTES];
        bytes[..key.len()].copy_from_slice(key);
        bytes[key.len()..length].copy_from_slice(value);
        Self::Short {
            key_length: key.len() as u8,
            length: length as u8,
            bytes,
        }
    }
}

impl Entry {
    pub(super) fn with_string(key: &[u8], value: &[u8], grant: Grant, origin: OriginId) -> Self {
        Self::new(Stored::string(key, value), grant, origin)
    }

    pub(super) fn empty(key: &[u8], kind: Kind, grant: Grant, origin: OriginId) -> Self {
        let value = match kind {
            Kind::String => Value::String(Box::default()),
            Kind::Hash => Value::Hash(Members::default()),
            Kind::List => Value::List(VecDeque::new()),
            Kind::Set => Value::Set(Members::default()),
            Kind::Sorted => Value::Sorted(Sorted::default()),
            Kind::Leases => Value::Leases(Box::default()),
        };
        let key = key.into();
        Self::new(Stored::Long { key, value }, grant, origin)
    }

    fn new(stored: Stored, grant: Grant, origin: OriginId) -> Self {
        Self {
            stored,
            token: grant.token,
            due: grant.deadline,
            links: [0; 2],
            granted: PackedTime::new(grant.granted),
            renewed: PackedTime::new(grant.renewed),
            origin,
        }
    }

    pub(super) fn renamed(mut self, name: &[u8], token: Token) -> Self {
        self.token = token;
        if let Some(value) = self.string() {
            self.stored = Stored::string(name, value);
        } else if let Stored::Long { key, .. } = &mut self.stored {
            *key = name.into();
        }
        self
    }

    pub(super) fn set_renewed(&mut self, at: Time) {
        self.renewed = PackedTime::new(at);
    }

    pub(crate) fn key(&self) -> &[u8] {
        match &self.stored {
            Stored::Short {
                key_length, bytes, ..
            } => &bytes[..*key_length as usize],
            Stored::Long { key, .. } => key,
        }
    }

    pub(crate) fn string(&self) -> Option<&[u8]> {
        match &self.stored {
            Stored::Short {
                key_length,
                length,
                bytes,
            } => Some(&bytes[*key_length as usize..*length as usize]),
            Stored::Long {
                value: Value::String(value),
                ..
            } => Some(value),
            Stored::Long { .. } => None,
        }
    }

    /// The value, unless it is a short string. Read strings with [`Self::string`].
    pub(crate) fn value(&self) -> Option<&Value> {
        match &self.stored {
            Stored::Short { .. } => None,
            Stored::Long { value, .. } => Some(value),
        }
    }

    pub(super) fn value_mut(&mut self) -> Option<&mut Value> {
        match &mut self.stored {
            Stored::Short { .. } => None,
            Stored::Long { value, .. } => Some(value),
        }
    }

    pub(super) fn leases(&self) -> Option<&Leases> {
        match self.value()? {
            Value::Leases(leases) => Some(leases),
            _ => None,
        }
    }

    pub(crate) fn kind(&self) -> Kind {
        match self.value() {
            None | Some(Value::String(_)) => Kind::String,
            Some(Value::Hash(_)) => Kind::Hash,
            Some(Value::List(_)) => Kind::List,
            Some(Value::Set(_)) => Kind::Set,
            Some(Value::Sorted(_)) => Kind::Sorted,
            Some(Value::Leases(_)) => Kind::Leases,
        }
    }

    pub(crate) fn token(&self) -> Token {
        self.token
    }

    pub(super) fn grant(&self) -> Grant {
        Grant {
            token: self.token,
            granted: self.granted.get(),
            renewed: self.renewed.get(),
            deadline: self.due,
        }
    }

    /// When the whole key is gone.
    pub(crate) fn ends(&self) -> Time {
        self.leases().map_or(self.due, Leases::ends)
    }

    pub(super) fn holder_count(&self) -> usize {
        self.leases().map_or(1, Leases::len)
    }

    pub(super) fn is_empty_collection(&self) -> bool {
        match self.value() {
            None | Some(Value::String(_)) => false,
            Some(Value::Hash(fields)) => fields.len() == 0,
            Some(Value::List(items)) => items.is_empty(),
            Some(Value::Set(members)) => members.len() == 0,
            Some(Value::Sorted(members)) => members.len() == 0,
            Some(Value::Leases(leases)) => leases.len() == 0 && leases.stock.is_none(),
        }
    }

    /// An estimate of the memory taken. It walks a collection, so changes keep a running total.
    pub(super) fn footprint(&self) -> usize {
        let Stored::Long { key, value } = &self.stored else {
            return ENTRY_OVERHEAD;
        };
        let member = |bytes: &[u8]| MEMBER_OVERHEAD + bytes.len();
        let contents = match value {
            Value::String(value) => value.len(),
            Value::Hash(fields) => fields.iter().map(|(f, v)| member(f) + v.len()).sum(),
            Value::List(items) => items.iter().map(|item| member(item)).sum(),
            Value::Set(members) => members.iter().map(|(name, ())| member(name)).sum(),
            Value::Sorted(members) => members.iter_from(0).map(|(m, _)| 2 * member(m)).sum(),
            Value::Leases(leases) => leases.bytes(),
        };
        ENTRY_OVERHEAD + key.len() + contents
    }
}

// The memory target rests on this size.
const _: () = assert!(size_of::<Entry>() <= 104);
