//! A group.

use std::fs;
use std::net::TcpListener;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::rig::*;
use crate::support::{Process, call, wait_for};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Addresses and a secret, which an old group and a new one may share.
struct Plan {
    files: TempDir,
    peers: String,
}

impl Plan {
    fn new() -> Self {
        let ports = NAMES.map(|name| (name, TcpListener::bind("127.0.0.1:0").unwrap()));
        let peers =
            (ports.each_ref()).map(|(name, port)| format!("{name}={}", port.local_addr().unwrap()));
        let files = TempDir::new().unwrap();
        fs::write(
            files.path().join("secret"),
            "a secret that is long enough\n",
        )
        .unwrap();
        let peers = peers.join(",");
        Self { files, peers }
    }

    /// The last member starts in `seed`.
    fn form(&self, seed: TempDir) -> [Process; 3] {
        let mut homes = [TempDir::new().unwrap(), TempDir::new().unwrap(), seed].into_iter();
        let secret = self.files.path().join("secret");
        let members = NAMES.map(|name| {
            let flags = [
                "--node",
                name,
                "--cluster",
                &self.peers,
                "--cluster-secret-file",
                text(&secret),
            ];
            Process::start_in(homes.next().unwrap(), &flags)
        });
        succeeds(tool(&[
            "cluster",
            "init",
            "--url",
            &members[0].url(),
            "--timeout=30s",
        ]));
        members
    }
}

fn with_role(members: &[Process], role: &str) -> usize {
    let has_role = |member| {
        let info: redis::InfoDict = ask(member, "INFO cluster");
        info.get::<String>("cluster_role").unwrap() == role
    };
    wait_for(role, || members.iter().position(has_role))
}

#[test]
fn a_backup_through_a_follower_restores_one_moment_and_no_connection() {
    let plan = Plan::new();
    let members = plan.form(TempDir::new().unwrap());
    let (token, file) = (fill(&members[0]), plan.files.path().join("backup"));
    let follower = &members[with_role(&members, "follower")];
    let mut bystander = follower.connect();
    call::<()>(&mut bystander, "CLIENT SETNAME bystander").unwrap();
    let count = under_writes(&members[0], || {
        succeeds(backup(&follower.url(), &file, &[]));
    });
    drop(members);
    let bytes = fs::read(&file).unwrap();
    assert!(!bytes.windows(9).any(|word| word == b"bystander"));
    let (home, _) = restore(&file, &["--start-wait=1ms"]);
    check_filled(&Process::start_in(home, &[]), token, count);
}

#[test]
fn a_backup_does_not_outlive_its_leader_though_its_connection_does() {
    let plan = Plan::new();
    let mut members = plan.form(TempDir::new().unwrap());
    fill(&members[0]);
    let leader = with_role(&members, "leader");
    let mut reader = members[(leader + 1) % 3].connect();
    call::<u64>(&mut reader, "BACKUP.BEGIN").unwrap();
    members[leader].stop(Signal::SIGTERM);
    assert_eq!(call(&mut reader, "BACKUP.READ 0"), Ok(redis::Value::Nil));

    let urls = format!(
        "{},{}",
        members[leader].url(),
        members[(leader + 2) % 3].url()
    );
    let file = plan.files.path().join("backup");
    wait_for("a backup", || {
        backup(&urls, &file, &[]).status.success().then_some(())
    });
    assert_eq!(verify(&file)["keys"], 26);
}

#[test]
fn a_survivor_seeds_a_new_group_which_refuses_an_old_member() {
    let plan = Plan::new();
    let mut old = plan.form(TempDir::new().unwrap());
    let token = fill(&old[0]);
    let count = under_writes(&old[0], || {});
    old.iter_mut()
        .for_each(|member| _ = member.stop(Signal::SIGKILL));
    // Of any two members, the one with the later entry has every write that was answered.
    let survivor = old[1..].iter().map(Process::dir).max_by_key(|dir| {
        let member = &verify(dir)["member"];
        (member["term"].as_u64(), member["index"].as_u64())
    });
    let (seed, _) = restore(&survivor.unwrap(), &["--start-wait=200ms"]);
    let mut new = plan.form(seed);
    check_filled(&new[0], token, count);
    assert!(ask::<u64>(&new[1], "LOCK.ACQUIRE fresh me 600000") > token);

    // It has the name, the address and the secret of the member that it stands in for.
    new[0].stop(Signal::SIGTERM);
    old[0].flags.push("--start-wait=1s".into());
    old[0].start_again();
    assert!(old[0].log().contains("--start-wait does not apply"));
    let is_refused =
        |member: &Process| member.log().contains("not the member that the group knows");
    wait_for("a refusal", || {
        new[1..]
            .iter()
            .chain(&old[..1])
            .any(is_refused)
            .then_some(())
    });
    await_refusal(&old[0], "CLUSTERDOWN");
    assert_eq!(ask::<String>(&new[1], "GET fresh"), "me");
    old[0].stop(Signal::SIGKILL);
    assert_eq!(verify(&old[0].dir())["keys"], 26);
}

#[test]
fn a_seeded_group_owes_the_wait_through_restarts() {
    let (seed, _) = restore(&fixture("format-1-group/b"), &["--start-wait=1h"]);
    let plan = Plan::new();
    let mut members = plan.form(seed);
    await_refusal(&members[0], "LOADING");
    members
        .iter_mut()
        .for_each(|member| _ = member.stop(Signal::SIGKILL));
    assert!(verify(&members[2].dir())["wait_owed"].as_u64() > Some(3_500_000));
    members.iter_mut().for_each(Process::start_again);
    await_refusal(&members[1], "LOADING");
    let file = plan.files.path().join("backup");
    wait_for("a backup", || {
        backup(&members[1].url(), &file, &[])
            .status
            .success()
            .then_some(())
    });
    assert!(verify(&file)["wait_owed"].as_u64() > Some(3_500_000));
}
