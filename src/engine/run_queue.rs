//! The clients that have requests to run, in the order of their turns.

use std::collections::VecDeque;

use super::client::Client;
use crate::commands::ClientId;
use crate::resp::Requests;

/// The most that a client's requests and session come to in each of the first queues, in words. The next
/// takes any that are larger, and the last is for clients that have proved slow.
const QUEUE_WORDS: [usize; RunQueue::COUNT - 2] = [40, 400, 4000];
/// So many bytes take about as long as one word, which may be a name to look up.
const BYTES_PER_WORD: usize = 128;

/// How a client's recent runs went. One long run is not held against it, since the system may only
/// have given the core to another thread. A renewal would then wait behind every slow client.
#[derive(Default)]
pub(super) struct Pace {
    strikes: u8,
}

impl Pace {
    pub(super) fn note_run(&mut self, took_a_turn: bool) {
        self.strikes = match took_a_turn {
            true => (self.strikes + 2).min(4),
            false => self.strikes.saturating_sub(1),
        };
    }

    fn is_slow(&self) -> bool {
        self.strikes > 2
    }
}

/// Clients queue by how long they are likely to take, and each queue has its share of a turn. So a
/// renewal waits for one heavy client, and not for all.
#[derive(Default)]
pub(super) struct RunQueue([VecDeque<ClientId>; Self::COUNT]);

impl RunQueue {
    pub(super) const COUNT: usize = 5;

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
        let work = words + bytes / BYTES_PER_WORD;
        let queue = match client.pace.is_slow() {
            true => Self::COUNT - 1,
            false => QUEUE_WORDS.iter().filter(|most| work > **most).count(),
        };
        self.0[queue].push_back(client.session.id);
    }

    /// The lightest clients are in queue 0.
    pub(super) fn pop(&mut self, queue: usize) -> Option<ClientId> {
        self.0[queue].pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::Pace;

    #[test]
    fn a_client_is_slow_after_two_long_runs_close_together() {
        for (runs, is_slow) in [
            ("L", false),
            ("L..L", false),
            ("LL", true),
            ("L.L", true),
            ("LLLL.", true),
            ("LLLL..", false),
        ] {
            let mut pace = Pace::default();
            runs.chars().for_each(|run| pace.note_run(run == 'L'));
            assert_eq!(pace.is_slow(), is_slow, "{runs}");
        }
    }
}
