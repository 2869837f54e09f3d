//! From a URL and credentials to a client of the `redis` crate.

use std::time::Duration;

use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates};

use crate::{Error, Result};

/// A waiter's connection is silent, and firewalls forget silent connections.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Reads a `redis://`, `rediss://` or `unix://` URL. No error repeats any part of it.
pub fn parse_url(url: &str) -> Result<ConnectionInfo> {
    // An unescaped `/`, `?` or `#` in a password can make its start pass for a host and port.
    let misread = redis::parse_redis_url(url).is_some_and(|parsed| {
        let has_login = parsed.password().is_some() || !parsed.username().is_empty();
        parsed.has_host() && url.contains('@') && !has_login
    });
    match url.into_connection_info() {
        Ok(server) if !misread => Ok(server),
        _ => Err(Error::invalid(
            "expected redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix:///PATH, \
             with any punctuation in the password percent-encoded",
        )),
    }
}

/// What a URL may leave out.
#[derive(Clone, Default)]
pub struct Login {
    /// For URLs that name none.
    pub user: Option<String>,
    /// For URLs that hold none.
    pub password: Option<String>,
    /// The authorities to trust in place of the system's, and the client's own certificate.
    pub tls: Option<TlsCertificates>,
}

impl Login {
    /// A client that dials `server` with these credentials.
    pub fn client(&self, server: ConnectionInfo) -> Result<redis::Client> {
        let mut settings = server.redis_settings().clone();
        if let (None, Some(password)) = (settings.password(), &self.password) {
            settings = settings.set_password(password);
        }
        let user = self.user.as_deref().filter(|name| !name.is_empty());
        if let (None, Some(user)) = (settings.username(), user) {
            settings = settings.set_username(user);
        }
        // With no password it would not log in at all, and so would act as another user.
        let is_named = settings.username().is_some_and(|name| name != "default");
        if is_named && settings.password().is_none() {
            settings = settings.set_password("");
        }
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
        let tcp = TcpSettings::default().set_keepalive(keepalive);
        let server = server
            .set_redis_settings(settings)
            .set_tcp_settings(tcp.set_nodelay(true));
        match (server.addr(), self.tls.clone()) {
            (ConnectionAddr::TcpTls { .. }, Some(tls)) => {
                redis::Client::build_with_tls(server, tls)
                    .map_err(|error| Error::invalid(format!("cannot use the TLS files: {error}")))
            }
            // Going on would send the password in the clear, against the user's evident wish.
            (ConnectionAddr::Tcp(..), Some(_)) => {
                Err(Error::invalid("TLS certificates need a rediss:// URL"))
            }
            _ => redis::Client::open(server).map_err(|error| Error::invalid(error.to_string())),
        }
    }
}
