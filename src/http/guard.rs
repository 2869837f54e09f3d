//! Who may look, and what a browser may do with the answers.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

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
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::engine::Peer;
use crate::password::Password;
use crate::users::{self, Actor, Audit, Directory, Event, Throttle, User, Users};

/// Trusted Types make the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// The commands whose work the status page does.
const PAGE_COMMANDS: [&str; 3] = ["lock.list", "lock.info", "lock.history"];

pub(super) struct Guard {
    users: Directory,
    /// With no password, only being on this machine admits a client. A web page could get there by
    /// pointing its own DNS name at loopback, but its requests would carry that name. TLS already
    /// stops such a page, and on another address the operator has let the whole network in.
    checks_host: bool,
    started: Instant,
    refused: Mutex<(Throttle, Audit)>,
}

/// What a request has shown of who sent it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Proof {
    /// No password, and perhaps a certificate that names a user.
    Arrival(Option<String>),
    Password(Vec<u8>, Password),
}

impl Proof {
    pub(super) fn user<'a>(&self, users: &'a Users) -> Result<&'a Arc<User>, &'static str> {
        match self {
            Self::Arrival(name) => users.on_arrival(name.as_deref()).ok_or(users::UNCERTIFIED),
            Self::Password(name, attempt) => users.log_in_by_digest(name, attempt),
        }
    }
}

#[derive(Clone)]
pub(super) struct Viewer {
    pub user: Arc<User>,
    pub proof: Proof,
}

impl Guard {
    pub(super) fn new(users: Directory, bind: IpAddr, is_encrypted: bool) -> Arc<Self> {
        Arc::new(Self {
            users,
            checks_host: bind.to_canonical().is_loopback() && !is_encrypted,
            started: Instant::now(),
            refused: Mutex::default(),
        })
    }

    /// The error says for how long to hold the refusal back.
    fn identify(&self, headers: &HeaderMap, peer: &Peer) -> Result<Viewer, Duration> {
        let users = self.users.current();
        let proof = match credentials(headers) {
            None => Proof::Arrival(peer.certified.as_deref().map(String::from)),
            Some((name, password)) if users.is_from_file && !name.is_empty() => {
                Proof::Password(name, Password::new(password))
            }
            Some((_, password)) => Proof::Password(users::DEFAULT.into(), Password::new(password)),
        };
        let user = proof.user(&users).map_err(|why| match &proof {
            // A browser always asks without a password first.
            Proof::Arrival(None) => Duration::ZERO,
            Proof::Arrival(Some(name)) => self.refuse(peer, name.as_bytes(), name.as_bytes(), why),
            Proof::Password(name, _) => self.refuse(peer, name, users.loggable(name), why),
        });
        let user = user?.clone();
        Ok(Viewer { user, proof })
    }

    /// Says what was wrong with a request's login, and asks for another.
    fn challenge(&self, headers: &HeaderMap) -> Response {
        let was_tried = headers.contains_key(AUTHORIZATION);
        let help = match (self.users.current().is_from_file, was_tried) {
            (true, false) => "give a user's name and password\n",
            (true, true) => "that user name or password is wrong\n",
            (false, false) => {
                "give the server's password, with any user name or as a bearer token\n"
            }
            (false, true) => "that password is wrong\n",
        };
        // An open page says so itself. A dialog would come with no reason, and hold up its request.
        if was_tried && headers.contains_key("x-requested-with") {
            return (StatusCode::UNAUTHORIZED, help).into_response();
        }
        let challenge = [(
            WWW_AUTHENTICATE,
            r#"Basic realm="Leasehold", charset="UTF-8""#,
        )];
        (StatusCode::UNAUTHORIZED, challenge, help).into_response()
    }

    /// `user` is what the log shows of the name.
    fn refuse(&self, peer: &Peer, name: &[u8], user: &[u8], why: &str) -> Duration {
        let (throttle, audit) = &mut *self.refused.lock().expect("nothing here panics");
        let (now, address) = (self.started.elapsed(), &*peer.address);
        audit.record(
            now,
            Event::RefusedLogin,
            Actor { user, address },
            "refused a login over HTTP",
            [None, Some(why.as_bytes())],
        );
        throttle.fail(address, name, now)
    }
}

/// Gives the request its user, or refuses it.
pub(super) async fn admit(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Response {
    let peer = request.extensions().get::<Peer>().cloned();
    let viewer = match guard.identify(request.headers(), &peer.unwrap_or_default()) {
        Ok(viewer) => viewer,
        Err(delay) => {
            sleep(delay).await;
            return guard.challenge(request.headers());
        }
    };
    let is_open = viewer.user.needs_no_password;
    if is_open && guard.checks_host && names_a_foreign_host(request.headers(), &[]) {
        let help = "a server with no password answers only to localhost or its IP address\n";
        return (StatusCode::FORBIDDEN, help).into_response();
    }
    let is_anonymous = matches!(viewer.proof, Proof::Arrival(None));
    request.extensions_mut().insert(viewer);
    let response = next.run(request).await;
    // Only a challenge makes a browser ask for a password.
    match is_anonymous && response.status() == StatusCode::FORBIDDEN {
        true => guard.challenge(&HeaderMap::new()),
        false => response,
    }
}

pub(super) fn may_see_page(user: &User) -> Result<(), String> {
    PAGE_COMMANDS.iter().try_for_each(|it| may_run(user, it))
}

pub(super) fn may_run(user: &User, command: &str) -> Result<(), String> {
    let refusal = || format!("the user {} needs the right to run {command}", user.name);
    user.may_run_named(command)
        .then_some(())
        .ok_or_else(refusal)
}

/// A user's name, which is empty for a bearer token, and a password.
pub(crate) fn credentials(headers: &HeaderMap) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, credentials) = split_once(headers.get(AUTHORIZATION)?.as_bytes(), b' ')?;
    match (&*scheme.to_ascii_lowercase(), credentials.trim_ascii()) {
        (b"bearer", token) => Some((Vec::new(), token.to_vec())),
        (b"basic", pair) => {
            let pair = BASE64_STANDARD.decode(pair).ok()?;
            split_once(&pair, b':').map(|(name, password)| (name.to_vec(), password.to_vec()))
        }
        _ => None,
    }
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(separator, bytes)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

/// A request with no `Host` is not a browser's.
pub(crate) fn names_a_foreign_host(headers: &HeaderMap, own_names: &[String]) -> bool {
    let is_local = |authority: Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok()
            || own_names.iter().any(|own| own.eq_ignore_ascii_case(host))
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
