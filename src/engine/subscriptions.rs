//! Who listens on which channels and patterns.

use std::collections::{BTreeMap, BTreeSet};

use ahash::HashMap;

use crate::commands::{ClientId, CommandError};
use crate::glob::Glob;
use crate::limits;
use crate::resp::Reply;

pub(super) const LEASE_CHANNELS: &str = "__lease@";

type Clients = BTreeSet<ClientId>;

#[derive(Default)]
pub(super) struct Subscriptions {
    channels: HashMap<Box<[u8]>, Clients>,
    patterns: BTreeMap<Box<[u8]>, (Glob, Clients)>,
    lease_channels: usize,
}

impl Subscriptions {
    pub(super) fn join_channel(&mut self, client: ClientId, channel: &[u8]) {
        self.channels
            .entry(channel.into())
            .or_default()
            .insert(client);
        self.lease_channels += usize::from(channel.starts_with(LEASE_CHANNELS.as_bytes()));
    }

    pub(super) fn leave_channel(&mut self, client: ClientId, channel: &[u8]) {
        let clients = self
            .channels
            .get_mut(channel)
            .expect("the client had joined");
        clients.remove(&client);
        if clients.is_empty() {
            self.channels.remove(channel);
        }
        self.lease_channels -= usize::from(channel.starts_with(LEASE_CHANNELS.as_bytes()));
    }

    pub(super) fn join_pattern(
        &mut self,
        client: ClientId,
        pattern: &[u8],
    ) -> Result<(), CommandError> {
        if let Some((_, clients)) = self.patterns.get_mut(pattern) {
            clients.insert(client);
        } else if self.patterns.len() < limits::SUBSCRIBED_PATTERNS {
            self.patterns
                .insert(pattern.into(), (Glob::new(pattern)?, [client].into()));
        } else {
            let most = limits::SUBSCRIBED_PATTERNS;
            return Err(CommandError(
                format!("ERR at most {most} patterns may have subscribers").into(),
            ));
        }
        Ok(())
    }

    pub(super) fn leave_pattern(&mut self, client: ClientId, pattern: &[u8]) {
        let (_, clients) = self
            .patterns
            .get_mut(pattern)
            .expect("the client had joined");
        clients.remove(&client);
        if clients.is_empty() {
            self.patterns.remove(pattern);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.channels.is_empty() && self.patterns.is_empty()
    }

    pub(super) fn may_hear_leases(&self) -> bool {
        self.lease_channels > 0 || !self.patterns.is_empty()
    }

    pub(super) fn channels(&self) -> Vec<&[u8]> {
        self.channels.keys().map(|name| &**name).collect()
    }

    pub(super) fn subscriber_count(&self, channel: &[u8]) -> usize {
        self.channels.get(channel).map_or(0, Clients::len)
    }

    pub(super) fn pattern_count(&self) -> usize {
        self.patterns.len()
    }

    /// Who gets a message on this channel, each group with the start of its frame.
    pub(super) fn audiences(&self, channel: &[u8]) -> Vec<(Vec<Reply>, Vec<ClientId>)> {
        let direct = self.channels.get(channel);
        let direct = direct.map(|clients| (vec![Reply::bulk("message")], clients));
        let matching = self
            .patterns
            .iter()
            .filter(|(_, (glob, _))| glob.matches(channel));
        let by_pattern = matching.map(|(pattern, (_, clients))| {
            (vec![Reply::bulk("pmessage"), Reply::bulk(pattern)], clients)
        });
        let audiences = direct.into_iter().chain(by_pattern);
        audiences
            .map(|(start, clients)| (start, clients.iter().copied().collect()))
            .collect()
    }
}
