//! Starting and stopping the binary.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::client::Client;
use crate::support::{Process, leasehold};

/// The one line that a start which fails must print.
fn refusal(flags: &[&str], code: i32) -> String {
    let home = TempDir::new().unwrap();
    let mut command = assert_cmd::Command::from_std(leasehold());
    command
        .current_dir(&home)
        .timeout(crate::support::PATIENCE)
        .args(["--port", "0"])
        .args(flags);
    let stderr =
        String::from_utf8(command.assert().code(code).get_output().stderr.clone()).unwrap();
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert_eq!(
        home.path().read_dir().unwrap().count(),
        0,
        "a refused start leaves no files"
    );
    stderr
}

#[test]
fn signals_stop_it_cleanly_even_with_a_client_waiting() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut server = Process::start(&[]);
        let mut client = Client::connect(server.port);
        client.expect("PING => +PONG");
        client.send("BLPOP list 0");
        assert_eq!(server.stop(signal).code(), Some(0));
        client.await_close();
        assert!(server.log().contains("stopped"));
    }
}

#[test]
fn a_port_in_use_gets_one_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let line = refusal(&["--port", &address.port().to_string()], 1);
    assert!(line.contains(&format!("cannot listen on {address}")) && line.contains("in use"));
}

#[test]
fn a_bad_flag_gets_one_line() {
    for (flags, words) in [
        (["--prot", "1"], "--port"),
        (["--port", "70000"], "70000"),
        (["--max-memory", "lots"], "such as 256mb"),
        (["--script-timeout", "5"], "with a unit"),
        (["--durability", "safe"], "lease, sync, memory"),
        (["--tls-cert", "file"], "--tls-key"),
        (["--notify-keyspace-events", "Q"], "event class"),
    ] {
        let line = refusal(&flags, 2);
        assert!(line.contains(words), "{line}");
    }
}

#[test]
fn a_stray_url_is_not_quoted_with_its_password() {
    let line = refusal(&["redis://:sesame@example.test"], 2);
    assert!(line.contains("<URL>") && !line.contains("sesame"), "{line}");
}

#[test]
fn an_open_address_needs_a_password_or_the_waiver() {
    for address in ["0.0.0.0", "::"] {
        assert!(refusal(&["--bind", address], 1).contains("--allow-no-password"));
    }
}

#[test]
fn units_and_choices_are_read_in_any_case() {
    let server = Process::start(&[
        "--max-memory",
        "2 MB",
        "--script-timeout",
        "2S",
        "--durability",
        "Memory",
    ]);
    Client::connect(server.port).expect("CONFIG GET MaxMemory => [maxmemory 2097152]");
}

#[test]
fn help_gives_the_default_address() {
    let help = leasehold().arg("-h").output().unwrap().stdout;
    let help = String::from_utf8(help)
        .unwrap()
        .split_whitespace()
        .collect::<String>();
    assert!(help.contains("[default:127.0.0.1]") && help.contains("[default:6379]"));
}
