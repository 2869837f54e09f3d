//! What a pass over Redis found, for a person to read.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;
use humantime::format_duration;
use redis::cmd;

use super::copy::{Copy, Listing};
use super::node::{Node, decode};
use super::selection::Fate;
use crate::commands;
use crate::escape::escape;
use crate::tools::info::Info;

/// What replicas, Sentinels and this tool send. No client will miss them.
const NOT_FROM_CLIENTS: [&str; 7] = [
    "config|rewrite",
    "hpttl",
    "psync",
    "replconf",
    "replicaof",
    "slaveof",
    "sync",
];
/// Each Sentinel subscribes to this on every server that it watches.
const SENTINELS_CHANNEL: &str = "__sentinel__:hello";
/// A restart before this is unlikely to matter to a lock that is still held.
const RECENT: Duration = Duration::from_secs(24 * 3600);

pub(super) fn describe(address: &str, info: &Info, copy: &Copy) -> String {
    let mut lines = Vec::new();
    let mut row = |label: &str, value: String| lines.push(format!("{label:<12}{value}"));
    let count = |fate| copy.fates.get(&fate).map_or(0, |listing| listing.count);
    let carried: usize = copy.carried.values().flat_map(|types| types.values()).sum();
    let mebibytes = copy.image.table.used_memory().div_ceil(1 << 20);
    row("Source", format!("{} at {address}", info.product()));
    let expiring = count(Fate::Expiring);
    row(
        "Carried",
        format!("{carried}, of which {expiring} with a TTL"),
    );
    for (db, types) in &copy.carried {
        let types = Vec::from_iter(types.iter().map(|(name, keys)| format!("{keys} {name}")));
        row("", format!("database {db}: {}", types.join(", ")));
    }
    if copy.unmatched > 0 {
        row("Not matched", format!("{}, left behind", copy.unmatched));
    }
    row("Memory", format!("{mebibytes} MiB of --max-memory"));
    row("Read in", format!("{:.1} s", copy.took.as_secs_f64()));
    for (fate, listing) in &copy.fates {
        if let Some(heading) = heading(*fate) {
            lines.push(format!("\n{heading}{}", list(listing)));
        }
    }
    let lacking = lacking_commands(info);
    if !lacking.is_empty() {
        lines.push("\nCommands that Redis has run and Leasehold lacks, with their calls:".into());
        lines.extend(lacking);
    }
    lines.join("\n")
}

fn heading(fate: Fate) -> Option<&'static str> {
    Some(match fate {
        Fate::Expiring => return None,
        Fate::Counter => "Whole numbers with no TTL, carried as counters:",
        Fate::Kept => {
            "No TTL, carried by --keep. A lock among them lasts until it is released on Leasehold:"
        }
        Fate::Dropped => "Left behind by --drop:",
        Fate::Undecided => {
            "No TTL, and not a whole number. Each needs --keep PATTERN or --drop PATTERN.\n\
             Keep a lock whose holder is still at work, and drop one whose holder is gone:"
        }
        Fate::Disputed => "Matched by both --keep and --drop. Narrow one of them:",
        Fate::Unfit => "Leasehold cannot hold these. Leave them behind with --drop or --match:",
    })
}

fn list(listing: &Listing) -> String {
    let mut lines = listing.named.clone();
    lines.sort_unstable();
    if listing.count > lines.len() {
        lines.push(format!("and {} more", listing.count - lines.len()));
    }
    lines.iter().map(|line| format!("\n  {line}")).collect()
}

fn lacking_commands(info: &Info) -> Vec<String> {
    let is_lacking = |name: &str| !commands::exists(name) && !NOT_FROM_CLIENTS.contains(&name);
    let mut lacking = Vec::from_iter(info.calls().filter(|(name, _)| is_lacking(name)));
    lacking.sort_unstable_by_key(|(name, calls)| (Reverse(*calls), *name));
    let line = |(name, calls): (&str, u64)| {
        let name = name.to_uppercase().replace('|', " ");
        format!("  {} {calls}", escape(name.as_bytes()))
    };
    lacking.into_iter().map(line).collect()
}

/// Ways to a second holder that no copy can close.
pub(super) async fn cautions(node: &mut Node, info: &Info, waits: bool) -> Result<Vec<String>> {
    let mut cautions = Vec::new();
    let losses = possible_losses(info);
    if !losses.is_empty() && !waits {
        cautions.push(format!(
            "Redis {}, so it may have lost locks. If one of those may still be held, give \
             --start-wait your longest lease",
            losses.join(" and ")
        ));
    }
    let mut question = cmd("PUBSUB");
    question.arg("NUMSUB").arg(SENTINELS_CHANNEL);
    let answer = node.attempt(&question).await?.ok();
    let (_, sentinels): (String, u64) = answer.map(decode).transpose()?.unwrap_or_default();
    if sentinels > 0 {
        cautions.push(
            "Sentinel watches this Redis. It could promote a replica that is down now, which no \
             freeze has reached, so stop the Sentinels once the clients have moved"
                .into(),
        );
    }
    if info.count("pubsub_channels") > u64::from(sentinels > 0) {
        cautions.push(
            "Redis has subscribers. A lock that is a subscription, as portalocker's is, is neither \
             frozen nor carried: stop all its clients before the first one moves"
                .into(),
        );
    }
    if info.count("number_of_functions") > 0 {
        cautions.push("Redis has functions from FUNCTION LOAD, which Leasehold cannot run".into());
    }
    Ok(cautions)
}

fn possible_losses(info: &Info) -> Vec<String> {
    let uptime = Duration::from_secs(info.count("uptime_in_seconds"));
    let evicted = info.count("evicted_keys");
    let was_promoted = info.text("master_replid2").contains(|digit| digit != '0');
    let losses = [
        (uptime < RECENT).then(|| format!("started {} ago", format_duration(uptime))),
        (evicted > 0).then(|| format!("has evicted keys ({evicted})")),
        was_promoted.then(|| "has taken over from another primary".into()),
    ];
    losses.into_iter().flatten().collect()
}
