//! Changes of leader that an operator asks for.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use redis::Value;
use tokio::time::{Instant, sleep};

use super::stories::tell;
use super::world::{Outcome, World, millis};

/// Repeats the command on one connection, and returns the refusal if there is one.
async fn transfer(world: &World, host: usize, heir: &str) -> Result<(), String> {
    let mut client = world.client(host);
    loop {
        match client.call(&format!("GROUP.TRANSFER {heir}")).await {
            Outcome::Reply(Value::Okay) => return Ok(()),
            Outcome::Reply(Value::SimpleString(word)) if word == "WORKING" => {}
            Outcome::Reply(Value::ServerError(error)) => return Err(error.to_string()),
            other => panic!("{other:?}"),
        }
        sleep(millis(20)).await;
    }
}

/// The longest that a client on any member waits for a reply during `change`. None may be lost.
async fn pause_during(world: &Rc<World>, change: impl Future<Output = ()>) -> Duration {
    let is_over = Cell::new(false);
    let count = async |host| {
        let (mut client, mut longest) = (world.client(host), Duration::ZERO);
        client.call(&format!("DEL count-{host}")).await;
        for count in (1..).take_while(|_| !is_over.get()) {
            let asked = Instant::now();
            let reply = client.call(&format!("INCR count-{host}")).await;
            assert_eq!(reply, Outcome::Reply(Value::Int(count)));
            longest = longest.max(asked.elapsed());
        }
        longest
    };
    let changing = async {
        sleep(millis(100)).await;
        change.await;
        is_over.set(true);
    };
    let (a, b, c, ()) = tokio::join!(count(0), count(1), count(2), changing);
    a.max(b).max(c)
}

pub(super) fn term(world: &World) -> u64 {
    let node = world.node(world.leader().unwrap()).unwrap();
    let term = node.consensus.with_metrics(|metrics| metrics.current_term);
    term.unwrap()
}

#[test]
fn a_transfer_pauses_clients_for_a_few_syncs_and_round_trips() {
    tell(async |world, [leader, heir, other]| {
        for (asked, heir) in [(leader, heir), (leader, other), (leader, leader)] {
            let change = async { transfer(world, asked, &format!("m{heir}")).await.unwrap() };
            let pause = pause_during(world, change).await;
            assert_eq!(world.leader(), Some(heir));
            // Here each sync takes up to 8 ms, and each trip up to 3.
            assert!(pause < millis(100), "{pause:?}");
        }
    });
}

#[test]
fn a_transfer_that_names_nobody_changes_the_leader_once() {
    tell(async |world, hosts| {
        for asked in hosts {
            let (leader, before) = (world.leader(), term(world));
            transfer(world, asked, "").await.unwrap();
            sleep(millis(200)).await;
            assert_ne!(world.leader(), leader);
            assert_eq!(term(world), before + 1);
        }
    });
}

#[test]
fn a_transfer_to_a_member_that_cannot_lead_is_refused_and_changes_nothing() {
    tell(async |world, [leader, down, other]| {
        let before = term(world);
        let refusal = async |heir: &str| transfer(world, other, heir).await.unwrap_err();
        assert!(refusal("m9").await.contains("no member named m9"));
        assert!(refusal("m0 m1").await.contains("wrong number"));
        transfer(world, other, &format!("m{leader}")).await.unwrap();

        world.hosts[down].disk_delay.set(millis(60_000));
        world.insist(leader, "SET not stored").await;
        let name = format!("m{down}");
        assert!(refusal(&name).await.contains(&name));
        world.crash(down, None);
        sleep(millis(1000)).await;
        assert!(refusal(&name).await.contains("does not answer"));
        assert_eq!((world.leader(), term(world)), (Some(leader), before));
    });
}

#[test]
fn a_learner_is_refused_the_leadership() {
    tell(async |world, [leader, learner, _]| {
        let [raft, id] = [leader, learner].map(|host| world.node(host).unwrap());
        let demotion = openraft::ChangeMembers::RemoveVoters([id.consensus.id].into());
        let raft = raft.consensus.raft.get().unwrap();
        raft.change_membership(demotion, true).await.unwrap();
        let refusal = transfer(world, leader, &format!("m{learner}")).await;
        assert!(refusal.unwrap_err().contains("is a learner"));
    });
}

#[test]
fn clients_are_served_while_the_heir_catches_up() {
    tell(async |world, [leader, heir, _]| {
        world.hosts[heir].disk_delay.set(millis(1000));
        world.insist(leader, "SET slowly stored").await;
        world.hosts[heir].disk_delay.take();
        let change = async { transfer(world, leader, &format!("m{heir}")).await.unwrap() };
        let began = Instant::now();
        let pause = pause_during(world, change).await;
        assert!(
            began.elapsed() > millis(900) && pause < millis(100),
            "{pause:?}"
        );
        assert_eq!(world.leader(), Some(heir));
    });
}
