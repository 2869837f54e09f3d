//! Bad input gets a clear error, and another client's lock stays as it was.

use std::io::Write;

use crate::client::{Client, Scene, request};
use crate::support::{Process, call, wait_for};

fn beside_a_holder(flags: &[&str], misbehave: impl FnOnce(&Scene)) {
    let scene = Scene::new(flags);
    let mut holder = scene.client();
    holder.expect("SET lock me NX PX 30000 => +OK");
    misbehave(&scene);
    holder.expect("GET lock => me \n PTTL lock => :30000");
}

#[test]
fn a_broken_frame_gets_an_error_and_a_close() {
    beside_a_holder(&[], |scene| {
        for (bytes, reason) in [
            ("*1\r\n".repeat(200_000), "expected '$', got '*'"),
            (
                "*2\r\n$3\r\nGET\r\n$8388609\r\n".into(),
                "the limit is 8388608 bytes",
            ),
            ("*2000000\r\n".into(), "the limit is 1048576 arguments"),
            ("x".repeat(70_000), "too big inline request"),
            (
                "POST / HTTP/1.1\r\nHost: x\r\n\r\nDEL lock\r\n".into(),
                "not HTTP",
            ),
        ] {
            let mut client = scene.client();
            client.write(format!("PING\r\n{bytes}"));
            assert_eq!(client.reply(), "+PONG");
            let error = client.reply();
            assert!(
                error.starts_with("-ERR Protocol error") && error.contains(reason),
                "{error}"
            );
            assert_eq!(client.await_close(), 0);
        }
    });
}

#[test]
fn overflowing_times_and_numbers_are_errors() {
    beside_a_holder(&[], |scene| {
        scene.client().expect(
            "SET lock x PX 9223372036854775807 => -ERR invalid expire time in 'set' command
             SET lock x EX 9223372036854776 => -ERR invalid expire time in 'set' command
             EXPIRE lock -9223372036854775808 => -ERR invalid expire time in 'expire' command
             PEXPIRE lock 9223372036854775808 => -ERR value is not an integer or out of range
             BLPOP list 1e300 => -ERR timeout is out of range
             SET far x PXAT 9223372036854775807 => +OK
             PEXPIRETIME far => :9223372036854775807
             SET n 9223372036854775807 => +OK
             INCR n => -ERR increment or decrement would overflow
             SCAN 18446744073709551615 => [0 []]",
        );
    });
}

#[test]
fn a_pattern_with_many_stars_is_matched_and_a_long_one_refused() {
    beside_a_holder(&[], |scene| {
        let mut client = scene.client();
        client.expect(&format!("SET {} v => +OK", "a".repeat(10_000)));
        client.expect(&format!("KEYS {}b => []", "a*".repeat(200)));
        client.expect(&format!(
            "KEYS {} => -ERR a pattern may have at most 1024 bytes",
            "*".repeat(2000)
        ));
    });
}

#[test]
fn a_clients_words_cannot_forge_a_reply() {
    let scene = Scene::new(&[]);
    let mut client = scene.client();
    assert_eq!(
        client.call_words(&["x\r\n+OK\x1b"]),
        "-ERR unknown command 'x  +OK '"
    );
    client.expect("PING => +PONG");
}

#[test]
fn a_client_that_never_reads_is_dropped() {
    beside_a_holder(&[], |scene| {
        let mut client = scene.client();
        assert_eq!(
            client.call_words(&["SET", "big", &"v".repeat(1 << 20)]),
            "+OK"
        );
        client.write("GET big\r\n".repeat(1000));
        scene.await_info("connected_clients:2");
        assert!(client.await_close() < 100 << 20);
    });
}

#[test]
fn a_small_request_cannot_ask_for_a_huge_reply() {
    beside_a_holder(&[], |scene| {
        let (mut client, big) = (scene.client(), "v".repeat(8 << 20));
        assert_eq!(client.call_words(&["SET", "s", &big]), "+OK");
        assert_eq!(client.call_words(&["HSET", "h", "f", &big]), ":1");
        client.expect(&format!(
            "MGET{} => -ERR the reply would be larger...",
            " s".repeat(9999)
        ));
        client.expect(&format!(
            "HMGET h{} => -ERR the reply would be larger...",
            " f".repeat(9999)
        ));
        client.expect(&format!("MULTI => +OK\n{}", "GET s => +QUEUED\n".repeat(9)));
        client.expect("EXEC => -ERR the transaction ran, but its reply would be larger...");
    });
}

#[test]
fn a_transaction_and_a_clients_watches_are_bounded() {
    beside_a_holder(&[], |scene| {
        let (mut client, big) = (scene.client(), "v".repeat(8 << 20));
        client.expect("MULTI => +OK \n DEL lock => +QUEUED");
        let replies: Vec<_> = (0..8).map(|_| client.call_words(&["ECHO", &big])).collect();
        assert_eq!(
            replies[6..],
            ["+QUEUED", "-ERR a transaction may queue at most 64 MiB"]
        );
        client.expect("EXEC => -EXECABORT...");
        assert!(
            client
                .call_words(&["WATCH", &big, &big[1..]])
                .contains("too many subscriptions")
        );
    });
}

#[test]
fn a_blocked_client_cannot_pile_up_input() {
    beside_a_holder(&[], |scene| {
        let mut client = scene.client();
        client.send("BLPOP list 0");
        scene.await_info("blocked_clients:1");
        let chunk = request(&["ECHO", &"v".repeat(1 << 20)]);
        assert!((0..200).any(|_| client.0.get_mut().write_all(&chunk).is_err()));
        scene.await_info("blocked_clients:0");
    });
}

#[test]
fn clients_past_the_limit_are_told_so() {
    beside_a_holder(&["--max-clients", "2"], |scene| {
        let mut second = scene.client();
        second.expect("PING => +PONG");
        assert_eq!(scene.client().reply(), "-ERR max number of clients reached");
    });
}

/// On the real clock, which a script's time limit needs.
#[test]
fn endless_and_greedy_scripts_are_stopped() {
    let server = Process::start(&["--script-timeout", "100ms", "--script-memory", "8mb"]);
    let mut client = Client::connect(server.port);
    client.expect("SET lock me NX PX 600000 => +OK");
    for script in [
        "redis.call('set', 'before', 1) while true do pcall(function() while true do end end) end",
        "local t = {} while true do pcall(function() t[#t + 1] = string.rep('x', 1e6) .. #t end) end",
        "local t = {} t[1] = t return t",
        "local t = {string.rep('x', 1e6)} for i = 1, 40 do t = {t, t} end return t",
    ] {
        assert!(
            client
                .call_words(&["EVAL", script, "0"])
                .starts_with("-ERR"),
            "{script}"
        );
    }
    client.expect("GET before => 1 \n EVAL \"return redis.call('get', 'lock')\" 0 => me");
}

#[test]
fn running_out_of_descriptors_refuses_clients_and_keeps_the_log_working() {
    let server = Process::start_with_open_files(64);
    let mut holder = server.connect();
    let mut crowd: Vec<Client> = (0..100).map(|_| Client::connect(server.port)).collect();
    assert_eq!(crowd[99].reply(), "-ERR max number of clients reached");
    call::<()>(&mut holder, "SET lock me").unwrap();
    call::<()>(&mut holder, "BGSAVE").unwrap();
    wait_for("the snapshot", || {
        call::<String>(&mut holder, "INFO")
            .unwrap()
            .contains("rdb_bgsave_in_progress:0")
            .then_some(())
    });
    drop(crowd);
    let owner: String = wait_for("a free seat", || {
        let mut late = redis::Client::open(server.url())
            .unwrap()
            .get_connection()
            .ok()?;
        call(&mut late, "GET lock").ok()
    });
    assert_eq!(owner, "me");
}
