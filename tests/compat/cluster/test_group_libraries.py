"""Lock libraries, with retries off, work through ten changes of leader with no error."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import portalocker
import pytest

from harness import PATIENCE, wait_until
from libraries import python_locks, remote_locks

from .changes import CHANGES, transfer, transfer_by_name

# Beyond PATIENCE, so that a waiter which missed its signal is not saved by the lease's end.
TTL = 120


class Portalocker(python_locks.Holder):
    def __init__(self, *where, **options):
        super().__init__(*where, decode_responses=True, **options)
        self.losses = []

    def acquire(self, ttl, blocking):
        options = {"timeout": PATIENCE, "unavailable_timeout": PATIENCE}
        self.lock = portalocker.RedisLock(
            self.name,
            self.clients[0],
            on_lost=self.losses.append,
            interrupt_on_lost=False,
            **options,
        )
        attempt = partial(self.lock.acquire, fail_when_locked=not blocking)
        return python_locks.succeeds(attempt, portalocker.AlreadyLocked)

    def extend(self, ttl):
        return not self.losses

    def release(self):
        self.lock.release()
        return not self.losses


LIBRARIES = {
    "redis-py": python_locks.RedisPy,
    "python-redis-lock": python_locks.PythonRedisLock,
    "portalocker": Portalocker,
    "node-redlock": partial(remote_locks.Remote, "node_locks.cjs", "node-redlock-5-one-connection"),
}


def pass_the_lock(holder, other, pool, stopping, turns):
    """One of the two holds it at every moment, so every answer is known beforehand."""
    assert holder.take(TTL)
    while not stopping.is_set():
        assert not other.take(TTL)
        waiting = pool.submit(other.wait, TTL)
        time.sleep(0.03)
        assert holder.extend(TTL)
        assert not waiting.done(), waiting.result()
        assert holder.release()
        assert waiting.result(PATIENCE)
        holder, other = other, holder
        turns.append(holder)
    assert holder.release()


@pytest.mark.parametrize("library", LIBRARIES)
def test_ten_changes_of_leader(servers, group, library):
    entry, stopping, turns = group.follower(), threading.Event(), []
    users = [LIBRARIES[library]([entry.port]) for _ in range(2)]
    pool = ThreadPoolExecutor()
    servers.callback(pool.shutdown, wait=False)
    for user in users:
        servers.callback(user.close)
    servers.callback(stopping.set)
    passing = pool.submit(pass_the_lock, *users, pool, stopping, turns)

    def await_turns():
        goal = len(turns) + 2
        wait_until(lambda: len(turns) >= goal or passing.done(), "the lock to be passed on")
        assert not passing.done(), passing.result()

    for change in CHANGES * 2:
        await_turns()
        # The clients' own member may lead and hand over, but is never stopped.
        if group.leader() is entry and change not in (transfer, transfer_by_name):
            transfer(group, entry)
        change(group, group.leader())
    await_turns()
    stopping.set()
    passing.result(PATIENCE)
