"""Getting one grant, through waits and outages, or else making sure that nothing is held."""

import asyncio
from contextlib import suppress

from . import _clock
from ._holding import Holding
from ._link import Tally
from ._request import Request
from ._transport import HURRY, PAUSE, POLL, Transport
from .errors import NotAcquired, SessionEnded, Unavailable

NAMES_PER_OWNER = 1000


class Acquisition:
    def __init__(self, request: Request, transport: Transport) -> None:
        self.request = request
        self._transport = transport
        self._give_up = _clock.now() + request.wait
        self._start_afresh()
        if request.alongside:
            self._share_owner(request.alongside)

    @property
    def may_hold(self) -> bool:
        """Whether the server has granted it, or still could."""
        return self._tally.unrefused > 0

    def forget(self) -> None:
        """After a failure that left no trace on the server, its names may be asked for again."""
        self._asked.difference_update(self.request.names)

    async def take_turn(self) -> None:
        """For a grant that nobody holds on to, so that its deadline does not matter."""
        await self._ask()

    async def take(self) -> Holding:
        while True:
            token, sent = await self._ask()
            holding = Holding(self.request, self.owner, token, self._asked)
            if sent is not None:
                holding.count_from(sent)
            try:
                # A renewal gives a start that we know.
                exists = holding.held or await holding.renew(self._transport)
                if exists and not holding.held:  # This process was paused meanwhile.
                    exists = await holding.renew(self._transport)
                if holding.held:
                    return holding
                with suppress(Unavailable):
                    await self._transport.call(self.request.release(self.owner, token))
                # Nothing that was sent for that holding may reach the next.
                self._start_afresh()
            except Unavailable:
                if self._is_late():
                    raise
            self._require_session()
            if self._is_late():
                raise NotAcquired(f"the lease on {self.request} ended before it could be used")

    async def _ask(self) -> tuple[int, float | None]:
        """Returns the token, and when its full TTL was asked for if that is known."""
        command, transport = self.request.acquire(self.owner), self._transport
        while True:
            self._require_session()
            try:
                # Most names are free, and then no connection is needed for a wait.
                reply = await transport.call(command, HURRY, self._tally)
            except Unavailable:
                if self._is_late():
                    raise
                continue
            # A repeat extends an earlier grant only up to its cap.
            token, sent = reply.value, reply.sent if self._tally.unrefused == 1 else None
            if token is None and not self._is_late():
                try:
                    with transport.room_to_wait() as has_room:
                        if not has_room:
                            await asyncio.sleep(min(POLL, self._give_up - _clock.now()))
                            continue
                        token = await transport.wait_for_grant(command, self._give_up, self._tally)
                except Unavailable:
                    await asyncio.sleep(PAUSE)  # The server keeps our place for two seconds.
                    continue
                sent = None
            if token is None:
                raise NotAcquired(f"could not acquire {self.request} in {self.request.wait:g} s")
            return token, sent

    def _start_afresh(self) -> None:
        self.owner, self._tally = self.request.new_owner(), Tally()
        self._asked = set(self.request.names)

    def _share_owner(self, other: Holding) -> None:
        if not other.held:
            raise other.lost("it ended before another was taken alongside it")
        # The server would take a second request for a repeat, and give both the same lease.
        if not other.asked.isdisjoint(self._asked):
            raise ValueError(f"{self.request} can be taken only once alongside the same lease")
        if len(other.asked) + len(self._asked) > NAMES_PER_OWNER:
            raise ValueError(f"at most {NAMES_PER_OWNER} names can be taken alongside one another")
        other.asked |= self._asked
        self.owner, self._asked = other.owner, other.asked

    def _is_late(self) -> bool:
        return _clock.now() >= self._give_up

    def _require_session(self) -> None:
        if (session := self.request.session) and not session.held:
            raise SessionEnded(f"the session {session.request} has ended")
