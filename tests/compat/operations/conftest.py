import os
import re

import pytest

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
