//! Seeded histories over every type of value. The table must equal a plain map, a replay of its
//! batches, and its own running counts; captures and scans run alongside.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;

use super::{SHARED, millis, range, request};
use crate::clock::Time;
use crate::table::{
    Change, Claim, Db, End, Entry, Holding, Kind, MaxHold, Origin, OriginId, SessionLease, Table,
    Token, Value, View, deadline_footprint, member_footprint,
};
use crate::version::Version;

/// Pairs of a name and a value: fields, members with scores, or items with no value.
type Items = Vec<(Vec<u8>, Vec<u8>)>;

/// A key of a Redis type. The model leaves keys of type `lease` to the tests of the commands.
#[derive(Clone, Debug, PartialEq)]
struct Plain {
    kind: Kind,
    items: Items,
    token: Token,
    deadline: Time,
    field_deadlines: BTreeMap<Vec<u8>, Time>,
}

impl Plain {
    /// Drops the fields that have ended, and says whether anything is left of the key.
    fn outlasts(&mut self, now: Time) -> bool {
        let deadlines = &mut self.field_deadlines;
        (self.items).retain(|(name, _)| deadlines.get(name).is_none_or(|ends| *ends > now));
        deadlines.retain(|_, ends| *ends > now);
        self.deadline > now && !self.items.is_empty()
    }
}

type Model = BTreeMap<(Db, Vec<u8>), Plain>;

fn plain(entry: &Entry) -> Plain {
    let pair = |name: &[u8], value: &[u8]| (name.to_vec(), value.to_vec());
    let mut items: Items = match entry.value() {
        None | Some(Value::String(_)) => vec![pair(entry.string().unwrap(), b"")],
        Some(Value::Hash(hash)) => hash.fields().iter().map(|(f, v)| pair(f, v)).collect(),
        Some(Value::List(items)) => items.iter().map(|item| pair(item, b"")).collect(),
        Some(Value::Set(members)) => members.iter().map(|(m, ())| pair(m, b"")).collect(),
        Some(Value::Sorted(set)) => set.iter_from(0).map(|(m, s)| pair(m, &[s as u8])).collect(),
        Some(Value::Leases(leases)) => {
            let holders = leases
                .holders()
                .map(|h| (&h.owner, h.claim, h.grant, h.max_hold));
            let (holders, receipts) = (
                Vec::from_iter(holders),
                Vec::from_iter(leases.receipts.iter()),
            );
            let all = format!(
                "{holders:?} {receipts:?} {:?}",
                (leases.stock, leases.units())
            );
            vec![pair(all.as_bytes(), b"")]
        }
    };
    if entry.kind() != Kind::List {
        items.sort();
    }
    let deadline = |(name, _): &(Vec<u8>, _)| Some((name.clone(), entry.hash()?.deadline(name)));
    let deadlines = items.iter().filter_map(deadline);
    Plain {
        kind: entry.kind(),
        field_deadlines: deadlines.filter(|it| it.1 != Time::NEVER).collect(),
        items,
        token: entry.token(),
        deadline: entry.deadline(),
    }
}

fn entries(table: &Table) -> impl Iterator<Item = ((Db, Vec<u8>), &Entry)> {
    (0..2).flat_map(|db| {
        let entries = table.keyspaces[db as usize].entries_from(0);
        entries.map(move |(_, entry)| ((db, entry.key().to_vec()), entry))
    })
}

/// All that is stored, ended or not.
fn stored(table: &Table) -> impl PartialEq + std::fmt::Debug + use<> {
    let keys = entries(table).map(|(key, entry)| (key, (plain(entry), entry.grant())));
    let counts = (
        table.holder_count(),
        table.next_deadline(),
        table.last_token(),
    );
    let ties = table.keyspaces[..2].iter().map(|keyspace| {
        let ties = keyspace.entries_from(0).flat_map(|(id, entry)| {
            let ties = keyspace.ties.on(id);
            ties.map(|(lease, it)| ((entry.key().to_vec(), lease), (it.session.clone(), it.ends)))
        });
        (BTreeMap::from_iter(ties), keyspace.ties.bytes)
    });
    let (keys, ties) = (BTreeMap::from_iter(keys), Vec::from_iter(ties));
    (keys, ties, table.scripts.clone(), counts)
}

/// What an entry takes, from its members and not from its running total.
fn measure(entry: &Entry) -> usize {
    let members: usize = match entry.value() {
        Some(Value::Hash(hash)) => (hash.fields().iter())
            .map(|(f, v)| member_footprint(f) + v.len())
            .chain(hash.by_deadline().map(deadline_footprint))
            .sum(),
        Some(Value::List(items)) => items.iter().map(|item| member_footprint(item)).sum(),
        Some(Value::Set(members)) => members.iter().map(|(m, ())| member_footprint(m)).sum(),
        Some(Value::Sorted(set)) => set.iter_from(0).map(|(m, _)| 2 * member_footprint(m)).sum(),
        _ => return entry.footprint(),
    };
    Entry::footprint_of(b"", 0) + entry.key().len() + members
}

fn assert_counts(table: &Table, clients: &[OriginId]) {
    let all = || entries(table).map(|(_, entry)| entry);
    let bytes: usize = all().map(measure).sum();
    let ties: usize = table.keyspaces.iter().map(|it| it.ties.bytes).sum();
    assert_eq!(table.used_memory(), bytes + ties + table.script_bytes);
    assert_eq!(
        table.holder_count(),
        all().map(Entry::holder_count).sum::<usize>()
    );
    let ending = || {
        all()
            .map(|entry| entry.due)
            .filter(|due| *due != Time::NEVER)
    };
    let (first, second) = (table.key_counts(0), table.key_counts(1));
    assert_eq!(
        (first.0 + second.0, first.1 + second.1),
        (all().count(), ending().count())
    );
    assert_eq!(table.next_deadline(), ending().min());
    let holders = all()
        .filter_map(Entry::leases)
        .flat_map(|leases| leases.holders());
    let mut users: Vec<_> = holders.map(|holder| holder.origin).collect();
    users.extend(
        all()
            .map(|entry| entry.origin)
            .chain(clients.iter().copied()),
    );
    for (id, count) in table.origins.users() {
        assert_eq!(count, users.iter().filter(|user| **user == id).count());
    }
}

/// Short or long, so that both ways of storing a string are used.
fn word(random: &mut StdRng, choices: u8) -> Vec<u8> {
    let number = random.random_range(0..choices);
    vec![b'a' + number; if number % 3 == 2 { 40 } else { 1 }]
}

fn change_key(keys: &mut View, model: &mut Model, random: &mut StdRng) {
    let (name, other) = (word(random, 8), word(random, 8));
    let (key, next) = (
        (keys.db, name.clone()),
        Token(keys.table.last_token().0 + 1),
    );
    let soon = keys.now.after(random.random_range(1..60));
    let deadline = if random.random() { soon } else { Time::NEVER };
    match random.random_range(0..16) {
        0 | 1 => {
            keys.put(&name, &other, deadline);
            let (kind, items) = (Kind::String, vec![(other, vec![])]);
            let same = model
                .get(&key)
                .filter(|old| old.kind == kind && old.items == items);
            let token = same.map_or(next, |old| old.token);
            model.insert(
                key,
                Plain {
                    kind,
                    items,
                    token,
                    deadline,
                    field_deadlines: BTreeMap::new(),
                },
            );
        }
        2 => assert_eq!(keys.delete(&name), model.remove(&key).is_some()),
        3 | 4 if model.contains_key(&key) => {
            keys.set_deadline(&name, deadline);
            model.get_mut(&key).unwrap().deadline = deadline;
        }
        5 if name != other && model.contains_key(&key) => {
            keys.rename(&name, &other);
            let moved = model.remove(&key).unwrap();
            model.insert(
                (keys.db, other),
                Plain {
                    token: next,
                    ..moved
                },
            );
        }
        _ => {
            let kinds = [Kind::Hash, Kind::List, Kind::Set, Kind::Sorted];
            let value = model.entry(key.clone()).or_insert(Plain {
                kind: *kinds.choose(random).unwrap(),
                items: vec![],
                token: next,
                deadline: Time::NEVER,
                field_deadlines: BTreeMap::new(),
            });
            if keys.get(&name).is_some() {
                keys.expire_fields(&name);
            }
            // Now and then enough members to turn a list of them into a hash table.
            for _ in 0..if random.random_ratio(1, 25) { 90 } else { 1 } {
                edit(keys, &name, value, random);
                time_a_field(keys, &name, value, random);
            }
            keys.delete_if_empty(&name);
            if value.items.is_empty() {
                model.remove(&key);
            }
        }
    }
}

fn time_a_field(keys: &mut View, name: &[u8], value: &mut Plain, random: &mut StdRng) {
    let (items, deadlines) = (&value.items, &mut value.field_deadlines);
    deadlines.retain(|field, _| items.iter().any(|item| item.0 == *field));
    if value.kind == Kind::Hash
        && keys.table.version().has_field_deadlines()
        && let Some((field, _)) = items.choose(random)
    {
        let soon = keys.now.after(random.random_range(1..60));
        let deadline = *[soon, soon, Time::NEVER].choose(random).unwrap();
        keys.edit(name, Kind::Hash, Change::FieldDeadline(field, deadline));
        deadlines.insert(field.clone(), deadline);
        deadlines.retain(|_, ends| *ends != Time::NEVER);
    }
}

fn edit(keys: &mut View, name: &[u8], Plain { kind, items, .. }: &mut Plain, random: &mut StdRng) {
    let member = word(random, if *kind == Kind::List { 3 } else { 60 });
    let (value, score) = (word(random, 3), random.random_range(0..4_u8));
    let end = if random.random() {
        End::Front
    } else {
        End::Back
    };
    let removes = !items.is_empty() && random.random_ratio(1, 4);
    let victim = items.choose(random).cloned().unwrap_or_default().0;
    // The model edits the back of a list, so it turns the list round to edit the front.
    let turned = *kind == Kind::List && end == End::Front;
    if turned {
        items.reverse();
    }
    let mut set = |value: &[u8]| {
        items.retain(|item| item.0 != member);
        items.push((member.clone(), value.to_vec()));
        items.sort();
    };
    let change = match *kind {
        Kind::String | Kind::Leases => return,
        Kind::List if removes && score == 0 => {
            let count = random.random_range(1..=items.len());
            items.truncate(items.len() - count);
            Change::Trim(end, count)
        }
        Kind::List if removes => {
            let equal = items.iter().filter(|item| item.0 == victim).count();
            let count = random.random_range(1..=equal);
            for _ in 0..count {
                items.remove(items.iter().rposition(|item| item.0 == victim).unwrap());
            }
            Change::RemoveEqual {
                from: end,
                count,
                value: &victim,
            }
        }
        Kind::List => {
            items.push((member.clone(), vec![]));
            Change::Push(end, &member)
        }
        _ if removes => {
            items.retain(|item| item.0 != victim);
            Change::Remove(&victim)
        }
        Kind::Hash => {
            set(&value);
            Change::SetField {
                field: &member,
                value: &value,
            }
        }
        Kind::Set => {
            set(b"");
            Change::AddMember(&member)
        }
        Kind::Sorted => {
            set(&[score]);
            Change::SetScore(&member, score.into())
        }
    };
    if turned {
        items.reverse();
    }
    keys.edit(name, *kind, change);
}

/// Any answer will do here, a refusal too.
fn change_leases(keys: &mut View, random: &mut StdRng) {
    let (start, units) = (random.random_range(0..6), random.random_range(1..3));
    let (name, claim) = match random.random_range(0..5) {
        0 if start < 3 => (b"#whole", Claim::EXCLUSIVE),
        0 => (b"#spans", SHARED),
        1 => (b"#spans", range(random.random(), start, start + 2)),
        2 => (
            b"#limit",
            Claim::Counted {
                units,
                limit: Some(4),
            },
        ),
        _ => (b"#stock", Claim::Counted { units, limit: None }),
    };
    let (owner, ttl) = (word(random, 3), random.random_range(1..90));
    match random.random_range(0..20) {
        0 => drop(keys.delete(name)),
        1 | 2 => drop(keys.release(name, Holding::of(&owner))),
        3 | 4 => drop(keys.resize(name, Holding::of(&owner), ttl, units)),
        5 => drop(keys.commit(name, Holding::of(&owner), Some(units))),
        6..9 => drop(keys.commit(name, Holding::of(&owner), None)),
        9..12 => drop(keys.set_stock(b"#stock", start + 2)),
        _ => {
            let mut request = request(name, &owner, claim, ttl);
            request.session = any_session(keys, random);
            let has_cap = owner == b"a" && keys.table.version() > Version::FIRST;
            request.max_hold = MaxHold::new(100).filter(|_| has_cap);
            drop(keys.acquire(request, None, true));
        }
    }
}

/// One of the strings that `change_key` renews, replaces, renames and deletes.
fn any_session(keys: &View, random: &mut StdRng) -> Option<SessionLease> {
    let live = keys.scan(0).filter_map(|(_, entry)| entry);
    let strings = live.filter(|entry| entry.kind() == Kind::String);
    let entry = strings.choose(random).filter(|_| random.random())?;
    let (name, token) = (entry.key().into(), entry.token());
    Some(SessionLease { name, token })
}

fn live(table: &Table, now: u64) -> Model {
    let live = entries(table).filter(|(_, e)| e.ends() > Time(now) && e.key()[0] != b'#');
    let mut live = Model::from_iter(live.map(|(key, entry)| (key, plain(entry))));
    assert!(live.values_mut().all(|value| value.outlasts(Time(now))));
    live
}

fn run_history(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let (mut table, mut follower, mut model) = (Table::default(), Table::default(), Model::new());
    let clients = [(); 2].map(|()| table.add_origin(Origin::default()));
    let (mut now, mut capture) = (0, None);
    if !seed.is_multiple_of(4) {
        table.raise_version(Version::LATEST);
    }
    // Long batches have much to compact.
    let steps_per_batch = [2, 2, 40][seed as usize % 3];
    for _ in 0..300 {
        table.begin_request();
        table.begin_write();
        let (db, origin) = (random.random_range(0..2), *clients.choose(random).unwrap());
        let mut keys = table.view(db, millis(now), origin);
        match random.random_range(0..100) {
            0 => {
                keys.flush(db);
                model.retain(|key, _| key.0 != db);
            }
            1 => table.flush_scripts(),
            2 | 3 => table.load_script(&(now % 3).to_string(), b"return 1"),
            4 => now += 30_000,
            5..15 => now += random.random_range(1..20),
            15..20 => table.expire(millis(now), 2),
            20..50 => change_leases(&mut keys, random),
            _ => change_key(&mut keys, &mut model, random),
        }
        model.retain(|_, value| value.outlasts(Time(now)));
        if !random.random_ratio(1, steps_per_batch) {
            continue;
        }
        table.finish_batch();
        assert_eq!(live(&table, now), model);
        assert_counts(&table, &clients);
        let keys = table.view(db, millis(now), origin);
        let all = keys.table.keyspaces[db as usize].entries_from(0);
        let unended = all.filter(|(_, entry)| keys.ends_of(entry) > Time(now));
        assert_eq!(unended.count(), keys.key_count());
        follower.replay(table.batch().effects()).unwrap();
        table.clear_batch();
        assert_eq!(stored(&follower), stored(&table), "after a replay");

        let (expected, copy) = capture.get_or_insert_with(|| {
            table.begin_capture();
            (stored(&table), Table::default())
        });
        let mut slice = Vec::new();
        let complete = table.continue_capture(random.random_range(1..60), &mut slice);
        copy.replay(&slice).unwrap();
        if complete {
            assert_eq!(stored(copy), *expected, "after a capture");
            assert_counts(copy, &[]);
            capture = None;
        }
    }
}

#[test]
fn a_table_equals_its_model_its_replay_and_its_captures() {
    for seed in 0..48 {
        println!("seed {seed}");
        run_history(seed);
    }
}

#[test]
fn a_scan_returns_once_each_key_that_stays_whatever_else_changes() {
    let random = &mut StdRng::seed_from_u64(4);
    let mut table = Table::default();
    let mut keys = table.at(millis(0));
    let name = |number: u32| number.to_be_bytes();
    (0..9000).for_each(|number| keys.put(&name(number), b"a", Time::NEVER));
    let mut stayed: BTreeSet<_> = (0..9000).map(name).collect();
    let (mut cursor, mut seen) = (0, BTreeMap::<Vec<u8>, u32>::new());
    while keys.scan(cursor).next().is_some() {
        for (next, entry) in keys.scan(cursor).take(50) {
            *seen.entry(entry.unwrap().key().to_vec()).or_default() += 1;
            cursor = next;
        }
        for _ in 0..20 {
            let [gone, changed] = [(); 2].map(|()| name(random.random_range(0..12_000)));
            keys.delete(&gone);
            stayed.remove(&gone);
            keys.put(&changed, &word(random, 3), Time(random.random_range(1..9)));
        }
    }
    assert!(stayed.len() > 4096);
    assert!(stayed.iter().all(|key| seen.get(&key[..]) == Some(&1)));
}

#[test]
fn effects_that_are_cut_short_or_do_not_fit_are_refused() {
    let mut table = Table::default();
    table.at(millis(0)).put(b"k", b"a", Time(10));
    let put = table.batch().effects().to_vec();
    assert!((1..put.len()).all(|length| Table::default().replay(&put[..length]).is_err()));
    table.clear_batch();
    table.at(millis(0)).delete(b"k");
    assert!(Table::default().replay(table.batch().effects()).is_err());
}

#[test]
fn a_commit_is_answered_alike_after_a_replay() {
    let (mut table, mut restarted) = (Table::default(), Table::default());
    let mut keys = table.at(millis(0));
    keys.set_stock(b"k", 5).unwrap();
    let token = keys.take(
        b"k",
        b"a",
        Claim::Counted {
            units: 2,
            limit: None,
        },
        10,
    );
    keys.commit(b"k", Holding::of(b"a"), None).unwrap();
    restarted.replay(table.batch().effects()).unwrap();
    let mut keys = restarted.at(millis(59_999));
    assert_eq!(keys.commit(b"k", Holding::of(b"a"), None), Ok(Some(token)));
    assert_eq!(keys.stock(b"k"), Some((3, 3)));
}
