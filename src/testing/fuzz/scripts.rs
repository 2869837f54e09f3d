//! Scripts' text, and the values that pass between Rust and Luau.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::SystemClock;
use crate::resp::{Protocol, Reply, encode};
use crate::script::{Budget, Scripts};

/// Each hands its arguments to another part of `script/raw.rs` or of the conversions.
const BODIES: [&str; 12] = [
    "return redis.pcall(unpack(ARGV))",
    "return {pcall(redis.call, tonumber(ARGV[1]), tonumber(ARGV[2]) or {})}",
    "return cjson.encode(cjson.decode(ARGV[1]))",
    "return cjson.decode(ARGV[1])",
    "error(redis.pcall(ARGV[1]))",
    "return {string[ARGV[1]](unpack(ARGV, 2))}",
    "return {coroutine.wrap(redis.call)(string.rep(ARGV[1], ARGV[2]))}",
    "math.randomseed(ARGV[1]) return math.random(unpack(ARGV, 2))",
    "return cmsgpack.pack(cmsgpack.unpack(ARGV[1]))",
    "return {struct.unpack(ARGV[1], struct.pack(unpack(ARGV)))}",
    "return {pcall(struct.size, ARGV[1]), struct.unpack(unpack(ARGV))}",
    "redis.setresp(3) return redis.pcall(ARGV[1])",
];

thread_local! {
    /// One sandbox serves every input, as it serves every client.
    static SCRIPTS: Scripts = Scripts::new(Duration::from_millis(50), 4 << 20, Arc::new(SystemClock::new()));
}

fn run(body: &[u8], args: &[&[u8]], call: &mut dyn FnMut(&[&[u8]]) -> Reply) -> Reply {
    let reply = SCRIPTS.with(|scripts| match scripts.compile(body) {
        Ok(script) => scripts.run(&script, args, args, &mut Budget::default(), call),
        Err(refusal) => refusal,
    });
    for protocol in [Protocol::Resp2, Protocol::Resp3] {
        encode(&reply, protocol, &mut bytes::BytesMut::new());
    }
    reply
}

/// Any text compiles and runs, or is refused.
pub fn script_text(input: &[u8]) {
    run(input, &[b"a", b"1"], &mut |words| Reply::bulks(words));
}

/// Lines. The first picks a script and spells the reply to its calls, and the rest are arguments.
pub fn script_values(input: &[u8]) {
    let lines: Vec<&[u8]> = input.split(|byte| *byte == b'\n').take(64).collect();
    let ([choice, spelling @ ..], args @ [_, ..]) = (lines[0], &lines[1..]) else {
        return;
    };
    let reply = any_reply(&mut &*spelling, 0);
    let body = BODIES[usize::from(*choice) % BODIES.len()];
    run(body.as_bytes(), args, &mut |_| reply.clone());

    let echoed = run(b"return redis.call(unpack(KEYS))", args, &mut |words| {
        Reply::bulks(words)
    });
    let timed_out = matches!(&echoed, Reply::Error(text) if text.contains("time limit"));
    assert!(timed_out || echoed == Reply::bulks(args), "{echoed:?}");
}

fn any_reply(spelling: &mut &[u8], depth: usize) -> Reply {
    let byte = spelling.split_off_first().copied().unwrap_or(0);
    let (kind, count) = (byte % 16, usize::from(byte / 16));
    if kind >= 10 && depth < 8 {
        let mut next = || any_reply(spelling, depth + 1);
        return match kind {
            10 => Reply::Map((0..count).map(|_| (next(), next())).collect()),
            11 => Reply::Pairs((0..count).map(|_| (next(), next())).collect()),
            12 => Reply::Set((0..count).map(|_| next()).collect()),
            _ => Reply::Array((0..count).map(|_| next()).collect()),
        };
    }
    let bytes = spelling.split_off(..count).unwrap_or_default();
    let text = || String::from_utf8_lossy(bytes).into_owned();
    let bits = bytes
        .iter()
        .fold(0, |bits, byte| bits << 8 | u64::from(*byte));
    match kind {
        0 => Reply::Null,
        1 => Reply::NullArray,
        2 => Reply::Status(text().into()),
        3 => Reply::error(text()),
        4 => Reply::Text(text()),
        5 => Reply::Integer(bits as i64),
        6 => Reply::Double(f64::from_bits(bits)),
        _ => Reply::bulk(bytes),
    }
}
