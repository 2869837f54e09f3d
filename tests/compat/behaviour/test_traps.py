"""Fourteen ways in which a server that looks like Redis breaks a lock library.

Trap 7 (tracking) is in test_other_libraries.py, and trap 13 (markers) in test_redisson_style.py.
"""

import time

import pytest

from harness import Error, wait_until


def test_trap_1_hello_and_info_report_one_version_whose_commands_exist(server, call):
    version = server.connect()("HELLO", 3)[b"version"]
    assert b"redis_version:%b\r\n" % version in call("INFO", "server")
    assert version == (b"7.2.4" if b"leasehold_version" in call("INFO") else b"8.8.0")
    call("SET", "job", "first")
    assert call("SET", "job", "first", "IFEQ", "first", "PX", 600_000) == "OK"
    assert [call("DELEX", "job", "IFEQ", owner) for owner in ("second", "first")] == [0, 1]


@pytest.mark.parametrize("options", ["IFGT first", "NX XX", "PX", "EX 5 PX 5000", "IFEQ"])
def test_trap_2_an_unknown_set_option_is_refused(call, options):
    assert call("SET", "job", "first", *options.split()) == Error("ERR syntax error")
    assert call("EXISTS", "job") == 0


def test_trap_3_error_texts(call):
    assert call("EVALSHA", "f" * 40, 0) == Error("NOSCRIPT No matching script. Please use EVAL.")
    assert call("NoSuch", "x").text.startswith("ERR unknown command 'NoSuch'")
    refusal = call("CLUSTER", "SLOTS").text
    assert refusal.startswith("ERR This instance has cluster support disabled")
    assert call("HELLO", 4).text.startswith("NOPROTO")


def test_trap_4_scripts_reach_undeclared_keys_by_commands_named_at_run_time(call, script):
    source = "-- naïve\r\nreturn redis.call(ARGV[1], ARGV[2] .. ':built', 'x')\n"
    assert script(source, args=["sAdD", "name"]) == 1
    assert call("SMEMBERS", "name:built") == [b"x"]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        ("3.0", b"3"),
        ("1e17", b"100000000000000000"),
        ("922337203685477", b"922337203685477"),
        ("1800000000000 + 0.5", b"1800000000000.5"),
        ("0.1", b"0.1"),
    ],
)
def test_trap_5_numbers_given_to_commands_and_scores_in_replies(call, script, number, text):
    script(f"redis.call('SET', 'n', {number}) redis.call('ZADD', 'z', {number}, 'm')")
    assert [call("GET", "n"), call("ZSCORE", "z", "m")] == [text, text]


def test_trap_5_numbers_inside_and_out_of_lua(script):
    source = "return {'slot' .. 1, 'slot' .. 4 / 2, tostring(1800000000000), 3.99, -3.99}"
    assert script(source) == [b"slot1", b"slot2", b"1800000000000", 3, -3]


@pytest.mark.parametrize("protocol", [2, 3])
def test_trap_6_scripts_see_resp2(server, protocol):
    source = """
    redis.call('ZADD', 'z', 1.5, 'm')
    redis.call('HSET', 'h', 'f', '7')
    return {
      redis.call('GET', 'missing') == false,
      type(redis.call('ZSCORE', 'z', 'm')),
      redis.call('ZRANGE', 'z', 0, -1, 'WITHSCORES')[2],
      redis.call('HGETALL', 'h')[2] + 1,
      math.max(redis.call('HGET', 'h', 'f'), 2),
      redis.call('SET', 'k', 'v').ok,
      false, nil, 'after the nil',
    }
    """
    assert server.connect(protocol)("EVAL", source, 0) == [1, b"string", b"1.5", 8, 7, b"OK", None]


def test_trap_8_subscribers_are_counted_found_by_name_and_killed(server, call, subscribe):
    silent = server.connect()
    silent("CLIENT", "SETNAME", "job-holder")
    silent("SUBSCRIBE", "job")
    leaving = subscribe("job")
    assert call("PUBSUB", "NUMSUB", "job", "other") == [b"job", 2, b"other", 0]

    lines = call("CLIENT", "LIST").decode().splitlines()
    clients = [dict(field.split("=", 1) for field in line.split()) for line in lines]
    [holder] = [client for client in clients if client["name"] == "job-holder"]
    assert call("CLIENT", "KILL", "ID", holder["id"]) == 1
    assert call("PUBSUB", "NUMSUB", "job") == [b"job", 1]
    with pytest.raises(ConnectionError):
        silent.read()

    leaving.close()
    wait_until(lambda: call("PUBSUB", "NUMSUB", "job") == [b"job", 0], "the count to drop")


def test_trap_9_a_data_port_is_no_sentinel_and_has_transactions(call):
    assert isinstance(call("SENTINEL", "MASTERS"), Error)
    assert b"redis_mode:standalone\r\n" in call("INFO")
    assert [call("MULTI"), call("EXEC")] == ["OK", []]


def test_trap_10_time_is_unix_time_and_stands_still_in_a_script(call, script):
    source = """
    local first = redis.call('TIME')
    for n = 1, 200 do redis.call('SET', 'busy', n) end
    redis.call('SET', 'job', 'owner', 'PXAT', (first[1] + 600) * 1000)
    return {first, redis.call('TIME')}
    """
    before = int(time.time())
    first, last = script(source)
    assert first == last
    assert before <= int(first[0]) <= time.time()
    assert call("PEXPIRETIME", "job") == pytest.approx((int(first[0]) + 600) * 1000, abs=2)


def test_trap_11_keys_without_a_ttl_stay(call, script):
    fenced = "redis.call('HSET', KEYS[1], 'me', 1) redis.call('PEXPIRE', KEYS[1], 1) "
    fenced += "return redis.call('INCR', KEYS[2])"
    for token in (1, 2):
        assert script(fenced, ["job", "fence"]) == token
        wait_until(lambda: call("EXISTS", "job") == 0, "the lock to expire")
    assert [call("GET", "fence"), call("TTL", "fence")] == [b"2", -1]


def test_trap_11_a_counter_outlives_the_process(servers):
    server = servers.leasehold()
    assert server.connect()("INCR", "fence") == 1
    server.restart()
    assert server.connect()("INCR", "fence") == 2


@pytest.mark.parametrize(
    ("fill", "empty"),
    [
        ("HSET k f v", "HDEL k f"),
        ("RPUSH k m", "LPOP k"),
        ("RPUSH k m", "LREM k 0 m"),
        ("RPUSH k m", "LTRIM k 1 0"),
        ("SADD k m", "SREM k m"),
        ("ZADD k 1 m", "ZREM k m"),
        ("ZADD k 1 m", "ZREMRANGEBYSCORE k -inf +inf"),
        ("ZADD k 1 m", "ZINTERSTORE k 2 k missing"),
    ],
)
def test_trap_12_an_emptied_collection_vanishes_with_its_ttl(call, fill, empty):
    assert [call(*fill.split()), call("EXPIRE", "k", 600)] == [1, 1]
    call(*empty.split())
    assert call("EXISTS", "k") == 0
    assert [call(*fill.split()), call("TTL", "k")] == [1, -1]


def test_trap_12_zinterstore_rename_and_getrange(call):
    call("ZADD", "weights", 2, "a", 3, "b")
    call("ZADD", "times", 99, "b")
    assert call("ZINTERSTORE", "weights", 2, "weights", "times", "WEIGHTS", 1, 0) == 1
    assert call("ZRANGE", "weights", 0, -1, "WITHSCORES") == [b"b", b"3"]

    call("SET", "current", 5, "EX", 600)
    assert call("RENAME", "current", "previous") == "OK"
    assert 0 < call("TTL", "previous") <= 600
    assert call("GETRANGE", "current", 0, 21) == b""


def test_trap_12_watch_notices_expiry(call):
    def watch_a_short_lease():
        call("UNWATCH")
        call("SET", "job", "first", "PX", 100)
        call("WATCH", "job")
        return call("EXISTS", "job")

    wait_until(watch_a_short_lease, "a watch that began before the deadline")
    time.sleep(0.11)  # Polling the key would expire it by another path.
    assert [call("MULTI"), call("DEL", "job"), call("EXEC")] == ["OK", "QUEUED", None]


def test_trap_12_a_scripts_push_wakes_blpop(server, call, script):
    waiter = server.connect()
    waiter.send("BLPOP", "signal", 0)
    wait_until(lambda: b"blocked_clients:1\r\n" in call("INFO", "clients"), "the pop to block")
    assert script("redis.call('LPUSH', KEYS[1], 1) return redis.call('LLEN', KEYS[1])", ["signal"])
    assert waiter.read() == [b"signal", b"1"]
    assert call("EXISTS", "signal") == 0


def test_trap_14_bytes_any_case_and_any_order(call, script):
    name, owner = b"\xff\x00 \r\n", bytes(range(256))
    assert call("sEt", name, owner, "pX", 600_000, "gEt", "nX") is None
    assert call("set", name, "other", "Nx", "ex", 600) is None
    assert script("return {KEYS[1], redis.call('gEt', KEYS[1]) == ARGV[1]}", [name], [owner]) == [
        name,
        1,
    ]
    assert [call("zAdD", "z", "cH", 1, owner), call("zrange", "z", 0, -1)] == [1, [owner]]
