"""The parts of the public classes that never wait, and so are the same with and without asyncio."""

import inspect
import secrets
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Generic, TypeVar

from . import _arguments, _servers
from ._arguments import Duration
from ._holding import Entry, Holding
from ._host import Host
from ._request import Request

HostT = TypeVar("HostT", bound=Host)
LeaseT = TypeVar("LeaseT", bound="BaseLease[Any]")
ClientT = TypeVar("ClientT", bound="BaseClient[Any, Any, Any, Any]")
LockT = TypeVar("LockT")
SessionLockT = TypeVar("SessionLockT")
ReservationLockT = TypeVar("ReservationLockT")

TIMEOUT = 5.0
MAX_WAITS = 256
TTL = 30.0
TIED_TTL = 86400.0
MOST_NAMES = 64
VALUE_BYTES = 3072  # The rest of an owner's 4 KiB names the host and the process.


class BaseLease(Generic[HostT]):
    def __init__(self, host: HostT, entry: Entry) -> None:
        self._host, self._entry, self._holding = host, entry, entry.holding
        self._was_entered = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._holding.request} token={self.token}>"

    @property
    def name(self) -> str:
        """The first name, if it has several."""
        return self.names[0]

    @property
    def names(self) -> tuple[str, ...]:
        return self._holding.request.names

    @property
    def token(self) -> int:
        """The fencing token. It is above that of every earlier grant."""
        return self._holding.token

    @property
    def owner(self) -> str:
        return self._holding.owner

    @property
    def held(self) -> bool:
        """Whether it is still good by the local clock. This asks nobody."""
        return self._holding.held and not self._entry.outcome.done()

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Calls back once if the lease is lost, or has been. A release is no loss."""

        def on_outcome(outcome: Future[str | None]) -> None:
            if outcome.result():
                self._host.call_back(callback)

        if self._holding.is_inherited:
            self._host.call_back(callback)
        else:
            self._entry.outcome.add_done_callback(on_outcome)

    def on_wanted(self, callback: Callable[[], object]) -> None:
        """Calls back when the lease is in another's way. It is a hint, which may not come."""
        running = threading.Lock()  # A crowd of contenders must not start a call each.

        async def finish(coroutine: Awaitable[object]) -> None:
            try:
                await coroutine
            finally:
                running.release()

        def call() -> object:
            result = None
            try:
                result = callback()
                return finish(result) if inspect.iscoroutine(result) else None
            finally:
                if not inspect.iscoroutine(result):
                    running.release()

        def on_notice() -> None:
            if running.acquire(blocking=False):
                self._host.call_back(call)

        self._entry.on_wanted.append(on_notice)

    def _enter_once(self) -> None:
        """The end of a second block would release it under the first."""
        if self._was_entered:
            raise RuntimeError("a lease can be entered only once")
        self._was_entered = True

    def _raise_if_lost(self) -> None:
        outcome = self._entry.outcome
        if not self._holding.is_inherited and outcome.done() and (reason := outcome.result()):
            raise self._holding.lost(reason)

    def _require_own(self) -> None:
        if self._holding.is_inherited:
            raise self._holding.lost("it belongs to the parent process")


class BaseSession(BaseLease[HostT]):
    """What `session=` takes."""


class BaseReservation(BaseLease[HostT]):
    @property
    def units(self) -> int:
        """How many a commit sells: those of the last resize that succeeded, or of the request."""
        return self._holding.units


class BaseLock(Generic[HostT, LeaseT]):
    def __init__(self, host: HostT, request: Request, lease_class: type[LeaseT]) -> None:
        self._host, self._request, self._lease_class = host, request, lease_class
        self._blocks: list[tuple[Hashable, LeaseT]] = []

    def __repr__(self) -> str:
        return f"<Lock {self._request}>"

    def _end_block(self, holder: Hashable) -> LeaseT:
        """Many threads or tasks may be in `with` blocks of one Lock."""
        blocks = self._blocks.copy()
        own = [block for block in blocks if block[0] is holder]
        # Some frameworks leave a block in another thread or task than the one that entered it.
        if not own and len(blocks) != 1:
            raise RuntimeError("leave a shared Lock in the thread or task that entered it")
        block = (own or blocks)[-1]
        self._blocks.remove(block)
        return block[1]


class BaseClient(ABC, Generic[HostT, LockT, SessionLockT, ReservationLockT]):
    def __init__(self, host: HostT) -> None:
        self._host = host
        weakref.finalize(self, host.orphan).atexit = False

    def __repr__(self) -> str:
        return f"<Client {', '.join(map(str, self._host.servers))}>"

    @classmethod
    def from_url(
        cls: type[ClientT],
        url: str | Sequence[str],
        *,
        timeout: Duration = TIMEOUT,
        max_waits: int = MAX_WAITS,
        **options: Any,
    ) -> ClientT:
        """A client of one server, or of one group's members: a list, or URLs joined by commas.

        `options` are redis-py's `username`, `password`, `credential_provider`, `client_name` and
        `ssl_*`. A call raises Unavailable after `timeout` with no answer. Only `max_waits` waits
        and observers have connections of their own, and any more poll.
        """
        new: Callable[..., ClientT] = cls
        return new(_servers.from_urls(url, options), timeout=timeout, max_waits=max_waits)

    def lock(
        self,
        name: str | Iterable[str],
        ttl: Duration | None = None,
        wait: Duration = 0,
        *,
        shared: bool = False,
        range: tuple[int, int] | None = None,
        max_hold: Duration | None = None,
        session: BaseSession[HostT] | None = None,
        alongside: BaseLease[HostT] | None = None,
        no_deadlock: bool = False,
        reentrant: bool = False,
    ) -> LockT:
        """A lock on one name, or on several that are granted together.

        It renews itself, and lapses `ttl` (30 s) after its holder dies. `range` includes its start
        and excludes its end. With `session` it has no `ttl` of its own. `alongside` shares another
        lease's owner, which lets the server see a deadlock.
        """
        request = self._request(name, ttl, wait, max_hold, session, alongside)
        claim: tuple[str | int, ...] = ("SHARED",) if shared else ()
        if range is not None:
            start, end = (_arguments.integer("an end of a range", it) for it in range)
            if start >= end or len(request.names) > 1:
                raise ValueError("a range needs one name, and a start below its end")
            claim += ("RANGE", start, end)
        return self._lock(
            replace(request, claim=claim, no_deadlock=no_deadlock, reentrant=reentrant)
        )

    def semaphore(
        self,
        name: str,
        limit: int,
        units: int = 1,
        ttl: Duration | None = None,
        wait: Duration = 0,
        *,
        max_hold: Duration | None = None,
        session: BaseSession[HostT] | None = None,
        alongside: BaseLease[HostT] | None = None,
        no_deadlock: bool = False,
        reentrant: bool = False,
    ) -> LockT:
        """A lock on `units` of the `limit` that all holders of the name share."""
        limit, units = _arguments.integer("limit", limit, 1), _arguments.integer("units", units, 1)
        if units > limit:
            raise ValueError("units must not be above the limit")
        request = self._request([name], ttl, wait, max_hold, session, alongside)
        claim = ("LIMIT", limit, "UNITS", units)
        return self._lock(
            replace(request, claim=claim, no_deadlock=no_deadlock, reentrant=reentrant)
        )

    def campaign(
        self,
        name: str,
        ttl: Duration | None = None,
        wait: Duration = 0,
        *,
        value: str = "",
        session: BaseSession[HostT] | None = None,
    ) -> LockT:
        """A lock whose holder is the leader. Observers see its `value`, such as an address."""
        request = self._request([name], ttl, wait, session=session)
        return self._lock(replace(request, value=_arguments.text("value", value, VALUE_BYTES)))

    def session(self, ttl: Duration = TTL, *, name: str | None = None) -> SessionLockT:
        """A lease that others can be tied to. One renewal keeps them all, and they end with it."""
        name = f"session:{secrets.token_hex(16)}" if name is None else name
        return self._session(self._request([name], ttl))

    def reserve(
        self, name: str, units: int = 1, ttl: Duration = TTL, wait: Duration = 0
    ) -> ReservationLockT:
        """Units of a stock, for `ttl`. A reservation does not renew itself."""
        units, request = _arguments.integer("units", units, 1), self._request([name], ttl, wait)
        claim = ("UNITS", units)
        return self._reservation(replace(request, claim=claim, units=units, renews=False))

    def _turn(self, name: str, limit: int, per: Duration, wait: Duration) -> Request:
        """A rate limit's turn is a counted lease that is left to expire."""
        request = self._request([name], _arguments.period("per", per), wait)
        return replace(request, claim=("LIMIT", _arguments.integer("limit", limit, 1)))

    def _request(
        self,
        name: str | Iterable[str],
        ttl: Duration | None,
        wait: Duration = 0,
        max_hold: Duration | None = None,
        session: BaseSession[HostT] | None = None,
        alongside: BaseLease[HostT] | None = None,
    ) -> Request:
        listed = (
            name if isinstance(name, Iterable) and not isinstance(name, str | bytes) else [name]
        )
        names = tuple(dict.fromkeys(map(_arguments.name, listed)))
        if not 1 <= len(names) <= MOST_NAMES:
            raise ValueError(f"give from 1 to {MOST_NAMES} names")
        cap = None if max_hold is None else _arguments.period("max_hold", max_hold)
        tie = self._holding_of("session", session, BaseSession)
        if tie:
            if ttl is not None:
                raise ValueError("a lease in a session has no ttl of its own")
            ttl = cap or TIED_TTL
        ttl = min(TTL, cap or TTL) if ttl is None else _arguments.period("ttl", ttl)
        if cap and cap < ttl:
            raise ValueError("max_hold must not be shorter than the ttl")
        other = self._holding_of("alongside", alongside, BaseLease)
        wait = _arguments.wait(wait)
        return Request(names, ttl, wait, max_hold=cap, session=tie, alongside=other)

    def _holding_of(
        self, option: str, lease: BaseLease[HostT] | None, kind: type
    ) -> Holding | None:
        if lease is None:
            return None
        if not isinstance(lease, kind) or lease._host is not self._host:
            wanted = kind.__name__.removeprefix("Base")
            raise TypeError(f"{option} must be a {wanted} that this client has acquired")
        return lease._holding

    @abstractmethod
    def _lock(self, request: Request) -> LockT: ...

    @abstractmethod
    def _session(self, request: Request) -> SessionLockT: ...

    @abstractmethod
    def _reservation(self, request: Request) -> ReservationLockT: ...
