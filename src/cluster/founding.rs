//! Forming a group.
//!
//! One member, the founder, stores the group's first state as a snapshot: the membership, and what
//! a lone server left in its directory. Nobody else can stand for election until it has that too.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;

use super::handshake::{self, Card, Purpose};
use super::node::{Node, Options};
use super::snapshots::{self, Progress, remove_files};
use super::types::{LeaderId, LogId, Members, Membership};
use crate::clock::{LeaseClock, Time};
use crate::commit::local::Stored;
use crate::journal::Directory;
use crate::table::{Table, Token};

/// The founder writes the whole seed before it answers.
const FOUNDING_TIMEOUT: Duration = Duration::from_secs(120);

/// What a lone server left in the directory.
pub(super) struct Seed {
    root: Directory,
    table: Table,
    stamp: Time,
    loaded_at: Duration,
    wait: Duration,
    lacks_history: bool,
}

fn is_lone_file(name: &str) -> bool {
    let numbered = name.split_once('-').is_some_and(|(kind, number)| {
        ["log", "snapshot"].contains(&kind) && number.len() == 20 && number.parse::<u64>().is_ok()
    });
    numbered || ["synced", "not-whole"].contains(&name)
}

/// Loads any seed, and clears up after a founding that a crash cut short.
pub(super) fn prepare(
    root: &Directory,
    is_formed: bool,
    options: &Options,
) -> Result<Option<Seed>> {
    if is_formed {
        remove_files(root, is_lone_file)?;
        return Ok(None);
    }
    remove_files(&root.for_member(), |name| name.starts_with("snapshot-"))?;
    let mut table = Table::default();
    let stored = Stored::load(root, &mut table)?;
    if stored.is_empty() {
        return Ok(None);
    }
    tracing::info!("the lone server's data in this directory will seed the group");
    Ok(Some(Seed {
        root: root.clone(),
        table,
        stamp: stored.stamp,
        loaded_at: options.clock.monotonic(),
        wait: stored.wait_owed(),
        lacks_history: stored.lacks_history(),
    }))
}

/// Asks who listens at an address, and checks that it is the member expected.
pub(super) async fn probe(node: &Node, name: &str, address: &str) -> Result<Card> {
    let probed = handshake::dial(node, address, None, Purpose::Probe).await;
    let (_, mut card) = probed.with_context(|| format!("cannot reach {name} at {address}"))?;
    let found = &card.member.name;
    ensure!(
        found == name,
        "the member at {address} is {found}, not {name}"
    );
    card.member.address = address.into();
    Ok(card)
}

/// Checks every member of `--cluster`, and has one of them found the group.
pub(super) async fn form(node: &Node) -> Result<()> {
    let founders = &node.options.founders;
    let count = founders.len();
    ensure!(
        [3, 5].contains(&count),
        "a group starts with three or five members, and --cluster lists {count}"
    );
    let probes = founders
        .iter()
        .map(|(name, address)| probe(node, name, address));
    let cards = try_join_all(probes).await?;
    if node.group().is_some() {
        return Ok(());
    }
    if let Some(card) = cards.iter().find(|card| card.group.is_some()) {
        let (formed, me) = (&card.member.name, &node.options.me.name);
        bail!("{formed} is in a group already. To have {me} join it, use `leasehold cluster add`");
    }
    let seeds: Vec<_> = cards.iter().filter(|card| card.has_seed).collect();
    if let [first, second, ..] = seeds[..] {
        let (first, second) = (&first.member.name, &second.member.name);
        bail!("{first} and {second} both hold a lone server's data, and only one can seed a group");
    }
    // Every member would choose the same one, so two runs at once form one group.
    let founder = seeds.first().copied().unwrap_or(&cards[0]);
    let members = cards
        .iter()
        .map(|card| (card.id, card.member.clone()))
        .collect();
    let (address, purpose) = (&founder.member.address, Purpose::Found(members));
    let founded =
        handshake::dial_within(FOUNDING_TIMEOUT, node, address, Some(founder.id), purpose);
    let name = &founder.member.name;
    founded
        .await
        .map(drop)
        .with_context(|| format!("{name} could not found the group"))
}

pub(super) fn found(node: &Node, members: Members) -> Result<()> {
    if node.group().is_some() {
        return Ok(());
    }
    let clock = &node.options.clock;
    let (mut seed, mut empty) = (node.seed.borrow_mut(), Table::default());
    let (mut stamp, mut serves_from) = (Time(0), Time(0));
    let mut wait = Duration::ZERO;
    let lacks_history = seed.as_ref().is_none_or(|seed| seed.lacks_history);
    if let Some(seed) = &*seed {
        (serves_from, wait) = (seed.stamp, seed.wait);
        stamp = seed
            .stamp
            .plus((clock.monotonic() - seed.loaded_at).as_millis() as u64);
    }
    let table = seed.as_mut().map_or(&mut empty, |seed| &mut seed.table);
    if lacks_history {
        wait = wait.max(node.options.start_wait);
        table.skip_tokens_to(Token::first(LeaseClock::new(clock.clone()).now()));
    }
    let voters = vec![members.keys().copied().collect()];
    let leader = LeaderId {
        term: 0,
        node_id: node.id,
    };
    let applied = Some(LogId::new(leader, 0));
    let progress = Progress {
        applied,
        membership: Membership::new(applied, openraft::Membership::new(voters, members)?),
        stamp,
        serves_from: serves_from.plus(wait.as_micros().div_ceil(1000) as u64),
    };
    // After a failure here the directory is in doubt, which only a restart clears up.
    let stored = snapshots::write_now(&node.replica.dir, &progress, table)
        .and_then(|()| node.join(node.options.random))
        .and_then(|()| {
            seed.take()
                .map_or(Ok(()), |seed| remove_files(&seed.root, is_lone_file))
        });
    stored.inspect_err(|error| node.replica.fail(error.clone()))?;
    node.replica.state().received = clock.monotonic();
    tracing::info!("founded the group");
    Ok(())
}
