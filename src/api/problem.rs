//! Errors as RFC 9457 problem documents, and the one that each error reply becomes.

use std::fmt::Display;

use bytes::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::table::LeaseError;

pub(super) const MEDIA_TYPE: &str = "application/problem+json";
const RETRY_SECONDS: &str = "1";
const CHALLENGE: &str = r#"Basic realm="Leasehold", charset="UTF-8""#;

/// How the commands begin an error about an argument, and the field that the argument came from.
const FIELDS: &[(&str, &str)] = &[
    ("a name ", "name"),
    ("an owner ", "owner"),
    ("the owner ", "owner"),
    ("invalid expire time", "ttl_ms"),
    ("WAIT ", "wait_ms"),
    ("RANGE ", "range"),
    ("the start of a RANGE", "range"),
    ("LIMIT ", "limit"),
    ("UNITS ", "units"),
    ("MAXHOLD must", "max_hold_ms"),
    ("a request may have", "also"),
    ("a token ", "token"),
    ("a reason ", "reason"),
    ("invalid cursor", "cursor"),
    ("a pattern ", "match"),
    ("a session's name", "session.name"),
];

/// Why a request failed.
#[derive(Serialize, JsonSchema)]
pub(super) struct Problem {
    /// The name of the status.
    title: &'static str,
    status: u16,
    /// For programs, such as HELD, NOTHELD or INVALID.
    code: String,
    /// For people.
    detail: String,
    /// The field that is wrong, if it is one field.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    /// The methods that the path does take.
    #[serde(skip)]
    allowed: Option<Box<str>>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, code: &str, detail: impl Display) -> Self {
        Self {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code: code.into(),
            detail: detail.to_string(),
            field: None,
            allowed: None,
        }
    }

    pub(super) fn invalid(field: Option<&str>, detail: impl Display) -> Self {
        Self {
            field: field.map(String::from),
            ..Self::new(StatusCode::BAD_REQUEST, "INVALID", detail)
        }
    }

    pub(super) fn unauthorized(code: &str, detail: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, code, detail)
    }

    pub(super) fn wrong_method(allowed: String) -> Self {
        let detail = format!("this path takes {allowed}");
        Self {
            allowed: Some(allowed.into()),
            ..Self::new(StatusCode::METHOD_NOT_ALLOWED, "METHOD", detail)
        }
    }

    pub(super) fn conflict(code: &str, detail: &str) -> Self {
        Self::new(StatusCode::CONFLICT, code, detail)
    }

    /// Only for a request that has surely changed nothing.
    pub(super) fn unavailable(code: &str, detail: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, detail)
    }

    pub(super) fn unknown_outcome() -> Self {
        let detail = "the request may or may not have taken effect: repeat it with the same owner";
        Self::new(StatusCode::GATEWAY_TIMEOUT, "UNKNOWN", detail)
    }

    /// A command that answers with an error has changed nothing.
    pub(super) fn from_reply(error: &str) -> Self {
        let (code, detail) = error.split_once(' ').unwrap_or((error, ""));
        let is = |known: LeaseError| detail == known.to_string();
        match code {
            "NOAUTH" => Self::unauthorized(code, "give a password, as Basic or as a bearer token"),
            "WRONGPASS" => Self::unauthorized(code, "that user name or password is wrong"),
            "NOPERM" => Self::new(StatusCode::FORBIDDEN, code, detail),
            "LOADING" | "CLUSTERDOWN" | "OOM" => Self::unavailable(code, detail),
            "ERR" if is(LeaseError::TooManyWaiters) || detail.starts_with("max number of") => {
                Self::unavailable("BUSY", detail)
            }
            "ERR" => match FIELDS.iter().find(|(start, _)| detail.starts_with(start)) {
                Some((_, field)) if !is(LeaseError::NotCounted) => {
                    Self::invalid(Some(field), detail)
                }
                _ => Self::conflict("CONFLICT", detail),
            },
            _ => Self::conflict(code, detail),
        }
    }

    /// After these a new connection does better, or the caller has no right to this one.
    pub(super) fn ends_connection(&self) -> bool {
        matches!(self.status, 401 | 408 | 413 | 503 | 504)
    }

    fn body(&self) -> String {
        serde_json::to_string(self).expect("it holds only strings and a number") + "\n"
    }

    pub(super) fn into_response(self) -> Response<Bytes> {
        let response = Response::builder().status(self.status);
        let response = response.header(CONTENT_TYPE, MEDIA_TYPE);
        let response = match (self.status, &self.allowed) {
            (_, Some(allowed)) => response.header(ALLOW, &**allowed),
            (401, _) => response.header(WWW_AUTHENTICATE, CHALLENGE),
            (503, _) => response.header(RETRY_AFTER, RETRY_SECONDS),
            _ => response,
        };
        let response = response.body(self.body().into());
        response.expect("no header has a caller's text")
    }

    /// A whole response, for a connection that is refused before its request is read.
    pub(super) fn to_last_message(&self) -> Vec<u8> {
        let (status, title, body) = (self.status, self.title, self.body());
        let message = format!(
            "HTTP/1.1 {status} {title}\r\ncontent-type: {MEDIA_TYPE}\r\n\
             retry-after: {RETRY_SECONDS}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        message.into()
    }
}
