"""One subscription to the notices of all held leases. A notice is only a hint."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from . import _clock
from ._link import Link
from ._transport import Transport
from .errors import ServerError, Unavailable

RECONNECT_PAUSE = 0.5
PING_EVERY = 5.0  # Nothing else would show that the server has frozen.
MAY_HAVE_MISSED = "unknown"  # Our own event, for a time with no subscription.


class Notices:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._listeners: dict[str, Callable[[str], None]] = {}
        self._subscribed: set[str] = set()
        self._link: Link | None = None
        self._probed_at = -math.inf

    def listen(self, name: str, token: int, listener: Callable[[str], None]) -> None:
        channel = self._channel(name, token)
        self._listeners[channel] = listener
        if self._link and not self._link.closed:
            self._subscribe(self._link, channel)

    def forget(self, name: str, token: int) -> None:
        channel = self._channel(name, token)
        del self._listeners[channel]
        self._subscribed.discard(channel)
        if self._link and not self._link.closed:
            self._link.send(["UNSUBSCRIBE", channel])

    def reaches(self, name: str, token: int) -> bool:
        is_open = self._link and not self._link.closed
        return bool(is_open and self._channel(name, token) in self._subscribed)

    def mend(self) -> None:
        """Subscribes anew if the link has failed, or the other requests have left its server."""
        link, transport = self._link, self._transport
        if link and (link.server is not transport.server or link.overdue > transport.timeout):
            link.close()
        since = _clock.now() - self._probed_at
        if link and not link.closed:
            if since > PING_EVERY:
                self._probed_at = _clock.now()
                link.send(["PING"])
        elif since > RECONNECT_PAUSE:
            if link:
                # If the server has failed, the check that follows turns to the next.
                self._hear(next(iter(self._listeners)), MAY_HAVE_MISSED)
            self._link, self._probed_at = transport.connect(self._hear), _clock.now()
            self._subscribed.clear()
            for channel in self._listeners:
                self._subscribe(self._link, channel)

    def _channel(self, name: str, token: int) -> str:
        return f"__holder@{self._transport.server.db}__:{name}:{token}"

    def _subscribe(self, link: Link, channel: str) -> None:
        def on_reply(reply: asyncio.Future[Any]) -> None:
            if isinstance(reply.result(), Unavailable):
                link.close()
            # A user who may not subscribe learns of a loss from the next renewal.
            elif not isinstance(reply.result(), ServerError) and channel in self._listeners:
                self._subscribed.add(channel)
                self._hear(channel, MAY_HAVE_MISSED)

        link.send(["SUBSCRIBE", channel]).add_done_callback(on_reply)

    def _hear(self, channel: str, message: str) -> None:
        if listener := self._listeners.get(channel):
            listener(message.partition(" ")[0])
