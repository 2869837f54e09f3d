"""What Redisson relies on. The scripts are our own: they use its commands and data layouts."""

from harness import wait_until

LEASE = 600_000

# A hash of owner to depth. Answers nil when granted, else the time left.
ENTER = """
local lock, owner, lease = KEYS[1], ARGV[1], ARGV[2]
local foreign = redis.call('exists', lock) - redis.call('hexists', lock, owner)
if foreign > 0 then return redis.call('pttl', lock) end
redis.call('hincrby', lock, owner, 1)
redis.call('pexpire', lock, lease)
"""
# Answers the depth left, nil for a stranger, and the same again to a retry of one request.
LEAVE = """
local lock, channel, receipt = unpack(KEYS)
local owner, announce = unpack(ARGV)
local depth = tonumber(redis.call('get', receipt))
if not depth and redis.call('hget', lock, owner) then
  depth = redis.call('hincrby', lock, owner, -1)
  redis.call('set', receipt, depth, 'px', 600000)
  if depth == 0 then
    redis.call('hdel', lock, owner)
    redis.call(announce, channel, depth)
  end
end
return depth
"""
WATCHDOG = """
local renewed = {}
for n, lock in ipairs(KEYS) do
  renewed[n] = redis.call('hexists', lock, ARGV[n + 1]) == 1
    and redis.call('pexpire', lock, ARGV[1]) or 0
end
return renewed
"""
# A list gives the order; a sorted set says when each waiter counts as gone, by the client's clock.
FAIR_ENTER = """
local lock, queue, patience = unpack(KEYS)
local owner, now = ARGV[1], tonumber(ARGV[2])
for _, waiter in ipairs(redis.call('lrange', queue, 0, -1)) do
  if redis.call('zscore', patience, waiter) + 0 <= now then
    redis.call('lrem', queue, 0, waiter)
    redis.call('zrem', patience, waiter)
  end
end
local head = redis.call('lindex', queue, 0)
if redis.call('exists', lock) == 1 or (head and head ~= owner) then
  if redis.call('zadd', patience, now + 5000, owner) == 1 then redis.call('rpush', queue, owner) end
  return false
end
redis.call('lpop', queue)
redis.call('zrem', patience, owner)
for _, waiter in ipairs(redis.call('zrange', patience, 0, -1)) do
  redis.call('zincrby', patience, 1000, waiter)
end
return redis.call('hset', lock, owner, 1)
"""
FAIR_LEAVE = """
redis.call('del', KEYS[1])
local head = redis.call('lindex', KEYS[2], 0)
return head and redis.call('publish', 'turn:' .. head, 0)
"""
# The hash holds a mode and the holders. Each holder has a lease key whose name is built here.
SHARE_ENTER = """
local lock, owner, mode, lease = KEYS[1], unpack(ARGV)
local current = redis.call('hget', lock, 'mode')
if current and (current == 'write' or mode == 'write') then return 0 end
redis.call('hset', lock, 'mode', mode, owner, 1)
redis.call('set', lock .. ':' .. owner, 1)
redis.call('pexpire', lock .. ':' .. owner, lease)
return redis.call('pexpire', lock, math.max(redis.call('pttl', lock), lease))
"""
SHARE_LEAVE = """
local lock, longest = KEYS[1], 0
redis.call('hdel', lock, ARGV[1])
redis.call('del', lock .. ':' .. ARGV[1])
for _, field in ipairs(redis.call('hkeys', lock)) do
  longest = math.max(longest, redis.call('pttl', lock .. ':' .. field))
end
redis.call('pexpire', lock, longest)
return redis.call('hlen', lock)
"""
TAKE_PERMIT = """
local free, permits = unpack(KEYS)
for _, id in ipairs(redis.call('zrangebyscore', permits, 0, ARGV[1], 'limit', 0, -1)) do
  redis.call('incrby', free, redis.call('zrem', permits, id))
end
if redis.call('get', free) - 1 < 0 then
  return 'until ' .. tostring(redis.call('zrange', permits, 0, 0, 'WITHSCORES')[2])
end
redis.call('zadd', permits, ARGV[2], ARGV[3])
return redis.call('decrby', free, 1)
"""


def test_a_reentrant_lock_announces_its_last_unlock(call, script, subscribe):
    def leave(owner, request):
        return script(LEAVE, ["job", "job:unlocked", request], [owner, "PUBLISH"])

    assert [script(ENTER, ["job"], ["a:1", LEASE]) for _ in range(2)] == [None, None]
    assert call("HGET", "job", "a:1") == b"2"
    assert 0 < script(ENTER, ["job"], ["b:1", LEASE]) <= LEASE
    waiter = subscribe("job:unlocked")

    assert leave("b:1", "request-1") is None
    assert leave("a:1", "request-2") == 1
    assert waiter("PING") == [b"pong", b""], "a message came before the last unlock"
    assert leave("a:1", "request-3") == 0
    assert waiter.read() == [b"message", b"job:unlocked", b"0"]
    assert waiter("UNSUBSCRIBE", "job:unlocked") == [b"unsubscribe", b"job:unlocked", 0]
    assert script(ENTER, ["job"], ["b:1", LEASE]) is None


def test_trap_13_a_retried_unlock_is_answered_from_its_marker(call, script):
    for _ in range(2):
        script(ENTER, ["job"], ["a:1", LEASE])
    unlock = (LEAVE, ["job", "job:unlocked", "marker"], ["a:1", "PUBLISH"])
    assert [script(*unlock), script(*unlock)] == [1, 1]
    assert call("PTTL", "marker") > 0
    assert call("DEL", "marker") == 1
    assert script(*unlock) == 0


def test_the_watchdog_renews_a_hundred_locks_but_no_lost_one(call, script):
    locks = [f"job:{n}" for n in range(100)]
    for lock in locks:
        assert script(ENTER, [lock], ["a:1", LEASE]) is None
    call("PEXPIRE", locks[0], 1)
    wait_until(lambda: script(ENTER, locks[:1], ["b:1", LEASE]) is None, "the lock to expire")

    assert script(WATCHDOG, locks, [3 * LEASE, *["a:1"] * 100]) == [0] + [1] * 99
    assert call("PTTL", locks[0]) <= LEASE < call("PTTL", locks[99])


def test_a_fair_queue_serves_in_order_and_drops_the_silent(call, script, subscribe):
    keys, start = ["job", "queue", "patience"], 1_800_000_000_000

    def enter(owner, after=0):
        return script(FAIR_ENTER, keys, [owner, start + after])

    assert [enter(owner) for owner in "abcdb"] == [1, None, None, None, None]
    assert call("LRANGE", "queue", 0, -1) == [b"b", b"c", b"d"]
    second = subscribe("turn:b")
    assert script(FAIR_LEAVE, keys) == 1
    assert second.read() == [b"message", b"turn:b", b"0"]
    assert [enter("d"), enter("b")] == [None, 1]
    assert call("ZSCORE", "patience", "c") == b"1800000006000"

    assert script(FAIR_LEAVE, keys) == 0
    assert [enter("d", after=5999), enter("d", after=6000)] == [None, 1]
    assert call("EXISTS", "queue", "patience") == 0


def test_a_read_write_lock_lasts_as_long_as_its_longest_reader(call, script):
    def enter(owner, mode, lease=LEASE):
        return script(SHARE_ENTER, ["doc"], [owner, mode, lease])

    assert [enter("slow", "read", 3 * LEASE), enter("quick", "read")] == [1, 1]
    assert enter("writer", "write") == 0
    assert call("PTTL", "doc") > 2 * LEASE
    assert script(SHARE_LEAVE, ["doc"], ["slow"]) == 2
    assert 0 < call("PTTL", "doc") <= LEASE + 1
    assert script(SHARE_LEAVE, ["doc"], ["quick"]) == 0
    assert [enter("writer", "write"), enter("quick", "read")] == [1, 0]


def test_expiring_permits_have_binary_ids_and_exact_scores(call, script):
    never = 922337203685477

    def take(now, until, permit):
        return script(TAKE_PERMIT, ["free", "permits"], [now, until, permit])

    call("SET", "free", 2)
    assert [take(0, never, b"\xff\x00"), take(0, 1000, b"\xfe\r\n")] == [1, 0]
    assert take(999, never, b"\xfd") == b"until 1000"
    assert take(1000, never, b"\xfd") == 0
    assert take(2000, never, b"\xfc") == b"until 922337203685477"
    assert call("ZRANGE", "permits", 0, -1) == [b"\xfd", b"\xff\x00"]


def test_a_latch_opens_at_zero(call, script, subscribe):
    count_down = """
    if redis.call('decr', KEYS[1]) > 0 then return 0 end
    return redis.call('del', KEYS[1]) + redis.call('publish', KEYS[2], 'open')
    """
    call("SET", "latch", 2)
    waiter = subscribe("opened")
    assert [script(count_down, ["latch", "opened"]) for _ in range(2)] == [0, 2]
    assert waiter.read() == [b"message", b"opened", b"open"]


def test_read_only_scripts(call):
    digest = call("SCRIPT", "LOAD", "return redis.call(ARGV[1], KEYS[1])")
    call("SET", "job", "owner")
    assert call("EVALSHA_RO", digest, 1, "job", "GET") == b"owner"
    assert "not allowed from read-only" in call("EVALSHA_RO", digest, 1, "job", "DEL").text
