"""Renews one holding, and ends it when its deadline passes or the server no longer has it."""

import asyncio
import logging
from contextlib import suppress

from . import _clock
from ._holding import Holding
from ._notices import Notices
from ._transport import Transport
from .errors import LeaseholdError, ServerError

log = logging.getLogger("leasehold")


class Keeper:
    def __init__(self, holding: Holding, transport: Transport, notices: Notices) -> None:
        self._holding, self._transport, self._notices = holding, transport, notices
        self._loop = asyncio.get_running_loop()
        self._must_check = False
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
                if _clock.now() >= holding.renew_at:
                    await self._renew()
                elif self._must_check:
                    self._must_check = False
                    with suppress(ServerError):  # The user may lack the right to read.
                        await holding.check(self._transport)
                else:
                    await self._sleep(min(holding.renew_at, holding.deadline) - _clock.now())
            except LeaseholdError as error:
                # Only the deadline decides when to give up.
                log.warning("cannot confirm the lease on %s: %s", holding.request, error)
                self._must_check = True
                await asyncio.sleep(holding.hurry)
        holding.end_if_lapsed()

    async def _renew(self) -> None:
        if not await self._holding.renew(self._transport):
            self._holding.end_if_lapsed()
            self._holding.end("the server no longer has it")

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
