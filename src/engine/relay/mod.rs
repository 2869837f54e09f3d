//! The leader's side of connections that outlive it.
//!
//! A member owns the connections that it accepts, as their gateway, and relays their requests to
//! the leader. All that a request changes about its connection goes into the roster, in the same
//! batch as its other effects. So a new leader knows exactly what has run.
//!
//! This file keeps track of gateways. `attach` takes up their connections, `record` stores what each
//! turn did to them, and `inheritance` takes them over from the last leader.

mod attach;
mod inheritance;
mod protocol;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use protocol::{Downlink, Downstream, Parcel, Splice, Upstream};
pub(super) use record::{Relayed, record};

use super::Engine;
use crate::clock::{Now, Time};
use crate::commands::{ClientId, Peer};
use crate::table::{GatewayId, GatewayRecord, RosterChange};
use crate::version::Version;
use inheritance::{Attachment, Inheritance};

/// A silent gateway is retired after this many times its hold, so it has closed its subscribers
/// long before they stop counting.
const HOLDS_BEFORE_RETIREMENT: u64 = 3;
/// How often a leader that is gathering asks whether to go on waiting.
const GATHER_POLL_MILLIS: u64 = 5;

#[derive(Default)]
pub(super) struct Relay {
    gateways: BTreeMap<GatewayId, Gateway>,
    /// Until every connection of the last leader is a client, and its waiters have queued again.
    pub inheritance: Option<Inheritance>,
    /// Waiters that have been attached, and have yet to queue again, by their ranks.
    returning: BTreeSet<(u64, ClientId)>,
}

struct Gateway {
    link: Option<Arc<Downlink>>,
    retires: Time,
    /// By the gateway's numbers for them.
    clients: BTreeMap<u64, ClientId>,
    /// Those that it has not attached to its present link.
    absent: BTreeSet<u64>,
    /// Waiters whose long requests are on their way.
    late: BTreeSet<ClientId>,
}

impl Gateway {
    fn new(record: &GatewayRecord, now: Now) -> Self {
        Self {
            link: None,
            retires: retirement(record, now),
            clients: BTreeMap::new(),
            absent: BTreeSet::new(),
            late: BTreeSet::new(),
        }
    }
}

fn retirement(record: &GatewayRecord, now: Now) -> Time {
    now.after(record.hold_millis.saturating_mul(HOLDS_BEFORE_RETIREMENT))
}

impl Relay {
    pub(super) fn is_in_use(&self) -> bool {
        !self.gateways.is_empty()
    }

    /// No waiter queues again yet, since an earlier one may be still to come.
    fn is_gathering(&self) -> bool {
        matches!(&self.inheritance, Some(inheritance) if !inheritance.awaited.is_empty())
    }

    fn stop_awaiting(&mut self, id: GatewayId) {
        if let Some(inheritance) = &mut self.inheritance {
            inheritance.awaited.remove(&id);
        }
    }

    fn dormant(&mut self) -> Option<&mut BTreeMap<ClientId, Option<Attachment>>> {
        Some(&mut self.inheritance.as_mut()?.dormant)
    }

    pub(super) fn has_clients_to_bring_back(&self) -> bool {
        (self.inheritance.is_some() || !self.returning.is_empty()) && !self.is_gathering()
    }

    pub(super) fn next_wake(&self, now: Time) -> Option<Time> {
        let poll = self.is_gathering().then(|| now.plus(GATHER_POLL_MILLIS));
        self.gateways
            .values()
            .map(|gateway| gateway.retires)
            .chain(poll)
            .min()
    }

    /// Ends every link. The roster has all that the next leader needs.
    pub(super) fn dismiss(&mut self) {
        let gateways = std::mem::take(self).gateways.into_values();
        for link in gateways.filter_map(|gateway| gateway.link) {
            link.send(Downstream::Goodbye);
        }
    }

    /// The gateway whose present link this is.
    fn gateway_of(&self, link: &Arc<Downlink>) -> Option<GatewayId> {
        let id = *link.gateway.get()?;
        let present = self.gateways.get(&id)?.link.as_ref()?;
        Arc::ptr_eq(present, link).then_some(id)
    }

    fn gateway(&mut self, id: GatewayId) -> &mut Gateway {
        self.gateways.get_mut(&id).expect("it is registered")
    }
}

impl Engine {
    pub(super) fn receive_relayed(
        &mut self,
        link: &Arc<Downlink>,
        messages: Vec<Upstream>,
        now: Now,
    ) {
        // What a leader ignores as it steps down, the gateway says again to the next.
        if self.paused && self.relay.gateway_of(link).is_some() {
            return;
        }
        if self.paused
            || !self.turn.serving.is_in_charge()
            || self.table.version() == Version::FIRST
        {
            return link.send(Downstream::Goodbye);
        }
        for message in messages {
            match (message, self.relay.gateway_of(link)) {
                (Upstream::Register { hold_millis }, None) => self.register(link, hold_millis, now),
                (
                    Upstream::Resume {
                        gateway,
                        link: number,
                    },
                    None,
                ) => self.resume_gateway(link, gateway, number, now),
                (message, Some(gateway)) => self.hear(link, gateway, message, now),
                (Upstream::Ping(_), None) => link.send(Downstream::Pending),
                // If its gateway was retired, that news is waiting for its commit.
                (_, None) => return self.outbox.relay(link, Downstream::Goodbye),
            }
        }
    }

    fn register(&mut self, link: &Arc<Downlink>, hold_millis: u64, now: Now) {
        let id = self.table.roster().next_id();
        let record = GatewayRecord {
            member: link.member,
            name: link.name.clone(),
            hold_millis,
            link: 0,
            opened: 0,
        };
        self.relay.gateways.insert(id, Gateway::new(&record, now));
        self.table.change_roster(RosterChange::Gateway(id, record));
        self.outbox.relay(link, Downstream::Registered(id));
    }

    fn resume_gateway(&mut self, link: &Arc<Downlink>, id: GatewayId, number: u64, now: Now) {
        let gateways = &self.table.roster().gateways;
        let Some(mut record) = gateways.get(&id).cloned() else {
            return self.outbox.relay(link, Downstream::Retired);
        };
        if number <= record.link || link.gateway.set(id).is_err() {
            return link.send(Downstream::Goodbye);
        }
        // Its member has restarted or registered again, so their connections are closed already.
        let earlier = gateways
            .range(..id)
            .filter(|(_, other)| other.member == record.member);
        for earlier in Vec::from_iter(earlier.map(|(id, _)| *id)) {
            self.retire(earlier, now);
        }
        self.unlink(id, now);
        let gateway = self.relay.gateway(id);
        (gateway.link, gateway.retires) = (Some(link.clone()), retirement(&record, now));
        gateway.absent = gateway.clients.keys().copied().collect();
        record.link = number;
        self.table.change_roster(RosterChange::Gateway(id, record));
    }

    fn hear(&mut self, link: &Arc<Downlink>, gateway: GatewayId, message: Upstream, now: Now) {
        let client = |engine: &Self, number| {
            engine.relay.gateways[&gateway]
                .clients
                .get(&number)
                .copied()
        };
        match message {
            Upstream::Attach {
                number,
                received,
                address,
                local_address,
                certified,
                requests,
            } => {
                let peer = || Peer {
                    address: address.into(),
                    local_address: local_address.into(),
                    certified: certified.map(Into::into),
                };
                let id = client(self, number).or_else(|| self.open(gateway, number, peer(), now));
                self.relay.gateway(gateway).absent.remove(&number);
                let Some(id) = id else {
                    return self.turn_away(link, number);
                };
                let Some(requests) = requests else {
                    return self.expect_requests(gateway, id);
                };
                let attachment = Attachment {
                    link: link.clone(),
                    number,
                    received,
                    _charge: self.budget().charge(requests.len()),
                    requests,
                };
                self.attach_when_needed(id, attachment);
                self.bring_back_if_late(gateway, id);
            }
            Upstream::Gathered => self.gathered(gateway, now),
            Upstream::Requests {
                number,
                received,
                requests,
            } => {
                if let Some(id) = client(self, number) {
                    self.wake(id);
                    self.acknowledge(id, received);
                    self.submit(id, requests, 0);
                }
            }
            Upstream::Acknowledge { number, received } => {
                if let Some(id) = client(self, number) {
                    self.acknowledge(id, received);
                }
            }
            Upstream::Hangup(number) => {
                if let Some(id) = client(self, number) {
                    self.wake(id);
                    self.hang_up(id, now);
                }
            }
            Upstream::Close(number) => self.forget_connection(gateway, number, now),
            Upstream::Ping(sent) => {
                self.relay.gateway(gateway).retires =
                    retirement(&self.table.roster().gateways[&gateway], now);
                link.send(Downstream::Pong(sent));
            }
            Upstream::Leave => self.retire(gateway, now),
            Upstream::Register { .. } | Upstream::Resume { .. } => link.send(Downstream::Goodbye),
        }
    }

    pub(super) fn lose_link(&mut self, link: &Arc<Downlink>, now: Now) {
        if let Some(gateway) = self.relay.gateway_of(link) {
            self.unlink(gateway, now);
        }
    }

    /// Its clients stay, and their subscriptions count, but nothing runs for them or is granted.
    fn unlink(&mut self, id: GatewayId, now: Now) {
        self.await_again(id);
        let gateway = self.relay.gateway(id);
        gateway.late.clear();
        if let Some(link) = gateway.link.take() {
            link.send(Downstream::Goodbye);
            for client in Vec::from_iter(gateway.clients.values().copied()) {
                self.detach(client, now);
            }
        }
    }

    fn retire(&mut self, id: GatewayId, now: Now) {
        for number in Vec::from_iter(self.relay.gateway(id).clients.keys().copied()) {
            self.forget_connection(id, number, now);
        }
        if let Some(link) = self
            .relay
            .gateways
            .remove(&id)
            .and_then(|gateway| gateway.link)
        {
            self.outbox.relay(&link, Downstream::Retired);
        }
        self.relay.stop_awaiting(id);
        self.table.change_roster(RosterChange::Retire(id));
    }

    /// Retires the gateways that have been silent, and gives up on gathering those that are away.
    pub(super) fn review_gateways(&mut self, now: Now) {
        let records = &self.table.roster().gateways;
        if let Some(inheritance) = &mut self.relay.inheritance {
            inheritance.awaited.retain(|id| {
                let is_linked = self.relay.gateways[id].link.is_some();
                self.commit.awaits(records[id].member, is_linked)
            });
        }
        let is_due =
            |(id, gateway): (&GatewayId, &Gateway)| (gateway.retires <= now.time()).then_some(*id);
        while let Some(id) = self.relay.gateways.iter().find_map(is_due) {
            let name = &self.table.roster().gateways[&id].name;
            tracing::info!("closing the connections of {name}, which has gone silent");
            self.retire(id, now);
        }
    }
}
