//! Keeps web pages out. A browser sends their requests from inside the user's network, with any
//! password or certificate that it remembers.

use hyper::header::ORIGIN;
use hyper::{HeaderMap, StatusCode};

use super::Api;
use super::problem::Problem;
use crate::http::{credentials, names_a_foreign_host};

pub(super) fn refuse_web_pages(api: &Api, headers: &HeaderMap) -> Result<(), Problem> {
    let refusal = |detail: &str| Err(Problem::new(StatusCode::FORBIDDEN, "ORIGIN", detail));
    // This port has no pages, so every page is of another origin. `none` is the address bar.
    let site = headers.get("sec-fetch-site");
    if headers.contains_key(ORIGIN) || site.is_some_and(|site| site != "none") {
        return refusal("web pages may not use this port");
    }
    // A page that points its own DNS name here can read with neither header. TLS stops it, and so
    // does a password. Otherwise only that name gives it away.
    let users = api.clients.users.current();
    let named = credentials(headers).and_then(|(name, _)| users.get(&name));
    let needs_no_password =
        users.on_arrival(None).is_some() || named.is_some_and(|user| user.needs_no_password);
    let is_open = api.clients.tls.is_none() && needs_no_password;
    if is_open && names_a_foreign_host(headers, &api.hosts) {
        return refusal(
            "a request that needs no password must go to localhost, an IP address or a name in \
             --api-host",
        );
    }
    Ok(())
}
