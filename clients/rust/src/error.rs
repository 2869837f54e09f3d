//! The one error type.

use std::fmt;

use crate::Loss;

/// A result whose error is an [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. It never contains a password.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    code: Option<String>,
}

/// What a caller may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Others had the name for the whole wait.
    NotAcquired,
    /// The lease ended before its holder was done.
    Lost,
    /// No server gave an answer. The request may have taken effect all the same.
    Unavailable,
    /// The password is wrong or missing.
    Authentication,
    /// The user lacks a right.
    Permission,
    /// The server lacks the `LOCK.*` command, as a Redis does.
    NotLeasehold,
    /// The wait would have closed a cycle.
    Deadlock,
    /// The session of the request has ended.
    SessionEnded,
    /// The TTL would pass a cap on hold time.
    MaxHold,
    /// A reservation cannot grow that much.
    NoRoom,
    /// An argument or a setting is wrong. Nothing was sent.
    Invalid,
    /// Any other refusal, or a reply that makes no sense.
    Server,
}

impl Error {
    /// Which kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The first word of the server's error reply, such as `OOM`.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// Whether no server answered, so that another try may do better.
    pub fn is_unavailable(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            code: None,
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn with_code(self, code: Option<String>) -> Self {
        Self { code, ..self }
    }

    /// Puts the likely cause in place of a server's "unknown command".
    pub(crate) fn explained(mut self) -> Self {
        if self.kind == ErrorKind::NotLeasehold {
            let (address, _) = self.message.split_once(": ").unwrap_or_default();
            self.message = format!(
                "{address} is not Leasehold, or too old a release: like a Redis, it does not know \
                 this LOCK command"
            );
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Loss> for Error {
    fn from(loss: Loss) -> Self {
        Self::new(ErrorKind::Lost, format!("the lease was lost: {loss}"))
    }
}

impl From<redis::ParsingError> for Error {
    fn from(error: redis::ParsingError) -> Self {
        let message = format!("the server gave an unexpected reply: {error}");
        Self::new(ErrorKind::Server, message)
    }
}
