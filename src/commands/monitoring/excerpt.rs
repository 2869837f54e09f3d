//! A request as other clients may be shown it: short, with no password, and only to some.

use std::borrow::Cow;

use crate::commands::Args;
use crate::commands::list::{Command, Flags};
use crate::users::User;

const REDACTED: &[u8] = b"(redacted)";

/// A request may hold any name or value. So another user's are only for one who may read them all.
pub(super) fn may_see(viewer: &User, sender: &str) -> bool {
    *viewer.name == *sender || (viewer.reads_everything() && viewer.may_subscribe_to_pattern(b"*"))
}

/// At most `most_words`, each cut at `most_bytes`. What is left out is counted, in Redis's words.
pub(super) fn excerpt<'a>(
    command: &Command,
    words: Args<'a>,
    most_words: usize,
    most_bytes: usize,
) -> impl Iterator<Item = Cow<'a, [u8]>> + use<'a> {
    let shown = if words.len() > most_words {
        most_words - 1
    } else {
        words.len()
    };
    let public = public_words(command, words);
    let words_shown = words[..shown]
        .iter()
        .enumerate()
        .map(
            move |(index, &word)| match word.split_at_checked(most_bytes) {
                _ if index >= public => REDACTED.into(),
                Some((start, rest @ [_, ..])) => {
                    let note = format!("... ({} more bytes)", rest.len());
                    [start, note.as_bytes()].concat().into()
                }
                _ => word.into(),
            },
        );
    let left_out = words.len() - shown;
    let note = (left_out > 0).then(|| format!("... ({left_out} more arguments)"));
    words_shown.chain(note.map(|note| note.into_bytes().into()))
}

/// How many words at the start cannot be a password, even a misplaced one.
fn public_words(command: &Command, words: Args) -> usize {
    match command.name {
        "hello" if matches!(words.get(1).copied(), Some(b"2" | b"3")) => 2,
        // These take a setting or a whole request.
        "config|set" | "command|getkeys" | "command|getkeysandflags" => 3,
        _ if command.flags.contains(Flags::NO_AUTH) || command.container() == Some("acl") => {
            command.name_words
        }
        _ => words.len(),
    }
}
