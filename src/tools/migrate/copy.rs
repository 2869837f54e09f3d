//! One pass over Redis, into a table. A check is such a pass too, and throws its table away.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::node::Node;
use super::reading::{Key, Reader};
use super::selection::{Fate, Selection};
use crate::clock::{Now, Time, unslewed};
use crate::commit::image::Image;
use crate::commit::startup::millis;
use crate::escape::escape;
use crate::resp::parse_double;
use crate::table::{Change, DATABASES, Db, End, Kind, OriginId, Table, Token, View};
use crate::tools::info::Info;
use crate::tools::output::Progress;
use crate::version::Version;

/// Of the keys with one fate, this many are named, each by this many bytes.
const NAMED_KEYS: usize = 20;
const NAMED_BYTES: usize = 200;

pub(super) struct Copy {
    /// Its lease clock stands at the moment of the freeze.
    pub image: Image,
    /// How many keys of each type are carried, by database.
    pub carried: BTreeMap<u32, BTreeMap<&'static str, usize>>,
    pub fates: BTreeMap<Fate, Listing>,
    /// Keys that `--match` left out.
    pub unmatched: usize,
    pub took: Duration,
}

#[derive(Default)]
pub(super) struct Listing {
    pub count: usize,
    /// The first few, safe to print.
    pub named: Vec<String>,
}

#[derive(Default)]
struct Batch {
    keys: Vec<Key>,
    /// A holder can renew neither while Redis is frozen nor during the wait.
    time_lost: u64,
}

impl Copy {
    /// `frozen_at` is a reading of [`unslewed`]. The new server will first serve after `wait`.
    pub(super) async fn take(
        node: &mut Node,
        info: &Info,
        selection: &Selection,
        frozen_at: Duration,
        wait: Duration,
    ) -> Result<Self> {
        let (began, mut copy) = (unslewed(), Self::empty(wait));
        let (mut reader, mut progress) = (Reader::new(node, info).await?, Progress::new());
        let (total, mut seen) = (info.key_count(), 0);
        for db in info.databases() {
            reader.select(db).await?;
            let (mut cursor, mut unstored) = (Some(0), Batch::default());
            while let Some(from) = cursor {
                let (next, mut names) = reader.scan(from).await?;
                cursor = (next != 0).then_some(next);
                let found = names.len();
                seen += found;
                progress.show(format_args!("Reading key {seen} of about {total}"));
                names.retain(|name| selection.includes(name));
                copy.unmatched += found - names.len();
                let is_wanted = |key: &Key| selection.fate(key).is_carried();
                let storing = async {
                    // The request leaves first, so Redis works on it meanwhile.
                    tokio::task::yield_now().await;
                    copy.add_all(db, unstored, selection)
                };
                let (keys, ()) = tokio::try_join!(reader.read(names, is_wanted), storing)?;
                let time_lost = millis(unslewed() - frozen_at + wait);
                unstored = Batch { keys, time_lost };
            }
            copy.add_all(db, unstored, selection)?;
        }
        copy.took = unslewed() - began;
        Ok(copy)
    }

    fn empty(wait: Duration) -> Self {
        let (mut table, written) = (Table::default(), SystemTime::now());
        let since_epoch = written.duration_since(SystemTime::UNIX_EPOCH);
        table.discard_effects();
        table.raise_version(Version::LATEST);
        table.skip_tokens_to(Token::first(Now {
            lease_micros: 0,
            wall_offset_micros: since_epoch.unwrap_or_default().as_micros() as i64,
        }));
        Self {
            image: Image {
                table,
                stamp: Time(0),
                wait,
                written,
            },
            carried: BTreeMap::new(),
            fates: BTreeMap::new(),
            unmatched: 0,
            took: Duration::ZERO,
        }
    }

    fn add_all(&mut self, db: u32, batch: Batch, selection: &Selection) -> Result<()> {
        let mut keys = batch.keys.into_iter();
        keys.try_for_each(|key| self.add(db, key, selection, batch.time_lost))
    }

    fn add(&mut self, db: u32, mut key: Key, selection: &Selection, time_lost: u64) -> Result<()> {
        if db as usize >= DATABASES {
            key.obstacle = Some(format!("Leasehold's last database is {}", DATABASES - 1));
        }
        let fate = selection.fate(&key);
        if fate.is_carried() {
            let table = &mut self.image.table;
            let mut view = table.view(db as Db, Now::default(), OriginId::UNKNOWN);
            if view.get(&key.name).is_some() {
                return Ok(());
            }
            // Redis keeps a key through the millisecond in which its TTL is 0.
            let ends = |left| Time(1).plus(left).plus(time_lost);
            store(&mut view, &key, ends)?;
            let types = self.carried.entry(db).or_default();
            *types.entry(key.kind.name()).or_default() += 1;
        }
        let listing = self.fates.entry(fate).or_default();
        listing.count += 1;
        if listing.named.len() < NAMED_KEYS {
            listing.named.push(describe(db, &key));
        }
        Ok(())
    }

    /// The keys that stop the move.
    pub(super) fn obstacles(&self) -> impl Iterator<Item = &Listing> {
        let stopping = self.fates.iter().filter(|(fate, _)| fate.stops_the_move());
        stopping.map(|(_, listing)| listing)
    }
}

/// `ends` makes a deadline of a TTL.
fn store(view: &mut View, key: &Key, ends: impl Fn(u64) -> Time) -> Result<()> {
    let deadline = key.ttl.map_or(Time::NEVER, &ends);
    let (items, pairs) = (key.parts.iter(), key.parts.as_chunks().0.iter());
    let changes: Vec<Change> = match key.kind {
        Kind::String => {
            view.put(&key.name, &key.parts[0], deadline);
            return Ok(());
        }
        Kind::Hash => {
            let fields = pairs.map(|[field, value]| Change::SetField { field, value });
            let timed =
                |&(at, left): &(usize, _)| Change::FieldDeadline(&key.parts[at], ends(left));
            fields.chain(key.field_ttls.iter().map(timed)).collect()
        }
        Kind::List => items.map(|item| Change::Push(End::Back, item)).collect(),
        Kind::Set => items.map(|member| Change::AddMember(member)).collect(),
        Kind::Sorted => pairs
            .map(|[member, score]| Some(Change::SetScore(member, parse_double(score)?)))
            .collect::<Option<_>>()
            .with_context(|| format!("{} has a score that is no number", escape(&key.name)))?,
        Kind::Leases => unreachable!("Redis has no such type"),
    };
    let items = view.edit_each(&key.name, key.kind, changes, |_, change| Some(change));
    ensure!(items > 0, "Redis gave nothing of {}", escape(&key.name));
    view.set_deadline(&key.name, deadline);
    Ok(())
}

fn describe(db: u32, key: &Key) -> String {
    let name = match key.name.split_at_checked(NAMED_BYTES) {
        Some((start, [_, ..])) => escape(start) + "...",
        _ => escape(&key.name),
    };
    match &key.obstacle {
        Some(obstacle) => format!("{name} (database {db}): {obstacle}"),
        None => format!("{name} (database {db}, {})", key.kind.name()),
    }
}
