//! Why a handler did not reply, and the errors that several families share. Their text is API.

use std::borrow::Cow;

use crate::clock::Time;
use crate::glob::LongPattern;
use crate::resp::Reply;
use crate::table::{End, LeaseError, WaiterId};

#[derive(Debug)]
pub(crate) enum Stop {
    Error(Cow<'static, str>),
    Block(Box<Wish>),
}

/// What a client wants to wait for, and until when.
#[derive(Debug)]
pub(crate) struct Wish {
    pub wait: Wait,
    pub until: Time,
}

#[derive(Debug)]
pub(crate) enum Wait {
    /// An item at this end of any of these lists.
    Pop(Vec<Box<[u8]>>, End),
    Lease(WaiterId),
}

pub(super) const fn fixed(text: &'static str) -> Stop {
    Stop::Error(Cow::Borrowed(text))
}

/// An error with the code `ERR`.
pub(super) fn err(text: impl std::fmt::Display) -> Stop {
    Stop::Error(format!("ERR {text}").into())
}

pub(super) const SYNTAX: Stop = fixed("ERR syntax error");
pub(super) const NOT_INTEGER: Stop = fixed("ERR value is not an integer or out of range");
pub(super) const NOT_FLOAT: Stop = fixed("ERR value is not a valid float");
pub(super) const OVERFLOW: Stop = fixed("ERR increment or decrement would overflow");
pub(super) const WRONG_TYPE: Stop =
    fixed("WRONGTYPE Operation against a key holding the wrong kind of value");
pub(super) const OUT_OF_MEMORY: Stop =
    fixed("OOM command not allowed when used memory > 'maxmemory'.");
pub(super) const HUGE_REPLY: Stop = fixed("ERR the reply would be larger than 64 MiB");

pub(super) fn wrong_arity(name: &str) -> Stop {
    err(format_args!(
        "wrong number of arguments for '{name}' command"
    ))
}

impl Stop {
    /// For places where nothing blocks.
    pub(crate) fn into_reply(self) -> Reply {
        match self {
            Self::Error(text) => Reply::Error(text),
            Self::Block(_) => unreachable!("a handler blocks only where it may"),
        }
    }
}

impl From<LeaseError> for Stop {
    fn from(error: LeaseError) -> Self {
        match error {
            LeaseError::NoRoom => Self::Error(format!("NOROOM {error}").into()),
            LeaseError::OutOfMemory => OUT_OF_MEMORY,
            _ => err(error),
        }
    }
}

impl From<LongPattern> for Stop {
    fn from(error: LongPattern) -> Self {
        err(error)
    }
}
