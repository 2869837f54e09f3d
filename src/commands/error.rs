//! A command's error, and those that several families share. Their text is API.

use std::borrow::Cow;

use crate::glob::LongPattern;
use crate::resp::Reply;
use crate::table::LeaseError;

/// Starts with its code, such as `ERR` or `WRONGTYPE`.
#[derive(Debug)]
pub(crate) struct CommandError(pub Cow<'static, str>);

pub(super) const fn fixed(text: &'static str) -> CommandError {
    CommandError(Cow::Borrowed(text))
}

/// An error with the code `ERR`.
pub(super) fn err(text: impl std::fmt::Display) -> CommandError {
    CommandError(format!("ERR {text}").into())
}

pub(super) const SYNTAX: CommandError = fixed("ERR syntax error");
pub(super) const NOT_INTEGER: CommandError = fixed("ERR value is not an integer or out of range");
pub(super) const NOT_FLOAT: CommandError = fixed("ERR value is not a valid float");
pub(super) const OVERFLOW: CommandError = fixed("ERR increment or decrement would overflow");
pub(super) const WRONG_TYPE: CommandError =
    fixed("WRONGTYPE Operation against a key holding the wrong kind of value");
pub(super) const TOO_MANY_ITEMS: CommandError = fixed(
    "ERR a command may go through at most 250,000 keys or members: use SCAN, SSCAN, HSCAN or a \
     smaller range",
);
pub(super) const OUT_OF_MEMORY: CommandError =
    fixed("OOM command not allowed when used memory > 'maxmemory'.");
pub(super) const HUGE_REPLY: CommandError = fixed("ERR the reply would be larger than 64 MiB");

/// Refuses a list whose every item costs work, if it is too long for one turn.
pub(super) fn at_most(most: usize, args: &[&[u8]]) -> Result<(), CommandError> {
    match args.len() <= most {
        true => Ok(()),
        false => Err(err(format_args!(
            "this command takes at most {most} arguments"
        ))),
    }
}

pub(super) fn wrong_arity(name: &str) -> CommandError {
    err(format_args!(
        "wrong number of arguments for '{name}' command"
    ))
}

/// Refuses a reply of parts with these lengths before they are copied.
pub(super) fn admit_reply(lengths: impl Iterator<Item = usize>) -> Result<(), CommandError> {
    let fits = lengths.sum::<usize>() <= crate::limits::UNSENT_BYTES;
    fits.then_some(()).ok_or(HUGE_REPLY)
}

impl CommandError {
    pub(crate) fn into_reply(self) -> Reply {
        Reply::Error(self.0)
    }
}

impl From<LeaseError> for CommandError {
    fn from(error: LeaseError) -> Self {
        match error {
            LeaseError::NoRoom => Self(format!("NOROOM {error}").into()),
            LeaseError::NoSession => Self(format!("NOSESSION {error}").into()),
            LeaseError::Deadlock => Self(format!("DEADLOCK {error}").into()),
            LeaseError::MaxHold(_) => Self(format!("MAXHOLD {error}").into()),
            LeaseError::OutOfMemory => OUT_OF_MEMORY,
            _ => err(error),
        }
    }
}

impl From<LongPattern> for CommandError {
    fn from(error: LongPattern) -> Self {
        err(error)
    }
}
