//! Hashes, lists, sets and sorted sets. tests/compat compares their replies with a real Redis.

use crate::client::{Client, Scene, request};

#[test]
fn an_emptied_collection_vanishes() {
    let scene = Scene::new(&[]);
    let mut client = scene.client();
    for (fill, empty) in [
        ("HSET k f v", "HDEL k f"),
        ("SADD k m", "SREM k m"),
        ("RPUSH k m", "LPOP k"),
        ("RPUSH k m", "LREM k 0 m"),
        ("RPUSH k m", "LTRIM k 1 0"),
        ("ZADD k 1 m", "ZREM k m"),
        ("ZADD k 1 m", "ZPOPMIN k"),
        ("ZADD k 1 m", "ZREMRANGEBYSCORE k -inf +inf"),
        ("ZADD k 1 m", "ZINTERSTORE k 2 k absent"),
    ] {
        client.expect(&format!("{fill} => :1"));
        client.call(empty);
        assert_eq!(client.call("EXISTS k"), ":0", "{empty}");
    }
    scene.await_info("used_memory:0");
}

/// Anything that walked a collection for each member would need some 10^10 steps here.
#[test]
fn collections_hold_100_000_members() {
    let scene = Scene::new(&[]);
    let mut client = scene.client();
    let members = (0..100_000).map(|n| n.to_string());
    let pairs: Vec<String> = members.flat_map(|n| [n.clone(), n]).collect();
    for (command, key) in [("HSET", "h"), ("SADD", "s"), ("ZADD", "z"), ("LPUSH", "l")] {
        let words: Vec<&str> = [command, key]
            .into_iter()
            .chain(pairs.iter().map(|n| &**n))
            .collect();
        assert!(client.call_words(&words).ends_with("00000"));
    }
    client.expect(
        "HGET h 77777 => 77777
         SISMEMBER s 77777 => :1
         ZRANK z 77777 => :77777
         ZCOUNT z (100 50000 => :49900
         ZRANGEBYSCORE z 10 +inf LIMIT 70000 2 => [70010 70011]
         ZREVRANGE z 1 2 WITHSCORES => [99998 99998 99997 99997]
         LINDEX l 100000 => 49999",
    );
}

fn waiting(scene: &Scene, line: &str, blocked: usize) -> Client {
    let mut client = scene.client();
    client.send(line);
    scene.await_info(&format!("blocked_clients:{blocked}"));
    client
}

#[test]
fn blocking_pops_are_served_in_order_and_skip_a_client_that_left() {
    let scene = Scene::new(&[]);
    let mut first = waiting(&scene, "BLPOP other list 0\r\nPING", 1);
    let gone = waiting(&scene, "BLPOP list 0", 2);
    let mut last = waiting(&scene, "BRPOP list list 0", 3);
    drop(gone);
    scene.await_info("blocked_clients:2");

    let mut pusher = scene.client();
    pusher.write("RPUSH list a b c\r\nLRANGE list 0 -1\r\n");
    assert_eq!([pusher.reply(), pusher.reply()], [":3", "[b]"]);
    assert_eq!(
        [first.reply(), first.reply(), last.reply()],
        ["[list a]", "+PONG", "[list c]"]
    );
}

#[test]
fn a_script_or_a_transaction_wakes_a_pop_once_it_is_over() {
    let scene = Scene::new(&[]);
    let script = "redis.call('lpush', 'list', 'x') return redis.call('llen', 'list')";
    let transaction = "MULTI\r\nLPUSH list x\r\nLLEN list\r\nBLPOP empty 0\r\nEXEC\r\n";
    for (bytes, replies, last) in [
        (request(&["EVAL", script, "0"]), 1, ":1"),
        (transaction.into(), 5, "[:1 :1 nil]"),
    ] {
        let (mut waiter, mut pusher) = (waiting(&scene, "BLPOP list 0", 1), scene.client());
        pusher.write(bytes);
        let replies: Vec<_> = (0..replies).map(|_| pusher.reply()).collect();
        assert_eq!(replies.last().unwrap(), last);
        assert_eq!(waiter.reply(), "[list x]");
    }
}

#[test]
fn a_blocking_pop_ends_at_its_timeout() {
    let scene = Scene::new(&[]);
    let mut waiter = waiting(&scene, "BLPOP list 1.5", 1);
    scene.advance(1499);
    scene.await_info("blocked_clients:1");
    scene.advance(1);
    assert_eq!(waiter.reply(), "nil");
}
