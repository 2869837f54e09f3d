//! At --max-memory nothing is evicted, and holders can still renew and release.

use crate::client::{Client, Scene};

fn fill(client: &mut Client) {
    let value = "v".repeat(500);
    let mut replies = (0..1000).map(|n| client.call(&format!("SET filler{n} {value} PX 1000")));
    assert!(replies.any(|reply| reply.starts_with("-OOM")));
}

#[test]
fn new_data_is_refused_until_keys_expire() {
    let scene = Scene::new(&["--max-memory", "100kb"]);
    let mut client = scene.client();
    client.expect("SET lock me => +OK");
    fill(&mut client);
    client.expect(
        r#"SET new v NX => -OOM...
           SET lock a-longer-value => -OOM...
           MSET new v => -OOM...
           INCR new => -OOM...
           HSET new f v => -OOM...
           LPUSH new v => -OOM...
           SADD new v => -OOM...
           ZADD new 1 v => -OOM...
           EVAL "redis.call('del', 'new') return redis.call('set', 'new', 'v')" 0 => -OOM...
           SET lock other NX => nil
           EXISTS lock filler0 new => :2"#,
    );
    scene.advance(1000);
    // Nothing touches the fillers again, so this is the timer's work.
    scene.await_info("db0:keys=1,expires=0");
    client.expect("SET new v NX => +OK");
}

#[test]
fn holders_renew_and_release_when_memory_is_full() {
    let scene = Scene::new(&["--max-memory", "100kb"]);
    let mut client = scene.client();
    client.expect("MSET a me b me c me => +OK \n HSET h me 2 => :1 \n ZADD z 1 me => :1");
    fill(&mut client);
    client.expect(
        "SET a me XX PX 9000 => +OK
         SET a me IFEQ me PX 9000 => +OK
         PEXPIRE a 9000 => :1
         ZADD z 2 me => :0
         HINCRBY h me -1 => :1",
    );
    // It leaves a signal for waiters before it lets go, and has to be loaded first.
    let release = "if redis.call('get', KEYS[1]) ~= ARGV[1] then return 0 end \
                   redis.call('del', 'signal') redis.call('lpush', 'signal', 1) \
                   return redis.call('del', KEYS[1])";
    let sha = client.call_words(&["SCRIPT", "LOAD", release]);
    client.expect(&format!(
        "EVALSHA {sha} 1 b me => :1 \n DEL a IFEQ me => :1 \n DEL c => :1"
    ));
}
