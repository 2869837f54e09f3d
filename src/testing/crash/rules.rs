//! The numbered rules of docs/guarantees.md, each with the hole that it closes.

use std::time::Duration;

use redis::Value;

use super::beliefs::number_in;
use super::machine::Machine;
use crate::testing::fake_disk::{Fault, Loss};

const FIRST_SEGMENT: &str = "log-00000000000000000001";

/// A server whose horizon is synced at 32 seconds, so that a 30-second lease is short-lived.
fn warm() -> Machine {
    let mut machine = Machine::serving();
    machine.call("SET warm x PX 30000");
    machine
}

fn after_power_cut(machine: &mut Machine) {
    machine.cut_power(Loss::All);
    machine.start().unwrap();
}

#[test]
fn rule_1_the_horizon_rises_with_one_sync() {
    let mut machine = Machine::serving();
    machine.call("SET short x PX 1000");
    assert!(machine.needs_sync("SET a x PX 30000"));
    assert!(!machine.needs_sync("SET b x PX 30000"));
    assert_eq!(machine.info("recovery_horizon_ms"), 32_000);
}

#[test]
fn rule_1_the_horizon_stops_at_the_flag() {
    let mut machine = warm();
    assert!(machine.needs_sync("SET a x PX 60000"));
    assert!(!machine.needs_sync("SET b x PX 60000"));
    assert!(machine.needs_sync("SET c x PX 65000"));
    assert!(machine.needs_sync("SET d x PX 65001"));
    assert!(machine.needs_sync("SET e x PX 65001"));
    assert_eq!(machine.info("recovery_horizon_ms"), 65_000);
}

#[test]
fn rule_1_the_horizon_falls_when_its_leases_are_gone() {
    let mut machine = warm();
    for _ in 0..40 {
        machine.pass(1000);
        assert!(!machine.needs_sync("SET short x PX 2000"));
    }
    assert_eq!(machine.info("recovery_horizon_ms"), 4000);
    machine.pass(10_000);
    after_power_cut(&mut machine);
    assert_eq!(machine.wait_left(), None);
}

#[test]
fn rule_1_a_fall_counts_before_it_is_synced() {
    let mut machine = warm();
    machine.pass(31_000);
    machine.pass_without_disk(1000);
    assert_eq!(machine.info("recovery_horizon_ms"), 0);
    assert!(machine.needs_sync("SET a x PX 30000"));
}

#[test]
fn rule_2_a_tied_lease_is_as_short_lived_as_its_session() {
    let mut machine = warm();
    let token = number_in(&machine.call("LOCK.ACQUIRE s p 20000")).unwrap();
    let tie = |name| format!("LOCK.ACQUIRE {name} a 86400000 SESSION s {token}");
    assert!(!machine.needs_sync(&tie("kept")));
    assert!(machine.needs_sync("LOCK.RENEW s p 3600000"));
    assert!(machine.needs_sync(&tie("synced")));
    after_power_cut(&mut machine);
    let wait = machine.wait_left().unwrap();
    machine.pass(wait);
    assert_eq!(machine.call("EXISTS kept synced"), Value::Int(2));
    machine.call("DEL s");
    assert_eq!(machine.call("EXISTS kept synced"), Value::Int(0));
}

#[test]
fn rule_2_what_lasts_is_synced_before_its_reply() {
    let mut machine = warm();
    for write in [
        "SET forever x",
        "SET hour x PX 3600000",
        "LOCK.STOCK seats SET 5",
        "LOCK.ACQUIRE seats me 1000 UNITS 1",
        "LOCK.COMMIT seats me",
        "SCRIPT LOAD return(1)",
        "SCRIPT FLUSH",
        "FLUSHALL",
    ] {
        assert!(machine.needs_sync(write), "{write}");
    }
}

#[test]
fn rule_2_a_key_must_be_short_lived_before_the_write_too() {
    let mut machine = warm();
    for write in ["DEL a", "PEXPIRE a 1000", "SET a y PX 1000"] {
        machine.call("SET a x PX 3600000");
        assert!(machine.needs_sync(write), "{write}");
    }
    assert!(!machine.needs_sync("DEL a"));
}

#[test]
fn rule_2_the_horizon_counts_from_the_synced_stamp() {
    let mut machine = warm();
    machine.pass_without_disk(2000);
    assert!(!machine.needs_sync("SET a x PX 30000"));
    machine.pass_without_disk(2001);
    assert!(machine.needs_sync("SET b x PX 30000"));
}

#[test]
fn rule_2_a_sync_does_not_vouch_for_later_stamps() {
    let mut machine = warm();
    machine.pass_without_disk(1000);
    machine.pass_without_disk(1000);
    machine.clock.advance(Duration::from_millis(1500));
    machine.turn_during_a_sync();
    machine.clock.advance(Duration::from_millis(1000));
    assert!(machine.needs_sync("SET a x PX 30000"));
}

#[test]
fn rule_2_the_background_sync_keeps_steady_traffic_from_waiting() {
    let mut machine = warm();
    for _ in 0..30 {
        machine.pass(3300);
        assert!(!machine.needs_sync("SET a x PX 30000"));
        assert!(!machine.needs_sync("DEL a"));
    }
    machine.pass(3_600_000);
    assert!(machine.needs_sync("SET a x PX 30000"));
}

#[test]
fn rule_2_an_expiry_that_a_scan_reveals_stays() {
    let mut machine = warm();
    machine.call("SET late x PX 100000");
    // More than the timer frees in one turn, so that it does not get to `late`.
    (0..1000).for_each(|key| machine.send(0, &format!("SET {key} x PX 1000")));
    machine.pass(0);
    while machine.reply(0).is_some() {}
    machine.clock.advance(Duration::from_secs(100));
    assert!(machine.needs_sync("KEYS late"));
}

#[test]
fn rule_2_a_tick_makes_no_reply_wait() {
    let mut machine = Machine::serving();
    machine.call("SET a x PX 3600000");
    let before = machine.info("log_last_index");
    machine.clock.advance(Duration::from_secs(100));
    assert!(!machine.needs_sync("GET a"));
    assert_eq!(machine.info("log_last_index"), before + 1);
}

#[test]
fn rule_3_tokens_rise_past_those_that_a_power_cut_lost() {
    let mut machine = warm();
    let lost = machine.call_without_disk("LOCK.ACQUIRE a me 1000").unwrap();
    after_power_cut(&mut machine);
    machine.pass(32_000);
    let next = machine.call("LOCK.ACQUIRE a you 1000");
    assert!(number_in(&next).unwrap() > number_in(&lost).unwrap());
}

#[test]
fn rule_3_a_token_past_the_synced_block_waits() {
    let mut machine = Machine::new(0);
    machine.policy.tuning.token_block = 8;
    machine.start().unwrap();
    machine.call("SET warm x PX 30000");
    let mut grant = |name: u8| machine.call_without_disk(&format!("SET {name} x PX 1000"));
    assert_eq!((0..20).map_while(&mut grant).count(), 8);
}

#[test]
fn rule_4_a_kill_or_a_clean_stop_needs_no_wait() {
    let mut machine = warm();
    machine.call_without_disk("SET a x PX 30000").unwrap();
    machine.kill();
    machine.start().unwrap();
    assert_eq!(machine.call("GET a"), Value::BulkString("x".into()));

    machine.call("SET b x PX 30000");
    machine.call_without_disk("SET c x PX 30000").unwrap();
    machine.stop();
    after_power_cut(&mut machine);
    assert_eq!(machine.call("GET c"), Value::BulkString("x".into()));
}

#[test]
fn rule_4_a_power_cut_is_waited_out_with_the_lease_clock_running() {
    let mut machine = warm();
    machine.call("SET long x PX 100000");
    machine.call_without_disk("SET a me NX PX 30000").unwrap();
    machine.cut_power(Loss::All);
    machine.clock.advance(Duration::from_secs(500));
    machine.start().unwrap();

    machine.pass(31_999);
    let refusal = machine.call("SET a you NX PX 30000").extract_error();
    let refusal = refusal.expect_err("the lock has two holders");
    assert_eq!(refusal.code(), Some("LOADING"));
    assert!(refusal.to_string().contains("machine restarted"));
    assert_eq!(machine.info("loading"), 1);
    assert_eq!(machine.info("loading_eta_seconds"), 1);
    machine.pass(1);
    assert_eq!(machine.call("SET a you NX PX 30000"), Value::Okay);
    assert_eq!(machine.call("PTTL long"), Value::Int(68_000));
}

#[test]
fn rule_4_with_no_boot_id_a_kill_counts_as_a_power_cut() {
    let mut machine = Machine::new(0);
    machine.disk.hide_boot_id();
    machine.start().unwrap();
    machine.call("SET a x PX 30000");
    machine.kill();
    machine.start().unwrap();
    assert_eq!(machine.wait_left(), Some(32_000));
}

fn assert_no_stop_cancels(mut machine: Machine, wait: u64) {
    machine.policy.max_recovery_wait = Duration::ZERO;
    machine.policy.start_wait = Duration::ZERO;
    machine.policy.sync_every_write = true;
    for end in [Machine::kill, Machine::stop, |m: &mut Machine| {
        m.cut_power(Loss::All)
    }] {
        machine.pass(5000);
        machine.call("BGSAVE");
        end(&mut machine);
        machine.start().unwrap();
        assert_eq!(machine.wait_left(), Some(wait));
    }
    machine.pass(wait);
    machine.kill();
    machine.start().unwrap();
    assert_eq!(machine.wait_left(), None);
}

#[test]
fn rule_5_no_stop_or_flag_cancels_the_wait_after_a_power_cut() {
    let mut machine = warm();
    after_power_cut(&mut machine);
    assert_no_stop_cancels(machine, 32_000);
}

#[test]
fn rule_5_no_stop_or_flag_cancels_the_start_wait() {
    let mut machine = Machine::new(0);
    machine.policy.start_wait = Duration::from_secs(20);
    machine.start().unwrap();
    assert_no_stop_cancels(machine, 20_000);
}

/// Two unsynced records, of which the first is gone.
fn with_a_hole() -> Machine {
    let mut machine = warm();
    let start = machine.info("log_bytes") as usize;
    machine.call_without_disk("SET a x PX 1000").unwrap();
    let end = machine.info("log_bytes") as usize;
    machine.call_without_disk("SET ghost x PX 30000").unwrap();
    machine.kill();
    let punch = |file: &mut Vec<u8>| file[start..end].fill(0);
    machine.disk.tamper(FIRST_SEGMENT, punch);
    machine
}

#[test]
fn rule_6_the_tail_is_erased_from_the_first_bad_record() {
    let mut machine = with_a_hole();
    machine.start().unwrap();
    let log = &machine.disk.contents()[FIRST_SEGMENT];
    assert!(!log.windows(5).any(|bytes| bytes == b"ghost"));
}

#[test]
fn rule_6_a_hole_within_one_boot_is_waited_out_wherever_recovery_dies() {
    for calls in 0..16 {
        let mut machine = with_a_hole();
        machine.disk.plan(calls, Fault::Death);
        let _may_fail = machine.start();
        machine.kill();
        machine.start().unwrap();
        assert_eq!(machine.wait_left(), Some(32_000), "after {calls} calls");
    }
}

#[test]
fn rule_6_a_start_syncs_what_the_last_process_did_not() {
    let mut machine = warm();
    machine.call_without_disk("SET a x PX 30000").unwrap();
    machine.kill();
    machine.start().unwrap();
    after_power_cut(&mut machine);
    assert_eq!(machine.call("GET a"), Value::BulkString("x".into()));
}

#[test]
fn rule_6_damage_to_a_synced_record_stops_the_start() {
    let mut machine = warm();
    let offset = machine.info("log_bytes") as usize;
    machine.call("SET a x");
    machine.pass(1000);
    machine.cut_power(Loss::All);
    machine
        .disk
        .tamper(FIRST_SEGMENT, |file| file[offset + 25] ^= 1);
    let before = machine.disk.contents();
    let error = machine.start().unwrap_err().to_string();
    let expected = format!("/fake/{FIRST_SEGMENT} is damaged at offset {offset}");
    assert!(error.starts_with(&expected), "{error}");
    assert!(machine.disk.contents() == before);
}

#[test]
fn rule_7_a_failed_write_or_sync_is_never_acknowledged() {
    for (calls, action) in [
        (0, "cannot write /fake/log-"),
        (1, "cannot sync /fake/log-"),
    ] {
        let mut machine = warm();
        machine.disk.plan(calls, Fault::Error);
        assert_eq!(machine.call_without_disk("SET a x"), None);
        machine.pass(0);
        assert_eq!(machine.reply(0), None);
        let (error, _) = machine.failure().unwrap();
        assert!(error.starts_with(action), "{error}");
    }
}

/// A server that acknowledged a lease, and then failed to sync it.
fn after_a_failed_sync(seed: u64, fault: Fault) -> Machine {
    let mut machine = Machine::new(seed);
    machine.start().unwrap();
    machine.call("SET warm x PX 30000");
    machine.call_without_disk("SET a me PX 30000").unwrap();
    machine.disk.plan(1, fault);
    machine.pass(1000);
    machine
}

#[test]
fn rule_7_the_next_start_waits_for_what_a_failed_sync_lost() {
    for seed in 0..10 {
        let mut machine = after_a_failed_sync(seed, Fault::Error);
        machine.kill();
        machine.disk.evict();
        machine.start().unwrap();
        assert_eq!(machine.wait_left(), Some(32_000));
    }
}

#[test]
fn rule_7_a_server_that_cannot_mark_the_log_keeps_it_for_a_horizon() {
    let machine = after_a_failed_sync(0, Fault::Full);
    assert!(!machine.disk.contents().contains_key("not-whole"));
    assert_eq!(machine.failure().unwrap().1, Duration::from_secs(32));
}

#[test]
fn rule_7_a_start_stores_what_only_the_page_cache_kept() {
    for seed in 0..10 {
        let mut machine = after_a_failed_sync(seed, Fault::Full);
        machine.kill();
        machine.start().unwrap();
        after_power_cut(&mut machine);
        assert_eq!(machine.call("GET a"), Value::BulkString("me".into()));
    }
}
