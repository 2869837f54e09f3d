//! One key with its value, packed so that a usual lock needs no allocation of its own.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::effect::Grant;
use super::lease::Leases;
use super::{Hash, MaxHold, Members, OriginId, Sorted, Token};
use crate::clock::Time;

/// Room for a short key and its string value together.
const INLINE_BYTES: usize = 61;
/// Room for a string value beside a key that lies apart. Names vary, but most owners fit.
const INLINE_VALUE_BYTES: usize = 46;
/// What an entry takes in its slab and in the index.
const ENTRY_OVERHEAD: usize = size_of::<Entry>() + 10;
/// What a field, an item or a member takes besides its bytes.
const MEMBER_OVERHEAD: usize = 64;

pub(crate) struct Entry {
    stored: Stored,
    token: Token,
    /// When the timer must next look at this key. Only its keyspace may change it.
    pub(super) due: Time,
    /// The neighbours that are due in the same millisecond.
    pub(super) links: [u32; 2],
    granted: Packed,
    renewed: Packed,
    pub(super) origin: OriginId,
}

enum Stored {
    Short {
        key_length: u8,
        length: u8,
        bytes: [u8; INLINE_BYTES],
    },
    LongKey {
        key: Box<[u8]>,
        length: u8,
        bytes: [u8; INLINE_VALUE_BYTES],
    },
    Long {
        key: Box<[u8]>,
        value: Value,
        /// A running total of what the value's members take.
        member_bytes: Packed,
    },
    /// An exclusive lease with a MAXHOLD. It lies apart, so that a plain one has no room for that.
    Capped {
        key: Box<[u8]>,
        owner: Box<[u8]>,
        max_hold: MaxHold,
    },
}

pub(crate) enum Value {
    String(Box<[u8]>),
    Hash(Hash),
    List(VecDeque<Box<[u8]>>),
    Set(Members<()>),
    Sorted(Sorted),
    Leases(Box<Leases>),
}

impl Value {
    pub(crate) fn as_hash(&self) -> Option<&Hash> {
        match self {
            Self::Hash(hash) => Some(hash),
            _ => None,
        }
    }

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

/// A past time or a size in 48 bits, which hold 8,900 years.
#[derive(Clone, Copy)]
struct Packed([u16; 3]);

impl Packed {
    fn new(number: u64) -> Self {
        Self([0, 16, 32].map(|shift| (number >> shift) as u16))
    }

    fn get(self) -> u64 {
        let [low, middle, high] = self.0.map(u64::from);
        low | middle << 16 | high << 32
    }
}

impl Stored {
    fn long(key: &[u8], value: Value) -> Self {
        Self::Long {
            key: key.into(),
            value,
            member_bytes: Packed::new(0),
        }
    }

    fn string(key: &[u8], value: &[u8]) -> Self {
        let length = key.len() + value.len();
        if length > INLINE_BYTES {
            let mut bytes = [0; INLINE_VALUE_BYTES];
            let Some(room) = bytes.get_mut(..value.len()) else {
                return Self::long(key, Value::String(value.into()));
            };
            room.copy_from_slice(value);
            let (key, length) = (key.into(), value.len() as u8);
            return Self::LongKey { key, length, bytes };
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
            Kind::Hash => Value::Hash(Hash::default()),
            Kind::List => Value::List(VecDeque::new()),
            Kind::Set => Value::Set(Members::default()),
            Kind::Sorted => Value::Sorted(Sorted::default()),
            Kind::Leases => Value::Leases(Box::default()),
        };
        Self::new(Stored::long(key, value), grant, origin)
    }

    fn new(stored: Stored, grant: Grant, origin: OriginId) -> Self {
        Self {
            stored,
            token: grant.token,
            due: grant.deadline,
            links: [0; 2],
            granted: Packed::new(grant.granted.0),
            renewed: Packed::new(grant.renewed.0),
            origin,
        }
    }

    pub(super) fn renamed(mut self, name: &[u8], token: Token) -> Self {
        self.token = token;
        if let Stored::Capped { key, .. } = &mut self.stored {
            *key = name.into();
        } else if let Some(value) = self.string() {
            self.stored = Stored::string(name, value);
        } else if let Stored::Long { key, .. } = &mut self.stored {
            *key = name.into();
        }
        self
    }

    /// A copy with this cap, if it is a string with this token.
    pub(super) fn capped(&self, token: Token, max_hold: MaxHold) -> Option<Self> {
        let stored = Stored::Capped {
            key: self.key().into(),
            owner: self.string().filter(|_| self.token == token)?.into(),
            max_hold,
        };
        Some(Self { stored, ..*self })
    }

    /// The MAXHOLD of its lease with this token.
    pub(crate) fn max_hold(&self, token: Token) -> Option<MaxHold> {
        match &self.stored {
            Stored::Capped { max_hold, .. } => Some(*max_hold),
            _ => self.leases()?.by_token(token)?.max_hold,
        }
    }

    pub(super) fn set_renewed(&mut self, at: Time) {
        self.renewed = Packed::new(at.0);
    }

    pub(crate) fn key(&self) -> &[u8] {
        match &self.stored {
            Stored::Short {
                key_length, bytes, ..
            } => &bytes[..*key_length as usize],
            Stored::LongKey { key, .. } | Stored::Long { key, .. } | Stored::Capped { key, .. } => {
                key
            }
        }
    }

    pub(crate) fn string(&self) -> Option<&[u8]> {
        match &self.stored {
            Stored::Short {
                key_length,
                length,
                bytes,
            } => Some(&bytes[*key_length as usize..*length as usize]),
            Stored::LongKey { length, bytes, .. } => Some(&bytes[..*length as usize]),
            Stored::Long {
                value: Value::String(value),
                ..
            } => Some(value),
            Stored::Capped { owner, .. } => Some(owner),
            Stored::Long { .. } => None,
        }
    }

    /// The value, unless it is a short or capped string. Read strings with [`Self::string`].
    pub(crate) fn value(&self) -> Option<&Value> {
        match &self.stored {
            Stored::Short { .. } | Stored::LongKey { .. } | Stored::Capped { .. } => None,
            Stored::Long { value, .. } => Some(value),
        }
    }

    pub(super) fn value_mut(&mut self) -> Option<&mut Value> {
        match &mut self.stored {
            Stored::Short { .. } | Stored::LongKey { .. } | Stored::Capped { .. } => None,
            Stored::Long { value, .. } => Some(value),
        }
    }

    pub(super) fn leases(&self) -> Option<&Leases> {
        match self.value()? {
            Value::Leases(leases) => Some(leases),
            _ => None,
        }
    }

    pub(crate) fn hash(&self) -> Option<&Hash> {
        self.value()?.as_hash()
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
            granted: Time(self.granted.get()),
            renewed: Time(self.renewed.get()),
            deadline: self.hash().and_then(Hash::key_deadline).unwrap_or(self.due),
        }
    }

    /// When the key's TTL runs out. A hash is gone sooner if all its fields are.
    pub(crate) fn deadline(&self) -> Time {
        match self.value() {
            Some(Value::Leases(leases)) => leases.ends(),
            Some(Value::Hash(hash)) => hash.key_deadline().unwrap_or(self.due),
            _ => self.due,
        }
    }

    /// When the whole key is gone.
    pub(crate) fn ends(&self) -> Time {
        let fields_end = self.hash().map_or(Time::NEVER, Hash::fields_end);
        self.deadline().min(fields_end)
    }

    /// Call it after a change, with the key's [`Self::deadline`]. Returns when it is now due.
    pub(super) fn next_due(&mut self, deadline: Time) -> Time {
        match self.value_mut() {
            Some(Value::Leases(leases)) => leases.due(),
            Some(Value::Hash(hash)) => hash.keep_key_deadline(deadline),
            _ => deadline,
        }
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

    /// An estimate of the memory taken.
    pub(crate) fn footprint(&self) -> usize {
        let (key, value, member_bytes) = match &self.stored {
            Stored::Short { .. } => return ENTRY_OVERHEAD,
            Stored::LongKey { key, .. } => return ENTRY_OVERHEAD + key.len(),
            Stored::Capped { key, owner, .. } => return ENTRY_OVERHEAD + key.len() + owner.len(),
            Stored::Long {
                key,
                value,
                member_bytes,
            } => (key, value, member_bytes),
        };
        let contents = match value {
            Value::String(value) => value.len(),
            Value::Leases(leases) => leases.bytes(),
            _ => member_bytes.get() as usize,
        };
        ENTRY_OVERHEAD + key.len() + contents
    }

    /// The footprint of a new key with a value of this size.
    pub(crate) fn footprint_of(key: &[u8], value_bytes: usize) -> usize {
        match key.len() + value_bytes {
            ..=INLINE_BYTES => ENTRY_OVERHEAD,
            _ if value_bytes <= INLINE_VALUE_BYTES => ENTRY_OVERHEAD + key.len(),
            bytes => ENTRY_OVERHEAD + bytes,
        }
    }

    pub(super) fn count_growth(&mut self, bytes: isize) {
        if let Stored::Long { member_bytes, .. } = &mut self.stored {
            *member_bytes = Packed::new(member_bytes.get().strict_add_signed(bytes as i64));
        }
    }
}

/// What a field, an item or a member takes. A sorted set has each of its members twice.
pub(crate) fn member_footprint(member: &[u8]) -> usize {
    MEMBER_OVERHEAD + member.len()
}

// The memory target rests on this size.
const _: () = assert!(size_of::<Entry>() <= 104);
