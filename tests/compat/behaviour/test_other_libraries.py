"""What Go's, .NET's, Ruby's and the other Java libraries rely on, with scripts of our own."""

import time

import pytest

from harness import Error, Push, wait_until

LEASE = 600_000

# Runs the rest of its arguments as a command on the key, for the owner alone.
IF_OWNER = """
local owned = redis.call('GET', KEYS[1]) == ARGV[1]
return owned and redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3)) or 0
"""


def now_ms():
    return time.time_ns() // 1_000_000


def test_redsync_and_redlock_net_on_three_servers(start_server):
    group = [start_server() for _ in range(3)]
    calls = [server.connect() for server in group]

    def everywhere(*command):
        return [call(*command) for call in calls]

    assert everywhere("set", "job", "first", "ex", 600, "nx") == ["OK"] * 3
    assert everywhere("set", "job", "second", "px", LEASE, "nx") == [None] * 3
    group.pop().kill()
    calls.pop()
    assert all(error.text.startswith("NOSCRIPT ") for error in everywhere("evalsha", "0" * 40, 0))
    assert everywhere("eval", IF_OWNER, 1, "job", "first", "PEXPIRE", 3 * LEASE) == [1, 1]
    assert min(everywhere("pttl", "job")) > LEASE
    assert everywhere("eval", IF_OWNER, 1, "job", "second", "DEL") == [0, 0]
    assert everywhere("eval", IF_OWNER, 1, "job", "first", "DEL") == [1, 1]
    assert everywhere("set", "job", "second", "px", LEASE, "nx") == ["OK"] * 2


def test_bsm_redislock_takes_several_keys_or_none(call, script):
    take_all = """
    local words = {}
    for _, key in ipairs(KEYS) do table.insert(words, key); table.insert(words, ARGV[1]) end
    if redis.call('msetnx', unpack(words)) == 1 then return redis.status_reply('OK') end
    return redis.call('getrange', KEYS[1], 0, 4) == string.sub(ARGV[1], 1, 5)
    """
    assert script(take_all, ["a", "b"], ["first+note"]) == "OK"
    assert script(take_all, ["c", "b"], ["other+note"]) is None
    assert script(take_all, ["a", "b"], ["first+more"]) == 1
    assert call("MGET", "a", "b", "c") == [b"first+note", b"first+note", None]


class TestRueidislock:
    """It never polls: a holder and its waiters act when a key read in a script is invalidated."""

    TAKE = """
    local taken = redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PXAT', ARGV[2])
    return redis.call('GET', KEYS[1]) and taken
    """

    def tracker(self, server, *options):
        call = server.connect(3)
        assert call("CLIENT", "TRACKING", "ON", "OPTOUT", *options) == "OK"
        return call

    def take(self, call, owner, lease=LEASE):
        return call("EVAL", self.TAKE, 1, "job", owner, now_ms() + lease)

    def assert_invalidated(self, call):
        push = call.read()
        assert isinstance(push, Push) and push == [b"invalidate", [b"job"]]

    @pytest.mark.parametrize("change", ["DEL job", "SET job thief", "PEXPIRE job 900000"])
    def test_trap_7_holder_and_waiter_hear_of_a_change(self, server, call, change):
        holder, waiter = self.tracker(server, "NOLOOP"), self.tracker(server)
        assert [self.take(holder, "first"), self.take(waiter, "second")] == ["OK", None]
        call(*change.split())
        self.assert_invalidated(holder)
        self.assert_invalidated(waiter)

    def test_trap_7_an_untouched_key_is_invalidated_when_it_expires(self, server):
        waiter = self.tracker(server, "NOLOOP")
        shorten = "redis.call('SET', KEYS[1], 'first', 'PX', 100) return redis.call('GET', KEYS[1])"
        assert waiter("EVAL", shorten, 1, "job") == b"first"
        self.assert_invalidated(waiter)
        assert self.take(waiter, "second") == "OK"

    def test_noloop_hides_a_holders_own_renewal(self, server):
        holder, waiter = self.tracker(server, "NOLOOP"), self.tracker(server)
        assert [self.take(holder, "first"), self.take(waiter, "second")] == ["OK", None]
        assert holder("EVAL", IF_OWNER, 1, "job", "first", "PEXPIREAT", now_ms() + 2 * LEASE) == 1
        self.assert_invalidated(waiter)
        assert holder("PING") == "PONG"


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("action", ["UNLINK job", "PEXPIRE job 1800000"])
def test_stackexchange_releases_and_extends_in_a_transaction(server, call, protocol, action):
    client = server.connect(protocol)

    def attempt(meanwhile):
        assert [client("WATCH", "job"), client("GET", "job")] == ["OK", b"first"]
        call(*meanwhile)
        for command in ("MULTI", action, "EXEC"):
            client.send(*command.split())
        assert [client.read(), client.read()] == ["OK", "QUEUED"]
        return client.read()

    assert client("SET", "job", "first", "EX", 600, "NX") == "OK"
    assert attempt(meanwhile=["SET", "job", "first", "KEEPTTL"]) is None
    assert 0 < call("PTTL", "job") <= LEASE
    assert attempt(meanwhile=["SET", "job", "second", "NX"]) == [1]
    assert not 0 < call("PTTL", "job") <= LEASE


def test_stackexchange_pipelines_script_load_ahead_of_eval(call):
    call.send("SCRIPT", "LOAD", IF_OWNER)
    call.send("EVAL", IF_OWNER, 1, "job", "first", "DEL")
    digest, reply = call.read(), call.read()
    assert reply == call("EVALSHA", digest, 1, "job", "first", "DEL") == 0


def test_distributedlock_semaphore_runs_on_the_servers_time(call, script):
    enter = """
    assert(redis.replicate_commands())
    local seconds, micros = unpack(redis.call('time'))
    local now = seconds * 1000.0 + micros / 1000.0
    redis.call('zremrangebyscore', KEYS[1], '-inf', now)
    if ARGV[3] then return redis.call('zadd', KEYS[1], 'XX', 'CH', now + ARGV[2], ARGV[1]) end
    return redis.call('zcard', KEYS[1]) < 2 and redis.call('zadd', KEYS[1], now + ARGV[2], ARGV[1])
    """
    assert [script(enter, ["pool"], [owner, LEASE]) for owner in "abc"] == [1, 1, None]
    assert script(enter, ["pool"], ["a", 1.5, "extend"]) == 1
    wait_until(lambda: script(enter, ["pool"], ["c", LEASE]), "a permit to expire")
    assert script(enter, ["pool"], ["a", LEASE, "extend"]) == 0
    assert [call("ZREM", "pool", "a"), call("ZREM", "pool", "b"), call("ZCARD", "pool")] == [
        0,
        1,
        1,
    ]


def test_distributedlock_keeps_readers_in_a_set(call, script):
    read = "return redis.call('exists', KEYS[1]) == 0 and redis.call('sadd', KEYS[2], ARGV[1])"
    write = "return redis.call('scard', KEYS[2]) == 0 and redis.call('set', KEYS[1], ARGV[1]).ok"
    keys = ["writer", "readers"]
    assert [script(read, keys, ["a"]), script(read, keys, ["b"])] == [1, 1]
    assert script(write, keys, ["w"]) is None
    assert [call("SISMEMBER", "readers", "a"), call("SREM", "readers", "a", "b")] == [1, 2]
    assert [script(write, keys, ["w"]), script(read, keys, ["a"])] == [b"OK", None]


def test_spring_integration_hears_unlocks_by_pattern(call, script, subscribe):
    unlock = "return redis.call('UNLINK', KEYS[1]) * redis.call('PUBLISH', ARGV[1], KEYS[1])"
    waiter = subscribe("registry:*", "PSUBSCRIBE")
    call("SET", "job", "first", "PX", LEASE)
    assert script(unlock, ["job"], ["registry:job"]) == 1
    assert waiter.read() == [b"pmessage", b"registry:*", b"registry:job", b"job"]


def test_shedlock_extends_with_set_xx(call):
    assert call("SET", "job", "host", "XX", "PX", LEASE) is None
    assert call("SET", "job", "host", "NX", "PX", LEASE) == "OK"
    assert call("SET", "job", "host", "XX", "PX", 3 * LEASE) == "OK"
    assert call("PTTL", "job") > LEASE


def test_redis_mutex_keeps_its_deadline_in_the_value(call):
    assert [call("SETNX", "mutex:job", 100.5), call("SETNX", "mutex:job", 200.5)] == [1, 0]
    assert call("GETSET", "mutex:job", 200.5) == b"100.5"
    assert call("MGET", *call("KEYS", "mutex:*")) == [b"200.5"]


def test_suo_updates_its_holder_list_optimistically(server, call):
    rival = server.connect()
    for client in (call, rival):
        replies = [client("WATCH", "pool"), client("GET", "pool"), client("MULTI")]
        assert replies == ["OK", None, "OK"]
        assert client("SETEX", "pool", 600, b"\x91\x92\xcb") == "QUEUED"
    assert [call("EXEC"), rival("EXEC")] == [["OK"], None]


def test_redlock_rb_reads_false_inside_an_array(script):
    describe = "return {redis.call('get', KEYS[1]), redis.call('pttl', KEYS[1])}"
    assert script(describe, ["job"]) == [None, -2]
    assert script("return redis.error_reply('HELD by another')") == Error("HELD by another")
