//! One client as the engine sees it: its state, its requests, and this turn's output.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::broadcast::Frames;
use super::link::{Link, LinkState, Mailbox};
use super::output::Output;
use super::relay::Relayed;
use super::run_queue::Pace;
use crate::budget::{Account, Charge};
use crate::commands::{Session, Sighting};
use crate::limits;
use crate::resp::{Protocol, Reply, Requests, encode};

/// Fewer bytes than this are cheaper to copy than to share.
const SHARED_BYTES: usize = 256;
const INVALIDATION_CHANNEL: &str = "__redis__:invalidate";

/// Something that a client did not ask for just now.
#[derive(Clone)]
pub(super) enum Push {
    Frames(Rc<Frames>, Range<usize>),
    /// A tracked key has changed. `None` stands for every key.
    Invalidation(Option<Box<[u8]>>),
    Sighting(Rc<Sighting>),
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
    /// It has more to read than the limit allows, or the budget has closed it.
    pub overflowed: bool,
    pub pace: Pace,
    /// What its latest wait takes.
    pub wait_bytes: usize,
    pub account: Arc<Account>,
    /// For its session, and for the requests that no connection here is charged with.
    pub charge: Charge,
    /// Its chunks are counted as unsent already, and its tail is when it leaves.
    output: Output,
}

impl Client {
    pub(super) fn new(session: Session, outlet: Outlet, account: Arc<Account>) -> Self {
        let mut client = Self {
            session,
            outlet,
            requests: None,
            hung_up: false,
            touched: false,
            overflowed: false,
            pace: Pace::default(),
            wait_bytes: 0,
            charge: account.charge(),
            account,
            output: Output::default(),
        };
        client.update_charge();
        client
    }

    pub(super) fn update_charge(&mut self) {
        let wait = usize::from(self.session.blocked) * self.wait_bytes;
        self.charge.set_roughly(match self.outlet {
            Outlet::Direct(_) => wait + self.session.weight(),
            // The roster has a copy of the session.
            Outlet::Relayed(_) => wait + 2 * self.session.weight() + self.request_bytes(),
        });
    }

    pub(super) fn request_bytes(&self) -> usize {
        self.requests.as_ref().map_or(0, Requests::weight)
    }

    /// Drops this turn's output, and sends it nothing more.
    pub(super) fn abort(&mut self) {
        self.overflowed = true;
        self.take_unsent();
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
        if self.send(reply) {
            self.account.budget.enforce();
            if self.account.is_closed() {
                self.abort();
            }
        }
    }

    /// A client that is too far behind is dropped, but any one reply is let through.
    fn has_room(&mut self) -> bool {
        let limit = match self.session.subscriptions() {
            0 if !self.session.is_monitor => limits::UNSENT_BYTES,
            _ => limits::SUBSCRIBER_UNSENT_BYTES,
        };
        self.overflowed |= self.output.tail.len() + self.account.unsent() > limit;
        !self.overflowed
    }

    /// Returns whether the budget has been charged.
    fn send(&mut self, reply: &Reply) -> bool {
        if self.has_room() {
            encode(reply, self.session.protocol, &mut self.output.tail);
        }
        self.seal_if_long()
    }

    fn seal_if_long(&mut self) -> bool {
        let is_long = self.output.has_long_tail();
        if is_long {
            self.account.count_queued(self.output.tail.len());
            self.output.seal(&self.account.budget);
        }
        is_long
    }

    fn send_frames(&mut self, frames: &Frames, range: Range<usize>) {
        if !self.has_room() {
            return;
        }
        let budget = &self.account.budget;
        let block = frames.block(self.session.protocol, budget);
        if block.is_shared && range.len() >= SHARED_BYTES {
            let queued = self.output.tail.len() + range.len();
            self.account.count_queued(queued);
            self.output.share(block, range, budget);
        } else {
            self.output.tail.extend_from_slice(&block.bytes[range]);
            if self.seal_if_long() && self.account.is_closed() {
                self.abort();
            }
        }
    }

    pub(super) fn push(&mut self, push: &Push) {
        if matches!(push, Push::Invalidation(Some(key)) if !self.session.user.may_read(key)) {
            return;
        }
        // A monitor's lines are not worth a place in the log.
        if let Some(relayed) = self.relayed() {
            relayed.is_unrepeatable |= !matches!(push, Push::Sighting(_));
        }
        match push {
            Push::Sighting(sighting) => {
                if self.session.may_be_shown(sighting) {
                    self.send(&sighting.line);
                }
            }
            Push::Frames(frames, range) => self.send_frames(frames, range.clone()),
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
    pub(super) fn take_output(&mut self) -> Output {
        self.touched = false;
        self.take_unsent()
    }

    fn take_unsent(&mut self) -> Output {
        let output = std::mem::take(&mut self.output);
        if output.has_chunks() {
            self.account.count_sent(output.len() - output.tail.len());
        }
        output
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
        self.account.count_queued(parcel.bytes.tail.len());
        (link, parcel)
    }

    /// Sends this turn's output, which must be committed, and keeps the buffer that comes back.
    /// Returns how much it sent.
    pub(super) fn deliver(&mut self) -> usize {
        let (link, mut parcel) = self.pack();
        let length = parcel.bytes.len();
        link.deliver(&mut parcel);
        self.output = parcel.bytes;
        length
    }
}
