"""Runs the programs of docs/recipes as a user at a keyboard would."""

import os
import queue
import subprocess
import threading

import pytest

from harness import PATIENCE, REPOSITORY, command_for

# How the programs find the checkout's packages. The tsconfig maps the name to its source.
PACKAGES = {
    "PYTHONPATH": str(REPOSITORY / "clients/python/src"),
    "TSX_TSCONFIG_PATH": str(REPOSITORY / "tests/compat/tsconfig.json"),
}


class Program:
    def __init__(self, command):
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"} | PACKAGES,
            process_group=0,
        )
        self.lines = queue.Queue()
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self):
        with self.process.stdout as output:
            for line in output:
                print(self.process.pid, line, end="")  # pytest shows this beside a failure.
                self.lines.put(line.strip())
        self.lines.put(None)

    def read(self):
        """The next line, or None at the end."""
        return self.lines.get(timeout=PATIENCE)

    def read_token(self, word):
        said, token = self.read().rsplit(" ", 1)
        assert said == word
        return int(token)

    def type(self, line=""):
        print(line, file=self.process.stdin, flush=True)

    def ask(self, line=""):
        self.type(line)
        return self.read()

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE)


@pytest.fixture
def recipe(server):
    """Starts a recipe, or the program at a full path, on `server`: `recipe("batch.py", 2, 60)`."""
    started = []

    def start(file, *args):
        started.append(Program(command_for(REPOSITORY / "docs/recipes" / file, server.url, *args)))
        return started[-1]

    yield start
    for program in started:
        if program.process.poll() is None:
            program.signal(9)
        program.finish()
