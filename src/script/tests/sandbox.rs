//! Nothing outside is reachable, and nothing carries from one run to the next.

use super::*;

#[test]
fn only_the_listed_globals_exist() {
    let body = "local names = {} for name in pairs(_G) do table.insert(names, name) end
        table.sort(names) return {ok = table.concat(names, ' ')}";
    let names = "+ARGV KEYS _G _VERSION assert bit cjson cmsgpack coroutine error getmetatable \
        ipairs math next os pairs pcall rawequal rawget rawset redis select setmetatable string \
        struct table tonumber tostring type unpack xpcall";
    assert_eq!(answer(&scripts(), body), names);
}

#[test]
fn every_table_in_reach_is_read_only() {
    let body = "
        local seen, count = {[KEYS] = true, [ARGV] = true}, 0
        local function visit(value)
            if getmetatable(value) then visit(getmetatable(value)) end
            if type(value) ~= 'table' or seen[value] then return end
            seen[value], count = true, count + 1
            assert(not pcall(rawset, value, 'x', 1) and not pcall(setmetatable, value, {}))
            for _, inner in pairs(value) do visit(inner) end
        end
        visit(_G) return count";
    assert_eq!(answer(&scripts(), body), ":13");
}

#[test]
fn bytecode_is_not_a_script() {
    let scripts = scripts();
    let script = scripts.compile(b"return 1").unwrap();
    assert!(scripts.compile(script.bytecode()).is_err());
}

#[test]
fn each_run_has_its_own_arguments() {
    let scripts = scripts();
    assert_eq!(answer(&scripts, "KEYS[2] = 'x' return #KEYS"), ":2");
    let body = b"local seen = {#KEYS, ARGV[1], getmetatable(ARGV)}
        KEYS[#KEYS + 1] = 'x' setmetatable(ARGV, {}) return seen";
    let script = scripts.compile(body).unwrap();
    for word in [b"a", b"b"] {
        let reply = scripts.run(
            &script,
            &[],
            &[word],
            &mut Budget::default(),
            &mut fake_call,
        );
        assert_eq!(
            reply,
            Reply::Array(vec![Reply::Integer(0), Reply::bulk(word)])
        );
    }
}

#[test]
fn a_seed_holds_for_one_run() {
    let scripts = scripts();
    let draw = "return {math.random(1e9), math.random(1e9)}";
    let seeded = format!("math.randomseed(1) {draw}");
    let sequence = eval(&scripts, &seeded);
    assert_eq!(eval(&scripts, &seeded), sequence);
    eval(&scripts, "math.randomseed(1)");
    assert_ne!(eval(&scripts, draw), sequence);
    assert_ne!(eval(&scripts, draw), eval(&scripts, draw));
}

#[test]
fn a_log_entry_is_one_short_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false);
    let subscriber = subscriber.with_writer(file.reopen().unwrap()).finish();
    let body = r"redis.log(redis.LOG_NOTICE, 'a\r\n\27b', 7, ('x'):rep(1e6))";
    tracing::subscriber::with_default(subscriber, || eval(&scripts(), body));
    let log = std::fs::read_to_string(file).unwrap();
    assert!(log.contains("script: a   b 7 xxx"), "{log}");
    assert_eq!(log.lines().count(), 1);
    assert!(log.len() < 1200);
}
