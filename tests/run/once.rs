//! `--once-per`, on hosts whose clocks the test sets.

use std::process::Command;
use std::time::SystemTime;

use nix::sys::signal::Signal::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::link::Link;
use crate::rig::*;
use crate::support::leasehold;

/// The period of these tests. Their clocks are in the past, which a server allows.
const HOUR: i64 = 3600;
const RAN: &str = "echo ran >&2";

struct Hosts {
    rig: Rig,
    build: TempDir,
}

impl Hosts {
    fn new() -> Self {
        let (rig, build) = (Rig::new(), TempDir::new().unwrap());
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "tests/support/set_clock.c", "-o"]);
        assert!(
            compile
                .arg(build.path().join("clock.so"))
                .status()
                .unwrap()
                .success()
        );
        Self { rig, build }
    }

    /// `run`, up to the command's words, on a host whose clock shows this Unix time.
    fn command_at(&self, time: i64, flags: &str) -> Command {
        let mut command = self.rig.command(&format!("--once-per 1h {flags}"));
        command.env("LD_PRELOAD", self.build.path().join("clock.so"));
        command.env("CLOCK_AHEAD", (time - now()).to_string());
        command
    }

    fn run_at(&self, time: i64, flags: &str, script: &str) -> Process {
        Process::spawn(self.command_at(time, flags).args(["sh", "-c", script]))
    }

    fn runs_at(&self, time: i64, flags: &str) -> bool {
        has_run(self.run_at(time, flags, RAN))
    }

    fn hold_at(&self, time: i64, flags: &str) -> Process {
        let run = self.run_at(time, flags, "echo; read status; exit $status");
        run.line();
        run
    }

    fn show(&self, flags: &[&str]) -> String {
        let mut show = leasehold();
        show.args(["show", "job", "--url", &self.rig.server.url()]);
        let output = show.args(flags).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn last_run(&self) -> Value {
        serde_json::from_str::<Value>(&self.show(&["--json"])).unwrap()["last_run"].take()
    }

    fn outcome(&self) -> Value {
        let last = self.last_run();
        json!([last["state"], last["status"]])
    }
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

/// Either way it must exit with 0, and a host that skips must give cron nothing to mail.
fn has_run(run: Process) -> bool {
    let (status, errors) = run.finish();
    assert!(
        status == 0 && matches!(&*errors, "" | "ran\n"),
        "{status}: {errors}"
    );
    !errors.is_empty()
}

#[test]
fn one_of_many_hosts_runs_in_each_period_and_the_others_exit_0() {
    let hosts = Hosts::new();
    let all = ["", "--wait 0", "--retry-failed", "--retry-failed --wait 0"];
    for (flags, hour) in all.into_iter().zip(100..) {
        let runs = [(); 6].map(|()| hosts.run_at(hour * HOUR, flags, RAN));
        assert_eq!(
            runs.map(has_run).iter().filter(|ran| **ran).count(),
            1,
            "{flags}"
        );
        assert_eq!(hosts.rig.holders(), 0);
    }
}

#[test]
fn the_period_goes_by_the_clock_that_started_the_job() {
    let hosts = Hosts::new();
    for (time, expected) in [
        (100 * HOUR + 3500, true),
        // The next period's run is not too soon after a late one.
        (101 * HOUR, true),
        (101 * HOUR, false),
        (101 * HOUR + 3500, false),
        // This host is a whole period late.
        (100 * HOUR, false),
        (102 * HOUR, true),
    ] {
        assert_eq!(hosts.runs_at(time, ""), expected, "{time}");
    }
}

#[test]
fn an_outage_neither_skips_a_run_nor_repeats_one() {
    let mut hosts = Hosts::new();
    assert!(hosts.runs_at(100 * HOUR, ""));
    hosts.rig.server.stop(SIGKILL);
    let runs = [100, 101, 101].map(|hour| hosts.run_at(hour * HOUR, "--wait 1m", RAN));
    for run in &runs {
        assert!(run.error_line().contains("still waiting"));
    }
    hosts.rig.server.start_again();
    let [again, first, second] = runs.map(has_run);
    assert!(!again && first != second);
    assert!(hosts.runs_at(102 * HOUR, "--wait 0"));
}

#[test]
fn a_failure_uses_up_the_period_unless_it_is_to_be_retried() {
    let hosts = Hosts::new();
    // The job's own 75 is not hidden.
    assert_eq!(hosts.run_at(100 * HOUR, "", "exit 75").status(), 75);
    assert_eq!(hosts.outcome(), json!(["failed", 75]));
    assert!(!hosts.runs_at(100 * HOUR, ""));
    assert!(!hosts.runs_at(99 * HOUR, "--retry-failed"));
    assert!(hosts.runs_at(100 * HOUR, "--retry-failed"));
    assert!(!hosts.runs_at(100 * HOUR, "--retry-failed"));
}

#[test]
fn while_it_runs_only_those_that_would_retry_stand_by() {
    let hosts = Hosts::new();
    for (hour, status) in [(100, 0), (101, 9)] {
        let mut first = hosts.hold_at(hour * HOUR, "");
        assert_eq!(hosts.outcome(), json!(["running", null]));
        for flags in ["", "--retry-failed --wait 0", "--retry-failed --wait 100ms"] {
            assert!(!hosts.runs_at(hour * HOUR, flags));
        }
        let standby = hosts.run_at(hour * HOUR, "--retry-failed", RAN);
        wait_until("the standby", || hosts.rig.waiters() == 1);
        first.type_line(&status.to_string());
        assert_eq!(first.status(), status);
        assert_eq!(has_run(standby), status != 0);
        assert_eq!(hosts.rig.holders(), 0);
    }
}

#[test]
fn a_run_that_overruns_makes_the_next_period_wait_and_does_not_use_it_up() {
    let hosts = Hosts::new();
    let mut slow = hosts.hold_at(100 * HOUR, "");
    assert_eq!(hosts.run_at(101 * HOUR, "--wait 0", RAN).status(), 75);
    let next = [(); 2].map(|()| hosts.run_at(101 * HOUR, "", RAN));
    wait_until("both to queue", || hosts.rig.waiters() == 2);
    slow.type_line("0");
    let [first, second] = next.map(has_run);
    assert_ne!(first, second);
}

#[test]
fn a_crash_or_a_lost_lease_counts_as_a_failure() {
    let hosts = Hosts::new();
    let mut broken = hosts.hold_at(100 * HOUR, "--ttl 1h");
    hosts.rig.break_lease();
    broken.type_line("0");
    assert_eq!(broken.status(), 76);
    assert_eq!(hosts.outcome(), json!(["failed", 76]));

    hosts.hold_at(100 * HOUR, "--retry-failed").signal(SIGKILL);
    hosts.rig.break_lease();
    assert_eq!(hosts.outcome(), json!(["unknown", null]));
    assert!(!hosts.runs_at(100 * HOUR, ""));
    assert!(hosts.runs_at(100 * HOUR, "--retry-failed"));
}

#[test]
fn a_success_is_recorded_through_an_outage() {
    let mut hosts = Hosts::new();
    let mut run = hosts.hold_at(100 * HOUR, "--retry-failed --ttl 1h");
    hosts.rig.server.stop(SIGKILL);
    run.type_line("0");
    assert!(run.error_line().contains("cannot record the run yet"));
    hosts.rig.server.start_again();
    assert_eq!(run.status(), 0);
    assert!(!hosts.runs_at(100 * HOUR, "--retry-failed"));
}

#[test]
fn a_claim_whose_reply_was_lost_still_runs() {
    let hosts = Hosts::new();
    let link = Link::to(&hosts.rig);
    link.lose_next(b"claimed\r\n");
    assert!(hosts.runs_at(100 * HOUR, &format!("--wait 0 --url {}", link.url)));
    assert!(link.has_lost_it());
}

#[test]
fn a_command_that_cannot_start_leaves_the_period_free() {
    let hosts = Hosts::new();
    assert!(hosts.runs_at(100 * HOUR, ""));
    let run = Process::spawn(hosts.command_at(101 * HOUR, "").arg("no-such-program"));
    assert_eq!(run.status(), 127);
    assert_eq!(hosts.outcome(), json!(["not started", null]));
    assert!(!hosts.runs_at(100 * HOUR, "--retry-failed"));
    assert!(hosts.runs_at(101 * HOUR, ""));
}

#[test]
fn a_clock_far_ahead_cannot_use_up_the_future_in_silence() {
    let hosts = Hosts::new();
    let (status, errors) = hosts.run_at(now() + 2 * HOUR, "", RAN).finish();
    assert!(status == 125 && errors.contains("clock"), "{errors}");
    assert!(hosts.runs_at(now() + HOUR / 2, ""));

    let (status, errors) = hosts.rig.run("--once-per 1m", RAN).finish();
    assert!(status == 0 && errors.contains("fast clock"), "{errors}");

    hosts
        .rig
        .call::<()>("HSET job:once-per due_ms 99999999999999");
    let (status, errors) = hosts.run_at(now(), "", RAN).finish();
    assert!(
        status == 125 && errors.contains("delete job:once-per"),
        "{errors}"
    );
}

#[test]
fn show_tells_of_the_last_run_and_a_finished_job_is_no_holder() {
    let hosts = Hosts::new();
    assert_eq!(hosts.last_run(), Value::Null);
    let (before, run) = (now(), hosts.run_at(100 * HOUR, "", RAN));
    let host = nix::sys::utsname::uname().unwrap();
    let place = format!("{}:{}:", host.nodename().display(), run.pid());
    assert!(has_run(run));
    assert_eq!(hosts.outcome(), json!(["succeeded", 0]));
    let last = hosts.last_run();
    let started = humantime::parse_rfc3339(last["started"].as_str().unwrap()).unwrap();
    let ago = started.elapsed().unwrap().as_secs() as i64;
    assert!(ago <= now() - before && last["took_ms"].as_u64() <= last["ago_ms"].as_u64());
    let tables = hosts.show(&[]);
    let row = tables.lines().last().unwrap();
    assert!(
        row.starts_with(&place) && row.ends_with("succeeded  0"),
        "{tables}"
    );
    // Nothing is left to expire, so nothing reaches the history or the alert on expiries.
    assert_eq!(hosts.rig.holders(), 0);
    assert_eq!(hosts.rig.call::<i64>("PTTL job:once-per"), -1);

    hosts.rig.call::<()>("SET job:once-per something-else");
    assert_eq!(hosts.last_run(), Value::Null);
    assert_eq!(hosts.run_at(101 * HOUR, "", RAN).status(), 125);
    assert_eq!(hosts.rig.holders(), 0);
}
