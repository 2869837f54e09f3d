"""Fixtures for every folder of the suite. Write its options with a sign: --against=redis."""

import pytest

from harness import Servers


def pytest_addoption(parser):
    parser.addoption(
        "--against",
        choices=["leasehold", "redis"],
        default="leasehold",
        help="what `server` and `start_server` start; redis shows whether a test itself is right",
    )
    parser.addoption("--seed", type=int, default=1, help="seed of the differential test")
    parser.addoption("--rounds", type=int, default=25, help="length of the differential test")


@pytest.fixture
def servers():
    """Starts servers that end with the test: `servers.leasehold(*flags)`, `servers.redis()`."""
    with Servers() as started:
        yield started


@pytest.fixture
def start_server(servers, pytestconfig):
    return getattr(servers, pytestconfig.getoption("against"))


@pytest.fixture
def server(start_server):
    """A fresh server with default flags."""
    return start_server()


@pytest.fixture
def call(server):
    """A RESP2 connection to `server`: `call("GET", "key")`."""
    return server.connect()
