"""Every lock library goes through the same story, with two holders that share nothing.

An adapter gives a library four steps, each of which answers whether it worked:
`take(ttl)` tries once, `wait(ttl)` waits in the library's own way, `extend(ttl)` and `release()`.
`reconnect()` gets it over a change of server.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import pytest

from harness import PATIENCE, wait_until

from . import python_locks
from .remote_locks import Remote

LONG = 600  # seconds: outlasts any test


@dataclass
class Library:
    name: str
    holder: Callable
    short_ttl: float = 0.25  # 1 where the library counts in whole seconds
    extends: bool = True
    waits: bool = True
    redlock: bool = False


def node(name, **traits):
    return Library(name, partial(Remote, "node_locks.cjs", name), **traits)


def php(name, **traits):
    return Library(name, partial(Remote, "php_locks.php", name), short_ttl=1, **traits)


LIBRARIES = [
    Library("redis-py", python_locks.RedisPy),
    Library("redis-py/resp2", partial(python_locks.RedisPy, protocol=2)),
    Library("python-redis-lock", python_locks.PythonRedisLock, short_ttl=1),
    Library("pottery", python_locks.Pottery, redlock=True),
    Library("sherlock", python_locks.Sherlock, short_ttl=1),
    Library("redlock-py", python_locks.RedlockPy, extends=False),
    Library("aioredlock", python_locks.Aioredlock),
    node("node-redlock-4", redlock=True),
    node("node-redlock-5", redlock=True),
    node("sesamecare-redlock", redlock=True),
    node("redis-semaphore-mutex"),
    node("redis-semaphore"),
    node("redis-semaphore-multi"),
    node("redis-semaphore-redlock", redlock=True),
    node("node-redis-warlock"),
    node("verrou"),
    php("symfony-lock/phpredis"),
    php("symfony-lock/predis"),
    php("symfony-semaphore/phpredis", waits=False),
    php("laravel-lock/phpredis", extends=False),
    php("laravel-lock/predis", extends=False),
    php("laravel-funnel/phpredis", extends=False),
    php("php-lock/phpredis", extends=False),
]
REDLOCKS = [library for library in LIBRARIES if library.redlock]
each = partial(pytest.mark.parametrize, "library", ids=lambda library: library.name)


@pytest.fixture
def holders(library, servers):
    """Makes two holders, which end before their servers do."""

    def make(*group):
        ports = [server.port for server in group]
        return [servers.enter_context(closing(library.holder(ports))) for _ in range(2)]

    return make


def longest_ttl(call):
    return max((call("TTL", key) for key in call("KEYS", "*")), default=0)


def contend_and_extend(library, holder, rival, call):
    assert not rival.take(LONG)
    if library.extends:
        before = longest_ttl(call)
        assert holder.extend(3 * LONG)
        assert longest_ttl(call) > before + LONG
        assert not rival.take(LONG)


def hand_over(library, holder, rival):
    if not library.waits:
        assert holder.release()
        assert rival.take(LONG)
        return
    pool = ThreadPoolExecutor()
    waiting = pool.submit(rival.wait, LONG)
    pool.shutdown(wait=False)
    assert not wait([waiting], timeout=0.15).done, "the waiter did not wait"
    assert holder.release()
    assert waiting.result(PATIENCE)


def expire_and_act_stale(library, stale, successor):
    # A busy machine can use up so short a lease before the library has accepted it.
    wait_until(lambda: stale.take(library.short_ttl), "a short lease")
    wait_until(lambda: successor.take(LONG), "the short lease to expire")
    if library.extends:
        assert not stale.extend(LONG)
    stale.release()
    assert not stale.take(LONG), "a stale release freed the successor's lock"
    assert successor.release()
    assert stale.take(LONG)
    assert stale.release()


def rest_of_the_story(library, first, second, call):
    contend_and_extend(library, first, second, call)
    hand_over(library, first, second)
    assert not first.take(LONG)
    assert second.release()
    expire_and_act_stale(library, first, second)


@each(LIBRARIES)
def test_one_server(library, holders, server, call):
    first, second = holders(server)
    assert first.take(LONG)
    rest_of_the_story(library, first, second, call)


@each(REDLOCKS)
def test_three_servers_with_one_killed(library, holders, start_server):
    group = [start_server() for _ in range(3)]
    calls = [server.connect() for server in group]
    first, second = holders(*group)
    assert first.take(LONG)
    wait_until(lambda: all(call("DBSIZE") for call in calls), "the lock to reach every server")

    group[0].kill()
    rest_of_the_story(library, first, second, calls[1])

    group[1].kill()
    assert not first.take(LONG), "a minority granted the lock"
