//! A lone server.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use nix::pty::openpty;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::rig::*;
use crate::support::{Process, call, leasehold};

#[test]
fn a_backup_under_writes_restores_one_moment_in_every_mode() {
    for mode in ["lease", "sync", "memory"] {
        let (server, files) = (
            Process::start(&["--durability", mode]),
            TempDir::new().unwrap(),
        );
        let (token, file) = (fill(&server), files.path().join("backup"));
        let count = under_writes(&server, || {
            _ = try_ask::<()>(&server, "BGSAVE");
            let output = backup(&server.url(), &file, &[]);
            assert_eq!(output.stderr, b"", "{output:?}");
            succeeds(output);
        });
        let later: u64 = ask(&server, "LOCK.ACQUIRE later me 100");
        drop(server);
        assert_eq!(fs::read_dir(files.path()).unwrap().count(), 1);
        let report = verify(&file);
        assert!(
            report["kind"] == "backup" && report["keys"] == 26,
            "{report}"
        );

        let (home, said) = restore(&file, &["--start-wait=100ms"]);
        assert!(
            said.contains("-LOADING for 100ms") && said.contains("receipts"),
            "{said}"
        );
        let restored = Process::start_in(home, &[]);
        check_filled(&restored, token, count);
        assert!(ask::<u64>(&restored, "LOCK.ACQUIRE later you 100") > later);
    }
}

#[test]
fn no_restart_or_second_restore_shortens_the_wait() {
    let (home, _) = restore(&fixture("format-1/data"), &["--start-wait=1h"]);
    let mut server = Process::start_in(home, &["--start-wait=0"]);
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        assert!(await_refusal(&server, "LOADING").contains("from a backup"));
        server.stop(signal);
        server.start_again();
    }
    await_refusal(&server, "LOADING");
    let file = server.dir().with_file_name("backup");
    succeeds(backup(&server.url(), &file, &[]));
    server.stop(Signal::SIGTERM);
    for source in [file, server.dir()] {
        let (home, said) = restore(&source, &["--start-wait=1ms"]);
        assert!(said.contains("The source owed that"), "{said}");
        let owed = verify(&home.path().join("data"))["wait_owed"].as_u64();
        assert!(owed > Some(3_500_000), "{owed:?}");
    }
}

#[test]
fn tokens_that_are_ahead_of_the_clock_stay_ahead() {
    const ABOVE: u64 = 7_000_000_000_000_000;
    let flags = ["--start-wait=1ms", &format!("--tokens-above={ABOVE}")];
    let (home, _) = restore(&fixture("format-1-group/a"), &flags);
    let server = Process::start_in(home, &[]);
    assert!(ask::<u64>(&server, "LOCK.ACQUIRE one me 100") > ABOVE);
    let file = server.dir().with_file_name("backup");
    succeeds(backup(&server.url(), &file, &[]));
    let forgotten: u64 = ask(&server, "LOCK.ACQUIRE two me 100");

    let restored = Process::start_in(restore(&file, &["--start-wait=1ms"]).0, &[]);
    assert!(ask::<u64>(&restored, "LOCK.ACQUIRE two you 100") > forgotten);
}

#[test]
fn a_directory_is_read_only_once_its_server_has_stopped() {
    let mut server = Process::start(&[]);
    let (token, new) = (fill(&server), server.dir().with_file_name("new"));
    fails(
        restore_to(&server.dir(), &new, &["--start-wait=1s"]),
        "a running server",
    );
    fails(tool(&["verify", text(&server.dir())]), "a running server");
    assert!(!new.exists());
    server.stop(Signal::SIGTERM);
    assert_eq!(verify(&server.dir())["kind"], "server");
    let (home, _) = restore(&server.dir(), &["--start-wait=1ms"]);
    check_filled(&Process::start_in(home, &[]), token, 0);
}

#[test]
fn a_file_is_replaced_only_on_request_and_only_by_a_whole_backup() {
    let mut server = Process::start(&[]);
    let file = server.dir().with_file_name("backup");
    fs::write(&file, "precious").unwrap();
    fails(backup(&server.url(), &file, &[]), "--force");
    assert_eq!(fs::read(&file).unwrap(), b"precious");
    succeeds(backup(&server.url(), &file, &["--force"]));
    assert_eq!(verify(&file)["keys"], 0);

    let before = contents(&file);
    server.stop(Signal::SIGKILL);
    assert_eq!(
        backup(&server.url(), &file, &["--force"]).status.code(),
        Some(69)
    );
    assert_eq!(contents(&file), before);
}

/// A proxy that cuts each of its connections after that many bytes from the server.
fn cutting_proxy(server: &Process, cuts: Vec<u64>) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for cut in cuts {
            let (client, _) = listener.accept().unwrap();
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            thread::scope(|threads| {
                threads.spawn(|| {
                    _ = io::copy(&mut &client, &mut &server);
                    server.shutdown(Shutdown::Both)
                });
                _ = io::copy(&mut (&server).take(cut), &mut &client);
                _ = client.shutdown(Shutdown::Both);
            });
        }
    });
    url
}

#[test]
fn an_interrupted_backup_starts_again_and_in_the_end_gives_up() {
    let (server, files) = (Process::start(&[]), TempDir::new().unwrap());
    let file = files.path().join("backup");
    fill(&server);
    let url = cutting_proxy(&server, vec![400_000; 5]);
    fails(backup(&url, &file, &[]), "interrupted 5 times");
    assert_eq!(fs::read_dir(files.path()).unwrap().count(), 0);

    let output = backup(&cutting_proxy(&server, vec![400_000, u64::MAX]), &file, &[]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("that copy is dropped"));
    succeeds(output);
    assert_eq!(verify(&file)["keys"], 26);
}

#[test]
fn a_terminal_is_shown_progress() {
    let (server, terminal) = (Process::start(&[]), openpty(None, None).unwrap());
    let file = server.dir().with_file_name("backup");
    ask::<()>(&server, "SET one 1");
    let words = [
        "backup",
        text(&file),
        "--url",
        &server.url(),
        "--timeout=30s",
    ];
    succeeds(
        leasehold()
            .args(words)
            .stderr(terminal.slave)
            .output()
            .unwrap(),
    );
    let mut shown = [0; 4096];
    let count = File::from(terminal.master).read(&mut shown).unwrap();
    let shown = String::from_utf8_lossy(&shown[..count]);
    assert!(shown.contains("of about 1 leases"), "{shown}");
}

#[test]
fn a_backup_of_format_2_restores() {
    let (home, _) = restore(&fixture("format-2/group/backup"), &["--start-wait=1ms"]);
    let server = Process::start_in(home, &[]);
    assert_eq!(ask::<(u8, u8)>(&server, "LOCK.STOCK seats"), (7, 6));
    assert_eq!(ask::<String>(&server, "GET lock"), "owner");
    assert_eq!(ask::<u8>(&server, "DBSIZE"), 11);
    let mut connection = server.connect();
    call::<()>(&mut connection, "SELECT 4").unwrap();
    let left: [i64; 2] = call(&mut connection, "HTTL hash-0 FIELDS 2 persisted timed").unwrap();
    assert!(matches!(left, [-1, 3000..3600]), "{left:?}");
}
