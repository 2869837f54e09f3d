//! What a recording or a false peer gets, and changing the secret.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;

use crate::rig::{
    Relay, SECRET, ask, expect_recorded, expect_whole, form, free_addresses, init, restart_with,
    start,
};
use crate::support::{PATIENCE, Process, wait_for};

const TLS_HANDSHAKE: u8 = 0x16;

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

fn restart_with_secrets(member: &mut Process, text: &str) {
    member.stop(Signal::SIGTERM);
    fs::write(member.dir().with_file_name("secret"), text).unwrap();
    member.start_again();
}

#[test]
fn the_secret_is_changed_one_member_at_a_time() {
    let addresses = free_addresses::<3>();
    let mut members = form(&addresses);
    let new = "the next secret of the group";
    for text in [format!("\u{feff}{SECRET}\r\n{new}\r\n"), new.into()] {
        for number in 0..3 {
            restart_with_secrets(&mut members[number], &text);
            expect_whole(&members);
            expect_recorded(&members[number], &addresses);
        }
    }
    restart_with_secrets(&mut members[0], SECRET);
    wait_for("the old secret to be refused", || {
        let log = members[0].log();
        log.contains("same --cluster-secret-file").then_some(())
    });
}
