//! Time, memory and size limits.

use std::sync::atomic::{AtomicU32, Ordering};

use super::*;
use crate::clock::Clock;

const OUT_OF_TIME: &str = "-ERR script exceeded the time limit of 1s script: SHA";

/// Every reading is two timeouts after the last, as if the process kept being paused.
#[derive(Default)]
struct Leaping(AtomicU32);

impl Clock for Leaping {
    fn monotonic(&self) -> Duration {
        2 * TIMEOUT * self.0.fetch_add(1, Ordering::Relaxed)
    }

    fn wall(&self) -> Duration {
        Duration::ZERO
    }
}

fn hurried() -> Scripts {
    Scripts::new(TIMEOUT, MEMORY, Arc::new(Leaping::default()))
}

/// Runs `body`, and gives its reply and how many commands it sent.
fn count_calls(scripts: &Scripts, body: &str, budget: &mut Budget) -> (Reply, usize) {
    let (script, mut calls) = (scripts.compile(body.as_bytes()).unwrap(), 0);
    let reply = scripts.run(&script, &[], &[], budget, &mut |command| {
        calls += 1;
        fake_call(command)
    });
    (reply, calls)
}

/// `work` must end the script with `error`, whatever tries to catch it.
#[track_caller]
fn assert_unstoppable(scripts: &Scripts, work: &str, error: &str) {
    for catcher in [
        "work()",
        "pcall(work)",
        "pcall(pcall, work)",
        "xpcall(work, function() return 1 end)",
        "xpcall(work, redis.call)",
        "xpcall(error, work)",
        "coroutine.resume(coroutine.create(work))",
        "pcall(coroutine.wrap(work))",
        "pcall(table.sort, {1, 2}, work)",
        "pcall(string.gsub, 'a', 'a', work)",
    ] {
        let body = format!("local function work() {work} end {catcher} redis.call('ok')");
        assert_eq!(answer(scripts, &body), error, "{body}");
        assert_eq!(count_calls(scripts, &body, &mut Budget::default()).1, 0);
        assert_eq!(answer(scripts, "return redis.call('ok')"), "+OK");
    }
}

#[test]
fn nothing_holds_back_the_time_limit() {
    for work in [
        "while true do end",
        "while true do pcall(function() repeat until false end) end",
        "struct.size((' '):rep(1e6))",
        "while true do bit.bnot(1) end",
        "string.find(('a'):rep(60), ('a*'):rep(20) .. 'b')",
    ] {
        assert_unstoppable(&hurried(), work, OUT_OF_TIME);
    }
}

#[test]
fn nothing_holds_back_the_memory_limit() {
    let scripts = Scripts::new(TIMEOUT, 1 << 20, Arc::new(ManualClock::new()));
    for work in [
        "string.rep('x', 1e9)",
        "local t while true do t = {t} end",
        "local s = 'x' while true do s = s .. s end",
        "cjson.decode('[' .. ('[],'):rep(1e5) .. '1]')",
        "local t = ('x'):rep(1e4) for i = 1, 15 do t = {t, t, t} end cmsgpack.pack(t)",
        r"cmsgpack.unpack('\221\0\1\0\0' .. ('\144'):rep(2^16))",
        "local s = ('x'):rep(3e5) struct.pack(('s'):rep(9), s, s, s, s)",
        "local t = {} for i = 1, 9 do t[i] = cjson.encode({i, ('x'):rep(3e5)}) end",
    ] {
        let error = "-ERR script exceeded the memory limit of 1048576 bytes script: SHA";
        assert_unstoppable(&scripts, work, error);
    }
}

#[test]
fn a_pause_does_not_cut_a_short_script() {
    let body = "for i = 1, 50 do redis.call('echo', ('x'):rep(500)) end
        for i = 1, 2000 do end return 1";
    let outcome = count_calls(&hurried(), body, &mut Budget::default());
    assert_eq!(outcome, (Reply::Integer(1), 50));
}

#[test]
fn slow_steps_bring_the_clock_forward() {
    for (step, most_turns) in [
        ("", 64),
        ("local _ = tonumber(big)", 13),
        ("local _ = big:find('x', 1, true)", 13),
    ] {
        let big = if step.is_empty() {
            ""
        } else {
            "local big = ('1'):rep(2^22)"
        };
        let body = format!("{big} while true do {step} redis.call('ok') end");
        let (_, turns) = count_calls(&hurried(), &body, &mut Budget::default());
        assert!((1..=most_turns).contains(&turns), "{body}: {turns}");
    }
    let sums = "do local _ = big + 1 end ".repeat(300);
    let no_calls_or_loops = format!("local big = ('1'):rep(2^22) {sums}");
    assert_eq!(answer(&hurried(), &no_calls_or_loops), OUT_OF_TIME);
    let sort = "local t, a, b = {}, ('x'):rep(1e6), ('x'):rep(1e6 + 1)
        for i = 1, 40 do t[i] = i % 2 == 0 and a or b end table.sort(t)";
    assert_eq!(answer(&hurried(), sort), OUT_OF_TIME);
}

#[test]
fn one_slow_command_brings_the_clock_forward() {
    let (scripts, mut calls) = (hurried(), 0);
    for body in [
        "while true do redis.call('ok') end",
        "redis.call('ok') redis.call('ok')",
    ] {
        let script = scripts.compile(body.as_bytes()).unwrap();
        let reply = scripts.run(&script, &[], &[], &mut Budget::default(), &mut |_| {
            scripts.note_work(20_000);
            calls += 1;
            Reply::OK
        });
        assert!(matches!(reply, Reply::Error(text) if text.contains("time limit")));
        assert_eq!(std::mem::take(&mut calls), 1, "{body}");
    }
}

#[test]
fn a_long_script_ends_at_the_limit_and_not_before() {
    let clock = ManualClock::new();
    let scripts = Scripts::new(TIMEOUT, MEMORY, Arc::new(clock.clone()));
    let script = scripts
        .compile(b"while true do redis.call('ok') end")
        .unwrap();
    scripts.run(&script, &[], &[], &mut Budget::default(), &mut |_| {
        clock.advance(Duration::from_millis(1));
        Reply::OK
    });
    assert_eq!(clock.monotonic(), TIMEOUT);
}

#[test]
fn a_spent_budget_refuses_whole_scripts() {
    let native = "redis.call('ok') ".repeat(10);
    for body in ["for i = 1, 10 do redis.call('ok') end", &native] {
        let (scripts, mut budget) = (hurried(), Budget::default());
        let outcomes = Vec::from_iter((0..10).map(|_| count_calls(&scripts, body, &mut budget)));
        let refusal =
            "ERR script not run: this transaction's scripts exceeded the time limit of 1s";
        assert_eq!(outcomes[..7], vec![(Reply::Null, 10); 7]);
        assert_eq!(outcomes[7..], vec![(Reply::error(refusal), 0); 3]);
    }
}

#[test]
fn scripts_that_send_nothing_spend_the_budget_too() {
    for body in ["return 1 + 1", "return 1 * 2"] {
        let (scripts, mut budget) = (hurried(), Budget::default());
        let mut replies = (0..100).map(|_| count_calls(&scripts, body, &mut budget).0);
        assert_eq!(replies.position(|it| it != Reply::Integer(2)), Some(65));
    }
}

#[test]
fn garbage_does_not_reach_the_memory_limit() {
    let body = "for i = 1, 40 do local _ = ('x'):rep(8e6 + i) end return 1";
    assert_eq!(answer(&scripts(), body), ":1");
}

#[test]
fn memory_is_given_back() {
    let scripts = scripts();
    eval(&scripts, "return 1");
    assert!(scripts.vm.borrow().is_some());
    let body = "KEYS[1] = ('x'):rep(2e7) return #KEYS[1]";
    assert_eq!(answer(&scripts, body), ":20000000");
    assert!(scripts.vm.borrow().is_none());
}

#[test]
fn endless_recursion_is_an_error() {
    for body in [
        "local function f() return 1 + f() end f()",
        "local function f() string.gsub('a', 'a', f) end f()",
        "local function f() table.sort({1, 2}, f) end f()",
        "local function f() coroutine.wrap(f)() end f()",
        "local function f() error(select(2, pcall(f)), 0) end f()",
        "return setmetatable({}, {__index = function(t, k) return t[k] end}).x",
    ] {
        let answer = answer(&scripts(), body);
        assert!(answer.contains("stack overflow"), "{body}: {answer}");
    }
}

#[test]
fn oversized_values_are_refused() {
    check(
        "
        local t = {} t[1] = t return t => -ERR script's reply is circular or nested more than 100 deep script: SHA
        local t = {} t.map = {t} return t => -ERR script's reply is circular or nested more than 100 deep script: SHA
        local t = ('x'):rep(1e5) for i = 1, 60 do t = {t, t} end return t => -ERR script's reply is larger than 67108864 bytes script: SHA
        local t = {} t.t = t cjson.encode(t) => -ERR user_script:1: Cannot serialise, excessive nesting (101) @1
        local t = ('x'):rep(1e5) for i = 1, 60 do t = {t, t} end cjson.encode(t) => -ERR user_script:1: Cannot serialise: the JSON is longer than 33554432 bytes @1
        cjson.decode(('['):rep(1e6)) => -ERR user_script:1: Cannot decode JSON, excessive nesting (101) @1
        cmsgpack.unpack(('\\145'):rep(1e6)) => -ERR user_script:1: Cannot unpack, nested more than 100 deep. @1
        cmsgpack.unpack('\\221\\255\\255\\255\\255') => -ERR user_script:1: Missing bytes in input. @1
        return #cmsgpack.pack(cmsgpack.unpack(('\\161a'):rep(7000))) => :14000
        return #cmsgpack.pack(cmsgpack.unpack(('\\129\\161a'):rep(100) .. 'a')) => :49
        return redis.call('count', ('x'):rep(2^23)) => :1
        redis.call('count', ('x'):rep(2^23 + 1)) => -ERR a command's argument is longer than 8388608 bytes @1
        local s = ('x'):rep(2^23) redis.call('count', s, s, s, s) => -ERR a command is longer than 33554432 bytes @1
        string.find(('a'):rep(1e6), ('a'):rep(5e5) .. 'b', 1, true) => -ERR user_script:1: search too large: text length times pattern length exceeds 2^28 @1
        ",
    );
}

#[test]
fn conversions_are_timed_too() {
    for last in ["return t", "cjson.encode(t)", "cmsgpack.pack(t, t, t)"] {
        let body = format!("local t = {{}} for i = 1, 60 do t = {{t, t}} end {last}");
        assert_eq!(answer(&hurried(), &body), OUT_OF_TIME);
    }
}
