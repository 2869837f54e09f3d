//! All the clients, and which of them have something to send or must be closed.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::HashMap;

use super::client::{Client, Push};
use crate::budget::Budget;
use crate::commands::ClientId;
use crate::limits;
use crate::users::User;

pub(super) struct Clients {
    pub budget: Arc<Budget>,
    /// How many clients the budget had closed when that was last looked at.
    closed_by_budget: u64,
    /// All but the one that is running.
    idle: HashMap<ClientId, Box<Client>>,
    running: Option<ClientId>,
    /// The user of the running client, or of the last one that ran.
    pub running_user: Option<Arc<User>>,
    /// Pushes for the running client, which must not come before the reply that it is waiting for.
    deferred: VecDeque<Push>,
    deferred_bytes: usize,
    /// Those with something to send this turn.
    touched: Vec<ClientId>,
    /// How often a client has been touched, which shows whether a command has reached another.
    pub touches: u64,
    /// Those to close once the running command is over.
    doomed: Vec<ClientId>,
    /// Those of them that are blocked, and must be granted nothing meanwhile.
    doomed_waiters: Vec<ClientId>,
}

impl Clients {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self {
            closed_by_budget: budget.closed(),
            budget,
            idle: HashMap::default(),
            running: None,
            running_user: None,
            deferred: VecDeque::new(),
            deferred_bytes: 0,
            touched: Vec::new(),
            touches: 0,
            doomed: Vec::new(),
            doomed_waiters: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.idle.len() + usize::from(self.running.is_some())
    }

    pub(super) fn running(&self) -> Option<ClientId> {
        self.running
    }

    /// All but the one that is running.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Client> {
        self.idle.values().map(|client| &**client)
    }

    pub(super) fn into_all(self) -> impl Iterator<Item = Box<Client>> {
        self.idle.into_values()
    }

    pub(super) fn get(&self, id: ClientId) -> Option<&Client> {
        self.idle.get(&id).map(|client| &**client)
    }

    /// Of any client, even the running one.
    pub(super) fn user_of(&self, id: ClientId) -> Option<&Arc<User>> {
        match self.running == Some(id) {
            true => self.running_user.as_ref(),
            false => Some(&self.get(id)?.session.user),
        }
    }

    pub(super) fn get_mut(&mut self, id: ClientId) -> Option<&mut Client> {
        self.idle.get_mut(&id).map(|client| &mut **client)
    }

    pub(super) fn insert(&mut self, client: Client) {
        self.idle.insert(client.session.id, Box::new(client));
    }

    pub(super) fn remove(&mut self, id: ClientId) -> Option<Box<Client>> {
        self.idle.remove(&id)
    }

    pub(super) fn take_running(&mut self, id: ClientId) -> Option<Box<Client>> {
        let client = self.idle.remove(&id)?;
        self.running = Some(id);
        let user = &client.session.user;
        if !matches!(&self.running_user, Some(last) if Arc::ptr_eq(last, user)) {
            self.running_user = Some(user.clone());
        }
        Some(client)
    }

    pub(super) fn send_deferred(&mut self, running: &mut Client) {
        running.overflowed |= std::mem::take(&mut self.deferred_bytes) > limits::UNSENT_BYTES;
        while let Some(push) = self.deferred.pop_front() {
            running.push(&push);
        }
    }

    pub(super) fn put_back(&mut self, mut client: Box<Client>) {
        self.send_deferred(&mut client);
        if client.account.is_closed() {
            client.abort();
        }
        let id = client.session.id;
        self.running = None;
        self.idle.insert(id, client);
        self.touch(id, |_| {});
    }

    /// Does something that may give a client output, or end it.
    pub(super) fn touch(&mut self, id: ClientId, act: impl FnOnce(&mut Client)) {
        let Some(client) = self.idle.get_mut(&id) else {
            return;
        };
        act(client);
        client.update_charge();
        self.touches += 1;
        if !std::mem::replace(&mut client.touched, true) {
            self.touched.push(id);
        }
        if client.is_ending() && self.doomed.last() != Some(&id) {
            self.doomed.push(id);
            self.doomed_waiters
                .extend(client.session.blocked.then_some(id));
        }
    }

    pub(super) fn push(&mut self, clients: &[ClientId], pushes: &[Push]) {
        for id in clients {
            self.touch(*id, |client| pushes.iter().for_each(|it| client.push(it)));
        }
        if self.running.is_some_and(|id| clients.contains(&id)) {
            for push in pushes {
                self.deferred_bytes += size_of::<Push>()
                    + match push {
                        Push::Frames(_, range) => range.len(),
                        Push::Sighting(sighting) => sighting.line.weight(),
                        Push::Invalidation(key) => key.as_deref().map_or(0, <[u8]>::len),
                    };
                if self.deferred_bytes <= limits::UNSENT_BYTES {
                    self.deferred.push_back(push.clone());
                }
            }
        }
    }

    /// Dooms the clients that the budget closes now, or has closed from another task.
    pub(super) fn enforce_budget(&mut self) {
        self.budget.enforce();
        if self.closed_by_budget != self.budget.closed() {
            self.closed_by_budget = self.budget.closed();
            let closed = self.iter().filter(|client| client.account.is_closed());
            let mut ids = Vec::from_iter(closed.map(|client| client.session.id));
            // In one order every time, so that a simulation replays.
            ids.sort_unstable();
            ids.into_iter().for_each(|id| self.touch(id, Client::abort));
        }
    }

    pub(super) fn has_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    /// Visits each client that was touched. `visit` says whether it has taken its output.
    pub(super) fn drain_touched(&mut self, mut visit: impl FnMut(&mut Client) -> bool) {
        self.touched.retain(|id| {
            let client = self.idle.get_mut(id);
            client.is_some_and(|client| !visit(client))
        });
    }

    pub(super) fn pop_doomed_waiter(&mut self) -> Option<ClientId> {
        self.doomed_waiters.pop()
    }

    pub(super) fn take_doomed(&mut self) -> Vec<ClientId> {
        self.doomed_waiters.clear();
        std::mem::take(&mut self.doomed)
    }
}
