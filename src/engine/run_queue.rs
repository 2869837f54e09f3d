//! The clients that have requests to run, in the order of their turns.

use std::collections::VecDeque;

use super::client::Client;
use crate::commands::ClientId;

/// The most that a client's requests and session come to in each queue but the last.
const QUEUE_BYTES: [usize; RunQueue::COUNT - 1] = [4 * 1024, 128 * 1024];
const FULL_BATCH_BYTES: usize = 256 * 1024;

/// Clients queue by how long they are likely to take, and each queue has its share of a turn. So a
/// renewal waits for one heavy client, and not for all.
#[derive(Default)]
pub(super) struct RunQueue([VecDeque<ClientId>; Self::COUNT]);

impl RunQueue {
    pub(super) const COUNT: usize = 3;

    /// How many of the queues may run. A renewal is committed with all that ran before it, so
    /// heavier clients wait while much is waiting for its commit.
    pub(super) fn open_queues(batch_bytes: usize) -> usize {
        match batch_bytes > FULL_BATCH_BYTES {
            true => 1,
            false => Self::COUNT,
        }
    }

    pub(super) fn has_work(&self, batch_bytes: usize) -> bool {
        let open = &self.0[..Self::open_queues(batch_bytes)];
        !open.iter().all(VecDeque::is_empty)
    }

    pub(super) fn push(&mut self, client: &Client) {
        let bytes = client.session.weight() + client.request_bytes();
        let exceeded = QUEUE_BYTES
            .iter()
            .filter(|most| client.was_slow || bytes > **most);
        self.0[exceeded.count()].push_back(client.session.id);
    }

    /// The lightest clients are in queue 0.
    pub(super) fn pop(&mut self, queue: usize) -> Option<ClientId> {
        self.0[queue].pop_front()
    }
}
