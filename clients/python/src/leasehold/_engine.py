"""All that a client does, on one event loop. The two clients differ only in how they wait."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from typing import Any, TypeVar

from . import _clock
from ._acquisition import Acquisition
from ._holding import Entry, Holding
from ._keeper import Keeper, log
from ._link import Command
from ._notices import Notices
from ._request import Request
from ._transport import HURRY, OVERLAP, SLICE, Transport
from .errors import LeaseholdError, ServerError, Unavailable

T = TypeVar("T")

TICK = 0.1  # How soon a suspend is noticed.
RECEIPT = 50.0  # The server remembers a sale for 60 s.
# The pauses between the releases that follow an abandoned request. They outlast its last slice.
SWEEPS = (0.25, 0.75, 1.0, SLICE + OVERLAP - 1)


class Engine:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, transport: Transport, on_idle: Callable[[], object]
    ) -> None:
        self.loop, self.transport = loop, transport
        self._notices = Notices(self.transport)
        self._on_idle = on_idle
        self._keepers: dict[Holding, Keeper] = {}
        self._reentrant: dict[Hashable, Holding] = {}
        self._jobs: set[asyncio.Task[Any]] = set()  # Somebody waits for each of these.
        self._chores: set[asyncio.Task[Any]] = set()  # These end with the engine.
        self._releases: set[asyncio.Task[None]] = set()  # The chores that it waits for first.
        self._ticker: asyncio.TimerHandle | None = None
        self._clock_offset = _clock.now() - loop.time()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs or self._keepers)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        job = self.loop.create_task(work)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        job.add_done_callback(lambda _: self._on_idle())
        return job

    async def withdraw(self, job: asyncio.Task[Any]) -> None:
        """Cancels a job whose caller has left, and gives back a lease that it won even so."""
        job.cancel()
        [result] = await asyncio.gather(job, return_exceptions=True)
        if isinstance(result, Entry):
            await self.release(result)

    async def acquire(self, request: Request, holder: Hashable) -> Entry:
        key = (holder, frozenset(request.names), request.claim, request.session)
        if request.reentrant and (holding := self._reentrant.get(key)):
            if not holding.held:
                raise holding.lost("it ended before it was entered again")
            return Entry(holding)
        acquisition = Acquisition(request, self.transport)
        holding = await self._or_abandon(acquisition, acquisition.take())
        if request.reentrant:
            self._reentrant[key] = holding
            holding.on_last_exit = lambda: self._reentrant.pop(key, None)
        entry = Entry(holding)
        self._keep(holding)
        return entry

    async def take_turn(self, request: Request) -> None:
        acquisition = Acquisition(request, self.transport)
        await self._or_abandon(acquisition, acquisition.take_turn())

    async def check(self, holding: Holding) -> bool:
        return await holding.check(self.transport)

    async def release(self, entry: Entry) -> None:
        holding = entry.holding
        if entry.leave() and not holding.is_sold:
            await self._give_back(holding)

    async def resize(self, holding: Holding, units: int) -> None:
        command = [*holding.request.renew(holding.owner, holding.token), "UNITS", units]
        if holding.held:
            reply = await self.transport.call(command, holding.hurry)
            if reply.value is None:
                holding.end("the server no longer has it")
            elif holding.held:
                holding.units = units
                return holding.count_from(reply.sent)
        holding.end_if_lapsed()
        raise holding.lost("it ended before it was resized")

    async def commit(self, entry: Entry) -> int:
        holding = entry.holding
        command = holding.request.commit(holding.owner, holding.token, holding.units)
        unknown = f"it is unknown whether {holding.token} was committed"
        # From here on the server decides, and the notice of the sale is no loss.
        entry.end(None)
        holding.end("it was committed")
        if not holding.commits.unrefused:
            holding.receipt_ends = _clock.now() + RECEIPT
        while not holding.is_sold:
            if _clock.now() >= holding.receipt_ends:
                raise Unavailable(unknown)
            try:
                reply = await self.transport.call(command, tally=holding.commits)
            except LeaseholdError as error:
                if not holding.commits.unrefused:
                    raise
                # A refusal says nothing of the copy that got no answer.
                if isinstance(error, ServerError):
                    raise Unavailable(f"{unknown}: {error}") from error
                continue
            holding.is_sold = reply.value is not None
            # After the receipt has gone, a sale looks the same as a lapse.
            is_sure = not holding.commits.unrefused or _clock.now() < holding.receipt_ends
            if not holding.is_sold and is_sure:
                raise holding.lost("it ended before it was committed")
        return holding.token

    async def close(self) -> None:
        """Ends every call and every lease. Reservations stay, as they need no client."""
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        holdings = list(self._keepers)
        keeping = [keeper.task for keeper in self._keepers.values()]
        for holding in holdings:
            holding.end("its client was closed")
        await asyncio.gather(*(self._give_back(it) for it in holdings if it.request.renews))
        if self._releases:
            await asyncio.wait(self._releases, timeout=HURRY)
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, *keeping, return_exceptions=True)
        if self._ticker:
            self._ticker.cancel()
        await self.transport.close()

    def _keep(self, holding: Holding) -> None:
        session = holding.request.session

        def on_end() -> None:
            self._keepers.pop(holding).stop()
            if session:
                session.tied.discard(holding)
            self._on_idle()

        self._keepers[holding] = Keeper(holding, self.transport, self._notices)
        holding.on_end = on_end
        if session:
            session.tied.add(holding)
        if not self._ticker:
            self._tick()

    def _tick(self) -> None:
        self._ticker = self.loop.call_later(TICK, self._tick) if self._keepers else None
        # The loop's timers stand still in a suspend, and are all late after it.
        offset = _clock.now() - self.loop.time()
        if abs(offset - self._clock_offset) > 0.01:
            self._clock_offset = offset
            for keeper in self._keepers.values():
                self.loop.call_soon(keeper.look_at_clock)
        if self._keepers:
            self._notices.mend()

    async def _or_abandon(self, acquisition: Acquisition, work: Coroutine[Any, Any, T]) -> T:
        try:
            return await work
        except (Exception, asyncio.CancelledError):
            if acquisition.may_hold:
                command = acquisition.request.release(acquisition.owner, None)
                release = self._start_release(acquisition.request, command)
                self._chore(self._sweep(release, command))
                await asyncio.wait([release], timeout=2 * HURRY)
            else:
                acquisition.forget()
            raise

    async def _sweep(self, release: asyncio.Task[None], command: Command) -> None:
        """An ACQUIRE that was held up on its way can be granted after the first release."""
        await release
        for pause in SWEEPS:
            await asyncio.sleep(pause)
            with suppress(LeaseholdError):
                await self.transport.call(command)

    async def _give_back(self, holding: Holding) -> None:
        command = holding.request.release(holding.owner, holding.token)
        release = self._start_release(holding.request, command)
        left = holding.deadline - _clock.now()
        await asyncio.wait([release], timeout=min(self.transport.timeout, max(HURRY, left)))

    def _start_release(self, request: Request, command: Command) -> asyncio.Task[None]:
        release = self._chore(self._send_release(request, command))
        self._releases.add(release)
        release.add_done_callback(self._releases.discard)
        return release

    async def _send_release(self, request: Request, command: Command) -> None:
        """Goes on, after its caller has stopped waiting, for as long as the lease could last."""
        give_up, session = _clock.now() + request.ttl, request.session
        while True:
            try:
                await self.transport.call(command, HURRY / 2)
                return
            except LeaseholdError as error:
                is_over = _clock.now() >= give_up or (session and not session.held)
                if is_over or not isinstance(error, Unavailable):
                    return log.warning("cannot release %s, so it will lapse: %s", request, error)

    def _chore(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        chore = self.loop.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)
        return chore
