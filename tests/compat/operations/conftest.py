import os
import re
import shutil

import pytest
from selenium import webdriver

from harness import run


@pytest.fixture
def start_site(servers):
    """Starts a server with an HTTP port. Its `page` is the address that it logged."""

    def start(*flags):
        server = servers.leasehold("--http-port", servers.free_port(), *flags)
        server.page = re.search(r"the status page is at (https?://[^/]+/)", server.log())[1]
        return server

    return start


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
