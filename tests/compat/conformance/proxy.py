"""A proxy that reads a client's requests, and mistreats the ones that a test picks."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from harness import PATIENCE, wait_until


@dataclass
class Request:
    words: list[str]
    member: object
    at: float

    def matches(self, command, name):
        return self.words[0].upper() == command and name in self.words[1:]

    @property
    def owner(self):
        return self.words[2]

    def option(self, word):
        upper = [each.upper() for each in self.words]
        return self.words[upper.index(word, 3) + 1] if word in upper[3:] else None


@dataclass
class Trap:
    """Calls `fault(link)` just before a request is passed on."""

    command: str
    name: str
    fault: object
    every_time: bool
    caught: list[Request] = field(default_factory=list)

    def await_catch(self):
        return wait_until(lambda: self.caught, f"{self.command} on {self.name}")[0]


# The faults. TCP cannot lose one message and deliver the next, so a loss takes its connection.


def drop_request(link):
    link.close()


def drop_reply(link):
    link.before_reply = link.close


def swallow_reply(link):
    """The connection stays open, and says nothing more."""
    link.before_reply = link.closed.wait


def delay_request(until):
    """It reaches the server once that event is set, though its client may have hung up."""
    return lambda _: until.wait(PATIENCE)


def delay_reply(seconds):
    def fault(link):
        link.before_reply = lambda: time.sleep(seconds)

    return fault


def delay_hang_up(seconds):
    """The server hears late that the client has closed this connection."""

    def fault(link):
        link.hang_up_delay = seconds

    return fault


def read_request(stream):
    """Its bytes and its words, or None at the end."""
    raw, words = stream.readline(), []
    if not raw:
        return None
    for _ in range(int(raw[1:])):
        header = stream.readline()
        if not header:
            return None
        word = stream.read(int(header[1:]) + 2)
        raw += header + word
        words.append(word[:-2].decode(errors="replace"))
    return raw, words


def in_background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


class Link:
    """One client's connection, and the proxy's own to the member."""

    def __init__(self, proxy, client, member):
        self.proxy, self.client, self.member = proxy, client, member
        self.server = socket.socket()
        self.before_reply = None
        self.hang_up_delay = 0
        self.active_at = time.monotonic()
        self.closed = threading.Event()

    def run(self):
        with self.client, self.server, suppress(OSError):
            try:
                self.server.connect((self.member.host, self.member.port))
                for end in (self.client, self.server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                in_background(self.carry_replies)
                self.carry_requests()
                time.sleep(self.hang_up_delay)
                self.proxy.flowing.wait()
                # A client may close only its own side, and listen until the server has closed.
                self.server.shutdown(socket.SHUT_WR)
                self.closed.wait(5)
            finally:
                self.close()

    def carry_requests(self):
        with self.client.makefile("rb") as stream, suppress(ConnectionResetError):
            while read := read_request(stream):
                raw, words = read
                self.active_at = time.monotonic()
                self.proxy.inspect(Request(words, self.member, self.active_at), self)
                self.proxy.flowing.wait()
                self.server.sendall(raw)

    def carry_replies(self):
        with suppress(OSError):
            while data := self.server.recv(65536):
                self.active_at = time.monotonic()
                if fault := self.before_reply:
                    self.before_reply = None
                    fault()
                self.proxy.flowing.wait()
                self.client.sendall(data)
        self.proxy.flowing.wait()
        self.close()

    def close(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.closed.set()


class Proxy:
    """Listens on one port for each member."""

    def __init__(self, members):
        self.links = []
        self.flowing = threading.Event()
        self.stopped = threading.Event()
        self.reset()
        self.listeners = [socket.create_server(("127.0.0.1", 0)) for _ in members]
        for listener, member in zip(self.listeners, members, strict=True):
            in_background(self.accept, listener, member)
        in_background(self.cut_idle_links)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stopped.set()
        for listener in self.listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        self.cut()
        self.thaw()

    def reset(self):
        self.requests, self.traps = [], []
        self.idle_timeout = None
        self.thaw()

    def urls(self, login="", path=""):
        ports = [listener.getsockname()[1] for listener in self.listeners]
        return ",".join(f"redis://{login}127.0.0.1:{port}{path}" for port in ports)

    def trap(self, command, name, fault, every_time=False):
        self.traps.append(Trap(command, name, fault, every_time))
        return self.traps[-1]

    def sent(self, command, name):
        return [request for request in self.requests if request.matches(command, name)]

    def freeze(self):
        """Connections are accepted and stay open, and nothing crosses them until `thaw`."""
        self.flowing.clear()

    def thaw(self):
        self.flowing.set()

    def cut(self):
        for link in self.open_links():
            link.close()

    def open_links(self):
        return [link for link in self.links if not link.closed.is_set()]

    def accept(self, listener, member):
        with suppress(OSError):
            while True:
                link = Link(self, listener.accept()[0], member)
                self.links.append(link)
                in_background(link.run)

    def inspect(self, request, link):
        self.requests.append(request)
        for trap in self.traps:
            if request.matches(trap.command, trap.name) and (trap.every_time or not trap.caught):
                trap.caught.append(request)
                return trap.fault(link)

    def cut_idle_links(self):
        while not self.stopped.wait(0.1):
            if timeout := self.idle_timeout:
                for link in self.open_links():
                    if time.monotonic() - link.active_at > timeout:
                        link.close()
