"""Fixtures for every folder of the suite. Write its options with a sign: --against=redis."""

import os
import shutil

import pytest
from selenium import webdriver

from harness import Servers, run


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


@pytest.fixture
def shell(tmp_path):
    """Runs a script, which must succeed, in a scratch folder and with `leasehold` on its path."""
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "leasehold").symlink_to(os.environ["LEASEHOLD_BIN"])

    def run_script(script, **variables):
        env = {name: str(value) for name, value in variables.items()}
        env["PATH"] = f"{programs}:{os.environ['PATH']}"
        return run("bash", "-ec", script, cwd=tmp_path, env=env)

    return run_script


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["headless", "disable-gpu", "disable-quic", "disable-component-update"]:
        options.add_argument(f"--{flag}")
    options.add_argument("--disable-background-networking")
    options.add_argument("--window-size=1280,1000")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver
