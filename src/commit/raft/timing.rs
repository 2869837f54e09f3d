//! Every period that members keep, derived from the election timeout.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// A leader that hears no majority for this long steps down, and a follower that hears no
    /// leader for this long has stood for election.
    pub election_timeout: Duration,
}

impl Timing {
    pub(crate) const DEFAULT: Self = Self {
        election_timeout: Duration::from_millis(600),
    };

    pub(crate) const ELECTION_TIMEOUTS: RangeInclusive<Duration> =
        Duration::from_millis(200)..=Duration::from_secs(30);

    /// A leader that runs a script for this long still sends its heartbeat in time.
    pub(crate) fn script_timeout(self) -> Duration {
        self.election_timeout / 3
    }

    /// For how long a member with a higher priority keeps up before it is first asked to lead.
    pub(crate) fn probation(self) -> Duration {
        self.election_timeout * 10
    }

    pub(crate) fn heartbeat(self) -> Duration {
        self.election_timeout / 8
    }

    /// For this long after a leader's message or a vote, a member helps no candidate.
    pub(super) fn loyalty(self) -> Duration {
        self.election_timeout / 2
    }

    /// The silence after which a member stands for election.
    pub(super) fn candidacy(self) -> Range<Duration> {
        self.election_timeout * 3 / 4..self.election_timeout
    }

    /// The pause before it stands again, and before it first stands after a start.
    pub(super) fn retry(self) -> Range<Duration> {
        self.election_timeout / 4..self.election_timeout / 2
    }

    /// A member whose round trips take longer than this could not keep a majority, so it gets none.
    pub(super) fn pre_vote_timeout(self) -> Duration {
        self.election_timeout / 3
    }

    /// For this long after a leader is lost, a new client waits for the next one.
    pub(crate) fn election_wait(self) -> Duration {
        self.election_timeout * 2 / 3
    }

    /// For a handshake, or an answer that needs no sync.
    pub(crate) fn network_timeout(self) -> Duration {
        self.election_timeout * 5 / 3
    }

    /// For how long a gateway keeps requests and subscribers when it has no leader.
    pub(crate) fn hold(self) -> Duration {
        self.election_timeout * 5
    }

    /// For how long a new leader waits for a member's waiters.
    pub(crate) fn gathering(self, is_in_touch: bool) -> Duration {
        match is_in_touch {
            true => self.network_timeout(),
            false => self.election_timeout / 3,
        }
    }

    /// For a member that is catching up, and for a group that is forming.
    pub(crate) fn patience(self) -> Duration {
        self.disk_timeout() * 3
    }

    /// For whatever waits for another member's syncs. A slow disk is no sign of a dead member.
    pub(crate) fn disk_timeout(self) -> Duration {
        (self.election_timeout * 8).max(Duration::from_secs(5))
    }
}
