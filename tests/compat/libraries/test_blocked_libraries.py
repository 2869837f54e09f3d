"""The server sees that an unchanged library is kept out, however that library asks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import redis
import redis_lock

from harness import PATIENCE, wait_until

from .test_lock_libraries import LIBRARIES, LONG, each

# One for each way of asking: SET NX, and scripts on a string, a sorted set or several slots.
WAYS = {
    "redis-py",
    "sherlock",
    "aioredlock",
    "node-redlock-5",
    "redis-semaphore",
    "symfony-lock/phpredis",
    "laravel-funnel/phpredis",
}


@each([library for library in LIBRARIES if library.name in WAYS])
def test_a_polled_lock_is_blocked_until_it_changes_hands(library, servers):
    server = servers.leasehold()
    call = server.connect(3)
    holder, rival = (servers.enter_context(closing(library.holder([server.port]))) for _ in "ab")
    assert holder.take(LONG)
    (blocked,) = wait_until(lambda: rival.take(LONG) or call("LOCK.BLOCKED"), "it to be blocked")
    assert blocked[b"name"] in call("KEYS", "*") and blocked[b"blocked_ms"] >= 1000
    assert holder.release()
    assert rival.take(LONG)
    assert call("LOCK.BLOCKED") == []


def test_a_waiter_that_tries_once_and_sleeps_is_seen_until_the_runbook_wakes_it(servers):
    server = servers.leasehold()
    call = server.connect(3)
    client = servers.enter_context(redis.Redis("127.0.0.1", server.port, socket_timeout=PATIENCE))
    holder, rival = (redis_lock.Lock(client, "job") for _ in "ab")
    assert holder.acquire()
    waiting = servers.enter_context(ThreadPoolExecutor()).submit(rival.acquire)
    (blocked,) = wait_until(lambda: call("LOCK.BLOCKED"), "it to be blocked")
    assert blocked[b"name"] == b"lock:job"
    assert call("LOCK.BREAK", "lock:job", blocked[b"token"]) == 1
    assert call("LPUSH", "lock-signal:job", 1) == 1
    assert waiting.result(PATIENCE)
    assert call("LOCK.BLOCKED") == []
