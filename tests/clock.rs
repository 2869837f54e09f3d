//! The real binary on a machine whose clock is slewed or suspended, as a preloaded library feigns.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[allow(dead_code, reason = "most of it is for the tests of `run`")]
#[path = "run/rig.rs"]
mod rig;
mod support;

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use nix::time::ClockId;
use rig::{Process, Rig, STUBBORN, is_alive};
use support::{call, leasehold};
use tempfile::TempDir;

/// The fastest that chrony slews by default.
const FAST: f64 = 1.083;
/// Slower than any real slew, so that `run`'s margin cannot hide it.
const SLOW: f64 = 0.5;

struct SlewedClock(TempDir);

impl SlewedClock {
    fn install(command: &mut Command, rate: f64) -> Self {
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/slewed_clock.c");
        let library = dir.path().join("slewed_clock.so");
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", source, "-o"]);
        assert!(compile.arg(&library).status().unwrap().success());
        command.env("LD_PRELOAD", library);
        command.env("CLOCK_RATE", rate.to_string());
        command.env("CLOCK_SLEWED_SINCE", real_time().as_nanos().to_string());
        command.env("CLOCK_SUSPENDED", dir.path().join("suspended"));
        Self(dir)
    }

    fn suspend_for_a_day(&self) {
        std::fs::write(self.0.path().join("suspended"), "").unwrap();
    }
}

fn real_time() -> Duration {
    ClockId::CLOCK_MONOTONIC_RAW.now().unwrap().into()
}

#[test]
fn a_clock_that_is_slewed_forward_ends_no_lease_early() {
    let mut command = leasehold();
    let _clock = SlewedClock::install(&mut command, FAST);
    let server = support::Process::launch(command, TempDir::new().unwrap(), &[]);
    let (mut connection, sent) = (server.connect(), real_time());
    call::<u64>(&mut connection, "LOCK.ACQUIRE job first 5000").unwrap();
    call::<u64>(&mut connection, "LOCK.ACQUIRE job second 5000 WAIT 30000").unwrap();
    let lasted = real_time() - sent;
    assert!(lasted >= Duration::from_secs(5), "{lasted:?}");

    // TIME still tells the server's wall clock, which has gained on ours.
    let ours = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let (seconds, micros): (u64, u32) = call(&mut connection, "TIME").unwrap();
    assert!(Duration::new(seconds, micros * 1000) > ours + Duration::from_millis(400));
}

fn run_on_a_clock(rig: &Rig, flags: &str, rate: f64) -> (Process, SlewedClock) {
    let mut command = rig.command(flags);
    let clock = SlewedClock::install(&mut command, rate);
    (Process::spawn(command.args(["sh", "-c", STUBBORN])), clock)
}

#[test]
fn a_clock_that_is_slewed_back_lets_no_command_outlive_its_lease() {
    let rig = Rig::new();
    let (run, _clock) = run_on_a_clock(&rig, "--ttl 5s", SLOW);
    let family = run.pids();
    run.signal(SIGSTOP);
    rig.await_turn();
    assert!(!family.into_iter().any(is_alive));
    run.signal(SIGCONT);
    assert_eq!(run.status(), 76);
}

#[test]
fn a_suspend_counts_against_the_lease_of_run() {
    let rig = Rig::new();
    let (run, clock) = run_on_a_clock(&rig, "--ttl 1h", 1.0);
    let family = run.pids();
    clock.suspend_for_a_day();
    assert_eq!(run.status(), 76);
    assert!(!family.into_iter().any(is_alive));
}
