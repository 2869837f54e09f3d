//! Why one try at one server failed.

use std::time::Duration;

use redis::RedisError;
use tokio::time::timeout;

use crate::{Error, ErrorKind};

#[derive(Clone)]
pub(crate) enum Failure {
    /// Another server, or this one later, may do better.
    Passing(String),
    /// The same, but the fault may lie with this one connection.
    Closed(String),
    /// The server said no, and any other would too.
    Refused {
        kind: ErrorKind,
        code: Option<String>,
        reason: String,
    },
}

impl Failure {
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { .. })
    }

    /// A user that lacks a right has had an answer all the same.
    pub(crate) fn unless_forbidden(self) -> Result<(), Self> {
        match self {
            Self::Refused {
                kind: ErrorKind::Permission,
                ..
            } => Ok(()),
            other => Err(other),
        }
    }

    pub(super) fn at(self, address: &str) -> Error {
        match self {
            Self::Passing(reason) | Self::Closed(reason) => {
                unavailable(&[format!("{address}: {reason}")])
            }
            Self::Refused { kind, code, reason } => {
                Error::new(kind, format!("{address}: {reason}")).with_code(code)
            }
        }
    }
}

pub(super) fn unavailable(reasons: &[String]) -> Error {
    let message = format!("no server is serving: {}", reasons.join("; "));
    Error::new(ErrorKind::Unavailable, message)
}

pub(crate) async fn within<T, E: Into<Failure>>(
    limit: Duration,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    match timeout(limit, request).await {
        Ok(reply) => reply.map_err(Into::into),
        Err(_) => Err(Failure::Passing("timed out".into())),
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        let detail = error.detail().unwrap_or_default();
        let is_full = detail.contains("max number of clients");
        let refused = |kind, reason: &str| Self::Refused {
            kind,
            code: error.code().map(Into::into),
            reason: reason.into(),
        };
        match (error.kind(), error.code()) {
            (_, Some(code @ ("LOADING" | "CLUSTERDOWN" | "TRYAGAIN"))) => {
                Self::Passing(format!("{code} {detail}"))
            }
            _ if is_full => Self::Passing(detail.into()),
            (redis::ErrorKind::AuthenticationFailed, _) => {
                refused(ErrorKind::Authentication, "the password was not accepted")
            }
            (_, Some("NOAUTH")) => refused(ErrorKind::Authentication, "a password is needed"),
            // The rest of this reply quotes the login.
            (_, Some("ERR")) if detail.starts_with("unknown command 'HELLO'") => {
                refused(ErrorKind::Server, "ERR unknown command 'HELLO'")
            }
            (_, Some(code)) => refused(kind_of(code, detail), &format!("{code} {detail}")),
            _ if error.is_io_error() => Self::Closed(error.to_string()),
            _ => Self::Passing(error.to_string()),
        }
    }
}

fn kind_of(code: &str, detail: &str) -> ErrorKind {
    match code {
        "WRONGPASS" => ErrorKind::Authentication,
        "NOPERM" => ErrorKind::Permission,
        "DEADLOCK" => ErrorKind::Deadlock,
        "NOSESSION" => ErrorKind::SessionEnded,
        "MAXHOLD" => ErrorKind::MaxHold,
        "NOROOM" => ErrorKind::NoRoom,
        _ if detail.starts_with("unknown command") && detail.contains("LOCK.") => {
            ErrorKind::NotLeasehold
        }
        _ => ErrorKind::Server,
    }
}
