//! The way from an engine, or a gateway, to one connection.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use serde::{Deserialize, Serialize};

use super::Output;
use crate::budget::Account;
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
    pub bytes: Output,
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

pub(crate) struct Link {
    mailbox: Mutex<Mailbox>,
    pub account: Arc<Account>,
    /// The member that forwards this connection whole.
    pub(super) via: Option<Arc<str>>,
}

impl Link {
    pub(crate) fn new(account: Arc<Account>, via: Option<Arc<str>>) -> Self {
        Self {
            mailbox: Mutex::default(),
            account,
            via,
        }
    }

    pub(crate) fn mailbox(&self) -> MutexGuard<'_, Mailbox> {
        self.mailbox
            .lock()
            .expect("nothing panics while it holds a mailbox")
    }

    pub(crate) fn send(&self, mut parcel: Mailbox) {
        self.account.count_queued(parcel.bytes.len());
        self.deliver(&mut parcel);
    }

    /// Moves the contents of `parcel` here. It may be left with an empty buffer to use again.
    pub(super) fn deliver(&self, parcel: &mut Mailbox) {
        let mut mailbox = self.mailbox();
        let budget = &self.account.budget;
        mailbox.bytes.append(&mut parcel.bytes, budget);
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
