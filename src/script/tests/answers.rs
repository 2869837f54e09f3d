//! Conversions, errors and the `redis` and `cjson` tables.

use super::*;

#[test]
fn returned_values_become_replies() {
    check(
        r"
        return {KEYS[1], ARGV[1], #KEYS, #ARGV, #ARGV[2]} => *5 $3 key $3 one :1 :2 :2
        return {1, {err='x'}, {ok='y'}, true, false, nil, 3} => *5 :1 -x +y :1 $-1
        return {1.9, -1.9, 1e30, 0/0} => *4 :1 :-1 :-9223372036854775808 :-9223372036854775808
        return 1, 2 => :1
        local nothing => $-1
        return {...} => *0
        return {type, cjson.null} => *2 $-1 $-1
        return {err='a\r\nb\n'} => -a  b
        return {ok='a\0b'} => +a
        return {err=1, 2} => *1 :2
        return {double=1.5} => $3 1.5
        return {map={a=1}} => *2 $1 a :1
        return {set={a=1}} => *1 $1 a
        return {big_number='12'} => $2 12
        return {verbatim_string={format='txt', string='hi'}} => $2 hi
        return setmetatable({}, {__index=function() return 'a' end}) => *0
        ",
    );
}

#[test]
fn scripts_see_resp2() {
    check(
        "
        return redis.call('null') == false => :1
        return redis.call('nulls') => *3 $-1 $-1 :3
        return redis.call('ok').ok => $2 OK
        return redis.call('score') => $18 100000000000000000
        return redis.call('map') => *2 $1 a $3 1.5
        return redis.call('pairs') => *2 $1 a $3 1.5
        return redis.call('echo', ARGV[2])[1] == ARGV[2] => :1
        return redis.call('echo', 1, 0.1, 1e17, 1e19) => *4 $1 1 $3 0.1 $18 100000000000000000 $5 1e+19
        return 'slot' .. redis.call('count', 1) => $5 slot1
        return math.max('2', 1) + '3' => :5
        local t = {} for i = 1, 5000 do t[i] = i end return redis.call('count', unpack(t)) => :5000
        ",
    );
}

#[test]
fn failed_commands_read_as_on_redis() {
    check(
        "
        return redis.call('fail') => -WRONGTYPE @1
        return redis.pcall('fail') => -WRONGTYPE
        return {pcall(redis.call, 'fail')} => *2 $-1 $65 WRONGTYPE
        return select(2, xpcall(function() redis.call('fail') end, type)) => $5 table
        local function f()¶redis.call('fail')¶end¶f() => -WRONGTYPE @2
        return redis.call(¶'fail'¶) => -WRONGTYPE @1
        redis.call() => -ERR Please specify at least one argument for this redis lib call @1
        redis.call('echo', nil) => -ERR Lua redis lib command arguments must be strings or integers @1
        return redis.pcall('echo', {}) => -ERR Lua redis lib command arguments must be strings or integers
        ",
    );
}

#[test]
fn raised_errors_read_as_on_redis() {
    check(
        r"
        error('boom') => -ERR user_script:1: boom @1
        error('a\r\nb', 0) => -ERR a  b @1
        local function f()¶error('a', 2)¶end¶f() => -ERR user_script:4: a @2
        error({err='MY boom'}) => -MY boom @1
        error({err=1}) => -1 @1
        error({}) => -ERR unknown error @1
        error() => -ERR nil @1
        error(true) => -ERR true @1
        assert(false) => -ERR user_script:1: assertion failed! @1
        return select(2, pcall(error, {err='x y'})) => $3 x y
        return {pcall(function() return 1, 2 end)} => *3 :1 :1 :2
        ¶¶return x => -ERR user_script:3: Script attempted to access nonexistent global variable 'x' @3
        x = 1 => -ERR user_script:1: Attempt to modify a readonly table @1
        rawset(_G, 'x', 1) => -ERR Attempt to modify a readonly table @1
        ¶return 1 + => -ERR Error compiling script (new function): user_script:2: Expected identifier when parsing expression, got <eof>
        ",
    );
}

#[test]
fn the_redis_table_has_its_helpers() {
    check(
        r"
        return redis.error_reply('-boom') => -ERR boom
        return redis.error_reply('-My boom\r\n') => -My boom
        return redis.error_reply(1) => -ERR wrong number or type of arguments
        return redis.status_reply('fine') => +fine
        return redis.status_reply('a', 'b') => -ERR wrong number or type of arguments
        return redis.sha1hex('') => $40 da39a3ee5e6b4b0d3255bfef95601890afd80709
        return redis.sha1hex(1) == redis.sha1hex('1') => :1
        redis.sha1hex() => -ERR wrong number of arguments @1
        return redis.log(redis.LOG_WARNING, 'a', {}, 1) => $-1
        redis.log(1) => -ERR redis.log() requires two arguments or more. @1
        redis.log('a', 'b') => -ERR First argument must be a number (log level). @1
        redis.log(9, 'b') => -ERR Invalid log level. @1
        return redis.replicate_commands() => :1
        return redis.setresp(2) => $-1
        redis.setresp(4) => -ERR RESP version must be 2 or 3. @1
        redis.setresp(3) return {redis.call('null') == nil, redis.call('map').map.a.double * 2, false} => *3 :1 :3 :0
        return {redis.call('null') == false, redis.call('map')[2], false} => *3 :1 $3 1.5 $-1
        ",
    );
}

#[test]
fn replaced_library_functions_still_work() {
    check(
        "
        local t = {2, 3, 1} table.sort(t) return t => *3 :1 :2 :3
        local t = {2, 3, 1} table.sort(t, function(a, b) return a > b end) return t => *3 :3 :2 :1
        return {('a.b'):find('.', 1, true)} => *2 :2 :2
        return {string.gsub('a b', '%a', string.upper)} => *2 $3 A B :2
        for word in ('ab cd'):gmatch('%a+') do return word:match('.$') end => $1 b
        local f = coroutine.wrap(function(a) return coroutine.yield(a) end) return {f(1), f(2)} => *2 :1 :2
        coroutine.wrap(function() redis.call('fail') end)() => -WRONGTYPE @1
        return {coroutine.resume(coroutine.create(error), 'x', 0)} => *2 $-1 $1 x
        ",
    );
}

#[test]
fn a_shebang_is_honoured_or_refused() {
    check(
        "
        #!lua¶return 1 => :1
        #!lua flags=no-cluster\r¶error('x', 0) => -ERR x @2
        #!lua flags=no-writes,allow-oom flags=allow-stale¶return 1 => :1
        #!lua flags=bad¶return 1 => -ERR Unexpected flag in script shebang: bad
        #!lua name=a¶return 1 => -ERR Unknown lua shebang option: name=a
        #!js¶return 1 => -ERR Unexpected engine in script shebang: #!js
        #!lua => -ERR Invalid script shebang
        ",
    );
}

#[test]
fn cjson_encodes_as_on_redis() {
    check(
        r#"
        return cjson.encode({1, {a='/\127é\1"'}, {}, cjson.null, true}) => $43 [1,{"a":"\/\u007fé\u0001\""},{},null,true]
        return cjson.encode({1.5, 1e15, 0.1 + 0.2, 123456789012345, 1e-5}) => $41 [1.5,1e+15,0.3,1.2345678901234e+14,1e-05]
        return cjson.encode({[1]=1, [3]=3}) => $10 [1,null,3]
        return cjson.encode({[1.5]=1}) => $9 {"1.5":1}
        return cjson.encode(nil) => $4 null
        cjson.encode({[1]=1, [30]=3}) => -ERR user_script:1: Cannot serialise table: excessively sparse array @1
        cjson.encode({[true]=1}) => -ERR user_script:1: Cannot serialise boolean: table key must be a number or string @1
        cjson.encode(0/0) => -ERR user_script:1: Cannot serialise number: must not be NaN or Inf @1
        cjson.encode(type) => -ERR user_script:1: Cannot serialise function: type not supported @1
        cjson.encode('\255') => -ERR user_script:1: Cannot serialise string: must be valid UTF-8 @1
        cjson.encode() => -ERR user_script:1: bad argument #1 to 'encode' (expected 1 argument) @1
        "#,
    );
}

#[test]
fn cjson_decodes() {
    check(
        r#"
        return cjson.decode('[null, 1, "\\u00e9", [true]]') => *4 $-1 :1 $2 é *1 :1
        return cjson.decode('{"a": {"b": -2.5}}').a.b * 2 => :-5
        return cjson.decode('null') == cjson.null => :1
        return cjson.decode(1) => :1
        return type(select(2, pcall(cjson.decode, '{'))) => $6 string
        cjson.decode('1 2') => -ERR user_script:1: Cannot decode JSON: trailing characters at line 1 column 3 @1
        cjson.decode({}) => -ERR user_script:1: bad argument #1 to 'decode' (string expected, got table) @1
        "#,
    );
}
