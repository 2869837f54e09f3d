//! Sockets between members, with TLS if the server has a certificate.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConnectionCommon, DigitallySignedStruct, SignatureScheme};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::net::{self, Stream, tls};

/// Connections that have yet to prove the secret. More wait in the kernel's queue.
const STRANGERS: usize = 128;

pub(crate) struct Channel {
    pub(super) stream: Box<dyn Stream>,
    /// Known only to the two ends of this TLS session. Empty without TLS.
    pub(super) binding: Vec<u8>,
}

pub(crate) trait Transport {
    fn dial<'a>(&'a self, address: &'a str) -> LocalBoxFuture<'a, io::Result<Channel>>;
}

pub(crate) struct Tcp(Option<(TlsConnector, TlsAcceptor)>);

impl Channel {
    pub(crate) fn plain(stream: impl Stream + 'static) -> Self {
        Self {
            stream: Box::new(stream),
            binding: Vec::new(),
        }
    }
}

fn binding<Side>(session: &ConnectionCommon<Side>) -> io::Result<Vec<u8>> {
    let exported = session.export_keying_material(vec![0; 32], b"EXPORTER-Channel-Binding", None);
    exported.map_err(io::Error::other)
}

impl Tcp {
    /// Takes the paths of a certificate and its key.
    pub(crate) fn new(identity: Option<(&Path, &Path)>) -> Result<Self> {
        let Some((cert, key)) = identity else {
            return Ok(Self(None));
        };
        let provider = tls::provider();
        let verifier = AnyCertificate(provider.signature_verification_algorithms);
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        let server = tls::server_config(cert, key, None)?;
        Ok(Self(Some((Arc::new(client).into(), server.into()))))
    }

    /// `serve` is given each connection and its place among the strangers.
    pub(crate) async fn listen(
        self: Rc<Self>,
        listener: TcpListener,
        tls_timeout: Duration,
        serve: impl AsyncFn(Channel, OwnedSemaphorePermit) -> Result<()> + Clone + 'static,
    ) {
        let strangers = Arc::new(Semaphore::new(STRANGERS));
        while let Ok(place) = strangers.clone().acquire_owned().await {
            let (stream, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a peer: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let (tcp, serve) = (self.clone(), serve.clone());
            spawn_local(async move {
                let serving = async {
                    let channel = timeout(tls_timeout, tcp.accept(stream)).await??;
                    serve(channel, place).await
                };
                if let Err(error) = serving.await {
                    tracing::debug!("the peer connection from {address} ended: {error:#}");
                }
            });
        }
    }

    async fn accept(&self, stream: TcpStream) -> io::Result<Channel> {
        net::tune(&stream)?;
        let Some((_, acceptor)) = &self.0 else {
            return Ok(Channel::plain(stream));
        };
        let stream = Box::new(acceptor.accept(stream).await?);
        let binding = binding(stream.get_ref().1)?;
        Ok(Channel { stream, binding })
    }
}

impl Transport for Tcp {
    fn dial<'a>(&'a self, address: &'a str) -> LocalBoxFuture<'a, io::Result<Channel>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            net::tune(&stream)?;
            let Some((connector, _)) = &self.0 else {
                return Ok(Channel::plain(stream));
            };
            let name = ServerName::from(stream.peer_addr()?.ip());
            let failed =
                |error| io::Error::other(format!("TLS failed ({error}). Does it use TLS?"));
            let stream = Box::new(connector.connect(name, stream).await.map_err(failed)?);
            let binding = binding(stream.get_ref().1)?;
            Ok(Channel { stream, binding })
        })
    }
}

/// A peer is known by the secret, which it proves for this very TLS session. So its certificate
/// needs no particular issuer or name.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
