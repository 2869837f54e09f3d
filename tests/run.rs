//! `leasehold run`, with real commands and a real server.
#![cfg(target_os = "linux")]

#[path = "run/guard.rs"]
mod guard;
#[path = "run/linger.rs"]
mod linger;
#[path = "run/link.rs"]
mod link;
#[path = "run/max_hold.rs"]
mod max_hold;
#[path = "run/once.rs"]
mod once;
#[path = "run/outages.rs"]
mod outages;
#[path = "run/rig.rs"]
mod rig;
mod support;
#[path = "run/terminal.rs"]
mod terminal;

use std::os::unix::process::CommandExt;

use nix::sys::signal::{SigHandler, Signal::*, killpg, signal};

use rig::*;

#[test]
fn the_command_holds_the_lease_and_gets_its_token() {
    let rig = Rig::new();
    let mut run = rig.run("", "echo $LEASEHOLD_TOKEN; read line; echo got $line");
    assert_eq!(run.line().parse().ok(), rig.number("token"));
    run.type_line("this");
    assert_eq!(run.line(), "got this");
    assert_eq!(run.finish(), (0, String::new()));
    assert_eq!(rig.holders(), 0);
}

#[test]
fn it_exits_as_the_command_did() {
    let rig = Rig::new();
    for (script, status) in [("exit 42", 42), ("kill -9 $$", 137), ("kill -40 $$", 168)] {
        assert_eq!(rig.run("", script).status(), status, "{script}");
        assert_eq!(rig.holders(), 0);
    }
}

#[test]
fn a_command_that_cannot_start_frees_the_lock_despite_a_hold() {
    let rig = Rig::new();
    for (program, expected) in [("no-such-program", 127), ("/", 126)] {
        let run = Process::spawn(rig.command("--hold-at-least 1h").arg(program));
        let (status, errors) = run.finish();
        assert_eq!(status, expected);
        assert!(
            errors.contains(&format!("cannot run {program}")),
            "{errors}"
        );
        assert_eq!(rig.holders(), 0);
    }
}

#[test]
fn bad_flags_are_named() {
    let rig = Rig::new();
    for flags in [
        "--ttl 0",
        "--ttl 5",
        "--wait 99y",
        "--limit 0",
        "--shared --limit 2",
        "--once-per 0",
        "--once-per 1d --shared",
        "--busy-exit 256",
        "--linger 5",
    ] {
        let (status, errors) = rig.run(flags, "true").finish();
        assert_eq!(status, 2, "{flags}");
        assert!(
            errors.contains(flags.split(' ').next().unwrap()),
            "{errors}"
        );
    }
}

#[test]
fn a_refusal_is_reported_and_not_retried() {
    let rig = Rig::new();
    rig.call::<()>("LOCK.STOCK job SET 5");
    let (status, errors) = rig.run("", "true").finish();
    assert_eq!(status, 125);
    assert!(errors.contains("ERR"), "{errors}");
}

#[test]
fn an_empty_name_or_a_retry_with_no_period_is_refused() {
    let rig = Rig::new();
    let mut command = support::leasehold();
    command.args(["run", "", "--url", &rig.server.url(), "--", "true"]);
    let (status, errors) = Process::spawn(&mut command).finish();
    assert!(status == 2 && errors.contains("name is empty"), "{errors}");
    let (status, errors) = rig.run("--retry-failed", "true").finish();
    assert!(status == 2 && errors.contains("--once-per"), "{errors}");
}

#[test]
fn a_busy_lock_names_its_holder_and_gives_75_or_the_status_asked_for() {
    let rig = Rig::new();
    rig.occupy();
    for (flags, expected) in [
        ("--wait 0", 75),
        ("--wait 200ms", 75),
        ("--wait 0 --busy-exit 0", 0),
        ("--wait 0 -E 9", 9),
    ] {
        let (status, errors) = rig.run(flags, "echo ran >&2").finish();
        assert_eq!((status, errors.lines().count()), (expected, 1));
        let start = "leasehold: job is busy: held by test from 127.0.0.1:";
        assert!(errors.starts_with(start), "{errors}");
    }
    rig.vacate();
    assert_eq!(rig.run("--wait 0 --busy-exit 0", "exit 75").status(), 75);
}

#[test]
fn any_holder_is_named_in_one_short_and_harmless_line() {
    let rig = Rig::new();
    let long = format!("SET job \x1b[2J{}", "x".repeat(100_000));
    let readers = [
        "LOCK.ACQUIRE job a 600000 SHARED",
        "LOCK.ACQUIRE job b 600000 SHARED",
    ];
    for (lines, words) in [
        (&[long.as_str()][..], r"held by \u{1b}[2Jxxx"),
        (&["HSET job field value"], "held by a hash"),
        (&readers, ", and by 1 more"),
    ] {
        rig.call::<()>("DEL job");
        lines.iter().for_each(|line| rig.call::<()>(line));
        let (_, errors) = rig.run("--wait 0", "true").finish();
        assert!(errors.contains(words) && errors.len() < 300, "{errors}");
    }
}

#[test]
fn waiters_run_in_order_after_a_wait_longer_than_their_ttl() {
    let rig = Rig::new();
    rig.occupy();
    let runs = [1, 2, 3].map(|place| {
        let run = rig.run("--ttl 2s", "echo $LEASEHOLD_TOKEN");
        wait_until("a place in the queue", || rig.waiters() == place);
        run
    });
    wait_until("a long wait", || rig.number("age_ms") > Some(3500));
    rig.vacate();
    let tokens = runs.each_ref().map(Process::line);
    assert!(tokens.is_sorted(), "{tokens:?}");
    assert_eq!(runs.map(Process::status), [0; 3]);
}

#[test]
fn shared_and_limited_holders_run_together() {
    for (flags, refused) in [("--shared", ""), ("--limit 2", "--limit 2")] {
        let rig = Rig::new();
        let _runs = [rig.hold(flags), rig.hold(flags)];
        assert_eq!(rig.holders(), 2);
        assert_eq!(rig.run(&format!("--wait 0 {refused}"), "true").status(), 75);
    }
}

#[test]
fn a_hold_outlasts_the_command_and_is_not_stretched_to_the_ttl() {
    for flags in ["--ttl 5s", "--ttl 1h", "--ttl 5s --shared"] {
        let rig = Rig::new();
        let flags = format!("{flags} --hold-at-least 10m --wait 0");
        assert_eq!(rig.run(&flags, "exit 3").status(), 3);
        let left = rig.number("next_end_ms").unwrap();
        assert!((500_000..=600_000).contains(&left), "{flags}: {left}");
        assert_eq!(rig.run("--wait 0", "true").status(), 75);
    }
}

#[test]
fn a_hold_that_is_over_delays_nothing() {
    let rig = Rig::new();
    assert_eq!(rig.run("--hold-at-least 1ms", "sleep 0.05").status(), 0);
    assert_eq!(rig.holders(), 0);
}

#[test]
fn signals_reach_the_command() {
    let rig = Rig::new();
    let script = "for s in HUP INT QUIT USR1 USR2 WINCH; do trap \"echo $s\" $s; done
                  echo ready; while :; do read line; done";
    let run = rig.run("", script);
    run.line();
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH] {
        wait_until("the shell to read", || state(run.command_pid()) == 'S');
        run.signal(signal);
        assert_eq!(format!("SIG{}", run.line()), signal.as_str());
    }
    run.signal(SIGTERM);
    assert_eq!(run.status(), 143);
    assert_eq!(rig.holders(), 0);
}

#[test]
fn a_signal_ends_a_wait() {
    let rig = Rig::new();
    rig.occupy();
    let run = rig.run("", "true");
    wait_until("the waiter", || rig.waiters() == 1);
    run.signal(SIGINT);
    assert_eq!(run.status(), 130);
    wait_until("the waiter to leave", || rig.waiters() == 0);
}

#[test]
fn a_signal_that_crosses_the_grant_gives_the_lease_back() {
    let rig = Rig::new();
    rig.occupy();
    let run = rig.run("--ttl 1h", "read line");
    wait_until("the waiter", || rig.waiters() == 1);
    run.signal(SIGSTOP);
    rig.vacate();
    run.signal(SIGTERM);
    run.signal(SIGCONT);
    assert_eq!(run.status(), 143);
    assert_eq!(rig.holders(), 0);
}

#[test]
fn signals_that_the_parent_ignored_do_no_harm() {
    let rig = Rig::new();
    rig.occupy();
    let mut command = rig.command("");
    // SAFETY: setting a disposition is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            signal(SIGHUP, SigHandler::SigIgn)?;
            signal(SIGCHLD, SigHandler::SigIgn)?;
            Ok(())
        })
    };
    let run = Process::spawn(command.args(["sh", "-c", "kill -HUP $$; exit 9"]));
    wait_until("the waiter", || rig.waiters() == 1);
    run.signal(SIGHUP);
    rig.vacate();
    assert_eq!(run.status(), 9);
}

#[test]
fn children_that_outlive_the_command_end_before_the_release() {
    let rig = Rig::new();
    let mut run = rig.run("--ttl 4s --linger 200ms", STUBBORN);
    let family = run.pids();
    run.type_line("");
    rig.await_turn();
    assert!(!family.into_iter().any(is_alive));
    assert_eq!(run.status(), 0);
}

#[test]
fn the_whole_group_dies_with_a_killed_run() {
    let rig = Rig::new();
    let run = rig.run("--ttl 1h", STUBBORN);
    let family = run.pids();
    // As `kill -9 %1` would.
    killpg(run.pid(), SIGKILL).unwrap();
    wait_until("the group to die", || !family.into_iter().any(is_alive));
}

#[test]
fn the_group_of_a_stopped_run_dies_before_the_next_grant() {
    let rig = Rig::new();
    let run = rig.run("--ttl 5s", STUBBORN);
    let family = run.pids();
    run.signal(SIGSTOP);
    rig.await_turn();
    assert!(!family.into_iter().any(is_alive));
    run.signal(SIGCONT);
    assert_eq!(run.status(), 76);
}

#[test]
fn a_grant_that_lapsed_unseen_is_not_trusted() {
    let rig = Rig::new();
    rig.occupy();
    let run = rig.run("--ttl 2s", "echo $LEASEHOLD_TOKEN");
    wait_until("the waiter", || rig.waiters() == 1);
    run.signal(SIGSTOP);
    rig.vacate();
    let between = rig.await_turn();
    run.signal(SIGCONT);
    wait_until("it to queue again", || rig.waiters() == 1);
    rig.vacate();
    assert!(run.line().parse::<i64>().unwrap() > between);
    assert_eq!(run.status(), 0);
}

#[test]
fn a_late_request_for_a_lapsed_grant_cannot_end_the_next() {
    let rig = Rig::new();
    rig.occupy();
    let run = rig.run("", "echo; read line");
    wait_until("the waiter", || rig.waiters() == 1);
    run.signal(SIGSTOP);
    wait_until("it to stop", || state(run.pid()) == 'T');
    rig.vacate();
    let first_owner: String = rig.call("GET job");
    rig.break_lease();
    run.signal(SIGCONT);
    run.line();
    assert!(!rig.call::<bool>(&format!("LOCK.RELEASE job {first_owner}")));
    assert_eq!(rig.holders(), 1);
}

#[test]
fn a_command_that_others_stop_keeps_its_lease() {
    let rig = Rig::new();
    let run = rig.run("--ttl 2s", "echo; kill -STOP $$");
    run.line();
    wait_until("more than one TTL", || rig.number("age_ms") > Some(2500));
    killpg(run.command_pid(), SIGCONT).unwrap();
    assert_eq!(run.status(), 0);
}

#[test]
fn a_broken_lease_stops_the_command() {
    let rig = Rig::new();
    let run = rig.run("--ttl 4s", STUBBORN);
    let family = run.pids();
    rig.break_lease();
    assert_eq!(run.line(), "asked to stop");
    assert_eq!(run.status(), 76);
    assert!(!family.into_iter().any(is_alive));
}

#[test]
fn a_break_after_the_last_renewal_is_reported_too() {
    let rig = Rig::new();
    let mut run = rig.hold("--ttl 1h");
    rig.break_lease();
    run.type_line("");
    assert_eq!(run.status(), 76);
}

#[test]
fn no_request_has_the_token_option_that_the_first_release_refuses() {
    let rig = Rig::new();
    let mut monitor = rig.server.connect();
    support::call::<()>(&mut monitor, "MONITOR").unwrap();
    assert_eq!(rig.run("", "true").status(), 0);
    let mut requests = String::new();
    while !requests.contains("LOCK.RELEASE") {
        requests += &redis::from_redis_value::<String>(monitor.recv_response().unwrap()).unwrap();
    }
    assert!(requests.contains("LOCK.RENEW") && requests.contains("LOCK.CHECK"));
    assert!(!requests.contains("TOKEN"), "{requests}");
}
