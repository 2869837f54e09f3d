//! Histories of one connection across a change of leader, which a simpler design gets wrong.

use std::rc::Rc;

use redis::Value;
use tokio::time::{Instant, sleep};

use super::dialogue::{ask, ask_once, connect, hear};
use super::stories::tell;
use super::world::{Client, Outcome, World, millis, simulate};

/// The requests run and commit, but their replies die with the leader.
async fn lose_replies(
    world: &World,
    client: &mut Client,
    [leader, gateway]: [usize; 2],
    lines: &str,
) {
    world.wires.cut.borrow_mut().insert((leader, gateway));
    client.send(lines).await;
    sleep(millis(100)).await;
    world.crash(leader, None);
}

/// The next leader has to load all that it knows from a snapshot.
async fn replace_from_snapshot(world: &Rc<World>, [leader, gateway, heir]: [usize; 3]) {
    world.crash(heir, None);
    for round in 0..20 {
        world
            .insist(leader, &format!("SET churn {round}{}", "x".repeat(2000)))
            .await;
    }
    sleep(millis(1200)).await;
    world.start(heir);
    world.insist(heir, "PING").await;
    world.wires.cut.borrow_mut().insert((leader, gateway));
    world.insist(leader, "SET churn over").await;
    world.crash(leader, None);
    world.insist(heir, "PING").await;
    assert_eq!(world.leader(), Some(heir));
}

#[test]
fn a_gateway_that_was_retired_cannot_have_a_request_run_again() {
    tell(async |world, [leader, gateway, other]| {
        let mut client = connect(world, gateway).await;
        lose_replies(world, &mut client, [leader, gateway], "INCR n").await;
        world.pause(gateway, true);
        // It must not be the next leader, whose link to the gateway stays cut.
        world.start(leader);
        sleep(millis(12_000)).await;
        if world.leader() == Some(leader) {
            world.crash(leader, None);
        }
        world.pause(gateway, false);
        assert_eq!(hear(&mut client, 1).await, "closed");
        assert_eq!(ask_once(world, gateway, "GET n").await, "1");
        assert_eq!(world.leader(), Some(other));
    });
}

#[test]
fn a_release_that_did_nothing_does_not_run_again_behind_its_acquire() {
    tell(async |world, [leader, gateway, _]| {
        let mut client = connect(world, gateway).await;
        let pipeline = "LOCK.RELEASE x me; LOCK.ACQUIRE x me 60000";
        lose_replies(world, &mut client, [leader, gateway], pipeline).await;
        assert_eq!(hear(&mut client, 1).await, "0");
        let token = hear(&mut client, 1).await;
        assert!(ask(&mut client, "LOCK.CHECK x me").await.contains(&token));
    });
}

#[test]
fn a_reply_with_no_effects_is_recorded_ahead_of_a_later_grant() {
    tell(async |world, [leader, gateway, _]| {
        let mut client = connect(world, gateway).await;
        world.insist(leader, "SET x other PX 60").await;
        let pipeline = "LOCK.RELEASE x me; LOCK.ACQUIRE x me 60000 WAIT 5000";
        lose_replies(world, &mut client, [leader, gateway], pipeline).await;
        assert_eq!(hear(&mut client, 1).await, "0");
        let token = hear(&mut client, 1).await;
        assert!(ask(&mut client, "LOCK.CHECK x me").await.contains(&token));
    });
}

#[test]
fn a_select_whose_reply_is_lost_still_holds() {
    tell(async |world, [leader, gateway, _]| {
        let mut client = connect(world, gateway).await;
        lose_replies(world, &mut client, [leader, gateway], "SELECT 1").await;
        assert_eq!(hear(&mut client, 1).await, "OK");
        assert_eq!(ask(&mut client, "SET x me NX").await, "OK");
        assert_eq!(ask_once(world, gateway, "EXISTS x").await, "0");
    });
}

#[test]
fn an_exec_whose_reply_is_lost_runs_once() {
    tell(async |world, [leader, gateway, _]| {
        let mut client = connect(world, gateway).await;
        assert_eq!(ask(&mut client, "MULTI; INCR n").await, "OK; QUEUED");
        lose_replies(world, &mut client, [leader, gateway], "EXEC").await;
        assert_eq!(hear(&mut client, 1).await, "[1]");
        assert_eq!(ask(&mut client, "GET n; EXEC").await, "1; ERR");
    });
}

#[test]
fn a_watch_breaks_exactly_if_its_key_changes_under_either_leader() {
    let cases = [
        ("PING", "PING", "[1]"),
        ("PEXPIRE k 70000", "PING", "nil"),
        ("PING", "PEXPIRE k 70000", "nil"),
        ("PING", "FLUSHALL", "nil"),
    ];
    for (before, after, executed) in cases {
        tell(async |world, [leader, gateway, other]| {
            let mut client = connect(world, gateway).await;
            let watching = ask(&mut client, "SET k a PX 60000; WATCH k; MULTI; DEL k").await;
            assert_eq!(watching, "OK; OK; OK; QUEUED");
            world.insist(other, before).await;
            world.crash(leader, None);
            world.insist(other, after).await;
            assert_eq!(
                ask(&mut client, "EXEC").await,
                executed,
                "{before}, {after}"
            );
        });
    }
}

#[test]
fn a_watcher_cannot_delete_the_lock_of_the_next_holder() {
    tell(async |world, [leader, gateway, other]| {
        let mut client = connect(world, gateway).await;
        assert_eq!(ask(&mut client, "SET k a PX 300; WATCH k").await, "OK; OK");
        world.crash(leader, None);
        assert_eq!(ask_once(world, other, "SET k b NX").await, "OK");
        let released = ask(&mut client, "MULTI; DEL k; EXEC; GET k").await;
        assert_eq!(released, "OK; QUEUED; nil; b");
    });
}

#[test]
fn a_subscriber_counts_until_well_after_its_member_has_closed_it() {
    tell(async |world, [leader, other, _]| {
        let mut holder = connect(world, leader).await;
        assert_eq!(
            ask(&mut holder, "SUBSCRIBE lock").await,
            "[subscribe lock 1]"
        );
        world.isolate(leader);
        let count = async || ask_once(world, other, "PUBSUB NUMSUB lock").await;
        assert_eq!(count().await, "[lock 1]");
        assert_eq!(hear(&mut holder, 1).await, "closed");
        sleep(millis(4000)).await;
        assert_eq!(count().await, "[lock 1]");
        sleep(millis(4000)).await;
        assert_eq!(count().await, "[lock 0]");
    });
}

#[test]
fn the_subscribers_of_a_member_that_stops_or_restarts_stop_counting_at_once() {
    for is_planned in [true, false] {
        tell(async |world, [leader, gateway, _]| {
            let mut holder = connect(world, gateway).await;
            ask(&mut holder, "SUBSCRIBE lock").await;
            if is_planned {
                world.terminate(gateway);
            } else {
                world.crash(gateway, None);
                sleep(millis(1)).await;
                world.start(gateway);
            }
            sleep(millis(700)).await;
            assert_eq!(
                ask_once(world, leader, "PUBSUB NUMSUB lock").await,
                "[lock 0]"
            );
        });
    }
}

#[test]
fn a_message_whose_push_dies_with_the_leader_arrives_once() {
    tell(async |world, [leader, gateway, other]| {
        let (mut subscriber, mut publisher) =
            (connect(world, gateway).await, connect(world, other).await);
        ask(&mut subscriber, "SUBSCRIBE news").await;
        lose_replies(world, &mut publisher, [leader, gateway], "PUBLISH news one").await;
        assert_eq!(hear(&mut publisher, 1).await, "1");
        assert_eq!(ask(&mut publisher, "PUBLISH news two").await, "1");
        assert_eq!(
            hear(&mut subscriber, 2).await,
            "[message news one]; [message news two]"
        );
    });
}

#[test]
fn a_client_that_tracks_keys_is_told_to_look_again() {
    tell(async |world, [leader, gateway, other]| {
        let mut client = connect(world, gateway).await;
        assert_eq!(
            ask(&mut client, "HELLO 3; CLIENT TRACKING ON; GET k").await,
            "map; OK; nil"
        );
        world.crash(leader, None);
        assert_eq!(hear(&mut client, 1).await, "invalidate [nil]");
        assert_eq!(ask(&mut client, "GET k").await, "nil");
        world.insist(other, "SET k v").await;
        assert_eq!(hear(&mut client, 1).await, "invalidate [[k]]");
    });
}

#[test]
fn a_transaction_that_needs_a_script_of_the_last_leader_does_not_run_by_halves() {
    tell(async |world, [leader, gateway, _]| {
        let mut client = connect(world, gateway).await;
        let by_sha = format!("EVALSHA {} 0", redis::Script::new("return(7)").get_hash());
        assert_eq!(
            ask(&mut client, &format!("EVAL return(7) 0; {by_sha}")).await,
            "7; 7"
        );
        world.crash(leader, None);
        let replies = ask(
            &mut client,
            &format!("{by_sha}; MULTI; INCR n; {by_sha}; EXEC"),
        )
        .await;
        assert_eq!(replies, "NOSCRIPT; OK; QUEUED; QUEUED; closed");
        assert_eq!(ask_once(world, gateway, "GET n").await, "nil");
    });
}

#[test]
fn a_reply_that_was_too_large_to_keep_closes_only_its_connection() {
    tell(async |world, [leader, gateway, _]| {
        let (mut large, mut small) = (connect(world, gateway).await, connect(world, gateway).await);
        world.wires.cut.borrow_mut().insert((leader, gateway));
        small.send("INCR m").await;
        let script = "EVAL \"redis.call('INCR','n') return string.rep('x',1100000)\" 0";
        lose_replies(world, &mut large, [leader, gateway], script).await;
        assert_eq!(hear(&mut large, 1).await, "closed");
        assert_eq!(hear(&mut small, 1).await, "1");
        assert_eq!(ask(&mut small, "MGET m n").await, "[1 1]");
    });
}

#[test]
fn a_password_in_a_transaction_stays_out_of_the_log() {
    tell(async |world, [leader, gateway, _]| {
        let mut client = connect(world, gateway).await;
        let queued = ask(&mut client, "MULTI; ECHO harmless; AUTH hunter2").await;
        assert_eq!(queued, "OK; QUEUED; QUEUED");
        let files = world.hosts[leader].disk.borrow().contents();
        let is_stored = |text: &str| {
            files
                .values()
                .any(|file| memchr::memmem::find(file, text.as_bytes()).is_some())
        };
        assert!(is_stored("harmless") && !is_stored("hunter2"));
        world.crash(leader, None);
        assert_eq!(ask(&mut client, "EXEC").await, "closed");
    });
}

#[test]
fn waiters_keep_their_order_and_their_deadlines() {
    let kinds = [
        (
            "LOCK.ACQUIRE k # 60000 WAIT 60000",
            "LOCK.ACQUIRE k late 1 WAIT 2000",
            "DEL k",
        ),
        ("BLPOP list 60", "BLPOP list 2", "RPUSH list item"),
        (
            "BLMOVE list to LEFT LEFT 60",
            "BRPOPLPUSH list to 2",
            "RPUSH list item",
        ),
        (
            "BLMPOP 60 1 list LEFT",
            "BLMPOP 2 1 list RIGHT",
            "RPUSH list item",
        ),
        ("BZPOPMIN set 60", "BZPOPMAX set 2", "ZADD set 1 item"),
        (
            "BZMPOP 60 1 set MIN",
            "BZMPOP 2 1 set MAX",
            "ZADD set 1 item",
        ),
    ];
    for (wait, short_wait, serve) in kinds {
        tell(async |world, [leader, one, other]| {
            world.insist(leader, "SET k holder").await;
            let mut waiters = Vec::new();
            // They queue in the reverse of the order in which they connect and are attached.
            for host in [one, other, one, other] {
                waiters.insert(0, connect(world, host).await);
            }
            for (number, waiter) in waiters.iter_mut().enumerate() {
                waiter.send(&wait.replace('#', &number.to_string())).await;
                sleep(millis(30)).await;
            }
            let (mut late, asked) = (connect(world, one).await, Instant::now());
            late.send(short_wait).await;
            sleep(millis(500)).await;
            world.crash(leader, None);
            assert_eq!(hear(&mut late, 1).await, "nil");
            assert!(
                (2000..2200).contains(&asked.elapsed().as_millis()),
                "{:?}",
                asked.elapsed()
            );
            for waiter in &mut waiters {
                world.insist(one, serve).await;
                waiter.patience = millis(100);
                assert!(
                    matches!(waiter.next().await, Outcome::Reply(reply) if reply != Value::Nil)
                );
            }
        });
    }
}

#[test]
fn a_field_keeps_its_deadline_under_a_new_leader() {
    tell(async |world, [leader, gateway, _]| {
        let mut client = connect(world, gateway).await;
        let asked = Instant::now();
        let take = "HSET k kept 1; HSETEX k PX 3000 FIELDS 1 holder 1";
        assert_eq!(ask(&mut client, take).await, "1; 1");
        world.crash(leader, None);
        while ask(&mut client, "HEXISTS k holder").await == "1" {
            assert!(asked.elapsed() < millis(6000), "it has not ended");
            sleep(millis(20)).await;
        }
        assert!(asked.elapsed() >= millis(3000), "it has ended early");
        assert_eq!(ask(&mut client, "HKEYS k").await, "[kept]");
    });
}

#[test]
fn a_blocked_pop_whose_reply_dies_with_the_leader_takes_once() {
    let (list, set) = (("RPUSH k x y", "LLEN k"), ("ZADD k 1 x 2 y", "ZCARD k"));
    for (wait, (serve, count), reply) in [
        ("BLMOVE k to LEFT LEFT 0", list, "x"),
        ("BLMPOP 0 1 k RIGHT", list, "[k [y]]"),
        ("BZPOPMIN k 0", set, "[k x 1]"),
        ("BZMPOP 0 1 k MAX", set, "[k [[y 2]]]"),
    ] {
        tell(async |world, [leader, gateway, other]| {
            let mut client = connect(world, gateway).await;
            client.send(wait).await;
            sleep(millis(30)).await;
            world.wires.cut.borrow_mut().insert((leader, gateway));
            world.insist(other, serve).await;
            world.crash(leader, None);
            assert_eq!(hear(&mut client, 1).await, reply);
            assert_eq!(ask(&mut client, count).await, "1");
        });
    }
}

#[test]
fn a_waiter_that_comes_back_late_has_its_place_and_is_granted_nothing_meanwhile() {
    tell(async |world, [leader, away, _]| {
        let (mut first, mut second) = (connect(world, away).await, connect(world, leader).await);
        world.insist(leader, "SET k holder").await;
        for (client, owner) in [(&mut first, "first"), (&mut second, "second")] {
            client
                .send(&format!("LOCK.ACQUIRE k {owner} 60000 WAIT 60000"))
                .await;
            sleep(millis(30)).await;
        }
        world.isolate(away);
        sleep(millis(1500)).await;
        assert!(
            !ask_once(world, leader, "LOCK.INFO k")
                .await
                .contains("first")
        );
        world.heal();
        sleep(millis(1200)).await;
        world.insist(leader, "DEL k").await;
        assert!(hear(&mut first, 1).await.parse::<u64>().is_ok());
        assert_eq!(ask_once(world, leader, "GET k").await, "first");
    });
}

#[test]
fn sessions_holders_and_history_are_in_snapshots() {
    tell(async |world, hosts @ [_, gateway, heir]| {
        let (mut client, mut subscriber) =
            (connect(world, gateway).await, connect(world, gateway).await);
        let id = ask(&mut client, "CLIENT ID").await;
        ask(
            &mut client,
            "CLIENT SETNAME billing; CONFIG SET notify-keyspace-events Eg",
        )
        .await;
        ask(
            &mut client,
            "SET plain a; LOCK.ACQUIRE shared a 60000 SHARED; SET gone a PX 1",
        )
        .await;
        let token = ask(&mut client, "LOCK.ACQUIRE stuck a 60000").await;
        ask(
            &mut client,
            &format!("LOCK.BREAK stuck {token} REASON hung; MULTI; DEL plain"),
        )
        .await;
        ask(&mut subscriber, "PSUBSCRIBE __keyevent*").await;
        replace_from_snapshot(world, hosts).await;

        let origin = format!("address client-of-m{gateway}:1 client_name billing");
        for line in [
            "LOCK.INFO plain",
            "LOCK.INFO shared",
            "LOCK.HISTORY MATCH gone",
        ] {
            assert!(
                ask_once(world, heir, line).await.contains(&origin),
                "{line}"
            );
        }
        let broken = format!("broken_by client-of-m{gateway}:1 billing reason hung");
        assert!(
            ask_once(world, heir, "LOCK.HISTORY")
                .await
                .contains(&broken)
        );
        let replies = ask(&mut client, "EXEC; CLIENT GETNAME; CLIENT ID").await;
        assert_eq!(replies, format!("[1]; billing; {id}"));
        assert_eq!(
            hear(&mut subscriber, 1).await,
            "[pmessage __keyevent* __keyevent@0__:del plain]"
        );
    });
}

#[test]
fn with_no_leader_a_request_is_held_for_a_time_and_dropped_if_its_client_gives_up() {
    tell(async |world, [leader, gateway, _]| {
        let (mut idle, mut refused) =
            (connect(world, gateway).await, connect(world, gateway).await);
        let (mut hasty, mut held) = (connect(world, gateway).await, connect(world, gateway).await);
        world.isolate(gateway);
        sleep(millis(1100)).await;
        held.send("INCR held").await;
        hasty.patience = millis(100);
        assert_eq!(ask(&mut hasty, "INCR hasty").await, "closed");
        sleep(millis(10)).await;
        world.heal();
        assert_eq!(hear(&mut held, 1).await, "1");

        world.isolate(gateway);
        sleep(millis(1100)).await;
        assert_eq!(
            ask(&mut refused, "INCR refused; PING").await,
            "CLUSTERDOWN; CLUSTERDOWN"
        );
        assert_eq!(hear(&mut refused, 1).await, "closed");
        world.heal();
        world.insist(gateway, "PING").await;
        assert_eq!(
            ask(&mut idle, "MGET held hasty refused").await,
            "[1 nil nil]"
        );
        assert_eq!(world.leader(), Some(leader));
    });
}

#[test]
fn a_stalled_member_drops_the_request_of_a_client_that_has_hung_up() {
    tell(async |world, [leader, gateway, _]| {
        let (mut hasty, mut patient) =
            (connect(world, gateway).await, connect(world, gateway).await);
        world.pause(gateway, true);
        sleep(millis(1)).await;
        patient.send("INCR patient").await;
        hasty.patience = millis(300);
        assert_eq!(ask(&mut hasty, "INCR hasty").await, "closed");
        sleep(millis(10)).await;
        world.pause(gateway, false);
        assert_eq!(hear(&mut patient, 1).await, "1");
        assert_eq!(ask_once(world, leader, "GET hasty").await, "nil");
    });
}

#[test]
fn a_member_that_stops_answers_what_it_has_taken() {
    tell(async |world, [leader, other, _]| {
        let mut client = connect(world, leader).await;
        client.send("INCR n; INCR n").await;
        sleep(millis(3)).await;
        world.terminate(leader);
        assert_eq!(hear(&mut client, 3).await, "1; 2; closed");
        assert_eq!(ask_once(world, other, "GET n").await, "2");
    });
}

#[test]
fn a_killed_subscriber_counts_until_its_member_has_closed_it() {
    for is_cut_off in [false, true] {
        tell(async |world, [leader, gateway, _]| {
            let mut holder = connect(world, gateway).await;
            let id = ask(&mut holder, "CLIENT ID").await;
            ask(&mut holder, "SUBSCRIBE lock").await;
            if is_cut_off {
                world.isolate(gateway);
            }
            assert_eq!(
                ask_once(world, leader, &format!("CLIENT KILL ID {id}")).await,
                "1"
            );
            sleep(millis(500)).await;
            let count = ask_once(world, leader, "PUBSUB NUMSUB lock").await;
            assert_eq!(count, format!("[lock {}]", u8::from(is_cut_off)));
            assert_eq!(hear(&mut holder, 1).await, "closed");
            world.heal();
            world.insist(gateway, "PING").await;
            assert_eq!(
                ask_once(world, leader, "PUBSUB NUMSUB lock").await,
                "[lock 0]"
            );
        });
    }
}

#[test]
fn waiters_keep_their_order_when_their_return_takes_many_turns() {
    simulate(0, 3, async |world| {
        world.reading_time.set(millis(2));
        world.form().await;
        let leader = world.leader().unwrap();
        let mut holder = connect(&world, (leader + 1) % 3).await;
        ask(&mut holder, "SET k holder").await;
        let mut waiters = Vec::new();
        for number in 0..8 {
            let mut waiter = connect(&world, (leader + 1) % 3).await;
            waiter
                .send(&format!(
                    "LOCK.ACQUIRE k {number} 9999999 WAIT 9999999; DEL k"
                ))
                .await;
            waiters.push(waiter);
        }
        ask(&mut holder, "PING").await;
        world.crash(leader, None);
        assert_eq!(ask(&mut holder, "DEL k").await, "1");
        let mut tokens = Vec::new();
        for waiter in &mut waiters {
            tokens.push(hear(waiter, 1).await.parse::<u64>().unwrap());
        }
        assert!(tokens.is_sorted(), "{tokens:?}");
    });
}

#[test]
fn a_member_that_restarts_serves_clients_though_commits_take_seconds() {
    tell(async |world, [_, gateway, _]| {
        world.crash(gateway, None);
        world
            .hosts
            .iter()
            .for_each(|host| host.disk_delay.set(millis(1200)));
        sleep(millis(1)).await;
        world.start(gateway);
        assert!(world.serves_within(&[gateway], millis(40_000)).await);
    });
}

#[test]
fn an_observer_keeps_its_deadline_and_its_news_across_a_change_of_leader() {
    tell(async |world, [leader, gateway, other]| {
        let mut patient = connect(world, gateway).await;
        let mut hasty = connect(world, gateway).await;
        let token = ask_once(world, leader, "LOCK.ACQUIRE k a 60000").await;
        let observe = |wait: u32| format!("LOCK.OBSERVE k {token} WAIT {wait}");
        let began = Instant::now();
        patient.send(&observe(25_000)).await;
        hasty.send(&observe(10_000)).await;
        sleep(millis(6000)).await;
        world.crash(leader, None);
        assert_eq!(hear(&mut hasty, 1).await, format!("[{token} a]"));
        let waited = began.elapsed();
        assert!(
            millis(10_000) <= waited && waited < millis(13_000),
            "{waited:?}"
        );
        world.insist(other, "DEL k").await;
        assert_eq!(hear(&mut patient, 1).await, "[0 nil]");
        assert!(began.elapsed() < millis(14_000));
    });
}
