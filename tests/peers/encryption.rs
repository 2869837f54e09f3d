//! What a recording or a false peer gets, and changing the secret.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::rig::{
    NAMES, Relay, SECRET, ask, cluster, expect_recorded, expect_whole, flags, form, free_addresses,
    init, restart_with, start,
};
use crate::support::{PATIENCE, Process, call, wait_for};

const TLS_HANDSHAKE: u8 = 0x16;
const MISMATCH: &str = "same --cluster-secret-file";

fn first_releases_greeting() -> Vec<u8> {
    [b"leasehold-peer\0\x01".as_slice(), &[0; 32]].concat()
}

/// All that the other end sends before it closes.
fn read_all(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let _ = stream.read_to_end(&mut bytes);
    bytes
}

/// Fails if whoever dials goes on in that release's handshake.
fn pose_as_the_first_release(address: &str) {
    let impostor = TcpListener::bind(address).unwrap();
    for mut stream in impostor.incoming().flatten().take(6) {
        let _ = stream.write_all(&first_releases_greeting());
        let heard = read_all(stream);
        assert!(heard.first().is_none_or(|byte| *byte == TLS_HANDSHAKE));
    }
}

#[test]
fn an_empty_member_that_forms_unattended_is_not_talked_down() {
    let [own, other] = free_addresses();
    let addresses = [own, other.clone(), other.replace("127.0.0.1", "localhost")];
    let mut member = start(0, &addresses);
    member.flags.push("--start-wait=1s".into());
    restart_with(&mut member, "--auto-init".into());
    pose_as_the_first_release(&other);
}

#[test]
fn a_new_group_never_speaks_in_the_clear() {
    let addresses = free_addresses::<3>();
    let relays = addresses.each_ref().map(|address| Relay::to(address));
    let members = init([0, 1, 2].map(|member| {
        let mut told = relays.each_ref().map(|relay| relay.address.clone());
        told[member].clone_from(&addresses[member]);
        start(member, &told)
    }));
    let filler = "a-value-".repeat(10_000);
    ask::<()>(&members[1], &format!("SET large {filler}"));
    expect_whole(&members);

    let mut passed = 0;
    for relay in &relays {
        for recording in relay.recordings.lock().unwrap().iter() {
            assert!(recording.first().is_none_or(|byte| *byte == TLS_HANDSHAKE));
            let text = String::from_utf8_lossy(recording);
            for word in ["kept-lock", "its-owner", "a-value-", "127.0.0.1"] {
                assert!(!text.contains(word), "{word}");
            }
            passed += recording.len();
        }
    }
    assert!(passed > filler.len(), "the relays were passed by");
}

#[test]
fn a_group_is_not_talked_down_to_the_first_releases_handshake() {
    let addresses = free_addresses::<3>();
    let mut members = form(&addresses);
    expect_whole(&members);
    let mut dialler = TcpStream::connect(&addresses[0]).unwrap();
    dialler.write_all(&first_releases_greeting()).unwrap();
    assert_eq!(read_all(dialler), b"");

    members[2].stop(Signal::SIGKILL);
    pose_as_the_first_release(&addresses[2]);
}

fn write_secrets(member: &Process, text: &str) {
    fs::write(member.dir().with_file_name("secret"), text).unwrap();
}

#[test]
fn the_secret_is_changed_with_no_restart_and_no_failed_request() {
    let addresses = free_addresses::<3>();
    let mut members = init([0, 1, 2].map(|member| {
        let home = TempDir::new().unwrap();
        let [node, peers, secret] = flags(&home, member, &addresses);
        // So that a busy machine fails no request.
        Process::start_in(home, &[&node, &peers, &secret, "--election-timeout=2s"])
    }));
    expect_whole(&members);
    let mut clients = members.each_ref().map(Process::connect);
    let (new, mut count) = ("the next secret of the group", 0);
    for (text, logged) in [
        (format!("\u{feff}{SECRET}\r\n{new}\r\n"), "two secrets"),
        (new.into(), "one secret"),
    ] {
        for (member, name) in members.iter().zip(NAMES) {
            write_secrets(member, "too short");
            let line = member.reload("cluster-secret-file");
            assert!(line.contains("the old stays in force"), "{line}");
            write_secrets(member, &text);
            let line = member.reload("cluster-secret-file");
            assert!(line.contains(logged), "{line}");
            // A new leader dials the others, and they dial it, so each proves a secret afresh.
            wait_for("a transfer", || {
                let output = cluster(member, &["transfer", name]);
                output.status.success().then_some(())
            });
            for client in &mut clients {
                count += 1;
                assert_eq!(call::<u32>(client, "INCR requests").unwrap(), count);
            }
        }
    }
    assert!(!members.iter().any(|it| it.log().contains(MISMATCH)));

    members[0].stop(Signal::SIGTERM);
    write_secrets(&members[0], SECRET);
    members[0].start_again();
    wait_for("the old secret to be refused", || {
        let is_refused = |member: &Process| member.log().contains(MISMATCH);
        members.iter().any(is_refused).then_some(())
    });
    write_secrets(&members[0], new);
    expect_recorded(&members[0], &addresses);
    expect_whole(&members);
}

#[test]
fn the_status_tells_when_every_member_has_the_same_passwords() {
    let addresses = free_addresses::<3>();
    let password = |member: &Process| member.dir().with_file_name("password");
    let members = [0, 1, 2].map(|member| {
        let home = TempDir::new().unwrap();
        let file = home.path().join("password");
        fs::write(&file, "old").unwrap();
        let [node, peers, secret] = flags(&home, member, &addresses);
        let file = format!("--password-file={}", file.display());
        Process::start_in(home, &[&node, &peers, &secret, &file])
    });
    assert!(
        cluster(&members[0], &["init", "--password=old"])
            .status
            .success()
    );
    let expect_difference = |expected: bool| {
        wait_for("the status", || {
            let output = cluster(&members[0], &["status", "--json", "--password=old"]);
            let differs = String::from_utf8_lossy(&output.stdout).contains(r#""password""#);
            (output.status.success() && differs == expected).then_some(())
        });
    };
    fs::write(password(&members[0]), "old\nnew").unwrap();
    expect_difference(true);
    for member in &members[1..] {
        fs::write(password(member), "new\nold").unwrap();
    }
    expect_difference(false);
}
