//! Which requests may run while the engine is still handing freed names to a crowd of waiters.

use super::list::Flags;
use super::{Args, Session, Shared, dispatch};
use crate::clock::Now;
use crate::script::Sha;
use crate::table::Table;

/// Whether the request cannot find a name free ahead of its waiters. When in doubt it says no.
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
    let is_plain = |sha: Option<Sha>| {
        let script = sha.and_then(|sha| shared.scripts.cached(sha));
        script.is_some_and(|script| script.is_given_its_keys())
    };
    let names_its_keys = match command.name {
        // To an owner that holds nothing, a free name is the same as another's.
        "lock.renew" => return true,
        "eval" | "eval_ro" => is_plain(Some(Sha::of(words[1]))),
        "evalsha" | "evalsha_ro" => is_plain(Sha::parse(words[1])),
        "exec" => false,
        _ if command.flags.intersects(Flags::READONLY | Flags::WRITE) => {
            command.keys_in(words).next().is_some()
        }
        _ => true,
    };
    let is_awaited = |word: &&[u8]| table.may_be_handed_over(session.db, word, now);
    names_its_keys && !words[1..].iter().any(is_awaited)
}
