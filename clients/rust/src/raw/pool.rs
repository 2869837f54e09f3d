//! One socket to each server, which all of a client's quick requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, Value};
use tokio::sync::Mutex;

use super::RETRY_PAUSE;
use super::failure::{Failure, within};

pub(crate) struct Pool {
    slots: Vec<Mutex<Slot>>,
    last_to_answer: AtomicUsize,
}

#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    Open(Socket),
    /// Kept for a moment, so that a thousand leases do not each dial a server that is down.
    Failed(Failure, Instant),
}

type Socket = Arc<MultiplexedConnection>;

impl Pool {
    pub(crate) fn new(servers: usize) -> Self {
        Self {
            slots: (0..servers).map(|_| Mutex::default()).collect(),
            last_to_answer: AtomicUsize::new(0),
        }
    }

    pub(crate) fn last_to_answer(&self) -> usize {
        self.last_to_answer.load(Relaxed)
    }

    pub(super) fn note_answer(&self, server: usize) {
        self.last_to_answer.store(server, Relaxed);
    }

    /// The server's socket. `dial` is awaited only if there is none.
    pub(super) async fn socket(
        &self,
        server: usize,
        dial: impl Future<Output = Result<MultiplexedConnection, Failure>>,
    ) -> Result<Socket, Failure> {
        let mut slot = self.slots[server].lock().await;
        match &*slot {
            Slot::Open(socket) => return Ok(socket.clone()),
            Slot::Failed(failure, at) if at.elapsed() < RETRY_PAUSE => return Err(failure.clone()),
            _ => {}
        }
        let outcome = dial.await.map(Arc::new);
        *slot = match &outcome {
            Ok(socket) => Slot::Open(socket.clone()),
            Err(failure) => Slot::Failed(failure.clone(), Instant::now()),
        };
        outcome
    }

    /// A socket that gives no answer is not handed out again. It closes when its last user is done.
    pub(super) async fn send(
        &self,
        server: usize,
        socket: Socket,
        command: &Cmd,
        timeout: Duration,
    ) -> Result<Value, Failure> {
        let reply = within(timeout, command.query_async(&mut (*socket).clone())).await;
        // A slot that is locked for long is being dialled, and so has dropped this socket.
        if reply.as_ref().is_err_and(|failure| !failure.is_refusal())
            && let Ok(mut slot) = self.slots[server].try_lock()
            && matches!(&*slot, Slot::Open(open) if Arc::ptr_eq(open, &socket))
        {
            *slot = Slot::Empty;
        }
        reply
    }
}
