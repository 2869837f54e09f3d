"""A real client in a process of its own, which takes and releases locks as it is told.

Each program is started as `PROGRAM CLIENT MODE PORT...`, and reads a line for each step:
`take NAME` or `release NAME`. It answers `true`, `false`, or with the client's error.
"""

import os
import select
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from harness import PATIENCE, command_for, wait_until

HERE = Path(__file__).parent
EVERY_MODE = ("plain", "sentinel", "cluster")
RELEASE = "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0"


@dataclass
class Client:
    name: str
    program: str
    modes: tuple = EVERY_MODE


CLIENTS = [
    Client("redis-py", "locker.py"),
    Client("valkey-glide", "locker.py", ("plain", "cluster")),
    Client("ioredis", "locker.cjs"),
    Client("node-redis", "locker.cjs"),
    Client("phpredis", "locker.php"),
    Client("Predis", "locker.php"),
    Client("redis-rb", "locker.rb"),
    Client("redigo", "locker.go"),
    Client("go-redis-5", "locker.go", ("plain", "sentinel")),
]


class Locker:
    def __init__(self, servers, name, command, password):
        self.name, self.numbers = name, count()
        env = os.environ | {"LOCK_PASSWORD": password, "RELEASE_SCRIPT": RELEASE}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)
        servers.enter_context(self.process)
        servers.callback(self.process.kill)

    def step(self, step, name):
        """Whether it worked, or None after an error."""
        print(step, name, file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], f"{self.name} hangs"
        answer = self.process.stdout.readline().strip()
        assert answer, f"{self.name} has ended"
        if answer not in ("true", "false"):
            print(f"{self.name}: {step} {name}: {answer}")
        return {"true": True, "false": False}.get(answer)

    def take_one(self):
        """Takes a new lock, trying again after an error as a program would. Returns its name."""

        def attempt():
            name = f"{self.name}:{next(self.numbers)}"
            return self.step("take", name) and name

        return wait_until(attempt, f"{self.name} to get a lock")

    def insist(self, step, name):
        outcome = wait_until(
            lambda: (done := self.step(step, name)) is not None and [done], f"{self.name} to {step}"
        )
        return outcome[0]

    def trade(self, held):
        """Takes another lock, and finds that `held` was its own until it released it."""
        new = self.take_one()
        assert not self.insist("take", held), f"{self.name} took {held} twice"
        assert self.insist("release", held), f"{self.name} lost {held}"
        assert not self.insist("release", held)
        return new


class Lockers:
    """Clients that each hold one lock, and act all at once."""

    def __init__(self, servers, mode, ports, password="", only=None):
        chosen = [it for it in CLIENTS if mode in it.modes and (not only or it.name in only)]
        # Go is compiled now, which would starve clients that had begun to connect.
        commands = {it.name: command_for(HERE / it.program, it.name, mode, *ports) for it in chosen}
        self.all = [Locker(servers, name, command, password) for name, command in commands.items()]
        self.held = self.each(Locker.take_one)

    def join(self, others):
        self.all += others.all
        self.held += others.held

    def each(self, act, *arguments):
        with ThreadPoolExecutor(len(self.all)) as pool:
            return list(pool.map(act, self.all, *arguments))

    def trade(self):
        self.held = self.each(Locker.trade, self.held)
