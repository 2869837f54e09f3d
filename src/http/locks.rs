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
use crate::engine::Handle;
use crate::table::{DATABASES, Db, PastLease, Report};
use crate::users::User;

/// How many holders of one lock are shown, and how many waiters.
const SHOWN: usize = 100;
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

    /// The most contended names, and the latest leases that expired or were broken.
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
            (counts, rows, history(&locks, &reader, |_| true), locks.now)
        });
        let (counts, rows, history, now) = found.await?;
        let contended = rows.iter().zip(counts);
        let contended =
            contended.map(|((db, report), count)| describe::contended(*db, report, count));
        Ok(json!({
            "contended": Value::from_iter(contended),
            "history": describe::history(&history, now),
        }))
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
        let found = self.engine.locks(move |mut locks| {
            let report = locks.view(db).report(&name, SHOWN);
            let is_its = |lease: &PastLease| lease.db == db && *lease.name == *name;
            (report, history(&locks, &reader, is_its), locks.now)
        });
        let (report, history, now) = found.await?;
        let mut lock = describe::lock(db, &report);
        lock["history"] = describe::history(&history, now);
        Ok(lock)
    }
}

fn glance(locks: &mut Locks, names: &[Name]) -> Vec<(Db, Report)> {
    let row = |(db, name): &Name| (*db, locks.view(*db).glance(name));
    names.iter().map(row).collect()
}

fn history(locks: &Locks, reader: &User, is_wanted: impl Fn(&PastLease) -> bool) -> Vec<PastLease> {
    let leases = locks
        .table
        .activity()
        .history
        .iter()
        .filter(|it| it.flushed().is_none());
    let wanted = leases.filter(|lease| is_wanted(lease) && reader.may_read_kept(&lease.name));
    wanted.take(PAST_LEASES).cloned().collect()
}
