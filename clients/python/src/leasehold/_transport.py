"""Gets an answer from whichever server has one, through dead connections and frozen members."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from . import _clock
from ._link import Command, Link, Tally
from ._servers import Server
from .errors import LeaseholdError, Unavailable

HURRY = 1.0  # After this much silence, the next server is asked as well.
PAUSE = 0.05  # Before each new connection, once every server has failed.
SLICE = 3.0  # A wait is sent anew this often, so that no connection is idle for long.
OVERLAP = 1.0  # The server keeps a waiter's place only if a slice begins before the last ends.
POLL = 0.25  # How often a wait asks while it has no connection to block on.
SPARE_LINKS = 4


class Reply(NamedTuple):
    value: Any
    sent: float


class _Attempt(NamedTuple):
    link: Link
    sent: float


class Transport:
    """All calls share one link. Each wait has its own, so that it holds up no renewal."""

    def __init__(self, servers: Sequence[Server], timeout: float, max_waits: int) -> None:
        self.timeout = timeout
        self._free_waits = max_waits
        self.links: set[Link] = set()
        self._servers = deque(servers)
        self._failures = 0
        self._shared: Link | None = None
        self._spares: list[Link] = []

    @property
    def server(self) -> Server:
        """The one that new requests go to."""
        return self._servers[0]

    @contextmanager
    def room_to_wait(self) -> Iterator[bool]:
        """Says whether one more wait may have connections of its own, and counts it meanwhile."""
        has_room = self._free_waits > 0
        self._free_waits -= has_room
        try:
            yield has_room
        finally:
            self._free_waits += has_room

    def connect(self, on_message: Callable[[str, str], None] | None = None) -> Link:
        delay = PAUSE if self._failures >= len(self._servers) else 0
        link = Link(self.server, delay, on_message)
        self.links.add(link)
        link.task.add_done_callback(lambda _: self.links.discard(link))
        return link

    async def call(
        self, command: Command, hurry: float = HURRY, tally: Tally | None = None
    ) -> Reply:
        """For a command that is safe to repeat. The first answer to any copy counts."""
        attempts: dict[asyncio.Future[Any], _Attempt] = {}
        failure = Unavailable(f"{self.server} did not answer within {self.timeout:g} s")
        left = self.timeout
        try:
            while left > 0:
                newest = _Attempt(self._shared_link(), _clock.now())
                attempts[newest.link.send(command, tally)] = newest
                done = await _first(attempts, min(hurry, left))
                for reply in done:
                    link, sent = attempts.pop(reply)
                    try:
                        return Reply(self._result(reply, link), sent)
                    except Unavailable as error:
                        failure = error
                if not done:
                    self._move_on(newest.link)
                # A pause of this process is no fault of the server's.
                left -= min(hurry, _clock.now() - newest.sent)
            raise failure
        finally:
            for reply in attempts:
                reply.cancel()

    async def call_once(self, command: Command) -> Any:
        """For a command that must not run twice. It is sent again only if it cannot have run."""
        tally, give_up = Tally(), _clock.now() + self.timeout
        while True:
            link = self._shared_link()
            reply = link.send(command, tally)
            try:
                if not await _first([reply], self.timeout / len(self._servers)):
                    await _first([reply], give_up - _clock.now() if tally.unrefused else 0)
                return self._result(reply, link)
            except Unavailable:
                if tally.unrefused or _clock.now() >= give_up:
                    raise
            finally:
                reply.cancel()

    async def wait_for_grant(self, command: Command, give_up: float, tally: Tally) -> int | None:
        """Sends an ACQUIRE in overlapping slices, until it is granted or refused for good."""
        slices: dict[asyncio.Future[Any], _Attempt] = {}
        next_slice = -math.inf
        try:
            while True:
                now = _clock.now()
                if not slices or next_slice <= now < give_up:
                    link, next_slice = self._borrow(), now + SLICE
                    newest = link.send([*command, *_wait_option(give_up - now)], tally)
                    slices[newest] = _Attempt(link, now)
                oldest, (link, sent) = next(iter(slices.items()))
                overdue = max(sent, min(sent + SLICE + OVERLAP, give_up)) + HURRY
                wake = min(overdue, next_slice) if next_slice < give_up else overdue
                done = await _first(slices, wake - now)
                if not done and _clock.now() >= overdue:
                    self._result(oldest, link)
                for reply in done:
                    link = slices.pop(reply).link
                    token: int | None = self._take_back(reply, link)
                    # The server refuses early what can never be granted.
                    is_final = reply is newest and not next_slice <= _clock.now() < give_up
                    if token is not None or is_final:
                        return token
        except asyncio.CancelledError:
            # Until the server has seen the wait end, a grant could follow our release.
            for link, _ in slices.values():
                link.hang_up()
            if slices:
                await asyncio.wait(slices, timeout=HURRY)
            raise
        finally:
            for link, _ in slices.values():
                link.close()

    async def wait_for_change(self, command: Command) -> Any:
        """Sends one slice of an OBSERVE."""
        link = self._borrow()
        reply = link.send([*command, *_wait_option(math.inf)])
        try:
            await _first([reply], SLICE + OVERLAP + HURRY)
        except asyncio.CancelledError:
            link.close()
            raise
        return self._take_back(reply, link)

    async def close(self) -> None:
        tasks = [link.task for link in self.links]
        for link in self.links:
            link.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _result(self, reply: asyncio.Future[Any], link: Link) -> Any:
        """Raises an error reply. If there is no usable reply, later requests go elsewhere."""
        value = reply.result() if reply.done() else Unavailable(f"{link.server} did not answer")
        if isinstance(value, Unavailable):
            self._move_on(link)
        else:
            self._failures = 0
        if isinstance(value, LeaseholdError):
            raise value
        return value

    def _move_on(self, failed: Link) -> None:
        # Waits may have used up our files or the server's places. Renewals must keep theirs.
        if failed.closed and not failed.has_opened and self._shared and not self._shared.closed:
            return
        # Many requests fail with one link, and only the first of them may turn to the next server.
        if not failed.retired and failed.server is self.server:
            self._failures += 1
            self._servers.rotate(-1)
            for link in filter(None, [self._shared, *self._spares]):
                link.retire()
            self._shared, self._spares = None, []
        failed.retire()

    def _shared_link(self) -> Link:
        if not self._shared or self._shared.closed:
            self._shared = self.connect()
        return self._shared

    def _borrow(self) -> Link:
        self._spares = [link for link in self._spares if not link.closed]
        return self._spares.pop() if self._spares else self.connect()

    def _take_back(self, reply: asyncio.Future[Any], link: Link) -> Any:
        try:
            value = self._result(reply, link)
        except LeaseholdError:
            link.close()
            raise
        if link.server is self.server and len(self._spares) < SPARE_LINKS:
            self._spares.append(link)
        else:
            link.close()
        return value


async def _first(
    replies: Iterable[asyncio.Future[Any]], timeout: float
) -> set[asyncio.Future[Any]]:
    done, _ = await asyncio.wait(replies, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    return set(done)


def _wait_option(left: float) -> Command:
    return "WAIT", math.ceil(1000 * max(0, min(left, SLICE + OVERLAP)))
