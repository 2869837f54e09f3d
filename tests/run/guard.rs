//! The guard process, and what else could keep `run` from ending its command in time.

use std::fs;
use std::io::{Write, pipe};
use std::process::Stdio;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{Signal::*, kill};
use nix::unistd::Pid;

use crate::rig::*;
use crate::support::wait_for;

fn stop(pid: Pid) {
    kill(pid, SIGSTOP).unwrap();
    wait_until("it to stop", || state(pid) == 'T');
}

#[test]
fn the_group_dies_with_its_guard() {
    let rig = Rig::new();
    let run = rig.run("--ttl 1h", STUBBORN);
    let family = run.pids();
    kill(run.guard_pid(), SIGKILL).unwrap();
    let (status, errors) = run.finish();
    assert_eq!(status, 125);
    assert!(errors.contains("lease-guard"), "{errors}");
    assert!(!family.into_iter().any(is_alive));
    assert_eq!(rig.holders(), 0);
}

#[test]
fn the_group_dies_with_its_guard_while_run_is_stopped() {
    let rig = Rig::new();
    let run = rig.run("--ttl 1h", STUBBORN);
    let (family, guard) = (run.pids(), run.guard_pid());
    stop(run.pid());
    kill(guard, SIGKILL).unwrap();
    wait_until("the group to die", || !family.into_iter().any(is_alive));
}

#[test]
fn the_group_dies_when_run_and_its_guard_are_killed_together() {
    let rig = Rig::new();
    let run = rig.run("--ttl 1h", STUBBORN);
    let (family, guard) = (run.pids(), run.guard_pid());
    stop(run.pid());
    stop(guard);
    run.signal(SIGKILL);
    let _ = kill(guard, SIGKILL);
    wait_until("the group to die", || !family.into_iter().any(is_alive));
}

#[test]
fn a_guard_that_is_stopped_is_continued() {
    let rig = Rig::new();
    let run = rig.hold("--ttl 1h");
    let guard = run.guard_pid();
    stop(run.pid());
    stop(guard);
    run.signal(SIGCONT);
    wait_until("the guard to go on", || state(guard) == 'S');
}

#[test]
fn the_guard_has_a_command_line_of_its_own() {
    let rig = Rig::new();
    let run = rig.hold("");
    let path = format!("/proc/{}/cmdline", run.guard_pid());
    assert_eq!(fs::read_to_string(path).unwrap(), "lease-guard\0");
}

#[test]
fn a_full_standard_error_holds_up_neither_the_renewals_nor_the_exit() {
    let mut rig = Rig::new();
    let (_unread, mut errors) = pipe().unwrap();
    let capacity = fcntl(&errors, FcntlArg::F_GETPIPE_SZ).unwrap();
    errors.write_all(&vec![0; capacity as usize]).unwrap();
    let mut command = rig.command("--ttl 6s");
    command.args(["sh", "-c", "read line; exit 7"]);
    let mut run = command
        .stdin(Stdio::piped())
        .stderr(errors)
        .spawn()
        .unwrap();
    wait_until("a renewal", || rig.number("age_ms") > Some(1500));

    // The next renewal finds its connection closed, which `run` warns of.
    rig.server.stop(SIGKILL);
    rig.server.start_again();
    wait_until("two TTLs", || {
        rig.number("age_ms").expect("the lease is held") > 12_000
    });
    drop(run.stdin.take());
    let exit = wait_for("run to exit", || run.try_wait().unwrap());
    assert_eq!((exit.code(), rig.holders()), (Some(7), 0));
}
