import os
import subprocess
from dataclasses import dataclass

import pytest

from harness import PATIENCE


@dataclass
class Outcome:
    status: int
    report: str
    errors: str


class Migrate:
    """Runs the tool, with one new directory."""

    def __init__(self, servers, new_dir):
        self.servers, self.dir = servers, new_dir

    def command(self, url, *flags):
        words = [os.environ["LEASEHOLD_BIN"], "migrate", "--from", url, "--dir", self.dir, *flags]
        return list(map(str, words))

    def attempt(self, url, *flags, env=None):
        options = {"capture_output": True, "text": True, "timeout": 2 * PATIENCE, "env": env or {}}
        done = subprocess.run(self.command(url, *flags), **options)
        return Outcome(done.returncode, done.stdout, done.stderr)

    def __call__(self, url, *flags, **options):
        done = self.attempt(url, *flags, **options)
        assert done.status == 0, done
        return done

    def fails(self, cause, url, *flags, status=1):
        """It must leave nothing that a server would load."""
        done = self.attempt(url, *flags)
        assert done.status == status and cause in done.errors, done
        assert {file.name for file in self.dir.glob("*")} <= {"lock"}
        return done

    def serve(self, *flags, port=None):
        return self.servers.leasehold("--dir", self.dir, *flags, port=port)


@pytest.fixture
def migrate(servers, tmp_path):
    return Migrate(servers, tmp_path / "new")


@pytest.fixture(params=["redis-server", "valkey-server"])
def start_old(request, servers):
    """Starts a Redis, and in a second run of the test a Valkey."""
    return lambda *flags: servers.redis(*flags, program=request.param)


@pytest.fixture
def old(start_old):
    return start_old()
