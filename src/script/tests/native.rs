//! The native path against the interpreter.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

/// Spellings that must run natively. Spaces part the tokens.
const SHAPES: [&str; 8] = [
    "if GET == ARGV [ 1 ] then return ACT else return 0 end",
    "if ( ARGV [ 1 ] == GET ) then ACT ; return 1 ; end ; return - 1 ;",
    "if GET == ARGV [ 1 ] then return ACT end",
    "if GET ~= ARGV [ 1 ] then return false else ACT return true end",
    "local held = GET if held == ARGV [ 1 ] then ACT end",
    "local held = GET if not held or held ~= ARGV [ 1 ] then return 0 end ACT return 1",
    "local held = GET if held and held == ARGV [ 1 ] then return ACT end return nil",
    "--[[note\n]] local held = GET --note\n if held ~= ARGV [ 1 ] then return 2 end return ACT",
];
const GETS: [&str; 2] = ["'get' , KEYS [ 1 ]", "\"GET\" , KEYS [ 1 ]"];
const ACTIONS: [&str; 4] = [
    "'del' , KEYS [ 1 ]",
    "\"UnLink\" , KEYS [ 1 ]",
    "'PEXPIRE' , KEYS [ 1 ] , ARGV [ 2 ]",
    "'expire' , KEYS [ 1 ] , ARGV [ 2 ]",
];
/// Each list holds tokens that can stand for one another and still compile.
const SWAPS: [&[&str]; 8] = [
    &["==", "~=", "<", ".."],
    &["and", "or"],
    &["not", "", "-"],
    &["call", "pcall"],
    &[
        "0",
        "1",
        "2",
        "01",
        "1.5",
        "1e1",
        "0x1",
        "4294967296",
        "'1'",
        "nil",
        "true",
        "held",
    ],
    &["KEYS", "ARGV", "held", "redis", "other"],
    &[
        "'get'",
        "'del'",
        "'expire'",
        "'getdel'",
        "'g\\101t'",
        "[[get]]",
        "ARGV [ 1 ]",
        "''",
    ],
    &[
        "return",
        "",
        "else",
        "end",
        ";",
        "local held =",
        "--",
        "--[=[",
        "--\r",
        "\0",
    ],
];

fn spell(shape: &str, get: &str, action: &str) -> String {
    let command = |words| format!("redis . call ( {words} )");
    shape
        .replace("GET", &command(get))
        .replace("ACT", &command(action))
}

/// A known spelling with up to two tokens changed, laid out over random lines.
fn near_misses() -> impl Strategy<Value = String> {
    let spelling = (select(&SHAPES[..]), select(&GETS[..]), select(&ACTIONS[..]));
    let changes = prop::collection::vec(any::<(Index, Index)>(), 0..3);
    let gaps = prop::collection::vec(select(&[" ", " ", "\t", "\n", "\r\n"][..]), 1..12);
    (spelling, changes, gaps).prop_map(|((shape, get, action), changes, gaps)| {
        let text = spell(shape, get, action);
        let mut tokens = Vec::from_iter(text.split(' '));
        let swaps = |token: &str| SWAPS.into_iter().find(|swaps| swaps.contains(&token));
        let places =
            Vec::from_iter((0..tokens.len()).filter_map(|at| Some((at, swaps(tokens[at])?))));
        for (place, choice) in changes {
            let (at, swaps) = *place.get(&places);
            tokens[at] = *choice.get(swaps);
        }
        let spaced = tokens.iter().zip(gaps.iter().cycle());
        spaced.flat_map(|(token, gap)| [*token, gap]).collect()
    })
}

/// The reply, and the commands sent, when commands get `replies` in turn.
fn trace(
    replies: [&Reply; 2],
    run: impl FnOnce(&mut crate::script::Call) -> Reply,
) -> (Reply, Vec<Reply>) {
    let mut sent = Vec::new();
    let reply = run(&mut |command| {
        sent.push(Reply::bulks(command));
        replies[usize::from(sent.len() > 1)].clone()
    });
    (reply, sent)
}

#[test]
fn usual_spellings_run_without_the_vm() {
    let scripts = scripts();
    for shape in SHAPES {
        for (get, action) in GETS.into_iter().cycle().zip(ACTIONS) {
            let spaced = spell(shape, get, action);
            let tight = ["(", ")", "[", "]", ".", ","]
                .iter()
                .fold(spaced.clone(), |text, mark| {
                    text.replace(&format!(" {mark}"), mark)
                        .replace(&format!("{mark} "), mark)
                });
            for body in [spaced, tight] {
                let script = scripts.compile(body.as_bytes()).expect(&body);
                let (_, sent) = trace([&Reply::bulk("me"), &Reply::Integer(1)], |call| {
                    scripts.run(
                        &script,
                        &[b"k"],
                        &[b"me", b"9"],
                        &mut Budget::default(),
                        call,
                    )
                });
                assert_eq!(sent.len(), 2, "{body}");
                assert!(scripts.vm.borrow().is_none(), "{body}");
            }
        }
    }
}

#[test]
fn both_paths_agree() {
    let scripts = scripts();
    let words = || prop::collection::vec(select(vec![&b"1"[..], b"1", b"\xff", b""]), 0..4);
    let values = [
        Reply::bulk("1"),
        Reply::bulk(""),
        Reply::Null,
        Reply::error(WRONGTYPE),
    ];
    let bad_ttl = Reply::error("ERR value is not an integer or out of range");
    let results = [Reply::Integer(0), Reply::Integer(1), bad_ttl];
    let (native, interpreted) = (Cell::new(0), Cell::new(0));
    let mut runner = TestRunner::new(Config {
        cases: 3000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    });
    let cases = (near_misses(), words(), words());
    let outcome = runner.run(&cases, |(body, keys, args)| {
        let Ok(script) = scripts.compile(body.as_bytes()) else {
            return Ok(());
        };
        let tally = script.native().map_or(&interpreted, |_| &native);
        tally.update(|count| count + 1);
        for replies in values
            .iter()
            .flat_map(|a| results.iter().map(move |b| [a, b]))
        {
            let [fast, slow] = [Scripts::run, Scripts::interpret].map(|path| {
                trace(replies, |call| {
                    path(
                        &scripts,
                        &script,
                        &keys,
                        &args,
                        &mut Budget::default(),
                        call,
                    )
                })
            });
            prop_assert_eq!(fast, slow);
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(
        native.get() > 500 && interpreted.get() > 500,
        "{native:?} {interpreted:?}"
    );
}
