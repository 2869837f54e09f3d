//! Metrics, health checks and the status page.
//!
//! They have a thread of their own, so that they answer while the engine is loading or busy.

mod describe;
mod dialling;
mod guard;
mod inspector;
mod listener;
mod locks;
mod metrics;
mod question;
mod routes;
mod source;
mod sweep;
mod vitals;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use prometheus_client::metrics::histogram::Histogram;
use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use crate::net::{Listener, ServerTls};
use crate::reload::{Live, Reloader};
pub(crate) use dialling::Dialling;
use guard::Guard;
pub(crate) use guard::{credentials, names_a_foreign_host};
use metrics::Instruments;
pub(crate) use source::{Referral, Source};

pub(crate) struct Options {
    pub address: SocketAddr,
    pub dialling: Dialling,
    /// A client's certificate logs it in.
    pub certificate_names_user: bool,
    pub tls: Option<Live<ServerTls>>,
    pub reloader: Reloader,
    pub handshake_timeout: Duration,
    pub source: Arc<Source>,
    pub sync_seconds: Histogram,
}

/// Stops serving when it is dropped.
pub(crate) struct Running(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

/// Call it inside a runtime.
pub(crate) fn start(options: Options) -> Result<Running> {
    let socket = Listener::bind_tcp(options.address)?.into_std()?;
    let address = socket.local_addr()?;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let socket = {
        let _inside = runtime.enter();
        TcpListener::from_std(socket)?
    };
    let is_encrypted = options.tls.is_some();
    let guard = Guard::new(options.source.users.clone(), address.ip(), is_encrypted);
    let instruments = Instruments {
        sync_seconds: options.sync_seconds,
        reloader: options.reloader,
        tls: options.tls.clone(),
        client_port: options.dialling.port,
    };
    let site = listener::Site {
        router: routes::router(options.source, instruments, options.dialling, guard),
        tls: options.tls,
        certificate_names_user: options.certificate_names_user,
        handshake_timeout: options.handshake_timeout,
    };
    let (stop, stopped) = oneshot::channel();
    let thread = thread::Builder::new().name("http".into()).spawn(move || {
        runtime.spawn(site.run(socket));
        _ = runtime.block_on(stopped);
    })?;
    let scheme = if is_encrypted { "https" } else { "http" };
    tracing::info!("the status page is at {scheme}://{address}/");
    Ok(Running(Some((stop, thread))))
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}
