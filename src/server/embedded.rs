//! A server inside another program's tests.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use clap::Parser;
use tokio::sync::oneshot;

use super::flags::Flags;
use super::{runtime, serve};
use crate::clock::{Clock, ManualClock, SystemClock};
use crate::reload::Reloader;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Parser)]
#[command(name = "leasehold", args_override_self = true)]
struct ServerOnly {
    #[command(flatten)]
    flags: Flags,
}

/// A server on a thread of its own. It stops when this is dropped.
///
/// ```
/// use std::time::Duration;
///
/// let clock = leasehold::ManualClock::new();
/// let server = leasehold::Server::start_with_clock(&[], clock.clone())?;
/// let mut redis = redis::Client::open(format!("redis://{}", server.address()))?.get_connection()?;
///
/// redis::cmd("SET").arg(&["job", "me", "NX", "PX", "30000"]).exec(&mut redis)?;
/// clock.advance(Duration::from_secs(30));
/// assert_eq!(redis::cmd("EXISTS").arg("job").query::<u8>(&mut redis)?, 0);
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<anyhow::Result<()>>)>,
}

impl Server {
    /// Starts a server with the flags of the `leasehold` command. Unless they say otherwise, it
    /// listens on a free loopback port and stores nothing.
    pub fn start(flags: &[&str]) -> Result<Self, Failure> {
        Self::spawn(flags, Arc::new(SystemClock::new()))
    }

    /// As [`Self::start`], with leases that end only when the clock is moved.
    pub fn start_with_clock(flags: &[&str], clock: ManualClock) -> Result<Self, Failure> {
        Self::spawn(flags, Arc::new(clock))
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn spawn(flags: &[&str], clock: Arc<dyn Clock>) -> Result<Self, Failure> {
        let defaults = [
            "leasehold",
            "--bind=127.0.0.1",
            "--port=0",
            "--durability=memory",
        ];
        let flags = ServerOnly::try_parse_from(defaults.iter().chain(flags))?.flags;
        let ((started, start), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let thread = thread::Builder::new()
            .name("leasehold".into())
            .stack_size(8 << 20)
            .spawn(|| {
                let started = move |address, _| started.send(address).unwrap_or_default();
                let reloader = Reloader::default();
                let _watcher = reloader.start()?;
                runtime()?.block_on(serve(flags, clock, reloader, started, async {
                    stopped.await.unwrap_or_default()
                }))
            })?;
        match start.recv() {
            Ok(address) => Ok(Self {
                address,
                running: Some((stop, thread)),
            }),
            Err(_) => match thread.join() {
                Ok(Err(error)) => Err(format!("{error:#}").into()),
                _ => Err("the server stopped as it started".into()),
            },
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A server that failed has logged why.
            let _ = thread.join();
        }
    }
}
