"""The suite's end of the driver protocol, which README.md describes."""

import itertools
import json
import os
import signal
import subprocess
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from harness import PATIENCE, REPOSITORY, command_for, wait_until

LANGUAGES = ["python_sync", "python_asyncio", "typescript", "rust"]
LONG = 600_000  # ms. No such lease is renewed, and no such wait ends, within a test.
DRIVERS = Path(__file__).parent / "drivers"


def driver_command(language):
    if language == "rust":
        beside_server = Path(os.environ["LEASEHOLD_BIN"]).parent / "examples/driver"
        return [os.environ.get("LEASEHOLD_RUST_DRIVER", beside_server)]
    file = "typescript_driver.ts" if language == "typescript" else f"{language}.py"
    return command_for(DRIVERS / file)


class Call:
    """A request, whose answer may be still to come."""

    def __init__(self, driver, number):
        self.driver, self.id = driver, number
        self.future = Future()

    @property
    def pending(self):
        return not self.future.done()

    def answer(self):
        return self.future.result(PATIENCE)

    def ok(self):
        assert "ok" in self.answer(), self.answer()
        return self.answer()["ok"]

    def error(self):
        assert "error" in self.answer(), self.answer()
        return self.answer()["error"]

    def lease(self):
        return Lease(self)

    def cancel(self):
        self.driver.ask("cancel", request=self.id)

    def events(self, kind):
        return [event for event in self.driver.events[self.id] if event["event"] == kind]


class Lease:
    def __init__(self, call):
        self.call, self.id = call, call.id
        self.token, self.owner = int(call.ok()["token"]), call.ok()["owner"]

    def send(self, op, **fields):
        return self.call.driver.send(op, lease=self.id, **fields)

    def held(self):
        return self.send("held").ok()

    def check(self):
        return self.send("check").ok()

    def release(self):
        self.send("release").ok()

    def losses(self):
        return len(self.call.events("lost"))

    def await_loss(self):
        """When the suite heard of it, by `time.monotonic`."""
        return wait_until(lambda: self.call.events("lost"), "the loss to be told")[0]["at"]


class Driver:
    def __init__(self, language, urls, **variables):
        env = os.environ | {"PYTHONPATH": str(REPOSITORY / "clients/python/src")} | variables
        self.process = subprocess.Popen(
            [*driver_command(language), urls],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=env,
            process_group=0,
        )
        self.numbers = itertools.count(1)
        self.calls, self.events = {}, defaultdict(list)
        self.grants = []
        self.writing = threading.Lock()
        threading.Thread(target=self.collect, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            self.signal(signal.SIGKILL)
        with suppress(BrokenPipeError):
            self.finish()

    def collect(self):
        with self.process.stdout as output:
            for line in output:
                message = json.loads(line) | {"at": time.monotonic()}
                if "event" in message:
                    self.events[message["id"]].append(message)
                else:
                    self.calls.pop(message["id"]).future.set_result(message)
        for call in list(self.calls.values()):
            call.future.set_exception(EOFError("the driver has exited"))

    def send(self, op, **fields):
        with self.writing:
            call = Call(self, next(self.numbers))
            self.calls[call.id] = call
            print(
                json.dumps({"id": call.id, "op": op, **fields}), file=self.process.stdin, flush=True
            )
        if op in ("lock", "semaphore", "session", "campaign", "reserve", "observe"):
            self.grants.append((op, call))
        return call

    def ask(self, op, **fields):
        return self.send(op, **fields).ok()

    def request(self, *names, ttl=LONG, **options):
        return self.send("lock", names=names, ttl=ttl, **options)

    def lock(self, *names, **options):
        return self.request(*names, **options).lease()

    def tidy(self):
        """Gives up all that a test has left, so that the next can use this driver."""
        while self.grants:
            op, call = self.grants.pop()
            if call.pending or op == "observe":
                self.send("cancel", request=call.id).answer()
            if op != "observe" and "ok" in call.answer():
                self.send("release", lease=call.id).answer()

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def finish(self):
        """Ends its input, and returns its exit status."""
        self.process.stdin.close()
        return self.process.wait(PATIENCE)
