//! MONITOR. It is a topic of its session, so it ends as a subscription does, and outlives a leader.

use std::sync::Arc;

use super::excerpt::{excerpt, may_see};
use crate::commands::error::fixed;
use crate::commands::list::{self, ADMIN, Command, command};
use crate::commands::rights::Stage;
use crate::commands::{Args, CommandResult, Context, Mode, Session, Topic};
use crate::limits;
use crate::resp::Reply;
use crate::users::Categories;

const WORDS: usize = 64;
const WORD_BYTES: usize = 1024;
/// Of the commands in one script or transaction, so that monitors cannot make its turn long.
const NESTED_BYTES: usize = 1 << 20;

pub(in crate::commands) const COMMANDS: &[Command] =
    &[command("monitor", 1, ADMIN, monitor)
        .help("", "Shows every request from now on, as it runs.")];

/// A line for the monitors.
pub(crate) struct Sighting {
    user: Arc<str>,
    pub line: Reply,
}

fn monitor(ctx: &mut Context, _: Args) -> CommandResult {
    if ctx.nested {
        return Err(fixed("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    if !ctx.session.is_monitor && ctx.shared.monitoring.monitors.get() >= limits::MONITORS {
        return Err(fixed("ERR at most 8 clients may MONITOR at once"));
    }
    ctx.join(Topic::Monitor)?;
    Ok(Reply::OK)
}

impl Session {
    pub(in crate::commands) fn may_monitor(&self) -> bool {
        let command = list::find(b"monitor", Mode::Standalone).and_then(|named| named.command);
        self.user.may_run(command.expect("it is listed").number)
    }

    /// It may have become another user since it sent MONITOR.
    pub(crate) fn may_be_shown(&self, sighting: &Sighting) -> bool {
        self.is_monitor && self.may_monitor() && may_see(&self.user, &sighting.user)
    }
}

/// As on Redis, `@admin` commands are left out.
pub(super) fn show(ctx: &mut Context, command: &Command, words: Args, stage: Stage) {
    let is_nested = stage != Stage::Arrival;
    if ctx.shared.monitoring.monitors.get() == 0
        || command.categories.contains(Categories::ADMIN)
        || (is_nested && ctx.shown_bytes >= NESTED_BYTES)
    {
        return;
    }
    let (micros, db) = (ctx.keys.now.unix_micros(), ctx.keys.db);
    let sender = match stage {
        Stage::Script => "lua",
        _ => &ctx.session.peer.address,
    };
    let (seconds, micros) = (micros / 1_000_000, micros % 1_000_000);
    let mut line = format!("{seconds}.{micros:06} [{db} {sender}]");
    excerpt(command, words, WORDS, WORD_BYTES).for_each(|word| quote(&word, &mut line));
    ctx.shown_bytes += line.len();
    if is_nested && ctx.shown_bytes >= NESTED_BYTES {
        quote(
            b"... (later commands of this request are not shown)",
            &mut line,
        );
    }
    ctx.host.show_monitors(Sighting {
        user: ctx.session.user.name.clone(),
        line: Reply::Status(line.into()),
    });
}

/// With the escapes that clients undo.
fn quote(word: &[u8], line: &mut String) {
    line.push_str(" \"");
    for &byte in word {
        match byte {
            b'\'' => line.push('\''),
            0x07 => line.push_str(r"\a"),
            0x08 => line.push_str(r"\b"),
            _ => line.extend(byte.escape_ascii().map(char::from)),
        }
    }
    line.push('"');
}
