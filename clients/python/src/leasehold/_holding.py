"""One grant: until when it can be trusted, and who must hear of its end."""

import asyncio
import math
import os
from collections.abc import Callable
from concurrent.futures import Future

from . import _clock
from ._link import Tally
from ._request import Request
from ._transport import HURRY, Transport
from .errors import LeaseLost, MaxHoldExceeded

MARGIN = 0.1  # The part of the TTL that is left for clock drift, late timers and stopping.
RENEW_AFTER = 1 / 3
LEAST_HURRY = 0.1


class Holding:
    """Any thread may read it. Only the engine's loop changes it."""

    def __init__(self, request: Request, owner: str, token: int, asked: set[str]) -> None:
        self.request, self.owner, self.token = request, owner, token
        self.asked = asked  # All names that were asked for under this owner.
        self.deadline = self.renew_at = -math.inf
        self._has_ended = False
        self._pid = os.getpid()
        self.entries: list[Entry] = []
        self.tied: set[Holding] = set()
        self.on_end: Callable[[], None] = lambda: None
        self.on_last_exit: Callable[[], object] = lambda: None
        # Of a reservation.
        self.units = request.units
        self.commits = Tally()
        self.receipt_ends = math.inf
        self.is_sold = False

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's copy."""
        return self._pid != os.getpid()

    @property
    def held(self) -> bool:
        session = self.request.session
        is_over = self._has_ended or self.is_inherited or _clock.now() >= self.deadline
        return not is_over and (not session or session.held)

    @property
    def hurry(self) -> float:
        """Leaves time to try three more servers between a renewal and the deadline."""
        return min(HURRY, max(LEAST_HURRY, self.request.ttl / 6))

    def count_from(self, sent: float) -> None:
        """The server began the TTL no earlier than the request was sent."""
        ttl = self.request.ttl
        self.deadline = max(self.deadline, sent + ttl * (1 - MARGIN))
        self.renew_at = sent + ttl * RENEW_AFTER if self.request.renews else math.inf

    async def renew(self, transport: Transport) -> bool:
        """Returns whether the server still has the lease."""
        try:
            reply = await transport.call(self.request.renew(self.owner, self.token), self.hurry)
        except MaxHoldExceeded:
            return await self._learn_last_deadline(transport)
        if reply.value != self.token or self._has_lapsed():
            return False
        self.count_from(reply.sent)
        return True

    async def time_left(self, transport: Transport) -> float | None:
        """By the server, on the name that ends first. None if any of them is not held."""
        checks = [("LOCK.CHECK", it, self.owner, "TOKEN", self.token) for it in self.request.names]
        calls = [transport.call(check, self.hurry) for check in checks]
        left = math.inf
        for reply in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(reply, BaseException):
                raise reply
            if reply.value is None:
                return None
            _token, millis = reply.value
            left = min(left, millis / 1000 if millis >= 0 else self.request.ttl)
        return left

    async def check(self, transport: Transport) -> bool:
        if self.held and await self.time_left(transport) is None:
            self.end("the server no longer has it")
        return self.held

    def end_if_lapsed(self) -> None:
        if not self.held:
            self.end("its time ran out")

    def end(self, reason: str) -> None:
        """Tells whoever has not released it yet, the first time only."""
        if self._has_ended:
            return
        self._has_ended = True
        for entry in self.entries:
            entry.end(reason)
        for holding in list(self.tied):
            holding.end("its session ended")
        self.on_end()

    def lost(self, reason: str) -> LeaseLost:
        return LeaseLost(f"the lease on {self.request} was lost: {reason}")

    def _has_lapsed(self) -> bool:
        """Once `held` has been false, no late reply may make it true again."""
        return bool(self.entries) and not self.held

    async def _learn_last_deadline(self, transport: Transport) -> bool:
        """A capped lease is held until its last deadline. After a wait only the server knows it."""
        sent = _clock.now()
        if (left := await self.time_left(transport)) is None or self._has_lapsed():
            return False
        # A tied lease shows its session's deadline if that is earlier, so keep asking as it moves.
        session = self.request.session
        period = min(self.request.ttl, session.request.ttl if session else math.inf)
        self.deadline = max(self.deadline, sent + left - max(left, period) * MARGIN)
        self.renew_at = sent + period * RENEW_AFTER / 2 if self.request.renews else math.inf
        return True


class Entry:
    """One acquisition of a holding. A re-entrant holding has several."""

    def __init__(self, holding: Holding) -> None:
        self.holding = holding
        self.on_wanted: list[Callable[[], None]] = []
        # Why it was lost, or None after a release.
        self.outcome: Future[str | None] = Future()
        self.outcome.set_running_or_notify_cancel()
        holding.entries.append(self)

    def end(self, reason: str | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(reason)

    def leave(self) -> bool:
        """Returns whether it was the last, so that the lease must go back to the server."""
        holding = self.holding
        if self not in holding.entries:
            return False
        holding.end_if_lapsed()
        self.end(None)
        holding.entries.remove(self)
        if holding.entries:
            return False
        holding.end("it was released")
        holding.on_last_exit()
        return True
