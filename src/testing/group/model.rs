//! Judges what clients saw: there must be one order of the calls, each at a moment between its
//! request and its reply, in which a single server could have given those replies.
//!
//! Locks come in pairs, 0 with 1 and so on. A tie or a cycle of waiters stays within a pair.

use std::collections::{BTreeSet, HashMap};

/// Times are the simulation's true milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    pub client: usize,
    pub lock: usize,
    /// No owner asks for a lock twice.
    pub owner: u64,
    pub verb: Verb,
    pub sent: u64,
    /// When it came, and what it was. With none, the call ran at any later time or never.
    pub reply: Option<(u64, Answer)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Acquire(Terms),
    Renew {
        ttl: u64,
    },
    Release,
    Check,
    Observe {
        known: u64,
        wait: u64,
    },
    /// Whether `LOCK.DEADLOCKS` lists this pair.
    Deadlocks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Terms {
    pub ttl: u64,
    pub wait: u64,
    pub max_hold: Option<u64>,
    /// The token of this owner's lease on the pair's other lock.
    pub session: Option<u64>,
    pub no_deadlock: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    No,
    Capped,
    NoSession,
    Deadlock,
    Yes {
        token: Option<u64>,
        left: Option<u64>,
    },
    Holder {
        token: u64,
        owner: Option<u64>,
    },
}

/// What rounding may add to a time on the lease clock.
const ROUNDING: u64 = 1;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Pair {
    /// The earliest that it can be by now.
    now: u64,
    leases: [Option<Lease>; 2],
    last_tokens: [u64; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Lease {
    owner: u64,
    token: Option<u64>,
    /// It may end late, in an outage, but never before this, unless its session does.
    safe_until: u64,
    /// Only a renewal may raise the time left.
    most_left: u64,
    /// The pair's other lease is its session.
    is_tied: bool,
    cap: Option<Cap>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cap {
    /// It is reached no sooner than this.
    safe_until: u64,
    /// How much further renewals may move the deadline. An outage does not add to it.
    most_spare: u64,
}

struct Facts<'a> {
    fastest_clock: f64,
    /// The requests that may have queued.
    waits: Vec<&'a Call>,
}

impl Facts<'_> {
    /// The least true time in which the lease clock can advance so far.
    fn least(&self, millis: u64) -> u64 {
        (millis as f64 / self.fastest_clock) as u64
    }
}

impl Pair {
    fn ended(mut self, side: usize) -> Self {
        self.leases[side] = None;
        self.leases[1 - side].take_if(|other| other.is_tied);
        self
    }

    fn expired(self, side: usize) -> Option<Self> {
        Some(self.at(self.leases[side]?.safe_until).ended(side))
    }

    fn at(mut self, earliest: u64) -> Self {
        self.now = self.now.max(earliest);
        self
    }

    fn held(&self, side: usize, owner: u64) -> Option<Lease> {
        self.leases[side].filter(|lease| lease.owner == owner)
    }

    /// The pair after the call, if the call could have been answered as it was.
    fn after(self, call: &Call, facts: &Facts) -> Option<Self> {
        let (mut pair, side) = (self.at(call.sent), call.lock % 2);
        let (held, answer) = (pair.held(side, call.owner), call.reply.map(|it| it.1));
        let lease = match (call.verb, answer) {
            (Verb::Observe { known, wait }, Some(Answer::Holder { token, owner })) => {
                (pair.leases[side].map(|lease| lease.owner) == owner).then_some(())?;
                if token == known {
                    pair = pair.at(call.sent + facts.least(wait.saturating_sub(ROUNDING)));
                }
                return match owner {
                    Some(_) => pair.with_token(side, token),
                    None => (token == 0).then_some(pair),
                };
            }
            (Verb::Deadlocks, Some(Answer::No)) => return Some(pair),
            (Verb::Deadlocks, Some(Answer::Deadlock)) => return pair.deadlocked(facts),
            (Verb::Observe { .. } | Verb::Deadlocks, _) => return None,
            (Verb::Acquire(terms), Some(Answer::Deadlock)) => {
                let closes = terms.no_deadlock && pair.held(1 - side, call.owner).is_some();
                return pair.deadlocked(facts).filter(|_| closes);
            }
            (Verb::Acquire(terms), _) => {
                if terms.session.is_some() && pair.held(1 - side, call.owner).is_none() {
                    return (answer == Some(Answer::NoSession)).then_some(pair);
                }
                pair.leases[side].is_none().then(|| Lease {
                    owner: call.owner,
                    token: None,
                    safe_until: pair.now + facts.least(terms.ttl),
                    most_left: terms.ttl,
                    is_tied: terms.session.is_some(),
                    cap: terms.max_hold.map(|cap| Cap {
                        safe_until: pair.now + facts.least(cap),
                        most_spare: cap - terms.ttl,
                    }),
                })
            }
            (Verb::Renew { ttl }, Some(Answer::Capped)) => {
                let reach = facts.least(ttl) + 2 * ROUNDING;
                return Some(pair.at(held?.cap?.safe_until.saturating_sub(reach)));
            }
            (Verb::Renew { ttl }, _) => match held {
                Some(lease) => Some(lease.renewed(ttl, pair.now + facts.least(ttl))?),
                None => None,
            },
            (Verb::Release | Verb::Check, _) => held,
        };
        let (token, left) = match (lease, answer) {
            (None, Some(Answer::No)) => return Some(pair),
            (Some(_), None) => (None, None),
            (Some(_), Some(Answer::Yes { token, left })) => (token, left),
            _ => return None,
        };
        pair.leases[side] = lease;
        if let Some(left) = left {
            pair = pair.with_left(side, left, facts)?;
        }
        match token {
            _ if call.verb == Verb::Release => Some(pair.ended(side)),
            Some(token) => pair.with_token(side, token),
            None => Some(pair),
        }
    }

    fn with_token(mut self, side: usize, token: u64) -> Option<Self> {
        let fits = match self.leases[side].as_mut()?.token.replace(token) {
            Some(known) => known == token,
            None => token > self.last_tokens[side],
        };
        self.last_tokens[side] = token;
        fits.then_some(self)
    }

    /// A tied lease shows the shorter of its own time and its session's.
    fn with_left(mut self, side: usize, left: u64, facts: &Facts) -> Option<Self> {
        let is_tied = self.leases[side]?.is_tied;
        for side in [side].into_iter().chain(is_tied.then_some(1 - side)) {
            let lease = self.leases[side].as_mut()?;
            (left <= lease.most_left + ROUNDING).then_some(())?;
            lease.safe_until = lease.safe_until.max(self.now + facts.least(left));
            if !is_tied {
                lease.most_left = left;
            }
        }
        Some(self)
    }

    /// At the first moment when each holder can be waiting for the other's lock.
    fn deadlocked(self, facts: &Facts) -> Option<Self> {
        let wait_of = |side: usize| {
            let holder = self.leases[side]?.owner;
            let mut waits = facts.waits.iter();
            waits.find(|call| call.owner == holder && call.lock % 2 != side)
        };
        let waits = [wait_of(0)?, wait_of(1)?];
        let pair = self.at(waits[0].sent).at(waits[1].sent);
        let is_open = |call: &&&Call| call.reply.is_none_or(|(replied, _)| pair.now <= replied);
        (waits[0].owner != waits[1].owner && waits.iter().all(is_open)).then_some(pair)
    }
}

impl Lease {
    /// `None` if that surely passes its cap.
    fn renewed(mut self, ttl: u64, safe_until: u64) -> Option<Self> {
        if let Some(cap) = &mut self.cap {
            let least_gain = ttl.saturating_sub(self.most_left + 2 * ROUNDING);
            cap.most_spare = cap.most_spare.checked_sub(least_gain)?;
        }
        self.safe_until = self.safe_until.max(safe_until);
        self.most_left = self.most_left.max(ttl);
        Some(self)
    }
}

/// Returns why the history is impossible, if it is.
pub(super) fn check(history: &[Call], fastest_clock: f64) -> Result<(), String> {
    for pair in BTreeSet::from_iter(history.iter().map(|call| call.lock / 2)) {
        let calls = history.iter().filter(|call| call.lock / 2 == pair);
        let may_queue = |call: &&Call| matches!(call.verb, Verb::Acquire(terms) if terms.wait > 0);
        let facts = Facts {
            fastest_clock,
            waits: calls.clone().filter(may_queue).collect(),
        };
        search(calls, &facts)?;
    }
    let grants = history
        .iter()
        .filter_map(|call| match (call.verb, call.reply?) {
            (Verb::Acquire(_), (answered, Answer::Yes { token, .. })) => {
                Some((call, answered, token))
            }
            _ => None,
        });
    let grants = Vec::from_iter(grants);
    for (earlier, answered, token) in &grants {
        let is_lower =
            |(later, _, next): &&(&Call, u64, _)| later.sent > *answered && next <= token;
        if let Some((later, ..)) = grants.iter().find(is_lower) {
            return Err(format!(
                "the token did not rise from {earlier:?} to {later:?}"
            ));
        }
    }
    Ok(())
}

fn search<'a>(calls: impl Iterator<Item = &'a Call>, facts: &Facts) -> Result<(), String> {
    let (mut answered, mut lost) = (Vec::<Vec<&Call>>::new(), Vec::new());
    for call in calls {
        answered.resize(answered.len().max(call.client + 1), Vec::new());
        match call.reply {
            Some(_) => answered[call.client].push(call),
            None if matches!(
                call.verb,
                Verb::Check | Verb::Observe { .. } | Verb::Deadlocks
            ) => {}
            None => lost.push(call),
        }
    }
    let replied = |call: &Call| call.reply.unwrap().0;
    // How far each client has come, the pair, and which lost calls have run.
    let mut stack = vec![(vec![0; answered.len()], Pair::default(), BTreeSet::new())];
    let mut seen = HashMap::<_, Vec<BTreeSet<usize>>>::new();
    let mut furthest = None::<&Call>;
    while let Some((places, pair, used)) = stack.pop() {
        let next = answered
            .iter()
            .zip(&places)
            .filter_map(|(calls, place)| calls.get(*place).copied());
        let Some(first_due) = next.clone().min_by_key(|call| replied(call)) else {
            return Ok(());
        };
        let tried = seen.entry((places.clone(), pair)).or_default();
        if pair.now > replied(first_due) || tried.iter().any(|fewer| fewer.is_subset(&used)) {
            continue;
        }
        tried.push(used.clone());
        furthest = furthest
            .filter(|call| replied(call) > replied(first_due))
            .or(Some(first_due));
        for (number, call) in lost
            .iter()
            .enumerate()
            .filter(|(number, _)| !used.contains(number))
        {
            let used = &used | &BTreeSet::from([number]);
            stack.extend(
                pair.after(call, facts)
                    .map(|pair| (places.clone(), pair, used)),
            );
        }
        let expiries = (0..2).filter_map(|side| pair.expired(side));
        stack.extend(expiries.map(|pair| (places.clone(), pair, used.clone())));
        for call in next {
            let mut places = places.clone();
            places[call.client] += 1;
            let after = pair
                .after(call, facts)
                .filter(|pair| pair.now <= replied(first_due));
            stack.extend(after.map(|pair| (places, pair, used.clone())));
        }
    }
    let stuck = furthest.unwrap();
    let is_near = |call: &&Call| {
        let ended = call.reply.map_or(call.sent, |(replied, _)| replied);
        call.sent <= replied(stuck) && stuck.sent <= ended + 1500
    };
    let near = answered.concat().into_iter().chain(lost).filter(is_near);
    let near = String::from_iter(near.map(|call| format!("\n{call:?}")));
    Err(format!("no order explains {stuck:?}, among{near}"))
}

#[test]
fn the_model_tells_possible_histories_from_impossible_ones() {
    let call = |owner: u64, verb, sent, answer: Option<Answer>| Call {
        client: owner as usize,
        lock: 0,
        owner,
        verb,
        sent,
        reply: answer.map(|answer| (sent + 5, answer)),
    };
    let yes = |token, left| {
        Some(Answer::Yes {
            token: Some(token),
            left,
        })
    };
    let plain = Terms {
        ttl: 100,
        ..Terms::default()
    };
    let take = |owner, sent, answer| call(owner, Verb::Acquire(plain), sent, answer);
    let look = |sent, answer| call(0, Verb::Check, sent, answer);
    let (first, no) = (take(0, 0, yes(7, None)), Some(Answer::No));
    let cases = [
        (
            true,
            vec![first.clone(), take(1, 50, no), take(2, 96, yes(8, None))],
        ),
        (true, vec![take(0, 0, None), take(1, 50, no)]),
        (true, vec![take(0, 0, None), take(1, 50, yes(8, None))]),
        (
            true,
            vec![
                first.clone(),
                call(0, Verb::Release, 10, None),
                take(1, 20, yes(8, None)),
            ],
        ),
        // Held twice, a token that falls, lost early, brought back, refilled, and refused when free.
        (false, vec![first.clone(), take(1, 90, yes(8, None))]),
        (false, vec![first.clone(), take(1, 200, yes(6, None))]),
        (false, vec![first.clone(), take(1, 10, None), look(50, no)]),
        (
            false,
            vec![first.clone(), look(110, no), look(120, yes(7, Some(1)))],
        ),
        (
            false,
            vec![
                first.clone(),
                look(50, yes(7, Some(50))),
                look(60, yes(7, Some(90))),
            ],
        ),
        (false, vec![take(1, 50, no)]),
    ];
    let judge = |is_possible, history: &[Call]| {
        assert_eq!(check(history, 1.0).is_ok(), is_possible, "{history:#?}");
    };
    for (is_possible, history) in cases {
        judge(is_possible, &history);
    }

    let twin = |call| Call { lock: 1, ..call };
    let tied = Verb::Acquire(Terms {
        ttl: 9000,
        session: Some(7),
        ..plain
    });
    let tie = |sent, answer| twin(call(0, tied, sent, answer));
    let (held, unheld) = (yes(8, Some(1)), Some(Answer::NoSession));
    for (is_possible, rest) in [
        (true, vec![tie(110, unheld)]),
        (false, vec![tie(10, unheld)]),
        (true, vec![tie(10, yes(8, None)), twin(look(110, no))]),
        (false, vec![tie(10, yes(8, None)), twin(look(50, no))]),
        (
            false,
            vec![tie(10, yes(8, None)), look(110, no), twin(look(120, held))],
        ),
    ] {
        judge(is_possible, &[vec![first.clone()], rest].concat());
    }

    let capped = Verb::Acquire(Terms {
        max_hold: Some(150),
        ..plain
    });
    for (is_possible, sent, left, answer) in [
        (true, 30, 70, yes(7, None)),
        (false, 30, 70, Some(Answer::Capped)),
        (true, 70, 30, Some(Answer::Capped)),
        (false, 70, 30, yes(7, None)),
    ] {
        let renew = call(0, Verb::Renew { ttl: 100 }, sent + 5, answer);
        let grant = call(0, capped, 0, yes(7, None));
        judge(is_possible, &[grant, look(sent, yes(7, Some(left))), renew]);
    }

    for (is_possible, known, token, owner) in [
        (true, 0, 7, Some(0)),
        (false, 7, 7, Some(0)),
        (false, 7, 0, None),
        (false, 0, 6, Some(0)),
    ] {
        let (verb, answer) = (
            Verb::Observe { known, wait: 50 },
            Answer::Holder { token, owner },
        );
        judge(
            is_possible,
            &[first.clone(), call(1, verb, 20, Some(answer))],
        );
    }

    let waits = Verb::Acquire(Terms {
        wait: 50,
        no_deadlock: true,
        ..plain
    });
    for (is_possible, other_answer) in [(true, None), (false, no)] {
        let history = [
            first.clone(),
            twin(take(1, 0, yes(8, None))),
            call(1, waits, 10, other_answer),
            twin(call(0, waits, 20, Some(Answer::Deadlock))),
        ];
        judge(is_possible, &history);
    }
}
