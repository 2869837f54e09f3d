//! What clients were told, judged in real time and with no look inside the server.
//!
//! A request that got no reply may have had its effect or not.

use std::time::Duration;

use redis::Value;

/// The one name that has a stock.
pub(super) const STOCKED: &str = "seats";
/// The limit of every semaphore.
pub(super) const LIMIT: i64 = 3;
/// The errors that random requests may earn. Any other means that they test less than they seem to.
const REFUSALS: [&str; 6] = [
    "may be held for at most",
    "Leasehold serves in",
    "WRONGTYPE",
    "has no stock",
    "only some of those names",
    "a different lease",
];
const RECEIPT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Claim {
    Span { shared: bool, start: u8, end: u8 },
    Limited(i64),
    Stocked(i64),
}

impl Claim {
    pub(super) const fn whole(shared: bool) -> Self {
        Self::Span {
            shared,
            start: 0,
            end: u8::MAX,
        }
    }

    fn conflicts_with(self, other: Self) -> bool {
        match (self, other) {
            (
                Self::Span { shared, start, end },
                Self::Span {
                    shared: s,
                    start: a,
                    end: b,
                },
            ) => !(shared && s) && start < b && a < end,
            (Self::Limited(_), Self::Limited(_)) | (Self::Stocked(_), Self::Stocked(_)) => false,
            _ => true,
        }
    }

    fn units(self) -> i64 {
        match self {
            Self::Span { .. } => 0,
            Self::Limited(units) | Self::Stocked(units) => units,
        }
    }
}

/// One owner's attempt at a lease. The owner is its position in [`Beliefs::leases`].
#[derive(Debug)]
pub(super) struct Lease {
    pub names: Vec<&'static str>,
    pub claim: Claim,
    /// The highest token told to anyone before this owner first asked.
    floor: i64,
    pub token: Option<i64>,
    /// The holder relies on it until then.
    until: Duration,
    /// The owner and the token of its session.
    pub session: Option<(usize, i64)>,
    /// It relies on that session until then.
    session_until: Duration,
    /// It has asked to end the lease, and so no longer relies on it.
    pub given_up: bool,
    /// Its MAXHOLD, and when it first asked, which is no later than its grant.
    pub cap: Option<(Duration, Duration)>,
    pub first_commit: Option<Duration>,
    is_sold: bool,
}

/// What a request's last reply means.
#[derive(Clone, Copy, Debug)]
pub(super) enum Meaning {
    /// A grant or a renewal for this long: a token, `OK`, or null.
    Held {
        owner: usize,
        ttl: Duration,
    },
    Checked {
        owner: usize,
    },
    Committed {
        owner: usize,
    },
    /// The stock after adding this much. It was at least `least` before.
    Stocked {
        added: i64,
        least: i64,
    },
    Nothing,
}

impl Meaning {
    pub(super) fn owner(self) -> Option<usize> {
        match self {
            Self::Held { owner, .. } | Self::Checked { owner } | Self::Committed { owner } => {
                Some(owner)
            }
            Self::Stocked { .. } | Self::Nothing => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Beliefs {
    pub leases: Vec<Lease>,
    /// Owners that await a reply. Each asks one thing at a time, so it knows the order of events.
    pub asking: Vec<usize>,
    highest_token: i64,
    /// Units that may have been added to the stock, and those that surely were.
    maybe_added: i64,
    surely_added: i64,
}

impl Beliefs {
    pub(super) fn new_owner(&mut self, names: Vec<&'static str>, claim: Claim) -> usize {
        self.leases.push(Lease {
            names,
            claim,
            floor: self.highest_token,
            token: None,
            until: Duration::ZERO,
            session: None,
            session_until: Duration::MAX,
            given_up: false,
            cap: None,
            first_commit: None,
            is_sold: false,
        });
        self.leases.len() - 1
    }

    pub(super) fn adding_stock(&mut self, added: i64) -> Meaning {
        self.maybe_added += added;
        let least = self.surely_added;
        Meaning::Stocked { added, least }
    }

    pub(super) fn told(&mut self, meaning: Meaning, sent: Duration, reply: &Value, now: Duration) {
        self.follow_sessions();
        if let Value::ServerError(error) = reply {
            let text = format!("{error}");
            if error.code() == "NOSESSION" {
                let lease = &self.leases[meaning.owner().unwrap()];
                return assert!(lease.session_until <= now, "lost the session of {lease:?}");
            }
            assert!(REFUSALS.iter().any(|known| text.contains(known)), "{text}");
            return;
        }
        let number = number_in(reply);
        match meaning {
            Meaning::Held { owner, ttl } if number.is_some() || *reply == Value::Okay => {
                self.token_told(owner, number, now);
                let lease = &mut self.leases[owner];
                // A repeated ACQUIRE extends only to the cap.
                let latest = lease.cap.map_or(Duration::MAX, |(cap, asked)| asked + cap);
                lease.until = lease.until.max(latest.min(sent + ttl));
                self.follow_sessions();
                self.check_conflicts(owner, now);
            }
            Meaning::Held { owner, .. } | Meaning::Checked { owner } => {
                let lease = &self.leases[owner];
                assert!(
                    number.is_some() || !lease.is_relied_on(now),
                    "lost: {lease:?}"
                );
                self.token_told(owner, number, now);
            }
            Meaning::Committed { owner } => {
                let lease = &mut self.leases[owner];
                let has_receipt = lease
                    .first_commit
                    .is_some_and(|first| now < first + RECEIPT);
                if has_receipt && (lease.is_sold || now < lease.until.min(lease.session_until)) {
                    assert_eq!(number, lease.token, "a commit was refused: {lease:?}");
                }
                lease.is_sold |= number.is_some();
                // A retry whose reply was lost may have begun a new lease.
                lease.token = number.or(lease.token);
                self.check_stock(now);
            }
            Meaning::Stocked { added, least } => {
                let stock = number.expect("the name has a stock");
                self.surely_added += added;
                let maybe_sold = self.units(|lease| lease.first_commit.is_some());
                assert!(
                    stock >= least + added - maybe_sold,
                    "stock was lost: {stock}"
                );
                assert!(stock <= self.maybe_added, "stock came back: {stock}");
            }
            Meaning::Nothing => {}
        }
    }

    fn follow_sessions(&mut self) {
        for tied in 0..self.leases.len() {
            if let Some((owner, token)) = self.leases[tied].session {
                let session = &self.leases[owner];
                let is_kept = session.token == Some(token) && !session.given_up;
                let until = if is_kept {
                    session.until
                } else {
                    Duration::ZERO
                };
                self.leases[tied].session_until = until;
            }
        }
    }

    fn token_told(&mut self, owner: usize, token: Option<i64>, now: Duration) {
        let Some(token) = token else { return };
        let holder = self
            .leases
            .iter()
            .position(|lease| lease.token == Some(token));
        assert!(
            holder.is_none_or(|holder| holder == owner),
            "{token} was issued twice"
        );
        let lease = &mut self.leases[owner];
        assert!(token > lease.floor, "token {token} is too low: {lease:?}");
        if lease.is_relied_on(now) {
            assert!(
                lease.token.is_none_or(|known| known == token),
                "{token} replaced {lease:?}"
            );
        }
        lease.token = Some(token);
        self.highest_token = self.highest_token.max(token);
    }

    fn check_conflicts(&self, owner: usize, now: Duration) {
        let lease = &self.leases[owner];
        if !lease.is_relied_on(now) {
            return;
        }
        let is_rival = |other: &Lease| {
            other.is_relied_on(now) && other.names.iter().any(|name| lease.names.contains(name))
        };
        for (position, other) in self.leases.iter().enumerate() {
            let conflicts = position != owner && lease.claim.conflicts_with(other.claim);
            assert!(
                !(conflicts && is_rival(other)),
                "at {now:?}, {lease:?} overlaps {other:?}"
            );
        }
        match lease.claim {
            Claim::Span { .. } => {}
            Claim::Limited(_) => {
                assert!(self.units(is_rival) <= LIMIT, "over the limit: {lease:?}")
            }
            Claim::Stocked(_) => self.check_stock(now),
        }
    }

    fn check_stock(&self, now: Duration) {
        let is_taken = |lease: &Lease| lease.is_sold || lease.is_relied_on(now);
        let taken = self.units(|lease| lease.names == [STOCKED] && is_taken(lease));
        assert!(taken <= self.maybe_added, "{taken} units are sold or held");
    }

    fn units(&self, counts: impl Fn(&Lease) -> bool) -> i64 {
        let counted = self.leases.iter().filter(|lease| counts(lease));
        counted.map(|lease| lease.claim.units()).sum()
    }
}

impl Lease {
    fn is_relied_on(&self, now: Duration) -> bool {
        !self.given_up && now < self.until.min(self.session_until)
    }
}

/// The reply's number or, of an array, the first that it holds.
pub(super) fn number_in(reply: &Value) -> Option<i64> {
    match reply {
        Value::Int(number) => Some(*number),
        Value::Array(items) => items.iter().find_map(number_in),
        _ => None,
    }
}
