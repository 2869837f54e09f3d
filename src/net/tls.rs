//! Certificates and keys from files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is small and quick to build"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// With `client_ca`, every client must show a certificate that it has signed.
pub(crate) fn server_config(
    cert: &Path,
    key: &Path,
    client_ca: Option<&Path>,
) -> Result<Arc<ServerConfig>> {
    let provider = provider();
    let verifier = match client_ca {
        Some(path) => {
            WebPkiClientVerifier::builder_with_provider(roots(path)?.into(), provider.clone())
                .build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.with_client_cert_verifier(verifier);
    let config = builder.with_single_cert(certificates(cert)?, private_key(key)?);
    let (cert, key) = (cert.display(), key.display());
    Ok(Arc::new(config.with_context(|| {
        format!("cannot use {key} as the key of {cert}")
    })?))
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let chain: Vec<_> =
        read.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(
        !chain.is_empty(),
        "{} holds no certificate in PEM format",
        path.display()
    );
    Ok(chain)
}

pub(crate) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let what = "an unencrypted private key in PEM format";
    PrivateKeyDer::from_pem_file(path)
        .with_context(|| format!("cannot read {what} from {}", path.display()))
}

pub(crate) fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots
            .add(certificate)
            .with_context(|| format!("cannot use {} as a CA", path.display()))?;
    }
    Ok(roots)
}
