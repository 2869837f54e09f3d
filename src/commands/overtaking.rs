//! Which requests may run while the engine is still serving a crowd of waiters, or bringing them
//! back from the last leader.

use super::list::{Command, Flags};
use super::{Args, Session, Shared, dispatch};
use crate::resp::Words;

/// Commands that look at other clients.
const ABOUT_CLIENTS: [&str; 5] = [
    "info",
    "lock.deadlocks",
    "client|list",
    "client|kill",
    "client|tracking",
];

/// Whether the request is unlikely to find a name free, or an item, ahead of its waiters.
///
/// A script is judged by its arguments, though it could reach other keys. That would cost a waiter
/// its turn, where holding scripts back would cost their holders the leases that they renew.
pub(crate) fn may_overtake(
    words: Args,
    session: &Session,
    shared: &Shared,
    is_awaited: impl Fn(&[u8]) -> bool,
) -> bool {
    let Some(command) = runnable(words, shared) else {
        return true;
    };
    let is_clear = |command: &Command, words: Args| {
        !reaches_every_key(command, words) && !words[1..].iter().any(|word| is_awaited(word))
    };
    match (command.name, &session.transaction) {
        // To an owner that holds nothing, a free name is the same as another's.
        ("lock.renew" | "lock.release" | "lock.check", _) => true,
        ("exec", Some(transaction)) => transaction.queued.iter().all(|(command, words)| {
            let words = Words::from_iter(words.iter().map(|word| &**word));
            // What follows a SELECT would be judged in the wrong database.
            command.name != "select" && is_clear(command, &words)
        }),
        _ => is_clear(command, words),
    }
}

/// Whether the request looks at other clients, or would join or show a queue.
pub(crate) fn needs_every_client(
    words: Args,
    session: &Session,
    shared: &Shared,
    has_waiter: impl Fn(&[u8]) -> bool,
) -> bool {
    runnable(words, shared).is_some_and(|command| match (command.name, &session.transaction) {
        ("exec", Some(transaction)) => (transaction.queued.iter())
            .any(|(queued, _)| ABOUT_CLIENTS.contains(&queued.name) || queued.name == "lock.info"),
        ("lock.deadlocks", _) => true,
        // Its cycle may pass through the waiters of any name.
        ("lock.acquire", _)
            if words[4..]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(b"nodeadlock")) =>
        {
            true
        }
        (name, _) if name == "lock.info" || command.flags.contains(Flags::BLOCKING) => {
            words[1..].iter().any(|word| has_waiter(word))
        }
        (name, _) => ABOUT_CLIENTS.contains(&name),
    })
}

fn runnable(words: Args, shared: &Shared) -> Option<&'static Command> {
    let command = dispatch::resolve(words, shared.settings.mode).ok();
    command.filter(|command| command.accepts(words.len()))
}

fn reaches_every_key(command: &Command, words: Args) -> bool {
    command.flags.intersects(Flags::READONLY | Flags::WRITE)
        && !command.name.starts_with("eval")
        && command.keys_in(words).next().is_none()
}
