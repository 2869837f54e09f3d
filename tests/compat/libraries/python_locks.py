"""Python's lock libraries, each behind the four steps that test_lock_libraries.py describes."""

import asyncio
from contextlib import suppress

import aioredlock
import pottery
import redis
import redis_lock
import redlock
import sherlock
from redis.backoff import NoBackoff
from redis.retry import Retry

NAME = "job"


def succeeds(action, refusal):
    with suppress(refusal):
        return action() is not False
    return False


class Holder:
    """One user of a library, with connections of its own."""

    def __init__(self, ports, name=NAME, **options):
        self.name = name
        # Redlock wants a dead server to fail at once.
        options["retry"] = Retry(NoBackoff(), 0)
        self.clients = [redis.Redis("127.0.0.1", port, **options) for port in ports]

    def take(self, ttl):
        return self.acquire(ttl, blocking=False)

    def wait(self, ttl):
        return self.acquire(ttl, blocking=True)

    def reconnect(self):
        """These clients dial again when they find a connection closed."""

    def close(self):
        for client in self.clients:
            client.close()


class RedisPy(Holder):
    def acquire(self, ttl, blocking):
        self.lock = self.clients[0].lock(self.name, timeout=ttl, thread_local=False)
        return self.lock.acquire(blocking=blocking)

    def extend(self, ttl):
        return succeeds(lambda: self.lock.extend(ttl), redis.exceptions.LockNotOwnedError)

    def release(self):
        return succeeds(self.lock.release, redis.exceptions.LockNotOwnedError)


class PythonRedisLock(Holder):
    def acquire(self, ttl, blocking):
        self.lock = redis_lock.Lock(self.clients[0], self.name, expire=ttl)
        return self.lock.acquire(blocking)

    def extend(self, ttl):
        return succeeds(lambda: self.lock.extend(ttl), redis_lock.NotAcquired)

    def release(self):
        return succeeds(self.lock.release, redis_lock.NotAcquired)


class Pottery(Holder):
    def acquire(self, ttl, blocking):
        self.lock = pottery.Redlock(key=self.name, masters=self.clients, auto_release_time=ttl)
        return self.lock.acquire(blocking=blocking)

    def extend(self, ttl):
        self.lock.auto_release_time = ttl
        return succeeds(self.lock.extend, pottery.ExtendUnlockedLock)

    def release(self):
        return succeeds(self.lock.release, pottery.ReleaseUnlockedLock)


class Sherlock(Holder):
    def acquire(self, ttl, blocking):
        self.lock = sherlock.RedisLock(self.name, client=self.clients[0], expire=ttl, timeout=60)
        return self.lock.acquire(blocking)

    def extend(self, ttl):
        self.lock.expire = ttl
        return self.lock.renew()

    def release(self):
        return succeeds(self.lock.release, sherlock.LockException)


class RedlockPy(Holder):
    def acquire(self, ttl, blocking):
        self.manager = redlock.Redlock(self.clients, 600 if blocking else 1, retry_delay=0.05)
        self.lock = self.manager.lock(self.name, int(ttl * 1000))
        return bool(self.lock)

    def release(self):
        self.manager.unlock(self.lock)
        return True


class Aioredlock(Holder):
    def __init__(self, ports):
        self.loop = asyncio.new_event_loop()
        addresses = [("127.0.0.1", port) for port in ports]
        self.manager = self.loop.run_until_complete(self.connect(addresses))

    async def connect(self, addresses):
        return aioredlock.Aioredlock(addresses)

    def finishes(self, step):
        return succeeds(lambda: self.loop.run_until_complete(step), aioredlock.LockError)

    def acquire(self, ttl, blocking):
        async def lock():
            self.lock = await self.manager.lock(NAME, lock_timeout=ttl)

        self.manager.retry_count = 300 if blocking else 1
        return self.finishes(lock())

    def extend(self, ttl):
        return self.finishes(self.manager.extend(self.lock, ttl))

    def release(self):
        return self.finishes(self.manager.unlock(self.lock))

    def close(self):
        self.loop.run_until_complete(self.manager.destroy())
        self.loop.close()
