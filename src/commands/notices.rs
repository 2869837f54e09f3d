//! The channels on which the server itself publishes, and the key that each notice is about.

use memchr::{memmem, memrchr};

use crate::table::Db;

#[derive(Clone, Copy)]
pub(crate) enum Family {
    Lease,
    Holder,
    Keyspace,
    Keyevent,
}

const AFTER_DB: &[u8] = b"__:";

impl Family {
    pub(crate) const ALL: [Self; 4] = [Self::Lease, Self::Holder, Self::Keyspace, Self::Keyevent];

    pub(crate) fn prefix(self) -> &'static [u8] {
        match self {
            Self::Lease => b"__lease@",
            Self::Holder => b"__holder@",
            Self::Keyspace => b"__keyspace@",
            Self::Keyevent => b"__keyevent@",
        }
    }

    pub(crate) fn channel(self, db: Db, name: &[u8]) -> Vec<u8> {
        let mut digits = itoa::Buffer::new();
        [self.prefix(), digits.format(db).as_bytes(), AFTER_DB, name].concat()
    }

    /// If the channel is one of the server's: its family, and the key that the message is about.
    pub(crate) fn subject<'a>(channel: &'a [u8], message: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut families = Self::ALL.into_iter();
        let family = families.find(|family| channel.starts_with(family.prefix()))?;
        let rest = &channel[memmem::find(channel, AFTER_DB)? + AFTER_DB.len()..];
        Some(match family {
            Self::Lease | Self::Keyspace => (family, rest),
            Self::Holder => (family, &rest[..memrchr(b':', rest).unwrap_or(rest.len())]),
            Self::Keyevent => (family, message),
        })
    }
}
