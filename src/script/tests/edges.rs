//! Large numbers and zero bytes, which Luau would cut short in silence.

use std::collections::BTreeSet;

use super::{answer, check, scripts};

#[test]
fn every_seed_starts_a_sequence_of_its_own() {
    let scripts = scripts();
    let seeds = "0 1 -1 1.5 2^31 2^31+1 2^32 2^32+1 -2^31 -2^31-1 2^53 2^63 -2^63 2^64 1e300 math.huge \
                 1893456000000001 1893456000000002 '1893456000000003' 1893456000.000001 1893456000.000002";
    let mut sequences = BTreeSet::new();
    for seed in seeds.split(' ') {
        let body = format!("math.randomseed({seed}) return {{math.random(1e9), math.random(1e9)}}");
        let sequence = answer(&scripts, &body);
        assert!(sequence.starts_with("*2 :"), "{seed}: {sequence}");
        assert_eq!(answer(&scripts, &body), sequence, "{seed}");
        assert!(sequences.insert(sequence), "{seed} repeats another seed");
    }
}

#[test]
fn a_small_seed_gives_the_numbers_of_luaus_own_generator() {
    let (scripts, luau) = (scripts(), mlua::Lua::new());
    for seed in [0, 1, -1, 12, i32::MAX, i32::MIN] {
        let body = format!(
            "math.randomseed({seed}) local r = math.random \
             return table.concat({{r(), r(6), r(2^31 - 1), r(-5.5, 5.5), r(-2e9, 2e9), r('9'), r()}}, ',')"
        );
        let expected: String = luau.load(&body).eval().unwrap();
        assert_eq!(
            answer(&scripts, &body),
            format!("${} {expected}", expected.len())
        );
    }
}

#[test]
fn random_keeps_large_bounds_or_refuses_them() {
    check(
        "local n = math.random(2^40, 2^41) return n >= 2^40 and n <= 2^41 => :1
         return math.random(2^53) ~= math.random(2^53) => :1
         return math.random(-2^53, -2^53) => :-9007199254740992
         return math.random(0) => -ERR user_script:1: invalid argument #1 to 'random' (interval is empty) @1
         return math.random(3, 2) => -ERR user_script:1: invalid argument #2 to 'random' (interval is empty) @1
         return math.random(1, 1e300) => -ERR user_script:1: invalid argument #2 to 'random' (beyond 2^53) @1
         return math.random(0/0) => -ERR user_script:1: invalid argument #1 to 'random' (beyond 2^53) @1
         return math.random({}) => -ERR user_script:1: invalid argument #1 to 'random' (number expected, got table) @1
         return math.random(1, 2, 3) => -ERR user_script:1: wrong number of arguments @1
         math.randomseed() => -ERR user_script:1: invalid argument #1 to 'randomseed' (number expected, got nil) @1",
    );
}

#[test]
fn a_large_position_or_count_stays_large() {
    check(
        "return string.sub('hello', 2, 2^31) => $4 ello
         return ('hello'):sub(2, '9007199254740992') => $4 ello
         return string.sub('hello', 2^31) => $0
         return string.sub('hello', -2^40) => $5 hello
         return {string.byte('hi', 1, 2^40)} => *2 :104 :105
         return {string.find('hello', 'l', 2^40)} => *0
         return string.match('hello', 'l', 2^40) => $-1
         return {string.gsub('aa', 'a', 2^40, 2^40)} => *2 $26 10995116277761099511627776 :2
         return (pcall(string.rep, 'ab', 2^40)) => $-1
         return (pcall(unpack, {1, 2}, 1, 2^40)) => $-1
         return (pcall(table.concat, {1, 2}, ',', 1, 2^40)) => $-1
         return math.ldexp(1, 2^40) == math.huge => :1",
    );
}

#[test]
fn a_zero_byte_never_ends_a_script() {
    check(
        "-- a\0b¶return 1 => :1
         --[[ \0 ]] return 1 => :1
         return 'a\x001' => $3 a\x001
         return [[a\0b]] .. '\\\0' => $4 a\0b\0
         return 1\0\0 => :1
         if redis.call('null', 'k') == 'a' then return 0 end --\0¶return 2 => :2",
    );
    for body in ["return 1\0 + 1", "return `a\0b`"] {
        let refusal = answer(&scripts(), body);
        assert!(
            refusal.starts_with("-ERR Error compiling script"),
            "{refusal}"
        );
        assert!(refusal.contains("zero byte"), "{refusal}");
    }
}
