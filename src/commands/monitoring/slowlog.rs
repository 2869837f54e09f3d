//! SLOWLOG.

use std::collections::VecDeque;
use std::sync::Arc;

use super::excerpt::{excerpt, may_see};
use crate::clock::Now;
use crate::commands::error::err;
use crate::commands::list::{ADMIN, Command, LOCAL_ADMIN, command};
use crate::commands::{Args, CommandResult, Context, Session, introspection};
use crate::resp::{Reply, parse_integer};

/// The most that `slowlog-max-len` may be. With the next two, that is under 8 MiB.
pub(in crate::commands) const LONGEST: i64 = 1024;
const WORDS: usize = 32;
const WORD_BYTES: usize = 128;

pub(in crate::commands) const COMMANDS: &[Command] = &[
    command("slowlog|get", -2, ADMIN, get).help("[count]", "Lists the latest slow requests."),
    command("slowlog|len", 2, ADMIN, |ctx, _| {
        let log = ctx.shared.monitoring.slow_log.borrow();
        Ok(Reply::count(log.seen_by(ctx.session).count()))
    })
    .help("", "Counts the slow requests that are kept."),
    command("slowlog|reset", 2, ADMIN, |ctx, _| {
        let entries = &mut ctx.shared.monitoring.slow_log.borrow_mut().entries;
        entries.retain(|entry| !may_see(&ctx.session.user, &entry.user));
        Ok(Reply::OK)
    })
    .help("", "Forgets them."),
    command("slowlog|help", 2, LOCAL_ADMIN, |_, _| {
        introspection::help("slowlog")
    })
    .help("", "Lists the subcommands."),
];

#[derive(Default)]
pub(super) struct SlowLog {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
}

struct Entry {
    user: Arc<str>,
    reply: Reply,
}

impl SlowLog {
    pub(super) fn add(
        &mut self,
        session: &Session,
        command: &Command,
        words: Args,
        now: Now,
        micros: u64,
    ) {
        let reply = Reply::Array(vec![
            Reply::count(self.next_id),
            Reply::Integer(now.unix_millis() / 1000),
            Reply::count(micros),
            Reply::bulks(excerpt(command, words, WORDS, WORD_BYTES)),
            Reply::bulk(&*session.peer.address),
            Reply::bulk(&*session.name),
        ]);
        let user = session.user.name.clone();
        self.entries.push_front(Entry { user, reply });
        self.next_id += 1;
    }

    pub(super) fn truncate(&mut self, length: i64) {
        self.entries.truncate(length as usize);
    }

    fn seen_by(&self, session: &Session) -> impl Iterator<Item = &Reply> {
        let entries = self.entries.iter();
        entries.filter_map(|entry| may_see(&session.user, &entry.user).then_some(&entry.reply))
    }
}

fn get(ctx: &mut Context, args: Args) -> CommandResult {
    let count = match args {
        [] => 10,
        [count] => match parse_integer(count) {
            Some(count @ -1..) => usize::try_from(count).unwrap_or(usize::MAX),
            _ => return Err(err("count should be greater than or equal to -1")),
        },
        _ => {
            return Err(err(
                "unknown subcommand or wrong number of arguments for 'GET'. Try SLOWLOG HELP.",
            ));
        }
    };
    let log = ctx.shared.monitoring.slow_log.borrow();
    let entries = log.seen_by(ctx.session).take(count);
    Ok(Reply::Array(entries.cloned().collect()))
}
