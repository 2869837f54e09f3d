//! Members that move, and directories that were copied.

use std::fs;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::rig::{
    NAMES, ask, cluster, cluster_flag, expect_recorded, expect_whole, form, free_addresses,
    restart_with, start_in, with_role,
};
use crate::support::{Process, call, wait_for};

#[test]
fn all_members_move_and_two_of_them_trade_addresses() {
    let [a, b, c, new] = free_addresses();
    let mut members = form(&[a.clone(), b.clone(), c]);
    let moved = [b, a, new];
    for member in &mut members {
        member.stop(Signal::SIGTERM);
        member.flags.push(cluster_flag(&moved));
    }
    members.iter_mut().for_each(Process::start_again);
    expect_whole(&members);
    expect_recorded(&members[0], &moved);
}

#[test]
fn one_process_that_answers_at_both_addresses_is_no_copy() {
    let mut addresses = free_addresses::<3>();
    let mut members = form(&addresses);
    let moved = with_role(&members, "follower");
    expect_recorded(&members[moved], &addresses);
    addresses[moved] = addresses[moved].replace("127.0.0.1", "localhost");
    restart_with(&mut members[moved], cluster_flag(&addresses));
    expect_recorded(&members[moved], &addresses);
    expect_whole(&members);
}

/// Starts a copy of a member's directory, with a new address for itself.
fn start_copy(original: &mut Process, number: usize, addresses: &[String]) -> Process {
    let home = TempDir::new().unwrap();
    let data = home.path().join("data");
    original.stop(Signal::SIGTERM);
    fs::create_dir(&data).unwrap();
    for file in fs::read_dir(original.dir()).unwrap().flatten() {
        fs::copy(file.path(), data.join(file.file_name())).unwrap();
    }
    original.start_again();
    start_in(home, number, addresses)
}

fn expect_refused(member: &Process, name: &str, in_favour_of: &str) {
    let refusal = format!("it refuses: another process still answers as {name} at {in_favour_of}");
    wait_for(&refusal, || member.log().contains(&refusal).then_some(()));
    let write = call::<()>(&mut member.connect(), "SET job me");
    assert!(write.is_err(), "{write:?}");
}

fn hand_over(asked: &Process, name: &str) {
    let transfer = || cluster(asked, &["transfer", name]).status.success();
    wait_for("a transfer", || transfer().then_some(()));
}

/// A leader that follows `c` cannot know what `c` has acknowledged, and so takes its copy. The copy
/// sits out the election, because its vote could go to a member that lacks committed entries.
fn replace_c(members: &mut [Process; 3], copy: &Process, silence: impl FnOnce(&mut Process)) {
    hand_over(&members[0], "c");
    copy.signal(Signal::SIGSTOP);
    silence(&mut members[2]);
    ask::<()>(&members[0], "SET elected without-c");
    copy.signal(Signal::SIGCONT);
}

#[test]
fn a_leader_refuses_a_copy_that_lacks_what_the_original_acknowledged() {
    let [a, b, c, new] = free_addresses();
    let (before, after) = ([a.clone(), b.clone(), c], [a, b, new]);
    let mut members = form(&before);
    // An election would make the leader forget.
    for member in &mut members {
        restart_with(member, "--election-timeout=2s".into());
    }
    let _copy = start_copy(&mut members[2], 2, &after);
    hand_over(&members[0], "a");
    members[1].stop(Signal::SIGKILL);
    ask::<()>(&members[0], "SET needs two");
    members[1].start_again();
    ask::<()>(&members[1], "SET back again");
    members[2].stop(Signal::SIGKILL);
    let warning = "c lacks entries that it has acknowledged";
    wait_for(warning, || members[0].log().contains(warning).then_some(()));
    expect_whole(&members[..2]);
}

#[test]
fn a_copy_is_refused_while_the_original_answers_and_then_the_original_is() {
    let [a, b, c, new] = free_addresses();
    let (before, after) = ([a.clone(), b.clone(), c], [a, b, new]);
    let mut members = form(&before);
    expect_whole(&members);
    let copy = start_copy(&mut members[2], 2, &after);
    expect_refused(&copy, NAMES[2], &before[2]);
    let added = cluster(&members[0], &["add", &format!("c={}", after[2])]);
    let message = String::from_utf8_lossy(&added.stderr);
    assert!(message.contains("never copy it"), "{added:?}");

    // Neither does a member that is told to look for it at the copy's address take it.
    restart_with(&mut members[0], cluster_flag(&after));
    members[1].stop(Signal::SIGKILL);
    ask::<()>(&members[0], "SET needs two");
    expect_refused(&copy, NAMES[2], &before[2]);
    members[1].start_again();
    expect_recorded(&members[0], &before);

    replace_c(&mut members, &copy, |c| _ = c.stop(Signal::SIGKILL));
    expect_recorded(&members[0], &after);
    assert_eq!(ask::<String>(&copy, "GET needs"), "two");
    members[2].start_again();
    expect_refused(&members[2], NAMES[2], &after[2]);
}

#[test]
fn an_original_that_froze_is_shut_out_once_its_copy_is_taken() {
    let [a, b, c, new] = free_addresses();
    let (before, after) = ([a.clone(), b.clone(), c], [a, b, new]);
    let mut members = form(&before);
    expect_whole(&members);
    let copy = start_copy(&mut members[2], 2, &after);
    replace_c(&mut members, &copy, |c| c.signal(Signal::SIGSTOP));
    expect_recorded(&members[0], &after);
    members[2].signal(Signal::SIGCONT);
    expect_refused(&members[2], NAMES[2], &after[2]);
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_host_name_is_resolved_again_at_each_dial() {
    use crate::rig::{flags, init};
    use crate::support::leasehold;

    let hosts = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/hosts_folder.c");
    let library = hosts.path().join("hosts_folder.so");
    let mut compile = std::process::Command::new("cc");
    compile.args(["-shared", "-fPIC", source, "-o"]);
    assert!(compile.arg(&library).status().unwrap().success());
    let point_to = |address| fs::write(hosts.path().join("c.test"), address).unwrap();

    point_to("127.0.0.1");
    let mut addresses = free_addresses::<3>();
    addresses[2] = addresses[2].replace("127.0.0.1", "c.test");
    let mut members = init([0, 1, 2].map(|member| {
        let (home, mut command) = (TempDir::new().unwrap(), leasehold());
        command.env("LD_PRELOAD", &library);
        command.env("HOSTS_FOLDER", hosts.path());
        let flags = flags(&home, member, &addresses);
        Process::launch(command, home, &flags.each_ref().map(String::as_str))
    }));
    expect_whole(&members);
    restart_with(&mut members[2], "--bind=127.0.0.2".into());
    point_to("127.0.0.2");
    let url = members[2].url().replace("127.0.0.1", "127.0.0.2");
    let owner: String = wait_for("c to serve", || {
        let client = redis::Client::open(url.as_str()).unwrap();
        call(&mut client.get_connection().ok()?, "GET kept-lock").ok()
    });
    assert_eq!(owner, "its-owner");
}
