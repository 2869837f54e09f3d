//! Servers that are absent, paused, restarted or cut off.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use nix::sys::signal::Signal::*;

use crate::rig::*;

/// A way to the server that a test can spoil.
struct Link {
    url: String,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    is_silent: AtomicBool,
    /// The next token that the server sends closes the connection instead of arriving.
    loses_a_token: AtomicBool,
}

impl Link {
    fn to(rig: &Rig) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (faults, port) = (Arc::<Faults>::default(), rig.server.port);
        let shared = faults.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
                relay(&client, &server, shared.clone());
                relay(&server, &client, shared.clone());
            }
        });
        Self { url, faults }
    }
}

fn relay(from: &TcpStream, to: &TcpStream, faults: Arc<Faults>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut bytes) {
            if bytes[0] == b':' && faults.loses_a_token.swap(false, SeqCst) {
                break;
            }
            if !faults.is_silent.load(SeqCst) && to.write_all(&bytes[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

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
    link.faults.is_silent.store(true, SeqCst);
    rig.await_turn();
    assert!(!family.into_iter().any(is_alive));
    assert_eq!(run.status(), 76);
}

#[test]
fn a_grant_whose_reply_was_lost_is_not_taken_for_busy() {
    let rig = Rig::new();
    let link = Link::to(&rig);
    link.faults.loses_a_token.store(true, SeqCst);
    let run = rig.run(&format!("--wait 0 --url {}", link.url), "exit 7");
    assert_eq!(run.status(), 7);
    assert!(!link.faults.loses_a_token.load(SeqCst));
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
    first.faults.is_silent.store(true, SeqCst);
    wait_until("more than one TTL", || rig.number("age_ms") > Some(6000));
    holder.type_line("");
    assert_eq!((holder.status(), waiter.status()), (0, 0));
}
