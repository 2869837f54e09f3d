"""What sidekiq-unique-jobs, redis_rate and Redisson's limiter rely on, with scripts of our own."""

import pytest

from harness import wait_until

MOVES = {
    "sidekiq-unique-jobs 7": lambda *timeout: ["RPOPLPUSH", "queued", "primed", *timeout],
    "sidekiq-unique-jobs 8": lambda *timeout: [
        *["LMOVE", "queued", "primed", "RIGHT", "LEFT"],
        *timeout,
    ],
}

# Whoever has moved the token to `primed` may try for the lock.
CLAIM = """
redis.call('LREM', 'primed', 1, ARGV[2])
return redis.call('HLEN', 'locked') == 0 and redis.call('HSET', 'locked', ARGV[1], 1)
"""
PASS_ON = """
if redis.call('HDEL', 'locked', ARGV[1]) == 0 then return 0 end
redis.call('LPUSH', 'queued', 'free')
return redis.call('PEXPIRE', 'queued', 600000)
"""


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_job_lock_that_moves_a_token_between_lists(server, call, script, move):
    assert call("LPUSH", "queued", "first") == 1
    assert call(*move()) == b"first"
    assert script(CLAIM, [], ["first", "first"]) == 1
    assert call(*move()) is None

    name, *rest = move(0)
    waiters = {"second": server.connect(), "third": server.connect()}
    for count, waiter in enumerate(waiters.values(), 1):
        waiter.send(f"B{name}", *rest)
        blocked = b"blocked_clients:%d\r" % count
        wait_until(lambda blocked=blocked: blocked in call("INFO", "clients"), "it to block")
    name, *rest = move(0.01)
    assert call(f"B{name}", *rest) is None

    holder = "first"
    for job, waiter in waiters.items():
        assert script(PASS_ON, [], [job]) == 0
        assert script(PASS_ON, [], [holder]) == 1
        assert waiter.read() == b"free"
        assert call("LRANGE", "primed", 0, -1) == [b"free"]
        assert script(CLAIM, [], [job, "free"]) == 1
        holder = job
    assert call("KEYS", "*") == [b"locked"]


def test_sidekiq_unique_jobs_finds_its_orphans_with_scans(call, script):
    digests = {b"uniquejobs:%d" % number for number in range(300)}
    call("ZADD", "digests", 1, "other", *(word for it in digests for word in (1.5, it)))
    collect = """
    local found, cursor = {}, '0'
    repeat
      local page = redis.call('ZSCAN', KEYS[1], cursor, 'MATCH', 'uniquejobs:*', 'COUNT', 50)
      cursor = page[1]
      for n = 1, #page[2], 2 do found[#found + 1] = page[2][n + 1] == '1.5' and page[2][n] end
    until cursor == '0'
    return found
    """
    assert set(script(collect, ["digests"])) == digests


def test_redis_rate_keeps_a_fractional_time(call, script):
    # Each request moves a time on by 100.5 s, and it may be at most three such steps ahead.
    allow = """
    redis.replicate_commands()
    local time = redis.call('TIME')
    local now = time[1] - 1700000000 + time[2] / 1e6
    local ahead = math.max(tonumber(redis.call('GET', KEYS[1]) or now) - now, 0) + 100.5
    if ahead > 301.5 then return {0, tostring(ahead - 301.5)} end
    redis.call('SET', KEYS[1], now + ahead, 'EX', math.ceil(ahead))
    return {1, tostring(-1)}
    """
    assert [script(allow, ["rate"]) for _ in range(3)] == [[1, b"-1"]] * 3
    allowed, retry_after = script(allow, ["rate"])
    assert allowed == 0 and 50 < float(retry_after) <= 100.5
    assert 250 < call("TTL", "rate") <= 302
    assert call("DEL", "rate") == 1
    assert script(allow, ["rate"])[0] == 1


def test_redissons_limiter_packs_permits_into_members(call, script):
    acquire = """
    local permits, now, id = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
    local rate = assert(redis.call('hget', 'limiter', 'rate'), 'no rate is set')
    redis.call('set', 'left', rate, 'nx')
    for _, grant in ipairs(redis.call('zrangebyscore', 'grants', 0, now - 1000)) do
      redis.call('incrby', 'left', (select(2, struct.unpack('Bc0I', grant))))
    end
    redis.call('zremrangebyscore', 'grants', 0, now - 1000)
    if tonumber(redis.call('get', 'left')) < permits then
      return redis.call('zrange', 'grants', 0, 0, 'withscores')[2] + 1000 - now
    end
    redis.call('zadd', 'grants', now, struct.pack('Bc0I', #id, id, ARGV[1]))
    redis.call('decrby', 'left', permits)
    """
    start = 1_800_000_000_000
    assert "no rate is set" in script(acquire, [], [1, start, "id"]).text
    assert call("HSETNX", "limiter", "rate", 300) == 1
    assert script(acquire, [], [260, start, b"\0\xff"]) is None
    assert script(acquire, [], [50, start + 400, b"\1\xff"]) == 600
    assert script(acquire, [], [50, start + 1000, b"\2\xff"]) is None
    assert call("GET", "left") == b"250"
