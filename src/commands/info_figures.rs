//! The lines of INFO that Redis's dashboards plot. They cost more than the rest, so each is worked
//! out only when its section is asked for.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::{SysconfVar, sysconf};

use super::{Context, Namespace, Session, Topic};

pub(super) fn write(ctx: &Context, section: &str, text: &mut String) {
    let mut lines = Lines(text);
    match section {
        "Server" => {
            lines.add(
                "os",
                format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            );
            lines.add("server_time_usec", ctx.keys.now.unix_micros());
        }
        "Clients" => clients(ctx, lines),
        "Memory" => memory(ctx, lines),
        "Stats" => stats(ctx, lines),
        "CPU" => cpu(lines),
        "Commandstats" => commands(ctx, lines),
        "Errorstats" => {
            for (code, count) in ctx.shared.monitoring.stats.totals().errors {
                lines.add(format!("errorstat_{code}"), format!("count={count}"));
            }
        }
        _ => {}
    }
}

struct Lines<'a>(&'a mut String);

impl Lines<'_> {
    fn add(&mut self, name: impl Display, value: impl Display) {
        let _ = write!(self.0, "{name}:{value}\r\n");
    }
}

fn clients(ctx: &Context, mut lines: Lines) {
    let mut sessions = ctx.host.other_sessions();
    sessions.push(ctx.session);
    let count = |is: fn(&Session) -> bool| sessions.iter().filter(|it| is(it)).count();
    lines.add("tracking_clients", count(|it| it.tracking.is_some()));
    lines.add("pubsub_clients", count(|it| it.subscriptions() > 0));
    let watches = |it: &Session| matches!(it.topics.last(), Some(Topic::Watch(..)));
    lines.add("watching_clients", count(watches));
}

fn memory(ctx: &Context, mut lines: Lines) {
    let used = ctx.keys.table.used_memory();
    let peak = ctx.shared.monitoring.stats.totals().peak_memory.max(used);
    let (scripts, script_bytes) = ctx.shared.scripts.cache_size();
    lines.add("used_memory_dataset", used);
    lines.add("used_memory_peak", peak);
    lines.add("used_memory_lua", ctx.shared.scripts.heap_bytes());
    lines.add("used_memory_scripts", script_bytes);
    lines.add("number_of_cached_scripts", scripts);
    if let Some(resident) = resident_bytes() {
        lines.add("used_memory_rss", resident);
    }
}

/// `None` where there is no `/proc`.
fn resident_bytes() -> Option<i64> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: i64 = sizes.split(' ').nth(1)?.parse().ok()?;
    Some(pages * sysconf(SysconfVar::PAGE_SIZE).ok()??)
}

fn stats(ctx: &Context, mut lines: Lines) {
    let (shared, totals) = (ctx.shared, ctx.shared.monitoring.stats.totals());
    let [commands, input, output] = shared.monitoring.stats.rates(shared.clock.monotonic());
    let calls = totals.commands.iter().map(|command| command.calls);
    let refused = shared.settings.refused_connections.load(Ordering::Relaxed);
    lines.add("total_connections_received", totals.connections);
    lines.add("rejected_connections", refused);
    lines.add("total_commands_processed", calls.sum::<u64>());
    lines.add("total_error_replies", totals.errors.values().sum::<u64>());
    lines.add("total_net_input_bytes", totals.input_bytes);
    lines.add("total_net_output_bytes", totals.output_bytes);
    lines.add("instantaneous_ops_per_sec", commands.round());
    lines.add("instantaneous_input_kbps", format!("{:.2}", input / 1024.0));
    lines.add(
        "instantaneous_output_kbps",
        format!("{:.2}", output / 1024.0),
    );
    lines.add("keyspace_hits", totals.hits);
    lines.add("keyspace_misses", totals.misses);
    lines.add("pubsub_channels", ctx.host.channels(Namespace::Plain).len());
    lines.add(
        "pubsubshard_channels",
        ctx.host.channels(Namespace::Sharded).len(),
    );
    lines.add("pubsub_patterns", ctx.host.pattern_count());
}

fn cpu(mut lines: Lines) {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process may ask about itself");
    for (name, time) in [
        ("used_cpu_sys", usage.system_time()),
        ("used_cpu_user", usage.user_time()),
    ] {
        lines.add(name, format!("{:.6}", time.num_microseconds() as f64 / 1e6));
    }
}

fn commands(ctx: &Context, mut lines: Lines) {
    for command in ctx.shared.monitoring.stats.totals().commands {
        let (calls, micros) = (command.calls, command.time.as_micros());
        let each = command.time.as_secs_f64() * 1e6 / calls.max(1) as f64;
        let figures = format!(
            "calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls={},failed_calls={}",
            command.rejected, command.failed
        );
        lines.add(format!("cmdstat_{}", command.name), figures);
    }
}
