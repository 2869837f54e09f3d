//! The clients that have requests to run, in the order of their turns.

use std::collections::VecDeque;

use super::client::Client;
use crate::commands::ClientId;

/// Heavy clients queue apart, so that a renewal waits for one of them and not for all.
#[derive(Default)]
pub(super) struct RunQueue {
    pub light: VecDeque<ClientId>,
    pub heavy: VecDeque<ClientId>,
}

impl RunQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.light.is_empty() && self.heavy.is_empty()
    }

    pub(super) fn push(&mut self, client: &Client) {
        match client.is_heavy() {
            true => self.heavy.push_back(client.session.id),
            false => self.light.push_back(client.session.id),
        }
    }
}
