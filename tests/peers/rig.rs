//! Three members, and relays that record what passes between them.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Output;
use std::sync::{Arc, Mutex};
use std::thread;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::{Process, call, leasehold, wait_for};

pub const NAMES: [&str; 3] = ["a", "b", "c"];
pub const SECRET: &str = "a secret that is long enough\n";

pub fn free_addresses<const N: usize>() -> [String; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|port| port.local_addr().unwrap().to_string())
}

pub fn cluster_flag(addresses: &[String]) -> String {
    let entries = NAMES.iter().zip(addresses);
    let entries = entries.map(|(name, address)| format!("{name}={address}"));
    format!("--cluster={}", Vec::from_iter(entries).join(","))
}

/// The secret's file lies in `home`, beside the data.
pub fn flags(home: &TempDir, member: usize, addresses: &[String]) -> [String; 3] {
    let secret = home.path().join("secret");
    fs::write(&secret, SECRET).unwrap();
    [
        format!("--node={}", NAMES[member]),
        cluster_flag(addresses),
        format!("--cluster-secret-file={}", secret.display()),
    ]
}

pub fn start_in(home: TempDir, member: usize, addresses: &[String]) -> Process {
    let flags = flags(&home, member, addresses);
    Process::start_in(home, &flags.each_ref().map(String::as_str))
}

pub fn start(member: usize, addresses: &[String]) -> Process {
    start_in(TempDir::new().unwrap(), member, addresses)
}

pub fn form(addresses: &[String]) -> [Process; 3] {
    init([0, 1, 2].map(|member| start(member, addresses)))
}

/// Also takes a lock, which [`expect_whole`] looks for.
pub fn init(members: [Process; 3]) -> [Process; 3] {
    let output = cluster(&members[0], &["init"]);
    assert!(output.status.success(), "{output:?}");
    ask::<u64>(&members[0], "LOCK.ACQUIRE kept-lock its-owner 600000");
    members
}

pub fn restart_with(member: &mut Process, flag: String) {
    member.stop(Signal::SIGTERM);
    member.flags.push(flag);
    member.start_again();
}

pub fn cluster(member: &Process, words: &[&str]) -> Output {
    let mut command = leasehold();
    command.arg("cluster").args(words);
    command.args(["--url", &member.url(), "--timeout", "30s"]);
    command.output().unwrap()
}

/// A busy machine may bring an election at any time, so it asks until it is answered.
pub fn ask<T: redis::FromRedisValue>(member: &Process, line: &str) -> T {
    wait_for(line, || {
        let client = redis::Client::open(member.url()).unwrap();
        call(&mut client.get_connection().ok()?, line).ok()
    })
}

pub fn with_role(members: &[Process], role: &str) -> usize {
    let has_role = |member| {
        let info = ask::<redis::InfoDict>(member, "INFO cluster");
        info.get::<String>("cluster_role").unwrap() == role
    };
    wait_for(role, || members.iter().position(has_role))
}

/// Waits until the leader hears every member, and has recorded these addresses.
pub fn expect_recorded(asked: &Process, addresses: &[String]) {
    wait_for("every member at its address", || {
        let output = cluster(asked, &["status", "--json"]);
        let status: serde_json::Value = serde_json::from_slice(&output.stdout).ok()?;
        let members = status["members"].as_array()?;
        let heard = members.iter().filter(|member| member["in_touch"] == true);
        let found = heard.map(|member| member["address"].as_str().unwrap());
        found.eq(addresses).then_some(())
    });
}

/// Every member serves the lock that was taken at the start.
pub fn expect_whole(members: &[Process]) {
    for member in members {
        assert_eq!(ask::<String>(member, "GET kept-lock"), "its-owner");
    }
}

/// One more address for a listener.
pub struct Relay {
    pub address: String,
    /// What has passed, for each direction of each connection.
    pub recordings: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Relay {
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap().to_string(),
            recordings: Arc::default(),
        };
        let (target, recordings) = (target.to_owned(), relay.recordings.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&target) else {
                    continue;
                };
                let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
                for (from, to) in [(near, far), back] {
                    let recordings = recordings.clone();
                    thread::spawn(move || {
                        let _ = pass(&from, &to, &recordings);
                        to.shutdown(Shutdown::Both)
                    });
                }
            }
        });
        relay
    }
}

fn pass(mut from: &TcpStream, mut to: &TcpStream, all: &Mutex<Vec<Vec<u8>>>) -> io::Result<()> {
    to.set_nodelay(true)?;
    let number = {
        let mut all = all.lock().unwrap();
        all.push(Vec::new());
        all.len() - 1
    };
    let mut buffer = [0; 4096];
    while let length @ 1.. = from.read(&mut buffer)? {
        all.lock().unwrap()[number].extend(&buffer[..length]);
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
