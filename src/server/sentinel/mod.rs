//! The sentinel port. It has an engine of its own, with no locks, and takes clients only while it
//! can name a leader.

mod events;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};

use crate::clock::{Clock, LeaseClock, Now};
use crate::commands::{Mode, Peer, Settings};
use crate::commit::raft::Timing;
use crate::engine::{self, Commit, Engine, Failure, Handle, Message, Ticket};
use crate::net::{self, Acceptor, ConnectionHandler, Stream};
use crate::status::{CommitStatus, ServingState};
use crate::table::Table;
use events::Announcer;

const LOOK_INTERVAL: Duration = Duration::from_millis(25);

/// Stores nothing, and reports the status of the member's commit as its own.
struct Onlooker(Rc<dyn Commit>);

/// Turns clients away while there is no leader, so that they ask another sentinel.
struct Door {
    engine: Handle,
    leaderless_since: watch::Receiver<Option<Instant>>,
    timing: Timing,
}

/// Returns the acceptor for the port. It is `server`'s in all but where it leads.
pub(super) fn start(
    member: Box<dyn Commit>,
    settings: &Settings,
    clock: Arc<dyn Clock>,
    timing: Timing,
    server: &Acceptor,
) -> Acceptor {
    let member = Rc::<dyn Commit>::from(member);
    let (handle, inbox) = engine::channel(settings.client_budget.clone());
    handle.wake_for_new_users(&settings.users);
    let settings = Settings {
        mode: Mode::Sentinel,
        ..settings.clone()
    };
    let commit = Box::new(Onlooker(member.clone()));
    let mut engine = Engine::new(settings, Table::default(), LeaseClock::new(clock), commit);
    let (news, leaderless_since) = watch::channel(Some(Instant::now()));
    let watching = watch_group(member, handle.clone(), news);
    spawn_local(async move { engine::drive(&mut engine, inbox, watching).await });
    let door = Door {
        engine: handle.clone(),
        leaderless_since,
        timing,
    };
    Acceptor {
        engine: handle,
        handler: Some(Rc::new(door)),
        ..server.clone()
    }
}

async fn watch_group(
    member: Rc<dyn Commit>,
    engine: Handle,
    leaderless_since: watch::Sender<Option<Instant>>,
) {
    let mut announcer = Announcer::default();
    loop {
        let group = member.status().group.unwrap_or_default();
        let is_leaderless = group.leading_member().is_none();
        if is_leaderless != leaderless_since.borrow().is_some() {
            leaderless_since.send_replace(is_leaderless.then(Instant::now));
        }
        for (channel, message) in announcer.events(&group) {
            engine.send(Message::Publish(channel, message));
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

impl Door {
    /// Returns whether there is a leader by the time that there has been none for `patience`.
    async fn awaits_leader(&self, patience: Duration) -> bool {
        let mut state = self.leaderless_since.clone();
        let Some(since) = *state.borrow() else {
            return true;
        };
        // The member may have found one since the last look.
        let deadline = (since + patience).max(Instant::now() + 2 * LOOK_INTERVAL);
        // Any other value means that there was one meanwhile.
        let found = timeout_at(deadline, state.wait_for(|now| *now != Some(since))).await;
        matches!(found, Ok(Ok(_)))
    }

    /// A subscriber that stayed would not hear of a leader that the other members have.
    async fn until_out_of_touch(&self) {
        let mut state = self.leaderless_since.clone();
        while state.wait_for(Option::is_some).await.is_ok()
            && self.awaits_leader(self.timing.hold()).await
        {}
    }
}

impl ConnectionHandler for Door {
    fn admit(
        &self,
        stream: Box<dyn Stream>,
        peer: Peer,
        auth_deadline: Option<Instant>,
    ) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move {
            if self.awaits_leader(self.timing.election_wait()).await {
                tokio::select! {
                    biased;
                    () = net::serve(stream, peer, None, &self.engine, auth_deadline) => {}
                    () = self.until_out_of_touch() => {}
                }
            }
        })
    }
}

impl Commit for Onlooker {
    fn begin_turn(&mut self, _: &mut Table, _: &mut LeaseClock) -> Result<ServingState, Failure> {
        Ok(ServingState::Serving)
    }

    fn end_turn(&mut self, _: &mut Table, _: Now) -> Result<Ticket, Failure> {
        Ok(Ticket(0))
    }

    fn status(&self) -> CommitStatus {
        self.0.status()
    }
}
