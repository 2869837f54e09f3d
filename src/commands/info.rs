//! INFO.

use std::fmt::Write;

use super::list::{Command, Flags, command};
use super::{Args, Context, Outcome};
use crate::resp::Reply;
use crate::table::{DATABASES, Db};

/// Clients choose what to send by this version. From 8.4 on some would need more than we offer.
pub(super) const REDIS_VERSION: &str = "7.2.4";

const SECTIONS: [&str; 9] = [
    "Server",
    "Clients",
    "Memory",
    "Persistence",
    "Stats",
    "Leases",
    "Replication",
    "Cluster",
    "Keyspace",
];

pub(super) const COMMANDS: &[Command] =
    &[command("info", -1, Flags::LOADING, info).help("[section]...", "Describes the server.")];

/// One line of INFO.
pub(crate) struct InfoField {
    pub section: &'static str,
    pub name: &'static str,
    pub value: String,
}

impl InfoField {
    pub(crate) fn new(section: &'static str, name: &'static str, value: impl ToString) -> Self {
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
        InfoField::new("server", "redis_mode", "standalone"),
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
        InfoField::new("replication", "role", "master"),
        InfoField::new("replication", "connected_slaves", 0),
        InfoField::new("cluster", "cluster_enabled", 0),
    ]
}

fn info(ctx: &mut Context, args: Args) -> Outcome {
    let is_asked = |name: &str| {
        args.iter()
            .any(|word| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    let everything = args.is_empty() || ["all", "default", "everything"].into_iter().any(is_asked);
    let mut fields = own_fields(ctx);
    fields.extend(ctx.host.info());
    let sections = SECTIONS
        .into_iter()
        .filter(|section| everything || is_asked(section));
    let sections = sections.map(|section| {
        let mut text = format!("# {section}\r\n");
        for field in fields
            .iter()
            .filter(|field| field.section.eq_ignore_ascii_case(section))
        {
            let _ = write!(text, "{}:{}\r\n", field.name, field.value);
        }
        for db in (0..DATABASES as Db).filter(|_| section == "Keyspace") {
            if let (keys @ 1.., expires) = ctx.keys.table.key_counts(db) {
                let _ = write!(text, "db{db}:keys={keys},expires={expires}\r\n");
            }
        }
        text
    });
    Ok(Reply::Text(sections.collect::<Vec<_>>().join("\r\n")))
}
