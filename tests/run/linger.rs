//! Processes that are still there when the command ends.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::Signal::*;
use nix::sys::signal::{SigHandler, signal};

use crate::rig::*;

/// It leaves a process behind, which prints `left` and ends when it is sent a line.
const LEAVER: &str = "exec 3<&0; (while kill -0 $$ 2>/dev/null; do sleep 0.01; done
                      echo left; read line <&3; echo finished) & exit 3";

#[test]
fn the_last_output_of_a_script_gets_through_its_filters() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let script = "exec > >(sleep 0.2; tee -a log) 2>&1
                  seq 100000 > >(sleep 0.2; gzip > out.gz); echo last words; exit 1";
    let mut command = rig.command("");
    let run = Process::spawn(command.args(["bash", "-c", script]).current_dir(&folder));
    assert_eq!(run.finish(), (1, String::new()));
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    assert_eq!(log, "last words\n");
    let mut unzip = Command::new("zcat");
    let unzipped = unzip.arg(folder.path().join("out.gz")).output().unwrap();
    assert!(unzipped.status.success() && unzipped.stdout.ends_with(b"\n100000\n"));
}

#[test]
fn the_lease_is_renewed_for_them_and_released_as_soon_as_they_end() {
    let rig = Rig::new();
    let mut run = rig.run("--ttl 2s --linger 1h", LEAVER);
    assert_eq!(run.line(), "left");
    wait_until("more than one TTL", || rig.number("age_ms") > Some(2500));
    run.type_line("");
    assert_eq!(run.line(), "finished");
    assert_eq!(run.finish(), (3, String::new()));
    assert_eq!(rig.holders(), 0);
}

#[test]
fn those_that_outstay_it_are_stopped_with_a_warning() {
    let rig = Rig::new();
    for (script, is_killed) in [("sleep 120 &", false), ("trap '' TERM; sleep 120 &", true)] {
        for flags in ["--ttl 4s --linger 0", "--ttl 4s --linger 100ms"] {
            let (status, errors) = rig.run(flags, script).finish();
            assert_eq!((status, rig.holders()), (0, 0));
            assert!(
                errors.contains("SIGTERM") && errors.contains("--linger"),
                "{errors}"
            );
            assert_eq!(errors.contains("SIGKILL"), is_killed, "{errors}");
        }
    }
}

#[test]
fn a_lost_lease_or_a_signal_cuts_it_short() {
    let rig = Rig::new();
    let run = rig.run("--ttl 4s --linger 1h", LEAVER);
    run.line();
    rig.break_lease();
    assert_eq!(run.status(), 76);

    // A shell's background job ignores SIGINT.
    let run = rig.run("--linger 1h", LEAVER);
    run.line();
    run.signal(SIGINT);
    assert_eq!((run.status(), rig.holders()), (3, 0));
    assert_eq!(
        rig.run("--linger 1h", "sleep 120 & kill -INT $$").status(),
        130
    );
}

#[test]
fn under_nohup_a_hangup_does_not_cut_it_short() {
    let rig = Rig::new();
    let mut command = rig.command("--ttl 2s --linger 1h");
    // SAFETY: setting a disposition is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(signal(SIGHUP, SigHandler::SigIgn).map(drop)?)) };
    let mut run = Process::spawn(command.args(["sh", "-c", LEAVER]));
    assert_eq!(run.line(), "left");
    run.signal(SIGHUP);
    let age = rig.number("age_ms").unwrap();
    wait_until("a second", || rig.number("age_ms") > Some(age + 1000));
    run.type_line("");
    assert_eq!(run.line(), "finished");
}
