//! How other tasks and threads reach the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::host::Parts;
use super::{Downlink, Link, Upstream};
use crate::budget::Budget;
use crate::clock::Now;
use crate::commands::{ClientId, Host, Peer, Shared, Stats};
use crate::resp::Requests;
use crate::status::{ServingState, Status};
use crate::table::Table;
use crate::users::Directory;

/// How many connections may be about to write a backlog at once.
const BACKLOG_WRITERS: usize = 8;

/// Hands over what an inspection found, once that is committed.
pub(super) type Answer = Box<dyn FnOnce()>;

pub(crate) enum Message {
    Connect(ClientId, Peer, Arc<Link>),
    /// A connection has one of these under way at most, which is what bounds the inbox.
    Requests(ClientId, Requests),
    /// The client has closed its side. Requests that it sent before may still follow.
    Hangup(ClientId),
    Disconnect(ClientId),
    /// From the gateway at the far end of this link.
    Relayed(Arc<Downlink>, Vec<Upstream>),
    LinkLost(Arc<Downlink>),
    Inspect(Box<dyn FnOnce(Inspection) -> Answer + Send>),
    /// A channel and a message, from the server itself.
    Publish(&'static str, String),
    /// Only gives the engine a turn.
    Wake,
}

pub(crate) type Inbox = mpsc::UnboundedReceiver<Message>;

#[derive(Clone)]
pub(crate) struct Handle {
    messages: mpsc::UnboundedSender<Message>,
    last_client: Arc<AtomicU64>,
    pub budget: Arc<Budget>,
    /// Connections with a backlog take turns, so that thousands of them hold up no short reply.
    pub backlog_writers: Arc<Semaphore>,
}

pub(crate) fn channel(budget: Arc<Budget>) -> (Handle, Inbox) {
    let (messages, inbox) = mpsc::unbounded_channel();
    let handle = Handle {
        messages,
        last_client: Arc::default(),
        budget,
        backlog_writers: Arc::new(Semaphore::new(BACKLOG_WRITERS)),
    };
    (handle, inbox)
}

impl Handle {
    /// Returns whether the engine is still running.
    pub(crate) fn send(&self, message: Message) -> bool {
        self.messages.send(message).is_ok()
    }

    /// Gives the engine a turn whenever the users change, so that it puts them in force.
    pub(crate) fn wake_for_new_users(&self, users: &Directory) {
        let (engine, mut changes) = (self.clone(), users.follow());
        tokio::task::spawn_local(async move {
            while changes.changed().await.is_ok() && engine.send(Message::Wake) {}
        });
    }

    /// `None` if the engine has stopped.
    pub(crate) fn connect(
        &self,
        peer: Peer,
        via: Option<Arc<str>>,
    ) -> Option<(ClientId, Arc<Link>)> {
        let id = self.last_client.fetch_add(1, Ordering::Relaxed) + 1;
        let link = Arc::new(Link::new(self.budget.open(peer.address.clone()), via));
        self.send(Message::Connect(id, peer, link.clone()))
            .then_some((id, link))
    }

    /// Runs `look` between two commands, so it must be quick. `None` if the engine has stopped,
    /// or if a leader stepped down before what `look` saw was committed.
    pub(crate) async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(Inspection) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        self.send(Message::Inspect(Box::new(|inspection| {
            let found = look(inspection);
            Box::new(|| drop(sender.send(found)))
        })));
        receiver.await.ok()
    }
}

/// The engine's state, lent to metrics and the status page.
pub(crate) struct Inspection<'a> {
    /// Lookups end what is due, which is a write, so make none unless it is serving.
    pub table: &'a mut Table,
    pub now: Now,
    pub serving: ServingState,
    pub max_memory: usize,
    pub stats: &'a Stats,
    pub refused_connections: u64,
    parts: Parts<'a>,
}

impl<'a> Inspection<'a> {
    pub(super) fn new(
        table: &'a mut Table,
        now: Now,
        parts: Parts<'a>,
        shared: &'a Shared,
    ) -> Self {
        Self {
            table,
            now,
            serving: parts.turn.serving,
            max_memory: shared.settings.max_memory,
            stats: &shared.monitoring.stats,
            refused_connections: shared.settings.refused_connections.load(Ordering::Relaxed),
            parts,
        }
    }

    pub(crate) fn status(&self) -> Status {
        self.parts.status()
    }
}
