//! The sentinel port's own engine. It has no locks, so it answers whether or not there is a leader.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;

use crate::clock::{Clock, LeaseClock, Now};
use crate::commands::{Mode, Settings, switch_event};
use crate::engine::{self, Commit, Engine, Failure, Handle, Message, Ticket};
use crate::status::{CommitStatus, MemberStatus, ServingState};
use crate::table::Table;

const LOOK_INTERVAL: Duration = Duration::from_millis(25);

/// Stores nothing, and reports the status of the member's commit as its own.
struct Onlooker(Rc<dyn Commit>);

pub(super) fn start(member: Box<dyn Commit>, settings: &Settings, clock: Arc<dyn Clock>) -> Handle {
    let member = Rc::<dyn Commit>::from(member);
    let (handle, inbox) = engine::channel(settings.client_budget.clone());
    handle.wake_for_new_users(&settings.users);
    let settings = Settings {
        mode: Mode::Sentinel,
        ..settings.clone()
    };
    let commit = Box::new(Onlooker(member.clone()));
    let mut engine = Engine::new(settings, Table::default(), LeaseClock::new(clock), commit);
    let announcing = announce_leaders(member, handle.clone());
    spawn_local(async move { engine::drive(&mut engine, inbox, announcing).await });
    handle
}

async fn announce_leaders(member: Rc<dyn Commit>, engine: Handle) {
    let mut told = None::<MemberStatus>;
    loop {
        let group = member.status().group.unwrap_or_default();
        if let Some(new) = group.leading_member()
            && told.as_ref() != Some(new)
        {
            let (channel, message) = switch_event(told.as_ref().unwrap_or(new), new);
            engine.send(Message::Publish(channel, message));
            told = Some(new.clone());
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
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
