//! The server's certificate, key and client authorities, as their files have them now.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio_rustls::TlsAcceptor;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::time::Validity;

use super::tls;
use crate::reload::{Live, Reloader};

pub(crate) struct ServerTls {
    /// Each has its own cache of sessions, so none that a removed authority vouched for resumes.
    config: Arc<ServerConfig>,
    validity: Validity<Raw>,
}

impl ServerTls {
    /// With `client_ca`, every client must show a certificate that it has signed.
    pub(crate) fn watch(
        cert: &Path,
        key: &Path,
        client_ca: Option<&Path>,
        reloader: &Reloader,
    ) -> Result<Live<Self>> {
        let paths = Vec::from_iter([cert, key].into_iter().chain(client_ca));
        let (cert, key) = (cert.to_owned(), key.to_owned());
        let client_ca = client_ca.map(PathBuf::from);
        reloader.watch("tls", &paths, move |in_force: Option<&Self>| {
            let new = Self::read(&cert, &key, client_ca.as_deref())?;
            let is_worse = in_force.is_some_and(Self::is_valid) && !new.is_valid();
            ensure!(!is_worse, "in {}, {new}", cert.display());
            Ok(new)
        })
    }

    fn read(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Self> {
        let provider = tls::provider();
        let verifier = match client_ca {
            Some(path) => {
                let roots = tls::roots(path)?.into();
                WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let chain = tls::certificates(cert)?;
        // Raw, because clients accept certificates that break the finer rules.
        let own = CertificateInner::<Raw>::from_der(&chain[0])
            .map_err(|_| anyhow!("the first certificate in {} is damaged", cert.display()))?;
        let validity = *own.tbs_certificate().validity();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, tls::private_key(key)?);
        let (cert, key) = (cert.display(), key.display());
        let config = config.with_context(|| format!("cannot use {key} as the key of {cert}"))?;
        Ok(Self {
            config: Arc::new(config),
            validity,
        })
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.config.clone().into()
    }

    pub(crate) fn is_valid(&self) -> bool {
        let (start, end) = (self.validity.not_before, self.validity.not_after);
        (start.to_system_time()..=end.to_system_time()).contains(&SystemTime::now())
    }

    /// In seconds of Unix time.
    pub(crate) fn expiry(&self) -> u64 {
        self.validity.not_after.to_unix_duration().as_secs()
    }
}

impl fmt::Display for ServerTls {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (start, end) = (self.validity.not_before, self.validity.not_after);
        match self.is_valid() {
            true => write!(out, "the certificate expires at {end}"),
            false => write!(out, "the certificate is valid only from {start} to {end}"),
        }
    }
}
