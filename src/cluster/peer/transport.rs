//! Sockets between members. They use TLS, unless a member of the first release does not.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::LocalBoxFuture;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConnectionCommon, DigitallySignedStruct, SignatureScheme};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::net::{self, Stream, tls};

/// Connections that have yet to prove the secret. More wait in the kernel's queue.
const STRANGERS: usize = 128;
/// Both ends name it in the TLS handshake. The first release names none.
const ALPN: &[u8] = b"leasehold-peer/2";
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

/// How a connection begins. What members can say after that goes by the group's version.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    /// The first release's greeting and seals, inside TLS only with `--tls-cert`.
    First,
    Encrypted,
}

/// What a dial for [`Protocol::Encrypted`] met. Anyone can answer so.
#[derive(Debug, thiserror::Error)]
#[error(
    "it does not encrypt as the group does. Check the address, and the release that runs there"
)]
pub(crate) struct FirstRelease;

pub(crate) struct Channel {
    pub(super) stream: Box<dyn Stream>,
    /// Known only to the two ends of this TLS session. Empty without TLS.
    pub(super) binding: Vec<u8>,
    pub(super) protocol: Protocol,
}

pub(crate) trait Transport {
    fn dial<'a>(
        &'a self,
        address: &'a str,
        protocol: Protocol,
    ) -> LocalBoxFuture<'a, Result<Channel>>;
}

pub(crate) struct Tcp {
    connector: TlsConnector,
    /// For the first release, if it uses TLS.
    first_connector: Option<TlsConnector>,
    acceptor: TlsAcceptor,
}

impl Channel {
    pub(crate) fn plain(stream: impl Stream + 'static, protocol: Protocol) -> Self {
        Self {
            stream: Box::new(stream),
            binding: Vec::new(),
            protocol,
        }
    }

    fn encrypted(stream: TlsStream<TcpStream>) -> Result<Self> {
        let protocol = match stream.get_ref().1.alpn_protocol() {
            Some(ALPN) => Protocol::Encrypted,
            _ => Protocol::First,
        };
        let binding = match &stream {
            TlsStream::Client(stream) => binding(stream.get_ref().1)?,
            TlsStream::Server(stream) => binding(stream.get_ref().1)?,
        };
        Ok(Self {
            stream: Box::new(stream),
            binding,
            protocol,
        })
    }
}

fn binding<Side>(session: &ConnectionCommon<Side>) -> io::Result<Vec<u8>> {
    let exported = session.export_keying_material(vec![0; 32], b"EXPORTER-Channel-Binding", None);
    exported.map_err(io::Error::other)
}

impl Tcp {
    /// `has_certificate` says whether a member of the first release would use TLS here.
    pub(crate) fn new(has_certificate: bool) -> Result<Self> {
        // A change of leader brings a burst of handshakes. rustls would choose P-384, which is far slower.
        let provider = CryptoProvider {
            kx_groups: vec![rustls::crypto::ring::kx_group::X25519],
            ..Arc::unwrap_or_clone(tls::provider())
        };
        let verifier = AnyCertificate(provider.signature_verification_algorithms);
        let mut client = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        client.resumption = Resumption::disabled();
        let first_connector = has_certificate.then(|| Arc::new(client.clone()).into());
        client.alpn_protocols = vec![ALPN.into()];
        let mut server = tls::throwaway_server_config()?;
        server.alpn_protocols = vec![ALPN.into()];
        server.send_tls13_tickets = 0;
        Ok(Self {
            connector: Arc::new(client).into(),
            first_connector,
            acceptor: Arc::new(server).into(),
        })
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

    async fn accept(&self, stream: TcpStream) -> Result<Channel> {
        net::tune(&stream)?;
        let mut first = [0];
        ensure!(stream.peek(&mut first).await? > 0, "it said nothing");
        if first != [TLS_HANDSHAKE] && self.first_connector.is_none() {
            return Ok(Channel::plain(stream, Protocol::First));
        }
        Channel::encrypted(self.acceptor.accept(stream).await?.into())
    }
}

impl Transport for Tcp {
    fn dial<'a>(
        &'a self,
        address: &'a str,
        protocol: Protocol,
    ) -> LocalBoxFuture<'a, Result<Channel>> {
        Box::pin(async move {
            // This resolves a host name, so each dial sees its latest addresses.
            let stream = TcpStream::connect(address).await?;
            net::tune(&stream)?;
            let connector = match (protocol, &self.first_connector) {
                (Protocol::Encrypted, _) => &self.connector,
                (Protocol::First, Some(connector)) => connector,
                (Protocol::First, None) => return Ok(Channel::plain(stream, protocol)),
            };
            let name = ServerName::from(stream.peer_addr()?.ip());
            let stream = match connector.connect(name, stream).await {
                Err(error) if is_not_tls(&error) && protocol == Protocol::First => {
                    bail!("it does not use TLS. Check the address, and that both have --tls-cert")
                }
                Err(error) if is_not_tls(&error) => bail!(FirstRelease),
                stream => stream.context("TLS failed")?,
            };
            let channel = Channel::encrypted(stream.into())?;
            ensure!(channel.protocol == protocol, FirstRelease);
            Ok(channel)
        })
    }
}

fn is_not_tls(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidMessage(_)))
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
