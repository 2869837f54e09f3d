//! Certificates and keys, from files or made on the spot.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{RootCertStore, ServerConfig, ServerConnection};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;
use x509_cert::der::oid::ObjectIdentifier;

use crate::limits;

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is small and quick to build"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The CN of the client's certificate. It is empty, which no user's name is, unless there is
/// exactly one that could be a user's.
pub(crate) fn common_name(connection: &ServerConnection) -> Arc<str> {
    const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
    let read = || {
        let certificate =
            CertificateInner::<Raw>::from_der(connection.peer_certificates()?.first()?).ok()?;
        let subject = certificate.tbs_certificate().subject();
        let count = subject.iter().filter(|it| it.oid == COMMON_NAME).count();
        let name = String::from(subject.common_name().ok()??);
        (count == 1 && name.len() <= limits::USER_NAME_BYTES).then_some(name)
    };
    read().unwrap_or_default().into()
}

/// TLS 1.3 with a new key that only this process knows, for peers that prove more than a name.
pub(crate) fn throwaway_server_config() -> Result<ServerConfig> {
    // A change of leader brings a burst of handshakes, and these signatures are the cheapest.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
    let certificate = rcgen::CertificateParams::new(["leasehold".into()])?.self_signed(&key)?;
    Ok(ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())?)
}

/// A PEM file's text, checked to hold at least one `T`, and every `T` in it.
pub(crate) fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<(String, Vec<T>)> {
    let name = path.display();
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {name} as PEM text"))?;
    let text = text.trim_start_matches('\u{feff}');
    // The parser's own error quotes the line, which may be a whole key.
    let Ok(items) = T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<T>, _>>() else {
        bail!("{name} is not valid PEM: it needs a BEGIN line, base64 lines and an END line");
    };
    ensure!(!items.is_empty(), "{name} holds no {what} in PEM format");
    Ok((text.to_owned(), items))
}

pub(crate) const CERTIFICATE: &str = "certificate";
pub(crate) const PRIVATE_KEY: &str = "unencrypted private key";

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    Ok(read_pem(path, CERTIFICATE)?.1)
}

pub(crate) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    Ok(read_pem(path, PRIVATE_KEY)?.1.swap_remove(0))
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
