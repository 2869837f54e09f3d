//! Who listens on which channels and patterns.

use std::rc::Rc;

use ahash::HashMap;
use smallvec::SmallVec;

use super::patterns::Patterns;
use crate::commands::{ClientId, CommandError, Family, Namespace};
use crate::glob::Glob;
use crate::limits;

/// A set of clients, in order. Most have one, which takes no allocation.
#[derive(Clone, Default)]
pub(super) struct Listeners(SmallVec<[ClientId; 2]>);

impl Listeners {
    /// Returns whether it is new.
    pub(super) fn insert(&mut self, client: ClientId) -> bool {
        let place = self.0.binary_search(&client).err();
        place.map(|place| self.0.insert(place, client)).is_some()
    }

    pub(super) fn remove(&mut self, client: ClientId) {
        if let Ok(place) = self.0.binary_search(&client) {
            self.0.remove(place);
        }
        if self.0.len() < self.0.capacity() / 4 {
            self.0.shrink_to_fit();
        }
    }
}

impl std::ops::Deref for Listeners {
    type Target = [ClientId];

    fn deref(&self) -> &[ClientId] {
        &self.0
    }
}

/// The subscribers of one channel or one pattern.
pub(super) struct Audience {
    pub id: u64,
    /// Above zero if it has only those of the subscribers that are one user.
    pub part: usize,
    pub source: Source,
    pub listeners: Listeners,
}

/// What an audience has subscribed to, as far as that shows in its messages.
#[derive(Clone)]
pub(super) enum Source {
    Channel(Namespace),
    Pattern(Rc<[u8]>),
}

#[derive(Default)]
pub(super) struct Subscriptions {
    /// For each namespace.
    channels: [HashMap<Box<[u8]>, Audience>; 2],
    patterns: Patterns<Audience>,
    /// How many channels and patterns may hear each family.
    hearing: [usize; Family::ALL.len()],
    last_id: u64,
}

impl Subscriptions {
    pub(super) fn join_channel(&mut self, client: ClientId, space: Namespace, channel: &[u8]) {
        if let Some(audience) = self.channels[space as usize].get_mut(channel) {
            audience.listeners.insert(client);
        } else {
            let audience = self.new_audience(client, Source::Channel(space));
            self.channels[space as usize].insert(channel.into(), audience);
            self.count_channel(space, channel, 1);
        }
    }

    pub(super) fn leave_channel(&mut self, client: ClientId, space: Namespace, channel: &[u8]) {
        let audience = self.channels[space as usize].get_mut(channel);
        let listeners = &mut audience.expect("the client had joined").listeners;
        listeners.remove(client);
        if listeners.is_empty() {
            self.channels[space as usize].remove(channel);
            self.count_channel(space, channel, -1);
        }
    }

    pub(super) fn join_pattern(
        &mut self,
        client: ClientId,
        pattern: &[u8],
    ) -> Result<(), CommandError> {
        if let Some(audience) = self.patterns.get_mut(pattern) {
            audience.listeners.insert(client);
        } else if self.patterns.len() < limits::SUBSCRIBED_PATTERNS {
            let (glob, text) = (Glob::new(pattern)?, Rc::<[u8]>::from(pattern));
            let audience = self.new_audience(client, Source::Pattern(text.clone()));
            self.count_pattern(&glob, 1);
            self.patterns.insert(text, glob, audience);
        } else {
            let most = limits::SUBSCRIBED_PATTERNS;
            return Err(CommandError(
                format!("ERR at most {most} patterns may have subscribers").into(),
            ));
        }
        Ok(())
    }

    pub(super) fn leave_pattern(&mut self, client: ClientId, pattern: &[u8]) {
        let audience = self.patterns.get_mut(pattern);
        let listeners = &mut audience.expect("the client had joined").listeners;
        listeners.remove(client);
        if listeners.is_empty()
            && let Some(pattern) = self.patterns.remove(pattern)
        {
            self.count_pattern(&pattern.glob, -1);
        }
    }

    fn new_audience(&mut self, client: ClientId, source: Source) -> Audience {
        self.last_id += 1;
        Audience {
            id: self.last_id,
            part: 0,
            source,
            listeners: Listeners([client][..].into()),
        }
    }

    fn count_channel(&mut self, space: Namespace, channel: &[u8], step: isize) {
        self.count(step, |family| {
            space == Namespace::Plain && channel.starts_with(family.prefix())
        });
    }

    fn count_pattern(&mut self, glob: &Glob, step: isize) {
        self.count(step, |family| {
            !matches!(family, Family::Holder) && glob.may_start_with(family.prefix())
        });
    }

    fn count(&mut self, step: isize, may_hear: impl Fn(Family) -> bool) {
        for family in Family::ALL.into_iter().filter(|family| may_hear(*family)) {
            let count = &mut self.hearing[family as usize];
            *count = count.strict_add_signed(step);
        }
    }

    pub(super) fn may_hear(&self, family: Family) -> bool {
        self.hearing[family as usize] > 0
    }

    pub(super) fn channels(&self, space: Namespace) -> impl ExactSizeIterator<Item = &[u8]> {
        self.channels[space as usize].keys().map(|name| &**name)
    }

    pub(super) fn subscriber_count(&self, space: Namespace, channel: &[u8]) -> usize {
        self.audience(space, channel)
            .map_or(0, |it| it.listeners.len())
    }

    pub(super) fn pattern_count(&self) -> usize {
        self.patterns.len()
    }

    /// Those that subscribed to this very channel.
    pub(super) fn audience(&self, space: Namespace, channel: &[u8]) -> Option<&Audience> {
        self.channels[space as usize].get(channel)
    }

    /// All who get a message on this channel.
    pub(super) fn audiences(&self, space: Namespace, channel: &[u8]) -> SmallVec<[&Audience; 4]> {
        let direct = self.audience(space, channel).into_iter();
        match space {
            Namespace::Plain => direct.chain(self.patterns.matching(channel)).collect(),
            Namespace::Sharded => direct.collect(),
        }
    }
}
