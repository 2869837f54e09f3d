//! The way from an engine, or a gateway, to one connection.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use bytes::BytesMut;
use serde::{Deserialize, Serialize};

use crate::resp::Requests;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum LinkState {
    #[default]
    Open,
    /// Send what is here, then close.
    Closing,
    /// Close at once.
    Aborted,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    /// Committed replies and pushes.
    pub bytes: BytesMut,
    /// Comes back once all its requests are answered, which lets the connection send the next.
    pub requests: Option<Requests>,
    pub authenticated: bool,
    pub blocked: bool,
    pub status: LinkState,
    /// The connection's task.
    pub waker: Option<Waker>,
}

impl Mailbox {
    fn update(&mut self, status: LinkState) {
        self.status = self.status.max(status);
        self.waker.iter().for_each(Waker::wake_by_ref);
    }
}

#[derive(Default)]
pub(crate) struct Link {
    mailbox: Mutex<Mailbox>,
    /// Bytes that have left the client's own buffer, and are not yet written to its socket.
    unsent: AtomicUsize,
    /// The member that forwards this connection whole.
    pub(super) via: Option<Arc<str>>,
}

impl Link {
    pub(super) fn new(via: Option<Arc<str>>) -> Self {
        Self {
            via,
            ..Self::default()
        }
    }

    pub(crate) fn mailbox(&self) -> MutexGuard<'_, Mailbox> {
        self.mailbox
            .lock()
            .expect("nothing panics while it holds a mailbox")
    }

    pub(crate) fn count_written(&self, bytes: usize) {
        self.unsent.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub(super) fn count_queued(&self, bytes: usize) {
        self.unsent.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(crate) fn unsent(&self) -> usize {
        self.unsent.load(Ordering::Relaxed)
    }

    pub(crate) fn send(&self, mut parcel: Mailbox) {
        self.count_queued(parcel.bytes.len());
        self.deliver(&mut parcel);
    }

    /// Moves the contents of `parcel` here. It may be left with an empty buffer to use again.
    pub(super) fn deliver(&self, parcel: &mut Mailbox) {
        let mut mailbox = self.mailbox();
        if mailbox.bytes.is_empty() {
            std::mem::swap(&mut mailbox.bytes, &mut parcel.bytes);
        } else {
            mailbox.bytes.extend_from_slice(&parcel.bytes);
            parcel.bytes.clear();
        }
        if parcel.requests.is_some() {
            mailbox.requests = parcel.requests.take();
        }
        (mailbox.authenticated, mailbox.blocked) = (parcel.authenticated, parcel.blocked);
        mailbox.update(parcel.status);
    }

    pub(crate) fn end(&self, status: LinkState) {
        self.mailbox().update(status);
    }
}
