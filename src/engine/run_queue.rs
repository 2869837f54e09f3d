//! The clients that have requests to run, in the order of their turns.

use std::collections::VecDeque;

use super::client::Client;
use crate::commands::ClientId;
use crate::resp::Requests;

/// The most that a client's requests and session come to in each queue but the last, in words.
const QUEUE_WORDS: [usize; RunQueue::COUNT - 1] = [40, 400, 4000];
/// So many bytes take about as long as one word, which may be a name to look up.
const BYTES_PER_WORD: usize = 128;

/// Clients queue by how long they are likely to take, and each queue has its share of a turn. So a
/// renewal waits for one heavy client, and not for all.
#[derive(Default)]
pub(super) struct RunQueue([VecDeque<ClientId>; Self::COUNT]);

impl RunQueue {
    pub(super) const COUNT: usize = 4;

    pub(super) fn open_queues(is_batch_full: bool) -> usize {
        match is_batch_full {
            true => 1,
            false => Self::COUNT,
        }
    }

    pub(super) fn has_work(&self, is_batch_full: bool) -> bool {
        let open = &self.0[..Self::open_queues(is_batch_full)];
        !open.iter().all(VecDeque::is_empty)
    }

    pub(super) fn push(&mut self, client: &Client) {
        let bytes = client.session.weight() + client.request_bytes();
        let words = client.requests.as_ref().map_or(0, Requests::word_count);
        let exceeded = QUEUE_WORDS
            .iter()
            .filter(|most| client.was_slow || words + bytes / BYTES_PER_WORD > **most);
        self.0[exceeded.count()].push_back(client.session.id);
    }

    /// The lightest clients are in queue 0.
    pub(super) fn pop(&mut self, queue: usize) -> Option<ClientId> {
        self.0[queue].pop_front()
    }
}
