//! Accepting HTTP connections, within bounds.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::engine::Peer;
use crate::net::ServerTls;
use crate::net::tls::common_name;
use crate::reload::Live;

/// Fits in the descriptors that are kept from Redis clients.
const CONNECTIONS: usize = 100;
/// A request's line and headers. No route reads a body.
const HEAD_BYTES: usize = 32 * 1024;

#[derive(Clone)]
pub(super) struct Site {
    pub router: Router,
    pub tls: Option<Live<ServerTls>>,
    pub certificate_names_user: bool,
    /// For the TLS handshake, and again for each request's headers.
    pub handshake_timeout: Duration,
}

impl Site {
    pub(super) async fn run(self, listener: TcpListener) {
        let mut open = VecDeque::<JoinHandle<()>>::new();
        loop {
            let (stream, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept an HTTP connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            open.retain(|connection| !connection.is_finished());
            // Refusing the newest would let idle connections fail a liveness probe.
            if open.len() == CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
                _ = oldest.await;
            }
            let site = self.clone();
            open.push_back(tokio::spawn(async move {
                if let Err(error) = site.admit(stream, address).await {
                    tracing::debug!("the HTTP connection from {address} ended: {error}");
                }
            }));
        }
    }

    async fn admit(&self, stream: TcpStream, address: SocketAddr) -> Result<()> {
        stream.set_nodelay(true)?;
        let mut peer = Peer {
            address: address.to_string().into(),
            ..Peer::default()
        };
        let Some(tls) = &self.tls else {
            return self.serve(stream, peer).await;
        };
        let tls = tls.get().acceptor();
        let stream = timeout(self.handshake_timeout, tls.accept(stream)).await??;
        if self.certificate_names_user {
            peer.certified = Some(common_name(stream.get_ref().1));
        }
        self.serve(stream, peer).await
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) -> Result<()> {
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(|mut request| {
            request.extensions_mut().insert(peer.clone());
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.handshake_timeout)
            .max_header_size(HEAD_BYTES)
            .max_buf_size(2 * HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        Ok(connection.await?)
    }
}
