//! The fields of a lock request, each checked as it is made, and why one may be refused.

use std::fmt;
use std::ops::Deref;

use smallvec::{SmallVec, smallvec};

use crate::clock::Now;
use crate::limits;
use crate::table::{Holding, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    Name,
    Owner,
    Ttl,
    Wait,
    Range,
    Limit,
    Units,
    MaxHold,
    Also,
    Token,
    Reason,
    Session,
}

impl fmt::Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Name => "a name",
            Self::Owner => "an owner",
            Self::Ttl => "the ttl",
            Self::Wait => "WAIT",
            Self::Range => "RANGE",
            Self::Limit => "LIMIT",
            Self::Units => "UNITS",
            Self::MaxHold => "MAXHOLD",
            Self::Also => "ALSO",
            Self::Token => "a token",
            Self::Reason => "a reason",
            Self::Session => "a session's name",
        })
    }
}

/// A request that is wrong whatever the table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Invalid {
    pub field: Field,
    pub problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Problem {
    Empty,
    TooLong,
    TooMany,
    BelowOne,
    TooLarge,
    Negative,
    Backwards,
    WithAlso,
    CountedSpan,
    AboveLimit,
}

impl Field {
    /// Refuses the field if `is_wrong`.
    pub(super) fn refuse_if(self, is_wrong: bool, problem: Problem) -> Result<(), Invalid> {
        if is_wrong {
            return Err(Invalid {
                field: self,
                problem,
            });
        }
        Ok(())
    }

    /// Text that the server is about to keep.
    pub(super) fn bounded(self, text: &[u8]) -> Result<&[u8], Invalid> {
        self.refuse_if(text.len() > limits::LOCK_TEXT_BYTES, Problem::TooLong)?;
        Ok(text)
    }

    pub(super) fn unsigned(self, number: i64) -> Result<u64, Invalid> {
        self.refuse_if(number < 0, Problem::Negative)?;
        Ok(number as u64)
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let field = self.field;
        match self.problem {
            Problem::Empty => write!(out, "the owner must not be empty"),
            Problem::TooLong => write!(
                out,
                "{field} may have at most {} bytes",
                limits::LOCK_TEXT_BYTES
            ),
            Problem::TooMany => write!(
                out,
                "a request may have at most {} names",
                limits::LOCK_NAMES
            ),
            Problem::BelowOne => write!(out, "{field} must be at least 1"),
            Problem::TooLarge => write!(out, "{field} is too large"),
            Problem::Negative if field == Field::Token => write!(out, "{field} is not negative"),
            Problem::Negative => write!(out, "{field} must not be negative"),
            Problem::Backwards => write!(out, "the start of a {field} must be below its end"),
            Problem::WithAlso => write!(out, "{field} cannot be combined with ALSO"),
            Problem::CountedSpan => write!(
                out,
                "LIMIT and UNITS cannot be combined with SHARED, RANGE or ALSO"
            ),
            Problem::AboveLimit => {
                write!(out, "{field} is above LIMIT, so it could never be granted")
            }
        }
    }
}

impl std::error::Error for Invalid {}

#[derive(Clone, Copy)]
pub(crate) struct Owner<'a>(&'a [u8]);

impl<'a> Owner<'a> {
    pub(crate) fn new(owner: &'a [u8]) -> Result<Self, Invalid> {
        Field::Owner.refuse_if(owner.is_empty(), Problem::Empty)?;
        Ok(Self(owner))
    }

    pub(super) fn get(self) -> &'a [u8] {
        self.0
    }

    pub(super) fn holding(self, token: Option<Token>) -> Holding<'a> {
        Holding {
            owner: self.0,
            token,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Ttl(u64);

impl Ttl {
    /// As on Redis, its end must be a Unix time that fits 64 bits.
    pub(crate) fn new(millis: i64, now: Now) -> Result<Self, Invalid> {
        Field::Ttl.refuse_if(millis < 1, Problem::BelowOne)?;
        let end = millis.checked_add(now.unix_millis());
        Field::Ttl.refuse_if(end.is_none(), Problem::TooLarge)?;
        Ok(Self(millis as u64))
    }

    pub(super) fn millis(self) -> u64 {
        self.0
    }
}

/// Units, a limit on them, or a cap in milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Count(u64);

impl Count {
    pub(crate) fn new(field: Field, number: i64) -> Result<Self, Invalid> {
        field.refuse_if(number < 1, Problem::BelowOne)?;
        Ok(Self(number as u64))
    }

    pub(super) fn get(self) -> u64 {
        self.0
    }
}

pub(crate) fn token(number: i64) -> Result<Token, Invalid> {
    Field::Token.unsigned(number).map(Token)
}

/// One name or more, all distinct.
pub(crate) struct Names<'a>(SmallVec<[&'a [u8]; 1]>);

impl<'a> Names<'a> {
    pub(crate) fn new(name: &'a [u8]) -> Self {
        Self(smallvec![name])
    }

    /// A name given twice counts once.
    pub(crate) fn also(&mut self, name: &'a [u8]) -> Result<(), Invalid> {
        if !self.contains(&name) {
            Field::Also.refuse_if(self.len() == limits::LOCK_NAMES, Problem::TooMany)?;
            self.0.push(name);
        }
        Ok(())
    }
}

impl<'a> Deref for Names<'a> {
    type Target = [&'a [u8]];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
