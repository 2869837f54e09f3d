"""Renews one holding, and ends it when its deadline passes or the server no longer has it."""

import asyncio
import logging

from . import _clock
from ._holding import RENEW_AFTER, Holding
from ._notices import Notices
from ._transport import Transport
from .errors import LeaseholdError, ServerError

log = logging.getLogger("leasehold")


class Keeper:
    def __init__(self, holding: Holding, transport: Transport, notices: Notices) -> None:
        self._holding, self._transport, self._notices = holding, transport, notices
        self._loop = asyncio.get_running_loop()
        self._period = (holding.request.session or holding).request.ttl * RENEW_AFTER
        self._must_check = False
        self._may_check = True
        self._renewed_at = _clock.now()
        self._wake = asyncio.Event()
        # The deadline has a timer of its own, because a renewal can hang.
        self._timer = self._loop.call_later(holding.deadline - _clock.now(), self.look_at_clock)
        self.task = asyncio.create_task(self._keep())
        for name in holding.request.names:
            notices.listen(name, holding.token, self._hear)

    def look_at_clock(self) -> None:
        self._timer.cancel()
        if not self._holding.held:
            return self._holding.end_if_lapsed()
        left = self._holding.deadline - _clock.now()
        self._timer = self._loop.call_later(left, self.look_at_clock)
        self._wake.set()

    def stop(self) -> None:
        self._timer.cancel()
        self.task.cancel()
        for name in self._holding.request.names:
            self._notices.forget(name, self._holding.token)

    async def _keep(self) -> None:
        holding = self._holding
        while holding.held:
            try:
                if _clock.now() >= self._renew_at():
                    await self._renew()
                elif self._must_check:
                    await self._check()
                else:
                    left = min(self._renew_at(), holding.deadline) - _clock.now()
                    await self._sleep(min(left, self._period))
            except LeaseholdError as error:
                # Only the deadline decides when to give up.
                log.warning("cannot confirm the lease on %s: %s", holding.request, error)
                self._must_check = True
                await asyncio.sleep(holding.hurry)
        holding.end_if_lapsed()

    def _renew_at(self) -> float:
        """A tied lease relies on notices. Without them it renews as often as its session."""
        holding = self._holding
        is_informed = self._may_check and all(
            self._notices.reaches(name, holding.token) for name in holding.request.names
        )
        if holding.request.session and not is_informed:
            return min(holding.renew_at, self._renewed_at + self._period)
        return holding.renew_at

    async def _check(self) -> None:
        self._must_check = False
        try:
            await self._holding.check(self._transport)
            self._may_check = True
        except ServerError:  # The user may lack the right to read.
            self._may_check = False

    async def _renew(self) -> None:
        if not await self._holding.renew(self._transport):
            self._holding.end_if_lapsed()
            self._holding.end("the server no longer has it")
        self._renewed_at = _clock.now()

    async def _sleep(self, seconds: float) -> None:
        self._wake.clear()
        alarm = self._loop.call_later(seconds, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            alarm.cancel()

    def _hear(self, event: str) -> None:
        if event == "wanted":
            for entry in self._holding.entries:
                for callback in entry.on_wanted:
                    callback()
        else:
            self._must_check = True
            self._wake.set()
