//! What a member with no leader may answer by itself.

use std::sync::Arc;

use crate::clock::{LeaseClock, ManualClock, Now};
use crate::commands::list;
use crate::engine::{Commit, Engine, Failure, Ticket};
use crate::status::{CommitStatus, ServingState};
use crate::table::Table;
use crate::testing::rig::{Rig, settings};

struct Leaderless;

impl Commit for Leaderless {
    fn begin_turn(&mut self, _: &mut Table, _: &mut LeaseClock) -> Result<ServingState, Failure> {
        Ok(ServingState::Unavailable {
            reason: "no leader",
        })
    }

    fn end_turn(&mut self, table: &mut Table, _: Now) -> Result<Ticket, Failure> {
        assert!(table.batch().is_empty());
        Ok(Ticket(0))
    }

    fn status(&self) -> CommitStatus {
        CommitStatus::default()
    }
}

#[test]
fn it_answers_only_about_itself_and_the_connection() {
    let clock = ManualClock::new();
    let lease_clock = LeaseClock::new(Arc::new(clock.clone()));
    let engine = Engine::new(
        settings(),
        Table::default(),
        lease_clock,
        Box::new(Leaderless),
    );
    let mut rig = Rig::new(engine, clock);
    let mut answered = Vec::new();
    for (_, command) in list::all() {
        let mut words = Vec::from_iter(command.name.split('|'));
        words.resize(words.len().max(command.arity.unsigned_abs() as usize), "0");
        let client = rig.connect();
        let reply = rig.call(client, &words.join(" "));
        if !format!("{reply:?}").contains("no leader") {
            answered.push(command.name);
        }
    }
    let local_families = ["acl|", "cluster", "command", "group."];
    answered.retain(|name| !local_families.iter().any(|it| name.starts_with(it)));
    answered.sort_unstable();
    assert_eq!(
        answered.join(" "),
        "asking auth client|getname client|help client|id client|info client|setinfo client|setname \
         config|get config|help discard echo hello info latency|help multi quit readonly readwrite \
         reset script|help select slowlog|help time unwatch"
    );
}
