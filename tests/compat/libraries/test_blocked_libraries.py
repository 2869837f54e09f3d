"""The server sees that an unchanged library is kept out, however that library asks."""

from contextlib import closing

from harness import wait_until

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
