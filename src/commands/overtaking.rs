//! Which requests may run while the engine is still handing freed names to a crowd of waiters.

use super::list::{Command, Flags};
use super::{Args, Session, Shared, dispatch};
use crate::clock::Now;
use crate::table::Table;

/// Whether the request is unlikely to find a name free ahead of its waiters.
///
/// A script is judged by its arguments, though it could reach other keys. That would cost a waiter
/// its turn, where holding scripts back would cost their holders the leases that they renew.
pub(crate) fn may_overtake(
    words: Args,
    session: &Session,
    table: &Table,
    shared: &Shared,
    now: Now,
) -> bool {
    let command = dispatch::resolve(words, shared.settings.mode).ok();
    let Some(command) = command.filter(|command| command.accepts(words.len())) else {
        return true;
    };
    let is_awaited = |word: &[u8]| table.may_be_handed_over(session.db, word, now);
    match (command.name, &session.transaction) {
        // To an owner that holds nothing, a free name is the same as another's.
        ("lock.renew", _) => true,
        ("exec", Some(transaction)) => {
            let mut queued = transaction.queued.iter().flat_map(|(_, words)| &words[1..]);
            !queued.any(|word| is_awaited(word))
        }
        _ => !reaches_every_key(command, words) && !words[1..].iter().any(|word| is_awaited(word)),
    }
}

fn reaches_every_key(command: &Command, words: Args) -> bool {
    command.flags.intersects(Flags::READONLY | Flags::WRITE)
        && !command.name.starts_with("eval")
        && command.keys_in(words).next().is_none()
}
