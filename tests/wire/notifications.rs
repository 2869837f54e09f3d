//! Pub/sub, keyspace notifications and tracking.

use crate::client::Scene;

#[test]
fn messages_reach_channels_and_patterns() {
    let scene = Scene::new(&[]);
    let (mut subscriber, mut publisher) = (scene.client(), scene.client());
    subscriber.expect(
        "SUBSCRIBE news => [subscribe news :1]
         PSUBSCRIBE n* => [psubscribe n* :2]
         PING => [pong ]
         GET k => -ERR Can't execute 'get'...",
    );
    publisher.expect(r#"EVAL "return redis.call('publish', 'news', 'hi')" 0 => :2"#);
    assert_eq!(subscriber.reply(), "[message news hi]");
    assert_eq!(subscriber.reply(), "[pmessage n* news hi]");
    publisher.expect("PUBSUB CHANNELS => [news] \n PUBSUB NUMPAT => :1");
    subscriber.expect("UNSUBSCRIBE => [unsubscribe news :1] \n RESET => +RESET \n GET k => nil");
    publisher.expect("PUBLISH news hi => :0");
}

#[test]
fn a_slow_subscriber_is_dropped_and_stalls_nobody() {
    let scene = Scene::new(&[]);
    let (mut slow, mut quick, mut publisher) = (scene.client(), scene.client(), scene.client());
    for subscriber in [&mut slow, &mut quick] {
        subscriber.expect("SUBSCRIBE c => [subscribe c :1]");
    }
    let message = "m".repeat(1 << 20);
    let sent = (1..100).find(|_| {
        let reached = publisher.call_words(&["PUBLISH", "c", &message]);
        assert!(quick.reply().len() > message.len());
        reached == ":1"
    });
    assert!(sent.is_some_and(|mebibytes| mebibytes > 32), "{sent:?}");
    slow.await_close();
}

#[test]
fn expired_is_sent_at_the_deadline_with_nothing_touching_the_key() {
    let scene = Scene::new(&["--notify-keyspace-events", "Ex"]);
    let (mut subscriber, mut holder) = (scene.client(), scene.client());
    subscriber.call("SUBSCRIBE __keyevent@0__:expired");
    holder.expect("SET lock me PX 100 => +OK");
    scene.advance(99);
    subscriber.expect("PING => [pong ]");
    scene.advance(1);
    assert_eq!(subscriber.reply(), "[message __keyevent@0__:expired lock]");
}

#[test]
fn config_set_chooses_the_notifications() {
    let scene = Scene::new(&[]);
    let (mut subscriber, mut holder) = (scene.client(), scene.client());
    subscriber.call("SUBSCRIBE __keyspace@0__:k");
    holder.expect(
        "SET k unheard => +OK
         CONFIG SET notify-keyspace-events Kq => -ERR CONFIG SET failed...
         CONFIG SET notify-keyspace-events KA => +OK
         CONFIG GET notify-* => [notify-keyspace-events AK]
         SET k me PX 5 => +OK
         DELIFEQ k me => :1
         SADD k m => :1
         SREM k m => :1",
    );
    for event in ["set", "expire", "del", "sadd", "srem", "del"] {
        assert_eq!(
            subscriber.reply(),
            format!("[message __keyspace@0__:k {event}]")
        );
    }
}

#[test]
fn a_key_read_in_a_script_is_invalidated_on_change_delete_and_expiry() {
    let scene = Scene::new(&[]);
    let (mut tracker, mut other) = (scene.client(), scene.client());
    tracker.expect("HELLO 3 => %... \n CLIENT TRACKING ON OPTOUT NOLOOP => +OK");
    for change in ["SET k you", "DEL k", "PEXPIRE k 9", ""] {
        tracker.expect(
            r#"SET k me PX 100 => +OK
                          EVAL "return redis.call('get', 'k')" 0 => me"#,
        );
        match change {
            "" => scene.advance(100),
            _ => drop(other.call(change)),
        }
        assert_eq!(tracker.reply(), ">[invalidate [k]]", "{change}");
    }
    tracker
        .expect("CLIENT CACHING NO => +OK \n GET k => nil \n GET own => nil \n SET own v => +OK");
    other.expect("SET k v => +OK \n FLUSHDB => +OK");
    assert_eq!(tracker.reply(), ">[invalidate nil]");
}

#[test]
fn a_clients_own_invalidation_follows_its_reply() {
    let scene = Scene::new(&[]);
    let mut tracker = scene.client();
    tracker.expect(
        "HELLO 3 => %...
         CLIENT TRACKING ON => +OK
         MULTI => +OK
         GET k => +QUEUED
         SET k v => +QUEUED
         EXEC => [nil +OK]",
    );
    assert_eq!(tracker.reply(), ">[invalidate [k]]");
}

#[test]
fn invalidations_can_be_redirected_to_a_resp2_subscriber() {
    let scene = Scene::new(&[]);
    let (mut listener, mut tracker) = (scene.client(), scene.client());
    let id = listener.call("CLIENT ID").replace(':', "");
    listener.call("SUBSCRIBE __redis__:invalidate");
    tracker.expect(&format!(
        "CLIENT TRACKING ON OPTIN REDIRECT {id} => +OK
         GET ignored => nil
         CLIENT CACHING YES => +OK
         GET k => nil
         MSET ignored v k v => +OK"
    ));
    assert_eq!(listener.reply(), "[message __redis__:invalidate [k]]");
}
