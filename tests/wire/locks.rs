//! Taking, keeping and releasing locks, the ways that libraries do.

use std::time::Duration;

use redis::{Commands, ExistenceCheck, SetExpiry, SetOptions};
use rslock::LockManager;

use crate::client::Scene;

#[test]
fn a_lock_is_live_until_its_deadline_and_free_at_it() {
    let scene = Scene::new(&[]);
    for protocol in ["resp2", "resp3"] {
        let url = format!("redis://{}/3?protocol={protocol}", scene.server.address());
        let mut redis = redis::Client::open(url).unwrap().get_connection().unwrap();
        let mut take = |owner: &[u8]| -> bool {
            let options = SetOptions::default().conditional_set(ExistenceCheck::NX);
            let options = options.with_expiration(SetExpiry::PX(1000));
            redis.set_options(b"job\0\xff\r\n", owner, options).unwrap()
        };
        assert!(take(b"\x00first"));
        scene.advance(999);
        assert!(!take(b"second"));
        scene.advance(1);
        assert!(take(b"second"));
        scene.advance(1000);
    }
}

#[tokio::test]
async fn rslock_takes_contends_extends_and_releases_on_three_servers() {
    let scenes = [(); 3].map(|()| Scene::new(&[]));
    let urls = scenes
        .each_ref()
        .map(|scene| format!("redis://{}", scene.server.address()));
    let mut manager = LockManager::new(urls.to_vec());
    manager.set_retry(1, Duration::from_millis(1));
    let minute = Duration::from_secs(60);
    let advance = |millis| scenes.iter().for_each(|scene| scene.advance(millis));

    let lock = manager.lock("job", minute).await.unwrap();
    assert!(manager.lock("job", minute).await.is_err());
    advance(50_000);
    let lock = manager.extend(&lock, minute).await.unwrap();
    advance(50_000);
    assert!(manager.lock("job", minute).await.is_err());
    manager.unlock(&lock).await;

    let next = manager.lock("job", minute).await.unwrap();
    manager.unlock(&lock).await;
    assert!(
        manager.lock("job", minute).await.is_err(),
        "a stale release must free nothing"
    );
    advance(60_000);
    assert!(manager.extend(&next, minute).await.is_err());
}

#[test]
fn a_step_of_the_wall_clock_moves_no_deadline() {
    let scene = Scene::new(&[]);
    scene.clock.set_wall(Duration::from_secs(2_000_000_000));
    let mut client = scene.client();
    client.expect("SET a me PX 5000 => +OK \n SET b me PXAT 2000000005000 => +OK");
    for seconds in [2_100_000_000, 1_000_000_000] {
        scene.clock.set_wall(Duration::from_secs(seconds));
        client.expect(&format!(
            "PTTL a => :5000 \n PTTL b => :5000 \n TIME => [{seconds} 0]"
        ));
    }
    client.expect("PEXPIRETIME b => :1000000005000");
}

#[test]
fn set_honours_every_option() {
    Scene::new(&[]).client().expect(
        "SET k a XX => nil
         SET k a IFEQ a => nil
         SET k a ifne b px 5000 => +OK
         SET k b NX GET => a
         SET k b IFEQ z => nil
         SET k b IFNE a => nil
         SET k b KEEPTTL IFEQ a GET => a
         PTTL k => :5000
         SET k c XX => +OK
         TTL k => :-1
         SET k c EXAT 1893456010 => +OK
         TTL k => :10
         SET k c PXAT 1 => +OK
         EXISTS k => :0
         SET k c NX XX => -ERR syntax error
         SET k c EX 1 PX 1 => -ERR syntax error
         SET k c IFDEQ 0 => -ERR syntax error
         SET k c PX 0 => -ERR invalid expire time in 'set' command",
    );
}

#[test]
fn compare_and_delete_has_three_spellings() {
    let scene = Scene::new(&[]);
    let mut client = scene.client();
    for spelling in ["DEL k IFEQ", "delex k ifeq", "DELIFEQ k"] {
        client.expect(&format!(
            "SET k me => +OK
             SET other x => +OK
             {spelling} other => :0
             EXISTS k other => :2
             {spelling} me => :1
             {spelling} me => :0"
        ));
    }
    client.expect("SET k other => +OK \n DEL k other => :2");
}

#[test]
fn strict_del_makes_a_client_name_the_owner() {
    Scene::new(&["--strict-del"]).client().expect(
        r#"MSET a me b me c me d me e me => +OK
           DEL a => -ERR this server runs with --strict-del: use DEL key value...
           DEL a b c => -ERR this server runs with --strict-del...
           DEL a b => :0
           DEL a me => :1
           DEL b IFEQ me => :1
           UNLINK c => :1
           EVAL "return redis.call('del', 'd')" 0 => :1
           MULTI => +OK
           DEL e => +QUEUED
           EXEC => [:1]"#,
    );
}

#[test]
fn watch_notices_a_change_an_expiry_and_a_flush() {
    let scene = Scene::new(&[]);
    let (mut holder, mut other) = (scene.client(), scene.client());
    let mut release_after = |disturb: &mut dyn FnMut(), reply: &str| {
        holder.expect("SET k me PX 100 => +OK \n WATCH k absent => +OK \n GET k => me");
        disturb();
        holder.expect(&format!(
            "MULTI => +OK \n DEL k => +QUEUED \n EXEC => {reply}"
        ));
    };
    release_after(&mut || scene.advance(99), "[:1]");
    release_after(&mut || scene.advance(100), "nil");
    release_after(&mut || other.expect("SET k you => +OK"), "nil");
    release_after(&mut || other.expect("FLUSHALL => +OK"), "nil");
    release_after(
        &mut || other.expect("SELECT 1 => +OK \n SET k you => +OK"),
        "[:1]",
    );
}

#[test]
fn a_refused_command_aborts_its_transaction() {
    Scene::new(&[]).client().expect(
        "MULTI => +OK
         SET k v => +QUEUED
         GET => -ERR wrong number of arguments for 'get' command
         EXEC => -EXECABORT Transaction discarded because of previous errors.
         EXISTS k => :0",
    );
}

#[test]
fn scripts_are_found_by_their_true_sha1() {
    Scene::new(&[]).client().expect(
        r#"EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0 => -NOSCRIPT No matching script. Please use EVAL.
           SCRIPT LOAD "return 1" => e0e1f9fabfc9d4800c877a703b823ac0578ff8db
           EVALSHA_RO E0E1F9FABFC9D4800C877A703B823AC0578FF8DB 0 => :1
           EVAL_RO "return redis.call('del', 'k')" 0 => -ERR Write commands are not allowed...
           EVAL "redis.call('select', 2) return redis.call('set', 'k', 'v')" 0 => +OK
           EXISTS k => :0
           SCRIPT FLUSH => +OK
           SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db => [:0]"#,
    );
}
