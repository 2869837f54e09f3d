"""The client for threads."""

import builtins
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait as wait_for
from contextlib import suppress
from contextvars import ContextVar
from types import TracebackType
from typing import ParamSpec, TypeVar

import redis

from . import _arguments, _queries, _servers
from ._arguments import Duration
from ._base import MAX_WAITS, TIMEOUT, BaseClient, BaseLease, BaseLock, BaseReservation, BaseSession
from ._engine import Engine
from ._host import ThreadHost
from ._request import Request
from .errors import Cancelled
from .reports import BlockedName, Cycle, Info, Leader, PastLease, Stock, Summary

P = ParamSpec("P")
T = TypeVar("T")
LeaseT = TypeVar("LeaseT", bound="Lease")
ClientT = TypeVar("ClientT", bound="Client")

_current: ContextVar["Lease"] = ContextVar("leasehold.current_lease")


def current_lease() -> "Lease":
    """The lease of the innermost decorated function that is running."""
    if lease := _current.get(None):
        return lease
    raise LookupError("no function that is decorated with a lock is running")


class Lease(BaseLease[ThreadHost]):
    """A grant. Leaving its `with` block releases it, and raises LeaseLost if it was lost."""

    def check(self) -> bool:
        """As `held`, after asking the server."""
        return self.held and self._host.run(Engine.check, self._holding)

    def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Waits until the lease ends or `timeout` passes. Returns whether it is lost."""
        if self._holding.is_inherited:
            return True
        outcome = self._entry.outcome
        seconds = threading.TIMEOUT_MAX if timeout is None else _arguments.wait(timeout)
        wait_for([outcome], min(seconds, threading.TIMEOUT_MAX))
        return outcome.done() and outcome.result() is not None

    def release(self) -> None:
        """Safe to repeat. If no server answers, the lease lapses."""
        if not self._holding.is_inherited:
            with suppress(Cancelled):  # Closing the client has released it.
                self._host.run(Engine.release, self._entry)

    def __enter__(self: LeaseT) -> LeaseT:
        self._enter_once()
        if not self.held:
            self.release()
            raise self._holding.lost("it ended before its block began")
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.release()
        if error is None:
            self._raise_if_lost()


class Session(Lease, BaseSession[ThreadHost]):
    """Pass it as `session=`. The leases that are tied to it are lost when it ends."""


class Reservation(Lease, BaseReservation[ThreadHost]):
    """Units of a stock. Leaving its `with` block gives them back, unless they were committed."""

    def resize(self, units: int) -> None:
        """Changes the units and starts the TTL again, or raises NoRoom or LeaseLost."""
        self._require_own()
        self._host.run(Engine.resize, self._holding, _arguments.integer("units", units, 1))

    def commit(self) -> int:
        """Takes `units` off the stock for good and returns the token, or raises LeaseLost."""
        self._require_own()
        return self._host.run(Engine.commit, self._entry)

    def __enter__(self: LeaseT) -> LeaseT:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Lock(BaseLock[ThreadHost, LeaseT]):
    """A request that has not been sent. Each `with`, `acquire` or decorated call sends it anew."""

    def acquire(self, *, cancel: threading.Event | None = None) -> LeaseT:
        """Raises NotAcquired when the wait is over, or Cancelled once `cancel` is set."""
        holder = threading.current_thread()
        entry = self._host.run_until(cancel, Engine.acquire, self._request, holder)
        return self._lease_class(self._host, entry)

    def __enter__(self) -> LeaseT:
        lease = self.acquire().__enter__()
        self._blocks.append((threading.current_thread(), lease))
        return lease

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._end_block(threading.current_thread()).__exit__(kind, error, traceback)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        """Holds the lock during each call. The function finds its lease with `current_lease`."""
        lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if any(is_lazy(function) for is_lazy in lazy):
            raise TypeError("the body of a coroutine or a generator would run after the release")

        @functools.wraps(function)
        def locked(*args: P.args, **kwargs: P.kwargs) -> T:
            with self.acquire() as lease:
                outer = _current.set(lease)
                try:
                    return function(*args, **kwargs)
                finally:
                    _current.reset(outer)

        return locked


class Client(BaseClient[ThreadHost, Lock[Lease], Lock[Session], Lock[Reservation]]):
    """Safe to share among threads, and to use after a fork. It connects on first use."""

    def __init__(
        self,
        client: redis.Redis | redis.RedisCluster,
        *,
        timeout: Duration = TIMEOUT,
        max_waits: int = MAX_WAITS,
    ) -> None:
        """Connects where `client` does and with its login, but leaves its connections alone."""
        super().__init__(ThreadHost(_servers.of_sync_client(client), timeout, max_waits))

    def close(self) -> None:
        """Cancels all waits and releases all leases. Their holders are told of a loss."""
        self._host.close()

    def __enter__(self: ClientT) -> ClientT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def rate_limit(
        self,
        name: str,
        limit: int,
        per: Duration,
        wait: Duration = 0,
        *,
        cancel: threading.Event | None = None,
    ) -> None:
        """Takes one of `limit` turns in any period of `per`, or raises NotAcquired."""
        self._host.run_until(cancel, Engine.take_turn, self._turn(name, limit, per, wait))

    def observe(
        self, name: str, *, cancel: threading.Event | None = None
    ) -> Iterator[Leader | None]:
        """Yields the present leader and then each change, until `cancel` is set."""
        with suppress(Cancelled):
            leader = self._host.run_until(cancel, _queries.leader, name)
            while True:
                yield leader
                leader = self._host.run_until(cancel, _queries.next_leader, name, leader)

    def stock(self, name: str) -> Stock | None:
        return self._host.run(_queries.stock, name)

    def set_stock(self, name: str, units: int) -> Stock:
        """Never repeated, so after Unavailable it may or may not have run."""
        return self._host.run(_queries.set_stock, name, units)

    def add_stock(self, name: str, units: int) -> Stock:
        """Never repeated, so after Unavailable it may or may not have run."""
        return self._host.run(_queries.add_stock, name, units)

    def break_lease(self, name: str, token: int, reason: str | None = None) -> bool:
        """Ends the lease with this token, whoever holds it. Returns whether there was one."""
        return self._host.run(_queries.break_lease, name, token, reason)

    def info(self, name: str) -> Info:
        """A name's holders and waiters."""
        return self._host.run(_queries.info, name)

    def list(
        self, match: str | None = None, *, owner: str | None = None, address: str | None = None
    ) -> builtins.list[Summary]:
        """All names in use that match the glob pattern, in order."""
        return self._host.run(_queries.summaries, match, owner, address)

    def blocked(self, match: str | None = None, *, count: int = 100) -> builtins.list[BlockedName]:
        """The names that keep somebody out, longest first."""
        return self._host.run(_queries.blocked, match, count)

    def deadlocks(self, *, count: int = 100) -> builtins.list[Cycle]:
        """The cycles of owners that wait for one another."""
        return self._host.run(_queries.deadlocks, count)

    def history(
        self, match: str | None = None, *, count: int = 100, only: _queries.Past | None = None
    ) -> builtins.list[PastLease]:
        """The leases that expired or were broken, newest first."""
        return self._host.run(_queries.history, match, count, only)

    def _lock(self, request: Request) -> Lock[Lease]:
        return Lock(self._host, request, Lease)

    def _session(self, request: Request) -> Lock[Session]:
        return Lock(self._host, request, Session)

    def _reservation(self, request: Request) -> Lock[Reservation]:
        return Lock(self._host, request, Reservation)
