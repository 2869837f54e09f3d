"""Rate limiters and counters that lock libraries ship beside their locks."""

from contextlib import closing

import limits
import pottery
import pytest
import redis
import redis_lock
from limits.strategies import STRATEGIES

from harness import wait_until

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
