//! INFO.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::info_figures;
use super::list::{ALWAYS, Command, command};
use super::{Args, CommandResult, Context, Mode};
use crate::resp::Reply;
use crate::status::Status;
use crate::table::{DATABASES, Db};

/// Clients choose what to send by this version. From 8.4 on some would need more than we offer.
pub(super) const REDIS_VERSION: &str = "7.2.4";

const SECTIONS: [&str; 12] = [
    "Server",
    "Clients",
    "Memory",
    "Persistence",
    "Stats",
    "Leases",
    "Replication",
    "CPU",
    "Commandstats",
    "Errorstats",
    "Cluster",
    "Keyspace",
];

pub(super) const COMMANDS: &[Command] =
    &[command("info", -1, ALWAYS, info).help("[section]...", "Describes the server.")];

/// One line of INFO.
pub(crate) struct InfoField {
    pub section: &'static str,
    pub name: &'static str,
    pub value: String,
}

impl InfoField {
    fn new(section: &'static str, name: &'static str, value: impl ToString) -> Self {
        let value = value.to_string();
        Self {
            section,
            name,
            value,
        }
    }
}

fn own_fields(ctx: &Context) -> Vec<InfoField> {
    let (settings, table) = (&ctx.shared.settings, &ctx.keys.table);
    let activity = table.activity();
    vec![
        InfoField::new("server", "redis_version", REDIS_VERSION),
        InfoField::new("server", "leasehold_version", env!("CARGO_PKG_VERSION")),
        InfoField::new("server", "redis_mode", settings.mode.name()),
        InfoField::new("server", "arch_bits", usize::BITS),
        InfoField::new("server", "process_id", std::process::id()),
        InfoField::new("server", "run_id", hex::encode(ctx.shared.run_id)),
        InfoField::new("server", "tcp_port", settings.port),
        InfoField::new("clients", "maxclients", settings.max_clients),
        InfoField::new("memory", "used_memory", table.used_memory()),
        InfoField::new("memory", "maxmemory", settings.max_memory),
        InfoField::new("memory", "maxmemory_policy", "noeviction"),
        InfoField::new("persistence", "aof_enabled", 0),
        InfoField::new("stats", "expired_keys", activity.expiries),
        InfoField::new("stats", "evicted_keys", 0),
        InfoField::new("leases", "holders", table.holder_count()),
        InfoField::new("leases", "waiters", table.waiter_count()),
        InfoField::new("leases", "grants", activity.grants),
        InfoField::new("leases", "refusals", activity.refusals),
        InfoField::new("leases", "releases", activity.releases),
        InfoField::new("leases", "expiries", activity.expiries),
        InfoField::new("leases", "breaks", activity.breaks),
        InfoField::new("leases", "search_steps", crate::table::search_steps()),
        InfoField::new("replication", "role", "master"),
        InfoField::new("replication", "connected_slaves", 0),
        InfoField::new(
            "cluster",
            "cluster_enabled",
            u8::from(settings.mode == Mode::Cluster),
        ),
    ]
}

/// The lines that do not come from the table or the flags.
pub(crate) fn status_fields(status: &Status) -> Vec<InfoField> {
    let stored =
        |name, value: &dyn ToString| InfoField::new("persistence", name, value.to_string());
    let mut fields = vec![
        InfoField::new("server", "uptime_in_seconds", status.uptime.as_secs()),
        InfoField::new("clients", "connected_clients", status.clients),
        InfoField::new("clients", "blocked_clients", status.blocked_clients),
        InfoField::new("memory", "used_memory_clients", status.client_memory),
        InfoField::new("memory", "maxmemory_clients", status.max_client_memory),
        InfoField::new("stats", "evicted_clients", status.evicted_clients),
        InfoField::new(
            "stats",
            "longest_turn_usec",
            status.longest_turn.as_micros(),
        ),
        stored("loading", &u8::from(status.wait().is_some())),
    ];
    if let Some((reason, seconds)) = status.wait() {
        fields.push(stored("loading_eta_seconds", &seconds));
        fields.push(stored("loading_reason", &reason));
    }
    fields.push(stored("durability", &status.commit.durability));
    if let Some(storage) = &status.commit.storage {
        fields.extend([
            stored(
                "rdb_bgsave_in_progress",
                &u8::from(storage.is_taking_snapshot),
            ),
            stored("rdb_saves", &storage.snapshots_taken),
            stored("log_bytes", &storage.log_bytes),
        ]);
    }
    if let Some(local) = &status.commit.local {
        fields.extend([
            stored("recovery_horizon_ms", &local.horizon_millis),
            stored("snapshot_bytes", &local.snapshot_bytes),
            stored("log_last_index", &local.last_index),
            stored("log_synced_index", &local.synced_index),
        ]);
    }
    if let Some(group) = &status.commit.group {
        let list = |names: &BTreeSet<String>| Vec::from_iter(names.iter().cloned()).join(",");
        let lines = [
            ("cluster_node", group.node.clone()),
            ("cluster_role", group.role.name().into()),
            ("cluster_leader", group.leader.clone().unwrap_or_default()),
            ("cluster_term", group.term.to_string()),
            (
                "cluster_ready",
                u8::from(status.obstacle().is_none()).to_string(),
            ),
            ("cluster_commit_index", group.commit_index.to_string()),
            ("cluster_voters", list(&group.voters)),
            ("cluster_learners", list(&group.learners)),
            ("cluster_version", group.version.to_string()),
        ];
        fields.extend(lines.map(|(name, value)| InfoField::new("cluster", name, value)));
    }
    fields
}

fn info(ctx: &mut Context, args: Args) -> CommandResult {
    let is_asked = |name: &str| {
        args.iter()
            .any(|word| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    let everything = is_asked("all") || is_asked("everything");
    let usual = args.is_empty() || is_asked("default");
    let mut fields = own_fields(ctx);
    fields.extend(status_fields(&ctx.host.status()));
    let sections = SECTIONS
        .into_iter()
        .filter(|section| everything || is_asked(section) || (usual && *section != "Commandstats"));
    let sections = sections.map(|section| {
        let mut text = format!("# {section}\r\n");
        for field in fields
            .iter()
            .filter(|field| field.section.eq_ignore_ascii_case(section))
        {
            let _ = write!(text, "{}:{}\r\n", field.name, field.value);
        }
        info_figures::write(ctx, section, &mut text);
        for db in (0..DATABASES as Db).filter(|_| section == "Keyspace") {
            if let (keys @ 1.., expires) = ctx.keys.table.key_counts(db) {
                let _ = write!(text, "db{db}:keys={keys},expires={expires}\r\n");
            }
        }
        text
    });
    Ok(Reply::Text(sections.collect::<Vec<_>>().join("\r\n")))
}
