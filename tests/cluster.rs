//! Groups of real processes: forming and changing them, and what their clients see.

mod support;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Output;

use nix::sys::signal::Signal;
use redis::Value;
use support::{Process, call, leasehold, wait_for};
use tempfile::TempDir;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const SECRET: &str = "a secret that is long enough\n";

/// The first three of `NAMES` form the group, and the last may be added.
struct Plan {
    files: TempDir,
    addresses: Vec<String>,
}

impl Plan {
    fn new() -> Self {
        let listeners = NAMES.map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = listeners
            .iter()
            .map(|port| port.local_addr().unwrap().to_string());
        Self {
            files: TempDir::new().unwrap(),
            addresses: addresses.collect(),
        }
    }

    fn file(&self, name: &str, text: &str) -> String {
        let path = self.files.path().join(name);
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    fn peer(&self, member: usize) -> String {
        format!("{}={}", NAMES[member], self.addresses[member])
    }

    fn flags(&self, member: usize, secret: &str) -> Vec<String> {
        let peers = Vec::from_iter((0..=member.max(2)).map(|member| self.peer(member)));
        vec![
            format!("--node={}", NAMES[member]),
            format!("--cluster={}", peers.join(",")),
            format!("--cluster-secret-file={}", self.file(NAMES[member], secret)),
        ]
    }

    fn start_with(&self, member: usize, secret: &str, more: &[&str]) -> Process {
        let flags = self.flags(member, secret);
        Process::start(&[&Vec::from_iter(flags.iter().map(String::as_str)), more].concat())
    }

    fn start(&self, member: usize) -> Process {
        self.start_with(member, SECRET, &[])
    }

    fn form(&self) -> [Process; 3] {
        let members = [0, 1, 2].map(|member| self.start(member));
        succeed(&members[1], &["init"]);
        members
    }
}

fn cluster(url: &str, words: &[&str]) -> Output {
    let mut command = leasehold();
    command
        .arg("cluster")
        .args(words)
        .args(["--url", url, "--timeout", "30s"])
        .output()
        .unwrap()
}

#[track_caller]
fn succeed(member: &Process, words: &[&str]) -> String {
    let output = cluster(&member.url(), words);
    assert!(output.status.success(), "{output:?}\n{}", member.log());
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_fails(output: Output, cause: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.contains(cause),
        "{output:?}"
    );
}

/// A busy machine may bring an election at any time, so a story is told again until it ends.
fn retry<T>(story: impl Fn() -> redis::RedisResult<T>) -> T {
    wait_for("an answer", || story().ok())
}

fn ask<T: redis::FromRedisValue>(member: &Process, line: &str) -> T {
    retry(|| call(&mut open(member)?, line))
}

fn open(member: &Process) -> redis::RedisResult<redis::Connection> {
    redis::Client::open(member.url())?.get_connection()
}

fn info(member: &Process, field: &str) -> String {
    ask::<redis::InfoDict>(member, "INFO cluster")
        .get(field)
        .unwrap()
}

fn with_role(members: &[Process], role: &str) -> usize {
    let has_role =
        |member| info(member, "cluster_role") == role && info(member, "cluster_ready") == "1";
    wait_for(role, || members.iter().position(has_role))
}

#[test]
fn a_follower_forwards_whole_connections() {
    let members = Plan::new().form();
    let number = with_role(&members, "follower");
    let follower = &members[number];
    assert_eq!(info(follower, "cluster_node"), NAMES[number]);
    assert_eq!(info(follower, "cluster_voters"), "a,b,c");

    let (address, report) = retry(|| {
        let mut socket = TcpStream::connect(("127.0.0.1", follower.port))?;
        socket
            .write_all(b"DEL job\r\nLOCK.ACQUIRE job me 600000\r\nLOCK.INFO job\r\nECHO end\r\n")?;
        socket.shutdown(std::net::Shutdown::Write)?;
        let mut replies = String::new();
        socket.read_to_string(&mut replies)?;
        let is_whole = replies.ends_with("end\r\n") && !replies.contains("CLUSTERDOWN");
        is_whole
            .then_some(())
            .ok_or(std::io::Error::other("cut short"))?;
        Ok((socket.local_addr()?.to_string(), replies))
    });
    assert!(report.contains(&address), "{report}");

    let large = "x".repeat(300_000);
    let outcome: (String, String, String) = retry(|| {
        let (mut listener, mut client) = (open(follower)?, open(follower)?);
        let mut listener = listener.as_pubsub();
        listener.subscribe("news")?;
        let mut transaction = redis::pipe();
        transaction.atomic().set("large", &large).ignore();
        transaction
            .cmd("EVAL")
            .arg("return redis.call('publish', 'news', 'hello')")
            .arg(0)
            .ignore();
        let (copy,) = transaction.get("large").query(&mut client)?;
        call::<()>(&mut client, "SET brief other PX 100")?;
        call::<u64>(&mut client, "LOCK.ACQUIRE brief me 60000 WAIT 60000")?;
        Ok((
            copy,
            listener.get_message()?.get_payload()?,
            call(&mut client, "GET brief")?,
        ))
    });
    assert!(outcome == (large, "hello".into(), "me".into()));
}

#[test]
fn members_are_added_replaced_and_removed_while_a_lock_is_held() {
    let plan = Plan::new();
    let mut members = Vec::from(plan.form());
    let token: u64 = ask(&members[0], "LOCK.ACQUIRE job me 600000");
    members.push(plan.start(3));
    assert_fails(
        cluster(
            &members[0].url(),
            &["add", &plan.peer(3).replace("d=", "e=")],
        ),
        "is d, not e",
    );
    assert_fails(
        cluster(&members[0].url(), &["remove", "d"]),
        "no member named d",
    );
    succeed(&members[0], &["add", &plan.peer(3)]);

    members[2].stop(Signal::SIGKILL);
    fs::remove_dir_all(members[2].dir()).unwrap();
    members[2].start_again();
    assert_eq!(info(&members[2], "cluster_role"), "unformed");
    assert_fails(cluster(&members[2].url(), &["init"]), "cluster add");
    succeed(&members[0], &["add", &plan.peer(2)]);

    let leader = with_role(&members, "leader");
    let (_removed, mut staying) = (members.remove(leader), NAMES.to_vec());
    succeed(&members[0], &["remove", staying.remove(leader)]);
    let status = wait_for("a status", || {
        let output = cluster(&members[0].url(), &["status", "--json"]);
        let is_ready = output.status.success();
        is_ready.then(|| serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap())
    });
    let listed = status["members"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(listed.map(|member| member["name"].as_str().unwrap())),
        staying
    );
    for member in &members {
        assert_eq!(ask::<(u64, u64)>(member, "LOCK.CHECK job me").0, token);
    }

    members[2].stop(Signal::SIGKILL);
    wait_for("its silence", || {
        let status = cluster(&members[0].url(), &["status"]).stdout;
        String::from_utf8_lossy(&status)
            .contains("not answering")
            .then_some(())
    });
    assert_fails(
        cluster(&members[0].url(), &["remove", staying[1]]),
        "no majority",
    );
}

#[test]
fn a_message_to_many_is_not_multiplied_and_each_member_keeps_its_own_budget() {
    let plan = Plan::new();
    let flags = ["--max-client-memory=8mb"];
    let members = [0, 1, 2].map(|member| plan.start_with(member, SECRET, &flags));
    succeed(&members[1], &["init"]);
    let leader = &members[with_role(&members, "leader")];
    let follower = &members[with_role(&members, "follower")];
    let figure =
        |field: &str| -> usize { ask::<redis::InfoDict>(leader, "INFO").get(field).unwrap() };
    let mut connections = Vec::from_iter((0..60).map(|n| [leader, follower][n % 2].connect()));
    let mut subscribers = Vec::from_iter(connections.iter_mut().map(redis::Connection::as_pubsub));
    for subscriber in &mut subscribers {
        subscriber.subscribe("c").unwrap();
    }
    let (mut publisher, logged) = (leader.connect(), figure("log_bytes"));
    let mut publish =
        |message: &str| -> usize { call(&mut publisher, &format!("PUBLISH c {message}")).unwrap() };
    let messages = ["l".repeat(500_000), "s".into(), "m".repeat(5000)];
    for message in &messages {
        assert_eq!(publish(message), 60);
    }
    for subscriber in &mut subscribers {
        for message in &messages {
            assert!(subscriber.get_message().unwrap().get_payload_bytes() == message.as_bytes());
        }
    }
    assert!(figure("log_bytes").saturating_sub(logged) < 100_000);
    assert_eq!(figure("evicted_clients"), 0);

    // From here on they do not read.
    assert!((0..60).any(|_| publish(&messages[0]) < 60));
    for member in [leader, follower] {
        wait_for("a member to close a subscriber", || {
            publish(&messages[0]);
            member
                .log()
                .contains("--max-client-memory is used up")
                .then_some(())
        });
    }
    // Dropping one would wait for the answer to an UNSUBSCRIBE.
    subscribers.into_iter().for_each(std::mem::forget);
}

#[test]
fn a_leader_whose_engine_is_stuck_is_replaced() {
    let plan = Plan::new();
    let members =
        [0, 1, 2].map(|member| plan.start_with(member, SECRET, &["--script-timeout=10m"]));
    succeed(&members[1], &["init"]);
    let mut members = Vec::from(members);
    let token: u64 = ask(&members[0], "LOCK.ACQUIRE job me 600000");
    let stuck = members.remove(with_role(&members, "leader"));
    let mut socket = TcpStream::connect(("127.0.0.1", stuck.port)).unwrap();
    socket.write_all(b"EVAL 'while true do end' 0\r\n").unwrap();
    let heir = &members[with_role(&members, "leader")];
    assert_eq!(ask::<u64>(heir, "LOCK.RENEW job me 600000"), token);
}

#[test]
fn a_lone_servers_directory_seeds_a_group() {
    let (plan, mut seed) = (Plan::new(), Process::start(&[]));
    let token: u64 = ask(&seed, "LOCK.ACQUIRE job me 600000");
    let released: u64 = ask(&seed, "LOCK.ACQUIRE other me 600000");
    ask::<()>(&seed, "DEL other");
    seed.stop(Signal::SIGTERM);
    seed.flags = plan.flags(2, SECRET);
    seed.start_again();
    let others = [plan.start(0), plan.start(1)];
    succeed(&others[0], &["init"]);
    seed.stop(Signal::SIGKILL);

    assert_eq!(ask::<(u64, u64)>(&others[1], "LOCK.CHECK job me").0, token);
    assert!(ask::<u64>(&others[1], "LOCK.ACQUIRE other you 1000") > released);
    let alone = leasehold()
        .args(["--port", "0", "--dir"])
        .arg(seed.dir())
        .output();
    assert_fails(alone.unwrap(), "belongs to a member of a group");
}

#[test]
fn a_new_group_keeps_its_start_wait() {
    let plan = Plan::new();
    let members = [0, 1, 2].map(|member| plan.start_with(member, SECRET, &["--start-wait", "1h"]));
    succeed(&members[0], &["init"]);
    for member in &members {
        wait_for("-LOADING", || {
            let refusal = call::<()>(&mut open(member).ok()?, "SET job me").unwrap_err();
            (refusal.code() == Some("LOADING")).then_some(())
        });
        assert_eq!(info(member, "cluster_ready"), "0");
    }
}

#[test]
fn a_group_is_formed_only_of_members_that_answer_and_know_the_secret() {
    let plan = Plan::new();
    let [a, _b] = [0, 1].map(|member| plan.start(member));
    let refusal = call::<Value>(&mut a.connect(), "SET job me").unwrap_err();
    assert_eq!(refusal.code(), Some("CLUSTERDOWN"));
    assert_fails(cluster(&a.url(), &["status"]), "in no group yet");
    assert_fails(cluster(&a.url(), &["init"]), "cannot reach c");
    let _c = plan.start_with(2, "another secret that is long enough", &[]);
    assert_fails(cluster(&a.url(), &["init"]), "same --cluster-secret-file");
    assert_fails(
        cluster(&Process::start(&[]).url(), &["init"]),
        "not a member",
    );
}

#[test]
fn a_member_of_another_group_is_not_added() {
    let plans = [Plan::new(), Plan::new()];
    let [ours, _theirs] = plans.each_ref().map(Plan::form);
    assert_fails(
        cluster(&ours[0].url(), &["add", &plans[1].peer(2)]),
        "another group",
    );
}

#[test]
fn tls_and_the_password_hold_on_every_member() {
    let plan = Plan::new();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let cert = plan.file("cert", &identity.cert.pem());
    let key = plan.file("key", &identity.signing_key.serialize_pem());
    let flags = ["--tls-cert", &cert, "--tls-key", &key, "--password", "word"];
    let members = [0, 1, 2].map(|member| plan.start_with(member, SECRET, &flags));
    let url = |member: &Process| format!("rediss://127.0.0.1:{}", member.port);
    let init = ["init", "--tls-ca", &cert, "--password", "word"];
    assert!(cluster(&url(&members[0]), &init).status.success());
    for member in &members {
        let ping = [
            "ping",
            "--wait",
            "60s",
            "--tls-ca",
            &cert,
            "--url",
            &url(member),
        ];
        assert_fails(
            leasehold().args(ping).output().unwrap(),
            "a password is needed",
        );
        assert!(
            leasehold()
                .args(ping)
                .arg("--password=word")
                .output()
                .unwrap()
                .status
                .success()
        );
    }
}

#[test]
fn the_sentinel_names_the_leaders_latest_address() {
    let plan = Plan::new();
    let start = |member| plan.start_with(member, SECRET, &["--sentinel-port=0", "--password=word"]);
    let mut members = [0, 1, 2].map(start);
    succeed(&members[0], &["init", "--password=word"]);
    for member in &mut members {
        member.stop(Signal::SIGTERM);
        member.flags.push("--advertise=[::1]:1".into());
        member.start_again();
    }
    let log = members[0].log();
    let address = log
        .split_once("the sentinel is on ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap();
    let client = redis::Client::open(format!("redis://:word@{address}?protocol=3")).unwrap();
    // It closes connections until it knows a leader.
    let mut sentinel = wait_for("the new address", || {
        let mut sentinel = client.get_connection().ok()?;
        let told: (String, u16) =
            call(&mut sentinel, "SENTINEL GET-MASTER-ADDR-BY-NAME leasehold").ok()?;
        (told == ("::1".into(), 1)).then_some(sentinel)
    });
    let mut stranger = TcpStream::connect(address).unwrap();
    stranger.write_all(b"SENTINEL MASTERS\r\n").unwrap();
    let refusal = BufReader::new(stranger).lines().next().unwrap().unwrap();
    assert!(refusal.starts_with("-NOAUTH"));

    let others: Vec<Value> = call(&mut sentinel, "SENTINEL SENTINELS leasehold").unwrap();
    assert!(matches!(others[..], [Value::Map(_), Value::Map(_)]));
    assert_eq!(
        call::<Vec<Value>>(&mut sentinel, "ROLE").unwrap()[0],
        Value::BulkString("sentinel".into())
    );
    assert!(call::<Value>(&mut sentinel, "SENTINEL MASTER other").is_err());
    assert!(call::<Value>(&mut sentinel, "SET job me").is_err());
}

#[test]
fn mistakes_in_a_members_flags_are_named() {
    let plan = Plan::new();
    let mut member = plan.start(0);
    member.stop(Signal::SIGTERM);
    let cases = [
        (SECRET, "--node=b", "belongs to the member a"),
        (SECRET, "--node=z", "does not list z"),
        (SECRET, "--durability=memory", "--durability memory"),
        (SECRET, "--cluster=a=localhost", "HOST:PORT"),
        (SECRET, "--cluster=a=localhost:1,a=localhost:2", "repeats"),
        (SECRET, "--cluster=a=192.0.2.1:1", "Set --bind"),
        ("short\n", "--node=a", "shorter than 16"),
    ];
    for (secret, flag, cause) in cases {
        let mut command = leasehold();
        command
            .args(plan.flags(0, secret))
            .args(["--port=0", flag, "--dir"])
            .arg(member.dir());
        assert_fails(command.output().unwrap(), cause);
    }
}
