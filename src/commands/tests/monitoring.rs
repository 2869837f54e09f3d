//! The counts in INFO, SLOWLOG, LATENCY and MONITOR.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::rights::Teams;
use super::story::{Story, story};
use crate::budget::Budget;
use crate::clock::{Clock, LeaseClock, ManualClock};
use crate::commands::Settings;
use crate::commit::memory::Memory;
use crate::engine::Engine;
use crate::table::Table;
use crate::testing::rig::{Rig, settings};
use crate::users::Listed;

const USERS: &str = "
    user a on nopass ~a:* &* +@all
    user b on >secret nopass ~b:* &* +@all
    user deaf on nopass ~* +@all
    user plain on nopass ~* &* +@all -@admin
    user root on nopass ~* &* +@all
";

/// Each reading is this many microseconds after the last.
#[derive(Default)]
struct Ticking {
    step: AtomicU64,
    now: AtomicU64,
    readings: AtomicU64,
}

impl Clock for Ticking {
    fn monotonic(&self) -> Duration {
        self.readings.fetch_add(1, Ordering::Relaxed);
        let step = self.step.load(Ordering::Relaxed);
        Duration::from_micros(self.now.fetch_add(step, Ordering::Relaxed))
    }

    fn wall(&self) -> Duration {
        Duration::from_secs(1000)
    }
}

fn ticking(step: u64) -> (Story, Arc<Ticking>) {
    let (clock, mut table) = (Arc::new(Ticking::default()), Table::default());
    clock.step.store(step, Ordering::Relaxed);
    let lease_clock = LeaseClock::new(clock.clone());
    let commit = Box::new(Memory::new(&mut table, &lease_clock, Duration::ZERO));
    let mut story = Story::new(settings());
    let engine = Engine::new(settings(), table, lease_clock, commit);
    story.rig = Rig::new(engine, ManualClock::new());
    (story, clock)
}

#[test]
fn a_long_pipeline_is_timed_by_a_sample_that_adds_up() {
    let (mut story, clock) = ticking(2);
    let client = story.client("a");
    let mut readings = 0;
    // The second round is past the first calls, and ends with a call that is timed.
    for calls in [1000, 127 * 20] {
        readings = clock.readings.load(Ordering::Relaxed);
        (0..calls).for_each(|_| story.rig.send(client, &["SET", "k", "v"]));
        for _ in 0..calls {
            while story.rig.reply(client).is_none() {
                story.rig.turn().unwrap();
            }
        }
    }
    assert!(clock.readings.load(Ordering::Relaxed) - readings < 127 * 20 / 10);
    story
        .tell("a: INFO commandstats -> ...cmdstat_set:calls=3540,usec=7080,usec_per_call=2.00,...");
}

#[test]
fn a_slow_request_is_logged_counted_once_and_noted_as_a_spike() {
    let (mut story, clock) = ticking(0);
    story.tell("a: CLIENT SETNAME worker -> OK");
    clock.step.store(20_000, Ordering::Relaxed);
    // Two readings in dispatch and the engine's own make three steps.
    story.tell("a: KEYS * -> []");
    clock.step.store(0, Ordering::Relaxed);
    story.tell(
        "a: SLOWLOG GET -> [[0 1000 60000 [KEYS *] client:1 worker]]
         a: INFO commandstats -> ...cmdstat_keys:calls=1,usec=60000,...
         a: LATENCY LATEST -> [[command 1000 60 60] [turn 1000 ...]]
         a: LATENCY HISTORY command -> [[1000 60]]
         a: LATENCY RESET COMMAND other -> 1
         a: LATENCY RESET -> 1
         a: SLOWLOG RESET -> OK
         a: CONFIG SET slowlog-log-slower-than -1 latency-monitor-threshold 0 -> OK",
    );
    clock.step.store(20_000, Ordering::Relaxed);
    story.tell(
        "a: KEYS * -> []
         a: SLOWLOG LEN -> 0
         a: LATENCY LATEST -> []",
    );
}

#[test]
fn rates_follow_the_last_seconds() {
    story(
        "a: PING -> PONG
         +1000
         a: PING -> PONG
         a: PING -> PONG
         a: PING -> PONG
         +2000
         a: INFO stats -> ...instantaneous_ops_per_sec:2\r...
         +60000
         a: INFO stats -> ...instantaneous_ops_per_sec:0\r...",
    );
}

#[test]
fn made_up_error_codes_are_bounded_and_name_nothing() {
    let mut story = Story::new(settings());
    story.tell("a: EVAL `return {err = 'b:secret is held'}` 0 -> -b:secret is held");
    for number in 0..200 {
        let code = String::from_iter([number / 26, number % 26].map(|it| char::from(b'A' + it)));
        story.tell(&format!(
            "a: EVAL `return {{err = '{code} x'}}` 0 -> -{code} x"
        ));
    }
    let client = story.client("a");
    let reply = story.rig.call(client, "INFO errorstats").unwrap();
    let text = story.show(&reply);
    assert_eq!(text.matches("errorstat_").count(), 128);
    assert!(
        text.contains("errorstat_ERR:count=74\r") && !text.contains("secret"),
        "{text}"
    );
}

#[test]
fn the_slow_log_is_bounded() {
    story(
        "a: CONFIG SET slowlog-max-len 1025 -> -ERR ... between 0 and 1024 inclusive
         a: CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 2 -> OK
         a: ECHO 1 -> 1
         a: SET k v -> OK
         a: NOSUCH secret -> -ERR unknown command ...
         a: SLOWLOG GET -1 -> [[2 ... [SET k v] ...] [1 ... [ECHO 1] client:1 ]]",
    );
}

#[test]
fn a_user_is_shown_the_requests_of_others_only_if_it_may_read_everything() {
    Teams::new(USERS, settings(), "a a2 b deaf plain root root2")
        .story
        .tell(
            r#"root2: CONFIG SET slowlog-log-slower-than 0 -> OK
         plain: MONITOR -> -NOPERM ...
         plain: SLOWLOG GET -> -NOPERM ...
         b: SET b:1 v -> OK
         a2: SET a:1 v -> OK
         a: SLOWLOG GET -> [[2 1893456000 0 [SET a:1 v] client:2 ]]
         a: SLOWLOG RESET -> OK
         deaf: SLOWLOG LEN -> 0
         root: SLOWLOG GET -> [... [SET b:1 v] ...]
         a: MONITOR -> OK
         deaf: MONITOR -> OK
         root: MONITOR -> OK
         b: GET b:1 -> v
         root -> 1893456000.000000 [0 client:3] "GET" "b:1"
         a2: GET b:1 -> -NOPERM ...
         a2: GET a:1 -> v
         a -> ... "GET" "a:1"
         root -> ... "GET" "a:1"
         root: AUTH plain x -> OK
         b: GET b:1 -> v"#,
        );
}

#[test]
fn a_monitor_that_loses_its_right_is_closed() {
    let settings = settings();
    let users = settings.users.clone();
    let mut story = Teams::new(USERS, settings, "a root").story;
    story.tell("a: MONITOR -> OK\n root: CLIENT LIST -> ...flags=O...");
    let fewer = USERS.replacen("+@all", "+@all -monitor", 1);
    users.replace(Listed::parse(fewer.as_bytes(), true).unwrap());
    story.tell("root: INFO clients -> ...connected_clients:1\r...");
}

#[test]
fn no_password_is_shown_wherever_it_stands() {
    let mut story = Teams::new(USERS, settings(), "root root2").story;
    story.tell("root: CONFIG SET slowlog-log-slower-than 0 -> OK\n root2: MONITOR -> OK");
    let requests = "AUTH b secret, auth secret, HELLO 3 AUTH b secret, HELLO secret, HELLO 2 secret, \
        secret, AUTH root secret, ACL SETUSER b >secret, ACL DRYRUN b AUTH secret, \
        CONFIG SET requirepass secret, COMMAND GETKEYS AUTH secret, MULTI, AUTH b secret, EXEC, \
        EVAL return(redis.call('auth',('terces'):reverse())) 0";
    let [client, monitor, root] = ["other", "root2", "root"].map(|name| story.client(name));
    for request in requests.split(", ") {
        // A wrong password is answered late.
        story.rig.call(client, request);
        story.rig.advance(60_000);
    }
    let log = story.rig.call(root, "SLOWLOG GET -1").unwrap();
    let lines = Vec::from_iter(std::iter::from_fn(|| story.rig.reply(monitor)));
    for shown in [log, redis::Value::Array(lines)].map(|it| story.show(&it)) {
        assert!(
            shown.matches("(redacted)").count() > 10 && !shown.contains("secret"),
            "{shown}"
        );
    }
}

#[test]
fn monitors_are_few_and_their_lines_short() {
    let mut story = Story::new(settings());
    (0..8).for_each(|number| story.tell(&format!("m{number}: MONITOR -> OK")));
    story.tell("late: MONITOR -> -ERR at most 8 clients may MONITOR at once");
    (0..8).for_each(|number| story.tell(&format!("m{number} drops")));
    let (long, many) = ("x".repeat(1030), "k ".repeat(100));
    story.tell(&format!(
        r#"late: MONITOR -> OK
           a: EXISTS {long} {many} -> 0
           late -> ..."EXISTS" "xx...x... (6 more bytes)" "k" ... "k" "... (39 more arguments)"
           late: RESET -> RESET
           a: PING -> PONG"#
    ));
}

#[test]
fn monitors_are_shown_only_the_start_of_a_long_script() {
    let mut story = Story::new(settings());
    story.tell("m: MONITOR -> OK");
    let [client, monitor] = ["a", "m"].map(|name| story.client(name));
    let script = "for i = 1, 2000 do redis.call('echo', ('x'):rep(988)) end";
    story.rig.send(client, &["EVAL", script, "0"]);
    story.rig.turn().unwrap();
    let lines = Vec::from_iter(std::iter::from_fn(|| story.rig.reply(monitor)));
    assert!((1020..1030).contains(&lines.len()), "{}", lines.len());
    assert!(
        story
            .show(&lines[lines.len() - 1])
            .ends_with("are not shown)\"")
    );
}

#[test]
fn a_monitor_that_does_not_read_is_closed() {
    let mut story = Story::new(Settings {
        client_budget: Budget::new(1 << 19),
        ..settings()
    });
    story.tell("m: MONITOR -> OK");
    let client = story.client("a");
    let script = "for i = 1, 2000 do redis.call('echo', ('x'):rep(1000)) end";
    story.rig.send(client, &["EVAL", script, "0"]);
    story.rig.turn().unwrap();
    assert_eq!(story.rig.reply(client), Some(redis::Value::Nil));
    story.tell("a: INFO -> ...connected_clients:1\r...evicted_clients:1\r...");
}
