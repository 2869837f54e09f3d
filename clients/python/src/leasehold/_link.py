"""One connection, on which any number of requests are pipelined."""

import asyncio
import inspect
import os
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from redis import exceptions as redis_errors
from redis.asyncio.connection import AbstractConnection

from . import _clock, errors
from ._arguments import encode
from ._servers import Server

Command = Sequence[str | int]

# redis-py raises the last two as failures of the connection, though they are replies.
_REFUSALS = (
    redis_errors.ResponseError,
    redis_errors.AuthenticationError,
    redis_errors.BusyLoadingError,
)
_PASSING = (
    redis_errors.ClusterDownError,
    redis_errors.TryAgainError,
    redis_errors.ReadOnlyError,
)
_ERROR_CODES = {
    "DEADLOCK": errors.Deadlock,
    "MAXHOLD": errors.MaxHoldExceeded,
    "NOROOM": errors.NoRoom,
    "NOSESSION": errors.SessionEnded,
}


@dataclass
class Tally:
    """Counts the copies of a request that were written and not refused. Each may have an effect."""

    unrefused: int = 0


@dataclass
class _Request:
    command: Command
    reply: asyncio.Future[Any]
    tally: Tally
    sent: float


class Link:
    """Connects once. After a failure it stays closed, and it repeats nothing."""

    def __init__(
        self, server: Server, delay: float, on_message: Callable[[str, str], None] | None
    ) -> None:
        self.server = server
        self.has_opened = False
        self.closed = False
        self._on_message = on_message
        self._unwritten: deque[_Request] = deque()
        self._unanswered: deque[_Request] = deque()
        self._has_unwritten = asyncio.Event()
        self._awaited = 0
        self.retired = False
        self._stream: asyncio.WriteTransport | None = None
        self._socket: socket.socket | None = None
        self.task = asyncio.create_task(self._run(delay))

    def send(self, command: Command, tally: Tally | None = None) -> asyncio.Future[Any]:
        """The future's result is the reply or a LeaseholdError. Cancel it to lose interest."""
        reply = asyncio.get_running_loop().create_future()
        reply.add_done_callback(self._on_settled)
        self._awaited += 1
        self._unwritten.append(_Request(command, reply, tally or Tally(), _clock.now()))
        self._has_unwritten.set()
        return reply

    @property
    def overdue(self) -> float:
        """How long the oldest request has gone without a reply."""
        queue = self._unanswered or self._unwritten
        return _clock.now() - queue[0].sent if queue else 0

    def retire(self) -> None:
        """Closes it as soon as nobody waits for a reply."""
        self.retired = True
        if not self._awaited:
            self.close()

    def hang_up(self) -> None:
        """Closes our half. The server closes the other once it has dropped the wait."""
        if not (self._socket and self._unanswered):
            return self.close()
        with suppress(OSError), self._socket.dup() as duplicate:
            duplicate.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if not self.closed:
            self._fail(ConnectionError("the connection was closed"))
            self.task.cancel()

    def disown(self) -> None:
        """In a forked child: lets go of the socket, so that nothing here can use or prolong it."""
        if self._socket and (descriptor := self._socket.fileno()) >= 0:
            # The socket object still owns the number, so it must not become free.
            with open(os.devnull, "rb") as nothing:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)

    async def _run(self, delay: float) -> None:
        connection = writing = None
        try:
            await asyncio.sleep(delay)
            connection = await self.server.new_connection()
            self._note_stream_of(connection)
            await connection.connect()  # type: ignore[no-untyped-call]
            self.has_opened = True
            writing = asyncio.create_task(self._write(connection))
            await self._read(connection)
        except Exception as error:
            self._fail(error)
        finally:
            self._fail(ConnectionError("the connection was closed"))
            if writing:
                writing.cancel()
            if self._stream:
                self._stream.abort()  # An orderly close would wait for a peer that may be frozen.
            if connection:
                await connection.disconnect(nowait=True)

    def _note_stream_of(self, connection: AbstractConnection) -> None:
        """Before the login, since redis-py forgets the stream if that fails."""
        log_in: Any = connection.redis_connect_func or type(connection).on_connect

        async def on_connect(connection: Any) -> None:
            self._stream = connection._writer.transport  # It has no public name.
            self._socket = connection._writer.get_extra_info("socket")
            if inspect.isawaitable(logging_in := log_in(connection)):
                await logging_in

        connection.redis_connect_func = on_connect

    async def _write(self, connection: AbstractConnection) -> None:
        # A failed write closes the connection, which the reader reports.
        with suppress(redis_errors.RedisError):
            while await self._has_unwritten.wait() and connection.is_connected:
                self._has_unwritten.clear()
                batch = [request for request in self._unwritten if not request.reply.done()]
                self._unwritten.clear()
                for request in batch:
                    request.tally.unrefused += 1
                self._unanswered += batch
                if batch:
                    commands = [[encode(word) for word in request.command] for request in batch]
                    await connection.send_packed_command(connection.pack_commands(commands))

    async def _read(self, connection: AbstractConnection) -> None:
        while not self.closed:
            try:
                reply = await connection.read_response(disconnect_on_error=False)
            except _REFUSALS as refusal:
                if not self._unanswered:
                    raise
                reply = _translate(refusal, self.server)
            if self._on_message and isinstance(reply, list) and reply[0] == "message":
                self._on_message(reply[1], reply[2])
                continue
            request = self._unanswered.popleft()
            if reply is None or isinstance(reply, errors.LeaseholdError):
                request.tally.unrefused -= 1
            if not request.reply.done():
                request.reply.set_result(reply)

    def _fail(self, error: Exception) -> None:
        self.closed = True
        for queue in (self._unanswered, self._unwritten):
            while queue:
                if not (reply := queue.popleft().reply).done():
                    reply.set_result(_translate(error, self.server))

    def _on_settled(self, _: object) -> None:
        self._awaited -= 1
        if self.retired and not self._awaited:
            self.close()


def _translate(error: Exception, server: Server) -> errors.LeaseholdError:
    message = str(error)
    if isinstance(error, redis_errors.AuthenticationError):
        return errors.AuthenticationFailed(f"{server} refused the login: {message}")
    if isinstance(error, redis_errors.NoPermissionError):
        return errors.PermissionDenied(message)
    if isinstance(error, redis_errors.InvalidResponse):
        return errors.NotLeasehold(f"{server} is not a Leasehold server: it does not speak RESP")
    if isinstance(error, _PASSING) or not isinstance(error, redis_errors.ResponseError):
        return errors.Unavailable(f"{server} is unavailable: {message}")
    if message.startswith("unknown command"):
        return errors.NotLeasehold(
            f"{server} is not a Leasehold server: it lacks the LOCK commands, as a real Redis does"
        )
    return _ERROR_CODES.get(message.partition(" ")[0], errors.ServerError)(message)
