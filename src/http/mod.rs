//! Metrics, health checks and the status page.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;

use crate::engine::Handle;
use crate::password::Password;

pub(crate) struct Options {
    pub address: SocketAddr,
    pub password: Option<Password>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub handshake_timeout: Duration,
    pub engine: Handle,
    pub sync_seconds: Histogram,
}

/// Stops serving when it is dropped.
pub(crate) struct Running;

pub(crate) fn start(_: Options) -> anyhow::Result<Running> {
    anyhow::bail!("--http-port is not built yet")
}
