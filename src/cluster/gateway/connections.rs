//! A gateway's connections, and what it says to the leader about them. It has no sockets or timers.
//!
//! To the connections it looks like an engine. It keeps each request until the reply has come, and
//! sends it again on every new link. The leader knows which have run.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::blocks::Blocks;
use super::lanes::HELD_BYTES;
use crate::budget::Budget;
use crate::engine::{
    Downstream, Link, LinkState, Mailbox, Message, Output, Parcel, Peer, Upstream,
};
use crate::limits;
use crate::resp::{Protocol, Reply, Requests, encode};
use crate::table::GatewayId;

const NO_LEADER: &str = "CLUSTERDOWN this member is not in touch with a leader that has a majority";

pub(super) struct Connections {
    all: BTreeMap<u64, Connection>,
    /// For how long requests and subscribers are kept with no leader.
    hold: Duration,
    id: Option<GatewayId>,
    links_resumed: u64,
    uplink: Option<Uplink>,
    /// No leader can have retired this gateway by then, nor for long after.
    in_touch_until: Duration,
    /// Those that have had records since they last said so.
    unacknowledged: BTreeSet<u64>,
    is_stopping: bool,
    budget: Arc<Budget>,
    blocks: Blocks,
    /// Of long requests, on one new link.
    most_repeated_bytes: usize,
}

struct Uplink {
    sender: UnboundedSender<Upstream>,
    is_answered: bool,
}

struct Connection {
    link: Arc<Link>,
    peer: Peer,
    /// Those that have no reply.
    pending: Option<Requests>,
    may_have_run: bool,
    /// Since when they have been waiting for a leader.
    held_since: Option<Duration>,
    /// A leader may have heard of it.
    is_known: bool,
    received: u64,
    blocked: bool,
    listening: bool,
    hung_up: bool,
}

impl Connections {
    pub(super) fn new(hold: Duration, budget: Arc<Budget>) -> Self {
        Self {
            all: BTreeMap::new(),
            hold,
            id: None,
            links_resumed: 0,
            uplink: None,
            in_touch_until: Duration::ZERO,
            unacknowledged: BTreeSet::new(),
            is_stopping: false,
            budget,
            blocks: Blocks::default(),
            most_repeated_bytes: HELD_BYTES / 2,
        }
    }

    pub(super) fn is_in_touch(&self, now: Duration) -> bool {
        now < self.in_touch_until
    }

    /// Whether what is sent now goes to a leader.
    pub(super) fn is_linked(&self) -> bool {
        self.uplink.is_some() && self.id.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Says something about a connection, if there is a leader that could know of it.
    fn send(&self, message: Upstream) {
        if self.id.is_some() {
            self.transmit(message);
        }
    }

    fn transmit(&self, message: Upstream) {
        if let Some(uplink) = &self.uplink {
            // If the link has failed, `unlink` is about to be called.
            let _ = uplink.sender.send(message);
        }
    }

    fn ping(&self, now: Duration) {
        self.transmit(Upstream::Ping(now.as_millis() as u64));
    }

    pub(super) fn receive(&mut self, message: Message, now: Duration) {
        match message {
            Message::Connect(number, peer, link) => {
                self.all.insert(number, Connection::new(link, peer));
                match self.is_stopping {
                    true => self.close(number, LinkState::Closing),
                    false if self.is_linked() => self.attach(number, Some(Vec::new())),
                    false => {}
                }
            }
            Message::Requests(number, requests) => self.submit(number, requests, now),
            Message::Hangup(number) => self.hang_up(number),
            Message::Disconnect(number) => {
                self.close(number, LinkState::Aborted);
                self.budget.enforce();
            }
            _ => unreachable!("only connections have a gateway's handle"),
        }
    }

    fn submit(&mut self, number: u64, mut requests: Requests, now: Duration) {
        let is_linked = self.is_linked();
        let Some(connection) = self.all.get_mut(&number) else {
            return;
        };
        if let Some(fault) = requests.fault.take() {
            connection.say(&fault.into_reply(), 1);
            return self.close(number, LinkState::Closing);
        }
        if connection.hung_up && !is_linked {
            return self.close(number, LinkState::Closing);
        }
        let (received, encoded) = (connection.received, requests.encode());
        (connection.pending, connection.may_have_run) = (Some(requests), is_linked);
        connection.held_since = (!is_linked).then_some(now);
        self.unacknowledged.remove(&number);
        self.send(Upstream::Requests {
            number,
            received,
            requests: encoded,
        });
    }

    /// A client that gives up on a request that is being held has retried it elsewhere.
    fn hang_up(&mut self, number: u64) {
        if !self.is_linked() {
            self.close(number, LinkState::Closing);
        } else if let Some(connection) = self.all.get_mut(&number) {
            connection.hung_up = true;
            self.send(Upstream::Hangup(number));
        }
    }

    fn close(&mut self, number: u64, state: LinkState) {
        if let Some(connection) = self.all.remove(&number) {
            connection.link.end(state);
            self.unacknowledged.remove(&number);
            self.send(Upstream::Close(number));
        }
    }

    fn close_where(&mut self, mut is_doomed: impl FnMut(&mut Connection) -> bool) {
        let doomed = self
            .all
            .iter_mut()
            .filter_map(|(number, it)| is_doomed(it).then_some(*number));
        for number in Vec::from_iter(doomed) {
            self.close(number, LinkState::Closing);
        }
    }

    fn attach(&mut self, number: u64, requests: Option<Vec<u8>>) {
        let connection = self.all.get_mut(&number).expect("it is open");
        (connection.is_known, connection.may_have_run) = (true, connection.pending.is_some());
        let attach = Upstream::Attach {
            number,
            received: connection.received,
            address: connection.peer.address.to_string(),
            local_address: connection.peer.local_address.to_string(),
            certified: connection.peer.certified.as_deref().map(String::from),
            requests,
        };
        self.send(attach);
    }

    pub(super) fn link(&mut self, sender: UnboundedSender<Upstream>, now: Duration) {
        self.give_up_on_overdue(now, true);
        self.uplink = Some(Uplink {
            sender,
            is_answered: false,
        });
        self.resume(now);
    }

    fn resume(&mut self, now: Duration) {
        let Some(gateway) = self.id else {
            if !self.is_stopping {
                let hold_millis = self.hold.as_millis() as u64;
                self.transmit(Upstream::Register { hold_millis });
            }
            return;
        };
        self.links_resumed += 1;
        self.send(Upstream::Resume {
            gateway,
            link: self.links_resumed,
        });
        let mut long = Vec::new();
        for number in Vec::from_iter(self.all.keys().copied()) {
            let pending = self.all[&number].pending.as_ref();
            let requests = pending.map(Requests::encode).unwrap_or_default();
            if requests.len() <= Upstream::SHORT_REQUEST_BYTES {
                self.attach(number, Some(requests));
            } else {
                self.attach(number, None);
                long.push((number, requests));
            }
        }
        self.unacknowledged.clear();
        self.send(Upstream::Gathered);
        self.ping(now);
        self.attach_long(long);
    }

    /// The longest are closed if they do not fit, since each new link would fail in the same way.
    fn attach_long(&mut self, mut long: Vec<(u64, Vec<u8>)>) {
        long.sort_by_key(|(_, requests)| requests.len());
        let mut bytes = 0;
        for (number, requests) in long {
            bytes += requests.len();
            if bytes <= self.most_repeated_bytes {
                self.attach(number, Some(requests));
            } else {
                let address = &self.all[&number].peer.address;
                tracing::warn!(
                    "closing the client at {address}, whose requests are too long to send again"
                );
                self.close(number, LinkState::Closing);
            }
        }
    }

    pub(super) fn unlink(&mut self, now: Duration) {
        (self.uplink, self.blocks) = Default::default();
        self.close_where(|connection| {
            if connection.pending.is_some() {
                connection.held_since.get_or_insert(now);
            }
            connection.hung_up
        });
    }

    /// Returns whether the link is still of use.
    pub(super) fn hear(&mut self, message: Downstream, now: Duration) -> bool {
        match message {
            Downstream::Registered(id) => {
                self.id = Some(id);
                self.resume(now);
            }
            Downstream::Retired => {
                // Nobody can say any more which of their requests have run.
                self.id = None;
                self.close_where(|connection| connection.is_known);
                return false;
            }
            Downstream::Block { id, uses, bytes } => {
                self.blocks.insert(id, uses, bytes, &self.budget)
            }
            Downstream::Parcel(number, mut parcel) => {
                let (bytes, splices) = (take(&mut parcel.bytes), take(&mut parcel.splices));
                match self.blocks.assemble(bytes, splices, &self.budget) {
                    Some(output) => self.deliver(number, parcel, output),
                    None => return false,
                }
            }
            Downstream::Pong(sent) => {
                self.in_touch_until = Duration::from_millis(sent) + self.hold;
                self.uplink
                    .iter_mut()
                    .for_each(|uplink| uplink.is_answered = true);
            }
            Downstream::Pending => {}
            Downstream::Goodbye => return false,
        }
        true
    }

    fn deliver(&mut self, number: u64, parcel: Parcel, output: Output) {
        let Some(connection) = self.all.get_mut(&number) else {
            return;
        };
        if parcel.serial > connection.received {
            connection.received = parcel.serial;
            self.unacknowledged.insert(number);
        }
        let limit = if parcel.listening {
            limits::SUBSCRIBER_UNSENT_BYTES
        } else {
            limits::UNSENT_BYTES
        };
        if connection.link.account.unsent() > limit {
            tracing::warn!(
                "closing the client at {}, which does not read what it is sent",
                connection.peer.address
            );
            return self.close(number, LinkState::Aborted);
        }
        let state = parcel.state;
        connection.deliver(parcel, output, self.is_stopping);
        if state != LinkState::Open || (self.is_stopping && connection.pending.is_none()) {
            self.close(number, state.max(LinkState::Closing));
        }
    }

    /// Call it several times in each election timeout.
    pub(super) fn tick(&mut self, now: Duration, knows_leader: bool) {
        for number in take(&mut self.unacknowledged) {
            let received = self.all[&number].received;
            self.send(Upstream::Acknowledge { number, received });
        }
        self.ping(now);
        let is_answered = self
            .uplink
            .as_ref()
            .is_some_and(|uplink| uplink.is_answered);
        if !(is_answered && self.is_in_touch(now)) {
            self.give_up_on_overdue(now, knows_leader);
        }
    }

    /// A subscription may be a lock, so it must end here before the leader stops counting it. The
    /// limit on requests also stops one that brings down each leader in turn.
    fn give_up_on_overdue(&mut self, now: Duration, knows_leader: bool) {
        let (hold, is_cut_off) = (self.hold, !self.is_in_touch(now));
        self.close_where(|connection| {
            let is_overdue = match connection.held_since {
                _ if connection.blocked => is_cut_off,
                Some(since) => now >= since + hold || (is_cut_off && !knows_leader),
                None => false,
            };
            if let Some(pending) = connection
                .pending
                .as_ref()
                .filter(|_| is_overdue && !connection.may_have_run)
            {
                // It must close even so: a transaction would go on without these.
                connection.say(&Reply::error(NO_LEADER), pending.len());
            }
            is_overdue || (is_cut_off && connection.listening)
        });
    }

    /// Closes each connection as soon as it has all its replies. Waiters are sent away.
    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
        self.close_where(|connection| connection.pending.is_none());
        for number in Vec::from_iter(self.all.keys().copied()) {
            self.hang_up(number);
        }
    }

    /// Closes what is left, and asks the leader to forget this gateway.
    pub(super) fn leave(&mut self) {
        self.close_where(|_| true);
        self.send(Upstream::Leave);
    }
}

impl Connection {
    fn new(link: Arc<Link>, peer: Peer) -> Self {
        Self {
            link,
            peer,
            pending: None,
            may_have_run: false,
            held_since: None,
            is_known: false,
            received: 0,
            blocked: false,
            listening: false,
            hung_up: false,
        }
    }

    fn deliver(&mut self, parcel: Parcel, output: Output, is_last: bool) {
        if let Some(pending) = &mut self.pending {
            pending.skip(parcel.answered as usize);
        }
        if parcel.answered > 0 || parcel.blocked {
            self.held_since = None;
        }
        self.listening = parcel.listening;
        // Thousands of waiters are told again that they wait when the leader changes.
        let was_blocked = std::mem::replace(&mut self.blocked, parcel.blocked);
        if was_blocked && parcel.blocked && output.is_empty() {
            return;
        }
        let answered = self.pending.take_if(|left| left.is_empty());
        self.link.send(Mailbox {
            bytes: output,
            requests: answered.filter(|_| !is_last),
            authenticated: parcel.authenticated,
            blocked: parcel.blocked,
            ..Mailbox::default()
        });
    }

    /// Errors are the same in both protocols.
    fn say(&self, error: &Reply, times: usize) {
        let mut bytes = Output::default();
        (0..times).for_each(|_| encode(error, Protocol::Resp2, &mut bytes.tail));
        self.link.send(Mailbox {
            bytes,
            ..Mailbox::default()
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    #[test]
    fn the_longest_requests_are_not_sent_again_if_a_link_could_not_hold_them() {
        let (budget, now) = (Budget::new(usize::MAX), Duration::ZERO);
        let mut connections = Connections::new(Duration::from_secs(3), budget.clone());
        (connections.id, connections.most_repeated_bytes) = (Some(1), 25_000);
        let links = [(1, 20_000), (2, 10_000), (3, 10), (4, 10_000)].map(|(number, length)| {
            let link = Arc::new(Link::new(budget.open("client".into()), None));
            let requests = Requests::decode(format!("GET {}\n", "k".repeat(length)).into());
            connections.receive(Message::Connect(number, Peer::default(), link.clone()), now);
            connections.receive(Message::Requests(number, requests), now);
            link
        });
        let (sender, mut sent) = unbounded_channel();
        connections.link(sender, now);
        let attached = std::iter::from_fn(|| sent.try_recv().ok()).filter_map(|it| match it {
            Upstream::Attach {
                number, requests, ..
            } => requests.map(|_| number),
            _ => None,
        });
        assert_eq!(Vec::from_iter(attached), [3, 2, 4]);
        let is_open = links.map(|link| link.mailbox().status == LinkState::Open);
        assert_eq!(is_open, [false, true, true, true]);
    }
}
