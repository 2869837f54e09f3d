"""A RESP2 and RESP3 connection that hides nothing: no handshake, no retries, no coercion."""

import socket
from dataclasses import dataclass
from typing import NamedTuple

from .waiting import PATIENCE

AGGREGATES = "*~>%"
BLOBS = "$=!"


@dataclass(frozen=True)
class Error:
    text: str


class Push(list):
    """An out-of-band RESP3 message."""


class Frame(NamedTuple):
    """A reply as sent: its type character, and its bytes, its frames or None."""

    kind: str
    body: bytes | tuple | None

    def value(self):
        """As plain Python: a status is a str, a bulk string is bytes, an error is an Error."""
        if self.body is None:
            return None
        if self.kind in AGGREGATES:
            items = [item.value() for item in self.body]
            if self.kind == "%":
                return dict(zip(items[::2], items[1::2], strict=True))
            if any(isinstance(item, dict | list) for item in items) and self.kind == "~":
                return items
            return {"*": list, "~": set, ">": Push}[self.kind](items)
        return {
            "+": bytes.decode,
            "-": lambda text: Error(text.decode(errors="replace")),
            ":": int,
            ",": float,
            "#": lambda flag: flag == b"t",
            "$": bytes,
            "=": lambda text: text.removeprefix(b"txt:"),
        }[self.kind](self.body)


def to_bytes(argument):
    return argument if isinstance(argument, bytes) else str(argument).encode()


class Connection:
    """Call it with a command's words to get the reply."""

    def __init__(self, port, protocol=2, host="127.0.0.1"):
        self.socket = socket.create_connection((host, port), timeout=PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")
        if protocol == 3:
            assert self("HELLO", 3)[b"proto"] == 3

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __call__(self, *command):
        return self.ask(*command).value()

    def ask(self, *command):
        """The reply as a Frame."""
        self.send(*command)
        return self.read_frame()

    def send(self, *command):
        words = [b"$%d\r\n%b\r\n" % (len(word), word) for word in map(to_bytes, command)]
        self.socket.sendall(b"*%d\r\n%b" % (len(words), b"".join(words)))

    def read(self):
        return self.read_frame().value()

    def read_frame(self):
        line = self.stream.readline()
        if not line:
            raise ConnectionError("the server closed the connection")
        assert line.endswith(b"\r\n"), line
        kind, text = chr(line[0]), line[1:-2]
        if kind == "_" or (kind in "$*" and text == b"-1"):
            return Frame(kind, None)
        if kind in AGGREGATES:
            count = int(text) * (2 if kind == "%" else 1)
            return Frame(kind, tuple(self.read_frame() for _ in range(count)))
        if kind in BLOBS:
            text = self.stream.read(int(text))
            assert self.stream.read(2) == b"\r\n"
        return Frame(kind, text)

    def close(self):
        self.stream.close()
        self.socket.close()
