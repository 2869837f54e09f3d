//! Scripts against a fake `redis.call` and a fake clock. Expected texts are Redis 8.8's.

mod answers;
mod cache;
mod edges;
mod limits;
mod native;
mod sandbox;

use std::sync::Arc;
use std::time::Duration;

use super::{Budget, Call, Replies, Script, Scripts, Sha};
use crate::clock::ManualClock;
use crate::resp::{Protocol, Reply, encode};

const TIMEOUT: Duration = Duration::from_secs(1);
const MEMORY: usize = 64 << 20;
const WRONGTYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";

fn scripts() -> Scripts {
    Scripts::new(TIMEOUT, MEMORY, Arc::new(ManualClock::new()))
}

/// Each command stands for one kind of reply.
fn fake_call(command: &[&[u8]]) -> Reply {
    let pair = || vec![(Reply::bulk("a"), Reply::Double(1.5))];
    match command[0] {
        b"echo" => Reply::bulks(&command[1..]),
        b"count" => Reply::count(command.len() - 1),
        b"ok" => Reply::OK,
        b"null" => Reply::Null,
        b"nulls" => Reply::Array(vec![Reply::Null, Reply::NullArray, Reply::Integer(3)]),
        b"score" => Reply::Double(1e17),
        b"map" => Reply::Map(pair()),
        b"pairs" => Reply::Pairs(pair()),
        _ => Reply::error(WRONGTYPE),
    }
}

/// Runs a script in the VM, even if it could do without.
fn interpret(
    scripts: &Scripts,
    script: &Script,
    [keys, args]: [&[&[u8]]; 2],
    call: &mut Call,
) -> Reply {
    scripts.meter.start(&mut Budget::default());
    scripts.interpret(script, keys, args, call)
}

/// The interpreter's reply. The native path must give it too.
fn eval(scripts: &Scripts, body: &str) -> Reply {
    let (keys, args): (&[&[u8]], &[&[u8]]) = (&[b"key"], &[b"one", b"\xff\0"]);
    let script = match scripts.compile(body.as_bytes()) {
        Ok(script) => script,
        Err(reply) => return reply,
    };
    let reply = interpret(scripts, &script, [keys, args], &mut fake_call);
    if script.native().is_some() {
        let native = scripts.run(&script, keys, args, &mut Budget::default(), &mut fake_call);
        assert_eq!(native, reply, "{body}");
    }
    reply
}

/// The reply on RESP2, with a space for each line end and `SHA` for the script's name.
fn answer(scripts: &Scripts, body: &str) -> String {
    let mut wire = bytes::BytesMut::new();
    encode(&eval(scripts, body), Protocol::Resp2, &mut wire);
    let text = String::from_utf8_lossy(&wire).replace("\r\n", " ");
    let sha = Sha::of(body.as_bytes()).to_string();
    text.trim_end().replace(&sha, "SHA")
}

/// Checks lines of `script => answer`. `¶` is a newline, `@N` the suffix of an error on line N.
#[track_caller]
fn check(cases: &str) {
    let scripts = scripts();
    for case in cases.trim().lines() {
        let (body, expected) = case.trim().split_once(" => ").expect(case);
        let expected = match expected.rsplit_once(" @") {
            Some((error, line)) => format!("{error} script: SHA, on @user_script:{line}."),
            None => expected.into(),
        };
        let expected = expected.replace("WRONGTYPE", WRONGTYPE);
        assert_eq!(
            answer(&scripts, &body.replace('¶', "\n")),
            expected,
            "{body}"
        );
    }
}
