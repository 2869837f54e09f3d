import secrets

import pytest

import leasehold
from harness import Servers
from leasehold import _clock


@pytest.fixture
def servers():
    with Servers() as started:
        yield started


@pytest.fixture(scope="session")
def server():
    """Shared by the tests, so each uses names of its own."""
    with Servers() as started:
        yield started.leasehold("--durability=memory")


@pytest.fixture
def name():
    return f"job:{secrets.token_hex(4)}"


@pytest.fixture
def client(server):
    with leasehold.Client.from_url(server.url) as client:
        yield client


@pytest.fixture
def rival(server):
    with leasehold.Client.from_url(server.url) as client:
        yield client


@pytest.fixture
def suspend(monkeypatch):
    """Moves the lease clock and no timer, as a suspend of the machine does."""

    def jump(seconds):
        before = _clock.now
        monkeypatch.setattr(_clock, "now", lambda: before() + seconds)

    return jump
