"""One subscription to the notices of all held leases. A notice is only a hint."""

import asyncio
from collections.abc import Callable
from typing import Any

from . import _clock
from ._link import Link
from ._transport import Transport

RECONNECT_PAUSE = 0.5
SUBSCRIBED = "subscribed"  # Our own event. A notice may have been missed before it.


class Notices:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._listeners: dict[str, Callable[[str], None]] = {}
        self._link: Link | None = None
        self._connected_at = 0.0

    def listen(self, name: str, token: int, listener: Callable[[str], None]) -> None:
        channel = self._channel(name, token)
        self._listeners[channel] = listener
        self._subscribe(channel)

    def forget(self, name: str, token: int) -> None:
        channel = self._channel(name, token)
        del self._listeners[channel]
        if self._link and not self._link.closed:
            self._link.send(["UNSUBSCRIBE", channel])

    def mend(self) -> None:
        """Subscribes anew if the link has failed, or the other requests have left its server."""
        link, transport = self._link, self._transport
        if link and (link.server is not transport.server or link.overdue > transport.timeout):
            link.close()
        if (not link or link.closed) and _clock.now() > self._connected_at + RECONNECT_PAUSE:
            self._link, self._connected_at = transport.connect(self._hear), _clock.now()
            for channel in self._listeners:
                self._subscribe(channel)

    def _channel(self, name: str, token: int) -> str:
        return f"__holder@{self._transport.server.db}__:{name}:{token}"

    def _subscribe(self, channel: str) -> None:
        def on_reply(reply: asyncio.Future[Any]) -> None:
            # A user who may not subscribe learns of a loss from the next renewal.
            if not isinstance(reply.result(), Exception):
                self._hear(channel, SUBSCRIBED)

        if self._link and not self._link.closed:
            self._link.send(["SUBSCRIBE", channel]).add_done_callback(on_reply)

    def _hear(self, channel: str, message: str) -> None:
        if listener := self._listeners.get(channel):
            listener(message.partition(" ")[0])
