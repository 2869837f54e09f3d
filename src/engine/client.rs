//! One client as the engine sees it: its state, its requests, and this turn's output.

use std::sync::Arc;

use bytes::BytesMut;

use super::link::{Link, LinkState, Mailbox};
use crate::commands::Session;
use crate::limits;
use crate::resp::{Protocol, Reply, Requests, encode};

const INVALIDATION_CHANNEL: &str = "__redis__:invalidate";

/// Something that a client did not ask for just now.
pub(super) enum Push {
    Frame(Reply),
    /// A tracked key has changed. `None` stands for every key.
    Invalidation(Option<Box<[u8]>>),
}

pub(super) struct Client {
    pub session: Session,
    pub link: Arc<Link>,
    pub requests: Option<Requests>,
    /// It will send nothing more, so it must not start to wait.
    pub hung_up: bool,
    /// It is in the list of clients with something to send.
    pub touched: bool,
    /// It has more to read than the limit allows.
    pub overflowed: bool,
    output: BytesMut,
}

impl Client {
    pub(super) fn new(session: Session, link: Arc<Link>) -> Self {
        Self {
            session,
            link,
            requests: None,
            hung_up: false,
            touched: false,
            overflowed: false,
            output: BytesMut::new(),
        }
    }

    pub(super) fn is_ending(&self) -> bool {
        self.session.closing || self.overflowed
    }

    /// A client that is too far behind is dropped, but any one reply is let through.
    pub(super) fn send(&mut self, reply: &Reply) {
        let limit = match self.session.subscriptions() {
            0 => limits::UNSENT_BYTES,
            _ => limits::SUBSCRIBER_UNSENT_BYTES,
        };
        if self.output.len() + self.link.unsent() > limit {
            self.overflowed = true;
        }
        if !self.overflowed {
            encode(reply, self.session.protocol, &mut self.output);
        }
    }

    pub(super) fn push(&mut self, push: &Push) {
        match push {
            Push::Frame(frame) => self.send(frame),
            Push::Invalidation(key) => {
                let keys = key.as_ref().map_or(Reply::Null, |key| Reply::bulks([key]));
                let mut frame = match self.session.protocol {
                    Protocol::Resp3 => vec![Reply::bulk("invalidate")],
                    Protocol::Resp2 if self.session.subscriptions() == 0 => return,
                    Protocol::Resp2 => {
                        vec![Reply::bulk("message"), Reply::bulk(INVALIDATION_CHANNEL)]
                    }
                };
                frame.push(keys);
                self.send(&Reply::Push(frame));
            }
        }
    }

    /// Takes this turn's output.
    pub(super) fn pack(&mut self) -> Mailbox {
        let status = match (self.overflowed, self.session.closing) {
            (true, _) => LinkState::Aborted,
            (false, true) => LinkState::Closing,
            (false, false) => LinkState::Open,
        };
        self.touched = false;
        self.link.count_queued(self.output.len());
        Mailbox {
            bytes: std::mem::take(&mut self.output),
            requests: self
                .requests
                .take_if(|left| left.is_empty() && !self.session.blocked),
            authenticated: self.session.authenticated,
            blocked: self.session.blocked,
            status,
            waker: None,
        }
    }

    /// Sends this turn's output, which must be committed, and keeps the buffer that comes back.
    pub(super) fn deliver(&mut self) {
        let mut parcel = self.pack();
        self.link.deliver(&mut parcel);
        self.output = parcel.bytes;
    }
}
