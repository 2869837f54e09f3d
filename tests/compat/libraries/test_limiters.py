"""Rate limiters, and the counters that lock libraries ship beside their locks."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import limits
import pottery
import pyrate_limiter as pyrate
import pytest
import redis
import redis_lock
from dramatiq import rate_limits
from dramatiq.rate_limits.backends import RedisBackend
from limits.strategies import STRATEGIES

from harness import PATIENCE, run_program, wait_until

from .remote_locks import Remote


@pytest.mark.parametrize("strategy", sorted(STRATEGIES))
def test_limits(server, call, strategy):
    storage = limits.storage.storage_from_string(server.url)
    limiter = STRATEGIES[strategy](storage)
    rival = STRATEGIES[strategy](limits.storage.storage_from_string(server.url))
    hourly, brief = limits.parse("3/hour"), limits.parse("1/second")
    assert storage.check()

    assert limiter.hit(hourly, "api", cost=2)
    assert rival.get_window_stats(hourly, "api").remaining == 1
    assert rival.hit(hourly, "api")
    assert not limiter.test(hourly, "api")
    assert not limiter.hit(hourly, "api")
    limiter.clear(hourly, "api")
    assert rival.hit(hourly, "api", cost=3)

    assert limiter.hit(brief, "api")
    wait_until(lambda: rival.hit(brief, "api"), "the window to move on")

    assert storage.reset() >= 1
    assert call("DBSIZE") == 0


def test_limits_unpacks_thousands_of_entries(server):
    limiter = STRATEGIES["moving-window"](limits.storage.storage_from_string(server.url))
    hourly = limits.parse("12000/hour")
    assert limiter.hit(hourly, "api", cost=11_999)
    assert limiter.get_window_stats(hourly, "api").remaining == 1
    assert not limiter.hit(hourly, "api", cost=2)


@pytest.mark.parametrize(
    "name", ["rate-limiter-flexible/ioredis", "rate-limiter-flexible/node-redis", "bottleneck"]
)
def test_node_limiters(server, name):
    program = Path(__file__).with_name("node_limiters.cjs")
    assert run_program(program, name, server.port) == "done\n"


@pytest.mark.parametrize("algorithm", ["SlidingWindowLog", "FixedWindow", "GCRA", "TokenBucket"])
def test_pyrate_limiter(server, servers, algorithm):
    def limiter(key, limit, millis):
        client = servers.enter_context(redis.Redis.from_url(server.url))
        rates, chosen = [pyrate.Rate(limit, millis)], getattr(pyrate, algorithm)()
        if isinstance(chosen, pyrate.LogAlgorithm):
            bucket = pyrate.RedisBucket.init(rates, client, key, chosen)
        else:
            bucket = pyrate.StateBucket(rates, chosen, pyrate.RedisStateStore(client, key))
        return servers.enter_context(pyrate.Limiter(bucket))

    ours, theirs = (limiter("yearly", 3, 365 * 24 * 3600_000) for _ in range(2))
    assert ours.try_acquire(weight=2, blocking=False)
    assert not theirs.try_acquire(weight=2, blocking=False)
    assert theirs.try_acquire(blocking=False)
    assert not ours.try_acquire(blocking=False)

    brief = limiter("brief", 1, 100)
    assert all(brief.try_acquire(timeout=PATIENCE) for _ in range(3))


@pytest.mark.parametrize(
    ("kind", "span"),
    [("Concurrent", {"ttl": 600_000}), ("Bucket", {"bucket": 10**12}), ("Window", {"window": 60})],
)
def test_dramatiq_rate_limiters(server, kind, span):
    make = getattr(rate_limits, f"{kind}RateLimiter")
    ours, theirs = (make(RedisBackend(url=server.url), "api", limit=2, **span) for _ in range(2))
    with ours.acquire(), theirs.acquire(), ours.acquire(raise_on_failure=False) as third:
        assert not third
    with theirs.acquire(raise_on_failure=False) as later:
        assert later == (kind == "Concurrent")


def test_dramatiq_barrier(server, call):
    *early, last = (rate_limits.Barrier(RedisBackend(url=server.url), "stage") for _ in range(3))
    assert last.create(parties=3)
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(party.wait, timeout=PATIENCE * 1000) for party in early]
        wait_until(lambda: b"blocked_clients:2\r" in call("INFO", "clients"), "both to wait")
        assert not wait(waits, timeout=0).done
        assert last.wait()
        assert [waiting.result() for waiting in waits] == [True, True]


def test_laravel_throttle(server, call):
    with closing(Remote("php_locks.php", "laravel-throttle/phpredis", [server.port])) as two_per:
        assert [two_per.take(600) for _ in range(3)] == [True, True, False]
        assert call("PEXPIRE", "job", 1) == 1
        wait_until(lambda: two_per.take(600), "the window to expire")


def test_pottery_next_id(server):
    with redis.Redis.from_url(server.url) as client:
        first, second = (pottery.NextID(key="orders", masters={client}) for _ in range(2))
        assert [next(first), next(second), next(first)] == [1, 2, 3]


def test_python_redis_lock_resets_all_locks(server):
    with redis.Redis.from_url(server.url) as client:
        locks = [redis_lock.Lock(client, name) for name in ("a", "b")]
        assert all(lock.acquire(blocking=False) for lock in locks)
        redis_lock.reset_all(client)
        assert not any(lock.locked() for lock in locks)
