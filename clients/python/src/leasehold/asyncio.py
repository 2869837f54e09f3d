"""The client for asyncio. A lost lease cancels the body of its `async with`."""

import asyncio
import builtins
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

import redis.asyncio

from . import _arguments, _queries, _servers
from ._arguments import Duration
from ._base import MAX_WAITS, TIMEOUT, BaseClient, BaseLease, BaseLock, BaseReservation, BaseSession
from ._cancellation import Body, current_task
from ._engine import Engine
from ._host import LoopHost
from ._request import Request
from .errors import Cancelled
from .reports import BlockedName, Cycle, Info, Leader, PastLease, Stock, Summary

__all__ = ["Client", "Lease", "Lock", "Reservation", "Session", "current_lease"]

P = ParamSpec("P")
T = TypeVar("T")
LeaseT = TypeVar("LeaseT", bound="Lease")
ClientT = TypeVar("ClientT", bound="Client")

_current: ContextVar["Lease"] = ContextVar("leasehold.asyncio.current_lease")


def current_lease() -> "Lease":
    """The lease of the innermost decorated function that is running."""
    if lease := _current.get(None):
        return lease
    raise LookupError("no function that is decorated with a lock is running")


class Lease(BaseLease[LoopHost]):
    """A grant. If it is lost, its `async with` cancels the body and raises LeaseLost."""

    _body: Body | None = None
    _outcome: asyncio.Future[str | None] | None = None

    async def check(self) -> bool:
        """As `held`, after asking the server."""
        return self.held and await self._host.run(Engine.check, self._holding)

    async def wait_lost(self) -> bool:
        """Waits until the lease ends. Returns whether it was lost, and not released."""
        if self._holding.is_inherited:
            return True
        self._outcome = self._outcome or asyncio.wrap_future(self._entry.outcome)
        return await asyncio.shield(self._outcome) is not None

    async def release(self) -> None:
        """Safe to repeat. If no server answers, the lease lapses."""
        if not self._holding.is_inherited:
            with suppress(Cancelled):  # Closing the client has released it.
                await self._host.run(Engine.release, self._entry)

    async def __aenter__(self: LeaseT) -> LeaseT:
        self._enter_once()
        if not self.held:
            await self.release()
            raise self._holding.lost("it ended before its block began")
        self._body = Body()
        self.on_lost(self._body.cancel)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        was_cancelled_by_loss = self._body and self._body.leave(error)
        await self.release()
        if error is None or was_cancelled_by_loss:
            self._raise_if_lost()


class Session(Lease, BaseSession[LoopHost]):
    """Pass it as `session=`. The leases that are tied to it are lost when it ends."""


class Reservation(Lease, BaseReservation[LoopHost]):
    """Units of a stock. Leaving its block gives them back, unless they were committed.

    A lapse does not cancel the block, since `commit` tells of it.
    """

    async def resize(self, units: int) -> None:
        """Changes the units and starts the TTL again, or raises NoRoom or LeaseLost."""
        self._require_own()
        await self._host.run(Engine.resize, self._holding, _arguments.integer("units", units, 1))

    async def commit(self) -> int:
        """Takes `units` off the stock for good and returns the token, or raises LeaseLost."""
        self._require_own()
        return await self._host.run(Engine.commit, self._entry)

    async def __aenter__(self: LeaseT) -> LeaseT:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release()


class Lock(BaseLock[LoopHost, LeaseT]):
    """A request that has not been sent. Each block, `acquire` or decorated call sends it anew."""

    async def acquire(self) -> LeaseT:
        """Raises NotAcquired when the wait is over. Cancelling it leaves nothing held."""
        entry = await self._host.run(Engine.acquire, self._request, current_task())
        return self._lease_class(self._host, entry)

    async def __aenter__(self) -> LeaseT:
        lease = await self.acquire()
        await lease.__aenter__()
        self._blocks.append((current_task(), lease))
        return lease

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._end_block(current_task()).__aexit__(kind, error, traceback)

    def __call__(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        """Holds the lock during each call. The function finds its lease with `current_lease`."""
        if not inspect.iscoroutinefunction(function):
            raise TypeError("a lock of the asyncio client decorates only coroutine functions")

        @functools.wraps(function)
        async def locked(*args: P.args, **kwargs: P.kwargs) -> T:
            async with await self.acquire() as lease:
                outer = _current.set(lease)
                try:
                    result: T = await function(*args, **kwargs)
                    return result
                finally:
                    _current.reset(outer)

        return locked


class Client(BaseClient[LoopHost, Lock[Lease], Lock[Session], Lock[Reservation]]):
    """For one event loop at a time. It connects on first use."""

    def __init__(
        self,
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster,
        *,
        timeout: Duration = TIMEOUT,
        max_waits: int = MAX_WAITS,
    ) -> None:
        """Connects where `client` does and with its login, but leaves its connections alone."""
        super().__init__(LoopHost(_servers.of_asyncio_client(client), timeout, max_waits))

    async def aclose(self) -> None:
        """Cancels all waits and releases all leases. Their holders are told of a loss."""
        await self._host.close()

    async def __aenter__(self: ClientT) -> ClientT:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def rate_limit(self, name: str, limit: int, per: Duration, wait: Duration = 0) -> None:
        """Takes one of `limit` turns in any period of `per`, or raises NotAcquired."""
        await self._host.run(Engine.take_turn, self._turn(name, limit, per, wait))

    async def observe(self, name: str) -> AsyncIterator[Leader | None]:
        """Yields the present leader and then each change, until the client is closed."""
        with suppress(Cancelled):
            leader = await self._host.run(_queries.leader, name)
            while True:
                yield leader
                leader = await self._host.run(_queries.next_leader, name, leader)

    async def stock(self, name: str) -> Stock | None:
        return await self._host.run(_queries.stock, name)

    async def set_stock(self, name: str, units: int) -> Stock:
        """Never repeated, so after Unavailable it may or may not have run."""
        return await self._host.run(_queries.set_stock, name, units)

    async def add_stock(self, name: str, units: int) -> Stock:
        """Never repeated, so after Unavailable it may or may not have run."""
        return await self._host.run(_queries.add_stock, name, units)

    async def break_lease(self, name: str, token: int, reason: str | None = None) -> bool:
        """Ends the lease with this token, whoever holds it. Returns whether there was one."""
        return await self._host.run(_queries.break_lease, name, token, reason)

    async def info(self, name: str) -> Info:
        """A name's holders and waiters."""
        return await self._host.run(_queries.info, name)

    async def list(
        self, match: str | None = None, *, owner: str | None = None, address: str | None = None
    ) -> builtins.list[Summary]:
        """All names in use that match the glob pattern, in order."""
        return await self._host.run(_queries.summaries, match, owner, address)

    async def blocked(
        self, match: str | None = None, *, count: int = 100
    ) -> builtins.list[BlockedName]:
        """The names that keep somebody out, longest first."""
        return await self._host.run(_queries.blocked, match, count)

    async def deadlocks(self, *, count: int = 100) -> builtins.list[Cycle]:
        """The cycles of owners that wait for one another."""
        return await self._host.run(_queries.deadlocks, count)

    async def history(
        self, match: str | None = None, *, count: int = 100, only: _queries.Past | None = None
    ) -> builtins.list[PastLease]:
        """The leases that expired or were broken, newest first."""
        return await self._host.run(_queries.history, match, count, only)

    def _lock(self, request: Request) -> Lock[Lease]:
        return Lock(self._host, request, Lease)

    def _session(self, request: Request) -> Lock[Session]:
        return Lock(self._host, request, Session)

    def _reservation(self, request: Request) -> Lock[Reservation]:
        return Lock(self._host, request, Reservation)
