//! The flags that say which servers to dial, and with what credentials.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion,
    TlsCertificates,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::connection::{Connection, Pinned, Servers};
use crate::duration;
use crate::net::tls;
use crate::reload::Reloader;
use crate::{secret, users};

/// A waiter's connection is silent, and firewalls forget silent connections.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// URLs stay plain strings here, because clap would quote a bad one, password and all.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Target {
    /// The server: redis://HOST:PORT/DB, rediss://... or unix:///PATH. Repeat it, or use commas,
    /// for the members of one group [default: redis://127.0.0.1:6379]
    #[arg(long = "url", value_name = "URL", value_delimiter = ',')]
    #[arg(env = "LEASEHOLD_URL", hide_env_values = true)]
    urls: Vec<String>,

    #[command(flatten)]
    access: Access,
}

/// How to dial a server, whichever it is.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub(super) struct Access {
    /// The user, for URLs that name none [default: default]
    #[arg(long, env = "LEASEHOLD_USER", value_name = "NAME")]
    user: Option<String>,

    /// The password, for URLs that hold none
    #[arg(long, env = "LEASEHOLD_PASSWORD", hide_env_values = true)]
    #[arg(allow_hyphen_values = true)]
    password: Option<String>,

    /// A file that holds the password, or two to try; it wins over --password
    #[arg(long, env = "LEASEHOLD_PASSWORD_FILE", value_name = "PATH")]
    password_file: Option<PathBuf>,

    /// Trust these authorities (PEM) in place of the system's
    #[arg(long, env = "LEASEHOLD_CLIENT_TLS_CA", value_name = "PATH")]
    tls_ca: Option<PathBuf>,

    /// The client's certificate (PEM)
    #[arg(long, env = "LEASEHOLD_CLIENT_TLS_CERT", value_name = "PATH")]
    #[arg(requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The key of the client's certificate (PEM)
    #[arg(long, env = "LEASEHOLD_CLIENT_TLS_KEY", value_name = "PATH")]
    #[arg(requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// How long a server has to answer, before the next is tried
    #[arg(long, env = "LEASEHOLD_TIMEOUT", value_name = "TIME")]
    #[arg(default_value = "2s", value_parser = duration::tool_flag)]
    timeout: Duration,
}

impl Target {
    /// Checks the flags and reads their files. Nothing is dialled until the first call.
    pub(crate) fn connection(&self) -> Result<Connection> {
        self.lasting_connection(&Reloader::default())
    }

    /// As `connection`, but each dial uses what `reloader` last found in the files.
    pub(crate) fn lasting_connection(&self, reloader: &Reloader) -> Result<Connection> {
        let mut servers = Vec::new();
        for (url, number) in self.urls.iter().zip(1..) {
            servers.push(parse_url(url).with_context(|| format!("URL {number} is not valid"))?);
        }
        if servers.is_empty() {
            servers.push(local_server()?.into_connection_info()?);
        }
        self.access.connection(servers, reloader)
    }
}

impl Access {
    /// Dials one server, whose replies are then those of RESP2.
    pub(super) async fn pin(&self, url: &str) -> Result<Pinned> {
        let server = parse_url(url).context("the URL is not valid")?;
        let settings = server.redis_settings().clone();
        let server = server.set_redis_settings(settings.set_protocol(ProtocolVersion::RESP2));
        let connection = self.connection(vec![server], &Reloader::default())?;
        connection.pin().await
    }

    fn connection(&self, servers: Vec<ConnectionInfo>, reloader: &Reloader) -> Result<Connection> {
        ensure!(!self.timeout.is_zero(), "--timeout must be above 0");
        let files = [
            &self.password_file,
            &self.tls_ca,
            &self.tls_cert,
            &self.tls_key,
        ];
        let files = Vec::from_iter(files.into_iter().filter_map(Option::as_deref));
        let access = self.clone();
        let servers = reloader.watch("credentials", &files, move |_| access.logins(&servers))?;
        Ok(Connection::new(servers, self.timeout))
    }

    fn logins(&self, servers: &[ConnectionInfo]) -> Result<Servers> {
        let passwords = match &self.password_file {
            Some(path) => Vec::from_iter(secret::read(path)?.into_iter().map(Some)),
            None => vec![self.password.clone().filter(|text| !text.is_empty())],
        };
        let logins = |server: &ConnectionInfo| {
            let login = |password: &Option<_>| self.client(server.clone(), password.as_deref());
            passwords.iter().map(login).collect()
        };
        let servers = servers.iter().map(logins).collect::<Result<_>>()?;
        Ok(Servers(servers))
    }

    fn client(&self, server: ConnectionInfo, password: Option<&str>) -> Result<Client> {
        let mut settings = server.redis_settings().clone();
        if let (None, Some(password)) = (settings.password(), password) {
            settings = settings.set_password(password);
        }
        let user = self.user.as_deref().filter(|name| !name.is_empty());
        if let (None, Some(user)) = (settings.username(), user) {
            settings = settings.set_username(user);
        }
        // With no password it would not log in at all, and so would act as another user.
        if settings
            .username()
            .is_some_and(|name| name != users::DEFAULT)
            && settings.password().is_none()
        {
            settings = settings.set_password("");
        }
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
        let server = server
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_keepalive(keepalive));
        match server.addr() {
            ConnectionAddr::TcpTls { .. } => Client::build_with_tls(server, self.certificates()?)
                .context("cannot use the TLS files"),
            // Going on would send the password in the clear, against the user's evident wish.
            ConnectionAddr::Tcp(..) if self.tls_ca.is_some() || self.tls_cert.is_some() => {
                bail!("--tls-ca and --tls-cert need a rediss:// URL")
            }
            _ => Ok(Client::open(server)?),
        }
    }

    fn certificates(&self) -> Result<TlsCertificates> {
        let certificates = |path: &Path| {
            tls::read_pem::<CertificateDer>(path, tls::CERTIFICATE).map(|(text, _)| text.into())
        };
        let client_tls = match (&self.tls_cert, &self.tls_key) {
            (Some(cert), Some(key)) => Some(ClientTlsConfig {
                client_cert: certificates(cert)?,
                client_key: tls::read_pem::<PrivateKeyDer>(key, tls::PRIVATE_KEY)?
                    .0
                    .into(),
            }),
            _ => None,
        };
        let root_cert = self.tls_ca.as_deref().map(certificates).transpose()?;
        Ok(TlsCertificates {
            client_tls,
            root_cert,
        })
    }
}

/// No error repeats any part of `url`.
fn parse_url(url: &str) -> Result<ConnectionInfo> {
    // An unescaped `/`, `?` or `#` in a password can make its start pass for a host and port.
    let misread = redis::parse_redis_url(url).is_some_and(|parsed| {
        let has_login = parsed.password().is_some() || !parsed.username().is_empty();
        parsed.has_host() && url.contains('@') && !has_login
    });
    match url.into_connection_info() {
        Ok(server) if !misread => Ok(server),
        _ => bail!(
            "expected redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix:///PATH, \
             with any punctuation in the password percent-encoded"
        ),
    }
}

/// Where a server with this same environment listens, so that a health check needs no flags.
fn local_server() -> Result<ConnectionAddr> {
    if let Some(path) = env::var_os("LEASEHOLD_UNIX_SOCKET") {
        return Ok(ConnectionAddr::Unix(path.into()));
    }
    let port = env::var("LEASEHOLD_LISTEN_PORT").map_or(Ok(6379), |port| port.parse());
    let port = port.context("LEASEHOLD_LISTEN_PORT is not a port number")?;
    Ok(ConnectionAddr::Tcp("127.0.0.1".into(), port))
}
