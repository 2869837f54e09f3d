//! Who may look, and what a browser may do with the answers.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, REFERRER_POLICY, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::password::Password;

/// Trusted Types make the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

#[derive(Clone)]
pub(super) enum Guard {
    Password(Password),
    /// Only being on this machine admits a client. A web page could get there by pointing its own
    /// DNS name at loopback, but its requests would carry that name.
    LocalHost,
    /// TLS already stops such a page, or the operator has let the whole network in.
    Open,
}

impl Guard {
    pub(super) fn new(password: Option<Password>, bind: IpAddr, is_encrypted: bool) -> Self {
        match password {
            Some(password) => Self::Password(password),
            None if bind.to_canonical().is_loopback() && !is_encrypted => Self::LocalHost,
            None => Self::Open,
        }
    }
}

pub(super) async fn admit(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    match guard {
        Guard::Password(password)
            if !offered_password(request.headers()).is_some_and(|text| password.matches(&text)) =>
        {
            let challenge = [(
                WWW_AUTHENTICATE,
                r#"Basic realm="Leasehold", charset="UTF-8""#,
            )];
            let help = "give the server's password, with any user name or as a bearer token\n";
            (StatusCode::UNAUTHORIZED, challenge, help).into_response()
        }
        Guard::LocalHost if names_a_foreign_host(request.headers()) => {
            let help = "a server with no password answers only to localhost or its IP address\n";
            (StatusCode::FORBIDDEN, help).into_response()
        }
        _ => next.run(request).await,
    }
}

fn offered_password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) = split_once(headers.get(AUTHORIZATION)?.as_bytes(), b' ')?;
    match (&*scheme.to_ascii_lowercase(), credentials.trim_ascii()) {
        (b"bearer", token) => Some(token.to_vec()),
        (b"basic", pair) => Some(
            split_once(&BASE64_STANDARD.decode(pair).ok()?, b':')?
                .1
                .to_vec(),
        ),
        _ => None,
    }
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(separator, bytes)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

/// A request with no `Host` is not a browser's.
fn names_a_foreign_host(headers: &HeaderMap) -> bool {
    let is_local = |authority: Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    };
    let host = headers.get(HOST);
    host.is_some_and(|host| !Authority::try_from(host.as_bytes()).is_ok_and(is_local))
}

pub(super) async fn restrict_browser(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response)
}
