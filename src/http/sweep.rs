//! Walks over every key of every database, in slices that each take the engine very little time.

use std::sync::Arc;
use std::time::Duration;

use memchr::memmem::Finder;
use tokio::time::sleep;

use super::inspector::{Inspector, Locks, Unavailable};
use crate::clock::Time;
use crate::escape::escape;
use crate::glob::Glob;
use crate::limits;
use crate::table::{DATABASES, Db, Entry, HolderQuery, Kind, View};
use crate::users::User;

/// The work of one slice, in units of about the time that it takes to compare one byte.
const SLICE_WORK: usize = 48 * 1024;
const ENTRY_WORK: usize = 16;
const ESCAPE_WORK: usize = 8;
/// Leaves most of the engine's time to clients, even when few are speaking.
const PAUSE: Duration = Duration::from_millis(1);

pub(super) const RANKED: usize = 10;
pub(super) const MATCHES: usize = 50;

pub(super) type Name = (Db, Vec<u8>);

pub(super) trait Visitor: Send + 'static {
    /// Returns the work that it did.
    fn visit(&mut self, view: &View, entry: &Entry) -> usize;

    fn has_enough(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Default)]
struct Place {
    db: Db,
    cursor: usize,
}

/// Visits only the keys that `reader` may read.
pub(super) async fn sweep<V: Visitor>(
    engine: &Inspector,
    reader: &Arc<User>,
    mut visitor: V,
) -> Result<V, Unavailable> {
    let mut next = Some(Place::default());
    while let Some(place) = next {
        let reader = reader.clone();
        let step = move |locks: Locks| (slice(locks, &reader, place, &mut visitor), visitor);
        (next, visitor) = engine.locks(step).await?;
        sleep(PAUSE).await;
    }
    Ok(visitor)
}

/// Returns where to go on, if anywhere.
fn slice(
    mut locks: Locks,
    reader: &User,
    from: Place,
    visitor: &mut impl Visitor,
) -> Option<Place> {
    let mut work = 0;
    for db in from.db..DATABASES as Db {
        let view = locks.view(db);
        let mut passed = if db == from.db { from.cursor } else { 0 };
        for (cursor, entry) in view.scan(passed) {
            // Stepping over an empty slot costs about as much as reading a full one.
            work += ENTRY_WORK * (cursor - passed);
            passed = cursor;
            // Any other key can be megabytes long.
            if let Some(entry) = entry.filter(|it| it.key().len() <= limits::LOCK_TEXT_BYTES) {
                work += reader.reading_work(entry.key());
                if reader.may_read(entry.key()) {
                    work += visitor.visit(&view, entry);
                }
            }
            if visitor.has_enough() {
                return None;
            }
            if work >= SLICE_WORK {
                return Some(Place { db, cursor });
            }
        }
    }
    None
}

/// The names held longest, each with when it was granted. Keys with no TTL are ranked apart:
/// old counters would hide every lock.
#[derive(Clone, Default)]
pub(super) struct Oldest {
    pub expiring: Vec<(u64, Name)>,
    pub lasting: Vec<(u64, Name)>,
}

impl Visitor for Oldest {
    fn visit(&mut self, view: &View, entry: &Entry) -> usize {
        let granted = view.age(entry).map(|age| view.now.time().0 - age);
        let expires = entry.ends() != Time::NEVER || entry.kind() == Kind::Leases;
        let ranking = if expires {
            &mut self.expiring
        } else {
            &mut self.lasting
        };
        let places = |granted: &u64| ranking.get(RANKED - 1).is_none_or(|last| *granted < last.0);
        let Some(granted) = granted.filter(places) else {
            return 0;
        };
        let rank = ranking.partition_point(|(other, _)| *other <= granted);
        ranking.insert(rank, (granted, (view.db, entry.key().to_vec())));
        ranking.truncate(RANKED);
        4 * ENTRY_WORK + entry.key().len()
    }
}

/// Names that contain a text in either ASCII case or, if it has a `*`, match it as a pattern, and
/// those that it names a holder of. A name is tried as it is, and as the page shows it.
pub(super) struct Search {
    pub found: Vec<Name>,
    text: String,
    may_have_escapes: bool,
    part: Finder<'static>,
    pattern: Option<Glob>,
    work_per_byte: usize,
    lowered: Vec<u8>,
}

impl Search {
    pub(super) fn new(text: &str) -> Self {
        let lowered = text.to_ascii_lowercase();
        let literal = lowered.replace('\\', r"\\");
        let pattern = text.contains('*').then(|| Glob::new(literal.as_bytes()));
        Self {
            found: Vec::new(),
            text: text.into(),
            may_have_escapes: text.contains('\\'),
            part: Finder::new(&lowered).into_owned(),
            work_per_byte: pattern.as_ref().map_or(1, |_| 2 + literal.len() / 32),
            pattern: pattern.and_then(Result::ok),
            lowered: Vec::new(),
        }
    }

    fn fits(&mut self, name: &[u8]) -> bool {
        name.clone_into(&mut self.lowered);
        self.lowered.make_ascii_lowercase();
        let name = &self.lowered;
        self.part.find(name).is_some() || self.pattern.as_ref().is_some_and(|it| it.matches(name))
    }
}

impl Visitor for Search {
    fn visit(&mut self, view: &View, entry: &Entry) -> usize {
        let name = entry.key();
        let shown = self.may_have_escapes.then(|| escape(name));
        let fits = self.fits(name) || shown.as_ref().is_some_and(|it| self.fits(it.as_bytes()));
        let holder = HolderQuery::Any(self.text.as_bytes());
        if fits || view.is_held_by(entry, &[holder]) {
            self.found.push((view.db, name.to_vec()));
        }
        let escaping = shown.map_or(0, |it| it.len() * (ESCAPE_WORK + self.work_per_byte));
        name.len() * self.work_per_byte + escaping + holder.work(entry)
    }

    /// One more than is shown tells that there are more.
    fn has_enough(&self) -> bool {
        self.found.len() > MATCHES
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::ManualClock;
    use crate::clock::LeaseClock;
    use crate::table::{OriginId, Table};

    impl Visitor for Vec<Name> {
        fn visit(&mut self, view: &View, entry: &Entry) -> usize {
            self.push((view.db, entry.key().to_vec()));
            0
        }
    }

    #[test]
    fn slices_are_bounded_and_together_visit_every_key_once() {
        let now = LeaseClock::new(Arc::new(ManualClock::new())).now();
        let (mut table, mut all) = (Table::default(), Vec::new());
        for (db, number) in [0, 7, 15]
            .into_iter()
            .flat_map(|db| (0..5000).map(move |n| (db, n)))
        {
            let name = format!("job:{number}").into_bytes();
            let mut view = table.view(db, now, OriginId::UNKNOWN);
            view.put(&name, b"owner", Time::NEVER);
            all.push((db, name));
        }
        let users = crate::users::Directory::new(None).current();
        let (mut seen, mut next) = (Vec::new(), Some(Place::default()));
        while let Some(place) = next {
            let (table, before) = (&mut table, seen.len());
            next = slice(Locks { table, now }, users.default_user(), place, &mut seen);
            assert!(seen.len() - before <= SLICE_WORK / ENTRY_WORK);
        }
        seen.sort();
        all.sort();
        assert_eq!(seen, all);
    }
}
