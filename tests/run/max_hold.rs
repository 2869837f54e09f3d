//! Caps on hold time, from `run`'s own flag and from the server's.

use crate::rig::*;
use crate::support::Process as Server;

const CAPPED: &str = "lost the lease on job: it reached its cap on hold time";

fn with_rule(rule: &str) -> Rig {
    let server = Server::start(&["--max-hold", "other=1s", "--max-hold", rule]);
    Rig { server }
}

#[test]
fn the_command_is_gone_before_the_next_holder_comes() {
    for (rig, flags) in [
        (Rig::new(), "--ttl 2s --max-hold 3s"),
        (Rig::new(), "--max-hold 2s --once-per 1h"),
        (with_rule("job*=3s"), "--ttl 2s --once-per 1h"),
    ] {
        let run = rig.run(flags, STUBBORN);
        let pids = run.pids();
        rig.call::<i64>("LOCK.ACQUIRE job test 1000 WAIT 30000");
        assert!(!pids.into_iter().any(is_alive), "{flags}");
        let (status, errors) = run.finish();
        assert!(status == 76 && errors.contains(CAPPED), "{flags}: {errors}");
    }
}

#[test]
fn a_refused_renewal_leaves_the_command_its_last_deadline() {
    let rig = Rig::new();
    let mut run = rig.hold("--ttl 5s --max-hold 5s");
    wait_until("a renewal", || rig.number("age_ms") > Some(1300));
    run.type_line("");
    assert_eq!(run.finish(), (0, String::new()));
    assert_eq!(rig.holders(), 0);
}

#[test]
fn what_cannot_fit_the_cap_does_not_start() {
    let rig = with_rule("job=1m");
    for (flags, expected) in [
        ("--ttl 2m", "at most 60000 ms"),
        ("--hold-at-least 2m", "--hold-at-least would pass"),
        ("--hold-at-least 9s --max-hold 9s", "must be shorter"),
    ] {
        let (status, errors) = rig.run(flags, "exit 3").finish();
        assert!(status == 125 && errors.contains(expected), "{errors}");
        assert_eq!(rig.holders(), 0);
    }
}
