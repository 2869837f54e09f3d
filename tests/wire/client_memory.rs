//! At --max-client-memory the largest client is closed, and no lease ends.

use std::io::Write;

use crate::client::{Client, Scene, request};
use crate::support::{Process, wait_for};

const MIB: usize = 1 << 20;

fn figure(client: &mut Client, name: &str) -> usize {
    let info = client.call("INFO");
    let value = |line: &str| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok();
    info.lines().find_map(value).unwrap()
}

/// `grow` makes the server hold too much for a client that has a lease, and must get it closed.
fn closes_the_greedy(grow: impl FnOnce(&mut Client, &mut Client)) {
    let scene = Scene::new(&["--max-client-memory", "4mb"]);
    let (mut greedy, mut modest) = (scene.client(), scene.client());
    greedy.expect("SET lock greedy NX PX 1000 => +OK");
    modest.expect("WATCH a b c => +OK");
    grow(&mut greedy, &mut modest);
    scene.await_info("evicted_clients:1");
    greedy.await_close();
    scene.await_info("used_memory_clients:0");
    modest.expect("GET lock => greedy");
}

/// The server may close the connection at any point.
fn offer(client: &mut Client, bytes: &[u8]) {
    let _ = client.0.get_mut().write_all(bytes);
}

fn with_keys(command: &str, count: usize) -> Vec<String> {
    let keys = (0..count).map(|n| format!("k{n}"));
    [command.into()].into_iter().chain(keys).collect()
}

#[test]
fn input_counts() {
    closes_the_greedy(|greedy, _| {
        offer(greedy, &request(&["ECHO", &"v".repeat(8 * MIB)])[..6 * MIB]);
    });
}

#[test]
fn unread_replies_count() {
    closes_the_greedy(|greedy, modest| {
        modest.call_words(&["SET", "big", &"v".repeat(MIB)]);
        offer(greedy, "GET big\r\n".repeat(30).as_bytes());
    });
}

#[test]
fn a_transaction_counts() {
    closes_the_greedy(|greedy, _| {
        greedy.expect("MULTI => +OK");
        offer(greedy, &request(&["SET", "k", "v"]).repeat(50_000));
    });
}

#[test]
fn watches_subscriptions_patterns_and_blocked_pops_count() {
    let pop = [with_keys("BLPOP", 20_000), vec!["0".into()]].concat();
    let mut watch = with_keys("WATCH", 4000);
    watch[1..]
        .iter_mut()
        .for_each(|key| *key = format!("{key:450}"));
    let topics = [("SUBSCRIBE", 20_000), ("PSUBSCRIBE", 3000)];
    let topics = topics.map(|(command, count)| with_keys(command, count));
    for words in topics.iter().chain([&pop, &watch]) {
        closes_the_greedy(|greedy, _| offer(greedy, &request(words)));
    }
}

#[test]
fn tracked_keys_get_a_quarter_and_are_then_invalidated() {
    let scene = Scene::new(&["--max-client-memory", "4mb"]);
    let mut client = scene.client();
    client.expect("HELLO 3 => %... \n CLIENT TRACKING ON => +OK");
    client.call_words(&with_keys("MGET", 8000));
    assert!(client.reply().starts_with(">[invalidate"));
    let used = figure(&mut scene.client(), "used_memory_clients");
    assert!((MIB - 8192..2 * MIB).contains(&used), "{used}");
}

#[test]
fn subscribers_that_do_not_read_are_closed_and_logged_and_one_that_reads_misses_nothing() {
    let server = Process::start(&["--max-client-memory", "4mb"]);
    let mut subscribers = Vec::from_iter((0..21).map(|_| Client::connect(server.port)));
    for subscriber in &mut subscribers {
        subscriber.expect("SUBSCRIBE c => [subscribe c :1]");
    }
    let mut publisher = Client::connect(server.port);
    let alone = (0..120).find(|n| {
        let message = format!("{n}{}", "m".repeat(MIB / 4));
        let reached = publisher.call_words(&["PUBLISH", "c", &message]);
        assert!(subscribers[0].reply() == format!("[message c {message}]"));
        assert!(figure(&mut publisher, "used_memory_clients") < 8 * MIB);
        reached == ":1"
    });
    assert!(alone.is_some());
    assert_eq!(figure(&mut publisher, "evicted_clients"), 20);
    let address = subscribers[1].0.get_ref().local_addr().unwrap();
    let line = format!("closing the client at {address}, which holds");
    assert!(server.log().contains(&line), "{}", server.log());
}

#[test]
fn a_slow_turn_is_logged_and_reported_and_an_overdue_transaction_skips_only_its_surveys() {
    let server = Process::start(&["--script-timeout", "100ms"]);
    let mut client = Client::connect(server.port);
    client.expect("MULTI => +OK");
    for line in ["EVAL 'while true do end' 0", "KEYS *", "SET k v", "GET k"] {
        assert_eq!(client.call(line), "+QUEUED");
    }
    let replies = client.call("EXEC");
    assert!(
        replies.ends_with("past --script-timeout +OK v]"),
        "{replies}"
    );
    assert!(figure(&mut client, "longest_turn_usec") >= 100_000);
    wait_for("a log line", || {
        client.call("EVAL 'while true do end' 0 secret");
        server.log().contains("ms of it in eval").then_some(())
    });
    assert!(!server.log().contains("secret"));
}
