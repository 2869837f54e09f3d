//! Names, the cache and the compiler's bounds.

use super::*;
use crate::script::cache::{CACHED_BYTES, CACHED_SCRIPTS};
use crate::script::compile::SCRIPT_BYTES;

#[test]
fn a_sha_reads_in_any_case_and_prints_in_lower() {
    let hex = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
    let sha = Sha::of(b"return 1");
    assert_eq!(sha.to_string(), hex);
    assert_eq!(Sha::parse(hex.to_uppercase().as_bytes()), Some(sha));
    assert_eq!(Sha::parse(&hex.as_bytes()[2..]), None);
    assert_eq!(Sha::parse(&[b'g'; 40]), None);
}

#[test]
fn a_text_keeps_its_name_when_it_comes_again() {
    let scripts = scripts();
    for number in (0..100).chain((0..100).rev()) {
        let body = format!("return {number}");
        let script = scripts.compile(body.as_bytes()).unwrap();
        assert_eq!(script.sha(), Sha::of(body.as_bytes()));
    }
}

#[test]
fn a_script_outlives_a_flush() {
    let scripts = scripts();
    let script = scripts.compile(b"return 7").unwrap();
    assert!(scripts.vm.borrow().is_none());
    assert_eq!(eval(&scripts, "return 7"), Reply::Integer(7));
    scripts.flush();
    assert!(scripts.cached(script.sha()).is_none());
    let reply = scripts.run(&script, &[], &[], &mut Budget::default(), &mut fake_call);
    assert_eq!(reply, Reply::Integer(7));
}

#[test]
fn the_least_recently_used_script_leaves_a_full_cache() {
    for (count, padding) in [(CACHED_SCRIPTS, 0), (CACHED_BYTES / 100_000, 100_000)] {
        let scripts = scripts();
        let padding = "x".repeat(padding);
        let add = |n| scripts.compile(format!("return '{n}{padding}'").as_bytes());
        let (used, unused) = (add(0).unwrap().sha(), add(1).unwrap().sha());
        for n in 2..=count {
            add(n).unwrap();
            assert!(scripts.cached(used).is_some());
        }
        assert!(scripts.cached(unused).is_none());
    }
}

#[test]
fn a_long_script_is_refused() {
    let mut body = " ".repeat(SCRIPT_BYTES);
    assert_eq!(answer(&scripts(), &body), "$-1");
    body.push(' ');
    let refusal = "-ERR script is longer than 131072 bytes: pass data in ARGV";
    assert_eq!(answer(&scripts(), &body), refusal);
}

#[test]
fn no_nesting_overflows_the_compiler() {
    let scripts = scripts();
    for (start, open, middle, close) in [
        ("return ", "(", "1", ")"),
        ("return ", "{", "", "}"),
        ("return ", "{a=", "1", "}"),
        ("return ", "type(", "1", ")"),
        ("return ", "KEYS[", "1", "]"),
        ("return ", "not ", "1", ""),
        ("return ", "`{", "1", "}`"),
        ("return ", "if KEYS then 1 else", " 1", ""),
        ("return ", "function() return ", "1", " end"),
        ("return KEYS", "", "", ".a"),
        ("return KEYS", "", "", ":a()"),
        ("return KEYS", "", "", "+KEYS"),
        ("return KEYS", "", "", "..KEYS"),
        ("return KEYS", "", "", " and KEYS"),
        ("", "do ", "", " end"),
        ("", "if KEYS then ", "", " end"),
        ("", "local function f() ", "", " end"),
        ("if KEYS then ", "elseif KEYS then ", "end", ""),
        ("local a: ", "{", "b", "}"),
        ("local a: ", "()->", "b", ""),
        ("function a", ".a", "() end", ""),
    ] {
        let nest = |n| [start, &open.repeat(n), middle, &close.repeat(n)].concat();
        assert!(scripts.compile(nest(20).as_bytes()).is_ok(), "{}", nest(2));
        // Whether these compile depends on the construct. Just under Luau's limit is the deepest.
        for depth in [190, 330, 495, 990] {
            let _ = scripts.compile(nest(depth).as_bytes());
        }
        let refusal = answer(&scripts, &nest(4000));
        assert!(
            refusal.contains("recursion depth"),
            "{}: {refusal}",
            nest(2)
        );
    }
}
