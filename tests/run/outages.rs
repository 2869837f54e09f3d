//! Servers that are absent, paused, restarted or cut off.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::*;

use crate::link::Link;
use crate::rig::*;
use crate::support::{Process as Server, call};

#[test]
fn no_server_gives_69_even_with_no_limit_on_the_wait() {
    let rig = Rig::new();
    let nowhere = tempfile::tempdir().unwrap();
    let flags = format!("--url unix://{}/socket", nowhere.path().display());
    assert_eq!(rig.run(&flags, "true").status(), 69);
    rig.server.signal(SIGSTOP);
    assert_eq!(rig.run("", "true").status(), 69);
}

#[test]
fn a_server_that_does_not_answer_at_the_start_gets_the_whole_wait() {
    let rig = Rig::new();
    rig.server.signal(SIGSTOP);
    let began = Instant::now();
    let [patient, hasty] = ["--wait 1m", "--wait 4s"].map(|flags| rig.run(flags, "exit 7"));
    assert_eq!(hasty.status(), 69);
    assert!(began.elapsed() >= Duration::from_secs(4));
    assert!(patient.error_line().contains("still waiting"));
    rig.server.signal(SIGCONT);
    assert_eq!(patient.status(), 7);
}

#[test]
fn a_proxy_that_cuts_idle_connections_raises_no_alarm_and_costs_no_place() {
    let rig = Rig::new();
    let link = Link::cutting_idle(&rig, Some(Duration::from_millis(1500)));
    let flags = format!("--ttl 10s --url {}", link.url);
    let mut holder = rig.hold(&flags);
    let first = rig.run(&flags, "echo $LEASEHOLD_TOKEN");
    wait_until("the first waiter", || rig.waiters() == 1);
    let second = rig.run("", "echo $LEASEHOLD_TOKEN");
    wait_until("the second waiter", || rig.waiters() == 2);
    let (status, errors) = rig.run(&format!("{flags} --wait 4s"), "true").finish();
    assert_eq!((status, errors.lines().count()), (75, 1), "{errors}");
    // Just after a cut, the next is far off.
    let cuts = link.idle_cuts();
    wait_until("another cut", || link.idle_cuts() > cuts);
    wait_until("both in the queue", || rig.waiters() == 2);
    assert!(cuts >= 4);
    holder.type_line("");
    assert!(first.line() < second.line());
    for run in [holder, first, second] {
        assert_eq!(run.finish(), (0, String::new()));
    }
}

#[test]
fn a_long_job_connects_again_after_the_password_has_changed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("password");
    let flag = format!("--password-file={}", file.display());
    fs::write(&file, "old").unwrap();
    let rig = Rig {
        server: Server::start(&[&flag]),
    };
    let mut run = rig.hold(&format!("--ttl 20s {flag}"));
    fs::write(&file, "new").unwrap();
    rig.server.reload("password-file");
    let mut admin = rig.server.connect();
    call::<()>(&mut admin, "AUTH new").unwrap();
    assert_eq!(
        call::<u8>(&mut admin, "CLIENT KILL TYPE normal").unwrap(),
        1
    );
    wait_until("a renewal", || {
        let clients: String = call(&mut admin, "CLIENT LIST").unwrap();
        clients.contains("lock.renew")
    });
    run.type_line("");
    assert_eq!(run.status(), 0);
}

#[test]
fn a_server_paused_during_the_wait_gives_69_and_not_75() {
    let rig = Rig::new();
    rig.occupy();
    let run = rig.run("--wait 3s --timeout 5s", "true");
    wait_until("the waiter", || rig.waiters() == 1);
    rig.server.signal(SIGSTOP);
    assert_eq!(run.status(), 69);
}

#[test]
fn a_paused_server_gets_the_group_stopped_politely_then_by_force() {
    let rig = Rig::new();
    let run = rig.run("--ttl 3s", STUBBORN);
    let family = run.pids();
    rig.server.signal(SIGSTOP);
    assert_eq!(run.line(), "asked to stop");
    let (status, errors) = run.finish();
    assert_eq!(status, 76);
    assert!(errors.contains("lost the lease on job"), "{errors}");
    assert!(!family.into_iter().any(is_alive));
}

#[test]
fn a_short_pause_does_no_harm() {
    let rig = Rig::new();
    let mut run = rig.hold("--ttl 8s --timeout 500ms");
    rig.server.signal(SIGSTOP);
    assert!(run.error_line().contains("cannot renew yet"));
    rig.server.signal(SIGCONT);
    wait_until("more than one TTL", || rig.number("age_ms") > Some(8000));
    run.type_line("");
    assert_eq!(run.status(), 0);
}

#[test]
fn a_holder_and_a_waiter_ride_out_a_restart() {
    let mut rig = Rig::new();
    let mut holder = rig.hold("--ttl 6s");
    let token = rig.number("token");
    let waiter = rig.run("", "echo my turn");
    wait_until("the waiter", || rig.waiters() == 1);
    rig.server.stop(SIGKILL);
    rig.server.start_again();
    wait_until("more than one TTL", || rig.number("age_ms") > Some(6000));
    assert_eq!((rig.number("token"), rig.waiters()), (token, 1));
    holder.type_line("");
    assert_eq!(holder.status(), 0);
    assert_eq!(waiter.line(), "my turn");
    assert_eq!(waiter.status(), 0);
}

#[test]
fn a_command_that_ends_during_an_outage_keeps_its_status() {
    let rig = Rig::new();
    let mut run = rig.hold("--ttl 1h");
    rig.server.signal(SIGSTOP);
    run.type_line("");
    let (status, errors) = run.finish();
    assert_eq!(status, 0);
    assert!(errors.contains("left to lapse"), "{errors}");
}

#[test]
fn a_holder_that_is_cut_off_dies_before_the_next_grant() {
    let rig = Rig::new();
    let link = Link::to(&rig);
    let run = rig.run(&format!("--ttl 5s --url {}", link.url), STUBBORN);
    let family = run.pids();
    link.fall_silent();
    rig.await_turn();
    assert!(!family.into_iter().any(is_alive));
    assert_eq!(run.status(), 76);
}

#[test]
fn a_grant_whose_reply_was_lost_is_not_taken_for_busy() {
    let rig = Rig::new();
    let link = Link::to(&rig);
    link.lose_next(b":");
    let run = rig.run(&format!("--wait 0 --url {}", link.url), "exit 7");
    assert_eq!(run.status(), 7);
    assert!(link.has_lost_it());
    assert_eq!(rig.holders(), 0);
}

#[test]
fn a_holder_and_a_waiter_move_on_to_the_next_url() {
    let rig = Rig::new();
    let (first, second) = (Link::to(&rig), Link::to(&rig));
    let flags = format!("--ttl 5s --url {} --url {}", first.url, second.url);
    let mut holder = rig.hold(&flags);
    let waiter = rig.run(&flags, "true");
    wait_until("the waiter", || rig.waiters() == 1);
    first.fall_silent();
    wait_until("more than one TTL", || rig.number("age_ms") > Some(6000));
    holder.type_line("");
    assert_eq!((holder.status(), waiter.status()), (0, 0));
}
