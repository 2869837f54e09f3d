//! The flags that say which servers to dial, and with what credentials.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use leasehold_client::raw::{Connection, Login, Pinned, Servers, parse_url};
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion,
    TlsCertificates,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::net::tls;
use crate::reload::{Live, Reloader};
use crate::{duration, secret};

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

/// For each server, a client for each password to try.
struct Logins(Vec<Vec<Client>>);

impl fmt::Display for Logins {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "logins for {} servers", self.0.len())
    }
}

impl Servers for Live<Logins> {
    fn count(&self) -> usize {
        self.get().0.len()
    }

    fn logins(&self, server: usize) -> (Client, Option<Client>) {
        let logins = self.get();
        let (newest, older) = logins.0[server].split_last().expect("there is a login");
        (newest.clone(), older.first().cloned())
    }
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
        Ok(connection.pin().await?)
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
        Ok(Connection::new(Arc::new(servers), self.timeout))
    }

    fn logins(&self, servers: &[ConnectionInfo]) -> Result<Logins> {
        let passwords = match &self.password_file {
            Some(path) => Vec::from_iter(secret::read(path)?.into_iter().map(Some)),
            None => vec![self.password.clone().filter(|text| !text.is_empty())],
        };
        let logins = |server: &ConnectionInfo| {
            let login = |password: &Option<_>| self.client(server.clone(), password.as_deref());
            passwords.iter().map(login).collect()
        };
        let servers = servers.iter().map(logins).collect::<Result<_>>()?;
        Ok(Logins(servers))
    }

    fn client(&self, server: ConnectionInfo, password: Option<&str>) -> Result<Client> {
        let tls = match server.addr() {
            ConnectionAddr::TcpTls { .. } => Some(self.certificates()?),
            // Going on would send the password in the clear, against the user's evident wish.
            ConnectionAddr::Tcp(..) if self.tls_ca.is_some() || self.tls_cert.is_some() => {
                bail!("--tls-ca and --tls-cert need a rediss:// URL")
            }
            _ => None,
        };
        let (user, password) = (self.user.clone(), password.map(Into::into));
        let login = Login {
            user,
            password,
            tls,
        };
        Ok(login.client(server)?)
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

/// Where a server with this same environment listens, so that a health check needs no flags.
fn local_server() -> Result<ConnectionAddr> {
    if let Some(path) = env::var_os("LEASEHOLD_UNIX_SOCKET") {
        return Ok(ConnectionAddr::Unix(path.into()));
    }
    let port = env::var("LEASEHOLD_LISTEN_PORT").map_or(Ok(6379), |port| port.parse());
    let port = port.context("LEASEHOLD_LISTEN_PORT is not a port number")?;
    Ok(ConnectionAddr::Tcp("127.0.0.1".into(), port))
}
