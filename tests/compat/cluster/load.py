"""A light load on every member: clients that count, take locks both ways, and buy stock."""

import random
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness import Connection, Error, wait_until

from .history import STOCK, History, Hold, Number

# Not the default, so that a connection which lost its database would count from 1 again.
DATABASE = 3
TTL_MS = 3000
# Less the drift that the server allows itself.
SAFE_SECONDS = TTL_MS / 1000 * 0.99
RELEASE = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end"
INCR = "return redis.call('incr', KEYS[1])"


class Interrupted(Exception):
    """The connection closed, or the member answered -CLUSTERDOWN."""


class Client:
    """One connection to one member, opened again only after an interruption."""

    def __init__(self, member, seed=0):
        self.member, self.random = member, random.Random(seed)
        self.connection = None
        self.interruptions = []
        self.steps = self.successes = 0
        # A lock that it may still hold.
        self.unreleased = None

    def pipeline(self, commands):
        """Yields the replies that arrive."""
        try:
            if not self.connection:
                self.connection = Connection(self.member.port, host=self.member.host)
                if (reply := self.connection("SELECT", DATABASE)) != "OK":
                    raise ConnectionError(reply)
            for command in commands:
                self.connection.send(*command)
            for _ in commands:
                reply = self.connection.read()
                if isinstance(reply, Error):
                    assert reply.text.startswith("CLUSTERDOWN"), (commands, reply)
                    self.interruptions.append(reply)
                yield reply
        except OSError as error:
            self.interruptions.append(repr(error))
            self.close()

    def __call__(self, *command):
        replies = list(self.pipeline([command]))
        if not replies or isinstance(replies[0], Error):
            raise Interrupted
        return replies[0]

    def insist(self, *command):
        def attempt():
            with suppress(Interrupted):
                return [self(*command)]
            time.sleep(0.1)

        return wait_until(attempt, command)[0]

    def close(self):
        if self.connection:
            self.connection.close()
        self.connection = None


class Load:
    """Runs for its `with` block, on names of its own, and checks the history at the end."""

    def __init__(self, members, seed=0):
        self.history, self.stopping = History(), threading.Event()
        self.counter, self.seats, self.quick, self.slow = (secrets.token_hex(8) for _ in range(4))
        self.auditor = Client(members[0])
        self.clients = {
            Client(member, f"{seed} {number} {step.__name__}"): step
            for number, member in enumerate(members)
            for step in (self.count, self.set_nx, self.acquire, self.buy)
        }

    def __enter__(self):
        self.auditor.insist("LOCK.STOCK", self.seats, "SET", STOCK)
        self.pool = ThreadPoolExecutor(len(self.clients))
        self.runs = [self.pool.submit(self.repeat, *each) for each in self.clients.items()]
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.await_progress()
                self.stopping.set()
                self.check()
        finally:
            self.stopping.set()
            self.pool.shutdown(wait=False)
            self.auditor.close()

    def check(self):
        for run in self.runs:
            run.result()
        counter = int(self.auditor.insist("GET", self.counter))
        self.history.check(counter, self.auditor.insist("LOCK.STOCK", self.seats)[0])

    def await_progress(self):
        """Every client ends a step, and has by now got a count, a lock or a sale."""
        # The first may have begun earlier.
        goals = {client: client.steps + 2 for client in self.clients}

        def is_reached():
            for run in self.runs:
                assert not run.done(), run.result()
            return all(client.successes and client.steps >= goal for client, goal in goals.items())

        wait_until(is_reached, "every client to be served")

    def take_interruptions(self, members):
        """Those of these members' clients since the last call. All others are forgotten."""
        taken = []
        for client in self.clients:
            noted, client.interruptions = client.interruptions, []
            taken += [(client.member.url, each) for each in noted if client.member in members]
        return taken

    def repeat(self, client, step):
        try:
            while not self.stopping.wait(client.random.uniform(0.02, 0.15)):
                with suppress(Interrupted):
                    if client.unreleased:
                        client("LOCK.RELEASE", *client.unreleased)
                    client.successes += bool(step(client))
                    client.steps, client.unreleased = client.steps + 1, None
        finally:
            client.close()

    def count(self, client):
        ways = [("INCR", self.counter), ("EVAL", INCR, 1, self.counter)]
        commands = client.random.choices(ways, k=client.random.randint(1, 4))
        # With no connection nothing is sent, so nothing is in doubt.
        if not client.connection:
            client("PING")
        asked = time.monotonic()
        replies = list(client.pipeline(commands))
        counts = [reply for reply in replies if not isinstance(reply, Error)]
        assert counts == sorted(counts)
        self.history.counts.extend([Number(count, asked, time.monotonic()) for count in counts])
        self.history.counts_in_doubt.extend(commands[len(replies) :])
        return counts

    def choose_lock(self, client):
        """A name, a new owner and how long to hold. Slow holds span an election."""
        name, seconds = (self.slow, 0.7) if client.random.random() < 0.04 else (self.quick, 0.005)
        client.unreleased = name, secrets.token_hex(8)
        return *client.unreleased, seconds

    def set_nx(self, client):
        name, owner, seconds = self.choose_lock(client)
        asked = time.monotonic()
        is_granted = client("SET", name, owner, "NX", "PX", TTL_MS) == "OK"
        told = time.monotonic()
        lease = client("LOCK.CHECK", name, owner)
        if not lease:
            assert not is_granted or time.monotonic() > asked + SAFE_SECONDS, "a lock was lost"
            return False
        assert is_granted, "a client was refused a lock that it holds"
        token = Number(lease[0], asked, told)
        return self.hold(client, name, token, seconds, ("EVAL", RELEASE, 1, name, owner))

    def acquire(self, client):
        name, owner, seconds = self.choose_lock(client)
        asked = time.monotonic()
        if not (granted := client("LOCK.ACQUIRE", name, owner, TTL_MS, "WAIT", 700)):
            return False
        token = Number(granted, asked, time.monotonic())
        return self.hold(client, name, token, seconds, ("LOCK.RELEASE", name, owner))

    def hold(self, client, name, token, seconds, release):
        self.history.tokens.append(token)
        time.sleep(seconds)
        safe_until = token.asked + SAFE_SECONDS
        ended = min(time.monotonic(), safe_until)
        if token.told < ended:
            self.history.holds.append(Hold(name, token.told, ended, token.value))
        assert client(*release) == 1 or time.monotonic() > safe_until, "a lock was lost"
        return True

    def buy(self, client):
        owner, asked = secrets.token_hex(8), time.monotonic()
        token = client("LOCK.ACQUIRE", self.seats, owner, TTL_MS, "UNITS", 1)
        assert token, "the stock is large"
        self.history.tokens.append(Number(token, asked, time.monotonic()))
        # The receipt makes a retry safe, so every sale is known.
        if (receipt := client.insist("LOCK.COMMIT", self.seats, owner)) is None:
            assert time.monotonic() > asked + SAFE_SECONDS, "a reservation was lost"
            return False
        assert receipt == token
        self.history.sales.append(token)
        return True
