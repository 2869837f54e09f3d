//! Work and memory that grow with other clients, counted on the real engine.

use redis::Value;

use super::{Commit, Engine, Failure, Ticket};
use crate::budget::Budget;
use crate::clock::{LeaseClock, ManualClock, Now};
use crate::commands::{ClientId, Family, Settings};
use crate::status::{CommitStatus, ServingState};
use crate::table::Table;
use crate::testing::rig::{Rig, settings};

const MIB: usize = 1 << 20;

fn rig(budget: usize) -> Rig {
    Rig::in_memory(Settings {
        client_budget: Budget::new(budget),
        ..settings()
    })
}

fn crowd(rig: &mut Rig, count: usize, line: &str) -> Vec<ClientId> {
    let clients = Vec::from_iter((0..count).map(|_| rig.connect()));
    for client in &clients {
        rig.send(*client, &Vec::from_iter(line.split(' ')));
    }
    rig.turn().unwrap();
    for client in &clients {
        drain(rig, *client);
    }
    clients
}

fn text(value: Value) -> String {
    let join = |items: Vec<Value>| Vec::from_iter(items.into_iter().map(text)).join(" ");
    match value {
        Value::Array(items) => join(items),
        Value::Push { kind, data } => format!(">{kind} {}", join(data)),
        Value::Okay => "OK".into(),
        other => redis::from_redis_value(other.clone()).unwrap_or(format!("{other:?}")),
    }
}

fn drain(rig: &mut Rig, client: ClientId) -> Vec<String> {
    std::iter::from_fn(|| rig.reply(client)).map(text).collect()
}

fn numbered(command: &str, prefix: &str, count: usize) -> String {
    (0..count).fold(command.into(), |line, n| line + &format!(" {prefix}{n}"))
}

#[test]
fn a_message_to_many_is_held_once_until_the_last_has_read_it() {
    let rig = &mut rig(256 * MIB);
    let subscribers = crowd(rig, 100, "SUBSCRIBE c");
    let by_pattern = (0..100).map(|n| crowd(rig, 1, &format!("PSUBSCRIBE [c{n}]"))[0]);
    let mut subscribers = [Vec::from_iter(by_pattern), subscribers].concat();
    let (publisher, message) = (rig.connect(), "m".repeat(MIB));
    let reached = rig.call(publisher, &format!("PUBLISH c {message}"));
    assert_eq!(reached, Some(Value::Int(200)));
    assert!((MIB..MIB + MIB / 10).contains(&rig.budget.used()));

    let last = subscribers.pop().unwrap();
    assert!(drain(rig, subscribers[0]) == [format!("pmessage [c0] c {message}")]);
    subscribers.into_iter().for_each(|id| rig.disconnect(id));
    rig.turn().unwrap();
    assert!(rig.budget.used() > MIB);
    assert!(drain(rig, last) == [format!("message c {message}")]);
    assert_eq!(rig.budget.used(), 0);
}

#[test]
fn the_end_of_many_subscribed_holders_costs_their_sum_and_not_their_product() {
    for ending in ["DEL k", "expiry"] {
        let rig = &mut rig(256 * MIB);
        let holder = rig.connect();
        let tokens = Vec::from_iter((0..500).map(|n| {
            let line = format!("LOCK.ACQUIRE k owner{n} 100 SHARED");
            text(rig.call(holder, &line).unwrap())
        }));
        let subscribers = crowd(rig, 500, "SUBSCRIBE __lease@0__:k");
        let before = rig.engine.clients.touches;
        let event = if ending == "expiry" {
            (0..10).for_each(|_| rig.advance(100));
            "expired"
        } else {
            rig.call(holder, ending);
            "released"
        };
        assert!(rig.engine.clients.touches - before < 10 * 500, "{ending}");
        assert!(rig.budget.used() < MIB / 2, "{ending}");
        let notice = |token| format!("message __lease@0__:k {event} {token}");
        let expected = Vec::from_iter(tokens.iter().map(notice));
        assert_eq!(drain(rig, subscribers[0]), expected);
        assert_eq!(drain(rig, subscribers[499]), expected);
    }
}

#[test]
fn messages_keep_their_order_across_subscriptions_protocols_and_replies() {
    let rig = &mut rig(256 * MIB);
    let old = crowd(rig, 30, "SUBSCRIBE a b");
    let new = crowd(rig, 30, "HELLO 3");
    for client in &new {
        rig.call(*client, "SUBSCRIBE a");
        rig.call(*client, "PSUBSCRIBE [ab]");
    }
    let (publisher, mut for_old, mut for_new) = (new[0], Vec::new(), Vec::new());
    rig.call(publisher, "MULTI");
    for n in 0..60 {
        let channel = ["a", "a", "b"][n % 3];
        let message = format!("{n}{}", "m".repeat(if n == 40 { 20_000 } else { 300 }));
        rig.call(publisher, &format!("PUBLISH {channel} {message}"));
        for_old.push(format!("message {channel} {message}"));
        for_new.extend((channel == "a").then(|| format!(">message a {message}")));
        for_new.push(format!(">pmessage [ab] {channel} {message}"));
    }
    assert!(matches!(rig.call(publisher, "EXEC"), Some(Value::Array(_))));
    assert!(old.iter().all(|id| drain(rig, *id) == for_old));
    assert!(new.iter().all(|id| drain(rig, *id) == for_new));
}

#[test]
fn patterns_that_cannot_match_the_servers_channels_ask_for_no_events() {
    let rig = &mut rig(256 * MIB);
    let client = crowd(rig, 1, &numbered("PSUBSCRIBE", "__nothing*", 1000))[0];
    let hears = |rig: &Rig| {
        [Family::Lease, Family::Keyspace].map(|it| rig.engine.notifier.subscriptions.may_hear(it))
    };
    assert_eq!(hears(rig), [false, false]);
    for (line, expected) in [
        ("PSUBSCRIBE __l?a*", [true, false]),
        ("PSUBSCRIBE *x", [true, true]),
        ("PUNSUBSCRIBE *x __l?a*", [false, false]),
    ] {
        rig.call(client, line);
        assert_eq!(hears(rig), expected, "{line}");
    }
}

#[test]
fn watches_are_charged_and_a_closed_clients_are_dropped_in_slices() {
    let rig = &mut rig(256 * MIB);
    let watchers = crowd(rig, 8, &numbered("WATCH", "k", 3750));
    assert!(rig.budget.used() > 3 * 10_000 * 256);
    watchers.into_iter().for_each(|id| rig.disconnect(id));
    let mut turns = 0;
    while rig.budget.used() > 0 {
        rig.turn().unwrap();
        turns += 1;
        assert_eq!(rig.engine.next_wake().is_some(), turns < 4);
    }
    assert_eq!(turns, 4);
    assert!(rig.engine.notifier.watches.is_empty());
}

#[test]
fn a_key_that_many_watch_costs_them_only_its_first_change() {
    let rig = &mut rig(256 * MIB);
    let (watchers, writer) = (crowd(rig, 50, "WATCH k"), rig.connect());
    rig.call(writer, "SET k v");
    assert!(rig.engine.notifier.watches.is_empty());
    for line in ["WATCH k", "MULTI"] {
        rig.call(watchers[0], line);
    }
    assert_eq!(rig.call(watchers[0], "EXEC"), Some(Value::Nil));
}

#[test]
fn a_light_client_runs_before_the_heavy_ones_that_came_first() {
    let rig = &mut rig(256 * MIB);
    let clients = [(1, MIB), (1, 10_000), (100, 1), (1, 10)].map(|(items, bytes)| {
        let (client, item) = (rig.connect(), "v".repeat(bytes));
        rig.send(
            client,
            &[vec!["RPUSH", "order"], vec![&item; items]].concat(),
        );
        client
    });
    rig.turn().unwrap();
    let lengths = clients.map(|id| drain(rig, id));
    assert_eq!(lengths, [["103"], ["2"], ["102"], ["1"]]);
}

#[test]
fn lists_that_are_too_long_for_a_turn_are_refused() {
    let rig = &mut rig(256 * MIB);
    let client = rig.connect();
    for (command, most) in [
        ("CONFIG GET", 256),
        ("CLIENT KILL", 256),
        ("CLIENT TRACKING", 256),
        ("SUBSCRIBE", 131_072),
        ("PUNSUBSCRIBE", 131_072),
        ("PUBSUB NUMSUB", 131_072),
    ] {
        let reply = text(rig.call(client, &numbered(command, "", most + 1)).unwrap());
        assert!(
            reply.contains(&format!("at most {most} arguments")),
            "{reply}"
        );
    }
    for prefix in ["a", "b"] {
        crowd(rig, 1, &numbered("SUBSCRIBE", prefix, 66_000));
    }
    let reply = text(rig.call(client, "PUBSUB CHANNELS").unwrap());
    assert!(reply.contains("too many to list"), "{reply}");
}

#[test]
fn the_log_is_shown_a_command_and_its_quoted_key_and_nothing_else() {
    for (line, shown) in [
        ("SET a\"\n\x1b secret", r#"set "a\"\n\x1b""#),
        ("AUTH secret", "auth"),
        ("HELLO 3 AUTH default secret", "hello"),
        ("PUBLISH channel secret", "publish"),
        ("GET secret secret", "a request that was refused"),
        ("secret", "a request that was refused"),
    ] {
        let words = Vec::from_iter(line.split(' ').map(str::as_bytes));
        assert_eq!(crate::commands::summarize(&words, settings().mode), shown);
    }
}

/// Leaves the batch to grow, as a group does while a proposal is in flight.
struct Busy;

impl Commit for Busy {
    fn begin_turn(&mut self, _: &mut Table, _: &mut LeaseClock) -> Result<ServingState, Failure> {
        Ok(ServingState::Serving)
    }

    fn end_turn(&mut self, _: &mut Table, _: Now) -> Result<Ticket, Failure> {
        Ok(Ticket(0))
    }

    fn status(&self) -> CommitStatus {
        CommitStatus::default()
    }
}

fn busy_rig() -> Rig {
    let clock = ManualClock::new();
    let lease_clock = LeaseClock::new(std::sync::Arc::new(clock.clone()));
    let engine = Engine::new(settings(), Table::default(), lease_clock, Box::new(Busy));
    Rig::new(engine, clock)
}

#[test]
fn grants_to_a_crowd_stop_soon_after_they_have_filled_the_batch() {
    let rig = &mut busy_rig();
    let holder = rig.connect();
    rig.call(holder, "SET k holder");
    for n in 0..20 {
        let start = format!("LOCK.ACQUIRE k {n} 9000 SHARED WAIT 9000");
        let names = format!("ALSO {}:{n}:", "x".repeat(500));
        crowd(rig, 1, &numbered(&start, &names, 63));
    }
    rig.call(holder, "DEL k");
    let bytes = rig.table().batch().effects().len();
    assert_eq!(bytes / super::FULL_BATCH_BYTES, 1, "{bytes}");
}

#[test]
fn a_crowd_of_waiters_is_served_no_faster_than_its_grants_are_committed() {
    let rig = &mut busy_rig();
    let holder = rig.connect();
    rig.call(holder, "SET k holder");
    for n in 0..200 {
        crowd(rig, 1, &format!("LOCK.ACQUIRE k {n} 9000 SHARED WAIT 9000"));
    }
    rig.call(holder, &format!("SET large {}", "x".repeat(MIB)));
    rig.call(holder, "DEL k");
    assert_eq!(rig.table().waiter_count(), 200 - 64);
    assert!(rig.engine.next_wake() > Some(rig.engine.clock.now().time()));

    rig.table().clear_batch();
    assert!(rig.engine.next_wake() <= Some(rig.engine.clock.now().time()));
    rig.turn().unwrap();
    assert_eq!(rig.table().waiter_count(), 0);
}

#[test]
fn heavy_clients_wait_while_much_is_uncommitted_and_light_ones_do_not() {
    let rig = &mut busy_rig();
    let (heavy, light) = (rig.connect(), rig.connect());
    let large = format!("SET large {}", "x".repeat(MIB));
    assert_eq!(rig.call(heavy, &large), Some(Value::Okay));
    assert_eq!(rig.call(heavy, &large), None);
    assert_eq!(rig.call(light, "SET small x"), Some(Value::Okay));
    assert_eq!(rig.engine.next_wake(), None);

    rig.table().clear_batch();
    assert!(rig.engine.next_wake().is_some());
    rig.turn().unwrap();
    assert_eq!(rig.reply(heavy), Some(Value::Okay));
}
