//! One client as the engine sees it: its state, its requests, and this turn's output.

use std::sync::Arc;

use bytes::BytesMut;

use super::link::{Link, LinkState, Mailbox};
use super::relay::Relayed;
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

/// Where a client's output goes.
pub(super) enum Outlet {
    Direct(Arc<Link>),
    Relayed(Relayed),
}

impl Outlet {
    /// The member that the client dialled, if that may be another one.
    pub(super) fn via(&self) -> Option<&str> {
        match self {
            Self::Direct(link) => link.via.as_deref(),
            Self::Relayed(relayed) => relayed.via(),
        }
    }
}

pub(super) struct Client {
    pub session: Session,
    pub outlet: Outlet,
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
    pub(super) fn new(session: Session, outlet: Outlet) -> Self {
        Self {
            session,
            outlet,
            requests: None,
            hung_up: false,
            touched: false,
            overflowed: false,
            output: BytesMut::new(),
        }
    }

    pub(super) fn link(&self) -> Option<&Arc<Link>> {
        match &self.outlet {
            Outlet::Direct(link) => Some(link),
            Outlet::Relayed(_) => None,
        }
    }

    pub(super) fn relayed(&mut self) -> Option<&mut Relayed> {
        match &mut self.outlet {
            Outlet::Direct(_) => None,
            Outlet::Relayed(relayed) => Some(relayed),
        }
    }

    pub(super) fn state(&self) -> LinkState {
        match (self.overflowed, self.session.closing) {
            (true, _) => LinkState::Aborted,
            (false, true) => LinkState::Closing,
            (false, false) => LinkState::Open,
        }
    }

    pub(super) fn is_ending(&self) -> bool {
        self.session.closing || self.overflowed
    }

    /// Answers its oldest request. `is_repeatable` says that running it again would do no harm.
    pub(super) fn answer(&mut self, reply: &Reply, is_repeatable: bool) {
        if let Some(relayed) = self.relayed() {
            (relayed.answered, relayed.place) = (relayed.answered + 1, None);
            relayed.is_unrepeatable |= !is_repeatable;
        }
        self.send(reply);
    }

    /// A client that is too far behind is dropped, but any one reply is let through.
    fn send(&mut self, reply: &Reply) {
        let limit = match self.session.subscriptions() {
            0 => limits::UNSENT_BYTES,
            _ => limits::SUBSCRIBER_UNSENT_BYTES,
        };
        if self.output.len() + self.link().map_or(0, |link| link.unsent()) > limit {
            self.overflowed = true;
        }
        if !self.overflowed {
            encode(reply, self.session.protocol, &mut self.output);
        }
    }

    pub(super) fn push(&mut self, push: &Push) {
        if let Some(relayed) = self.relayed() {
            relayed.is_unrepeatable = true;
        }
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

    /// Takes a relayed client's output for this turn.
    pub(super) fn take_output(&mut self) -> Vec<u8> {
        self.touched = false;
        std::mem::take(&mut self.output).into()
    }

    /// Takes a direct client's output for this turn.
    pub(super) fn pack(&mut self) -> (&Arc<Link>, Mailbox) {
        self.touched = false;
        let parcel = Mailbox {
            status: self.state(),
            bytes: std::mem::take(&mut self.output),
            requests: self
                .requests
                .take_if(|left| left.is_empty() && !self.session.blocked),
            authenticated: self.session.authenticated,
            blocked: self.session.blocked,
            waker: None,
        };
        let link = self
            .link()
            .expect("a relayed client's output is recorded first");
        link.count_queued(parcel.bytes.len());
        (link, parcel)
    }

    /// Sends this turn's output, which must be committed, and keeps the buffer that comes back.
    pub(super) fn deliver(&mut self) {
        let (link, mut parcel) = self.pack();
        link.deliver(&mut parcel);
        self.output = parcel.bytes;
    }
}
