//! Accepting connections, over TCP, TLS or a Unix socket.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Proxies, ServerTls, connection, proxy};
use crate::commands::Peer;
use crate::engine::Handle;
use crate::reload::Live;
use crate::users::Directory;

/// Descriptors kept from clients, so that they can never starve the log, HTTP or the peers.
const RESERVED_DESCRIPTORS: u64 = 256;
pub(crate) const NO_SEAT: &[u8] = b"-ERR max number of clients reached\r\n";
const BACKLOG: u32 = 4096;
/// Finds waiters and subscribers whose machine has vanished, in about a minute.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5));

/// Raises the limit on open files as far as it may go, and returns how many clients fit under it.
pub(crate) fn usable_client_limit(wanted: usize) -> Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // In a group of version 1, a member forwards each client on a second socket.
    let raised = (wanted as u64 * 2)
        .saturating_add(RESERVED_DESCRIPTORS)
        .clamp(soft, hard);
    let limit = setrlimit(Resource::RLIMIT_NOFILE, raised, hard).map_or(soft, |()| raised);
    let usable = wanted.min((limit - RESERVED_DESCRIPTORS.min(limit / 2)) as usize);
    if usable < wanted {
        tracing::warn!(
            "taking at most {usable} clients, because open files are limited to {limit}"
        );
    }
    Ok(usable)
}

/// For a connection that can be quiet for long and must answer at once.
pub(crate) fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&KEEPALIVE)
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// Takes the connections of an acceptor that does not lead straight to the engine.
pub(crate) trait ConnectionHandler {
    fn admit(
        &self,
        stream: Box<dyn Stream>,
        peer: Peer,
        auth_deadline: Option<Instant>,
    ) -> LocalBoxFuture<'_, ()>;

    /// What a connection is told if there are too many.
    fn no_seat(&self) -> &[u8] {
        NO_SEAT
    }
}

/// What every listener shares.
#[derive(Clone)]
pub(crate) struct Acceptor {
    pub engine: Handle,
    /// One permit for each client that may be connected.
    pub seats: Arc<Semaphore>,
    /// How many have found none.
    pub refused: Arc<AtomicU64>,
    pub tls: Option<Live<ServerTls>>,
    pub users: Directory,
    /// A client's certificate logs it in.
    pub certificate_names_user: bool,
    pub proxies: Proxies,
    /// For the PROXY header, the TLS handshake and AUTH together.
    pub handshake_timeout: Duration,
    pub handler: Option<Rc<dyn ConnectionHandler>>,
}

pub(crate) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

impl Listener {
    pub(crate) fn bind_tcp(address: SocketAddr) -> Result<TcpListener> {
        let listen = || {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        listen().with_context(|| format!("cannot listen on {address}"))
    }

    /// The socket is for the server's user and group.
    pub(crate) fn unix(path: &Path) -> Result<Self> {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
        let is_dead = || {
            let attempt = std::os::unix::net::UnixStream::connect(path);
            attempt.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        let listen = || {
            if is_socket && is_dead() {
                fs::remove_file(path)?;
            }
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o660))?;
            io::Result::Ok(Self::Unix(listener, path.into()))
        };
        listen().with_context(|| format!("cannot listen on {}", path.display()))
    }

    pub(crate) async fn run(self, acceptor: Rc<Acceptor>) {
        loop {
            if let Err(error) = self.accept(&acceptor).await {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }

    async fn accept(&self, acceptor: &Rc<Acceptor>) -> io::Result<()> {
        match self {
            Self::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                if let Some(seat) = acceptor.seat(SockRef::from(&stream)) {
                    let acceptor = acceptor.clone();
                    spawn_local(async move {
                        if let Err(error) = acceptor.admit_tcp(stream, address).await {
                            tracing::debug!("the connection from {address} failed: {error}");
                        }
                        drop(seat);
                    });
                }
            }
            Self::Unix(listener, path) => {
                let (stream, _) = listener.accept().await?;
                if let Some(seat) = acceptor.seat(SockRef::from(&stream)) {
                    let (acceptor, address) = (
                        acceptor.clone(),
                        Arc::<str>::from(format!("{}:0", path.display())),
                    );
                    let peer = Peer {
                        local_address: address.clone(),
                        address,
                        certified: None,
                    };
                    spawn_local(async move {
                        acceptor
                            .admit(stream, peer, Instant::now() + acceptor.handshake_timeout)
                            .await;
                        drop(seat);
                    });
                }
            }
        }
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            // The next start replaces a socket that is left behind.
            let _ = fs::remove_file(path);
        }
    }
}

impl Acceptor {
    /// A refusal takes no task and no time, so a flood of them holds no descriptors.
    fn seat(&self, socket: SockRef) -> Option<OwnedSemaphorePermit> {
        let seat = self.seats.clone().try_acquire_owned().ok();
        if seat.is_none() {
            self.refused.fetch_add(1, Ordering::Relaxed);
            let refusal = self.handler.as_ref().map_or(NO_SEAT, |it| it.no_seat());
            let _ = (&*socket).write(refusal);
        }
        seat
    }

    async fn admit_tcp(&self, mut stream: TcpStream, mut address: SocketAddr) -> io::Result<()> {
        let deadline = Instant::now() + self.handshake_timeout;
        tune(&stream)?;
        if self.proxies.contains(address.ip()) {
            let header = Box::pin(timeout_at(deadline, proxy::read_header(&mut stream)));
            address = header.await??.unwrap_or(address);
        }
        let local_address = stream.local_addr()?.to_string().into();
        let mut peer = Peer {
            address: address.to_string().into(),
            local_address,
            certified: None,
        };
        match &self.tls {
            None => self.admit(stream, peer, deadline).await,
            // Boxed, so that a plain connection's task does not carry room for TLS.
            Some(tls) => {
                let tls = tls.get().acceptor();
                let stream = Box::pin(timeout_at(deadline, tls.accept(stream))).await??;
                if self.certificate_names_user {
                    peer.certified = Some(super::tls::common_name(stream.get_ref().1));
                }
                Box::pin(self.admit(Box::new(stream), peer, deadline)).await;
            }
        }
        Ok(())
    }

    pub(crate) async fn admit(&self, stream: impl Stream + 'static, peer: Peer, deadline: Instant) {
        let certified = peer.certified.as_deref();
        let must_log_in = self.users.current().on_arrival(certified).is_none();
        let auth_deadline = must_log_in.then_some(deadline);
        match &self.handler {
            None => connection::serve(stream, peer, None, &self.engine, auth_deadline).await,
            Some(handler) => handler.admit(Box::new(stream), peer, auth_deadline).await,
        }
    }
}
