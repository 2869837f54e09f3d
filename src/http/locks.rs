//! The status page's questions about locks.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::describe;
use super::inspector::{Inspector, Locks, Unavailable};
use super::question::Question;
use super::sweep::{MATCHES, Name, Oldest, RANKED, Search, sweep};
use crate::clock::Now;
use crate::commands::readable_cycles;
use crate::engine::Handle;
use crate::limits;
use crate::table::{BlockedName, DATABASES, Db, PastLease, PastList, Report};
use crate::users::User;

/// How many holders of one lock are shown, and how many waiters.
const SHOWN: usize = 100;
const BLOCKED: usize = 20;
const CYCLES: usize = 10;
/// Of expiries, and as many of breaks and flushes.
const PAST_LEASES: usize = 20;
/// A ranking is reused for this long, or for `REST_PER_SWEEP` times what it took if that is more.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const REST_PER_SWEEP: u32 = 4;

type Answer = Result<Value, Unavailable>;

pub(super) struct Lookout {
    pub engine: Inspector,
    /// The latest ranking of each user. Viewers queue here, so one user's share one sweep.
    rankings: Mutex<HashMap<Arc<str>, Ranking>>,
    searching: Mutex<()>,
}

struct Ranking {
    oldest: Oldest,
    serves_until: Instant,
}

impl Lookout {
    pub(super) fn new(engine: Handle) -> Self {
        Self {
            engine: Inspector::new(engine),
            rankings: Mutex::default(),
            searching: Mutex::default(),
        }
    }

    /// Shows only the names that `reader` may read.
    pub(super) async fn answer(&self, question: Question, reader: &Arc<User>) -> Answer {
        let reader = reader.clone();
        match question {
            Question::Figures => Ok(json!(self.engine.figures().await?)),
            Question::Activity => self.activity(reader).await,
            Question::Longest => self.longest(reader).await,
            Question::Search(text) => self.search(text, reader).await,
            Question::Lock(db, name) => self.lock(db, name, reader).await,
        }
    }

    /// Deadlocks, blocked and contended names, and the latest leases that expired or were broken.
    async fn activity(&self, reader: Arc<User>) -> Answer {
        let found = self.engine.locks(move |mut locks| {
            let contended = locks.table.activity().contended(locks.now.time());
            let mut contended: Vec<_> = contended
                .filter(|(_, name, _)| reader.may_read_kept(name))
                .map(|(db, name, n)| (Reverse(n), db, name))
                .collect();
            if contended.len() > RANKED {
                contended.select_nth_unstable(RANKED);
                contended.truncate(RANKED);
            }
            contended.sort_unstable();
            let owned = |(Reverse(count), db, name): (_, _, &[u8])| (count, (db, name.to_vec()));
            let (counts, names): (Vec<u64>, Vec<Name>) = contended.into_iter().map(owned).unzip();
            let rows = glance(&mut locks, &names);
            let blocked = blocked(&mut locks, &reader);
            let deadlocks = deadlocks(&mut locks, &reader);
            (
                counts,
                rows,
                blocked,
                deadlocks,
                Past::read(&locks, &reader, |_| true),
            )
        });
        let (counts, rows, [blocked, exempt], deadlocks, past) = found.await?;
        let contended = rows.iter().zip(counts);
        let contended =
            contended.map(|((db, report), count)| describe::contended(*db, report, count));
        Ok(past.add_to(json!({
            "deadlocks": deadlocks.1,
            "deadlock_count": deadlocks.0,
            "blocked": describe::rows(&blocked.1),
            "blocked_count": blocked.0,
            "exempt": describe::rows(&exempt.1),
            "exempt_count": exempt.0,
            "contended": Value::from_iter(contended),
        })))
    }

    async fn longest(&self, reader: Arc<User>) -> Answer {
        let Oldest { expiring, lasting } = self.ranking(&reader).await?;
        let lists: [Vec<Name>; 2] = [expiring, lasting].map(|list| {
            // The user's rights may have changed since the sweep.
            let names = list.into_iter().map(|(_, name)| name);
            names.filter(|(_, name)| reader.may_read(name)).collect()
        });
        let found = self
            .engine
            .locks(move |mut locks| lists.map(|names| glance(&mut locks, &names)));
        // Since the sweep, some have been freed and some have changed hands.
        let [expiring, lasting] = found.await?.map(|mut rows| {
            rows.retain(|(_, report)| report.summary.age.is_some());
            rows.sort_by_key(|(_, report)| Reverse(report.summary.age));
            describe::rows(&rows)
        });
        Ok(json!({ "expiring": expiring, "lasting": lasting }))
    }

    async fn ranking(&self, reader: &Arc<User>) -> Result<Oldest, Unavailable> {
        let mut rankings = self.rankings.lock().await;
        let began = Instant::now();
        rankings.retain(|_, ranking| began < ranking.serves_until);
        if let Some(ranking) = rankings.get(&reader.name) {
            return Ok(ranking.oldest.clone());
        }
        let oldest = sweep(&self.engine, reader, Oldest::default()).await?;
        let rest = (began.elapsed() * REST_PER_SWEEP).max(SHORTEST_REST);
        let ranking = Ranking {
            oldest: oldest.clone(),
            serves_until: Instant::now() + rest,
        };
        rankings.insert(reader.name.clone(), ranking);
        Ok(oldest)
    }

    async fn search(&self, text: String, reader: Arc<User>) -> Answer {
        let _alone = self.searching.lock().await;
        let mut names = sweep(&self.engine, &reader, Search::new(&text))
            .await?
            .found;
        let more = names.len() > MATCHES;
        names.truncate(MATCHES);
        names.retain(|(_, name)| name != text.as_bytes());
        names.sort_unstable();
        let found = self.engine.locks(move |mut locks| {
            // The very name comes first, however many others contain it.
            let exact = (0..DATABASES as Db).map(|db| (db, text.clone().into_bytes()));
            let exact = exact.filter(|(_, name)| reader.may_read(name));
            let mut rows = glance(&mut locks, &exact.chain(names).collect::<Vec<_>>());
            rows.retain(|(_, report)| report.summary.kind.is_some() || report.summary.waiters > 0);
            rows
        });
        Ok(json!({ "locks": describe::rows(&found.await?), "more": more }))
    }

    async fn lock(&self, db: Db, name: Vec<u8>, reader: Arc<User>) -> Answer {
        let viewer = reader.clone();
        let found = self.engine.locks(move |mut locks| {
            let report = locks.view(db).report(&name, SHOWN);
            // A flush has no name, and may have ended a lease on any.
            let is_its = |lease: &PastLease| {
                lease.db == db && (lease.flushed().is_some() || *lease.name == *name)
            };
            (report, Past::read(&locks, &reader, is_its))
        });
        let (report, past) = found.await?;
        Ok(past.add_to(describe::lock_with_sessions(db, &report, &viewer)))
    }
}

fn glance(locks: &mut Locks, names: &[Name]) -> Vec<(Db, Report)> {
    let row = |(db, name): &Name| (*db, locks.view(*db).glance(name));
    names.iter().map(row).collect()
}

/// How many names are blocked, and the first of them. Those that are exempt come second.
fn blocked(locks: &mut Locks, reader: &User) -> [(usize, Vec<(Db, Report)>); 2] {
    let mut names = locks.table.blocked_names(locks.now.time());
    // Past this, a user with many patterns is shown only those that are blocked longest.
    let mut work = 0;
    names.retain(|it| {
        work += reader.reading_work(&it.name);
        work <= limits::RIGHTS_WORK && reader.may_read(&it.name)
    });
    [false, true].map(|is_exempt| {
        let names = names.iter().filter(|it| it.is_exempt == is_exempt);
        let row = |it: &BlockedName| (it.db, locks.view(it.db).glance(&it.name));
        (
            names.clone().count(),
            names.take(BLOCKED).map(row).collect(),
        )
    })
}

/// How many cycles there are, and the first of them.
fn deadlocks(locks: &mut Locks, reader: &User) -> (usize, Value) {
    let found = locks.table.recent_deadlocks(locks.now.time());
    let cycles = Vec::from_iter(readable_cycles(&found, reader));
    let shown = cycles.iter().take(CYCLES);
    let shown = shown.map(|cycle| describe::cycle(cycle, locks.now));
    (cycles.len(), shown.collect())
}

/// The latest of each list of the history, and how far back each goes.
struct Past {
    leases: Vec<PastLease>,
    expiries_reach: Option<u64>,
    breaks_reach: Option<u64>,
    now: Now,
}

impl Past {
    fn read(locks: &Locks, reader: &User, is_wanted: impl Fn(&PastLease) -> bool) -> Self {
        let (history, now) = (&locks.table.activity().history, locks.now);
        let (mut leases, mut counts) = (Vec::new(), [0; 2]);
        for lease in history.iter().filter(|lease| is_wanted(lease)) {
            let count = &mut counts[lease.list() as usize];
            let may_see = || lease.flushed().is_some() || reader.may_read_kept(&lease.name);
            if *count < PAST_LEASES && may_see() {
                *count += 1;
                leases.push(lease.clone());
            }
        }
        Self {
            leases,
            expiries_reach: history.reach(PastList::Expiries, now.time()),
            breaks_reach: history.reach(PastList::Breaks, now.time()),
            now,
        }
    }

    fn add_to(self, mut answer: Value) -> Value {
        answer["history"] = describe::history(&self.leases, self.now);
        answer["expiries_reach_ms"] = self.expiries_reach.into();
        answer["breaks_reach_ms"] = self.breaks_reach.into();
        answer
    }
}
