//! A session as the roster keeps it, and the session that a new leader makes of that.

use serde_bytes::ByteBuf;

use super::list::Flags;
use super::session::Transaction;
use super::{Peer, Session, Shared, dispatch};
use crate::resp::{Protocol, Words};
use crate::table::{Connection, ConnectionChange, Profile, Table};

impl Session {
    /// What `stored` lacks of this session. The caller must store it.
    pub(crate) fn changes_since(
        &mut self,
        stored: &Connection,
        watch_broken: bool,
    ) -> Vec<ConnectionChange> {
        let mut changes = Vec::new();
        let profile = Profile {
            db: self.db,
            is_resp3: self.protocol == Protocol::Resp3,
            user: self.authenticated.then(|| self.user.logged_in()),
            name: self.name.to_string(),
            library_name: self.library_name.clone(),
            library_version: self.library_version.clone(),
            tracking: self.tracking,
            in_transaction: self.transaction.is_some(),
            transaction_failed: self.transaction.as_ref().is_some_and(|open| open.failed),
            watch_broken,
        };
        if profile != stored.profile {
            changes.push(ConnectionChange::Profile(profile));
        }
        for topic in self
            .changed_topics
            .replace(Default::default())
            .into_iter()
            .flatten()
        {
            match (stored.topics.contains(&topic), self.topics.contains(&topic)) {
                (false, true) => changes.push(ConnectionChange::Join(topic)),
                (true, false) => changes.push(ConnectionChange::Leave(topic)),
                _ => {}
            }
        }
        let (kept, added) = self
            .transaction
            .as_mut()
            .map(Transaction::take_unstored)
            .unwrap_or_default();
        if kept != stored.queued.len() || !added.is_empty() {
            changes.push(ConnectionChange::Queue(kept, added));
        }
        changes
    }

    /// `None` if the roster could not keep all of it, or if its user is gone or off.
    pub(crate) fn restore(
        id: u64,
        stored: &Connection,
        shared: &Shared,
        table: &mut Table,
    ) -> Option<Self> {
        let (profile, users) = (&stored.profile, &shared.users);
        let user = match &profile.user {
            Some(earlier) => Some(users.successor(earlier)?),
            None => None,
        };
        let mut transaction = Transaction {
            failed: profile.transaction_failed,
            ..Transaction::default()
        };
        for words in &stored.queued {
            let words: Words = words.iter().map(|word| &word[..]).collect();
            words.first()?;
            transaction.push(
                dispatch::resolve(&words, shared.settings.mode).ok()?,
                &words,
            );
        }
        transaction.stored = transaction.queued.len();
        let peer = Peer {
            address: stored.address.as_str().into(),
            local_address: stored.local_address.as_str().into(),
            certified: stored.certified.as_deref().map(Into::into),
        };
        let mut session = Self {
            db: profile.db,
            protocol: if profile.is_resp3 {
                Protocol::Resp3
            } else {
                Protocol::Resp2
            },
            library_name: profile.library_name.clone(),
            library_version: profile.library_version.clone(),
            tracking: profile.tracking,
            transaction: profile.in_transaction.then_some(transaction),
            ..Self::new(
                id,
                peer,
                &profile.name,
                user,
                users,
                table,
                stored.connected,
            )
        };
        stored
            .topics
            .iter()
            .for_each(|topic| session.add_topic(topic.clone()));
        session.changed_topics = Some(Default::default());
        Some(session)
    }
}

impl Transaction {
    /// How many of its commands are stored, and the others. No password goes into the log.
    fn take_unstored(&mut self) -> (usize, Vec<Vec<ByteBuf>>) {
        let kept = std::mem::replace(&mut self.stored, self.queued.len()).min(self.stored);
        let added = self.queued[kept..].iter().map(|(command, words)| {
            let words = words
                .iter()
                .filter(|_| !command.flags.contains(Flags::NO_AUTH));
            words.map(|word| ByteBuf::from(word.to_vec())).collect()
        });
        (kept, added.collect())
    }
}
