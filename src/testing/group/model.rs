//! Judges what clients saw: there must be one order of the calls, each at a moment between its
//! request and its reply, in which a single server could have given those replies.

use std::collections::{BTreeSet, HashMap};

/// The MAXHOLD that an owner asks for.
pub(super) fn max_hold(owner: u64) -> Option<u64> {
    (owner % 5 == 4).then_some(1550)
}

/// Times are the simulation's true milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    pub client: usize,
    pub lock: u64,
    /// No owner asks for a lock twice.
    pub owner: u64,
    pub verb: Verb,
    pub sent: u64,
    /// When it came, and what it was. With none, the call ran at any later time or never.
    pub reply: Option<(u64, Answer)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Acquire { ttl: u64 },
    Renew { ttl: u64 },
    Release,
    Check,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    No,
    /// `-MAXHOLD`
    Capped,
    Yes {
        token: Option<u64>,
        left: Option<u64>,
    },
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Lock {
    /// The earliest that it can be by now.
    now: u64,
    lease: Option<Lease>,
    last_token: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Lease {
    owner: u64,
    token: Option<u64>,
    /// It may end late, in an outage, but never before this.
    safe_until: u64,
    /// Only a renewal may raise the time left.
    most_left: u64,
}

impl Lock {
    fn expired(self) -> Option<Self> {
        let now = self.now.max(self.lease?.safe_until);
        Some(Self {
            now,
            lease: None,
            ..self
        })
    }

    /// The lock after the call, if the call could have been answered as it was.
    fn after(mut self, call: &Call, fastest_clock: f64) -> Option<Self> {
        self.now = self.now.max(call.sent);
        let ends = |millis: u64| self.now + (millis as f64 / fastest_clock) as u64;
        let held = self.lease.filter(|lease| lease.owner == call.owner);
        if let (Verb::Renew { ttl }, Some(cap), Some(_)) = (call.verb, max_hold(call.owner), held) {
            match call.reply {
                Some((_, Answer::Capped)) => return Some(self),
                _ if ttl > cap => return None,
                _ => {}
            }
        }
        let lease = match call.verb {
            Verb::Acquire { ttl } => self.lease.is_none().then(|| Lease {
                owner: call.owner,
                token: None,
                safe_until: ends(ttl),
                most_left: ttl,
            }),
            Verb::Renew { ttl } => held.map(|lease| Lease {
                safe_until: lease.safe_until.max(ends(ttl)),
                most_left: lease.most_left.max(ttl),
                ..lease
            }),
            Verb::Release | Verb::Check => held,
        };
        let (mut lease, token, left) = match (lease, call.reply.map(|(_, answer)| answer)) {
            (None, Some(Answer::No)) => return Some(self),
            (Some(lease), None) => (lease, None, None),
            (Some(lease), Some(Answer::Yes { token, left })) => (lease, token, left),
            _ => return None,
        };
        if let Some(left) = left {
            // Rounding may add a millisecond.
            (left <= lease.most_left + 1).then_some(())?;
            (lease.most_left, lease.safe_until) = (left, lease.safe_until.max(ends(left)));
        }
        if let Some(token) = token {
            lease
                .token
                .map_or(token > self.last_token, |known| known == token)
                .then_some(())?;
            (lease.token, self.last_token) = (Some(token), token);
        }
        self.lease = Some(lease).filter(|_| call.verb != Verb::Release);
        Some(self)
    }
}

/// Returns why the history is impossible, if it is.
pub(super) fn check(history: &[Call], fastest_clock: f64) -> Result<(), String> {
    for lock in BTreeSet::from_iter(history.iter().map(|call| call.lock)) {
        search(
            history.iter().filter(|call| call.lock == lock),
            fastest_clock,
        )?;
    }
    let grants = history
        .iter()
        .filter_map(|call| match (call.verb, call.reply?) {
            (Verb::Acquire { .. }, (answered, Answer::Yes { token, .. })) => {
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

fn search<'a>(calls: impl Iterator<Item = &'a Call>, fastest_clock: f64) -> Result<(), String> {
    let (mut answered, mut lost) = (Vec::<Vec<&Call>>::new(), Vec::new());
    for call in calls {
        answered.resize(answered.len().max(call.client + 1), Vec::new());
        match call.reply {
            Some(_) => answered[call.client].push(call),
            None if call.verb != Verb::Check => lost.push(call),
            None => {}
        }
    }
    let replied = |call: &Call| call.reply.unwrap().0;
    // How far each client has come, the lock, and which lost calls have run.
    let mut stack = vec![(vec![0; answered.len()], Lock::default(), BTreeSet::new())];
    let mut seen = HashMap::<_, Vec<BTreeSet<usize>>>::new();
    let mut furthest = None::<&Call>;
    while let Some((places, lock, used)) = stack.pop() {
        let next = answered
            .iter()
            .zip(&places)
            .filter_map(|(calls, place)| calls.get(*place).copied());
        let Some(first_due) = next.clone().min_by_key(|call| replied(call)) else {
            return Ok(());
        };
        let tried = seen.entry((places.clone(), lock)).or_default();
        if lock.now > replied(first_due) || tried.iter().any(|fewer| fewer.is_subset(&used)) {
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
                lock.after(call, fastest_clock)
                    .map(|lock| (places.clone(), lock, used)),
            );
        }
        stack.extend(
            lock.expired()
                .map(|lock| (places.clone(), lock, used.clone())),
        );
        for call in next {
            let mut places = places.clone();
            places[call.client] += 1;
            let after = lock
                .after(call, fastest_clock)
                .filter(|lock| lock.now <= replied(first_due));
            stack.extend(after.map(|lock| (places, lock, used.clone())));
        }
    }
    Err(format!("no order explains {:?}", furthest.unwrap()))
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
    let take = |owner, sent, answer| call(owner, Verb::Acquire { ttl: 100 }, sent, answer);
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
                first,
                look(50, yes(7, Some(50))),
                look(60, yes(7, Some(90))),
            ],
        ),
        (false, vec![take(1, 50, no)]),
    ];
    for (is_possible, history) in cases {
        assert_eq!(check(&history, 1.0).is_ok(), is_possible, "{history:#?}");
    }
}
