"""A lease that renews itself and says when it is lost. Times are in seconds.

python lease.py URL NAME TTL WAIT [MAX_HOLD]
"""

import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, Self

import redis

TIMEOUT = 2.0
MARGIN = 0.1  # The part of the TTL that is left for clock drift and for stopping.

Outcome = Literal["granted", "refused", "unknown"]
NO_ANSWER = (redis.ConnectionError, redis.TimeoutError, redis.exceptions.ClusterDownError)


def connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT)


def call(client: redis.Redis, *command: str | int) -> Any:
    execute: Callable[..., Any] = client.execute_command
    return execute(*command)


def call_waiting(client: redis.Redis, *command: str | int, wait: float) -> Any:
    """Blocks on a connection of its own, which the socket timeout does not cut off."""
    pool: Any = client.connection_pool
    connection = pool.get_connection()
    try:
        connection.send_command(*command, "WAIT", round(wait * 1000))
        if not connection.can_read(timeout=wait + TIMEOUT):
            raise redis.TimeoutError("the wait is over and the server has not answered")
        return connection.read_response()
    except BaseException:
        connection.disconnect()  # Leaves the queue, and keeps a late reply from the next caller.
        raise
    finally:
        pool.release(connection)


class NotAcquired(Exception):
    pass


class Lease:
    """One holding of a lock. Make a new Lease for the next."""

    def __init__(
        self,
        client: redis.Redis,
        name: str,
        ttl: float,
        wait: float = 0,
        on_lost: Callable[[], None] = lambda: None,
        max_hold: float | None = None,
    ) -> None:
        self.client, self.name, self.ttl, self.wait, self.on_lost = client, name, ttl, wait, on_lost
        self.owner = uuid.uuid4().hex
        self.token = 0
        self._ttl_ms = round(ttl * 1000)
        self._cap = [] if max_hold is None else ["MAXHOLD", str(round(max_hold * 1000))]
        self._deadline = 0.0
        self._ended = threading.Event()
        self._ending = threading.Lock()

    def acquire(self) -> Outcome:
        """After "unknown" the lease may be ours: call this again, or release()."""
        if self.token or self._ended.is_set():
            raise RuntimeError("this Lease has been used")
        command = ("LOCK.ACQUIRE", self.name, self.owner, self._ttl_ms)
        try:
            token = call_waiting(self.client, *command, *self._cap, wait=self.wait)
            # It was granted at some time during the wait. A renewal gives a start that we know.
            if token is None or not self._renew():
                return "refused"
        except NO_ANSWER:
            return "unknown"
        self.token = token
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        threading.Thread(target=self._watch_deadline, daemon=True).start()
        return "granted"

    @property
    def held(self) -> bool:
        """By our own clock. It asks nobody."""
        return not self._ended.is_set() and time.monotonic() < self._deadline

    def check(self) -> bool:
        """Asks the server too, and so notices a broken lease at once."""
        if self.held and call(self.client, "LOCK.CHECK", self.name, self.owner) is None:
            self._lose()
        return self.held

    def release(self) -> None:
        self._end()
        with suppress(*NO_ANSWER):  # Then it lapses.
            call(self.client, "LOCK.RELEASE", self.name, self.owner)

    def __enter__(self) -> Self:
        if (outcome := self.acquire()) != "granted":
            self.release()
            raise NotAcquired(outcome)
        return self

    def __exit__(self, *_: object) -> None:
        if not self.held:
            self._lose()
        self.release()

    def _renew(self) -> bool:
        sent, left = time.monotonic(), self.ttl
        try:
            reply = call(self.client, "LOCK.RENEW", self.name, self.owner, self._ttl_ms)
        except redis.ResponseError as error:
            if not str(error).startswith("MAXHOLD"):
                raise
            # It is held until its last deadline. After a wait, only the server knows that.
            reply = call(self.client, "LOCK.CHECK", self.name, self.owner)
            left = reply[1] / 1000 if reply else 0
        if reply is None:
            return False
        self._deadline = sent + left - self.ttl * MARGIN
        return True

    def _keep_renewing(self) -> None:
        while not self._ended.wait(self.ttl / 5):
            with suppress(redis.RedisError):  # The deadline decides when to give up.
                if not self._renew():
                    self._lose()

    def _watch_deadline(self) -> None:
        """In a thread of its own, because a renewal can hang."""
        while self.held:
            self._ended.wait(self._deadline - time.monotonic())
        self._lose()

    def _lose(self) -> None:
        if self._end():
            self.on_lost()

    def _end(self) -> bool:
        """True the first time only."""
        first = self._ending.acquire(blocking=False)
        self._ended.set()
        return first


def main(url: str, name: str, ttl: str, wait: str, max_hold: str = "") -> None:
    client, cap = connect(url), float(max_hold) if max_hold else None
    try:
        with Lease(client, name, float(ttl), float(wait), lambda: print("lost"), cap) as lease:
            print("granted", lease.token)
            for _ in sys.stdin:  # Enter checks the lease, and Ctrl-D releases it.
                print("held" if lease.check() else "not held")
    except NotAcquired as outcome:
        print(outcome)


if __name__ == "__main__":
    main(*sys.argv[1:])
