//! What a durable server does besides the numbered rules: time, snapshots, space and restores.

use std::time::Duration;

use redis::Value;

use super::beliefs::number_in;
use super::machine::Machine;
use crate::clock::Clock;
use crate::commit::local::mark_bypassed;
use crate::testing::fake_disk::{Fault, Loss};

fn snapshots(machine: &Machine) -> Vec<String> {
    let names = machine.disk.contents().into_keys();
    let is_snapshot = |name: &String| name.starts_with("snapshot") && !name.ends_with("draft");
    names.filter(is_snapshot).collect()
}

fn keep_only_the_snapshot(machine: &Machine) {
    let dir = machine.disk.directory();
    for name in dir.names().unwrap() {
        if !name.starts_with("snapshot") {
            dir.remove(&name).unwrap();
        }
    }
    machine.ledger.borrow_mut().excuse();
}

/// Sits out any wait, and draws a token.
fn next_token(machine: &mut Machine) -> i64 {
    let wait = machine.wait_left().unwrap_or(0);
    machine.pass(wait + 1);
    let token = number_in(&machine.call("LOCK.ACQUIRE a me 10")).unwrap();
    machine.call("LOCK.RELEASE a me");
    token
}

#[test]
fn a_restart_neither_shortens_nor_refills_a_lease() {
    let mut machine = Machine::serving();
    machine.call("SET a x PX 100000");
    machine.pass(40_700);
    machine.kill();
    machine.clock.advance(Duration::from_secs(3600));
    machine.start().unwrap();
    assert_eq!(machine.call("PTTL a"), Value::Int(59_300));

    machine.pass(710);
    machine.stop();
    machine.clock.set_wall(Duration::ZERO);
    machine.start().unwrap();
    assert_eq!(machine.call("PTTL a"), Value::Int(58_590));
}

#[test]
fn a_lease_ends_in_a_crash_loop() {
    for (uptime, sync_every_write) in [(700, false), (149, false), (990, true)] {
        let mut machine = Machine::new(0);
        machine.policy.sync_every_write = sync_every_write;
        machine.start().unwrap();
        machine.call("SET k a NX PX 2000");
        let mut left = 2000;
        while left > uptime {
            machine.pass(uptime as u64);
            machine.kill();
            machine.start().unwrap();
            let owed = left - uptime;
            left = number_in(&machine.call("PTTL k")).unwrap();
            assert!((owed..=owed + 100).contains(&left), "{left} of {owed}");
        }
        machine.pass(uptime as u64);
        assert_eq!(machine.call("SET k b NX PX 2000"), Value::Okay);
    }
}

#[test]
fn sync_mode_waits_for_every_write_and_never_after_a_power_cut() {
    let mut machine = Machine::new(0);
    machine.policy.sync_every_write = true;
    machine.start().unwrap();
    for write in ["SET a x PX 30000", "SET b x PX 30000", "DEL a"] {
        assert!(machine.needs_sync(write));
    }
    assert!(!machine.needs_sync("GET b"));
    machine.cut_power(Loss::All);
    machine.start().unwrap();
    assert_eq!(machine.call("EXISTS a b"), Value::Int(1));
}

#[test]
fn sync_mode_needs_no_start_wait_after_a_failed_write() {
    let mut machine = Machine::new(0);
    machine.policy.sync_every_write = true;
    machine.start().unwrap();
    machine.disk.plan(0, Fault::Error);
    assert_eq!(machine.call_without_disk("SET a x"), None);
    machine.kill();
    machine.policy.start_wait = Duration::from_secs(60);
    machine.start().unwrap();
    assert_eq!(machine.wait_left(), None);
}

#[test]
fn the_writes_of_one_turn_share_one_call() {
    let mut machine = Machine::serving();
    let before = machine.disk.writes();
    for client in 0..Machine::CLIENTS {
        machine.send(client, &format!("SET {client} x PX 1000"));
    }
    machine.turn();
    assert_eq!(machine.disk.writes(), before + 1);
}

#[test]
fn an_idle_server_writes_nothing() {
    let mut machine = Machine::serving();
    machine.call("SET forever x");
    machine.call("SET brief x PX 1000");
    machine.pass(10_000);
    let before = machine.disk.writes();
    machine.pass(100_000);
    machine.call("GET forever");
    assert_eq!(machine.disk.writes(), before);
}

#[test]
fn the_directory_follows_the_live_data() {
    let mut machine = Machine::new(0);
    machine.shrink_sizes();
    machine.start().unwrap();
    let size = |machine: &Machine| {
        machine
            .disk
            .contents()
            .values()
            .map(Vec::len)
            .sum::<usize>()
    };
    let value = "x".repeat(100);
    for _ in 0..500 {
        machine.call(&format!("SET lock {value} PX 1000"));
        machine.call("DEL lock");
        machine.pass(100);
        assert!(size(&machine) < 8000);
    }
    for key in 0..500 {
        machine.call(&format!("SET {key} {value} PX 5000"));
    }
    machine.call("BGSAVE");
    assert!(size(&machine) > 50_000);
    machine.pass(10_000);
    assert!(size(&machine) < 8000);
}

#[test]
fn a_snapshot_gets_its_name_only_after_the_log_is_synced_up_to_it() {
    let mut machine = Machine::serving();
    machine.call("SET warm x PX 30000");
    machine.call_without_disk("SET a x PX 30000").unwrap();
    machine.call_without_disk("BGSAVE").unwrap();
    for _ in 0..10 {
        machine.step(|steps| steps.chores.step());
        machine.turn();
    }
    assert_eq!(snapshots(&machine), [""; 0]);
    machine.pass(0);
    assert_eq!(snapshots(&machine).len(), 1);
}

#[test]
fn a_snapshot_carries_the_horizon_and_the_reserved_tokens() {
    let mut machine = Machine::serving();
    machine.call("SET warm x PX 30000");
    machine.call("BGSAVE");
    let lost = machine
        .call_without_disk("LOCK.ACQUIRE a me 30000")
        .unwrap();
    machine.cut_power(Loss::All);
    machine.start().unwrap();
    assert_eq!(machine.wait_left(), Some(32_000));
    machine.pass(32_000);
    assert!(number_in(&machine.call("LOCK.ACQUIRE a you 1000")) > number_in(&lost));
}

#[test]
fn a_snapshot_that_outruns_the_disk_stops_and_replies_do_not() {
    let mut machine = Machine::new(0);
    machine.policy.tuning.snapshots.slice = 16;
    machine.start().unwrap();
    for key in 0..300 {
        machine.call(&format!("SET {key} x"));
    }
    machine.call_without_disk("BGSAVE").unwrap();
    (0..1000).for_each(|_| machine.turn());
    assert_eq!(machine.call_without_disk("SET late x"), None);
    while machine.step(|steps| steps.syncs.step()) {}
    machine.turn();
    assert_eq!(machine.reply(0), Some(Value::Okay));
    let queued = std::iter::from_fn(|| machine.step(|steps| steps.chores.step()).then_some(()));
    assert!(queued.count() <= 10);
    machine.pass(1000);
    assert_eq!(machine.info("rdb_saves"), 1);
}

#[test]
fn a_restored_snapshot_waits_and_issues_new_tokens() {
    let mut machine = Machine::serving();
    machine.call("LOCK.STOCK seats SET 5");
    machine.call("BGSAVE");
    machine.pass(100_000);
    let later = machine.call("LOCK.ACQUIRE a me 30000");
    machine.stop();
    keep_only_the_snapshot(&machine);
    machine.policy.start_wait = Duration::from_secs(30);
    machine.start().unwrap();
    assert_eq!(machine.wait_left(), Some(30_000));
    machine.pass(30_000);
    assert_eq!(number_in(&machine.call("LOCK.STOCK seats")), Some(5));
    assert!(number_in(&machine.call("LOCK.ACQUIRE a you 1000")) > number_in(&later));

    machine.stop();
    machine.start().unwrap();
    assert_eq!(machine.wait_left(), None);
}

#[test]
fn tokens_rise_in_a_restore_that_follows_many_quick_crashes() {
    let power_cut = |machine: &mut Machine| machine.cut_power(Loss::All);
    for (crash, longest_wait) in [
        (Machine::kill as fn(&mut Machine), 65_000),
        (power_cut, 65_000),
        (power_cut, 100),
    ] {
        let mut machine = Machine::new(0);
        machine.policy.max_recovery_wait = Duration::from_millis(longest_wait);
        machine.start().unwrap();
        machine.call("BGSAVE");
        let mut last = 0;
        for _ in 0..20 {
            next_token(&mut machine);
            crash(&mut machine);
            machine.start().unwrap();
            let token = next_token(&mut machine);
            assert!(token > std::mem::replace(&mut last, token));
        }
        machine.kill();
        keep_only_the_snapshot(&machine);
        machine.start().unwrap();
        assert!(next_token(&mut machine) > last, "{longest_wait}");
    }
}

#[test]
fn a_kill_does_not_undo_the_skip_of_an_earlier_start() {
    let mut machine = Machine::serving();
    machine.call("SET warm x PX 30000");
    let lost = machine.call_without_disk("LOCK.ACQUIRE a me 10").unwrap();
    machine.cut_power(Loss::All);
    machine.start().unwrap();
    machine.pass(32_000);
    machine.kill();
    machine.start().unwrap();
    assert!(Some(next_token(&mut machine)) > number_in(&lost));
}

#[test]
fn the_start_wait_applies_after_a_server_ran_without_the_directory() {
    let power_cut = |machine: &mut Machine| machine.cut_power(Loss::All);
    for end in [Machine::stop, Machine::kill, power_cut] {
        let mut machine = Machine::serving();
        next_token(&mut machine);
        end(&mut machine);
        mark_bypassed(&machine.disk.directory()).unwrap();
        machine.clock.advance(Duration::from_secs(100));
        let issued_meanwhile = machine.clock.wall().as_micros() as i64;
        power_cut(&mut machine);

        machine.policy.start_wait = Duration::from_secs(60);
        machine.start().unwrap();
        assert_eq!(machine.wait_left(), Some(60_000));
        assert!(next_token(&mut machine) > issued_meanwhile);

        machine.stop();
        power_cut(&mut machine);
        machine.start().unwrap();
        assert_eq!(machine.wait_left(), None);
    }
}

#[test]
fn a_lone_server_refuses_the_directory_of_a_member() {
    let mut machine = Machine::new(0);
    let members_files = machine.disk.directory().for_member();
    members_files.replace("vote", b"").unwrap();
    let error = machine.start().unwrap_err().to_string();
    assert!(error.starts_with("/fake belongs to a member of a group"));
}
